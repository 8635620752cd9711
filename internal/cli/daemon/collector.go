package daemon

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"

	"github.com/rlnode/rlnode/node"
)

const (
	// leastGarbage is the room for garbage that is left however much is live.
	leastGarbage = 24 << 20
	// ballast is never touched, so it takes no real memory. It lets as much
	// garbage gather between collections, which with a small heap would
	// otherwise come many times a second.
	ballast = 32 << 20
	// program is the memory that the collector does not see, which is mostly code.
	program = 32 << 20

	retuneEvery = 100 * time.Millisecond
)

// heap is what the runtime knows of its memory, in bytes.
type heap struct {
	needed  int64 // No collection can free this: live objects, stacks and the runtime's own.
	scanned int64 // A collection reads this, so it is what one costs.
}

func readHeap() heap {
	samples := []metrics.Sample{
		{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"},
		{Name: "/memory/classes/heap/free:bytes"}, {Name: "/memory/classes/heap/objects:bytes"},
		{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/total:bytes"},
	}
	metrics.Read(samples)
	at := func(i int) int64 { return int64(samples[i].Value.Uint64()) }
	return heap{needed: at(0) - at(1) - at(2) - at(3) + at(4) - ballast, scanned: at(5)}
}

// collectorLimit returns the size at which the collector should hold the process.
//
// A fixed limit makes it run without pause once that much is live. So the limit
// stays above what is needed by as much as a collection reads, which keeps the
// cost for each byte allocated level, as far as the advised memory allows.
func collectorLimit(maxMemory int64, h heap) int64 {
	wanted := max(maxMemory+maxMemory/8+leastGarbage, h.needed+max(h.scanned, h.needed/8, 2*leastGarbage))
	least := h.needed + max(leastGarbage, h.needed/16)
	return max(min(wanted, node.AdvisedMemory(maxMemory)-program), least)
}

// TuneCollector keeps the process near what is live. Left alone, the garbage
// collector lets the heap reach twice that. It does nothing if GOMEMLIMIT is
// set. Call done when the process stops serving.
func TuneCollector(maxMemory int64) (done func()) {
	if os.Getenv("GOMEMLIMIT") != "" {
		return func() {}
	}
	weight, stop := make([]byte, ballast), make(chan struct{})
	var tuner sync.WaitGroup
	tuner.Go(func() {
		defer runtime.KeepAlive(weight)
		tick := time.NewTicker(retuneEvery)
		defer tick.Stop()
		for set := int64(0); ; {
			// Setting it stops the world, so small changes are left out.
			if limit := collectorLimit(maxMemory, readHeap()) + ballast; max(limit-set, set-limit) > leastGarbage/8 {
				set = limit
				debug.SetMemoryLimit(limit)
			}
			select {
			case <-tick.C:
			case <-stop:
				return
			}
		}
	})
	return func() {
		close(stop)
		tuner.Wait()
	}
}
