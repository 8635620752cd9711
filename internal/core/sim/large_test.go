package sim

import (
	"encoding/binary"
	"iter"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/placement"
	"github.com/rlnode/rlnode/internal/core/protocol"

	encode "github.com/rlnode/rlnode/internal/core/codec"
)

// traffic is what the processes have received. With no callers, items are state being moved.
type traffic struct{ statuses, otherMessages, controlBytes, itemBytes int }

func partsOf(frame []byte) (control, items []byte) {
	in := encode.NewReader(frame)
	in.Fixed()
	in.Uint()
	return in.Bytes(), in.Rest()
}

// kindsOf yields the place in a frame of each control message's kind.
func kindsOf(frame []byte) iter.Seq[*byte] {
	return func(yield func(*byte) bool) {
		for control, _ := partsOf(frame); len(control) > 0 && yield(&control[4]); {
			control = control[4+binary.LittleEndian.Uint32(control):]
		}
	}
}

func (w *world) measure(during func()) (sum traffic, took time.Duration) {
	w.overhear = func(_ *end, frame []byte) {
		_, items := partsOf(frame)
		sum.controlBytes, sum.itemBytes = sum.controlBytes+len(frame)-len(items), sum.itemBytes+len(items)
		for kind := range kindsOf(frame) {
			if protocol.Control(*kind) == protocol.Status {
				sum.statuses++
			} else {
				sum.otherMessages++
			}
		}
	}
	from := w.now
	during()
	w.overhear = nil
	return sum, w.now - from
}

func TestALargeCluster(t *testing.T) {
	size, partitions, keyCount := 24, 512, 4000
	if *soak {
		size, partitions, keyCount = 200, placement.Partitions, 100_000
	} else if underRace() {
		size = 12
	}
	story(t, 0, 1, func(w *world) {
		w.partitions, w.place = partitions, sharedPlace(partitions)
		w.timerSlack = 4 * ms // a busy node, which takes in many statuses between ticks
		report := func(event string, during func()) traffic {
			sum, took := w.measure(during)
			t.Logf("%d nodes, %s: %v, %d statuses, %d other messages, %d bytes of both, %d bytes of state and calls",
				size, event, took, sum.statuses, sum.otherMessages, sum.controlBytes, sum.itemBytes)
			return sum
		}
		report("forming", func() { w.form(size, 2*sec) })
		keys := w.newKeys(keyCount, "stored", bucket.FixedWindow(2, time.Hour))
		w.burst(keys)
		w.run(sec)
		report("idle", func() { w.run(sec) })
		p := pick(w, w.running())
		left := report("one leaves", func() { p.stop(); w.await("leaving", 5*sec, w.whole) })
		joined := report("one joins", func() { w.start(p.host); w.await("joining", 5*sec, w.whole) })
		// A node has two copies in size of every key, and a record is under 80 bytes.
		if share := 2 * keyCount / size; min(left.itemBytes, joined.itemBytes) < 10*share || max(left.itemBytes, joined.itemBytes) > 2*80*share {
			w.fail("a node's share is about %d keys, but %d and %d bytes moved", share, left.itemBytes, joined.itemBytes)
		}

		l := &load{w: w}
		l.every(5*ms, func(p *process) { p.ask(&call{keys: []*key{pick(w, keys)}}) })
		report("a rolling restart", func() {
			for i, p := range w.running() {
				if i%50 == 49 {
					t.Logf("restarting node %d", i+1)
				}
				if !w.failed() {
					w.restart(p)
				}
			}
			w.await("the last join", 5*sec, w.whole)
		})
		t.Logf("the longest pause was %v", w.checkAnswers(0, maxGracefulPause))

		l.every(ms, func(p *process) { p.ask(&call{keys: []*key{pick(w, keys)}}) })
		p, at := w.running()[0], w.now // the oldest, and so the leader
		report("the leader freezes", func() { p.freeze(); w.run(6 * sec) })
		t.Logf("the outage lasted %v", w.outage(at, p))
		w.checkAnswers(at+5*sec, maxGracefulPause, p)
		p.thaw()
		w.conclude(l)
	})
}
