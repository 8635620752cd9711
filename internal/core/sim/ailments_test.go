package sim

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/buckets"
)

// In these stories a node keeps running, and something about it is wrong.

func TestAWallClockThatJumpsResetsNoWindow(t *testing.T) {
	for name, c := range map[string]struct{ by, lasts time.Duration }{
		"a day for 3 s": {day, 3 * sec}, "a year": {year, 30 * sec}, "backwards": {-day, 10 * sec},
	} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutDisks(t, 3, 2, func(w *world) {
				keys, victim, at := w.halfSpent(), pick(w, w.running()), w.now
				heal := w.jumpClock(victim.host, c.by)
				w.run(c.lasts / 2)
				w.press(keys, 20, w.running()...)
				w.press(keys, 20, w.running()...)
				if w.oneIn(2) {
					w.restart(victim)
				}
				w.run(c.lasts / 2)
				heal()
				w.run(sec)
				w.press(keys, 20, w.running()...)
				w.checkAnswers(at, maxGracefulPause)
				w.concludeWithNoExcuse()
			})
		})
	}
}

func TestAMemberThatKeepsStallingBurnsNoBudget(t *testing.T) {
	withAndWithoutDisks(t, 3, 2, func(w *world) {
		l, keys, all := &load{w: w}, w.budgetKeys(16), shuffled(w, w.running())
		l.steadily(all[0].host, 5*ms, func(p *process) { p.ask(&call{keys: []*key{pick(w, keys)}}) })
		heal := w.stall(all[1])
		l.stopAfter(8 * sec)
		heal()
		w.run(sec)
		w.concludeWithNoExcuse()
	})
}

func TestOneBadDiskStopsNoDurableLimit(t *testing.T) {
	for with := range ailments {
		t.Run(with.String(), func(t *testing.T) {
			withDisks(t, 3, 3, func(w *world) {
				l, keys := &load{w: w}, slices.DeleteFunc(w.budgetKeys(24), func(k *key) bool { return !k.spec.Rule.Durable })
				l.every(10*ms, func(p *process) { p.ask(&call{keys: []*key{pick(w, keys)}}) })
				w.run(sec)
				at, heal := w.now, w.ail(pick(w, w.running()), with)
				w.run(3 * maxOutage)
				w.checkAnswers(at+maxOutage, failoverWait)
				heal()
				l.stopAfter(3 * slowestCommit)
				w.killAll(0) // The disk has caught up.
				w.wipe(pick(w, w.hosts))
				w.startAll(0)
				w.concludeWithNoExcuse()
			})
		})
	}
}

func TestChargesAndRefundsCountOnceThroughAKill(t *testing.T) {
	withAndWithoutDisks(t, 4, 4, func(w *world) {
		keys, all, at := w.halfSpent(), shuffled(w, w.running()), w.now
		asker := pick(w, []*process{all[1], w.dial(w.oneIn(2))})
		for range 4 {
			for _, k := range keys {
				c := &call{keys: []*key{k}, kind: pick(w, []buckets.Kind{buckets.Charge, buckets.Refund})}
				asker.after(w.between(0, 10*w.latency), func() { asker.ask(c) })
			}
		}
		w.after(5*w.latency, all[0].kill)
		w.run(2 * sec)
		w.checkAnswers(at, maxKillPause)
		w.concludeWithNoExcuse()
	})
}

func TestAYesThatComesTooLateIsUndone(t *testing.T) {
	story(t, 3, 4, func(w *world) {
		keys, asker := w.halfSpent(), pick(w, []*process{pick(w, w.running()), w.dial(w.oneIn(2))})
		heal := w.mute(asker, true)
		for i, k := range keys {
			c := &call{keys: []*key{k}, kind: []buckets.Kind{0, buckets.Charge, buckets.Refund}[i%3], cost: 2}
			asker.after(0, func() { asker.ask(c) })
		}
		w.run(pick(w, []time.Duration{1500 * ms, 20 * sec}))
		heal()
		w.run(maxOutage)
		w.concludeWithNoExcuse()
	})
}

// beginStep moves every clock, and restarts some nodes while the others wait to follow. It returns when the first has.
func (w *world) beginStep(by time.Duration, late ...*process) {
	for _, h := range w.hosts {
		w.jumpClock(h, by)
	}
	due := w.now + 5*time.Minute
	w.run(time.Minute)
	for _, p := range late {
		w.restart(p)
	}
	w.run(due - w.now)
	w.until("the step", func() bool {
		return slices.ContainsFunc(w.running(), func(p *process) bool { return p.timeAhead().Abs() > by.Abs()/2 })
	})
}

func (w *world) alignedKey(period time.Duration) *key {
	rule := bucket.FixedWindow(10, period)
	rule.Align, rule.Durable = bucket.AlignEpoch, true
	return w.newKey("api", rule)
}

func TestAWindowOutlastsAStepThatItsHoldersAwaitApart(t *testing.T) {
	for name, c := range map[string]struct {
		by, period time.Duration
		late       int // the holder that restarts
	}{"back": {-day, day, 1}, "forward": {day, time.Minute, 0}} {
		t.Run(name, func(t *testing.T) {
			withDisks(t, 3, 1, func(w *world) {
				k := w.alignedKey(c.period)
				holders, _ := w.chain(k)
				w.beginStep(c.by, holders[c.late])
				holders, others := w.chain(k)
				w.want(admitted, holders[0], k, 0, 10)
				w.run(2 * sec)
				holders[0].kill()
				w.run(2 * sec)
				w.want(refused, others[0], k, 0, 10)
			})
		})
	}
}

// The successor would take the window for yesterday's, if it had the write before the news of the step.
func TestAStepGoesAheadOfTheWritesThatItDates(t *testing.T) {
	withDisks(t, 3, 6, func(w *world) {
		k := w.alignedKey(day)
		holders, others := w.chain(k)
		w.beginStep(-day, holders[1], others[0])
		holders, others = w.chain(k)
		w.want(admitted, holders[0], k, 0, 10)
		w.run(sec)
		holders[0].kill()
		w.run(sec)
		w.want(refused, others[0], k, 0, 10)
	})
}

// The older of two is a quorum by itself, so it could reopen the cluster before it has heard of any other clock.
func TestARestartComparesClocksBeforeItReopensTheCluster(t *testing.T) {
	withDisks(t, 2, 8, func(w *world) {
		k, both := w.alignedKey(day), w.running()
		w.want(admitted, both[0], k, 0, 10)
		w.run(2 * sec)
		older := slices.MinFunc(both, func(a, b *process) int { return cmp.Compare(a.id, b.id) }).host
		w.killAll(0)
		w.jumpClock(older, day)
		w.start(older)
		w.run(50 * ms)
		w.startAll(ms)
		w.want(refused, w.running()[0], k, 0, 10)
	})
}

func TestAMinorityFollowsNoClocks(t *testing.T) {
	withDisks(t, 5, 1, func(w *world) {
		k := w.alignedKey(day)
		holders, others := w.chain(k)
		w.want(admitted, others[0], k, 0, 10)
		heal := w.split(holders...)
		for _, p := range holders {
			w.jumpClock(p.host, -day)
		}
		w.run(5*time.Minute + 20*sec)
		heal()
		w.await("healing", usualRecovery, w.healed)
		w.want(refused, others[0], k, 0, 10)
	})
}

func TestAJoinerWithAWrongClockTakesTheClustersPresentTime(t *testing.T) {
	story(t, 3, 8, func(w *world) {
		for _, h := range w.hosts {
			h.skew = 0
		}
		w.run(sec + w.between(0, sec))
		h := w.addHost()
		w.jumpClock(h, time.Hour)
		p := w.start(h)
		w.until("the join", w.whole)
		if off := p.timeAhead(); off.Abs() > 10*ms { // A packet takes under 6 ms.
			w.fail("the joiner's time is off by %v", off)
		}
	})
}
