// Package policy decides which rule applies to a request. It combines the
// limits file with what is set at run time: overrides, scales and throttles.
// Those form a set that processes merge with each other, in any order.
//
// Nodes and clients share the package. It does no I/O, starts no goroutines
// and reads no clock.
package policy

import (
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/buckets"
)

// Policy is one process's view of the rules. It is safe for concurrent use.
type Policy struct {
	self  uint64
	zones buckets.Zones

	// Requests read these with no lock. All but cache change only under mu.
	file    atomic.Pointer[file]
	tunings index[*tuning]
	cache   specCache

	mu        sync.Mutex
	settings  settings
	throttles throttles
}

// New returns a Policy with no limits. self names this process among all that
// set anything, and must be fresh for each start.
func New(self uint64) *Policy {
	p := &Policy{self: self}
	p.cache.init(&p.zones)
	p.file.Store(p.newFile(nil))
	p.settings.byID, p.settings.specs = map[settingID]*setting{}, map[string]*sharedSpec{}
	p.throttles.byTarget = map[target][]throttle{}
	p.throttles.due.Store(math.MaxInt64)
	return p
}

// tuning is what was set at run time for one limit, arranged for requests.
type tuning struct {
	scale    factor
	throttle factor // It applies to every key of the limit.

	byKey, byHash index[*buckets.Spec] // These are the overrides. Every one is in byHash.
	concealed     atomic.Int64         // This counts the overrides whose key is unknown, and so not in byKey.
	keyThrottles  index[float64]       // They are found by the bucket's key, which may be a hash.
}

// factor is a float64 whose zero value is 1.
type factor struct{ bits atomic.Uint64 }

const oneBits = 0x3ff << 52

func (f *factor) load() float64   { return math.Float64frombits(f.bits.Load() ^ oneBits) }
func (f *factor) store(v float64) { f.bits.Store(math.Float64bits(v) ^ oneBits) }

// tune changes the limit's tuning, which exists only while it has an effect.
func (p *Policy) tune(limit string, change func(*tuning)) {
	t := p.tunings.get(limit)
	if t == nil {
		t = new(tuning)
		p.tunings.put(limit, t)
	}
	change(t)
	if t.scale.load() == 1 && t.throttle.load() == 1 && t.byHash.empty() && t.keyThrottles.empty() {
		p.tunings.remove(limit)
	}
}

// Info describes a limit. Rules are as set, before Scale and Throttle.
type Info struct {
	Name                   string
	Rule                   bucket.Rule // zero if the file does not define the limit
	Tiers, Keys, Overrides map[string]bucket.Rule
	OverridesUntil         map[string]time.Time // of those that expire
	Scale, Throttle        float64              // 1 for none; Throttle is that of every key
}

// List describes, by name, the limits of the file and those with anything set
// at run time. A key whose rule hashes keys is listed as its hash.
func (p *Policy) List() []Info {
	infos := map[string]*Info{}
	for name, l := range p.file.Load().limits {
		info := &Info{Name: name, Rule: ruleOf(l.own), Tiers: rulesOf(l.tiers), Keys: rulesOf(l.keys), Scale: 1, Throttle: 1}
		for key, spec := range l.keys {
			if spec.Rule.HashKeys {
				delete(info.Keys, key)
				info.Keys[hashKey(name, key)] = ruleOf(spec)
			}
		}
		infos[name] = info
	}
	for name, t := range p.tunings.all {
		if infos[name] == nil {
			infos[name] = &Info{Name: name}
		}
		infos[name].Scale, infos[name].Throttle = t.scale.load(), t.throttle.load()
	}
	for s := range p.overrides {
		if info := infos[s.limit]; info != nil { // It is nil for a limit's first override, set a moment ago.
			info.addOverride(s)
		}
	}
	list := make([]Info, 0, len(infos))
	for info := range maps.Values(infos) {
		list = append(list, *info)
	}
	slices.SortFunc(list, func(a, b Info) int { return strings.Compare(a.Name, b.Name) })
	return list
}

// Names returns the names of up to most of the limits that List has: the file's in order, and then the others.
func (p *Policy) Names(most int) []string {
	f := p.file.Load()
	names := slices.Clone(f.names[:min(max(most, 0), len(f.names))])
	for name := range p.tunings.all {
		if len(names) >= most {
			break
		}
		if f.limits[name] == nil {
			names = append(names, name)
		}
	}
	return names
}

func (info *Info) addOverride(s *setting) {
	rule, key := InheritOverride(ruleOf(s.spec), &info.Rule), s.key
	if rule.HashKeys || key == "" {
		key = s.hash
	}
	if info.Overrides == nil {
		info.Overrides = map[string]bucket.Rule{}
	}
	if info.Overrides[key] = rule; s.until == 0 {
		return
	}
	if info.OverridesUntil == nil {
		info.OverridesUntil = map[string]time.Time{}
	}
	info.OverridesUntil[key] = time.Unix(0, s.until).UTC()
}

// LocalFirst returns the specs in force, scaled and throttled, for those of a
// limit's tiers that ask for local_first. The limit's own is under "".
func (p *Policy) LocalFirst(name string) map[string]*buckets.Spec {
	l := p.file.Load().limits[name]
	if l == nil {
		return nil
	}
	specs := map[string]*buckets.Spec{"": l.own}
	maps.Copy(specs, l.tiers)
	maps.DeleteFunc(specs, func(_ string, spec *buckets.Spec) bool { return !spec.Rule.LocalFirst })
	if t := p.tunings.get(name); t != nil {
		for tier, spec := range specs {
			if tuned, err := p.applyTuning(t, l.own, spec, nil, ""); err == nil {
				specs[tier] = tuned
			}
		}
	}
	return specs
}
