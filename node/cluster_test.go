package node_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/nodetest"
)

func check(t testing.TB, n bucket.Limiter, reqs ...bucket.Request) bucket.Decision {
	t.Helper()
	d, err := n.Check(t.Context(), reqs...)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

// wantAdmitted makes tries checks through the nodes in turn.
func wantAdmitted(t *testing.T, want, tries int, nodes []*node.Node, reqs ...bucket.Request) {
	t.Helper()
	got := 0
	for i := range tries {
		if check(t, nodes[i%len(nodes)], reqs...).Allowed {
			got++
		}
	}
	if got != want {
		t.Fatalf("admitted %d of %d, want %d", got, tries, want)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func with(rule bucket.Rule) bucket.Request { return bucket.Request{Limit: "l", Key: "k", Rule: rule} }

func onCluster(t *testing.T, size int, cfg node.Config, story func(*testing.T, *nodetest.Network, []*node.Node)) {
	synctest.Test(t, func(t *testing.T) {
		var network nodetest.Network
		story(t, &network, network.Cluster(t, size, cfg))
	})
}

func TestEveryNodeSharesOneBucket(t *testing.T) {
	onCluster(t, 2, node.Config{}, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		wantAdmitted(t, 1, 30, nodes, with(bucket.TokenBucket(1, 30*time.Second, 1)))
	})
}

func TestRetryTimeIsTheSameFromEveryNode(t *testing.T) {
	onCluster(t, 3, node.Config{}, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		req := with(bucket.SlidingWindow(2, time.Minute))
		for _, n := range nodes[:2] {
			wantAdmitted(t, 1, 1, []*node.Node{n}, req)
			time.Sleep(10 * time.Second)
		}
		for _, n := range nodes {
			if d := check(t, n, req); d.Allowed || d.RetryAfter != 40*time.Second {
				t.Errorf("%s: got %+v, want a retry in 40 s", n.Name(), d)
			}
		}
	})
}

func TestConcurrentCallersGetExactlyTheLimit(t *testing.T) {
	for _, size := range []int{1, 3, 9} {
		for _, amount := range []int64{450, 45_000} { // the second is leased
			onCluster(t, size, node.Config{}, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
				var admitted atomic.Int64
				var callers sync.WaitGroup
				for i := range 30 {
					callers.Go(func() {
						for range amount * 40 / 450 {
							if check(t, nodes[i%size], with(bucket.FixedWindow(amount, time.Minute))).Allowed {
								admitted.Add(1)
							}
						}
					})
				}
				if callers.Wait(); admitted.Load() != amount {
					t.Errorf("%d nodes admitted %d, want %d", size, admitted.Load(), amount)
				}
			})
		}
	}
}

func TestADeployKeepsCounts(t *testing.T) {
	onCluster(t, 3, node.Config{}, func(t *testing.T, network *nodetest.Network, nodes []*node.Node) {
		req := with(bucket.FixedWindow(100, time.Hour))
		wantAdmitted(t, 60, 60, nodes, req)
		for i, n := range nodes {
			if err := n.Close(); err != nil {
				t.Fatal(err)
			}
			nodes[i] = network.Start(t, n.Name(), node.Config{})
		}
		wantAdmitted(t, 40, 100, nodes, req)
	})
}

func TestRefusedCallsDoNotDrainTheGroup(t *testing.T) {
	onCluster(t, 3, node.Config{}, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		for group := range 10 { // so that some have different owners
			of := func(user string) []bucket.Request {
				return []bucket.Request{
					{Limit: "group", Key: fmt.Sprint(group), Rule: bucket.FixedWindow(10, time.Minute)},
					{Limit: "user", Key: fmt.Sprint(group, user), Rule: bucket.FixedWindow(5, time.Minute)},
				}
			}
			wantAdmitted(t, 5, 8, nodes, of("u1")...)
			wantAdmitted(t, 5, 5, nodes, of("u2")...)
			wantAdmitted(t, 0, 1, nodes, of("u3")...)
		}
	})
}

func TestACrashForgetsNothing(t *testing.T) {
	onCluster(t, 3, node.Config{}, func(t *testing.T, network *nodetest.Network, nodes []*node.Node) {
		key := func(i int) bucket.Request {
			return bucket.Request{Limit: "l", Key: fmt.Sprint(i), Rule: bucket.FixedWindow(10, time.Hour)}
		}
		for spent, left := 0, nodes; len(left) > 0; spent, left = spent+3, left[1:] {
			for i := range 100 {
				wantAdmitted(t, 3, 3, left, key(i))
				if d := must(left[0].Peek(t.Context(), key(i))); d.Remaining != int64(7-spent) {
					t.Fatalf("%d nodes: key %d has %d left, want %d", len(left), i, d.Remaining, 7-spent)
				}
			}
			time.Sleep(time.Second)
			network.Kill(left[0])
		}
	})
}

func TestFallbacksDuringAnOutage(t *testing.T) {
	limits := `
limits:
  deny:   {token_bucket: 30/h}
  allow:  {token_bucket: 30/h, on_unavailable: allow}
  local:  {token_bucket: 30/h, on_unavailable: local}
  shadow: {token_bucket: 30/h, shadow: true}
`
	onCluster(t, 3, node.Config{Limits: []byte(limits)}, func(t *testing.T, network *nodetest.Network, nodes []*node.Node) {
		cut := nodes[:1]
		network.Kill(cut[0])
		time.Sleep(time.Second)
		start := time.Now()
		d, err := cut[0].Check(t.Context(), bucket.Request{Limit: "deny"})
		if d.Allowed || d.Reason != bucket.Unavailable || !errors.Is(err, bucket.ErrUnavailable) || time.Since(start) > 0 {
			t.Errorf("deny: got %+v, %v after %s", d, err, time.Since(start))
		}
		if cut[0].Ready() == nil {
			t.Error("a node that is cut off says that it is ready")
		}
		for limit, want := range map[string]int{"allow": 50, "shadow": 50, "local": 10} {
			wantAdmitted(t, want, 50, cut, bucket.Request{Limit: limit})
			if d := check(t, cut[0], bucket.Request{Limit: limit}); !d.Degraded {
				t.Errorf("%s: %+v is not marked", limit, d)
			}
		}
		if d, _ := cut[0].Check(t.Context(), bucket.Request{Limit: "allow"}, bucket.Request{Limit: "deny"}); d.Allowed {
			t.Error("a group was admitted although one of its limits could not decide")
		}
	})
}

func TestALeasedKeyStaysTruthful(t *testing.T) {
	onCluster(t, 3, node.Config{}, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		req, left := with(bucket.FixedWindow(100_000, time.Hour)), int64(100_000)
		for _, n := range nodes {
			for range 5000 {
				d := check(t, n, req)
				synctest.Wait()
				if left--; !d.Allowed || d.Remaining > left || d.Remaining < left*3/4 {
					t.Fatalf("got %+v with %d left", d, left)
				}
			}
		}
		if d := must(nodes[0].Peek(t.Context(), req)); d.Remaining != left {
			t.Errorf("peek says %d left, want %d", d.Remaining, left)
		}
		wantAdmitted(t, 300, 300, nodes, req)
		must(nodes[0].Pause(t.Context(), req, time.Minute))
		synctest.Wait()
		wantAdmitted(t, 0, 300, nodes, req)
		must(nodes[0].Reset(t.Context(), req))
		time.Sleep(100 * time.Millisecond) // the most that a refusal is remembered
		wantAdmitted(t, 300, 300, nodes, req)

		top := must(nodes[1].Top(t.Context(), "l", 5))
		if want := []node.KeyCount{{Key: "k", Allowed: 15_600, Denied: 300, Cost: 15_600}}; !slices.Equal(top, want) {
			t.Errorf("top keys are %v, want %v", top, want)
		}
	})
}

// If each copy carried all of a key's permits, these would far outgrow a stream's queue.
func TestThousandsOfPermitsOnOneKey(t *testing.T) {
	onCluster(t, 2, node.Config{}, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		reqs, admitted := slices.Repeat([]bucket.Request{with(bucket.Concurrency(1900, time.Hour))}, 1000), 0
		for _, n := range nodes {
			for _, r := range must(n.Batch(t.Context(), reqs)) {
				if r.Err != nil {
					t.Fatal(r.Err)
				}
				if r.Allowed {
					admitted++
				}
			}
		}
		if admitted != 1900 {
			t.Errorf("admitted %d, want 1,900", admitted)
		}
	})
}

func TestOverridesReachLaterJoiners(t *testing.T) {
	cfg := node.Config{Limits: []byte("limits: {api: {fixed_window: 10/h}}")}
	onCluster(t, 2, cfg, func(t *testing.T, network *nodetest.Network, nodes []*node.Node) {
		if err := errors.Join(nodes[0].SetOverride("api", "vip", bucket.FixedWindow(50, time.Hour)), nodes[1].SetScale("api", 2)); err != nil {
			t.Fatal(err)
		}
		late := []*node.Node{network.Start(t, "late", node.Config{Limits: []byte("limits: {api: {fixed_window: 10/h}, new: unlimited}")})}
		wantAdmitted(t, 100, 120, late, bucket.Request{Limit: "api", Key: "vip"})
		wantAdmitted(t, 20, 30, late, bucket.Request{Limit: "api", Key: "other"})
		wantAdmitted(t, 30, 30, late, bucket.Request{Limit: "new"})
		for _, m := range nodes[0].Members() {
			if m.LimitsDiffer != (m.Name == "late") {
				t.Errorf("%+v", m)
			}
		}
	})
}

func TestNodesOnPortZeroKnowThemselves(t *testing.T) {
	nodes := nodetest.Cluster(t, 3, node.Config{})
	req := with(bucket.FixedWindow(10, time.Hour))
	check(t, nodes[0], req)
	for _, n := range nodes {
		if d := must(n.Peek(t.Context(), req)); d.Remaining != 9 {
			t.Errorf("%s: %d left, want 9", n.Name(), d.Remaining)
		}
		selves, share := 0, 0.0
		for _, m := range n.Members() {
			if share += m.Share; m.Self && m.Name == n.Name() {
				selves++
			}
		}
		if selves != 1 || share != 1 {
			t.Errorf("%s lists %+v", n.Name(), n.Members())
		}
	}
}

func TestAReusedAddressMergesNoClusters(t *testing.T) {
	x := nodetest.Cluster(t, 3, node.Config{Cluster: "x"})
	addr := x[2].Addr()
	if err := x[2].Close(); err != nil {
		t.Fatal(err)
	}
	y := must(node.Start(t.Context(), node.Config{Name: "y1", Cluster: "y", Listen: addr, Logger: quiet()}))
	defer y.Close()
	late := must(node.Start(t.Context(), node.Config{
		Name: "late", Cluster: "x", Listen: "127.0.0.1:0", Join: []string{addr, x[0].Addr()}, Logger: quiet(),
	}))
	defer late.Close()
	if len(y.Members()) != 1 || len(late.Members()) != 3 {
		t.Errorf("y lists %v, and x %v", y.Members(), late.Members())
	}
}

func TestTwoNodesCannotShareAName(t *testing.T) {
	t.Parallel()
	first := nodetest.Cluster(t, 1, node.Config{})[0]
	_, err := node.Start(t.Context(), node.Config{Name: first.Name(), Listen: "127.0.0.1:0", Join: []string{first.Addr()}, Logger: quiet()})
	if err == nil || !strings.Contains(err.Error(), `already named "n1"`) || len(first.Members()) != 1 {
		t.Errorf("got %v, with members %v", err, first.Members())
	}
}

// churn has five visitors each join and leave some times while nodes are under
// load, and returns how many checks were admitted, charged and left undecided.
func churn(t *testing.T, nodes []*node.Node, visits int, visit func(name string) *node.Node) (admitted, charged, failed int64) {
	ctx, stop := context.WithCancel(t.Context())
	const keys, amount = 50, 1 << 30
	key := func(i int) bucket.Request {
		return bucket.Request{Limit: "l", Key: fmt.Sprint(i % keys), Rule: bucket.FixedWindow(amount, time.Hour)}
	}
	var load, visitors sync.WaitGroup
	for _, n := range nodes {
		load.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				if d, _ := n.Check(t.Context(), key(i)); d.Allowed {
					atomic.AddInt64(&admitted, 1)
				} else {
					atomic.AddInt64(&failed, 1)
				}
				time.Sleep(time.Millisecond)
			}
		})
	}
	for v := range 5 {
		visitors.Go(func() {
			for range visits {
				n, second := visit(fmt.Sprint("visitor", v)), make(chan error)
				go func() { second <- n.Close() }()
				if err := errors.Join(n.Close(), <-second); err != nil {
					t.Error(err)
				}
			}
		})
	}
	visitors.Wait()
	stop()
	load.Wait()
	for i := range keys {
		charged += amount - must(nodes[0].Peek(t.Context(), key(i))).Remaining
	}
	return admitted, charged, failed
}

func TestJoinsAndLeavesUnderLoadChargeExactly(t *testing.T) {
	onCluster(t, 2, node.Config{}, func(t *testing.T, network *nodetest.Network, nodes []*node.Node) {
		admitted, charged, failed := churn(t, nodes, visitsInMemory, func(name string) *node.Node { return network.Start(t, name, node.Config{}) })
		if admitted < 1000 || charged != admitted || failed > 0 {
			t.Errorf("%d were admitted, %d charged and %d failed", admitted, charged, failed)
		}
	})
}

// This runs in real time, where a starved host may evict a node: exactness is
// left to the test above.
func TestJoinsAndLeavesLeakNothing(t *testing.T) {
	nodes := nodetest.Cluster(t, 2, node.Config{FailoverWait: 10 * time.Second})
	baseline := runtime.NumGoroutine()
	admitted, _, _ := churn(t, nodes, visitsOverSockets, func(name string) *node.Node {
		return must(node.Start(t.Context(), node.Config{Name: name, Listen: "127.0.0.1:0", Join: []string{nodes[0].Addr()}, Logger: quiet()}))
	})
	if admitted == 0 {
		t.Error("there was no load")
	}
	// Every connection has goroutines, so this covers connections too.
	// A starved visitor may stop before gossip has its farewell. It is then watched until probes
	// find it dead, one visitor every few seconds, so only a count that has stopped falling is a leak.
	for least, since := runtime.NumGoroutine(), time.Now(); least > baseline; time.Sleep(20 * time.Millisecond) {
		if count := runtime.NumGoroutine(); count < least {
			least, since = count, time.Now()
		} else if time.Since(since) > time.Minute {
			var stacks strings.Builder
			_ = pprof.Lookup("goroutine").WriteTo(&stacks, 1)
			t.Fatalf("%d goroutines, from %d:\n%s", runtime.NumGoroutine(), baseline, &stacks)
		}
	}
}
