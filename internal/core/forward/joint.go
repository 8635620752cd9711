package forward

import (
	"cmp"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
)

// A joint waiter needs several buckets at one moment, and their owners know
// nothing of each other. It queues, with its whole age, where it expects to wait
// longest. What that queue grants is its turn, which it keeps while it asks for the rest.
//
// Nothing stays idle for long. A turn lasts about as long as the first in its
// queue may have to wait, and is given back at once if the rest cannot come by then.
// Each owner bounds what turns cost it in all; see waitq/idle.go.
//
// Nobody starves. The waiter comes back with its age, so in the end it is first in
// every queue. Then the turn of the slowest one outlasts its waits in the others.
//
// Fixed windows are one exception: they grant all that they have as they open, and a turn
// ends at the edge. If two open together, a waiter that came from one would always find the
// other just spent. So when its turn there is too short it queues again, and stands in both.
//
// Slots are the other: they may leave no room to keep a turn. See meeting.go.
//
// There is no deadlock. In a cycle of waiters, each is blocked by a turn that the
// next one keeps, and owners tell them so. Buckets have a fixed order, some waiter
// of any cycle keeps a later bucket than the one it waits for, and that one gives way.

const (
	// turnSlack lets limits of equal pace count as equal, despite rounding and jitter.
	turnSlack = 2 * time.Millisecond
	// turnGrace is how long past its turn a waiter still expects a grant that was due in time.
	turnGrace = 50 * time.Millisecond
	// edgeShare sets the end of a fixed window for which no turn is kept: one part in so many, up to turnGrace.
	edgeShare = 16
	// permitOvertime is how many turns more a permit may be kept while the rest stays due within one.
	// When a permit comes free is a guess, and giving up on it wastes the time that has been spent.
	permitOvertime = 2
	// maxBacklog is the longest that a turn is kept for the sake of a queue in which
	// the waiter is not yet near the front.
	maxBacklog = time.Second
	// A waiter that keeps a turn asks how its other limits stand after firstLook,
	// and then at intervals that double up to lastLook.
	firstLook = 5 * time.Millisecond
	lastLook  = time.Second
)

// turn is a joint waiter's standing with one bucket.
type turn struct {
	// from is when a queue granted the request, or 0. The other limits must be due
	// by useBy, and the grant is given back at until in any case.
	from, useBy, until clock.Instant
	kept               bool // The waiter has gone on waiting with it.
}

func (t *Transaction) startWait() {
	t.review, t.mayMeet = 0, 0
	for i := range t.Requests {
		l := &t.Requests[i]
		l.Op.Joint, l.Op.Prepaid, l.turn, l.lastTurn = len(t.Requests) > 1, 0, turn{}, 0
	}
}

// noteTurn takes in an owner's answer to a joint waiter.
func (f *Forwarder) noteTurn(l *Request, now clock.Instant) {
	l.lastTurn = cmp.Or(l.Out.Turn, l.lastTurn)
	switch out := &l.Out; {
	case out.Status != buckets.Granted:
		l.turn = turn{}
	case out.Turn > 0 && l.turn.from == 0:
		l.turn.from, l.turn.useBy = now, now.Add(out.Turn+turnSlack)
		l.turn.until = l.turn.useBy.Add(turnGrace + f.recallTime())
		if isPermit(l) {
			l.turn.until = l.turn.until.Add(permitOvertime * min(out.Turn, 1<<59))
		} else { // A claim cannot be renewed, and may end early, at a window's edge.
			l.turn.until = min(l.turn.until, now.Add(out.Valid-f.Links.RoundTrip()))
			l.turn.useBy = min(l.turn.useBy, l.turn.until)
		}
		if isFixed(l) { // What is still kept at the edge is lost, so the others must be due well before.
			l.turn.useBy = min(l.turn.useBy, l.turn.until.Add(-turnSlack-f.Links.RoundTrip()-min(l.Op.Spec.Rule.Period/edgeShare, turnGrace)))
		}
	}
}

func isFixed(l *Request) bool { return l.Op.Spec.Rule.Algorithm == bucket.Fixed }

// expected returns when the owner of a queued request expects to grant it.
func (l *Request) expected() clock.Instant { return l.sent.Add(min(l.Out.Retry, 1<<61)) }

// precedes is the fixed order of buckets. Permits come last, because an idle token
// costs a rate limit nothing while it has a burst, and an idle permit always does.
func (l *Request) precedes(o *Request) bool {
	if isPermit(l) != isPermit(o) {
		return isPermit(o)
	}
	return l.Hash < o.Hash
}

// await decides what a joint waiter keeps while it is queued, longest for slowest.
// Every request has been heard from, and none has refused.
func (f *Forwarder) await(t *Transaction, slowest *Request, now clock.Instant) {
	cramped := t.forewarned()
	for i := range t.Requests {
		// It stays in another queue only if a turn there would last long enough.
		if l := &t.Requests[i]; l.state == queued && l != slowest && slowest.expected().Sub(l.expected()) > min(l.Out.Turn, patienceFor(slowest)) {
			f.undo(l, now)
		}
	}
	var rest time.Duration // How long after slowest it may take to get again what is not kept.
	for i := range t.Requests {
		if l := &t.Requests[i]; !isFixed(l) && (l.state == idle || l.state == done && !worthKeeping(l, slowest, 0)) {
			rest = max(rest, min(l.Out.Turn, patienceFor(slowest)))
		}
	}
	keeps, rejoins := false, false
	for i := range t.Requests {
		if l := &t.Requests[i]; l.state == done && worthKeeping(l, slowest, rest) {
			l.turn.kept, keeps = true, true
		} else if l.state == done {
			rejoins = rejoins || isFixed(l) && l.turn.from != 0 && slowest.expected() > l.turn.useBy
			cramped = cramped || l.Out.Cramped && l.bookable()
			f.yield(l, now)
		}
	}
	if cramped && now >= t.mayMeet {
		f.arrange(t, now)
		return
	}
	if rejoins { // The pause lets the next in line take what was given back.
		f.delay(t, f.moment(), now)
	}
	if keeps {
		f.planReview(t, now)
	}
	for i := range t.Requests {
		if l := &t.Requests[i]; l.state == queued && l.Op.Returning != l.returning() {
			f.again(l, now) // This may end the transaction, and otherwise comes back here.
			return
		}
	}
}

// patienceFor bounds how long any turn is kept for the sake of the queued request q.
func patienceFor(q *Request) time.Duration { return max(maxBacklog, 2*q.Out.Turn) }

// worthKeeping reports whether the granted request l should stay so while slowest is queued, and for rest after that.
func worthKeeping(l, slowest *Request, rest time.Duration) bool {
	if isFixed(l) || l.Op.Yields == buckets.MaxYields { // This turn will grow no longer, so it must be tried.
		rest = 0
	}
	useBy := l.turn.useBy
	if isPermit(l) && l.turn.kept { // See permitOvertime.
		useBy = min(l.turn.until, slowest.sent.Add(useBy.Sub(l.turn.from)))
	}
	// What was granted with no wait is not kept, since it can probably be had again.
	if l.turn.from == 0 || slowest.expected().Add(rest) > useBy || slowest.Out.Retry > patienceFor(slowest) {
		return false
	}
	for i := range l.txn.Requests {
		if q := &l.txn.Requests[i]; q.state == queued && q.Out.Blocked && q.precedes(l) {
			return false
		}
	}
	return true
}

// yield gives back what l was granted.
func (f *Forwarder) yield(l *Request, now clock.Instant) {
	if l.turn.from != 0 && l.Op.Yields < buckets.MaxYields {
		l.Op.Yields++
	}
	f.undo(l, now)
}

// returning reports whether l has given up a turn before, and its waiter now has another.
func (l *Request) returning() bool {
	for i := 0; i < len(l.txn.Requests) && l.Op.Yields > 0; i++ {
		if o := &l.txn.Requests[i]; o != l && o.state != idle && o.turn.from != 0 {
			return true
		}
	}
	return false
}

// endTurns gives back the turns that have been kept for too long, or whose holders have all gone
// missing. Doubt counts a key as spent as of then, and so leaves no room for a use that comes later.
func (f *Forwarder) endTurns(t *Transaction, now clock.Instant) {
	for i := range t.Requests {
		if l := &t.Requests[i]; l.turn.kept && l.turn.until <= now ||
			l.turn.from != 0 && f.view != nil && f.view.DoubtedAfter(l.view.Number, l.partition()) {
			f.yield(l, now)
		}
	}
}

// endKeptTurns is for a client that has been answered under a roster that it has yet
// to get. That one may have put the key of any turn in doubt.
func (f *Forwarder) endKeptTurns(t *Transaction, now clock.Instant) {
	for i := range t.Requests {
		if l := &t.Requests[i]; l.turn.kept {
			f.yield(l, now)
		}
	}
}

// planReview arranges the next review of t, if it keeps a turn.
func (f *Forwarder) planReview(t *Transaction, now clock.Instant) {
	var next clock.Instant
	for i := range t.Requests {
		if l := &t.Requests[i]; l.turn.kept {
			pause := min(max(now.Sub(l.turn.from), f.moment()), lastLook)
			if isPermit(l) {
				pause = min(pause, max(l.Op.Spec.Rule.Period/4, firstLook))
			}
			if at := min(now.Add(pause), l.turn.until); next == 0 || at < next {
				next = at
			}
		}
	}
	if next != 0 && (t.review == 0 || next < t.review) {
		t.review = next
		f.plan(t, reviewStep, next)
	}
}

// reviewTurns has a waiter that keeps a turn ask again wherever it is queued, since
// it may be blocked by now, or have been overtaken. It also renews a kept permit.
func (f *Forwarder) reviewTurns(t *Transaction, now clock.Instant) {
	t.review = 0
	f.endTurns(t, now)
	for i := range t.Requests {
		l := &t.Requests[i]
		if l.state == queued || l.state == done && l.turn.kept && isPermit(l) && now.Sub(l.sent) >= l.Out.Valid/4 {
			f.startClock(l, now)
			f.send(l, now)
		}
	}
	f.planReview(t, now)
	f.advance(t, now)
}

// keptFor returns how long l's grant waited for the rest of its group. Its units
// are charged as of that much later, because only then could the caller use them.
func (f *Forwarder) keptFor(l *Request, now clock.Instant) time.Duration {
	if d := now.Sub(l.turn.from); l.Op.Joint && l.turn.from != 0 && (l.turn.kept || d > turnGrace+f.recallTime()) {
		return d
	}
	return 0
}

// useTurn tells the owner that a permit or reservation which was a turn is in use from now on.
func (f *Forwarder) useTurn(l *Request, now clock.Instant) {
	op := buckets.Op{Kind: buckets.Renew, Spec: l.Op.Spec, Key: l.Op.Key, Cost: 1, Hold: l.Op.Hold, Reservation: l.Op.Reservation}
	f.start(f.background(&op, l.Hash, l.Tier), now)
}
