package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"time"

	"google.golang.org/grpc"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/middleware"
	"github.com/rlnode/rlnode/node"
)

// must keeps the examples short.
func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// Each API key gets two requests an hour.
func ExampleGuard_Handler() {
	n := must(node.Start(context.Background(), node.Config{}))
	defer n.Close()

	guard := must(middleware.NewGuard(n, middleware.Inbound{Limits: []middleware.Limit{
		{Name: "api", Rule: bucket.SlidingWindow(2, time.Hour), Key: middleware.ByAPIKey("Authorization")},
	}}))
	handler := guard.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	for range 3 {
		w, r := httptest.NewRecorder(), httptest.NewRequest("GET", "/", nil)
		r.Header.Set("Authorization", "Bearer sk_1")
		handler.ServeHTTP(w, r)
		fmt.Println(w.Code, w.Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// 200 1
	// 200 0
	// 429 0
}

// Tenants have tiers, searches cost more, and exports have a limit on top.
func ExampleLimit() {
	n := must(node.Start(context.Background(), node.Config{Limits: []byte(`
limits:
  tenant: {fixed_window: 100/h, tiers: {paid: {fixed_window: 1000/h}}}
  export: {fixed_window: 10/h}
`)}))
	defer n.Close()

	plans, costs := map[string]string{"acme": "paid"}, map[string]int64{"/search": 5}
	tenant := middleware.ByHeader("X-Tenant")
	guard := must(middleware.NewGuard(n, middleware.Inbound{Limits: []middleware.Limit{{
		Name: "tenant", Key: tenant,
		Tier: func(c middleware.Call) string { return plans[tenant(c)] },
		Cost: func(c middleware.Call) int64 { return costs[middleware.ByRoute(c)] },
	}, {
		Name: "export", Key: tenant,
		When: func(c middleware.Call) bool { return middleware.ByRoute(c) == "/export" },
	}}}))
	handler := guard.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	for _, path := range []string{"/search", "/export"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest("GET", path, nil)
		r.Header.Set("X-Tenant", "acme")
		handler.ServeHTTP(w, r)
		fmt.Println(w.Header().Get("RateLimit-Policy"), w.Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// "tenant";q=1000;w=3600 995
	// "export";q=10;w=3600 9
}

// Behind a load balancer, the client is the last hop that is not yours.
func ExampleByClientAddr() {
	n := must(node.Start(context.Background(), node.Config{}))
	defer n.Close()

	guard := must(middleware.NewGuard(n, middleware.Inbound{
		Limits:         []middleware.Limit{{Name: "login", Rule: bucket.SlidingWindow(1, time.Hour), Key: middleware.ByClientAddr}},
		TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
	}))
	handler := guard.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	for _, client := range []string{"2001:db8::1", "2001:db8::2", "192.0.2.7"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest("POST", "/login", nil)
		r.RemoteAddr = "10.0.0.1:4000"
		r.Header.Set("X-Forwarded-For", client)
		handler.ServeHTTP(w, r)
		fmt.Println(client, w.Code)
	}
	// Output:
	// 2001:db8::1 200
	// 2001:db8::2 429
	// 192.0.2.7 200
}

// Five reports run at a time across the fleet, and the rest queue for a while.
func ExampleInbound_concurrency() {
	n := must(node.Start(context.Background(), node.Config{}))
	defer n.Close()

	guard := must(middleware.NewGuard(n, middleware.Inbound{
		Limits: []middleware.Limit{{Name: "reports", Rule: bucket.Concurrency(5, 30*time.Second)}},
		Wait:   10 * time.Second,
	}))
	guard.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Println("free while this one runs:", w.Header().Get("X-RateLimit-Remaining"))
	})).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest("GET", "/report", nil))
	// Output: free while this one runs: 4
}

// One guard serves both kinds of gRPC call.
func ExampleGuard_Unary() {
	n := must(node.Start(context.Background(), node.Config{}))
	defer n.Close()

	guard := must(middleware.NewGuard(n, middleware.Inbound{Limits: []middleware.Limit{{
		Name: "rpc", Rule: bucket.TokenBucket(100, time.Second, 200),
		Key: middleware.Join(middleware.ByHeader("x-tenant"), middleware.ByRoute),
	}}}))
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(guard.Unary), grpc.ChainStreamInterceptor(guard.Stream))
	defer server.Stop()
	// Register services and call server.Serve.

	// Output:
}

// The provider's 429 pauses the fleet, and the retry waits its turn.
func ExampleTransport() {
	calls := 0
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if calls++; calls == 1 {
			w.Header().Set("Retry-After", "0.05")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	defer provider.Close()
	n := must(node.Start(context.Background(), node.Config{}))
	defer n.Close()

	transport := must(middleware.NewTransport(n, middleware.Outbound{
		Limits:  []middleware.Limit{{Name: "payments", Rule: bucket.TokenBucket(30, time.Second, 60)}},
		Retries: 3,
		Backoff: 50 * time.Millisecond,
	}))
	client := &http.Client{Transport: transport}

	resp, err := client.Get(provider.URL)
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status, "after", transport.ProviderRefusals(), "refusal")
	// Output: 200 OK after 1 refusal
}

// A failing database takes its limit down to the floor.
func ExampleAdaptive() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	n := must(node.Start(ctx, node.Config{Limits: []byte("limits: {db: {token_bucket: 1000/s, burst: 10}}")}))
	defer n.Close()

	health := must(middleware.NewAdaptive(n, middleware.Health{
		Name: "db", Latency: 200 * time.Millisecond, ErrorRate: 0.05, Floor: 0.5, Interval: 20 * time.Millisecond,
	}))
	go func() {
		if err := health.Run(ctx); err != nil {
			log.Print(err)
		}
	}()

	query := func() error { return errors.New("too many connections") }
	for health.Factor() > 0.5 {
		must(n.Wait(ctx, bucket.Request{Limit: "db"}))
		start := time.Now()
		err := query()
		health.Report(time.Since(start), err)
	}
	fmt.Println("down to half")
	// Output: down to half
}
