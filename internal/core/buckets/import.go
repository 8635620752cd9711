package buckets

import (
	"unsafe"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
)

// An import merges an exported record into the live bucket, which keeps the more
// spent of the two. Neither is known to be the newer, nor to include the other. So an
// import only ever lowers what a key may do, and needs no undoing: it can be repeated.

// ImportOp returns the op that imports an exported record of the key, whose present rule is
// spec. The op aliases the record. Set its Age to the time since the record was made.
func ImportOp(spec *Spec, key string, record []byte) Op {
	return Op{Kind: Import, Spec: spec, Key: key, Class: unsafe.String(unsafe.SliceData(record), len(record))}
}

func (c *call) importRecord() {
	op := &c.op
	in := recordReader{registry: c.p.registry, at: after(c.now, -op.Age)}
	defer in.close()
	var st state
	key, err := in.read(unsafe.Slice(unsafe.StringData(op.Class), len(op.Class)), &st)
	if err != nil || in.partial || key != op.Key || st.spec.Name != op.Spec.Name {
		c.refuse(bucket.Never, 0)
		return
	}
	if st.arrive(c.now); st.idle(c.p.registry) || !c.mergeImported(&st) {
		return
	}
	// What was merged may be a sibling of the op's bucket, or have moved it.
	c.res.Changed, c.at, c.state, c.kin = true, c.p.find(op.Spec, op.Key), state{}, kin{}
	c.p.load(&c.at, op.Spec, &c.state)
	if c.otherRule = !c.spec.equal(op.Spec); c.at.mayShare() {
		c.meetSiblings()
	}
	c.recall()
	c.res.Recall = c.res.Recall || c.kin.leased
	// The import stands either way, but is not acknowledged while an allowance could overdraw it.
	if c.adopt(); c.reserve.Open && !op.Force && (c.unreserved() < 0 || c.pauseLeft() > 0 || c.booked() > 0) {
		c.awaitReports()
	}
}

// arrive brings an exported state up to the present. Its leases and claims count
// as used, since their holders will settle them elsewhere or never.
func (s *state) arrive(now clock.Instant) {
	s.advance(now, false)
	x := s.extra
	if x == nil {
		return
	}
	if x.book.len() > 0 {
		s.tendReservations(false)
	}
	for s.spec.Rule.Algorithm != bucket.Permits && x.holds.len() > 0 {
		s.settle(x.holds.first(), x.holds.first().amount)
	}
}

// mergeImported stores st with the live bucket of its algorithm, or refuses the op and returns false.
func (c *call) mergeImported(st *state) bool {
	p, key := c.p, c.op.Key
	inUse, at := p.accountOf(st.spec, key), p.find(st.spec, key)
	var live state
	p.load(&at, st.spec, &live)
	switch {
	case at.entry == nil && !p.registry.admits(st.spec.Name), st.extra != nil && p.registry.strained():
		c.refuse(bucket.OutOfMemory, 0)
		return false
	case st.held()+live.held() > maxUnits || st.booked()+live.booked() > maxUnits:
		c.refuse(bucket.Never, 0)
		return false
	}
	wasSuperseded := st.superseded
	st.limitBacking(&live)
	worn := max(st.worn(), live.worn())
	if st.merge(&live); worn > 0 {
		st.extra.needBook().worn = worn
	}
	if inUse != nil { // The live bucket that has the key's use keeps it.
		st.superseded = wasSuperseded && (at.entry == nil || live.superseded)
	} else if st.spec.counts() {
		st.superseded = wasSuperseded
	}
	p.overwrite(&at, key, st)
	if inUse != nil && st.spec.counts() && !wasSuperseded && !inUse.sameBuckets(st.spec) {
		p.carryInto(inUse, key)
	}
	return true
}

// accountOf returns the rule of the bucket that accounts for the key's use under every
// algorithm, or nil if it has none, or its limit counts each algorithm by itself.
func (p *Partition) accountOf(spec *Spec, key string) *Spec {
	for at := range p.bucketsOf(spec, key) {
		if at.entry.Marks()&superseded == 0 && p.registry.carries(at.rule.spec) {
			return at.rule.spec
		}
	}
	return nil
}

// carryInto has the key's bucket under spec catch up with its siblings, and supersede them.
func (p *Partition) carryInto(spec *Spec, key string) {
	c := call{p: p, op: Op{Kind: Charge, Force: true, Spec: spec, Key: key}, at: p.find(spec, key)}
	c.at.supersede(true)
	p.load(&c.at, spec, &c.state)
	c.kin.apart = c.doubted()
	c.meetSiblings()
}

// limitBacking prepares the reservations of an imported state and of the live one for their merge. Only
// the greater spending will stand, so a reservation must not give back what only the other side had spent.
// One that both have stays as the live bucket knows it.
func (s *state) limitBacking(live *state) {
	raises := s.spent() - live.spent()
	// Totals compare only under one rule, and not those of a sliding window, whose units expire apart.
	alike := s.spec.equal(live.spec) && s.spec.Rule.Algorithm != bucket.Sliding
	if s.spent() > 0 && live.extra.backs() {
		var spare int64 // what the live bucket can give back and still have spent as much as s
		if alike {
			spare = max(-raises, 0)
		}
		for _, id := range live.extra.book.backed.ids() {
			if h := live.extra.find(id); s.extra.find(id) == nil {
				kept := min(h.backed, spare)
				spare -= kept
				live.extra.lessen(h, h.backed-kept)
			}
		}
	}
	x := s.extra
	if x == nil || x.book.len() == 0 {
		return
	}
	for _, id := range append(x.book.backed.ids(), x.book.bare.ids()...) {
		if live.extra.find(id) != nil {
			x.remove(x.find(id))
		}
	}
	if live.spent() == 0 {
		return
	}
	if !alike {
		raises = 0
	} else if s.spec.refills() {
		raises-- // Both were rounded up.
	}
	if live.extra.backs() {
		raises -= live.extra.book.units
	}
	for x.backs() && x.book.units > raises {
		h := x.book.backed.first()
		x.lessen(h, min(h.backed, x.book.units-raises))
	}
}

func (s *state) worn() uint64 {
	if !s.extra.backs() {
		return 0
	}
	return s.extra.book.worn
}

func (s *holdSet) ids() (ids []HoldID) {
	for h := range s.all {
		ids = append(ids, h.id)
	}
	return ids
}
