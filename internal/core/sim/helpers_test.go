package sim

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/protocol"
)

// story runs tell on a cluster of the given size, under each of some seeds.
// -seed picks one of them, and traces it.
func story(t *testing.T, size, seeds int, tell func(w *world)) {
	t.Helper()
	place := sharedPlace(seedPartitions)
	if underRace() { // one goroutine has no races, and the detector slows it tenfold
		seeds = 1
	}
	for n := range uint64(seeds) {
		s, seed := setting{partitions: seedPartitions, replicas: 2, latency: 200 * time.Microsecond, place: place}, n+1
		if *tracedSeed != 0 {
			seed, s.trace = *tracedSeed, os.Stdout
		}
		w := newWorld(rand.New(rand.NewPCG(seed, 1)), s)
		if size > 0 {
			w.form(size, 20*ms)
		}
		if !w.failed() {
			tell(w)
		}
		if !w.failed() {
			w.checkAdmissions()
		}
		if w.failed() {
			t.Fatalf("seed %d: %s", seed, strings.Join(w.failures, "\n"))
		}
		if *tracedSeed != 0 {
			return
		}
	}
}

func withDisks(t *testing.T, size, seeds int, tell func(w *world)) {
	t.Helper()
	story(t, 0, seeds, func(w *world) {
		w.disks = true
		if w.form(size, 20*ms); !w.failed() {
			tell(w)
		}
	})
}

func withAndWithoutDisks(t *testing.T, size, seeds int, tell func(w *world)) {
	t.Run("disks", func(t *testing.T) { withDisks(t, size, seeds, tell) })
	t.Run("no disks", func(t *testing.T) { story(t, size, seeds, tell) })
}

// halfSpent returns lifelong keys of every kind, of which half is spent, and on disk if there is one.
func (w *world) halfSpent() []*key {
	keys := w.budgetKeys(16)
	w.press(keys, 20, pick(w, w.running()))
	if i := slices.IndexFunc(keys, func(k *key) bool { return len(k.calls) == 0 || k.calls[0].verdict != admitted }); i >= 0 {
		w.fail("%v was not admitted: %v", keys[i], keys[i].calls)
	}
	return keys
}

// press asks each of the processes for cost of every key, and waits until the calls have ended.
func (w *world) press(keys []*key, cost int64, on ...*process) {
	for _, p := range on {
		p.after(0, func() {
			for _, k := range keys {
				p.ask(&call{keys: []*key{k}, cost: cost})
			}
		})
	}
	w.run(failoverWait + 200*ms)
}

// concludeWithNoExcuse is conclude for a story that destroys nothing, and needs no operator.
func (w *world) concludeWithNoExcuse() {
	w.await("healing by itself", usualRecovery, w.healed)
	w.conclude(&load{w: w})
	for partition, lapses := range w.lapses {
		if !w.failed() && slices.ContainsFunc(lapses, func(l *lapse) bool { return l.cause != crashed }) {
			w.fail("the judge would excuse partition %d", partition)
		}
	}
}

// dial returns a new client that is ready.
func (w *world) dial(balanced bool) *process {
	p := w.startClient(w.addClientHost(), balanced)
	w.await("dialling", sec, func() bool { return p.started })
	return p
}

func perSecond(n int64) bucket.Rule { return bucket.TokenBucket(n, sec, n) }

func forSizes(t *testing.T, sizes []int, test func(t *testing.T, size int)) {
	for _, size := range sizes {
		t.Run(fmt.Sprint(size, " nodes"), func(t *testing.T) { test(t, size) })
	}
}

// spend checks k n times in turn, round the nodes, and fails unless want are admitted and the rest refused.
func (w *world) spend(k *key, n, want int) {
	got := 0
	for i := 0; i < n && !w.failed(); i++ {
		all := w.callable()
		switch c := w.check(all[i%len(all)], k); c.verdict {
		case admitted:
			got++
		case refused:
		default:
			w.fail("%v", c)
		}
	}
	if got != want {
		w.fail("%v admitted %d of %d, want %d", k, got, n, want)
	}
}

// withholdViews turns each roster that a client is sent into a reply that it ignores, until stop.
func (w *world) withholdViews(client *process) (stop func()) {
	w.overhear = func(e *end, frame []byte) {
		for kind := range kindsOf(frame) {
			if e.process == client && protocol.Control(*kind) == protocol.View {
				*kind = byte(protocol.Reply)
			}
		}
	}
	return func() { w.overhear = nil }
}

// record keeps the frames about k that from sends to, until replay delivers them all again.
func (w *world) record(k *key, from, to *process) (stop, replay func()) {
	var frames [][]byte
	w.overhear = func(e *end, frame []byte) {
		if e.process == to && e.far.process == from && bytes.Contains(frame, []byte(k.name)) {
			frames = append(frames, bytes.Clone(frame))
		}
	}
	return func() { w.overhear = nil }, func() {
		if len(frames) == 0 {
			w.fail("%v sent %v nothing about %v", from, to, k)
		}
		for _, frame := range frames {
			to.ends[from.id].expect(frame, 0)
		}
		w.run(10 * ms)
	}
}

// count returns the calls that started from one time up to another, and those admitted.
func count(calls []*call, from, to time.Duration, by *process) (asked, got int) {
	for _, c := range calls {
		if c.start >= from && c.start < to && (by == nil || c.by == by) {
			if asked++; c.verdict == admitted {
				got++
			}
		}
	}
	return asked, got
}
