package policy

import (
	"bytes"
	"errors"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/ops"
)

const start = clock.Instant(time.Hour)

type rules = map[string]bucket.Rule

func perSecond(n int64) bucket.Rule { return bucket.SlidingWindow(n, time.Second) }

func hashing(r bucket.Rule) bucket.Rule {
	r.HashKeys = true
	return r
}

func sample() Set {
	shared := perSecond(50)
	shared.Durable, shared.Classes = true, []bucket.Class{{Name: "bulk", Percent: 30}}
	return Set{
		"api":    {Rule: perSecond(100), Tiers: rules{"paid": perSecond(200)}, Keys: rules{"acme": perSecond(300)}},
		"login":  {Rule: hashing(perSecond(10)), Keys: rules{"root@example.com": hashing(perSecond(20))}},
		"shared": {Rule: shared, Keys: rules{"probe": {Algorithm: bucket.Unlimited}}},
	}
}

func newPolicy(t testing.TB, self uint64) *Policy {
	t.Helper()
	p := New(self)
	if err := p.SetFile(sample()); err != nil {
		t.Fatal(err)
	}
	return p
}

func encodedFile(p *Policy) []byte {
	encoded, _ := p.EncodedFile()
	return bytes.Clone(encoded)
}

// ok is for calls that a test has no reason to see fail.
func ok[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func resolve(t testing.TB, p *Policy, req bucket.Request) (*buckets.Spec, string) {
	t.Helper()
	spec, key, err := p.Resolve(&req)
	if err != nil {
		t.Fatal(err)
	}
	return spec, key
}

// wantAmount also checks that the answer is cached, and that Vet agrees with it.
func wantAmount(t *testing.T, p *Policy, req bucket.Request, want int64) {
	t.Helper()
	spec, key := resolve(t, p, req)
	if spec.Rule.Amount != want || spec.Name != req.Limit {
		t.Fatalf("%s/%s/%s: got %s %v, want an amount of %d", req.Limit, req.Key, req.Tier, spec.Name, spec.Rule, want)
	}
	if again, _ := resolve(t, p, req); again != spec {
		t.Fatal("the spec is not cached")
	}
	if vetted := ok(p.Vet(spec, key, req.Tier)); vetted != spec {
		t.Fatalf("Vet gives %v, Resolve %v", vetted.Rule, spec.Rule)
	}
}

func wantField(t *testing.T, err error, field string) {
	t.Helper()
	if e, ok := errors.AsType[*bucket.FieldError](err); !ok || e.Field != field {
		t.Errorf("got %v, want an error about %s", err, field)
	}
}

func TestPrecedence(t *testing.T) {
	p := newPolicy(t, 1)
	acme := bucket.Request{Limit: "api", Key: "acme", Tier: "paid"}
	wantAmount(t, p, bucket.Request{Limit: "api", Key: "k", Tier: "unknown"}, 100)
	wantAmount(t, p, bucket.Request{Limit: "api", Key: "k", Tier: "paid"}, 200)
	wantAmount(t, p, acme, 300)
	ok(p.SetOverride("api", "acme", perSecond(400), 0))
	wantAmount(t, p, acme, 400)
	ok(p.SetScale("api", 2, 0))
	wantAmount(t, p, acme, 800)
	ok(p.Throttle(&acme, ops.Setter{}, 0.25, time.Second, start))
	wantAmount(t, p, acme, 200)
	wantAmount(t, p, bucket.Request{Limit: "api"}, 200)
	ok(p.SetOverride("api", "", perSecond(7), 0))
	wantAmount(t, p, bucket.Request{Limit: "api"}, 14)

	ok(p.SetOverride("api", "", bucket.Rule{}, 0))
	ok(p.SetOverride("api", "acme", bucket.Rule{}, 0))
	ok(p.SetScale("api", 1, 0))
	p.Expire(start.Add(time.Second))
	wantAmount(t, p, acme, 300)
	if !p.tunings.empty() {
		t.Error("a tuning outlived its effect")
	}
}

func TestWrongRequests(t *testing.T) {
	p := newPolicy(t, 1)
	long := strings.Repeat("x", bucket.MaxKeyBytes+1)
	for field, reqs := range map[string][]bucket.Request{
		"limit":          {{}, {Rule: perSecond(1)}, {Limit: "nope"}, {Limit: long}, {Limit: long, Rule: perSecond(1)}},
		"key":            {{Limit: "api", Key: long}},
		"tier":           {{Limit: "api", Tier: long}},
		"cost":           {{Limit: "api", Cost: -1}, {Limit: "api", Cost: bucket.MaxCost + 1}},
		"class":          {{Limit: "api", Class: "bulk"}, {Limit: "shared", Class: "x"}, {Limit: "shared", Key: "probe", Class: "x"}},
		"rule":           {{Limit: "api", Rule: perSecond(1)}},
		"sliding_window": {{Limit: "call", Rule: perSecond(-1)}},
	} {
		for _, req := range reqs {
			_, _, err := p.Resolve(&req)
			wantField(t, err, field)
		}
	}
	wantAmount(t, p, bucket.Request{Limit: "shared", Key: long[1:], Class: "bulk", Cost: bucket.MaxCost}, 50)
	wantAmount(t, p, bucket.Request{Limit: "shared", Key: "probe", Class: "bulk"}, 0)
}

func TestHashedKeys(t *testing.T) {
	p := newPolicy(t, 1)
	ann := bucket.Request{Limit: "login", Key: "ann@example.com"}
	_, hash := resolve(t, p, ann)
	// From: printf '\005loginann@example.com' | sha256sum
	if want := "h:7adb36a9ccda446333ca"; hash != want {
		t.Errorf("got %s, want %s: stored buckets would be lost", hash, want)
	}
	wantAmount(t, p, bucket.Request{Limit: "login", Key: "root@example.com"}, 20)

	delta := ok(p.SetOverride("login", ann.Key, perSecond(30), 0))
	delta = append(delta, ok(p.Throttle(&ann, ops.Setter{}, 0.5, time.Second, start))...)
	wantAmount(t, p, ann, 15)
	_, _, err := p.Resolve(&bucket.Request{Limit: "login", Key: hash})
	wantField(t, err, "key") // a caller cannot pose as the hash
	wantAmount(t, p, bucket.Request{Limit: "shared", Key: hash}, 50)
	if spec, key := resolve(t, p, ann); key != hash || !spec.Rule.HashKeys {
		t.Errorf("the override has the key %s", key)
	}
	if bytes.Contains(append(delta, everything(p, start)...), []byte("ann@")) {
		t.Error("the key travels in the clear")
	}
	info := p.List()[1]
	if info.Overrides[hash].Amount != 30 || info.Keys[hashKey("login", "root@example.com")].Amount != 20 || len(info.Keys) != 1 {
		t.Errorf("listed %+v", info)
	}

	p.Expire(start.Add(time.Second))
	if err := p.SetFile(Set{"login": {Rule: perSecond(10)}}); err != nil {
		t.Fatal(err)
	}
	wantAmount(t, p, ann, 30) // it survives the end of hashing
	ok(p.SetOverride("login", hash, bucket.Rule{}, 0))
	wantAmount(t, p, ann, 10)
}

func TestOverridesInherit(t *testing.T) {
	p := newPolicy(t, 1)
	ok(p.SetOverride("shared", "k", perSecond(1), 0))
	if spec, _ := resolve(t, p, bucket.Request{Limit: "shared", Key: "k", Class: "bulk"}); !spec.Rule.Durable || len(spec.Rule.Classes) != 1 {
		t.Errorf("got %v", spec.Rule)
	}

	call := bucket.Request{Limit: "call", Key: "k", Rule: hashing(bucket.CalendarWindow(5, bucket.AlignDay, ok(time.LoadLocation("Asia/Tokyo"))))}
	for loc, want := range map[*time.Location]string{nil: "Asia/Tokyo", time.UTC: "Etc/UTC"} {
		ok(p.SetOverride("call", "k", bucket.CalendarWindow(9, bucket.AlignDay, loc), 0))
		wantAmount(t, p, call, 9)
		if spec, key := resolve(t, p, call); spec.Rule.Location.String() != want || !isHash(key) {
			t.Errorf("got %v for key %s, want it hashed and in %s", spec.Rule, key, want)
		}
	}
}

func TestLocalFirstIsKeptWhereItCanBe(t *testing.T) {
	local, durable := bucket.TokenBucket(1000, time.Minute, 0), perSecond(5)
	local.LocalFirst, durable.Durable = true, true
	p := New(1)
	setFile := func(rule bucket.Rule) {
		if err := p.SetFile(Set{"api": {Rule: rule, Tiers: map[string]bucket.Rule{"off": perSecond(1)}}}); err != nil {
			t.Fatal(err)
		}
	}
	want := func(key string, localFirst bool) {
		t.Helper()
		if spec, _ := resolve(t, p, bucket.Request{Limit: "api", Key: key}); spec.Rule.LocalFirst != localFirst {
			t.Errorf("key %s has the rule %v", key, spec.Rule)
		}
	}
	setFile(local)
	ok(p.SetOverride("api", "heir", perSecond(100), 1))
	ok(p.SetOverride("api", "durable", durable, 2))
	ok(p.SetOverride("api", "own", local, 3))
	ok(p.SetScale("api", 2, 4))
	want("plain", true)
	want("heir", true)
	want("durable", false)
	scaled, _ := resolve(t, p, bucket.Request{Limit: "api", Key: "plain"})
	if specs := p.LocalFirst("api"); len(specs) != 1 || specs[""] != scaled {
		t.Errorf("listed %v, want only the scaled rule", specs)
	}
	if !ok(scaled.Throttled(0.5)).Rule.LocalFirst {
		t.Error("a throttle dropped local_first")
	}

	setFile(durable)
	want("own", false)
	_, err := p.SetOverride("api", "late", local, 5)
	wantField(t, err, "local_first")
}

func TestVetPrefersThisProcessesFile(t *testing.T) {
	p := newPolicy(t, 1)
	if got := ok(p.Vet(ok(buckets.NewSpec("api", perSecond(1e6))), "k", "paid")); got.Rule.Amount != 200 {
		t.Errorf("got %v", got.Rule)
	}
}

func TestRulesFromCalls(t *testing.T) {
	p := New(1)
	req := bucket.Request{Limit: "call", Rule: perSecond(1)}
	req.Rule.Classes = []bucket.Class{{Name: "a", Percent: 10}}
	first, _ := resolve(t, p, req)
	req.Rule.Classes[0].Percent = 20
	if second, _ := resolve(t, p, req); second.Rule.Classes[0].Percent != 20 || first.Rule.Classes[0].Percent != 10 {
		t.Error("the cache shares the caller's classes")
	}
	req.Rule.Classes[0].Percent = 10
	for n := range int64(1000) {
		wantAmount(t, p, bucket.Request{Limit: "call", Rule: perSecond(n)}, n)
	}
	if again, _ := resolve(t, p, req); again != first {
		t.Error("other rules of the name displaced the first")
	}

	for i := range 3 * maxCacheBytes / cachedBytes {
		resolve(t, p, bucket.Request{Limit: strconv.Itoa(i), Rule: perSecond(1)})
	}
	if slots := len(*p.cache.slots.Load()); p.cache.bytes > maxCacheBytes+1000 || slots > 1<<17 {
		t.Errorf("a flood of names left %d bytes in %d slots", p.cache.bytes, slots)
	}
	wantAmount(t, p, req, 1)
}

func TestFileTravelsAndCompares(t *testing.T) {
	p, client := newPolicy(t, 1), New(2)
	data := encodedFile(p)
	if err := client.LoadFile(data); err != nil || !reflect.DeepEqual(client.File(), sample()) || client.FileDigest() != p.FileDigest() {
		t.Fatalf("got %v, %v", client.File(), err)
	}
	before, _ := resolve(t, client, bucket.Request{Limit: "api"})
	for n := range data {
		if client.LoadFile(data[:n]) == nil {
			t.Fatalf("the first %d bytes were accepted", n)
		}
	}
	wantField(t, client.SetFile(Set{"api": {Rule: perSecond(1), Tiers: rules{"t": {}}}}), "rule")
	set := sample()
	set["api"].Tiers["paid"] = perSecond(201)
	if err := client.SetFile(set); err != nil || client.FileDigest() == p.FileDigest() {
		t.Errorf("another tier gives the same digest, or %v", err)
	}
	if after, _ := resolve(t, client, bucket.Request{Limit: "api"}); after != before {
		t.Error("an unchanged rule lost its spec")
	}

	spelled := bucket.TokenBucket(5, time.Second, 5)
	spelled.MaxQueue = bucket.DefaultMaxQueue
	err := errors.Join(p.SetFile(Set{"a": {Rule: spelled}}), client.SetFile(Set{"a": {Rule: bucket.TokenBucket(5, time.Second, 0), Keys: rules{}}}))
	if err != nil || p.FileDigest() != client.FileDigest() {
		t.Errorf("defaults written out change the digest, or %v", err)
	}
}

func TestRequestsNeverMissAnOverrideThatIsBeingReplaced(t *testing.T) {
	p := newPolicy(t, 1)
	ok(p.SetOverride("api", "k", perSecond(7), 0))
	var wg sync.WaitGroup
	for range 3 {
		wg.Go(func() {
			for i := range 5000 {
				if spec, _, err := p.Resolve(&bucket.Request{Limit: "api", Key: "k"}); err != nil || spec.Rule.Amount != 7 {
					t.Errorf("got %v, %v", spec, err)
					return
				}
				if _, _, err := p.Resolve(&bucket.Request{Limit: strconv.Itoa(i), Rule: perSecond(1)}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	for i := range 3000 {
		ok(p.SetOverride("api", strconv.Itoa(i), perSecond(1), 0))
		ok(p.SetOverride("api", "k", perSecond(7), 0))
	}
	wg.Wait()
}

func hotRequests(t testing.TB) (*Policy, map[string]bucket.Request) {
	p := newPolicy(t, 1)
	ok(p.SetOverride("shared", "k", perSecond(1), 0))
	ok(p.SetScale("shared", 2, 0))
	return p, map[string]bucket.Request{
		"file":     {Limit: "api", Key: "k"},
		"tier":     {Limit: "api", Key: "k", Tier: "paid"},
		"call":     {Limit: "call", Key: "k", Rule: perSecond(5)},
		"scaled":   {Limit: "shared", Key: "other", Class: "bulk"},
		"override": {Limit: "shared", Key: "k"},
		"hashed":   {Limit: "login", Key: "ann@example.com"},
	}
}

func TestResolveAllocatesOnlyHashes(t *testing.T) {
	p, reqs := hotRequests(t)
	for name, req := range reqs {
		got := testing.AllocsPerRun(100, func() {
			local := req
			_, _, _ = p.Resolve(&local)
		})
		if got > 1 || got == 1 && name != "hashed" {
			t.Errorf("%s: %v allocations", name, got)
		}
	}
}

func BenchmarkResolve(b *testing.B) {
	p, reqs := hotRequests(b)
	for name, req := range reqs {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_, _, _ = p.Resolve(&req)
			}
		})
	}
}

func FuzzLoadFile(f *testing.F) {
	f.Add(encodedFile(newPolicy(f, 1)))
	f.Fuzz(func(t *testing.T, data []byte) {
		p, q := New(1), New(2)
		if p.LoadFile(data) != nil {
			if len(p.File()) != 0 {
				t.Error("a wrong file left limits behind")
			}
		} else if err := q.LoadFile(encodedFile(p)); err != nil || p.FileDigest() != q.FileDigest() {
			t.Errorf("the file does not travel on: %v", err)
		}
	})
}
