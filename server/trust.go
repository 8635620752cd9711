package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rlnode/rlnode/internal/core/ops"
)

// trust turns credentials into callers.
type trust struct {
	*certificates
	adminNames []string

	insecure, plaintext bool
	exposed             bool // A face is off loopback. It is set before any call is served.

	mu        sync.Mutex // It makes calls of update run one at a time.
	grants    grants
	directory atomic.Pointer[directory]
}

func newTrust(cfg Config, log *slog.Logger) (*trust, error) {
	switch {
	case len(cfg.AdminNames) > 0 && cfg.ClientCAFile == "":
		return nil, errors.New("admin certificate names need a client CA")
	case slices.Contains(cfg.AdminNames, ""):
		return nil, errors.New("an admin certificate name is empty")
	}
	certs, err := newCertificates(cfg, log)
	if err != nil {
		return nil, err
	}
	t := &trust{certificates: certs, adminNames: slices.Clone(cfg.AdminNames), insecure: cfg.Insecure, plaintext: cfg.Plaintext}
	t.directory.Store(&directory{open: cfg.ClientCAFile == "" && !cfg.RequireCredential, replaced: make(chan struct{})})
	return t, t.update(func(g *grants) {
		*g = grants{tokens: cfg.Tokens, adminTokens: cfg.AdminTokens, callers: cfg.Callers, named: cfg.Callers != nil}
	})
}

// open reports whether everyone is an admin. Once it is false it stays so,
// even if every token is removed.
func (t *trust) open() bool { return t.directory.Load().open }

var errCleartext = errors.New("tokens would cross the network in the clear: " +
	"give a certificate (--tls-cert and --tls-key), which `rlnode keygen --dir` makes, " +
	"or pass --plaintext (Config.Plaintext) if a service mesh or a tunnel encrypts the traffic")

func (t *trust) mayTakeTokensOffLoopback() bool { return t.hasTLS() || t.plaintext }

// expose returns an error unless a face may listen at addr.
func (t *trust) expose(face string, addr *net.TCPAddr) error {
	switch {
	case addr.IP.IsLoopback():
		return nil
	case t.open() && !t.insecure:
		return errors.New("callers need no credential: " +
			"give bearer tokens (--token-file) or a client CA, listen on 127.0.0.1, " +
			"or pass --insecure to let anyone who can reach it spend and reset limits")
	case t.open():
		t.log.Warn("anyone who can reach this address is an admin", "face", face, "addr", addr.String())
	case !t.mayTakeTokensOffLoopback():
		return errCleartext
	}
	t.exposed = true
	return nil
}

// update changes the grants. After an error the old ones stay, unless that is errShared.
func (t *trust) update(change func(*grants)) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	g := t.grants
	change(&g)
	next, err := newDirectory(g, t.adminNames)
	if next == nil {
		return err
	}
	if i := slices.IndexFunc(g.callers, func(c Caller) bool { return c.Certificate != "" }); i >= 0 && t.caFile == "" {
		return fmt.Errorf("caller %q: a certificate needs a client CA (--tls-client-ca)", g.callers[i].Name)
	}
	next.open = t.open() && !g.named && len(next.byToken) == 0
	if !next.open && t.exposed && !t.mayTakeTokensOffLoopback() {
		return errCleartext
	}
	t.grants = g.clone()
	close(t.directory.Swap(next).replaced)
	return err
}

// identify returns the caller that has the given Authorization header and connection, which is nil without TLS.
func (t *trust) identify(authorization []string, conn *tls.ConnectionState) ops.Caller {
	known := t.directory.Load()
	if !hasCertificate(conn) {
		return known.identify(authorization, nil)
	}
	cert, now := conn.VerifiedChains[0][0], time.Now()
	if !now.Before(t.inForce.Load().trustedUntil(conn)) {
		return known.identify(authorization, nil)
	}
	who := known.identify(authorization, cert)
	if who.Can != ops.Anyone { // The end of one that grants nothing needs no warning.
		t.sight(cert, now)
	}
	return who
}

// whileEntitled returns when entitled is false or ctx ends. It asks again whenever the answer for
// a stream on conn may have changed, and often enough for its certificate to count as in use.
func (t *trust) whileEntitled(ctx context.Context, conn *tls.ConnectionState, entitled func() bool) {
	for {
		// All this comes before the question, so that no change slips in between.
		known, files := t.directory.Load(), t.inForce.Load()
		var recheck <-chan time.Time
		if hasCertificate(conn) {
			if left := time.Until(files.trustedUntil(conn)); left > 0 {
				recheck = time.After(min(left, recheckEvery))
			}
		}
		if !entitled() {
			return
		}
		select {
		case <-known.replaced:
		case <-files.replaced:
		case <-recheck:
		case <-ctx.Done():
			return
		}
	}
}
