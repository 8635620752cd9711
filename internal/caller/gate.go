package caller

import (
	"sync"
	"time"

	"github.com/rlnode/rlnode/internal/asker"
	"github.com/rlnode/rlnode/internal/ledger"
)

const (
	// With fewer calls than this under way, each goes at once.
	gateFrom = 8
	// The gate opens for any call that comes gateFor after the first. The
	// backstop is for when none comes and the calls that are out have stalled.
	gateFor      = 500 * time.Microsecond
	gateBackstop = 2 * time.Millisecond
)

// gate gathers the calls of a busy process, and hands them to the asker
// together. Left alone, the callers that each answer wakes would send a small
// frame of their own, and small frames would beget more; a frame costs as much
// as dozens of checks. A call waits only while more are out than are gathered,
// so a lone call, or a few, go at once.
type gate struct {
	mu     sync.Mutex
	out    int // calls let through whose callers have not yet run again
	jobs   []*asker.Job
	spare  []*asker.Job
	first  ledger.Instant // when jobs[0] came
	latest ledger.Instant
}

// enter starts j, now or shortly. Its caller must call leave once it is over.
func (c *Caller) enter(j *asker.Job, now ledger.Instant) {
	g := &c.gate
	g.mu.Lock()
	if len(g.jobs) == 0 {
		g.first = now
	}
	g.jobs, g.latest = append(g.jobs, j), max(g.latest, now)
	n := len(g.jobs)
	if g.out+n < gateFrom || n >= g.out || now.Sub(g.first) >= gateFor {
		c.open()
		return
	}
	g.mu.Unlock()
	if n == 1 {
		c.Clock.Alarm(now.Add(gateBackstop))
	}
}

func (c *Caller) leave() {
	g := &c.gate
	g.mu.Lock()
	if g.out--; g.out == 0 {
		c.open()
		return
	}
	g.mu.Unlock()
}

func (c *Caller) openNow() {
	c.gate.mu.Lock()
	c.open()
}

// open starts the gathered jobs. It is entered with the gate's lock, and releases it.
func (c *Caller) open() {
	g := &c.gate
	jobs, now := g.jobs, g.latest
	if len(jobs) == 0 {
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
	g := &c.gate
	g.mu.Lock()
	if due := g.first.Add(gateBackstop); len(g.jobs) > 0 && now < due {
		g.mu.Unlock()
		c.Clock.Alarm(due)
		return
	}
	g.latest = max(g.latest, now)
	c.open()
}
