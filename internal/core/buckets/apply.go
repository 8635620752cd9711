package buckets

import (
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets/table"
)

const (
	// leaseShare bounds a lease: it gets what is available, divided by this plus
	// the number of leases that are out. So most is always left for others.
	leaseShare = 8
	// minLease is the least that is worth a round trip to grant and one to settle.
	minLease = 4
	// These take their place for a lease that is no larger than an allowance. A member is trusted
	// with that much of any key, and each of a tight key's last units would cost it a round trip.
	localShare, minLocalLease = 2, 2
	// leaseLull keeps recalled leases from being taken again at once.
	leaseLull = 20 * time.Millisecond
	// claimRetry is the retry time for an op that claims or reports stand in the way of.
	// It is short because they are dealt with in a round trip.
	claimRetry = 10 * time.Millisecond
	// maxBriefHolds bounds a bucket's claims and leases, which reservations do not crowd out.
	maxBriefHolds = 1 << 14
)

// Apply carries out op and overwrites res. An op that is malformed is refused
// as bucket.Never, and so is the renewal of a permit that is gone. An unlimited
// rule and a paused key both report no Remaining.
func (p *Partition) Apply(op *Op, now clock.Instant, res *Result) {
	switch {
	case op.Kind < Take || op.Kind == Kinds || op.Kind > Unrefund || len(op.Key) > table.MaxKey ||
		uint64(op.Cost) > bucket.MaxCost && op.Kind != Settle && op.Kind != Lease:
		*res = Result{Status: Refused, Reason: bucket.Never}
	case op.RequestID.Hash != 0 && op.Kind != Settle && op.Spec.Rule.Algorithm != bucket.Unlimited:
		p.applyOnce(op, now, res)
	default:
		p.applyToBucket(op, now, res)
	}
}

func (p *Partition) applyToBucket(op *Op, now clock.Instant, res *Result) {
	spec := op.Spec
	late := p.tick(now).Sub(now)
	now = p.now
	at := p.find(spec, op.Key)
	if (op.Kind == Settle || op.Kind == Reconcile) && at.mayShare() {
		at, spec = p.findHold(at, op)
	}
	var reserve Reserve
	reserved := false
	if p.reserver != nil {
		reserve, reserved = p.reserver.Reserve(spec, op.Key)
	}
	if op.Kind == Take && !reserved && op.Reservation.For|op.Booking.Within == 0 && at.entry != nil && at.entry.Tag()&hasExtra == 0 && at.entry.Marks() == 0 &&
		p.doubt.All|p.doubt.Short == 0 && spec.Rule.Algorithm == bucket.Tokens && at.rule.spec.equal(spec) &&
		takeTokens(at.entry.Value(), spec, max(op.Cost, 1), now, res) {
		return
	}
	c := call{p: p, op: *op, at: at, reserve: reserve}
	if c.op.Spec = spec; op.Kind > Kinds {
		c.op.Age += late // it was counted up to the time given
	}
	c.res.Status = Granted
	p.load(&c.at, spec, &c.state)
	c.run()
	*res = c.res
}

// call is one op at work on one bucket. Until it has called own, it must not
// change what the state shares with the store: the log and the holds.
type call struct {
	p   *Partition
	op  Op // The op and result are copies, so that the caller's can stay on its stack.
	res Result
	at  place
	state
	otherRule bool      // the bucket remembers a rule that is not the op's
	doubt     ruleDoubt // of the op's rule
	reserve   Reserve
	kin       kin
}

func (c *call) run() {
	op := &c.op
	c.otherRule = !c.spec.equal(op.Spec)
	if c.p.doubt != (Doubt{}) {
		c.doubt = c.doubtOf(op.Spec)
	}
	if c.hasDoubtHolds() && !c.doubtOfBucket().active() {
		c.endDoubt()
	}
	switch {
	case c.overturnable():
		c.refuse(bucket.Unavailable, c.doubt.left)
	case c.at.mayShare() && !c.meetSiblings():
	case c.needsReports():
		c.awaitReports()
	case op.Spec.Rule.Algorithm == bucket.Unlimited && !op.Kind.OnKey() && op.Kind != Settle:
		c.askUnlimited()
	default:
		c.carryOut()
	}
	c.describe()
}

func (c *call) carryOut() {
	switch c.op.Kind {
	case Take, Peek, Claim, Lease:
		c.adopt()
		c.ask()
	case Charge, Refund:
		c.adopt()
		c.adjust()
	case Report:
		c.adopt()
		c.report()
	case Reset, Unpause:
		c.lift()
	case Pause:
		c.pause()
	case Import:
		c.importRecord()
	case Settle:
		c.settleHold()
	case Reconcile:
		c.reconcile()
	case Renew:
		c.renew()
	case Unspend, Unrefund:
		c.undo()
	}
}

// describe fills in Remaining and Reset, as the op's rule sees the bucket.
func (c *call) describe() {
	c.adopt()
	if c.res.Reset = c.pauseLeft(); c.op.Kind == Peek {
		c.res.Held = min(c.inUse(), bucket.MaxCost)
	}
	if c.op.Spec.capacity == 0 {
		return
	}
	if lost, _ := c.lost(); c.res.Reset == 0 {
		c.res.Remaining = max(c.spec.capacity-c.spent()-c.held()-lost, 0)
	}
	c.res.Reset = max(c.res.Reset, c.wait(0))
	if c.booked() > 0 && !c.op.IgnoreSlots {
		c.describeSlots()
	}
	if c.doubt.active() {
		c.res.Remaining, c.res.Reset = min(c.res.Remaining, c.doubtRemaining()), max(c.res.Reset, c.doubtWait(0))
	}
}

// adopt views the bucket under the op's rule. An amount of zero is never
// adopted: nothing would refill, and the bucket would stay for ever.
func (c *call) adopt() {
	if c.otherRule && c.op.Spec.capacity > 0 && !c.spec.equal(c.op.Spec) {
		c.view(c.op.Spec)
	}
}

func (c *call) refuse(reason bucket.Reason, retry time.Duration) {
	c.res.Status, c.res.Reason, c.res.Retry = Refused, reason, retry
}

// own readies the bucket for a change: it creates one that is absent, and gives
// it an extra if asked. If the memory cap forbids that, it refuses the op and
// returns false. After true, the caller must save the bucket.
func (c *call) own(withExtra bool) bool {
	registry := c.p.registry
	switch {
	case c.at.entry == nil:
		if !registry.admits(c.spec.Name) {
			c.refuse(bucket.OutOfMemory, 0)
			return false
		}
		c.p.create(&c.at, c.op.Key, &c.state)
	case withExtra && !registry.admitsHolds(c.at.rule.limit), c.otherRule && registry.strained() && registry.lookUp(c.spec.Wire) == nil:
		c.refuse(bucket.OutOfMemory, 0)
		return false
	default:
		c.forgetSpillOfOtherRule()
	}
	if withExtra {
		c.p.store.needExtra(&c.state)
	}
	return true
}

// commit stores the changed bucket.
func (c *call) commit() {
	c.absorbLost()
	if c.extra != nil {
		c.extra.trial = trial{}
	}
	c.p.store.save(&c.at, &c.state)
	c.res.Changed = true
}

// recall asks for the bucket's leases back, if it has any.
func (c *call) recall() {
	if c.leases() > 0 {
		c.res.Recall = true
		c.extra.noLeaseUntil = after(c.now, leaseLull)
	}
}

// ask answers a Take, Peek, Claim or Lease.
func (c *call) ask() {
	op := &c.op
	permits := c.spec.Rule.Algorithm == bucket.Permits
	if c.otherRule {
		c.recall()
	}
	if op.Kind == Claim || op.Kind == Lease || op.Kind == Take && (permits || op.Reservation.For|op.Booking.Within != 0) {
		if h := c.extra.find(op.Hold); h != nil {
			c.grantAgain(h)
			return
		}
	}
	// room is how much may be spent and held already, for the cost to fit.
	cost := max(op.Cost, 1)
	room := op.Spec.capacity - cost
	if c.spec.Rule.Algorithm == bucket.Leaky || op.Kind == Lease {
		room = op.Spec.capacity - 1
	}
	if room < 0 && cost <= op.Spec.whole {
		// The cost would fit but for a throttle, which must not refuse it for good.
		// It is admitted from a full bucket, which goes into debt.
		room = 0
	}
	// Units admitted in doubt are in a hold, but they are spent and cannot come back.
	doubted, unsure := c.doubted(), c.maybeRefilled()
	lost, lostFor := c.lost()
	spent, held := c.spent()+doubted-unsure+lost, c.held()-doubted
	switch {
	case room < 0:
		c.refuse(bucket.Never, 0)
		return
	case op.Booking.Within > 0 && !permits && c.book(cost, room):
	case c.pauseLeft() > 0:
		c.refuse(bucket.Paused, max(c.pauseLeft(), c.wait(room)))
	case op.Prepaid != 0 && !permits:
		c.grantPrepaid(cost)
	case op.Kind == Lease:
		c.lease(c.spec.capacity - spent - held - c.reserve.Pending)
	case spent+held > room:
		c.refuse(bucket.OverLimit, min(c.waitBeside(room+unsure, lost, lostFor), c.untilRelease(spent+held-room)))
		if held > 0 && !permits && (spent <= room || op.Kind == Peek && !op.Force) {
			c.contend()
		}
	case c.doubt.active() && c.doubtWait(room) > 0:
		c.refuse(bucket.Unavailable, c.doubtWait(room))
	case c.crowdsSlots(c.now, cost):
		c.refuse(bucket.OverLimit, 0)
	case spent+held+c.reserve.Pending > room:
		c.awaitReports()
	case op.Kind == Peek:
		if held > 0 && !permits && !op.Force {
			c.contend()
		}
	case permits:
		c.hold(permitHold, cost, c.spec.Rule.Period)
	case op.Reservation.For > 0:
		c.fitTurn(cost)
		c.reserveCost(cost)
	case op.Kind == Claim:
		c.fitTurn(cost)
		c.claim(cost)
	case c.charge(cost):
		c.commit()
	}
	if c.res.Status == Granted {
		c.res.Turn = op.Turn
	} else {
		c.deferToSlots(cost)
	}
	if c.otherRule && !c.res.Changed && c.spent() > 0 {
		c.startTrial()
	}
}

// claim grants a Claim whose cost fits.
func (c *call) claim(cost int64) {
	op := &c.op
	switch term := plus(op.For, op.Turn); {
	case c.doubt.active():
		c.hold(doubtClaim, cost, max(term, c.doubt.left))
		c.res.Valid = min(c.res.Valid, max(term, 0))
	case op.Turn > 0:
		c.hold(turnHold, cost, term)
	default:
		c.hold(claimHold, cost, term)
	}
}

// grantAgain answers an op that asks for a hold which it already has.
func (c *call) grantAgain(h *hold) {
	c.res.Changed, c.res.Held, c.res.Valid = true, h.amount, h.expiry.Sub(c.now)
	switch h.kind {
	case doubtClaim:
		c.res.Valid = min(c.res.Valid, c.op.For)
	case slotHold, reservingSlot:
		c.res.Held = 0
	default:
	}
}

// charge spends cost whether or not it fits. If memory forbids that, it refuses
// the op and returns false.
func (c *call) charge(cost int64) bool {
	apart := c.doubt.active() && c.spec.refills()
	switch {
	case !c.own(apart):
		return false
	case apart:
		c.spendInDoubt(c.doubt, cost)
	default:
		c.spend(cost)
	}
	return true
}

// contend notes that leases or claims make the answer uncertain.
func (c *call) contend() {
	c.recall()
	if !c.op.Force {
		c.res.Status, c.res.Reason = Contended, 0
	}
}

// startTrial keeps the op's view of the bucket beside the stored one. A
// sliding window needs none: its marks expire alike under every rule.
func (c *call) startTrial() {
	if c.spec.Rule.Algorithm == bucket.Sliding || c.p.registry.strained() {
		return
	}
	c.p.store.needExtra(&c.state)
	c.extra.trial = trial{spec: c.spec, meter: c.meter}
	c.p.store.saveExtra(&c.at, &c.state)
}

// LeasedFrom returns the least that a bucket must have available to grant a lease.
func (s *Spec) LeasedFrom() int64 {
	if s.Rule.LocalFirst {
		return localShare * minLocalLease
	}
	return leaseShare * minLease
}

// lease grants a share of what is available, if that is worth a lease. A rule
// with classes, or a bucket with slots, gets none, because its holder could not leave them room.
func (c *call) lease(available int64) {
	rule := &c.spec.Rule
	amount, least := min(c.op.Cost, available/int64(leaseShare+c.leases())), int64(minLease)
	if local := min(c.op.Cost, available/int64(localShare+c.leases()), c.reserve.Units); local > amount {
		amount, least = local, minLocalLease
	}
	if amount < least || c.op.For <= 0 || rule.Algorithm == bucket.Permits || len(rule.Classes) > 0 || c.booked() > 0 ||
		c.doubt.active() || c.extra != nil && c.extra.noLeaseUntil != 0 {
		c.refuse(bucket.OverLimit, 0)
		return
	}
	c.hold(leaseHold, amount, c.op.For)
}

// hold grants the op's hold, unless the bucket has too many.
func (c *call) hold(kind holdKind, amount int64, d time.Duration) {
	switch {
	case kind != permitHold && c.extra != nil && c.extra.holds.len() >= maxBriefHolds || c.op.Hold.Holder >= shieldHolder:
		c.refuse(bucket.OverLimit, claimRetry)
	case (kind != permitHold || c.makeRoom()) && c.own(true):
		c.res.Held, c.res.Valid = amount, c.addHold(c.op.Hold, kind, amount, d)
		c.commit()
	}
}

// adjust carries out a Charge or Refund.
func (c *call) adjust() {
	charge := c.op.Kind == Charge
	if c.op.Cost == 0 || c.spec.capacity == 0 || c.spec.Rule.Algorithm == bucket.Permits {
		return
	}
	switch {
	case charge:
		if !c.charge(c.op.Cost) {
			return
		}
	case c.at.entry != nil && c.own(false):
		c.res.Held = c.refund(c.op.Cost)
	default:
		return
	}
	if charge || c.otherRule {
		c.recall()
	}
	c.commit()
}

// The ops below keep the rule that the bucket remembers: a holder that settles
// late must not bring its old rule back.

func (c *call) settleHold() {
	h := c.extra.find(c.op.Hold)
	switch {
	case h == nil:
		return
	case h.kind.reserves():
		c.cancel(h)
		return
	case h.kind.books():
		c.cancelSlot(h)
		return
	}
	if c.res.Held = h.amount; h.kind == doubtClaim {
		c.extra.remove(h)
		c.spendInDoubt(c.doubtOfBucket(), min(c.op.Cost, c.res.Held))
	} else if h.kind == turnHold {
		c.chargeHold(&hold{kind: claimHold, granted: min(after(h.granted, c.op.For), c.now)}, min(max(c.op.Cost, 0), h.amount))
		c.extra.remove(h)
	} else {
		c.settle(h, c.op.Cost)
	}
	c.commit()
}

func (c *call) renew() {
	stored := c.extra.find(c.op.Hold)
	if stored != nil && stored.kind.reserves() && stored.kind != settledReservation && c.op.Reservation.For > 0 {
		cost := stored.amount
		c.cancel(stored)
		c.reserveCost(cost)
		return
	}
	if stored == nil || stored.kind != permitHold {
		c.refuse(bucket.Never, 0)
		return
	}
	h := c.extra.remove(stored)
	h.expiry = max(h.expiry, after(c.now, c.op.Spec.Rule.Period))
	c.extra.insert(h)
	c.res.Held, c.res.Valid = h.amount, h.expiry.Sub(c.now)
	c.commit()
}
