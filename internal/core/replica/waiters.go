package replica

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
	"github.com/rlnode/rlnode/internal/core/waitq"
)

// blockedRecheck is how soon waiters are looked at again while their
// partition cannot replicate.
const blockedRecheck = 10 * time.Millisecond

const (
	// The waiters on all of a node's keys count toward the memory cap, and may take
	// three eighths of it, within these bounds.
	leastWaiters, maxWaiters = 20_000, 500_000
	waiterBytes              = 400
)

// roomToWait reports whether the node may queue another waiter.
func (r *Replica) roomToWait() bool {
	count := r.waiting.count.Load()
	if count < leastWaiters {
		return true
	}
	memory := r.Registry.Usage()
	return count < min(maxWaiters, memory.Cap/8*3/waiterBytes) && memory.Bytes < memory.Cap
}

// waiting lists the partitions that have waiters.
type waiting struct {
	count atomic.Int64 // of waiters

	mu    sync.Mutex
	parts []*partition
	spare []*partition // Tick's copy of parts
}

func (w *waiting) list(into []*partition) []*partition {
	w.mu.Lock()
	defer w.mu.Unlock()
	return append(into[:0], w.parts...)
}

// schedule arranges the next look at p's waiters. The caller holds p.mu.
func (r *Replica) schedule(p *partition) {
	if more := int64(p.queues.Len() - p.waiters); more != 0 {
		r.waiting.count.Add(more)
		r.Registry.CountBeside(more * waiterBytes)
	}
	p.waiters = p.queues.Len()
	next := p.queues.Next()
	if wanted := next != 0 || p.queues.Len() > 0; wanted != p.listed {
		p.listed = wanted
		r.waiting.mu.Lock()
		if wanted {
			r.waiting.parts = append(r.waiting.parts, p)
		} else {
			r.waiting.parts = slices.DeleteFunc(r.waiting.parts, func(q *partition) bool { return q == p })
		}
		r.waiting.mu.Unlock()
	}
	if p.due.Swap(int64(next)) != int64(next) && next != 0 {
		r.Alarm(next)
	}
}

func (r *Replica) grantWaiters(now clock.Instant) {
	r.waiting.spare = r.waiting.list(r.waiting.spare)
	for _, p := range r.waiting.spare {
		if due := clock.Instant(p.due.Load()); due > now || due == 0 {
			if due != 0 {
				r.Alarm(due)
			}
			continue
		}
		p.mu.Lock()
		if p.queues.Len() > 0 && !r.canDecide(p, now) {
			r.Alarm(now.Add(blockedRecheck))
		} else {
			p.due.Store(0)
			r.grant(p, now)
		}
		p.mu.Unlock()
	}
}

func (r *Replica) grant(p *partition, now clock.Instant) {
	p.queues.Grant(&p.buckets, now, func(op *buckets.Op, t waitq.Ticket, res *buckets.Result) {
		out := protocol.Outcome{Result: *res, Tightness: r.tighten(p, op, res, now)}
		if res.Recall {
			r.recall(p, op)
		}
		if res.Status == buckets.Queued && !res.Cramped {
			return
		}
		w := write{ticket: t}
		if fault := r.planDisks(p, op, &w); out.Changed && fault != 0 {
			// No disk can take the grant. It is replicated like any change, and the
			// forwarder, which is not given it, asks again or undoes it.
			out.Fault = fault
		}
		if !out.Changed || r.replicateNew(p, roster.Hash(op.Spec.Seed, op.Key), op, &w, now, &out) {
			r.Links.Find(t.Forwarder).SendResponse(t.Call, &out)
		}
	})
	r.schedule(p)
}

// DropWaiters forgets the waiters of a forwarder that cannot be answered. If it
// comes back, it brings them again.
func (r *Replica) DropWaiters(forwarder roster.ID) {
	for _, p := range r.waiting.list(nil) {
		p.mu.Lock()
		r.dropWaiters(p, func(t waitq.Ticket) bool { return t.Forwarder == forwarder })
		p.mu.Unlock()
	}
}

func (r *Replica) dropWaiters(p *partition, match func(waitq.Ticket) bool) {
	p.queues.Drop(match)
	r.schedule(p)
}
