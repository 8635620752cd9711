package buckets

import (
	"math"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/codec"
)

// A write carries a bucket's whole state, but of many holds only those that have changed
// since the bucket's last write. That is enough because every holder, and the journal,
// has all the earlier writes or a snapshot. An owner's first write of a bucket lists them all.
//
// In a record, each hold is its kind, holder and sequence number. Unless it has been
// removed, its amount and time left follow; then the age of a kind that is dated, or a
// reservation's backing.

// listWhole is the most holds that are always listed in full.
const listWhole = 4

// changes is the holds that have come, gone or changed since a bucket's last write.
type changes struct {
	ids  []HoldID // may have repeats
	term uint32   // the Partition's, at that write
}

func (x *holdings) noteChange(id HoldID) {
	switch c := x.changes; {
	case c == nil || len(c.ids) > 0 && c.ids[len(c.ids)-1] == id:
	case len(c.ids) >= x.len():
		x.changes = nil // the whole list is shorter
	default:
		c.ids = append(c.ids, id)
	}
}

// Follow says whether another node decides for the partition. A follower's copy
// must stay the one that the owner's next write builds on, so it leaves reservations as they are.
func (p *Partition) Follow(following bool) {
	if following != p.following {
		p.following = following
		p.term++
	}
}

// AppendWrite appends what the other holders and the journal need after op: the
// bucket's record, those of the siblings that op may have changed, and the receipt of op's request ID. Written must follow.
func (p *Partition) AppendWrite(dst []byte, op *Op, now clock.Instant) []byte {
	p.tick(now)
	var st state
	at := p.findAgain(op.Spec, op.Key)
	p.load(&at, op.Spec, &st)
	p.writing = append(p.writing[:0], st.extra)
	if dst = st.appendRecord(dst, op.Key, p.changesOf(st.extra)); at.mayShare() {
		dst = p.appendSiblings(dst, &at, op)
	}
	if op.RequestID.Hash != 0 {
		dst = p.appendReceiptOf(dst, p.receiptID(op))
	}
	return dst
}

// changesOf returns the holds that a write of x's bucket must list, or nil for all. x may be nil.
func (p *Partition) changesOf(x *extra) *changes {
	if x != nil && x.changes != nil && x.changes.term == p.term && x.len() > listWhole {
		return x.changes
	}
	return nil
}

// Written says that what AppendWrite appended is on its way to every holder and to the journal.
func (p *Partition) Written() {
	for _, x := range p.writing {
		p.written(x)
	}
	clear(p.writing)
	p.writing = p.writing[:0]
}

func (p *Partition) written(x *extra) {
	switch {
	case x == nil:
	case x.len() <= listWhole:
		x.changes = nil
	case x.changes == nil || cap(x.changes.ids) > runSize:
		x.changes = &changes{term: p.term}
	default:
		x.changes.ids, x.changes.term = x.changes.ids[:0], p.term
	}
}

// appendHolds appends the holds that have changed since, or all if that is nil, and returns the record's parts for them.
func (s *state) appendHolds(dst []byte, since *changes) (_ []byte, parts byte) {
	x, parts := s.extra, byte(withHolds)
	if b := x.book; b.len() > 0 {
		parts |= withBook
		dst = codec.Uint(codec.Int(dst, sum(int64(s.now), -int64(b.origin))), b.worn)
	}
	if since == nil {
		dst = codec.Uint(dst, uint64(x.len()))
		for h := range x.all {
			dst = s.appendHold(dst, h)
		}
		return dst, parts
	}
	dst = codec.Uint(codec.Uint(codec.Uint(dst, uint64(x.held)), uint64(s.booked())), uint64(len(since.ids)))
	for _, id := range since.ids {
		if h := x.lookUp(id); h != nil {
			dst = s.appendHold(dst, h)
		} else {
			dst = s.appendHold(dst, &hold{id: id, kind: removedHold})
		}
	}
	return dst, parts | withChanges
}

func (s *state) appendHold(dst []byte, h *hold) []byte {
	if dst = codec.Uint(codec.Fixed(append(dst, byte(h.kind)), h.id.Holder), h.id.Seq); h.kind == removedHold {
		return dst
	}
	dst = codec.Uint(codec.Uint(dst, uint64(h.amount)), uint64(max(h.expiry.Sub(s.now), 0)))
	switch {
	case h.kind.dated():
		dst = codec.Uint(dst, min(uint64(s.now-h.granted), math.MaxInt64))
	case h.kind.reserves():
		dst = codec.Uint(codec.Int(codec.Uint(dst, uint64(h.backed)), int64(h.until)), uint64(math.Float32bits(h.worth)))
	}
	return dst
}

// readHolds reverses appendHolds. It leaves changed holds in the scratch, for patch.
func (r *recordReader) readHolds(in *codec.Reader, st *state, parts byte) {
	x := st.extra
	if parts&withBook != 0 {
		x.needBook().reckoning = reckoning{origin: clock.Instant(sum(int64(r.at), -in.Int())), worn: in.Uint()}
	}
	if r.partial = parts&withChanges != 0; r.partial {
		x.held, r.booked, r.scratch.changed = readAtMost(in, maxUnits), readAtMost(in, maxUnits), r.scratch.changed[:0]
	}
	for range in.Count() {
		switch h := r.readHold(in, st.spec); {
		case in.Err() != nil:
			return
		case r.partial:
			r.scratch.changed = append(r.scratch.changed, h)
		case h.kind == removedHold || !x.fits(&h) || x.lookUp(h.id) != nil:
			in.Fail()
		default:
			x.insert(h)
		}
	}
	st.forgetSpill()
}

// fits reports whether h leaves the sum of the holds within bounds.
func (x *holdings) fits(h *hold) bool {
	if h.kind.books() {
		return x.slots == nil || h.amount <= maxUnits-x.slots.units
	}
	return h.kind.reserves() || h.amount <= maxUnits-x.held
}

func (r *recordReader) readHold(in *codec.Reader, spec *Spec) hold {
	h := hold{kind: holdKind(in.Byte()), id: HoldID{Holder: in.Fixed(), Seq: in.Uint()}}
	if h.kind == removedHold {
		return h
	}
	h.amount, h.expiry = readAtMost(in, maxUnits), after(r.at, readDuration(in))
	switch {
	case h.kind.dated():
		h.granted = after(r.at, -readDuration(in))
	case h.kind.reserves():
		h.backed, h.until = readAtMost(in, bucket.MaxCost), clock.Instant(in.Int())
		h.worth = math.Float32frombits(uint32(readAtMost(in, int64(math.Float32bits(bucket.MaxCost)))))
	}
	if h.kind >= holdKinds || (spec.Rule.Algorithm == bucket.Permits) != (h.kind == permitHold) ||
		h.kind.reserves() && h.amount > bucket.MaxCost || !h.kind.reserves() && h.amount == 0 ||
		(h.kind == doubtClaim || h.kind == doubtHold) && !spec.refills() {
		in.Fail()
	}
	return h
}

// patch completes a state that was read from a record of changes. It takes the other
// holds out of stored, which is the extra of this copy of the bucket, or nil.
func (s *state) patch(stored *extra, changed []hold) {
	x := s.extra
	held, reckoned := x.held, x.needBook().reckoning
	if x.held = 0; stored != nil {
		x.takeFrom(&stored.holdings)
	}
	x.book.reckoning = reckoned
	for i := range changed {
		h := &changed[i]
		if old := x.lookUp(h.id); old != nil {
			x.remove(old)
		}
		if h.kind != removedHold && x.fits(h) {
			x.insert(*h)
		}
	}
	s.forgetSpill()
	// A write that was slow to come can find that holds have expired here, and were charged to
	// the spending that it replaces. They are charged again, for as long as the owner has them.
	if expired := held - x.held; expired > 0 {
		s.chargeHold(&hold{kind: leaseHold}, expired)
	}
}
