package membership

import (
	"slices"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/roster"
)

const (
	// joinerTimeout bounds how long a new cluster stays closed, or a doubt stays
	// written off, for a node that is in touch but cannot be admitted.
	joinerTimeout = 5 * time.Second
	// lostFor outlasts the refill of every limit that a Lost doubt binds, with
	// the longest lease and some clock skew.
	lostFor = 75 * time.Second
	// deadListedFor is how long a roster lists a member that has died and is not replaced.
	deadListedFor = 24 * time.Hour
	// rivalDelay lets another cluster with no quorum carry on first, so that this
	// one follows it instead of branching beside it.
	rivalDelay = time.Second
	// spreadTimeout outlasts a member's silence and the repair of the settings that
	// it has missed. It lets a leaver go if digests never agree, as when a set is full.
	spreadTimeout = 5 * time.Second
)

// lead puts the next roster to the vote, if this node leads and one is due.
func (m *Membership) lead(now clock.Instant) {
	if m.view == nil || m.awake < m.vote.retryAt || !m.leads() {
		return
	}
	// Whoever reopens a cluster dates all its saved state, so it first hears the clocks of those that start with it.
	if !m.member && len(m.view.Members) > 1 && m.awake-started < foundAfter {
		return
	}
	may, quorum := m.mayDecide(m.present)
	if !may || !quorum && m.awake-m.lastAlone < m.branchDelay() {
		return
	}
	// A value that this node has accepted may have been chosen, and installed
	// somewhere: it has to be seen through even if nothing else is due.
	if m.vote.accepted != nil || m.nextRoster(now) != nil {
		m.propose(now)
	}
}

// branchDelay is how long the conditions for carrying on with no quorum must
// hold first. Nodes with no seat have no vote to order them, so they wait as
// founders do, until each has heard of the others.
func (m *Membership) branchDelay() time.Duration {
	for _, p := range m.peers {
		if m.fresh(p) && p.status.Cluster != 0 && p.status.Cluster < m.view.Cluster {
			return rivalDelay
		}
	}
	if m.mySeat == nil {
		return foundAfter
	}
	return 0
}

// nextRoster returns the roster that is due, or nil. It lacks the doubts that
// its evictions cause, which take longer to work out; see withDoubts.
//
// Evictions and failing disks cannot wait for anyone. Every other step waits
// until each member has the current roster and its copies, so no member skips a
// step of a join, a leave or a doubt.
func (m *Membership) nextRoster(now clock.Instant) *roster.Roster {
	// A quorum may have promised, and some of it be out of reach by now. The rest
	// must not take that for being the only survivors.
	if may, _ := m.mayDecide(m.present); !may {
		return nil
	}
	if next := m.evict(); next != nil || !m.member {
		return next
	}
	if next := m.markFailingDisks(); next != nil || !m.everyoneReady() {
		return next
	}
	next := m.view.Next()
	if next.Peak = len(m.view.Members); !m.advance(next, now) {
		return nil
	}
	return next
}

// evict returns a roster without the members that are lost, or nil.
func (m *Membership) evict() *roster.Roster {
	_, quorum := m.mayDecide(m.present)
	var ids []roster.ID
	for s := range m.liveSeats {
		switch {
		case m.held(s):
		case !quorum || m.lost(s):
			ids = append(ids, s.entry.ID)
		default:
			// Members that fail together are evicted together. Each of them then
			// has a complete copy, and any one that returns ends the doubt.
			return nil
		}
	}
	if ids == nil {
		return nil
	}
	next := m.view.Next()
	next.Fail(ids)
	// If the members that remain could not have chosen this roster alone, the
	// nodes that replace the dead come in with it, or a second failure would stop
	// them all. But an owner that decides in place of missing holders must keep
	// its partitions, which it alone knows, until the roster has settled.
	if next.Live() == 0 || !m.quorum(m.held) && m.view.Orphans == 0 {
		m.admitAtOnce(next)
	}
	if next.Live() == 0 {
		return nil
	}
	return next
}

// admitAtOnce adds every node in touch that waits under the current roster.
func (m *Membership) admitAtOnce(next *roster.Roster) {
	if !m.member && admissible(next, &m.Self) {
		next.Admit(m.Self)
	}
	for _, p := range m.peers {
		if s := &p.status; m.fresh(p) && !s.Member && !s.Leaving && m.atView(s) && admissible(next, &s.Self) {
			next.Admit(s.Self)
		}
	}
}

// admissible reports whether r has room for node, and no live member that has
// its name, its ID or, as its earlier self, its disk.
func admissible(r *roster.Roster, node *roster.Member) bool {
	live := func(id roster.ID) bool {
		e := r.Find(id)
		return e != nil && e.State != roster.Failed
	}
	return r.Live() < roster.MaxMembers && r.Named(node.Name) == nil && !live(node.ID) &&
		!slices.ContainsFunc(node.Past, func(past roster.Past) bool { return live(past.ID) })
}

// withDoubts completes a roster from nextRoster.
func (m *Membership) withDoubts(next *roster.Roster) *roster.Roster {
	// In a run of faults, this may be the last roster that its members see.
	m.noteListed(next)
	m.noteCaughtUp(next)
	if !next.Settled() || !m.view.Settled() {
		next.EndAllowances(m.view.Roster, m.reported)
	}
	_, quorum := m.mayDecide(m.present)
	describe := func(e *roster.Member) roster.Missing {
		missing := m.describe(e)
		// With no quorum, whoever is not present has just been found gone for good.
		missing.Gone = !quorum && !m.present(m.seatOf(e))
		return missing
	}
	if !next.Settled() { // Otherwise whoever it lacks has handed over, or was no complete holder.
		next.RecordDoubts(m.view, describe)
	}
	next.RecordWitnesses(m.view, describe)
	return next
}

// statusOf returns what a live member last said.
func (m *Membership) statusOf(e *roster.Member) *status {
	if e.ID == m.Self.ID {
		return &m.told.status
	}
	return &m.byID[e.ID].status
}

func (m *Membership) atView(s *status) bool {
	return s.Cluster == m.view.Cluster && s.Number == m.view.Number
}

// markFailingDisks returns a roster that leaves the disks that have begun to
// fail out of durable writes, or nil.
func (m *Membership) markFailingDisks() (next *roster.Roster) {
	for i := range m.view.Members {
		if e := &m.view.Members[i]; e.State != roster.Failed && e.Writable() && m.statusOf(e).DiskFailing {
			if next == nil {
				next = m.view.Next()
			}
			next.Members[i].DiskHealth = roster.DiskFailing
		}
	}
	return next
}

// everyoneReady reports whether every member has the roster and all its copies.
func (m *Membership) everyoneReady() bool {
	for s := range m.liveSeats {
		if status := m.statusOf(s.entry); !m.held(s) || !status.Member || !status.Ready || !m.atView(status) {
			return false
		}
	}
	return true
}

// advance takes the next step of whatever is under way, and reports whether there was one.
func (m *Membership) advance(next *roster.Roster, now clock.Instant) bool {
	if !m.view.Settled() {
		next.Settle()
		return m.leaversReported() && m.leaversSettingsSpread()
	}
	restoring := m.told.status.Restoring
	for _, p := range m.peers {
		restoring = restoring || p.entry != nil && p.status.Restoring
	}
	// Nodes come in first, since the state that they bring may spare the cluster a
	// loss; but not while a copy is being restored, which theirs must not mix with.
	expected := !m.view.Restoring() && m.admit(next) && m.awake-m.since < joinerTimeout
	if !next.Settled() {
		return true
	}
	changed := m.noteCaughtUp(next)
	changed = m.mendDisks(next) || changed
	changed = m.noteListed(next) || changed
	changed = next.Casualties.Drop(func(d roster.Dead) bool {
		return m.isForgotten(d.ID) || now.Sub(m.doubtSince[d.Number]) >= deadListedFor
	}) || changed
	if !restoring && (!expected || !writingOff(next)) {
		changed = m.resolveDoubts(next, now) || changed
	}
	if next.Closed && !restoring && !expected && !m.awaitsUpgrade() {
		next.Closed, changed = false, true
	}
	// A leaver may have the only copy of something, and can hand that in only under a settled roster.
	if !restoring && !writingOff(next) {
		m.drain(next)
	}
	return changed || !next.Settled() || m.stepAllowances(next, now)
}

// leaversSettingsSpread reports whether every member has the draining members' overrides
// and scales. One that was out of reach lacks a change that the leavers alone may have stored.
func (m *Membership) leaversSettingsSpread() bool {
	for s := range m.liveSeats {
		digest := m.statusOf(s.entry).Digests.Settings
		if s.entry.State == roster.Draining && !m.everyMember(func(other *status) bool { return other.Digests.Settings == digest }) {
			return m.awake-m.since >= spreadTimeout
		}
	}
	return true
}

func writingOff(r *roster.Roster) bool {
	return slices.ContainsFunc(r.Doubts, func(d roster.Doubt) bool { return d.Stage == roster.WrittenOff })
}

// admit adds the nodes that are ready to join, and reports whether there are
// others that soon may be. Those that join together may follow each other in a
// chain, so they must be of one circle.
func (m *Membership) admit(next *roster.Roster) (expected bool) {
	var circle uint64
	for _, p := range m.peers {
		s := &p.status
		if !m.fresh(p) || s.Member || s.Leaving || !admissible(next, &s.Self) {
			continue
		}
		if s.Ready && m.atView(s) && (circle == 0 || s.Circle == circle) {
			next.Admit(s.Self)
			circle = s.Circle
		} else {
			expected = true
		}
	}
	return expected
}

// mendDisks has each disk that works again take durable writes, and so catch up.
func (m *Membership) mendDisks(next *roster.Roster) (changed bool) {
	for i := range next.Members {
		if e := &next.Members[i]; e.DiskHealth == roster.DiskFailing && !m.statusOf(e).DiskFailing {
			e.DiskHealth, changed = roster.DiskCatchingUp, true
		}
	}
	return changed
}

// caughtUp reports whether e's disk, which the view has catching up, has done so:
// its member has been ready under that view, which takes a commit of everything.
func (m *Membership) caughtUp(e *roster.Member) bool {
	if e.DiskHealth != roster.DiskCatchingUp || e.State == roster.Failed || e.ID == m.Self.ID && !m.member {
		return false
	}
	s := m.statusOf(e)
	return s.Member && s.Ready && s.Incarnation == e.Incarnation && m.atView(s)
}

// noteCaughtUp marks the disks that have caught up as sound.
func (m *Membership) noteCaughtUp(next *roster.Roster) (changed bool) {
	for i := range m.view.Members {
		if e := next.Find(m.view.Members[i].ID); e != nil && e.DiskHealth == roster.DiskCatchingUp && m.caughtUp(&m.view.Members[i]) {
			e.DiskHealth, changed = roster.DiskSound, true
		}
	}
	return changed
}

// noteListed records which members the fleet's name lists, for nodes that start
// after those are dead, and so never see it list them.
func (m *Membership) noteListed(next *roster.Roster) (changed bool) {
	for i := range next.Members {
		if e := &next.Members[i]; !e.Listed && m.sighted.Fleet && slices.Contains(m.sighted.Seeds, e.Addr) {
			e.Listed, changed = true, true
		}
	}
	return changed
}

func (m *Membership) resolveDoubts(next *roster.Roster, now clock.Instant) bool {
	gone := func(e *roster.Missing) bool {
		waited := false
		for _, d := range m.view.Doubts {
			if slices.Contains(d.Holders, e.Identity) || d.Exposed {
				waited = now.Sub(m.doubtSince[d.Number]) >= droppedAfter
			}
		}
		return m.goneForGood(e, m.view.Live() >= e.Size, waited)
	}
	return next.ResolveDoubts(gone, func(d *roster.Doubt) bool {
		return now.Sub(m.doubtSince[d.Number]) >= lostFor
	})
}

// drain marks the members that want to leave, if anyone stays.
func (m *Membership) drain(next *roster.Roster) {
	leaving := func(e roster.Member) bool { return m.statusOf(&e).Leaving }
	if !slices.ContainsFunc(next.Members, func(e roster.Member) bool { return !leaving(e) }) {
		return
	}
	for i, e := range next.Members {
		if leaving(e) {
			next.Members[i].State = roster.Draining
		}
	}
}
