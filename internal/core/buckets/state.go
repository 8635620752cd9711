package buckets

import (
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/walltime"
)

// state is one bucket, unpacked for arithmetic. Its methods choose the
// algorithm, so that their callers need not. With only a spec and the time it
// is a full bucket.
type state struct {
	spec *Spec
	now  clock.Instant
	wall walltime.Reading

	meter
	log   log
	extra *extra // or nil
	// superseded says that a sibling has taken the bucket's use over; see siblings.go.
	superseded bool
}

// meter is the spending that has to be restated when the rule changes.
type meter struct {
	fullAt uint128 // token and leaky buckets
	window
	previous previous // fixed windows
}

// trial is the bucket as another rule has seen it since it was first refused
// or peeked at under that rule. The rule's callers get its rate from then on,
// so that their retry times are true, while nobody else's answers change. Any
// change to the bucket ends the trial.
type trial struct {
	spec *Spec // or nil
	meter
}

// advance moves the state on to now. It reports whether it had to re-date an
// aligned window, which a caller with a stored bucket must then save.
// owner says that this is the copy that decides.
func (s *state) advance(now clock.Instant, owner bool) (redated bool) {
	x := s.extra
	if x != nil {
		s.spendSlots(now, owner)
		s.expireHolds(now)
	}
	s.now = now
	redated = s.spec.aligned() && s.redateWindow()
	s.expire()
	if x == nil {
		return redated
	}
	if x.trial.spec != nil && x.trial.spec.aligned() && s.misdated(x.trial.start) {
		x.trial = trial{}
	}
	if x.pausedUntil <= now {
		x.pausedUntil = 0
	}
	x.strikes.expire(now)
	if x.absorbedUntil <= now {
		x.absorbed, x.absorbedUntil = 0, 0
	}
	if x.noLeaseUntil <= now {
		x.noLeaseUntil = 0
	}
	if x.trial.spec != nil && s.spent() == 0 {
		other := state{spec: x.trial.spec, meter: x.trial.meter, now: now, wall: s.wall}
		if other.expire(); other.spent() == 0 {
			x.trial = trial{}
		}
	}
	return redated
}

// expire forgets the spending that a window no longer counts.
func (s *state) expire() {
	switch s.spec.Rule.Algorithm {
	case bucket.Fixed:
		s.rollWindow(s.windowTime())
		s.expirePrevious()
	case bucket.Sliding:
		s.log.expire(s.now)
	}
}

// convert restates what is spent under another rule of the same algorithm.
func (s *state) convert(to *Spec) {
	switch {
	case s.spec.refills():
		s.convertTokens(to)
	case s.spec.Rule.Algorithm == bucket.Fixed:
		s.convertWindow(to)
	default:
		s.spec = to
	}
}

// view turns the state into the bucket that a caller with another rule sees.
// It leaves the stored bucket alone.
func (s *state) view(spec *Spec) {
	// The end of a trial's window must not end the holds of the stored one.
	if x := s.extra; x != nil && x.trial.spec != nil && x.trial.spec.equal(spec) && (spec.refills() || x.held == 0 && !x.backs()) {
		s.spec, s.meter = spec, x.trial.meter
		s.expire()
		return
	}
	if s.convert(spec); spec.Rule.Algorithm == bucket.Fixed {
		s.lengthenWindow()
	}
}

// spent returns the units that count against the capacity, holds aside,
// rounded up.
func (s *state) spent() int64 {
	switch s.spec.Rule.Algorithm {
	case bucket.Tokens, bucket.Leaky:
		return s.spec.units(s.owed())
	case bucket.Fixed:
		return s.used
	default:
		return s.log.total
	}
}

// spend charges cost now, whether or not it fits.
func (s *state) spend(cost int64) {
	switch s.spec.Rule.Algorithm {
	case bucket.Tokens, bucket.Leaky:
		s.owe(s.owed().plus(s.spec.ticks(cost)))
	case bucket.Fixed:
		s.spendWindow(cost)
	case bucket.Sliding:
		s.spendSliding(cost)
	}
}

// refund returns up to cost units, and says how many that was, rounded up.
func (s *state) refund(cost int64) int64 {
	doubted := s.refundDoubted(cost, s.now)
	cost = min(cost-doubted, s.spent())
	switch s.spec.Rule.Algorithm {
	case bucket.Tokens, bucket.Leaky:
		s.owe(s.owed().minus(s.spec.ticks(cost)))
	case bucket.Fixed:
		s.used, s.debt = max(s.used-cost, 0), max(s.debt-cost, 0)
	case bucket.Sliding:
		s.log.refund(cost)
	}
	return doubted + cost
}

// forget gives back all that the bucket has spent, and frees its permits and slots.
func (s *state) forget() {
	s.refund(2 * maxUnits) // all that is spent, and all that was admitted in doubt
	if x := s.extra; x != nil {
		x.unback()
		x.dropSlots()
		if s.spec.Rule.Algorithm == bucket.Permits {
			s.endHolds()
		}
	}
	if s.carried = 0; s.held() == 0 {
		s.window = window{}
	}
}

// wait returns the time until what is spent and held comes to room or less.
// The rule's amount must not be zero.
func (s *state) wait(room int64) time.Duration {
	switch s.spec.Rule.Algorithm {
	case bucket.Tokens, bucket.Leaky:
		return s.spec.refillTime(s.owed().plus(s.spec.ticks(s.held())).minus(s.spec.ticks(room)))
	case bucket.Fixed:
		return s.windowWait(room)
	case bucket.Sliding:
		return s.slidingWait(room)
	default:
		return s.permitWait(room)
	}
}

// pauseLeft returns how long the key stays paused.
func (s *state) pauseLeft() time.Duration {
	if s.extra == nil || s.extra.pausedUntil == 0 {
		return 0
	}
	return s.extra.pausedUntil.Sub(s.now)
}

// idle reports whether the bucket is as good as absent. The total of its previous window counts if memory can be spared.
func (s *state) idle(reg *Registry) bool {
	if s.extra != nil && !s.extra.empty() || s.spent() > 0 || s.previous.total > 0 && reg.keepsHistory(s.spec) {
		return false
	}
	return !s.spec.aligned() || s.start == 0 || s.windowLeft(s.start) <= -skewAllowance
}
