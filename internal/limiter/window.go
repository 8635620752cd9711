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
)

var errOverloaded = fmt.Errorf("%w: overloaded: there is more to check than the cluster answers in time", bucket.ErrUnavailable)

// window bounds the checks of batches in flight. As TCP's does, it halves when
// answers come late or a node sheds checks, and grows otherwise, so many clients share a busy node.
type window struct {
	gate gate.Gate

	mu     sync.Mutex
	size   int
	halved clock.Instant
	shed   int64 // Forwarder.ShedByOwners, when a batch last left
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
		w.resize(c.widestWindow())
	}
	w.mu.Unlock()
	return w.gate.Enter(ctx, weight, c.Forwarder.Patience()/2)
}

func (w *window) leave(c *Caller, weight int, entered clock.Instant) {
	now, patience := c.Clock.Now(), c.Forwarder.Patience()
	w.mu.Lock()
	shed := c.Forwarder.ShedByOwners()
	refused := shed != w.shed
	if w.shed = shed; !refused && now.Sub(entered) < patience/4 {
		w.resize(min(w.size+weight/8+1, c.widestWindow()))
	} else if entered > w.halved { // Those that entered before were late for the same reason.
		w.halved = now
		w.resize(max(w.size/2, leastWindow))
	}
	w.mu.Unlock()
	if refused { // Its place stays taken for a while, or the next batch would only be refused too.
		time.AfterFunc(patience/2+rand.N(patience), func() { w.gate.Leave(weight) })
	} else {
		w.gate.Leave(weight)
	}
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
