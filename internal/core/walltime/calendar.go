// Package walltime decides what time of day a node believes it is, so that a
// wall clock that jumps neither resets calendar windows nor prolongs them.
//
// A node's trusted time is its monotonic clock plus an offset. The offset
// follows small corrections of the node's own wall clock and ignores jumps. It
// takes a step only when most clocks of the cluster have long disagreed with
// it, and then every member takes it together: windows and horizons are dated in
// trusted time, so a member that is ahead takes the others' for ended.
// The package does no I/O, starts no goroutines and reads no clock.
package walltime

import (
	"cmp"
	"slices"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
)

const (
	// tolerance is how far a clock may be from the trusted time and still agree
	// with it. It covers the corrections of a healthy clock and the delay of a
	// heartbeat.
	tolerance = 250 * time.Millisecond
	// stepAfter is how long most clocks must disagree before a member believes
	// them. A wrong time server is often put right sooner.
	stepAfter = 5 * time.Minute
	// maxDelay is how late a Report is taken to be at most. A late one shows a
	// clock that is behind, and never one that is ahead.
	maxDelay = 10 * time.Second
	// jitter is the least change that the trusted time follows. Two clocks are
	// never read at quite the same moment, and each new Reading costs its user
	// an allocation.
	jitter = 100 * time.Microsecond
)

// Reading is the trusted time. It is comparable.
type Reading struct {
	// Offset is the trusted time in Unix nanoseconds, less the monotonic Instant.
	Offset int64
	// Step is the last step forward, or zero.
	Step Step
}

// Step is a step forward of the trusted time. It is in Unix time, so it means
// the same on every node.
type Step struct {
	From int64         // the trusted time just before it, in Unix nanoseconds
	By   time.Duration // how far it went, less any steps back since
}

// Calendar keeps one node's trusted time. The zero Calendar is ready, and
// starts from the first wall time that it is given. The caller serialises its use.
type Calendar struct {
	reading Reading
	own     int64 // the offset of the node's own wall clock
	// steps counts those that the members have voted for. It tells a member that
	// has stepped from one whose Reports are late.
	steps uint64

	started bool // Update has been called
	member  bool // at the last Update
	served  bool // the node has been a member, so windows may be dated by its time

	// Most clocks have disagreed with the trusted time at every Update from
	// outvotedSince on.
	outvoted      bool
	outvotedSince clock.Instant

	sorted []Reading // room to find a median in
}

// Update brings the trusted time up to date. wall is the node's own wall clock
// at now, and others has the latest Report of each other node that is in touch.
// Call it at least every 50 ms.
func (c *Calendar) Update(now clock.Instant, wall time.Time, others []Report, member bool) {
	c.own, c.member = offsetAt(now, unixNano(wall)), member
	if !c.started {
		c.started, c.reading.Offset = true, c.own
	}
	if member {
		c.served = true
		c.settleNear(c.reading.Offset)
		c.catchUp(now, others)
		c.vote(now, others)
	} else {
		c.outvoted = false
		c.adopt(now, others)
	}
	for i := range others {
		if r := &others[i]; r.member && agree(r.trusted.Offset, c.reading.Offset) {
			c.steps = max(c.steps, r.steps)
		}
	}
}

// Abstain starts the wait for a step afresh. A member with no quorum in reach must call it
// before each Update, since the few clocks that it sees say nothing of the cluster's.
func (c *Calendar) Abstain() { c.outvoted = false }

// Steps returns a count that changes when the members step. Send a Report at once when it does.
func (c *Calendar) Steps() uint64 { return c.steps }

// Reading returns the trusted time as of the last Update.
func (c *Calendar) Reading() Reading { return c.reading }

// Skew returns how far the node's own wall clock is ahead of the trusted time.
func (c *Calendar) Skew() time.Duration { return time.Duration(c.own - c.reading.Offset) }

func agree(a, b int64) bool { return time.Duration(a-b).Abs() <= tolerance }

// vote steps a member to the median clock once it has been outvoted for long enough, or
// another member has. Their waits differ if one has restarted, or missed some Reports.
func (c *Calendar) vote(now clock.Instant, others []Report) {
	median := c.medianClock(others)
	against := 0
	for _, r := range c.sorted {
		if !agree(r.Offset, c.reading.Offset) {
			against++
		}
	}
	wentFirst := func(r Report) bool { return r.member && r.steps != c.steps && agree(r.trusted.Offset, median) }
	switch {
	case 2*against <= len(c.sorted) || agree(median, c.reading.Offset):
		c.outvoted = false
	case c.outvoted && now.Sub(c.outvotedSince) >= stepAfter, slices.ContainsFunc(others, wentFirst):
		c.outvoted, c.steps = false, c.steps+1
		c.moveTo(now, median)
	case !c.outvoted:
		c.outvoted, c.outvotedSince = true, now
	}
}

// adopt gives a node that is not a member the time of the cluster that it may
// join. It decides nothing yet, so it has no reason to wait.
func (c *Calendar) adopt(now clock.Instant, others []Report) {
	members, ok := c.medianMember(others)
	if !ok {
		c.moveTo(now, c.medianClock(others))
		return
	}
	if c.served && delayed(members.Offset, c.reading.Offset) {
		members.Offset = c.reading.Offset
	}
	c.reading.Step = members.Step
	c.settleNear(members.Offset)
}

// delayed reports whether a late Report would explain why seen is behind actual.
func delayed(seen, actual int64) bool {
	return !agree(seen, actual) && seen < actual && actual-seen <= int64(maxDelay)
}

// catchUp corrects a member that took its time from late Reports, as soon as the
// other members and its own wall clock both show that.
func (c *Calendar) catchUp(now clock.Instant, others []Report) {
	if !delayed(c.reading.Offset, c.own) {
		return
	}
	if members, ok := c.medianMember(others); ok && agree(members.Offset, c.own) {
		c.moveTo(now, c.own)
	}
}

// medianMember returns the median of the other members' trusted times, if there are any.
func (c *Calendar) medianMember(others []Report) (Reading, bool) {
	c.sorted = c.sorted[:0]
	for i := range others {
		if others[i].member {
			c.sorted = append(c.sorted, others[i].trusted)
		}
	}
	if len(c.sorted) == 0 {
		return Reading{}, false
	}
	return c.median(), true
}

// moveTo sets the trusted time, and keeps the last step forward up to date.
func (c *Calendar) moveTo(now clock.Instant, offset int64) {
	was := c.reading.Offset
	c.settleNear(offset)
	by, step := time.Duration(c.reading.Offset-was), &c.reading.Step
	switch {
	case by.Abs() <= tolerance || !c.served:
	case by > 0:
		*step = Step{From: unixAt(now, was), By: by}
	case step.By+by > tolerance:
		// The clock from before the step is now that much less behind.
		step.By += by
	default:
		*step = Step{}
	}
}

// settleNear sets the trusted time to offset. If the node's own wall clock
// agrees with that it is preferred, because no network has delayed it.
func (c *Calendar) settleNear(offset int64) {
	if !agree(c.own, offset) {
		c.reading.Offset = offset
	} else if c.Skew().Abs() >= jitter {
		c.reading.Offset = c.own
	}
}

// medianClock returns the offset of the median wall clock, the node's own
// included. It leaves all the clocks in c.sorted.
func (c *Calendar) medianClock(others []Report) int64 {
	c.sorted = append(c.sorted[:0], Reading{Offset: c.own})
	for i := range others {
		if others[i].known {
			c.sorted = append(c.sorted, Reading{Offset: others[i].own})
		}
	}
	return c.median().Offset
}

// median returns the middle of c.sorted. Of two it takes the earlier, because
// a clock that is behind ends no window too soon.
func (c *Calendar) median() Reading {
	slices.SortFunc(c.sorted, func(a, b Reading) int { return cmp.Compare(a.Offset, b.Offset) })
	return c.sorted[(len(c.sorted)-1)/2]
}
