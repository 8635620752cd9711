package buckets

import (
	"time"

	"github.com/rlnode/rlnode/bucket"
)

// A joint waiter may pay with a slot, and ask for its yes a moment after that has been charged;
// see forward/meeting.go. A reservation can give back only what has counted without a break since its
// charge, and by the time that it is asked for, nobody could tell how much that is. So the owner
// keeps the charge of such a slot as a payment: a brief reservation, whose backing the real one takes over.
//
// A follower makes no payments, since it must leave reservations as they are. If an owner
// fails between a slot and its next write, the charge stays, as does that of any slot whose job never runs.

// paymentLife is how long a payment is kept. Its waiter comes within a round trip or not at all.
const paymentLife = 5 * time.Second

// paymentOf returns the ID of a slot's payment. It is not the slot's own, which another copy may still have.
func paymentOf(slot HoldID) HoldID { return HoldID{Holder: slot.Holder, Seq: ^slot.Seq} }

// keepPayment notes the charge of a slot that has just been spent.
func (s *state) keepPayment(slot *hold) {
	if id := paymentOf(slot.id); s.extra.lookUp(id) == nil {
		s.extra.insert(hold{id: id, kind: keptReservation, amount: slot.amount, expiry: after(s.now, paymentLife), backing: s.backingOf(slot.amount)})
	}
}

// takePayment ends the payment of a prepaid op, and returns what that still had to give back.
func (c *call) takePayment() backing {
	h := c.extra.find(paymentOf(HoldID{Holder: c.op.Hold.Holder, Seq: c.op.Prepaid}))
	if h == nil || h.kind != keptReservation {
		return backing{}
	}
	return c.extra.remove(h).backing
}

// grantPrepaid grants a waiter whose slot has been charged.
func (c *call) grantPrepaid(cost int64) {
	switch paused := c.mayBePaused(); {
	case paused > 0: // The slot answers for the rule, but not for a pause that came after it.
		c.refuse(bucket.Unavailable, paused)
	case c.op.Reservation.For > 0:
		c.reserveCost(cost)
	default:
		c.res.Changed, c.res.Held, c.res.Valid = true, cost, c.op.For // Like any yes, it must pass every holder.
	}
}
