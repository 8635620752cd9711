// Package shutdown is the order in which a node or a client stops taking part,
// as a list of steps. A real process waits out each step on its own clock, and
// the simulator on simulated time, so both stop in the same way.
//
// The package does no I/O, starts no goroutines and reads no clock.
package shutdown

import (
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/forward"
	"github.com/rlnode/rlnode/internal/core/roster"
)

// Step is one stage of stopping. Every step must be begun, in order, even if the
// time to wait for them has run out.
type Step struct {
	// Begin acts, and returns what to poll until it reports true.
	Begin func(now clock.Instant) (done func(now clock.Instant) bool)
	// Limit is how long the step is worth waiting for. One with no limit is vital:
	// it has all the time that is left, and running out of that is an error.
	Limit time.Duration
}

// Caller is the part of a process that makes calls.
type Caller struct {
	Forwarder *forward.Forwarder
	// Flush gives the forwarder the calls that have been accepted and held back.
	Flush func()
	// Refuse fails all later calls.
	Refuse func()
}

// Member is the part of a node that holds keys.
type Member interface {
	// View returns its roster, or nil.
	View() *roster.View
	// Leave starts handing its keys over.
	Leave(now clock.Instant)
	// Left reports whether it is no longer needed, or has nobody to hand over to.
	Left() bool
}

// Drain hands a node's keys over, while its own calls go on. Its leases are
// returned first, because the last node to leave decides nothing afterwards.
func Drain(c Caller, m Member) []Step {
	quiesce := func(now clock.Instant) func(clock.Instant) bool { return c.quiesce(now, false) }
	return []Step{{Begin: quiesce, Limit: c.Forwarder.Patience()}, {Begin: func(now clock.Instant) func(clock.Instant) bool {
		m.Leave(now)
		return func(clock.Instant) bool { return m.Left() }
	}}}
}

// Node is all of a node's steps. One that has no roster has nothing to wait for.
func Node(c Caller, m Member) []Step {
	if m.View() == nil {
		return nil
	}
	return append(Drain(c, m), Finish(c)...)
}

// Finish refuses new calls, and lets those under way end, and ends the waiters. It is all of a client's steps.
func Finish(c Caller) []Step {
	return []Step{{Limit: c.Forwarder.Patience(), Begin: func(now clock.Instant) func(clock.Instant) bool {
		c.Refuse()
		return c.quiesce(now, true)
	}}}
}

// quiesce returns every lease, takes no more, and waits for the requests in flight.
func (c Caller) quiesce(now clock.Instant, endWaits bool) (done func(clock.Instant) bool) {
	f := c.Forwarder
	c.Flush()
	f.StopLeasing(now)
	mark, second := clock.Instant(0), false
	return func(now clock.Instant) bool {
		if mark == 0 {
			mark = now // Only now has every call that Flush passed on been started.
		}
		// A response may grant a hold, which a second round must settle.
		if !second && !f.Pending(mark) {
			if mark, second = now, true; endWaits {
				f.EndWaits(now)
			}
		}
		return second && !f.Pending(mark)
	}
}
