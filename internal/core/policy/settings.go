package policy

import (
	"bytes"
	"cmp"
	"container/heap"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/buckets"
)

const (
	// maxSettings bounds the overrides and scales that can be set. Merges take
	// twice as many, as processes may fill the set at the same time.
	maxSettings = 100_000
	// maxRemovals bounds the removals that are remembered. The oldest go first,
	// so every process keeps the same ones.
	maxRemovals = 100_000

	minScale, maxScale = 1e-6, 1e6
)

// settingID is what a setting is about. An override is known by its key's
// hash, so it stays the same one when hash_keys is turned on or off.
type settingID struct {
	kind        byte
	limit, hash string // For a horizon's hash, see horizonID.
}

// setting is an override, a scale or a horizon, or the removal of one. The latest wins.
type setting struct {
	settingID
	stamp, setter uint64

	key   string        // an override's key, unless it is concealed
	spec  *buckets.Spec // an override's rule; nil removes it
	until int64         // when an override expires, in Unix nanoseconds, or 0
	scale float64       // A scale of 1 removes the setting.

	encoded  []byte
	position int32 // This is its index in the heap settings.removals, expiring or horizons.
	slot     int32 // This is its index in its shard.
}

func (s *setting) removed() bool {
	return s.spec == nil && (s.kind == overrideRecord || s.scale == 1)
}

func (s *setting) before(o *setting) bool {
	if order := cmp.Or(cmp.Compare(s.stamp, o.stamp), cmp.Compare(s.setter, o.setter)); order != 0 {
		return order < 0
	}
	if s.removed() != o.removed() { // One is what the other has expired into.
		return o.removed()
	}
	return bytes.Compare(s.encoded, o.encoded) < 0
}

type settings struct {
	byID     map[settingID]*setting
	shards   *shards
	removals oldestFirst
	expiring soonestFirst
	horizons horizons
	highest  uint64        // This is the highest stamp seen so far.
	digest   atomic.Uint64 // the XOR of each setting's hash

	specs               map[string]*sharedSpec // by their wire form
	bytes               atomic.Int64
	overrideBytes, room int64 // the part of bytes in overrides in force, and its bound or 0
}

// inForce counts the overrides and scales.
func (ss *settings) inForce() int { return len(ss.byID) - len(ss.removals) - len(ss.horizons.all) }

// adds reports whether s would be one more setting in force.
func (ss *settings) adds(s *setting) bool {
	old := ss.byID[s.settingID]
	return !s.removed() && (old == nil || old.removed() && old.before(s))
}

// put keeps s unless a later setting is known, and returns the one it replaced.
func (ss *settings) put(s *setting) (old *setting, kept bool) {
	if s.kind != horizonRecord {
		ss.highest = max(ss.highest, s.stamp)
	}
	if old = ss.byID[s.settingID]; old != nil && !old.before(s) {
		return nil, false
	}
	if old != nil {
		ss.forget(old)
	}
	if ss.shards == nil {
		ss.shards = new(shards)
	}
	hash := xxhash.Sum64(s.encoded)
	ss.weigh(s, 1)
	ss.byID[s.settingID] = s
	ss.shards.add(s, hash)
	ss.digest.Store(ss.digest.Load() ^ hash)
	if s.removed() {
		heap.Push(&ss.removals, s)
	} else if s.until != 0 {
		heap.Push(&ss.expiring, s)
	} else if s.kind == horizonRecord {
		ss.horizons.add(s)
	}
	if len(ss.horizons.all) > maxHorizons {
		ss.forget(ss.horizons.all[0])
	}
	if len(ss.removals) > maxRemovals {
		ss.forget(ss.removals[0])
	}
	return old, old != nil || ss.byID[s.settingID] == s
}

func (ss *settings) forget(s *setting) {
	hash := xxhash.Sum64(s.encoded)
	ss.weigh(s, -1)
	delete(ss.byID, s.settingID)
	ss.shards.remove(s, hash)
	ss.digest.Store(ss.digest.Load() ^ hash)
	if s.removed() {
		heap.Remove(&ss.removals, int(s.position))
	} else if s.until != 0 {
		heap.Remove(&ss.expiring, int(s.position))
	} else if s.kind == horizonRecord {
		ss.horizons.remove(s)
	}
}

// oldestFirst is a [heap.Interface].
type oldestFirst []*setting

func (h oldestFirst) Len() int           { return len(h) }
func (h oldestFirst) Less(i, j int) bool { return h[i].before(h[j]) }

func (h oldestFirst) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].position, h[j].position = int32(i), int32(j)
}

func (h *oldestFirst) Push(s any) {
	s.(*setting).position = int32(len(*h))
	*h = append(*h, s.(*setting))
}

func (h *oldestFirst) Pop() any {
	last := len(*h) - 1
	s := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return s
}

// SetOverride gives one key a rule of its own, or with the zero Rule removes
// that, and returns the change for [Policy.Merge]. wall is the time in Unix
// nanoseconds. The rule inherits the options that it leaves unset, see [Inherit].
//
// A limit that the file lacks is accepted, since calls to any process may bring
// its rule. Where the key is hashed, it may also be given as [Policy.List] shows it.
func (p *Policy) SetOverride(limit, key string, rule bucket.Rule, wall int64) (delta []byte, err error) {
	return p.setOverride(limit, key, rule, wall, 0)
}

func (p *Policy) setOverride(limit, key string, rule bucket.Rule, wall, until int64) (delta []byte, err error) {
	s, err := p.prepareOverride(limit, key, rule, until)
	if err != nil {
		return nil, err
	}
	return p.setAll(s)(wall)
}

// prepareOverride returns a setting that lacks only its stamp.
func (p *Policy) prepareOverride(limit, key string, rule bucket.Rule, until int64) (_ *setting, err error) {
	if err := checkNames(limit, key, ""); err != nil {
		return nil, err
	}
	if key, err = p.overrideKey(limit, key, &rule); err != nil {
		return nil, err
	}
	s := &setting{settingID: settingID{overrideRecord, strings.Clone(limit), hashKey(limit, key)}, until: until}
	if rule.Location == time.UTC && rule.Align >= bucket.AlignDay {
		// A compiled rule does not tell UTC from no time zone, and a rule with no zone would inherit the limit's.
		if rule.Location, err = time.LoadLocation("Etc/UTC"); err != nil {
			return nil, bucket.Invalid("timezone", "%v", err)
		}
	}
	if !rule.IsZero() {
		if s.spec, err = p.zones.NewSpec(limit, rule); err != nil {
			return nil, err
		}
	}
	conceal := rule.HashKeys
	if l := p.file.Load().limits[limit]; l != nil {
		if whole := Inherit(rule, &l.own.Rule); rule.LocalFirst {
			if err := whole.Validate(); err != nil {
				return nil, err
			}
		}
		conceal = conceal || l.inFile(l.keys, key, "").Rule.HashKeys
		for _, tier := range l.tiers {
			conceal = conceal || tier.Rule.HashKeys
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if isHash(key) && (conceal || p.settings.byID[settingID{overrideRecord, limit, key}] != nil) {
		s.hash = strings.Clone(key)
	} else if !conceal && s.spec != nil {
		s.key = strings.Clone(key)
	}
	return s, nil
}

// SetScale multiplies every rule of a limit by factor, or with 1 ends that, and
// returns the change for [Policy.Merge]. wall is the time in Unix nanoseconds.
func (p *Policy) SetScale(limit string, factor float64, wall int64) (delta []byte, err error) {
	if err := checkNames(limit, "", ""); err != nil {
		return nil, err
	}
	if !validScale(factor) {
		return nil, bucket.Invalid("factor", "must be from 0.000001 to 1000000, not %v", factor)
	}
	return p.setAll(&setting{settingID: settingID{kind: scaleRecord, limit: strings.Clone(limit)}, scale: factor})(wall)
}

func validScale(factor float64) bool { return factor >= minScale && factor <= maxScale }

func tooManySettings() error {
	return bucket.Invalid("override", "there are already %d overrides and scales; remove some, or use tiers", maxSettings)
}

func (p *Policy) applySetting(s *setting) (changed bool) {
	if s.kind == horizonRecord {
		s = p.settings.horizons.stepped(s)
	}
	old, kept := p.settings.put(s)
	if kept {
		p.enforce(s, old)
	}
	return kept
}

// enforce makes requests see s in place of old, which may be nil.
func (p *Policy) enforce(s, old *setting) {
	if s.kind == horizonRecord {
		return
	}
	p.tune(s.limit, func(t *tuning) {
		if s.kind == scaleRecord {
			t.scale.store(s.scale)
			return
		}
		// The new entries go in before the old ones go out, so that a request
		// in between never sees the key without an override.
		if s.spec == nil {
			t.byHash.remove(s.hash)
		} else if t.byHash.put(s.hash, s.spec); s.concealed() {
			t.concealed.Add(1)
		} else {
			t.byKey.put(s.key, s.spec)
		}
		if old != nil && old.concealed() {
			t.concealed.Add(-1)
		} else if old != nil && old.spec != nil && (s.spec == nil || s.concealed()) {
			t.byKey.remove(old.key)
		}
	})
}

// concealed reports whether s is an override of which only the key's hash is known.
func (s *setting) concealed() bool { return s.spec != nil && s.key == "" && s.hash != "" }

// SettingsDigest is equal where the overrides and scales are, and 0 before any is set.
func (p *Policy) SettingsDigest() uint64 { return p.settings.digest.Load() }
