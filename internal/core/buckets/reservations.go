package buckets

import (
	"math"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
)

// A reservation is a charge that can be corrected. Its estimate is spent like any
// other cost, so it refills and rolls over, and one that is never settled blocks nothing.
// Its hold remembers how much of the estimate is still backed: still counted by the
// window or the refill that it was taken from. Only that much can be given back.
//
//	fixed window    all is backed until the window ends
//	sliding window  all is backed for one period
//	token bucket    refill pays for other spending first, and then wears reservations
//	                down, the soonest to expire first
//
// A token bucket has so owed at least the backed units at every moment since their grant.
// Giving them back leaves it no fuller than if they had never been taken.

// Reservation makes a Take or Claim a reservation, named by the op's Hold.
type Reservation struct {
	For     time.Duration // until it expires; 0 in a plain check
	Release bool          // it is given back if it expires
	// Unrecorded, in a Reconcile, says that a fallback gave the yes, so the estimate may never
	// have been charged. For is then how long to remember that it has been settled.
	Unrecorded bool
}

// backing is what a reservation has to give back. It counts in the units of
// the rule with no throttle, so that it outlasts a change of throttle.
type backing struct {
	backed int64
	until  clock.Instant // when a window stops counting it, from the book's origin
	worth  float32       // of one unit of its cost, if it was granted under a throttle; else 0
}

// book is a bucket's reservations.
type book struct {
	backed, bare holdSet // those that have something to give back, and the others
	sums
	reckoning
}

type sums struct {
	units     int64 // that are backed
	releasing int64 // of those, in releasingReservations
}

// reckoning is the part of a book that every write repeats.
type reckoning struct {
	// origin dates the reservations of a sliding window. Each write moves it as it
	// moves the marks, so the two agree on every holder, whatever the delays were.
	origin clock.Instant
	// worn is the ticks, less than a unit, that have refilled and that no reservation has lost yet.
	worn uint64
}

func (x *holdings) needBook() *book {
	if x.book == nil {
		x.book = new(book)
	}
	return x.book
}

func (b *book) len() int {
	if b == nil {
		return 0
	}
	return b.backed.len() + b.bare.len()
}

// count is holdings.count for a reservation.
func (b *book) count(h *hold, sign int64) *holdSet {
	if h.backed == 0 {
		return &b.bare
	}
	if b.units += sign * h.backed; h.kind == releasingReservation {
		b.releasing += sign * h.backed
	}
	return &b.backed
}

// backs reports whether any reservation has something to give back. x may be nil.
func (x *extra) backs() bool { return x != nil && x.book != nil && x.book.backed.len() > 0 }

// lessen takes units off what h has to give back.
func (x *extra) lessen(stored *hold, units int64) {
	h := x.remove(stored)
	h.backed -= units
	x.insert(h)
}

// unback leaves every reservation with nothing to give back.
func (x *extra) unback() {
	for x.backs() {
		h := x.book.backed.first()
		x.lessen(h, h.backed)
	}
}

// unthrottled returns what a token bucket owes, with what it admitted in doubt, as its rule with no throttle counts it.
func (s *state) unthrottled() uint128 {
	return s.spec.unthrottle(s.owed()).plus(s.spec.ticks(s.doubted()))
}

// wear keeps the backed units within what is spent. It must run before any charge that follows a refill or a refund.
func (s *state) wear() {
	b := s.extra.book
	var over int64
	switch {
	case s.spec.Rule.Algorithm == bucket.Fixed:
		over = b.units - s.used
	case s.spec.refills():
		period := uint64(s.spec.Rule.Period)
		ticks := s.spec.ticks(b.units).minus(s.unthrottled())
		if ticks.less(uint128{lo: b.worn}) {
			return
		}
		over = ticks.plus(uint128{lo: 1}).divUp(period) - 1
		b.worn = ticks.minus(s.spec.ticks(over)).lo
	}
	for over > 0 && s.extra.backs() {
		h := b.backed.first()
		units := min(over, h.backed)
		s.extra.lessen(h, units)
		over -= units
	}
}

// tendReservations wears reservations down, and ends those that have expired. A follower
// hears of all that from the owner. It only ends those that the owner must have forgotten.
func (s *state) tendReservations(following bool) {
	b, due := s.extra.book, s.now
	if following {
		due = after(due, -bucket.SettleWithin)
	} else if s.extra.backs() {
		s.wear()
	} else {
		b.worn = 0
	}
	for _, set := range [...]*holdSet{&b.backed, &b.bare} {
		for set.len() > 0 && set.first().expiry <= due {
			if h := s.extra.remove(set.first()); h.kind == releasingReservation {
				// What could not be given back stays charged, and a late settle starts from that.
				h.amount -= s.giveBack(&h, h.amount)
				h.kind, h.expiry, h.backing = keptReservation, after(h.expiry, bucket.SettleWithin), backing{}
				s.extra.insert(h)
			}
		}
	}
}

// giveBack returns up to cost units of a reservation to the bucket, and says how many no longer count as used.
func (s *state) giveBack(h *hold, cost int64) int64 {
	worth := max(float64(h.worth), 1)
	units := min(cost, h.backed)
	if h.worth != 0 {
		units = int64(min(float64(cost)*worth, float64(h.backed)))
	}
	if units <= 0 {
		was := s.previous.total
		if s.spec.Rule.Algorithm == bucket.Fixed {
			s.correctPrevious(h, cost)
		}
		return was - s.previous.total
	}
	switch b := s.extra.book; {
	case s.spec.refills():
		ticks := s.spec.ticks(units - s.refundDoubted(units, s.now)).minus(uint128{lo: b.worn})
		s.owe(s.spec.throttle(s.spec.unthrottle(s.owed()).minus(ticks)))
		b.worn = 0
	case s.spec.Rule.Algorithm == bucket.Fixed:
		s.refund(units)
	default:
		until := after(b.origin, time.Duration(h.until))
		if until <= s.now {
			return 0
		}
		s.log.unspend(until, units)
	}
	s.extra.trial = trial{}
	if h.worth != 0 {
		return min(int64(float64(units)/worth), cost)
	}
	return units
}

// untilRelease returns how soon expiry may give back so many units, or the longest duration if it cannot.
func (s *state) untilRelease(units int64) time.Duration {
	if !s.extra.backs() || s.extra.book.releasing < max(units, 1) {
		return math.MaxInt64
	}
	return max(s.extra.book.backed.first().expiry.Sub(s.now), 1)
}

// mayComeBack returns about how many units settles and releases may yet give back. It
// leaves out reservations that have expired as charged, once they all have.
func (s *state) mayComeBack() int64 {
	if !s.extra.backs() {
		return 0
	}
	b := s.extra.book
	units := b.releasing
	if last := b.backed.last(); last.kind == keptReservation && last.expiry.Sub(s.now) > bucket.SettleWithin {
		units = b.units
	}
	return min(max(units, 0), maxUnits)
}

// makeRoom reports whether the bucket can have another hold, and refuses the op if not.
// A reservation that has expired or been settled gives way, and is forgotten early.
func (c *call) makeRoom() bool {
	x := c.extra
	if c.op.Hold.Holder >= shieldHolder {
		c.refuse(bucket.Never, 0)
		return false
	}
	if x == nil || x.len()-x.slots.len() < bucket.MaxHolds {
		return true
	}
	if b := x.book; b != nil {
		for _, h := range [...]*hold{b.bare.first(), b.backed.first()} {
			if h != nil && (h.kind == settledReservation || h.kind == keptReservation && h.expiry.Sub(c.now) <= bucket.SettleWithin) {
				x.remove(h)
				return true
			}
		}
	}
	c.refuse(bucket.OutOfMemory, 0)
	c.res.Note = TooManyHolds
	return false
}

// reserveCost grants the op's reservation, whose cost fits.
func (c *call) reserveCost(cost int64) {
	if !c.makeRoom() || !c.own(true) {
		return
	}
	terms := &c.op.Reservation
	h := hold{id: c.op.Hold, kind: releasingReservation, amount: cost, expiry: after(c.now, terms.For)}
	if !terms.Release {
		h.kind, h.expiry = keptReservation, after(h.expiry, bucket.SettleWithin)
	}
	if c.op.Prepaid != 0 {
		h.backing = c.takePayment()
	} else {
		c.spendOwned(cost)
		h.backing = c.backingOf(cost)
	}
	c.extra.insert(h)
	if c.res.Held, c.res.Valid = cost, terms.For; c.op.Turn > 0 {
		c.res.Valid = c.shield(cost)
	}
	c.commit()
}

// backingOf returns the backing of a cost that has just been spent.
func (s *state) backingOf(cost int64) backing {
	b := backing{backed: cost}
	if s.spec.whole > s.spec.capacity {
		b.worth = math.Nextafter32(float32(float64(s.spec.whole)/float64(s.spec.capacity)), 0)
		b.backed = int64(min(float64(cost)*max(float64(b.worth), 1), float64(s.spec.whole)))
	}
	switch origin := time.Duration(s.extra.needBook().origin); s.spec.Rule.Algorithm {
	case bucket.Sliding:
		b.until = after(after(s.now, s.spec.Rule.Period), -origin)
	case bucket.Fixed:
		b.until = after(after(s.now, s.windowLeft(s.windowEnd())), -origin)
	}
	return b
}

// spendOwned charges cost under the state's rule, once the op owns a bucket that has an extra.
func (c *call) spendOwned(cost int64) {
	if d := c.doubtOfBucket(); d.active() && c.spec.refills() {
		c.spendInDoubt(d, cost)
	} else {
		c.spend(cost)
	}
}

// beyondEstimate returns what a Reconcile has to charge.
func (c *call) beyondEstimate() int64 {
	switch h := c.extra.find(c.op.Hold); {
	case h == nil && c.op.Reservation.Unrecorded:
		return c.op.Cost
	case h == nil || h.kind == settledReservation:
		return 0
	default:
		return max(c.op.Cost-h.amount, 0)
	}
}

// reconcile settles a reservation. It keeps the rule that the bucket remembers.
func (c *call) reconcile() {
	op, stored, beyond := &c.op, c.extra.find(c.op.Hold), c.beyondEstimate()
	switch {
	case stored == nil && op.Reservation.Unrecorded && c.spec.capacity > 0 && c.spec.Rule.Algorithm != bucket.Permits:
		if !c.makeRoom() || !c.own(true) {
			return
		}
	case stored == nil || !stored.kind.reserves() || stored.kind == settledReservation:
		c.res.Note = Repeated
		return
	default:
		h := c.extra.remove(stored)
		if c.res.Held = h.amount; c.unshield(h.id) {
			c.giveBack(&h, h.amount)
			c.spendOwned(min(op.Cost, h.amount))
		} else {
			c.giveBack(&h, h.amount-op.Cost)
		}
	}
	if beyond > 0 {
		c.spendOwned(beyond)
		c.recall()
	}
	// The absence of any other reservation shows that it has been settled.
	if op.Reservation.Unrecorded {
		c.extra.insert(hold{id: op.Hold, kind: settledReservation, expiry: after(c.now, op.Reservation.For)})
	}
	c.commit()
	c.chargeSuccessor(beyond)
}

// chargeSuccessor charges the sibling that has taken over the bucket's use, if one has, since
// the key's algorithm changed. Nothing is given back there: it may have refilled by its own rule.
func (c *call) chargeSuccessor(cost int64) {
	if !c.superseded || cost == 0 {
		return
	}
	for at := range c.p.siblingsOf(&c.at, c.op.Spec, c.op.Key) {
		var st state
		if c.p.load(&at, nil, &st); !st.superseded && st.spec.counts() {
			st.spend(cost)
			c.p.store.save(&at, &st)
			return
		}
	}
}

// cancel undoes a reservation whose caller was never told of it.
func (c *call) cancel(stored *hold) {
	if stored.kind != settledReservation {
		h := c.extra.remove(stored)
		c.unshield(h.id)
		c.giveBack(&h, h.amount)
		c.res.Held = h.amount
		c.commit()
	}
}

// Disown leaves every reservation with nothing to give back. It is for a copy that will
// be merged into another, whose spending may win and may never have included them.
func (p *Partition) Disown() {
	for _, ref := range p.refs() {
		if at := p.store.place(ref, p.store.table.At(ref)); p.store.extra(&at).backs() {
			p.store.extra(&at).unback()
		}
	}
}
