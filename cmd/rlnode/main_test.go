package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/internal/cli/daemon"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/server"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// want runs a command line, and requires its status and parts of what it prints.
func want(t *testing.T, status int, args []string, parts ...string) string {
	t.Helper()
	var out strings.Builder
	if got := run(t.Context(), args, &out, &out); got != status {
		t.Errorf("%q: status %d, want %d:\n%s", args, got, status, &out)
	}
	for _, part := range parts {
		if !strings.Contains(out.String(), part) {
			t.Errorf("%q: no %q in:\n%s", args, part, &out)
		}
	}
	return out.String()
}

var words = strings.Fields

// startNode points the commands at a real node.
func startNode(t *testing.T) {
	t.Helper()
	startLoggingNode(t, slog.New(slog.DiscardHandler))
}

func startLoggingNode(t *testing.T, log *slog.Logger) {
	t.Helper()
	s, err := server.Listen(server.Config{HTTP: "127.0.0.1:0", Logger: log})
	must(t, err)
	n, err := node.Start(t.Context(), node.Config{Name: "solo", Logger: log, LogRefusals: 10, Limits: []byte(`limits:
  api:  {fixed_window: 3/h, tiers: {paid: {fixed_window: 30/h}}}
  team: {fixed_window: 1/h}
  jobs: {concurrency: 1, hold: 1h}
`)})
	must(t, err)
	s.Serve(n)
	t.Cleanup(func() {
		must(t, s.Shutdown(context.Background()))
		must(t, n.Close())
	})
	t.Setenv("RLNODE_SERVER", s.HTTPAddr())
}

func TestSpending(t *testing.T) {
	startNode(t)
	want(t, 0, words("ready"), "ready")
	want(t, 0, words("check api a --cost 2"), "allowed limit=api remaining=1/3")
	want(t, 1, words("peek api a --cost 2"), "refused", "reason=over_limit", "retry_after=")
	want(t, 0, words("check api d team t"), "limit=team remaining=0/1")
	want(t, 1, words("check api b team t"), "limit=team")
	want(t, 0, words("check api b --json"), `"remaining":2`)
	want(t, 1, words("check api c --cost 4 --wait"), "reason=never")
	want(t, 0, words("check api c --tier paid"), "remaining=29/30")
	want(t, 0, words("reset api a"), "remaining=3/3")
	want(t, 0, []string{"check", "shop", "--rule", "sliding_window: 40/m"}, "remaining=39/40")
	want(t, 2, words("check nonesuch --json"), `"allowed":false`, "nonesuch")

	want(t, 0, words("check team --wait 5s"))
	want(t, 1, words("peek team")) // 5s was not taken for a key
	want(t, 0, words("check team -- --wait"))

	permit := regexp.MustCompile(`permit=(\S+)`).FindStringSubmatch(want(t, 0, words("check jobs")))[1]
	want(t, 1, words("check jobs"))
	want(t, 0, words("release jobs --permit "+permit))
	want(t, 0, words("check jobs"))
}

func TestOverrides(t *testing.T) {
	startNode(t)
	want(t, 0, []string{"override", "set", "api", "acme", "fixed_window: 100/h"})
	want(t, 0, words("override scale api 2"))
	want(t, 0, words("limits"), "tier paid", "override acme", "100", "to 2 times")
	want(t, 0, words("check api acme"), "remaining=199/200")
	want(t, 0, words("override remove api acme"))
	want(t, 0, words("override scale api 1"))
	want(t, 0, words("check api acme"), "remaining=1/3")
	want(t, 0, words("members"), "solo", "active", "100.0%")
}

func TestKeysStayText(t *testing.T) {
	startNode(t)
	const key = "<b>\"x\"</b>\n9  9  forged\r\x1b[2J\u009b31m\u202e\x7f\t\U000e0041é"
	want(t, 0, []string{"check", "api", key})
	printed := want(t, 0, words("top api"), strconv.Quote(key))
	if lines := strings.Count(printed, "\n"); lines != 2 {
		t.Errorf("one key made %d lines:\n%s", lines, printed)
	}
	encoded := want(t, 0, words("top api --json"))
	var top api.TopResponse
	if err := json.Unmarshal([]byte(encoded), &top); err != nil || len(top.Keys) != 1 || top.Keys[0].Key != key {
		t.Errorf("%s: %v", encoded, err)
	}
	printed += encoded + want(t, 0, []string{"override", "set", "api", key, "unlimited"}) + want(t, 0, words("limits")) +
		want(t, 2, []string{"check", key}) + want(t, 2, []string{"validate", key})
	if strings.ContainsFunc(printed, func(r rune) bool { return r != '\n' && !strconv.IsPrint(r) }) || strings.Contains(printed, "\n9") {
		t.Errorf("the terminal would act on %q", printed)
	}
	want(t, 2, []string{"check", "api", "\xff"}, "not UTF-8")
	want(t, 2, []string{"check", "api", "--id", "job-\xe8"}, "--id", "not UTF-8")
}

func TestOnlyADecisionIsPermission(t *testing.T) {
	for _, c := range []struct {
		code   int
		body   string
		status int
	}{
		{http.StatusOK, "<html>Sign in</html>", statusError},
		{http.StatusOK, "{}", statusError},
		{http.StatusTooManyRequests, `{"allowed":true,"limit":"api"}`, statusError},
		{http.StatusFound, `{"allowed":true}`, statusError},
		{http.StatusBadGateway, "\x1b[2J", statusError},
		{http.StatusServiceUnavailable, `{"reason":"unavailable","error":"no majority"}`, statusUnavailable},
	} {
		other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "/login")
			w.WriteHeader(c.code)
			fmt.Fprint(w, c.body)
		}))
		want(t, c.status, words("check api --server "+other.URL))
		other.Close()
		want(t, statusError, words("check api --server "+other.URL), "--server")
		want(t, statusNo, words("ready --server "+other.URL), "not ready")
	}
}

// A script may pass on a key that it was sent.
func TestHelpIsNotPermission(t *testing.T) {
	for _, line := range []string{"check api -h", "check api --help", "peek api -h", "check api --wait --help"} {
		want(t, statusError, words(line), "Usage:")
	}
	want(t, 2, words("-- check api"), "the command goes before --")
	want(t, 0, words("check --help"), "Usage:")
	want(t, 0, words("help check"), "Usage:")
}

func TestUsageErrorsAreJSONToo(t *testing.T) {
	const asJSON = `{"allowed":false,"error":`
	want(t, statusError, words("check api --cost many --json"), asJSON)
	if out := want(t, statusError, words("check --cost many api -- --json")); strings.Contains(out, asJSON) {
		t.Errorf("a key turned JSON on: %s", out)
	}
	t.Setenv("RLNODE_JSON", "true")
	want(t, statusError, words("check"), asJSON)
}

func TestErrorsNameTheFlag(t *testing.T) {
	startNode(t)
	const serve = "serve --listen 127.0.0.1:0 --http off --grpc off "
	missing := filepath.Join(t.TempDir(), "missing")
	for line, cause := range map[string]string{
		serve + "--max-memory 512M":         "--max-memory",
		serve + "--max-memory 512":          "--max-memory",
		serve + "--listen 7420":             "--listen",
		serve + "--http localhost:99999":    "--http",
		serve + "--replicas 0":              "--replicas",
		serve + "--failover-wait 5":         "--failover-wait",
		serve + "--log-level loud":          "--log-level",
		serve + "--tls-cert c.pem":          "tls-key",
		serve + "--secret-file " + missing:  "--secret-file",
		serve + "--limit x":                 "--limit",
		serve + "limits.yaml":               "usage",
		"check api --cost -1":               "--cost",
		"check api --wait 30":               "--wait",
		"check api --wait 10min":            "--wait",
		"check api --wait 1d":               "--wait",
		"check api --rule 40/m":             "--rule",
		"check api a team":                  `"team" has no key`,
		"check api --token-file " + missing: "--token-file",
		"override api acme":                 "set, remove or scale",
		"override scale api lots":           "FACTOR",
		"members forgte a":                  "usage",
		"keygen --show token":               "--dir",
		"chekc":                             "check",
	} {
		want(t, statusError, words(line), cause)
	}
	want(t, statusError, []string{"drill", ""}, "FILE is empty")
	t.Setenv("RLNODE_COST", "many")
	want(t, statusError, words("check api"), "RLNODE_COST")
	want(t, 0, words("check api --cost 1"), "remaining=2/3")
}

func TestSizes(t *testing.T) {
	for text, size := range map[string]int64{"512MiB": 512 << 20, "1.5 GiB": 3 << 29, "800mb": 8e8, "2Gi": 2 << 30, "1048576": 1 << 20} {
		if got, err := parseSize(text); got != size || err != nil {
			t.Errorf("%s: %d, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "MiB", "-1GiB", "NaN GiB", "1e30GB", "1,5GiB", "5 parsecs"} {
		if got, err := parseSize(text); err == nil {
			t.Errorf("%q was read as %d", text, got)
		}
	}
}

func TestAdminNamesMayHaveSpacesRoundThem(t *testing.T) {
	var cfg daemon.Config
	flags := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	trustFlags(flags, &cfg)
	must(t, flags.Parse([]string{"--tls-admin-names", "ops, Night Shift", "--tls-admin-names", "deploy"}))
	if got := cfg.Server.AdminNames; !slices.Equal(got, []string{"ops", "Night Shift", "deploy"}) {
		t.Errorf("got %q", got)
	}
}

func TestValidate(t *testing.T) {
	want(t, 0, words("validate example.yaml"), "up to 10 at once, refilled at 60 per minute", "tier paid", "on disk before each yes")
	want(t, 0, words("validate ../../deploy/compose --json"), `"name":"login"`)
	want(t, 2, words("validate example.yaml --no-data-dir"), "is durable")

	dir := t.TempDir()
	file := filepath.Join(dir, "shop.yaml")
	must(t, os.WriteFile(file, []byte("domain: shop\ndescriptors:\n  - {key: user, rate_limit: {unit: minute, requests_per_unit: 5}}\n"), 0o600))
	want(t, 0, words("validate --envoy-config "+dir), "valid")
	must(t, os.WriteFile(file, []byte("limits:\n  api: {token_bucket: 5/s, brust: 2}\n"), 0o600))
	want(t, 2, words("validate --envoy-config "+dir), "shop.yaml")
	want(t, 2, words("validate "+file), "line 2", "brust")
}

func TestKeygenKeepsWhatExists(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "credentials")
	seen := map[string]bool{want(t, 0, words("keygen")): true}
	for range 2 {
		for _, name := range words("secret token admin-token") {
			seen[want(t, 0, []string{"keygen", "--dir", dir, "--show", name})] = true
			if info, err := os.Stat(filepath.Join(dir, name)); err != nil || info.Mode().Perm() != 0o600 || info.Size() < 32 {
				t.Errorf("%s: %+v, %v", name, info, err)
			}
		}
	}
	if len(seen) != 4 {
		t.Errorf("%d different secrets, want 4", len(seen))
	}
}

func TestEveryCommandAndFlagIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/commands.md")
	must(t, err)
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		if !strings.Contains(string(page), cmd.CommandPath()) {
			t.Errorf("docs/commands.md lacks %q", cmd.CommandPath())
		}
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			if !regexp.MustCompile("--" + f.Name + `[^-\w]`).Match(page) {
				t.Errorf("docs/commands.md lacks --%s", f.Name)
			}
		})
		want(t, 0, append(words(cmd.CommandPath())[1:], "--help"), cmd.Name())
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(newRoot(&printer{}))
	want(t, 0, words("completion bash"), "rlnode")
	want(t, 0, words("__complete ov"), "override")
	want(t, 0, words("version --json"), `"go":"go1.`)
}
