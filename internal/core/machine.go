// Package core is a whole node as a state machine: membership, the buckets
// that it holds, and the calls that it makes. Frames, streams opening and
// closing, and the time go in; frames and alarms come out. It does no I/O,
// starts no goroutines and reads no clock, so the simulator drives the very
// code that package node does.
package core

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/allowance"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/forward"
	"github.com/rlnode/rlnode/internal/core/membership"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/core/policy"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/replica"
	"github.com/rlnode/rlnode/internal/core/roster"
	"github.com/rlnode/rlnode/internal/core/walltime"
)

// Config is what a Machine needs. Its functions are called under the
// machine's locks: they must neither block nor call the machine.
type Config struct {
	Self         roster.Member
	Seeded       bool // the node was given seeds
	Saved        Saved
	Partitions   int
	Place        roster.Place
	Registry     *buckets.Registry
	Journal      replica.Journal // nil: no data directory
	Policy       *policy.Policy
	FailoverWait time.Duration
	Seed         uint64 // of everything random
	Log          *slog.Logger

	// Wall reads the host's wall clock.
	Wall func() time.Time
	// Alarm asks for a call of Tick at the given instant, or sooner.
	Alarm func(at clock.Instant)
	// Want lists the nodes to keep streams to, by address.
	Want func(peers map[roster.ID]string)
	// Reset drops the stream to a node.
	Reset func(id roster.ID)

	// The rest may be nil.

	// Now is forward.Config.Now.
	Now func() clock.Instant
	// Message is given each Query and Reply from a node, and each Query and
	// Report from a client, under no lock.
	Message func(from protocol.Origin, kind protocol.Control, body []byte)
	// Audit is given each change that a client asks for, and each of its calls that is forbidden.
	Audit func(ops.Event)
	// Refused is given each check of a client that this node refuses as the owner.
	Refused func(op buckets.Op, res buckets.Result, now clock.Instant)
	// Count reports the answers given from leases and remembered refusals.
	Count func(spec *buckets.Spec, key string, allowed, refused, cost int64)
}

// Machine is safe for concurrent use, but calls of Tick must not overlap.
// Locks are taken in the order: the settings', the clients', mu, the forwarder's, the replica's, a stream's.
type Machine struct {
	Links     *protocol.Table
	Forwarder *forward.Forwarder
	Replica   *replica.Replica

	cfg   Config
	loop  *protocol.Conn // to this node itself
	frame []byte         // loop's buffer
	view  atomic.Pointer[roster.View]
	terms atomic.Pointer[allowance.Terms]
	phase atomic.Uint32
	stash stash
	due   clock.Due // of membership's next tick

	settings settings
	clients  clients

	mu      sync.Mutex
	members *membership.Membership
	member  bool
	crowded []crowdedLimit
	inDoubt int           // partitions, as last logged
	skewed  bool          // as last logged
	step    walltime.Step // the last of the trusted time

	horizonStep walltime.Step // the last that horizons have been moved by
}

// New returns a node that knows no one yet. Call Tick to start it.
func New(cfg Config) *Machine {
	m := &Machine{cfg: cfg, Links: protocol.NewTable(cfg.Self.ID)}
	cfg.Registry.CarryOver(cfg.Policy.Defines)
	cfg.Registry.FollowHorizons(cfg.Policy.Horizon)
	m.Replica = replica.New(replica.Config{
		Partitions: cfg.Partitions, Registry: cfg.Registry, Links: m.Links, Journal: cfg.Journal, Alarm: cfg.Alarm, Changed: m.wake,
	})
	m.Forwarder = forward.New(forward.Config{
		Links: m.Links, Local: m.Replica, Registry: cfg.Registry, FailoverWait: cfg.FailoverWait,
		Rand: rand.New(rand.NewPCG(cfg.Seed, 1)), Alarm: cfg.Alarm, Now: cfg.Now, Count: cfg.Count,
	})
	m.members = membership.New(membership.Config{
		Self: cfg.Self, Seeded: cfg.Seeded, Saved: cfg.Saved.membership, Place: cfg.Place, Links: m.Links, Host: host{m},
		Rand: rand.New(rand.NewPCG(cfg.Seed, 2)), Log: cfg.Log, Wall: cfg.Wall, Alarm: m.wake,
	})
	m.loop = m.Links.Open(cfg.Self.ID, nil, protocol.WakeFunc(func() { cfg.Alarm(1) }))
	m.loop.Peer.SetRoute(m.loop)
	return m
}

// wake asks for a tick of membership.
func (m *Machine) wake(at clock.Instant) {
	m.due.Lower(at)
	m.cfg.Alarm(at)
}

// View returns the roster that the node follows, or nil.
func (m *Machine) View() *roster.View { return m.view.Load() }

// Phase returns where the node stood at its last tick.
func (m *Machine) Phase() membership.Phase { return membership.Phase(m.phase.Load()) }

// Tick does what is due, and sets the next alarm.
func (m *Machine) Tick(now clock.Instant) {
	m.mu.Lock()
	due := m.due.Take(now)
	if due {
		m.members.Tick(now)
		m.applyPhase(now)
		m.applyCalendar()
		m.Replica.DropEarlier(func() bool { return m.members.DropPast(now) })
	}
	m.cfg.Alarm(m.due.At())
	member := m.member
	m.mu.Unlock()
	m.flushPushes()
	if due {
		m.tendSettings(member, now)
		m.tendClients(now)
	}
	m.replay(now)
	m.Replica.Tick(now)
	m.Forwarder.Tick(now)
	for _, round := range m.Replica.TakeHorizons() {
		m.extendHorizons(round, now)
	}
	if frame := m.loop.Take(m.frame); frame != nil {
		m.frame = frame
		if err := m.Receive(m.loop, frame, now); err != nil {
			m.cfg.Log.Error("cannot read a message from this node itself", "error", err)
		}
	}
}

func (m *Machine) applyPhase(now clock.Instant) {
	phase := m.members.Phase()
	m.Replica.ServeUntil(m.members.Lease())
	m.Forwarder.AllowUntil(m.members.Lease())
	m.Forwarder.SetDown(phase.Down(), now)
	if was := membership.Phase(m.phase.Swap(uint32(phase))); phase != was && phase == membership.Stopped {
		m.warnOfLoss()
	}
}

// warnOfLoss says so if the node stops with the last copy of something.
func (m *Machine) warnOfLoss() {
	if keys := m.cfg.Registry.Usage().Keys; keys > 0 && m.cfg.Journal == nil && m.cfg.Self.Addr != "" {
		m.cfg.Log.Warn("no member stays to take over, and there is no data directory: what has been spent is lost with the last node; "+
			"overlap old and new nodes, or use --data-dir", "keys", keys)
	}
}

// maxSkew is how far the host's clock may be from the trusted time before that is logged.
const maxSkew = time.Second

func (m *Machine) applyCalendar() {
	calendar := m.members.Calendar()
	reading := calendar.Reading()
	var step walltime.Step
	if m.member { // The time of a node that is no member may be its own clock's alone.
		step = reading.Step
	}
	if step != m.horizonStep { // Horizons move first, or a check in between would take them for passed.
		m.horizonStep = step
		m.cfg.Policy.StepHorizons(step)
	}
	if m.cfg.Registry.SetCalendar(reading); reading.Step != m.step {
		m.step = reading.Step
		m.Replica.Redate()
	}
	skewed := calendar.Skew().Abs() > maxSkew
	if skewed && !m.skewed {
		m.cfg.Log.Warn("this host's wall clock has jumped, or differs from the cluster's: not following it", "ahead", calendar.Skew())
	}
	m.skewed = skewed
}

// Stop ends the node's deciding, after its last Tick.
func (m *Machine) Stop(now clock.Instant) {
	m.Replica.Stop()
	m.saveSettings()
	m.flushPushes()
	m.Members(func(ms *membership.Membership) { ms.Stop(m.Forwarder.Reported(), now) })
}

// Members runs f on the node's membership, under its lock.
func (m *Machine) Members(f func(*membership.Membership)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f(m.members)
}

// Open takes a stream to a node or a client into use. who is a client's
// caller, and nil for a node. s is told when the stream has a frame to Take.
func (m *Machine) Open(id roster.ID, who *ops.Caller, s protocol.Sender, now clock.Instant) (*protocol.Conn, error) {
	if id == m.cfg.Self.ID || id == 0 {
		return nil, errors.New("the other end has this node's ID, or none")
	}
	if protocol.IsClient(id) {
		return m.openClient(id, who, s, now)
	}
	m.settings.mu.Lock()
	defer m.settings.mu.Unlock()
	m.mu.Lock()
	c := m.Links.Open(id, nil, s)
	m.members.Opened(c, now)
	m.mu.Unlock()
	m.startPull(id, c, now)
	return c, nil
}

// Close says that a stream has ended.
func (m *Machine) Close(c *protocol.Conn, now clock.Instant) {
	if protocol.IsClient(c.Peer.ID) {
		m.closeClient(c)
		return
	}
	m.Members(func(ms *membership.Membership) { ms.Closed(c, m.Links.Close(c), now) })
	m.settings.mu.Lock()
	m.settings.endPulls(func(p *pull) bool { return p.stream == c })
	m.settings.mu.Unlock()
	m.closeRelay(c)
}

// host is the machine as its membership sees it. Its methods run under mu.
type host struct{ *Machine }

func (m host) Install(v *roster.View, member bool, now clock.Instant) {
	old := m.View()
	m.Links.SetStamp(protocol.Stamp{Cluster: v.Cluster, Number: v.Number})
	if m.members.Lease() == 0 {
		m.Replica.ServeUntil(0)
	}
	terms, usable := m.compileTerms(v, now)
	m.terms.Store(terms)
	m.Forwarder.SetTerms(terms, now)
	m.Replica.Install(replica.Placement{
		View: v, Member: member, Doubts: m.doubts(v), Terms: terms, Unusable: !usable, Foreign: m.members.Foreign,
	}, now)
	m.view.Store(v) // only now may frames of this roster be read
	m.applyPhase(now)
	continues := old != nil && v.Follows(old.Roster)
	m.Forwarder.SetView(v, continues, now)
	m.pushView(old, v)
	if !continues || !m.member {
		old = nil
	}
	if m.member = member; member {
		m.reportDoubt(old, v)
	}
}

func (m host) Abandon(next roster.Identity, now clock.Instant) {
	m.Forwarder.SetTerms(nil, now)
	m.Replica.Abandon(next, now)
	m.Links.Discard()
	m.Forwarder.Forget(now)
}

func (m host) Copies() membership.Copies {
	return membership.Copies{Complete: m.Replica.Complete(), Restoring: m.Replica.Restoring(), DiskFailing: m.Replica.DiskFailing()}
}

func (m host) Digests() membership.Digests {
	return membership.Digests{File: m.cfg.Policy.FileDigest(), Settings: m.cfg.Policy.SettingsDigest()}
}

func (m host) Rerouted(id roster.ID, lost bool, now clock.Instant) {
	if m.Links.Find(id).Route() == nil {
		m.Replica.DropWaiters(id)
	} else {
		m.Replica.RetrySnapshots(id, now)
	}
	if m.Forwarder.Rerouted(id, lost, now); lost {
		m.pushSevered(m.cfg.Self.ID, id)
	}
}

func (m host) Severed(from, to roster.ID, now clock.Instant) {
	m.Forwarder.Severed(from, to, now)
	m.pushSevered(from, to)
}

func (m host) Want(peers map[roster.ID]string) { m.cfg.Want(peers) }
func (m host) Reset(id roster.ID)              { m.cfg.Reset(id) }
