package forward

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
)

// tryLease takes no lock, so the simulator, which is one goroutine, cannot see this race.
func TestAnEndedLeasesUnitsAreNotSpentUnderTheNext(t *testing.T) {
	const ended, now = clock.Instant(100), clock.Instant(200)
	f, h := new(Forwarder), &hotKey{key: "k", hash: 1}
	f.hot.slots[slotOf(h.hash)].Store(h)
	try := func(at clock.Instant) bool {
		return f.tryLease(h.hash, &buckets.Op{Key: h.key, Cost: 1}, at, new(buckets.Result))
	}
	for range 500 {
		h.lease.Store(&lease{key: h, amount: 8192, until: ended, pins: 1})
		for i := range h.stripes {
			h.stripes[i].state.Store(32)
		}
		if !try(ended - 1) {
			t.Fatal("a lease that has units admits nothing")
		}
		var trying, replaced atomic.Bool
		var caller sync.WaitGroup
		caller.Go(func() {
			for trying.Store(true); !replaced.Load() && !t.Failed(); {
				if try(now) {
					t.Error("an ended lease has admitted a check")
				}
			}
		})
		for !trying.Load() {
			runtime.Gosched()
		}
		f.mu.Lock()
		f.replaceLease(h, &lease{key: h, until: 2 * now}, now)
		f.mu.Unlock()
		replaced.Store(true)
		caller.Wait()
	}
}
