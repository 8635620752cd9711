// Package limiter implements bucket.Limiter, once, for a node and a client: it
// resolves each request's rule, blocks the calling goroutine on the forwarder,
// and turns the outcome into a Decision.
package limiter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/forward"
	"github.com/rlnode/rlnode/internal/core/policy"
	"github.com/rlnode/rlnode/internal/core/roster"
	"github.com/rlnode/rlnode/internal/core/shutdown"
	"github.com/rlnode/rlnode/internal/limiter/stats"
)

// Caller is safe for concurrent use. Set its fields before the first call.
type Caller struct {
	Clock     *clock.Clock
	Policy    *policy.Policy
	Forwarder *forward.Forwarder
	Stats     *stats.Stats
	Observer  bucket.Observer // may be nil
	Refusals  *stats.Refusals // may be nil
	// Publish sends a throttle to every member.
	Publish func(ctx context.Context, delta []byte) error
	// NoDisk makes a durable rule an error: this node could not keep it.
	NoDisk bool

	closed   atomic.Bool
	spare    sync.Pool // of *call
	batches  sync.Pool // of *batch
	batchers [2]batcher
	window   window
}

var _ bucket.Limiter = (*Caller)(nil)

// Refuse fails all later calls.
func (c *Caller) Refuse() { c.closed.Store(true) }

// Stopping returns c's part in the steps of package shutdown.
func (c *Caller) Stopping() shutdown.Caller {
	return shutdown.Caller{Forwarder: c.Forwarder, Flush: c.flushBatchers, Refuse: c.Refuse}
}

// Follow takes the steps in turn. Once ctx has ended it waits for none, and
// returns the cause if that has cut a vital one short.
func (c *Caller) Follow(ctx context.Context, steps []shutdown.Step) (err error) {
	for _, step := range steps {
		done := step.Begin(c.Clock.Now())
		over := func() bool { return done(c.Clock.Now()) }
		if step.Limit == 0 {
			err = cmp.Or(err, clock.Until(ctx, over))
			continue
		}
		limited, cancel := context.WithTimeout(ctx, step.Limit)
		_ = clock.Until(limited, over) // What is still under way fails when the caller closes.
		cancel()
	}
	return err
}

// Close fails the calls under way, and all later ones.
func (c *Caller) Close() {
	c.Refuse()
	c.Forwarder.Close(c.Clock.Now())
	c.flushBatchers()
}

// usable says why no call can be made, if none can.
func (c *Caller) usable(ctx context.Context) error {
	if c.closed.Load() {
		return fmt.Errorf("%w: closed", bucket.ErrUnavailable)
	}
	return ctx.Err()
}

// resolve fills in the op that req asks for, and returns its key's hash.
func (c *Caller) resolve(req *bucket.Request, kind buckets.Kind, op *buckets.Op) (hash uint64, err error) {
	var at policy.Target
	if kind == buckets.Peek {
		at, err = c.Policy.Locate(req)
	} else {
		at.Spec, at.Key, err = c.Policy.Resolve(req)
	}
	if err != nil {
		return 0, c.unresolved(req.Limit, err)
	}
	spec, key := at.Spec, at.Key
	if spec.Rule.Durable && c.NoDisk {
		return 0, errNoDisk(spec.Name)
	}
	op.Kind, op.Spec, op.Key, op.Cost = kind, spec, key, max(req.Cost, 1)
	op.Class, op.Priority = req.Class, req.Priority
	return roster.Hash(spec.Seed, key), nil
}

// Check implements bucket.Limiter.
//
// A caller's stack is cold by the time that its answer comes, so this path
// keeps its frames small, and passes the Decision by pointer.
func (c *Caller) Check(ctx context.Context, reqs ...bucket.Request) (d bucket.Decision, err error) {
	if len(reqs) != 1 || c.Observer != nil || reqs[0].ID != "" {
		err = c.check(ctx, reqs, false, &d)
		return d, err
	}
	k, now, err := c.begin(ctx, &reqs[0], &d)
	if k != nil {
		err = c.finish(ctx, k, now, &d)
		c.release(k)
	}
	return d, err
}

// begin answers a lone check if it can, and otherwise returns its call.
func (c *Caller) begin(ctx context.Context, req *bucket.Request, d *bucket.Decision) (*call, clock.Instant, error) {
	if err := c.usable(ctx); err != nil {
		return nil, 0, fail(d, err)
	}
	now := c.Clock.Now() // This comes first, because reading the clock waits for every memory read before it.
	var op buckets.Op
	hash, err := c.resolve(req, buckets.Take, &op)
	if err != nil {
		return nil, 0, err
	}
	if done, err := c.checkHere(hash, &op, now, d); done {
		return nil, 0, err
	}
	k := c.newCall()
	k.add(&op, hash, req.Tier)
	return k, now, nil
}

// finish runs a check, and overwrites d with its outcome.
func (c *Caller) finish(ctx context.Context, k *call, now clock.Instant, d *bucket.Decision) error {
	if err := c.run(ctx, k, now); err != nil {
		return fail(d, err)
	}
	return c.verdict(&k.tx, d)
}

// checkHere answers a lone check that needs no other process and no waiting,
// and reports whether it did.
func (c *Caller) checkHere(hash uint64, op *buckets.Op, now clock.Instant, d *bucket.Decision) (bool, error) {
	var res buckets.Result
	answered, counted := c.Forwarder.TryCheck(hash, op, now, &res)
	if !answered {
		return false, nil
	}
	if describe(op.Spec, &res, d); counted {
		return true, nil
	}
	c.count(op, d)
	return true, undecided(d)
}

// Wait implements bucket.Limiter.
func (c *Caller) Wait(ctx context.Context, reqs ...bucket.Request) (d bucket.Decision, err error) {
	err = c.check(ctx, reqs, true, &d)
	return d, err
}

// check is Check or Wait, for any number of requests.
func (c *Caller) check(ctx context.Context, reqs []bucket.Request, wait bool, d *bucket.Decision) (err error) {
	if c.Observer != nil {
		call := "Check"
		if wait {
			call = "Wait"
		}
		end := c.Observer(ctx, call)
		defer func() { end(*d, err) }()
	}
	k := c.newCall()
	defer c.release(k)
	if err := c.addAll(ctx, k, reqs, buckets.Take); err != nil {
		return fail(d, err)
	}
	if wait {
		return c.wait(ctx, k, d)
	}
	return c.finish(ctx, k, c.Clock.Now(), d)
}

// CheckEach implements bucket.Limiter.
func (c *Caller) CheckEach(ctx context.Context, reqs []bucket.Request) (_ []bucket.Decision, err error) {
	var all bucket.Decision
	if c.Observer != nil {
		end := c.Observer(ctx, "Check")
		defer func() { end(all, err) }()
	}
	k := c.newCall()
	defer c.release(k)
	if err := c.addAll(ctx, k, reqs, buckets.Take); err != nil {
		return nil, err
	}
	k.tx.Each = true
	if err := c.finish(ctx, k, c.Clock.Now(), &all); err != nil {
		return nil, err
	}
	each := make([]bucket.Decision, len(reqs))
	for i, at := range k.indexOf {
		l := &k.tx.Requests[at]
		// An outage that finish has not reported is beside a refusal, which stands.
		if _, err := decisionOf(l, &each[i]); err != nil && !errors.Is(err, bucket.ErrUnavailable) {
			return nil, err
		}
		each[i].Permit, each[i].PermitFor = all.Permit, all.PermitFor
		if !all.Allowed && l.Out.Status == buckets.Granted && !each[i].Repeated { // The refusal of another limit gave this cost back.
			each[i].Remaining = min(each[i].Remaining+l.Op.Cost, each[i].Capacity)
		}
	}
	return each, nil
}
