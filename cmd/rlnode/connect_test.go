package main

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func tempFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func answering(t *testing.T, code int, body string) string {
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(code)
		fmt.Fprint(w, body)
	}))
	t.Cleanup(other.Close)
	return other.URL
}

// echoToken allows every call, under a limit that is named after the caller's token.
func echoToken(w http.ResponseWriter, r *http.Request) {
	fmt.Fprintf(w, `{"allowed":true,"limit":%q}`, strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
}

func TestAnotherServersPageIsNotSuccess(t *testing.T) {
	for _, body := range []string{"<html>Sign in</html>", "", "null", `{"status":"ok"}`} {
		t.Setenv("RLNODE_SERVER", answering(t, http.StatusOK, body))
		for _, line := range []string{
			"override set api acme unlimited", "override remove api acme", "override scale api 2", "members forget n1", "release jobs --permit p",
		} {
			want(t, statusError, words(line), "is it an rlnode?")
		}
		want(t, statusNo, words("ready"), "not ready", "is it an rlnode?")
	}
}

func TestWhichTokenIsSent(t *testing.T) {
	node := httptest.NewServer(http.HandlerFunc(echoToken))
	defer node.Close()
	t.Setenv("RLNODE_SERVER", node.URL)
	client, admin := tempFile(t, "\ufeffclient\r\nolder\r\n"), tempFile(t, "admin")
	for _, c := range []struct{ variable, value, line, token string }{
		{"RLNODE_TOKEN", "exported", "check api", "exported"},
		{"RLNODE_TOKEN", "exported\r\n", "check api", "exported"},
		{"RLNODE_TOKEN", "\ufeffexported ", "check api", "exported"},
		{"RLNODE_TOKEN", "exported", "check api --token-file " + client, "client"},
		{"RLNODE_TOKEN", "exported", "reset api --admin-token-file " + admin, "admin"},
		{"RLNODE_TOKEN_FILE", client, "check api --token typed", "typed"},
		{"RLNODE_TOKEN_FILE", client + "\r", "check api", "client"},
		{"RLNODE_TOKEN_FILE", client, "check api --admin-token-file " + admin, "client"},
		{"RLNODE_TOKEN_FILE", client, "reset api --admin-token-file " + admin, "admin"},
		{"RLNODE_ADMIN_TOKEN_FILE", admin, "check api", "admin"},
		{"RLNODE_ADMIN_TOKEN_FILE", admin, "reset api --token typed", "typed"},
		{"RLNODE_ADMIN_TOKEN_FILE", admin, "reset api --token-file " + client, "admin"},
	} {
		t.Setenv(c.variable, c.value)
		want(t, 0, words(c.line), "limit="+c.token+" ")
		t.Setenv(c.variable, "")
	}
	// The echo is no answer to a throttle, so the error quotes it.
	want(t, statusError, words("throttle api --factor 0.5 --for 1m --token-file "+client+" --admin-token-file "+admin), `\"admin\"`)
}

func TestTLSFlags(t *testing.T) {
	node := httptest.NewTLSServer(http.HandlerFunc(echoToken))
	defer node.Close()
	authority := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: node.Certificate().Raw}))
	ca := tempFile(t, "\ufeff"+strings.ReplaceAll(authority, "\n", "\r\n"))
	want(t, 0, words("check api --ca "+ca+" --server "+node.Listener.Addr().String()))
	want(t, statusError, words("check api --server "+node.Listener.Addr().String()), "speaks only TLS", "--ca")
	want(t, statusError, words("check api --server "+node.URL), "unknown authority", "--ca")
	want(t, statusError, words("check api --ca "+ca+" --server "+strings.Replace(node.URL, "127.0.0.1", "localhost", 1)), "--hosts")
	// Each of these would otherwise keep silent for an hour.
	want(t, statusNo, words("ready --wait --server "+node.Listener.Addr().String()), "speaks only TLS")
	want(t, statusNo, words("ready --wait --server "+node.URL), "unknown authority")

	plain := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a token was sent in the clear") }))
	defer plain.Close()
	want(t, statusError, words("check api --token t --ca "+ca+" --server "+plain.URL), "--server", "https://")
}

// The wildcard address reaches the test's own server, and is not loopback.
func TestATokenLeavesLoopbackInTheClearOnlyIfAllowed(t *testing.T) {
	tokens := make(chan string, 10)
	node := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tokens <- r.Header.Get("Authorization")
		echoToken(w, r)
	}))
	defer node.Close()
	t.Setenv("NO_PROXY", "*")
	t.Setenv("RLNODE_SERVER", strings.Replace(node.URL, "127.0.0.1", "0.0.0.0", 1))
	want(t, statusError, words("check api --token t"), "in the clear", "--ca", "--plaintext")
	want(t, statusError, words("reset api --admin-token-file "+tempFile(t, "t")), "in the clear")
	want(t, statusNo, words("ready --token t"), "is it an rlnode?")
	if asked, sent := len(tokens), <-tokens; asked != 1 || sent != "" {
		t.Errorf("%d calls arrived, the first with %q; want only the probe, with no token", asked, sent)
	}
	want(t, 0, words("check api --token t --plaintext"), "limit=t ")

	for server, exposed := range map[string]bool{
		"node:7421": true, "http://node": true, "10.0.0.1:7421": true, "localhost.example:1": true, "127.0.0.1.example:1": true, ":7421": true,
		"https://node": false, "localhost:7421": false, "http://[::1]:7421": false, "127.0.0.2:7421": false,
	} {
		if inTheClear(server, false) != exposed || inTheClear(server, true) {
			t.Errorf("%s: want in the clear: %t, and never with TLS", server, exposed)
		}
	}
}

func TestServerAddresses(t *testing.T) {
	for text, server := range map[string]string{
		"node": "node:7421", "10.0.0.1": "10.0.0.1:7421", "::1": "[::1]:7421", "[::1]": "[::1]:7421", "node:80": "node:80",
		"[::1]:80": "[::1]:80", "localhost:7421/": "localhost:7421", "https://node/limiter": "https://node/limiter",
		"": "", "node:http": "", "node:99999": "", "grpc://node:7422": "", "http://": "", "http://ops:hunter2@node": "", "ops:hunter2@node:1": "",
	} {
		got, err := serverAddress(text, false)
		if got != server || (err != nil) != (server == "") || strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("%q: got %q, %v, want %q", text, got, err, server)
		}
	}
}
