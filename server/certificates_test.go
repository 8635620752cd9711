package server_test

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"

	pb "github.com/rlnode/rlnode/api/rlnodev1"
	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/client"
	"github.com/rlnode/rlnode/internal/cli/keygen"
	"github.com/rlnode/rlnode/internal/frontend/pemfile"
	"github.com/rlnode/rlnode/server"
)

func generated(t *testing.T) keygen.Files {
	dir := t.TempDir()
	must(keygen.Generate(dir, keygen.Request{}))
	return keygen.In(dir)
}

// startTLS returns a site that has a token and a client CA, and is called over TLS.
func startTLS(t *testing.T, f keygen.Files) *site {
	s := start(t, server.Config{CertFile: f.Cert, KeyFile: f.Key, ClientCAFile: f.CA, Tokens: []string{"c"}})
	s.base = "https://" + s.HTTPAddr()
	s.trustOnly(must(pemfile.Certificates(f.CA))...)
	return s
}

func (s *site) trustOnly(authorities ...*x509.Certificate) {
	s.client.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: pemfile.Pool(authorities)}, DisableKeepAlives: true}
}

func TestCertificatesReloadWhenTheirFilesChange(t *testing.T) {
	t.Parallel()
	f := generated(t)
	s := startTLS(t, f)
	expiry := func(name string, c *x509.Certificate) string {
		return fmt.Sprintf("rlnode_certificate_expiry_timestamp_seconds{certificate=%q} %v\n", name, float64(c.NotAfter.Unix()))
	}
	scrape := func() reply { return s.get("/metrics", bearer("c")...) }
	first, firstCA := must(pemfile.Certificates(f.Cert))[0], must(pemfile.Certificates(f.CA))[0]
	scrape().want(200, expiry("node", first), expiry("client_ca", firstCA))

	ca := issue(t, "ca", nil)
	next := issue(t, "node", ca)
	writeFile(t, f.Cert, pemOf(next))
	if s.Reload() == nil {
		t.Error("a certificate was loaded with the old one's key")
	}
	scrape().want(200, expiry("node", first), "rlnode_credentials_file_error 1\n")
	s.get("/v1/members", bearer("c")...).want(200, "reload of the TLS files failed")

	writeFile(t, f.Key, pemOf(next))
	s.trustOnly(ca.Leaf)
	eventually(t, "the new certificate", func() bool { return strings.Contains(scrape().body, expiry("node", next.Leaf)) })
	eventually(t, "the error to clear", func() bool { return strings.Contains(scrape().body, "rlnode_credentials_file_error 0\n") })
	conn := must(tls.Dial("tcp", s.GRPCAddr(), &tls.Config{RootCAs: pemfile.Pool([]*x509.Certificate{ca.Leaf}), NextProtos: []string{"h2"}}))
	conn.Close()

	writeFile(t, f.CA, readFile(t, f.CA)+pemOf(ca))
	eventually(t, "the authority that ends first", func() bool { return strings.Contains(scrape().body, expiry("client_ca", ca.Leaf)) })

	if err := os.Remove(f.Cert); err != nil || s.Reload() == nil {
		t.Errorf("a missing certificate was loaded, or is not missing: %v", err)
	}
	scrape().want(200, expiry("node", next.Leaf))
}

// certifiedSite is a site that knows its callers by their certificates. Those of its tls show what shown has.
type certifiedSite struct {
	*site
	own, caFile string
	shown       atomic.Pointer[tls.Certificate]
	tls         *tls.Config
}

func startCertified(t *testing.T, clientCA *tls.Certificate) *certifiedSite {
	dir, ca := t.TempDir(), issue(t, "nodes", nil)
	s := &certifiedSite{
		own: writeFile(t, filepath.Join(dir, "node.pem"), pemOf(issue(t, "node", ca))), caFile: writeFile(t, filepath.Join(dir, "ca.pem"), pemOf(clientCA)),
	}
	s.site = start(t, server.Config{CertFile: s.own, KeyFile: s.own, ClientCAFile: s.caFile})
	s.shown.Store(issue(t, "app", clientCA))
	s.tls = &tls.Config{
		RootCAs:              pemfile.Pool([]*x509.Certificate{ca.Leaf}),
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return s.shown.Load(), nil },
	}
	s.base, s.client.Transport = "https://"+s.HTTPAddr(), &http.Transport{TLSClientConfig: s.tls.Clone()}
	return s
}

func TestReplacingTheClientCAEndsWhatItsCertificatesHaveOpen(t *testing.T) {
	t.Parallel()
	oldCA, newCA := issue(t, "old", nil), issue(t, "new", nil)
	s := startCertified(t, oldCA)
	conn, goClient := s.dial(grpc.WithTransportCredentials(credentials.NewTLS(s.tls))), mustDial(t, s.GRPCAddr(), client.Config{TLS: s.tls})
	stream := openStream(t, t.Context(), conn)
	overGRPC := func() error { return errOf(pb.NewLimiterClient(conn).Peek(t.Context(), &pb.Request{Limit: "api"})) }
	overGo := func() error { return errOf(goClient.Peek(t.Context(), bucket.Request{Limit: "api"})) }
	s.get("/v1/members").want(200)

	writeFile(t, s.caFile, pemOf(newCA)+pemOf(oldCA))
	must(0, s.Reload())
	s.get("/v1/members").want(200)
	for _, err := range []error{ping(stream), overGRPC(), overGo()} {
		wantCode(t, err, codes.OK, "")
	}

	writeFile(t, s.own, "torn") // It must not hold the authority up.
	writeFile(t, s.caFile, pemOf(newCA))
	if s.Reload() == nil {
		t.Error("a broken certificate was loaded")
	}
	s.get("/v1/members").want(401)
	eventually(t, "the streams to end", func() bool { return ping(stream) != nil && overGo() != nil })
	if overGRPC() == nil {
		t.Error("an open gRPC connection is still let in")
	}

	// The connections that were turned away are closed, so their clients come to show a new certificate.
	s.shown.Store(issue(t, "app", newCA))
	s.get("/v1/members").want(200)
	eventually(t, "the clients to return", func() bool { return overGRPC() == nil && overGo() == nil })
}

func TestRenewingTheClientCAEndsNothing(t *testing.T) {
	t.Parallel()
	ca := issue(t, "ca", nil)
	s := startCertified(t, ca)
	s.get("/v1/members").want(200)

	template := *ca.Leaf
	template.NotAfter = template.NotAfter.Add(time.Hour)
	renewed := *ca
	renewed.Leaf = must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, &template, &template, template.PublicKey, ca.PrivateKey))))
	writeFile(t, s.caFile, pemOf(&renewed))
	must(0, s.Reload())
	s.get("/v1/members").want(200)
}

// A resumed session would keep the chain that ends at the intermediate, and be turned away each time.
func TestNoSessionResumesOnceAnAuthorityGivesWayToItsRoot(t *testing.T) {
	t.Parallel()
	root, ca := issue(t, "root", nil), issue(t, "intermediate", nil)
	ca.Leaf = must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, ca.Leaf, root.Leaf, ca.Leaf.PublicKey, root.PrivateKey))))
	s := startCertified(t, ca)
	shown := s.shown.Load()
	shown.Certificate = append(shown.Certificate, ca.Leaf.Raw)
	var resumed atomic.Bool
	s.tls.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	s.tls.VerifyConnection = func(conn tls.ConnectionState) error {
		resumed.Store(conn.DidResume)
		return nil
	}
	s.client.Transport = &http.Transport{TLSClientConfig: s.tls, DisableKeepAlives: true}
	s.get("/v1/members").want(200)
	if s.get("/v1/members").want(200); !resumed.Load() {
		t.Error("a session did not resume with nothing changed")
	}

	writeFile(t, s.caFile, pemOf(root))
	must(0, s.Reload())
	s.get("/v1/members").want(200)
}
