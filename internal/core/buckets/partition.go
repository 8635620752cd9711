package buckets

import (
	"slices"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets/table"
)

// Partition is the buckets of one partition. The caller serialises its use.
// The zero Partition is empty. One that has had a key must not be copied.
type Partition struct {
	// now is the latest time that any call has given. Calls may come with earlier
	// times, but a bucket's time never steps back.
	now      clock.Instant
	doubt    Doubt
	reserver Reserver // nil unless some limit has allowances
	registry *Registry
	// following says that another node decides, and term counts the times that this has changed; see Follow.
	following bool
	term      uint32
	writing   []*extra // between AppendWrite and Written
	// store is nil while the partition is empty, and otherwise points to room.
	// Keeping the store in place saves every op a cache miss.
	store *store
	room  store

	receipts    [2]receipts // by the bit BriefID
	lastReceipt hashedID
}

// Init ties the partition to its registry, before any other call.
func (p *Partition) Init(registry *Registry) { p.registry = registry }

func (p *Partition) tick(now clock.Instant) clock.Instant {
	p.now = max(p.now, now)
	return p.now
}

func (p *Partition) find(spec *Spec, key string) place {
	return p.findAs(spec.Rule.Algorithm, spec, key)
}

// findAs finds the key's bucket under an algorithm of spec's limit.
func (p *Partition) findAs(algorithm bucket.Algorithm, spec *Spec, key string) (at place) {
	if s := p.store; s != nil {
		at.ref, at.entry = s.table.Find(spec.salt, key, func(tag uint32) bool {
			at.rule = s.rule(tag)
			found := at.rule.spec
			if found != spec && found.Name != spec.Name {
				return false
			}
			if found.Rule.Algorithm != algorithm {
				at.siblings |= 1 << found.Rule.Algorithm
			}
			return found.Rule.Algorithm == algorithm
		})
	}
	return at
}

// findAgain is find for a bucket that is probably the one last used.
func (p *Partition) findAgain(spec *Spec, key string) place {
	if s := p.store; s != nil {
		if ref, e := s.table.Recent(); e != nil && e.Key() == key {
			if at := s.place(ref, e); at.rule.spec.sameBuckets(spec) {
				return at
			}
		}
	}
	return p.find(spec, key)
}

// load fills the zero state st with the bucket as it stands now, under the
// rule that it remembers. An absent bucket is a full one under spec.
func (p *Partition) load(at *place, spec *Spec, st *state) {
	st.spec, st.now, st.wall = spec, p.now, *p.registry.calendar.Load()
	if at.entry == nil {
		return
	}
	st.spec, st.extra, st.superseded = at.rule.spec, p.store.extra(at), at.entry.Marks()&superseded != 0
	st.unpack(at.entry.Value())
	marks := st.log.len()
	redated := st.advance(p.now, !p.following)
	if st.extra != nil && st.extra.book.len() > 0 {
		st.tendReservations(p.following)
	}
	// Holds and marks expire in place, so the rest has to be stored to match.
	// A re-dated window that was not stored would move with the present for ever.
	if redated || st.extra != nil || st.log.len() != marks {
		p.store.save(at, st)
	}
}

// create stores the absent bucket st, which must be full.
func (p *Partition) create(at *place, key string, st *state) {
	p.insert(at, st.spec, key)
	st.pack(at.entry.Value())
}

// insert adds a full bucket where a search has found none.
func (p *Partition) insert(at *place, spec *Spec, key string) {
	if p.store == nil {
		p.store, p.room.registry = &p.room, p.registry
		p.room.table.Init(p.store)
	}
	siblings := at.siblings
	if *at = p.store.insert(spec, key); siblings != 0 {
		p.markShared(spec, key)
	}
}

// LeaseHolders appends the holders of the key's leases to dst, each once.
func (p *Partition) LeaseHolders(dst []uint64, spec *Spec, key string) []uint64 {
	from := len(dst)
	for at := range p.bucketsOf(spec, key) {
		if x := p.store.extra(&at); x != nil && x.leases > 0 {
			for h := range x.holds.all {
				if h.kind == leaseHold && !slices.Contains(dst[from:], h.id.Holder) {
					dst = append(dst, h.id.Holder)
				}
			}
		}
	}
	return dst
}

// Sweep looks at up to budget buckets, drops those that are full again, and old
// receipts, and gives memory back. It returns how many it dropped. No answer depends on it,
// but for when a misdated window is first seen; see redateWindow.
func (p *Partition) Sweep(now clock.Instant, budget int) (dropped int) {
	return p.SweepAndCover(now, budget, nil)
}

// SweepAndCover is Sweep that calls each, unless it is nil, with the needs of the buckets that it keeps.
func (p *Partition) SweepAndCover(now clock.Instant, budget int, each func(Need)) (dropped int) {
	s := p.store
	if s == nil && p.Receipts() == 0 || budget <= 0 {
		return 0
	}
	p.tick(now)
	for table := range p.receipts {
		dropped += p.expireReceipts(table, max(budget, receiptsPerSweep))
	}
	if s == nil {
		return dropped
	}
	s.table.Tidy(budget)
	for left, unseen := budget, s.table.Len(); left > 0 && unseen > 0 && !s.table.Busy(); left-- {
		ref, e := s.table.Next()
		if e == nil {
			continue
		}
		unseen--
		var st state
		at := s.place(ref, e)
		if p.load(&at, nil, &st); st.idle(p.registry) {
			s.delete(&at)
			dropped++
			continue
		}
		if each != nil {
			p.needs(&at, &st, each)
		}
		s.shrinkLog(&at, &st)
	}
	if s.table.Len() == 0 {
		p.clearBuckets()
		return dropped
	}
	s.table.Tidy(budget)
	s.trim()
	s.account()
	return dropped
}

// Len returns the number of buckets.
func (p *Partition) Len() int {
	if p.store == nil {
		return 0
	}
	return p.store.table.Len()
}

// refs lists every bucket. Loading one leaves the others' Refs valid.
func (p *Partition) refs() []table.Ref {
	if p.store == nil {
		return nil
	}
	return p.store.table.Refs(make([]table.Ref, 0, p.Len()))
}

// Clear drops every bucket and receipt. The doubt stays.
func (p *Partition) Clear() {
	p.clearBuckets()
	for table := range p.receipts {
		p.clearReceipts(table)
	}
}

func (p *Partition) clearBuckets() {
	s := p.store
	if s == nil {
		return
	}
	for _, ref := range p.refs() {
		at := s.place(ref, s.table.At(ref))
		s.delete(&at)
	}
	s.report(0, 0)
	p.store, p.room = nil, store{}
}
