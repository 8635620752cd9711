package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/roster"
)

// In these stories a durable yes reaches one disk only, since the other holder's is failing.
// No disk is destroyed, so the judge excuses no yes.

// durableKeys returns a budget of 10 in nearly every partition.
func (w *world) durableKeys() (keys []*key) {
	rule := bucket.FixedWindow(10, time.Hour)
	rule.Durable = true
	for range 2 * w.partitions {
		keys = append(keys, w.newKey("budget", rule))
	}
	return keys
}

func (w *world) member(index uint16) *process { return w.processOf(w.newest.Members[index].ID) }

// fill fills a node's disk, and waits until the roster says so.
func (w *world) fill(p *process) (cure func()) {
	cure = w.ail(p, diskFull)
	w.until("a failing disk", func() bool { return !w.newest.Find(p.id).Writable() })
	return cure
}

// loseMemory cuts the power of the nodes, and starts them again with disks that work.
func (w *world) loseMemory(cure func(), nodes ...*process) {
	for _, p := range nodes {
		p.powerOff()
	}
	w.run(4 * sec)
	cure()
	for _, p := range nodes {
		w.start(p.host)
	}
	w.run(4 * sec)
}

// concludeAfter tries to overspend the keys while a node is down, and again once it is back.
func (w *world) concludeAfter(keys []*key, down *process) {
	w.press(keys, 2, w.callable()[0])
	w.start(down.host)
	w.await("healing by itself", usualRecovery, w.healed)
	w.conclude(&load{w: w})
}

func TestADiskKeepsWhatItHandsOverToFailingOnes(t *testing.T) {
	withDisks(t, 5, 2, func(w *world) {
		keys, all := w.durableKeys(), shuffled(w, w.running())
		cure := w.fill(all[0])
		w.press(keys, 9, all[1])
		joiner := w.start(w.addHost())
		w.until("its admission", func() bool { return w.newest.Find(joiner.id) != nil })
		cureJoiner := w.fill(joiner)
		w.await("the hand-over", usualRecovery, w.whole)
		w.run(sec)
		for _, p := range all[2:] { // What they keep must be on their disks.
			p.kill()
			w.start(p.host)
			w.await("a restart", usualRecovery, w.healed)
		}
		all[1].kill()
		w.run(sec)
		w.loseMemory(func() { cure(); cureJoiner() }, all[0], joiner)
		w.concludeAfter(keys, all[1])
	})
}

func TestADoubtAwaitsTheDiskOfANodeThatHasGone(t *testing.T) {
	for name, end := range map[string]func(*process){"left": (*process).stop, "died": (*process).kill} {
		t.Run(name, func(t *testing.T) {
			withDisks(t, 6, 2, func(w *world) {
				keys := w.durableKeys()[:1]
				line := w.place(w.newest.Members, 3)[keys[0].partition]
				full, sound, next := w.member(line[0]), w.member(line[1]), w.member(line[2])
				cure := w.fill(full)
				w.press(keys, 9, next)
				cureNext := w.fill(next)
				end(sound)
				w.await("the hand-over", usualRecovery, func() bool { return sound.dead && w.whole() })
				w.start(w.addHost()) // The roster no longer lists the other as dead.
				w.await("joining", usualRecovery, w.whole)
				holders, _ := w.chain(keys[0])
				w.loseMemory(func() { cure(); cureNext() }, holders...)
				w.concludeAfter(keys, sound)
			})
		})
	}
}

func TestANewHolderKeepsOnDiskWhatItSetsAside(t *testing.T) {
	withDisks(t, 7, 2, func(w *world) {
		keys, all := w.durableKeys(), shuffled(w, w.running())
		full, dead, silent, rest := all[0], all[1], all[2], all[3:]
		cure := w.fill(full)
		dead.kill()
		w.until("the eviction", func() bool { return w.newest.Count(roster.Failed) == 1 })
		silent.freeze() // The roster cannot settle, so the new holders do not count as complete.
		w.press(keys, 9, rest[0])
		full.powerOff()
		w.run(4 * sec)
		silent.thaw()
		w.start(dead.host)
		w.run(3 * sec)
		for _, p := range rest[1:] {
			p.kill()
			w.start(p.host)
			w.run(2 * sec)
		}
		rest[0].kill()
		cure()
		w.start(full.host)
		w.run(4 * sec)
		w.concludeAfter(keys, rest[0])
	})
}

func TestAWriteThatFindsEveryDiskLeftOutIsNoYes(t *testing.T) {
	withDisks(t, 5, 2, func(w *world) {
		keys, leader := w.durableKeys(), oldest(w.running())
		all := slices.DeleteFunc(shuffled(w, w.running()), func(p *process) bool { return p == leader })
		owner, successor := all[0], all[1]
		cure := w.fill(owner)
		w.run(10 * ms)
		// The owner's writes arrive after the roster has left the successor's disk out, and before it hears of that.
		successor.ends[owner.id].stalledTill = w.now + 100*ms
		w.after(ms, func() {
			for _, e := range owner.openEnds() {
				e.stalledTill = w.now + 200*ms
			}
		})
		cureOther := w.ail(successor, diskFull)
		w.press(keys, 9, leader)
		w.loseMemory(func() { cure(); cureOther() }, owner, successor)
		w.conclude(&load{w: w})
	})
}

func TestAWriteJustAfterTheSecondDiskIsLeftOutIsNoYes(t *testing.T) {
	withDisks(t, 5, 10, func(w *world) {
		keys := w.durableKeys()[:1]
		holders, _ := w.chain(keys[0])
		cure := w.ail(holders[0], diskFull)
		w.run(2 * sec)
		cureOther := w.ail(holders[1], diskFull)
		w.until("a failing disk", func() bool {
			return slices.ContainsFunc(w.running(), func(p *process) bool { return !p.View().Find(holders[1].id).Writable() })
		})
		c := &call{keys: keys, cost: 9}
		holders[0].after(0, func() { holders[0].ask(c) })
		w.run(3 * sec)
		if w.loseMemory(func() { cure(); cureOther() }, holders...); c.verdict == admitted {
			w.wantSpent(keys[0])
		}
		w.conclude(&load{w: w})
	})
}

// wantSpent fails if k, of whose 10 units 9 are spent, admits as much again.
func (w *world) wantSpent(k *key) {
	if c := w.call(w.callable()[0], &call{keys: []*key{k}, cost: 9}); c.verdict == admitted {
		w.fail("over-admission on %v, which is durable: %v", k, c)
	}
}

func TestAMemberThatDiesWhileItDrainsIsAWitness(t *testing.T) {
	withDisks(t, 5, 2, func(w *world) {
		k, full, sound, cure := w.onOneDisk()
		sound.stop()
		w.until("draining", func() bool { return sound.View().Find(sound.id).State == roster.Draining })
		sound.kill()
		w.until("the eviction", func() bool { e := full.View().Find(sound.id); return e == nil || e.State == roster.Failed })
		full.powerOff()
		w.run(4 * sec)
		for _, p := range w.running() {
			w.restart(p)
		}
		cure()
		w.start(full.host)
		w.run(8 * sec)
		w.wantSpent(k)
		w.concludeAfter([]*key{k}, sound)
	})
}

func TestAMemberThatIsAdmittedWithTheDoubtAndLeavesIsAWitness(t *testing.T) {
	withDisks(t, 7, 2, func(w *world) {
		k, full, sound, cure := w.onOneDisk()
		cureNext := w.fill(w.member(w.place(w.newest.Members, 3)[k.partition][2]))
		sound.kill()
		w.run(4 * sec)
		w.killAll(0)
		cure()
		cureNext()
		back := w.start(sound.host)
		w.run(sec)
		for _, h := range w.hosts {
			if h != full.host && !h.running() {
				w.start(h)
			}
		}
		w.run(8 * sec)
		back.stop()
		w.run(4 * sec)
		w.start(full.host)
		w.run(8 * sec)
		w.wantSpent(k)
		w.concludeAfter([]*key{k}, back)
	})
}
