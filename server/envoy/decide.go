package envoy

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/rlnode/rlnode/bucket"
)

// action is what a descriptor asks of its bucket.
type action uint8

const (
	exempt action = iota // it has no bucket
	spend
	peek
	refund
)

// check is one descriptor of a request on its way to a status.
type check struct {
	action action
	policy *policy
	key    string
	cost   int64
	status rls.RateLimitResponse_DescriptorStatus
	reset  durationpb.Duration
}

func (c *check) request() bucket.Request {
	return bucket.Request{Limit: c.policy.limit, Key: c.key, Cost: c.cost, Rule: c.policy.rule}
}

func (c *check) over() bool { return c.status.Code == rls.RateLimitResponse_OVER_LIMIT }

func (c *check) record(d bucket.Decision) {
	c.status.LimitRemaining = uint32(min(max(d.Remaining, 0), math.MaxUint32))
	if !d.Allowed && c.action != refund {
		c.status.Code = rls.RateLimitResponse_OVER_LIMIT
	}
}

func (s *Service) shouldRateLimit(ctx context.Context, in *rls.RateLimitRequest) (*rls.RateLimitResponse, error) {
	checks, err := plan((*s.domains.Load())[in.Domain], in)
	if err != nil {
		return nil, err
	}
	if err := s.decide(ctx, checks); err != nil {
		return nil, err
	}

	out := &rls.RateLimitResponse{
		OverallCode:     rls.RateLimitResponse_OK,
		Statuses:        make([]*rls.RateLimitResponse_DescriptorStatus, len(checks)),
		DynamicMetadata: dynamicMetadata(in.Domain, checks),
	}
	if refused(checks) {
		out.OverallCode = rls.RateLimitResponse_OVER_LIMIT
	}
	now := time.Now().Unix()
	for i := range checks {
		c := &checks[i]
		out.Statuses[i] = &c.status
		if c.action != exempt {
			// From the clock, because a window ends even when nothing was spent in it.
			window := int64(c.policy.rule.Period / time.Second)
			c.reset.Seconds = window - now%window
			c.status.CurrentLimit, c.status.DurationUntilReset = c.policy.current, &c.reset
		}
	}
	return out, nil
}

// plan matches each descriptor against its domain, which is nil if unknown.
func plan(domain *branch, in *rls.RateLimitRequest) ([]check, error) {
	switch {
	case in.Domain == "":
		return nil, bucket.Invalid("domain", "must not be empty")
	case len(in.Descriptors) == 0 || len(in.Descriptors) > bucket.MaxBatch:
		return nil, bucket.Invalid("descriptors", "must list from 1 to %d, not %d", bucket.MaxBatch, len(in.Descriptors))
	}
	checks := make([]check, len(in.Descriptors))
	var replaced []string
	for i, d := range in.Descriptors {
		c := &checks[i]
		c.status.Code = rls.RateLimitResponse_OK
		if domain == nil {
			continue
		}
		var err error
		if c.policy, c.key, err = domain.match(d); err != nil {
			return nil, err
		}
		if c.policy != nil {
			replaced = append(replaced, c.policy.replaces...)
		}
	}
	limited := 0
	for i := range checks {
		switch c := &checks[i]; {
		case c.policy == nil:
		case c.policy.rule.Algorithm == bucket.Unlimited:
			c.status.LimitRemaining = math.MaxUint32
		case slices.Contains(replaced, c.policy.name):
			c.policy = nil
		default:
			c.action, c.cost = hits(in, in.Descriptors[i])
			limited++
		}
	}
	if limited > bucket.MaxGroup {
		return nil, bucket.Invalid("descriptors", "at most %d may have a limit, not %d", bucket.MaxGroup, limited)
	}
	return checks, nil
}

func hits(in *rls.RateLimitRequest, d *common.RateLimitDescriptor) (action, int64) {
	cost := int64(max(in.HitsAddend, 1))
	if own := d.GetHitsAddend(); own != nil {
		cost = int64(min(own.Value, bucket.MaxCost))
	}
	switch {
	case cost == 0:
		return peek, 1
	case d.GetIsNegativeHits():
		return refund, cost
	}
	return spend, cost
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
	c.record(d)
	return err
}

// spendAll charges all of the checks, or none.
func (s *Service) spendAll(ctx context.Context, checks []*check) error {
	if len(checks) == 1 {
		d, err := s.limiter.Check(ctx, checks[0].request())
		checks[0].record(d)
		return err
	}
	reqs := make([]bucket.Request, len(checks))
	for i, c := range checks {
		reqs[i] = c.request()
	}
	decisions, err := s.limiter.CheckEach(ctx, reqs)
	if err != nil {
		return err
	}
	for i, d := range decisions {
		checks[i].record(d)
	}
	return nil
}

// dynamicMetadata merges the metadata of the descriptors that passed.
func dynamicMetadata(domain string, checks []check) *structpb.Struct {
	var merged map[string]any
	for i := range checks {
		if c := &checks[i]; c.policy != nil && len(c.policy.metadata) > 0 && !c.over() {
			merged = merge(merged, c.policy.metadata)
		}
	}
	if merged == nil {
		return nil
	}
	out, _ := structpb.NewStruct(map[string]any{"domain": domain, "metadata": merged}) // all came from Structs
	return out
}

// merge returns the union of two trees and changes neither. first wins a clash.
func merge(first, second map[string]any) map[string]any {
	out := make(map[string]any, len(first)+len(second))
	maps.Copy(out, second)
	for k, v := range first {
		a, aIsMap := v.(map[string]any)
		b, bIsMap := second[k].(map[string]any)
		if out[k] = v; aIsMap && bIsMap {
			out[k] = merge(a, b)
		}
	}
	return out
}
