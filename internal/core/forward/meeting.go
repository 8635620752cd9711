package forward

import (
	"math"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
)

// Between slots a limit has gaps that just hold one waiter. They leave a joint waiter no
// turn to keep, and the gaps of two limits may never coincide. So one whose turn was cramped
// in this way arranges a meeting: it books a slot for one time on its busy limits, as any caller may.
//
// A limit that cannot be booked is asked one turn before that time, and its grant is kept.
// At the time itself the waiter asks the rest, with its cost prepaid by the slots. It asks,
// rather than just going ahead, so that a pause binds it and its request ID and reservation are recorded; see buckets/prepaid.go.
// If that fails, it is an ordinary waiter again.

// meeting is a joint waiter's booking.
type meeting struct {
	booking *Transaction
	earlier *Transaction  // the booking before, while the waiter looks for a sooner one
	lead    time.Duration // how long before its time the first limit is asked
	stage   stage
	next    clock.Instant // when to attend to it
}

type stage uint8

const (
	pausing   stage = iota // so that the next in line takes the turn that was given up, before the booking comes
	booking                // until attend has seen the answer
	booked                 // Now and then the waiter queues as usual, in case a limit has been raised, reset or unpaused.
	gathering              // The waiter asks only what gather tells it to.
)

func (t *Transaction) gathers() bool { return t.meeting != nil && t.meeting.stage == gathering }

// bookable reports whether a meeting has a slot on l's limit. One that has never queued l needs none.
func (l *Request) bookable() bool {
	rule := &l.Op.Spec.Rule
	return l.lastTurn > 0 && !isPermit(l) && len(rule.Classes) == 0 && rule.Algorithm != bucket.Unlimited
}

// forewarned reports whether t has been told that its next turn will be cramped, and could
// hardly use it: another of its limits is busy, and it keeps nothing.
func (t *Transaction) forewarned() bool {
	warned, busy := false, 0
	for i := range t.Requests {
		l := &t.Requests[i]
		if l.state == done && l.turn.from != 0 {
			return false
		}
		if warned = warned || l.state == queued && l.Out.Cramped && l.bookable(); l.lastTurn > 0 {
			busy++
		}
	}
	return warned && busy > 1
}

// arrange takes a waiter whose turn was cramped out of its queues, and has it book a
// meeting. If it has one that is far off, it books another and keeps the sooner.
func (f *Forwarder) arrange(t *Transaction, now clock.Instant) {
	for i := range t.Requests {
		f.undo(&t.Requests[i], now)
	}
	switch m := t.meeting; {
	case m == nil:
		t.meeting = new(meeting)
		for i := range t.Requests {
			l := &t.Requests[i]
			if l.meets = l.bookable(); !l.meets {
				t.meeting.lead = max(t.meeting.lead, min(l.lastTurn, now.Sub(t.started)), f.leastLead())
			}
		}
	case m.stage == booked && slotOfMeeting(m.booking).Sub(now) > m.lead+reassertEvery:
		m.stage = pausing
	default:
		return
	}
	f.attendAt(t, now.Add(f.moment()))
}

// moment is long enough for an owner to hear from the forwarder.
func (f *Forwarder) moment() time.Duration { return firstLook + f.Links.RoundTrip() }

// leastLead is how long before a meeting even an idle limit is asked. If it has been
// spent meanwhile, the slots must be cancelled before they come due and are charged.
func (f *Forwarder) leastLead() time.Duration { return 2 * f.moment() }

func (f *Forwarder) attendAt(t *Transaction, at clock.Instant) {
	t.meeting.next = at
	f.plan(t, meetingStep, at)
}

func (f *Forwarder) bookMeeting(t *Transaction, now clock.Instant) {
	m := t.meeting
	b := &Transaction{Book: bucket.MaxBookAhead, earliest: now.Add(m.lead), Done: func(*Transaction) { f.attendAt(t, now) }}
	for i := range t.Requests {
		if l := &t.Requests[i]; l.meets {
			op := buckets.Op{Kind: buckets.Take, Spec: l.Op.Spec, Key: l.Op.Key, Cost: l.Op.Cost, Priority: l.Op.Priority, Returning: true}
			op.Booking.Reserves = l.Op.Reservation.For > 0
			b.Requests = append(b.Requests, Request{Op: op, Hash: l.Hash, Tier: l.Tier})
		}
	}
	m.stage, m.next, m.booking, m.earlier = booking, 0, b, m.booking
	f.start(b, now)
}

// slotOfMeeting returns when the slots of an answered booking have come, or never if no owner has them.
func slotOfMeeting(b *Transaction) (at clock.Instant) {
	for i := range b.Requests {
		l := &b.Requests[i]
		if !l.Passed() || l.Degraded {
			return never
		}
		at = max(at, l.offer.due)
	}
	return at
}

const never = clock.Instant(math.MaxInt64)

// attend takes the next step toward t's meeting.
func (f *Forwarder) attend(t *Transaction, now clock.Instant) {
	m := t.meeting
	if m.stage == pausing {
		f.bookMeeting(t, now)
		return
	}
	if m.earlier != nil {
		if slotOfMeeting(m.earlier) <= slotOfMeeting(m.booking) {
			m.booking, m.earlier = m.earlier, m.booking
		}
		f.unbook(m.earlier, now)
		m.earlier = nil
	}
	switch at := slotOfMeeting(m.booking); {
	case at == never || f.closed || t.Deadline != 0 && at > t.Deadline || now.Sub(at) > turnGrace:
		f.dropMeeting(t, now)
		t.mayMeet = now.Add(lastLook)
	case now >= at:
		t.meeting = nil
		slots := m.booking.Requests
		for i := range t.Requests {
			if l := &t.Requests[i]; l.meets {
				f.undo(l, now)
				l.Op.Prepaid, slots = slots[0].Op.Hold.Seq, slots[1:]
			}
		}
	case m.stage == gathering && now >= at.Add(-f.moment()) && t.misses():
		f.dropMeeting(t, now) // There is still time for others to have the slots.
	case now >= at.Add(-m.lead):
		f.gather(t, at, now)
		return
	default:
		if f.attendAt(t, min(at.Add(-m.lead), now.Add(f.reassertPause()))); m.stage == booking {
			m.stage = booked
			return
		}
	}
	f.attempt(t, now)
}

// misses reports whether t is still queued for a limit that has no slot. It counts as
// a turn that is given up, so the next one there is longer, and is asked for sooner.
func (t *Transaction) misses() (missed bool) {
	for i := range t.Requests {
		if l := &t.Requests[i]; l.state == queued {
			l.Op.Yields, missed = min(l.Op.Yields+1, buckets.MaxYields), true
		}
	}
	return missed
}

// gather asks each limit that has no slot, once a turn there would last until the meeting.
func (f *Forwarder) gather(t *Transaction, at, now clock.Instant) {
	m, next := t.meeting, at
	if last := at.Add(-f.moment()); now < last {
		next = last
	}
	for i := range t.Requests {
		l := &t.Requests[i]
		if m.stage != gathering {
			f.undo(l, now)
		}
		switch from := at.Add(-min(max(l.lastTurn, f.leastLead()), m.lead)); {
		case l.meets || l.state != idle:
		case from > now:
			next = min(next, from)
		default:
			f.prepare(l, false)
			f.launch(l, now)
		}
	}
	m.stage = gathering
	f.attendAt(t, next)
	f.advance(t, now)
}

// keepForMeeting is await for a waiter that gathers.
func (f *Forwarder) keepForMeeting(t *Transaction, now clock.Instant) {
	for i := range t.Requests {
		if l := &t.Requests[i]; l.state == done && l.Passed() && l.turn.from != 0 {
			l.turn.kept = true
		} else if l.state == done {
			f.undo(l, now)
		}
	}
	f.planReview(t, now)
}

func (f *Forwarder) dropMeeting(t *Transaction, now clock.Instant) {
	m := t.meeting
	t.meeting = nil
	f.unbook(m.booking, now)
	f.unbook(m.earlier, now)
}

// unbook cancels a meeting's booking, which may be nil. If a cancellation is lost, so is the slot, and nothing more.
func (f *Forwarder) unbook(b *Transaction, now clock.Instant) {
	if b == nil || f.cancel(b, now) || !b.Passed() {
		return
	}
	for i := range b.Requests {
		l := &b.Requests[i]
		f.start(f.background(&buckets.Op{Kind: buckets.Settle, Spec: l.Op.Spec, Key: l.Op.Key, Hold: l.Op.Hold}, l.Hash, l.Tier), now)
	}
}
