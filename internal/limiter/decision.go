package limiter

import (
	"errors"
	"fmt"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/forward"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/limiter/stats"
)

// describe overwrites d with what res says about a check.
func describe(spec *buckets.Spec, res *buckets.Result, d *bucket.Decision) {
	rule := &spec.Rule
	*d = bucket.Decision{}
	d.Allowed, d.Remaining, d.ResetAfter = res.Status == buckets.Granted, res.Remaining, res.Reset
	d.Limit, d.Algorithm, d.Capacity, d.Amount, d.Period = spec.Name, rule.Algorithm, rule.Capacity(), rule.Amount, rule.Period
	if d.Shadow, d.Estimated = rule.Shadow, res.Estimated; d.Allowed {
		return
	}
	d.Reason = max(res.Reason, bucket.OverLimit)
	if rule.Shadow {
		d.Allowed, d.Shadowed = true, true
	} else {
		d.RetryAfter = res.Retry
	}
}

// decisionOf overwrites d with a request's outcome. heard is false if the request was never sent.
func decisionOf(l *forward.Request, d *bucket.Decision) (heard bool, err error) {
	spec := l.Op.Spec
	describe(spec, &l.Out.Result, d)
	d.Degraded, d.Repeated = l.Degraded, l.Out.Note == buckets.Repeated
	switch l.Out.Fault {
	case 0:
		if l.Out.Note != 0 && !d.Allowed {
			return true, noted(l.Out.Note, d)
		}
		return l.Out.Status != 0, undecided(d)
	case protocol.NoDisk:
		err = errNoDisk(spec.Name)
	case protocol.Forbidden:
		d.Allowed, d.Shadowed, d.Reason = false, false, 0 // This is no outage, so not even a shadow limit passes.
		return true, fmt.Errorf("%w: the credential does not allow %v on the limit %q", bucket.ErrForbidden, ops.ByKind(l.Op.Kind), spec.Name)
	case protocol.BadRule:
		err = bucket.Invalid("rule", "a holder of this key cannot use the rule of %q; is its time zone known there?", spec.Name)
	case protocol.InDoubt:
		err = fmt.Errorf("%w: this key of %q is in doubt: the nodes that held it are missing, and may have spent it", bucket.ErrUnavailable, spec.Name)
	case protocol.Overloaded:
		err = errOverloaded
	default:
		err = fmt.Errorf("%w: no answer from the holders of this key of %q", bucket.ErrUnavailable, spec.Name)
	}
	if l.Passed() { // A shadow limit refuses nothing, even in an outage.
		d.Shadowed, d.Degraded, d.Reason = false, true, 0
		return true, nil
	}
	d.Allowed, d.Shadowed, d.Reason = false, false, failed(err).Reason
	return true, err
}

// errStillHeld is for a release that only a fallback has answered, so that the holders still have the slot or permit.
func errStillHeld(what string, l *forward.Request) error {
	return fmt.Errorf("%w: no answer from the holders of the %s in %q", bucket.ErrUnavailable, what, l.Op.Spec.Name)
}

func errNoDisk(limit string) error {
	return bucket.Invalid("durable", "limit %q is durable, which needs a data directory on every node", limit)
}

// undecided returns the error that goes with a refusal for lack of memory.
func undecided(d *bucket.Decision) error {
	if d.Allowed || d.Reason != bucket.OutOfMemory {
		return nil
	}
	return fmt.Errorf("%w: no room for a new key or hold of %q", bucket.ErrOutOfMemory, d.Limit)
}

// failed is the Decision that goes with err.
func failed(err error) bucket.Decision {
	if errors.Is(err, bucket.ErrUnavailable) {
		return bucket.Decision{Reason: bucket.Unavailable}
	}
	return bucket.Decision{}
}

// fail overwrites d with what goes with err, and returns err.
func fail(d *bucket.Decision, err error) error {
	*d = failed(err)
	return err
}

// verdict overwrites d with the outcome of a finished check, and counts it.
func (c *Caller) verdict(tx *forward.Transaction, d *bucket.Decision) (err error) {
	if l := &tx.Requests[0]; len(tx.Requests) == 1 {
		_, err = decisionOf(l, d)
		c.count(&l.Op, d)
	} else {
		err = c.summarise(tx, d)
	}
	if d.Allowed {
		d.Permit, d.PermitFor = c.permitOf(tx)
	}
	return err
}

// summarise overwrites worst with the decision of the request that matters most to the caller.
func (c *Caller) summarise(tx *forward.Transaction, worst *bucket.Decision) (err error) {
	passed, found, shadowed, degraded, estimated := tx.Passed(), false, false, false, false
	blocked := make([]*buckets.Op, 0, bucket.MaxGroup)
	for i := range tx.Requests {
		l := &tx.Requests[i]
		var d bucket.Decision
		heard, legErr := decisionOf(l, &d)
		// In a refused check only the requests that refused have anything to say.
		if !heard || !passed && (d.Allowed || l.Out.Status == buckets.Queued) {
			blocked = append(blocked, &l.Op)
			continue
		}
		c.count(&l.Op, &d)
		shadowed, degraded, estimated = shadowed || d.Shadowed, degraded || d.Degraded, estimated || d.Estimated
		if !found || worse(&d, worst) {
			*worst, err, found = d, legErr, true
		}
	}
	for i := 0; err == nil && i < len(blocked); i++ {
		c.Stats.Limit(blocked[i].Spec).CountBlocked(blocked[i].Key)
	}
	worst.Shadowed, worst.Degraded, worst.Estimated = passed && shadowed, degraded, estimated
	worst.Repeated = passed && repeated(tx)
	return err
}

// worse orders the admissions of one check by what remains, and its refusals
// by how final they are: a firm no makes an outage elsewhere irrelevant.
func worse(d, than *bucket.Decision) bool {
	if d.Allowed {
		if d.Shadowed != than.Shadowed {
			return d.Shadowed
		}
		if d.Shadow != than.Shadow {
			return than.Shadow
		}
		return d.Algorithm != bucket.Unlimited && (than.Algorithm == bucket.Unlimited || d.Remaining < than.Remaining)
	}
	rank := func(r bucket.Reason) int {
		return [...]int{0: 4, bucket.Never: 3, bucket.OverLimit: 2, bucket.Paused: 2, bucket.QueueFull: 2, bucket.OutOfMemory: 1}[min(r, bucket.OutOfMemory)]
	}
	if a, b := rank(d.Reason), rank(than.Reason); a != b {
		return a > b
	}
	return d.RetryAfter > than.RetryAfter
}

// count records one limit's part in a check.
func (c *Caller) count(op *buckets.Op, d *bucket.Decision) {
	limit := c.Stats.Limit(op.Spec)
	if c.Refusals != nil && !d.Allowed && d.Reason != 0 {
		c.Refusals.Note(op, d, c.Clock.Now())
	}
	if d.Degraded {
		limit.Degraded.Add(1)
	}
	switch {
	case d.Estimated:
		limit.CountEstimated(op.Key, op.Cost)
	case d.Shadowed:
		limit.CountShadowed(op.Key, 1)
	case d.Repeated:
		limit.Count(op.Key, 1, 0, 0)
	case d.Allowed:
		limit.Count(op.Key, 1, 0, op.Cost)
	case d.Reason == bucket.Unavailable:
		limit.Unavailable.Add(1)
	case d.Reason == bucket.OutOfMemory:
		limit.OutOfMemory.Add(1)
	case d.Reason != 0:
		limit.Count(op.Key, 0, 1, 0)
	}
}

// CountBulk is forward.Config.Count for a Caller with the given Stats.
func CountBulk(s *stats.Stats) func(spec *buckets.Spec, key string, allowed, refused, cost int64) {
	return func(spec *buckets.Spec, key string, allowed, refused, cost int64) {
		limit := s.Limit(spec)
		if spec.Rule.Shadow {
			limit.CountShadowed(key, refused)
			refused = 0
		}
		limit.Count(key, allowed, refused, cost)
	}
}

// LogRefusals is core.Config.Refused for a node that logs its refusals to r, which may be nil.
func LogRefusals(r *stats.Refusals) func(buckets.Op, buckets.Result, clock.Instant) {
	if r == nil {
		return nil
	}
	return func(op buckets.Op, res buckets.Result, now clock.Instant) {
		var d bucket.Decision
		if describe(op.Spec, &res, &d); !d.Allowed {
			r.Note(&op, &d, now)
		}
	}
}
