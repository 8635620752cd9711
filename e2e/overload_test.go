package e2e

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/encoding/protowire"

	pb "github.com/rlnode/rlnode/api/rlnodev1"
	gubernator "github.com/rlnode/rlnode/internal/frontend/gubernator/pb"
)

// loadedFace is one way to ask for checks. Its callers are more than a node needs to be busy all the time.
type loadedFace struct {
	name    string
	callers int
	flooder func() flooder
}

func loadedFaces() []loadedFace {
	const jsonYes, grpcYes = `"allowed":true`, "\x08\x01\x1a\x06plenty"
	amount := string(protowire.AppendVarint(nil, plentyAmount))
	overHTTPWith := func(size int, yes string, encode func(keys []string) []byte) func() flooder {
		return func() flooder { return overHTTP(yes, inBatches(size, encode)...) }
	}
	overGRPCWith := func(method string, size int, yes string, encode func(keys []string) []byte) func() flooder {
		return func() flooder { return overGRPC(method, floodPatience, yes, inBatches(size, encode)...) }
	}
	return []loadedFace{
		{"HTTPChecks", 200, overHTTPWith(1, jsonYes, func(keys []string) []byte {
			return httpRequest("POST /v1/check", `{"limit":"plenty","key":"`+keys[0]+`"}`)
		})},
		{"HTTPBatches", 200, overHTTPWith(1000, jsonYes, func(keys []string) []byte {
			return httpRequest("POST /v1/batch", jsonList("checks", `{"limit":"plenty","key":%q}`, keys))
		})},
		{"ForwardAuth", 200, overHTTPWith(1, "", func(keys []string) []byte {
			return fmt.Appendf(nil, "GET /v1/auth?limit=plenty&key_header=X-User HTTP/1.1\r\nHost: node\r\nAuthorization: Bearer %s\r\n"+
				"X-Forwarded-For: 192.0.2.1\r\nX-User: %s\r\n\r\n", floodToken, keys[0])
		})},
		{"GRPCChecks", 500, overGRPCWith(pb.Limiter_Check_FullMethodName, 1, grpcYes, func(keys []string) []byte {
			return encoded(&pb.CheckRequest{Limit: "plenty", Key: keys[0]})
		})},
		{"GRPCBatches", 200, overGRPCWith(pb.Limiter_Batch_FullMethodName, 1000, grpcYes, func(keys []string) []byte {
			batch := new(pb.BatchRequest)
			for _, key := range keys {
				batch.Checks = append(batch.Checks, &pb.Request{Limit: "plenty", Key: key})
			}
			return encoded(batch)
		})},
		{"Envoy", 500, overGRPCWith(rlsv3.RateLimitService_ShouldRateLimit_FullMethodName, 1, amount, func(keys []string) []byte {
			entries := []*ratelimitv3.RateLimitDescriptor_Entry{{Key: "user", Value: keys[0]}}
			return encoded(&rlsv3.RateLimitRequest{Domain: "flood", Descriptors: []*ratelimitv3.RateLimitDescriptor{{Entries: entries}}})
		})},
		{"GubernatorGRPC", 200, overGRPCWith("/pb.gubernator.V1/GetRateLimits", 1000, amount+"\x18", func(keys []string) []byte {
			batch := new(gubernator.GetRateLimitsReq)
			for _, key := range keys {
				batch.Requests = append(batch.Requests, &gubernator.RateLimitReq{Name: "theirs", UniqueKey: key, Hits: 1, Limit: plentyAmount, Duration: 3_600_000})
			}
			return encoded(batch)
		})},
		{"GubernatorHTTP", 200, overHTTPWith(100, `"9999`, func(keys []string) []byte {
			item := fmt.Sprintf(`{"name":"theirs","unique_key":%%q,"hits":1,"limit":%d,"duration":3600000}`, plentyAmount)
			return httpRequest("POST /v1/GetRateLimits", jsonList("requests", item, keys))
		})},
		{"GoChecks", 2000, func() flooder { return overGoClients(1, 1, "") }},
		{"GoBatches", 100, func() flooder { return overGoClients(1, 1000, "") }},
		{"ManyGoClients", 100, func() flooder { return overGoClients(50, 1000, "") }},
	}
}

func loadedFaceNamed(name string) loadedFace {
	faces := loadedFaces()
	return faces[slices.IndexFunc(faces, func(f loadedFace) bool { return f.name == name })]
}

// A case takes from ten seconds to a minute, as in -run Overload/Three/Envoy.
func TestOverloadKeepsEveryFaceDeciding(t *testing.T) {
	for _, cluster := range []struct {
		name string
		size int
	}{{"One", 1}, {"Three", 3}} {
		t.Run(cluster.name, func(t *testing.T) {
			nodes := startCapped(t, containers{size: cluster.size, capMiB: 128, options: []string{"--cpus", fmt.Sprint(containerCores)}})
			for _, face := range loadedFaces() {
				t.Run(face.name, func(t *testing.T) { testOverload(t, nodes, face) })
			}
		})
	}
}

// testOverload finds the face's peak rate, and then has ten times as many callers as the most that it tried.
func testOverload(t *testing.T, nodes []*capped, face loadedFace) {
	settleCapped(t, nodes...)
	n, f, roster := nodes[0], face.flooder(), nodes[0].stats(t).Node.Roster
	paceOf := func(callers int, warmUp, span time.Duration) pace {
		fl := startFlood(t, n, callers, f)
		defer fl.stop()
		time.Sleep(warmUp)
		p := fl.measure(t, n, span)
		t.Logf("%d callers: %v", callers, p)
		return p
	}
	var few, many, overloaded float64 // sums of rates
	tryPeak := func() {
		a, b := paceOf(face.callers/10, 500*time.Millisecond, time.Second), paceOf(face.callers, 500*time.Millisecond, time.Second)
		if max(a.admitted, b.admitted) == 0 || max(a.cores, b.cores) < 0.8*containerCores {
			t.Error("the node was never busy, so this is not its peak: the test needs an idle machine")
		}
		few, many = few+a.admitted, many+b.admitted
	}
	// A shared machine's speed drifts within seconds, so one round is good to about a fifth. Peaks and
	// overloads alternate until their means are clearly on one side of the target, or there have been eight.
	const target, drift, mostRounds = 0.7, 0.2, 8
	tryPeak()
	for rounds := 1.0; ; rounds++ {
		health := watchHealth(t, n.http)
		overloaded += paceOf(10*face.callers, 1500*time.Millisecond, 2500*time.Millisecond).admitted
		slowest := health()
		time.Sleep(time.Second) // for the node to close those connections
		tryPeak()
		share := overloaded / rounds / (max(few, many) / (rounds + 1))
		t.Logf("%.0f%% of the peak so far; the slowest /healthz took %v; at most %d MiB", 100*share, slowest, n.peakMiB(t))
		if math.Abs(share-target) > drift/math.Sqrt(rounds) || rounds == mostRounds || t.Failed() {
			if share < target {
				t.Error("want 70% or more")
			}
			break
		}
	}
	wantRoster(t, roster, nodes...)
}

func wantRoster(t *testing.T, roster uint64, nodes ...*capped) {
	for i, n := range nodes {
		if now := n.stats(t).Node.Roster; now != roster {
			t.Errorf("node %d went from roster %d to %d, so somebody was evicted", i, roster, now)
		}
	}
}
