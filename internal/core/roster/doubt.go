package roster

import (
	"iter"
	"math"
	"slices"

	"github.com/rlnode/rlnode/internal/core/codec"
)

// Doubt marks partitions whose every holder was missing at one roster. Their
// keys count as spent to the full as of that moment, because absent state must
// never be taken for a fresh budget.
//
//	Awaited -> (removed)                       a holder or its disk has come back
//	Awaited -> WrittenOff -> Lost -> (removed) no complete copy is left
//
// Doubt lives in the roster so that it is agreed, replicated and stored with no
// mechanism of its own. Its slices are shared between rosters, and never edited.
type Doubt struct {
	// Number is the roster in which it arose. Each node dates that for itself.
	Number uint64
	Stage  Stage
	// Peak is that roster's, or its size if that is more. It says how long the
	// missing holders' leases can have run on; 0 means that they were dead.
	Peak int
	// LostAt is the roster in which an Awaited doubt became Lost.
	LostAt uint64
	// Holders each had a complete copy. Any one of them can end the doubt.
	Holders []Identity
	// Exposed says that every holder's disk was failing, so that it awaits Roster.Witnesses too.
	Exposed bool
	// Partitions is sorted. Empty means every partition; see Roster.Branch.
	Partitions []uint16
}

// Stage is how far a Doubt has come.
type Stage uint8

// The stages.
const (
	// Awaited: the holders may come back, and the doubt binds every limit.
	Awaited Stage = iota
	// WrittenOff: each is gone for good, or back with an incomplete copy. The doubt
	// still binds every limit, while nodes hand in whatever copies they have.
	WrittenOff
	// Lost: limits that take over a minute to refill go on from what is known,
	// and the doubt binds the others until they have refilled.
	Lost
	stages
)

// Missing describes a holder that some Awaited doubt waits for, or a witness, with what the
// leader knew of it when it went.
type Missing struct {
	Identity
	Name, Addr string
	Disk       bool // it had a data directory
	Sound      bool // which had every durable yes
	Listed     bool // the fleet's name listed it
	Closed     bool // its stream closed, rather than fell silent
	Size       int  // the number of live members, with it
	// Gone says that its copies will never come back.
	Gone bool
	// Seen says that it has been back, with copies that ended no doubt. If it leaves before
	// those are called for, it is awaited again.
	Seen bool
}

// Dated yields the Number of each doubt, each lost allowance and each dead member.
func (r *Roster) Dated(yield func(number uint64) bool) {
	for _, d := range r.Doubts {
		if !yield(d.Number) {
			return
		}
	}
	for _, l := range r.Allowances.Lost {
		if !yield(l.Number) {
			return
		}
	}
	for _, d := range r.Casualties.Dead {
		if !yield(d.Number) {
			return
		}
	}
}

// Each yields the partitions, among count, that are in this doubt.
func (d *Doubt) Each(count int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for p := 0; len(d.Partitions) == 0 && p < count; p++ {
			if !yield(p) {
				return
			}
		}
		for _, p := range d.Partitions {
			if int(p) < count && !yield(int(p)) {
				return
			}
		}
	}
}

// DoubtedAfter reports whether partition p is in a doubt that arose after the roster with the given number.
func (r *Roster) DoubtedAfter(number uint64, p int) bool {
	return slices.ContainsFunc(r.Doubts, func(d Doubt) bool {
		_, listed := slices.BinarySearch(d.Partitions, uint16(p))
		return d.Number > number && (listed || len(d.Partitions) == 0)
	})
}

// RecordDoubts adds to r, the roster after before, a doubt for each partition
// that r leaves with no complete copy. describe is asked about their holders.
func (r *Roster) RecordDoubts(before *View, describe func(*Member) Missing) {
	failed := make([]bool, len(before.Members))
	for i := range before.Members {
		failed[i] = !r.lists(before.Members[i].Identity())
	}
	byHolders := map[string]int{} // indexes into r.Doubts
	for p := range before.Partitions() {
		holders := before.CompleteHolders(p)
		if slices.ContainsFunc(holders, func(i uint16) bool { return !failed[i] }) {
			continue
		}
		slices.Sort(holders)
		var key []byte
		for _, i := range holders {
			key = codec.Uint(key, uint64(i))
		}
		at, known := byHolders[string(key)]
		if !known {
			at, byHolders[string(key)] = len(r.Doubts), len(r.Doubts)
			d := Doubt{Number: r.Number, Peak: max(before.Peak, len(before.Members))}
			for _, i := range holders {
				holder := &before.Members[i]
				if d.Holders = append(d.Holders, holder.Identity()); r.missing(holder.Identity()) == nil {
					r.Missing = append(r.Missing, describe(holder))
				}
			}
			d.Exposed = r.onFailingDisks(d.Holders)
			r.Doubts = append(r.Doubts, d)
		}
		r.Doubts[at].Partitions = append(r.Doubts[at].Partitions, uint16(p))
	}
}

// onFailingDisks reports whether some of the missing holders had a disk, and none a sound one.
func (r *Roster) onFailingDisks(holders []Identity) bool {
	return slices.ContainsFunc(holders, func(h Identity) bool { return r.missing(h).Disk }) &&
		!slices.ContainsFunc(holders, func(h Identity) bool { return r.missing(h).Sound })
}

// Awaits reports whether m may still come back, and is not back now.
func (r *Roster) Awaits(m *Missing) bool {
	returned, _ := r.returned(m)
	return !m.Gone && !returned
}

func (r *Roster) missing(tenure Identity) *Missing {
	if i := slices.IndexFunc(r.Missing, func(m Missing) bool { return m.Identity == tenure }); i >= 0 {
		return &r.Missing[i]
	}
	return nil
}

// returned reports whether a live member has m's state, and how it was kept if it is complete.
func (r *Roster) returned(m *Missing) (returned bool, complete Kept) {
	for i := range r.Members {
		if kept := r.Members[i].Brings(m.Identity); kept != 0 && r.Members[i].State != Failed {
			if kept == InMemory || m.Sound && kept != Behind {
				return true, kept
			}
			return true, 0
		}
	}
	return false, 0
}

// Source returns the holder whose copy is to end d, if one is back with a complete copy.
//
// Only one copy is restored. Two may differ in writes that nobody acknowledged,
// and a merge of them could have a call's outcome without its effect.
func (r *Roster) Source(d *Doubt) (source Identity, found bool) {
	var best Kept
	for _, holder := range d.Holders {
		if _, kept := r.returned(r.missing(holder)); kept > best {
			source, best = holder, kept
		}
	}
	return source, best != 0
}

// Restoring reports whether some doubt has a Source.
func (r *Roster) Restoring() bool {
	return slices.ContainsFunc(r.Doubts, func(d Doubt) bool {
		_, found := r.Source(&d)
		return found
	})
}

// Resolving reports whether ResolveDoubts has work that needs no further news.
func (r *Roster) Resolving() bool {
	return len(r.Doubts) > 0 && r.Next().ResolveDoubts(func(*Missing) bool { return false }, func(*Doubt) bool { return false })
}

// ResolveDoubts moves each doubt on by one stage if it can, and reports whether
// anything changed. gone says whether a holder or witness is known to be gone for good,
// and expired whether every limit that a Lost doubt binds has refilled.
//
// Under the roster before r, which must be settled, every member must have
// handed in all the state that its doubts called for.
func (r *Roster) ResolveDoubts(gone func(*Missing) bool, expired func(*Doubt) bool) (changed bool) {
	back := map[Identity]bool{}
	for i := range r.Missing {
		m := &r.Missing[i]
		returned, complete := r.returned(m)
		switch back[m.Identity] = complete != 0; {
		case returned && !m.Seen:
			m.Seen, changed = true, true
		case !returned && !m.Gone && gone(m):
			m.Gone, changed = true, true
		}
	}
	witnesses := len(r.Witnesses)
	r.Witnesses = slices.DeleteFunc(r.Witnesses, func(w Missing) bool { return gone(&w) })
	changed = changed || len(r.Witnesses) < witnesses
	awaited := map[Identity]bool{}
	kept := r.Doubts[:0]
	for _, d := range r.Doubts {
		absent := d.Exposed && len(r.Witnesses) > 0 || slices.ContainsFunc(d.Holders, func(h Identity) bool { return r.Awaits(r.missing(h)) })
		switch {
		case d.Stage == Lost && expired(&d), slices.ContainsFunc(d.Holders, func(h Identity) bool { return back[h] }):
			changed = true
			continue
		case d.Stage == WrittenOff && absent: // It may have died before it had handed in its copies.
			d.Stage, changed = Awaited, true
		case d.Stage == WrittenOff:
			d.Stage, d.LostAt, d.Holders, d.Exposed, changed = Lost, r.Number, nil, false, true
		case d.Stage == Awaited && !absent:
			d.Stage, changed = WrittenOff, true
		}
		for _, h := range d.Holders {
			awaited[h] = true
		}
		kept = append(kept, d)
	}
	r.Doubts = kept
	r.Missing = slices.DeleteFunc(r.Missing, func(m Missing) bool { return !awaited[m.Identity] })
	return changed
}

func appendMissing(b []byte, list []Missing) []byte {
	b = codec.Uint(b, uint64(len(list)))
	for _, m := range list {
		b = codec.Uint(codec.Bytes(codec.Bytes(m.Append(b), m.Name), m.Addr), uint64(m.Size))
		b = codec.Flags(b, m.Disk, m.Sound, m.Listed, m.Closed, m.Gone, m.Seen)
	}
	return b
}

func readMissing(in *codec.Reader) (list []Missing) {
	for n := in.Count(); n > 0 && in.Err() == nil; n-- {
		m := Missing{Identity: ReadIdentity(in), Name: in.Text(), Addr: in.Text(), Size: in.Below(MaxMembers + 1)}
		in.Flags(&m.Disk, &m.Sound, &m.Listed, &m.Closed, &m.Gone, &m.Seen)
		list = append(list, m)
	}
	return list
}

func (r *Roster) appendDoubts(b []byte) []byte {
	b = codec.Uint(appendMissing(appendMissing(b, r.Missing), r.Witnesses), uint64(len(r.Doubts)))
	for _, d := range r.Doubts {
		b = codec.Uint(codec.Uint(codec.Uint(codec.Uint(b, d.Number), uint64(d.Stage)), uint64(d.Peak)), d.LostAt)
		b = codec.Uint(codec.Flags(b, d.Exposed), uint64(len(d.Holders)))
		for _, h := range d.Holders {
			b = h.Append(b)
		}
		b = codec.Uint(b, uint64(len(d.Partitions)))
		for _, p := range d.Partitions {
			b = codec.Uint(b, uint64(p))
		}
	}
	return b
}

func (r *Roster) readDoubts(in *codec.Reader) {
	r.Missing, r.Witnesses = readMissing(in), readMissing(in)
	for n := in.Count(); n > 0 && in.Err() == nil; n-- {
		d := Doubt{Number: in.Uint(), Stage: Stage(in.Below(int(stages))), Peak: in.Below(2*MaxMembers + 1), LostAt: in.Uint()}
		in.Flags(&d.Exposed)
		for range in.Below(MaxReplicas + 1) {
			if d.Holders = append(d.Holders, ReadIdentity(in)); r.missing(d.Holders[len(d.Holders)-1]) == nil {
				in.Fail()
			}
		}
		for n := in.Count(); n > 0 && in.Err() == nil; n-- {
			d.Partitions = append(d.Partitions, uint16(in.Below(math.MaxUint16)))
		}
		r.Doubts = append(r.Doubts, d)
	}
}
