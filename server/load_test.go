package server_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/rlnode/rlnode/api/rlnodev1"
	"github.com/rlnode/rlnode/server"
)

// send opens a connection and writes text to it.
func send(t *testing.T, addr, text string) net.Conn {
	t.Helper()
	c, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	_ = c.SetDeadline(time.Now().Add(testTimeout))
	_, _ = io.WriteString(c, text) // the server may refuse before it has read it all
	return c
}

// wantClosed reads until the server closes c, and checks how its answer begins.
func wantClosed(t *testing.T, c net.Conn, prefix string) {
	t.Helper()
	text, err := io.ReadAll(c)
	if netErr, ok := err.(net.Error); ok && netErr.Timeout() || !strings.HasPrefix(string(text), prefix) { //nolint:errorlint // ReadAll does not wrap
		t.Errorf("got %.200q, %v; want %q and a closed connection", text, err, prefix)
	}
}

const postHead = "POST /v1/check HTTP/1.1\r\nHost: localhost\r\n"

func TestSizeBounds(t *testing.T) {
	t.Parallel()
	s := start(t, server.Config{})
	wantClosed(t, send(t, s.HTTPAddr(), postHead+"Content-Length: 2097153\r\n\r\n"), "HTTP/1.1 413")
	wantClosed(t, send(t, s.HTTPAddr(), postHead+"Transfer-Encoding: chunked\r\n\r\n200001\r\n"+strings.Repeat(" ", 2<<20+1)+"\r\n0\r\n\r\n"), "HTTP/1.1 413")
	s.get("/healthz", "Cookie", strings.Repeat("c", 80<<10)).want(431)
	s.get("/healthz", "Cookie", strings.Repeat("c", 60<<10)).want(200)

	longest := fmt.Sprintf(`{"limit":"plenty","key":"%01024d","tier":"%0256d"}`, 0, 0)
	s.post("/v1/batch", `{"checks":[`+strings.Repeat(longest+",", 999)+longest+`]}`).want(200, `"allowed":true`)
	s.awaitMetric(`rlnode_server_in_use{bound="body_memory"} 0`)

	peek := pb.NewLimiterClient(s.dial()).Peek
	if _, err := peek(withToken(t.Context(), strings.Repeat("t", 80<<10)), &pb.Request{Limit: "api"}); err == nil {
		t.Error("gRPC took 80 KiB of headers")
	}
}

// stall opens a gRPC call and does not send its request.
func stall(t *testing.T, ctx context.Context, conn *grpc.ClientConn) grpc.ClientStream {
	t.Helper()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true}, pb.Limiter_Check_FullMethodName)
	if err != nil {
		t.Fatal(err)
	}
	return stream
}

func TestSlowClientsAreCutOffButWaitersAreNot(t *testing.T) {
	t.Parallel()
	s := start(t, server.Config{Bounds: server.Bounds{ReadTimeout: time.Second}})
	noHeaders, noBody := send(t, s.HTTPAddr(), postHead), send(t, s.HTTPAddr(), postHead+"Content-Length: 99\r\n\r\n{")
	noPreface, noMessage := send(t, s.GRPCAddr(), ""), stall(t, t.Context(), s.dial())

	const slow = `{"limit":"slow","rule":"token_bucket: 1/1500ms","wait":"20s"}`
	s.post("/v1/check", slow).want(200)
	s.post("/v1/check", slow).want(200)

	wantClosed(t, noHeaders, "")
	wantClosed(t, noBody, "HTTP/1.1 408")
	wantClosed(t, noPreface, "")
	wantCode(t, noMessage.RecvMsg(new(pb.Decision)), codes.Canceled, "")
}

func TestConnectionBound(t *testing.T) {
	t.Parallel()
	s := start(t, server.Config{Bounds: server.Bounds{Conns: 2, ReadTimeout: time.Hour}})
	var held []net.Conn
	for range 2 {
		held = append(held, send(t, s.HTTPAddr(), ""), send(t, s.GRPCAddr(), ""))
	}
	s.post("/v1/check", `{"limit":"api"}`).want(503, "2 connections")
	late := s.dial()
	wantCode(t, errOf(pb.NewLimiterClient(late).Peek(t.Context(), &pb.Request{Limit: "api"})), codes.Unavailable, "2 connections")
	s.get("/healthz").want(200)
	wantCode(t, errOf(healthpb.NewHealthClient(late).Check(t.Context(), &healthpb.HealthCheckRequest{})), codes.OK, "")
	for _, c := range held {
		c.Close()
	}
	s.awaitMetric(`rlnode_server_in_use{bound="grpc_connections"} 0`)
	s.post("/v1/check", `{"limit":"api"}`).want(200)
	wantCode(t, errOf(pb.NewLimiterClient(s.dial()).Peek(t.Context(), &pb.Request{Limit: "api"})), codes.OK, "")
}

func TestCallAndStreamBounds(t *testing.T) {
	t.Parallel()
	s := start(t, server.Config{Bounds: server.Bounds{Calls: 2, Streams: 1, ReadTimeout: time.Hour}})
	conn := s.dial()
	ctx, release := context.WithCancel(t.Context())
	defer release()

	openStream(t, ctx, conn)
	second, err := reflectionpb.NewServerReflectionClient(conn).ServerReflectionInfo(ctx)
	if err != nil {
		t.Fatal(err)
	}
	wantCode(t, ping(second), codes.Unavailable, "1 open streams")

	stall(t, ctx, conn) // A call takes its place only once it has arrived.
	eventually(t, "slow calls to fill the bound", func() bool {
		slow := send(t, s.HTTPAddr(), "GET /debug/pprof/goroutine?seconds=60 HTTP/1.1\r\nHost: localhost\r\n\r\n")
		context.AfterFunc(ctx, func() { slow.Close() })
		return s.post("/v1/peek", `{"limit":"api"}`).status == 503
	})
	s.post("/v1/check", `{"limit":"api"}`).want(503, `"allowed":false,"reason":"unavailable"`, "2 calls in flight")
	wantCode(t, errOf(pb.NewLimiterClient(conn).Check(ctx, &pb.CheckRequest{Limit: "api"})), codes.Unavailable, "overloaded")
	s.get("/readyz").want(200)
	wantCode(t, errOf(healthpb.NewHealthClient(conn).Check(ctx, &healthpb.HealthCheckRequest{})), codes.OK, "")

	release()
	s.awaitMetric(`rlnode_server_in_use{bound="streams"} 0`)
	s.awaitMetric(`rlnode_server_in_use{bound="calls"} 1`) // the scrape itself
	s.post("/v1/check", `{"limit":"api"}`).want(200, `"remaining":2`)
	openStream(t, t.Context(), conn)
}

func TestWaitersHaveTheirOwnBound(t *testing.T) {
	t.Parallel()
	s := start(t, server.Config{Bounds: server.Bounds{Calls: 1, Waiting: 3}})
	s.post("/v1/check", `{"limit":"one"}`).want(200)
	const body = `{"limit":"one","wait":"1h"}`
	var waiters []net.Conn
	for i := range int64(3) {
		waiters = append(waiters, send(t, s.HTTPAddr(), fmt.Sprintf("%sContent-Length: %d\r\n\r\n%s", postHead, len(body), body)))
		s.awaitWaiting(i + 1)
	}
	s.post("/v1/check", body).want(503, "3 waiting calls")
	s.post("/v1/check", `{"limit":"api"}`).want(200)

	for _, c := range waiters {
		c.Close()
	}
	s.awaitWaiting(0)
	s.awaitMetric(`rlnode_server_in_use{bound="waiting"} 0`)
}

func TestMemoryBound(t *testing.T) {
	t.Parallel()
	s := start(t, server.Config{Bounds: server.Bounds{BodyMemory: 64 << 10}})
	const key = `{"limit":"api","key":"k"}`
	s.post("/v1/check", key+strings.Repeat(" ", 100<<10)).want(503, "bytes of requests in flight")
	checks := slices.Repeat([]*pb.Request{{Limit: "api", Key: strings.Repeat("k", 100)}}, 1000)
	wantCode(t, errOf(pb.NewLimiterClient(s.dial()).Batch(t.Context(), &pb.BatchRequest{Checks: checks})), codes.Unavailable, "overloaded")
	s.post("/v1/check", key+strings.Repeat(" ", 40<<10)).want(200, `"remaining":2`)
	s.awaitMetric(`rlnode_server_in_use{bound="body_memory"} 0`)
}

// countedConn counts the bytes that are written to it.
type countedConn struct {
	net.Conn
	written *atomic.Int64
}

func (c countedConn) Write(b []byte) (int, error) {
	c.written.Add(int64(len(b)))
	return c.Conn.Write(b)
}

func TestAfterARefusalOnlyRequestsThatFitAreSent(t *testing.T) {
	t.Parallel()
	s := start(t, server.Config{Bounds: server.Bounds{BodyMemory: 64 << 10}})
	var written atomic.Int64
	conn := s.dial(grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		c, err := new(net.Dialer).DialContext(ctx, "tcp", s.GRPCAddr())
		return countedConn{c, &written}, err
	}))
	batch := func(size int) error {
		checks := slices.Repeat([]*pb.Request{{Limit: "plenty", Key: strings.Repeat("k", 100)}}, size)
		return errOf(pb.NewLimiterClient(conn).Batch(t.Context(), &pb.BatchRequest{Checks: checks}))
	}
	older, err := reflectionpb.NewServerReflectionClient(conn).ServerReflectionInfo(t.Context())
	wantCode(t, err, codes.OK, "")
	wantCode(t, ping(older), codes.OK, "")
	eventually(t, "a refusal of a batch that was not sent", func() bool {
		before := written.Load()
		wantCode(t, batch(1000), codes.Unavailable, "overloaded")
		return written.Load()-before < 2<<10
	})
	wantCode(t, batch(100), codes.OK, "")
	for range 300 { // These are more than a narrow window.
		wantCode(t, ping(older), codes.OK, "")
	}
}

// Not parallel, because it weighs the whole process.
func TestTenTimesTheLoadStaysBoundedAndRecovers(t *testing.T) {
	const bound = 200
	s := start(t, server.Config{Bounds: server.Bounds{Waiting: bound}})
	limiter := pb.NewLimiterClient(s.dial())
	s.post("/v1/check", `{"limit":"jobs"}`).want(200)
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()

	var callers sync.WaitGroup
	var shed atomic.Int64
	flood := func(calls int, wantShed int64) (heap uint64) {
		for range calls {
			callers.Go(func() {
				_, err := limiter.Check(ctx, &pb.CheckRequest{Limit: "jobs", Wait: durationpb.New(time.Hour)})
				if status.Code(err) == codes.Unavailable {
					shed.Add(1)
				}
			})
		}
		eventually(t, "the excess to be refused", func() bool { return shed.Load() == wantShed })
		s.awaitWaiting(bound)
		runtime.GC()
		runtime.GC() // the second empties the pools
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return m.HeapAlloc
	}
	full := flood(bound, 0)
	if flooded := flood(10*bound, 10*bound); flooded > full+4<<20 {
		t.Errorf("the heap grew from %d to %d bytes on calls that were refused", full, flooded)
	}
	s.post("/v1/check", `{"limit":"api"}`).want(200)

	giveUp()
	callers.Wait()
	s.awaitMetric(`rlnode_server_in_use{bound="waiting"} 0`)
	s.post("/v1/check", `{"limit":"quick","wait":"20s"}`).want(200)
}

func TestAWaiterThatHangsUpBehindMoreInputTakesNothing(t *testing.T) {
	t.Parallel()
	s := start(t, server.Config{})
	s.post("/v1/check", `{"limit":"one"}`).want(200)
	const body = `{"limit":"one","wait":"1h"}`
	c := send(t, s.HTTPAddr(), fmt.Sprintf("%sContent-Length: %d\r\n\r\n%s\r\n", postHead, len(body), body))
	s.awaitWaiting(1)
	c.Close()
	s.awaitWaiting(0)
	s.post("/v1/refund", `{"limit":"one"}`).want(200)
	s.wantRemaining("one", "", 1)
}

func TestAProfileEndsWithItsClient(t *testing.T) {
	t.Parallel()
	s := start(t, server.Config{})
	for _, method := range []string{"GET", "HEAD"} {
		c := send(t, s.HTTPAddr(), method+" /debug/pprof/goroutine?seconds=60 HTTP/1.1\r\nHost: localhost\r\n\r\n")
		s.awaitMetric(`rlnode_server_in_use{bound="calls"} 2`)
		c.Close()
		s.awaitMetric(`rlnode_server_in_use{bound="calls"} 1`) // the scrape itself
	}
}

func TestItemsAreCountedBeforeTheyAreBuilt(t *testing.T) {
	t.Parallel()
	s := start(t, server.Config{})
	s.post("/v1/GetRateLimits", `{"requests":[`+strings.Repeat("{},", 600_000)+`{}]}`).want(400, "too many items")
	empty := &pb.BatchRequest{Checks: slices.Repeat([]*pb.Request{{}}, 100_000)}
	wantCode(t, errOf(pb.NewLimiterClient(s.dial()).Batch(t.Context(), empty)), codes.InvalidArgument, "body: has too many items")
	braces := `{"limit":"plenty","key":"\"` + strings.Repeat("{", 1000) + `"}`
	s.post("/v1/batch", `{"checks":[`+strings.Repeat(braces+",", 99)+braces+`]}`).want(200, `"allowed":true`)
	s.awaitMetric(`rlnode_server_in_use{bound="body_memory"} 0`)
	s.awaitMetric(`rlnode_server_in_use{bound="batch_items"} 0`)
}

func TestCallersWithNoCredentialLeaveRoomForProbes(t *testing.T) {
	t.Parallel()
	s := listen(t, server.Config{RequireCredential: true, Bounds: server.Bounds{ReadTimeout: time.Hour}})
	first := send(t, s.HTTPAddr(), postHead)
	for range 500 {
		send(t, s.HTTPAddr(), postHead)
	}
	wantClosed(t, first, "")
	s.get("/healthz").want(200)

	flood := healthpb.NewHealthClient(s.dial())
	large := &healthpb.HealthCheckRequest{Service: strings.Repeat("s", 1<<20)}
	wantCode(t, errOf(flood.Check(t.Context(), large)), codes.ResourceExhausted, "limit of 1024")
	var err error
	for i := 0; i < 1024 && err == nil; i++ {
		var watch healthpb.Health_WatchClient
		if watch, err = flood.Watch(t.Context(), &healthpb.HealthCheckRequest{}); err == nil {
			_, err = watch.Recv()
		}
	}
	wantCode(t, err, codes.Unavailable, "no credential")
	wantCode(t, errOf(healthpb.NewHealthClient(s.dial()).Check(t.Context(), &healthpb.HealthCheckRequest{})), codes.OK, "")
}
