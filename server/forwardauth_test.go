package server_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/server"
)

func TestForwardAuth(t *testing.T) {
	t.Parallel()
	s := start(t, server.Config{})
	auth := func(query, from string, headers ...string) reply {
		return s.get("/v1/auth?"+query, append(headers, "X-Forwarded-For", from)...)
	}
	if h := auth("limit=one", "2001:db8::1").want(200).header; h.Get("X-RateLimit-Remaining") != "0" || h.Get("RateLimit-Policy") == "" {
		t.Errorf("headers of an admission: %v", h)
	}
	auth("limit=one", "2001:db8::2").want(429, `"violated-policies":["one"]`)
	auth("limit=one", "192.0.2.9, 2001:db8::2").want(429)
	auth("limit=one&trusted=10.0.0.0/8", "2001:db8::2, 10.1.1.1").want(429)
	auth("limit=one", "2001:db8:0:1::1").want(200)
	if h := auth("limit=one&status=403", "2001:db8::1").want(403).header; h.Get("Retry-After") == "" {
		t.Errorf("headers of a refusal: %v", h)
	}

	// A client on the proxy's own host is still a client, whatever it wrote on the left.
	auth("limit=one", "192.0.2.50, 127.0.0.1").want(200)
	auth("limit=one", "192.0.2.51, 127.0.0.1").want(429)
	auth("limit=one&trusted=127.0.0.0/8", "192.0.2.51, 127.0.0.1").want(200)

	long := strings.Repeat("k", 3000)
	auth("limit=one&key_header=K", "192.0.2.1", "K", long+"a").want(200)
	auth("limit=one&key_header=K", "192.0.2.1", "K", long+"a").want(429)
	auth("limit=one&key_header=K", "192.0.2.1", "K", long+"b").want(200)

	auth("limit=api&limit=split&key=k&cost=2", "192.0.2.1").want(200)
	auth("limit=api&key_header=x-user", "192.0.2.2", "X-User", "k").want(200)
	s.wantRemaining("api", "k", 0)
	s.wantRemaining("split", "k", 8)
	auth("limit=api&key_header=X-Api-Key", "192.0.2.2").want(200)
	s.wantRemaining("api", "anonymous:192.0.2.2", 2)
	if h := auth("limit=api&key=p&tier_header=X-Plan", "192.0.2.2", "X-Plan", "paid").header; h.Get("X-RateLimit-Limit") != "10" {
		t.Errorf("headers of a paid tier: %v", h)
	}

	for query, want := range map[string]string{
		"":                             "limit: ",
		"limit=nope":                   "limit: ",
		"limit=api&status=200":         "status: ",
		"limit=api&cost=-1":            "cost: ",
		"limit=api&kye=k":              "unknown field",
		"limit=api&trusted=everyone":   "trusted: ",
		"limit=api&key=k&key_header=K": "key_header: ",
		"limit=api&key_header=host":    "X-Forwarded-Host",
		"limit=api&key_header=Twice":   "given twice",
	} {
		auth(query, "192.0.2.3", "Twice", "a", "Twice", "b").want(400, want)
	}
	s.wantRemaining("api", "192.0.2.3", 3)
}

func (s *site) auth(query string, headers ...string) reply {
	return s.get("/v1/auth?"+query, append(headers, "X-Forwarded-For", "192.0.2.1")...)
}

func TestForwardAuthChargesAKeyForEachLimitOrNone(t *testing.T) {
	t.Parallel()
	s := start(t, server.Config{})
	const query = "limit=split&limit=one&key_header=X-User&cost=2&key.one=checkout&cost.one=1&class.split=a"
	s.auth(query, "X-User", "ann").want(200)
	for range 3 {
		s.auth(query, "X-User", "ann").want(429, `"violated-policies":["one"]`)
	}
	s.wantRemaining("split", "ann", 8)
	s.wantRemaining("one", "checkout", 0)

	s.auth("limit=api&limit=one&key_header.one=A&key_header.one=B&tier.api=paid", "A", "x|y", "B", "z").want(200)
	s.wantRemaining("one", `x\|y|z`, 0)
	s.post("/v1/peek", `{"limit":"api","key":"192.0.2.1","tier":"paid"}`).want(200, `"remaining":9`)
	s.get("/v1/auth?limit=one&ipv6_prefix=48", "X-Forwarded-For", "2001:db8:0:1::1").want(200)
	s.wantRemaining("one", "2001:db8::/48", 0)

	for query, want := range map[string]string{
		"key.nope=k":                     "no limit= names",
		"wait.api=1s":                    "unknown field",
		"key.api=a&key.api=b":            "given twice",
		"key.api=a&key_header.api=K":     "goes in place of key",
		"wait=2":                         "wait: must be a duration",
		"wait=-1s":                       "wait: must be from",
		"ipv6_prefix=0":                  "ipv6_prefix: ",
		"unavailable=open":               "unavailable: ",
		"anchor=2027-01-31T00:00:00Z":    "applies only to fixed_window",
		"id_header=A&id_header=B":        "given twice",
		"id=" + strings.Repeat("i", 999): "id: ",
	} {
		s.auth("limit=api&"+query).want(400, want)
	}
}

func TestForwardAuthKeysAVisitorWithNoHeaderByAddress(t *testing.T) {
	t.Parallel()
	s := start(t, server.Config{})
	for _, query := range []string{"/v1/auth?limit=one&key_header=K", "/v1/auth?limit=one&key_header=K&key_header=Cookie"} {
		s.get(query, "X-Forwarded-For", "192.0.2.9", "K", "anonymous:192.0.2.1").want(200)
		s.get(query, "X-Forwarded-For", "192.0.2.9", "K", "anonymous:192.0.2.1").want(429)
		s.get(query, "X-Forwarded-For", "192.0.2.1").want(200)
		s.get(query, "X-Forwarded-For", "192.0.2.1", "K", "").want(429)
		s.get(query, "X-Forwarded-For", "192.0.2.2").want(200)
	}
}

func TestForwardAuthWaits(t *testing.T) {
	t.Parallel()
	s := start(t, server.Config{})
	s.auth("limit=one").want(200)
	s.auth("limit=one&wait=1s").want(429) // Its turn is ten minutes off.
	answered := make(chan reply)
	go func() { answered <- s.auth("limit=one&wait=1h&priority=2") }()
	s.awaitWaiting(1)
	s.post("/v1/refund", `{"limit":"one","key":"192.0.2.1"}`).want(200)
	(<-answered).want(200)
	s.wantRemaining("one", "192.0.2.1", 0)
}

func TestForwardAuthsWaitersTakeTurns(t *testing.T) {
	t.Parallel()
	s := start(t, server.Config{})
	s.auth("limit=one").want(200)
	served := make(chan string)
	for i, tenant := range []string{"a", "a", "a", "b"} {
		go func() {
			s.auth("limit=one&wait=1h&fair_key_header=X-Tenant", "X-Tenant", tenant).want(200)
			served <- tenant
		}()
		s.awaitWaiting(int64(i + 1))
	}
	order := ""
	for range 4 {
		s.post("/v1/refund", `{"limit":"one","key":"192.0.2.1"}`).want(200)
		order += <-served
	}
	if order != "abaa" {
		t.Errorf("served in the order %s, want abaa", order)
	}
}

func TestForwardAuthNeitherKeysNorShowsACredential(t *testing.T) {
	t.Parallel()
	const token = "the-proxys-token"
	s := start(t, server.Config{Tokens: []string{token}})
	as := func(header, value string) reply {
		return s.auth("limit=one&key_header="+header, "Rlnode-Token", token, header, value)
	}
	as("Authorization", "Bearer secret-a").want(200)
	as("Authorization", "bearer   secret-a").want(429)
	as("Authorization", "Bearer secret-b").want(200)
	as("Authorization", "Basic YW5uOnNlY3JldC0x").want(200) // ann:secret-1
	as("Authorization", "Basic YW5uOnNlY3JldC0y").want(429) // ann:secret-2
	as("X-Api-Key", "secret-a").want(429)
	as("x-auth-token", "secret-d").want(200)
	as("Cookie", "session=secret-c").want(200)
	as("X-Copy", "Bearer "+token).want(200)
	s.wantRemaining("one", fmt.Sprintf("sha256:%.16x", sha256.Sum256([]byte("secret-a"))), 0)

	s.auth("limit=api", bearer(token)...).want(200)
	s.auth("limit=api", "Rlnode-Token", "wrong").want(401)
	s.get("/v1/stats", "Rlnode-Token", token).want(401)
	for _, r := range []reply{
		s.auth("limit=one&key_header=authorization", bearer(token)...).want(400, "send that as Rlnode-Token"),
		s.auth("limit=one&key_header=rlnode-token", "Rlnode-Token", token).want(400),
		s.auth("limit=one&anchor_header=Rlnode-Token", "Rlnode-Token", token).want(400, "must not name a credential"),
		s.get("/v1/top?limit=one", bearer(token)...).want(200, "sha256:"),
	} {
		if strings.Contains(r.body, token) || strings.Contains(r.body, "secret") || strings.Contains(r.body, "YW5u") {
			t.Errorf("%s shows a credential: %s", r.what, r.body)
		}
	}
}

func TestForwardAuthTakesARequestIDOnlyFromTheProxy(t *testing.T) {
	t.Parallel()
	s := start(t, server.Config{})
	for range 2 {
		s.auth("limit=split", "Idempotency-Key", "a", "Rlnode-Request-Id", "a").want(200)
		s.auth("limit=api&limit=one&id_header=X-Id", "X-Id", "a").want(200)
	}
	s.wantRemaining("split", "192.0.2.1", 8)
	s.wantRemaining("api", "192.0.2.1", 2)
	s.post("/v1/check", `{"id":"`+bucket.BriefIDPrefix+`a","all":[{"limit":"api","key":"192.0.2.1"},{"limit":"one","key":"192.0.2.1"}]}`).want(200, `"repeated":true`)

	longest := "limit=api&key=k&id=" + strings.Repeat("i", bucket.MaxIDBytes-1)
	for _, last := range []string{"a", "a", "b"} {
		s.auth(longest + last).want(200)
	}
	s.wantRemaining("api", "k", 1)
}

func TestForwardAuthCarriesOnWithNoRoomForRequestIDs(t *testing.T) {
	t.Parallel()
	s := serve(t, server.Config{}, startNode(t, node.Config{MaxMemory: 1 << 20}))
	for i := 0; ; i++ {
		if _, err := s.node.Check(t.Context(), bucket.Request{Limit: "plenty", ID: fmt.Sprint(i)}); errors.Is(err, bucket.ErrOutOfMemory) {
			break
		} else if err != nil || i > 100_000 {
			t.Fatalf("after %d IDs: %v", i, err)
		}
	}
	s.auth("limit=one&id=a").want(200)
	s.auth("limit=one&id=b").want(429)
}

func TestForwardAuthCanHangUpInAnOutage(t *testing.T) {
	t.Parallel()
	s := start(t, server.Config{})
	s.auth("limit=one&unavailable=close").want(200)
	s.auth("limit=one&unavailable=close").want(429)
	s.node.Close()
	s.auth("limit=one").want(503)
	s.auth("limit=one&unavailable=close").want(0)
	listen(t, server.Config{}).auth("limit=one&unavailable=close").want(0) // It has no node yet.
	s.awaitMetric(`rlnode_server_in_use{bound="calls"} 1`)                 // That is the scrape itself.
}

func TestForwardAuthTakesAFairKeyOfAnyLength(t *testing.T) {
	s := start(t, server.Config{})
	long := strings.Repeat("t", 2*bucket.MaxKeyBytes)
	s.auth("limit=one&fair_key_header=X-Tenant", "X-Tenant", long).want(200)
	if d, err := s.node.Wait(t.Context(), bucket.Request{Limit: "one", FairKey: long}); err == nil {
		t.Errorf("a wait in Go with it got %+v", d)
	}
}
