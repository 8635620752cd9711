// Package waitq keeps the waiting queues and class shares of one partition, at
// its owner, in front of the partition's buckets.
//
// It does no I/O, starts no goroutines and reads no clock, and the same calls
// always give the same answers. Nothing here is replicated: forwarders resubmit
// their waiters when the owner changes.
package waitq

import (
	"cmp"
	"container/heap"
	"slices"
	"strings"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
)

const (
	// stepsPerCall bounds the waiters that one call answers or drops.
	stepsPerCall = 256
	// maxShared bounds the keys whose classes are remembered for the sake of
	// refused checks. Past it the key that was asked for least recently is forgotten.
	maxShared = 64
	// maxDoubtWait is the longest that a waiter is kept for the sake of doubt.
	// Past it the waiter is told bucket.Unavailable, so that its rule's
	// OnUnavailable decides.
	maxDoubtWait = 5 * time.Second
)

// Ticket says whom to answer.
type Ticket struct{ Forwarder, Call uint64 }

// Queues is the queues of one partition. The caller serialises its use. The
// zero Queues is ready, and is one word for as long as nobody waits.
type Queues struct{ s *state }

type state struct {
	queues  map[queueKey]*keyQueue
	byDue   indexedHeap[*keyQueue]
	shared  []*keyQueue // the queues that remember refused checks
	waiters int
	res     buckets.Result // Grant passes this to answer, which saves an allocation.
}

// queueKey names a bucket. Like the partition, it leaves out all of the rule
// but its algorithm, so that callers with different rules share one queue.
type queueKey struct {
	name, key string
	algorithm bucket.Algorithm
}

// Apply is p.Apply with the queue in front. Every op at the owner goes through it.
//
// A waiter is granted, refused, or Queued and answered later by Grant. It is
// never Contended. A Settle of its hold takes it out of the queue.
func (q *Queues) Apply(p *buckets.Partition, op *buckets.Op, t Ticket, now clock.Instant, res *buckets.Result) {
	if q.s == nil && !op.Wait && len(op.Spec.Rule.Classes) == 0 {
		p.Apply(op, now, res)
		return
	}
	q.apply(p, op, t, now, res)
}

func (q *Queues) apply(p *buckets.Partition, op *buckets.Op, t Ticket, now clock.Instant, res *buckets.Result) {
	if op.Prepaid != 0 { // It takes nothing from those who wait. If a pause refuses it, it is one of them.
		if p.Apply(op, now, res); res.Status == buckets.Granted {
			return
		}
		op.Prepaid = 0
	}
	var kq *keyQueue
	if q.s != nil {
		kq = q.s.queues[queueKey{op.Spec.Name, op.Key, op.Spec.Rule.Algorithm}]
	}
	if kq == nil {
		if kq = q.first(p, op, now, res); kq == nil {
			return
		}
	}
	before := len(kq.waiters)
	kq.expire(now, stepsPerCall)
	kq.apply(p, op, t, now, res)
	q.s.waiters += len(kq.waiters) - before
	if kq.sharedUntil > now && !kq.shared {
		q.share(kq)
	}
	kq.used = now
	q.reschedule(kq, now)
}

// first handles an op on a key that has no queue. If the op has to wait, or its
// refusal has to be remembered for its class, first returns a new queue for the
// caller to apply the op to. In that case the op has spent nothing yet.
func (q *Queues) first(p *buckets.Partition, op *buckets.Op, now clock.Instant, res *buckets.Result) *keyQueue {
	waits := isWaiter(op)
	if !waits || !op.Resumed || op.Spec.Rule.Algorithm == bucket.Unlimited {
		p.Apply(op, now, res)
		shares := len(op.Spec.Rule.Classes) > 0 && (op.Kind == buckets.Take || op.Kind == buckets.Claim)
		if waits && !worthWaiting(res, op.MaxWait) || !waits && (!shares || !mayFitLater(res)) {
			return nil
		}
	}
	if q.s == nil {
		q.s = &state{queues: map[queueKey]*keyQueue{}}
	}
	kq := &keyQueue{key: queueKey{op.Spec.Name, strings.Clone(op.Key), op.Spec.Rule.Algorithm}}
	q.s.queues[kq.key] = kq
	heap.Push(&q.s.byDue, kq)
	return kq
}

func isWaiter(op *buckets.Op) bool { return op.Wait && op.Kind == buckets.Claim }

// mayFitLater reports whether res is a no that waiting can turn into a yes.
func mayFitLater(res *buckets.Result) bool {
	return res.Status == buckets.Contended ||
		res.Status == buckets.Refused && (res.Reason == bucket.OverLimit || res.Reason == bucket.Paused)
}

// worthWaiting reports whether a waiter that got res should stay in the queue
// for its sake. patience is how much longer the waiter will wait, or 0 for ever.
func worthWaiting(res *buckets.Result, patience time.Duration) bool {
	if res.Status == buckets.Refused && res.Reason == bucket.Unavailable {
		return res.Retry <= maxDoubtWait && (patience == 0 || res.Retry <= patience)
	}
	return mayFitLater(res)
}

// share counts kq among the queues that remember refused checks.
func (q *Queues) share(kq *keyQueue) {
	if len(q.s.shared) == maxShared {
		oldest := slices.MinFunc(q.s.shared, func(a, b *keyQueue) int { return cmp.Compare(a.used, b.used) })
		oldest.forgetChecks()
		q.reschedule(oldest, oldest.used)
	}
	kq.shared = true
	q.s.shared = append(q.s.shared, kq)
}

// reschedule puts kq in its place after a change, or forgets it if it holds nothing.
func (q *Queues) reschedule(kq *keyQueue, now clock.Instant) {
	s := q.s
	if kq.shared && kq.sharedUntil <= now {
		kq.shared = false
		s.shared = slices.DeleteFunc(s.shared, func(o *keyQueue) bool { return o == kq })
	}
	kq.sweep(now)
	switch {
	case len(kq.waiters) > 0:
		kq.due = kq.wake
		if len(kq.deadlines) > 0 {
			kq.due = min(kq.due, kq.deadlines[0].deadline+1)
		}
	case len(kq.kept) > 0:
		kq.due = kq.sweepAt
	case kq.shared:
		kq.due = kq.sharedUntil
	default:
		heap.Remove(&s.byDue, kq.index)
		delete(s.queues, kq.key)
		if len(s.queues) == 0 {
			q.s = nil
		}
		return
	}
	heap.Fix(&s.byDue, kq.index)
}

// AsOf returns the instant as of which to write op's bucket down. The partition's time never
// steps back, so writing it as of now would undo the dating of the next grant; see lateness.
// A copy that is a little old only errs toward refusal.
func (q *Queues) AsOf(op *buckets.Op, now clock.Instant) clock.Instant {
	if q.s != nil {
		if kq := q.s.queues[queueKey{op.Spec.Name, op.Key, op.Spec.Rule.Algorithm}]; kq != nil {
			return kq.dated(now)
		}
	}
	return now
}

// Next returns when Grant should next be called, which may be in the past, or
// 0 for never. Any other call may change it.
func (q *Queues) Next() clock.Instant {
	if q.s == nil {
		return 0
	}
	return q.s.byDue[0].due
}

// Grant answers the waiters whose time has come. It does a bounded amount of
// work, and leaves Next in the past if there is more.
//
// A Granted or Refused result ends the wait. A Queued result does not: it only
// carries Recall or Cramped. answer must not keep op or res, or call q.
func (q *Queues) Grant(p *buckets.Partition, now clock.Instant, answer func(op *buckets.Op, t Ticket, res *buckets.Result)) {
	for range stepsPerCall {
		if q.s == nil || q.Next() > now {
			return
		}
		s, kq := q.s, q.s.byDue[0]
		before := len(kq.waiters)
		if kq.expire(now, 1) == 0 && before > 0 {
			if w := kq.serve(p, now, &s.res); w != nil {
				answer(&w.op, w.ticket, &s.res)
			}
		}
		s.waiters += len(kq.waiters) - before
		q.reschedule(kq, now)
	}
}

// Drop removes, without an answer, the waiters whose tickets match.
func (q *Queues) Drop(match func(Ticket) bool) {
	if q.s == nil {
		return
	}
	for _, kq := range slices.Clone(q.s.byDue) {
		var gone []*waiter
		for _, c := range kq.classes {
			c.queue.each(func(w *waiter) {
				if match(w.ticket) {
					gone = append(gone, w)
				}
			})
		}
		for _, w := range gone {
			kq.remove(w, false)
		}
		if len(gone) > 0 {
			q.s.waiters -= len(gone)
			kq.lookAgain(kq.used)
			q.reschedule(kq, kq.used)
		}
	}
}

// Len returns the number of waiters.
func (q *Queues) Len() int {
	if q.s == nil {
		return 0
	}
	return q.s.waiters
}

// farOff is longer than any wait, and short enough to add to an instant twice.
const farOff = time.Duration(1 << 61)

func after(t clock.Instant, d time.Duration) clock.Instant { return t.Add(min(d, farOff)) }
