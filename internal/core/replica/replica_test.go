package replica

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
)

// A decision holds its partition's lock until it is in the journal, which is closed after Stop.
func TestStopWaitsForADecisionUnderWay(t *testing.T) {
	r := &Replica{parts: make([]partition, 3)}
	r.ServeUntil(2)
	var journalled atomic.Bool
	var stopping sync.WaitGroup
	r.parts[1].mu.Lock()
	stopping.Go(func() {
		if r.Stop(); !journalled.Load() {
			t.Error("Stop has returned before the decision")
		}
	})
	for r.serving(1) {
		runtime.Gosched()
	}
	journalled.Store(true)
	r.parts[1].mu.Unlock()
	stopping.Wait()
}
