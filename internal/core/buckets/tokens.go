package buckets

import (
	"math/bits"
	"slices"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
)

// Token and leaky buckets count in ticks. A unit of cost is Period ticks and
// a nanosecond refills Amount ticks, so nothing is ever rounded. A bucket is
// one number: the tick of its rule's clock at which it is full again.

// clock returns the ticks refilled from the earliest Instant to t. Flipping the
// sign bit counts from there, so that negative Instants need no special case.
func (s *Spec) clock(t clock.Instant) uint128 { return mul(uint64(t)^1<<63, uint64(s.Rule.Amount)) }

func (s *Spec) ticks(units int64) uint128 { return mul(uint64(units), uint64(s.Rule.Period)) }

func (s *Spec) units(ticks uint128) int64 { return ticks.divUp(uint64(s.Rule.Period)) }

func (s *Spec) refillTime(ticks uint128) time.Duration {
	return time.Duration(ticks.divUp(uint64(s.Rule.Amount)))
}

// takeTokens is the commonest op of all, done in place: a Take that fits, from
// a token bucket that has no extra and keeps its rule. It reports false, and
// does nothing, if the cost does not fit.
func takeTokens(value []byte, spec *Spec, cost int64, now clock.Instant, res *Result) bool {
	clock := spec.clock(now)
	owed := unpackTicks(value).minus(clock)
	left := spec.capacity - spec.units(owed) - cost
	if left < 0 {
		return false
	}
	owed = owed.plus(spec.ticks(cost))
	packTicks(value, clock.plus(owed))
	*res = Result{Status: Granted, Changed: true, Remaining: left, Reset: spec.refillTime(owed)}
	return true
}

// owed returns the ticks that have yet to refill.
func (s *state) owed() uint128 { return s.fullAt.minus(s.spec.clock(s.now)) }

func (s *state) owe(ticks uint128) {
	s.fullAt = s.spec.clock(s.now).plus(ticks.atMost(s.spec.ticks(maxUnits)))
}

// convertTokens restates what is owed in another rule's ticks, rounding up.
func (s *state) convertTokens(to *Spec) {
	owed, period := s.spec.unthrottle(s.owed()), uint64(s.spec.Rule.Period)
	whole, part := bits.Div64(owed.hi, owed.lo, period)
	fraction := mul(part, uint64(to.Rule.Period)).divUp(period)
	s.spec = to
	s.owe(to.throttle(to.ticks(int64(whole)).plus(uint128{lo: uint64(fraction)})))
}

// spill is refill that overflowed a full bucket while claims were out. Had a
// claim been a Take, the spill since its grant would have paid for it.
type spill struct {
	from  clock.Instant // it overflowed at or after this
	ticks uint128
}

// maxSpills bounds a bucket's spills. Forgetting one errs toward refusal.
const maxSpills = 16

// refillTo moves the bucket on to t, and notes what spills.
func (s *state) refillTo(t clock.Instant) {
	s.now = t
	if n := len(s.extra.spills); n > 0 {
		over := s.spec.clock(t).minus(s.fullAt)
		last := &s.extra.spills[n-1]
		last.ticks = last.ticks.plus(over)
		s.fullAt = s.fullAt.plus(over)
	}
}

// watchSpill starts to note spill for a claim granted now.
func (s *state) watchSpill() {
	if !s.spec.refills() {
		return
	}
	s.owe(s.owed())
	x := s.extra
	x.spills = slices.DeleteFunc(x.spills, func(sp spill) bool { return sp.ticks.isZero() })
	if len(x.spills) == maxSpills {
		x.spills = slices.Delete(x.spills, 0, 1)
	}
	x.spills = append(x.spills, spill{from: s.now})
}

// forgetSpill lets the claims that are out count as granted now.
func (s *state) forgetSpill() {
	if x := s.extra; x != nil {
		if x.spills = x.spills[:0]; x.claims > 0 {
			s.watchSpill()
		}
	}
}

// spendTokensAsOf charges units as if they had been taken at t.
func (s *state) spendTokensAsOf(t clock.Instant, units int64) {
	due := s.spec.ticks(units)
	for i := range s.extra.spills {
		// No more can have spilled before t than had refilled by then.
		sp := &s.extra.spills[i]
		paid := sp.ticks.minus(s.spec.clock(t).minus(s.spec.clock(sp.from))).atMost(due)
		due, sp.ticks = due.minus(paid), sp.ticks.minus(paid)
	}
	s.owe(s.owed().plus(due))
}

func (s *Spec) refills() bool {
	return s.Rule.Algorithm == bucket.Tokens || s.Rule.Algorithm == bucket.Leaky
}
