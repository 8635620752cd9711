package server_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/client"
	"github.com/rlnode/rlnode/server"
	"github.com/rlnode/rlnode/transport"
)

// proxyTo starts an HTTP/2 proxy, which puts all its streams on one connection.
func proxyTo(t *testing.T, addr string) string {
	var h2c http.Protocols
	h2c.SetUnencryptedHTTP2(true)
	upstream := &http.Transport{Protocols: &h2c}
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: addr})
	forward.Transport, forward.ErrorLog = upstream, slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	front := httptest.NewUnstartedServer(forward)
	front.Config.Protocols = &h2c
	front.Start()
	t.Cleanup(func() {
		front.CloseClientConnections()
		front.Close()
		upstream.CloseIdleConnections()
	})
	return front.Listener.Addr().String()
}

// bothWaysIn gives test a site and an address for it. The node advertises none,
// so a client cannot go round the proxy.
func bothWaysIn(t *testing.T, cfg server.Config, test func(t *testing.T, s *site, addr string)) {
	t.Parallel()
	t.Run("on its own connection", func(t *testing.T) {
		s := start(t, cfg)
		test(t, s, s.GRPCAddr())
	})
	t.Run("through a proxy", func(t *testing.T) {
		s := start(t, cfg)
		test(t, s, proxyTo(t, s.GRPCAddr()))
	})
}

func dialClient(t testing.TB, addr string, cfg client.Config) (*client.Client, error) {
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	cfg.Addrs, cfg.Logger = []string{addr}, quiet()
	c, err := client.Dial(ctx, cfg)
	if err == nil {
		t.Cleanup(func() { c.Close() })
	}
	return c, err
}

func mustDial(t testing.TB, addr string, cfg client.Config) *client.Client {
	t.Helper()
	c, err := dialClient(t, addr, cfg)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// patient is for a client whose calls should all be answered.
func patient(token string) client.Config {
	return client.Config{Token: token, FailoverWait: testTimeout}
}

// hasty is for one whose calls should come to fail.
func hasty(token string) client.Config {
	return client.Config{Token: token, FailoverWait: 50 * time.Millisecond}
}

func wantAllowed(t *testing.T, c *client.Client) {
	t.Helper()
	if d, err := c.Check(t.Context(), bucket.Request{Limit: "api", Key: "k"}); err != nil || !d.Allowed {
		t.Errorf("Check: %+v, %v", d, err)
	}
}

func wantUnavailable(t *testing.T, c *client.Client) {
	t.Helper()
	if d, err := c.Check(t.Context(), bucket.Request{Limit: "api", Key: "k"}); d.Allowed || !errors.Is(err, bucket.ErrUnavailable) {
		t.Errorf("Check with no stream: %+v, %v", d, err)
	}
}

// wantRoles checks that both may spend, and that only admin may reset.
func wantRoles(t *testing.T, s *site, user, admin *client.Client) {
	t.Helper()
	key := bucket.Request{Limit: "api", Key: "k"}
	wantAllowed(t, user)
	if _, err := user.Reset(t.Context(), key); !errors.Is(err, bucket.ErrForbidden) {
		t.Errorf("a client's Reset: %v", err)
	}
	s.wantRemaining("api", "k", 2)
	wantAllowed(t, admin)
	if _, err := admin.Reset(t.Context(), key); err != nil {
		t.Errorf("an admin's Reset: %v", err)
	}
	s.wantRemaining("api", "k", 3)
}

func TestAGoClientHasItsTokensRole(t *testing.T) {
	bothWaysIn(t, withTokens(), func(t *testing.T, s *site, addr string) {
		for _, token := range []string{"", "wrong"} {
			if _, err := dialClient(t, addr, patient(token)); !transport.Denied(err) || errors.Is(err, bucket.ErrUnavailable) {
				t.Errorf("Dial with the token %q: %v", token, err)
			}
		}
		wantRoles(t, s, mustDial(t, addr, patient("new")), mustDial(t, addr, patient("root")))
	})
}

func TestAGoClientHasItsCertificatesRole(t *testing.T) {
	t.Parallel()
	dir, ca := t.TempDir(), issue(t, "ca", nil)
	own := writeFile(t, filepath.Join(dir, "server.pem"), pemOf(issue(t, "server", ca)))
	caFile := writeFile(t, filepath.Join(dir, "ca.pem"), pemOf(ca))
	s := start(t, server.Config{CertFile: own, KeyFile: own, ClientCAFile: caFile, AdminNames: []string{"root"}})
	as := func(certs ...tls.Certificate) client.Config {
		cfg := patient("")
		cfg.TLS = &tls.Config{RootCAs: x509.NewCertPool(), Certificates: certs}
		cfg.TLS.RootCAs.AddCert(ca.Leaf)
		return cfg
	}
	if _, err := dialClient(t, s.GRPCAddr(), as()); !transport.Denied(err) {
		t.Errorf("Dial with no certificate: %v", err)
	}
	wantRoles(t, s, mustDial(t, s.GRPCAddr(), as(*issue(t, "app", ca))), mustDial(t, s.GRPCAddr(), as(*issue(t, "root", ca))))
}

func TestRevokingATokenEndsItsGoClientsStream(t *testing.T) {
	bothWaysIn(t, withTokens(), func(t *testing.T, s *site, addr string) {
		revoked, kept := mustDial(t, addr, hasty("old")), mustDial(t, addr, patient("new"))
		s.awaitInUse("streams", 2)
		if err := s.SetTokens([]string{"new"}, []string{"root"}); err != nil {
			t.Fatal(err)
		}
		s.awaitInUse("streams", 1)
		wantUnavailable(t, revoked)
		wantAllowed(t, kept)
		s.wantRemaining("api", "k", 2)
	})
}

func TestAGoClientThatLeavesFreesItsStream(t *testing.T) {
	bothWaysIn(t, withTokens(), func(t *testing.T, s *site, addr string) {
		c := mustDial(t, addr, patient("new"))
		s.awaitInUse("streams", 1)
		c.Close()
		s.awaitInUse("streams", 0)
	})
}

func (s *site) awaitInUse(bound string, n int) {
	s.t.Helper()
	line := fmt.Sprintf("rlnode_server_in_use{bound=%q} %d\n", bound, n)
	eventually(s.t, line, func() bool { return strings.Contains(s.get("/metrics", bearer("root")...).body, line) })
}

func TestShutdownEndsAGoClientsStream(t *testing.T) {
	bothWaysIn(t, withTokens(), func(t *testing.T, s *site, addr string) {
		c := mustDial(t, addr, hasty("new"))
		s.shutdown()
		wantUnavailable(t, c)
		s.wantRemaining("api", "k", 3)
	})
}

func TestShutdownDoesNotWaitForAHandshake(t *testing.T) {
	t.Parallel()
	s := start(t, server.Config{Bounds: server.Bounds{ReadTimeout: 2 * testTimeout}})
	silent := send(t, s.GRPCAddr(), "")
	s.awaitInUse("grpc_connections", 1)
	s.shutdown()
	wantClosed(t, silent, "")
}
