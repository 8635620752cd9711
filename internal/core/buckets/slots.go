package buckets

import (
	"cmp"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
)

// A slot is a booked cost and the time at which it will be spent. It is a hold
// that expires then, and is charged like a Take at that moment. Until then it takes
// no capacity. Instead nothing is admitted or booked, earlier or later, that would
// leave some slot without room at its own time. plan.go has that arithmetic.

// nearSlots is how many turns ahead a slot cramps a leaky bucket. The gap before it holds a whole
// number of waiters, so a turn that is kept at all, however briefly, costs the last of them its place.
const nearSlots = 32

// Booking makes a Take or Claim that does not fit now get the first slot in which it
// does, named by the op's Hold. A Settle of that hold cancels the slot.
type Booking struct {
	Within time.Duration // The slot comes no later than this. It is 0 in a plain check.
	After  time.Duration // It comes no sooner than this.
	// Reserves says that a reservation will follow, which the slot pays for. It gets a slot even if it fits now.
	Reserves bool
}

// Slot returns how far off the slot is that a booking was granted, or 0 if it was admitted at once.
func (r *Result) Slot() time.Duration {
	if r.Status != Granted || r.Held != 0 {
		return 0
	}
	return r.Valid
}

// slots is a bucket's slots.
type slots struct {
	set       holdSet
	units     int64 // the sum of their amounts
	costliest int64 // the highest amount that any has had
	plan      *plan // nil until an op needs it, so a follower has none
}

func (s *slots) len() int {
	if s == nil {
		return 0
	}
	return s.set.len()
}

// countSlot is count for a slot.
func (x *holdings) countSlot(h *hold, sign int64) *holdSet {
	if x.slots == nil {
		x.slots = new(slots)
	}
	s := x.slots
	s.units, s.costliest = s.units+sign*h.amount, max(s.costliest, h.amount)
	if s.plan != nil {
		s.plan.add(h.expiry, sign*h.amount)
	}
	if s.units == 0 {
		x.slots = nil
	}
	return &s.set
}

// booked returns the cost of the bucket's slots.
func (s *state) booked() int64 {
	if s.extra == nil || s.extra.slots == nil {
		return 0
	}
	return s.extra.slots.units
}

// spendSlots moves the state on through every slot that is due by now, and charges it.
func (s *state) spendSlots(now clock.Instant, owner bool) {
	for s.booked() > 0 && s.extra.slots.set.first().expiry <= now {
		h := s.extra.remove(s.extra.slots.set.first())
		s.expireHolds(h.expiry)
		s.expire()
		if s.spendSlot(h.amount); owner && h.kind == reservingSlot {
			s.keepPayment(&h)
		}
	}
}

func (s *state) spendSlot(units int64) {
	if s.extra.backs() {
		s.wear()
	}
	if s.extra.trial = (trial{}); s.spec.Rule.Algorithm == bucket.Sliding {
		s.logAsOf(s.now, units) // The job runs now even if there is no room, so it makes no debt.
	} else {
		s.spend(units)
	}
}

// missedSlots returns what to charge for slots that came due in this copy, and whose charge a
// slower write has replaced. The write says how much the owner still had booked. The slots' times
// are forgotten, so they count from now, but no more of them than could all still count.
func (s *state) missedSlots(booked int64) int64 {
	missed := booked - s.booked()
	if s.spec.Rule.Algorithm == bucket.Leaky && s.booked() > 0 { // Its one slot at a time may cost anything.
		return min(missed, s.extra.slots.costliest)
	} else if s.spec.Rule.Algorithm == bucket.Leaky {
		return missed
	}
	return min(missed, s.spec.capacity)
}

func (x *extra) dropSlots() {
	if x.slots != nil {
		x.slots, x.changes = nil, nil
	}
}

// cancelSlot frees a slot. A repeat of its request ID then has to book afresh.
func (c *call) cancelSlot(h *hold) {
	if r := c.p.findReceipt(c.p.receiptID(&c.op)); r != nil && r.hold == h.id {
		r.calls = 0
	}
	c.res.Held = c.extra.remove(h).amount
	c.commit()
}

// book answers a booking that has room, as ask computes it, and reports whether it
// did. It leaves one that may be admitted at once to ask.
func (c *call) book(cost, room int64) bool {
	terms := &c.op.Booking
	lost, lostFor := c.lost()
	from := after(c.now, max(terms.After, c.pauseLeft(), c.waitBeside(room, lost, lostFor)))
	if from == c.now && !terms.Reserves && !c.crowdsSlots(c.now, cost) {
		return false
	}
	switch {
	case c.doubt.active(): // The missing holders may have slots at any time.
		c.refuse(bucket.Unavailable, c.doubt.left)
	case c.reserve.Open: // An allowance would be spent with no regard for the slot.
		c.awaitReports()
	case c.leases() > 0 && !c.op.Force:
		c.contend()
	default:
		c.addSlot(cost, max(c.firstFit(from, cost, true), c.now+1))
	}
	return true
}

func (c *call) addSlot(cost int64, at clock.Instant) {
	delay := at.Sub(c.now)
	switch {
	case delay > c.op.Booking.Within && c.pauseLeft() > 0:
		c.refuse(bucket.Paused, delay)
	case delay > c.op.Booking.Within:
		c.refuse(bucket.OverLimit, delay)
	case c.op.Hold.Holder >= shieldHolder:
		c.refuse(bucket.Never, 0)
	case c.booked() > maxUnits-cost ||
		c.booked() > 0 && c.extra.slots.len() >= min(cmp.Or(c.spec.Rule.MaxQueue, bucket.DefaultMaxQueue), bucket.MaxBookings):
		c.refuse(bucket.QueueFull, delay)
	case c.own(true):
		h := hold{id: c.op.Hold, kind: slotHold, amount: cost, expiry: at}
		if c.op.Booking.Reserves {
			h.kind = reservingSlot
		}
		c.extra.insert(h)
		c.res.Valid = delay
		c.commit()
	}
}

// fitTurn cuts the turn of an op whose cost fits now, if keeping it would cost a slot its room.
func (c *call) fitTurn(cost int64) {
	op := &c.op
	// A fixed window's claim ends with the window, so keeping it takes no more room than using it.
	if op.Turn == 0 || c.spec.Rule.Algorithm == bucket.Fixed {
		return
	}
	if c.cramps(c.now, cost) {
		room := time.Duration(0) // It has room only if it is used at once, or while a bucket is refilling anyway.
		if c.spec.refills() {
			room = c.fullBy(c.now).Sub(c.now)
		}
		op.Turn, c.res.Cramped = room, true
	}
}

// cramps reports whether the op's turn, from t on, could cost a slot its room.
func (c *call) cramps(t clock.Instant, cost int64) bool {
	ahead := c.op.Turn
	if c.spec.Rule.Algorithm == bucket.Leaky {
		span, _ := c.spec.spanOf(cost)
		ahead = max(ahead, time.Duration(product(int64(span), nearSlots)))
	}
	return c.crowdsSlots(after(t, ahead), cost)
}

// deferToSlots makes the retry time of a refusal one at which the cost leaves the slots their room.
func (c *call) deferToSlots(cost int64) {
	if c.booked() > 0 && !c.op.IgnoreSlots && c.op.Kind != Lease && c.op.Booking.Within == 0 &&
		(c.res.Reason == bucket.OverLimit || c.res.Reason == bucket.Paused) {
		fits := c.firstFit(after(c.now, max(c.res.Retry, 1)), cost, false)
		c.res.Retry = fits.Sub(c.now)
		c.res.Cramped = c.op.Turn > 0 && c.spec.Rule.Algorithm == bucket.Leaky && c.res.Reason == bucket.OverLimit &&
			fits < c.extra.slots.set.last().expiry && c.cramps(fits, cost)
	}
}

// Booked returns the cost of the slots in op's bucket.
func (p *Partition) Booked(op *Op, now clock.Instant) int64 {
	p.tick(now)
	var st state
	at := p.findAgain(op.Spec, op.Key)
	p.load(&at, op.Spec, &st)
	return st.booked()
}

// Waiters is those whom a booking must let go first.
type Waiters struct {
	Total, Each int64         // their cost together, and the most that one has
	From        clock.Instant // None is served before this.
	Late        time.Duration // how late each may be served
}

// SlotBehind returns how far off op's first slot is once the waiters have gone round the
// slots that there are. It plays their grants into the plan and takes them out again, so
// the gaps that it leaves are of their size. It takes O(log n) for each of them.
func (p *Partition) SlotBehind(op *Op, w Waiters, now clock.Instant) time.Duration {
	if op.Spec.capacity == 0 {
		return 0
	}
	p.tick(now)
	c := call{p: p, op: *op, at: p.findAgain(op.Spec, op.Key)}
	p.load(&c.at, op.Spec, &c.state)
	c.otherRule = !c.spec.equal(op.Spec)
	c.adopt()
	plan, t := c.plan(), max(w.From, c.now)
	// next moves t on to where cost fits, and returns a time a little later, if the gap allows that.
	next := func(cost int64, forSlot bool) clock.Instant {
		t = c.firstFitIn(plan, t, cost, forSlot)
		if late := after(t, w.Late); c.firstFitIn(plan, late, cost, forSlot) == late {
			return late
		}
		return t
	}
	for left := w.Total; left > 0; left -= w.Each {
		cost := min(left, w.Each)
		at := next(cost, false)
		plan.add(at, cost)
		defer plan.add(at, -cost)
	}
	// The slot is late too, so that a waiter can have its place if it is cancelled.
	return next(max(op.Cost, 1), true).Sub(now)
}
