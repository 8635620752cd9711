package forward

import (
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/replica"
	"github.com/rlnode/rlnode/internal/core/roster"
	"github.com/rlnode/rlnode/internal/core/waitq"
)

const (
	// Waiters and background requests have no caller in a hurry, so they outlast
	// even the eviction of a frozen owner.
	longTimeout = 5 * time.Second
	// A waiter is shown to its owner again this often, in case the owner
	// dropped it, or its grant was lost, without this process noticing.
	reassertEvery = 5 * time.Second
	// With many waiters it is less often, so that each costs the same however long the
	// queue is: together they are shown no more often than this.
	reassertGap = time.Millisecond
	// maxRetryPause bounds the pause before a last word is sent again.
	maxRetryPause = time.Second
)

// Request is one bucket's part in a Transaction.
type Request struct {
	// Op needs Kind, Spec, Key and Cost, and whatever else its kind uses. For
	// a check the forwarder picks the Kind and Hold.
	Op   buckets.Op
	Tier string
	Hash uint64 // roster.Hash of the key

	Out      protocol.Outcome
	Degraded bool          // the rule's fallback answered
	Asked    clock.Instant // when Op.Hold was first asked for

	txn     *Transaction
	state   requestState
	overdue bool
	// sends counts up to two. After more than one, a refusal may answer one copy
	// of the request while another has been, or will be, carried out.
	sends uint8
	// taken says that the owner may have carried the request out.
	taken bool
	spoke bool // for a unit; see speakFor
	call  uint64
	view  *view // under which it was last sent
	due   clock.Instant
	about clock.Instant // when the request that a last word ends was first sent, or the last unit of a report admitted
	retry clock.Instant // when a parked request is sent again, or a sent one repeated; 0 for at once, or never
	lease *lease        // that it spent from
	drew  *account      // that it drew from

	// Only a joint waiter and a booking have these.
	sent     clock.Instant // when it was last sent
	turn     turn
	offer    offer
	lastTurn time.Duration // that its queue has given or promised it; 0 if it has never queued
	meets    bool          // It has a slot in its waiter's meeting.
}

type requestState uint8

const (
	idle   requestState = iota
	parked              // until there is a route or a roster
	sent
	queued // at the owner
	done
)

// open reports whether l, which may be nil, awaits a response.
func (l *Request) open() bool { return l != nil && l.state != idle && l.state != done }

// ends reports whether l is the last word on an earlier request.
func (l *Request) ends() bool { return l.call&protocol.EndsCall != 0 }

// persists reports whether l is sent until it is acknowledged, through any outage.
func (l *Request) persists() bool { return l.ends() || l.Op.Kind == buckets.Report }

func (l *Request) partition() int { return roster.PartitionOf(l.Hash, l.view.Partitions()) }

// passes reports whether l was sent down a chain that has id in it.
func (l *Request) passes(id roster.ID) bool {
	return l.state != parked && l.view.Holds(l.partition(), id)
}

func (f *Forwarder) ownerUnchanged(l *Request) bool {
	return f.view != nil && l.view.Owner(l.partition()) == f.view.Owner(l.partition())
}

// granted reports whether l has been given what it asked for, by its owner or by a fallback.
func (l *Request) granted() bool { return l.Out.Fault == 0 && l.Out.Status == buckets.Granted }

// Passed reports whether the request lets its transaction go ahead.
func (l *Request) Passed() bool {
	return l.granted() || l.Op.Spec.Rule.Shadow && l.Out.Fault != protocol.Forbidden && (l.txn.check || l.Op.Kind == buckets.Peek)
}

// launch sends l for the first time in this attempt.
func (f *Forwarder) launch(l *Request, now clock.Instant) {
	l.Asked, l.Degraded, l.sends, l.taken, l.retry = now, false, 0, false, 0
	f.startClock(l, now)
	f.send(l, now)
}

func (f *Forwarder) startClock(l *Request, now clock.Instant) {
	timeout := f.Patience()
	if l.Op.Wait || l.txn.background && !l.persists() {
		timeout = max(timeout, longTimeout)
	}
	l.due, l.overdue = now.Add(timeout), false
	f.nextDue = min(f.nextDue, l.due)
}

// again sends an open request once more. That is always safe: it keeps its call
// number, so the holders carry it out once at most.
func (f *Forwarder) again(l *Request, now clock.Instant) {
	if l.state == queued || l.persists() {
		f.startClock(l, now)
	}
	f.send(l, now)
	if l.state == done || l.state == queued {
		f.advance(l.txn, now)
	}
}

// send takes l to its owner, or parks it. The caller advances the transaction.
func (f *Forwarder) send(l *Request, now clock.Instant) {
	if f.closed || f.down && !l.persists() || l.call == 0 && !f.calls.add(l) {
		f.giveUp(l, protocol.Unavailable, now)
		return
	}
	owner := f.route(l)
	if owner == nil {
		f.park(l, now)
		return
	}
	l.Op.Resumed = l.Op.Resumed || l.sends > 0 && !l.Op.Wait
	l.state, l.sends, l.taken, f.enqueued = sent, min(l.sends+1, 2), true, true
	if l.retry = f.repeatAt(now); l.retry != 0 {
		f.nextDue = min(f.nextDue, l.retry)
	}
	if l.persists() {
		// A caller may have drawn on an allowance since now was read, and the wire has no negative ages.
		l.Op.Age = max(now.Sub(l.about), 0)
	} else if t := l.txn; l.Op.Wait {
		l.Op.Age = now.Sub(t.started)
		if t.Deadline != 0 {
			l.Op.MaxWait = max(t.Deadline.Sub(now), 1)
		}
		l.sent, l.Op.Returning = now, l.returning()
		if l.sends != 1 || now.Sub(l.Asked) > turnGrace {
			l.Op.Prepaid = 0 // A slot pays only for what is admitted at its time, and not after a fail-over, say.
		}
	} else if l.books() {
		l.askOffer(now)
	}
	if owner.ID == f.self {
		req := replica.Request{Ticket: waitq.Ticket{Forwarder: f.self, Call: l.call}, Hash: l.Hash, Roster: l.view.Number}
		if f.Local.Serve(req, &l.Op, max(now, l.txn.started), &l.Out) {
			f.takeResponse(l, now)
		}
	} else if !owner.EnqueueRequest(protocol.RequestHead{Call: l.call, Roster: l.view.Number, Tier: l.Tier}, &l.Op) {
		l.Out, l.taken = protocol.Outcome{Fault: protocol.Unavailable}, l.sends > 1 // the stream is choked
		f.takeResponse(l, now)
	}
}

// park keeps l until there is news, or the next scan. A last word may have to
// wait for an hour, so it is tried less and less often.
func (f *Forwarder) park(l *Request, now clock.Instant) {
	l.state, l.retry, f.parked = parked, 0, true
	if l.persists() {
		l.retry = now.Add(min(now.Sub(l.txn.started)/8, maxRetryPause))
	}
	f.nextDue = min(f.nextDue, l.retry)
}

// route returns l's owner if every holder is in reach. Otherwise the owner
// might charge for a response that cannot come.
func (f *Forwarder) route(l *Request) *protocol.Peer {
	v := f.view
	if v == nil || v.Closed || f.down {
		return nil
	}
	l.view = v
	chain := v.Chain(l.partition())
	for _, m := range chain {
		if v.peers[m].Route() == nil {
			return nil
		}
	}
	if owner := v.peers[chain[0]]; owner.ID != f.self || f.Local != nil {
		return owner
	}
	return nil
}

// takeResponse moves l on according to l.Out. The caller advances the transaction.
func (f *Forwarder) takeResponse(l *Request, now clock.Instant) {
	if l.Out.Fault == 0 && l.Out.Tightness.Term != 0 {
		f.heed(l.Hash, l.Op.Spec, l.Op.Key, l.Out.Tightness, nil, now)
	}
	if l.Out.Fault == 0 && l.Op.Joint {
		f.noteTurn(l, now)
	} else if l.books() {
		l.noteOffer(now)
	}
	switch out := &l.Out; {
	case out.Fault == protocol.Again && l.view != f.view:
		f.send(l, now)
	case out.Fault == protocol.Again, out.Fault == protocol.Unavailable && l.ends(),
		l.Op.Kind == buckets.Report && (out.Fault != 0 || out.Status != buckets.Granted):
		if l.state == queued {
			f.startClock(l, now)
		}
		f.park(l, now)
	case out.Fault == protocol.Overloaded:
		f.takeShed(l, now)
	case out.Fault != 0:
		f.giveUp(l, out.Fault, now)
	case out.Status == buckets.Queued && l.Op.Wait:
		l.state, l.Op.Resumed = queued, true // wherever it is sent from now on, it has queued before
		f.planReassert(l, now)
		if !f.ownerUnchanged(l) {
			f.startClock(l, now)
			f.send(l, now)
		}
	default:
		l.state, l.taken = done, out.Status == buckets.Granted || l.sends > 1
		if out.Reason == bucket.Unavailable {
			f.giveUp(l, protocol.InDoubt, now)
		}
	}
}

func (f *Forwarder) reassertPause() time.Duration {
	return max(reassertEvery, time.Duration(len(f.calls.slots)-len(f.calls.free)+len(f.delayed))*reassertGap)
}

// planReassert sets when a queued request is shown to its owner again.
func (f *Forwarder) planReassert(l *Request, now clock.Instant) {
	every := f.reassertPause()
	if l.due = now.Add(every + time.Duration(f.Rand.Int64N(int64(every/4)))); every > reassertEvery {
		l.due -= l.due % clock.Instant(time.Second) // so that few scans find them all
	}
	f.nextDue = min(f.nextDue, l.due)
}

// giveUp ends l without a decision, or with its rule's fallback. The caller
// advances the transaction, which undoes whatever the owner has done or will do.
func (f *Forwarder) giveUp(l *Request, fault protocol.Fault, now clock.Instant) {
	l.state, l.Out = done, protocol.Outcome{Fault: fault}
	rule := &l.Op.Spec.Rule
	if fault != protocol.Unavailable && fault != protocol.InDoubt || l.txn.background || f.closed {
		return
	}
	switch kind := l.Op.Kind; {
	case rule.Algorithm == bucket.Unlimited && !kind.OnKey(): // It was asked only in case the key is paused.
		l.Degraded, l.Out = true, protocol.Outcome{Result: buckets.Result{Status: buckets.Granted}}
	case rule.OnUnavailable == bucket.FallbackDeny:
	case kind != buckets.Take && kind != buckets.Claim && kind != buckets.Peek && kind != buckets.Renew && kind != buckets.Settle:
	case rule.OnUnavailable == bucket.FallbackAllow:
		l.Degraded = true
		l.Out = protocol.Outcome{Result: buckets.Result{Status: buckets.Granted, Valid: rule.Period}}
	default:
		l.Degraded, l.Out.Fault = true, 0
		f.applyLocally(l.Op, now, &l.Out.Result)
	}
	if l.turn = (turn{}); l.books() {
		l.noteOffer(now)
	}
}

// applyLocally runs op on this process's own share of its rule.
func (f *Forwarder) applyLocally(op buckets.Op, now clock.Instant, res *buckets.Result) {
	if f.view != nil {
		if share, err := op.Spec.Scaled(1 / float64(f.view.Live())); err == nil {
			op.Spec = share
		}
	}
	op.Force, op.Prepaid = true, 0
	f.fallback.Apply(&op, now, res)
}

func isPermit(l *Request) bool { return l.Op.Spec.Rule.Algorithm == bucket.Permits }
