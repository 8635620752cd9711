package server_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	pb "github.com/rlnode/rlnode/api/rlnodev1"
	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/core/policy"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/server"
)

func caller(name, can string, limits ...string) server.Caller {
	return server.Caller{Name: name, Tokens: []string{name + "-token"}, Can: strings.Fields(can), Limits: limits}
}

// startLogging is start, and also returns what the server and its node have logged so far.
func startLogging(t *testing.T, cfg server.Config, member node.Config) (*site, func() string) {
	file := must(os.Create(filepath.Join(t.TempDir(), "log")))
	t.Cleanup(func() { file.Close() })
	log := slog.New(slog.NewTextHandler(file, nil))
	cfg.HTTP, cfg.GRPC, cfg.Logger, member.Logger = "127.0.0.1:0", "127.0.0.1:0", log, log
	if member.LimitsFile == "" {
		member.Limits = []byte(testLimits)
	}
	srv, n := must(server.Listen(cfg)), must(node.Start(t.Context(), member))
	t.Cleanup(func() { n.Close() })
	s := &site{Server: srv, t: t, node: n, base: "http://" + srv.HTTPAddr(), client: &http.Client{Timeout: testTimeout, Transport: &http.Transport{}}}
	t.Cleanup(func() {
		s.client.CloseIdleConnections()
		s.shutdown()
	})
	s.Serve(n)
	return s, func() string { return readFile(t, file.Name()) }
}

func TestEachPermissionOpensItsRowsAndNoOthers(t *testing.T) {
	t.Parallel()
	o := teams()[0]
	cfg, limitsFile := teamsConfig(t, []*team{o})
	names := []string{"check", "adjust", "read", "metrics"}
	for _, can := range names {
		cfg.Callers = append(cfg.Callers, caller(can, can))
	}
	s := serve(t, cfg, startNode(t, node.Config{LimitsFile: limitsFile}))
	o.fill(t, s.node)
	conn := s.dial()
	for op := range ops.All {
		if op == ops.Connect || op == ops.Reflect || op == ops.Ready {
			continue // These have streams.
		}
		probe := append(o.probes(op), "")[0]
		for _, can := range names {
			for face, got := range s.onEveryFace(conn, op, spell(probe, o, o), can+"-token") {
				if allowed := must(ops.ParsePermissions([]string{can})).Allow(op); got.forbidden == allowed {
					t.Errorf("%s with %s: %.200s", face, can, got.text)
				}
			}
		}
	}
	// What refunds or resets within another service's check needs what it would need alone.
	for op, probes := range map[ops.Op][]string{ops.Envoy: o.probes(ops.Envoy)[2:], ops.GubernatorCheck: o.probes(ops.GubernatorCheck)[2:4]} {
		for _, probe := range probes {
			for face, got := range s.onEveryFace(conn, op, spell(probe, o, o), "check-token") {
				if !got.forbidden {
					t.Errorf("%s %s with check: %.200s", face, probe, got.text)
				}
			}
		}
	}
}

func TestAForbiddenShadowLimitFailsItsGroupUncharged(t *testing.T) {
	s, _ := startLogging(t, server.Config{Callers: []server.Caller{caller("a", "check", "quota")}}, node.Config{})
	c := mustDial(t, s.GRPCAddr(), patient("a-token"))
	own := bucket.Request{Limit: "quota", Rule: bucket.FixedWindow(1, time.Hour)}
	other := bucket.Request{Limit: "other", Rule: own.Rule}
	other.Rule.Shadow = true
	if d, err := c.Check(t.Context(), own, other); d.Allowed || !errors.Is(err, bucket.ErrForbidden) {
		t.Errorf("got %+v, %v", d, err)
	}
	for i := range 2 {
		if d := must(c.Check(t.Context(), own)); d.Allowed != (i == 0) {
			t.Errorf("check %d afterwards: %+v", i, d)
		}
	}
}

func TestCallersBesideTokenFiles(t *testing.T) {
	t.Parallel()
	const one, api = `{"limit":"one","key":"k"}`, `{"limit":"api","key":"k"}`
	cfg := withTokens()
	cfg.Callers = []server.Caller{caller("a", "check", "one"), caller("b", "check", "one")}
	cfg.Callers[0].Tokens = append(cfg.Callers[0].Tokens, "old")
	s := start(t, cfg)
	s.post("/v1/refund", api, bearer("new")...).want(200)
	s.post("/v1/reset", api, bearer("root")...).want(200)
	s.post("/v1/peek", one, bearer("old")...).want(200)
	s.post("/v1/peek", api, bearer("old")...).want(403, `caller \"a\" may not use the limit \"api\"`)
	s.post("/v1/refund", one, bearer("a-token")...).want(403, `needs the permission \"adjust\"`)
	s.post("/v1/peek", `{}`, bearer("a-token")...).want(400, "limit: is required")
	s.post("/v1/settle", `{"reservation":"x","cost":1}`, bearer("a-token")...).want(400, "reservation: ")
	s.auth("limit=api", "Rlnode-Token", "a-token", "Authorization", "Bearer root").want(403)

	if s.SetCallers([]server.Caller{caller("a", "chek")}) == nil {
		t.Error("SetCallers took an unknown permission")
	}
	s.post("/v1/peek", one, bearer("b-token")...).want(200)

	twin := caller("c", "admin")
	twin.Tokens = []string{"a-token", "c-token"}
	must(0, s.SetCallers([]server.Caller{caller("a", "check", "one"), twin}))
	for token, status := range map[string]int{"a-token": 401, "b-token": 401, "c-token": 200, "new": 200} {
		s.post("/v1/peek", one, bearer(token)...).want(status)
	}
}

func TestWrongCallersFailListen(t *testing.T) {
	t.Parallel()
	for want, callers := range map[string][]server.Caller{
		"have the same token": {caller("a", "check"), {Name: "b", Tokens: []string{"a-token"}, Can: []string{"read"}}},
		"given twice":         {caller("a", "check"), caller("a", "read")},
		"name: must be":       {caller("(admin)", "check")},
		"can: is empty":       {caller("a", "")},
		"limits: is empty":    {{Name: "a", Can: []string{"check"}, Limits: []string{}}},
		"needs a client CA":   {{Name: "a", Certificate: "a", Can: []string{"check"}}},
	} {
		if _, err := server.Listen(server.Config{Callers: callers}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestWithCallersACertificateGrantsOnlyWhatItsNameDoes(t *testing.T) {
	t.Parallel()
	files, ca := generated(t), issue(t, "authority", nil)
	s, logged := startLogging(t, server.Config{
		CertFile: files.Cert, KeyFile: files.Key, ClientCAFile: writeFile(t, filepath.Join(t.TempDir(), "ca.pem"), pemOf(ca)),
		AdminNames: []string{"ops"}, Callers: []server.Caller{{Name: "prometheus", Certificate: "scraper", Can: []string{"metrics"}}, caller("a", "check", "one")},
	}, node.Config{})
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(readFile(t, files.CA)))
	s.base = "https://" + s.HTTPAddr()
	as := func(name string, signer *tls.Certificate) *tls.Config {
		cert := issue(t, name, signer)
		cfg := &tls.Config{RootCAs: roots, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return cert, nil }}
		s.client.CloseIdleConnections()
		s.client.Transport = &http.Transport{TLSClientConfig: cfg.Clone()}
		return cfg
	}
	as("scraper", ca)
	s.get("/metrics").want(200)
	s.get("/v1/stats").want(403)
	s.get("/metrics", bearer("a-token")...).want(403) // A token and a certificate do not add up.
	as("stranger", ca)
	s.get("/v1/stats").want(401)
	s.post("/v1/peek", `{"limit":"one"}`, bearer("a-token")...).want(200)
	as("ops", ca)
	s.post("/v1/reset", `{"limit":"one"}`).want(200)

	must(0, s.SetCallers(nil))
	as("scraper", ca)
	s.get("/metrics").want(401)

	foreign := as("scraper", issue(t, "another authority", nil))
	s.get("/metrics").want(0)
	if _, err := pb.NewClusterClient(s.dial(grpc.WithTransportCredentials(credentials.NewTLS(foreign)))).Members(t.Context(), nil); err == nil {
		t.Error("gRPC took a certificate of another authority")
	}
	eventually(t, "both handshakes to be logged", func() bool { return strings.Count(logged(), "certificate signed by unknown authority") >= 2 })
	wantAudited(t, logged(), "caller=stranger operation=stats from=.* result=unauthenticated", "caller=ops operation=reset from=.* result=ok")
}

func wantAudited(t *testing.T, log string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if !regexp.MustCompile("msg=audit .*" + line).MatchString(log) {
			t.Errorf("no line matches %s in:\n%s", line, log)
		}
	}
}

func TestEachChangeAndEachRefusedCredentialIsAudited(t *testing.T) {
	t.Parallel()
	all := teams()
	o := all[0]
	cfg, limitsFile := teamsConfig(t, all)
	cfg.AdminTokens = []string{"root"}
	s, logged := startLogging(t, cfg, node.Config{LimitsFile: limitsFile})
	o.fill(t, s.node)
	conn := s.dial()
	for op := range ops.All {
		if op.Reach() != ops.NamedLimits {
			continue
		}
		before := logged()
		calls := len(s.onEveryFace(conn, op, spell(o.probes(op)[0], o, o), o.name))
		if !op.Changes() {
			calls = 0
		}
		line := regexp.MustCompile(`msg=audit caller=amber operation=` + op.String() + ` from=127\.0\.0\.1:\d+ result=ok limit=amber-api`)
		if news := logged()[len(before):]; len(line.FindAllString(news, -1)) != calls || strings.Count(news, "msg=audit") != calls {
			t.Errorf("%v: want %d lines, got:\n%s", op, calls, news)
		}
	}
	s.onEveryFace(conn, ops.Envoy, spell(o.probes(ops.Envoy)[2], o, o), o.name)
	s.onEveryFace(conn, ops.Reset, spell(o.probes(ops.Reset)[0], o, o), "beryl")
	s.post("/v1/forget", `{"name":"nobody"}`, bearer("root")...).want(400)
	s.post("/v1/check", `{"limit":"amber-api"}`, bearer("stale-secret")...).want(401)

	log := logged()
	wantAudited(t, log,
		"operation=refund .* limit=amber-api key_hash="+policy.Conceal("amber-api", "amber-key")+" cost=1",
		"operation=refund .* limit=envoy/amber/user",
		`operation=override .* rule="fixed window: 2000 `, "operation=scale .* factor=3", "operation=pause .* for=1m0s",
		"caller=beryl operation=reset .* result=forbidden limit=amber-api",
		`caller=\(admin\) operation=forget .* result=failed member=nobody error=`,
		"caller=- operation=check from=127.* result=unauthenticated")
	if strings.Contains(log, "amber-key") || strings.Contains(log, "stale-secret") {
		t.Errorf("the log has a key or a token:\n%s", log)
	}
	s.get("/metrics", bearer("root")...).want(200,
		`rlnode_audit_events_total{caller="amber",operation="reset",result="ok"} 2`,
		`rlnode_audit_events_total{caller="beryl",operation="reset",result="forbidden"} 2`,
		`rlnode_server_denied_total{operation="check",reason="unauthenticated"} 1`,
		`rlnode_server_call_seconds_count{operation="check"} 2`, `rlnode_server_call_seconds_count{operation="forward-auth"} 1`,
		`rlnode_server_call_seconds_count{operation="envoy"} 4`, `rlnode_server_call_seconds_count{operation="gubernator-check"} 2`)
}
