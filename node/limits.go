package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/policy"
	"github.com/rlnode/rlnode/internal/limiter/admin"
	"github.com/rlnode/rlnode/internal/limitsfile"
)

// watchEvery is how often the limits file is looked at.
const watchEvery = 250 * time.Millisecond

// limitsFile keeps the policy in step with the configured limits.
type limitsFile struct {
	cfg   *Config
	rules *policy.Policy

	mu       sync.Mutex
	err      error              // of the last load
	restarts map[string]restart // by the limit's name
}

// restart is a reload that has given the keys of a limit a fresh budget.
type restart struct {
	why string
	at  time.Time
}

// restartShownFor is how long a restart is among a node's Stats.
const restartShownFor = time.Hour

func (f *limitsFile) open(cfg *Config, rules *policy.Policy) error {
	f.cfg, f.rules, f.restarts = cfg, rules, map[string]restart{}
	return f.load()
}

func (f *limitsFile) load() error {
	var set limitsfile.Set
	var err error
	switch {
	case f.cfg.LimitsFile != "":
		set, err = limitsfile.Read(f.cfg.LimitsFile)
	case f.cfg.Limits != nil:
		set, err = limitsfile.Parse(f.cfg.Limits)
	}
	if err != nil {
		return err
	}
	if name := set.FirstDurable(); name != "" && f.cfg.DataDir == "" {
		return fmt.Errorf("limit %q: %w", name, errNoDataDir())
	}
	return f.rules.SetFile(set)
}

func errNoDataDir() error {
	return bucket.Invalid("durable", "needs a data directory (--data-dir, or Config.DataDir)")
}

func (f *limitsFile) reload(log *slog.Logger) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	before, was, failed := f.rules.FileDigest(), f.rules.File(), f.err != nil
	switch f.err = f.load(); {
	case f.err != nil:
		log.Error("the limits file is broken: keeping the old rules", "error", f.err)
	case failed || f.rules.FileDigest() != before:
		now := f.rules.File()
		log.Info("reloaded the limits file", "limits", len(now))
		reasons := was.Restarts(now)
		for _, name := range slices.Sorted(maps.Keys(reasons)) {
			log.Warn("the reload has restarted a limit: its keys get a fresh budget", "limit", name, "cause", reasons[name])
			f.restarts[name] = restart{reasons[name], time.Now()}
		}
	}
	return f.err
}

func (f *limitsFile) watch(ctx context.Context, log *slog.Logger) {
	if f.cfg.LimitsFile != "" {
		limitsfile.Watch(ctx, f.cfg.LimitsFile, watchEvery, func() { _ = f.reload(log) })
	}
}

// restarted returns why each limit that a reload has lately restarted did so.
func (f *limitsFile) restarted() (reasons map[string]string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.restarts, func(_ string, r restart) bool { return time.Since(r.at) > restartShownFor })
	for name, r := range f.restarts {
		if reasons == nil {
			reasons = map[string]string{}
		}
		reasons[name] = r.why
	}
	return reasons
}

func (f *limitsFile) lastError() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.err
}

// Reload reads the limits file again, without waiting for the node to notice
// a change. On an error the old rules stay.
func (n *Node) Reload() error { return n.limits.reload(n.log) }

// Limit describes one limit of the limits file, or one that has an override or a scale.
//
//	Name            string
//	Rule            bucket.Rule             zero if the file does not define the limit
//	Tiers, Keys     map[string]bucket.Rule  from the file
//	Overrides       map[string]bucket.Rule  set at run time
//	OverridesUntil  map[string]time.Time    the end of each override that expires
//	Scale           float64
//	Throttle        float64                 the lowest throttle of every key now in force, or 1
//	Allowances      []Allowance             for its own rule and each tier, by name, if it asks for local_first
type Limit = admin.Limit

// Allowance says how a node answers under one local_first rule just now.
type Allowance = api.Allowance

// Limits lists the limits in force by name, with the error of the last
// reload if it failed.
func (n *Node) Limits() ([]Limit, error) {
	return convert(n.calls.Policy.List(), n.describeLimit), n.limits.lastError()
}

// LimitNames is Limits for the names alone, and for no more than most of them,
// the file's first. Its cost does not grow with the limits or their overrides.
func (n *Node) LimitNames(most int) ([]string, error) {
	return n.calls.Policy.Names(most), n.limits.lastError()
}

// RuleOf returns a limit's own rule in the limits file, or the zero Rule. An override
// that is made from it, with another Amount, keeps the limit's alignment and hold.
func (n *Node) RuleOf(limit string) bucket.Rule { return n.calls.Policy.RuleOf(limit) }

func (n *Node) describeLimit(info policy.Info) Limit {
	l := Limit{
		Name: info.Name, Rule: info.Rule, Tiers: info.Tiers, Keys: info.Keys, Overrides: info.Overrides,
		OverridesUntil: info.OverridesUntil, Scale: info.Scale, Throttle: info.Throttle,
	}
	specs := n.calls.Policy.LocalFirst(info.Name)
	for _, tier := range slices.Sorted(maps.Keys(specs)) {
		units, whyNot := n.machine.Allowance(specs[tier])
		l.Allowances = append(l.Allowances, Allowance{Tier: tier, Units: units, WhyNot: whyNot})
	}
	return l
}

// SetOverride gives one key a rule of its own on every node, later joiners
// included. The zero Rule removes it. It returns once a majority of the cluster
// has the change, and fails with [bucket.ErrUnavailable] if none is in reach.
func (n *Node) SetOverride(limit, key string, rule bucket.Rule) error {
	return n.override(&rule, func(wall int64) ([]byte, error) { return n.calls.Policy.SetOverride(limit, key, rule, wall) })
}

// SetOverrideFor is SetOverride for an override that removes itself after d, which
// is ten years at most. The key then has the rule that it would have with none.
func (n *Node) SetOverrideFor(limit, key string, rule bucket.Rule, d time.Duration) error {
	return n.override(&rule, func(wall int64) ([]byte, error) { return n.calls.Policy.SetOverrideFor(limit, key, rule, d, wall) })
}

// Override is one entry for [Node.SetOverrides].
//
//	Limit, Key  string
//	Rule        bucket.Rule  the zero Rule removes the key's override
//	Until       time.Time    when it expires, unless that is zero; in the next ten years
type Override = policy.Override

// SetOverrides is SetOverride for many keys, and far quicker than a call for each. Of two
// entries for one key the later wins. If any is invalid, or they would pass the bound of
// 100,000, nothing changes. They then take effect about a thousand at a time, so after
// [bucket.ErrUnavailable] or the end of ctx only some may have. It is safe to repeat.
func (n *Node) SetOverrides(ctx context.Context, list []Override) error {
	if n.disk == nil && slices.ContainsFunc(list, func(o Override) bool { return o.Rule.Durable }) {
		return errNoDataDir()
	}
	changes, err := n.calls.Policy.PrepareOverrides(list, n.registry.Wall(n.clock.Now()).UnixNano())
	if err != nil {
		return err
	}
	for i, apply := range changes {
		if err = ctx.Err(); err == nil {
			err = n.change(apply)
		}
		if err != nil {
			return fmt.Errorf("part %d of %d of the overrides, with the earlier parts set: %w", i+1, len(changes), err)
		}
	}
	return nil
}

func (n *Node) override(rule *bucket.Rule, apply policy.Change) error {
	if rule.Durable && n.disk == nil {
		return errNoDataDir()
	}
	return n.change(apply)
}

// Explain says which rule applies to req, and why. It asks nobody and charges nothing.
func (n *Node) Explain(req bucket.Request) (bucket.Explanation, error) {
	return n.calls.Policy.Explain(&req)
}

// SetScale multiplies every rule of a limit by factor, on every node. 1 removes the scale.
func (n *Node) SetScale(limit string, factor float64) error {
	return n.change(func(wall int64) ([]byte, error) { return n.calls.Policy.SetScale(limit, factor, wall) })
}

func (n *Node) change(apply policy.Change) error {
	if n.stopping.Err() != nil {
		return errors.Join(bucket.ErrUnavailable, errors.New("closed"))
	}
	done := make(chan error, 1)
	n.machine.ChangeSettings(apply, func(err error) { done <- err }, n.clock.Now())
	select {
	case err := <-done:
		return err
	case <-n.stopping.Done():
		return errors.Join(bucket.ErrUnavailable, errors.New("closed"))
	}
}

// publish sends a throttle to every member, and waits until those
// in reach have it. The others get it when they are back.
func (n *Node) publish(ctx context.Context, delta []byte) error {
	n.machine.Publish(delta)
	if n.machine.Phase().Down() {
		return fmt.Errorf("%w: no majority of the cluster is in reach, so the throttle may bind only this process", bucket.ErrUnavailable)
	}
	_, err := n.askMembers(ctx, query{})
	return err
}

func convert[From, To any](list []From, f func(From) To) []To {
	out := make([]To, len(list))
	for i, v := range list {
		out[i] = f(v)
	}
	return out
}
