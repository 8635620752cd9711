package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
)

// Each of three nodes has this allowance of this capacity.
const localCapacity, localAllowance = 120, 10

// withAllowances tells a story about an unused key of each algorithm, on three
// nodes whose allowances are on. The asker holds no copy of the key.
func withAllowances(t *testing.T, tell func(w *world, k *key, owner, successor, asker *process)) {
	for name, rule := range map[string]bucket.Rule{
		"token bucket":   bucket.TokenBucket(1, 1000*time.Hour, localCapacity),
		"fixed window":   bucket.FixedWindow(localCapacity, time.Hour),
		"sliding window": bucket.SlidingWindow(localCapacity, time.Hour),
	} {
		t.Run(name, func(t *testing.T) {
			story(t, 3, 4, func(w *world) {
				rule.LocalFirst = true
				w.check(w.running()[0], w.newKey("local", rule))
				w.run(2 * sec)
				k := w.newKey("local", rule)
				holders, others := w.chain(k)
				tell(w, k, holders[0], holders[1], others[0])
			})
		})
	}
}

// drawAll has p admit its whole allowance of k, and returns before it can report.
func (w *world) drawAll(p *process, k *key) {
	c := &call{keys: []*key{k}, cost: localAllowance}
	p.after(0, func() { p.ask(c) })
	if w.run(time.Microsecond); c.verdict != admitted || !c.result.Estimated {
		w.fail("not answered from an allowance: %v", c)
	}
}

// wantTotal spends what is left of k, and fails unless its total is within the bounds.
func (w *world) wantTotal(k *key, least int64) {
	w.run(calmAfter)
	w.drain()
	w.checkAdmissions()
	var total int64
	for _, c := range k.calls {
		if c.verdict == admitted {
			total += c.cost
		}
	}
	if total < least {
		w.fail("wrongly refused on %v: admitted %d, want at least %d", k, total, least)
	}
}

func TestAnOwnerLeavesRoomForUnreportedAllowances(t *testing.T) {
	withAllowances(t, func(w *world, k *key, owner, _, asker *process) {
		w.drawAll(asker, k)
		for i := range 20 { // before the report, and between the asker's hearing of it and its report
			owner.after(time.Duration(i)*200*time.Microsecond, func() {
				owner.ask(&call{keys: []*key{k}, cost: localCapacity - localAllowance + 1})
			})
		}
		w.wantTotal(k, localCapacity)
	})
}

func TestNothingIsAdmittedAfterAPauseOrAChargeOfEverything(t *testing.T) {
	for _, kind := range []buckets.Kind{buckets.Pause, buckets.Charge} {
		withAllowances(t, func(w *world, k *key, owner, successor, asker *process) {
			w.after(20*ms, w.cut(owner.host, asker.host)) // the asker hears late that the key is tight
			w.want(admitted, successor, k, kind, localCapacity)
			w.want(refused, asker, k, 0, 1)
		})
	}
}

func TestALostAllowanceCountsAsSpent(t *testing.T) {
	withAllowances(t, func(w *world, k *key, _, _, asker *process) {
		w.drawAll(asker, k)
		asker.kill()
		w.wantTotal(k, localCapacity)
	})
}

// The charge gives up waiting for the member's report. Nothing touches the key after it.
func TestALostAllowanceAddsToADebt(t *testing.T) {
	const period = 12 * sec
	for name, rule := range map[string]bucket.Rule{
		"token bucket":   bucket.TokenBucket(localCapacity, period, localCapacity),
		"fixed window":   bucket.FixedWindow(localCapacity, period),
		"sliding window": bucket.SlidingWindow(localCapacity, period),
	} {
		for when, wait := range map[string]time.Duration{"before": 0, "after": maxOutage} {
			t.Run(name+" "+when+" the eviction", func(t *testing.T) {
				story(t, 3, 2, func(w *world) {
					rule.LocalFirst = true
					w.check(w.running()[0], w.newKey("local", rule))
					w.run(2 * sec)
					k := w.newKey("local", rule)
					w.keys = nil // The judge takes a key that is charged to refill nothing.
					holders, others := w.chain(k)
					w.drawAll(others[0], k)
					others[0].powerOff()
					w.want(admitted, holders[0], k, 0, localCapacity/2)
					w.run(wait)
					w.want(admitted, holders[0], k, buckets.Charge, 5*localCapacity/2)
					w.run(maxOutage)
					w.restart(holders[0])
					w.wantFullInTime(holders[1], k)
				})
			})
		}
	}
}

// wantFullInTime fails if k is full again long before or after one bucket that had all its calls would be.
func (w *world) wantFullInTime(p *process, k *key) {
	var alone buckets.Partition
	var res buckets.Result
	alone.Init(buckets.NewRegistry(1 << 30))
	for _, c := range k.calls {
		op := c.op(k)
		alone.Apply(&op, clock.Instant(c.start), &res)
	}
	full := k.calls[len(k.calls)-1].start + res.Reset
	w.run(full - 200*ms - w.now)
	if c := w.call(p, &call{keys: []*key{k}, cost: localCapacity}); c.verdict != refused {
		w.fail("over-admission on %v, which is in debt until %v: %v", k, full, c)
	}
	w.run(2 * sec)
	w.want(admitted, p, k, 0, localCapacity)
}

func TestALostMemberCostsAKeyAtMostItsAllowance(t *testing.T) {
	withAllowances(t, func(w *world, k *key, _, _, asker *process) {
		asker.kill()
		w.wantTotal(k, localCapacity-localAllowance)
	})
}

func TestALateWordFromTheOwnerRenewsNoAllowance(t *testing.T) {
	withAllowances(t, func(w *world, k *key, owner, successor, asker *process) {
		// The yes says that the key is far from its limit, and is held up on its way from the successor.
		heal := w.cut(successor.host, asker.host)
		first := &call{keys: []*key{k}, cost: localAllowance + 1}
		first.then = func(*call) { asker.ask(&call{keys: []*key{k}, cost: localAllowance}) }
		asker.after(0, func() { asker.ask(first) })
		w.run(10 * ms)
		w.want(admitted, owner, k, 0, localCapacity-first.cost)
		heal()
		w.wantTotal(k, localCapacity)
	})
}

// askedOwner reports whether p had to send a check of k anywhere, and fails unless that ends as want.
func (w *world) askedOwner(p *process, k *key, want verdict) bool {
	before := p.forwarder.Calls()
	if c := w.check(p, k); c.verdict != want {
		w.fail("%v, want %v", c, want)
	}
	return p.forwarder.Calls() > before
}

func TestAnExhaustedKeyIsRefusedWithNoRoundTrip(t *testing.T) {
	withAllowances(t, func(w *world, k *key, owner, _, asker *process) {
		w.want(admitted, owner, k, 0, localCapacity)
		for range 5 {
			if w.run(3 * sec); w.askedOwner(asker, k, refused) {
				w.fail("%v asked about a key that has long been exhausted", asker)
			}
		}
		if local, exact := w.check(asker, k), w.call(owner, &call{keys: []*key{k}, kind: buckets.Peek}); (local.result.Retry - exact.result.Retry).Abs() > 10*ms {
			w.fail("told to wait %v, and by the owner %v", local.result.Retry, exact.result.Retry)
		}
		w.wantTotal(k, localCapacity)
	})
}

func TestARefundReachesAMemberThatLostTheFirstWordOfIt(t *testing.T) {
	withAllowances(t, func(w *world, k *key, owner, _, asker *process) {
		w.want(admitted, owner, k, 0, localCapacity)
		w.run(2 * sec)
		asker.ends[owner.id].stalledTill = w.now + 100*ms
		w.want(admitted, owner, k, buckets.Refund, localCapacity)
		asker.ends[owner.id].inbox = nil
		w.run(2 * sec)
		w.spend(k, localCapacity+3, localCapacity)
	})
}

// withRefillingKey tells a story about an unused token bucket that refills a unit in 200 ms. The asker holds no copy of it.
func withRefillingKey(t *testing.T, tell func(w *world, k *key, asker *process)) {
	story(t, 3, 4, func(w *world) {
		rule := bucket.TokenBucket(5, sec, localCapacity)
		rule.LocalFirst = true
		w.check(w.running()[0], w.newKey("local", rule))
		w.run(2 * sec)
		k := w.newKey("local", rule)
		_, others := w.chain(k)
		tell(w, k, others[0])
	})
}

func TestTheYesThatEmptiesATightKeySavesTheNextRoundTrip(t *testing.T) {
	withRefillingKey(t, func(w *world, k *key, asker *process) {
		w.want(admitted, asker, k, 0, localCapacity)
		for range 10 {
			w.run(205 * ms)
			if !w.askedOwner(asker, k, admitted) || w.askedOwner(asker, k, refused) {
				w.fail("want a round trip for each yes, and none for the refusal after it")
			}
		}
	})
}

// crowd has p check k n times at one instant. It returns the number of yeses, and of calls that were not answered on the spot.
func (w *world) crowd(p *process, k *key, n int) (yeses, waited int) {
	calls := make([]call, n)
	p.after(0, func() {
		for i := range calls {
			calls[i].keys = []*key{k}
			p.ask(&calls[i])
		}
	})
	w.await("the crowd's answers", sec, func() bool {
		return !slices.ContainsFunc(calls, func(c call) bool { return c.verdict == unanswered })
	})
	for _, c := range calls {
		if c.verdict == admitted {
			yeses++
		}
		if c.job != nil {
			waited++
		}
	}
	return yeses, waited
}

func TestACrowdSendsOneCheckForEachUnitThatAnEmptyBucketHasRefilled(t *testing.T) {
	withRefillingKey(t, func(w *world, k *key, asker *process) {
		w.want(admitted, asker, k, 0, localCapacity)
		w.run(205 * ms)
		w.want(admitted, asker, k, 0, 1)
		for _, units := range []int{1, 2, 1, 2} {
			w.run(time.Duration(units) * 203 * ms)
			before := asker.forwarder.Calls()
			yeses, _ := w.crowd(asker, k, 20)
			sent := int(asker.forwarder.Calls() - before)
			if sent != units || yeses != units {
				w.fail("%d checks sent and %d admitted, for %d units", sent, yeses, units)
			}
		}
	})
}

func TestAUnitIsNotKeptForACheckThatWasCancelled(t *testing.T) {
	withRefillingKey(t, func(w *world, k *key, asker *process) {
		w.want(admitted, asker, k, 0, localCapacity)
		w.run(205 * ms)
		w.want(admitted, asker, k, 0, 1)
		w.run(205 * ms)
		if c := w.call(asker, &call{keys: []*key{k}, patience: time.Microsecond}); c.verdict != cancelled {
			w.fail("%v, want it cancelled", c)
		}
		w.run(20 * ms)
		w.want(admitted, asker, k, 0, 1)
	})
}

func TestTheLastUnitsOfATightKeyAreLeasedAndAllSpent(t *testing.T) {
	withAllowances(t, func(w *world, k *key, owner, _, asker *process) {
		const last = 30 // too few for a lease on the default path
		w.want(admitted, owner, k, 0, localCapacity-last)
		asked := 0
		for range last {
			w.run(5 * ms)
			yeses, waited := w.crowd(asker, k, 1)
			if asked += waited; yeses != 1 {
				w.fail("refused with units left")
			}
		}
		if asked > last/2 {
			w.fail("%d of the last %d units cost a round trip", asked, last)
		}
		w.want(refused, asker, k, 0, 1)
		w.wantTotal(k, localCapacity)
	})
}

func TestATightKeyThatHasRoomIsLeased(t *testing.T) {
	story(t, 3, 4, func(w *world) {
		const capacity, bursts, burst = 500, 50, 30
		rule := bucket.TokenBucket(burst, 10*ms, capacity)
		rule.LocalFirst = true
		w.check(w.running()[0], w.newKey("local", rule))
		w.run(2 * sec)
		k := w.newKey("local", rule)
		_, others := w.chain(k)
		w.want(admitted, others[0], k, 0, capacity*6/10)
		var yeses, asked int
		for start, i := w.now, 1; i <= bursts; i++ {
			w.run(start + time.Duration(i)*10*ms - w.now)
			y, a := w.crowd(others[0], k, burst)
			yeses, asked = yeses+y, asked+a
		}
		if yeses != bursts*burst || asked > yeses/2 {
			w.fail("of %d checks, %d were admitted and %d asked the owner", bursts*burst, yeses, asked)
		}
	})
}

// Terms are roster numbers, so another cluster may come to one that a member has already had.
func TestWordsOfAnotherClustersOwnersRenewNoAllowance(t *testing.T) {
	story(t, 0, 1, func(w *world) {
		grow := func(cluster int) *process {
			h := w.addHost()
			h.cluster = cluster
			p := w.start(h)
			w.run(sec)
			return p
		}
		w.join, w.localFirst = oneSeed, true
		small, large := grow(0), grow(1)
		partner := grow(0)
		grow(1)
		grow(1)
		w.retire(grow(0)) // The small cluster is now as many rosters ahead as a join takes.
		keys := w.newKeys(600, "budget", bucket.FixedWindow(localCapacity, time.Hour))
		w.press(keys[:1], 1, small)
		w.press(keys, 1, small)
		for _, k := range keys { // Each is tight for a second, which takes two epochs.
			small.after(0, func() { small.ask(&call{keys: []*key{k}, kind: buckets.Peek}) })
		}
		w.run(3 * sec)
		term := small.View().Allowances.Term
		partner.powerOff()
		small.gossip.known[large.host] = true
		w.await("merging", 5*sec, w.whole)
		if w.run(sec); small.View().Allowances.Term != term {
			w.fail("the term is %d, and was %d", small.View().Allowances.Term, term)
		}
		for range 2 * localCapacity / 6 {
			for _, k := range keys {
				small.after(0, func() { small.ask(&call{keys: []*key{k}, cost: 6}) })
			}
			w.run(20 * ms)
		}
		for _, k := range keys {
			if _, got := count(k.calls, w.now-sec, w.now, nil); got*6 > localCapacity || got*6 < localCapacity/2 {
				w.fail("%v admitted %d", k, got*6)
				return
			}
		}
	})
}
