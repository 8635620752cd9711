package buckets

import (
	"iter"
	"math/bits"
	"slices"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/buckets/table"
)

// A key has one bucket for each algorithm that it has been used with, and these
// are siblings. They share a salt, so the search for one passes all the others, and
// a key with a single bucket pays nothing for them.
//
// A pause is stored in the bucket of the rule that it was asked under, and binds
// them all. A reset, and the end of a pause, reach them all. They travel together
// in records.
//
// Under a limit of the limits file a key has one rule at a time, so its siblings
// are successive accounts of the same use. The one that was used last has it all,
// and the others are superseded. When an absent or superseded bucket is used, it
// first catches up with that one, and takes its slots. So a key gets no fresh budget from a change of
// algorithm, nor from its reversal, nor from nodes whose files disagree.
//
// A copy can have two that are not superseded: it is not told when the owner sweeps
// an idle one away, and a merge brings its own. Then each catches up with the other.

// The marks of an entry.
const (
	shared     table.Marks = 1 << iota // the bucket may have siblings
	superseded                         // a sibling has taken its use over
)

// algorithms is a set, with a bit for each algorithm.
type algorithms uint8

func (set algorithms) first() bucket.Algorithm {
	return bucket.Algorithm(bits.TrailingZeros8(uint8(set)))
}

// CarryOver names the limits whose keys carry their use from one algorithm to
// another. Under the rest, each algorithm counts by itself. Call it before any op.
func (reg *Registry) CarryOver(limits func(name string) bool) { reg.carriesOver = limits }

func (reg *Registry) carries(spec *Spec) bool {
	return spec.counts() && reg.carriesOver != nil && reg.carriesOver(spec.Name)
}

// CountTogether reports whether two rules of one limit count the same use of a key.
func (reg *Registry) CountTogether(a, b *Spec) bool {
	return a.Rule.Algorithm == b.Rule.Algorithm || reg.carries(a) && reg.carries(b)
}

// counts reports whether the rule counts use over time, which another such rule can take over.
func (s *Spec) counts() bool { return s.Rule.Algorithm <= bucket.Leaky && s.capacity > 0 }

// OnKey reports whether ops of the kind act on a key under every rule.
func (k Kind) OnKey() bool { return k == Pause || k == Unpause || k == Reset || k == Import }

// algorithmsOf returns the algorithms under which the key of spec's limit has a bucket.
func (p *Partition) algorithmsOf(spec *Spec, key string) algorithms {
	return p.findAs(0, spec, key).siblings
}

// bucketsOf yields each bucket of the key. The loop must add none.
func (p *Partition) bucketsOf(spec *Spec, key string) iter.Seq[place] {
	return func(yield func(place) bool) {
		for set := p.algorithmsOf(spec, key); set != 0 && yield(p.findAs(set.first(), spec, key)); set &= set - 1 {
		}
	}
}

// siblingsOf yields the siblings of the key's bucket under spec, which is at. Loading or saving
// one may resize it, and so copy the chunk that at points into. So at is brought up to date afterwards.
func (p *Partition) siblingsOf(at *place, spec *Spec, key string) iter.Seq[place] {
	return func(yield func(place) bool) {
		if !at.mayShare() {
			return
		}
		for other := range p.bucketsOf(spec, key) {
			if !other.rule.spec.sameBuckets(spec) && !yield(other) {
				break
			}
		}
		if at.entry != nil {
			at.entry = p.store.table.At(at.ref)
		}
	}
}

// findHold returns the bucket that has op's hold and that bucket's rule, or else at and op's.
// The key's algorithm may have changed since the hold was granted.
func (p *Partition) findHold(at place, op *Op) (place, *Spec) {
	if at.entry != nil && p.store.extra(&at).find(op.Hold) != nil {
		return at, op.Spec
	}
	for other := range p.siblingsOf(&at, op.Spec, op.Key) {
		if p.store.extra(&other).find(op.Hold) != nil {
			return other, other.rule.spec
		}
	}
	return at, op.Spec
}

func (at *place) mayShare() bool {
	return at.siblings != 0 || at.entry != nil && at.entry.Marks()&shared != 0
}

// markShared tells the buckets of a key that they have siblings.
func (p *Partition) markShared(spec *Spec, key string) {
	for at := range p.bucketsOf(spec, key) {
		at.entry.SetMarks(at.entry.Marks() | shared)
	}
}

func (at *place) supersede(is bool) {
	marks := at.entry.Marks() &^ superseded
	if is {
		marks |= superseded | shared
	}
	at.entry.SetMarks(marks)
}

// kin is what a call knows of its bucket's siblings.
type kin struct {
	paused time.Duration
	leased bool
	booked bool  // one that has the key's use has slots
	apart  int64 // of the bucket's own use, what none of them can have counted
}

// pauseLeft returns how long the key stays paused, whichever bucket has the pause.
func (c *call) pauseLeft() time.Duration { return max(c.state.pauseLeft(), c.kin.paused) }

// meetSiblings learns of their pauses and leases, and has the op's bucket catch up
// with them if that is due. It reports false if that has answered the op.
func (c *call) meetSiblings() bool {
	var owed int64
	alone, rival, leased := true, false, false
	for at := range c.p.siblingsOf(&c.at, c.op.Spec, c.op.Key) {
		var st state
		c.p.load(&at, nil, &st)
		alone, c.kin.paused, c.kin.leased = false, max(c.kin.paused, st.pauseLeft()), c.kin.leased || st.leases() > 0
		if st.spec.counts() && at.entry.Marks()&superseded == 0 {
			// A month's use must not stall a rule of seconds for days, so only debt can exceed the new capacity.
			debt := max(st.inUse()-st.spec.capacity, 0)
			owed, rival, leased = max(owed, min(st.inUse(), c.op.Spec.capacity+debt)), true, leased || st.leases() > 0
			c.kin.booked = c.kin.booked || st.booked() > 0
		}
	}
	current := c.at.entry != nil && c.at.entry.Marks()&superseded == 0
	if alone && current {
		c.at.entry.SetMarks(0)
	}
	if current && !rival || alone && c.at.entry == nil || !c.takesOver() {
		return true
	}
	if leased && !c.op.Force && c.op.Kind != Report {
		// What a lease has really spent is known only when it has come back.
		c.refuse(bucket.OverLimit, claimRetry)
		if c.res.Recall = true; c.op.Kind != Lease {
			c.res.Status, c.res.Reason = Contended, 0
		}
		return false
	}
	return c.catchUp(owed)
}

// takesOver reports whether the op makes its bucket the one that accounts for the key's use.
func (c *call) takesOver() bool {
	kind := c.op.Kind
	return !kind.OnKey() && kind != Settle && kind != Reconcile && kind < Kinds && c.p.registry.carries(c.op.Spec)
}

// catchUp raises what the op's bucket has in use to owed. Unless the op is a Peek, it
// stores that even if the op is refused, or nothing would refill. That need not reach
// the replicas at once: an heir that lacks it catches up by itself, and later.
func (c *call) catchUp(owed int64) bool {
	c.adopt()
	lack := owed - c.inUse() + c.kin.apart
	if c.op.Kind == Peek {
		if lack > 0 {
			c.log.marks = slices.Clone(c.log.marks)
			c.spend(lack)
		}
		return true
	}
	if lack > 0 || c.kin.booked {
		if c.op.Kind == Report && c.at.entry == nil { // a report is never refused for memory
			c.p.create(&c.at, c.op.Key, &c.state)
		} else if c.op.Kind != Report && !c.own(false) {
			return false
		}
		if lack > 0 {
			c.spend(lack)
		}
		if c.p.store.save(&c.at, &c.state); c.kin.booked {
			c.takeSlots()
		}
	}
	for at := range c.p.bucketsOf(c.op.Spec, c.op.Key) {
		at.supersede(at.rule.spec.counts() && !at.rule.spec.sameBuckets(c.op.Spec))
	}
	return true
}

// takeSlots moves the siblings' slots into the op's bucket, which must leave them room from now on.
func (c *call) takeSlots() {
	p, op := c.p, &c.op
	var taken []hold
	for at := range p.siblingsOf(&c.at, op.Spec, op.Key) {
		var st state
		if p.load(&at, nil, &st); st.superseded || st.booked() == 0 {
			continue
		}
		for h := range st.extra.slots.set.all {
			taken = append(taken, *h)
		}
		st.extra.dropSlots()
		p.store.save(&at, &st)
	}
	p.store.needExtra(&c.state)
	for _, h := range taken {
		if c.extra.find(h.id) == nil && c.booked() <= maxUnits-h.amount {
			c.extra.insert(h)
		}
	}
	p.store.save(&c.at, &c.state)
}

// appendSiblings appends the records of the siblings that op may have changed. Those
// that carry one use go together, since a refused op may have moved it between them with no write.
func (p *Partition) appendSiblings(dst []byte, own *place, op *Op) []byte {
	for at := range p.siblingsOf(own, op.Spec, op.Key) {
		if op.Kind.OnKey() || op.Kind == Reconcile || op.Kind == Settle || at.entry.Marks()&superseded != 0 || p.registry.carries(at.rule.spec) {
			var st state
			p.load(&at, nil, &st)
			dst, p.writing = st.appendRecord(dst, op.Key, p.changesOf(st.extra)), append(p.writing, st.extra)
		}
	}
	return dst
}
