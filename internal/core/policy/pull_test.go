package policy

import (
	"bytes"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/ops"
)

// pullAll makes one pass, and returns the size of each page. between runs after each but the last.
func pullAll(t testing.TB, to, from *Policy, size int, take func(*Page), between func()) (sizes []int) {
	t.Helper()
	for pull := NewPull(1, from.self); ; between() {
		a := ok(from.Answer(to.Ask(pull, 0, start), size, start))
		page := ok(ReadPage(a.Page))
		merge(to, a.Throttles)
		if take(page); !pull.Expects(page) {
			t.Fatal("the page does not answer the request")
		}
		if sizes = append(sizes, len(a.Page)); pull.Advance(page) {
			return sizes
		} else if pull.Expects(page) {
			t.Fatal("a second copy of the page would be taken")
		}
	}
}

func overridesOf(count int, amount int64) (list []Override) {
	for i := range count {
		list = append(list, Override{Limit: "api", Key: strconv.Itoa(i), Rule: perSecond(amount)})
	}
	return list
}

func setAll(p *Policy, list []Override) (deltas [][]byte) {
	for _, change := range ok(p.PrepareOverrides(list, 0)) {
		deltas = append(deltas, ok(change(0)))
	}
	return deltas
}

func TestAPullBringsAllThatTheOtherHadAtItsStart(t *testing.T) {
	for seed := range uint64(30) {
		random, a, b := rand.New(rand.NewPCG(seed, 0)), newPolicy(t, 1), newPolicy(t, 2+seed)
		change := func(p *Policy) []byte {
			rule := []bucket.Rule{{}, perSecond(random.Int64N(9))}[random.IntN(2)]
			return ok(p.SetOverride("api", strconv.Itoa(random.IntN(300)), rule, random.Int64N(500)))
		}
		for range 200 {
			if delta := change([]*Policy{a, b}[random.IntN(2)]); random.IntN(2) == 0 {
				merge(a, delta)
			}
		}
		ok(b.Throttle(&bucket.Request{Limit: "api"}, ops.Setter{}, 0.5, time.Minute, start))
		had, theirs := everything(a, start), everything(b, start)
		pullAll(t, a, b, 1+random.IntN(500), func(page *Page) { merge(a, page.Records) }, func() { change(b) })
		if merge(a, theirs) || merge(a, had) {
			t.Fatalf("seed %d: something is missing after a pull", seed)
		}

		// A client ends with exactly its source's, though each page is overtaken by a push.
		pullAll(t, a, b, 1+random.IntN(500), func(page *Page) {
			pushed := change(b)
			merge(a, pushed)
			if err := a.Replace(page, pushed); err != nil {
				t.Fatal(err)
			}
		}, func() {})
		if a.Digests() != b.Digests() || !bytes.Equal(everything(a, start), everything(b, start)) {
			t.Fatalf("seed %d: a client differs from its source", seed)
		}
	}
}

func TestOneChangeAmongManyIsSentAndStoredAsOneShard(t *testing.T) {
	const count, recordBytes = 30_000, 45
	a, b := newPolicy(t, 1), newPolicy(t, 2)
	setAll(b, overridesOf(count, 5))
	pull := func() []int { return pullAll(t, a, b, MaxPage, func(page *Page) { merge(a, page.Records) }, func() {}) }
	stored := func() (shards, size int) {
		for _, records, more := a.TakeUnsaved(); more; _, records, more = a.TakeUnsaved() {
			shards, size = shards+1, size+len(records)
		}
		return shards, size
	}
	const shardBytes = 2 * recordBytes * count / Shards
	for _, size := range pull() {
		if size > MaxPage+shardBytes {
			t.Errorf("a page of %d bytes", size)
		}
	}
	if shards, _ := stored(); shards != Shards || a.Digests() != b.Digests() {
		t.Fatalf("the first pull changed %d shards, and the digests are %x and %x", shards, a.Digests(), b.Digests())
	}
	ok(b.SetOverride("api", "one more", perSecond(7), 0))
	sizes := pull()
	if shards, size := stored(); len(sizes) != 1 || sizes[0] > shardBytes || shards != 1 || size > shardBytes {
		t.Errorf("one change took pages of %v bytes, and %d bytes in %d shards to store", sizes, size, shards)
	}
	wantAmount(t, a, bucket.Request{Limit: "api", Key: "one more"}, 7)
}

func TestAnUnansweredRequestIsRepeatedEverMoreSlowly(t *testing.T) {
	p, pull, asked := New(1), NewPull(1, 2), 0
	for d := time.Duration(0); d < 30*time.Second; d += 10 * time.Millisecond {
		if p.Ask(pull, 0, start.Add(d)) != nil {
			asked++
		}
	}
	if asked != 10 {
		t.Errorf("asked %d times in 30 s", asked)
	}
}

func TestManyOverridesAtOnce(t *testing.T) {
	p, wall := newPolicy(t, 1), time.Unix(0, 0)
	list := append(overridesOf(maxSettings, 5), Override{Limit: "api", Key: "7", Rule: perSecond(6), Until: wall.Add(time.Hour)})
	for field, last := range map[string]Override{
		"overrides":      {Limit: "api", Key: "one too many", Rule: perSecond(1)},
		"sliding_window": {Limit: "api", Key: "k", Rule: perSecond(-1)},
		"for":            {Limit: "api", Key: "k", Rule: perSecond(1), Until: wall.Add(-1)},
	} {
		from := map[bool]int{false: maxSettings}[field == "overrides"]
		_, err := p.PrepareOverrides(append(list[from:len(list):len(list)], last), 0)
		wantField(t, err, field)
	}
	changes, stored := ok(p.PrepareOverrides(list, 0)), 0
	if p.SettingsDigest() != 0 {
		t.Fatal("preparing changed something")
	}
	for _, change := range changes {
		if delta := ok(change(0)); len(delta) > 2*partBytes {
			t.Errorf("a change of %d bytes", len(delta))
		}
		for _, _, more := p.TakeUnsaved(); more; _, _, more = p.TakeUnsaved() {
			stored++
		}
	}
	if stored > Shards+len(changes) || p.settings.inForce() != maxSettings {
		t.Errorf("%d overrides took %d writes of shards", p.settings.inForce(), stored)
	}
	wantAmount(t, p, bucket.Request{Limit: "api", Key: "7"}, 6)
	if p.ExpireOverrides(int64(time.Hour)) == nil {
		t.Error("the override with an end did not expire")
	}

	// A full set can trade some for others.
	trade := overridesOf(5000, 5)
	for i, o := range trade {
		trade[i].Key = "new" + o.Key
		trade = append(trade, Override{Limit: "api", Key: o.Key})
	}
	setAll(p, trade)
	wantAmount(t, p, bucket.Request{Limit: "api", Key: "new9"}, 5)
	wantAmount(t, p, bucket.Request{Limit: "api", Key: "9"}, 100)
}

func FuzzPull(f *testing.F) {
	from := newPolicy(f, 2)
	setAll(from, overridesOf(3, 5))
	f.Add(from.Ask(NewPull(1, 1), 0, start))
	f.Add(ok(from.Answer(New(1).Ask(NewPull(1, 2), 0, start), MaxPage, start)).Page)
	f.Fuzz(func(t *testing.T, data []byte) {
		if a, err := from.Answer(data, 1, start); err == nil {
			if err := New(1).Replace(ok(ReadPage(a.Page)), nil); err != nil {
				t.Error(err)
			}
		}
		if page, err := ReadPage(data); err == nil {
			_ = New(1).Replace(page, nil)
		}
	})
}

// BenchmarkFirstPull is what a full set costs a new client, and the node that sends it.
func BenchmarkFirstPull(b *testing.B) {
	from := newPolicy(b, 2)
	setAll(from, overridesOf(maxSettings, 5))
	b.ReportAllocs()
	for b.Loop() {
		to := New(1)
		pullAll(b, to, from, MaxPage, func(page *Page) { ok(0, to.Replace(page, nil)) }, func() {})
	}
}
