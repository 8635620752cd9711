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
// by which everything of that kind has ended. While state may still come back, the
// group's keys stay in doubt until then.

// HorizonGroups is the number of horizons that a limit can have. With more, one ban
// would keep fewer keys in doubt, and many bans would take more changes of settings.
const HorizonGroups = 64

// HorizonGroup returns the group of a bucket's key.
func HorizonGroup(key string) uint8 { return uint8(xxhash.Sum64String(key) % HorizonGroups) }

// WithSlack returns how far off to set a horizon that must be span off, so that the next calls find it there.
func WithSlack(span time.Duration) time.Duration {
	return span + min(max(span/2, 5*time.Second), time.Hour)
}

// FollowHorizons has doubt heed the horizons that at returns, in Unix nanoseconds of
// the trusted time, or 0 for none. Call it before any op.
func (reg *Registry) FollowHorizons(at func(limit string, group uint8) int64) { reg.horizonOf = at }

// horizon returns that of the op's key, or 0 if it has none that is still to come.
func (c *call) horizon(spec *Spec) clock.Instant {
	if at := c.p.registry.horizonOf; at != nil {
		if wall := at(spec.Name, HorizonGroup(c.op.Key)); wall > c.wallTime(c.now) {
			return clock.Instant(sum(wall, -c.wall.Offset))
		}
	}
	return 0
}

// mayOwe reports whether an op of this kind spends whether or not its cost fits.
func (k Kind) mayOwe() bool { return k == Charge || k == Reconcile || k == Import }

// describeDebt sets Valid to the time until the bucket is full, if a doubt that arose now would
// end sooner. Only the owner can tell, since calendar windows differ in length. Reset must not
// include doubt yet: a horizon prolongs doubt, and would then push itself further off at every charge.
func (c *call) describeDebt() {
	left := c.res.Reset
	if d := c.p.doubt; c.doubt.active() && c.spec.refills() { // What was charged in doubt comes on top of the phantom.
		lost := c.refilledAt(c.spec, max(d.All, d.Short)).Sub(c.now)
		left = max(left, plus(max(lost, 0), c.spec.refillTime(c.spec.ticks(c.held()))))
	}
	if after(c.now, left) > c.refilledAt(c.spec, c.now) {
		c.res.Valid = left
	}
}

// Horizon returns how far off the horizon of op's key must be, now that op has had
// the result res, or 0 if doubt allows for that already. delay is the time until op's slot, if it booked one.
func (op *Op) Horizon(res *Result, delay time.Duration) (span time.Duration) {
	spec := op.Spec
	switch {
	case spec.capacity == 0 || spec.Rule.Shadow:
	case res.Status != Granted:
		if res.Reason == bucket.Paused && spec.Rule.Penalty != nil {
			span = res.Retry
		}
	case op.Kind == Pause:
		span = op.For
	case delay > 0:
		span = delay + min(spec.LongestRefill(), bucket.MaxPause)
	case op.Kind.mayOwe():
		span = res.Valid
	}
	return min(span, bucket.MaxPause)
}
