package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/buckets"
)

// queueRule returns a window or a bucket with a burst, at 20 to 40 a second.
func (w *world) queueRule() bucket.Rule {
	n := 20 + w.rand.Int64N(21)
	return pick(w, []bucket.Rule{bucket.TokenBucket(n, sec, 5), bucket.TokenBucket(n, sec, n), bucket.FixedWindow(n/4, sec/4), bucket.SlidingWindow(n/4, sec/4)})
}

// leakyRule returns a rule with no burst, at 20 to 40 a second. Two of them are seldom in step.
func (w *world) leakyRule() bucket.Rule { return bucket.LeakyBucket(20+w.rand.Int64N(21), sec, 0) }

// anyRate returns a rule of any rate algorithm.
func (w *world) anyRate() bucket.Rule {
	if w.oneIn(3) {
		return w.leakyRule()
	}
	return w.queueRule()
}

// overlap starts waiters on four limits: so many on each alone, to saturate it, and others on
// any two or three. Some cancel, and vary has the last word on each. The callers are clients, and outlive the nodes.
func (w *world) overlap(alone int, rule func() bucket.Rule, vary func(*task)) (*queues, []*key) {
	q, clients := &queues{w: w}, []*process{w.dial(false), w.dial(false), w.dial(false)}
	var keys []*key
	loop := func(j task) {
		vary(&j)
		q.loop(pick(w, clients), j)
	}
	for i := range 4 {
		keys = append(keys, w.newKey(fmt.Sprint("limit", i), rule()))
		for range alone {
			loop(task{keys: keys[i : i+1]})
		}
	}
	for i := range 12 {
		j := task{keys: shuffled(w, keys)[:2+i%2]}
		if i >= 9 {
			j.patience = 400 * ms
		}
		loop(j)
	}
	return q, keys
}

func TestOverlappingGroupsStarveNobodyAndWasteLittle(t *testing.T) {
	const span = 30 * sec
	for _, fair := range []bool{false, true} {
		for name, fault := range map[string]func(*process){"steady": nil, "an owner leaves": (*process).stop, "an owner is killed": (*process).kill} {
			t.Run(fmt.Sprint(name, ", fair keys ", fair), func(t *testing.T) {
				story(t, 4, queueSeeds(), func(w *world) {
					var callers []task
					q, keys := w.overlap(12, w.queueRule, func(j *task) {
						if fair {
							j.fair = uint64(w.rand.IntN(4))
						}
						callers = append(callers, *j)
					})
					w.run(2 * sec)
					from, blur := w.now, 10*ms
					if w.run(span / 3); fault != nil {
						holders, _ := w.chain(pick(w, keys))
						fault(holders[0])
						blur = 500 * ms // A grant may be on its way throughout the fail-over.
					}
					w.run(from + span - w.now)
					// About twenty waiters share each limit, so a round takes a second. Each may take
					// two, unless its fair key is so crowded that the promised order itself takes longer.
					q.checkServed(func(j *task) (bound time.Duration) {
						for _, k := range j.keys {
							if bound += 2 * sec; fair {
								bound += max(promisedWait(callers, j.fair, k)-2*sec, 0)
							}
						}
						return bound
					})
					for _, k := range keys {
						q.checkRule(k, blur)
						q.checkUse(k, from, 0.97)
					}
				})
			})
		}
	}
}

// promisedWait returns the longest that the order of waiters has one of a fair key wait on k.
// Each caller has one wait at a time, so it is at worst the last of its fair key's callers. They take
// a turn each, and a group may give up one more for each other limit that it lacks. Every such turn
// comes with one for each other fair key. The limit serves them at 97% of its rate, and a window
// may have spent all it had just before, which adds its period.
func promisedWait(callers []task, fair uint64, k *key) time.Duration {
	crowds, rule := map[uint64]int{}, k.spec.Rule
	for _, c := range callers {
		if slices.Contains(c.keys, k) {
			crowds[c.fair] += len(c.keys)
		}
	}
	wait := time.Duration(float64(crowds[fair]*len(crowds)) * float64(rule.Period) / float64(rule.Amount) / 0.97)
	if rule.Algorithm != bucket.Tokens {
		wait += rule.Period
	}
	return wait
}

// Aligned windows open at one moment, and each is spent before a waiter can come from the other.
func TestGroupsOnWindowsThatOpenTogether(t *testing.T) {
	story(t, 4, queueSeeds(), func(w *world) {
		q, keys := w.overlap(12, func() bucket.Rule {
			rule := bucket.FixedWindow(5+w.rand.Int64N(6), sec/4)
			rule.Align = bucket.AlignEpoch
			return rule
		}, func(*task) {})
		w.run(2 * sec)
		from := w.now
		w.run(30 * sec)
		q.checkServed(func(j *task) time.Duration { return time.Duration(len(j.keys)) * 2 * sec })
		for _, k := range keys {
			q.checkRule(k, 10*ms)
			q.checkUse(k, from, 0.97)
		}
	})
}

// Over these links each window seems to open just before the other ends, which leaves no time for a third limit.
func TestGroupsOnWindowsAndAThirdLimitOverSlowLinks(t *testing.T) {
	story(t, 4, queueSeeds(), func(w *world) {
		w.latency = 2 * ms
		rules := []bucket.Rule{bucket.FixedWindow(7, sec/4), bucket.FixedWindow(9, sec/4), bucket.SlidingWindow(7, sec/4), bucket.SlidingWindow(10, sec/4)}
		q, keys := w.overlap(12, func() (rule bucket.Rule) {
			rule, rules = rules[0], rules[1:]
			return rule
		}, func(*task) {})
		w.run(2 * sec)
		from := w.now
		w.run(20 * sec)
		q.checkServed(func(j *task) time.Duration { return time.Duration(len(j.keys)) * 2 * sec })
		for _, k := range keys {
			q.checkRule(k, 20*ms)
		}
		for _, k := range keys[:2] { // No turn may be kept so near the edge that it is lost.
			q.checkUse(k, from, 0.97)
		}
	})
}

func queueSeeds() int {
	if *soak {
		return 100
	}
	return 3
}

// With no burst and a single permit, every turn that is kept blocks everyone else.
func TestGroupsThatBlockEachOtherDoNotDeadlock(t *testing.T) {
	permit, token, leaky := bucket.Concurrency(1, 2*sec), bucket.TokenBucket(10, sec, 1), bucket.LeakyBucket(10, sec, 0)
	for name, rules := range map[string][]bucket.Rule{
		"permits": {permit, permit, permit}, "tokens": {token, leaky, token}, "both": {permit, token, permit},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, 3, queueSeeds(), func(w *world) {
				q, keys := &queues{w: w}, []*key{w.newKey("a", rules[0]), w.newKey("b", rules[1]), w.newKey("c", rules[2])}
				for i, k := range keys {
					q.loop(pick(w, w.running()), task{keys: []*key{k}, work: 100 * ms})
					for range 2 {
						q.loop(pick(w, w.running()), task{keys: []*key{k, keys[(i+1)%3]}, work: 100 * ms})
					}
				}
				q.loop(pick(w, w.running()), task{keys: keys, work: 100 * ms})
				from := w.now
				w.run(30 * sec)
				q.checkServed(func(*task) time.Duration { return 3 * sec })
				for _, k := range keys {
					// Any two of these groups share a limit, so they run one at a time, and six jobs in
					// ten use any one limit.
					q.checkRule(k, 10*ms)
					q.checkUse(k, from, 0.6)
				}
			})
		})
	}
}

func TestAGroupThatIsStuckLeavesItsOtherLimitToOthers(t *testing.T) {
	for name, rule := range map[string]bucket.Rule{"a quota": bucket.FixedWindow(1, time.Hour), "a permit": bucket.Concurrency(1, time.Hour)} {
		t.Run(name, func(t *testing.T) {
			story(t, 3, queueSeeds(), func(w *world) {
				q, stuck, shared := &queues{w: w}, w.newKey("stuck", rule), w.newKey("shared", bucket.LeakyBucket(10, sec, 0))
				q.loop(w.running()[0], task{keys: []*key{stuck}, work: time.Hour})
				for range 3 {
					q.loop(pick(w, w.running()), task{keys: []*key{shared}})
				}
				w.run(sec)
				for range 50 {
					q.loop(pick(w, w.running()), task{keys: []*key{shared, stuck}, priority: 9})
				}
				from := w.now
				if w.run(30 * sec); q.use(shared, from, w.now) < 0.97 {
					w.fail("%v ran at %.1f%% of its rate", shared, 100*q.use(shared, from, w.now))
				}
			})
		})
	}
}

func TestBookingsBesideWaitersKeepTheRuleThroughFaults(t *testing.T) {
	const span = 30 * sec
	sliding := func(w *world) bucket.Rule { return bucket.SlidingWindow(5+w.rand.Int64N(6), sec/4) }
	for mix, c := range map[string]struct {
		a, b   func(*world) bucket.Rule
		groups bool
	}{
		"no groups":         {(*world).anyRate, (*world).anyRate, false},
		"groups":            {(*world).queueRule, (*world).queueRule, true},
		"leaky":             {(*world).leakyRule, (*world).leakyRule, true},
		"leaky and sliding": {(*world).leakyRule, sliding, true},
	} {
		for name, fault := range map[string]func(w *world, owner *process){
			"steady":             nil,
			"the owner restarts": (*world).restart,
			"the owner dies":     func(_ *world, owner *process) { owner.kill() },
		} {
			t.Run(name+", "+mix, func(t *testing.T) {
				story(t, 4, queueSeeds(), func(w *world) {
					q, clients := &queues{w: w}, []*process{w.dial(false), w.dial(false)}
					keys := []*key{w.newKey("a", c.a(w)), w.newKey("b", c.b(w))}
					for _, k := range keys {
						for range 30 {
							q.loop(pick(w, clients), task{keys: []*key{k}, books: true})
						}
						for range 10 {
							q.loop(pick(w, clients), task{keys: []*key{k}})
						}
						q.loop(pick(w, clients), task{keys: []*key{k}, books: true, patience: 300 * ms})
						if c.groups {
							q.loop(pick(w, clients), task{keys: keys, books: true})
							q.loop(pick(w, clients), task{keys: keys})
						}
					}
					w.run(2 * sec)
					from := w.now
					if w.run(span / 3); fault != nil {
						holders, _ := w.chain(keys[0])
						fault(w, holders[0])
					}
					w.run(from + span - w.now)
					q.checkServed(func(j *task) time.Duration { return time.Duration(len(j.keys)) * 5 * sec })
					for _, k := range keys {
						q.checkRule(k, 20*ms)
						q.checkUse(k, from, 0.97)
					}
				})
			})
		}
	}
}

// Three hundred bookings at ten a second fill 30 s if they leave no gaps.
func TestBookingsThatRaceForTwoLimitsAgree(t *testing.T) {
	leaky, sliding, tokens := bucket.LeakyBucket(10, sec, 0), bucket.SlidingWindow(10, sec), bucket.TokenBucket(10, sec, 5)
	for name, c := range map[string]struct {
		a, b   bucket.Rule
		within time.Duration
	}{
		"tokens":            {tokens, tokens, 33 * sec},
		"fixed and tokens":  {bucket.FixedWindow(10, sec), tokens, 33 * sec},
		"sliding":           {sliding, sliding, 36 * sec},
		"sliding and leaky": {sliding, leaky, 40 * sec},
		"leaky":             {leaky, leaky, 40 * sec},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, 3, queueSeeds(), func(w *world) {
				q, keys := &queues{w: w}, []*key{w.newKey("a", c.a), w.newKey("b", c.b)}
				for range 300 {
					p := pick(w, w.running())
					p.after(w.between(0, 5*ms), func() { q.begin(p, &task{keys: keys, books: true}, func() {}) })
				}
				w.run(c.within + sec)
				q.checkServed(func(*task) time.Duration { return c.within })
				for _, k := range keys {
					q.checkRule(k, 10*ms)
				}
			})
		})
	}
}

// A turn that is kept idles a permit, or a bucket with no burst, and nothing makes that up.
// These limits keep their rate by letting others pass a group, for a bounded number of rounds.
func TestOverlappingGroupsWithNothingToSpare(t *testing.T) {
	const span = 30 * sec
	only := func(rule bucket.Rule) func(*world) bucket.Rule { return func(*world) bucket.Rule { return rule } }
	for name, c := range map[string]struct {
		rule  func(*world) bucket.Rule
		alone int
		fair  bool
	}{
		"ten permits":         {rule: only(bucket.Concurrency(10, 2*sec)), alone: 24},
		"four permits":        {rule: only(bucket.Concurrency(4, 2*sec)), alone: 24},
		"leaky, of one rate":  {rule: only(bucket.LeakyBucket(30, sec, 0)), alone: 24},
		"leaky, of any rates": {rule: (*world).leakyRule, alone: 16},
		"leaky, by fair keys": {rule: (*world).leakyRule, alone: 16, fair: true},
		"any algorithms": {alone: 24, rule: func(w *world) bucket.Rule {
			return pick(w, []bucket.Rule{w.queueRule(), w.leakyRule(), bucket.Concurrency(6, 2*sec)})
		}},
	} {
		for state, fault := range map[string]func(*process){"steady": nil, "an owner leaves": (*process).stop, "an owner is killed": (*process).kill} {
			t.Run(name+", "+state, func(t *testing.T) {
				story(t, 4, max(queueSeeds()/3, 1), func(w *world) {
					callers := uint64(0)
					q, keys := w.overlap(c.alone, func() bucket.Rule { return c.rule(w) }, func(j *task) {
						if j.work, callers = w.between(100*ms, 300*ms), callers+1; c.fair {
							j.fair = callers % 4 // So each fair key has waiters that need one limit.
						}
					})
					w.run(2 * sec)
					from, blur := w.now, 10*ms
					if w.run(span / 3); fault != nil {
						holders, _ := w.chain(pick(w, keys))
						fault(holders[0])
						blur = 500 * ms
					}
					w.run(from + span - w.now)
					q.checkServed(func(j *task) time.Duration {
						if len(j.keys) == 1 {
							return 3 * sec
						}
						return time.Duration(len(j.keys)) * 10 * sec
					})
					for _, k := range keys {
						q.checkRule(k, blur)
						q.checkUse(k, from, 0.97)
					}
				})
			})
		}
	}
}

// Each group idles a single permit while it waits out a job on the next, so serving these groups in ten
// seconds for each of their limits costs more than 3%. The bound on the wait comes first; see docs/queues.md.
func TestOverlappingGroupsOnSinglePermits(t *testing.T) {
	// The control has no groups: a permit's round trips cost little.
	for groups, least := range map[bool]float64{true: 0.92, false: 0.99} {
		t.Run(fmt.Sprint("groups ", groups), func(t *testing.T) {
			story(t, 4, queueSeeds(), func(w *world) {
				q, keys := w.overlap(24, func() bucket.Rule { return bucket.Concurrency(1, 2*sec) }, func(j *task) {
					if j.work = w.between(100*ms, 300*ms); !groups {
						j.keys = j.keys[:1]
					}
				})
				w.run(2 * sec)
				from := w.now
				w.run(30 * sec)
				// A round of some thirty waiters takes six seconds.
				q.checkServed(func(j *task) time.Duration { return time.Duration(len(j.keys)) * 10 * sec })
				for _, k := range keys {
					q.checkRule(k, 10*ms)
					q.checkUse(k, from, least)
				}
				// Whoever cannot foresee the end of a job idles one permit while it waits for the next, on average for
				// half a job if they are all as long, and for a whole one if their ends are random. No more may be lost.
				var idle, awaited time.Duration
				for _, k := range keys {
					idle += time.Duration((0.995 - q.use(k, from, w.now)) * float64(w.now-from)) // Round trips cost the rest.
				}
				for _, j := range q.jobs {
					if j.verdict == admitted && j.end > from {
						awaited += time.Duration(len(j.keys)-1) * 200 * ms
					}
				}
				if groups && idle > awaited {
					w.fail("permits stood idle for %v, where groups had to wait out jobs of %v", idle, awaited)
				}
			})
		})
	}
}

// Doubt counts the key as spent when its holders went, which is long before the group would use its turn.
func TestATurnIsNotUsedOnceItsHoldersAreMissing(t *testing.T) {
	for name, c := range map[string]struct{ reserves, lags bool }{"claim": {}, "reservation": {reserves: true}, "the client's roster lags": {lags: true}} {
		t.Run(name, func(t *testing.T) {
			story(t, 5, 2, func(w *world) {
				q, client, rule := &queues{w: w}, w.dial(false), bucket.LeakyBucket(1, 10*sec, 0)
				kept, awaited := w.newKey("kept", rule), w.newKey("awaited", rule)
				lost, _ := w.chain(kept)
				for holders, _ := w.chain(awaited); slices.Contains(lost, holders[0]) || slices.Contains(lost, holders[1]); holders, _ = w.chain(awaited) {
					awaited = w.newKey("awaited", rule)
				}
				q.once(client, task{keys: []*key{kept}}, 8*sec)
				q.once(client, task{keys: []*key{awaited}}, sec)
				q.once(client, task{keys: []*key{kept, awaited}, reserves: c.reserves}, 1500*ms)
				other := client
				if c.lags {
					other = w.dial(false)
					w.after(9*sec, w.withholdViews(client))
				}
				w.loseHolders(kept)
				q.loop(other, task{keys: []*key{kept}})
				w.run(25 * sec)
				if q.checkRule(kept, 20*ms); len(q.admittedOn(kept)) < 3 {
					w.fail("only %d jobs were admitted", len(q.admittedOn(kept)))
				}
			})
		})
	}
}

// A reservation is charged as it is granted, so its bucket refills while it is kept as a turn.
// The turn comes as a pause ends, and others ask for all that they can just before it is used.
func TestAReservationThatIsKeptAsATurnKeepsItsRoom(t *testing.T) {
	aligned := bucket.FixedWindow(2, 10*sec)
	aligned.Align = bucket.AlignEpoch
	for name, c := range map[string]struct {
		rule  bucket.Rule
		kept  time.Duration
		books bool
	}{
		"token bucket":   {bucket.TokenBucket(4, sec, 5), 800 * ms, false},
		"leaky bucket":   {bucket.LeakyBucket(1, 10*sec, 0), 7 * sec, true},
		"fixed window":   {aligned, 7 * sec, false},
		"sliding window": {bucket.SlidingWindow(1, 10*sec), 2 * sec, true},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, 3, 1, func(w *world) {
				q, client := &queues{w: w}, w.dial(false)
				a, b := w.newKey("a", c.rule), w.newKey("b", bucket.LeakyBucket(1, 5*sec+c.kept, 0))
				w.run(10*sec - w.now%(10*sec))
				client.operate(a, buckets.Op{Kind: buckets.Pause, For: 5 * sec})
				q.once(client, task{keys: []*key{b}}, 100*ms)
				q.once(client, task{keys: []*key{a, b}, reserves: true}, 5*sec+c.kept-200*ms)
				for range 6 {
					q.once(client, task{keys: []*key{a}, books: c.books}, 0)
				}
				w.run(80 * sec)
				if q.checkRule(a, 20*ms); len(q.admittedOn(a)) != 7 {
					w.fail("%d jobs of 7 were admitted", len(q.admittedOn(a)))
				}
			})
		})
	}
}

func TestGroupsThatReserveLeaveTheirLimitsBusy(t *testing.T) {
	story(t, 3, 2, func(w *world) {
		q, client := &queues{w: w}, w.dial(false)
		keys := []*key{w.newKey("a", bucket.SlidingWindow(2, sec)), w.newKey("b", bucket.LeakyBucket(7, 4*sec, 0))}
		for range 3 {
			q.loop(client, task{keys: keys, reserves: true})
			q.loop(client, task{keys: keys[:1]})
			q.loop(client, task{keys: keys[1:]})
		}
		w.run(60 * sec)
		for _, k := range keys {
			q.checkRule(k, 20*ms)
			q.checkUse(k, 0, 0.9)
		}
		if n := q.groupsAdmitted(0); n < 6 {
			w.fail("only %d groups were admitted", n)
		}
	})
}

// once has p begin j, and lets some time pass.
func (q *queues) once(p *process, j task, then time.Duration) {
	p.after(0, func() { q.begin(p, &j, func() {}) })
	q.w.run(then)
}
