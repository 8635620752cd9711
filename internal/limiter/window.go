package limiter

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/limiter/gate"
)

// This file keeps a process from asking more than can be answered in time. A
// check that times out has cost as much as one that is decided, and must be undone too.

const (
	// maxCalls is the calls in flight past which a check is refused at once.
	maxCalls = 1 << 16

	// These bound the window on a local network. A node's upper bound is for each
	// of its cores. A client's is twice that in all, which fits the queue of one stream.
	leastWindow, windowPerCore = 2048, 8192
	// keyUnit is how many bytes of keys weigh as much as a check.
	keyUnit = 64

	// A batch that was abandoned keeps its place for this long at most, since an owner may be out of reach.
	undoLookEvery, undoLooks = 50 * time.Millisecond, 40
)

var errOverloaded = fmt.Errorf("%w: overloaded: there is more to check than the cluster answers in time", bucket.ErrUnavailable)

// window bounds the checks of batches in flight. As TCP's does, it starts small, grows while
// it is in use, and halves when answers come late or a node sheds checks. So many clients share
// a busy node, and a spike in all of them at once is not sent whole.
type window struct {
	gate gate.Gate

	mu     sync.Mutex
	size   int
	halved clock.Instant // Until it first is, it doubles in each round trip.
	shed   int64         // Forwarder.ShedByOwners, when a batch last left
}

func weightOf(reqs []bucket.Request) int {
	bytes := 0
	for i := range reqs {
		bytes += len(reqs[i].Key)
	}
	return len(reqs) + bytes/keyUnit
}

// enter waits for room, and reports whether it got it. If so, leave must follow.
func (w *window) enter(ctx context.Context, c *Caller, weight int) bool {
	w.mu.Lock()
	if w.size == 0 {
		w.resize(Stretch(leastWindow, c.Forwarder.Links.RoundTrip()))
	}
	w.mu.Unlock()
	return w.gate.Enter(ctx, weight, c.Forwarder.Patience()/2)
}

func (w *window) leave(ctx context.Context, c *Caller, weight int, entered clock.Instant) {
	now, patience := c.Clock.Now(), c.Forwarder.Patience()
	abandoned := now.Sub(entered) >= patience || ctx.Err() != nil
	w.mu.Lock()
	shed := c.Forwarder.ShedByOwners()
	refused := shed != w.shed
	if w.shed = shed; !refused && !abandoned && now.Sub(entered) < patience/4 {
		w.grow(weight, c.widestWindow())
	} else if entered > w.halved { // Those that entered before were late for the same reason.
		w.halved = now
		w.resize(max(w.size/2, leastWindow))
	}
	w.mu.Unlock()
	switch {
	case refused: // Its place stays taken for a while, or the next batch would only be refused too.
		time.AfterFunc(patience/2+rand.N(patience), func() { w.leaveOnceUndone(c, weight, now, undoLooks) })
	case abandoned:
		w.leaveOnceUndone(c, weight, now, undoLooks)
	default:
		w.gate.Leave(weight)
	}
}

// leaveOnceUndone frees a batch's place when its checks have been undone. A batch that was
// sent behind that work would time out as well, and so would every one after it.
func (w *window) leaveOnceUndone(c *Caller, weight int, ended clock.Instant, looks int) {
	if looks == 0 || !c.Forwarder.Pending(ended) {
		w.gate.Leave(weight)
		return
	}
	time.AfterFunc(undoLookEvery, func() { w.leaveOnceUndone(c, weight, ended, looks-1) })
}

func (w *window) grow(weight, widest int) {
	if w.size == widest {
		return
	}
	if used, _ := w.gate.Usage(); 2*int(used) < w.size {
		weight = 0 // Nothing shows that more would be answered in time.
	} else if w.halved != 0 {
		weight = weight/8 + 1
	}
	w.resize(min(w.size+weight, widest))
}

func (w *window) resize(size int) {
	if size != w.size {
		w.size = size
		w.gate.SetLimit(size)
	}
}

func (c *Caller) widestWindow() int {
	cores := 2
	if c.Forwarder.Local != nil {
		cores = max(cores, runtime.GOMAXPROCS(0))
	}
	return Stretch(cores*windowPerCore, c.Forwarder.Links.RoundTrip())
}

// Stretch widens a bound on checks in flight for members that are far apart,
// where a check spends most of its time on the wire.
func Stretch(checks int, roundTrip time.Duration) int {
	return checks * int(1+roundTrip/(25*time.Millisecond))
}

// anyFallback reports whether one of reqs has an answer of its own for an outage.
func (c *Caller) anyFallback(reqs []bucket.Request) bool {
	for i := range reqs {
		if spec, _, err := c.Policy.Resolve(&reqs[i]); err == nil {
			if r := &spec.Rule; r.Shadow || r.Algorithm == bucket.Unlimited || r.OnUnavailable != bucket.FallbackDeny {
				return true
			}
		}
	}
	return false
}
