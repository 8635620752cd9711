package limiter

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/forward"
)

var _ bucket.Reserver = (*Caller)(nil)

// Reserve implements bucket.Reserver. It is a check whose ops are reservations.
func (c *Caller) Reserve(ctx context.Context, terms bucket.Terms, reqs ...bucket.Request) (d bucket.Decision, err error) {
	if terms.For < 0 || terms.For > bucket.MaxReserveFor {
		return d, bucket.Invalid("for", "a reservation lasts more than zero and at most %v, not %v", bucket.MaxReserveFor, terms.For)
	}
	if c.Observer != nil {
		end := c.Observer(ctx, "Reserve")
		defer func() { end(d, err) }()
	}
	k := c.newCall()
	defer c.release(k)
	k.reservation = buckets.Reservation{For: cmp.Or(terms.For, bucket.DefaultReserveFor), Release: terms.Release}
	switch err = c.addAll(ctx, k, reqs, buckets.Take); {
	case err != nil:
		return failed(err), err
	case terms.Wait:
		err = c.wait(ctx, k, &d)
	default:
		err = c.finish(ctx, k, c.Clock.Now(), &d)
	}
	if d.Allowed {
		d.Reservation = c.tokenOf(&k.tx)
	}
	return d, err
}

// Settle implements bucket.Reserver.
func (c *Caller) Settle(ctx context.Context, reservation string, cost int64) (bucket.Decision, error) {
	return c.settle(ctx, reservation, func(ops []forward.Request) error {
		if err := validCost("cost", cost); err != nil {
			return err
		}
		var first *buckets.Op
		for i := range ops {
			switch op := &ops[i].Op; {
			case op.Kind != buckets.Reconcile:
			case first == nil:
				first = op
			case op.Cost != first.Cost && cost != 0:
				return bucket.Invalid("cost", "%q and %q had different estimates, so give each limit its own in costs", first.Spec.Name, op.Spec.Name)
			}
		}
		for i := range ops {
			ops[i].Op.Cost = cost
		}
		return nil
	})
}

// SettleEach implements bucket.Reserver.
func (c *Caller) SettleEach(ctx context.Context, reservation string, costs map[string]int64) (bucket.Decision, error) {
	return c.settle(ctx, reservation, func(ops []forward.Request) error {
		for _, limit := range slices.Sorted(maps.Keys(costs)) {
			if err := validCost("costs", costs[limit]); err != nil {
				return err
			}
			found := false
			for i := range ops {
				if op := &ops[i].Op; op.Spec.Name == limit {
					op.Cost, found = costs[limit], true
				}
			}
			if !found {
				return bucket.Invalid("costs", "the reservation is not on the limit %.64q", limit)
			}
		}
		return nil
	})
}

func validCost(field string, cost int64) error {
	if cost < 0 || cost > bucket.MaxCost {
		return bucket.Invalid(field, "must be from 0 to %d, not %d", int64(bucket.MaxCost), cost)
	}
	return nil
}

// settle settles each limit of a reservation, once price has put the real costs in place of the estimates.
// The limits do not depend on each other: after an error some may be settled, and a retry does the rest.
func (c *Caller) settle(ctx context.Context, token string, price func([]forward.Request) error) (d bucket.Decision, err error) {
	if err := c.usable(ctx); err != nil {
		return failed(err), err
	}
	k := c.newCall()
	defer c.release(k)
	if err := c.readToken(k, token, reservationToken); err != nil {
		return d, err
	}
	if err := price(k.tx.Requests); err != nil {
		return d, err
	}
	describe(k.tx.Requests[0].Op.Spec, &buckets.Result{Status: buckets.Granted}, &d)
	k.tx.Requests = slices.DeleteFunc(k.tx.Requests, func(l forward.Request) bool { return l.Op.Hold == buckets.HoldID{} })
	if len(k.tx.Requests) == 0 {
		return d, nil
	}
	if err := c.run(ctx, k, c.Clock.Now()); err != nil {
		return failed(err), err
	}
	for i := range k.tx.Requests {
		var one bucket.Decision
		l := &k.tx.Requests[i]
		if _, err := decisionOf(l, &one); err != nil {
			return one, err
		} else if l.Degraded && !l.Op.Reservation.Unrecorded {
			err = errStillHeld("permit", l)
			return failed(err), err
		}
		if l.Op.Kind == buckets.Reconcile && !one.Repeated { // The estimate was counted when it was reserved.
			c.Stats.Limit(l.Op.Spec).CountCost(l.Op.Key, l.Op.Cost-l.Out.Held)
		}
		if i == 0 || worse(&one, &d) {
			d = one
		}
	}
	d.Repeated = repeated(&k.tx)
	return d, nil
}
