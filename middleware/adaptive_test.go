package middleware_test

import (
	"context"
	"io"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/middleware"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/nodetest"
)

func runAdaptive(ctx context.Context, t *testing.T, l bucket.Limiter) *middleware.Adaptive {
	a, err := middleware.NewAdaptive(l, middleware.Health{Name: "db", Latency: time.Second, ErrorRate: 0.05, Floor: 0.2, Logger: quiet()})
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		if err := a.Run(ctx); err != nil {
			t.Error(err)
		}
	}()
	time.Sleep(time.Second / 2) // so that reports fall between adjustments
	return a
}

// report plays seconds of 100 calls each, of which bad end with latency and err.
func report(a *middleware.Adaptive, seconds, bad int, latency time.Duration, err error) {
	for range seconds {
		for range bad {
			a.Report(latency, err)
		}
		for range 100 - bad {
			a.Report(time.Millisecond, nil)
		}
		time.Sleep(time.Second)
	}
}

func TestAdaptiveTightensTheFleetAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes := nodetest.Memory(t, 3, node.Config{Limits: []byte("limits: {db: {token_bucket: 100/s}}"), Logger: quiet()})
		fleetAllows := func(rate float64) {
			t.Helper()
			for _, n := range nodes {
				wantRate(t, n, "db", rate)
			}
		}
		ctx, die := context.WithCancel(t.Context())
		counted := &countThrottles{Limiter: nodes[0]}
		a := runAdaptive(ctx, t, counted)
		runAdaptive(t.Context(), t, nodes[1]) // an idle process loosens nothing
		time.Sleep(time.Second / 2)

		report(a, 2, 10, time.Minute, nil)
		report(a, 2, 5, 0, io.EOF)
		report(a, 2, 100, 0, context.Canceled)
		if fleetAllows(100); counted.count.Load() != 0 {
			t.Error("a healthy limit was throttled")
		}
		report(a, 1, 11, time.Minute, nil)
		fleetAllows(70)
		report(a, 1, 6, 0, io.EOF)
		fleetAllows(49)
		report(a, 20, 100, 0, io.EOF)
		fleetAllows(20)
		report(a, 4, 0, 0, nil)
		fleetAllows(40)
		time.Sleep(9 * time.Second) // a short silence proves nothing
		fleetAllows(40)
		time.Sleep(13 * time.Second)
		fleetAllows(100)

		report(a, 10, 100, 0, io.EOF)
		die()
		fleetAllows(20)
		time.Sleep(6 * time.Second)
		fleetAllows(100)
	})
}

func TestAdaptiveLeavesItsProgramsThrottleAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, "limits: {db: {token_bucket: 100/s}}")
		if err := n.Throttle(t.Context(), bucket.Request{Limit: "db"}, 0.3, time.Hour); err != nil {
			t.Fatal(err)
		}
		a := runAdaptive(t.Context(), t, n)
		report(a, 1, 100, 0, io.EOF)
		wantRate(t, n, "db", 30)
		report(a, 20, 100, 0, io.EOF)
		wantRate(t, n, "db", 20)
	})
}

func TestAdaptiveWaitsForEnoughReports(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := runAdaptive(t.Context(), t, startNode(t, "limits: {db: {token_bucket: 100/s}}"))
		for second := 1; second <= 10; second++ {
			if a.Factor() != 1 {
				t.Fatalf("tightened on %d reports", second-1)
			}
			a.Report(0, io.EOF)
			time.Sleep(time.Second)
		}
		if a.Factor() != 0.7 {
			t.Errorf("factor %v after ten failures", a.Factor())
		}
	})
}

func TestAdaptiveOutlastsAFullSetOfThrottles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, "limits: {db: {token_bucket: 100/s}}")
		for i := range 20_000 {
			if n.Throttle(t.Context(), bucket.Request{Limit: strconv.Itoa(i), Rule: bucket.FixedWindow(2, time.Hour)}, 0.5, time.Second) != nil {
				break
			}
		}
		a := runAdaptive(t.Context(), t, n)
		report(a, 30, 100, 0, io.EOF)
		wantRate(t, n, "db", 100)
		report(a, 40, 100, 0, io.EOF)
		wantRate(t, n, "db", 20)
	})
}

func TestAdaptiveRejectsAnUnknownLimit(t *testing.T) {
	a, err := middleware.NewAdaptive(startNode(t, ""), middleware.Health{Name: "misspelt", ErrorRate: 0.1})
	if err != nil || a.Run(t.Context()) == nil {
		t.Errorf("want an error from Run; NewAdaptive gave %v", err)
	}
}
