package policy

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/ops"
)

func merge(p *Policy, data []byte) bool { return ok(p.Merge(data, start)) }

// everything returns p's settings and throttles, in an order that depends only on their content.
func everything(p *Policy, now clock.Instant) []byte {
	var records [][]byte
	for i := range Shards {
		for _, s := range p.settings.shards.at(i).list {
			records = append(records, s.encoded)
		}
	}
	slices.SortFunc(records, bytes.Compare)
	return p.AppendThrottles(bytes.Join(records, nil), now)
}

func TestMergesAgreeInAnyOrder(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		ps := []*Policy{newPolicy(t, 1), newPolicy(t, 2), newPolicy(t, 3)}
		var deltas [][]byte
		for range 60 {
			p, wall := ps[random.IntN(3)], random.Int64N(40)
			limit, key := []string{"api", "login"}[random.IntN(2)], []string{"", "a", "b"}[random.IntN(3)]
			rule := []bucket.Rule{{}, perSecond(random.Int64N(9)), hashing(perSecond(77))}[random.IntN(3)]
			switch random.IntN(4) {
			case 0:
				deltas = append(deltas, ok(p.SetScale(limit, float64(1+random.IntN(3)), wall)))
			case 1:
				deltas = append(deltas, ok(p.Throttle(&bucket.Request{Limit: limit, Key: key}, ops.Setter{}, 1-random.Float64(), time.Minute, start)))
			default:
				deltas = append(deltas, ok(p.SetOverride(limit, key, rule, wall)))
			}
			merge(ps[random.IntN(3)], deltas[random.IntN(len(deltas))])
		}
		for _, p := range ps {
			for _, i := range random.Perm(len(deltas)) {
				merge(p, deltas[i])
			}
		}
		whole, joiner := everything(ps[0], start), newPolicy(t, 4)
		if !merge(joiner, whole) {
			t.Fatalf("seed %d: a whole set was no news to a joiner", seed)
		}
		for _, p := range append(ps, joiner) {
			if merge(p, whole) || merge(p, bytes.Join(deltas, nil)) || p.Digests() != joiner.Digests() ||
				!bytes.Equal(everything(p, start), whole) || !reflect.DeepEqual(p.List(), joiner.List()) {
				t.Fatalf("seed %d: the sets differ", seed)
			}
			for _, req := range []bucket.Request{{Limit: "api"}, {Limit: "api", Key: "a"}, {Limit: "login", Key: "b"}} {
				want, _ := resolve(t, joiner, req)
				wantAmount(t, p, req, want.Rule.Amount)
			}
		}
	}
}

func TestLaterSettingWinsDespiteClocks(t *testing.T) {
	fast, slow := newPolicy(t, 2), newPolicy(t, 1)
	req := bucket.Request{Limit: "api", Key: "k"}
	set := ok(fast.SetOverride("api", "k", perSecond(1), 1e18))
	merge(slow, set)
	wantAmount(t, slow, req, 1)
	removal := ok(slow.SetOverride("api", "k", bucket.Rule{}, -5))
	if slow.SettingsDigest() == fast.SettingsDigest() {
		t.Error("the digest misses a removal")
	}
	merge(fast, removal)
	merge(fast, set)
	wantAmount(t, fast, req, 100)
}

func TestThrottles(t *testing.T) {
	a, b := newPolicy(t, 1), newPolicy(t, 2)
	all, one := bucket.Request{Limit: "api"}, bucket.Request{Limit: "api", Key: "k"}
	const theirs = 5 * start // b's clock has another origin

	long := ok(a.Throttle(&all, ops.Setter{}, 0.1, time.Hour, start))
	short := ok(a.Throttle(&all, ops.Setter{}, 0.5, 10*time.Second, start))
	wantAmount(t, a, one, 50)
	ok(b.Throttle(&one, ops.Setter{}, 0.2, time.Second, theirs))
	ok(b.Throttle(&all, ops.Setter{}, 0.8, 20*time.Second, theirs))
	ok(b.Merge(short, theirs))
	wantAmount(t, b, one, 20)
	wantAmount(t, b, all, 50)
	if b.List()[0].Throttle != 0.5 || b.SettingsDigest() != 0 || len(b.settings.byID) != 0 {
		t.Error("throttles are not listed, or count as stored settings")
	}
	for _, step := range []struct {
		after   time.Duration
		changed bool
		amount  int64
	}{{time.Second - 1, false, 20}, {time.Second, true, 50}, {9 * time.Second, false, 50}, {10 * time.Second, true, 80}, {time.Minute, true, 100}, {30 * time.Minute, false, 100}} {
		now := theirs.Add(step.after)
		if b.Expire(now) != step.changed || ok(b.Merge(long, now)) || ok(b.Merge(short, now)) {
			t.Fatalf("after %v: a wrong report of change, or a late copy was taken", step.after)
		}
		wantAmount(t, b, one, step.amount)
	}
	b.Expire(theirs.Add(maxThrottle + linger))
	if b.throttles.count != 0 || len(b.throttles.byTarget) != 0 || b.Digests().Throttles != 0 {
		t.Error("ended throttles are kept for ever")
	}

	joiner := newPolicy(t, 3)
	merge(joiner, everything(a, start.Add(7*time.Second)))
	if joiner.Expire(start.Add(3*time.Second-1)) || !joiner.Expire(start.Add(3*time.Second)) {
		t.Error("a throttle does not travel as the time that it has left")
	}
	ok(a.Throttle(&all, ops.Setter{}, 1, time.Second, start))
	wantAmount(t, a, one, 100)
}

func TestWrongSettingsChangeNothing(t *testing.T) {
	p, from := newPolicy(t, 1), newPolicy(t, 2)
	api := &bucket.Request{Limit: "api"}
	second := func(_ []byte, err error) error { return err }
	for _, factor := range []float64{0, -1, math.NaN(), math.Inf(1)} {
		wantField(t, second(p.SetScale("api", factor, 0)), "factor")
		wantField(t, second(p.Throttle(api, ops.Setter{}, factor, time.Second, start)), "factor")
	}
	wantField(t, second(p.Throttle(api, ops.Setter{}, 0.5, 0, start)), "for")
	wantField(t, second(p.Throttle(api, ops.Setter{}, 0.5, time.Hour+1, start)), "for")
	wantField(t, second(p.Throttle(&bucket.Request{Limit: "nope"}, ops.Setter{}, 0.5, time.Second, start)), "limit")
	wantField(t, second(p.SetScale("", 2, 0)), "limit")
	wantField(t, second(p.SetOverride("api", string(make([]byte, 2000)), perSecond(1), 0)), "key")
	wantField(t, second(p.SetOverride("api", "k", perSecond(-1), 0)), "sliding_window")

	data := append(ok(from.Throttle(api, ops.Setter{}, 0.5, time.Second, start)), ok(from.SetScale("api", 9, 0))...)
	if _, err := p.MergeFromClient(1, data, start); !errors.Is(err, bucket.ErrForbidden) {
		t.Errorf("a client's scale: got %v", err)
	}
	if _, err := p.Merge(data[:len(data)-1], start); err == nil {
		t.Error("cut data was accepted")
	}
	if left := everything(p, start); len(left) != 0 {
		t.Errorf("left %q", left)
	}
}

func TestSettingsAreBounded(t *testing.T) {
	p := newPolicy(t, 1)
	for i := range maxSettings {
		ok(p.SetOverride("api", strconv.Itoa(i), perSecond(1), 0))
	}
	_, err := p.SetOverride("api", "one more", perSecond(1), 0)
	wantField(t, err, "override")
	ok(p.SetOverride("api", "7", perSecond(2), 0))
	wantAmount(t, p, bucket.Request{Limit: "api", Key: "7"}, 2)

	oldest := ok(p.SetOverride("api", "never set", bucket.Rule{}, 0))
	for i := range maxRemovals {
		ok(p.SetOverride("api", strconv.Itoa(i), bucket.Rule{}, 0))
	}
	digest := p.SettingsDigest()
	if merge(p, oldest) || p.SettingsDigest() != digest || len(p.settings.byID) != maxRemovals || !p.tunings.empty() {
		t.Errorf("%d settings are kept, or a forgotten removal came back", len(p.settings.byID))
	}
	ok(p.SetOverride("api", "one more", perSecond(1), 0))
}

func TestThrottlesAreBounded(t *testing.T) {
	p := newPolicy(t, 1)
	throttle := func(key int, now clock.Instant) error {
		_, err := p.Throttle(&bucket.Request{Limit: "api", Key: strconv.Itoa(key)}, ops.Setter{}, 0.5, time.Second, now)
		return err
	}
	for i := range maxThrottles + 1 {
		if err := throttle(i%maxThrottles, start); err != nil {
			t.Fatal(err)
		}
	}
	wantField(t, throttle(-1, start), "throttle")
	for i := range wholeLimitRoom + 1 {
		_, err := p.Throttle(&bucket.Request{Limit: strconv.Itoa(i), Rule: perSecond(9)}, ops.Setter{}, 0.5, time.Second, start)
		if (err == nil) != (i < wholeLimitRoom) {
			t.Fatalf("whole limit %d, with no room for another key: %v", i, err)
		}
	}
	later := start.Add(time.Second + linger)
	p.Expire(later)
	if err := throttle(-1, later); err != nil {
		t.Error(err)
	}
}

func FuzzMerge(f *testing.F) {
	from := newPolicy(f, 2)
	f.Add(ok(from.SetOverride("api", "k", perSecond(1), 5)))
	f.Add(ok(from.SetOverride("login", "k", perSecond(1), 5)))
	f.Add(ok(from.SetScale("api", 2, 5)))
	f.Add(ok(from.Throttle(&bucket.Request{Limit: "api", Key: "k"}, ops.Setter{}, 0.5, time.Second, start)))
	f.Add(everything(from, start))
	f.Fuzz(func(t *testing.T, data []byte) {
		p, q := newPolicy(t, 1), New(3)
		if _, err := p.Merge(data, start); err == nil && merge(p, data) {
			t.Error("a repeat was news")
		}
		merge(q, everything(p, start))
		if p.SettingsDigest() != q.SettingsDigest() {
			t.Error("the set does not travel on")
		}
		p.List()
		resolve(t, p, bucket.Request{Limit: "api", Key: "k"})
	})
}

func TestASetterReplacesOnlyItsOwnThrottle(t *testing.T) {
	a, b, all := newPolicy(t, 1), newPolicy(t, 2), bucket.Request{Limit: "api"}
	set := func(p *Policy, by ops.Setter, factor float64) []byte {
		return ok(p.Throttle(&all, by, factor, time.Minute, start))
	}
	exchange := func(want int64) {
		t.Helper()
		merge(a, everything(b, start))
		merge(b, everything(a, start))
		wantAmount(t, a, all, want)
		wantAmount(t, b, all, want)
	}
	ann := func(wall time.Duration) ops.Setter { return ops.Setter{Caller: "ann", Wall: int64(wall)} }
	set(a, ann(time.Hour), 0.1)
	set(a, ops.Setter{Caller: "bob", Wall: int64(2 * time.Hour)}, 0.9)
	set(a, ops.Setter{}, 0.8)
	set(a, ops.Setter{Part: ops.Adaptive}, 1)
	exchange(10)
	set(b, ann(time.Minute), 1) // on another node, whose clock is behind
	exchange(80)
	set(a, ann(3*time.Hour), 0.2)
	set(a, ann(3*time.Hour), 0.3)
	set(b, ann(4*time.Hour), 0.4) // which has heard of neither
	exchange(40)
	set(a, ann(0), 0.5)
	set(b, ann(0), 0.6) // at once
	exchange(60)

	client := newPolicy(t, 3)
	ok(a.MergeFromClient(3, set(client, ops.Setter{Part: ops.Transport}, 0.3), start))
	if _, err := a.MergeFromClient(3, set(client, ann(5*time.Hour), 0.1), start); !errors.Is(err, bucket.ErrForbidden) {
		t.Errorf("a client's throttle in a caller's name: %v", err)
	}
	exchange(30)
}
