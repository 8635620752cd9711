package e2e

import (
	"bytes"
	"context"
	bin "encoding/binary"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rlnode/rlnode/api"
	pb "github.com/rlnode/rlnode/api/rlnodev1"
)

// This file gives nodes the loads that take most memory. The kernel kills one that takes more than the manual advises.

// acceptQueue is how many new connections Linux queues for a port. It drops a probe that comes with a larger burst.
const acceptQueue = 4096

// holding is callers that each open a connection and send text. They read nothing until the flood ends.
func holding(grpc bool, text []byte) flooder {
	return func(ctx context.Context, _ *testing.T, n *capped) func() floodCall {
		addr := n.http
		if grpc {
			addr = n.grpc
		}
		call := func(int) int {
			if conn := connect(ctx, addr); conn != nil {
				_ = conn.(*net.TCPConn).SetReadBuffer(4 << 10) // or the kernel would take the answers
				_, _ = conn.Write(text)                        // The node may hang up at any time.
				<-ctx.Done()
			}
			return 0
		}
		return func() floodCall { return call }
	}
}

// grpcCalls returns all that a client sends on a new connection to make so many calls.
func grpcCalls(count int, method, token string, request []byte) []byte {
	out, block := bytes.NewBufferString(http2.ClientPreface), new(bytes.Buffer)
	frames, fields := http2.NewFramer(out, nil), hpack.NewEncoder(block)
	_ = frames.WriteSettings() // None of these writes can fail.
	for i := range uint32(count) {
		block.Reset()
		for _, f := range [][2]string{
			{":method", "POST"}, {":scheme", "http"}, {":path", method}, {":authority", "node"}, {"content-type", "application/grpc"}, {"authorization", "Bearer " + token},
		} {
			_ = fields.WriteField(hpack.HeaderField{Name: f[0], Value: f[1]})
		}
		_ = frames.WriteHeaders(http2.HeadersFrameParam{StreamID: 2*i + 1, BlockFragment: block.Bytes(), EndHeaders: true})
		for part := range slices.Chunk(append(bin.BigEndian.AppendUint32([]byte{0}, uint32(len(request))), request...), 16<<10) {
			_ = frames.WriteData(2*i+1, false, part)
		}
		_ = frames.WriteData(2*i+1, true, nil)
	}
	return out.Bytes()
}

// withNoToken is overGRPC for callers that have no credential.
func withNoToken(method string, request []byte) flooder {
	return func(ctx context.Context, t *testing.T, n *capped) func() floodCall {
		_, conn := dialGRPC(ctx, t, n)
		call := func(int) (yeses int) {
			_ = conn.Invoke(ctx, method, request, &yeses, yesCounter("yes").option()) // It is refused.
			return 0
		}
		return func() floodCall { return call }
	}
}

// listingOverGoClients is callers that ask so many Go clients for every limit and override.
func listingOverGoClients(count int) flooder {
	return func(ctx context.Context, t *testing.T, n *capped) func() floodCall {
		clients := dialUntil(ctx, t, n, count)
		call := func(number int) int {
			if _, err := clients[number%count].Limits(ctx); err != nil {
				time.Sleep(10 * time.Millisecond)
			}
			return 0
		}
		return func() floodCall { return call }
	}
}

type heavyLoad struct {
	name    string
	callers int
	flooder flooder
}

func heavyLoads() []heavyLoad {
	longKey := strings.Repeat("k", 1000)
	httpBatch := func(key string) []byte {
		return httpRequest("POST /v1/batch", jsonList("checks", `{"limit":"plenty","key":%q}`, slices.Repeat([]string{key}, 1000)))
	}
	grpcBatch := func(item *pb.Request, count int) []byte {
		return bytes.Repeat(encoded(&pb.BatchRequest{Checks: []*pb.Request{item}}), count)
	}
	const batch = pb.Limiter_Batch_FullMethodName
	return []heavyLoad{
		{"LargeHealthChecks", 100, withNoToken(healthpb.Health_Check_FullMethodName, encoded(&healthpb.HealthCheckRequest{Service: strings.Repeat("s", 8<<20)}))},
		{"StalledHeads", 16_000, holding(false, []byte("GET /healthz HTTP/1.1\r\nCookie: "+strings.Repeat("c", 60<<10)))},
		{"HealthWatches", 32, holding(true, grpcCalls(64, healthpb.Health_Watch_FullMethodName, "none", nil))},
		{"EmptyItems", 6, overGRPC(batch, time.Hour, "yes", grpcBatch(&pb.Request{}, 4_000_000))},
		{"GubernatorBodies", 12, overHTTP("yes", httpRequest("POST /v1/GetRateLimits", `{"requests":[`+strings.Repeat("{},", 690_000)+"{}]}"))},
		{"LongKeysOverHTTP", 2000, overHTTP("yes", httpBatch(longKey))},
		{"LongKeysOverGRPC", 2000, overGRPC(batch, time.Hour, "yes", grpcBatch(&pb.Request{Limit: "plenty", Key: longKey}, 1000))},
		{"LongKeysOverGoClients", 400, overGoClients(40, 1000, longKey)},
		{"Waiters", 64, holding(true, grpcCalls(1024, pb.Limiter_Check_FullMethodName, floodToken, encoded(&pb.CheckRequest{Limit: "one", Key: "k", Wait: durationpb.New(time.Hour)})))},
		{"HTTPWaiters", 8000, holding(false, httpRequest("POST /v1/check", `{"limit":"one","key":"k","wait":"1h"}`))},
		{"UnreadHTTPBatches", 1000, holding(false, bytes.Repeat(httpBatch("k"), 40))},
		{"UnreadGRPCBatches", 200, holding(true, grpcCalls(100, batch, floodToken, grpcBatch(&pb.Request{Limit: "plenty", Key: "k"}, 1000)))},
		{"UnreadHTTPListings", 1000, holding(false, bytes.Repeat(httpRequest("GET /v1/limits", ""), 8))},
		{"UnreadGRPCListings", 100, holding(true, grpcCalls(20, pb.Cluster_Limits_FullMethodName, floodToken, nil))},
		{"GoClientListings", 400, listingOverGoClients(40)},
	}
}

// fill sends new keys until every node's buckets are near its cap.
func fill(t *testing.T, nodes ...*capped) {
	const step = 50_000
	prefix := strings.Repeat("f", 40)
	hasRoom := func(n *capped) bool {
		s := n.stats(t).Node
		return s.MemoryBytes < s.MaxMemoryBytes*8/10
	}
	// A table that is growing counts twice for a moment, so the first refusals may leave room behind them.
	for first := 0; checkRange(patient(t), nodes[first/step%len(nodes)].api, "filler", prefix, first, step)["out_of_memory"] < step/2 ||
		slices.ContainsFunc(nodes, hasRoom); first += step {
		if first > 20_000_000 {
			t.Fatal("the nodes never came near their cap")
		}
	}
}

// wantProbes requires that a gRPC health check passes, on a new connection and with no token.
func (n *capped) wantProbes(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	_, conn := dialGRPC(ctx, t, n)
	if res, err := healthpb.NewHealthClient(conn).Check(ctx, new(healthpb.HealthCheckRequest)); res.GetStatus() != healthpb.HealthCheckResponse_SERVING {
		t.Errorf("the gRPC health check got %v, %v", res, err)
	}
}

func (n *capped) awaitYes(t *testing.T, limit string) time.Duration {
	return eventually(t, "a yes of "+limit, func() error {
		d, err := n.api.Check(t.Context(), api.Request{Limit: limit, Key: "user-0"})
		if err == nil && !d.Allowed {
			return fmt.Errorf("got %+v", d)
		}
		return err
	})
}

// Callers get the memory that buckets leave free, so an empty node and a full one are different cases.
func TestOverloadStaysWithinTheAdvisedMemory(t *testing.T) {
	for _, c := range []struct {
		name   string
		capMiB int
		full   bool
	}{{"Small", 16, false}, {"Empty", 128, false}, {"Full", 128, true}} {
		t.Run(c.name, func(t *testing.T) {
			n := startCapped(t, containers{size: 1, capMiB: c.capMiB, limits: floodLimits + "  plan: {fixed_window: 10/h}\n"})[0]
			inParallel(t, 8, min(100*c.capMiB, 10_000), func(i int) error { return override(t, n.api, i) })
			if n.awaitYes(t, "plenty"); c.full {
				wantAll(t, "the flood's keys", checkRange(t.Context(), n.api, "plenty", "user-", 0, floodKeys), "")
				fill(t, n)
			}
			for _, l := range heavyLoads() {
				t.Run(l.name, func(t *testing.T) {
					probed := n.http
					if l.callers > acceptQueue {
						probed = n.probes
					}
					health, fl := watchHealth(t, probed), startFlood(t, n, l.callers, l.flooder)
					time.Sleep(3 * time.Second)
					n.wantProbes(t)
					t.Logf("the slowest /healthz took %v; at most %d MiB so far", health(), n.peakMiB(t))
					within(t, "a check beside that load", n.awaitYes(t, "plenty"), 2*time.Second)
					fl.stop()
				})
			}
		})
	}
}

func TestOverloadLeavesDescriptorsForProbesAndReloads(t *testing.T) {
	const files = 1024
	n := startCapped(t, containers{size: 1, capMiB: 128, options: []string{"--ulimit", fmt.Sprint("nofile=", files)}})[0]
	n.awaitYes(t, "plenty") // Its connection stays.
	health, check := watchHealth(t, n.http), encoded(&pb.CheckRequest{Limit: "plenty"})
	for _, f := range []flooder{
		holding(false, nil), holding(true, nil),
		holding(false, httpRequest("POST /v1/check", `{"limit":"plenty"}`)), holding(true, grpcCalls(1, pb.Limiter_Check_FullMethodName, floodToken, check)),
	} {
		startFlood(t, n, files, f)
	}
	time.Sleep(3 * time.Second)
	n.wantProbes(t)
	writeFile(t, n.limitsFile, floodLimits+"  added: unlimited\n")
	n.awaitYes(t, "added")
	if t.Logf("the slowest /healthz took %v", health()); strings.Contains(n.log(t), "too many open files") {
		t.Error("the node ran out of descriptors")
	}
}

// costOfChecks returns the processor time that nodes spend on each check of a flood at the first.
func costOfChecks(t *testing.T, nodes ...*capped) time.Duration {
	fl := startFlood(t, nodes[0], 4, loadedFaceNamed("HTTPBatches").flooder())
	defer fl.stop()
	time.Sleep(time.Second)
	used := func() (cpu time.Duration, checks int64) {
		for _, n := range nodes {
			cpu += n.cpu(t)
		}
		return cpu, fl.admitted.Load()
	}
	cpu0, checks0 := used()
	time.Sleep(3 * time.Second)
	cpu, checks := used()
	if checks == checks0 {
		t.Fatal("no check was admitted")
	}
	return (cpu - cpu0) / time.Duration(checks-checks0)
}

func wantLittleDearer(t *testing.T, n *capped, before, after time.Duration) {
	if t.Logf("a check took %v of CPU before, and %v after; at most %d MiB", before, after, n.peakMiB(t)); after > 2*before {
		t.Error("want at most twice as much")
	}
}

// Each survivor then holds one and a half times its cap.
func TestOverloadedSurvivorsOfFullNodesStayCheap(t *testing.T) {
	nodes := startCapped(t, containers{size: 3, capMiB: 128})
	before := costOfChecks(t, nodes...)
	fill(t, nodes...)
	docker(t, "kill", nodes[2].id)
	settleCapped(t, nodes[:2]...)
	for i, n := range nodes[:2] {
		s := n.stats(t).Node
		if t.Logf("node %d holds %d%% of its cap, in at most %d MiB", i, 100*s.MemoryBytes/s.MaxMemoryBytes, n.peakMiB(t)); s.MemoryBytes < s.MaxMemoryBytes {
			t.Error("want it over its cap")
		}
	}
	wantLittleDearer(t, nodes[0], before, costOfChecks(t, nodes[:2]...))
	roster := nodes[0].stats(t).Node.Roster
	for _, l := range heavyLoads() {
		if l.name == "LongKeysOverHTTP" || l.name == "Waiters" {
			startFlood(t, nodes[0], l.callers, l.flooder)
		}
	}
	health := watchHealth(t, nodes[0].http)
	time.Sleep(4 * time.Second)
	t.Logf("with long keys and waiters too, the slowest /healthz took %v; at most %d MiB", health(), nodes[0].peakMiB(t))
	wantRoster(t, roster, nodes[:2]...)
}

func TestOverloadByIdleConnectionsStaysCheap(t *testing.T) {
	n := startCapped(t, containers{size: 1, capMiB: 1024})[0]
	const step = 500 // If all came at once, some would be dropped before this process sent their credential.
	connections := min(16_000, n.procNumber(t, "limits", "Max open files")/8*5-100) / step * step
	before := costOfChecks(t, n)
	for open := step; open <= connections; open += step {
		startFlood(t, n, step, holding(true, grpcCalls(1, pb.Limiter_Check_FullMethodName, floodToken, encoded(&pb.CheckRequest{Limit: "plenty", Key: "k"}))))
		eventually(t, "the connections", func() error {
			if !strings.Contains(n.scrape(t), fmt.Sprintln(`rlnode_server_in_use{bound="grpc_connections"}`, open)) {
				return fmt.Errorf("there are not %d", open)
			}
			return nil
		})
	}
	time.Sleep(time.Second)
	idle := new(flood).measure(t, n, 3*time.Second).cores
	if t.Logf("with %d connections and no traffic the node uses %.2f cores", connections, idle); idle > 0.1 {
		t.Error("want a tenth of one at most")
	}
	wantLittleDearer(t, n, before, costOfChecks(t, n))
}
