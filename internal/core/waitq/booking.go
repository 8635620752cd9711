package waitq

import (
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
)

// gapMargin is added to the gap that a booking leaves for waiters. They are served a
// little late, and a gap of exactly their cost would then be too short for the last one.
const gapMargin = 20 * time.Millisecond

// maxPlayed is the most waiters whose grants a booking works out one by one.
const maxPlayed = 64

// estimateLast is estimate for an op that comes after every slot as well as the cost ahead.
func (kq *keyQueue) estimateLast(p *buckets.Partition, op *buckets.Op, ahead float64, now clock.Instant) time.Duration {
	last := *op
	last.IgnoreSlots = true
	return kq.estimate(p, &last, ahead+float64(p.Booked(op, now)), now)
}

// book answers a booking on a key that has a queue. Its slot comes after those who wait
// at its priority or above, and after the slots that they have to go round. Those who
// come later go round it in turn, so neither bookings nor waiters starve the other.
func (kq *keyQueue) book(p *buckets.Partition, op *buckets.Op, now clock.Instant, res *buckets.Result) {
	behind := *op
	rule := &op.Spec.Rule
	strict, fair := kq.ahead(kq.join(op, now), op.Priority, nil, kq.maxCost)
	if op.Returning { // It is a joint waiter that has been first here, so no backlog may hold it up for long.
		strict, fair = min(strict+fair, maxPlayed*float64(kq.maxCost)), 0
	}
	switch {
	case strict+fair == 0:
	case (rule.Algorithm == bucket.Sliding || rule.Algorithm == bucket.Leaky) && strict+fair <= maxPlayed*float64(kq.maxCost):
		behind.Booking.After = max(op.Booking.After, kq.slotBehind(p, op, int64(strict+fair), now))
	default:
		wait := kq.estimateLast(p, op, strict+fair, now)
		if isWindow(rule) {
			// Each waiter's lateness passes on to the one that takes its place a period later.
			wait = max(wait, kq.fits.Sub(now))
			wait += (1 + wait/rule.Period) * slotMargin(rule)
		} else {
			// The gaps may add up to enough, and each be too short for the first waiter.
			wait = min(max(wait, kq.fits.Sub(now)+atRate(rule, float64(kq.head().op.Cost))), farOff)
			wait += gapMargin + min(atRate(rule, strict+fair)/32, time.Duration(len(kq.waiters))*lateness)
			if rule.Algorithm == bucket.Leaky { // slotBehind may have left a margin before each slot.
				wait += duration(float64(p.Booked(op, now)) * float64(slotMargin(rule)))
			}
		}
		behind.Booking.After = max(op.Booking.After, wait)
	}
	switch p.Apply(&behind, now, res); {
	case len(kq.waiters) == 0: // Nobody would use the time before a later slot.
	case rule.Algorithm == bucket.Leaky:
		res.Beat = min(atRate(rule, float64(kq.maxCost))+slotMargin(rule), maxTurn)
	case rule.Algorithm == bucket.Sliding:
		res.Beat = min(rule.Period+slotMargin(rule), maxTurn)
	}
	kq.lookAgain(now)
}

// slotBehind returns how far off op's slot is behind the cost ahead, under a rule with no burst.
// There the part of a gap that is too short for a waiter is lost, so an estimate will not do.
func (kq *keyQueue) slotBehind(p *buckets.Partition, op *buckets.Op, cost int64, now clock.Instant) time.Duration {
	ahead := buckets.Waiters{Total: cost, Each: kq.maxCost, From: max(kq.fits, kq.opens), Late: slotMargin(&op.Spec.Rule)}
	return min(p.SlotBehind(op, ahead, now), farOff)
}

// slotMargin is how late a booking takes each grant to be.
func slotMargin(rule *bucket.Rule) time.Duration {
	if rule.Algorithm == bucket.Leaky {
		return min(atRate(rule, 1)/128, lateness)
	}
	return min(rule.Period/128, gapMargin)
}
