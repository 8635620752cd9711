package limiter

import (
	"context"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/core/roster"
)

// single runs one op that is not a check.
func (c *Caller) single(ctx context.Context, kind buckets.Kind, req bucket.Request) (d bucket.Decision, err error) {
	k := c.newCall()
	defer c.release(k)
	if err := c.addAll(ctx, k, []bucket.Request{req}, kind); err != nil {
		return failed(err), err
	}
	l := &k.tx.Requests[0]
	if err := c.run(ctx, k, c.Clock.Now()); err != nil {
		return failed(err), err
	}
	switch _, err = decisionOf(l, &d); {
	case err != nil || d.Repeated:
	case kind == buckets.Peek:
		d.Used = l.Out.Held
	case kind == buckets.Charge:
		c.Stats.Limit(l.Op.Spec).CountCost(l.Op.Key, l.Op.Cost)
	case kind == buckets.Refund:
		c.Stats.Limit(l.Op.Spec).CountCost(l.Op.Key, -l.Out.Held)
	}
	return d, err
}

// onKey runs an op that acts on req's key whatever its rule. The Decision is that of req's own.
func (c *Caller) onKey(ctx context.Context, kind buckets.Kind, req *bucket.Request, pause time.Duration) (d bucket.Decision, err error) {
	if err := c.usable(ctx); err != nil {
		return failed(err), err
	}
	targets, err := c.Policy.LocateEverywhere(req)
	if err != nil {
		return d, c.unresolved(req.Limit, err)
	}
	k := c.newCall()
	defer c.release(k)
	for _, at := range targets {
		if at.Spec.Rule.Durable && c.NoDisk {
			return d, errNoDisk(at.Spec.Name)
		}
		k.add(&buckets.Op{Kind: kind, Spec: at.Spec, Key: at.Key, Cost: 1, For: pause}, roster.Hash(at.Spec.Seed, at.Key), at.Tier)
	}
	if err := c.run(ctx, k, c.Clock.Now()); err != nil {
		return failed(err), err
	}
	for i := len(targets) - 1; i >= 0; i-- {
		// A shadow rule hides no failure here: the key's other rules may be real.
		if l := &k.tx.Requests[i]; l.Out.Reason == bucket.OutOfMemory {
			d = bucket.Decision{Reason: bucket.OutOfMemory, Limit: l.Op.Spec.Name}
			return d, undecided(&d)
		} else if _, err := decisionOf(l, &d); err != nil {
			return d, err
		}
	}
	if kind == buckets.Pause {
		c.Stats.Limit(targets[0].Spec).Pauses.Add(1)
	}
	return d, nil
}

// Peek implements bucket.Limiter.
func (c *Caller) Peek(ctx context.Context, req bucket.Request) (bucket.Decision, error) {
	return c.single(ctx, buckets.Peek, req)
}

// Charge implements bucket.Limiter.
func (c *Caller) Charge(ctx context.Context, req bucket.Request) (bucket.Decision, error) {
	if req.Cost == 0 {
		return bucket.Decision{}, errNoCost("charge")
	}
	return c.single(ctx, buckets.Charge, req)
}

// Refund implements bucket.Limiter.
func (c *Caller) Refund(ctx context.Context, req bucket.Request) (bucket.Decision, error) {
	if req.Cost == 0 {
		return bucket.Decision{}, errNoCost("refund")
	}
	return c.single(ctx, buckets.Refund, req)
}

// errNoCost refuses a cost that may be a computed 0 or a field left unset.
// Either guess would be a silent error in somebody's bill.
func errNoCost(verb string) error {
	return bucket.Invalid("cost", "is 0 or unset; write a cost of 1 to %s one unit, and skip the call when there is nothing to %[1]s", verb)
}

// Reset implements bucket.Limiter.
func (c *Caller) Reset(ctx context.Context, req bucket.Request) (bucket.Decision, error) {
	return c.onKey(ctx, buckets.Reset, &req, 0)
}

// Pause implements bucket.Limiter.
func (c *Caller) Pause(ctx context.Context, req bucket.Request, d time.Duration) (bucket.Decision, error) {
	if d <= 0 || d > bucket.MaxPause {
		return bucket.Decision{}, bucket.Invalid("for", "a pause lasts more than zero and at most ten years, not %s", d)
	}
	return c.onKey(ctx, buckets.Pause, &req, d)
}

// Unpause ends the key's pause or ban, and leaves what it has spent.
func (c *Caller) Unpause(ctx context.Context, req bucket.Request) (bucket.Decision, error) {
	return c.onKey(ctx, buckets.Unpause, &req, 0)
}

// Throttle implements bucket.Limiter.
func (c *Caller) Throttle(ctx context.Context, req bucket.Request, factor float64, d time.Duration) error {
	if err := c.usable(ctx); err != nil {
		return err
	}
	if err := c.mayThrottle(req.Limit); err != nil {
		return err
	}
	delta, err := c.Policy.Throttle(&req, ops.SetterIn(ctx), factor, d, c.Clock.Now())
	if err != nil {
		return err
	}
	return c.Publish(ctx, delta)
}
