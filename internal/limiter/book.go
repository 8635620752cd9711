package limiter

import (
	"context"
	"slices"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/forward"
)

var _ bucket.Booker = (*Caller)(nil)

// Book implements bucket.Booker. It is a check whose ops are bookings.
func (c *Caller) Book(ctx context.Context, within time.Duration, reqs ...bucket.Request) (b bucket.Booking, err error) {
	if within <= 0 || within > bucket.MaxBookAhead {
		return b, bucket.Invalid("book", "must be more than zero and at most %d days, not %v", bucket.MaxBookAhead/(24*time.Hour), within)
	}
	if c.Observer != nil {
		end := c.Observer(ctx, "Book")
		defer func() { end(b.Decision, err) }()
	}
	k := c.newCall()
	defer c.release(k)
	k.tx.Book = within
	if err := c.addAll(ctx, k, reqs, buckets.Take); err != nil {
		return b, fail(&b.Decision, err)
	}
	for i := range k.tx.Requests {
		switch spec := k.tx.Requests[i].Op.Spec; {
		case spec.Rule.Algorithm == bucket.Permits:
			return b, bucket.Invalid("book", "%q limits concurrency, and nobody knows when a permit will be free; wait for it instead", spec.Name)
		case len(spec.Rule.Classes) > 0 && !spec.Rule.Shadow:
			return b, bucket.Invalid("book", "%q has classes, and slots would take the shares that those are promised; wait for it instead", spec.Name)
		}
	}
	if err = c.finish(ctx, k, c.Clock.Now(), &b.Decision); !b.Allowed {
		return b, err
	}
	b.Delay, b.Token = k.tx.Delay(c.Clock.Now()), c.tokenOf(&k.tx)
	return b, err
}

// Cancel implements bucket.Booker. After an error some of a group's slots may be free, and a retry frees the rest.
func (c *Caller) Cancel(ctx context.Context, token string) (cancelled bool, err error) {
	if err := c.usable(ctx); err != nil {
		return false, err
	}
	k := c.newCall()
	defer c.release(k)
	if err := c.readToken(k, token, bookingToken); err != nil {
		return false, err
	}
	k.tx.Requests = slices.DeleteFunc(k.tx.Requests, func(l forward.Request) bool { return l.Op.Hold == buckets.HoldID{} })
	if len(k.tx.Requests) == 0 {
		return false, nil
	}
	if err := c.run(ctx, k, c.Clock.Now()); err != nil {
		return false, err
	}
	for i := range k.tx.Requests {
		l := &k.tx.Requests[i]
		if _, err := decisionOf(l, new(bucket.Decision)); err != nil {
			return false, err
		} else if l.Degraded {
			return false, errStillHeld("slot", l)
		}
		cancelled = cancelled || l.Out.Held > 0
	}
	return cancelled, nil
}
