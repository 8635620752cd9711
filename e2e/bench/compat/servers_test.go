package compat

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net/http"
	"os"
	"testing"
	"time"

	gubernator "github.com/gubernator-io/gubernator/v2"
	"github.com/sirupsen/logrus"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/rlnode/rlnode/e2e/bench/internal/loopback"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/nodetest"
	"github.com/rlnode/rlnode/server"
)

type (
	request = gubernator.RateLimitReq
	answer  = gubernator.RateLimitResp
)

const (
	token, leaky = gubernator.Algorithm_TOKEN_BUCKET, gubernator.Algorithm_LEAKY_BUCKET
	under, over  = gubernator.Status_UNDER_LIMIT, gubernator.Status_OVER_LIMIT

	reset     = gubernator.Behavior_RESET_REMAINING
	drain     = gubernator.Behavior_DRAIN_OVER_LIMIT
	gregorian = gubernator.Behavior_DURATION_IS_GREGORIAN

	// year is so long that no token comes back during a test.
	year = 365 * 24 * 60 * gubernator.Minute
)

func TestMain(m *testing.M) {
	time.Local = time.UTC // Gubernator's calendar follows the server's zone, and ours UTC
	logrus.SetOutput(io.Discard)
	os.Exit(m.Run())
}

// endpoint is one server of Gubernator's API.
type endpoint struct {
	grpc gubernator.V1Client
	http string
}

func dial(t *testing.T, grpcAddr, httpAddr string) endpoint {
	t.Helper()
	client, err := gubernator.DialV1Server(grpcAddr, nil)
	must(t, err)
	return endpoint{client, "http://" + httpAddr}
}

func startNodes(t *testing.T) (all []endpoint) {
	t.Helper()
	for _, n := range nodetest.Cluster(t, 3, node.Config{FailoverWait: time.Minute}) {
		s, err := server.Listen(server.Config{HTTP: "127.0.0.1:0", GRPC: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler)})
		must(t, err)
		s.Serve(n)
		t.Cleanup(func() { must(t, s.Shutdown(context.Background())) })
		all = append(all, dial(t, s.GRPCAddr(), s.HTTPAddr()))
	}
	return all
}

// startGubernator starts only one, because a cluster decides a call's items in no set order.
func startGubernator(t *testing.T) endpoint {
	t.Helper()
	var addrs loopback.Addrs
	t.Cleanup(addrs.Close)
	grpcAddr, httpAddr := addrs.Next(), addrs.Next()
	must(t, addrs.Err())
	daemon, err := gubernator.SpawnDaemon(t.Context(), gubernator.DaemonConfig{
		GRPCListenAddress: grpcAddr, AdvertiseAddress: grpcAddr, HTTPListenAddress: httpAddr, PeerDiscoveryType: "none",
	})
	must(t, err)
	t.Cleanup(daemon.Close)
	daemon.SetPeers([]gubernator.PeerInfo{{GRPCAddress: grpcAddr}})
	return dial(t, grpcAddr, httpAddr)
}

// protocol makes one call, which must be answered item for item.
type protocol func(e endpoint, t *testing.T, items ...*request) []*answer

func protocols() map[string]protocol {
	return map[string]protocol{"gRPC": endpoint.overGRPC, "HTTP": endpoint.overHTTP}
}

func (e endpoint) overGRPC(t *testing.T, items ...*request) []*answer {
	t.Helper()
	resp, err := e.grpc.GetRateLimits(t.Context(), &gubernator.GetRateLimitsReq{Requests: items})
	must(t, err)
	return oneEach(t, items, resp)
}

func (e endpoint) overHTTP(t *testing.T, items ...*request) []*answer {
	t.Helper()
	body, err := protojson.Marshal(&gubernator.GetRateLimitsReq{Requests: items})
	must(t, err)
	status, body := e.post(t, body)
	if status != http.StatusOK {
		t.Fatalf("status %d: %s", status, body)
	}
	resp := new(gubernator.GetRateLimitsResp)
	must(t, protojson.Unmarshal(body, resp))
	return oneEach(t, items, resp)
}

func (e endpoint) post(t *testing.T, body []byte) (status int, reply []byte) {
	t.Helper()
	resp, err := http.Post(e.http+"/v1/GetRateLimits", "application/json", bytes.NewReader(body))
	must(t, err)
	defer resp.Body.Close()
	reply, err = io.ReadAll(resp.Body)
	must(t, err)
	return resp.StatusCode, reply
}

func oneEach(t *testing.T, items []*request, resp *gubernator.GetRateLimitsResp) []*answer {
	t.Helper()
	if len(resp.Responses) != len(items) {
		t.Fatalf("%d answers to %d items", len(resp.Responses), len(items))
	}
	return resp.Responses
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
