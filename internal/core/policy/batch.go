package policy

import (
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/rlnode/rlnode/bucket"
)

// Override is one key's rule among many that are set together. The zero Rule removes it.
type Override struct {
	Limit, Key string
	Rule       bucket.Rule
	Until      time.Time // when it expires, unless that is zero
}

// Change makes a change of settings, given the time in Unix nanoseconds, and
// returns it for [Policy.Merge].
type Change func(wall int64) (delta []byte, err error)

// partBytes is about the size of each change into which many overrides are divided.
const partBytes = 64 << 10

// PrepareOverrides checks that all of list can be set, and returns the changes
// that do so. It changes nothing itself. Of two entries for one key the later wins.
//
// The changes go through the shards in order, so each is stored once or twice in all.
func (p *Policy) PrepareOverrides(list []Override, wall int64) ([]Change, error) {
	if len(list) > maxSettings+maxRemovals {
		return nil, bucket.Invalid("overrides", "at most %d can be set and %d removed at once, and these are %d", maxSettings, maxRemovals, len(list))
	}
	sets, specs := make([]*setting, len(list)), interner{}
	for i, o := range list {
		var err error
		if sets[i], err = p.prepareUntil(o, wall); err != nil {
			return nil, fmt.Errorf("override %d, of limit %.64q: %w", i+1, o.Limit, err)
		}
		if sets[i].spec != nil {
			sets[i].spec = specs.intern(sets[i].spec)
		}
	}
	sets = lastOfEach(sets)
	growth, inForce, bytes, fresh := 0, 0, int64(0), interner{}
	var full error
	for part := range slices.Chunk(sets, 1000) {
		p.mu.Lock()
		growth, inForce = growth+p.settings.growth(part), p.settings.inForce()
		bytes += p.settings.byteGrowth(part, fresh)
		full = p.settings.checkRoom(bytes)
		p.mu.Unlock()
	}
	if growth > 0 && inForce+growth > maxSettings {
		return nil, bucket.Invalid("overrides", "these would make %d overrides and scales, and there can be %d; remove some, or use tiers",
			inForce+growth, maxSettings)
	}
	if full != nil {
		return nil, full
	}
	// Removals go first, since the rest may need their room.
	var removals, others [Shards][]*setting
	for _, s := range sets {
		if i := shardOf(s.settingID); s.removed() {
			removals[i] = append(removals[i], s)
		} else {
			others[i] = append(others[i], s)
		}
	}
	sets = slices.Concat(append(removals[:], others[:]...)...)
	var changes []Change
	for part := range inParts(sets) {
		changes = append(changes, p.setAll(part...))
	}
	return changes, nil
}

// inParts yields sets in runs of about partBytes.
func inParts(sets []*setting) iter.Seq[[]*setting] {
	return func(yield func([]*setting) bool) {
		for first, end, size := 0, 0, 0; end < len(sets); {
			if size, end = size+len(sets[end].append(nil)), end+1; size < partBytes && end < len(sets) {
				continue
			}
			if !yield(sets[first:end]) {
				return
			}
			first, size = end, 0
		}
	}
}

func (p *Policy) prepareUntil(o Override, wall int64) (*setting, error) {
	if o.Until.IsZero() {
		return p.prepareOverride(o.Limit, o.Key, o.Rule, 0)
	}
	until, err := expiryOf(&o.Rule, o.Until.Sub(time.Unix(0, wall)), wall)
	if err != nil {
		return nil, err
	}
	return p.prepareOverride(o.Limit, o.Key, o.Rule, until)
}

// lastOfEach drops the settings that a later one replaces.
func lastOfEach(sets []*setting) []*setting {
	last := make(map[settingID]*setting, len(sets))
	for _, s := range sets {
		last[s.settingID] = s
	}
	return slices.DeleteFunc(sets, func(s *setting) bool { return last[s.settingID] != s })
}

// growth returns how many more settings would be in force with sets, which differ in their IDs.
func (ss *settings) growth(sets []*setting) (n int) {
	for _, s := range sets {
		if old := ss.byID[s.settingID]; old != nil && !old.removed() {
			n--
		}
		if !s.removed() {
			n++
		}
	}
	return n
}

// setAll returns the change that sets each of sets, or none of them.
func (p *Policy) setAll(sets ...*setting) Change {
	return func(wall int64) (delta []byte, _ error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if growth := p.settings.growth(sets); growth > 0 && p.settings.inForce()+growth > maxSettings {
			return nil, tooManySettings()
		}
		if err := p.settings.checkRoom(p.settings.byteGrowth(sets, interner{})); err != nil {
			return nil, err
		}
		for _, s := range sets {
			// Later than everything seen here, whatever the wall clock says.
			s.stamp, s.setter = max(uint64(max(wall, 0)), p.settings.highest+1), p.self
			s.encoded = s.append(nil)
			p.applySetting(s)
			delta = append(delta, s.encoded...)
		}
		return delta, nil
	}
}
