package clock

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// Many clocks run at once, as a cluster's do in one test, so the race detector sees what they share.
func TestAnAlarmThatIsAlreadyDueTicksWithNoDelay(t *testing.T) {
	const clocks, rounds, ticksInARound = 8, 20, 500
	synctest.Test(t, func(t *testing.T) {
		stop := make(chan struct{})
		var running sync.WaitGroup
		for range clocks {
			running.Go(func() {
				c, ticks := New(), 0
				c.Run(stop, func(now Instant) {
					if want := origin.Add(time.Duration(ticks/ticksInARound) * time.Second); now != want {
						t.Errorf("tick %d came at %d, want %d", ticks, now, want)
					}
					if ticks++; ticks%ticksInARound == 0 {
						now = now.Add(time.Second)
					}
					c.Alarm(now)
				})
				if ticks != rounds*ticksInARound {
					t.Errorf("%d ticks, want %d", ticks, rounds*ticksInARound)
				}
			})
		}
		time.Sleep(rounds*time.Second - time.Millisecond)
		close(stop)
		running.Wait()
	})
}
