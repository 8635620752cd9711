package waitq

import (
	"cmp"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/treap"
)

// waiter is a queued Claim, and a node of its lane's tree. The nodes know the
// cost below them, so that the cost ahead of any place takes O(log n).
type waiter struct {
	treap.Links[*waiter]
	cost float64 // This is the subtree's total, which can exceed an int64.

	op     buckets.Op
	ticket Ticket
	class  *class
	lane   *lane

	// arrived is when the waiter reached this owner; no grant is dated before it.
	arrived clock.Instant
	seniority
	queued   bool          // It has been told that it is in the queue.
	deadline clock.Instant // 0 for none
	index    int           // in keyQueue.deadlines
}

// seniority is a waiter's place by age.
type seniority struct {
	since clock.Instant // when it began to wait, at any owner and on any limit, plus its handicap
	seq   uint64        // breaks ties
}

func (s seniority) compare(o seniority) int {
	return cmp.Or(cmp.Compare(s.since, o.since), cmp.Compare(s.seq, o.seq))
}

func (w *waiter) heapKey() clock.Instant { return w.deadline }
func (w *waiter) setIndex(i int)         { w.index = i }

// Before orders waiters by priority and then by age.
func (w *waiter) Before(o *waiter) bool {
	return cmp.Or(cmp.Compare(o.op.Priority, w.op.Priority), w.compare(o.seniority)) < 0
}

// Recount implements treap.Node.
func (w *waiter) Recount() { w.cost = w.Left.total() + float64(w.op.Cost) + w.Right.total() }

func (w *waiter) total() float64 {
	if w == nil {
		return 0
	}
	return w.cost
}

// patience returns how much longer w will wait, or 0 for ever.
func (w *waiter) patience(now clock.Instant) time.Duration {
	if w.deadline == 0 {
		return 0
	}
	return max(w.deadline.Sub(now), 1)
}
