package examples

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/nodetest"
)

// fleet is three real nodes on limits.yaml, in memory and on fake time.
type fleet struct {
	*testing.T
	network nodetest.Network
	cfg     node.Config
	nodes   []*node.Node
	turn    atomic.Int64
}

func play(t *testing.T, story func(*fleet)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{T: t, cfg: node.Config{LimitsFile: "limits.yaml", DataDir: t.TempDir()}}
		f.nodes = f.network.Cluster(t, 3, f.cfg)
		story(f)
	})
}

func (f *fleet) next() *node.Node { return f.nodes[int(f.turn.Add(1))%len(f.nodes)] }

// want makes tries checks through the nodes in turn, and returns the last decision.
func (f *fleet) want(admitted, tries int, reqs ...bucket.Request) (last bucket.Decision) {
	f.Helper()
	got := 0
	for range tries {
		var err error
		if last, err = f.next().Check(f.Context(), reqs...); err != nil {
			f.Fatal(err)
		}
		if last.Allowed {
			got++
		}
	}
	if got != admitted {
		f.Fatalf("%s %q: admitted %d of %d, want %d", reqs[0].Limit, reqs[0].Key, got, tries, admitted)
	}
	return last
}

func (f *fleet) refusedBy(limit string, d bucket.Decision) {
	f.Helper()
	if d.Allowed || d.Limit != limit || d.RetryAfter <= 0 {
		f.Fatalf("got %+v, want a refusal by %s", d, limit)
	}
}

func (f *fleet) close(n *node.Node) {
	f.Helper()
	if err := n.Close(); err != nil {
		f.Error(err)
	}
}

func (f *fleet) rollingRestart() {
	for i, n := range f.nodes {
		f.close(n)
		f.nodes[i] = f.network.Start(f.T, n.Name(), f.cfg)
	}
}

func (f *fleet) fullRestart() {
	var closing sync.WaitGroup
	for _, n := range f.nodes {
		closing.Go(func() { f.close(n) })
	}
	closing.Wait()
	f.nodes = f.network.Cluster(f.T, 3, f.cfg)
}

func req(limit, key string) bucket.Request { return bucket.Request{Limit: limit, Key: key} }

func TestSharingAProvidersQuota(t *testing.T) {
	play(t, func(f *fleet) {
		ctx, cancel := context.WithCancel(f.Context())
		var waiting sync.WaitGroup
		defer waiting.Wait()
		defer cancel()
		queue := func(class string, calls int) *atomic.Int64 {
			admitted := new(atomic.Int64)
			for range calls {
				waiting.Go(func() {
					d, err := f.next().Wait(ctx, bucket.Request{Limit: "provider", Class: class})
					if d.Allowed {
						admitted.Add(1)
					} else if !errors.Is(err, context.Canceled) {
						f.Errorf("a %s waiter got %+v, %v", class, d, err)
					}
				})
			}
			return admitted
		}
		near := func(what string, got, want int64) {
			f.Helper()
			if got < want-2 || got > want+1 {
				f.Errorf("%s: %d admitted, want %d", what, got, want)
			}
		}

		bulk := queue("bulk", bulkCalls)
		time.Sleep(10 * time.Second)
		near("bulk alone", bulk.Load(), 60+300)

		const token = time.Second / 30
		for range 20 {
			time.Sleep(137 * time.Millisecond)
			start := time.Now()
			d, err := f.next().Wait(ctx, bucket.Request{Limit: "provider", Class: "interactive"})
			if waited := time.Since(start); !d.Allowed || waited > token+time.Microsecond {
				f.Fatalf("an interactive call got %+v, %v after %s", d, err, waited)
			}
		}

		before, interactive := bulk.Load(), queue("interactive", 1000)
		time.Sleep(10 * time.Second)
		near("interactive beside bulk", interactive.Load(), 210)
		near("bulk beside interactive", bulk.Load()-before, 90)
	})
}

func TestLockingOutPasswordGuessing(t *testing.T) {
	play(t, func(f *fleet) {
		login := func(email string) []bucket.Request {
			return []bucket.Request{req("login-email", email), req("login-ip", "192.0.2.7")}
		}
		token := req("token-attempts", "t0k3n")
		f.want(3, 3, login("ann@example.com")...)
		f.want(4, 4, token)

		f.rollingRestart()
		f.refusedBy("login-email", f.want(2, 50, login("ann@example.com")...))
		f.want(3, 3, token)

		f.fullRestart()
		f.want(0, 5, login("ann@example.com")...)
		f.want(3, 20, token)
		// The refused guesses cost the address nothing: it has 15 left.
		for i := range 3 {
			f.want(5, 5, login(fmt.Sprintf("user%d@example.com", i))...)
		}
		d := f.want(0, 1, login("new@example.com")...)
		f.refusedBy("login-ip", d)

		time.Sleep(d.RetryAfter)
		f.want(1, 1, login("new@example.com")...)
		f.want(0, 1, token)
	})
}

func TestLimitingTenants(t *testing.T) {
	play(t, func(f *fleet) {
		f.refusedBy("exports", f.want(10, 30, req("api", "t1"), req("exports", "t1")))
		f.refusedBy("api", f.want(110, 200, req("api", "t1")))
		f.want(120, 200, req("api", "t2"))
		time.Sleep(10 * time.Second)
		f.want(10, 50, req("api", "t1"))

		hundreds := func(key, tier string) bucket.Request {
			return bucket.Request{Limit: "plan", Key: key, Tier: tier, Cost: 100}
		}
		f.want(10, 20, hundreds("t1", "free"))
		f.want(100, 120, hundreds("t2", "paid"))
		f.want(500, 520, hundreds("acme", "paid"))

		// A contract signed today: set on one node, and kept through a restart.
		if err := f.nodes[0].SetOverride("plan", "globex", bucket.TokenBucket(20_000, time.Hour, 0)); err != nil {
			f.Fatal(err)
		}
		f.want(50, 50, hundreds("globex", "paid"))
		f.rollingRestart()
		f.fullRestart()
		f.want(150, 200, hundreds("globex", "paid"))
	})
}

func TestSeveralLevelsAtOnce(t *testing.T) {
	play(t, func(f *fleet) {
		levels := func(tenant, user int) []bucket.Request {
			return []bucket.Request{req("user", fmt.Sprint(tenant, "/", user)), req("tenant", fmt.Sprint(tenant)), req("global", "")}
		}
		f.refusedBy("user", f.want(10, 5000, levels(0, 0)...))
		for user := 1; user < 10; user++ {
			f.want(10, 12, levels(0, user)...)
		}
		f.refusedBy("tenant", f.want(0, 3, levels(0, 10)...))
		for i := 10; i < 100; i++ {
			f.want(10, 12, levels(i/10, i%10)...)
		}
		f.refusedBy("global", f.want(0, 3, levels(10, 0)...))
	})
}

func TestTwoPeriodsOnOneKey(t *testing.T) {
	play(t, func(f *fleet) {
		both := []bucket.Request{req("per-minute", "k"), req("per-5-minutes", "k")}
		if _, err := f.next().Charge(f.Context(), bucket.Request{Limit: "per-5-minutes", Key: "k", Cost: 150}); err != nil {
			f.Fatal(err)
		}
		for range 3 {
			f.refusedBy("per-minute", f.want(100, 130, both...))
			time.Sleep(62 * time.Second)
		}
		f.refusedBy("per-5-minutes", f.want(50, 130, both...))
	})
}

func TestARollingWindowForASite(t *testing.T) {
	play(t, func(f *fleet) {
		var admitted []time.Time
		for range 3 * 60 * 40 { // three minutes at 40 a second
			time.Sleep(25 * time.Millisecond)
			d, err := f.next().Check(f.Context(), req("site", "example.com"))
			if err != nil {
				f.Fatal(err)
			}
			if d.Allowed {
				admitted = append(admitted, time.Now())
			}
		}
		for i := 1000; i < len(admitted); i++ {
			if span := admitted[i].Sub(admitted[i-1000]); span < time.Minute {
				f.Fatalf("1,001 calls were admitted within %s", span)
			}
		}
		if len(admitted) < 2940 {
			f.Errorf("admitted %d in three minutes, want 98%% of 3,000", len(admitted))
		}
	})
}

// Each node is killed in a run of its own, so one run kills each limit's owner.
func TestJobsAtATime(t *testing.T) {
	for limit, permits := range map[string]int64{"db-jobs": 5, "third-party-jobs": 2} {
		for victim := range 3 {
			t.Run(fmt.Sprintf("%s, kill n%d", limit, victim+1), func(t *testing.T) {
				play(t, func(f *fleet) { runJobs(f, limit, permits, victim) })
			})
		}
	}
}

func runJobs(f *fleet, limit string, permits int64, victim int) {
	var running atomic.Int64
	var workers sync.WaitGroup
	ctx, cancel := context.WithCancel(f.Context())
	defer workers.Wait()
	defer cancel()
	work := func(n *node.Node, length time.Duration) (lost bool) {
		held, release, d, _ := n.Acquire(ctx, req(limit, ""))
		defer release()
		if !d.Allowed {
			return true
		}
		if now := running.Add(1); now > permits {
			f.Errorf("%d jobs run at once", now)
		}
		defer running.Add(-1)
		select {
		case <-time.After(length):
			return false
		case <-held.Done():
			return true
		}
	}
	// The victim's job would run for ever.
	var doomedLost atomic.Bool
	workers.Go(func() { doomedLost.Store(work(f.nodes[victim], 1000*time.Hour)) })
	synctest.Wait()
	survivors := slices.Delete(slices.Clone(f.nodes), victim, victim+1)
	for i := range 12 {
		workers.Go(func() {
			for ctx.Err() == nil {
				// Longer than a hold, so each job renews its permit.
				if work(survivors[i%2], 45*time.Second) && ctx.Err() == nil {
					f.Error("a healthy worker lost its permit")
					return
				}
			}
		})
	}
	full := func(when string) {
		if synctest.Wait(); running.Load() != permits {
			f.Errorf("%s: %d jobs run, want %d", when, running.Load(), permits)
		}
	}
	time.Sleep(50 * time.Second)
	full("before the kill")
	f.network.Kill(f.nodes[victim])
	time.Sleep(31 * time.Second)
	if !doomedLost.Load() {
		f.Error("the killed worker's job was not cancelled")
	}
	full("a hold after the kill")
	time.Sleep(100 * time.Second)
	full("later")
}

// Every node leaves, or one is killed, so the queue's owner changes in some run.
func TestPremiumWaitersGoFirst(t *testing.T) {
	for victim := range 3 {
		for _, how := range []string{"killed", "closed"} {
			t.Run(fmt.Sprintf("n%d %s", victim+1, how), func(t *testing.T) {
				play(t, func(f *fleet) { queueInOrder(f, victim, how == "killed") })
			})
		}
	}
}

func queueInOrder(f *fleet, victim int, kill bool) {
	survivors := slices.Delete(slices.Clone(f.nodes), victim, victim+1)
	f.want(1, 1, req("render", ""))
	const waiters = 20
	served := make(chan int, waiters)
	for i := range waiters {
		go func() {
			d, err := survivors[i/3%2].Wait(f.Context(), bucket.Request{Limit: "render", Priority: i % 2})
			if !d.Allowed {
				f.Errorf("waiter %d got %+v, %v", i, d, err)
			}
			served <- i
		}()
		time.Sleep(10 * time.Millisecond)
	}
	start := time.Now()
	time.Sleep(3500 * time.Millisecond)
	if kill {
		f.network.Kill(f.nodes[victim])
	} else {
		f.close(f.nodes[victim])
	}
	var got, want []int
	for i := range waiters {
		got, want = append(got, <-served), append(want, 2*i%waiters+1-i/10)
	}
	if !slices.Equal(got, want) {
		f.Errorf("served in the order %v, want %v", got, want)
	}
	if took := time.Since(start); took < 19*time.Second || took > 20*time.Second {
		f.Errorf("20 waiters at one a second took %s", took)
	}
}
