// Package membership decides who is in the cluster, and who may decide.
//
// Every node sends every other its status several times a second. From those
// statuses it works out routes (peers.go), whether it has a quorum (quorum.go),
// how long it may go on deciding (lease.go) and, if it leads, the next roster
// (lead.go), which a quorum of the current one must accept (vote.go).
//
// The package does no I/O, starts no goroutines and reads no clock. The caller
// serialises its use.
package membership

import (
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
	"github.com/rlnode/rlnode/internal/core/walltime"
)

// Host is the rest of the node.
type Host interface {
	// Install moves the node to a roster, in which it is a member or not.
	Install(v *roster.View, member bool, now clock.Instant)
	// Abandon ends the node's tenure, before an Install that evicts it or takes
	// it to another cluster. Its copies become recovered state, and next names
	// the tenure that follows.
	Abandon(next roster.Identity, now clock.Instant)
	// Copies describes the node's buckets and disk.
	Copies() Copies
	// Allowances describes the node's part in allowances.
	Allowances(now clock.Instant) AllowanceStatus
	// Save starts writing what the node must remember across a restart, and
	// returns a ticket for Saved.
	Save(state []byte) (ticket uint64)
	// Saved reports whether that state is on disk. With no disk it always is.
	Saved(ticket uint64) bool
	// Digests summarises the limits file and the run-time settings.
	Digests() Digests
	// Rerouted says that a peer's route changed; lost, that what was in flight
	// on the old one may not have arrived.
	Rerouted(id roster.ID, lost bool, now clock.Instant)
	// Severed says that a member has stopped using its stream to another, or to
	// this node, so that what was in flight on it may not have arrived.
	Severed(from, to roster.ID, now clock.Instant)
	// Want lists the peers to keep streams to, by address.
	Want(peers map[roster.ID]string)
	// Reset drops a stream that has gone silent.
	Reset(id roster.ID)
}

// Copies is what the leader needs to know of a node's buckets.
type Copies struct {
	// Complete says that the node has every copy that its roster gives it, and
	// that they are on its disk if the roster counts on that.
	Complete bool
	// Restoring says that it has recovered state still to hand in.
	Restoring   bool
	DiskFailing bool
}

// Config is what a Membership needs.
type Config struct {
	Self   roster.Member
	Seeded bool   // the node was given a join list
	Saved  *Saved // what an earlier process left on disk, or nil
	Place  roster.Place
	Links  *protocol.Table
	Host   Host
	Rand   *rand.Rand
	Log    *slog.Logger
	// Wall reads the host's wall clock, which is not trusted; see package walltime.
	Wall func() time.Time
	// Alarm asks for a call of Tick at the given instant, or sooner.
	Alarm func(at clock.Instant)
}

// Phase is where a node stands. It is derived afresh at every tick, by
// currentPhase; only Stopped and Left are final. docs/architecture.md has the
// table of what each phase may do, and what ends it.
type Phase uint8

// The phases.
const (
	Waiting  Phase = iota // in touch with no cluster that has a quorum, or in one that awaits an upgrade
	Seeking               // not a member, but in touch with a cluster that can admit it
	Joining               // a member, still fetching copies or handing in recovered state
	Serving               // an active member
	Minority              // a member that is cut off from a quorum: decides nothing
	Draining              // asked to leave, and still needed
	Left                  // no longer needed; it can still forward requests
	Stopped               // asked to leave, with nobody to hand over to: decides nothing
)

// Down reports whether a node in this phase can get no decision from anyone.
func (p Phase) Down() bool { return p == Waiting || p == Minority || p == Stopped }

// Membership is one node's part in agreeing on the roster.
type Membership struct {
	Config

	// awake is the time that this process has been seen running. Failure
	// detection uses it, so that a process that was frozen does not blame its
	// peers. The lease must not: it runs out during a freeze too.
	awake    time.Duration
	lastTick clock.Instant
	calendar walltime.Calendar

	view   *roster.View
	member bool          // view lists this tenure as live
	since  time.Duration // when view was installed
	seats  []seat        // one for each of view's members
	mySeat *seat         // the one that this node votes for, or nil
	// doubtSince dates view's doubts by their Number, never too early.
	doubtSince map[uint64]clock.Instant

	peers   []*peer // by ID
	byID    map[roster.ID]*peer
	wanted  bool // Host.Want is up to date
	sighted Sighting

	healthy     bool
	routesLost  uint64
	lastHealthy time.Duration // when it last could change the roster
	lastAlone   time.Duration // when it last could not
	thawed      time.Duration // when it last woke from a freeze
	survivedAt  clock.Instant // see judgeSurvival; 0 while the evidence is incomplete
	served      bool          // it has been Serving in this tenure
	leaving     bool
	removedAt   uint64        // the roster that let this node go
	unneeded    time.Duration // when every member was seen to have that roster
	phase       Phase

	lease     clock.Instant // it may decide until then
	forgotten []roster.ID   // by an operator, on this node
	memory    memory
	told      told
	askedFor  time.Duration // when a roster was last asked for
	founding  founding
	vote      vote
	counts    Counts
}

// Counts is how often the node has taken part in an event that may have cost
// the cluster some of its knowledge.
type Counts struct {
	// Founded counts the clusters that it founded or entered in their first moments.
	Founded int64
	// Branched counts the times that it carried on with no quorum.
	Branched int64
	// Merged counts the times that it left a cluster for another of the same name.
	Merged int64
}

// Sighting is what gossip and DNS last said.
type Sighting struct {
	Peers map[roster.ID]string // addresses
	// SeedsAnswered says that nodes answered at most addresses of the join list,
	// and SeedTrouble otherwise tells an operator what was found there.
	SeedsAnswered bool
	SeedTrouble   string
	// Seeds is the addresses of the join list. It is nil while a name in it does not resolve.
	Seeds []string
	// Fleet says that the join list is a name for the whole fleet, which lists
	// this node, so that a node which it has dropped is probably dead.
	Fleet bool
}

const (
	tickEvery = 50 * time.Millisecond
	// A longer gap between ticks means that this process was not running.
	maxTickGap = 200 * time.Millisecond
)

// started is awake at first. It is far from 0, which stands for never.
const started = time.Hour

// New returns the membership of a node that knows no one yet.
func New(cfg Config) *Membership {
	m := &Membership{Config: cfg, byID: map[roster.ID]*peer{}, awake: started}
	m.recall()
	return m
}

// View returns the roster that the node follows, or nil.
func (m *Membership) View() *roster.View { return m.view }

// Phase returns where the node stands.
func (m *Membership) Phase() Phase { return m.phase }

// Counts returns the node's counts of events since its start.
func (m *Membership) Counts() Counts { return m.counts }

// Calendar returns the wall time that the node trusts.
func (m *Membership) Calendar() *walltime.Calendar { return &m.calendar }

// DoubtSince returns when the doubts of the given Number arose, or a little later.
func (m *Membership) DoubtSince(number uint64) clock.Instant { return m.doubtSince[number] }

// Leave starts handing the node's partitions over.
func (m *Membership) Leave(now clock.Instant) {
	m.leaving = true
	m.Alarm(now)
}

// Sight takes in what gossip and DNS say.
func (m *Membership) Sight(s Sighting, now clock.Instant) {
	if !slices.Equal(s.Seeds, m.sighted.Seeds) { // A node that the list has dropped may have left its keys to another.
		m.survivedAt = 0
	}
	m.sighted, m.wanted = s, false
	m.Self.Listed = m.Self.Listed || s.Fleet // It may die before a leader has noted that.
	ids := make([]roster.ID, 0, len(s.Peers))
	for id := range s.Peers {
		ids = append(ids, id)
	}
	slices.Sort(ids)
	for _, id := range ids {
		if id != m.Self.ID && !protocol.IsClient(id) {
			m.peer(id)
		}
	}
	m.Alarm(now)
}

// Tick does whatever the node's knowledge now calls for.
func (m *Membership) Tick(now clock.Instant) {
	if m.lastTick != 0 {
		gap := max(now.Sub(m.lastTick), 0)
		if m.awake += min(gap, maxTickGap); gap >= evictSilentAfter {
			m.thawed = m.awake
		}
	}
	m.lastTick = now
	m.Alarm(now.Add(tickEvery))

	m.resume(now)
	m.judgePeers(now)
	m.measureRoundTrip()
	m.compareClocks(now)
	m.judgeSeats()
	m.shareReleased(now)
	m.judgeSurvival(now)
	m.judgeHealth()
	if m.phase != Stopped {
		m.considerStopping()
	}
	if m.phase != Stopped {
		m.seekRoster()
		m.considerFounding(now)
		m.sendVote(now)
		m.lead(now)
	}
	m.renewLease(now)
	if phase := m.currentPhase(); phase != m.phase {
		m.phase = phase
		m.logPhase()
	}
	m.tell(now)
	m.prune()
}

// compareClocks checks this node's wall clock against those of the nodes in touch.
func (m *Membership) compareClocks(now clock.Instant) {
	var room [16]walltime.Report
	reports := room[:0]
	for _, p := range m.peers {
		if m.fresh(p) {
			reports = append(reports, p.clock)
		}
	}
	if !m.healthy {
		m.calendar.Abstain()
	}
	m.calendar.Update(now, m.Wall(), reports, m.member)
}

// considerStopping stops a leaver that has nobody to hand over to. It keeps its
// copies and its seat, on disk if it has one, for the cluster's next start.
func (m *Membership) considerStopping() {
	if !m.leaving || !m.member {
		return
	}
	heir := false
	for p := range m.otherMembers {
		// A member that is only briefly out of reach may still become the heir.
		heir = heir || !p.status.Leaving && (p.reachable() || !p.gone)
	}
	if !heir || !m.healthy {
		m.phase = Stopped
	}
}

func (m *Membership) currentPhase() Phase {
	switch {
	case m.phase == Stopped:
		return Stopped
	case m.leaving && !m.member && !m.awaitedBack() && m.released():
		return Left
	case m.leaving:
		return Draining
	case !m.member && !m.clusterWorks(), m.view.Closed && m.healthy && m.awaitsUpgrade():
		return Waiting
	case !m.member:
		return Seeking
	case !m.healthy:
		return Minority
	}
	// A node does not invite calls while doubts that are about to end would fail them.
	m.served = m.served || !m.view.Closed && m.mySeat.entry.State != roster.Joining && m.lease > m.lastTick &&
		!m.Host.Copies().Restoring && !m.view.Resolving()
	if !m.served {
		return Joining
	}
	return Serving
}

// awaitedBack reports whether a cluster that works has evicted this node, and is in doubt
// for want of its copies. Even a leaver then joins again, to hand them in.
func (m *Membership) awaitedBack() bool {
	return !m.member && m.clusterWorks() &&
		slices.ContainsFunc(m.view.Missing, func(e roster.Missing) bool { return !e.Gone && !e.Seen && m.Self.Brings(e.Identity) != 0 })
}

const (
	// A leaver lingers until what was sent its way under earlier rosters has
	// passed: lingerLeast and two round trips after every member has moved on, lingerMost at most.
	lingerLeast = 100 * time.Millisecond
	lingerMost  = 2 * time.Second
)

func (m *Membership) released() bool {
	if m.removedAt == 0 || m.phase == Left {
		return true
	}
	if m.unneeded == 0 {
		for p := range m.otherMembers {
			if p.reachable() && p.status.Number < m.removedAt && m.awake-m.since < lingerMost {
				return false
			}
		}
		m.unneeded = m.awake
	}
	return m.awake-m.unneeded >= m.outlasting(lingerLeast, 2)
}

func (m *Membership) logPhase() {
	switch m.phase {
	case Minority:
		m.Log.Warn("answering unavailable", "reason", m.NotReadyReason())
	case Serving:
		m.Log.Info("serving", "members", m.view.Live())
	case Left:
		m.Log.Info("handed over")
	case Waiting, Seeking, Joining, Draining, Stopped:
	}
}
