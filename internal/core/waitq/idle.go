package waitq

import (
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
)

// A joint waiter is admitted by all its limits at one moment, so the limit that comes free
// first stands idle until the last does. With no burst to make that up, a queue that served
// strictly by age would lose a part of its rate that grows with the number of joint waiters.
//
// So a queue counts the time that turns leave it idle, and works it off: a joint waiter that
// arrives meanwhile counts as younger than it is, and lets waiters that lose nothing go first.
// This handicap only changes the order, so it idles nothing itself. It is bounded, so nobody starves.

const (
	// Turns may leave a limit idle for one part in idleShare of the time. That leaves
	// room, within 3%, for the round trips that any waiter costs.
	idleShare = 80
	// spareTurns is how many whole turns may be lost beyond that share. So a joint waiter
	// that comes only now and then is served by its age like any other.
	spareTurns = 2
	// maxJobs bounds a handicap at a concurrency limit, in jobs for each permit. A single permit is
	// idle for half a job in each turn, and working that off in full would take ten rounds or more.
	maxJobs = 26
)

// idleness is what turns have cost a queue.
type idleness struct {
	evenAt    clock.Instant // when the idle time so far is down to its share
	spare     time.Duration // what was left of spareTurns by then, as the time to work it off
	aloneCost float64       // of the waiters that need no other limit
}

// idlePart returns the part of the limit that is lost for as long as op's cost is kept as a turn.
func (kq *keyQueue) idlePart(op *buckets.Op) float64 {
	switch rule, cost := &op.Spec.Rule, float64(op.Cost); {
	case rule.Algorithm == bucket.Permits || rule.Algorithm == bucket.Sliding:
		return cost / float64(max(rule.Amount, op.Cost))
	case rule.Algorithm == bucket.Fixed,
		rule.Algorithm == bucket.Tokens && kq.keptCost+cost+float64(kq.maxCost) < float64(rule.Capacity()): // It goes on refilling.
		return 0
	}
	return 1
}

// noteIdle takes in that a part of op's limit has stood idle for d.
func (kq *keyQueue) noteIdle(op *buckets.Op, part float64, d time.Duration, now clock.Instant) {
	spare := min(kq.spare+max(now.Sub(kq.evenAt), 0), kq.fullSpare(op))
	owed := max(kq.evenAt.Sub(now), 0) + duration(part*idleShare*float64(d)) - spare
	// A queue remembers more than one handicap works off, since joint waiters tend to come together.
	kq.evenAt, kq.spare = after(now, min(max(owed, 0), 2*kq.maxHandicap(op))), max(-owed, 0)
}

// fullSpare returns how long spareTurns take to work off.
func (kq *keyQueue) fullSpare(op *buckets.Op) time.Duration {
	rule := &op.Spec.Rule
	turn := float64(atRate(rule, float64(kq.maxCost)))
	if rule.Algorithm == bucket.Permits {
		turn = kq.idlePart(op) * float64(kq.pace)
	}
	return duration(spareTurns * idleShare * turn)
}

// handicap returns how much younger than it is a waiter counts that arrives now.
// One that has given up a turn here has been through the queue, and gets none.
func (kq *keyQueue) handicap(op *buckets.Op, now clock.Instant) time.Duration {
	if !op.Joint || op.Yields > 0 || kq.evenAt <= now {
		return 0
	}
	return min(kq.evenAt.Sub(now), kq.maxHandicap(op))
}

// maxHandicap is some rounds of the waiters that need no other limit. It is more, the more a turn can cost the limit.
func (kq *keyQueue) maxHandicap(op *buckets.Op) time.Duration {
	// A caller that is at work is not in the queue, so there is taken to be one at least.
	switch rule, round := &op.Spec.Rule, max(kq.aloneCost, float64(kq.maxCost)); {
	case rule.Algorithm == bucket.Permits:
		return duration(min(6*round, maxJobs*float64(rule.Amount)) / float64(max(kq.maxCost, 1)) * float64(kq.pace))
	case rule.Algorithm != bucket.Leaky && rule.Capacity() > 2*kq.maxCost:
		return atRate(rule, 3*round)
	default:
		return atRate(rule, 12*round)
	}
}
