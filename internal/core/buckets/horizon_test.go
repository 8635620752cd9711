package buckets

import (
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
)

// horizonOf carries out op, and returns how far off the latest horizon is that its key then needs.
func (s *story) horizonOf(op Op) (left time.Duration) {
	s.do(op).granted()
	s.Needs(s.now, func(n Need) { left = max(left, n.Until.Sub(s.now)) })
	if op.Spec = s.spec; left > 0 && !op.MayBind() {
		s.t.Errorf("%+v has bound its key, which it was not to be able to", op)
	}
	return left
}

func TestACalendarWindowNeedsAHorizonJustWhenItIsInDebt(t *testing.T) {
	prague, err := time.LoadLocation("Europe/Prague")
	must(t, err)
	for name, c := range map[string]struct {
		unit bucket.Align
		at   string
		cost int64
		want time.Duration
	}{
		"debt before February":     {bucket.AlignMonth, "2027-01-31T23:00:00+01:00", 20, time.Hour + 28*day},
		"debt before a short day":  {bucket.AlignDay, "2027-03-27T23:30:00+01:00", 11, 23*time.Hour + 30*time.Minute},
		"debt before a short week": {bucket.AlignWeek, "2027-03-21T23:30:00+01:00", 20, 7*day - 30*time.Minute},
		"debt before a long month": {bucket.AlignMonth, "2027-06-30T23:00:00+02:00", 20, time.Hour + 31*day},
		"all of a long month":      {bucket.AlignMonth, "2027-01-01T01:00:00+01:00", 10, 0},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStory(t, bucket.CalendarWindow(10, c.unit, prague)).wall(c.at)
			if got := s.horizonOf(Op{Kind: Charge, Cost: c.cost}); got != c.want {
				t.Errorf("the horizon is %v off, want %v", got, c.want)
			}
		})
	}
}

func TestASlotsHorizonCoversAllOfALongMonth(t *testing.T) {
	s := newStory(t, bucket.CalendarWindow(10, bucket.AlignMonth, nil)).wall("2026-12-31T23:00:00Z")
	s.take(10).granted()
	if got := s.horizonOf(Op{Kind: Take, Cost: 10, Hold: id(1), Booking: Booking{Within: day}}); got < time.Hour+31*day || got > 33*day {
		t.Errorf("the horizon is %v off, want just past the end of January", got)
	}
}

func TestACheckNeedsAHorizonJustWhenItOverdraws(t *testing.T) {
	throttled, err := newStory(t, bucket.TokenBucket(100, sec, 100)).spec.Throttled(0.01)
	must(t, err)
	for name, c := range map[string]struct {
		spec *Spec
		cost int64
		want time.Duration
	}{
		"that empties a bucket":    {newStory(t, bucket.TokenBucket(1, sec, 600)).spec, 600, 0},
		"that fills a window":      {newStory(t, bucket.SlidingWindow(600, sec)).spec, 600, 0},
		"that is soon paid off":    {newStory(t, bucket.LeakyBucket(1000, sec, 0)).spec, 200, 0},
		"that a leaky bucket owes": {newStory(t, bucket.LeakyBucket(1, sec, 0)).spec, 600, 600 * sec},
		"beyond a throttle":        {throttled, 100, 100 * sec},
	} {
		s := newStory(t, c.spec.Rule)
		if s.spec = c.spec; s.horizonOf(Op{Kind: Take, Cost: c.cost}) != c.want {
			t.Errorf("a check %s does not need a horizon %v off", name, c.want)
		}
	}
}

func TestAChargeInDoubtComesOnTopOfWhatIsMissing(t *testing.T) {
	s := newStory(t, bucket.TokenBucket(10, sec, 10)).wall("2027-01-01T00:00:00Z")
	horizon := s.registry.Wall(origin).Add(time.Minute).UnixNano()
	s.registry.FollowHorizons(func(Horizon, uint64) int64 { return horizon })
	s.SetDoubt(Doubt{All: origin})
	if got, want := s.at(2*sec).horizonOf(Op{Kind: Charge, Cost: 50}), (58+1+5)*sec; got != want {
		t.Errorf("the horizon is %v off, want %v", got, want)
	}
}

func TestStateThatIsGoneForGoodBindsForAMinuteAndOnlyByItsDebtsAndSlots(t *testing.T) {
	for _, pauses := range []bool{false, true} {
		s := newStory(t, bucket.TokenBucket(10, sec, 10)).wall("2027-01-01T00:00:00Z")
		horizon := s.registry.Wall(origin).Add(time.Hour).UnixNano()
		s.registry.FollowHorizons(func(h Horizon, _ uint64) int64 { return map[bool]int64{pauses: horizon}[h.Pauses] })
		s.SetDoubt(Doubt{Short: origin})
		if got := s.at(59*sec).take(1).Status == Granted; got != pauses {
			t.Errorf("with a horizon of pauses %v, admitted is %v", pauses, got)
		}
		s.at(ShortRefill).take(1).granted()
	}
}
