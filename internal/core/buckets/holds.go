package buckets

import (
	"cmp"
	"time"
	"unsafe"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
)

// holdKind is how a hold is charged when it ends. When two copies of a hold
// differ, Merge keeps the greater kind, which is charged no sooner. Records have these numbers.
type holdKind uint8

const (
	permitHold holdKind = iota // A permit is not charged at all.
	claimHold                  // A claim is charged as of its grant.
	leaseHold                  // A lease is charged as of its end, the latest that it can have been spent.
	// Only token and leaky buckets have the next two, which are charged as of
	// their end, and last until the doubt is over. See doubt.go.
	doubtClaim // a claim granted in doubt; what is used of it joins a doubtHold
	doubtHold  // units admitted in doubt

	turnHold // A claim that may be kept for long is charged as of its end, unless its Settle knows better.
	slotHold // A slot is charged as of its end, and takes no capacity until then; see slots.go.

	// The next three are reservations, which are charged already; see reservations.go.
	releasingReservation // is given back when it expires, and then becomes a keptReservation
	keptReservation      // stays charged; its expiry is when it can no longer be settled
	settledReservation   // only says that it must not be settled again

	// removedHold stands, in a record of changes, for a hold that has ended.
	removedHold

	reservingSlot // A slot for a waiter that will reserve; see prepaid.go.
	holdKinds
)

// dated reports whether holds of the kind remember when they were granted.
func (k holdKind) dated() bool { return k == claimHold || k == turnHold || k == doubtHold }

func (k holdKind) books() bool { return k == slotHold || k == reservingSlot }

func (k holdKind) reserves() bool { return k >= releasingReservation && k <= settledReservation }

type hold struct {
	id      HoldID
	expiry  clock.Instant
	granted clock.Instant // if the kind is dated
	amount  int64
	backing // of a reservation
	kind    holdKind
}

// before orders holds by expiry, and then by ID.
func (h *hold) before(o *hold) bool {
	if h.expiry != o.expiry {
		return h.expiry < o.expiry
	}
	return cmp.Or(cmp.Compare(h.id.Holder, o.id.Holder), cmp.Compare(h.id.Seq, o.id.Seq)) < 0
}

// extra is what only some buckets have, kept outside the table.
type extra struct {
	holdings
	pausedUntil clock.Instant // or 0
	strikes     log           // the refusals that count toward a penalty
	// absorbed is the last lost allowance that has been charged; see LostAllowance.
	absorbed      uint64
	absorbedUntil clock.Instant // or 0

	// The rest does not travel in records.
	noLeaseUntil clock.Instant // or 0
	spills       []spill
	trial        trial

	// An entry's tag has room for either a rule or an extra, so the rule of a
	// bucket that has an extra is kept here.
	rule    *rule
	counted int64 // bytes reported to the store
}

// holdings is a bucket's holds. They change only through insert and remove,
// which keep the sums and note the change.
type holdings struct {
	// holds has those that count against the capacity. held is the sum of their
	// amounts, and leases and claims count the holds of those two kinds.
	holds          holdSet
	held           int64
	leases, claims int32
	turns          int32    // of the claims
	slots          *slots   // nil while there are none
	book           *book    // nil until there has been a reservation
	changes        *changes // nil unless the next write need not list every hold
}

func (x *extra) empty() bool {
	return x.len() == 0 && x.pausedUntil == 0 && x.strikes.total == 0 && x.absorbed == 0 && x.noLeaseUntil == 0 && x.trial.spec == nil
}

func (x *extra) bytes() int64 {
	n := int64(unsafe.Sizeof(*x)) + x.holds.bytes() + int64(cap(x.spills))*int64(unsafe.Sizeof(spill{})) + int64(cap(x.strikes.marks))
	if x.book != nil {
		n += int64(unsafe.Sizeof(book{})) + x.book.backed.bytes() + x.book.bare.bytes()
	}
	if x.slots != nil {
		n += int64(unsafe.Sizeof(slots{})) + x.slots.set.bytes() + x.slots.plan.bytes()
	}
	if x.changes != nil {
		n += int64(cap(x.changes.ids)) * int64(unsafe.Sizeof(HoldID{}))
	}
	if x.trial.spec != nil {
		n += x.trial.spec.bytes()
	}
	return n
}

// reset empties x but keeps its memory and its place in the store.
func (x *extra) reset() {
	x.clear()
	*x = extra{holdings: x.holdings, spills: x.spills[:0], rule: x.rule, counted: x.counted}
}

func (x *holdings) clear() {
	x.holds.clear()
	x.held, x.leases, x.claims, x.turns, x.slots, x.changes = 0, 0, 0, 0, nil, nil
	if b := x.book; b != nil {
		*b = book{backed: holdSet{few: b.backed.few[:0]}, bare: holdSet{few: b.bare.few[:0]}}
	}
}

// takeFrom moves another bucket's holds into x, which must have none.
func (x *holdings) takeFrom(from *holdings) {
	x.holds.takeFrom(&from.holds)
	x.held, x.leases, x.claims, x.turns, x.slots = from.held, from.leases, from.claims, from.turns, from.slots
	if from.book.len() > 0 {
		b := x.needBook()
		b.backed.takeFrom(&from.book.backed)
		b.bare.takeFrom(&from.book.bare)
		b.sums, b.reckoning = from.book.sums, from.book.reckoning
	}
	from.clear()
}

func (x *holdings) len() int { return x.holds.len() + x.book.len() + x.slots.len() }

// all yields every hold. None must be inserted or removed meanwhile.
func (x *holdings) all(yield func(*hold) bool) {
	sets := []*holdSet{&x.holds, nil, nil, nil}[:1]
	if x.book != nil {
		sets = append(sets, &x.book.backed, &x.book.bare)
	}
	if x.slots != nil {
		sets = append(sets, &x.slots.set)
	}
	for _, set := range sets {
		for h := range set.all {
			if !yield(h) {
				return
			}
		}
	}
}

// lookUp returns the hold with the given ID, or nil.
func (x *holdings) lookUp(id HoldID) *hold {
	h := x.holds.find(id)
	if h == nil && x.slots != nil {
		h = x.slots.set.find(id)
	}
	if h == nil && x.book != nil {
		if h = x.book.backed.find(id); h == nil {
			h = x.book.bare.find(id)
		}
	}
	return h
}

// find returns a caller's hold, or nil. x may be nil.
func (x *extra) find(id HoldID) *hold {
	if x == nil || id.Holder == doubtHolder {
		return nil
	}
	return x.lookUp(id)
}

// count adds h to the sums, or with a sign of -1 takes it off, and returns its set.
func (x *holdings) count(h *hold, sign int32) *holdSet {
	x.noteChange(h.id)
	if h.kind.reserves() {
		return x.needBook().count(h, int64(sign))
	}
	if h.kind.books() {
		return x.countSlot(h, int64(sign))
	}
	x.held += int64(sign) * h.amount
	switch h.kind {
	case claimHold:
		x.claims += sign
	case turnHold:
		x.claims, x.turns = x.claims+sign, x.turns+sign
	case leaseHold:
		x.leases += sign
	}
	return &x.holds
}

// insert adds a hold whose ID the bucket lacks.
func (x *holdings) insert(h hold) { x.count(&h, 1).add(&h) }

// remove takes a hold out, and returns a copy of it.
func (x *extra) remove(stored *hold) hold {
	h := *stored
	x.count(&h, -1).remove(&h)
	if x.claims == 0 {
		x.spills = x.spills[:0]
	}
	return h
}

func (s *state) held() int64 {
	if s.extra == nil {
		return 0
	}
	return s.extra.held
}

func (s *state) leases() int {
	if s.extra == nil {
		return 0
	}
	return int(s.extra.leases)
}

// addHold makes a hold that lasts for d, or to a fixed window's edge, and
// returns how long that is. The state must have an extra.
func (s *state) addHold(id HoldID, kind holdKind, amount int64, d time.Duration) time.Duration {
	if s.spec.Rule.Algorithm == bucket.Fixed {
		s.openWindow()
		d = min(d, s.windowLeft(s.windowEnd()))
	}
	h := hold{id: id, expiry: after(s.now, max(d, 0)), amount: amount, kind: kind}
	if kind.dated() {
		h.granted = s.now
		s.watchSpill()
	}
	s.extra.insert(h)
	return h.expiry.Sub(s.now)
}

// chargeHold charges used units of a hold that ends now.
func (s *state) chargeHold(h *hold, used int64) {
	asOf := s.now
	if h.kind == claimHold {
		asOf = h.granted
	}
	switch s.spec.Rule.Algorithm {
	case bucket.Fixed:
		s.used = min(s.used+used, maxUnits)
	case bucket.Sliding:
		s.logAsOf(asOf, used)
	case bucket.Tokens, bucket.Leaky:
		s.spendTokensAsOf(asOf, used)
	}
	s.extra.trial = trial{}
}

// settle ends a hold, of which up to used units were spent.
func (s *state) settle(h *hold, used int64) {
	if h.id.Holder != shieldHolder {
		s.chargeHold(h, min(max(used, 0), h.amount))
	}
	s.extra.remove(h)
}

// expireHolds moves the state on to now, ending each hold at its expiry.
func (s *state) expireHolds(now clock.Instant) {
	for h := s.extra.holds.first(); h != nil && h.expiry <= now; h = s.extra.holds.first() {
		s.refillTo(h.expiry)
		s.settle(h, h.amount)
	}
	s.refillTo(now)
}

// endHolds ends every hold now, as used in full. Reservations can still be
// settled, but have nothing left to give back.
func (s *state) endHolds() {
	if x := s.extra; x != nil {
		for h := x.holds.first(); h != nil; h = x.holds.first() {
			s.settle(h, h.amount)
		}
		x.unback()
	}
}

// permitWait returns the time until no more than room is held.
func (s *state) permitWait(room int64) time.Duration {
	excess := s.held() - room
	if excess <= 0 {
		return 0
	}
	if room > 0 {
		for h := range s.extra.holds.all {
			if excess -= h.amount; excess <= 0 {
				return h.expiry.Sub(s.now)
			}
		}
	}
	return s.extra.holds.last().expiry.Sub(s.now)
}

// uniteHolds puts the holds of both a and b in x. Of two copies of one hold it keeps what admits less.
func (x *extra) uniteHolds(a, b *extra) {
	for _, from := range []*extra{a, b} {
		for stored := range from.all {
			h := *stored
			if h.kind.reserves() {
				h.until = after(h.until, time.Duration(from.book.origin)) // x counts from zero
			}
			if twin := x.lookUp(h.id); twin != nil {
				o := x.remove(twin)
				h.kind, h.amount = max(h.kind, o.kind), max(h.amount, o.amount)
				h.expiry, h.granted = max(h.expiry, o.expiry), max(h.granted, o.granted)
				h.backed, h.until = min(h.backed, o.backed), min(h.until, o.until)
			}
			x.insert(h)
		}
	}
}
