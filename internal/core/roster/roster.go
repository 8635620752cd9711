// Package roster defines the cluster's one agreed value, a numbered list of
// members, and derives from it which members hold each partition, and which
// partitions are in doubt because every holder is missing.
package roster

import (
	"cmp"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/rlnode/rlnode/internal/core/codec"
)

// MaxMembers bounds a roster.
const MaxMembers = 1000

// maxAncestors bounds a roster's memory of its lineage. A node that comes back
// from further away is taken for a node of another cluster.
const maxAncestors = 16

// Roster is immutable once agreed.
type Roster struct {
	// Cluster names a lineage of rosters, each chosen by a quorum of the one
	// before. It is drawn at founding, and again whenever nodes carry on with no
	// quorum. If the missing members were not gone after all, the two sides then
	// meet as two clusters, and never as two versions of one roster.
	Cluster uint64
	// Ancestors lists the lineages that this one continues, the nearest last.
	Ancestors []Fork
	Number    uint64
	// Peak is the size of the last roster that every member was known to have.
	// It bounds the lease of a member that has missed the later ones.
	Peak int
	// Closed keeps a new cluster from deciding until saved state is merged.
	Closed bool
	// Members is sorted by name. Only a Failed member shares its name with
	// another, and it comes first.
	Members []Member
	// Doubts lists the partitions that lost every holder, and Missing describes
	// the holders that they wait for.
	Doubts  []Doubt
	Missing []Missing
	// Witnesses are the absent members whose disks may have the only copy of a durable yes; see witness.go.
	Witnesses []Missing

	Allowances Allowances
	Casualties Casualties
}

// Fork says that a lineage shares the rosters of Cluster before number At.
type Fork struct{ Cluster, At uint64 }

// Find returns the member with the given ID, or nil.
func (r *Roster) Find(id ID) *Member {
	for i := range r.Members {
		if r.Members[i].ID == id {
			return &r.Members[i]
		}
	}
	return nil
}

// lists reports whether the given tenure is that of a live member.
func (r *Roster) lists(tenure Identity) bool {
	m := r.Find(tenure.ID)
	return m != nil && m.State != Failed && m.Incarnation == tenure.Incarnation
}

// Named returns the member with the given name that has not failed, or nil.
func (r *Roster) Named(name string) *Member {
	if i, ok := slices.BinarySearchFunc(r.Members, Member{Name: name}, byName); ok {
		return &r.Members[i]
	}
	return nil
}

func byName(a, b Member) int {
	rank := func(m *Member) int {
		if m.State == Failed {
			return 0
		}
		return 1
	}
	return cmp.Or(cmp.Compare(a.Name, b.Name), rank(&a)-rank(&b))
}

// Count returns the number of members in state s.
func (r *Roster) Count(s State) int {
	n := 0
	for i := range r.Members {
		if r.Members[i].State == s {
			n++
		}
	}
	return n
}

// Live returns the number of members that have not failed.
func (r *Roster) Live() int { return len(r.Members) - r.Count(Failed) }

// Settled reports whether no partition is changing holders.
func (r *Roster) Settled() bool { return r.Count(Active) == len(r.Members) }

// Quorum reports whether the live members for which has is true may decide for
// the roster: they are a majority, or exactly half with the oldest member.
//
// Any two quorums of a roster share a member, which is all that the vote and
// the lease rest on. Evidence that a member is dead never counts: even when it
// is true, it does not say what that member agreed to before it died.
func (r *Roster) Quorum(has func(*Member) bool) bool {
	var oldest *Member
	have, live := 0, 0
	for i := range r.Members {
		m := &r.Members[i]
		if m.State == Failed {
			continue
		}
		if live++; has(m) {
			have++
		}
		if oldest == nil || m.ID < oldest.ID {
			oldest = m
		}
	}
	return 2*have > live || 2*have == live && oldest != nil && has(oldest)
}

// Next returns a copy of r to edit into the following roster.
func (r *Roster) Next() *Roster {
	next := *r
	next.Number = r.Number + 1
	next.Members, next.Doubts, next.Missing = slices.Clone(r.Members), slices.Clone(r.Doubts), slices.Clone(r.Missing)
	next.Witnesses, next.Allowances.Lost = slices.Clone(r.Witnesses), slices.Clone(r.Allowances.Lost)
	return &next
}

// Admit adds m as a joining member. No live member may have its name or its ID.
func (r *Roster) Admit(m Member) {
	if earlier := r.Find(m.ID); earlier != nil {
		earlier.ID = 0 // placement needs only the name of a failed member, and IDs must stay unique
	}
	m.State, m.DiskHealth = Joining, DiskSound
	r.Members = append(r.Members, m)
	slices.SortFunc(r.Members, byName)
	r.noteReplaced(m.Name)
}

// Fail records that the members with the given IDs are lost.
func (r *Roster) Fail(ids []ID) {
	r.noteDead(ids)
	r.Members = slices.DeleteFunc(r.Members, func(m Member) bool {
		return m.State == Joining && slices.Contains(ids, m.ID)
	})
	for i := range r.Members {
		if slices.Contains(ids, r.Members[i].ID) {
			r.Members[i].State = Failed
		}
	}
	if r.Count(Active)+r.Count(Joining) > 0 {
		return
	}
	for i := range r.Members { // nobody is left to drain to
		if r.Members[i].State == Draining {
			r.Members[i].State = Active
		}
	}
}

// Settle completes every join, leave and failure. Every holder must have a
// complete copy first.
func (r *Roster) Settle() {
	r.Members = slices.DeleteFunc(r.Members, func(m Member) bool { return m.State == Draining || m.State == Failed })
	for i := range r.Members {
		r.Members[i].State = Active
	}
}

// Branch returns r as the start of a new lineage, for nodes that carry on with
// no quorum. Equal rosters give equal branches, whoever commits them.
//
// The missing quorum may have evicted these nodes and gone on admitting before
// it died, so even the copies that survive are in doubt.
func (r *Roster) Branch() *Roster {
	branch := *r
	branch.Ancestors = append(slices.Clone(r.Ancestors[max(len(r.Ancestors)-maxAncestors+1, 0):]), Fork{r.Cluster, r.Number})
	branch.Cluster = xxhash.Sum64(r.Append(nil)) | 1
	branch.Doubts = append(slices.Clone(r.Doubts), Doubt{Number: r.Number, Stage: Lost})
	return &branch
}

// Branched reports whether r is the first roster of a Branch.
func (r *Roster) Branched() bool {
	return len(r.Ancestors) > 0 && r.Ancestors[len(r.Ancestors)-1].At == r.Number
}

// Descends reports whether the given roster is r or came before it in its history.
func (r *Roster) Descends(cluster, number uint64) bool {
	if cluster == r.Cluster {
		return number <= r.Number
	}
	return slices.ContainsFunc(r.Ancestors, func(f Fork) bool { return f.Cluster == cluster && number < f.At })
}

// Follows reports whether old came before r in its history.
func (r *Roster) Follows(old *Roster) bool {
	return r.Number > old.Number && r.Descends(old.Cluster, old.Number)
}

// Append appends r's encoding.
func (r *Roster) Append(b []byte) []byte {
	b = codec.Uint(codec.Uint(codec.Fixed(b, r.Cluster), r.Number), uint64(r.Peak))
	b = codec.Uint(codec.Flags(b, r.Closed), uint64(len(r.Ancestors)))
	for _, f := range r.Ancestors {
		b = codec.Uint(codec.Fixed(b, f.Cluster), f.At)
	}
	b = codec.Uint(b, uint64(len(r.Members)))
	for i := range r.Members {
		b = r.Members[i].Append(b)
	}
	return r.Casualties.append(r.Allowances.append(r.appendDoubts(b)))
}

// Read reverses Append. The caller checks in.Err.
func Read(in *codec.Reader) *Roster {
	r := &Roster{Cluster: in.Fixed(), Number: in.Uint(), Peak: in.Below(2*MaxMembers + 1)}
	in.Flags(&r.Closed)
	for range in.Below(maxAncestors + 1) {
		r.Ancestors = append(r.Ancestors, Fork{Cluster: in.Fixed(), At: in.Uint()})
	}
	for i := range in.Below(2*MaxMembers + 1) {
		m := ReadMember(in)
		// Placement takes the members before a change and those after it, and
		// needs unique names in each.
		if i > 0 && (byName(r.Members[i-1], m) >= 0 || r.Members[i-1].Name == m.Name && m.State != Joining) {
			in.Fail()
		}
		r.Members = append(r.Members, m)
	}
	if r.Count(Active)+r.Count(Joining) == 0 || r.Count(Joining) == len(r.Members) {
		in.Fail()
	}
	r.readDoubts(in)
	r.Allowances, r.Casualties = readAllowances(in), readCasualties(in)
	return r
}
