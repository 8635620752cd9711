package limiter

import (
	"context"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/forward"
)

// A permit is spelled as its holder, then the number of its hold under each
// concurrency limit of the check, in base 36 and joined by dashes. A repeat of a request
// ID may have holds of several holders; each of the others comes before its number, with a dot.

func holdsPermit(l *forward.Request) bool {
	return l.Op.Spec.Rule.Algorithm == bucket.Permits && l.Out.Fault == 0 && l.Out.Status == buckets.Granted
}

// permitOf returns the permit that a transaction was given or renewed, if any, and
// how long it is sure to last: a holder times its hold from when it asked.
func (c *Caller) permitOf(tx *forward.Transaction) (string, time.Duration) {
	var text []byte
	var holder uint64
	until := clock.Instant(math.MaxInt64)
	for i := range tx.Requests {
		l := &tx.Requests[i]
		if !holdsPermit(l) {
			continue
		}
		if text == nil {
			holder = l.Op.Hold.Holder
			text = strconv.AppendUint(nil, holder, 36)
		}
		if text = append(text, '-'); l.Op.Hold.Holder != holder {
			text = append(strconv.AppendUint(text, l.Op.Hold.Holder, 36), '.')
		}
		text = strconv.AppendUint(text, l.Op.Hold.Seq, 36)
		until = min(until, l.Asked.Add(l.Out.Valid))
	}
	if text == nil {
		return "", 0
	}
	return string(text), max(until.Sub(c.Clock.Now()), 0)
}

func parsePermit(permit string) ([]buckets.HoldID, error) {
	parts := strings.SplitN(permit, "-", bucket.MaxGroup+1)
	holder, err := strconv.ParseUint(parts[0], 36, 64)
	holds := make([]buckets.HoldID, len(parts)-1)
	for i := 0; i < len(holds) && err == nil; i++ {
		number := parts[i+1]
		holds[i].Holder = holder
		if other, rest, ok := strings.Cut(number, "."); ok {
			holds[i].Holder, err = strconv.ParseUint(other, 36, 64)
			number = rest
		}
		if err == nil {
			holds[i].Seq, err = strconv.ParseUint(number, 36, 64)
		}
	}
	if err != nil || len(holds) == 0 {
		return nil, bucket.Invalid("permit", "not one that a check returned")
	}
	return holds, nil
}

// onPermit runs kind on each of the permit's holds under each concurrency
// limit in reqs, and returns the number of holds. Which hold belongs to which
// limit need not be known, since an unknown hold changes nothing.
func (c *Caller) onPermit(ctx context.Context, k *call, kind buckets.Kind, permit string, reqs []bucket.Request) (int, error) {
	holds, err := parsePermit(permit)
	if err != nil {
		return 0, err
	}
	limits := c.newCall()
	defer c.release(limits)
	if err := c.addAll(ctx, limits, reqs, kind); err != nil {
		return 0, err
	}
	for i := range limits.tx.Requests {
		if l := &limits.tx.Requests[i]; l.Op.Spec.Rule.Algorithm == bucket.Permits {
			for _, l.Op.Hold = range holds {
				k.add(&l.Op, l.Hash, l.Tier)
			}
		}
	}
	if len(k.tx.Requests) == 0 {
		return 0, bucket.Invalid("limit", "only a concurrency limit has permits")
	}
	return len(holds), c.run(ctx, k, c.Clock.Now())
}

// Renew implements bucket.Limiter.
func (c *Caller) Renew(ctx context.Context, permit string, reqs ...bucket.Request) (bucket.Decision, error) {
	k := c.newCall()
	defer c.release(k)
	holds, err := c.onPermit(ctx, k, buckets.Renew, permit, reqs)
	if err != nil {
		return failed(err), err
	}
	d, err := c.renewed(&k.tx, holds)
	if err == nil {
		d.Permit = permit
	}
	return d, err
}

// renewed sums up a transaction that tried the same number of holds on each limit.
func (c *Caller) renewed(tx *forward.Transaction, holds int) (d bucket.Decision, _ error) {
	for start := 0; start < len(tx.Requests); start += holds {
		var failure error
		kept := false
		for i := start; i < start+holds && !kept; i++ {
			l := &tx.Requests[i]
			_, err := decisionOf(l, &d)
			if kept = err == nil && (d.Allowed || l.Degraded); !kept && failure == nil {
				failure = err
			}
		}
		switch {
		case kept:
		case failure != nil:
			return failed(failure), failure
		default:
			return bucket.Decision{Limit: d.Limit}, bucket.ErrPermitLost
		}
	}
	d.Allowed, d.Reason, d.RetryAfter = true, 0, 0
	if _, d.PermitFor = c.permitOf(tx); d.PermitFor == 0 && (d.Degraded || d.Shadowed) {
		d.PermitFor = d.Period
	}
	return d, nil
}

// Release implements bucket.Limiter.
func (c *Caller) Release(ctx context.Context, permit string, reqs ...bucket.Request) error {
	k := c.newCall()
	defer c.release(k)
	if _, err := c.onPermit(ctx, k, buckets.Settle, permit, reqs); err != nil {
		return err
	}
	var d bucket.Decision
	for i := range k.tx.Requests {
		if _, err := decisionOf(&k.tx.Requests[i], &d); err != nil {
			return err
		}
	}
	return nil
}
