package middleware

import (
	"fmt"
	"slices"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/frontend"
)

// Limit says how calls are counted under one limit. Only Name is required.
type Limit struct {
	// Name is the limit's name, as in the limits file.
	Name string
	// Rule is for a limit that the file does not define.
	Rule bucket.Rule

	// Key picks the call's bucket; nil gives all calls the same one. A call
	// for which it returns "" is keyed "anonymous:" plus, if it is incoming,
	// its client's address.
	// A key of [bucket.MaxKeyBytes] or more is shortened by a hash.
	Key func(Call) string
	// Tier picks one of the limit's tiers. Take it from what you know of the
	// caller, not from a header that they control.
	Tier func(Call) string
	// Cost is what the call spends. Nil, or a result below 1, means 1.
	Cost func(Call) int64
	// Used makes Cost an estimate. That is reserved, and replaced with Used's
	// price once the response has been read or written to its end.
	Used Pricing
	// Anchor gives the call's fixed window its start, such as a tenant's billing day.
	Anchor func(Call) time.Time
	// Class picks one of the rule's guaranteed shares.
	Class func(Call) string
	// Priority orders waiting calls, highest first.
	Priority func(Call) int
	// FairKey makes waiting calls of equal priority take turns, such as by tenant.
	FairKey func(Call) string
	// When picks the calls that the limit applies to; nil means all.
	When func(Call) bool
}

// limits are checked together: all charged, or none.
type limits []Limit

func (ls limits) validate() error {
	if len(ls) == 0 || len(ls) > bucket.MaxGroup {
		return bucket.Invalid("Limits", "must list from 1 to %d, not %d", bucket.MaxGroup, len(ls))
	}
	for i := range ls {
		if err := validateLimit(ls[i].Name, ls[i].Rule); err != nil {
			return fmt.Errorf("in Limits[%d]: %w", i, err)
		}
		// A reservation is settled by its limits' names.
		if slices.ContainsFunc(ls[:i], func(l Limit) bool { return l.Name == ls[i].Name && (l.Used != nil || ls[i].Used != nil) }) {
			return bucket.Invalid("Used", "%q is in Limits twice; give each its own name", ls[i].Name)
		}
	}
	return nil
}

func validateLimit(name string, rule bucket.Rule) error {
	if name == "" || len(name) > bucket.MaxNameBytes {
		return bucket.Invalid("Name", "must be from 1 to %d bytes long", bucket.MaxNameBytes)
	}
	if rule.IsZero() {
		return nil
	}
	return rule.Validate()
}

// demand is what one call asks of the limits that apply to it.
type demand struct {
	reqs   []bucket.Request
	limits limits // limits[i] has made reqs[i].
}

// estimates reports whether some cost is known only afterwards.
func (d *demand) estimates() bool {
	return slices.ContainsFunc(d.limits, func(l Limit) bool { return l.Used != nil })
}

// readsBody reports whether some cost is read from the response's body.
func (d *demand) readsBody() bool {
	return slices.ContainsFunc(d.limits, func(l Limit) bool { return l.Used != nil && l.Used.readsBody() })
}

// costs prices o under each limit whose cost was an estimate.
func (d *demand) costs(o Outcome) map[string]int64 {
	costs := map[string]int64{}
	for i, l := range d.limits {
		if o.Estimate = max(d.reqs[i].Cost, 1); l.Used != nil {
			costs[l.Name] = min(max(l.Used.Price(o), 0), bucket.MaxCost)
		}
	}
	return costs
}

func (ls limits) demandOf(c Call) demand {
	if slices.ContainsFunc(ls, func(l Limit) bool { return l.When != nil }) {
		ls = slices.DeleteFunc(slices.Clone(ls), func(l Limit) bool { return l.When != nil && !l.When(c) })
	}
	d := demand{make([]bucket.Request, 0, len(ls)), ls}
	for i := range ls {
		l := &ls[i]
		req := bucket.Request{Limit: l.Name, Rule: l.Rule, Key: l.key(c)}
		if l.Tier != nil {
			if tier := l.Tier(c); len(tier) <= bucket.MaxNameBytes { // No tier has a longer name, so the limit's own rule applies.
				req.Tier = tier
			}
		}
		if l.Cost != nil {
			req.Cost = min(max(l.Cost(c), 1), bucket.MaxCost)
		}
		if l.Class != nil {
			req.Class = l.Class(c)
		}
		if l.Priority != nil {
			req.Priority = l.Priority(c)
		}
		if l.FairKey != nil {
			req.FairKey = frontend.FitKey(l.FairKey(c), bucket.MaxKeyBytes)
		}
		if l.Anchor != nil {
			req.Anchor = l.Anchor(c)
		}
		d.reqs = append(d.reqs, req)
	}
	return d
}

func (l *Limit) key(c Call) string {
	if l.Key == nil {
		return ""
	}
	return frontend.FitKey(keyOf(c, l.Key), bucket.MaxKeyBytes)
}

// RefusedError is a limit's refusal, where only an error can be returned.
type RefusedError = bucket.RefusedError
