package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rlnode/rlnode/internal/cli/apiclient"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/frontend/pemfile"
	"github.com/rlnode/rlnode/internal/stream/secret"
)

const (
	httpPort      = "7421"
	byteOrderMark = "\ufeff"
)

// connection holds the flags of a command that calls a node.
type connection struct {
	op   ops.Op        // Its permission decides which token is sent.
	wait time.Duration // This is added to timeout.

	server, token, tokenFile, adminTokenFile string
	ca, cert, certKey                        string
	plaintext                                bool
	timeout                                  time.Duration
}

func (c *connection) needsAdmin() bool { return !ops.Client.Allow(c.op) }

// call is the work of a command that calls a node.
type call func(ctx context.Context, node *apiclient.Client, args []string) error

// command gives cmd the connection's flags, and makes it run do.
func (c *connection) command(cmd *cobra.Command, do call) *cobra.Command {
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&c.server, "server", "127.0.0.1:"+httpPort, "any node's HTTP `address` or URL")
	f.StringVar(&c.token, "token", "", "a bearer `token`; as RLNODE_TOKEN it stays out of the process list")
	f.StringVar(&c.tokenFile, "token-file", "", "`file` whose first line is a token")
	f.StringVar(&c.adminTokenFile, "admin-token-file", "", "`file` whose first line is a token for admin calls")
	f.StringVar(&c.ca, "ca", "", "PEM `file` of the authority that signed the node's certificate")
	f.StringVar(&c.cert, "cert", "", "PEM `file` with a client certificate")
	f.StringVar(&c.certKey, "cert-key", "", "PEM `file` with its key")
	f.BoolVar(&c.plaintext, "plaintext", false, "allow a token to leave this machine with no TLS, where a service mesh encrypts the traffic")
	flagOf(f, &c.timeout, lasting(time.Millisecond, time.Hour), "timeout", "duration", "10s", "how long the node may take to answer")
	cmd.MarkFlagsRequiredTogether("cert", "cert-key")
	cmd.ValidArgsFunction = cobra.NoFileCompletions

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		token, err := c.bearer(cmd)
		if err != nil {
			return err
		}
		secure, err := c.tls()
		if err != nil {
			return err
		}
		if c.server, err = serverAddress(c.server, secure != nil); err != nil {
			return fmt.Errorf("--server: %w", err)
		}
		if token != "" && !c.plaintext && inTheClear(c.server, secure != nil) {
			if !ops.Anyone.Allow(c.op) {
				return fmt.Errorf("--server %s: the token would cross the network in the clear: "+
					"give --ca or an https:// URL, or pass --plaintext if a service mesh or a tunnel encrypts the traffic", c.server)
			}
			token = "" // The call needs none.
		}
		node := apiclient.New(c.server, token, secure)
		defer node.Close()
		ctx, cancel := context.WithTimeout(cmd.Context(), c.wait+c.timeout)
		defer cancel()
		return c.explain(do(ctx, node, args))
	}
	return cmd
}

// serverAddress checks a URL, or gives a bare host its port. Its errors do not
// quote the text, which may hold a password.
func serverAddress(text string, secure bool) (string, error) {
	malformed := errors.New("want a host, host:port, or an http:// or https:// URL, with no user or password")
	if strings.Contains(text, "://") {
		switch u, err := url.Parse(text); {
		case err != nil || u.Host == "" || u.User != nil || u.Scheme != "http" && u.Scheme != "https":
			return "", malformed
		case secure && u.Scheme == "http":
			return "", errors.New("an http:// URL would ignore --ca and --cert: write https://")
		}
		return text, nil
	}
	text = strings.TrimRight(text, "/")
	if host := strings.Trim(text, "[]"); net.ParseIP(host) != nil || host != "" && !strings.Contains(host, ":") {
		text = net.JoinHostPort(host, httpPort)
	}
	if _, err := parseAddress(text); err != nil || strings.Contains(text, "@") {
		return "", malformed
	}
	return text, nil
}

// inTheClear reports whether a call to server, as serverAddress returned it, may
// leave this machine with no TLS. Any name but localhost may, since HTTP_PROXY applies to it.
func inTheClear(server string, secure bool) bool {
	if !strings.Contains(server, "://") {
		server = "http://" + server
	}
	u, err := url.Parse(server)
	encrypted := secure || err == nil && u.Scheme == "https"
	local := err == nil && (u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback())
	return !encrypted && !local
}

// bearer prefers --token to a file, but a file on the command line to RLNODE_TOKEN.
func (c *connection) bearer(cmd *cobra.Command) (string, error) {
	flag, path := "token-file", c.tokenFile
	// Any service could replace a throttle that was set as a client.
	if c.adminTokenFile != "" && (c.needsAdmin() || c.op == ops.Throttle || path == "") {
		flag, path = "admin-token-file", c.adminTokenFile
	}
	if path == "" || c.token != "" && (typed(cmd.Flag("token")) || !typed(cmd.Flag(flag))) {
		return strings.TrimSpace(strings.TrimPrefix(c.token, byteOrderMark)), nil
	}
	tokens, err := secret.ReadLines(path)
	if err != nil {
		return "", fmt.Errorf("--%s: %w", flag, err)
	}
	return tokens[0], nil
}

func (c *connection) tls() (*tls.Config, error) {
	if cmp.Or(c.ca, c.cert) == "" {
		return nil, nil
	}
	cfg := &tls.Config{}
	if c.ca != "" {
		pool, err := pemfile.Authorities(c.ca)
		if err != nil {
			return nil, fmt.Errorf("--ca: %w", err)
		}
		cfg.RootCAs = pool
	}
	if c.cert != "" {
		cert, err := pemfile.KeyPair(c.cert, c.certKey)
		if err != nil {
			return nil, fmt.Errorf("--cert and --cert-key: %w", err)
		}
		cfg.Certificates = []tls.Certificate{cert}
	}
	return cfg, nil
}

// explain adds the flag that would put an error right.
func (c *connection) explain(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		if failed.Timeout() {
			return fmt.Errorf("--server %s: no answer within --timeout %v", c.server, c.timeout)
		}
		return fmt.Errorf("--server %s: %w%s", c.server, failed.Err, certificateAdvice(err))
	}
	switch answer, ok := errors.AsType[*apiclient.Error](err); {
	case speaksOnlyTLS(err):
		return fmt.Errorf("%s speaks only TLS: give --ca, or an https:// URL", c.server)
	case ok && answer.Status == http.StatusUnauthorized:
		return fmt.Errorf("%s needs a credential that it knows: give --token-file, --token or --cert", c.server)
	case ok && answer.Status == http.StatusForbidden && c.needsAdmin():
		return fmt.Errorf("%w: give --admin-token-file, or an admin's --token or --cert", err)
	}
	return err
}

func speaksOnlyTLS(err error) bool {
	answer, ok := errors.AsType[*apiclient.Error](err)
	return ok && answer.Status == http.StatusBadRequest && strings.Contains(answer.Message, "HTTP request to an HTTPS server")
}

// lacksTLSFlags reports whether the node is there, and the same call will never get through to it.
func lacksTLSFlags(err error) bool { return speaksOnlyTLS(err) || certificateAdvice(err) != "" }

func certificateAdvice(err error) string {
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return "; give --ca the authority that signed the node's certificate"
	}
	if _, ok := errors.AsType[x509.HostnameError](err); ok {
		return `; "rlnode keygen --hosts" adds a host to the node's certificate`
	}
	return ""
}
