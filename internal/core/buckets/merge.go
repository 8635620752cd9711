package buckets

import (
	"bytes"
	"fmt"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/codec"
)

// Install overwrites buckets with records that were written at the instant
// at, which for records from disk may lie far back, even below zero. It never
// refuses for memory, and does not keep records. At a malformed record it
// stops with an error; those before it are installed.
func (p *Partition) Install(records []byte, at clock.Instant) error {
	return p.receive(records, at, false)
}

// Merge is Install that keeps the more spent: from then on the bucket admits
// no more than either state would have. It is safe to repeat and reorder.
func (p *Partition) Merge(records []byte, at clock.Instant) error {
	return p.receive(records, at, true)
}

func (p *Partition) receive(records []byte, written clock.Instant, merge bool) error {
	now := p.tick(written)
	in := recordReader{registry: p.registry, records: codec.NewReader(records), at: written}
	defer in.close()
	for in.records.Len() > 0 {
		record := in.records.Bytes()
		if len(record) > 0 && record[0] == receiptTag {
			if err := p.receiveReceipt(record[1:], written, merge); err != nil {
				return err
			}
			continue
		}
		var st state
		key, err := in.read(record, &st)
		if err != nil {
			return err
		}
		at := p.find(st.spec, key)
		switch {
		case !in.partial:
		case merge:
			return fmt.Errorf("bucket record of limit %q: changes cannot be merged: %w", st.spec.Name, codec.ErrMalformed)
		case at.entry == nil:
			st.patch(nil, in.scratch.changed)
		default:
			st.patch(p.store.extra(&at), in.scratch.changed)
		}
		var missed int64
		if in.partial {
			missed = st.missedSlots(in.booked)
		}
		if st.advance(now, false); missed > 0 {
			st.spendSlot(missed)
		}
		if merge {
			var own state
			if p.load(&at, st.spec, &own); st.held()+own.held() > maxUnits || st.booked()+own.booked() > maxUnits {
				return fmt.Errorf("bucket record of limit %q: holds: %w", st.spec.Name, codec.ErrMalformed)
			}
			own.superseded = own.superseded || at.entry == nil // An absent bucket has no say.
			st.merge(&own)
		}
		if p.overwrite(&at, key, &st); merge && at.mayShare() {
			p.carryIntoDoubted(st.spec, key)
		}
	}
	return nil
}

// carryIntoDoubted puts use that has come back under one algorithm beneath what the key was admitted
// in doubt under another. Once the doubt is over, the two could not be told from accounts of the same use.
func (p *Partition) carryIntoDoubted(spec *Spec, key string) {
	var doubted *Spec
	current := 0
	for at := range p.bucketsOf(spec, key) {
		var st state
		if p.load(&at, nil, &st); !st.superseded && p.registry.carries(st.spec) {
			if current++; st.doubted() > 0 {
				doubted = st.spec
			}
		}
	}
	if doubted != nil && current > 1 {
		p.carryInto(doubted, key)
	}
}

// overwrite stores a copy of st in place of the bucket.
func (p *Partition) overwrite(at *place, key string, st *state) {
	if at.entry == nil {
		if st.idle(p.registry) {
			return
		}
		p.insert(at, st.spec, key)
	}
	at.supersede(st.superseded)
	from := st.extra
	if st.extra = p.store.extra(at); st.extra != nil {
		st.extra.reset()
	}
	if from != nil {
		p.store.needExtra(st)
		x := st.extra
		x.takeFrom(&from.holdings)
		x.spills, x.pausedUntil = append(x.spills, from.spills...), from.pausedUntil
		x.absorbed, x.absorbedUntil = from.absorbed, from.absorbedUntil
		x.strikes = from.strikes
	}
	p.store.save(at, st)
}

// merge makes s at least as spent as o, which is at the same instant and is
// about to be overwritten. Afterwards s shares nothing with o.
func (s *state) merge(o *state) {
	if s.spec.aligned() && o.spec.aligned() {
		// A node whose clock is ahead has ended the other's window.
		latest := max(s.start, o.start)
		s.rollWindow(latest)
		o.rollWindow(latest)
	}
	// Two current buckets catch up with each other, and of two superseded ones neither would.
	if s.superseded = s.superseded && o.superseded; o.governs(s) {
		s.convert(o.spec)
	} else {
		o.convert(s.spec)
	}
	switch {
	case s.spec.refills():
		if s.fullAt.less(o.fullAt) {
			s.fullAt = o.fullAt
		}
	case s.spec.Rule.Algorithm == bucket.Sliding:
		s.log = higher(s.log, o.log)
	case s.spec.aligned() || s.windowOpen() && o.windowOpen():
		s.window = window{max(s.start, o.start), max(s.end, o.end), max(s.used, o.used), max(s.debt, o.debt), s.carriedWith(o)}
	case o.windowOpen():
		s.window = o.window
	}
	s.previous = s.previous.later(o.previous)
	if o.extra != nil {
		s.extra = unite(s.extra, o.extra)
	}
	if s.extra != nil { // the more spent of the two may be the one that has not been charged
		s.extra.absorbed, s.extra.absorbedUntil = 0, 0
	}
	s.forgetSpill()
}

// governs reports whether a merged bucket remembers s's rule rather than o's.
// The state with more to remember wins, and then the slower rule, which gives
// back least. The encoding breaks ties, so the order of merges does not matter.
func (s *state) governs(o *state) bool {
	if a, b := s.stake(), o.stake(); a != b {
		return a > b
	}
	a := mul(uint64(s.spec.Rule.Amount), uint64(o.spec.Rule.Period))
	b := mul(uint64(o.spec.Rule.Amount), uint64(s.spec.Rule.Period))
	if a != b {
		return a.less(b)
	}
	return bytes.Compare(s.spec.Wire, o.spec.Wire) < 0
}

// stake ranks how much a state has to remember.
func (s *state) stake() int {
	switch {
	case s.spent() > 0 || s.extra != nil && s.extra.len() > 0:
		return 3
	case s.spec.aligned() && s.start > 0:
		return 2
	case s.pauseLeft() > 0 || s.previous.total > 0 || s.extra != nil && s.extra.strikes.total > 0:
		return 1
	}
	return 0
}

// unite returns a new extra with the holds of both and the later pause. Only a may be nil.
func unite(a, b *extra) *extra {
	if a == nil {
		a = new(extra)
	}
	x := &extra{pausedUntil: max(a.pausedUntil, b.pausedUntil), strikes: higher(a.strikes, b.strikes)}
	x.strikes.squeeze(maxMarks)
	x.uniteHolds(a, b)
	return x
}
