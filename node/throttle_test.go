package node_test

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/nodetest"
)

// takeAll checks req until it is refused, and returns how often it was admitted.
func takeAll(t *testing.T, l bucket.Limiter, req bucket.Request) (admitted int) {
	t.Helper()
	for ; admitted < 10_000; admitted++ {
		d, err := l.Check(t.Context(), req)
		if err != nil {
			t.Fatal(err)
		}
		if !d.Allowed {
			break
		}
	}
	return admitted
}

func TestAThrottleSlowsADrainedBucketWithoutStallingIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes := nodetest.Memory(t, 3, node.Config{Limits: []byte("limits: {api: {token_bucket: 600/m}}")})
		req := bucket.Request{Limit: "api", Key: "k"}
		for i, step := range []struct {
			what   string
			factor float64
			idle   time.Duration
			want   int
		}{
			{"the whole burst", 1, 0, 600},
			{"half the rate at once", 0.5, time.Second, 5},
			{"a tenth of it at once", 0.1, 3 * time.Second, 3},
			{"a tenth of the burst after a rest", 0.1, 10 * time.Minute, 60},
			{"no burst for the lift itself", 1, 0, 0},
			{"the whole rate at once", 1, time.Second, 10},
			{"nothing under the lowest throttle", 0.000001, 0, 0},
			{"the whole rate after it", 1, time.Second, 10},
		} {
			if err := nodes[0].Throttle(t.Context(), req, step.factor, time.Hour); err != nil {
				t.Fatal(err)
			}
			synctest.Wait()
			got := takeAll(t, nodes[i%3], req)
			time.Sleep(step.idle + 10*time.Millisecond)
			if got += takeAll(t, nodes[i%3], req); got != step.want {
				t.Errorf("%s: %d admitted, want %d", step.what, got, step.want)
			}
		}
	})
}

func TestThrottlesInAnyOrderStayWithinTheRule(t *testing.T) {
	for seed := range uint64(8) {
		random := rand.New(rand.NewPCG(seed, 0))
		n, clock := nodetest.New(t, time.Now(), node.Config{})
		rate, burst := 1+random.Int64N(20), 1+random.Int64N(40)
		req := bucket.Request{Limit: "api", Key: "k", Rule: bucket.TokenBucket(rate, time.Second, burst)}
		room, due, total := float64(burst), 0.0, 0 // room is the unthrottled bucket's
		for range 200 {
			factor := min(0.01+1.3*random.Float64(), 1)
			if err := n.Throttle(t.Context(), req, factor, time.Hour); err != nil {
				t.Fatal(err)
			}
			greedy, step := random.IntN(5) > 0, time.Second/time.Duration(10*rate)
			for range 1 + random.IntN(60) {
				if large := req; !greedy && burst > 1 { // over most throttled bursts
					large.Cost = burst - random.Int64N(burst/2)
					d, err := n.Check(t.Context(), large)
					if err != nil || d.Reason == bucket.Never {
						t.Fatalf("seed %d: a cost of %d in %d: %+v, %v", seed, large.Cost, burst, d, err)
					} else if d.Allowed {
						room, total = room-float64(large.Cost), total+int(large.Cost)
					}
				}
				if greedy {
					got := takeAll(t, n, req)
					room, total, due = room-float64(got), total+got, due+factor/10
				}
				if room < -1e-6 {
					t.Fatalf("seed %d: %d/s with a burst of %d is exceeded by %v", seed, rate, burst, -room)
				}
				clock.Advance(step)
				room = min(room+step.Seconds()*float64(rate), float64(burst))
			}
		}
		if float64(total) < 0.9*due {
			t.Errorf("seed %d: %d admitted of the %.0f that the throttles allow", seed, total, due)
		}
		_ = n.Close()
	}
}
