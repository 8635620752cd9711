package forward

import (
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/protocol"
)

// Transaction is one call: one op on each of some distinct buckets. If its requests are
// Takes it is a check, and charges all of them or none. The forwarder has the transaction
// from Start until Done is called or Cancel returns true. It may then be reused.
type Transaction struct {
	Requests []Request
	// Wait makes a check queue until it fits, or until Deadline if that is set.
	Wait     bool
	Deadline clock.Instant
	// Book makes a check that does not fit now get a slot, no further off than this; see Delay.
	Book time.Duration
	// Each makes a check ask every request, even if one is known to refuse.
	Each bool
	// Done is called under the forwarder's lock, possibly within Start.
	Done func(*Transaction)

	running    bool
	check      bool
	background bool // the forwarder's own: a settle or a lease
	force      bool
	started    clock.Instant
	round      uint64
	tries      int
	place      int           // of a waiter, in Forwarder.waiters
	review     clock.Instant // of a joint waiter's turns, or 0
	meeting    *meeting      // of a joint waiter, or nil
	mayMeet    clock.Instant // when it may book another, if the last was of no use
	earliest   clock.Instant // for a meeting's slot
	search                   // of a booking
	renewal    *Transaction  // of a waiter's permits, while it is under way
	renews     *Transaction  // the waiter of a renewal
	hot        *hotKey       // for a lease
	account    *account      // for a report
}

// Start begins transactions, in order.
func (f *Forwarder) Start(now clock.Instant, transactions ...*Transaction) {
	f.mu.Lock()
	defer f.unlock()
	for _, t := range transactions {
		f.start(t, now)
	}
}

func (f *Forwarder) start(t *Transaction, now clock.Instant) {
	if f.lastStart = now; f.resting {
		f.resting, f.unsettledUntil = false, now.Add(unsettledFor)
		f.Alarm(now)
	}
	t.running, t.check, t.force, t.started, t.tries = true, t.Requests[0].Op.Kind == buckets.Take, false, now, 0
	for i := range t.Requests {
		l := &t.Requests[i]
		l.txn, l.state, l.taken, l.lease, l.drew, l.Degraded, l.Out = t, idle, false, nil, nil, false, protocol.Outcome{}
		if l.spoke = false; !t.check && !t.background {
			f.recall(l.Hash, now) // so that this process sees its own reset or pause at once
		}
		if op := l.Op; op.Reservation.Unrecorded { // This process's own share may have the estimate.
			op.Reservation = buckets.Reservation{}
			f.fallback.Apply(&op, now, new(buckets.Result))
		}
	}
	if t.Wait {
		t.place, f.waiters = len(f.waiters), append(f.waiters, t)
		t.startWait()
	} else if t.Book != 0 {
		if t.startBooking(); f.joinLine(t) {
			return
		}
	}
	f.attempt(t, now)
}

// Cancel stops a transaction and undoes what it can. It reports false if Done has
// been called already.
func (f *Forwarder) Cancel(t *Transaction, now clock.Instant) bool {
	f.mu.Lock()
	defer f.unlock()
	return f.cancel(t, now)
}

func (f *Forwarder) cancel(t *Transaction, now clock.Instant) bool {
	if !t.running {
		return false
	}
	if t.meeting != nil {
		f.dropMeeting(t, now)
	}
	if t.renewal != nil {
		f.cancel(t.renewal, now)
		t.renewal = nil
	}
	for i := range t.Requests {
		f.undo(&t.Requests[i], now)
	}
	f.stop(t)
	if t.leads {
		f.leaveLine(t, 0, now)
	}
	return true
}

// EndWaits ends every waiter as unavailable. It comes before Close, after which
// the turns and slots that they hold could not be given back.
func (f *Forwarder) EndWaits(now clock.Instant) {
	f.mu.Lock()
	defer f.unlock()
	for len(f.waiters) > 0 {
		t := f.waiters[len(f.waiters)-1]
		f.cancel(t, now)
		for i := range t.Requests {
			t.Requests[i].Out = protocol.Outcome{Fault: protocol.Unavailable}
		}
		t.Done(t)
	}
}

// stop notes that t has ended, which voids the steps that were planned for it.
func (f *Forwarder) stop(t *Transaction) {
	t.running, t.round = false, t.round+1
	if last := len(f.waiters) - 1; t.Wait {
		f.waiters[t.place], f.waiters[last].place = f.waiters[last], t.place
		f.waiters[last], f.waiters = nil, f.waiters[:last]
	}
}

// attempt sends the transaction's idle requests.
func (f *Forwarder) attempt(t *Transaction, now clock.Instant) {
	if !t.check {
		for i := range t.Requests {
			t.Requests[i].Op.Force = t.force
			f.launch(&t.Requests[i], now)
		}
		f.advance(t, now)
		return
	}
	remote := 0
	for i := range t.Requests {
		l := &t.Requests[i]
		if l.state == idle && f.answerHere(l, now) && !l.Passed() && !t.Each {
			f.conclude(t, now)
			return
		}
		if l.state == idle {
			remote++
		}
	}
	for i := range t.Requests {
		if l := &t.Requests[i]; l.state == idle {
			f.prepare(l, remote == 1 && !t.Wait && !t.Each || len(t.Requests) == 1 && !t.Wait)
			l.spoke = l.Op.Spec.Rule.LocalFirst && f.speakFor(l)
			f.launch(l, now)
		}
	}
	f.advance(t, now)
}

// prepare picks the op for a request of a check. Only the request with the last word
// may charge outright; any other must be able to take its charge back.
func (f *Forwarder) prepare(l *Request, last bool) {
	op := &l.Op
	op.Kind, op.Force, op.Hold, op.For = buckets.Take, l.txn.force, buckets.HoldID{}, 0
	op.Wait, op.Resumed, op.Age, op.MaxWait = l.txn.Wait && !op.Spec.Rule.Shadow, false, 0, 0
	if !last {
		op.Kind, op.For = buckets.Claim, f.claimFor()
	}
	if !last || isPermit(l) {
		op.Hold = f.newHold()
	}
	if op.Reservation.For > 0 || l.books() { // Whoever knows this ID can settle or cancel it, so it must not follow from another.
		op.Hold = buckets.HoldID{Holder: f.self, Seq: f.Rand.Uint64() | 1<<62}
	}
}

// claimFor is how long a claim lasts: its transaction may wait out a fail-over first.
func (f *Forwarder) claimFor() time.Duration { return f.Patience() + time.Second }

// newHold returns an ID that no settle in flight can name.
func (f *Forwarder) newHold() buckets.HoldID {
	f.holds++
	return buckets.HoldID{Holder: f.self, Seq: f.holds}
}

// advance takes the transaction's next step, once every request has been heard from.
func (f *Forwarder) advance(t *Transaction, now clock.Instant) {
	if t.Wait {
		f.endTurns(t, now)
	}
	var waiting *Request // the queued request that will take longest
	refused, contended, unsent := false, false, false
	for i := range t.Requests {
		switch l := &t.Requests[i]; {
		case l.state == sent || l.state == parked:
			return
		case l.state == idle:
			unsent = true
		case l.state == queued:
			if waiting == nil || l.expected() > waiting.expected() {
				waiting = l
			}
		case l.Passed():
		case l.Out.Fault == 0 && l.Out.Status == buckets.Contended && !t.force:
			contended = true
		default:
			refused = true
		}
	}
	switch {
	case refused:
		if !f.waitLocally(t, now) {
			f.conclude(t, now)
		}
	case t.gathers():
		f.keepForMeeting(t, now)
	case waiting != nil:
		f.await(t, waiting, now)
	case contended:
		t.tries++
		t.force = now.Sub(t.started) >= f.forceAfter()
		pause := time.Duration(250<<min(t.tries, 6)) * time.Microsecond
		f.restart(t, pause/2+time.Duration(f.Rand.Int64N(int64(pause))), now)
	case unsent:
		f.attempt(t, now)
	case t.Book != 0:
		f.agree(t, now)
	case t.Wait && f.renewPermits(t, now):
	default:
		f.conclude(t, now)
	}
}

// waitLocally delays a waiter that this process's share of a rule refused.
// There is no queue during an outage.
func (f *Forwarder) waitLocally(t *Transaction, now clock.Instant) bool {
	var pause time.Duration
	for i := range t.Requests {
		if l := &t.Requests[i]; l.state == done && !l.Passed() {
			if !t.Wait || !l.Degraded || l.Out.Reason != bucket.OverLimit {
				return false
			}
			pause = max(pause, l.Out.Retry, time.Millisecond)
		}
	}
	if t.Deadline != 0 && now.Add(pause) > t.Deadline {
		return false
	}
	f.restart(t, min(pause, f.FailoverWait), now)
	return true
}

func (f *Forwarder) restart(t *Transaction, after time.Duration, now clock.Instant) {
	for i := range t.Requests {
		f.undo(&t.Requests[i], now)
	}
	f.delay(t, after, now)
}

// Passed reports whether a finished transaction was admitted or carried out.
func (t *Transaction) Passed() bool {
	for i := range t.Requests {
		if !t.Requests[i].Passed() {
			return false
		}
	}
	return true
}

// conclude keeps or undoes what the transaction's requests did, and ends it.
func (f *Forwarder) conclude(t *Transaction, now clock.Instant) {
	if t.meeting != nil {
		f.dropMeeting(t, now)
	}
	passed := t.Passed()
	for i := 0; i < len(t.Requests) && t.hot == nil; i++ {
		l := &t.Requests[i]
		if t.check {
			f.learn(l, now)
		}
		if (passed || !t.check) && l.granted() {
			if f.keep(l, now); t.check && l.Out.Note == buckets.Repeated {
				l.Op.Hold = l.Out.Hold // The caller gets the first call's permit or reservation.
			}
		} else {
			f.undo(l, now)
		}
	}
	f.stop(t)
	if t.leads {
		f.leaveLine(t, t.needNoSlot(), now)
	}
	switch {
	case t.background:
		f.backgroundDone(t, now)
	case t.renews != nil:
		f.permitsRenewed(t.renews, now)
	default:
		t.Done(t)
	}
}

// keep turns what a request holds into a charge. A permit, a reservation or a slot stays held.
func (f *Forwarder) keep(l *Request, now clock.Instant) {
	switch {
	case l.lease != nil:
		f.unpin(l.lease, 0, now)
		l.lease = nil
	case l.drew != nil:
		f.unpinAccount(l.drew, l.Op.Cost, true, now)
		l.drew = nil
	case l.Op.Joint && l.turn.from != 0 && (isPermit(l) || l.Op.Reservation.For > 0):
		f.useTurn(l, now)
	case l.books() && l.Out.Slot() > 0:
	case l.Op.Kind == buckets.Claim && !isPermit(l) && l.Op.Reservation.For == 0:
		f.settle(l, l.Op.Cost, now)
	}
	f.calls.remove(l)
}

// undo gives back what a request took or may yet take, or takes it out of its
// queue, and leaves it idle with its outcome intact.
func (f *Forwarder) undo(l *Request, now clock.Instant) {
	if l.spoke && (l.state != done || l.Out.Status != buckets.Refused) { // The unit may still be there.
		f.forgetTight(l.Hash, now)
	}
	switch kind := l.Op.Kind; {
	case l.lease != nil:
		f.unpin(l.lease, l.Op.Cost, now)
		l.lease = nil
	case l.drew != nil:
		f.unpinAccount(l.drew, l.Op.Cost, false, now)
		l.drew = nil
	case kind != buckets.Peek && kind != buckets.Renew && kind != buckets.Settle && kind != buckets.Report && kind != buckets.Reconcile:
		f.settle(l, 0, now)
	}
	f.calls.remove(l)
	l.state, l.turn, l.spoke, l.Op.Prepaid = idle, turn{}, false, 0
}

// settle tells whoever may have carried l out that only used units are to be kept.
func (f *Forwarder) settle(l *Request, used int64, now clock.Instant) {
	op := buckets.Op{Kind: buckets.Settle, Spec: l.Op.Spec, Key: l.Op.Key, Hold: l.Op.Hold, Cost: used}
	if used == 0 {
		op.RequestID = l.Op.RequestID
	}
	if l.Degraded && l.state == done && op.Hold.Seq != 0 && op.Spec.Rule.OnUnavailable == bucket.FallbackLocal {
		var res buckets.Result
		if word := op; op.RequestID.Hash == 0 || f.fallback.Retract(&word, nil, now) {
			f.applyLocally(word, now, &res)
		}
	}
	if l.taken {
		l.taken, op.For = false, f.keptFor(l, now)
		f.sendLastWord(f.calls.detach(l), l.Asked, &op, l.Hash, l.Tier, now)
	}
}

// sendLastWord sends the Settle that ends the request with the given number. It
// is sent until it is acknowledged, through any outage of up to protocol.CallLife.
func (f *Forwarder) sendLastWord(call uint64, asked clock.Instant, op *buckets.Op, hash uint64, tier string, now clock.Instant) {
	t := f.background(op, hash, tier)
	t.Requests[0].about = asked
	f.calls.attach(&t.Requests[0], call|protocol.EndsCall)
	f.start(t, now)
}

// background returns a transaction of one op, whose response no caller waits for.
func (f *Forwarder) background(op *buckets.Op, hash uint64, tier string) (t *Transaction) {
	if n := len(f.spares); n > 0 {
		t, f.spares = f.spares[n-1], f.spares[:n-1]
	} else {
		t = &Transaction{Requests: make([]Request, 1), background: true}
	}
	l := &t.Requests[0]
	l.Op, l.Hash, l.Tier = *op, hash, tier
	return t
}

const maxSpares = 1 << 13

func (f *Forwarder) backgroundDone(t *Transaction, now clock.Instant) {
	if t.hot != nil {
		f.leaseAnswered(t.hot, &t.Requests[0], now)
	} else if t.account != nil {
		f.reported(t.account, &t.Requests[0].Out, now)
	}
	if len(f.spares) < maxSpares {
		t.Requests[0], t.hot, t.account = Request{}, nil, nil
		f.spares = append(f.spares, t)
	}
}
