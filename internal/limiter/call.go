package limiter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/forward"
)

// call is a transaction and the means to wait for it. Calls are reused.
type call struct {
	tx      forward.Transaction
	done    chan struct{}
	one     [1]forward.Request // Most calls have one request, which is then beside tx in memory.
	indexOf []int              // For each of the caller's requests, this is its index in tx.

	reservation buckets.Reservation // If it is set, the check reserves.
}

func (c *Caller) newCall() *call {
	if k, ok := c.spare.Get().(*call); ok {
		return k
	}
	k := &call{done: make(chan struct{}, 1)}
	k.tx.Requests = k.one[:0]
	k.tx.Done = func(*forward.Transaction) { k.done <- struct{}{} }
	return k
}

func (c *Caller) release(k *call) {
	k.tx.Requests, k.indexOf = k.tx.Requests[:0], k.indexOf[:0]
	k.tx.Wait, k.tx.Each, k.tx.Deadline, k.tx.Book = false, false, 0, 0
	k.reservation = buckets.Reservation{}
	c.spare.Put(k)
}

func (k *call) add(op *buckets.Op, hash uint64, tier string) {
	n := len(k.tx.Requests)
	k.tx.Requests = slices.Grow(k.tx.Requests, 1)[:n+1]
	l := &k.tx.Requests[n] // The forwarder resets the other fields.
	l.Op, l.Hash, l.Tier = *op, hash, tier
}

// addAll gives k a request for each bucket that reqs name. Those for the same
// bucket become one, of their summed cost.
func (c *Caller) addAll(ctx context.Context, k *call, reqs []bucket.Request, kind buckets.Kind) error {
	if len(reqs) == 0 || len(reqs) > bucket.MaxGroup {
		return bucket.Invalid("all", "%d limits in one call; it takes 1 to %d", len(reqs), bucket.MaxGroup)
	}
	if err := c.usable(ctx); err != nil {
		return err
	}
next:
	for i := range reqs {
		op := buckets.Op{Reservation: k.reservation, Booking: buckets.Booking{Within: k.tx.Book}}
		hash, err := c.resolve(&reqs[i], kind, &op)
		if err != nil {
			return err
		}
		if fair := reqs[i].FairKey; len(fair) > bucket.MaxKeyBytes {
			return reqs[i].Validate()
		} else if fair != "" {
			op.Fair = xxhash.Sum64String(fair)
		}
		for at := range k.tx.Requests {
			twin := &k.tx.Requests[at].Op
			if k.tx.Requests[at].Hash != hash || twin.Key != op.Key || twin.Spec.Name != op.Spec.Name ||
				!c.Forwarder.Registry.CountTogether(twin.Spec, op.Spec) {
				continue
			}
			if !twin.Spec.Rule.Equal(&op.Spec.Rule) {
				return bucket.Invalid("limit", "%q is named twice for one key with different rules; give each rule its own name",
					strings.Clone(op.Spec.Name))
			}
			if twin.Cost += op.Cost; twin.Cost > bucket.MaxCost {
				return bucket.Invalid("cost", "the costs for one key add up to more than %d", int64(bucket.MaxCost))
			}
			k.indexOf = append(k.indexOf, at)
			continue next
		}
		k.indexOf = append(k.indexOf, len(k.tx.Requests))
		k.add(&op, hash, reqs[i].Tier)
	}
	return identify(k.tx.Requests, reqs)
}

// run starts k's transaction, and returns when it is done or ctx is.
func (c *Caller) run(ctx context.Context, k *call, now clock.Instant) error {
	gather := c.batcherOf(&k.tx)
	if k.tx.Wait { // A waiter stays in flight for long, and would make every batch wait for it.
		c.Forwarder.Start(now, &k.tx)
	} else {
		gather.enter(c, now, &k.tx)
		defer gather.leave(c)
	}
	cancelled := ctx.Done()
	if cancelled == nil {
		<-k.done
		return nil
	}
	select {
	case <-k.done:
	case <-cancelled:
		if !k.tx.Wait {
			gather.flush(c) // Only the forwarder can cancel a call, so it must have this one first.
		}
		if c.Forwarder.Cancel(&k.tx, c.Clock.Now()) {
			return unanswered(ctx)
		}
		<-k.done
	}
	return nil
}

// unanswered is the error of a call whose context ended first.
func unanswered(ctx context.Context) error {
	if err := ctx.Err(); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return fmt.Errorf("%w: %w", bucket.ErrUnavailable, context.DeadlineExceeded)
}
