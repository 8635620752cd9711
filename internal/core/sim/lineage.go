package sim

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rlnode/rlnode/internal/core/membership"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
)

// lineage watches the rosters.
type lineage struct {
	rosters map[protocol.Stamp][]byte
	// newest is the last roster that any node installed, and previous the one before it.
	newest, previous *roster.View
	countedAt        time.Duration // when a node last counted a loss
	// misdated says that every member restarted while some wall clock was wrong. The
	// cluster may have taken its time from that clock, through a delayed heartbeat.
	misdated bool
	// oneTimeAt is when the serving members were last seen to agree on the time.
	oneTimeAt time.Duration
	// lying says that frames are being forged, so that rosters may name anything.
	lying bool
}

func stampOf(v *roster.View) protocol.Stamp {
	return protocol.Stamp{Cluster: v.Cluster, Number: v.Number}
}

func spell(v *roster.View) string {
	if v == nil {
		return "no roster"
	}
	var b strings.Builder
	fmt.Fprintf(&b, "roster %04x/%d", v.Cluster&0xffff, v.Number)
	for _, m := range v.Members {
		fmt.Fprintf(&b, " %s#%d", m.Name, serial(m.ID))
		if m.State != roster.Active {
			fmt.Fprintf(&b, "(%v)", m.State)
		}
		if m.DiskHealth != roster.DiskSound {
			fmt.Fprintf(&b, "(disk %d)", m.DiskHealth)
		}
	}
	if v.Closed {
		b.WriteString(" closed")
	}
	for _, d := range v.Doubts {
		fmt.Fprintf(&b, " doubt(from %d, stage %d, %v)", d.Number, d.Stage, d.Partitions)
	}
	for _, m := range v.Missing {
		fmt.Fprintf(&b, " missing(%s#%d)", m.Name, serial(m.ID))
	}
	for _, m := range v.Witnesses {
		fmt.Fprintf(&b, " witness(%s#%d)", m.Name, serial(m.ID))
	}
	return b.String()
}

// observe looks at a process after each of its steps.
func (w *world) observe(p *process) {
	if p.client != nil || w.lying {
		return
	}
	p.started = p.started || p.Phase() == membership.Serving
	v := p.View()
	if v == p.view {
		return
	}
	// Nodes that carry on with no quorum cannot know which of their copies are stale, and count only that.
	lost := p.Replica.Lost()
	if p.Members(func(m *membership.Membership) { lost += m.Counts().Branched }); lost > p.lost {
		p.lost, w.countedAt = lost, w.now
	}
	if p.view == nil { // What it saw as a first start excuses this roster, and no later one.
		defer func() { p.blindTill = 0 }()
	}
	before := p.view
	if p.view = v; w.trace != nil {
		w.log("%v has %s", p, spell(v))
	}
	// The nodes seemed to be one cluster again, but another had only been down.
	if len(w.forks) > 0 && !w.newest.Descends(v.Cluster, v.Number) && !v.Descends(w.newest.Cluster, 0) &&
		w.forks[len(w.forks)-1].until != forever {
		w.fork("%s is of a cluster that never met the last one", spell(v))
	}
	if p.Phase() == membership.Serving {
		defer w.checkHorizons(p, v)
	}
	encoded := v.Roster.Append(nil)
	if known, seen := w.rosters[stampOf(v)]; seen {
		if !bytes.Equal(known, encoded) {
			w.fail("%v has a different %s from another node's", p, spell(v))
		}
		return
	}
	w.rosters[stampOf(v)] = encoded
	for _, q := range w.remembered(p) {
		if v.Find(q.id) != nil {
			q.clusterSize = max(q.clusterSize, len(v.Members))
		}
	}
	if v.Count(roster.Active) == 0 || v.Number == 1 {
		w.misdated = w.misdated || slices.ContainsFunc(w.running(), func(q *process) bool { return q.host.jump != 0 })
	}
	if v.Number == 1 && w.newest != nil || v.Branched() {
		w.noteNewLineage(p, before, v)
	}
	if w.newest == nil || !w.newest.Descends(v.Cluster, v.Number) {
		w.newest, w.previous = v, w.newest
		w.followHolders(v)
	}
}

// serial counts the processes of a run from 1.
func serial(id roster.ID) int { return int(id >> 32 & 0xfff) }

// processOf returns nil for the ID of a failed member that has been admitted again.
func (w *world) processOf(id roster.ID) *process {
	if id == 0 {
		return nil
	}
	return w.processes[serial(id)-1]
}

// chain returns k's holders, owner first, and the other processes.
func (w *world) chain(k *key) (holders, others []*process) {
	v := w.running()[0].View()
	for _, i := range v.Chain(k.partition) {
		holders = append(holders, w.processOf(v.Members[i].ID))
	}
	return holders, slices.DeleteFunc(w.running(), func(p *process) bool { return slices.Contains(holders, p) })
}

// awaited yields the partitions of v whose long limits are in doubt.
func awaited(v *roster.View) func(yield func(int) bool) {
	return func(yield func(int) bool) {
		for i := range v.Doubts {
			for partition := range v.Doubts[i].Each(v.Partitions()) {
				if v.Doubts[i].Stage != roster.Lost && !yield(partition) {
					return
				}
			}
		}
	}
}

// timeAhead returns how far p's trusted time is ahead of the true time.
func (p *process) timeAhead() time.Duration {
	return p.registry.Wall(p.now()).Sub(time.Unix(epoch, 0).Add(p.w.now))
}

// checkOneTime fails if two members that serve under one roster are a step of the clocks apart. It
// allows for one that took its time from a late heartbeat, and for a step that is on its way.
func (w *world) checkOneTime() {
	var first *process
	for _, p := range w.running() {
		switch {
		case p.frozen() || p.Phase() != membership.Serving || stampOf(p.view) != stampOf(w.newest):
		case first == nil:
			first = p
		case (p.timeAhead() - first.timeAhead()).Abs() <= time.Minute:
		case w.now-w.oneTimeAt > sec:
			w.fail("members serve by different times: %v is %v ahead of %v", p, p.timeAhead()-first.timeAhead(), first)
			return
		default:
			return
		}
	}
	w.oneTimeAt = w.now
}
