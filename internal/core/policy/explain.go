package policy

import (
	"maps"
	"slices"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/buckets"
)

// This file resolves the calls that look at a key or act on it, and spend nothing.

// Target is a key's bucket under one rule, and the tier that leads to that rule.
type Target struct {
	Spec      *buckets.Spec
	Key, Tier string
}

// Locate is Resolve for a key that may be given as it is listed: where some rule
// of the limit hashes keys, a key in the form of a hash is that hash.
func (p *Policy) Locate(req *bucket.Request) (Target, error) {
	if isHash(req.Key) {
		if at, err := p.locateHash(req); at.Spec != nil || err != nil {
			return at, err
		}
	}
	spec, key, err := p.resolve(req, false)
	return Target{spec, key, req.Tier}, err
}

// locateHash takes req's key as a hash. It returns the zero Target if no rule of the limit hashes that key.
func (p *Policy) locateHash(req *bucket.Request) (Target, error) {
	under := *req
	for _, under.Tier = range p.tiersToTry(req) {
		if spec, key, err := p.resolve(&under, true); err != nil || spec.Rule.HashKeys {
			return Target{spec, key, under.Tier}, err
		}
	}
	return Target{}, nil
}

// tiersToTry returns the request's tier, and then every way to a rule of its limit.
func (p *Policy) tiersToTry(req *bucket.Request) []string {
	if l := p.file.Load().limits[req.Limit]; l != nil && len(l.tiers) > 0 {
		return append([]string{req.Tier, ""}, slices.Sorted(maps.Keys(l.tiers))...)
	}
	return []string{req.Tier}
}

// LocateEverywhere returns where an op must go to act on req's key whatever its tier,
// starting with req's own Target. An owner sees to every algorithm, so there are more
// only if some tiers hash the key and others do not, or only some are durable.
func (p *Policy) LocateEverywhere(req *bucket.Request) (targets []Target, _ error) {
	under := *req
	for _, under.Tier = range p.tiersToTry(req) {
		next, err := p.Locate(&under)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(targets, func(t Target) bool {
			return t.Key == next.Key && (t.Spec.Rule.Durable || !next.Spec.Rule.Durable)
		}) {
			targets = append(targets, next)
		}
		under.Class = "" // It has been checked, and another tier may not have it.
	}
	return targets, nil
}

// Explain says which rule Locate finds for req, and why.
func (p *Policy) Explain(req *bucket.Request) (bucket.Explanation, error) {
	at, err := p.Locate(req)
	if err != nil {
		return bucket.Explanation{}, err
	}
	e := bucket.Explanation{Rule: ruleOf(at.Spec), Tier: at.Tier, Scale: 1, Throttle: 1}
	l := p.file.Load().limits[req.Limit]
	e.Source = p.sourceOf(l, at)
	e.UnknownTier = at.Tier != "" && !l.hasTier(at.Tier)
	if t := p.tunings.get(req.Limit); t != nil {
		by := t.factors(at.Key)
		e.Scale, e.Throttle = by.scale, by.throttle
	}
	return e, nil
}

// sourceOf names the rule that choose has picked. l is nil for a limit that the file lacks.
func (p *Policy) sourceOf(l *limit, at Target) bucket.Source {
	hashed, t := at.Spec.Rule.HashKeys, p.tunings.get(at.Spec.Name)
	switch {
	case t != nil && t.overrideOf(at.Spec.Name, at.Key, hashed) != nil:
		return bucket.FromOverride
	case l == nil:
		return bucket.FromCall
	case hashed && l.hashes[at.Key] != nil, !hashed && l.keys[at.Key] != nil:
		return bucket.FromKey
	case l.hasTier(at.Tier):
		return bucket.FromTier
	}
	return bucket.FromLimit
}

func (l *limit) hasTier(tier string) bool {
	return l != nil && (l.tiers[tier] != nil || l.folded[foldTier(tier)] != nil)
}

// Present returns the spec that now applies to the key of a bucket which remembers the
// one given. That stands if the present one depends on a call's tier or rule.
func (p *Policy) Present(remembered *buckets.Spec, key string) *buckets.Spec {
	l := p.file.Load().limits[remembered.Name]
	if l == nil || len(l.tiers) > 0 && p.sourceOf(l, Target{Spec: remembered, Key: key}) == bucket.FromLimit {
		return remembered
	}
	if spec, err := p.Vet(remembered, key, ""); err == nil {
		return spec
	}
	return remembered
}
