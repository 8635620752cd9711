// Package allowance reads, from a roster, what each member may admit without
// asking an owner. An allowance is a standing lease on every key of a limit:
// unlike a hot key's lease it needs no first round trip.
//
// Each of n members may have up to e = capacity / 4n units of a key admitted and
// not yet acknowledged. It reports them to the key's owner, which charges and
// replicates them like any yes. The limit holds because of one invariant: a
// bucket always has room for every allowance that is not known to be clear.
//
//   - The owner's own decisions leave that room; see buckets.Reserve.
//   - An acknowledgement renews an allowance only while the bucket has half its
//     capacity left, which is room for all of them twice over. Below that the key
//     is tight, and the acknowledgement says so, with an epoch.
//   - A member that learns that a key is tight stops using its allowance for it,
//     and says that it is clear once its reports are acknowledged. When all have,
//     the owner decides the key to its last unit. At three quarters it is loose again.
//   - A tight key in which nothing will fit for a while is declared exhausted, and
//     members refuse it themselves until then, or until the owner's next word.
//   - A member starts only when the roster says that it has every owner's tight
//     keys, and goes on only while it has a quorum's lease. An owner that is new
//     to a partition assumes that nobody is clear. A member that is lost leaves
//     e in doubt.
//
// The member's side is in package forward, the owner's in package replica, and
// the leader's in package membership.
package allowance

import (
	"cmp"
	"iter"
	"slices"
	"sync/atomic"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/roster"
)

// Terms is the allowances of one roster, compiled. It is immutable but for its atomics.
type Terms struct {
	// Term names the tight keys that owners have declared. Each owner starts
	// afresh in a new term, and messages of another term mean nothing.
	Term  uint64
	Stage roster.AllowanceStage
	// Limits is in the same order on every node, so that messages can name one by its index.
	Limits []*Limit

	byID   map[uint64]*Limit
	byWire map[string]*Grant
}

// Limit is the allowances on the buckets of one name and algorithm.
type Limit struct {
	ID     uint64
	Index  int
	Grants []*Grant // by rising capacity; none if it has only lost allowances
	Lost   []buckets.LostAllowance
}

// Grant is the allowance under one rule.
type Grant struct {
	Limit    *Limit
	Spec     *buckets.Spec
	Capacity int64
	Units    int64
	// Used is set by each call under the rule, so that the cluster can drop a rule that nobody uses.
	Used atomic.Bool
}

// Describe returns the roster's entry for an allowance under spec.
func Describe(spec *buckets.Spec) roster.Allowance {
	return roster.Allowance{Spec: string(spec.Wire), Limit: LimitID(spec), Capacity: spec.Rule.Capacity(), Refill: spec.LongestRefill()}
}

// LimitID is equal for specs that share buckets. Were it equal for two others,
// each would only leave room for the other's allowances too.
func LimitID(spec *buckets.Spec) uint64 { return spec.Seed + uint64(spec.Rule.Algorithm) }

// New compiles r's allowances, or returns nil if it has none, lost or not. since
// dates a lost allowance. It returns an error if this node cannot use a rule,
// whose owner's part it then cannot play.
func New(r *roster.Roster, registry *buckets.Registry, since func(*roster.LostAllowance) clock.Instant) (t *Terms, err error) {
	a := &r.Allowances
	if a.Stage == roster.Off && len(a.Lost) == 0 {
		return nil, nil
	}
	t = &Terms{Term: a.Term, Stage: a.Stage, byID: map[uint64]*Limit{}, byWire: map[string]*Grant{}}
	if a.Stage != roster.Preparing && a.Stage != roster.On {
		t.Term = r.Number // partitions may change owners with every roster
	}
	for _, rule := range a.Rules {
		l := t.add(rule.Limit)
		spec, bad := registry.Spec([]byte(rule.Spec))
		if bad != nil {
			err = bad
			continue
		}
		g := &Grant{Limit: l, Spec: spec, Capacity: rule.Capacity, Units: roster.Units(rule.Capacity, a.Members)}
		l.Grants, t.byWire[rule.Spec] = append(l.Grants, g), g
		slices.SortStableFunc(l.Grants, func(a, b *Grant) int { return cmp.Compare(a.Capacity, b.Capacity) })
	}
	for i := range a.Lost {
		lost := &a.Lost[i]
		for _, rule := range lost.Rules {
			l := t.add(rule.Limit)
			if n := len(l.Lost); n == 0 || l.Lost[n-1].Index != i {
				l.Lost = append(l.Lost, buckets.LostAllowance{Number: lost.Number, Index: i, Since: since(lost), Share: roster.Share(lost.Members)})
			}
			last := &l.Lost[len(l.Lost)-1]
			last.Most = max(last.Most, roster.Units(rule.Capacity, lost.Members))
		}
	}
	return t, err
}

func (t *Terms) add(id uint64) *Limit {
	l := t.byID[id]
	if l == nil {
		l = &Limit{ID: id, Index: len(t.Limits)}
		t.byID[id], t.Limits = l, append(t.Limits, l)
	}
	return l
}

// Limit returns the limit whose buckets spec uses, or nil. t may be nil.
func (t *Terms) Limit(spec *buckets.Spec) *Limit {
	if t == nil {
		return nil
	}
	return t.byID[LimitID(spec)]
}

// Lost returns the lost allowances of the limit whose buckets spec uses.
func (t *Terms) Lost(spec *buckets.Spec) []buckets.LostAllowance {
	if l := t.Limit(spec); l != nil {
		return l.Lost
	}
	return nil
}

// Named yields the limits with grants that have spec's name, under any algorithm. t may be nil.
func (t *Terms) Named(spec *buckets.Spec) iter.Seq[*Limit] {
	return func(yield func(*Limit) bool) {
		for algorithm := bucket.Tokens; t != nil && algorithm <= bucket.Sliding; algorithm++ {
			if l := t.byID[spec.Seed+uint64(algorithm)]; l != nil && len(l.Grants) > 0 && !yield(l) {
				return
			}
		}
	}
}

// Grant returns the allowance under spec, or nil. t may be nil.
func (t *Terms) Grant(spec *buckets.Spec) *Grant {
	if t == nil {
		return nil
	}
	return t.byWire[string(spec.Wire)]
}

// At returns the limit with grants that a message of the given term names, or nil.
func (t *Terms) At(term uint64, index uint64) *Limit {
	if t == nil || t.Term != term || index >= uint64(len(t.Limits)) || len(t.Limits[index].Grants) == 0 {
		return nil
	}
	return t.Limits[index]
}

// KeyBytes is about what an owner or a member keeps for one key, beside the key itself.
const KeyBytes = 256

// TableBytes returns how much of a node's memory cap a member may use for keys.
// The owners together declare half as much at most, so their tight keys always fit.
func TableBytes(registry *buckets.Registry) int64 { return min(registry.Usage().Cap/8, 1<<30) }
