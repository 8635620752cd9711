package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
)

// A long wait ends by renewing its permit. Whatever becomes of that, the rate beside it is charged for a yes alone, and once.
func TestALongWaitForAPermitChargesItsRateOnce(t *testing.T) {
	const hold, amount = sec, 10
	stall := func(w *world, stalled ...*process) {
		for _, p := range stalled {
			p.freeze()
			w.after(3*hold/2, p.thaw)
		}
	}
	for _, tc := range []struct {
		name     string
		patience time.Duration
		fault    func(w *world, waiter *process, holders []*process)
		want     verdict
	}{
		{"renewed", 0, func(*world, *process, []*process) {}, admitted},
		{"the permit expires first", 0, func(w *world, waiter *process, _ []*process) { stall(w, waiter) }, admitted},
		{"its holders are silent", 0, func(w *world, _ *process, holders []*process) { stall(w, holders...) }, unavailable},
		{"cancelled meanwhile", 3 * hold, func(w *world, _ *process, holders []*process) { stall(w, holders...) }, cancelled},
	} {
		t.Run(tc.name, func(t *testing.T) {
			story(t, 6, 4, func(w *world) {
				jobs, waiter := w.newKey("jobs", bucket.Concurrency(1, hold)), w.dial(false)
				holders, others := w.chain(jobs)
				var budget *key
				for shared := true; shared; {
					budget = w.newKey("budget", bucket.FixedWindow(amount, time.Hour))
					its, _ := w.chain(budget)
					shared = slices.ContainsFunc(its, func(p *process) bool { return slices.Contains(holders, p) })
				}
				w.call(others[0], &call{keys: []*key{jobs}, then: func(c *call) { c.by.work(c, 5*hold/2) }})
				c := &call{keys: []*key{jobs, budget}, wait: true, patience: tc.patience}
				waiter.after(0, func() { waiter.ask(c) })
				w.run(2 * hold)
				// The rate is asked for again once the permit has been granted.
				rate, queued := &c.job.Requests[1], c.job.Requests[1].Asked
				w.until("the permit's grant", func() bool { return rate.Asked != queued })
				tc.fault(w, waiter, holders)
				w.await("the answer", 3*hold, func() bool { return c.verdict != unanswered })
				permit, left := &c.job.Requests[0], amount
				if c.verdict != tc.want {
					w.fail("%v", c)
				} else if c.verdict == admitted {
					if left--; permit.Asked.Add(permit.Out.Valid).Sub(waiter.now()) < hold*3/4 {
						w.fail("%v has a permit that is about to end", c)
					}
				}
				w.run(calmAfter)
				w.spend(budget, amount+1, left)
				w.spend(jobs, 2, 1)
			})
		})
	}
}
