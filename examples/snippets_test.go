package examples

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/metrics"
	"github.com/rlnode/rlnode/middleware"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/nodetest"
	"github.com/rlnode/rlnode/server"
)

// This file runs the Go blocks of the manual. Each stands line for line here, or in the gateway's example.

func TestEveryGoBlockIsInThisFile(t *testing.T) {
	// Only the port differs, since the page's may be taken.
	tokens := func(code string) string {
		return strings.Join(strings.Fields(strings.ReplaceAll(code, `"127.0.0.1:7420"`, `"127.0.0.1:0"`)), " ")
	}
	source, blocks := tokens(read(t, "snippets_test.go")+read(t, "gateway/gateway.go")), 0
	for _, page := range pages(t) {
		for _, b := range page.Code("go") {
			if blocks++; !strings.Contains(source, tokens(b.Text)) {
				t.Errorf("%s: snippets_test.go does not run this block:\n%s", page.Name, b.Text)
			}
		}
	}
	if blocks < 10 {
		t.Errorf("found only %d blocks", blocks)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func embed(ctx context.Context, seeds []string, tenant string) error {
	n, err := node.Start(ctx, node.Config{Name: "a", Listen: "127.0.0.1:0", Join: seeds})
	if err != nil {
		return err
	}
	defer n.Close() // hands its keys over

	api := bucket.TokenBucket(60, time.Minute, 120) // amount, period, burst
	d, err := n.Check(ctx, bucket.Request{Limit: "api", Key: tenant, Rule: api})
	if !d.Allowed { // a refusal, or with err set an outage
		return errors.Join(fmt.Errorf("try again in %v", d.RetryAfter), err)
	}
	return nil
}

func TestEmbeddingSnippet(t *testing.T) {
	peer := nodetest.Cluster(t, 1, node.Config{})[0]
	_, err := peer.Pause(t.Context(), bucket.Request{Limit: "api", Key: "paused", Rule: bucket.TokenBucket(60, time.Minute, 120)}, time.Hour)
	must(t, err)
	if err := embed(t.Context(), []string{peer.Addr()}, "paused"); !regexp.MustCompile(`^try again in (5\dm|1h)`).MatchString(fmt.Sprint(err)) {
		t.Errorf("a key that a peer paused for an hour: %v", err)
	}
	must(t, embed(t.Context(), nil, "alice"))
}

// allowed requires a yes with that much remaining.
func allowed(t *testing.T, d bucket.Decision, err error, remaining int64) {
	t.Helper()
	if !d.Allowed || d.Remaining != remaining {
		t.Errorf("got %+v, %v, want %d remaining", d, err, remaining)
	}
}

func TestRecipeSnippets(t *testing.T) {
	for name, snippet := range map[string]func(*testing.T, context.Context, *node.Node){
		"provider": func(t *testing.T, ctx context.Context, n *node.Node) {
			d, err := n.Wait(ctx, bucket.Request{Limit: "provider", Class: "bulk"})
			allowed(t, d, err, 59)
		},
		"login": func(t *testing.T, ctx context.Context, n *node.Node) {
			login := func(email, ip string, right bool) (tried bool) {
				passwordIsRight := func() bool { tried = true; return right }
				d, err := n.Reserve(ctx, bucket.Terms{},
					bucket.Request{Limit: "login-email", Key: email},
					bucket.Request{Limit: "login-ip", Key: ip})
				if d.Allowed && passwordIsRight() {
					_, err = n.Settle(ctx, d.Reservation, 0) // only failures count
				}
				must(t, err)
				return tried
			}
			for i := range 30 {
				if !login("ann@example.com", "192.0.2.7", true) {
					t.Fatalf("good login %d was refused", i)
				}
			}
			var mailbox, network atomic.Int64
			var guessing sync.WaitGroup
			for i := range 30 {
				const name = "annabel.lee-of-the-sea@example.com"
				guessing.Go(func() {
					if login(strings.ToUpper(name[:i])+name[i:], fmt.Sprint("198.51.100.", i), false) {
						mailbox.Add(1)
					}
					if login(fmt.Sprint(i, name), fmt.Sprint("2001:db8::", i), false) {
						network.Add(1)
					}
				})
			}
			if guessing.Wait(); mailbox.Load() != 5 || network.Load() != 20 {
				t.Errorf("%d guesses at one mailbox and %d from one network, want 5 and 20", mailbox.Load(), network.Load())
			}
		},
		"login guard": func(t *testing.T, _ context.Context, n *node.Node) {
			guard, err := middleware.NewGuard(n, middleware.Inbound{Limits: []middleware.Limit{
				{Name: "login-ip", Key: middleware.ByClientAddr, Used: middleware.OnlyFailures(http.StatusSeeOther)},
			}})
			must(t, err)
			for i := range 50 {
				status, w := []int{http.StatusSeeOther, http.StatusOK}[i/25], httptest.NewRecorder()
				guard.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })).ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", nil))
				if (w.Code == status) != (i < 45) {
					t.Errorf("login %d got %d", i, w.Code)
				}
			}
		},
		"contract": func(t *testing.T, ctx context.Context, n *node.Node) {
			err := n.SetOverride("plan", "globex", bucket.TokenBucket(20000, time.Hour, 0))
			must(t, err)
			d, err := n.Check(ctx, req("plan", "globex"))
			allowed(t, d, err, 19999)
		},
		"job": func(t *testing.T, ctx context.Context, n *node.Node) {
			runJob := context.Context.Err
			held, release, d, err := n.Acquire(ctx, bucket.Request{Limit: "db-jobs"})
			defer release()
			if d.Allowed {
				err = runJob(held)
			}
			must(t, err)
			allowed(t, d, err, 4)
		},
		"fair key": func(t *testing.T, ctx context.Context, n *node.Node) {
			const tenant = "acme"
			d, err := n.Wait(ctx, bucket.Request{Limit: "render", FairKey: tenant})
			allowed(t, d, err, 0)
		},
		"booking": func(t *testing.T, ctx context.Context, n *node.Node) {
			var last time.Duration
			var token string
			schedule := func(delay time.Duration, booking string) { last, token = delay, booking }
			for range 10 {
				b, err := n.Book(ctx, time.Hour, bucket.Request{Limit: "render"})
				if b.Allowed {
					schedule(b.Delay, b.Token)
				}
				must(t, err)
			}
			cancelled, err := n.Cancel(ctx, token)
			if must(t, err); !cancelled || last != 9*time.Second {
				t.Errorf("the tenth slot is in %v, and cancelled: %t", last, cancelled)
			}
		},
		"handle": func(t *testing.T, ctx context.Context, n *node.Node) {
			send := func(user string) error {
				limiter := n.Handle(bucket.Request{Limit: "mail", Key: user, Rule: bucket.TokenBucket(10, time.Second, 5)})
				if err := limiter.Wait(ctx); err != nil {
					return err
				}
				t.Log("sent")
				return nil
			}
			start := time.Now()
			for range 15 {
				must(t, send("alice"))
			}
			if took := time.Since(start); took != time.Second {
				t.Errorf("15 mails took %v", took)
			}
		},
		"premium": func(t *testing.T, ctx context.Context, n *node.Node) {
			d, err := n.Wait(ctx, bucket.Request{Limit: "render", Priority: 1})
			allowed(t, d, err, 0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(f *fleet) { snippet(f.T, f.Context(), f.next()) })
		})
	}
}

func TestYourOwnCodeSnippet(t *testing.T) {
	n, clock := nodetest.New(t, time.Now(), node.Config{LimitsFile: "limits.yaml", DataDir: t.TempDir()})
	clock.Advance(15 * time.Minute)

	f := &fleet{T: t, nodes: []*node.Node{n}}
	f.want(5, 6, req("login-email", "ann@example.com"))
	clock.Advance(15 * time.Minute)
	f.want(5, 6, req("login-email", "ann@example.com"))
}

func nodeWith(t *testing.T, limits string) *node.Node {
	return nodetest.Memory(t, 1, node.Config{Limits: []byte("limits: {" + limits + "}")})[0]
}

func TestGuardSnippet(t *testing.T) {
	n := nodeWith(t, "tenant: {fixed_window: 1/h, tiers: {paid: {fixed_window: 2/h}}}, address: {fixed_window: 9/h}")
	plans, mux := map[string]string{"acme": "paid"}, http.NotFoundHandler()

	tenant := middleware.ByHeader("X-Tenant")
	guard, err := middleware.NewGuard(n, middleware.Inbound{
		Limits: []middleware.Limit{ // all charged, or none
			{Name: "tenant", Key: tenant, Tier: func(c middleware.Call) string { return plans[tenant(c)] }},
			{Name: "address", Key: middleware.ByClientAddr},
		},
		TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
	})
	handler := guard.Handler(mux)
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(guard.Unary), grpc.ChainStreamInterceptor(guard.Stream))

	defer server.Stop()
	must(t, err)
	for i, want := range []int{http.StatusNotFound, http.StatusNotFound, http.StatusTooManyRequests} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header.Set("X-Tenant", "acme")
		if handler.ServeHTTP(w, r); w.Code != want {
			t.Errorf("request %d: status %d, want %d", i+1, w.Code, want)
		}
	}
}

func TestTransportAndMetricsSnippets(t *testing.T) {
	n := nodeWith(t, "stripe: {fixed_window: 9/h}")
	provider := httptest.NewServer(http.NotFoundHandler())
	defer provider.Close()
	registry := prometheus.NewRegistry()

	transport, err := middleware.NewTransport(n, middleware.Outbound{Limits: []middleware.Limit{{Name: "stripe"}}, Retries: 3})
	client := &http.Client{Transport: transport}
	must(t, err)

	registry.MustRegister(metrics.Collector(n))
	registry.MustRegister(metrics.TransportCollector("stripe", transport.ProviderRefusals))

	res, err := client.Get(provider.URL)
	must(t, err)
	must(t, res.Body.Close())
	families, err := registry.Gather()
	must(t, err)
	sums := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			sums[family.GetName()] += m.GetCounter().GetValue()
		}
	}
	if _, ok := sums["rlnode_provider_refusals_total"]; !ok || sums["rlnode_checks_total"] != 1 {
		t.Errorf("after one request: %v", sums)
	}
}

func TestStatusPageSnippet(t *testing.T) {
	n, mux := nodeWith(t, "api: {fixed_window: 9/h}"), http.NewServeMux()
	isOperator := func(r *http.Request) bool { return r.URL.Query().Has("operator") }
	mux.Handle("/rlnode/", http.StripPrefix("/rlnode", server.StatusPage(n, isOperator)))

	for path, want := range map[string]int{"/rlnode/?operator": 200, "/rlnode/": 403, "/rlnode/v1/usage?limit=api": 403} {
		w := httptest.NewRecorder()
		if mux.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil)); w.Code != want {
			t.Errorf("%s: status %d", path, w.Code)
		}
	}
}

func TestAdaptiveSnippet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, ctx, start := nodeWith(t, "db: {token_bucket: 100/s}"), t.Context(), time.Now()

		health, err := middleware.NewAdaptive(n, middleware.Health{Name: "db", Latency: 200 * time.Millisecond, ErrorRate: 0.05})
		go func() {
			if err := health.Run(ctx); err != nil { // the limit is unknown, or the token may not use it
				log.Print(err)
			}
		}()
		// after each query:
		health.Report(time.Since(start), err)

		must(t, err)
		for range 10 {
			health.Report(time.Second, nil)
		}
		if time.Sleep(1500 * time.Millisecond); health.Factor() != 0.7 {
			t.Errorf("after one bad second the limit is at %v, want 0.7", health.Factor())
		}
	})
}

func TestClassifySnippet(t *testing.T) {
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"code":"THROTTLED"}`) }))
	defer provider.Close()
	cfg := middleware.Outbound{Limits: []middleware.Limit{{Name: "shop"}}}
	cfg.Classify = func(resp *http.Response, v *middleware.Verdict) {
		body, _ := io.ReadAll(resp.Body) // its first 64 KiB; the caller still gets it all
		if bytes.Contains(body, []byte(`"code":"THROTTLED"`)) {
			v.Refused, v.Scope = true, middleware.ScopeRoute
		}
	}
	transport, err := middleware.NewTransport(nodeWith(t, "shop: {token_bucket: 2/s}"), cfg)
	must(t, err)
	resp, err := (&http.Client{Transport: transport}).Get(provider.URL)
	must(t, err)
	if resp.Body.Close(); transport.ProviderRefusals() != 1 {
		t.Errorf("%d refusals, want 1", transport.ProviderRefusals())
	}
}
