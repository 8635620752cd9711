package server

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/bucket"
)

// This file holds what the HTTP and gRPC spellings of the Limiter's calls share.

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

// oneOrAll returns the limits that a call names: those of its "all" field, or
// else the one of its own fields.
func oneOrAll(one *bucket.Request, all []bucket.Request) ([]bucket.Request, error) {
	if len(all) == 0 {
		return []bucket.Request{*one}, one.Validate()
	}
	if one.Limit != "" || one.Key != "" || one.Cost != 0 || one.Tier != "" || one.Class != "" || one.Priority != 0 || !one.Rule.IsZero() {
		return nil, bucket.Invalid("all", "goes in place of limit, key, cost, tier, class, priority and rule; give those in each item")
	}
	return all, nil
}

// check decides reqs, queueing for up to wait. The caller is inside the calls gate.
func (s *Server) check(ctx context.Context, reqs []bucket.Request, wait time.Duration) (bucket.Decision, error) {
	if wait == 0 {
		return s.node.Check(ctx, reqs...)
	}
	if wait < 0 || wait > maxWait {
		return bucket.Decision{}, bucket.Invalid("wait", "must be from 0s to %v, not %v", maxWait, wait)
	}
	if err := s.load.beginWait(); err != nil {
		return bucket.Decision{}, err
	}
	defer s.load.endWait()

	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	defer context.AfterFunc(s.stopping, cancel)()
	d, err := s.node.Wait(ctx, reqs...)
	if err != nil && s.stopping.Err() != nil {
		err = errStopping
	}
	return d, err
}

func (s *Server) batch(ctx context.Context, reqs []bucket.Request) ([]bucket.Result, error) {
	if len(reqs) == 0 {
		return nil, nil
	}
	if err := s.load.memory.enter(len(reqs) * checkBytes); err != nil {
		return nil, err
	}
	defer s.load.memory.leave(len(reqs) * checkBytes)
	return s.node.Batch(ctx, reqs)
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
		Shadowed:     d.Shadowed,
		Degraded:     d.Degraded,
		Permit:       d.Permit,
		PermitForMS:  d.PermitFor.Milliseconds(),
	}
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

func ceilMillis(d time.Duration) int64 {
	if d <= 0 {
		return 0
	}
	return int64((d-1)/time.Millisecond) + 1
}

// describeItem is describe for a check of a batch, which names its limit even on an error.
func describeItem(req *bucket.Request, res *bucket.Result) api.Decision {
	d := describe(&res.Decision, res.Err)
	d.Limit = req.Limit
	return d
}
