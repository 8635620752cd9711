package node_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/nodetest"
)

// withJobsInDoubt leaves three nodes of five. Each of jobs is in doubt, and nodes[0] has just given it the one permit of its share.
func withJobsInDoubt(t *testing.T, hold time.Duration, story func(t *testing.T, network *nodetest.Network, nodes []*node.Node, jobs []bucket.Request)) {
	limits := fmt.Appendf(nil, "limits: {jobs: {concurrency: 3, hold: %v, on_unavailable: local}, calls: {token_bucket: 9/s}}", hold)
	onCluster(t, 5, node.Config{Limits: limits}, func(t *testing.T, network *nodetest.Network, nodes []*node.Node) {
		for i := range 200 { // These horizons keep the doubt up for longer than a hold.
			must(nodes[0].Pause(t.Context(), bucket.Request{Limit: "jobs", Key: fmt.Sprint("paused", i)}, time.Hour))
		}
		for _, lost := range nodes[3:] {
			for _, n := range nodes[:3] {
				network.Cut(lost, n)
			}
		}
		time.Sleep(10 * time.Second)
		var jobs []bucket.Request
		for i := range 200 {
			if req := (bucket.Request{Limit: "jobs", Key: fmt.Sprint(i), ID: "job"}); check(t, nodes[0], req).Degraded {
				jobs = append(jobs, req)
			}
		}
		if len(jobs) == 0 {
			t.Fatal("no key is in doubt")
		}
		story(t, network, nodes, jobs)
	})
}

func TestAWaitRenewsAFallbacksPermitWithoutItsOwner(t *testing.T) {
	withJobsInDoubt(t, time.Minute, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node, jobs []bucket.Request) {
		time.Sleep(20 * time.Second)
		for _, req := range jobs {
			if d, err := nodes[0].Wait(t.Context(), req); !d.Allowed || !d.Degraded || !d.Repeated || d.PermitFor != time.Minute {
				t.Fatalf("got %+v, %v", d, err)
			}
		}
	})
}

func TestAWaitAsksAgainForAFallbacksPermitThatHasLapsed(t *testing.T) {
	const hold = 100 * time.Millisecond
	withJobsInDoubt(t, hold, func(t *testing.T, network *nodetest.Network, nodes []*node.Node, jobs []bucket.Request) {
		time.Sleep(hold)
		network.Cut(nodes[0], nodes[1]) // The rates that it holds answer late.
		var waits sync.WaitGroup
		var late atomic.Int64
		for _, job := range jobs {
			job.ID = ""
			waits.Go(func() {
				start := time.Now()
				if d, _ := nodes[0].Wait(t.Context(), job, bucket.Request{Limit: "calls", Key: job.Key}); !d.Allowed || !d.Degraded {
					return
				} else if time.Since(start) > hold {
					late.Add(1)
				}
				if d, _ := nodes[0].Check(t.Context(), job); d.Allowed && d.Degraded {
					t.Errorf("the one permit of %q was given twice", job.Key)
				}
			})
		}
		if waits.Wait(); late.Load() == 0 {
			t.Error("no wait outlasted its permit")
		}
	})
}
