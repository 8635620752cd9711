package envoy

import (
	"context"
	"errors"
	"math"
	"slices"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/frontend"
)

// shouldRateLimit returns an error only if it has no ground to refuse, because
// by default the proxy takes an error as a pass.
func (s *Service) shouldRateLimit(ctx context.Context, in *rls.RateLimitRequest) (*rls.RateLimitResponse, error) {
	checks, err := plan((*s.domains.Load())[in.Domain], in)
	if err != nil {
		return nil, err
	}
	switch err := s.decide(ctx, checks); {
	case err == nil:
		s.countUsed(ctx, checks)
	case refused(checks):
	// These are refusals, because a proxy that fails open would let a flood of keys, or one bad one, lift every limit.
	case errors.Is(err, bucket.ErrOutOfMemory), frontend.BadKey(err):
		for i := range checks {
			if c := &checks[i]; c.action != exempt {
				c.record(bucket.Decision{})
			}
		}
	default:
		return nil, err
	}
	return respond(in.Domain, checks), nil
}

func (c *check) request() bucket.Request {
	return bucket.Request{Limit: c.policy.limit, Key: c.key, Cost: c.cost, Rule: c.policy.rule}
}

func (c *check) over() bool { return c.status.Code == rls.RateLimitResponse_OVER_LIMIT }

func (c *check) record(d bucket.Decision) {
	if c.setRemaining(d.Remaining); !d.Allowed && c.action != refund {
		c.status.Code = rls.RateLimitResponse_OVER_LIMIT
	}
}

func (c *check) setRemaining(n int64) {
	c.status.LimitRemaining = uint32(min(max(n, 0), math.MaxUint32))
}

// refused reports whether a plain descriptor is over, or every quota is.
func refused(checks []check) bool {
	quotaOver, quotaLeft := false, false
	for i := range checks {
		switch c := &checks[i]; {
		case c.action == exempt:
		case c.policy.quota && c.over():
			quotaOver = true
		case c.policy.quota:
			quotaLeft = true
		case c.over():
			return true
		}
	}
	return quotaOver && !quotaLeft
}

// decide gives every check its status. Spending comes last, so that a request
// which a peek refuses is not charged.
func (s *Service) decide(ctx context.Context, checks []check) error {
	spending := make([]*check, 0, bucket.MaxGroup)
	for i := range checks {
		var err error
		switch c := &checks[i]; c.action {
		case exempt:
		case spend:
			spending = append(spending, c)
		case peek:
			err = ask(ctx, c, s.limiter.Peek)
		case refund:
			err = ask(ctx, c, s.limiter.Refund)
		}
		if err != nil {
			return err
		}
	}
	if refused(checks) {
		for _, c := range spending {
			if err := ask(ctx, c, s.limiter.Peek); err != nil {
				return err
			}
		}
		return nil
	}
	// A quota that is over fails the group without refusing the request, so
	// the rest go again without it.
	for len(spending) > 0 {
		if err := s.spendAll(ctx, spending); err != nil {
			return err
		}
		before := len(spending)
		if spending = slices.DeleteFunc(spending, (*check).over); len(spending) == before || refused(checks) {
			break
		}
	}
	return nil
}

func ask(ctx context.Context, c *check, call func(context.Context, bucket.Request) (bucket.Decision, error)) error {
	d, err := call(ctx, c.request())
	if err == nil {
		c.record(d)
	}
	return err
}

// spendAll charges all of the checks, or none.
func (s *Service) spendAll(ctx context.Context, checks []*check) (err error) {
	decisions := make([]bucket.Decision, 1)
	if len(checks) == 1 { // Check has the quicker path
		decisions[0], err = s.limiter.Check(ctx, checks[0].request())
	} else {
		reqs := make([]bucket.Request, len(checks))
		for i, c := range checks {
			reqs[i] = c.request()
		}
		decisions, err = s.limiter.CheckEach(ctx, reqs)
	}
	if err != nil {
		return err
	}
	passed := !slices.ContainsFunc(decisions, func(d bucket.Decision) bool { return !d.Allowed })
	for i, d := range decisions {
		if d.Reason != bucket.Unavailable { // Another has refused. If that is a quota, this one is asked again.
			checks[i].record(d)
		}
		checks[i].charged = passed && !d.Shadowed
	}
	return nil
}

// countUsed counts the descriptors of several hits that were not charged. The
// proxy reports a finished stream's cost in the same form as it asks for
// permission, and then ignores the answer, so such hits may be spent already.
// They take what is left of their window at most, and never touch the next.
func (s *Service) countUsed(ctx context.Context, checks []check) {
	for i := range checks {
		c := &checks[i]
		if c.action != spend || c.charged || c.cost == 1 {
			continue
		}
		// The hits were used even if the proxy has stopped waiting.
		left, err := frontend.Exhaust(context.WithoutCancel(ctx), s.limiter, c.request(), int64(c.status.LimitRemaining))
		if err != nil {
			return // The answer is already decided, and this failure does not change it.
		}
		c.setRemaining(left)
	}
}
