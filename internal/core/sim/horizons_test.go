package sim

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/buckets"
)

// pausedKey returns a key that refills in a second, and is paused for an hour.
func (w *world) pausedKey() *key {
	k := w.newKey("api", perSecond(10))
	_, others := w.chain(k)
	w.want(admitted, others[0], k, buckets.Pause, 1)
	return k
}

// loseHolders kills every holder of k, and returns a survivor.
func (w *world) loseHolders(k *key) *process {
	holders, others := w.chain(k)
	for _, p := range holders {
		p.kill()
	}
	return others[0]
}

// wantBound fails if k admits a check once doubt alone would have freed it, or if a key of another limit does not.
func (w *world) wantBound(p *process, k *key) {
	w.run(8 * sec)
	if c := w.check(p, k); c.verdict == admitted {
		w.fail("%v admitted a check while it was bound", k)
	}
	free := w.newKey("free", k.spec.Rule)
	for free.partition != k.partition {
		free = w.newKey("free", k.spec.Rule)
	}
	w.want(admitted, p, free, 0, 1)
}

// stepClocks moves every clock, and waits until the cluster has followed.
func (w *world) stepClocks(by time.Duration) {
	for _, h := range w.hosts {
		w.jumpClock(h, by)
	}
	w.run(5*time.Minute + 2*sec)
}

// The caller is a holder, so the chain answers although the others hear nothing.
func TestNoAnswerBeforeItsHorizon(t *testing.T) {
	banning := perSecond(10)
	banning.Penalty = &bucket.Penalty{After: 1, Within: sec, Ban: time.Hour}
	for name, c := range map[string]struct {
		rule  bucket.Rule
		calls []call
	}{
		"pause":        {perSecond(10), []call{{kind: buckets.Pause}}},
		"debt":         {perSecond(10), []call{{kind: buckets.Charge, cost: 600}}},
		"costly check": {bucket.LeakyBucket(10, sec, 0), []call{{cost: 600}}},
		"ban":          {banning, []call{{cost: 10}, {cost: 10}}},
	} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutDisks(t, 5, 1, func(w *world) {
				k := w.newKey("api", c.rule)
				holders, others := w.chain(k)
				w.splitBy(drops, hostsOf(holders)...)
				var last *call
				for _, like := range c.calls {
					like.keys = []*key{k}
					last = w.call(holders[1], &like)
				}
				if w.loseHolders(k); last.verdict != unavailable {
					w.wantBound(others[0], k)
				}
			})
		})
	}
}

func TestDebtGoesOnWhileAQuorumsDisksFail(t *testing.T) {
	for _, durable := range []bool{false, true} {
		withDisks(t, 5, 1, func(w *world) {
			rule := perSecond(10)
			rule.Durable = durable
			k := w.newKey("api", rule)
			_, others := w.chain(k)
			for _, p := range others {
				w.ail(p, diskFull)
			}
			w.run(2 * sec)
			w.want(admitted, others[0], k, buckets.Charge, 600)
		})
	}
}

// The first release stored pauses and debts, and no horizons.
func TestStateThatIsRestoredGetsItsHorizons(t *testing.T) {
	withDisks(t, 5, 2, func(w *world) {
		k := w.pausedKey()
		w.run(2 * sec)
		w.killAll(0)
		for _, h := range w.hosts {
			maps.DeleteFunc(h.disk.meta, func(name string, _ []byte) bool { return strings.HasPrefix(name, "settings") })
			w.start(h)
		}
		w.await("recovery", usualRecovery, w.healed)
		w.run(10 * ms)
		w.wantBound(w.loseHolders(k), k)
	})
}

func TestARestartWithAFastClockEndsNoHorizon(t *testing.T) {
	withAndWithoutDisks(t, 5, 1, func(w *world) {
		k := w.pausedKey()
		_, others := w.chain(k)
		w.run(2 * sec)
		w.jumpClock(others[1].host, day)
		w.restart(others[1])
		w.run(5 * sec)
		w.wantBound(w.loseHolders(k), k)
	})
}

func TestARestartWithAFastClockEndsNoOverride(t *testing.T) {
	withDisks(t, 3, 1, func(w *world) {
		p, q := w.running()[0], w.running()[1]
		p.after(0, func() {
			p.ChangeSettings(func(wall int64) ([]byte, error) {
				return p.rules.SetOverrideFor(overridden, "k", bucket.FixedWindow(7, time.Hour), 20*sec, wall)
			}, func(error) {}, p.now())
		})
		w.run(2 * sec)
		w.jumpClock(q.host, day)
		w.restart(q)
		if w.run(3 * sec); p.amountOf("k") != 7 {
			w.fail("the override has ended early")
		}
		if w.run(20 * sec); p.amountOf("k") == 7 {
			w.fail("the override has not ended")
		}
	})
}

func TestAHorizonOutlastsStepsOfEveryClock(t *testing.T) {
	t.Run("forward while the holders are missing", func(t *testing.T) {
		story(t, 5, 1, func(w *world) {
			k := w.pausedKey()
			p := w.loseHolders(k)
			w.stepClocks(day)
			w.wantBound(p, k)
			if left := p.horizonLeft(k); left > 2*time.Hour {
				w.fail("the horizon is %v off", left)
			}
		})
	})
	// The earlier horizon hides the later one while the time is behind. Only the owner's sweep can bring that back.
	for name, then := range map[string]time.Duration{"back": 0, "back and forward": day} {
		t.Run(name+" after an earlier one has passed", func(t *testing.T) {
			story(t, 5, 1, func(w *world) {
				k := w.newKey("api", perSecond(10))
				w.call(w.running()[0], &call{keys: []*key{k}, kind: buckets.Pause, pause: sec})
				w.run(10 * sec)
				w.stepClocks(-day)
				if w.want(admitted, w.running()[0], k, buckets.Pause, 1); then != 0 {
					w.stepClocks(then)
				}
				w.wantBound(w.loseHolders(k), k)
			})
		})
	}
}

func TestAHorizonOutlastsAStepThatMembersAwaitApart(t *testing.T) {
	for name, by := range map[string]time.Duration{"forward": day, "back": -day} {
		t.Run(name, func(t *testing.T) {
			story(t, 5, 1, func(w *world) {
				k := w.newKey("api", perSecond(10))
				holders, late := w.chain(k)
				if by > 0 { // The owner is behind the others either way.
					late = holders[:1]
				}
				w.beginStep(by, late...)
				w.run(sec)
				w.want(admitted, w.running()[0], k, buckets.Pause, 1)
				w.wantBound(w.loseHolders(k), k)
			})
		})
	}
}

// The owner dates the horizon by the old time, and it reaches members that have just left that behind.
func TestAHorizonThatCrossesAStep(t *testing.T) {
	story(t, 5, 1, func(w *world) {
		k := w.newKey("api", perSecond(10))
		holders, _ := w.chain(k)
		w.beginStep(day, holders[0])
		holders, others := w.chain(k)
		for _, p := range append(others, holders[1]) {
			w.after(20*ms, w.cut(p.host, holders[0].host))
		}
		if w.run(10 * ms); holders[0].timeAhead() > time.Hour {
			w.fail("the owner has stepped already")
		}
		if w.pauseAtOwner(holders[0], k); k.calls[0].verdict != admitted {
			w.fail("%v", k.calls[0])
		}
		w.wantBound(w.loseHolders(k), k)
	})
}

// pauseAtOwner returns as soon as k's owner has its answer, and has the judge hold k to that.
func (w *world) pauseAtOwner(owner *process, k *key) {
	k.binding = &binding{length: time.Hour}
	owner.do(func() { owner.repeat(k, call{kind: buckets.Pause, pause: time.Hour}, 1) })
	w.until("the pause", func() bool { return k.calls[0].verdict != unanswered })
}

// keyOfTheYounger returns a key that the oldest member, which leads, does not hold. others is by age.
func (w *world) keyOfTheYounger(rule bucket.Rule) (k *key, holders, others []*process) {
	for {
		k = w.newKey("api", rule)
		holders, others = w.chain(k)
		slices.SortFunc(others, func(a, b *process) int { return cmp.Compare(a.id, b.id) })
		if others[0].id < min(holders[0].id, holders[1].id) {
			return k, holders, others
		}
	}
}

// The third member of the horizon's quorum votes for the eviction, and then freezes.
func TestAVoteCarriesItsHorizons(t *testing.T) {
	withAndWithoutDisks(t, 5, 3, func(w *world) {
		rule := perSecond(10)
		rule.Durable = w.disks
		k, holders, others := w.keyOfTheYounger(rule)
		for _, p := range others[:2] {
			w.cut(holders[0].host, p.host)
		}
		if w.pauseAtOwner(holders[0], k); k.calls[0].verdict != admitted {
			w.fail("%v", k.calls[0])
		}
		w.loseHolders(k)
		w.until("the doubt", func() bool { return len(others[0].View().Doubts) > 0 && len(others[1].View().Doubts) > 0 })
		others[2].freeze()
		w.wantBound(others[0], k)
	})
}

// The owner has yet to hear that a leaver has gone, which would make up its quorum.
func TestAHorizonThatComesAfterTheVote(t *testing.T) {
	story(t, 5, 12, func(w *world) {
		k, holders, others := w.keyOfTheYounger(perSecond(10))
		owner, stay, leaver := holders[0], others[:2], others[2]
		w.retire(leaver)
		w.until("the leave", func() bool { return !owner.View().Settled() })
		w.until("the owner's copies", owner.Replica.Complete)
		for _, p := range stay {
			w.cut(p.host, owner.host)
		}
		w.until("the next roster", func() bool { return stay[0].View().Settled() })
		for _, p := range stay {
			w.cut(owner.host, p.host)
		}
		w.pauseAtOwner(owner, k)
		for _, p := range holders {
			p.kill()
		}
		if k.calls[0].verdict == admitted {
			w.wantBound(stay[0], k)
		}
	})
}

// The two members that could complete the horizon's quorum hear of it only through a relay, and late.
func TestAFullDiskCountsTowardNoDurableHorizon(t *testing.T) {
	withDisks(t, 5, 3, func(w *world) {
		rule := perSecond(10)
		rule.Durable = true
		k := w.newKey("api", rule)
		holders, others := w.chain(k)
		cure := w.fill(others[0])
		w.run(sec)
		for _, p := range others[1:] {
			w.cut(holders[0].host, p.host)
		}
		if w.pauseAtOwner(holders[0], k); k.calls[0].verdict != admitted {
			w.fail("%v", k.calls[0])
		}
		for _, p := range holders {
			p.powerOff()
		}
		w.loseMemory(cure, others...)
		w.await("a quorum", usualRecovery, func() bool { return len(w.callable()) == len(others) })
		w.wantBound(w.running()[0], k)
	})
}
