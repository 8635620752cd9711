package gate

import (
	"context"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestABurstIsServedInOrderAndAStandingQueueNewestFirst(t *testing.T) {
	for age, want := range map[time.Duration][]int{standing / 2: {0, 1, 2}, 2 * standing: {2, 1, 0}} {
		synctest.Test(t, func(t *testing.T) {
			var g Gate
			g.SetLimit(10)
			g.Enter(t.Context(), 10, 0)
			var order []int
			for i := range 3 {
				go func() {
					if g.Enter(t.Context(), 6, time.Hour) {
						order = append(order, i)
						g.Leave(6)
					}
				}()
				synctest.Wait()
			}
			time.Sleep(age)
			g.Leave(10)
			synctest.Wait()
			if used, _ := g.Usage(); !slices.Equal(order, want) || used != 0 {
				t.Errorf("after %v: order %v with %d inside, want %v with none", age, order, used, want)
			}
		})
	}
}

func TestACallerIsTurnedAwayWhileItHasTimeLeft(t *testing.T) {
	for deadline, want := range map[time.Duration]time.Duration{time.Hour: time.Second, time.Second: time.Second / 2} {
		synctest.Test(t, func(t *testing.T) {
			var g Gate
			if !g.Enter(t.Context(), 1000, 0) {
				t.Fatal("a weight over the limit did not enter an empty gate")
			}
			ctx, cancel := context.WithTimeout(t.Context(), deadline)
			defer cancel()
			start := time.Now()
			if entered := g.Enter(ctx, 1, time.Second); entered || time.Since(start) != want {
				t.Errorf("with %v left: entered %v after %v, want a refusal after %v", deadline, entered, time.Since(start), want)
			}
			if used, refusals := g.Usage(); used != 1000 || refusals != 1 {
				t.Errorf("%d inside and %d refusals, want 1000 and 1", used, refusals)
			}
		})
	}
}

func TestThoseBehindACallerThatGivesUpMoveOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g Gate
		g.SetLimit(10)
		g.Enter(t.Context(), 5, 0)
		go g.Enter(t.Context(), 10, time.Millisecond)
		synctest.Wait()
		if !g.Enter(t.Context(), 5, time.Hour) {
			t.Error("a caller that fits was refused")
		}
	})
}

func TestOnlyAStandingQueueTurnsAGreedyCallerAway(t *testing.T) {
	for age, want := range map[time.Duration]bool{standing / 2: false, 2 * standing: true} {
		synctest.Test(t, func(t *testing.T) {
			var g Gate
			g.SetLimit(10)
			g.Enter(t.Context(), 10, 0)
			go g.Enter(t.Context(), 1, time.Hour)
			time.Sleep(age)
			g.Leave(10)
			if greedy, modest := g.Crowded(time.Second, true), g.Crowded(time.Second, false); greedy != want || modest {
				t.Errorf("after a queue of %v: crowded for the greedy %v and for others %v", age, greedy, modest)
			}
			for range 4 {
				if time.Sleep(speedSpan / 2); g.Crowded(time.Second, true) != want {
					t.Errorf("after a queue of %v: the answer changed for a caller that stayed greedy", age)
				}
			}
			if time.Sleep(speedSpan); g.Crowded(time.Second, true) {
				t.Errorf("after a queue of %v: still crowded after a calm", age)
			}
		})
	}
}

// The bystander stands for a connection's writer, which has to run for any answer to leave.
func TestABystanderWaitsBehindFewOfThoseThatHaveGotIn(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	synctest.Test(t, func(t *testing.T) {
		const callers, rounds = yieldsPerLimit, 1000
		var g Gate
		var done atomic.Int64
		var stop atomic.Bool
		g.SetLimit(callers)
		for range callers {
			go func() {
				for !stop.Load() && g.Run(t.Context(), 1, time.Hour) {
					done.Add(1)
					g.Leave(1)
				}
			}()
		}
		for range rounds {
			runtime.Gosched()
		}
		stop.Store(true)
		if each := float64(done.Load()) / rounds; each < 0.25 || each > 2 {
			t.Errorf("%.1f callers ran between two turns of the bystander", each)
		}
	})
}

func TestTheWaitToYieldIsWithinTheCallersPatience(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := Gate{yielder: make(chan struct{}, 1)}
		g.yielder <- struct{}{} // Another caller stands in a long run queue.
		for deadline, want := range map[time.Duration]time.Duration{time.Hour: yieldWait, yieldWait: yieldWait / 2} {
			ctx, cancel := context.WithTimeout(t.Context(), deadline)
			if start := time.Now(); !g.Run(ctx, 1, time.Hour) || time.Since(start) != want {
				t.Errorf("with %v left it took %v, want %v", deadline, time.Since(start), want)
			}
			g.Leave(1)
			cancel()
		}
	})
}
