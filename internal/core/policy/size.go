package policy

import (
	"fmt"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/buckets"
)

// This file estimates the memory of the limits file and the settings, which a node counts toward its cap.

const (
	// These are what each thing occupies beside its text, with its places in maps and heaps.
	settingBytes = 260
	indexedBytes = 260 // more for an override in force
	specBytes    = 400
	entryBytes   = 150 // a limit of the file, or one of its tiers or keys
)

// Bytes returns about how much memory the limits file and the settings take.
func (p *Policy) Bytes() int64 { return p.file.Load().bytes + p.settings.bytes.Load() }

// SetRoom bounds the bytes of the overrides that this process will set. Those
// that others have set are always taken. It must precede any change.
func (p *Policy) SetRoom(bytes int64) { p.settings.room = bytes }

func (f *file) weigh() (bytes int64) {
	seen := map[*buckets.Spec]bool{}
	add := func(spec *buckets.Spec) {
		if bytes += entryBytes; !seen[spec] {
			seen[spec], bytes = true, bytes+sizeOfSpec(spec)
		}
	}
	for _, l := range f.limits {
		add(l.own)
		for _, specs := range []map[string]*buckets.Spec{l.tiers, l.keys} {
			for _, spec := range specs {
				add(spec)
			}
		}
	}
	return bytes + 2*int64(len(f.encoded))
}

func sizeOfSpec(spec *buckets.Spec) int64 { return int64(specBytes + 3*len(spec.Wire)) }

// size leaves out the spec, which settings share.
func (s *setting) size() int64 {
	text := len(s.limit) + len(s.hash) + len(s.key)
	if s.spec == nil {
		return int64(settingBytes + 2*text)
	}
	return int64(settingBytes + indexedBytes + 2*text + len(s.spec.Wire))
}

// sharedSpec is the one copy of a rule that overrides have.
type sharedSpec struct {
	*buckets.Spec
	users int
}

// weigh counts s in, and gives it the shared copy of its rule, or with a sign of -1 counts it out.
func (ss *settings) weigh(s *setting, sign int) {
	bytes := s.size()
	if s.spec != nil {
		shared := ss.specs[string(s.spec.Wire)]
		if shared == nil {
			shared = &sharedSpec{Spec: s.spec}
			ss.specs[string(s.spec.Wire)], bytes = shared, bytes+sizeOfSpec(s.spec)
		} else if sign > 0 {
			s.spec = shared.Spec
		}
		if shared.users += sign; shared.users == 0 {
			delete(ss.specs, string(s.spec.Wire))
			bytes += sizeOfSpec(s.spec)
		}
		ss.overrideBytes += int64(sign) * bytes
	}
	ss.bytes.Add(int64(sign) * bytes)
}

// byteGrowth is growth for the bytes of overrides. It errs high, by the rules that would lose their last user.
func (ss *settings) byteGrowth(sets []*setting, fresh interner) (bytes int64) {
	for _, s := range sets {
		if old := ss.byID[s.settingID]; old != nil && old.spec != nil {
			bytes -= old.size()
		}
		if s.spec == nil {
			continue
		}
		if bytes += s.size(); ss.specs[string(s.spec.Wire)] == nil && fresh[string(s.spec.Wire)] == nil {
			bytes += sizeOfSpec(fresh.intern(s.spec))
		}
	}
	return bytes
}

// checkRoom returns an error if overrides may not grow by so many bytes.
func (ss *settings) checkRoom(growth int64) error {
	if ss.room == 0 || growth <= 0 || ss.overrideBytes+growth <= ss.room {
		return nil
	}
	return fmt.Errorf("%w: overrides would take over %d KiB, which is half of max-memory; raise that, remove some, or use tiers", bucket.ErrOutOfMemory, ss.room>>10)
}
