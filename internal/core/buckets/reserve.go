package buckets

import (
	"math"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
)

// Reserve is the room that an owner's decisions on one bucket must leave for
// what members admit from their allowances; see package allowance.
type Reserve struct {
	// Open says that some member may have unreported units, and Pending is how
	// many an op under its rule must allow for. They make the op Contended.
	Open    bool
	Pending int64
	// Units is the allowance of one member, under the limit's smallest rule.
	Units int64
	// Lost is the allowances that will never be reported, oldest first. They count as spent.
	Lost []LostAllowance
}

// Reserver knows the Reserve of each bucket of a partition.
type Reserver interface {
	// Reserve reports false if the limit has no allowances.
	Reserve(spec *Spec, key string) (Reserve, bool)
}

// SetReserver makes later ops leave room as r says. nil is for a partition with no allowances.
func (p *Partition) SetReserver(r Reserver) { p.reserver = r }

// LostAllowance says that, as of Since, any key of a limit may have spent
// capacity/Share more than is recorded, and Most at most.
//
// A window leaves room for it until it has rolled over. A token bucket leaves room
// until it would have refilled from empty. One that has not been full by then
// has never had the chance to make up for it, so it is charged for real. So is a window in debt.
type LostAllowance struct {
	Number uint64 // rises with Since
	Index  int    // tells those of one Number apart
	Since  clock.Instant
	Share  int64
	Most   int64
}

func (l *LostAllowance) units(spec *Spec) int64 { return min(spec.capacity/l.Share, l.Most) }

// lost returns the units that lost allowances add to the bucket, which is viewed
// under the op's rule, and how long until none does.
func (c *call) lost() (units int64, left time.Duration) {
	for i := range c.reserve.Lost {
		l := &c.reserve.Lost[i]
		if c.extra != nil && c.extra.absorbed >= l.Number {
			continue
		}
		if until := c.refilledAt(c.op.Spec, l.Since); until > c.now {
			units, left = units+l.units(c.op.Spec), max(left, until.Sub(c.now))
		}
	}
	return min(units, c.op.Spec.capacity), left
}

// absorbLost charges the bucket for each lost allowance that it is no longer sure to make
// up for in time, and notes that in the bucket so that it happens once. It reports whether it did.
func (c *call) absorbLost() (charged bool) {
	if len(c.reserve.Lost) == 0 || !c.spec.equal(c.op.Spec) {
		return false
	}
	for i := 0; i < len(c.reserve.Lost); i++ {
		l := &c.reserve.Lost[i]
		until := c.refilledAt(c.spec, l.Since)
		before, _ := c.lost()
		if before == 0 || c.makesUp(before, until) {
			break
		}
		if until > c.now && (c.extra == nil || c.extra.absorbed < l.Number) {
			c.p.store.needExtra(&c.state)
			c.extra.absorbed, c.extra.absorbedUntil = l.Number, max(c.extra.absorbedUntil, after(until, absorbedSlack))
			rest, _ := c.lost()
			c.spend(before - rest)
			charged = true
		}
	}
	return charged
}

// makesUp reports whether so many more units would be gone from the bucket by the given instant.
func (c *call) makesUp(units int64, by clock.Instant) bool {
	if !c.spec.refills() {
		return c.spent() <= c.spec.capacity || c.spec.Rule.Algorithm == bucket.Fixed && c.debt == 0
	}
	return c.spec.refillTime(c.owed().plus(c.spec.ticks(c.held()+units))) <= by.Sub(c.now)
}

// AbsorbLost charges every bucket for its limit's lost allowances as its next change would,
// since none may come before they are forgotten. It reports whether it changed any.
func (p *Partition) AbsorbLost(lostOf func(*Spec) []LostAllowance, now clock.Instant) (changed bool) {
	p.tick(now)
	for _, ref := range p.refs() {
		at := p.store.place(ref, p.store.table.At(ref))
		lost := lostOf(at.rule.spec)
		if len(lost) == 0 {
			continue
		}
		c := call{p: p, op: Op{Spec: at.rule.spec}, at: at, reserve: Reserve{Lost: lost}}
		if p.load(&c.at, nil, &c.state); !c.superseded && c.absorbLost() {
			c.commit()
			changed = true
		}
	}
	return changed
}

// absorbedSlack outlasts the difference between two holders' dates for one loss.
const absorbedSlack = 5 * time.Second

// waitBeside returns the time until no more than room is spent, held and lost.
func (c *call) waitBeside(room, lost int64, lostFor time.Duration) time.Duration {
	if lost == 0 {
		return c.wait(room)
	}
	over := max(c.wait(room), lostFor)
	if room < lost {
		return over
	}
	return min(c.wait(room-lost), over)
}

// needsReports reports whether an op must wait until no member can use its allowance:
// what was admitted before it has to be counted first, or nothing may be admitted after it.
func (c *call) needsReports() bool {
	if !c.reserve.Open || c.op.Force {
		return false
	}
	switch c.op.Kind {
	case Refund, Reset, Peek, Pause:
		return true
	case Charge:
		c.adopt()
		return c.op.Cost > c.unreserved()
	case Reconcile:
		return c.beyondEstimate() > max(c.unreserved(), 0)
	}
	return false
}

// unreserved returns what can be charged without eating into the room for allowances.
func (c *call) unreserved() int64 {
	lost, _ := c.lost()
	return c.spec.capacity - c.spent() - c.held() - lost - c.reserve.Pending
}

// awaitReports answers an op that depends on what members have yet to report.
// They are asked to, so the wait is short.
func (c *call) awaitReports() {
	if c.refuse(bucket.OverLimit, claimRetry); !c.op.Force {
		c.res.Status, c.res.Reason = Contended, 0
	}
}

// report charges what a member has admitted. Those units have been given out,
// so unlike a Charge it is not refused for memory.
func (c *call) report() {
	if c.op.Spec.capacity == 0 || c.op.Spec.Rule.Algorithm == bucket.Permits { // such a rule has no allowance
		c.refuse(bucket.Never, 0)
		return
	}
	if c.spec.aligned() && !c.otherRule {
		// Units from a window that has ended were covered by its reserve. A delay
		// makes Age too low, which only charges them to the next window too.
		start, _ := c.spec.windowAt(c.windowTime())
		if c.windowOpen() { // a step of the clock may have kept an earlier one open
			start = min(start, c.start)
		}
		if c.op.Age > -c.windowLeft(start)+reportSkew {
			c.res.Changed = true
			return
		}
	}
	if c.at.entry == nil {
		c.p.create(&c.at, c.op.Key, &c.state)
	}
	if c.doubt.active() && c.spec.refills() {
		c.p.store.needExtra(&c.state)
		c.spendInDoubt(c.doubt, c.op.Cost)
	} else {
		c.forgetSpillOfOtherRule()
		c.spend(c.op.Cost)
	}
	c.commit()
}

// reportSkew allows for an earlier owner whose window began sooner than this one's.
const reportSkew = 250 * time.Millisecond

func (c *call) forgetSpillOfOtherRule() {
	if !c.at.rule.spec.equal(c.spec) {
		c.forgetSpill()
	}
}

// Available returns what the bucket could admit now under spec, beside its holds
// and the lost allowances, or 0 if it is paused or has slots. It changes no answer.
func (p *Partition) Available(spec *Spec, key string, lost []LostAllowance, now clock.Instant) int64 {
	p.tick(now)
	c := call{reserve: Reserve{Lost: lost}}
	if c.look(p, p.findAgain(spec, key), spec, key); c.pauseLeft() > 0 || c.booked() > 0 || c.kin.booked {
		return 0
	}
	units, _ := c.lost()
	return max(spec.capacity-c.spent()-c.held()-units, 0)
}

// Keys calls each for every bucket, with the rule that it remembers. each must not keep key.
func (p *Partition) Keys(each func(spec *Spec, key string)) {
	for _, ref := range p.refs() {
		at := p.store.place(ref, p.store.table.At(ref))
		each(at.rule.spec, at.entry.Key())
	}
}

// Throttling reports whether s came from Throttled, and is a token bucket.
func (s *Spec) Throttling() bool { return s.whole != 0 }

// LongestRefill returns the most time that a bucket under s takes to refill from empty.
func (s *Spec) LongestRefill() time.Duration {
	switch {
	case s.refills():
		return s.refillTime(s.ticks(s.capacity))
	case s.Rule.Align >= bucket.AlignDay: // a long month, or a day on which the clocks go back
		usual := bucket.CalendarWindow(1, s.Rule.Align, nil).Period
		return usual + usual/16
	}
	return s.Rule.Period
}

// EstimateReset returns how long a bucket under spec that has spent so many
// units, all just now, takes to be full again.
func (b *Registry) EstimateReset(spec *Spec, units int64, now clock.Instant) time.Duration {
	switch {
	case spec.refills():
		return time.Duration(min(float64(units)*float64(spec.Rule.Period)/float64(spec.Rule.Amount), math.MaxInt64/2))
	case spec.aligned():
		wall := b.Wall(now).UnixNano()
		_, end := spec.windowAt(wall)
		return time.Duration(end - wall)
	}
	return spec.Rule.Period
}

// Account adds memory that is kept elsewhere to what counts toward the cap.
func (b *Registry) Account(bytes int64) { b.count(bytes, 0) }

// Short reports whether memory is at its cap.
func (b *Registry) Short() bool { return b.bytes.Load() >= b.maxBytes }

// Admits reports whether the memory cap lets the named limit have another key.
func (b *Registry) Admits(name string) bool { return b.admits(name) }
