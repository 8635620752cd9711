// Package clock gives a state machine the time, and calls it when it is due.
package clock

import (
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// Due is the earliest of the instants asked for. The zero Due is due at once.
type Due struct{ at atomic.Int64 }

// Lower asks for at, and reports whether that is sooner than before.
func (d *Due) Lower(at Instant) bool {
	for {
		old := d.at.Load()
		if int64(at) >= old {
			return false
		}
		if d.at.CompareAndSwap(old, int64(at)) {
			return true
		}
	}
}

// At returns the instant asked for.
func (d *Due) At() Instant { return Instant(d.at.Load()) }

// Take reports whether now is due, and if so forgets every request.
func (d *Due) Take(now Instant) bool {
	if d.At() > now {
		return false
	}
	d.at.Store(math.MaxInt64)
	return true
}

// origin is the first instant. Instants are positive, with room for short ages.
const origin = Instant(time.Hour)

// Clock is the monotonic clock, or one that moves only by Advance.
type Clock struct {
	base   time.Time
	manual bool
	moved  atomic.Int64

	due  Due
	wake chan struct{}

	mu   sync.Mutex // held during a tick
	tick func(now Instant)
}

// New returns the process's monotonic clock.
func New() *Clock { return &Clock{base: time.Now(), wake: make(chan struct{}, 1)} }

// NewManual returns a clock that stands at start until it is advanced.
func NewManual(start time.Time) *Clock {
	return &Clock{base: start, manual: true, wake: make(chan struct{}, 1)}
}

// Now returns the present instant.
func (c *Clock) Now() Instant {
	if c.manual {
		return origin + Instant(c.moved.Load())
	}
	return origin.Add(time.Since(c.base))
}

// Wall returns the present instant and the wall time that goes with it.
func (c *Clock) Wall() (Instant, time.Time) {
	if c.manual {
		now := c.Now()
		return now, c.base.Add(now.Sub(origin))
	}
	wall := time.Now()
	return origin.Add(wall.Sub(c.base)), wall
}

// Alarm asks for a tick at the given instant, or sooner. It never blocks.
func (c *Clock) Alarm(at Instant) {
	if c.due.Lower(at) {
		c.rouse()
	}
}

func (c *Clock) rouse() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// Run calls tick at once, and then at each alarm, until stop is closed.
func (c *Clock) Run(stop <-chan struct{}, tick func(now Instant)) {
	c.mu.Lock()
	c.tick = tick
	c.mu.Unlock()
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for {
		c.fire()
		if !c.manual {
			c.arm(timer)
		}
		select {
		case <-stop:
			return
		case <-c.wake:
		case <-timer.C:
		}
	}
}

// arm has Run go on at the next alarm. It sets no timer for one that is already due: under
// testing/synctest such a timer fires on the caller's thread, and two at once crash the race
// detector, which keeps one context for all the timers of a bubble.
func (c *Clock) arm(timer *time.Timer) {
	if wait := c.due.At().Sub(c.Now()); wait > 0 {
		timer.Reset(wait)
		return
	}
	timer.Stop()
	c.rouse()
}

func (c *Clock) fire() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.Now()
	if !c.due.Take(now) {
		return false
	}
	c.tick(now)
	return true
}

// Advance moves a manual clock on by d. While busy reports true it stops at
// every alarm on the way; otherwise it goes in one step.
func (c *Clock) Advance(d time.Duration, busy func() bool) {
	end := c.Now().Add(d)
	for {
		for c.fire() {
		}
		if c.Now() >= end {
			return
		}
		next := end
		if busy() {
			next = min(max(c.due.At(), c.Now()), end)
		}
		c.moved.Store(int64(next - origin))
	}
}
