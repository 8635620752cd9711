package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/limitsfile"
)

// This file holds the operations on buckets.

// checkBytes is about what one check of a batch occupies, decoded and answered.
const checkBytes = 512

func tooMany(field string, limit int) error {
	return bucket.Invalid(field, "has too many items; at most %d are allowed", limit)
}

// inItem names the item of a list that err is about, as in "checks[3].cost".
func inItem(list string, index int, err error) error {
	item := fmt.Sprintf("%s[%d]", list, index)
	if f, ok := errors.AsType[*bucket.FieldError](err); ok && f.Field != "body" {
		return bucket.Invalid(item+"."+f.Field, "%s", f.Problem)
	} else if ok {
		return bucket.Invalid(item, "%s", f.Problem)
	}
	return err
}

// group returns the limits that a call names: those of its "all" field, or
// else the one of its own fields.
func (a *args) group() ([]bucket.Request, error) {
	one := &a.Request
	if len(a.all) == 0 {
		return []bucket.Request{*one}, one.Validate()
	}
	if one.Limit != "" || one.Key != "" || one.Cost != 0 || one.Tier != "" || one.Class != "" || one.Priority != 0 || !one.Rule.IsZero() || !one.Anchor.IsZero() {
		return nil, bucket.Invalid("all", "goes in place of limit, key, cost, tier, class, priority, rule and anchor; give those in each item")
	}
	for i := range a.all {
		a.all[i].FairKey = cmp.Or(a.all[i].FairKey, one.FairKey)
	}
	if first := &a.all[0]; first.ID == "" {
		first.ID = one.ID
	} else if one.ID != "" && one.ID != first.ID {
		return nil, bucket.Invalid("id", "differs from that of all[0]; one call has one ID")
	}
	return a.all, nil
}

func (s *Server) check(ctx context.Context, a args) (bucket.Decision, error) {
	reqs, err := a.group()
	switch {
	case err != nil:
		return bucket.Decision{}, err
	case a.wait == 0:
		return s.node.Check(ctx, reqs...)
	}
	return s.wait(ctx, reqs, a.wait)
}

// wait queues reqs for up to wait. The caller must hold a unit of the semaphore of calls.
func (s *Server) wait(ctx context.Context, reqs []bucket.Request, wait time.Duration) (bucket.Decision, error) {
	return s.queue(ctx, wait, func(ctx context.Context) (bucket.Decision, error) { return s.node.Wait(ctx, reqs...) })
}

// queue makes a call that waits, with a context that ends after wait or when the server stops.
func (s *Server) queue(ctx context.Context, wait time.Duration, call func(context.Context) (bucket.Decision, error)) (bucket.Decision, error) {
	if wait < 0 || wait > maxWait {
		return bucket.Decision{}, bucket.Invalid("wait", "must be from 0s to %v, not %v", maxWait, wait)
	}
	if err := s.load.beginWait(footprintOf(ctx)); err != nil {
		return bucket.Decision{}, err
	}
	defer s.load.endWait()

	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	defer context.AfterFunc(s.stopping, cancel)()
	d, err := call(ctx)
	if err != nil && s.stopping.Err() != nil {
		err = errStopping
	}
	return d, err
}

func (s *Server) batch(ctx context.Context, a args) ([]bucket.Result, error) {
	switch {
	case a.checks == nil:
		return nil, bucket.Invalid("checks", "is required")
	case len(a.checks) == 0:
		return nil, nil
	}
	return s.node.Batch(ctx, a.checks)
}

// bucketMethod is a method of the Limiter that takes a single request and nothing else.
type bucketMethod func(bucket.Limiter, context.Context, bucket.Request) (bucket.Decision, error)

func (s *Server) onBucket(call bucketMethod) func(context.Context, args) (bucket.Decision, error) {
	return func(ctx context.Context, a args) (bucket.Decision, error) {
		if err := a.Validate(); err != nil {
			return bucket.Decision{}, err
		}
		return call(s.node, ctx, a.Request)
	}
}

// adjust is onBucket for a charge or a refund. One of 0 only describes the bucket.
func (s *Server) adjust(call bucketMethod) func(context.Context, args) (bucket.Decision, error) {
	change, peek := s.onBucket(call), s.onBucket(bucket.Limiter.Peek)
	return func(ctx context.Context, a args) (bucket.Decision, error) {
		if !a.zeroCost {
			return change(ctx, a)
		}
		d, err := peek(ctx, a)
		d.Allowed, d.Shadowed, d.Reason, d.RetryAfter = err == nil, false, 0, 0
		return d, err
	}
}

// parseAnchor reads the field "anchor", which is text in both APIs.
func parseAnchor(text string) (time.Time, error) {
	anchor, err := limitsfile.ParseAnchor(text)
	if err != nil {
		return anchor, bucket.Invalid("anchor", "%v", err)
	}
	return anchor, nil
}

func (s *Server) pause(ctx context.Context, a args) (bucket.Decision, error) {
	if err := a.Validate(); err != nil {
		return bucket.Decision{}, err
	}
	return s.node.Pause(ctx, a.Request, a.period)
}

func (s *Server) unpause(ctx context.Context, a args) (bucket.Decision, error) {
	if err := a.Validate(); err != nil {
		return bucket.Decision{}, err
	}
	return s.node.Unpause(ctx, a.Request)
}

func (s *Server) explain(a args) (bucket.Explanation, error) { return s.node.Explain(a.Request) }

func (s *Server) throttle(ctx context.Context, a args) error {
	if err := a.Validate(); err != nil {
		return err
	}
	by := ops.Setter{Caller: cmp.Or(a.caller.Name, clientName), Wall: time.Now().UnixNano()}
	return s.node.Throttle(ops.WithSetter(ctx, by), a.Request, a.factor, a.period)
}

func (s *Server) renew(ctx context.Context, a args) (bucket.Decision, error) {
	reqs, err := a.group()
	if err != nil {
		return bucket.Decision{}, err
	}
	return s.node.Renew(ctx, a.permit, reqs...)
}

func (s *Server) release(ctx context.Context, a args) error {
	reqs, err := a.group()
	if err != nil {
		return err
	}
	return s.node.Release(ctx, a.permit, reqs...)
}
