package buckets

import (
	"math"
	"slices"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
)

// Doubt says that, as of an instant, any key of a partition may have been spent
// to its capacity, whatever is recorded. A zero instant means no doubt, and an
// instant may lie a little in the future.
//
// A rule is in doubt until it would have refilled from the latest instant that
// binds it. Until then windows and permits admit nothing, and token and leaky
// buckets admit what has refilled. A refusal that only doubt causes has the
// reason bucket.Unavailable.
type Doubt struct {
	// All binds every rule. It stands for state that may yet come back through
	// Merge, so the ops that such state would overturn are refused too. For a key
	// whose horizon is still to come, that takes its place.
	All clock.Instant
	// Short binds only the rules that refill from empty within ShortRefill.
	Short clock.Instant
	// Number is the roster in which the latest of these arose. Horizons that were set from then on are not heeded.
	Number uint64
}

// ShortRefill is the longest time to refill from empty, or to hold a permit,
// that a rule can have and be bound by Doubt.Short.
const ShortRefill = time.Minute

// SetDoubt replaces the partition's doubt. Clear keeps it, and records do not
// carry it. Merge the state that has come back before lifting the doubt: only
// until then is what was admitted meanwhile added to it.
func (p *Partition) SetDoubt(d Doubt) { p.doubt = d }

// A token or leaky bucket in doubt has a phantom: spending that filled its
// capacity at the doubt's instant and has refilled since. No lost state without
// debt is more spent than that. The phantom and the recorded spending are two
// accounts of the same past, so the greater counts.
//
// What is admitted in doubt comes on top of either, so it is kept apart, in a
// hold of the kind doubtHold. A hold does not refill, which is right because
// the phantom takes all the refill, and Merge keeps it beside the spending that
// comes back. Each owner adds to a hold of its own, named after the doubt's
// instant on its clock. So Merge counts two copies of one hold once, and adds
// up what two owners admitted without knowing of each other.
const (
	// doubtHolder is the HoldID.Holder of every doubtHold.
	doubtHolder = math.MaxUint64
	// maxDoubtHolds bounds the holds that owners start in one bucket. Past it
	// they add to the one that expires last.
	maxDoubtHolds = 8
	// maxDoubted bounds what a bucket holds in doubt, low enough for Merge to
	// add up several.
	maxDoubted = maxUnits / 16
	// lateClaim is how long a claim granted in doubt can still be settled once
	// the doubt is over. Its own term was stretched to the end of the doubt.
	lateClaim = 10 * time.Second
)

// ruleDoubt is a Doubt as it bears on one rule at one instant. It is zero if
// the rule is not in doubt.
type ruleDoubt struct {
	since clock.Instant // the latest instant that binds the rule
	left  time.Duration // until the rule has refilled from then
}

func (d ruleDoubt) active() bool { return d.left > 0 }

// short reports whether Doubt.Short binds the rule.
func (s *Spec) short() bool {
	if !s.refills() {
		return s.Rule.Period <= ShortRefill
	}
	capacity := s.capacity
	if s.whole != 0 {
		capacity-- // a throttle rounds the capacity up, which must not free a rule from doubt
	}
	return s.refillTime(s.ticks(capacity)) <= ShortRefill
}

// doubtOf returns how the partition's doubt bears on a rule now.
func (c *call) doubtOf(spec *Spec) ruleDoubt {
	d := c.p.doubt
	if d == (Doubt{}) || spec.capacity == 0 {
		return ruleDoubt{}
	}
	since := d.All
	if since != 0 {
		since = max(since, c.horizon(spec, false), c.horizon(spec, true))
	}
	if d.Short != 0 && spec.short() {
		if lost := c.lostUntil(spec); since == 0 || lost > since {
			since = lost
		}
	}
	if since == 0 {
		return ruleDoubt{}
	}
	until := c.refilledAt(spec, since)
	if until <= c.now {
		return ruleDoubt{}
	}
	return ruleDoubt{since: since, left: time.Duration(sum(int64(until), -int64(c.now)))}
}

// refilledAt returns when a bucket that was spent to its capacity at t is sure to be full.
func (s *state) refilledAt(spec *Spec, t clock.Instant) clock.Instant {
	switch {
	case spec.refills():
		return after(t, spec.refillTime(spec.ticks(spec.capacity)))
	case spec.aligned():
		return s.lostWindowEnd(spec, t)
	}
	return after(t, spec.Rule.Period)
}

// lostWindowEnd returns the end of the last aligned window that another node
// may have had open at t. That node's clock may have been ahead. More than one
// period of skew need not be waited out: once a whole period has passed with
// nothing admitted, no window can hold admissions of both nodes.
func (s *state) lostWindowEnd(spec *Spec, t clock.Instant) clock.Instant {
	ahead := after(t, min(skewAllowance, spec.Rule.Period))
	end := s.alignedEnd(spec.windowAt(s.wallTime(ahead)))
	// If the trusted time has stepped forward since, t was dated by the clock before.
	if step := s.wall.Step; s.wallTime(t)-int64(step.By) <= step.From {
		end = max(end, s.alignedEnd(spec.windowAt(s.wallTime(ahead)-int64(step.By))))
	}
	return clock.Instant(sum(end, -s.wall.Offset))
}

// doubtOfBucket returns the doubt of the op's rule or of the state's, whichever
// lasts longer.
func (c *call) doubtOfBucket() ruleDoubt {
	if c.otherRule {
		if d := c.doubtOf(c.spec); d.left > c.doubt.left {
			return d
		}
	}
	return c.doubt
}

// phantom returns the ticks that the op's rule may owe without a record of it.
// It exceeds the capacity while the doubt's instant is still to come.
func (c *call) phantom() uint128 {
	return c.spec.clock(c.doubt.since).plus(c.spec.ticks(c.spec.capacity)).minus(c.spec.clock(c.now))
}

// doubtWait returns the time until the op's rule, which is in doubt, is sure
// to have no more than room spent and held. It leaves the recorded spending
// out, for which the caller has wait.
func (c *call) doubtWait(room int64) time.Duration {
	if !c.spec.refills() {
		return c.doubt.left
	}
	return c.spec.refillTime(c.phantom().plus(c.spec.ticks(c.held())).minus(c.spec.ticks(room)))
}

// doubtRemaining returns the most that the op's rule, which is in doubt, can admit now.
func (c *call) doubtRemaining() int64 {
	if !c.spec.refills() {
		return 0
	}
	return max(c.spec.capacity-min(c.spec.units(c.phantom()), c.spec.capacity)-c.held(), 0)
}

// maybeRefilled returns how much of what was admitted in doubt might have
// refilled by now if nothing had been lost. A refusal for its sake is caused by
// doubt alone. While the recorded spending lasts, it takes all the refill.
func (c *call) maybeRefilled() int64 {
	if !c.doubt.active() || !c.spec.refills() || !c.owed().isZero() {
		return 0
	}
	return min(c.doubted(), c.spec.units(c.spec.clock(c.now).minus(c.spec.clock(c.doubt.since))))
}

// hasDoubtHolds reports whether the bucket has a doubtHold or a doubtClaim.
func (s *state) hasDoubtHolds() bool {
	x := s.extra
	return x != nil && x.holds.len() > int(x.leases+x.claims) && s.spec.refills()
}

// doubted returns the units that were admitted in doubt and are still kept apart.
func (s *state) doubted() (units int64) {
	if s.hasDoubtHolds() {
		for h := range s.extra.holds.all {
			if h.kind == doubtHold {
				units += h.amount
			}
		}
	}
	return units
}

// spendInDoubt adds units to this owner's doubtHold. The state must have an extra.
func (s *state) spendInDoubt(d ruleDoubt, units int64) {
	x := s.extra
	if units = min(units, maxDoubted-x.held); units <= 0 {
		return
	}
	h := hold{id: HoldID{Holder: doubtHolder, Seq: uint64(d.since)}, kind: doubtHold, granted: s.now, expiry: s.now}
	own := x.lookUp(h.id)
	if ids := x.idsOf(doubtHold); own == nil && len(ids) >= maxDoubtHolds {
		own = x.lookUp(ids[len(ids)-1])
	}
	if own != nil {
		h = x.remove(own)
	}
	h.amount, h.expiry = h.amount+units, max(h.expiry, after(s.now, d.left))
	x.insert(h)
}

// refundDoubted takes up to units out of the doubtHolds that were started by
// the instant asOf, and returns how many it found.
func (s *state) refundDoubted(units int64, asOf clock.Instant) (found int64) {
	if !s.hasDoubtHolds() {
		return 0
	}
	x := s.extra
	for _, id := range slices.Backward(x.idsOf(doubtHold)) {
		if stored := x.lookUp(id); found < units && stored.granted <= asOf {
			h := x.remove(stored)
			n := min(h.amount, units-found)
			if found, h.amount = found+n, h.amount-n; h.amount > 0 {
				x.insert(h)
			}
		}
	}
	return found
}

// idsOf lists the holds of one of the kinds that doubt makes, the soonest to expire first.
func (x *extra) idsOf(kind holdKind) (ids []HoldID) {
	for h := range x.holds.all {
		if h.kind == kind {
			ids = append(ids, h.id)
		}
	}
	return ids
}

// endDoubt turns what was admitted in doubt into ordinary spending and claims.
// The change need not reach the replicas: their copies only refill later.
func (c *call) endDoubt() {
	x := c.extra
	for _, id := range x.idsOf(doubtHold) {
		c.settle(x.lookUp(id), maxUnits)
	}
	for _, id := range x.idsOf(doubtClaim) {
		h := x.remove(x.lookUp(id))
		c.addHold(id, claimHold, h.amount, min(h.expiry.Sub(c.now), lateClaim))
	}
	c.p.store.save(&c.at, &c.state)
}

// overturnable reports whether state that comes back could overturn a Charge,
// Refund or Reset, because Merge keeps the more spent, or count an op twice.
func (c *call) overturnable() bool {
	switch {
	case c.p.doubt.All == 0:
		return false
	case c.op.Kind == Reset || c.op.Kind == Unpause: // a pause or a debt outlasts the refill
		return true
	case c.op.Kind == Reconcile: // the reservation may be with the missing holders
		return c.doubt.active() || c.extra.find(c.op.Hold) == nil
	case !c.doubt.active():
		return false
	case c.op.RequestID.Hash != 0 && c.op.Kind != Settle: // and so may the receipt
		return true
	case c.op.Resumed && (c.op.Kind == Take || c.op.Kind == Charge):
		return true // a missing holder may have carried it out, and what is spent in doubt is added
	}
	algorithm := c.op.Spec.Rule.Algorithm
	return c.op.Kind == Refund || (c.op.Kind == Charge || c.op.Kind == Report) && (algorithm == bucket.Fixed || algorithm == bucket.Sliding)
}
