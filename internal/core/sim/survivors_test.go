package sim

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
)

// In these stories every other member of a node's roster is truly gone, and its last status from
// a newcomer shows no later roster. But the newcomer has been admitted since, and has the keys.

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
	w.run(3 * sec)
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
