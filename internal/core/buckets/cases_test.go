package buckets

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/rlnode/rlnode/internal/clock"

	"github.com/rlnode/rlnode/bucket"
)

func TestFractionsOfRefillAreKept(t *testing.T) {
	s := newStory(t, bucket.TokenBucket(10, 30*sec, 10))
	for i, left := range []int64{9, 8, 7, 7, 6, 5, 5, 4, 3, 3, 2} {
		s.at(time.Duration(i) * sec).take(1).granted().left(left)
	}
}

func TestRefillStopsAtTheBurst(t *testing.T) {
	s := newStory(t, bucket.TokenBucket(10, 10*sec, 10))
	s.take(1).left(9)
	s.at(5 * sec).take(1).left(9)
}

func TestBusyBucketKeepsItsRate(t *testing.T) {
	s := newStory(t, bucket.TokenBucket(3, sec, 3))
	var admitted []int
	for i := range 30 {
		if s.at(time.Duration(i)*100*ms).take(1).Status == Granted {
			admitted = append(admitted, i)
		}
	}
	if want := []int{0, 1, 2, 4, 7, 10, 14, 17, 20, 24, 27}; !slices.Equal(admitted, want) {
		t.Fatalf("admitted at tenths %v, want %v", admitted, want)
	}
}

func TestIdleBucketLastsUntilFull(t *testing.T) {
	s := newStory(t, bucket.TokenBucket(30, sec, 60))
	s.take(60).granted()
	s.at(1100 * ms).sweep()
	s.peek().left(33)
}

func TestExtremeRules(t *testing.T) {
	s := newStory(t, bucket.TokenBucket(1e6, sec, 0))
	s.take(1e6).granted()
	s.at(12 * time.Hour).take(1).left(999_999)

	for _, r := range []struct {
		amount int64
		period time.Duration
	}{{1e12, 30 * day}, {1e10, sec}, {1, 365 * day}, {bucket.MaxCost, 1}, {bucket.MaxCost, 200 * 365 * day}} {
		for _, rule := range []bucket.Rule{
			bucket.TokenBucket(r.amount, r.period, 0), bucket.LeakyBucket(r.amount, r.period, 0),
			bucket.FixedWindow(r.amount, r.period), bucket.SlidingWindow(r.amount, r.period),
		} {
			s := newStory(t, rule)
			s.take(r.amount).granted().left(0).fullIn(r.period)
			s.at(r.period - 1).take(r.amount).retry(1)
			s.at(r.period).take(r.amount).granted()
		}
	}

	// A burst that takes longer to refill than a Duration can say.
	s = newStory(t, bucket.TokenBucket(1, 365*day, 1000))
	s.take(1000).granted().fullIn(math.MaxInt64)
	s.take(1).retry(365 * day)
	s.at(3 * 365 * day).peek().left(3)
}

func TestEndlessPeriodsAndDebtsDoNotWrap(t *testing.T) {
	for _, a := range everyAlgorithm(1, math.MaxInt64) {
		s := newStory(t, a.rule)
		s.permit(1, 1).granted()
		for range 300 {
			s.charge(bucket.MaxCost).granted()
		}
		replica := newStory(t, a.rule)
		must(t, replica.Install(s.record(), s.now))
		for _, s := range []*story{s, replica} {
			got := s.at(100*365*day).permit(2, 1).refused(bucket.OverLimit)
			got.want(got.Retry > 100*365*day, "retry over", "a century")
		}
	}
}

func TestNoDrift(t *testing.T) {
	s := newStory(t, bucket.TokenBucket(10, sec, 1))
	for i := range 10_000 {
		s.at(time.Duration(i) * 100 * ms).take(1).granted()
		s.take(1).retry(100 * ms)
	}
}

func TestZeroRefusesEverything(t *testing.T) {
	for _, a := range everyAlgorithm(0, sec) {
		s := newStory(t, a.rule)
		s.take(1).refused(bucket.Never)
		s.claim(1, 1, sec).refused(bucket.Never)
		s.lease(1, 100, sec).refused(bucket.Never)
		s.charge(5).granted()
		s.pause(sec).granted().fullIn(sec)
		s.peek().refused(bucket.Never)
		if s.at(sec).sweep(); s.Len() != 0 {
			t.Errorf("%s: a bucket stays", a.name)
		}
	}
}

func TestUnlimitedKeepsNoState(t *testing.T) {
	s := newStory(t, bucket.Rule{Algorithm: bucket.Unlimited})
	for kind := Take; kind < Kinds; kind++ {
		if !kind.OnKey() && kind != Lease { // A pause is kept, and so is a lease, for a pause to recall.
			got := s.do(Op{Kind: kind, Cost: 1e9, For: sec}).granted()
			got.want(!got.Changed && s.Len() == 0, "state", "none")
		}
	}
	must(t, s.Install(s.record(), s.now))
}

func TestMalformedOpsAreRefused(t *testing.T) {
	s := newStory(t, bucket.TokenBucket(10, sec, 0))
	for _, op := range []Op{{}, {Kind: Kinds}, {Kind: Unrefund + 1}, {Kind: Unspend, Cost: -1}, {Kind: Take, Cost: -1}, {Kind: Refund, Cost: -1}, {Kind: Charge, Cost: math.MaxInt64}} {
		s.do(op).refused(bucket.Never)
	}
	s.peek().left(10)
}

func TestTimeStepsBack(t *testing.T) {
	s := newStory(t, bucket.TokenBucket(1, sec, 2))
	s.at(10 * sec).take(1).granted()
	s.at(9 * sec).take(1).granted()
	s.at(10 * sec).take(1).retry(sec)
}

func TestBucketIsNotWindow(t *testing.T) {
	for want, rule := range map[int]bucket.Rule{33: bucket.TokenBucket(17, 30*sec, 0), 17: bucket.SlidingWindow(17, 30*sec)} {
		s, admitted := newStory(t, rule), 0
		for i := range 60 {
			if s.at(time.Duration(i/2)*sec+time.Duration(i%2)*250*ms).take(1).Status == Granted {
				admitted++
			}
		}
		if admitted != want {
			t.Errorf("admitted %d, want %d", admitted, want)
		}
	}
}

func TestResetCountsTheWholeCost(t *testing.T) {
	s := newStory(t, bucket.TokenBucket(10, 10*sec, 10))
	s.take(5).fullIn(5 * sec)
	s.at(2 * sec).peek().granted().left(7).fullIn(3 * sec)
}

func TestWindowRetryCountsDown(t *testing.T) {
	for _, rule := range []bucket.Rule{bucket.FixedWindow(10, 60*sec), bucket.SlidingWindow(10, 60*sec)} {
		s := newStory(t, rule)
		for i := range 10 {
			s.at(time.Duration(2*i) * sec).take(1).granted()
		}
		s.at(20 * sec).take(1).retry(40 * sec)
	}
}

func TestRetryCountsPartsOfATokenAndRoundsUp(t *testing.T) {
	s := newStory(t, bucket.TokenBucket(1, 2*sec, 1))
	s.take(1).granted()
	s.at(500 * ms).take(1).retry(1500 * ms)
	s.at(1900 * ms).take(1).retry(100 * ms)
	s.at(2 * sec).take(1).granted()

	s = newStory(t, bucket.TokenBucket(1, sec, 1))
	s.take(1).granted()
	s.at(200 * ms).take(1).retry(800 * ms)

	s = newStory(t, bucket.TokenBucket(3, sec, 1))
	s.take(1).granted()
	s.take(1).retry(333_333_334)
}

func TestImpossibleCost(t *testing.T) {
	s := newStory(t, bucket.TokenBucket(3, 2*sec, 3))
	s.take(4).refused(bucket.Never).left(3)
	s.take(3).granted()
}

func TestSlidingRetrySurvivesHandOver(t *testing.T) {
	rule := bucket.SlidingWindow(2, 60*sec)
	a, b, c := newStory(t, rule), newStory(t, rule), newStory(t, rule)
	a.take(1).granted()
	must(t, b.Install(a.record(), a.now))
	b.at(10 * sec).take(1).granted()
	must(t, c.Install(b.record(), b.now))
	c.at(20 * sec).take(1).retry(40 * sec)
}

func TestLeakyBucketSpacesAnyCost(t *testing.T) {
	s := newStory(t, bucket.LeakyBucket(10, sec, 0))
	s.peek().left(1)
	s.take(25).granted().left(0)
	s.at(sec).take(1).retry(1500 * ms)
	s.at(time.Hour).take(1).granted()
	s.take(1).retry(100 * ms)
}

func TestWindowEndsWithoutASweep(t *testing.T) {
	s := newStory(t, bucket.FixedWindow(1, 5*sec))
	s.take(1).granted()
	s.at(7 * sec).take(1).granted()

	s = newStory(t, bucket.FixedWindow(1, 30*day))
	s.take(1).granted()
	s.at(sec).take(1).retry(2_591_999 * sec)
}

func TestCalendarDay(t *testing.T) {
	s := newStory(t, bucket.CalendarWindow(2, bucket.AlignDay, nil))
	s.wall("2028-01-05T10:00:00Z").take(1).granted()
	s.wall("2028-01-05T10:01:00Z").take(1).granted()
	s.wall("2028-01-05T10:02:00Z").sweep()
	s.take(1).retry(50_280 * sec)
	s.wall("2028-01-06T00:00:00Z").take(1).granted()
}

func TestCalendarEdges(t *testing.T) {
	for _, c := range []struct {
		unit            bucket.Align
		zone, from, end string
	}{
		{bucket.AlignMonth, "UTC", "2028-02-01T00:00:00Z", "2028-03-01T00:00:00Z"},
		{bucket.AlignYear, "Asia/Tokyo", "2028-01-01T00:00:00+09:00", "2029-01-01T00:00:00+09:00"},
		{bucket.AlignWeek, "UTC", "2028-01-03T00:00:00Z", "2028-01-10T00:00:00Z"},
		{bucket.AlignDay, "Europe/Prague", "2028-03-26T00:00:00+01:00", "2028-03-27T00:00:00+02:00"}, // 23 hours
		{bucket.AlignDay, "Europe/Prague", "2028-10-29T00:00:00+02:00", "2028-10-30T00:00:00+01:00"}, // 25 hours
		// A midnight that is skipped, one that comes twice, and a date that is skipped.
		{bucket.AlignDay, "America/Sao_Paulo", "2018-11-03T00:00:00-03:00", "2018-11-04T01:00:00-02:00"},
		{bucket.AlignDay, "America/Sao_Paulo", "2018-02-17T00:00:00-02:00", "2018-02-18T00:00:00-03:00"},
		{bucket.AlignDay, "America/Havana", "2023-11-05T00:00:00-04:00", "2023-11-06T00:00:00-05:00"},
		{bucket.AlignDay, "Pacific/Apia", "2011-12-29T00:00:00-10:00", "2011-12-31T00:00:00+14:00"},
	} {
		t.Run(c.zone+" "+c.from, func(t *testing.T) {
			zone, err := time.LoadLocation(c.zone)
			must(t, err)
			s := newStory(t, bucket.CalendarWindow(1, c.unit, zone))
			s.wall(c.from).take(1).granted()
			s.wall(c.end).now -= clock.Instant(sec)
			s.take(1).retry(sec)
			s.now += clock.Instant(sec)
			s.take(1).granted()
		})
	}
}

func TestAlignedWindowNeverMovesBack(t *testing.T) {
	s := newStory(t, epochWindow(1, time.Minute))
	s.wall("2028-01-05T10:00:59Z").take(1).granted().fullIn(sec)
	s.wall("2028-01-05T10:01:01Z").take(1).granted()
	s.wall("2028-01-05T10:00:58Z").take(1).retry(62 * sec)
}

func TestClockSkewGivesNoSecondBudget(t *testing.T) {
	rule := epochWindow(10, time.Minute)
	behind, ahead := newStory(t, rule), newStory(t, rule)
	behind.wall("2028-01-05T10:00:59Z").take(10).granted()
	ahead.wall("2028-01-05T10:01:01Z")
	must(t, ahead.Install(behind.record(), ahead.now))
	ahead.sweep()

	// The key comes back to a node for which the spent minute has not ended.
	behind.Clear()
	must(t, behind.Install(ahead.Snapshot(nil, ahead.now), behind.now))
	behind.take(10).granted().fullIn(61 * sec)
	behind.wall("2028-01-05T10:01:00Z").take(1).retry(60 * sec)
	must(t, ahead.Install(behind.record(), ahead.now))
	ahead.take(1).retry(59 * sec)

	// Its total is kept for as long as the next window lasts.
	if ahead.wall("2028-01-05T10:02:59Z").sweep() != 0 || ahead.wall("2028-01-05T10:03:00Z").sweep() != 1 {
		t.Fatal("the ended window stays")
	}
}

func TestDebtCarriesOver(t *testing.T) {
	for _, rule := range []bucket.Rule{
		bucket.FixedWindow(10, 10*sec), epochWindow(10, 10*sec), bucket.SlidingWindow(10, 10*sec),
	} {
		s := newStory(t, rule)
		s.charge(25).granted().left(0).fullIn(30 * sec)
		s.take(5).retry(20 * sec)
		s.take(6).retry(30 * sec)
		s.at(15 * sec).take(1).retry(5 * sec)
		s.at(20 * sec).peek().left(5)
		s.at(30 * sec).peek().left(10)

		s.charge(10_005).granted()
		s.take(1).retry(10_000 * sec)
		s.at(10_030 * sec).peek().left(5)
	}
	s := newStory(t, bucket.TokenBucket(10, 10*sec, 0))
	s.charge(25).granted().left(0).fullIn(25 * sec)
	s.take(1).retry(16 * sec)

	s = newStory(t, bucket.CalendarWindow(10, bucket.AlignMonth, nil))
	s.wall("2028-01-31T00:00:00Z").charge(25).granted()
	s.take(1).retry(30 * day)
	s.wall("2028-03-02T00:00:00Z").peek().left(5)
}

func TestRefundStopsAtTheCapacity(t *testing.T) {
	for _, rule := range []bucket.Rule{
		bucket.TokenBucket(10, day, 0), bucket.FixedWindow(10, day), bucket.SlidingWindow(10, day),
	} {
		s := newStory(t, rule)
		s.refund(3).granted().left(10)
		s.take(4).granted()
		s.at(sec).take(4).granted()
		s.refund(5).granted().left(7)
		s.refund(50).granted().left(10).fullIn(0)
	}
}

func TestPauseAndReset(t *testing.T) {
	for _, a := range everyAlgorithm(10, sec) {
		s, replica := newStory(t, a.rule), newStory(t, a.rule)
		s.permit(1, 1).granted()
		s.pause(30 * sec).granted().left(0).fullIn(30 * sec)
		s.pause(sec).granted().fullIn(30 * sec)
		must(t, replica.Install(s.record(), s.now))
		replica.at(10 * sec).sweep()
		got := replica.permit(2, 1).refused(bucket.Paused)
		got.want(got.Retry == 20*sec, "retry", 20*sec)

		s.do(Op{Kind: Reset}).granted().left(a.rule.Capacity()).fullIn(0)
		must(t, replica.Install(s.record(), replica.now))
		replica.peek().granted().left(a.rule.Capacity())

		s.pause(sec).granted()
		s.at(sec).permit(3, 1).granted()
	}
}

func TestBucketsAreKeptApart(t *testing.T) {
	p := newPartition(NewRegistry(0))
	tokens, fixed := bucket.TokenBucket(1, day, 0), bucket.FixedWindow(1, day)
	for _, want := range []Status{Granted, Refused} {
		for _, op := range []Op{
			{Spec: mustSpec(t, "a", tokens), Key: "bc"}, {Spec: mustSpec(t, "ab", tokens), Key: "c"},
			{Spec: mustSpec(t, "a", fixed), Key: "bc"}, {Spec: mustSpec(t, "a", tokens), Key: ""},
			{Spec: mustSpec(t, "b", tokens), Key: "bc"},
		} {
			var res Result
			op.Kind, op.Cost = Take, 1
			if p.Apply(&op, origin, &res); res.Status != want {
				t.Errorf("%s %q: %+v", op.Spec.Name, op.Key, res)
			}
		}
	}
}
