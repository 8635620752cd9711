package buckets

import (
	"math"
	"time"
	"unsafe"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/treap"
)

// maxProbes bounds the gaps between slots that one op tries. Past it the op goes after the last slot.
const maxProbes = 64

// plan is a bucket's slots as one rule sees them: a tree of the moments at which they
// take units, and under a window give them back. Its sums answer in O(log n) whether
// a cost fits among the slots, and skip a whole stretch in which it does not.
// plan_tokens.go and plan_window.go have the two kinds of arithmetic.
type plan struct {
	spec   *Spec
	offset int64 // of the wall clock, by which aligned windows were placed
	root   *moment
	size   int64
	seeds  uint64
}

type moment struct {
	treap.Links[*moment]
	at    clock.Instant
	units int64 // never 0
	tokenSums
	windowSums
}

// Before implements treap.Node.
func (m *moment) Before(o *moment) bool { return m.at < o.at }

// Recount implements treap.Node.
func (m *moment) Recount() {
	if m.span > 0 {
		m.recountTokens()
	} else {
		m.recountWindow()
	}
}

func (p *plan) bytes() int64 {
	if p == nil {
		return 0
	}
	return int64(unsafe.Sizeof(*p)) + p.size*int64(unsafe.Sizeof(moment{}))
}

// add puts in a slot, or with negative units takes it out.
func (p *plan) add(at clock.Instant, units int64) {
	if p.change(at, units); !p.spec.refills() {
		p.change(p.until(at), -units)
	}
}

func (p *plan) change(at clock.Instant, units int64) {
	m := p.root
	for m != nil && m.at != at {
		if at < m.at {
			m = m.Left
		} else {
			m = m.Right
		}
	}
	if m == nil {
		m = &moment{at: at}
	} else {
		p.root, p.size = treap.Remove(p.root, m), p.size-1
	}
	if m.units += units; m.units == 0 {
		return
	}
	if p.spec.refills() {
		m.span, m.room = p.spec.spanOf(m.units)
	}
	p.seeds++
	p.root, p.size = treap.Insert(p.root, m, p.seeds), p.size+1
}

// plan returns the slots under the state's rule. With no slots it is empty.
func (s *state) plan() *plan {
	if s.booked() == 0 {
		return &plan{spec: s.spec, offset: s.wall.Offset}
	}
	own := s.extra.slots
	if p := own.plan; p == nil || !p.spec.equal(s.spec) ||
		s.spec.aligned() && time.Duration(sum(p.offset, -s.wall.Offset)).Abs() > s.spec.edgeMargin()/2 {
		own.plan = &plan{spec: s.spec, offset: s.wall.Offset}
		for h := range own.set.all {
			own.plan.add(h.expiry, h.amount)
		}
	}
	return own.plan
}

// roomFor returns how much may be spent already for cost to fit.
func (s *Spec) roomFor(cost int64) int64 {
	if s.Rule.Algorithm == bucket.Leaky {
		return 0
	}
	return max(s.capacity-cost, 0)
}

// heldUntil returns the latest time as of which the bucket's holds may be charged.
func (s *state) heldUntil() clock.Instant {
	if x := s.extra; x != nil && x.leases+x.turns > 0 {
		return x.holds.last().expiry
	}
	return s.now
}

// crowdsSlots reports whether spending cost at t would leave a later slot without room.
func (c *call) crowdsSlots(t clock.Instant, cost int64) bool {
	if c.booked() == 0 || c.op.IgnoreSlots {
		return false
	}
	if c.spec.refills() {
		return c.plan().crowdedByTokens(c.now, max(c.fullBy(c.now), t), cost) != nil
	}
	_, crowded := c.crowdedWindow(c.plan(), c.now, c.countsUntil(c.plan(), t, false), c.spec.roomFor(cost))
	return crowded
}

// firstFit returns the first time from t on at which cost fits among the slots.
// The bucket's present spending must allow it at t. forSlot says that the cost
// will be a slot itself, and so cannot be checked again when the time has come.
func (c *call) firstFit(t clock.Instant, cost int64, forSlot bool) clock.Instant {
	return c.firstFitIn(c.plan(), t, cost, forSlot)
}

// firstFitIn is firstFit in a plan that may have more in it than the slots.
func (c *call) firstFitIn(p *plan, t clock.Instant, cost int64, forSlot bool) clock.Instant {
	heldAt := c.now
	if forSlot {
		heldAt = c.heldUntil()
	}
	for probes := 1; t < math.MaxInt64; probes++ {
		var next clock.Instant
		if c.spec.refills() {
			next = p.nextForTokens(t, c.fullBy(heldAt), cost)
		} else {
			next = c.nextInWindow(p, t, cost, forSlot)
		}
		if next == t {
			break
		}
		if t = next; probes == maxProbes && c.booked() > 0 {
			t = max(t, c.extra.slots.set.last().expiry)
		}
	}
	return t
}

// describeSlots makes Remaining and Reset allow for the slots.
func (c *call) describeSlots() {
	p := c.plan()
	free, end := int64(0), clock.Instant(0)
	if c.spec.refills() {
		free, end = p.freeTokens(c.fullBy(c.now)), p.fullAfter(math.MaxInt64, c.fullBy(c.now))
	} else {
		free, end = c.freeInWindow(p), p.until(c.extra.slots.set.last().expiry)
	}
	c.res.Remaining, c.res.Reset = min(c.res.Remaining, free), max(c.res.Reset, end.Sub(c.now))
}
