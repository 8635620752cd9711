package server_test

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	pb "github.com/rlnode/rlnode/api/rlnodev1"
	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/server"
)

func TestACallerCannotLiftAnothersThrottle(t *testing.T) {
	const client, admin = "a-token-for-a-client", "a-token-for-an-admin"
	s := start(t, server.Config{Tokens: []string{client}, AdminTokens: []string{admin}})
	throttle := func(token, factor string, want int64) {
		t.Helper()
		s.post("/v1/throttle", `{"limit":"split","for":"1h","factor":`+factor+`}`, bearer(token)...).want(200)
		if got := s.post("/v1/peek", `{"limit":"split"}`, bearer(token)...).decision().Capacity; got != want {
			t.Errorf("after a throttle of %s the capacity is %d, want %d", factor, got, want)
		}
	}
	if err := s.node.Throttle(t.Context(), bucket.Request{Limit: "split"}, 0.8, time.Hour); err != nil {
		t.Fatal(err)
	}
	throttle(admin, "0.2", 2)
	throttle(client, "0.5", 2)
	throttle(admin, "1", 5)
	throttle(client, "1", 8)
}

func TestAClientCancelsASlotAfterAChangeOfAlgorithm(t *testing.T) {
	n := startNode(t, node.Config{LimitsFile: writeFile(t, filepath.Join(t.TempDir(), "limits.yaml"), "limits: {jobs: {token_bucket: 1/h, burst: 1}}")})
	c, req := mustDial(t, serve(t, server.Config{}, n).GRPCAddr(), patient("")), bucket.Request{Limit: "jobs", Key: "k"}
	must(c.Check(t.Context(), req))
	token := must(c.Book(t.Context(), 24*time.Hour, req)).Token
	if err := n.SetOverride(req.Limit, req.Key, bucket.SlidingWindow(1, time.Hour)); err != nil {
		t.Fatal(err)
	}
	if !must(c.Cancel(t.Context(), token)) || must(n.Cancel(t.Context(), token)) {
		t.Error("want the client to cancel the slot")
	}
}

func TestOverridesOfBinaryKeysCanBeListed(t *testing.T) {
	s := start(t, server.Config{})
	for _, key := range []string{"caf\xe8", "caf\xe9"} {
		if err := s.node.SetOverrideFor("api", key, bucket.FixedWindow(5, time.Hour), time.Hour); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := pb.NewClusterClient(s.dial()).Limits(t.Context(), &pb.LimitsRequest{}); err != nil || !strings.Contains(got.String(), "caf\ufffd") {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestAnOverrideTakesItsLimitsAlignmentAndHold(t *testing.T) {
	limits := "limits: {daily: {fixed_window: 100/day, timezone: Europe/Prague}, jobs: {concurrency: 1, hold: 10m}}"
	s, logged := startLogging(t, server.Config{}, node.Config{LimitsFile: writeFile(t, filepath.Join(t.TempDir(), "limits.yaml"), limits)})
	want := func(limit string, rule bucket.Rule) {
		t.Helper()
		if !strings.Contains(logged(), rule.String()) {
			t.Errorf("the audit log lacks %v:\n%s", rule, logged())
		}
		if got := must(s.node.Explain(bucket.Request{Limit: limit, Key: "acme"})).Rule; got.String() != rule.String() {
			t.Errorf("got %v, want %v", got, rule)
		}
	}
	s.post("/v1/override", `{"limit":"daily","key":"acme","rule":"fixed_window: 500/day"}`).want(200)
	want("daily", bucket.CalendarWindow(500, bucket.AlignDay, must(time.LoadLocation("Europe/Prague"))))
	s.post("/v1/override", `{"limit":"daily","key":"acme","rule":{"fixed_window":"500/day","align":"first_charge"}}`).want(200)
	want("daily", bucket.FixedWindow(500, 24*time.Hour))

	c := pb.NewClusterClient(s.dial())
	must(c.Override(t.Context(), &pb.OverrideRequest{Limit: "jobs", Key: "acme", Rule: &pb.Rule{Concurrency: new(int64(10))}}))
	want("jobs", bucket.Concurrency(10, 10*time.Minute))
	s.post("/v1/override", `{"limit":"jobs","key":"acme","rule":null,"remove":true}`).want(200)
}
