package waitq

import (
	"cmp"
	"container/heap"
	"strings"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
)

const (
	// resumeDelay lets the waiters of an owner that has gone arrive from every
	// forwarder before the first of them is served.
	resumeDelay = 100 * time.Millisecond
	// lateness is how far a leaky bucket's grant may be dated back. It has no
	// burst to absorb a late timer, and would lose that much of its rate.
	lateness = 2 * time.Millisecond
	// contendedDelay is when to look again if no Settle ends a contention first.
	contendedDelay = 20 * time.Millisecond
	// minRetry is the least that a call which must let others go first is told to wait.
	minRetry = time.Millisecond
)

// keyQueue is the waiters and class shares of one bucket.
type keyQueue struct {
	key     queueKey
	waiters map[buckets.HoldID]*waiter
	// deadlines holds the waiters that have a deadline, the soonest first.
	deadlines indexedHeap[*waiter]
	// maxCost is the highest cost of any waiter since the queue was last empty.
	maxCost int64
	// arrivals counts the waiters ever added, and numbers them.
	arrivals uint64

	// No waiter is served before opens; see resumeDelay.
	opens clock.Instant
	// wake is when to try the first waiter again. It is never before opens.
	wake clock.Instant
	// fits is the soonest that the first waiter can fit, as of the last try. A
	// late grant is never dated back further than this.
	fits clock.Instant

	turns
	idleness
	shares
	// shared is set exactly while the queue is listed in state.shared.
	shared bool
	// used is the time of the last op, by which state.shared is evicted.
	used clock.Instant

	// due is when Grant must next look at the queue, and index is the queue's
	// place in state.byDue, which is ordered by it.
	due   clock.Instant
	index int
}

func (kq *keyQueue) heapKey() clock.Instant { return kq.due }
func (kq *keyQueue) setIndex(i int)         { kq.index = i }

func (kq *keyQueue) apply(p *buckets.Partition, op *buckets.Op, t Ticket, now clock.Instant, res *buckets.Result) {
	switch op.Kind {
	case buckets.Take, buckets.Claim, buckets.Peek, buckets.Lease:
		switch {
		case repeated(p, op, kq.dated(now)):
			kq.again(p, op, now, res)
		case isWaiter(op):
			kq.wait(p, op, t, now, res)
		case op.Booking.Within > 0:
			kq.book(p, op, now, res)
		case op.Kind == buckets.Lease:
			kq.lease(p, op, now, res)
		default:
			kq.check(p, op, now, res)
		}
	case buckets.Renew:
		kq.endTurn(op, now)                                // Its waiter has been admitted, so the permit is no longer a turn.
		if p.Apply(op, now, res); op.Reservation.For > 0 { // Its shield has ended.
			kq.lookAgain(now)
		}
	case buckets.Settle:
		kq.endTurn(op, now)
		kq.cancel(op.Hold, now)
		// The partition's time never steps back, so settling now would undo the dating of the next grant.
		p.Apply(op, kq.dated(now), res)
		kq.lookAgain(now)
	default:
		p.Apply(op, now, res)
		kq.lookAgain(now)
	}
}

// lookAgain has the first waiter tried at the next Grant.
func (kq *keyQueue) lookAgain(now clock.Instant) { kq.wake = max(kq.opens, min(kq.wake, now)) }

// repeated reports whether op asks for a hold that the partition has already granted, or repeats a request ID.
func repeated(p *buckets.Partition, op *buckets.Op, now clock.Instant) bool {
	if op.Kind == buckets.Peek || op.Kind == buckets.Take && op.Spec.Rule.Algorithm != bucket.Permits && !op.Personal() {
		return false
	}
	_, has := p.Holds(op, now)
	return has
}

// dated returns the instant as of which to serve the queue; see lateness.
func (kq *keyQueue) dated(now clock.Instant) clock.Instant {
	if kq.key.algorithm != bucket.Leaky || len(kq.waiters) == 0 || kq.fits > now {
		return now
	}
	return max(kq.fits, now.Add(-lateness))
}

// lease answers a Lease. It is refused while anyone waits, because its holder
// would spend it ahead of the waiters.
func (kq *keyQueue) lease(p *buckets.Partition, op *buckets.Op, now clock.Instant, res *buckets.Result) {
	if len(kq.waiters) == 0 {
		p.Apply(op, now, res)
	} else if *res = peek(p, op, 1, now); res.Status == buckets.Granted || res.Reason == bucket.OverLimit {
		res.Status, res.Reason, res.Retry, res.Remaining = buckets.Refused, bucket.OverLimit, 0, 0
	}
}

// check answers a Take, Claim or Peek that will not wait.
func (kq *keyQueue) check(p *buckets.Partition, op *buckets.Op, now clock.Instant, res *buckets.Result) {
	c := kq.join(op, now)
	strict, fair := kq.ahead(c, op.Priority, nil, kq.maxCost)
	owed, _, blocked := kq.reserved(p, op, c, now)
	if strict+fair == 0 && !blocked {
		p.Apply(op, now, res)
	} else if *res = peek(p, op, op.Cost, now); res.Status == buckets.Granted || mayFitLater(res) {
		res.Status, res.Reason = buckets.Refused, cmp.Or(res.Reason, reasonBehind(p, op, strict+fair+owed, now))
		res.Retry = max(res.Retry, kq.estimateLast(p, op, strict+fair+owed, now))
		res.Remaining = 0
	}
	if op.Kind == buckets.Peek {
		return
	}
	if res.Status == buckets.Granted {
		kq.charge(c, op)
		kq.lookAgain(now)
	}
	if len(op.Spec.Rule.Classes) > 0 {
		kq.noteCheck(c, op, now, res)
	}
}

// wait queues a waiter, or renews one that is queued, and serves it if it is first.
func (kq *keyQueue) wait(p *buckets.Partition, op *buckets.Op, t Ticket, now clock.Instant, res *buckets.Result) {
	at := kq.dated(now) // Asking as of now would undo the dating of the next grant.
	if *res = peek(p, op, op.Cost, at); res.Status == buckets.Refused && !worthWaiting(res, op.MaxWait) {
		kq.cancel(op.Hold, now)
		return
	}
	w := kq.waiters[op.Hold]
	if w == nil {
		w = kq.add(op, now)
	} else if w.op.Returning != op.Returning {
		w.class.queue.setReturning(w, op.Returning)
		kq.lookAgain(now)
	}
	w.ticket, w.op.Spec, w.op.For = t, op.Spec, op.For
	kq.setDeadline(w, now, op.MaxWait)

	if kq.head() == w {
		kq.wake = kq.opens
		if now >= kq.opens && kq.try(p, w, now, now, res) {
			return
		}
	}
	strict, fair := kq.ahead(w.class, w.op.Priority, w, kq.maxCost)
	retry := max(res.Retry, kq.estimate(p, &w.op, strict+fair, at))
	switch {
	case !w.queued && len(kq.waiters) > cmp.Or(op.Spec.Rule.MaxQueue, bucket.DefaultMaxQueue):
		res.Status, res.Reason = buckets.Refused, bucket.QueueFull
		kq.cancel(op.Hold, now)
	case w.hopeless(p, strict, at):
		res.Status, res.Reason = buckets.Refused, cmp.Or(res.Reason, reasonBehind(p, op, strict, at))
		kq.cancel(op.Hold, now)
	default:
		res.Status, res.Reason, w.queued = buckets.Queued, 0, true
	}
	if res.Retry, res.Remaining = retry, 0; res.Status == buckets.Queued && w.op.Joint {
		kq.describeTurn(w, strict+fair, now, res)
	}
}

// serve tries the first waiter. It returns the waiter if res must be sent to it.
func (kq *keyQueue) serve(p *buckets.Partition, now clock.Instant, res *buckets.Result) *waiter {
	if kq.wake > now {
		return nil
	}
	w := kq.head()
	if kq.try(p, w, max(kq.dated(now), w.arrived), now, res) {
		return w
	}
	if res.Status != buckets.Contended && w.hopeless(p, 0, now) {
		// A waiter that cannot be served in time would only hold up those behind it.
		res.Status, res.Reason = buckets.Refused, cmp.Or(res.Reason, bucket.OverLimit)
		kq.cancel(w.op.Hold, now)
		return w
	}
	if res.Recall || res.Cramped {
		res.Status, res.Reason = buckets.Queued, 0
		return w
	}
	return nil
}

// try offers the first waiter to the partition as of at. It reports whether that
// ended the wait, and otherwise sets when to try again.
func (kq *keyQueue) try(p *buckets.Partition, w *waiter, at, now clock.Instant, res *buckets.Result) bool {
	if owed, until, blocked := kq.reserved(p, &w.op, w.class, now); blocked {
		if *res = peek(p, &w.op, w.op.Cost, now); res.Status == buckets.Granted || worthWaiting(res, w.patience(now)) {
			kq.wake = min(until, after(now, kq.estimate(p, &w.op, owed, now)))
			return false
		}
	}
	if w.op.Joint && w.queued {
		w.op.Turn = kq.turn(w, now)
	}
	p.Apply(&w.op, at, res)
	if fits := after(at, res.Retry); res.Status == buckets.Refused && at < fits && fits < now {
		at = fits
		p.Apply(&w.op, at, res)
	}
	if res.Status == buckets.Refused && at < now {
		// Retry counts from the partition's time, which may be later than at. Ask
		// again as of now, so that the wake-up is not set too early.
		at = now
		p.Apply(&w.op, at, res)
	}
	kq.fits = at
	kq.noteCramped(w, now, res)
	switch {
	case res.Status == buckets.Granted:
		res.Valid = max(0, res.Valid-now.Sub(at))
		kq.charge(w.class, &w.op)
		kq.noteGrant(w, now, res)
	case res.Status == buckets.Contended:
		kq.wake = now.Add(contendedDelay)
		if kq.key.algorithm != bucket.Leaky { // The refill may make room before any hold is settled.
			kq.wake = min(kq.wake, after(now, max(res.Retry, minRetry)))
		}
		return false
	case worthWaiting(res, w.patience(now)):
		kq.fits = after(now, max(res.Retry, 1))
		kq.wake = kq.fits
		return false
	}
	kq.remove(w, res.Status == buckets.Granted)
	if kq.lookAgain(now); w.op.Joint && w.op.Reservation.For > 0 && kq.key.algorithm == bucket.Leaky && res.Status == buckets.Granted {
		// A reservation is charged at once, so a try before it is given back would end the dating of the next grant.
		kq.wake = now.Add(lateness)
	}
	return true
}

func (kq *keyQueue) add(op *buckets.Op, now clock.Instant) *waiter {
	if len(kq.waiters) == 0 {
		kq.waiters, kq.maxCost, kq.opens, kq.movedAt = map[buckets.HoldID]*waiter{}, 0, now, now
		kq.evenAt, kq.spare = now, farOff
		if op.Resumed {
			kq.opens = now.Add(resumeDelay)
		}
	}
	kq.arrivals++
	w := &waiter{op: *op, class: kq.join(op, now), arrived: now}
	w.since, w.seq = now.Add(kq.handicap(op, now)-min(max(op.Age, 0), farOff)), kq.arrivals
	if op.Returning {
		// It has been first here before. Behind the others of its age it would give up its
		// turn again, and waiters of one age would pass between two queues for ever.
		w.since--
	}
	w.op.Key, w.op.Class, w.op.Force = kq.key.key, strings.Clone(op.Class), false
	w.op.Cost = max(op.Cost, 1)
	if w.class.queue.insert(w); !op.Joint {
		kq.aloneCost += float64(w.op.Cost)
	}
	kq.waiters[op.Hold] = w
	kq.maxCost = max(kq.maxCost, op.Cost)
	return w
}

func (kq *keyQueue) remove(w *waiter, served bool) {
	kq.setDeadline(w, 0, 0)
	if w.class.queue.remove(w, served); !w.op.Joint {
		kq.aloneCost -= float64(w.op.Cost)
	}
	delete(kq.waiters, w.op.Hold)
	if len(kq.waiters) == 0 {
		kq.waiters, kq.deadlines, kq.opens, kq.aloneCost = nil, nil, 0, 0
	}
}

// cancel removes the waiter for hold, if there is one.
func (kq *keyQueue) cancel(hold buckets.HoldID, now clock.Instant) {
	w := kq.waiters[hold]
	if w == nil {
		return
	}
	first := kq.head() == w
	kq.remove(w, false)
	if first {
		kq.lookAgain(now)
	}
}

func (kq *keyQueue) setDeadline(w *waiter, now clock.Instant, patience time.Duration) {
	if w.deadline != 0 {
		heap.Remove(&kq.deadlines, w.index)
		w.deadline = 0
	}
	if patience != 0 {
		w.deadline = after(now, max(patience, 0))
		heap.Push(&kq.deadlines, w)
	}
}

// expire drops up to limit waiters that are past their patience, and returns how many.
func (kq *keyQueue) expire(now clock.Instant, limit int) (n int) {
	for ; n < limit && len(kq.deadlines) > 0 && kq.deadlines[0].deadline < now; n++ {
		kq.cancel(kq.deadlines[0].op.Hold, now)
	}
	return n
}
