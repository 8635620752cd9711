package sim

import (
	"slices"

	"github.com/rlnode/rlnode/internal/core/roster"
)

const (
	// recoverWithin bounds the recovery from any mix of faults.
	recoverWithin = 20 * sec
	// writeOffAfter is how long a fleet waits for holders that its name has dropped.
	writeOffAfter = 45 * sec
	// usualRecovery is how long callers go on, and an operator looks on, before anything else is tried.
	usualRecovery = 6 * sec
)

// recover waits, once every fault has ended, until the cluster is whole and no
// long limit is in doubt. An operator steps in only where no promise says that
// it heals by itself.
func (w *world) recover(l *load) {
	if w.within(usualRecovery, w.healed) {
		return
	}
	l.stopped = true
	if w.quorumIsBack() {
		w.await("recovery with a quorum", recoverWithin, w.whole)
	}
	// A node that was started in the first round may remember others that the second must deal with.
	for round := 0; round < 3 && !w.failed() && w.operate(round == 0); round++ {
		w.within(usualRecovery, w.healed)
	}
	limit := recoverWithin
	if w.join == fleetName {
		limit += writeOffAfter
	}
	w.await("recovery", limit, w.healed)
}

// quorumIsBack reports whether a quorum is running, or has restarted with its
// disks. The newest roster may have died with the only node that had it, so the
// one before must have a quorum too. Nodes cannot find each other
// if every address that they know of is dead.
func (w *world) quorumIsBack() bool {
	back := func(m *roster.Member) bool { p := w.processOf(m.ID); return !p.dead || w.standIn(p) && !p.diskFailed }
	all := w.running()
	stray := func(p *process) bool {
		return slices.ContainsFunc(all, func(q *process) bool { _, heard := p.gossip.heard[q]; return q != p && !heard })
	}
	return len(w.forks) == 0 && !slices.ContainsFunc(all, stray) &&
		w.newest.Quorum(back) && (w.previous == nil || w.previous.Quorum(back))
}

// standIn reports whether a running node has the disk of the dead one.
func (w *world) standIn(dead *process) bool {
	return dead.disk != nil && slices.ContainsFunc(w.running(), func(p *process) bool { return p.disk == dead.disk })
}

// operate brings back or forgets each node that the others may wait for for
// ever, and reports whether there was one.
func (w *world) operate(first bool) (acted bool) {
	if w.healed() {
		return false
	}
	var forgotten []*host
	for _, p := range w.absent() {
		if at := slices.IndexFunc(w.hosts, func(h *host) bool { return h.disk == p.disk }); w.brittle && at >= 0 && !w.hosts[at].running() {
			acted = true
			w.start(w.hosts[at])
			continue
		}
		at := slices.IndexFunc(w.hosts, func(h *host) bool { return h.name == p.name })
		idle := at >= 0 && !w.hosts[at].running()
		if acted = true; idle && (w.oneIn(2) || len(w.running()) == 0) {
			w.start(w.hosts[at])
			continue
		}
		for _, h := range w.hosts {
			if idle && h == w.hosts[at] || h.disk == p.disk && h.disk != nil && !h.running() {
				h.retired, forgotten = true, append(forgotten, h)
				w.wipe(h)
			}
		}
		for _, q := range w.running() {
			w.forget(q, p.name)
		}
	}
	if w.whole() {
		return acted
	}
	acted = !first && w.introduce() || acted
	// With no quorum, and before a founding, the addresses of a fixed join list must answer.
	// An operator first sees whether forgetting is enough.
	for _, p := range w.running() {
		for _, h := range p.gossip.list {
			if !h.running() && (!first || !slices.Contains(forgotten, h)) {
				w.start(h)
				acted = true
			}
		}
	}
	return acted
}

// introduce mends the join lists of running nodes that have never heard of each other,
// and reports whether there were any.
func (w *world) introduce() (strangers bool) {
	for _, p := range w.running() {
		for _, q := range w.running() {
			if _, heard := p.gossip.heard[q]; q != p && !heard {
				p.gossip.known[q.host], strangers = true, true
			}
		}
	}
	return strangers
}

// absent returns the dead nodes that a running one waits for, and whose place nothing has taken.
func (w *world) absent() []*process {
	var absent []*process
	for _, p := range w.running() {
		for _, q := range w.remembered(p) {
			back := p.view.Find(q.id) == nil && slices.ContainsFunc(p.view.Missing, func(m roster.Missing) bool { return m.ID == q.id && !p.view.Awaits(&m) })
			if q.dead && !back && !slices.Contains(absent, q) && !w.replaced(q) {
				absent = append(absent, q)
			}
		}
	}
	return absent
}

// remembered returns the processes that p's roster lists as members or as missing holders or witnesses.
func (w *world) remembered(p *process) (all []*process) {
	if p.view == nil {
		return nil
	}
	for _, m := range p.view.Members {
		if m.State != roster.Failed {
			all = append(all, w.processOf(m.ID))
		}
	}
	for _, m := range p.view.Missing {
		all = append(all, w.processOf(m.ID))
	}
	for _, m := range p.view.Witnesses {
		if p.view.AwaitsWitnesses() {
			all = append(all, w.processOf(m.ID))
		}
	}
	return all
}

// replaced reports whether the running nodes can tell, with no operator, that they need not wait for dead.
func (w *world) replaced(dead *process) bool {
	all := w.running()
	switch {
	case w.standIn(dead) && !dead.diskFailed: // One that was failing may not even say whose it was.
		return true
	case dead.disk != nil && !slices.ContainsFunc(all, func(p *process) bool { return p.name == dead.name }):
		return false
	case dead.disk != nil && w.join == fleetName && !w.whole(): // The name may hide a member that has a later disk.
		return false
	case dead.host.running():
		return true
	}
	// To write off holders, the fleet must be as large as it was. To carry on with no quorum, over half will do.
	dropped, closed, madeUp := dead.gossip.listed, true, 2*len(all) > dead.clusterSize && (!w.whole() || len(all) >= dead.clusterSize)
	for _, p := range all {
		dropped, closed = dropped && p.gossip.told.Fleet, closed && dead.diedInCalm && p.sawClose[dead.id]
		madeUp = madeUp && (p.view == nil || 2*len(all) > len(p.view.Members))
	}
	return dropped && (closed || madeUp)
}
