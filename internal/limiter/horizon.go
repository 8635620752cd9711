package limiter

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/forward"
	"github.com/rlnode/rlnode/internal/core/ops"
)

// This file tells the cluster of the horizons that calls need; see [buckets.HorizonGroups].

// maxExtensions bounds what a process remembers. Forgetting costs only a repeated change.
const maxExtensions = 4096

// Extension asks for a horizon to be at least Span from now, on behalf of a call of Op.
type Extension struct {
	Op    ops.Op
	Limit string
	Group uint8
	Span  time.Duration
}

type horizonID struct {
	limit string
	group uint8
}

// extending is the latest Extension of one horizon that this process has asked for.
type extending struct {
	until clock.Instant
	done  chan struct{}
	err   error // It is set before done is closed.
}

type horizons struct {
	mu    sync.Mutex
	asked map[horizonID]*extending
}

// extendHorizons begins to extend those that the outcome of tx has passed, and returns what tx rests on.
// A call that has had its effect, or has been refused, does not wait for that.
func (c *Caller) extendHorizons(tx *forward.Transaction) (needed []*extending) {
	var delay time.Duration
	if tx.Book > 0 && tx.Passed() {
		delay = tx.Delay(c.Clock.Now())
	}
	for i := range tx.Requests {
		l := &tx.Requests[i]
		if l.Out.Fault != 0 || l.Degraded {
			continue
		}
		if span := l.Op.Horizon(&l.Out.Result, delay); span > 0 {
			needed = append(needed, c.extend(Extension{ops.ByKind(l.Op.Kind), l.Op.Spec.Name, buckets.HorizonGroup(l.Op.Key), span}, c.Clock.Now()))
		}
	}
	return needed
}

func (c *Caller) extend(x Extension, now clock.Instant) *extending {
	h, id := &c.horizons, horizonID{x.Limit, x.Group}
	h.mu.Lock()
	defer h.mu.Unlock()
	if e := h.asked[id]; e != nil && e.until >= now.Add(x.Span) {
		return e
	}
	if h.asked == nil || len(h.asked) >= maxExtensions {
		h.asked = map[horizonID]*extending{}
	}
	x.Limit, x.Span = strings.Clone(x.Limit), buckets.WithSlack(x.Span)
	e := &extending{until: now.Add(x.Span), done: make(chan struct{})}
	id.limit = x.Limit
	h.asked[id] = e
	go func() {
		defer close(e.done)
		if e.err = c.Extend(x); e.err != nil {
			h.mu.Lock()
			defer h.mu.Unlock()
			if h.asked[id] == e {
				delete(h.asked, id)
			}
		}
	}()
	return e
}

// awaitHorizons returns once a quorum has the horizons that the outcome of tx needs.
func (c *Caller) awaitHorizons(ctx context.Context, tx *forward.Transaction) error {
	for _, e := range c.extendHorizons(tx) {
		select {
		case <-e.done:
			if e.err != nil {
				return e.err
			}
		case <-ctx.Done():
			return unanswered(ctx)
		}
	}
	return nil
}
