package sim

import (
	"bytes"
	"math/rand/v2"
	"runtime/metrics"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/link"
	"github.com/rlnode/rlnode/internal/roster"
)

// fuzzWorld is always the same, so that recorded frames name its members and rosters.
func fuzzWorld(place roster.Place) *world {
	w := newWorld(rand.New(rand.NewPCG(1, 2)), setting{
		partitions: 16, replicas: 2, disks: true, ports: true, latency: 200 * time.Microsecond, place: place,
	})
	w.form(3, 0)
	w.burst(w.newKeys(4, "budget", bucket.FixedWindow(40, time.Hour)))
	w.run(10 * ms)
	return w
}

// realFrames returns a few of each shape of frame that the first host receives in an eventful run.
func realFrames(place roster.Place) (frames [][]byte) {
	w, shapes := fuzzWorld(place), map[[3]int]bool{}
	w.overhear = func(to *end, frame []byte) {
		if shape := [3]int{len(frame) / 8, int(frame[10]), int(frame[min(14, len(frame)-1)])}; to.process.host == w.hosts[0] && !shapes[shape] {
			shapes[shape], frames = true, append(frames, bytes.Clone(frame))
		}
	}
	l, all := &load{w: w}, w.running()
	for _, start := range []func(){l.budgets, l.rates, l.groups, l.waiters, l.permits, l.hotRate} {
		start()
	}
	w.run(500 * ms)
	w.after(sec, w.sever(all[0], all[1], true))
	w.run(1500 * ms)
	w.start(w.addHost())
	w.run(500 * ms)
	all[2].kill()
	w.run(500 * ms)
	w.killAll()
	w.saved = true
	w.startAll(0)
	return frames
}

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// FuzzReceive gives a serving node any frame, from a peer or from a client,
// and lets the cluster run on. Nothing may panic or allocate out of proportion.
func FuzzReceive(f *testing.F) {
	place := sharedPlace(16)
	for _, frame := range realFrames(place) {
		f.Add(frame, uint8(0))
		f.Add(frame, uint8(2))
	}
	ping := link.PingBody{Use: true, Source: true}.Append([]byte{byte(link.Ping)})
	f.Add(append(append(make([]byte, 9), byte(4+len(ping)), byte(len(ping)), 0, 0, 0), ping...), uint8(2))
	f.Fuzz(func(t *testing.T, frame []byte, sender uint8) {
		w := fuzzWorld(place)
		w.lying = true
		p, before := w.hosts[0].process, allocated()
		p.do(func() {
			conn := p.openEnds()[sender%2].conn
			if sender&2 != 0 {
				var err error
				if conn, err = p.Open(link.ClientBit|7, sender&1 != 0, func() {}, p.now()); err != nil {
					t.Fatal(err)
				}
			}
			_ = p.Receive(conn, bytes.Clone(frame), p.now())
		})
		w.run(200 * ms)
		if used := allocated() - before; used > 16<<20+1000*uint64(len(frame)) {
			t.Fatalf("a frame of %d bytes led to %d being allocated", len(frame), used)
		}
		if sender&2 != 0 && (w.failed() || !w.whole()) {
			t.Fatalf("a client upset the cluster: %v%s", w.failures, w.describe())
		}
	})
}
