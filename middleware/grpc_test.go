package middleware_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/middleware"
)

// guardedHealth serves gRPC's health service, which has both kinds of call, behind a guard for each limit.
func guardedHealth(t *testing.T, l bucket.Limiter, stacked ...middleware.Limit) healthpb.HealthClient {
	var options []grpc.ServerOption
	for _, limit := range stacked {
		g := newGuard(t, l, middleware.Inbound{Limits: limits{limit}, Logger: quiet()})
		options = append(options, grpc.ChainUnaryInterceptor(g.Unary), grpc.ChainStreamInterceptor(g.Stream))
	}
	server, lis := grpc.NewServer(options...), bufconn.Listen(1<<16)
	healthpb.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(lis) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient("passthrough:///test", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return lis.DialContext(ctx) }))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return healthpb.NewHealthClient(conn)
}

func TestUnary(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, "limits: {api: {fixed_window: 1/m}}")
		c := guardedHealth(t, n, middleware.Limit{Name: "api", Key: middleware.Join(middleware.ByHeader("X-Tenant"), middleware.ByRoute)})
		var header, trailer metadata.MD
		check := func(tenant string, want codes.Code) *status.Status {
			t.Helper()
			ctx := metadata.AppendToOutgoingContext(t.Context(), "x-tenant", tenant)
			_, err := c.Check(ctx, &healthpb.HealthCheckRequest{}, grpc.Header(&header), grpc.Trailer(&trailer))
			if status.Code(err) != want {
				t.Fatalf("tenant %q: %v, want %v", tenant, err, want)
			}
			return status.Convert(err)
		}
		if check("a", codes.OK); header.Get("ratelimit")[0] != `"api";r=0;t=60` {
			t.Errorf("header: %v", header)
		}
		details := check("a", codes.ResourceExhausted).Details()
		if details[0].(*errdetails.QuotaFailure).Violations[0].Subject != "api" ||
			details[1].(*errdetails.RetryInfo).RetryDelay.AsDuration() != time.Minute || trailer.Get("retry-after")[0] != "60" {
			t.Errorf("details %v, trailer %v", details, trailer)
		}
		check("b", codes.OK)
		check("", codes.OK)
		check("", codes.ResourceExhausted)

		good := c
		c = guardedHealth(t, n, middleware.Limit{Name: "misspelt"})
		check("c", codes.Internal)
		c = good
		n.Close()
		check("c", codes.Unavailable)
	})
}

func TestStreamHoldsItsPermit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := guardedHealth(t, startNode(t, ""), middleware.Limit{Name: "streams", Rule: bucket.Concurrency(1, 3*time.Second)})
		watch := func(ctx context.Context, want codes.Code) {
			t.Helper()
			stream, err := c.Watch(ctx, &healthpb.HealthCheckRequest{})
			if err == nil {
				_, err = stream.Recv()
			}
			if status.Code(err) != want {
				t.Fatalf("got %v, want %v", err, want)
			}
		}
		first, hangUp := context.WithCancel(t.Context())
		watch(first, codes.OK)
		time.Sleep(time.Minute)
		watch(t.Context(), codes.ResourceExhausted)
		hangUp()
		synctest.Wait()
		watch(t.Context(), codes.OK)
	})
}

func TestStackedInterceptorsDescribeOneLimit(t *testing.T) {
	for _, order := range []limits{{{Name: "tight"}, {Name: "loose"}}, {{Name: "loose"}, {Name: "tight"}}} {
		synctest.Test(t, func(t *testing.T) {
			c := guardedHealth(t, startNode(t, "limits: {tight: {fixed_window: 2/h}, loose: {fixed_window: 100/h}}"), order...)
			var unary, refused, trailer metadata.MD
			_, _ = c.Check(t.Context(), &healthpb.HealthCheckRequest{}, grpc.Header(&unary))
			watch, err := c.Watch(t.Context(), &healthpb.HealthCheckRequest{})
			if err != nil {
				t.Fatal(err)
			}
			stream, _ := watch.Header()
			_, _ = c.Check(t.Context(), &healthpb.HealthCheckRequest{}, grpc.Header(&refused), grpc.Trailer(&trailer))
			const name = "x-ratelimit-remaining"
			if got := fmt.Sprint(unary[name], stream[name], refused[name], trailer[name]); got != "[1] [0] [] [0]" {
				t.Errorf("%s first: remaining %s", order[0].Name, got)
			}
		})
	}
}

func TestOnlyFailedCallsCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, "limits: {api: {fixed_window: 5/h}}")
		c := guardedHealth(t, n, middleware.Limit{Name: "api", Used: middleware.OnlyFailures(http.StatusOK)})
		for _, service := range []string{"", "unknown", "", "unknown", ""} {
			_, _ = c.Check(t.Context(), &healthpb.HealthCheckRequest{Service: service})
		}
		wantLeft(t, n, "api", "", 3)
	})
}
