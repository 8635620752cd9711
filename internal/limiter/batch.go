package limiter

import (
	"context"
	"slices"
	"sync"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/forward"
)

// batch is the transactions of one Batch, which share one wait. Batches are reused.
type batch struct {
	requests []forward.Request
	txs      []forward.Transaction
	started  []*forward.Transaction
	result   []int // For each started transaction, this is the index of its result.
	pending  int   // The forwarder's lock guards it.
	shed     bool  // There was no room for it, so only what needs no other process answers.
	done     chan struct{}
	finish   func(*forward.Transaction)

	wave, held []int          // These are the indexes of the checks under way, and of those still to start.
	runs       map[uint64]run // They are found by the key's hash. Two keys with one hash only take more waves.
}

func newBatch(spare *sync.Pool, size int) *batch {
	b, ok := spare.Get().(*batch)
	if !ok {
		b = &batch{done: make(chan struct{}, 1), runs: map[uint64]run{}}
		b.finish = func(*forward.Transaction) {
			if b.pending--; b.pending == 0 {
				b.done <- struct{}{}
			}
		}
	}
	b.requests, b.txs = slices.Grow(b.requests[:0], size)[:size], slices.Grow(b.txs[:0], size)[:size]
	b.held = b.held[:0]
	clear(b.runs)
	return b
}

// Batch implements bucket.Limiter.
func (c *Caller) Batch(ctx context.Context, reqs []bucket.Request) ([]bucket.Result, error) {
	if len(reqs) > bucket.MaxBatch {
		return nil, bucket.Invalid("checks", "%d in one batch; the most is %d", len(reqs), bucket.MaxBatch)
	}
	if err := c.usable(ctx); err != nil {
		return nil, err
	}
	if c.Observer != nil {
		defer c.Observer(ctx, "Batch")(bucket.Decision{}, nil)
	}
	weight := weightOf(reqs)
	admitted := c.window.enter(ctx, c, weight)
	switch {
	case admitted:
		defer c.window.leave(ctx, c, weight, c.Clock.Now())
	case ctx.Err() != nil:
		return nil, unanswered(ctx)
	case !c.anyFallback(reqs):
		return nil, errOverloaded
	}
	results := make([]bucket.Result, len(reqs))
	b := newBatch(&c.batches, len(reqs))
	b.shed = !admitted
	defer c.batches.Put(b)
	for i := range reqs {
		l := &b.requests[i]
		l.Op, l.Tier = buckets.Op{}, reqs[i].Tier
		if l.Hash, results[i].Err = c.resolve(&reqs[i], buckets.Take, &l.Op); results[i].Err == nil && reqs[i].ID != "" {
			results[i].Err = identify(b.requests[i:i+1], reqs[i:i+1])
		}
		if results[i].Err == nil {
			b.held = append(b.held, i)
		}
	}
	for number := 1; len(b.held) > 0; number++ {
		b.nextWave(number)
		c.runWave(ctx, b, results)
		if len(b.held) == 0 {
			break
		}
		if b.learn(results); ctx.Err() != nil {
			err := unanswered(ctx)
			for _, i := range b.held {
				results[i] = bucket.Result{Decision: failed(err), Err: err}
			}
			break
		}
	}
	return results, nil
}

// runWave decides the checks in b.wave.
func (c *Caller) runWave(ctx context.Context, b *batch, results []bucket.Result) {
	now := c.Clock.Now()
	b.started, b.result = b.started[:0], b.result[:0]
	for _, i := range b.wave {
		r, l := &results[i], &b.requests[i]
		// Once one check is with the forwarder, a later one of its key must not overtake it.
		done := false
		if len(b.started) == 0 && !l.Op.Personal() {
			done, r.Err = c.checkHere(l.Hash, &l.Op, now, &r.Decision)
		}
		if !done {
			b.txs[i].Requests, b.txs[i].Done = b.requests[i:i+1], b.finish
			b.started, b.result = append(b.started, &b.txs[i]), append(b.result, i)
		}
	}
	if b.pending = len(b.started); b.pending == 0 {
		return
	}
	c.runBatch(ctx, b, now, results)
	for at, tx := range b.started {
		if r := &results[b.result[at]]; r.Err == nil {
			r.Err = c.verdict(tx, &r.Decision)
		}
	}
	b.yesesFirst(results)
}

// runBatch starts b's transactions, and returns when they are done, or cancelled with an error in their results.
func (c *Caller) runBatch(ctx context.Context, b *batch, now clock.Instant, results []bucket.Result) {
	gather := c.batcherOf(b.started...)
	if b.shed {
		c.Forwarder.Shed(now, b.started...)
	} else {
		gather.enter(c, now, b.started...)
		defer gather.leave(c)
	}
	select {
	case <-b.done:
		return
	case <-ctx.Done():
	}
	gather.flush(c) // Only the forwarder can cancel a check, so it must have these first.
	err, now := unanswered(ctx), c.Clock.Now()
	for at, tx := range b.started {
		if c.Forwarder.Cancel(tx, now) {
			results[b.result[at]] = bucket.Result{Decision: failed(err), Err: err}
		}
	}
	select {
	case <-b.done:
	default:
	}
}
