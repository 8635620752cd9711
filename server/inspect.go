package server

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/limiter/admin"
	"github.com/rlnode/rlnode/node"
)

// This file holds the operations that inspect or change the cluster as a whole.

const (
	defaultTopKeys = 10
	maxTopKeys     = 100
	// usageRowBytes is about what one key of a page of usage occupies on its way.
	usageRowBytes = 1 << 10
	// memberAfterDeath is how long the dead stay among the members, before they move to the
	// missing. A script that waits for the list to match the running nodes is held up no longer.
	memberAfterDeath = 10 * time.Second
)

func (s *Server) members(_ context.Context, a args) (any, error) {
	own := s.node.Stats()
	maps.DeleteFunc(own.Restarted, func(limit, _ string) bool { return !a.caller.Limits.Covers(limit) })
	out := withAbsent(s.node.Members(), &own)
	detailed := a.caller.Can == ops.Admin && a.caller.Limits.Whole()
	out.Notices = slices.Concat(notices(s.ready(), &own, slices.Concat(out.Members, out.Missing)), s.reloads.notices(detailed), s.trust.expiryNotices(detailed))
	return out, nil
}

// withAbsent lists the roster's members, and those that the node knows to be dead or waits for.
func withAbsent(roster []api.Member, own *node.Stats) api.MembersResponse {
	out := api.MembersResponse{Members: append([]api.Member{}, roster...)} // An empty list must be [] and not null.
	for _, dead := range own.Failed {
		switch {
		case slices.ContainsFunc(out.Members, func(m api.Member) bool { return m.Name == dead.Name }): // It has returned just now.
		case own.FailedFor[dead.Name] < memberAfterDeath:
			out.Members = append(out.Members, dead)
		default:
			out.Missing = append(out.Missing, dead)
		}
	}
	slices.SortStableFunc(out.Members, func(a, b api.Member) int { return cmp.Compare(a.Name, b.Name) })
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(own.Awaited, own.DoubtHolders)))) {
		if !slices.ContainsFunc(slices.Concat(out.Members, out.Missing), func(m api.Member) bool { return m.Name == name && m.Awaited }) {
			out.Missing = append(out.Missing, api.Member{Name: name, State: "missing", Awaited: true})
		}
	}
	return out
}

func (s *Server) limits(_ context.Context, a args) (any, error) {
	limits, err := s.node.Limits()
	out := api.LimitsResponse{Limits: []api.Limit{}, ReloadError: textOf(admin.ReloadErrorFor(&a.caller, err))}
	for _, l := range ops.Within(a.caller.Limits, limits, func(l admin.Limit) string { return l.Name }) {
		out.Limits = append(out.Limits, api.Limit{
			Name: l.Name, Meaning: meaning(l.Rule), InFile: !l.Rule.IsZero(),
			Tiers: meanings(l.Tiers), Keys: meanings(l.Keys), Overrides: meanings(l.Overrides),
			OverridesUntil: textKeys(l.OverridesUntil), Scale: l.Scale, Throttle: l.Throttle, Allowances: l.Allowances,
		})
	}
	return out, nil
}

func meaning(r bucket.Rule) string {
	if r.IsZero() {
		return "the rule comes with each call"
	}
	return r.String()
}

func meanings(rules map[string]bucket.Rule) map[string]string {
	words := make(map[string]string, len(rules))
	for name, r := range rules {
		words[name] = meaning(r)
	}
	return textKeys(words)
}

// textKeys spells m's keys as JSON will, so that those which differ only in bytes that are not UTF-8 make no duplicate name.
func textKeys[V any](m map[string]V) map[string]V {
	spelled := make(map[string]V, len(m))
	for key, value := range m {
		spelled[string([]rune(key))] = value
	}
	return spelled
}

func textOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// topQuery names the parameters of /v1/top.
type topQuery struct {
	Limit string   `json:"limit"`
	Count int      `json:"count"`
	By    api.Rank `json:"by"`
}

func (s *Server) top(ctx context.Context, a args) (any, error) {
	if err := a.Validate(); err != nil {
		return nil, err
	}
	if a.count < 0 || a.count > maxTopKeys {
		return nil, bucket.Invalid("count", "must be from 1 to %d, not %d", maxTopKeys, a.count)
	}
	keys, err := s.node.TopBy(ctx, a.Limit, cmp.Or(a.count, defaultTopKeys), a.rank)
	return api.TopResponse{Keys: append([]api.KeyCount{}, keys...)}, err // An empty list must be [] and not null.
}

func (s *Server) usage(ctx context.Context, a args) (any, error) {
	// A page is built whole, and then encoded.
	size := min(max(cmp.Or(a.count, api.DefaultUsageCount), 0), api.MaxUsageCount) * usageRowBytes
	if err := occupy(ctx, size); err != nil {
		return nil, err
	}
	return s.node.Usage(ctx, api.UsageRequest{Limit: a.Limit, Prefix: a.prefix, Near: a.near, Paused: a.paused, Count: a.count, Cursor: a.cursor})
}

func (s *Server) stats(ctx context.Context, a args) (any, error) {
	own := s.node.Stats()
	out := api.StatsResponse{Limits: []api.LimitStats{}, Node: api.NodeStats{
		Name: s.node.Name(), Version: s.version, NotReady: textOf(s.ready()),
		Keys: own.Keys, MemoryBytes: own.MemoryBytes, MaxMemoryBytes: own.MaxMemory,
		Roster: own.Roster, UnderReplicated: own.UnderReplicated, LostPartitions: own.LostPartitions,
		DiskError: textOf(own.DiskError), Awaited: own.Awaited, DoubtPartitions: own.DoubtPartitions, DoubtShare: own.DoubtShare, DoubtHolders: own.DoubtHolders,
		HeldBackPartitions: own.HeldBackPartitions, ClockSkewMS: own.ClockSkew.Milliseconds(),
		Foundings: own.Foundings, NoQuorum: own.NoQuorum, Merges: own.Merges,
	}}
	limits, err := s.node.ClusterStats(ctx)
	for _, l := range ops.Within(a.caller.Limits, limits, func(l node.LimitStats) string { return l.Name }) {
		out.Limits = append(out.Limits, api.LimitStats{
			Name: l.Name, Allowed: l.Allowed, Refused: l.Refused, Shadowed: l.Shadowed, Estimated: l.Estimated, Degraded: l.Degraded,
			Unavailable: l.Unavailable, OutOfMemory: l.OutOfMemory, Pauses: l.Pauses, Keyless: l.Keyless,
			Waiting: l.Waiting, Waits: l.Waits, WaitTimeMS: l.WaitTime.Milliseconds(),
		})
	}
	return out, err
}

// override needs remove spelled out, so that a forgotten rule removes nothing.
func (s *Server) override(_ context.Context, a args) error {
	if err := a.Validate(); err != nil {
		return err
	}
	if a.Rule.IsZero() != a.remove {
		return bucket.Invalid("rule", `give either a rule or "remove": true`)
	}
	if a.timed {
		return s.node.SetOverrideFor(a.Limit, a.Key, a.Rule, a.period)
	}
	return s.node.SetOverride(a.Limit, a.Key, a.Rule)
}

func (s *Server) scale(_ context.Context, a args) error {
	if err := a.Validate(); err != nil {
		return err
	}
	if !(a.factor > 0) {
		return bucket.Invalid("factor", "must be above 0; 1 removes the scale")
	}
	return s.node.SetScale(a.Limit, a.factor)
}

func (s *Server) forget(_ context.Context, a args) error {
	if a.name == "" {
		return bucket.Invalid("name", "is required")
	}
	return s.node.Forget(a.name)
}
