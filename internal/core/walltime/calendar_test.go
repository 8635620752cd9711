package walltime

import (
	"slices"
	"testing"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/codec"
)

const (
	ms   = time.Millisecond
	hour = time.Hour
	day  = 24 * hour
	year = 365 * day
	tick = 50 * ms
)

type offsets = []time.Duration

func epoch() time.Time { return time.Date(2028, 1, 5, 10, 0, 0, 0, time.UTC) }

type node struct {
	Calendar
	boot    time.Duration // each node's monotonic clock has its own origin
	wrong   time.Duration // how far its wall clock is ahead of true time
	outside bool          // it is not a member
}

// cluster is nodes that hear each other's reports, through their encoding, at every tick.
type cluster struct {
	t       *testing.T
	nodes   []*node
	elapsed time.Duration
}

func newCluster(t *testing.T, size int) *cluster {
	c := &cluster{t: t}
	for range size {
		c.add(0, false)
	}
	c.run(2 * tick)
	return c
}

func (c *cluster) add(wrong time.Duration, outside bool) *node {
	n := &node{boot: time.Duration(len(c.nodes)+1) * 1000 * hour, wrong: wrong, outside: outside}
	c.nodes = append(c.nodes, n)
	return n
}

func (c *cluster) now(n *node) clock.Instant { return clock.Instant(n.boot + c.elapsed) }

func (c *cluster) set(wrong offsets) {
	for i, n := range c.nodes {
		n.wrong = wrong[i]
	}
}

func (c *cluster) run(d time.Duration) {
	for end := c.elapsed + d; c.elapsed < end; c.elapsed += tick {
		for _, n := range c.nodes {
			var others []Report
			for _, o := range c.nodes {
				if o == n {
					continue
				}
				in := codec.NewReader(o.Report(c.now(o)).Append(nil))
				if others = append(others, ReadReport(&in, c.now(n))); in.Err() != nil || in.Len() > 0 {
					c.t.Fatal("a report does not read back")
				}
			}
			n.Update(c.now(n), epoch().Add(c.elapsed+n.wrong), others, !n.outside)
		}
	}
}

// want checks how far each node's trusted time is ahead of true time, and its last step.
func (c *cluster) want(ahead, step time.Duration) {
	c.t.Helper()
	for i, n := range c.nodes {
		r := n.Reading()
		got := time.Unix(0, int64(c.now(n))+r.Offset).Sub(epoch().Add(c.elapsed))
		if got != ahead || r.Step.By != step || n.Skew() != n.wrong-ahead {
			c.t.Fatalf("node %d is %v ahead, with step %v and skew %v; want %v ahead, with step %v", i, got, r.Step.By, n.Skew(), ahead, step)
		}
	}
}

func TestMembersStepOnlyWithMostClocks(t *testing.T) {
	for _, tc := range []struct {
		name  string
		wrong offsets
		to    time.Duration
	}{
		{"alone, ahead", offsets{day}, day},
		{"alone, behind", offsets{-day}, -day},
		{"one of two", offsets{0, year}, 0},
		{"the earlier of two", offsets{year, day}, day},
		{"one of three", offsets{0, 0, year}, 0},
		{"two of three", offsets{0, day, year}, day},
		{"two of three, in opposite directions", offsets{-day, 0, day}, 0},
		{"half", offsets{-day, -day, 0, 0}, 0},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c := newCluster(t, len(tc.wrong))
			c.set(tc.wrong)
			c.run(stepAfter - tick)
			c.want(0, 0)
			stepped := epoch().Add(c.elapsed)
			c.run(time.Second)
			c.want(tc.to, max(tc.to, 0))
			if from := time.Unix(0, c.nodes[0].Reading().Step.From); tc.to > 0 && from.Sub(stepped).Abs() > time.Second {
				t.Errorf("the step is from %v, want about %v", from, stepped)
			}
		})
	}
}

func TestJumpsThatEndInTimeAreIgnored(t *testing.T) {
	c := newCluster(t, 2)
	for _, lasts := range []time.Duration{3 * time.Second, 4 * time.Minute, 4 * time.Minute} {
		c.set(offsets{year, year})
		c.run(lasts)
		c.want(0, 0)
		c.set(offsets{0, 0})
		c.run(2 * tick)
	}
}

func TestSmallCorrectionsAreFollowed(t *testing.T) {
	c := newCluster(t, 1)
	for _, wrong := range []time.Duration{tolerance, 2 * tolerance, tolerance, 0, -ms} {
		c.set(offsets{wrong})
		c.run(tick)
		c.want(wrong, 0)
	}
	c.set(offsets{-ms + jitter/2})
	c.run(tick)
	c.want(-ms, 0)

	c.set(offsets{0})
	c.elapsed += 3 * year // both clocks at once
	c.run(tick)
	c.want(0, 0)
}

func TestStepBackShortensTheStepForward(t *testing.T) {
	c := newCluster(t, 1)
	for _, to := range []time.Duration{day, hour, -hour} {
		c.set(offsets{to})
		c.run(stepAfter + time.Second)
		c.want(to, max(to, 0))
	}
}

func TestNewcomerTakesTheMembersTime(t *testing.T) {
	c := newCluster(t, 1)
	c.set(offsets{day})
	c.run(stepAfter + time.Second)
	c.add(-year, true)
	c.add(-year, true)
	c.run(tick)
	c.want(day, day)
	if got, want := c.nodes[1].Reading().Step, c.nodes[0].Reading().Step; got != want {
		t.Errorf("step %v, want %v", got, want)
	}
}

func TestFoundersTakeTheMedianClock(t *testing.T) {
	for _, tc := range []struct {
		wrong offsets
		to    time.Duration
	}{{offsets{day}, day}, {offsets{year, 0}, 0}, {offsets{-year, hour, year}, hour}} {
		c := &cluster{t: t}
		for _, wrong := range tc.wrong {
			c.add(wrong, true)
		}
		c.run(2 * tick)
		c.want(tc.to, 0)
	}
}

func TestFormerMemberRemembersItsStep(t *testing.T) {
	c := newCluster(t, 1)
	c.nodes[0].outside = true
	c.set(offsets{day})
	c.run(tick)
	c.want(day, day)
}

func TestAbsurdClocksStillReport(t *testing.T) {
	for _, wall := range []time.Time{{}, time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)} {
		var c Calendar
		c.Update(1, epoch(), nil, true)
		c.Update(2, wall, nil, true)
		in := codec.NewReader(c.Report(2).Append(nil))
		if ReadReport(&in, 9); in.Err() != nil || c.Skew().Abs() < 50*year {
			t.Errorf("at %v: error %v, skew %v", wall, in.Err(), c.Skew())
		}
	}
}

func TestUpdateDoesNotAllocate(t *testing.T) {
	var c Calendar
	c.Update(1, epoch(), nil, true)
	others, wall := slices.Repeat([]Report{c.Report(1)}, 30), epoch()
	if n := testing.AllocsPerRun(100, func() { c.Update(1, wall, others, true) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func FuzzReport(f *testing.F) {
	var c Calendar
	c.Update(1, epoch(), nil, true)
	whole := c.Report(1).Append(nil)
	f.Add(whole)
	f.Add(whole[:5])
	f.Fuzz(func(t *testing.T, data []byte) {
		in := codec.NewReader(data)
		r := ReadReport(&in, 7)
		if in.Err() != nil && r != (Report{}) {
			t.Fatalf("a malformed report gave %+v", r)
		}
		if in = codec.NewReader(r.Append(nil)); ReadReport(&in, 7) != r {
			t.Fatalf("%+v changed in a round trip", r)
		}
	})
}

func TestALateReportDoesNotLeaveANodeBehind(t *testing.T) {
	c := newCluster(t, 2)
	former, newcomer := c.nodes[1], c.add(0, true)
	late := func(n *node) {
		in := codec.NewReader(c.nodes[0].Report(c.now(c.nodes[0]).Add(-time.Second)).Append(nil))
		n.Update(c.now(n), epoch().Add(c.elapsed), []Report{ReadReport(&in, c.now(n))}, false)
	}
	if late(former); former.Skew() != 0 {
		t.Errorf("a former member has fallen %v behind", former.Skew())
	}
	if late(newcomer); newcomer.Skew() != time.Second {
		t.Fatalf("the newcomer is %v behind, not a second", newcomer.Skew())
	}
	newcomer.outside = false
	if c.run(tick); newcomer.Skew() != 0 {
		t.Errorf("a member has stayed %v behind", newcomer.Skew())
	}
}

func TestMembersStepTogether(t *testing.T) {
	for _, by := range []time.Duration{day, -day, -time.Second} {
		c := newCluster(t, 2)
		c.set(offsets{by, by})
		c.run(stepAfter / 2)
		late := c.add(0, true)
		c.run(tick)
		late.outside = false
		c.run(stepAfter/2 + time.Second)
		c.want(by, max(by, 0))

		// The last step must not pass for another member's taking this one.
		c.set(offsets{0, 0, 0})
		c.run(stepAfter - tick)
		c.want(by, max(by, 0))
	}
}

func TestLateReportsAreNoStep(t *testing.T) {
	c := newCluster(t, 3)
	n := c.nodes[0]
	var late []Report
	for _, o := range c.nodes[1:] {
		in := codec.NewReader(o.Report(c.now(o).Add(-time.Minute)).Append(nil))
		late = append(late, ReadReport(&in, c.now(n)))
	}
	n.Update(c.now(n), epoch().Add(c.elapsed), late, true)
	c.want(0, 0)
}
