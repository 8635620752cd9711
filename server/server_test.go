package server_test

import (
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/rlnode/rlnode/api/rlnodev1"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/server"
)

func TestAnswersBeforeTheNodeHasStarted(t *testing.T) {
	t.Parallel()
	s := listen(t, server.Config{})
	conn := s.dial()
	wantHealth := func(want string) {
		t.Helper()
		if h, err := healthpb.NewHealthClient(conn).Check(t.Context(), &healthpb.HealthCheckRequest{}); err != nil || h.GetStatus().String() != want {
			t.Errorf("health %v, %v; want %s", h, err, want)
		}
	}
	check := func() error {
		return errOf(pb.NewLimiterClient(conn).Check(t.Context(), &pb.CheckRequest{Limit: "api"}))
	}

	s.get("/healthz").want(200)
	s.get("/readyz").want(503, "starting")
	s.post("/v1/check", `{"limit":"api"}`).want(503, `"allowed":false,"reason":"unavailable"`)
	s.get("/v1/HealthCheck").want(503)
	wantHealth("NOT_SERVING")
	wantCode(t, check(), codes.Unavailable, "starting")

	s.Serve(startNode(t, node.Config{}))
	s.get("/readyz").want(200)
	s.post("/v1/check", `{"limit":"api"}`).want(200)
	wantHealth("SERVING")
	wantCode(t, check(), codes.OK, "")
	wantCode(t, conn.Invoke(t.Context(), "/no.Such/Method", &pb.Done{}, &pb.Done{}), codes.Unimplemented, "")
}

func TestListenRefusesBadConfigs(t *testing.T) {
	t.Parallel()
	missing := filepath.Join(t.TempDir(), "missing")
	for want, cfg := range map[string]server.Config{
		"--token-file":     {HTTP: "0.0.0.0:0"},
		"--insecure":       {GRPC: ":0"},
		"--plaintext":      {HTTP: "0.0.0.0:0", Tokens: []string{"c"}},
		"--tls-cert":       {GRPC: ":0", AdminTokens: []string{"root"}, Insecure: true},
		"in the clear":     {GRPC: ":0", RequireCredential: true},
		"http address":     {HTTP: "127.0.0.1"},
		"token 2 must":     {Tokens: []string{"fine", "two words"}},
		"admin token 1":    {AdminTokens: []string{""}},
		"and a key file":   {CertFile: missing},
		"needs TLS":        {ClientCAFile: missing},
		"need a client CA": {AdminNames: []string{"root"}},
		"TLS certificate":  {CertFile: missing, KeyFile: missing},
		"missing":          {EnvoyConfig: missing},
		"negative":         {Bounds: server.Bounds{Calls: -1}},
	} {
		if _, err := server.Listen(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: error %v lacks %q", cfg, err, want)
		}
	}
}

func TestFailedListenFreesItsPort(t *testing.T) {
	t.Parallel()
	addr := freeAddr(t)
	if _, err := server.Listen(server.Config{HTTP: addr, GRPC: addr}); err == nil || !strings.Contains(err.Error(), "grpc address") {
		t.Fatalf("two faces on one port: %v", err)
	}
	l, err := net.Listen("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	l.Close()
}

func TestShutdownEndsWaitersAndStreams(t *testing.T) {
	t.Parallel()
	s := start(t, server.Config{})
	conn := s.dial()
	s.post("/v1/check", `{"limit":"one"}`).want(200)

	overHTTP, overGRPC := make(chan reply, 1), make(chan error, 1)
	go func() { overHTTP <- s.post("/v1/check", `{"limit":"one","wait":"1h"}`) }()
	go func() {
		overGRPC <- errOf(pb.NewLimiterClient(conn).Check(t.Context(), &pb.CheckRequest{Limit: "one", Wait: durationpb.New(time.Hour)}))
	}()
	stream := openStream(t, t.Context(), conn)
	s.awaitWaiting(2)

	s.shutdown()
	(<-overHTTP).want(503, "shutting down")
	wantCode(t, <-overGRPC, codes.Unavailable, "shutting down")
	if _, err := stream.Recv(); err == nil {
		t.Error("the stream outlived the server")
	}
	s.awaitWaiting(0)
}

func TestTheProbesPortServesOnlyHealthChecks(t *testing.T) {
	s := listen(t, server.Config{Probes: "127.0.0.1:0"})
	s.base = "http://" + s.ProbesAddr()
	s.get("/healthz").want(200)
	s.get("/readyz").want(503)
	s.Serve(startNode(t, node.Config{}))
	s.get("/readyz").want(200)
	for _, path := range []string{"/", "/metrics", "/v1/members", "/openapi.json", "/debug/pprof/"} {
		s.get(path).want(404)
	}
	s.do("POST", "/v1/check", `{"limit":"api"}`).want(404)

	if _, err := server.Listen(server.Config{HTTP: "127.0.0.1:0", Probes: s.ProbesAddr()}); err == nil || !strings.Contains(err.Error(), "probes address") {
		t.Errorf("with the port taken, Listen = %v", err)
	}
	s.shutdown()
	s.get("/healthz").want(0)
}
