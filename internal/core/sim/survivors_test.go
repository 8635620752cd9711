package sim

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
)

// In these stories all that a node has heard says that it may carry on, or found a cluster.
// But some of that is out of date, and another node has the keys.

func (w *world) oldestFirst() []*process {
	return slices.SortedFunc(slices.Values(w.running()), func(a, b *process) int { return cmp.Compare(a.id, b.id) })
}

// budgetHeldBy returns an hourly budget of 10 that p holds.
func (w *world) budgetHeldBy(p *process) *key {
	for {
		if k := w.newKey("budget", bucket.FixedWindow(10, time.Hour)); p.View().Holds(k.partition, p.id) {
			return k
		}
	}
}

// checkOneSide fails if stale carries on beside heir, where the budget k has been spent.
func (w *world) checkOneSide(k *key, stale, heir *process) {
	w.run(10 * sec)
	w.call(stale, &call{keys: []*key{k}, cost: 10})
	if w.checkAdmissions(); stale.View().Cluster != heir.View().Cluster {
		w.fail("two sides serve%s", w.describe())
	}
	w.want(refused, heir, k, 0, 1)
}

func TestAThawedNodeDoesNotCarryOnByAnOldStatus(t *testing.T) {
	for _, join := range []joinMode{wholeList, fleetName} {
		t.Run(join.String(), func(t *testing.T) {
			story(t, 0, 12, func(w *world) {
				w.join = join
				w.form(3, 20*ms)
				all := w.oldestFirst()
				oldest, frozen, heir := all[0], all[1], all[2]
				heir.stop()
				w.await("leaving", 5*sec, func() bool { return heir.dead && w.whole() })
				k := w.budgetHeldBy(frozen)
				admit := w.sever(oldest, heir, true) // so that the heir is heard before it is admitted
				heir = w.start(heir.host)
				w.until("the heir to be heard", func() bool { return heir.View() != nil })
				w.run(5 * ms)
				heal := w.split(frozen)
				frozen.freeze()
				admit()
				w.await("joining", 10*sec, func() bool { return heir.started })
				w.want(admitted, heir, k, 0, 10)
				oldest.stop()
				w.await("leaving", 5*sec, func() bool { return oldest.dead })
				w.split(heir)
				if heal(); join == wholeList { // A fleet's name drops it instead.
					w.start(oldest.host)
				}
				w.run(10*sec + dnsLinger)
				frozen.thaw()
				frozen.after(0, frozen.look)
				w.checkOneSide(k, frozen, heir)
			})
		})
	}
}

func TestAMovingSplitLetsNoNodeCarryOnByAnOldStatus(t *testing.T) {
	story(t, 3, 4, func(w *world) {
		all := w.oldestFirst()
		oldest, heir, stale := all[0], all[1], all[2]
		k := w.budgetHeldBy(stale)
		first := w.split(stale)
		w.run(4 * sec)
		w.want(admitted, oldest, k, 0, 10)
		heir.stop()
		w.await("leaving", 5*sec, func() bool { return heir.dead })
		second := w.splitBy(rejects, oldest.host)
		first()
		heir = w.start(heir.host)
		w.run(3 * sec)
		third := w.split(stale)
		w.sever(heir, stale, true)
		second()
		heir.after(0, heir.look)
		w.until("joining", func() bool { return heir.started })
		oldest.stop()
		w.until("leaving", func() bool { return oldest.dead })
		w.split(heir)
		third()
		w.start(oldest.host)
		w.checkOneSide(k, stale, heir)
	})
}

func TestAThawedNodeDoesNotCarryOnByAnOldLookup(t *testing.T) {
	story(t, 0, 4, func(w *world) {
		w.join = fleetName
		w.form(3, 20*ms)
		w.run(2 * sec)
		all := w.oldestFirst()
		rest, frozen := all[:2], all[2]
		k, listed, heal := w.budgetHeldBy(frozen), frozen.seeds(), w.split(frozen)
		frozen.freeze()
		w.run(4 * sec)
		heir := w.start(w.addHost())
		w.await("joining", 10*sec, func() bool { return heir.started })
		w.want(admitted, heir, k, 0, 10)
		for _, p := range rest {
			p.stop()
			w.await("leaving", 5*sec, func() bool { return p.dead })
		}
		w.split(heir)
		heal()
		for _, p := range rest {
			w.start(p.host)
		}
		w.run(10 * sec)
		frozen.gossip.stale = listed
		w.after(1500*ms, func() { frozen.gossip.stale = nil })
		frozen.thaw()
		w.checkOneSide(k, frozen, heir)
	})
}

func TestANameThatDropsAnUnknownMemberWithADiskLetsNoNodeCarryOn(t *testing.T) {
	story(t, 0, 8, func(w *world) {
		w.join, w.disks = fleetName, w.oneIn(2)
		w.form(2, 20*ms)
		w.run(2 * sec)
		all := w.oldestFirst()
		oldest, stale := all[0], all[1]
		k, heal := w.budgetHeldBy(stale), w.split(stale)
		w.run(4 * sec)
		w.disks = true // A deploy may have added them meanwhile.
		heir := w.start(w.addHost())
		w.await("joining", 10*sec, func() bool { return heir.started })
		w.want(admitted, heir, k, 0, 10)
		oldest.stop()
		w.await("leaving", 5*sec, func() bool { return oldest.dead })
		w.run(3 * sec)
		heir.kill()
		w.wipe(oldest.host)
		heal()
		w.start(oldest.host)
		w.run(10 * sec)
		w.splitBy(drops, heir.host)
		w.checkOneSide(k, stale, w.start(heir.host))
	})
}

func TestAThawedNodeFoundsNothingByAnOldLookup(t *testing.T) {
	story(t, 0, 4, func(w *world) {
		w.join = fleetName
		frozen := w.start(w.addHost())
		w.run(150 * ms) // The name lists it alone, and it waits a moment more before it founds.
		frozen.freeze()
		p, q := w.start(w.addHost()), w.start(w.addHost())
		w.await("founding", 20*sec, func() bool { return p.started && q.started })
		w.run(30 * sec)
		heal := w.split(frozen)
		frozen.gossip.stale = []*host{frozen.host}
		w.after(1500*ms, func() { frozen.gossip.stale = nil })
		frozen.thaw()
		if w.run(10 * sec); frozen.View() != nil {
			w.fail("it has founded a second cluster%s", w.describe())
		}
		heal()
		w.await("joining", 10*sec, func() bool { return frozen.started })
	})
}

func TestAThawedNodeFoundsNothingByAnOldStatus(t *testing.T) {
	story(t, 0, 6, func(w *world) {
		hosts := []*host{w.addHost(), w.addHost(), w.addHost()}
		frozen, p, q := w.start(hosts[0]), w.start(hosts[1]), w.start(hosts[2])
		w.run(150 * ms) // It has met the others, and waits a moment more before it founds.
		frozen.freeze()
		heal := w.split(frozen)
		w.await("founding", 20*sec, func() bool { return p.started && q.started })
		k := w.newKey("budget", bucket.FixedWindow(10, time.Hour))
		w.want(admitted, p, k, 0, 10)
		w.run(30 * sec)
		frozen.thaw()
		if w.run(10 * sec); frozen.View() != nil {
			w.fail("it has founded a second cluster%s", w.describe())
		}
		heal()
		w.await("joining", 10*sec, func() bool { return frozen.started })
		w.want(refused, frozen, k, 0, 1)
	})
}

// The evidence is complete all along, while the name's answer changes under it.
func TestANodeThatFreezesTwiceDoesNotCarryOnByAnOldConfirmation(t *testing.T) {
	story(t, 0, 20, func(w *world) {
		w.join = fleetName
		w.form(2, 20*ms)
		w.run(2 * sec)
		all := w.oldestFirst()
		oldest, frozen := all[0], all[1]
		k, a, b := w.budgetHeldBy(frozen), w.addHost(), w.addHost()
		between := func(a, b *host) func(from, to *host) bool {
			return func(from, to *host) bool { return from == a && to == b || from == b && to == a }
		}
		admitFirst, admitSecond := w.block(drops, between(oldest.host, a)), w.block(drops, between(a, b))
		w.block(drops, between(oldest.host, b))
		first, second := w.start(a), w.start(b)
		w.until("both to be heard", func() bool { return first.View() != nil && second.View() != nil })
		w.run(5 * ms)
		w.block(drops, between(frozen.host, a))
		w.block(rejects, between(frozen.host, oldest.host))
		frozen.freeze()
		admitFirst()
		w.await("joining", 15*sec, func() bool { return first.started })
		w.want(admitted, first, k, 0, 10)
		oldest.stop()
		w.run(15 * sec)
		frozen.thaw()
		frozen.after(0, frozen.look)
		w.run(w.between(100*ms, 300*ms))
		frozen.freeze()
		w.split(frozen)
		admitSecond()
		w.await("joining", 15*sec, func() bool { return second.started })
		first.stop()
		w.run(15 * sec)
		frozen.thaw()
		frozen.after(0, frozen.look)
		w.checkOneSide(k, frozen, second)
	})
}
