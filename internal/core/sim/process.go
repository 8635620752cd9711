package sim

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/forward"
	"github.com/rlnode/rlnode/internal/core/membership"
	"github.com/rlnode/rlnode/internal/core/policy"
	"github.com/rlnode/rlnode/internal/core/roster"
	"github.com/rlnode/rlnode/internal/core/shutdown"
)

// The node's defaults.
const (
	failoverWait = sec
	drainTimeout = 20 * sec
	pollEvery    = 2 * ms
)

// process is one run of a node or of a client. It drives a node's machine as package node does.
type process struct {
	*core.Machine // nil in a client
	mesh
	client *client // nil in a node

	w         *world
	host      *host
	name      string
	disk      *disk // nil: no data directory
	writer    *writer
	id        roster.ID
	origin    clock.Instant // its monotonic clock at the world's start
	forwarder *forward.Forwarder
	registry  *buckets.Registry
	rules     *policy.Policy

	tick  func(now clock.Instant)
	due   clock.Due
	armed clock.Instant // when the tick that is queued will run, or 0
	ticks int           // in the millisecond milli
	milli time.Duration

	started  bool // it has been able to answer, so callers have it
	stopping bool
	refusing bool     // new calls
	freezes  int      // in force
	backlog  []func() // what came while it was frozen

	view        *roster.View // as last observed
	lost        int64
	blindTill   time.Duration // see noteBlindness
	lastSure    time.Duration // when it last was not blind
	savedAt     time.Duration // when its last good commit began
	clusterSize int           // of the largest roster that listed it
	death
}

// death is how a process ended.
type death struct {
	dead       bool
	diedAt     time.Duration
	crashed    bool // it did not close its data directory
	diskFailed bool // its disk was failing, and so is not intact
	diedInCalm bool // no fault was in force
	forgotten  bool // by an operator
}

func (p *process) String() string { return fmt.Sprintf("%s#%d", p.name, serial(p.id)) }

func (p *process) frozen() bool { return p.freezes > 0 }

// ready reports whether a node would pass a health check.
func (p *process) ready() bool { return !p.frozen() && p.Phase() == membership.Serving }

func (w *world) newProcess(h *host, bits roster.ID) *process {
	// As in a real node, a later start has a higher ID, unless the clocks disagree.
	const far = 2000 * sec
	began := uint64(far+w.now+h.skew+min(max(h.jump, -far), far)) / uint64(16*ms)
	id := bits | began<<44 | uint64(len(w.processes)+1)<<32 | uint64(w.rand.Uint32())
	p := &process{w: w, host: h, name: h.name, id: id, mesh: newMesh(), savedAt: w.now, lastSure: w.now}
	p.origin = clock.Instant(time.Hour - w.now + w.between(0, 100*time.Hour))
	if h.running() {
		panic("two processes on " + h.addr)
	}
	if old := h.process; old != nil { // Large runs would keep hundreds.
		old.Machine, old.forwarder, old.tick, old.registry, old.view = nil, nil, nil, nil, nil
	}
	h.process, h.dark = p, false
	w.processes = append(w.processes, p)
	w.log("start %v at %s", p, h.addr)
	return p
}

// start starts a node.
func (w *world) start(h *host) *process {
	p := w.newProcess(h, 0)
	h.retired, h.listed = false, true
	p.rules, p.registry, p.gossip.list = policy.New(p.id), buckets.NewRegistry(1<<30), w.joinList(h)
	cfg := core.Config{
		Self: roster.Member{
			ID: p.id, Name: h.name, Addr: h.addr, ClientAddr: h.addr, Zone: h.zone, Replicas: w.replicas, Disk: w.disks,
		},
		Seeded: p.seeded(), Partitions: w.partitions, Place: w.place, Registry: p.registry, Policy: p.rules,
		FailoverWait: failoverWait, Seed: w.rand.Uint64(), Log: p.logger(),
		Wall: p.wall, Alarm: p.alarm, Want: p.want, Reset: p.reset,
	}
	if w.disks {
		if h.disk == nil {
			h.disk = &disk{meta: map[string][]byte{}}
		}
		p.disk = h.disk
		w.noteReturn(p)
		p.writer = newWriter(p)
		saved, err := core.ReadSaved(func(name string) []byte { return p.disk.meta[name] }, p.disk.behind)
		if err != nil {
			w.fail("%v cannot read its disk: %v", p, err)
		}
		cfg.Journal, cfg.Saved = p.writer, saved
		for _, addr := range saved.Addrs() {
			p.gossip.known[w.byAddr[addr]] = true
		}
	}
	p.Machine = core.New(cfg)
	p.forwarder, p.tick = p.Forwarder, p.Tick
	if w.disks {
		p.writer.recover()
	}
	if !p.seeded() {
		p.blindTill = w.now + blindFor // It has nobody to ask whether this is a first start.
	}
	p.after(0, func() {})
	p.after(w.between(ms, 10*ms), p.keepLooking)
	return p
}

func (p *process) alarm(at clock.Instant) { p.due.Lower(at) }

func (p *process) logger() *slog.Logger {
	if p.w.trace == nil {
		return slog.New(slog.DiscardHandler)
	}
	return slog.New(slog.NewTextHandler(p, &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return a
		},
	}))
}

// Write puts the process's log in the trace.
func (p *process) Write(line []byte) (int, error) {
	p.w.log("%v %s", p, strings.TrimSpace(string(line)))
	return len(line), nil
}

func (p *process) now() clock.Instant { return p.origin.Add(p.w.now) }

func (p *process) wall() time.Time {
	return time.Unix(epoch, 0).Add(p.w.now + p.host.skew + p.host.jump)
}

// after runs f in the process once d has passed, or later if it is frozen then.
func (p *process) after(d time.Duration, f func()) { p.w.push(p.w.now+d, p, f) }

func (p *process) do(f func()) {
	switch {
	case p.dead:
	case p.frozen():
		p.backlog = append(p.backlog, f)
	default:
		f()
		p.w.observe(p)
		p.arm()
	}
}

// arm queues a tick for the machine's alarm. Timers always run a little late.
func (p *process) arm() {
	due := max(p.due.At(), p.now())
	if p.armed != 0 && p.armed <= due {
		return
	}
	p.armed = due
	p.after(due.Sub(p.now())+p.w.between(5*time.Microsecond, 100*time.Microsecond+p.w.timerSlack), func() {
		if p.armed != due {
			return
		}
		if milli := p.w.now / ms; milli != p.milli {
			p.milli, p.ticks = milli, 0
		}
		if p.ticks++; p.ticks > maxTicksPerMilli {
			p.w.fail("%v spins", p)
		}
		if p.armed = 0; p.due.Take(p.now()) {
			p.tick(p.now())
		}
	})
}

// stop is SIGTERM.
func (p *process) stop() {
	if p.stopping {
		return
	}
	p.w.log("stop %v", p)
	p.stopping = true
	p.after(0, func() {
		caller := shutdown.Caller{Forwarder: p.forwarder, Flush: func() {}, Refuse: func() { p.refusing = true }}
		steps := shutdown.Finish(caller)
		if p.client == nil {
			steps = shutdown.Node(caller, p.Machine)
		}
		p.follow(steps, p.w.now+drainTimeout)
	})
}

// follow takes the steps in turn, waiting for none after the deadline, and then exits.
func (p *process) follow(steps []shutdown.Step, deadline time.Duration) {
	if len(steps) == 0 {
		p.exit()
		return
	}
	done, until := steps[0].Begin(p.now()), min(deadline, p.w.now+cmp.Or(steps[0].Limit, forever))
	var poll func()
	poll = func() {
		if done(p.now()) || p.w.now >= until {
			p.follow(steps[1:], deadline)
		} else {
			p.after(pollEvery, poll)
		}
	}
	poll()
}

func (p *process) exit() {
	p.w.log("exit %v", p)
	p.refusing = true
	p.forwarder.Close(p.now())
	if p.client == nil {
		p.Stop(p.now())
	}
	for _, e := range p.openEnds() {
		e.flush()
		e.hangUp(false)
	}
	if p.writer != nil {
		p.writer.close()
	}
	p.die(false)
}

// kill is kill -9: the kernel resets the process's streams.
func (p *process) kill() {
	p.w.shock("kill %v", p)
	for _, e := range p.openEnds() {
		e.hangUp(true)
	}
	p.die(true)
}

// powerOff ends the process without a word to anyone.
func (p *process) powerOff() {
	p.w.shock("power off %v", p)
	p.host.dark = true
	p.die(true)
}

func (p *process) die(crashed bool) {
	w := p.w
	p.backlog, p.death = nil, death{
		dead: true, diedAt: w.now, crashed: crashed, diskFailed: p.disk != nil && p.disk.failing(w.now), diedInCalm: w.faults == 0,
	}
	w.faults -= p.freezes
	w.after(dnsLinger, func() { p.host.listed = p.host.listed && p.host.process != p })
	w.audit()
}

func (p *process) freeze() {
	p.w.shock("freeze %v", p)
	p.w.faults++
	p.freezes++
}

// thaw runs the backlog in any order, as the scheduler might.
func (p *process) thaw() {
	if p.dead {
		return
	}
	p.w.shock("thaw %v", p)
	p.w.faults--
	p.freezes--
	for _, f := range p.backlog {
		p.after(p.w.between(0, 2*ms), f)
	}
	p.backlog = nil
}

// running returns the live nodes, by host.
func (w *world) running() []*process { return runningOn(w.hosts) }

// everyone returns the live nodes and clients.
func (w *world) everyone() []*process { return slices.Concat(w.running(), w.clients()) }

func runningOn(hosts []*host) (all []*process) {
	for _, h := range hosts {
		if h.running() {
			all = append(all, h.process)
		}
	}
	return all
}

// whole reports whether the running processes are exactly one settled roster, all serving.
func (w *world) whole() bool {
	all := w.running()
	for _, p := range all {
		v, first := p.View(), all[0].View()
		if p.stopping || p.Phase() != membership.Serving || !v.Settled() || len(v.Members) != len(all) ||
			v.Cluster != first.Cluster || v.Number != first.Number {
			return false
		}
	}
	return len(all) > 0
}

// healed reports whether the cluster is whole, and no long limit is in doubt.
func (w *world) healed() bool {
	if !w.whole() {
		return false
	}
	for range awaited(w.running()[0].View()) {
		return false
	}
	return true
}

func (w *world) describe() string {
	var b strings.Builder
	for _, p := range w.running() {
		var why string
		p.Members(func(m *membership.Membership) { why = m.NotReadyReason() })
		fmt.Fprintf(&b, "\n  %v phase %d, %d to fetch, %s: %s", p, p.Phase(), p.Replica.Incomplete(), spell(p.View()), why)
	}
	return b.String()
}
