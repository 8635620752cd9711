package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/internal/cli/apiclient"
	"github.com/rlnode/rlnode/internal/cli/localcluster"
)

const fivePerHour = "limits:\n  api: {fixed_window: 5/h}\n"

func awaitLog(t *testing.T, n *localcluster.Node, text string, times int) {
	t.Helper()
	eventually(t, "a log line", func() error {
		if got := strings.Count(n.Log(), text); got < times {
			return fmt.Errorf("%s logged %q %d times, want %d", n.Name, text, got, times)
		}
		return nil
	})
}

func wantStatus(t *testing.T, what string, err error, status int) {
	t.Helper()
	if answer, ok := errors.AsType[*apiclient.Error](err); !ok || answer.Status != status {
		t.Errorf("%s: %v, want status %d", what, err, status)
	}
}

func TestTokens(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	flags := []string{"--secret-file", dir + "/secret", "--token-file", dir + "/token", "--admin-token-file", dir + "/admin-token"}
	token := output(t, rlnode("keygen", "--dir", dir, "--show", "token"))
	n := grow(t, newFleet(t, localcluster.Config{Args: append(flags, "--limits", tempFile(t, "limits.yaml", fivePerHour))}), 1)[0]
	client, alice := apiclient.New(n.HTTP, token, nil), api.Request{Limit: "api", Key: "alice"}
	check(t, client, "api", "alice")

	secret := output(t, rlnode("keygen", "--dir", dir, "--show", "secret"))
	for name, guess := range map[string]string{"no token": "", "a wrong token": "guess", "the cluster secret": secret} {
		_, err := apiclient.New(n.HTTP, guess, nil).Check(patient(t), alice)
		wantStatus(t, name, err, http.StatusUnauthorized)
	}
	asClient := []string{"--server", n.HTTP, "--token-file", filepath.Join(dir, "token")}
	for _, args := range [][]string{
		{"reset", "api", "alice"}, {"override", "set", "api", "alice", "unlimited"}, {"override", "scale", "api", "9"}, {"members", "forget", "n9"},
	} {
		if out := run(t, rlnode(append(args, asClient...)...)); out.status != 2 || !strings.Contains(out.stderr, "--admin-token-file") {
			t.Errorf("%q with a client's token: %+v", args, out)
		}
	}
	if d := check(t, client, "api", "alice"); d.Remaining != 3 || d.Capacity != 5 {
		t.Errorf("refused calls changed something: %+v", d)
	}
	wantText(t, output(t, rlnode(append([]string{"reset", "api", "alice", "--admin-token-file", filepath.Join(dir, "admin-token")}, asClient...)...)), "remaining=5/5")

	writeFile(t, filepath.Join(dir, "token"), token+"\ntwo words\n")
	awaitLog(t, n, "not reloaded", 1)
	check(t, client, "api", "alice")

	writeFile(t, filepath.Join(dir, "token"), "replacement\n")
	awaitLog(t, n, "tokens changed", 1)
	_, err := client.Check(patient(t), alice)
	wantStatus(t, "a revoked token", err, http.StatusUnauthorized)
	if d := check(t, apiclient.New(n.HTTP, "replacement", nil), "api", "alice"); !d.Allowed {
		t.Errorf("the new token: %+v", d)
	}
	for _, private := range []string{secret, token, "replacement", "alice"} {
		if strings.Contains(n.Log(), private) {
			t.Errorf("the log holds %q", private)
		}
	}
}

func TestSecretRotatesWithNoFailedCall(t *testing.T) {
	t.Parallel()
	old, next := output(t, rlnode("keygen")), output(t, rlnode("keygen"))
	f, files := newFleet(t, localcluster.Config{}), map[*localcluster.Node]string{}
	holding := func(secret string) *localcluster.Node {
		n := add(t, f)
		files[n] = tempFile(t, "secret", secret)
		n.Args = []string{"--secret-file", files[n]}
		return n
	}
	nodes := []*localcluster.Node{holding(old), holding(old), holding(old)}
	must(t, localcluster.Start(patient(t), nodes...))
	settle(t, apis(nodes...)...)
	b := underLoad(t, apis(nodes...)...)

	for step, text := range []string{old + "\n" + next, next + "\n" + old, next} {
		for i, n := range nodes {
			writeFile(t, files[n], text)
			if i > 0 { // the first notices by itself
				must(t, localcluster.Signal(syscall.SIGHUP, n))
			}
			awaitLog(t, n, "secrets changed", step+1)
			b.awaitCalls()
		}
	}

	nodes = append(nodes, holding(next))
	must(t, localcluster.Start(patient(t), nodes[3]))
	stranger := holding(old)
	must(t, stranger.Launch())
	awaitLog(t, stranger, "not ready yet", 1)
	_, err := stranger.API().Check(patient(t), b.request(0))
	wantStatus(t, "a check through a node with the wrong secret", err, http.StatusServiceUnavailable)
	wantText(t, stranger.Log(), "secret")
	must(t, localcluster.Stop(patient(t), stranger))

	settle(t, apis(nodes...)...)
	// Dropping the old secret has closed the three streams opened with it, with checks in flight.
	b.wantExact(apis(nodes...)...)
}

// Each case leaves one port unprotected, and none is ever opened.
func TestOffLoopbackNeedsCredentials(t *testing.T) {
	t.Parallel()
	for flag, remedy := range map[string]string{"--listen": "keygen", "--http": "--token-file", "--grpc": "--token-file"} {
		out := run(t, rlnode("serve", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--grpc", "off", flag, "0.0.0.0:0"))
		if out.status != 2 {
			t.Errorf("%s: status %d, want 2", flag, out.status)
		}
		wantText(t, out.stderr, remedy, "--insecure")
	}
}

func TestTLSAndClientCertificates(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	output(t, rlnode("keygen", "--dir", dir, "--clients", "ops"))
	ca, opsCert, opsKey := tempFile(t, "ca.pem", output(t, rlnode("keygen", "--dir", dir, "--show", "ca"))), dir+"/ops.pem", dir+"/ops-key.pem"
	n, err := newFleet(t, localcluster.Config{Args: []string{
		"--limits", tempFile(t, "limits.yaml", fivePerHour),
		"--tls-cert", dir + "/node.pem", "--tls-key", dir + "/node-key.pem", "--tls-client-ca", ca, "--tls-admin-names", "ops",
	}}).Add()
	must(t, err)
	must(t, n.Launch())
	at := func(args ...string) outcome { return run(t, rlnode(append(args, "--server", n.HTTP)...)) }
	wantText(t, at("ready", "--wait", "30s", "--ca", ca).stdout, "ready")

	wantText(t, at("check", "api", "--ca", ca).stderr, "needs a credential")
	wantText(t, at("check", "api", "--cert", opsCert, "--cert-key", opsKey).stderr, "certificate")
	wantText(t, at("check", "api", "--ca", ca, "--cert", opsCert, "--cert-key", opsKey).stdout, "allowed", "remaining=4/5")
	wantText(t, at("reset", "api", "--ca", ca, "--cert", opsCert, "--cert-key", opsKey).stdout, "remaining=5/5")
}
