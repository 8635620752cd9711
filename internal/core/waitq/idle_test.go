package waitq

import (
	"slices"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/buckets"
)

// A queue of ten a second has two callers that wait again as soon as they are served.
func TestAJointWaiterIsPassedOnlyWhileIdleTimeIsWorkedOff(t *testing.T) {
	for name, c := range map[string]struct {
		idle        time.Duration
		priority    int
		least, most int // waiters that go before it
	}{
		"two turns have been lost": {200 * ms, 0, 2, 2},
		"a little more has":        {215 * ms, 0, 11, 15},
		"a great deal has":         {3 * s, 0, 24, 26},
		"a higher priority":        {3 * s, 1, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, bucket.LeakyBucket(10, s, 0))
			r.take(op{})
			r.wait(op{Joint: true})
			turn := hold(r.seq)
			r.wait(op{})
			r.wait(op{})
			r.unsettled = true
			r.run(100*ms + c.idle)
			r.do(buckets.Settle, op{Hold: turn, Cost: 1, For: c.idle})
			r.unsettled, r.answers = false, nil

			r.wait(op{Joint: true, Priority: c.priority})
			call := r.seq
			for range 50 {
				r.run(100 * ms)
				r.wait(op{})
			}
			between(t, "waiters before it", slices.IndexFunc(r.answers, func(a answer) bool { return a.call == call }), c.least, c.most)
			between(t, "waiters served", len(r.answers), 49, 50)
		})
	}
}
