package node_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/nodetest"
)

// Nothing refills while a test runs. A capacity of 120 gives each of three nodes an allowance of 10.
const localLimits = `limits:
  api:
    fixed_window: 120/24h
    local_first: true
    tiers: {paid: {fixed_window: 240/24h}, tiny: {fixed_window: 5/24h}}
  hot:     {fixed_window: 45000/24h, local_first: true}
  plain:   {fixed_window: 50/24h}
  sliding: {sliding_window: 120/24h, local_first: true}
  tokens:  {token_bucket: 1/h, burst: 120, local_first: true}
`

func on(limit, key string) bucket.Request { return bucket.Request{Limit: limit, Key: key} }

func onLocalFirst(t *testing.T, story func(*testing.T, []*node.Node)) {
	onCluster(t, 3, node.Config{Limits: []byte(localLimits)}, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) { story(t, nodes) })
}

// startAllowances uses the rules of reqs, which spends nothing, and waits for their allowances.
func startAllowances(t *testing.T, nodes []*node.Node, reqs ...bucket.Request) {
	t.Helper()
	for _, req := range reqs {
		check(t, nodes[0], req)
		req.Cost = max(req.Cost, 1)
		must(nodes[0].Refund(t.Context(), req))
	}
	time.Sleep(3 * time.Second)
}

// awaitReports lets local answers reach their owners. Until then they count only
// against the rule that they were given under, and not against a smaller one.
func awaitReports() { time.Sleep(10 * time.Millisecond) }

func estimatedBy(nodes []*node.Node) (count int64) {
	for _, n := range nodes {
		for _, l := range n.Stats().Limits {
			count += l.Estimated
		}
	}
	return count
}

// wantLocalFirst requires that exactly want calls are admitted, and some of them from allowances.
func wantLocalFirst(t *testing.T, want int, nodes []*node.Node, reqs ...bucket.Request) {
	t.Helper()
	before := estimatedBy(nodes)
	if wantAdmitted(t, want, want+30, nodes, reqs...); estimatedBy(nodes) == before {
		t.Fatal("no call was answered from an allowance")
	}
}

// spendLocally makes count calls that must all be answered from allowances.
func spendLocally(t *testing.T, count int, nodes []*node.Node, req bucket.Request) {
	t.Helper()
	for i := range count {
		if d := check(t, nodes[i%len(nodes)], req); !d.Allowed || !d.Estimated {
			t.Fatalf("call %d got %+v, want a local yes", i, d)
		}
	}
}

func allowanceOf(n *node.Node, limit, tier string) node.Allowance {
	for _, l := range must(n.Limits()) {
		for _, a := range l.Allowances {
			if l.Name == limit && a.Tier == tier {
				return a
			}
		}
	}
	return node.Allowance{}
}

func TestLocalFirstIsExactUnderEachAlgorithm(t *testing.T) {
	onLocalFirst(t, func(t *testing.T, nodes []*node.Node) {
		own := with(bucket.FixedWindow(120, time.Hour))
		own.Rule.LocalFirst = true
		reqs := []bucket.Request{on("api", "k"), on("sliding", "k"), on("tokens", "k"), own}
		startAllowances(t, nodes, reqs...)
		for _, req := range reqs {
			wantLocalFirst(t, 120, nodes, req)
		}
	})
}

func TestLocalFirstInABatch(t *testing.T) {
	onLocalFirst(t, func(t *testing.T, nodes []*node.Node) {
		startAllowances(t, nodes, on("api", "warm"))
		reqs := make([]bucket.Request, 100)
		for i := range reqs {
			reqs[i] = on("api", fmt.Sprint(i%2))
		}
		var admitted, local int64
		for _, n := range nodes {
			for _, r := range must(n.Batch(t.Context(), reqs)) {
				if r.Err != nil {
					t.Fatal(r.Err)
				}
				if r.Allowed {
					admitted++
				}
				if r.Estimated {
					local++
				}
			}
		}
		if admitted != 240 || local == 0 || local != estimatedBy(nodes) {
			t.Errorf("admitted %d, want 240; %d are marked as estimated, and %d counted so", admitted, local, estimatedBy(nodes))
		}
	})
}

func TestLocalFirstWithTiersOverridesAndScales(t *testing.T) {
	onLocalFirst(t, func(t *testing.T, nodes []*node.Node) {
		paid, tiny := bucket.Request{Limit: "api", Key: "p", Tier: "paid"}, bucket.Request{Limit: "api", Key: "t", Tier: "tiny"}
		if err := nodes[1].SetOverride("api", "acme", bucket.FixedWindow(360, 24*time.Hour)); err != nil {
			t.Fatal(err)
		}
		startAllowances(t, nodes, on("api", "k"), on("api", "acme"), paid, tiny)
		own, rich, poor := allowanceOf(nodes[2], "api", ""), allowanceOf(nodes[2], "api", "paid"), allowanceOf(nodes[2], "api", "tiny")
		if own.Units != 10 || rich.Units != 20 || poor.Units != 0 || !strings.Contains(poor.WhyNot, "too small") {
			t.Errorf("the allowances are %+v, %+v and %+v", own, rich, poor)
		}
		wantLocalFirst(t, 120, nodes, on("api", "k"))
		wantLocalFirst(t, 240, nodes, paid)
		wantLocalFirst(t, 360, nodes, on("api", "acme"))
		wantAdmitted(t, 5, 20, nodes, tiny)

		// A key that moves to a smaller tier keeps what it has spent.
		spendLocally(t, 45, nodes, bucket.Request{Limit: "api", Key: "moves", Tier: "paid"})
		awaitReports()
		wantAdmitted(t, 75, 100, nodes, on("api", "moves"))

		if err := nodes[0].SetScale("api", 0.5); err != nil {
			t.Fatal(err)
		}
		startAllowances(t, nodes, on("api", "scaled"))
		if a := allowanceOf(nodes[2], "api", ""); a.Units != 5 {
			t.Errorf("the scaled limit has %+v", a)
		}
		wantLocalFirst(t, 60, nodes, on("api", "scaled"))
	})
}

func TestLocalFirstUnderAThrottle(t *testing.T) {
	onLocalFirst(t, func(t *testing.T, nodes []*node.Node) {
		startAllowances(t, nodes, on("api", "k"))
		spendLocally(t, 24, nodes, on("api", "k"))
		if err := nodes[0].Throttle(t.Context(), on("api", ""), 0.5, time.Hour); err != nil {
			t.Fatal(err)
		}
		awaitReports()
		wantAdmitted(t, 36, 100, nodes, on("api", "k"))
	})
}

func TestLocalFirstInAGroup(t *testing.T) {
	onLocalFirst(t, func(t *testing.T, nodes []*node.Node) {
		startAllowances(t, nodes, on("api", "warm"), on("tokens", "warm"))
		if d := check(t, nodes[0], on("api", "k"), on("plain", "k")); !d.Estimated || d.Limit != "plain" {
			t.Errorf("got %+v, want the limit with the least left, as an estimate", d)
		}
		wantLocalFirst(t, 49, nodes, on("api", "k"), on("plain", "k"))
		// The refused groups gave back what they drew from allowances.
		wantLocalFirst(t, 70, nodes, on("api", "k"), on("tokens", "k"))
		wantAdmitted(t, 50, 80, nodes, on("tokens", "k"))
	})
}

func TestALocalAnswerThatStallsAcrossAnEdgeCountsInTheNewWindow(t *testing.T) {
	limits := []byte("limits: {w: {fixed_window: 120/1m, align: epoch, local_first: true}}")
	onCluster(t, 3, node.Config{Limits: limits}, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		req, warm := on("w", "k"), on("w", "warm")
		startAllowances(t, nodes, warm)
		wantAdmitted(t, 120, 200, nodes[1:2], req)
		edge := time.Now().Truncate(time.Minute).Add(time.Minute)
		for ; time.Until(edge) > 2*time.Second; time.Sleep(time.Second) {
			check(t, nodes[0], warm)
		}
		time.Sleep(time.Until(edge) - 300*time.Millisecond)
		resume := must(nodes[0].StallCheck(bucket.Request{Limit: req.Limit, Key: req.Key, Cost: 10}))
		if time.Sleep(1400 * time.Millisecond); !resume() {
			t.Fatal("the check was not admitted locally")
		}
		time.Sleep(50 * time.Millisecond)
		wantAdmitted(t, 110, 200, nodes[1:2], req)
	})
}

func TestLocalFirstWithWaiters(t *testing.T) {
	onLocalFirst(t, func(t *testing.T, nodes []*node.Node) {
		req := with(bucket.TokenBucket(1, time.Second, 120))
		req.Rule.LocalFirst = true
		startAllowances(t, nodes, req)
		ctx, cancel := context.WithTimeout(t.Context(), 5500*time.Millisecond)
		defer cancel()
		var admitted atomic.Int64
		var callers sync.WaitGroup
		for i := range 150 {
			callers.Go(func() {
				if d, err := nodes[i%3].Wait(ctx, req); err == nil && d.Allowed {
					admitted.Add(1)
				}
			})
		}
		if callers.Wait(); admitted.Load() != 125 || estimatedBy(nodes) == 0 {
			t.Errorf("admitted %d, %d of them locally; want the burst and five more", admitted.Load(), estimatedBy(nodes))
		}
	})
}

func TestAdjustmentsSeeLocalAnswers(t *testing.T) {
	onLocalFirst(t, func(t *testing.T, nodes []*node.Node) {
		startAllowances(t, nodes, on("api", "warm"))
		for key, c := range map[string]struct {
			adjust func(context.Context, bucket.Request) (bucket.Decision, error)
			left   int
		}{
			"peek": {nodes[1].Peek, 96}, "refund": {nodes[1].Refund, 106}, "charge": {nodes[1].Charge, 86}, "reset": {nodes[1].Reset, 120},
		} {
			spendLocally(t, 24, nodes, on("api", key))
			d := must(c.adjust(t.Context(), bucket.Request{Limit: "api", Key: key, Cost: 10}))
			if key == "peek" && (d.Remaining != 96 || d.Estimated) {
				t.Errorf("peeked %+v, want exactly 96", d)
			}
			wantAdmitted(t, c.left, 150, nodes, on("api", key))
		}

		// No node goes on refusing a spent key that has been refunded or reset.
		must(nodes[0].Refund(t.Context(), bucket.Request{Limit: "api", Key: "peek", Cost: 7}))
		time.Sleep(time.Millisecond)
		wantAdmitted(t, 7, 30, nodes[1:], on("api", "peek"))
		must(nodes[0].Reset(t.Context(), on("api", "peek")))
		time.Sleep(time.Millisecond)
		wantAdmitted(t, 120, 150, nodes[1:], on("api", "peek"))
	})
}

func TestAPauseStopsLocalAnswers(t *testing.T) {
	onLocalFirst(t, func(t *testing.T, nodes []*node.Node) {
		req := on("api", "k")
		startAllowances(t, nodes, req)
		spendLocally(t, 24, nodes, req)
		must(nodes[0].Pause(t.Context(), req, 2*time.Second))
		time.Sleep(time.Millisecond) // A pause binds within a round trip.
		wantAdmitted(t, 0, 30, nodes, req)
		time.Sleep(2 * time.Second)
		wantAdmitted(t, 96, 150, nodes, req)
	})
}

func TestLocalFirstAcrossReloads(t *testing.T) {
	file := filepath.Join(t.TempDir(), "limits.yaml")
	write := func(amount int, localFirst bool) {
		if err := os.WriteFile(file, fmt.Appendf(nil, "limits: {api: {fixed_window: %d/24h, local_first: %t}}", amount, localFirst), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write(240, true)
	onCluster(t, 3, node.Config{LimitsFile: file}, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		reload := func(amount int, localFirst bool) {
			write(amount, localFirst)
			for _, n := range nodes {
				if err := n.Reload(); err != nil {
					t.Fatal(err)
				}
			}
		}
		startAllowances(t, nodes, on("api", "warm"))
		spendLocally(t, 54, nodes, on("api", "lowered"))
		reload(120, true)
		awaitReports()
		wantAdmitted(t, 66, 100, nodes, on("api", "lowered"))

		startAllowances(t, nodes, on("api", "warm"))
		spendLocally(t, 24, nodes, on("api", "off"))
		reload(120, false)
		before := estimatedBy(nodes)
		if wantAdmitted(t, 96, 150, nodes, on("api", "off")); estimatedBy(nodes) != before {
			t.Error("a limit that is no longer local first was answered from an allowance")
		}
	})
}

func TestLocalFirstOnAHotKey(t *testing.T) {
	onLocalFirst(t, func(t *testing.T, nodes []*node.Node) {
		startAllowances(t, nodes, on("hot", "warm"))
		var admitted atomic.Int64
		var callers sync.WaitGroup
		for i := range 30 {
			callers.Go(func() {
				for range 4000 {
					if check(t, nodes[i%3], on("hot", "k")).Allowed {
						admitted.Add(1)
					}
				}
			})
		}
		if callers.Wait(); admitted.Load() != 45_000 || estimatedBy(nodes) == 0 {
			t.Errorf("admitted %d, want 45000; %d were local", admitted.Load(), estimatedBy(nodes))
		}
	})
}

func TestALocalAnswerAllocatesNothing(t *testing.T) {
	onLocalFirst(t, func(t *testing.T, nodes []*node.Node) {
		ctx, reqs := t.Context(), []bucket.Request{on("hot", "k")}
		startAllowances(t, nodes, reqs...)
		if allocs := testing.AllocsPerRun(1000, func() {
			if d, err := nodes[0].Check(ctx, reqs...); err != nil || !d.Estimated {
				t.Fatal("the answer was not local")
			}
		}); allocs != 0 {
			t.Errorf("%v allocations for each check", allocs)
		}
	})
}

func TestAFloodOfTightKeysCostsOnlySpeed(t *testing.T) {
	const keys, memory = 20_000, 8 << 20 // Their buckets fit several times over, and the marks of their tightness do not.
	onCluster(t, 3, node.Config{Limits: []byte(localLimits), MaxMemory: memory}, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		startAllowances(t, nodes, on("api", "warm"))
		spendLocally(t, 3, nodes, on("api", "warm"))
		reqs := make([]bucket.Request, 500)
		for round, c := range []struct {
			cost    int64
			allowed bool
		}{{10, true}, {100, true}, {11, false}, {10, true}, {1, false}} {
			for first := 0; first < keys; first += len(reqs) {
				for i := range reqs {
					reqs[i] = bucket.Request{Limit: "api", Key: fmt.Sprint(first + i), Cost: c.cost}
				}
				for i, r := range must(nodes[round%3].Batch(t.Context(), reqs)) {
					if r.Err != nil || r.Allowed != c.allowed {
						t.Fatalf("round %d, key %d: got %+v, want allowed to be %t", round, first+i, r, c.allowed)
					}
				}
				for _, n := range nodes {
					if used := n.Stats().MemoryBytes; used > memory {
						t.Fatalf("%s uses %d bytes, over its cap of %d", n.Name(), used, memory)
					}
				}
			}
		}
		time.Sleep(time.Second)
		if a := allowanceOf(nodes[0], "api", ""); a.Units != 0 || !strings.Contains(a.WhyNot, "too many keys") {
			t.Errorf("after the flood the limit has %+v", a)
		}
		before := estimatedBy(nodes)
		if wantAdmitted(t, 120, 150, nodes, on("api", "fresh")); estimatedBy(nodes) != before {
			t.Error("the limit did not fall back to the default path")
		}
	})
}
