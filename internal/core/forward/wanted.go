package forward

import (
	"slices"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/allowance"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/roster"
)

// A rule keeps its allowance for wantedFor after its last use.
const wantedFor = 2 * time.Minute

// wantedRule is a rule that asks for an allowance, and has been used lately.
type wantedRule struct {
	roster.Allowance
	usedAt clock.Instant
}

// want notes a call under a rule that asks for an allowance.
func (f *Forwarder) want(spec *buckets.Spec, now clock.Instant) {
	all := &f.allowances
	if i := slices.IndexFunc(all.wanted, func(w wantedRule) bool { return w.Spec == string(spec.Wire) }); i >= 0 {
		all.wanted[i].usedAt = now
	} else if len(all.wanted) < roster.MaxAllowances && !spec.Throttling() && spec.Rule.Capacity() > 0 {
		all.wanted = append(all.wanted, wantedRule{allowance.Describe(spec), now})
	}
}

func (f *Forwarder) noteUse(t *terms, now clock.Instant) {
	for i := 0; t != nil && i < len(t.Limits); i++ {
		for _, g := range t.Limits[i].Grants {
			if g.Used.Load() && g.Used.Swap(false) {
				f.want(g.Spec, now)
			}
		}
	}
}

// Wanted returns the rules for which this member would use an allowance, and the
// limits for whose tight keys it has had no room since the last call.
func (f *Forwarder) Wanted() (rules []roster.Allowance, crowded []uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, w := range f.allowances.wanted {
		rules = append(rules, w.Allowance)
	}
	crowded, f.allowances.crowded = f.allowances.crowded, nil
	return rules, crowded
}
