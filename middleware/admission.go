package middleware

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/frontend"
)

// Admission is what the guards in front of a handler have decided about its call.
type Admission struct {
	// Decision describes the limit with the least left, among those of every guard passed.
	Decision bucket.Decision

	demand      demand
	reservation string
	route       string // This is Call.route.
	clients     frontend.Clients
	outer       *Admission // This is the Admission of the guard in front, if there is one.
	announce    *sync.Once // Under gRPC, stacked guards share this; see [Guard.serveRPC].

	mu   sync.Mutex
	used map[string]int64
}

type admissionKey struct{}

// FromContext returns the Admission in a handler's context, or nil if no guard
// stands in front of it. [Inbound.Refuse] finds one too, with the refusal.
func FromContext(ctx context.Context) *Admission {
	a, _ := ctx.Value(admissionKey{}).(*Admission)
	return a
}

// Request returns what a guard asked of the named limit, with its key, tier and
// cost, or false if that limit did not apply. Pass it to Refund, Charge or Reset.
// Of several guards with that limit, the nearest counts. a may be nil.
func (a *Admission) Request(limit string) (bucket.Request, bool) {
	if a, at := a.find(limit); a != nil {
		return a.demand.reqs[at], true
	}
	return bucket.Request{}, false
}

// SetUsed says what the call has cost under a limit that has [Limit.Used], and
// takes the place of its price. The last word before the handler returns
// counts. It returns false, and does nothing, for any other limit. a may be nil.
func (a *Admission) SetUsed(limit string, cost int64) bool {
	a, at := a.find(limit)
	if a == nil || a.demand.limits[at].Used == nil {
		return false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.used == nil {
		a.used = map[string]int64{}
	}
	a.used[limit] = min(max(cost, 0), bucket.MaxCost)
	return true
}

// find returns the nearest Admission under limit, or nil, and that limit's place in its demand.
func (a *Admission) find(limit string) (*Admission, int) {
	for ; a != nil; a = a.outer {
		if at := slices.IndexFunc(a.demand.reqs, func(req bucket.Request) bool { return req.Limit == limit }); at >= 0 {
			return a, at
		}
	}
	return nil, 0
}

func (a *Admission) costs(o Outcome) map[string]int64 {
	costs := a.demand.costs(o)
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.Copy(costs, a.used)
	return costs
}

// combine returns the one of two guards' decisions that a client should be told:
// a refusal, or else the quota with the least left. An outer guard that has refused has no say,
// since its Refuse has passed the call on.
func combine(outer, inner bucket.Decision) bucket.Decision {
	if !inner.Allowed || !outer.Allowed {
		return inner
	}
	d := inner
	if frontend.HasQuota(&outer) && (!frontend.HasQuota(&inner) || outer.Remaining < inner.Remaining ||
		outer.Remaining == inner.Remaining && outer.ResetAfter > inner.ResetAfter) {
		d = outer
	}
	d.Shadowed, d.Degraded, d.Estimated = outer.Shadowed || inner.Shadowed, outer.Degraded || inner.Degraded, outer.Estimated || inner.Estimated
	return d
}
