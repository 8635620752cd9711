package forward

import (
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
)

// A booking on several limits needs a slot in each at one time. Every owner offers its
// first. The latest offer stands, and the others are given back and asked for again, no
// sooner than that. The time only moves on, so this ends with agreement or a refusal.
//
// Callers that race for the same slots would push each other ever further off. So one that
// needs many rounds gives all back, and starts again after a pause.
//
// Each limit may have many gaps that the other lacks. A booking that has tried many of them
// goes after the last slot, as it does at an owner.

const (
	// A try has few rounds, but for the one that goes through the gaps. Later ones start from the last slot.
	shortTry, gapsTry = 3, 48
	// triesBeforeGaps lets a race end before the long try. Past maxTries the booking is refused.
	triesBeforeGaps, maxTries = 3, 32
	// maxDoublings bounds the pause between tries, which starts at a round trip or a millisecond.
	maxDoublings = 5
)

// offer is a booking's standing with one bucket.
type offer struct {
	at  clock.Instant // the time that was asked for, or the later one that the owner offered
	due clock.Instant // the slot has surely come by then
}

// search is a booking's progress toward one time for all its limits.
type search struct {
	slot     clock.Instant // the latest that it has been offered
	from     clock.Instant // where a try starts
	offers   int           // the rounds of this try
	restarts int
	line     uint64 // its key in calls.lines
	leads    bool   // It is the first in that line.
}

func (l *Request) books() bool { return l.Op.Booking.Within != 0 }

// startBooking leaves the limits that refuse nothing to plain checks.
func (t *Transaction) startBooking() {
	from := max(t.started, t.earliest)
	t.search = search{slot: from, from: from}
	for i := range t.Requests {
		op := &t.Requests[i].Op
		if op.Booking.Within, op.Booking.After = t.Book, 0; op.Spec.Rule.Shadow || op.Spec.Rule.Algorithm == bucket.Unlimited {
			op.Booking = buckets.Booking{}
		}
	}
}

// askOffer dates the terms of a booking that is about to be sent.
func (l *Request) askOffer(now clock.Instant) {
	t := l.txn
	l.sent = now
	// Asking for a little less finds a gap that begins just at the agreed time.
	l.Op.Booking.Within, l.Op.Booking.After = max(t.started.Add(t.Book).Sub(now), 1), max(t.slot.Sub(now)-turnSlack/2, 0)
}

// noteOffer takes in the answer to a booking.
func (l *Request) noteOffer(now clock.Instant) {
	delay := l.Out.Slot()
	// An owner that agrees to the time asked for does so however long the messages took. A repeat keeps its own time.
	if l.offer = (offer{at: l.txn.slot, due: now.Add(delay)}); delay > l.Op.Booking.After || l.Out.Note == buckets.Repeated {
		l.offer.at = l.sent.Add(delay)
	}
}

// lastSlot returns about when the last slot of l's bucket is, or a little before:
// the owner has said when the bucket is full again after it.
func (l *Request) lastSlot() clock.Instant {
	rule := &l.Op.Spec.Rule
	refill := float64(rule.Period) * float64(rule.Capacity()) / float64(max(rule.Amount, 1))
	return l.sent.Add(time.Duration(min(max(float64(l.Out.Reset)-refill, 0), float64(bucket.MaxBookAhead))))
}

// agree ends a booking that has been granted everywhere if the offers are for one
// time. Otherwise it asks again for those that are too early.
func (f *Forwarder) agree(t *Transaction, now clock.Instant) {
	last, whole := &t.Requests[0], true
	for i := range t.Requests {
		l := &t.Requests[i]
		if l.books() && l.offer.at >= t.slot {
			t.slot, last = l.offer.at, l
		}
		whole = whole && (!l.books() || l.Out.Note == buckets.Repeated)
	}
	if t.offers == 0 && t.restarts < triesBeforeGaps {
		t.slot = t.onBeat(now)
	}
	agreed := true
	for i := range t.Requests {
		// The repeat of a whole booking finds slots that were agreed before.
		if l := &t.Requests[i]; l.books() && l.offer.at.Add(turnSlack) < t.slot && (t.offers+t.restarts > 0 || !whole) {
			f.undo(l, now)
			agreed = false
		}
	}
	switch t.offers++; {
	case agreed:
		f.conclude(t, now)
	case t.offers < shortTry || t.restarts == triesBeforeGaps && t.offers < gapsTry:
		f.attempt(t, now)
	case t.restarts == maxTries:
		last.Out.Result = buckets.Result{Status: buckets.Refused, Reason: bucket.OverLimit, Retry: max(t.slot.Sub(now), 1)}
		f.conclude(t, now)
	default:
		if t.restarts == triesBeforeGaps || t.restarts > triesBeforeGaps && t.restarts%4 == 3 {
			t.from = max(t.from, min(last.lastSlot(), t.started.Add(t.Book)))
		}
		pause := max(time.Millisecond, f.Links.RoundTrip()) << min(t.restarts, maxDoublings)
		t.slot, t.offers, t.restarts = t.from, 0, t.restarts+1
		f.restart(t, pause/2+time.Duration(f.Rand.Int64N(int64(pause))), now)
	}
}

// Delay returns how long the caller of a booking that has passed must wait for its slot.
func (t *Transaction) Delay(now clock.Instant) (delay time.Duration) {
	for i := range t.Requests {
		if l := &t.Requests[i]; l.books() {
			delay = max(delay, l.offer.due.Sub(now))
		}
	}
	return delay
}
