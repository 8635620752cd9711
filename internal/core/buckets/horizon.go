package buckets

import (
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
)

// Doubt assumes that a key was at worst spent to its capacity when its holders went
// missing. A pause, a debt or a booked slot is worse than that, and only those holders
// know of it. So the whole cluster keeps a horizon for each group of a limit's keys: a time
// by which everything of that kind has ended. The group's keys stay in doubt until then.
//
// What a key needs is read from its buckets, so it does not matter which op has bound it.

// Horizon names one.
type Horizon struct {
	Limit string
	// Group is that of the keys. With more groups, one ban would keep fewer keys
	// in doubt, and many bans would take more changes of settings.
	Group uint8
	// Pauses says that it is of pauses and bans, and not of debts and slots.
	Pauses bool
}

// HorizonGroups is the number of groups that a limit's keys form.
const HorizonGroups = 64

func horizonOf(spec *Spec, key string, pauses bool) Horizon {
	return Horizon{spec.Name, uint8(xxhash.Sum64String(key) % HorizonGroups), pauses}
}

// DoubtLead is the least time by which a Doubt is dated after the last decision of
// a missing holder. A debt that is paid off within it needs no horizon.
const DoubtLead = 250 * time.Millisecond

// Need says that a bucket binds its key for longer than doubt alone would.
type Need struct {
	Horizon
	Until   clock.Instant
	Durable bool // the bucket's rule is
}

// MayBind reports whether op can leave its key with a Need, a ban aside. A plain check cannot.
func (op *Op) MayBind() bool {
	switch op.Kind {
	case Take, Claim:
		return op.Booking.Within != 0 || op.Cost > 1 && (op.Spec.Rule.Algorithm == bucket.Leaky || op.Spec.Throttling() && op.Cost > op.Spec.capacity)
	case Peek, Lease:
		return false
	}
	return true
}

// NeedsOf calls each with those of op's key, under every algorithm.
func (p *Partition) NeedsOf(op *Op, now clock.Instant, each func(Need)) {
	p.tick(now)
	for at := range p.bucketsOf(op.Spec, op.Key) {
		var st state
		p.load(&at, nil, &st)
		p.needs(&at, &st, each)
	}
}

// Needs calls each with those of every key.
func (p *Partition) Needs(now clock.Instant, each func(Need)) {
	p.tick(now)
	for _, ref := range p.refs() {
		var st state
		at := p.store.place(ref, p.store.table.At(ref))
		p.load(&at, nil, &st)
		p.needs(&at, &st, each)
	}
}

// needs calls each with those of one bucket, which has just been loaded.
func (p *Partition) needs(at *place, st *state, each func(Need)) {
	spec := st.spec
	if st.extra == nil && spec.Rule.Algorithm != bucket.Sliding && st.spent() <= spec.capacity {
		return
	}
	c := call{p: p, op: Op{Spec: spec, Key: at.entry.Key()}, state: *st}
	for i, left := range [...]time.Duration{c.debtLeft(), st.pauseLeft()} {
		if left > 0 {
			each(Need{horizonOf(spec, c.op.Key, i == 1), after(c.now, min(left, bucket.MaxPause)), spec.Rule.Durable})
		}
	}
}

// debtLeft returns the time until the bucket is full again, slots included, if a
// doubt that arose now could end sooner. Otherwise it returns 0.
func (c *call) debtLeft() time.Duration {
	if !c.spec.counts() {
		return 0
	}
	if c.res.Reset = c.wait(0); c.hasDoubtHolds() { // They come on top of whatever is missing.
		if c.doubt = c.doubtOf(c.spec); c.doubt.active() {
			c.res.Reset = max(c.res.Reset, c.doubtWait(0))
		}
	}
	if c.booked() > 0 { // Plain checks may yet take all the room that the slots leave.
		c.describeSlots()
		return max(c.res.Reset, plus(c.extra.slots.set.last().expiry.Sub(c.now), c.spec.LongestRefill()))
	}
	from := c.now
	if c.held() == 0 { // The lead is for leases otherwise.
		from = after(from, DoubtLead)
	}
	if after(c.now, c.res.Reset) <= c.refilledAt(c.spec, from) {
		return 0
	}
	return c.res.Reset
}

// FollowHorizons has doubt heed the horizons that at returns, in Unix nanoseconds of the
// trusted time, or 0 for none. at is given Doubt.Number. Call it before any op.
func (reg *Registry) FollowHorizons(at func(h Horizon, doubt uint64) int64) { reg.horizonAt = at }

// horizon returns one of the op's key, or 0 if it has passed.
func (c *call) horizon(spec *Spec, pauses bool) clock.Instant {
	if at := c.p.registry.horizonAt; at != nil {
		if wall := at(horizonOf(spec, c.op.Key, pauses), c.p.doubt.Number); wall > c.wallTime(c.now) {
			return clock.Instant(sum(wall, -c.wall.Offset))
		}
	}
	return 0
}

// lostUntil is Doubt.Short, or the horizon of the op's key while that is later. State that is gone for good
// must not keep a whole group unavailable for long, so only debts and slots count, and only for ShortRefill.
func (c *call) lostUntil(spec *Spec) clock.Instant {
	lost := c.p.doubt.Short
	if h := c.horizon(spec, false); h != 0 && c.now < after(lost, ShortRefill) {
		return max(lost, min(h, after(lost, ShortRefill)))
	}
	return lost
}

// mayBePaused returns for how long missing holders may have the op's key paused.
func (c *call) mayBePaused() time.Duration {
	if c.p.doubt.All != 0 {
		if h := c.horizon(c.op.Spec, true); h != 0 {
			return h.Sub(c.now)
		}
	}
	return 0
}
