package buckets

import (
	"unsafe"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/buckets/table"
)

// hasExtra marks an entry's tag as an index into store.extras. Any other tag
// is the number of the bucket's rule in the registry.
const hasExtra = 1 << 31

// store is the memory of a partition that has buckets.
type store struct {
	registry *Registry
	table    table.Table

	extras []*extra
	free   []uint32 // unused indexes of extras
	spare  *extra   // The last extra freed is kept, which saves an allocation for each permit and claim.

	extraBytes           int64
	counted, countedSide int64 // bytes reported to the registry
}

// place is where a bucket is stored. Its entry is nil if the bucket is absent.
type place struct {
	ref   table.Ref
	entry table.Entry
	rule  *rule
	// siblings is the algorithms of the key's other buckets, if the search did not find this one.
	siblings algorithms
}

func (s *store) rule(tag uint32) *rule {
	if tag&hasExtra != 0 {
		return s.extras[tag&^hasExtra].rule
	}
	return s.registry.rule(tag)
}

// Salt implements table.Salter.
func (s *store) Salt(tag uint32) uint64 { return s.rule(tag).spec.salt }

func (s *store) place(ref table.Ref, e table.Entry) place {
	return place{ref: ref, entry: e, rule: s.rule(e.Tag())}
}

// extra returns the extra of a stored bucket, or nil.
func (s *store) extra(at *place) *extra {
	if tag := at.entry.Tag(); tag&hasExtra != 0 {
		return s.extras[tag&^hasExtra]
	}
	return nil
}

// needExtra gives st an extra if it has none. A save must follow.
func (s *store) needExtra(st *state) {
	if st.extra == nil {
		if st.extra, s.spare = s.spare, nil; st.extra == nil {
			st.extra = new(extra)
		}
	}
}

// save stores st, whose extra must be the bucket's own or come from needExtra.
func (s *store) save(at *place, st *state) {
	if !at.rule.spec.equal(st.spec) {
		was := at.rule
		at.rule = s.registry.acquire(st.spec)
		if x := s.extra(at); x != nil {
			x.rule = at.rule
		} else {
			at.entry.SetTag(at.rule.number)
		}
		was.release()
	}
	if logRoom(at) < st.log.len() {
		s.growLog(at, st)
	} else if size := st.historySize(s.registry); size > len(at.entry.Value()) {
		s.resize(at, size)
	}
	st.pack(at.entry.Value())
	if st.extra != nil {
		s.saveExtra(at, st)
	}
}

// logRoom returns how many marks a sliding window's entry can take.
func logRoom(at *place) int { return max(len(at.entry.Value())-logHeader, 0) / markBytes }

// growLog makes room for the log. If its limit must stop growing, it coarsens the log instead.
func (s *store) growLog(at *place, st *state) {
	room := logRoom(at)
	if room < maxMarks && s.registry.admitsMarks(at.rule.limit) {
		room = min(max(st.log.len(), 2*room), maxMarks)
		if amount := st.spec.Rule.Amount; int64(st.log.len()) <= amount {
			room = int(min(int64(room), amount)) // Only debt can need more marks than the amount.
		}
		s.resize(at, logHeader+room*markBytes)
	}
	st.log.squeeze(room)
}

// shrinkLog gives back the room of a log that has mostly expired.
func (s *store) shrinkLog(at *place, st *state) {
	if room := logRoom(at); st.spec.Rule.Algorithm == bucket.Sliding && room > 8 && st.log.len() < room/4 {
		s.resize(at, logHeader+max(2*st.log.len(), firstMarks)*markBytes)
		st.pack(at.entry.Value())
	}
}

func (s *store) resize(at *place, size int) {
	was := len(at.entry)
	at.ref, at.entry = s.table.Resize(at.ref, size)
	s.registry.weigh(at.rule.limit, int64(len(at.entry)-was))
	s.account()
}

// saveExtra ties st's extra to the entry, or unties it if it has become empty.
func (s *store) saveExtra(at *place, st *state) {
	x, tag := st.extra, at.entry.Tag()
	size := x.bytes()
	var grown int64 // A spare extra is no limit's.
	if !x.empty() {
		grown = size
	}
	if tag&hasExtra != 0 {
		grown -= x.counted
	}
	if grown != 0 {
		at.rule.limit.held.Add(grown)
	}
	s.extraBytes += size - x.counted
	x.counted = size
	switch {
	case x.empty():
		if tag&hasExtra != 0 {
			s.extras[tag&^hasExtra] = nil
			s.free = append(s.free, tag&^hasExtra)
			at.entry.SetTag(at.rule.number)
		}
		s.dropSpare()
		x.reset()
		s.spare, x.rule, st.extra = x, nil, nil
	case tag&hasExtra == 0:
		if len(s.free) == 0 {
			s.free = append(s.free, uint32(len(s.extras)))
			s.extras = append(s.extras, nil)
		}
		i := s.free[len(s.free)-1]
		s.free = s.free[:len(s.free)-1]
		s.extras[i], x.rule = x, at.rule
		at.entry.SetTag(i | hasExtra)
	}
	s.account()
}

func (s *store) dropSpare() {
	if s.spare != nil {
		s.extraBytes -= s.spare.counted
		s.spare = nil
	}
}

// trim gives back the memory kept for extras to come.
func (s *store) trim() {
	s.dropSpare()
	if len(s.free) == len(s.extras) {
		s.extras, s.free = nil, nil
	}
}

// weight is what a bucket counts for when limits are compared.
func weight(at *place) int64 {
	const slot = 10
	return int64(len(at.entry) + slot)
}

// insert adds a full bucket.
func (s *store) insert(spec *Spec, key string) place {
	at := place{rule: s.registry.acquire(spec)}
	at.ref, at.entry = s.table.Insert(spec.salt, key, at.rule.number, firstValueSize(spec.Rule.Algorithm))
	s.registry.weigh(at.rule.limit, weight(&at))
	s.registry.keys.Add(1)
	s.account()
	return at
}

func (s *store) delete(at *place) {
	if x := s.extra(at); x != nil {
		at.rule.limit.held.Add(-x.counted)
	}
	s.table.Delete(at.ref)
	s.registry.weigh(at.rule.limit, -weight(at))
	s.registry.keys.Add(-1)
	at.rule.release()
}

// account brings the registry's totals up to date. It writes only if they moved.
func (s *store) account() {
	side := s.extraBytes + int64(8*cap(s.extras)+4*cap(s.free))
	s.report(int64(unsafe.Sizeof(*s))+int64(s.table.Bytes())+side, side)
}

func (s *store) report(total, side int64) {
	if total != s.counted || side != s.countedSide {
		s.registry.count(total-s.counted, side-s.countedSide)
		s.counted, s.countedSide = total, side
	}
}
