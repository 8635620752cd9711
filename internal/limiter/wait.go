package limiter

import (
	"context"
	"errors"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/buckets"
)

// wait queues k's requests until they fit.
func (c *Caller) wait(ctx context.Context, k *call, d *bucket.Decision) error {
	tx, start := &k.tx, c.Clock.Now()
	tx.Wait = true
	if deadline, ok := ctx.Deadline(); ok {
		tx.Deadline = start.Add(min(time.Until(deadline), bucket.MaxPause))
	}
	for i := range tx.Requests {
		limit := c.Stats.Limit(tx.Requests[i].Op.Spec)
		limit.Waiting.Add(1)
		defer func() {
			limit.Waiting.Add(-1)
			limit.Waits.Add(1)
			limit.WaitNanos.Add(int64(c.Clock.Now() - start))
		}()
	}
	if err := c.run(ctx, k, start); err != nil {
		return c.gaveUp(k, err, d)
	}
	return c.verdict(tx, d)
}

// gaveUp answers a waiter whose context ended. If it was in a queue when its
// deadline passed, that is a refusal and not an outage. Its requests have all been undone,
// so a shadow limit, whose refusal reads as a yes, must not speak for it.
func (c *Caller) gaveUp(k *call, err error, d *bucket.Decision) error {
	if !errors.Is(err, context.DeadlineExceeded) {
		return fail(d, err)
	}
	for i := range k.tx.Requests {
		if l := &k.tx.Requests[i]; l.Out.Fault == 0 && l.Out.Status == buckets.Queued && !l.Op.Spec.Rule.Shadow {
			describe(l.Op.Spec, &l.Out.Result, d)
			d.RetryAfter = max(d.RetryAfter-c.Clock.Now().Sub(l.Asked), time.Millisecond)
			c.count(&l.Op, d)
			return nil
		}
	}
	return fail(d, err)
}
