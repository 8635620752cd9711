package server

import (
	"context"
	"errors"
	"time"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/frontend"
)

// decide carries out an operation that has a verdict, and returns its answer too.
func (o *operation) decide(ctx context.Context, a *args) (bucket.Decision, api.Decision, error) {
	if a.book != 0 {
		return o.decideBooking(ctx, a)
	}
	d, err := o.verdict(ctx, *a)
	if err != nil {
		return d, api.Decision{}, err
	}
	return d, o.describe(a, &d), nil
}

// describe gives an outcome the fields of both APIs.
func describe(d *bucket.Decision, err error) api.Decision {
	if err != nil {
		return api.Decision{Reason: reasonOf(err), Limit: d.Limit, Error: err.Error()}
	}
	return api.Decision{
		Allowed:      d.Allowed,
		Reason:       d.Reason.String(),
		Limit:        d.Limit,
		Capacity:     d.Capacity,
		Remaining:    d.Remaining,
		RetryAfterMS: ceilMillis(d.RetryAfter),
		ResetAfterMS: ceilMillis(d.ResetAfter),
		Shadow:       d.Shadow,
		Shadowed:     d.Shadowed,
		Degraded:     d.Degraded,
		Estimated:    d.Estimated,
		Permit:       d.Permit,
		PermitForMS:  d.PermitFor.Milliseconds(),
		Reservation:  d.Reservation,
		Repeated:     d.Repeated,
	}
}

// describe is the answer of o, which has decided d.
func (o *operation) describe(a *args, d *bucket.Decision) api.Decision {
	answer := describe(d, nil)
	if o.explain == nil {
		return answer
	}
	if !d.Degraded {
		answer.Used = new(d.Used)
	}
	if e, err := o.explain(*a); err == nil { // It fails only if a reload has just removed the limit.
		answer.Rule, answer.Source, answer.Why = e.Rule.String(), e.Source.String(), e.String()
	}
	return answer
}

// reasonOf is empty for an error that is the caller's own.
func reasonOf(err error) string {
	switch {
	case errors.Is(err, bucket.ErrOutOfMemory):
		return bucket.OutOfMemory.String()
	case statusOf(err) >= 500:
		return bucket.Unavailable.String()
	}
	return ""
}

func ceilMillis(d time.Duration) int64 { return frontend.Ceil(d, time.Millisecond) }

// describeItem is describe for a check of a batch, which names its limit even on an error.
func describeItem(req *bucket.Request, res *bucket.Result) api.Decision {
	d := describe(&res.Decision, res.Err)
	d.Limit = req.Limit
	return d
}
