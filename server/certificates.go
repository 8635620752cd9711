package server

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rlnode/rlnode/internal/frontend/pemfile"
	"github.com/rlnode/rlnode/internal/limitsfile"
)

const watchCertificatesEvery = 500 * time.Millisecond

// certificates keeps the TLS files in force. With no certFile there is no TLS.
type certificates struct {
	certFile, keyFile, caFile string
	log                       *slog.Logger

	loading     sync.Mutex // It keeps an older reading of the files from replacing a newer.
	inForce     atomic.Pointer[tlsFiles]
	firstClient atomic.Pointer[sighting]
}

// tlsFiles is one reading of the files. It never changes once it is in force.
type tlsFiles struct {
	pair        tls.Certificate
	chain       []*x509.Certificate  // of pair
	authorities []*x509.Certificate  // of clients
	pool        *x509.CertPool       // of authorities; nil if there are none
	roots       map[rootID]time.Time // when each of authorities ends
	// tickets has the keys of session tickets. A resumed session brings its old chain
	// along, so each reading has its own, and makes every client show its certificate anew.
	tickets  *tls.Config
	replaced chan struct{} // closed once a newer reading applies
}

// rootID is what a signature vouches for, and stays the same when an authority is renewed.
type rootID struct{ subject, key string }

func newCertificates(cfg Config, log *slog.Logger) (*certificates, error) {
	switch {
	case (cfg.CertFile == "") != (cfg.KeyFile == ""):
		return nil, errors.New("TLS needs both a certificate file and a key file")
	case cfg.ClientCAFile != "" && cfg.CertFile == "":
		return nil, errors.New("a client CA needs TLS: give a certificate file and a key file too")
	}
	c := &certificates{certFile: cfg.CertFile, keyFile: cfg.KeyFile, caFile: cfg.ClientCAFile, log: log}
	c.inForce.Store(&tlsFiles{replaced: make(chan struct{})})
	return c, c.loadTLS()
}

func (c *certificates) hasTLS() bool { return c.certFile != "" }

// loadTLS reads the files. The node's pair and the client CA each keep their old
// contents if they are broken, so that a broken pair keeps no old authority alive.
func (c *certificates) loadTLS() error {
	if !c.hasTLS() {
		return nil
	}
	old := c.inForce.Load()
	next := *old
	var pairErr, caErr error
	if old.chain == nil || !limitsfile.IsPipe(c.certFile) && !limitsfile.IsPipe(c.keyFile) {
		pairErr = next.readPair(c.certFile, c.keyFile)
	}
	if c.caFile != "" && (old.authorities == nil || !limitsfile.IsPipe(c.caFile)) {
		caErr = next.readAuthorities(c.caFile)
	}
	newPair, newCA := c.logIfNew("node", old.chain, next.chain), c.logIfNew("client_ca", old.authorities, next.authorities)
	if newPair || newCA {
		next.tickets, next.replaced = &tls.Config{MinVersion: tls.VersionTLS12}, make(chan struct{})
		c.inForce.Store(&next)
		close(old.replaced)
	}
	return errors.Join(pairErr, caErr)
}

// reloadTLS is loadTLS for a running server.
func (c *certificates) reloadTLS(r *reloads) error {
	c.loading.Lock()
	defer c.loading.Unlock()
	err := c.loadTLS()
	r.report("the TLS files", err)
	return err
}

func (f *tlsFiles) readPair(certFile, keyFile string) error {
	pair, err := pemfile.KeyPair(certFile, keyFile)
	var chain []*x509.Certificate
	if err == nil {
		chain, err = x509.ParseCertificates(slices.Concat(pair.Certificate...))
	}
	if err != nil {
		return fmt.Errorf("TLS certificate %s with key %s: %w", certFile, keyFile, err)
	}
	f.pair, f.chain = pair, chain
	return nil
}

func (f *tlsFiles) readAuthorities(caFile string) error {
	authorities, err := pemfile.Certificates(caFile)
	if err != nil {
		return fmt.Errorf("client CA: %w", err)
	}
	f.authorities, f.pool, f.roots = authorities, pemfile.Pool(authorities), map[rootID]time.Time{}
	for _, root := range authorities {
		if id := (rootID{string(root.RawSubject), string(root.RawSubjectPublicKeyInfo)}); root.NotAfter.After(f.roots[id]) {
			f.roots[id] = root.NotAfter
		}
	}
	return nil
}

func (c *certificates) logIfNew(kind string, old, certs []*x509.Certificate) bool {
	if slices.EqualFunc(old, certs, (*x509.Certificate).Equal) {
		return false
	}
	if end := firstToEnd(certs).NotAfter; time.Now().After(end) {
		c.log.Error("loaded a certificate that has expired", "certificate", kind, "expired", end)
	} else {
		c.log.Info("certificate loaded", "certificate", kind, "expires", end)
	}
	return true
}

// watchTLS loads the files whenever one changes, until ctx ends. A certificate
// and its key may be replaced in either order: the old pair stays until the new one matches.
func (c *certificates) watchTLS(ctx context.Context, watchers *sync.WaitGroup, r *reloads) {
	if !c.hasTLS() {
		return
	}
	watchers.Go(func() { c.warnOfExpiry(ctx) })
	for _, path := range []string{c.certFile, c.keyFile, c.caFile} {
		if path != "" {
			watchers.Go(func() {
				limitsfile.Watch(ctx, path, watchCertificatesEvery, func() { _ = c.reloadTLS(r) }) // r has the error.
			})
		}
	}
}

// tlsConfig serves the files last loaded, under one application protocol.
func (c *certificates) tlsConfig(protocol string) *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		files := c.inForce.Load()
		cfg := &tls.Config{
			Certificates: []tls.Certificate{files.pair}, MinVersion: tls.VersionTLS12, NextProtos: []string{protocol},
			WrapSession: files.tickets.EncryptTicket, UnwrapSession: files.tickets.DecryptTicket,
		}
		if files.pool != nil {
			// A certificate is optional in the handshake, because health checks and callers with a token have none.
			cfg.ClientCAs, cfg.ClientAuth = files.pool, tls.VerifyClientCertIfGiven
		}
		return cfg, nil
	}}
}

// hasCertificate reports whether conn's client showed a certificate. conn is nil without TLS.
func hasCertificate(conn *tls.ConnectionState) bool {
	return conn != nil && len(conn.VerifiedChains) > 0
}

// trustedUntil returns when conn's certificate stops being a credential, which is the zero time if it has no
// authority in force. A connection outlives its handshake, whose signatures stay true but whose roots and dates do not.
func (f *tlsFiles) trustedUntil(conn *tls.ConnectionState) (until time.Time) {
	for _, chain := range conn.VerifiedChains {
		root := chain[len(chain)-1]
		end := f.roots[rootID{string(root.RawSubject), string(root.RawSubjectPublicKeyInfo)}]
		for _, c := range chain[:max(len(chain)-1, 1)] {
			if c.NotAfter.Before(end) {
				end = c.NotAfter
			}
		}
		if end.After(until) {
			until = end
		}
	}
	return until
}

// lapsed reports whether conn has a certificate that is no longer a credential. Its
// client may well hold a newer one, which it can show only on a new connection.
func (c *certificates) lapsed(conn *tls.ConnectionState) bool {
	return hasCertificate(conn) && !time.Now().Before(c.inForce.Load().trustedUntil(conn))
}
