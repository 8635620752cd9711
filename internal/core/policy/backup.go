package policy

import (
	"errors"
	"slices"

	"github.com/rlnode/rlnode/bucket"
)

// Exported returns the records of the overrides and scales in force in one shard. The caller must not change them.
func (p *Policy) Exported(shard int) (records [][]byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.settings.shards.at(shard).list {
		if !s.removed() && s.kind != horizonRecord { // An import sets the horizons that its buckets need.
			records = append(records, s.encoded)
		}
	}
	return records
}

// Import is exported settings that have been checked.
type Import struct {
	Changes []Change
	Durable bool // Some override needs a data directory.
}

// PrepareImport reads exported records, and changes nothing. Each keeps its stamp, so
// it gives way to whatever was set or removed since, and is no news a second time.
func (p *Policy) PrepareImport(records []byte, wall int64) (im Import, _ error) {
	sets, lowerings, err := p.decodeRecords(records, 0)
	if err == nil && (len(lowerings) > 0 || slices.ContainsFunc(sets, func(s *setting) bool { return s.removed() || s.kind == horizonRecord })) {
		err = errors.New("it is not in force")
	}
	if err != nil {
		return im, bucket.Invalid("export", "has an override that this node cannot read: %v", err)
	}
	sets = slices.DeleteFunc(sets, func(s *setting) bool { return s.until != 0 && s.until <= wall })
	im.Durable = slices.ContainsFunc(sets, func(s *setting) bool { return s.spec != nil && s.spec.Rule.Durable })
	for part := range inParts(sets) {
		im.Changes = append(im.Changes, p.keepAll(part))
	}
	return im, nil
}

// keepAll returns the change that merges sets. It passes on those that are no news
// here too: an earlier try may have failed before they reached a majority.
func (p *Policy) keepAll(sets []*setting) Change {
	return func(int64) (delta []byte, _ error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		growth := 0
		for _, s := range sets {
			if p.settings.adds(s) {
				growth++
			}
		}
		if growth > 0 && p.settings.inForce()+growth > maxSettings {
			return nil, tooManySettings()
		}
		for _, s := range sets {
			p.applySetting(s)
			delta = append(delta, s.encoded...)
		}
		return delta, nil
	}
}
