package forward

import (
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
)

// A busy leaky bucket serves on a beat, which starts afresh at each slot, and so does each unit
// of a sliding window. A slot that another limit has put between two beats wastes the time
// since the first of them. So where there are waiters to use the time meanwhile, a booking
// on several limits takes a later slot, if that is just after a beat of each.

const (
	// maxBeats is how many beats a booking may be put off by. Its delay is never more than doubled.
	maxBeats = 32
	// latePrice is the part of a beat that must be saved to put it off that far.
	latePrice = 0.5
	// beatSlack keeps a slot behind its beat, although askOffer asks for a little less.
	beatSlack = turnSlack * 3 / 4
)

// onBeat returns the best time for the slot of t, whose limits have made their first offers.
func (t *Transaction) onBeat(now clock.Instant) clock.Instant {
	best, least := t.slot, t.wasted(t.slot)
	if least == 0 {
		return best
	}
	from, slowest := t.slot, time.Duration(0) // Only the beats after the last slots are known.
	for i := range t.Requests {
		if l := &t.Requests[i]; l.hasBeat() {
			from, slowest = max(from, l.lastSlot()), max(slowest, l.Out.Beat)
		}
	}
	span := min(maxBeats*slowest, t.slot.Sub(now))
	last := min(t.slot.Add(span), t.started.Add(t.Book-turnGrace))
	for i := range t.Requests {
		l := &t.Requests[i]
		if !l.hasBeat() {
			continue
		}
		at := from.Add(l.Out.Beat - l.pastBeat(from))
		for n := 0; n < maxBeats && at <= last; n, at = n+1, at.Add(l.Out.Beat) {
			if cost := t.wasted(at) + latePrice*float64(at.Sub(t.slot))/float64(span); cost < least {
				best, least = at, cost
			}
		}
	}
	return best
}

// hasBeat leaves out a beat that is too quick to aim at.
func (l *Request) hasBeat() bool {
	return l.books() && l.Out.Beat > 2*beatSlack && l.Out.Note != buckets.Repeated
}

// pastBeat returns how long after one of l's beats a slot at the given time would be.
func (l *Request) pastBeat(at clock.Instant) time.Duration {
	return (at.Sub(l.lastSlot()) + l.Out.Beat - beatSlack) % l.Out.Beat
}

// wasted returns the beats that t's limits would lose to a slot at the given time.
func (t *Transaction) wasted(at clock.Instant) (beats float64) {
	for i := range t.Requests {
		switch l := &t.Requests[i]; {
		case !l.hasBeat() || at <= l.offer.at.Add(turnSlack): // An offer that stands is on the beat.
		case l.offer.at.Add(turnSlack) < l.lastSlot() && at < l.lastSlot().Add(l.Out.Beat): // The beat is unknown, or another's slot has it.
			beats++
		default:
			beats += float64(l.pastBeat(at)) / float64(l.Out.Beat)
		}
	}
	return beats
}
