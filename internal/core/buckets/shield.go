package buckets

import (
	"time"

	"github.com/rlnode/rlnode/bucket"
)

// A reservation that is granted as a turn is charged at once, and so refills while its waiter
// keeps it. Others could then have the same room at the moment when that is admitted. So it gets
// a shield: a turnHold of its cost, which keeps the room and is never charged. The Renew or
// Reconcile that shows its use ends the shield, and charges the reservation afresh.

// shieldHolder is the HoldID.Holder of every shield. No caller may have it, or one above it.
const shieldHolder = doubtHolder - 1

// shieldOf returns the ID of a reservation's shield. A reservation's own Seq is random.
func shieldOf(reservation HoldID) HoldID {
	return HoldID{Holder: shieldHolder, Seq: reservation.Holder + reservation.Seq}
}

// shield keeps the room of the op's reservation for its turn, and returns how long it may be kept at most.
func (c *call) shield(cost int64) time.Duration {
	op := &c.op
	if c.spec.Rule.Algorithm == bucket.Fixed { // Its charge keeps the room, but only in this window.
		return min(op.Reservation.For, c.windowLeft(c.windowEnd()))
	}
	// If nothing shows its use, the shield stands in for the charge too.
	refill := c.spec.Rule.Period
	if c.spec.refills() {
		refill = c.spec.refillTime(c.spec.ticks(cost))
	}
	c.unshield(op.Hold)
	c.addHold(shieldOf(op.Hold), turnHold, cost, plus(plus(op.For, op.Turn), min(refill, op.Reservation.For)))
	return op.Reservation.For
}

// unshield ends a reservation's shield, and reports whether it had one.
func (c *call) unshield(reservation HoldID) bool {
	h := c.extra.find(shieldOf(reservation))
	if h != nil {
		c.extra.remove(h)
	}
	return h != nil
}
