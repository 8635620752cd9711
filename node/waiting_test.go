package node_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/nodetest"
)

// keepBusy has three callers wait for req over and over, and keep each permit for a second.
func keepBusy(ctx context.Context, callers *sync.WaitGroup, nodes []*node.Node, req bucket.Request) {
	for i := range 3 {
		callers.Go(func() {
			for ctx.Err() == nil {
				_, release, d, _ := nodes[i%len(nodes)].Acquire(ctx, req)
				if d.Permit != "" {
					time.Sleep(time.Second)
				}
				release()
			}
		})
	}
}

func TestAWaitOnTwoBusyLimitsIsServedInItsTurn(t *testing.T) {
	token, permit := bucket.TokenBucket(1, time.Second, 1), bucket.Concurrency(1, 30*time.Second)
	for name, rules := range map[string][2]bucket.Rule{
		"tokens":            {token, token},
		"slow and fast":     {token, bucket.TokenBucket(7, time.Second, 1)},
		"leaky":             {bucket.LeakyBucket(1, time.Second, 0), token},
		"windows":           {bucket.FixedWindow(1, time.Second), bucket.SlidingWindow(1, time.Second)},
		"rate and permit":   {token, permit},
		"permit and permit": {permit, permit},
	} {
		// At priority 0 it has up to three older waiters ahead of it, and may have to give up a turn.
		for priority, within := range map[int]time.Duration{9: 2 * time.Second, 0: 6 * time.Second} {
			for _, size := range []int{1, 3} {
				t.Run(fmt.Sprintf("%s, priority %d, %d nodes", name, priority, size), func(t *testing.T) {
					onCluster(t, size, node.Config{}, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
						ctx, stop := context.WithTimeout(t.Context(), 10*time.Minute)
						var callers sync.WaitGroup
						defer callers.Wait()
						defer stop()
						reqs := []bucket.Request{{Limit: "user", Rule: rules[0]}, {Limit: "group", Rule: rules[1]}}
						for i := range reqs {
							keepBusy(ctx, &callers, nodes, reqs[i])
							reqs[i].Priority = priority
							time.Sleep(2370 * time.Millisecond)
						}
						for range 3 {
							start := time.Now()
							_, release, d, err := nodes[0].Acquire(ctx, reqs...)
							if release(); !d.Allowed || time.Since(start) > within {
								t.Fatalf("after %v: %+v, %v", time.Since(start), d, err)
							}
							time.Sleep(1610 * time.Millisecond)
						}
					})
				})
			}
		}
	}
}

func TestAPermitIsKeptAliveWhileItsWaiterNeedsAnother(t *testing.T) {
	onCluster(t, 3, node.Config{}, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		ctx, stop := context.WithTimeout(t.Context(), time.Minute)
		var callers sync.WaitGroup
		defer callers.Wait()
		defer stop()
		// Jobs last a second, which is longer than a permit that is not renewed.
		rule := bucket.Concurrency(1, 200*time.Millisecond)
		a, b := bucket.Request{Limit: "a", Rule: rule}, bucket.Request{Limit: "b", Rule: rule}
		keepBusy(ctx, &callers, nodes, a)
		time.Sleep(2500 * time.Millisecond)
		keepBusy(ctx, &callers, nodes, b)
		time.Sleep(2200 * time.Millisecond)
		held, release, d, err := nodes[0].AcquireWithin(ctx, 6*time.Second, a, b)
		defer release()
		if time.Sleep(time.Second); !d.Allowed || held.Err() != nil {
			t.Fatalf("%+v, %v, %v", d, err, context.Cause(held))
		}
	})
}

// A rate that answers late makes its waiter renew the permit beside it. A deadline
// then undoes both, which must not pass for a yes because the permit's limit is a shadow.
func TestAWaitThatEndsWhileRenewingAShadowsPermitIsNoYes(t *testing.T) {
	onCluster(t, 5, node.Config{}, func(t *testing.T, network *nodetest.Network, nodes []*node.Node) {
		shadow := bucket.Concurrency(1, 2*time.Second)
		shadow.Shadow = true
		budget := func(i int) bucket.Request {
			return bucket.Request{Limit: "budget", Key: fmt.Sprint(i), Rule: bucket.SlidingWindow(1, time.Hour)}
		}
		var waits sync.WaitGroup
		admitted := make([]bool, 300)
		network.Cut(nodes[0], nodes[1]) // The rates that it holds answer late.
		for i := range admitted {
			waits.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), 900*time.Millisecond)
				defer cancel()
				d, _ := nodes[0].Wait(ctx, bucket.Request{Limit: "jobs", Key: fmt.Sprint(i), Rule: shadow}, budget(i))
				admitted[i] = d.Allowed
			})
		}
		time.Sleep(400 * time.Millisecond)
		network.Cut(nodes[0], nodes[2]) // The permits that it has given are renewed too late.
		waits.Wait()
		time.Sleep(10 * time.Second)
		for i, yes := range admitted {
			if left := check(t, nodes[3], budget(i)).Allowed; left == yes {
				t.Errorf("key %d: admitted is %v, and so is whether its unit is left", i, yes)
			}
		}
		if !slices.Contains(admitted, true) || !slices.Contains(admitted, false) {
			t.Error("want some waits to be admitted, and some to end first")
		}
	})
}

func TestClosingGivesBackAWaitersTurn(t *testing.T) {
	onCluster(t, 3, node.Config{}, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		rule := bucket.TokenBucket(1, time.Minute, 1)
		a, b := bucket.Request{Limit: "a", Rule: rule}, bucket.Request{Limit: "b", Rule: rule}
		check(t, nodes[1], a)
		var waits sync.WaitGroup
		waits.Go(func() {
			if d, err := nodes[0].Wait(t.Context(), a, b); d.Allowed || !errors.Is(err, bucket.ErrUnavailable) {
				t.Errorf("got %+v, %v", d, err)
			}
		})
		time.Sleep(10 * time.Second)
		check(t, nodes[1], b)
		time.Sleep(51 * time.Second) // It now keeps its turn on a, since b is due in nine seconds.
		if err := nodes[0].Close(); err != nil {
			t.Fatal(err)
		}
		waits.Wait()
		wantAdmitted(t, 1, 2, nodes[1:], a)
	})
}

func TestAWaiterThatMissesItsMeetingFreesTheSlots(t *testing.T) {
	rule := bucket.TokenBucket(1, 10*time.Second, 1)
	a, b, idle := bucket.Request{Limit: "a", Rule: rule}, bucket.Request{Limit: "b", Rule: rule}, with(bucket.FixedWindow(1, time.Hour))
	for name, spoil := range map[string]func(*testing.T, []*node.Node){
		"it is met":               nil,
		"its idle limit is spent": func(t *testing.T, nodes []*node.Node) { check(t, nodes[1], idle) },
		"its node closes":         func(_ *testing.T, nodes []*node.Node) { _ = nodes[0].Close() },
	} {
		t.Run(name, func(t *testing.T) {
			onCluster(t, 3, node.Config{}, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
				for _, req := range []bucket.Request{a, b} { // Their gaps never coincide, and both are free 66 s after this.
					var slots [7]string
					for i := range slots {
						slots[i] = must(nodes[1].Book(t.Context(), time.Hour, req)).Token
					}
					for i := 1; i < len(slots); i += 2 {
						must(nodes[1].Cancel(t.Context(), slots[i]))
					}
					time.Sleep(4 * time.Second)
				}
				var waits sync.WaitGroup
				waits.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), 100*time.Second)
					defer cancel()
					if d, err := nodes[0].Wait(ctx, a, b, idle); d.Allowed != (spoil == nil) {
						t.Errorf("got %+v, %v", d, err)
					}
				})
				if time.Sleep(64 * time.Second); spoil != nil {
					spoil(t, nodes)
				}
				time.Sleep(4 * time.Second)
				for _, req := range []bucket.Request{a, b} {
					if d := check(t, nodes[1], req); d.Allowed != (spoil != nil) {
						t.Errorf("after the meeting's time: %+v", d)
					}
				}
				waits.Wait()
			})
		})
	}
}

func TestOneTenantsBacklogDoesNotHoldUpAnother(t *testing.T) {
	onCluster(t, 3, node.Config{}, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		ctx, stop := context.WithCancel(t.Context())
		var callers sync.WaitGroup
		req := with(bucket.TokenBucket(10, time.Second, 10))
		for i := range 900 {
			looping := req
			looping.FairKey = "looping"
			callers.Go(func() { _, _ = nodes[i%3].Wait(ctx, looping) })
		}
		time.Sleep(time.Second + 10*time.Millisecond)
		req.FairKey = "other"
		start := time.Now()
		if d := must(nodes[1].Wait(ctx, req)); !d.Allowed || time.Since(start) > 100*time.Millisecond {
			t.Errorf("after %v: %+v", time.Since(start), d)
		}
		stop()
		callers.Wait()
	})
}

func fortyAMinute() map[string]bucket.Rule {
	aligned := bucket.FixedWindow(40, time.Minute)
	aligned.Align = bucket.AlignEpoch
	local := bucket.SlidingWindow(40, time.Minute)
	local.LocalFirst = true
	return map[string]bucket.Rule{
		"tokens": bucket.TokenBucket(40, time.Minute, 1), "leaky": bucket.LeakyBucket(40, time.Minute, 0),
		"sliding": bucket.SlidingWindow(40, time.Minute), "fixed": bucket.FixedWindow(40, time.Minute), "aligned": aligned, "local first": local,
	}
}

// wantFortyAMinute fails unless the times are as close together as 40 a minute allows, and no closer.
func wantFortyAMinute(t *testing.T, times []time.Time) {
	t.Helper()
	slices.SortFunc(times, time.Time.Compare)
	for i := 80; i < len(times); i++ { // An aligned rule's first window is a short one.
		if gap := times[i].Sub(times[i-40]); gap < time.Minute-200*time.Millisecond {
			t.Fatalf("41 jobs in %v, up to number %d", gap, i)
		}
	}
	if took, ideal := times[len(times)-1].Sub(times[0]), time.Duration(len(times))*time.Minute/40; took > ideal {
		t.Errorf("%d jobs take %v, want %v", len(times), took, ideal)
	}
}

func TestFiveHundredJobsMakeFiveHundredBookings(t *testing.T) {
	for name, rule := range fortyAMinute() {
		t.Run(name, func(t *testing.T) {
			onCluster(t, 3, node.Config{}, func(t *testing.T, network *nodetest.Network, nodes []*node.Node) {
				var times []time.Time
				for i := range 500 {
					if i%150 == 149 { // Each node in turn is replaced, the owner among them.
						old := nodes[i/150]
						network.Kill(old)
						time.Sleep(5 * time.Second)
						nodes[i/150] = network.Start(t, old.Name(), node.Config{})
					}
					b := must(nodes[i%3].Book(t.Context(), time.Hour, with(rule)))
					if times = append(times, time.Now().Add(b.Delay)); !b.Allowed {
						t.Fatalf("job %d: %+v", i, b)
					}
				}
				wantFortyAMinute(t, times)
				if d := check(t, nodes[0], with(rule)); d.Allowed || d.RetryAfter < 11*time.Minute {
					t.Errorf("a check beside the bookings: %+v", d)
				}
			})
		})
	}
}

func TestBookingsBesideWaiters(t *testing.T) {
	for name, rule := range fortyAMinute() {
		t.Run(name, func(t *testing.T) {
			onCluster(t, 1, node.Config{}, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
				times := make([]time.Time, 200)
				var waiters sync.WaitGroup
				for i := range times {
					if i/50%2 == 1 {
						times[i] = time.Now().Add(must(nodes[0].Book(t.Context(), time.Hour, with(rule))).Delay)
						continue
					}
					waiters.Go(func() {
						if must(nodes[0].Wait(t.Context(), with(rule))).Allowed {
							times[i] = time.Now()
						}
					})
					synctest.Wait()
				}
				waiters.Wait()
				for i := 50; i < len(times); i++ {
					if times[i].Before(times[i-50]) {
						t.Fatalf("job %d went before job %d", i, i-50)
					}
				}
				wantFortyAMinute(t, times)
			})
		})
	}
}

func TestBookingsSurviveARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg, req := node.Config{DataDir: t.TempDir()}, with(bucket.SlidingWindow(10, time.Minute))
		n := nodetest.Memory(t, 1, cfg)[0]
		var last bucket.Booking
		for range 100 {
			last = must(n.Book(t.Context(), time.Hour, req))
		}
		if err := n.Close(); err != nil {
			t.Fatal(err)
		}
		start := time.Now()
		time.Sleep(150 * time.Second)
		n = nodetest.Memory(t, 1, cfg)[0]
		if check(t, n, req).Allowed || !must(n.Cancel(t.Context(), last.Token)) {
			t.Fatal("the bookings were forgotten")
		}
		for _, want := range []time.Duration{9 * time.Minute, 10 * time.Minute} {
			if got := time.Since(start) + must(n.Book(t.Context(), time.Hour, req)).Delay; (got - want).Abs() > time.Second {
				t.Errorf("a slot at %v, want %v", got, want)
			}
		}
	})
}

func TestABookingOnSeveralLimitsCountsInEachAtItsTime(t *testing.T) {
	onCluster(t, 3, node.Config{}, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		ctx := t.Context()
		slow, fast := bucket.Request{Limit: "slow", Rule: bucket.SlidingWindow(1, time.Minute)}, bucket.Request{Limit: "fast", Rule: bucket.SlidingWindow(2, time.Second)}
		check(t, nodes[0], slow)
		if b := must(nodes[1].Book(ctx, time.Second, fast, slow)); b.Allowed || b.Limit != "slow" || b.RetryAfter != time.Minute || b.Token != "" {
			t.Fatalf("too far off: %+v", b)
		}
		first, second := must(nodes[1].Book(ctx, time.Hour, fast, slow)), must(nodes[1].Book(ctx, time.Hour, fast, slow))
		if first.Delay != time.Minute || second.Delay != 2*time.Minute {
			t.Fatalf("%+v and %+v", first, second)
		}
		wantAdmitted(t, 2, 3, nodes, fast)
		if !must(nodes[2].Cancel(ctx, second.Token)) || must(nodes[0].Cancel(ctx, second.Token)) {
			t.Error("a booking is cancelled once")
		}
		time.Sleep(time.Minute)
		wantAdmitted(t, 1, 3, nodes, fast)
		if must(nodes[0].Cancel(ctx, first.Token)) {
			t.Error("cancelled after its time")
		}
		time.Sleep(time.Minute)
		wantAdmitted(t, 1, 3, nodes, fast, slow)
	})
}

func TestBookingsInALineAreAllAnswered(t *testing.T) {
	onCluster(t, 3, node.Config{}, func(t *testing.T, network *nodetest.Network, nodes []*node.Node) {
		rule := bucket.TokenBucket(1, time.Second, 20)
		// Every third caller gives up after so long.
		bookAll := func(patience time.Duration) (delays []time.Duration) {
			var mu sync.Mutex
			var callers sync.WaitGroup
			start := time.Now()
			for i := range 90 {
				callers.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), []time.Duration{patience, time.Hour, time.Hour}[i%3])
					defer cancel()
					b, err := nodes[0].Book(ctx, time.Hour, bucket.Request{Limit: "a", Rule: rule}, bucket.Request{Limit: "b", Rule: rule})
					mu.Lock()
					defer mu.Unlock()
					if b.Allowed {
						delays = append(delays, b.Delay)
					} else if !errors.Is(err, bucket.ErrUnavailable) {
						t.Errorf("%+v, %v", b, err)
					}
				})
			}
			if callers.Wait(); time.Since(start) > 3*time.Second {
				t.Errorf("the answers took %v", time.Since(start))
			}
			slices.Sort(delays)
			return delays
		}
		if delays := bookAll(time.Hour); len(delays) != 90 || delays[19] != 0 || delays[20] == 0 || delays[89].Round(time.Second) != 70*time.Second {
			t.Errorf("slots at %v", delays)
		}
		network.Cut(nodes[0], nodes[1])
		network.Cut(nodes[0], nodes[2])
		if delays := bookAll(time.Millisecond); len(delays) > 0 {
			t.Errorf("slots in an outage, at %v", delays)
		}
	})
}

func TestARepeatedBookingGetsTheSameSlot(t *testing.T) {
	onCluster(t, 3, node.Config{}, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		ctx, req := t.Context(), with(bucket.TokenBucket(1, time.Minute, 1))
		check(t, nodes[0], req)
		req.ID = "job-7"
		first := must(nodes[0].Book(ctx, time.Hour, req))
		time.Sleep(10 * time.Second)
		if again := must(nodes[1].Book(ctx, time.Hour, req)); again.Delay != 50*time.Second || again.Token != first.Token || !again.Repeated {
			t.Fatalf("%+v, and then %+v", first, again)
		}
		if _, err := nodes[2].Check(ctx, req); !errors.Is(err, bucket.ErrIDReused) {
			t.Errorf("a check with the booking's ID: %v", err)
		}
		must(nodes[2].Cancel(ctx, first.Token))
		if anew := must(nodes[1].Book(ctx, time.Hour, req)); anew.Delay != 50*time.Second || anew.Repeated {
			t.Errorf("a repeat of a cancelled booking must have a slot of its own: %+v", anew)
		}
	})
}

func TestWhatCannotBeBooked(t *testing.T) {
	n, _ := nodetest.New(t, time.Now(), node.Config{})
	ctx, plain := t.Context(), bucket.TokenBucket(1, time.Minute, 1)
	shared := plain
	shared.Classes = []bucket.Class{{Name: "a", Percent: 50}}
	reservation := must(n.Reserve(ctx, bucket.Terms{}, with(plain))).Reservation
	for field, err := range map[string][]error{
		"book": {
			second(n.Book(ctx, 0, with(plain))), second(n.Book(ctx, bucket.MaxBookAhead+1, with(plain))),
			second(n.Book(ctx, time.Hour, with(bucket.Concurrency(1, time.Minute)))), second(n.Book(ctx, time.Hour, with(shared))),
		},
		"booking":     {second(n.Cancel(ctx, "")), second(n.Cancel(ctx, "nonsense")), second(n.Cancel(ctx, reservation))},
		"reservation": {second(n.Settle(ctx, must(n.Book(ctx, time.Hour, with(plain))).Token, 0))},
	} {
		for i, err := range err {
			if f, ok := errors.AsType[*bucket.FieldError](err); !ok || f.Field != field {
				t.Errorf("%s %d: %v", field, i, err)
			}
		}
	}
	shadow := bucket.SlidingWindow(1, time.Minute)
	shadow.Shadow = true
	for _, rule := range []bucket.Rule{shadow, shadow, {Algorithm: bucket.Unlimited}} {
		if b := must(n.Book(ctx, time.Hour, bucket.Request{Limit: "free", Rule: rule})); !b.Allowed || b.Delay != 0 || must(n.Cancel(ctx, b.Token)) {
			t.Errorf("a limit that refuses nothing delays nothing: %+v", b)
		}
	}
}

func second[T any](_ T, err error) error { return err }

func TestALoopPortedFromTimeRateAdmitsOne(t *testing.T) {
	onCluster(t, 3, node.Config{}, func(t *testing.T, network *nodetest.Network, nodes []*node.Node) {
		h, passed := nodes[0].Handle(with(bucket.TokenBucket(1, time.Minute, 1))), 0
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		for range 100 {
			if err := h.Wait(ctx); err == nil {
				passed++
			} else if refusal, ok := errors.AsType[*bucket.RefusedError](err); !ok || !errors.Is(err, bucket.ErrRefused) || refusal.Decision.RetryAfter != time.Minute {
				t.Fatal(err)
			}
		}
		if passed != 1 || h.Allow(ctx) {
			t.Errorf("%d calls passed", passed)
		}

		slot := must(h.Reserve(ctx))
		if time.Sleep(time.Second); !slot.OK() || slot.Delay() != 59*time.Second || slot.Cancel(ctx) != nil {
			t.Errorf("a slot in %v", slot.Delay())
		}
		if slot, err := h.N(2).Reserve(ctx); !errors.Is(err, bucket.ErrRefused) || slot.OK() || slot.Delay() < bucket.MaxBookAhead {
			t.Errorf("a cost above the burst: %v", err)
		}
		if time.Sleep(time.Minute); !h.Allow(t.Context()) {
			t.Error("the cancelled slot was spent")
		}

		network.Cut(nodes[0], nodes[1])
		network.Cut(nodes[0], nodes[2])
		if time.Sleep(time.Minute); h.Allow(t.Context()) || !errors.Is(h.Wait(t.Context()), bucket.ErrUnavailable) {
			t.Error("an outage looks like permission")
		}
	})
}

func TestAHandleForNothingIsFree(t *testing.T) {
	onCluster(t, 1, node.Config{}, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		ctx, h, start := t.Context(), nodes[0].Handle(with(bucket.TokenBucket(1, time.Minute, 1))), time.Now()
		for _, full := range []bool{true, false} {
			slot := must(h.N(0).Reserve(ctx))
			if !h.N(0).Allow(ctx) || h.N(0).Wait(ctx) != nil || slot.Delay() != 0 || slot.Cancel(ctx) != nil || time.Since(start) > 0 {
				t.Errorf("nothing was refused or delayed, with a bucket that is full: %v", full)
			}
			if h.N(0).N(1).Allow(ctx) != full {
				t.Errorf("one unit is allowed: %v", !full)
			}
		}
		ended, cancel := context.WithCancel(ctx)
		if cancel(); !errors.Is(h.N(0).Wait(ended), context.Canceled) || nodes[0].Handle(bucket.Request{}).N(0).Allow(ctx) {
			t.Error("a cancelled or malformed call was allowed")
		}
	})
}

func TestAHandleRefusesAConcurrencyLimitAndHoldsNoPermit(t *testing.T) {
	onCluster(t, 3, node.Config{Limits: []byte("limits: {jobs: {concurrency: 1}}")}, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		ctx, req := t.Context(), bucket.Request{Limit: "jobs"}
		h := nodes[0].Handle(req)
		errs := []error{second(h.Check(ctx)), h.Wait(ctx)}
		allowed := h.Allow(ctx)
		_, release, d, err := nodes[1].TryAcquire(ctx, req)
		defer release()
		if allowed || !d.Allowed {
			t.Errorf("the handle allowed: %v; a caller after it got %+v, %v", allowed, d, err)
		}
		for _, err := range append(errs, second(h.Check(ctx))) {
			if invalid, ok := errors.AsType[*bucket.FieldError](err); !ok || !strings.Contains(invalid.Problem, "use Acquire") {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestAPermitCanBeTriedForOrAwaitedWithinATime(t *testing.T) {
	onCluster(t, 3, node.Config{}, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		ctx, req := t.Context(), with(bucket.Concurrency(1, time.Second))
		_, release, d, _ := nodes[0].TryAcquire(ctx, req)
		start := time.Now()
		if held, _, busy, err := nodes[1].TryAcquire(ctx, req); !d.Allowed || busy.Allowed || err != nil || held.Err() == nil || time.Since(start) > 0 {
			t.Fatalf("%+v, and then %+v, %v", d, busy, err)
		}
		if held, _, d, err := nodes[1].AcquireWithin(ctx, 2*time.Second, req); d.Allowed || err != nil || held.Err() == nil || time.Since(start) != 2*time.Second {
			t.Fatalf("after %v: %+v, %v", time.Since(start), d, err)
		}
		time.AfterFunc(time.Second, release)
		held, release, d, err := nodes[1].AcquireWithin(ctx, 2*time.Second, req)
		defer release()
		if time.Sleep(time.Minute); !d.Allowed || held.Err() != nil || check(t, nodes[2], req).Allowed {
			t.Errorf("the job did not outlast the wait's bound: %+v, %v, %v", d, err, held.Err())
		}
	})
}
