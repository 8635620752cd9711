package roster

import (
	"math/bits"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/rlnode/rlnode/internal/core/codec"
)

// MaxReplicas bounds the copies of a partition. Each adds a hop to every yes.
const MaxReplicas = 7

// Place returns, for each partition, the indexes of the members that hold it,
// owner first. The number of partitions is a power of two.
type Place func(members []Member, replicas int) [][]uint16

// View is a roster with the chain of every partition. It is immutable.
//
// This is chain replication: a chain is the members that every yes passes
// through, owner first, and only its last member gives the yes out. While
// members come or go it is the surviving old holders and the future holders
// together. So the next owner has always seen every yes, and a change of
// owner moves no data.
type View struct {
	*Roster
	// Orphans counts the partitions with no surviving old holder.
	Orphans int

	ends    []uint32 // of each partition's chain in members
	members []uint16
	old     []uint16 // per partition, a bit for each place in its chain that an old holder has
}

// NewView places r's partitions.
func NewView(r *Roster, place Place) *View {
	before, beforeIndex := placeAmong(r, place, func(s State) bool { return s != Joining })
	after, afterIndex := before, beforeIndex
	if !r.Settled() {
		after, afterIndex = placeAmong(r, place, func(s State) bool { return s == Joining || s == Active })
	}
	n := len(before)
	v := &View{Roster: r, ends: make([]uint32, n), members: make([]uint16, 0, 3*n), old: make([]uint16, n)}
	for p := range before {
		start := len(v.members)
		for _, i := range before[p] {
			if m := beforeIndex[i]; r.Members[m].State != Failed {
				v.members = append(v.members, m)
			}
		}
		kept := len(v.members) - start
		if kept == 0 {
			v.Orphans++
		}
		v.old[p] = 1<<kept - 1
		for _, i := range after[p] {
			if m := afterIndex[i]; !slices.Contains(v.members[start:], m) {
				v.members = append(v.members, m)
			}
		}
		// The future owner goes last. A yes that is in flight at the switch has
		// then either been given out, or is turned back before that member has
		// applied it.
		chain := v.members[start:]
		if i := slices.Index(chain, afterIndex[after[p][0]]); i > 0 {
			heir := chain[i]
			copy(chain[i:], chain[i+1:])
			chain[len(chain)-1] = heir
			if i < kept {
				v.old[p] = v.old[p]>>1 | 1<<(len(chain)-1)
			}
		}
		v.ends[p] = uint32(len(v.members))
	}
	return v
}

// placeAmong places the partitions on the members whose state passes keep,
// and returns those members' indexes in r.
func placeAmong(r *Roster, place Place, keep func(State) bool) ([][]uint16, []uint16) {
	var members []Member
	var index []uint16
	replicas := 1
	for i, m := range r.Members {
		if keep(m.State) {
			members, index = append(members, m), append(index, uint16(i))
			replicas = max(replicas, m.Replicas)
		}
	}
	return place(members, replicas), index
}

// Partitions returns the number of partitions.
func (v *View) Partitions() int { return len(v.ends) }

// Chain returns the indexes in Members of partition p's holders, owner first.
func (v *View) Chain(p int) []uint16 {
	start := uint32(0)
	if p > 0 {
		start = v.ends[p-1]
	}
	return v.members[start:v.ends[p]]
}

// Owner returns the ID of partition p's owner.
func (v *View) Owner(p int) ID { return v.Members[v.Chain(p)[0]].ID }

func (v *View) place(p int, id ID) int {
	return slices.IndexFunc(v.Chain(p), func(m uint16) bool { return v.Members[m].ID == id })
}

// Holds reports whether id is in partition p's chain.
func (v *View) Holds(p int, id ID) bool { return v.place(p, id) >= 0 }

// HadCopy reports whether id held partition p when the roster last settled,
// and so has a complete copy. A View from ReadView does not know.
func (v *View) HadCopy(p int, id ID) bool {
	i := v.place(p, id)
	return i >= 0 && v.old[p]&(1<<i) != 0
}

// CompleteHolders returns the indexes in Members of the holders that are known
// to have everything that the cluster knows of partition p: the surviving old
// holders or, if there are none, the owner that has been deciding in their place.
func (v *View) CompleteHolders(p int) (holders []uint16) {
	for i, m := range v.Chain(p) {
		if v.complete(p, i) {
			holders = append(holders, m)
		}
	}
	return holders
}

func (v *View) complete(p, place int) bool {
	return v.old[p]&(1<<place) != 0 || v.old[p] == 0 && place == 0
}

// Copies returns how many of partition p's holders had a copy when the roster
// last settled.
func (v *View) Copies(p int) int { return bits.OnesCount16(v.old[p]) }

// Append appends the roster and its chains, for a client, which links no placement.
func (v *View) Append(b []byte) []byte {
	b = codec.Uint(v.Roster.Append(b), uint64(len(v.ends)))
	for p := range v.ends {
		chain := v.Chain(p)
		b = codec.Uint(b, uint64(len(chain)))
		for _, m := range chain {
			b = codec.Uint(b, uint64(m))
		}
	}
	return b
}

// ReadView reverses View.Append. The caller checks in.Err.
func ReadView(in *codec.Reader) *View {
	v := &View{Roster: Read(in)}
	v.ends = make([]uint32, in.Count())
	if bits.OnesCount(uint(len(v.ends))) != 1 {
		in.Fail()
	}
	// Every client reads every view. Each chain's length, and each holder, takes at least a byte.
	v.members = make([]uint16, 0, min(max(in.Len()-len(v.ends), 0), 2*MaxReplicas*len(v.ends)))
	for p := range v.ends {
		n := in.Below(2*MaxReplicas + 1)
		if n == 0 {
			in.Fail()
		}
		for range n {
			v.members = append(v.members, uint16(in.Below(len(v.Members))))
		}
		v.ends[p] = uint32(len(v.members))
	}
	return v
}

// Hash places a key. seed is the xxhash of the limit's name. Stored state is
// filed by partition, so this function is part of the disk format.
func Hash(seed uint64, key string) uint64 {
	h := (xxhash.Sum64String(key) ^ seed) * 0x9E3779B97F4A7C15
	return h ^ h>>32
}

// PartitionOf returns the partition, among count, of a key with the given Hash.
func PartitionOf(hash uint64, count int) int { return int(hash) & (count - 1) }
