package server

import (
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rlnode/rlnode/internal/cli/keygen"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/frontend/pemfile"
)

// issuer is a folder of keygen's, and the trust of a node that was started from it.
type issuer struct {
	*testing.T
	*trust
	dir string
}

func newIssuer(t *testing.T) issuer {
	i := issuer{T: t, dir: t.TempDir()}
	_, err := keygen.Generate(i.dir, keygen.Request{})
	i.check(err)
	log, err := os.Create(filepath.Join(i.dir, "log"))
	i.check(err)
	t.Cleanup(func() { log.Close() })
	f := keygen.In(i.dir)
	i.trust, err = newTrust(Config{CertFile: f.Cert, KeyFile: f.Key, ClientCAFile: f.CA, Tokens: []string{"c"}}, slog.New(slog.NewTextHandler(log, nil)))
	i.check(err)
	return i
}

func (i issuer) check(err error) {
	i.Helper()
	if err != nil {
		i.Fatal(err)
	}
}

// connect returns what a handshake leaves of a client's certificate, which is made or renewed first, and its end.
func (i issuer) connect(name string) (*tls.ConnectionState, time.Time) {
	_, err := keygen.Generate(i.dir, keygen.Request{Clients: []string{name}})
	i.check(err)
	certs, err := pemfile.Certificates(filepath.Join(i.dir, name+".pem"))
	i.check(err)
	chains, err := certs[0].Verify(x509.VerifyOptions{Roots: i.inForce.Load().pool, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	i.check(err)
	return &tls.ConnectionState{VerifiedChains: chains}, certs[0].NotAfter
}

// hold keeps a stream open on conn. The channel is closed when it ends.
func (i issuer) hold(conn *tls.ConnectionState) <-chan struct{} {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		i.whileEntitled(i.Context(), conn, func() bool { return i.identify(nil, conn).Can != ops.Anyone })
	}()
	return ended
}

func (i issuer) wantClientEnd(want time.Time) {
	i.Helper()
	registry := prometheus.NewRegistry()
	registry.MustRegister(expiryCollector{i.certificates})
	families, err := registry.Gather()
	i.check(err)
	var got time.Time
	for _, m := range families[0].GetMetric() {
		if m.GetLabel()[0].GetValue() == "client" {
			got = time.Unix(int64(m.GetGauge().GetValue()), 0)
		}
	}
	if !got.Equal(want) {
		i.Errorf("the first client's certificate ends at %v, want %v", got, want)
	}
}

func (i issuer) wantLines(text string, want int) {
	i.Helper()
	synctest.Wait()
	log, err := os.ReadFile(filepath.Join(i.dir, "log"))
	i.check(err)
	if got := strings.Count(string(log), text); got != want {
		i.Errorf("%d lines have %q, want %d:\n%s", got, text, want, log)
	}
}

func TestAConnectionDoesNotOutliveItsCertificate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := newIssuer(t)
		conn, end := i.connect("app")
		time.Sleep(time.Until(end) - time.Hour - time.Second)
		select {
		case <-i.hold(conn):
		case <-time.After(day):
		}
		if !time.Now().Equal(end) {
			t.Errorf("its stream ended at %v, and it at %v", time.Now(), end)
		}
		if who := i.identify(nil, conn); who.Can != ops.Anyone || !i.lapsed(conn) {
			t.Errorf("it is still %+v", who)
		}
		if who := i.identify([]string{"Bearer c"}, conn); who.Name != clientName {
			t.Errorf("a token on its connection is %+v", who)
		}
	})
}

func TestTheEndOfTheNodesCertificateIsAnnounced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const soon, over = `WARN msg="a certificate expires soon" certificate=node`, `ERROR msg="a certificate has expired" certificate=node`
		i := newIssuer(t)
		time.Sleep(time.Until(i.inForce.Load().chain[0].NotAfter) - expiryNotice - time.Hour)
		go i.warnOfExpiry(t.Context())
		i.wantLines(soon, 0)
		if got := i.expiryNotices(true); got != nil {
			t.Errorf("too early: %+v", got)
		}
		time.Sleep(3 * day)
		i.wantLines(soon, 3)
		if got := i.expiryNotices(false); len(got) != 1 || !got[0].Warning || !strings.Contains(got[0].Text, "node certificate expires at 2001-12-31") {
			t.Errorf("11 days before: %+v", got)
		}
		time.Sleep(expiryNotice - 3*day + 2*time.Hour)
		i.wantLines(over, 1)

		_, err := keygen.Generate(i.dir, keygen.Request{})
		i.check(err)
		i.check(i.loadTLS())
		time.Sleep(2 * day)
		i.wantLines(over, 1)
		if got := i.expiryNotices(true); got != nil {
			t.Errorf("once renewed: %+v", got)
		}
	})
}

func TestTheFirstClientCertificateToEndIsShownWhileItIsInUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := newIssuer(t)
		old, oldEnd := i.connect("app")
		time.Sleep(time.Until(oldEnd) - 10*day)
		renewed, renewedEnd := i.connect("app")
		i.check(i.loadTLS())
		i.wantClientEnd(time.Time{})
		for _, conn := range []*tls.ConnectionState{renewed, old, renewed} {
			i.identify(nil, conn)
		}
		i.wantClientEnd(oldEnd)
		for detailed, want := range map[bool]string{true: `The client certificate "app" expires`, false: "A client certificate expires"} {
			if got := i.expiryNotices(detailed); len(got) != 1 || !strings.HasPrefix(got[0].Text, want) {
				t.Errorf("got %+v, want %q", got, want)
			}
		}

		i.hold(renewed) // An open stream counts as use, with no further call.
		time.Sleep(3 * presentFor)
		i.wantClientEnd(renewedEnd)

		i.check(i.update(func(g *grants) { g.named = true }))
		time.Sleep(presentFor)
		i.identify(nil, old) // It is revoked.
		i.wantClientEnd(time.Time{})
	})
}

func TestAShortLivedCertificateRaisesNoStandingAlarm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i, daily := newIssuer(t), &x509.Certificate{NotBefore: time.Now(), NotAfter: time.Now().Add(day)}
		i.sight(daily, time.Now())
		i.wantClientEnd(time.Time{})
		for _, want := range []bool{false, true} {
			if time.Sleep(10 * time.Hour); (ending{"node", daily}).due() != want {
				t.Errorf("with %v left, want it due: %t", time.Until(daily.NotAfter), want)
			}
		}
	})
}
