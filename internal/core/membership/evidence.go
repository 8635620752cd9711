package membership

import (
	"fmt"
	"slices"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/roster"
)

// This file judges when a missing member is gone for good, which lets the rest
// end a doubt, or carry on with no quorum. Silence, a closed stream and a
// refused connection never suffice: a split, a sidecar or a firewall causes
// each of them while the member runs on.

// droppedAfter is how long a doubt waits before it believes the fleet's name.
// A name that lies for less than this costs nothing.
const droppedAfter = 45 * time.Second

// lookupLag outlasts a lookup that was under way during a freeze, the pause after it, and the next one.
const lookupLag = 5 * time.Second

// inTouch yields this node and every other that it hears from, with what they
// have said of themselves. Members of other clusters say only their address.
func (m *Membership) inTouch(yield func(*roster.Member) bool) {
	if !yield(&m.Self) {
		return
	}
	for _, p := range m.peers {
		node := &p.status.Self
		switch {
		case !m.fresh(p):
			continue
		case !p.status.Member:
		case p.entry != nil && !m.estranged(p):
			node = p.entry
		default:
			node = &roster.Member{ID: p.ID, Incarnation: p.status.Incarnation, Addr: m.sighted.Peers[p.ID]}
		}
		if !yield(node) {
			return
		}
	}
}

// describe returns what this node knows of a member that it is about to give up on.
func (m *Membership) describe(e *roster.Member) roster.Missing {
	missing := roster.Missing{
		Identity: e.Identity(), Name: e.Name, Addr: e.Addr, Size: m.view.Live(),
		Disk: e.Disk, Sound: e.Disk && e.DiskHealth == roster.DiskSound || m.caughtUp(e), Listed: e.Listed,
	}
	if p := m.byID[e.ID]; p != nil {
		missing.Listed, missing.Closed = e.Listed || p.wasListed, p.closed
	}
	return missing
}

// goneForGood reports whether nothing of the member e will come back.
// madeUp says that newcomers have made up for the missing, and trustName that
// the fleet's name has had its time to correct itself.
//
// A member that had a disk may restart with it, anywhere and at any time, and
// resume its seat with its votes and its copies. Only a node that has its name
// and not its disk, or an operator, rules that out.
func (m *Membership) goneForGood(e *roster.Missing, madeUp, trustName bool) bool {
	// A process that has yet to learn of its eviction does not say what it brings.
	// One that has been admitted again has said so, and brings nothing if it came from another lineage.
	if p := m.byID[e.ID]; p != nil && m.fresh(p) && p.status.Member && (p.status.Cluster == m.view.Cluster || m.trails(&p.status)) &&
		(p.entry == nil || p.entry.Incarnation == e.Incarnation) {
		return m.isForgotten(e.ID)
	}
	superseded, replaced := false, !e.Disk
	for node := range m.inTouch {
		if node.Brings(e.Identity) != 0 {
			return false
		}
		if !m.mayBeSuccessor(node.ID) {
			continue
		}
		superseded = superseded || node.Addr == e.Addr && e.Addr != ""
		replaced = replaced || node.Name == e.Name
	}
	dropped := trustName && e.Listed && m.sighted.Fleet && !slices.Contains(m.sighted.Seeds, e.Addr) && (e.Closed || madeUp)
	return m.isForgotten(e.ID) || replaced && (superseded || dropped)
}

// mayBeSuccessor reports whether a node in touch is running now, and stays. A
// status alone does not show that: one that was delayed, or read after a freeze,
// may be from the process that had an address or a name before the missing member.
func (m *Membership) mayBeSuccessor(id roster.ID) bool {
	p := m.byID[id]
	return id == m.Self.ID || !p.status.Leaving && m.lastTick.Sub(p.echo.at) < m.cutAfter()
}

// justThawed reports whether the lookups and statuses that this node has may date from before a freeze.
func (m *Membership) justThawed() bool { return m.awake-m.thawed < lookupLag }

// onlySurvivors reports whether the seats that pass has are all that is left of
// the roster: every other member is gone for good and, unless an operator has
// said so of each, every address of the join list is in touch. The second
// condition finds the members that the missing ones admitted behind a split.
func (m *Membership) onlySurvivors(has func(*seat) bool) bool {
	if !m.allGoneBut(has) {
		return false
	}
	forgotten := true
	for s := range m.liveSeats {
		forgotten = forgotten && (has(s) || m.isForgotten(s.entry.ID))
	}
	for _, p := range m.peers {
		// A node with a later roster, or in a cluster that works, is to be followed instead,
		// however small that cluster is: it may be what has become of this one.
		if s := &p.status; m.fresh(p) && (s.Cluster == m.view.Cluster && s.Number > m.view.Number ||
			s.Cluster != m.view.Cluster && s.Healthy && !m.trails(s)) {
			return false
		}
	}
	return forgotten || m.noneOverlooked() && m.survivalConfirmed()
}

// noneOverlooked reports whether the join list shows that every member is in touch which the missing ones may have admitted.
func (m *Membership) noneOverlooked() bool {
	current := !m.Self.Listed || !m.justThawed()
	return (!m.Seeded || m.sighted.Seeds != nil) && len(m.absentSeeds()) == 0 && current && !m.nameHidesDisks()
}

// nameHidesDisks reports whether the join list is a fleet's name and the fleet has disks. A member
// that was admitted behind a split may then be down, unlisted, and about to restart with its keys.
func (m *Membership) nameHidesDisks() bool {
	for node := range m.inTouch {
		if node.Disk && m.Self.Listed {
			return true
		}
	}
	return slices.ContainsFunc(m.view.Members, func(e roster.Member) bool { return e.Disk && (e.Listed || m.Self.Listed) })
}

// judgeSurvival notes since when the evidence has said that only survivors are left.
func (m *Membership) judgeSurvival(now clock.Instant) {
	if m.view == nil || m.quorum(m.present) || !m.allGoneBut(m.present) || !m.noneOverlooked() {
		m.survivedAt = 0
	} else if m.survivedAt == 0 {
		m.survivedAt = now
	}
}

// survivalConfirmed reports whether every node in touch has spoken since the evidence was complete.
// An earlier status, such as one from before a freeze, may come from a node that a missing
// member then admitted and left its keys to.
func (m *Membership) survivalConfirmed() bool {
	return m.survivedAt != 0 && !slices.ContainsFunc(m.peers, func(p *peer) bool { return m.fresh(p) && p.echo.at < m.survivedAt })
}

// allGoneBut reports whether every member is gone for good whose seat does not pass has.
func (m *Membership) allGoneBut(has func(*seat) bool) bool {
	count := 0
	for range m.inTouch {
		count++
	}
	for s := range m.liveSeats {
		if has(s) {
			continue
		}
		if missing := m.describe(s.entry); m.present(s) || !m.goneForGood(&missing, 2*count > m.view.Live(), true) {
			return false
		}
	}
	return true
}

// absentSeeds returns the addresses of the join list at which no node is in
// touch, but for those of members that an operator has forgotten.
func (m *Membership) absentSeeds() []string {
	absent := slices.Clone(m.sighted.Seeds)
	for node := range m.inTouch {
		absent = slices.DeleteFunc(absent, func(addr string) bool { return addr == node.Addr })
	}
	for s := range m.liveSeats {
		absent = slices.DeleteFunc(absent, func(addr string) bool { return addr == s.entry.Addr && m.isForgotten(s.entry.ID) })
	}
	return absent
}

// Forget takes an operator's word that the named node is gone for good, with its
// disk. It works on any node, also one that is waiting to start.
func (m *Membership) Forget(name string, now clock.Instant) error {
	var ids []roster.ID
	answers := name == m.Self.Name
	for id, awaited := range m.awaited {
		if awaited == name && m.Reachable(id) {
			answers = true
		} else if awaited == name && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	switch {
	case ids == nil && answers:
		return fmt.Errorf("member %q still answers; stop it instead", name)
	case ids == nil:
		return fmt.Errorf("no member is named %q", name)
	}
	m.Log.Warn("an operator has declared a member gone for good", "member", name)
	m.forgotten = append(slices.DeleteFunc(m.forgotten, func(id roster.ID) bool { return slices.Contains(ids, id) }), ids...)
	m.Alarm(now)
	return nil
}

// awaited yields every process that the node would wait for if it were absent, or lists as dead.
func (m *Membership) awaited(yield func(roster.ID, string) bool) {
	for s := range m.liveSeats {
		if !yield(s.entry.ID, s.entry.Name) {
			return
		}
	}
	if m.view != nil {
		for _, e := range slices.Concat(m.view.Missing, m.view.Witnesses) {
			if !yield(e.ID, e.Name) {
				return
			}
		}
		for _, e := range m.view.Casualties.Dead {
			if !yield(e.ID, e.Name) {
				return
			}
		}
	}
	for _, e := range m.memory.released {
		if !yield(e.id, e.name) {
			return
		}
	}
}

// isForgotten reports whether an operator has told this node, or one in touch, that id is gone.
func (m *Membership) isForgotten(id roster.ID) bool {
	return slices.Contains(m.forgotten, id) ||
		slices.ContainsFunc(m.peers, func(p *peer) bool { return slices.Contains(p.status.Forgotten, id) && m.fresh(p) })
}

// pruneForgotten drops an operator's word once it has been acted on, or has
// proved wrong. It must not be held against a member at its next silence.
func (m *Membership) pruneForgotten() {
	m.forgotten = slices.DeleteFunc(m.forgotten, func(id roster.ID) bool {
		for awaited := range m.awaited {
			if awaited == id {
				return m.Reachable(id)
			}
		}
		return true
	})
}
