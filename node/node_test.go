package node_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/nodetest"
)

func quiet() *slog.Logger { return slog.New(slog.DiscardHandler) }

func TestBadConfigurationNamesTheField(t *testing.T) {
	for want, cfg := range map[string]node.Config{
		"replicas":      {Replicas: 99},
		"max-memory":    {MaxMemory: 5},
		"failover-wait": {FailoverWait: -1},
		"name":          {Name: "a\nb"},
		"rlnode keygen": {Listen: "0.0.0.0:0"},
		"secret":        {Secrets: []string{"short"}},
		"line 2":        {Limits: []byte("limits:\n  a: {token_buckt: 1/s}")},
		"data dir":      {Limits: []byte("limits: {a: {token_bucket: 1/s, durable: true}}")},
		"missing.yaml":  {LimitsFile: "missing.yaml"},
	} {
		if n, err := node.Start(t.Context(), cfg); n != nil || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %s", err, want)
		}
	}
}

func TestABadRequestChargesNothing(t *testing.T) {
	n, _ := nodetest.New(t, time.Now(), node.Config{Limits: []byte("limits: {api: {fixed_window: 5/h}}")})
	good, durable := bucket.Request{Limit: "api"}, bucket.FixedWindow(1, time.Hour)
	durable.Durable = true
	for field, bad := range map[string]bucket.Request{
		"limit":   {Limit: "unknown"},
		"cost":    {Limit: "api", Key: "k", Cost: -1},
		"key":     {Limit: "api", Key: strings.Repeat("k", bucket.MaxKeyBytes+1)},
		"class":   {Limit: "api", Key: "k", Class: "none"},
		"rule":    {Limit: "api", Key: "k", Rule: bucket.FixedWindow(99, time.Hour)},
		"durable": {Limit: "other", Rule: durable},
	} {
		d, err := n.Check(t.Context(), good, bad)
		if invalid, ok := errors.AsType[*bucket.FieldError](err); d.Allowed || !ok || invalid.Field != field {
			t.Errorf("got %+v, %v; want an error about %s", d, err, field)
		}
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if d, err := n.Check(cancelled, good); d.Allowed || !errors.Is(err, context.Canceled) {
		t.Errorf("with a cancelled context: %+v, %v", d, err)
	}
	if d, err := n.Check(t.Context()); d.Allowed || err == nil {
		t.Errorf("with no request: %+v, %v", d, err)
	}
	wantAdmitted(t, 5, 9, []*node.Node{n}, good)
	if err := n.Close(); err != nil {
		t.Fatal(err)
	}
	if d, err := n.Check(t.Context(), bucket.Request{Limit: "api", Key: "fresh"}); d.Allowed || !errors.Is(err, bucket.ErrUnavailable) {
		t.Errorf("after Close: %+v, %v", d, err)
	}
}

func TestAdjustingABucket(t *testing.T) {
	onCluster(t, 3, node.Config{}, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		ctx := t.Context()
		cost := func(n int64) bucket.Request {
			return bucket.Request{Limit: "llm", Cost: n, Rule: bucket.TokenBucket(10, time.Second, 100)}
		}
		must(nodes[0].Charge(ctx, cost(150)))
		if d := check(t, nodes[1], cost(10)); d.Allowed || d.RetryAfter != 6*time.Second {
			t.Errorf("in debt: %+v", d)
		}
		if d := must(nodes[2].Refund(ctx, cost(70))); d.Remaining != 20 {
			t.Errorf("after a refund: %+v", d)
		}
		must(nodes[0].Pause(ctx, cost(1), time.Minute))
		if d := check(t, nodes[1], cost(1)); d.Reason != bucket.Paused || d.RetryAfter != time.Minute {
			t.Errorf("paused: %+v", d)
		}
		must(nodes[2].Reset(ctx, cost(1)))
		if d := check(t, nodes[0], cost(101)); d.Reason != bucket.Never || d.Remaining != 100 {
			t.Errorf("an impossible cost: %+v", d)
		}
		if d := check(t, nodes[0], cost(30), cost(30)); !d.Allowed || d.Remaining != 40 {
			t.Errorf("one key twice in a call: %+v", d)
		}
	})
}

func TestAShadowLimitCountsAndNeverRefuses(t *testing.T) {
	cfg := node.Config{Limits: []byte("limits: {trial: {fixed_window: 3/h, shadow: true}, real: {fixed_window: 80/h}}")}
	onCluster(t, 3, cfg, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		wantAdmitted(t, 80, 80, nodes[:1], bucket.Request{Limit: "trial"}, bucket.Request{Limit: "real"})
		if d := must(nodes[0].Wait(t.Context(), bucket.Request{Limit: "trial"})); !d.Allowed || !d.Shadowed {
			t.Errorf("got %+v", d)
		}
		counts := must(nodes[1].ClusterStats(t.Context()))
		if got := counts[1]; got.Name != "trial" || got.Allowed != 81 || got.Shadowed != 78 || got.Refused != 0 {
			t.Errorf("counted %+v", got)
		}
	})
}

func TestABatchIsDecidedInOrder(t *testing.T) {
	onCluster(t, 3, node.Config{}, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		reqs := make([]bucket.Request, bucket.MaxBatch)
		for i := range reqs {
			reqs[i] = bucket.Request{Limit: "l", Key: fmt.Sprint(i % 100), Rule: bucket.FixedWindow(4, time.Hour)}
		}
		reqs[999].Cost = -1
		for i, r := range must(nodes[0].Batch(t.Context(), reqs)) {
			if r.Allowed != (i < 400) || (r.Err != nil) != (i == 999) || r.Allowed && r.Remaining != int64(3-i/100) {
				t.Fatalf("check %d: %+v", i, r)
			}
		}
		if _, err := nodes[0].Batch(t.Context(), append(reqs, reqs[0])); err == nil {
			t.Error("an oversized batch was taken")
		}
	})
}

func TestWaitingEndsInTime(t *testing.T) {
	onCluster(t, 3, node.Config{}, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		wait := func(n int, req bucket.Request, patience time.Duration) (bucket.Decision, time.Duration) {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			start := time.Now()
			return must(nodes[n].Wait(ctx, req)), time.Since(start)
		}
		req := with(bucket.LeakyBucket(1, 10*time.Second, 2))
		check(t, nodes[0], req)
		if d, took := wait(1, req, 9*time.Second); d.Reason != bucket.OverLimit || took != 0 {
			t.Errorf("a hopeless deadline: %+v after %s", d, took)
		}

		// Two fill the queue, and give up. Their turns go to the next.
		ctx, cancel := context.WithCancel(t.Context())
		for _, n := range nodes[:2] {
			go func() {
				if d, err := n.Wait(ctx, req); d.Allowed || !errors.Is(err, context.Canceled) {
					t.Errorf("cancelled: %+v, %v", d, err)
				}
			}()
		}
		synctest.Wait()
		if d, took := wait(2, req, time.Hour); d.Reason != bucket.QueueFull || took != 0 {
			t.Errorf("a full queue: %+v after %s", d, took)
		}
		cancel()
		synctest.Wait()
		if d, took := wait(2, req, time.Hour); !d.Allowed || took != 10*time.Second {
			t.Errorf("after the cancellations: %+v after %s", d, took)
		}

		permit := with(bucket.Concurrency(1, time.Hour))
		check(t, nodes[0], permit)
		if d, took := wait(1, permit, time.Second); d.Reason != bucket.OverLimit || took != time.Second {
			t.Errorf("a deadline that passes: %+v after %s", d, took)
		}
	})
}

func TestWaitersOnTwoLimitsAllGetThrough(t *testing.T) {
	onCluster(t, 3, node.Config{}, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		fast := bucket.Request{Limit: "fast", Rule: bucket.TokenBucket(12, time.Second, 1)}
		slow := bucket.Request{Limit: "slow", Rule: bucket.TokenBucket(10, time.Second, 1)}
		start, done := time.Now(), make(chan bool)
		for i := range 100 {
			go func() { done <- must(nodes[i%3].Wait(t.Context(), fast, slow)).Allowed }()
		}
		for range 100 {
			if !<-done {
				t.Error("a waiter was refused")
			}
		}
		if took := time.Since(start); took < 9900*time.Millisecond || took > 10*time.Second {
			t.Errorf("100 waiters at 10 a second took %s", took)
		}
	})
}

func TestALateReleaseFreesNobodyElse(t *testing.T) {
	onCluster(t, 3, node.Config{}, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		ctx, req := t.Context(), with(bucket.Concurrency(1, 10*time.Second))
		a := check(t, nodes[0], req)
		time.Sleep(5 * time.Second)
		wantAdmitted(t, 0, 3, nodes, req)
		time.Sleep(5 * time.Second)
		b := check(t, nodes[1], req)
		if _, err := nodes[2].Renew(ctx, a.Permit, req); !b.Allowed || !errors.Is(err, bucket.ErrPermitLost) {
			t.Fatalf("B got %+v, and A's renewal %v", b, err)
		}
		if err := nodes[2].Release(ctx, a.Permit, req); err != nil {
			t.Fatal(err)
		}
		time.Sleep(9 * time.Second)
		must(nodes[2].Renew(ctx, b.Permit, req))
		time.Sleep(9 * time.Second)
		wantAdmitted(t, 0, 3, nodes, req)
		if err := nodes[0].Release(ctx, b.Permit, req); err != nil {
			t.Fatal(err)
		}
		wantAdmitted(t, 1, 3, nodes, req)
	})
}

func TestABrokenFileKeepsTheOldRules(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file := filepath.Join(t.TempDir(), "limits.yaml")
		save := func(text string) {
			if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Second)
		}
		save("limits: {api: {fixed_window: 2/h}}")
		nodes, req := nodetest.Memory(t, 1, node.Config{LimitsFile: file}), bucket.Request{Limit: "api"}
		wantAdmitted(t, 2, 9, nodes, req)
		save("limits: {api: {fixed_window: 5/h}}")
		wantAdmitted(t, 1, 1, nodes, req)
		save("limits: {api: {fixed_window: many}}")
		wantAdmitted(t, 2, 9, nodes, req)
		if list, err := nodes[0].Limits(); len(list) != 1 || err == nil || !strings.Contains(err.Error(), "line 1") {
			t.Errorf("got %v, %v", list, err)
		}
	})
}

func TestAFloodOfKeysForgivesNobody(t *testing.T) {
	const most = 4 << 20
	n, clock := nodetest.New(t, time.Now(), node.Config{MaxMemory: most})
	hourly := func(limit string, i int) bucket.Request {
		return bucket.Request{Limit: limit, Key: fmt.Sprint("key-of-20-byte", 100_000+i), Rule: bucket.TokenBucket(1, time.Hour, 1)}
	}
	admitted := 0
	for i := range 10 * most / 64 {
		d, err := n.Check(t.Context(), hourly("flood", i))
		if d.Allowed {
			admitted++
		} else if d.Reason != bucket.OutOfMemory || !errors.Is(err, bucket.ErrOutOfMemory) {
			t.Fatalf("got %+v, %v", d, err)
		}
	}
	if used := n.Stats().MemoryBytes; used > most || admitted < most/128 {
		t.Errorf("%d keys take %d bytes under a cap of %d", admitted, used, most)
	}
	if check(t, n, hourly("flood", 0)).Allowed || !check(t, n, hourly("other", 0)).Allowed {
		t.Error("a spent key was forgiven, or another limit was stopped")
	}
	clock.Advance(time.Hour)
	for range 200 {
		clock.Advance(50 * time.Millisecond)
	}
	if s := n.Stats(); s.Keys != 0 || s.MemoryBytes > most/8 || len(s.Limits) != 2 {
		t.Errorf("after expiry: %+v", s)
	}
}

func TestQuickChecksDoNotAllocate(t *testing.T) {
	for _, size := range []int{1, 3} {
		onCluster(t, size, node.Config{}, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
			for _, amount := range []int64{1, 1 << 40} {
				req := bucket.Request{Limit: fmt.Sprint(amount), Key: "k", Rule: bucket.TokenBucket(amount, time.Hour, 0)}
				ctx := t.Context()
				if allocs := testing.AllocsPerRun(100_000, func() { _, _ = nodes[0].Check(ctx, req) }); allocs > 0 {
					t.Errorf("%d nodes, amount %d: %v allocations a check", size, amount, allocs)
				}
			}
		})
	}
}
