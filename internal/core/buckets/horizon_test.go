package buckets

import (
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
)

// horizonOf carries out op, and returns the horizon that it needs.
func (s *story) horizonOf(op Op) time.Duration {
	res := s.do(op).granted().Result
	var delay time.Duration
	if op.Spec = s.spec; op.Booking.Within > 0 {
		delay = res.Slot()
	}
	return op.Horizon(&res, delay)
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

// A horizon that counted doubt as debt would prolong the doubt, and so itself, at every charge.
func TestAHorizonIsNoDebt(t *testing.T) {
	s := newStory(t, bucket.TokenBucket(10, sec, 10)).wall("2027-01-01T00:00:00Z")
	horizon := s.registry.Wall(origin).Add(time.Minute).UnixNano()
	s.registry.FollowHorizons(func(string, uint8) int64 { return horizon })
	s.SetDoubt(Doubt{All: origin})
	for _, c := range []struct {
		what     string
		at, want time.Duration
		cost     int64
	}{
		{"on a bucket that may be empty", 0, 1100 * ms, 1},
		{"that fits", 2 * sec, 0, 1},
		{"that leaves a debt", 2 * sec, 5 * sec, 48},
	} {
		if got := s.at(c.at).horizonOf(Op{Kind: Charge, Cost: c.cost}); got != c.want {
			t.Errorf("a charge %s needs a horizon %v off, want %v", c.what, got, c.want)
		}
	}
}
