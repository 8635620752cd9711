package membership

import (
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/roster"
)

const (
	// foundAfter lets nodes that start together meet before one founds.
	foundAfter = 200 * time.Millisecond
	// meetTimeout is how long a peer that gossip no longer lists, and that said
	// nothing of a cluster, may stay unheard before founding goes ahead without it.
	meetTimeout = 3 * time.Second
	// conflictAfter is how long a live member must keep this node's name
	// before that counts as a mistake and not as a restart.
	conflictAfter = 5 * time.Second
)

type founding struct {
	since    time.Duration // from when nothing has stood in the way
	conflict time.Duration // from when another has had this node's name
}

// seedsAnswered reports whether most of the join list is running and in touch.
// Two groups that cannot reach each other cannot both be most of one list.
func (m *Membership) seedsAnswered() bool {
	return !m.Seeded || m.sighted.SeedsAnswered || m.restForgotten()
}

// considerFounding founds a cluster of one if there is none, and this node
// has the lowest name of those that may. The others then join as usual.
//
// A new cluster gives every key a fresh budget. So a node that has ever had a
// roster never founds one, and neither does a node that has heard of a roster.
func (m *Membership) considerFounding(now clock.Instant) {
	if m.view != nil || m.leaving || !m.mayFound() {
		m.founding.since = 0
		return
	}
	if m.founding.since == 0 {
		m.founding.since = m.awake
	}
	if (m.Seeded || len(m.peers) > 0) && m.awake-m.founding.since < foundAfter {
		return
	}
	self := m.Self
	self.State = roster.Active
	upgrading := m.memory.released != nil || m.Host.Copies().Restoring
	r := &roster.Roster{Cluster: m.Rand.Uint64() | 1, Number: 1, Closed: len(m.peers) > 0 || upgrading, Members: []roster.Member{self}}
	if m.Seeded && !upgrading {
		m.Log.Warn("founding a new cluster: no node in touch has saved state, so every key starts with its full budget")
	}
	m.install(&datedRoster{Roster: r}, true, now)
}

func (m *Membership) mayFound() bool {
	// Others may have founded a cluster while this node was frozen.
	if !m.seedsAnswered() || m.justThawed() && (m.Seeded || len(m.peers) > 0) {
		return false
	}
	for _, p := range m.peers {
		s := &p.status
		switch _, sighted := m.sighted.Peers[p.ID]; {
		case s.Cluster != 0:
			return false
		case !m.fresh(p):
			// A node that only gossip can reach may be a member, or of another version.
			if sighted || p.route != nil || !p.refused && !s.Leaving && m.awake-p.lastOK < meetTimeout {
				return false
			}
		case s.Leaving:
		case s.SeedsAnswered && (s.Self.Name < m.Self.Name || s.Self.Name == m.Self.Name && p.ID < m.Self.ID):
			return false
		}
	}
	return true
}

// NameTaken reports whether a live member has kept this node's name for so
// long that this node will not get in.
func (m *Membership) NameTaken() bool {
	var e *roster.Member
	if m.view != nil {
		e = m.view.Named(m.Self.Name)
	}
	if e == nil || e.ID == m.Self.ID || e.State != roster.Active || !m.Reachable(e.ID) {
		m.founding.conflict = 0
		return false
	}
	if m.founding.conflict == 0 {
		m.founding.conflict = m.awake
	}
	return m.awake-m.founding.conflict >= conflictAfter
}
