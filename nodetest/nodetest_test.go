package nodetest_test

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/nodetest"
)

func TestTheClockDecidesTheCalendar(t *testing.T) {
	n, clock := nodetest.New(t, time.Date(2028, time.February, 1, 0, 0, 0, 0, time.UTC), node.Config{})
	monthly := bucket.Request{Limit: "quota", Rule: bucket.CalendarWindow(1, bucket.AlignMonth, time.UTC)}
	for _, step := range []struct {
		advance, retry time.Duration
	}{{0, 0}, {29*24*time.Hour - time.Second, time.Second}, {time.Second, 0}} {
		clock.Advance(step.advance)
		if d, err := n.Check(t.Context(), monthly); err != nil || d.Allowed != (step.retry == 0) || d.RetryAfter != step.retry {
			t.Errorf("at %s: %+v, %v", clock.Now(), d, err)
		}
	}
}

func TestAdvanceGrantsWaitersAtTheirOwnTimes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, clock := nodetest.New(t, time.Now(), node.Config{})
		admitted := make(chan bool, 10)
		for range cap(admitted) {
			go func() {
				d, _ := n.Wait(t.Context(), bucket.Request{Limit: "mail", Rule: bucket.LeakyBucket(1, time.Second, 0)})
				if d.Allowed {
					admitted <- true
				}
			}()
		}
		synctest.Wait()
		clock.Advance(5 * time.Second)
		if synctest.Wait(); len(admitted) != 6 {
			t.Errorf("%d admitted in five seconds, want 6", len(admitted))
		}
	})
}

func TestNodesThatAreCutApartRelayThroughAThird(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var network nodetest.Network
		nodes := network.Cluster(t, 3, node.Config{FailoverWait: 3 * time.Second})
		network.Cut(nodes[0], nodes[1])
		start := time.Now()
		for key := range 50 {
			req := bucket.Request{Limit: "api", Key: strconv.Itoa(key), Rule: bucket.FixedWindow(5, time.Hour)}
			if d, err := nodes[0].Check(t.Context(), req); !d.Allowed {
				t.Fatalf("key %d: %+v, %v", key, d, err)
			}
		}
		if time.Since(start) < time.Second/2 {
			t.Error("no check met the cut")
		}
	})
}
