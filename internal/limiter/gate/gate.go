// Package gate bounds the work that is under way at once, so that a process
// past its capacity still finishes work at its peak rate.
//
// Go's scheduler is fair, which is wrong under overload: with a thousand batches
// runnable every one of them is late, and a heartbeat waits behind them all. A
// gate lets a few run and parks the rest, for a bounded time.
package gate

import (
	"container/list"
	"context"
	"runtime"
	"sync"
	"time"
)

// standing is the age at which a queue is no longer a burst. From then on the
// newest go first: their callers are still there, and the oldest would be late anyway.
const standing = 100 * time.Millisecond

// speedSpan is about how far back the speed of a queue is measured.
const speedSpan = 2 * time.Second

// yieldsPerLimit is how often Run yields, for each limit's worth of work.
const yieldsPerLimit = 16

// yieldWait bounds the wait for a turn to yield. Those turns come slowly while other work fills the scheduler's queue.
const yieldWait = 2 * standing

// Gate is a weighted semaphore with a queue that times out. The zero Gate
// admits one caller at a time.
type Gate struct {
	mu          sync.Mutex
	limit, used int
	queue       list.List // of *waiter, oldest first
	queued      int       // the weight in queue
	unyielded   int       // the weight that has run since Run last yielded
	refusals    int64
	yielder     chan struct{} // It is full while a caller of Run yields. The first Run makes it.

	// The queue's speed: this weight has got in from it since then.
	moved int
	since time.Time
	stood time.Time // when the queue had last gone for longer than standing without emptying, or would have
}

type waiter struct {
	weight   int
	since    time.Time
	admitted chan struct{}
}

// Patience returns how long a call may be kept waiting: no longer than most,
// and no more than half of the time that its caller has left.
func Patience(ctx context.Context, most time.Duration) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return min(most, time.Until(deadline)/2)
	}
	return most
}

// Enter takes weight units, and waits for them no longer than Patience. If it
// returns true, Leave must follow. A weight over the limit enters alone.
func (g *Gate) Enter(ctx context.Context, weight int, most time.Duration) bool {
	g.mu.Lock()
	if g.queue.Len() == 0 && g.fits(weight) {
		g.used += weight
		g.mu.Unlock()
		return true
	}
	w := &waiter{weight: weight, since: time.Now(), admitted: make(chan struct{})}
	if g.queue.Len() == 0 {
		g.moved, g.since = 0, w.since
	}
	place := g.queue.PushBack(w)
	g.queued += weight
	g.admit()
	g.mu.Unlock()

	timeout := time.NewTimer(Patience(ctx, most))
	defer timeout.Stop()
	select {
	case <-w.admitted:
		return true
	case <-timeout.C:
	case <-ctx.Done():
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	select {
	case <-w.admitted:
		return true
	default:
	}
	g.queue.Remove(place)
	g.queued -= weight
	g.refusals++
	g.admit() // It may have stood in the way of lighter ones.
	return false
}

// Run is Enter for work that keeps a processor busy and may never block. Such work
// would leave before the next came, so the queue would form in Go's scheduler, where
// nothing overtakes. Yielding lets all that is ready to run reach the gate. It wakes
// a thread, so light work yields only now and then.
func (g *Gate) Run(ctx context.Context, weight int, most time.Duration) bool {
	due := time.Now().Add(Patience(ctx, most))
	if !g.Enter(ctx, weight, most) {
		return false
	}
	g.mu.Lock()
	g.unyielded += weight
	yield := g.unyielded >= g.limit/yieldsPerLimit
	if yield {
		g.unyielded = 0
	}
	if g.yielder == nil {
		g.yielder = make(chan struct{}, 1)
	}
	g.mu.Unlock()
	if yield {
		g.yield(min(time.Until(due), yieldWait))
	}
	return true
}

// yield goes to the back of the scheduler's queue, one caller at a time. If all that have got in stood there,
// a connection's reader and writer would wait for a round of them at each step, and every answer would be late.
// A caller whose turn has not come within wait goes without one.
func (g *Gate) yield(wait time.Duration) {
	timeout := time.NewTimer(wait)
	defer timeout.Stop()
	select {
	case g.yielder <- struct{}{}:
		defer func() { <-g.yielder }()
	case <-timeout.C:
	}
	runtime.Gosched()
}

// Crowded reports whether the queue has more than will get in within wait, at the speed that
// it has lately moved. For a greedy caller it is enough that a queue has lately stood.
// That counts as a refusal. It lets a caller be turned away before anything is spent on it.
func (g *Gate) Crowded(wait time.Duration, greedy bool) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if greedy && time.Since(g.stood) < speedSpan {
		g.stood = time.Now() // It is these refusals that keep the queue short.
	} else if !g.longerThan(wait) {
		return false
	}
	g.refusals++
	return true
}

func (g *Gate) longerThan(wait time.Duration) bool {
	if g.queued <= g.limit {
		return false
	}
	age := time.Since(g.since)
	if age > speedSpan {
		g.moved, g.since, age = g.moved/2, g.since.Add(age/2), age/2
	}
	return age > standing && float64(g.queued)*age.Seconds() > float64(g.moved)*wait.Seconds()
}

// Leave gives back what Enter took.
func (g *Gate) Leave(weight int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.used -= weight
	g.admit()
}

// SetLimit sets the weight that may be inside at once.
func (g *Gate) SetLimit(limit int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.limit = limit
	g.admit()
}

// Usage returns the weight that is inside, and how many callers have been turned away.
func (g *Gate) Usage() (used, refusals int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return int64(g.used), g.refusals
}

func (g *Gate) fits(weight int) bool { return g.used == 0 || g.used+weight <= g.limit }

func (g *Gate) admit() {
	if g.queue.Len() > 0 && time.Since(g.since) > standing {
		g.stood = time.Now()
	}
	for g.queue.Len() > 0 {
		next := g.queue.Front()
		if time.Since(next.Value.(*waiter).since) > standing {
			next = g.queue.Back()
		}
		w := next.Value.(*waiter)
		if !g.fits(w.weight) {
			return
		}
		g.used, g.queued, g.moved = g.used+w.weight, g.queued-w.weight, g.moved+w.weight
		g.queue.Remove(next)
		close(w.admitted)
	}
}
