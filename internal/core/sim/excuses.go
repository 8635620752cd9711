package sim

import (
	"slices"
	"time"

	"github.com/rlnode/rlnode/internal/core/roster"
)

// The product never excuses itself. Rosters tell the judge who holds what, but
// only the simulator's own record of deaths, disks and operators says whether
// the cluster may have forgotten anything.

// cause is why a promise allows a lapse.
type cause uint8

const (
	// destroyed: every complete holder of the partition was dead with no intact
	// disk, or was forgotten. Limits that take over a minute to refill restart, but see keepsYeses.
	destroyed cause = iota
	// crashed: every holder was evicted, and one that crashed has come back from
	// its disk. Limits that are not durable lose their last second.
	crashed
	// forked: nodes could not tell that a cluster was running elsewhere, so there
	// may be two until they meet.
	forked
)

// lapse is a stretch of a partition's history that the cluster may forget from one moment on.
type lapse struct {
	cause
	from, at, until time.Duration
	// hidden says that a failing disk may come back as if it were intact, so that no node can know.
	hidden bool
}

// custody is the processes that each had everything about a partition since some time.
type custody struct {
	holders                   []*process
	since                     time.Duration
	evicted                   bool          // all together
	destroyed, crashed, moved bool          // that has been recorded
	lostFrom                  time.Duration // of the crash
}

// excuses is the record from which the judge takes its exceptions.
type excuses struct {
	// custodies has for each partition the present holders last, and before them
	// those that were evicted all together and have yet to hand in their copies.
	custodies [][]*custody
	lapses    [][]*lapse // of each partition, in order of time
	// everHeld has for each partition the processes that any roster has put in its chain.
	everHeld []map[*process]bool
	// givenUp has for each partition the times at which a roster stopped waiting for its missing holders.
	givenUp map[int][]time.Duration
	// moves has for each partition the times at which a disk of it was read on another host.
	moves map[int][]time.Duration
	forks []*lapse // each is in every partition's list too
}

// followHolders moves each partition into the custody of its holders under v.
func (w *world) followHolders(v *roster.View) {
	if w.custodies == nil {
		w.custodies, w.lapses = make([][]*custody, w.partitions), make([][]*lapse, w.partitions)
		w.moves, w.givenUp = map[int][]time.Duration{}, map[int][]time.Duration{}
		for range w.partitions {
			w.everHeld = append(w.everHeld, map[*process]bool{})
		}
	}
	w.followTenures(v)
	doubted := make([]bool, w.partitions)
	for partition := range awaited(v) {
		doubted[partition] = true
	}
	for _, d := range v.Doubts {
		for partition := range d.Each(w.partitions) {
			if d.Stage == roster.Lost && max(d.Number, d.LostAt) == v.Number {
				w.givenUp[partition] = append(w.givenUp[partition], w.now)
			}
		}
	}
	for partition, all := range w.custodies {
		for _, i := range v.Chain(partition) {
			w.everHeld[partition][w.processOf(v.Members[i].ID)] = true
		}
		next := new(custody)
		for _, i := range v.CompleteHolders(partition) {
			next.holders = append(next.holders, w.processOf(v.Members[i].ID))
		}
		switch last := len(all) - 1; {
		case last < 0:
		case v.Copies(partition) == 0 || v.Number == 1:
			next.since, all[last].evicted = w.now, true
		case v.Branched(): // The holders before may be those of a later roster, which these nodes never saw.
			next.since = all[last].since
		case v.Settled() && !v.Closed && !doubted[partition]:
			all = nil
		default:
			next.since, all = all[last].since, all[:last]
		}
		w.custodies[partition] = append(all, next)
	}
	w.audit()
}

// audit records the lapses that the latest death, wipe, roster or forget allows.
func (w *world) audit() {
	for partition, all := range w.custodies {
		for _, c := range all {
			if !c.destroyed && !slices.ContainsFunc(c.holders, (*process).hasState) {
				c.destroyed = true
				hidden := slices.ContainsFunc(c.holders, func(p *process) bool { return p.diskFailed && !p.disk.destroyed })
				w.allow(partition, &lapse{cause: destroyed, from: c.since, at: w.now, until: w.now, hidden: hidden})
			}
			if c.evicted && !c.moved && slices.ContainsFunc(c.holders, func(p *process) bool { return p.dead && w.standIn(p) && p.host.disk != p.disk }) {
				c.moved, w.moves[partition] = true, append(w.moves[partition], w.now)
			}
			if from, ok := w.lastSecond(c); ok && (!c.crashed || from < c.lostFrom) {
				c.crashed, c.lostFrom = true, from
				w.allow(partition, &lapse{cause: crashed, from: from, at: w.now, until: w.now})
			}
		}
	}
}

func (w *world) allow(partition int, l *lapse) {
	w.log("partition %d may lapse: cause %d, from %v", partition, l.cause, l.from)
	w.lapses[partition] = append(w.lapses[partition], l)
}

// hasState reports whether what p held is still to be had, from p or from its disk.
func (p *process) hasState() bool {
	return !p.forgotten && (!p.dead || p.disk != nil && !p.disk.destroyed && !p.diskFailed)
}

// lastSecond reports whether the cluster may go on from the disk of a holder
// that crashed, and from when that may lack what is not durable. A process that
// was frozen has its last second before that.
func (w *world) lastSecond(c *custody) (from time.Duration, ok bool) {
	from = forever
	for _, p := range c.holders {
		if c.evicted && p.crashed && w.standIn(p) {
			from, ok = min(from, p.diedAt-sec, p.savedAt-slow), true
		}
	}
	return from, ok
}

// noteForgotten records an operator's word that p is gone.
func (w *world) noteForgotten(p *process) {
	if p.forgotten = p.dead; !p.dead || w.standIn(p) {
		w.fork("an operator has forgotten %v, which is running", p)
	}
	w.audit()
}

// noteReturn records that p starts from a directory which an operator has given up, if it does.
func (w *world) noteReturn(p *process) {
	for _, q := range slices.Backward(w.processes) {
		if q != p && q.disk == p.disk {
			if q.forgotten {
				w.fork("%v brings back the directory of %v, which an operator has forgotten", p, q)
			}
			return
		}
	}
}

// blindFor is how long a node may act on what it saw.
const blindFor = 2 * sec

// noteBlindness records when p is in one of the two positions from which no
// node can tell that a cluster is running elsewhere.
func (w *world) noteBlindness(p *process, seeds []*host) {
	if p.seesFirstStart(seeds) || p.seesDeaths(p.view, seeds) {
		p.blindTill = w.now + blindFor
	}
	// With a quorum it starts no lineage, but may write off the missing holders.
	if v := p.view; v != nil && len(v.Missing) > 0 && p.blindTill > w.now && w.now-p.lastSure > writeOffAfter-blindFor {
		p.lastSure = w.now
		w.fork("%v has long seen running nodes as dead", p)
	} else if p.blindTill <= w.now {
		p.lastSure = w.now
	}
}

// blank reports whether p knows of no cluster.
func (p *process) blank() bool { return p.view == nil }

// seesFirstStart reports whether nodes with no saved state are most of p's
// join list, and reach no other.
func (p *process) seesFirstStart(seeds []*host) bool {
	if !p.blank() {
		return false
	}
	present := 0
	for _, h := range p.w.hosts {
		if !h.running() {
			continue
		}
		at, heard := p.gossip.heard[h.process]
		if heard && at == p.w.now && !h.process.blank() {
			return false
		}
		if (heard || h == p.host) && slices.Contains(seeds, h) {
			present++
		}
	}
	return !p.seeded() || 2*present > len(seeds)
}

// seesDeaths reports whether the fleet's name has dropped a node that is running
// out of p's reach, while its stream has closed or replacements have come.
func (p *process) seesDeaths(known *roster.View, seeds []*host) bool {
	if !p.gossip.told.Fleet || known == nil {
		return false
	}
	replaced := slices.ContainsFunc(seeds, func(h *host) bool { return h.running() && known.Find(h.process.id) == nil })
	return slices.ContainsFunc(p.w.running(), func(q *process) bool {
		return !slices.Contains(seeds, q.host) && (replaced || p.sawClose[q.id])
	})
}

// noteNewLineage excuses a founding, or a branch with no quorum, only if some node was blind.
func (w *world) noteNewLineage(p *process, before, v *roster.View) {
	// A replacement's stream can arrive before p next looks at the fleet's name.
	blind := p.blindTill > w.now || v.Branched() && p.seesDeaths(before, p.seeds())
	for _, m := range v.Members {
		if q := w.processOf(m.ID); q != nil && v.Branched() {
			blind = blind || q.blindTill > w.now
		}
	}
	if blind {
		w.fork("%v cannot tell that %s is a second cluster", p, spell(v))
	}
}

// fork allows two clusters, from now until the nodes are one again.
func (w *world) fork(format string, args ...any) {
	w.shock(format, args...)
	l := &lapse{cause: forked, at: w.now, until: forever}
	w.forks = append(w.forks, l)
	for partition := range w.lapses {
		w.lapses[partition] = append(w.lapses[partition], l)
	}
	var watch func()
	watch = func() {
		if w.faults == 0 && w.healed() {
			l.until = w.now
		} else {
			w.after(100*ms, watch)
		}
	}
	w.after(100*ms, watch)
}

// lapsesOf returns the lapses that k's rule allows.
func (w *world) lapsesOf(k *key) []*lapse {
	if w.lapses == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(w.lapses[k.partition]), func(l *lapse) bool {
		return l.cause == destroyed && !k.lifelong() || l.cause == crashed && k.spec.Rule.Durable
	})
}

// keepsYeses reports whether k is durable, and every disk that can have taken a yes of it still
// exists. However those disks have failed, a lapse may then only undo what gave units back.
func (w *world) keepsYeses(k *key) bool {
	if !k.spec.Rule.Durable || w.everHeld == nil {
		return false
	}
	for p := range w.everHeld[k.partition] {
		if p.forgotten || p.disk.destroyed {
			return false
		}
	}
	return true
}

// losses returns those of k's lapses that may forget what was spent.
func (w *world) losses(k *key, lapses []*lapse) []*lapse {
	if len(lapses) == 0 || !w.keepsYeses(k) {
		return lapses
	}
	return slices.DeleteFunc(slices.Clone(lapses), func(l *lapse) bool { return l.cause == destroyed })
}

// leaseLife is how long a lease may be spent from after its owner is lost.
const leaseLife = 300 * ms

// lapsed reports whether one of the lapses covers something that was done to k between two times.
func lapsed(lapses []*lapse, k *key, start, end time.Duration) bool {
	if k.hot {
		start -= leaseLife
	}
	return slices.ContainsFunc(lapses, func(l *lapse) bool { return end >= l.from && start <= l.until })
}

// calmAfter is how long a whole cluster with no fault has to undo what its callers gave up on.
const calmAfter = 3 * sec

// watchCalm notes the moments at which the cluster has been whole and free of faults for calmAfter.
func (w *world) watchCalm() {
	if w.faults > 0 || !w.healed() {
		w.troubledAt = w.now
	}
	if w.now-w.troubledAt >= calmAfter {
		w.calms = append(w.calms, w.now)
	}
	if !w.lying {
		w.checkOneTime()
	}
	w.after(200*ms, w.watchCalm)
}

// diedFirst reports whether p died or closed after a fault, and before it had
// a whole cluster in which to put right what it did at the given time.
func (w *world) diedFirst(p *process, at time.Duration) bool {
	if !p.dead || len(w.shocks) == 0 || w.shocks[0] > p.diedAt {
		return false
	}
	i, _ := slices.BinarySearch(w.calms, min(at, p.diedAt)+calmAfter)
	return i == len(w.calms) || w.calms[i] > p.diedAt
}
