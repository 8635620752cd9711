package caller

import (
	"sync"
	"time"

	"github.com/rlnode/rlnode/internal/asker"
	"github.com/rlnode/rlnode/internal/ledger"
)

const (
	// With fewer calls than this under way, each goes at once.
	gateFrom = 4
	// gateEnough calls fill their frames well, so they need not wait for fewer that are still out.
	gateEnough = 128
	// The gate opens for any call that comes gateFor after the first. The
	// backstop is for when none comes and the calls that are out have stalled.
	gateFor      = time.Millisecond
	gateBackstop = 2 * time.Millisecond
)

// gate gathers the calls of a busy process, and hands them to the asker
// together. Left alone, the callers that each answer wakes would send a small
// frame of their own, and small frames would beget more; a frame costs as much
// as dozens of checks. A call waits only for those that are out to come
// back; a lone call, or a few, go at once.
type gate struct {
	_      [64]byte // keeps the gate off the lines that every call reads
	mu     sync.Mutex
	out    int // calls let through whose callers have not yet run again
	jobs   []*asker.Job
	first  ledger.Instant // when jobs[0] came
	latest ledger.Instant
	spare  []*asker.Job
}

// gateOf returns the gate for j. Calls that wait for a disk have their own,
// or they would hold the other shut.
func (c *Caller) gateOf(j *asker.Job) *gate {
	if j.Legs[0].Op.Spec.Rule.Durable {
		return &c.gates[1]
	}
	return &c.gates[0]
}

// enter starts j, now or shortly. Its caller must call leave once it is over.
func (g *gate) enter(c *Caller, j *asker.Job, now ledger.Instant) {
	g.mu.Lock()
	if len(g.jobs) == 0 {
		g.first = now
	}
	g.jobs, g.latest = append(g.jobs, j), max(g.latest, now)
	n := len(g.jobs)
	open := g.out+n < gateFrom || g.out == 0 || n >= max(g.out, gateEnough) || now.Sub(g.first) >= gateFor
	if g.unlock(c, open); !open && n == 1 {
		c.Clock.Alarm(now.Add(gateBackstop))
	}
}

func (g *gate) leave(c *Caller) {
	g.mu.Lock()
	g.out--
	g.unlock(c, g.out == 0)
}

func (g *gate) open(c *Caller) {
	g.mu.Lock()
	g.unlock(c, true)
}

// unlock releases the gate's lock and, with open, starts the gathered jobs.
func (g *gate) unlock(c *Caller, open bool) {
	jobs, now := g.jobs, g.latest
	if !open || len(jobs) == 0 {
		g.mu.Unlock()
		return
	}
	g.jobs, g.spare, g.out = g.spare, nil, g.out+len(jobs)
	g.mu.Unlock()
	c.Asker.Start(now, jobs...)
	clear(jobs)
	g.mu.Lock()
	g.spare = jobs[:0]
	g.mu.Unlock()
}

// Tick starts the calls that have waited for company in vain.
func (c *Caller) Tick(now ledger.Instant) {
	for i := range c.gates {
		g := &c.gates[i]
		g.mu.Lock()
		due := g.first.Add(gateBackstop)
		if len(g.jobs) > 0 && now < due {
			c.Clock.Alarm(due)
		}
		g.latest = max(g.latest, now)
		g.unlock(c, now >= due)
	}
}
