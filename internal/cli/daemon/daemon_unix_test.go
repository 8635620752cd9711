//go:build unix

package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/rlnode/rlnode/internal/cli/apiclient"
	"github.com/rlnode/rlnode/internal/stream/secret"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/server"
)

const testTimeout = 30 * time.Second

// running is a daemon on loopback. It must stop cleanly when the test ends.
type running struct {
	*testing.T
	logFile, http, grpc string
	signals             chan os.Signal
	cancel              context.CancelFunc
	result              func() error // It waits for Run to return.
	mayFail             bool
	reloads             int
}

// launch returns once the daemon's faces are bound.
func launch(t *testing.T, member node.Config, files Files) *running {
	r := &running{T: t, logFile: filepath.Join(t.TempDir(), "log"), signals: make(chan os.Signal, 1)}
	log, err := os.Create(r.logFile)
	if err != nil {
		t.Fatal(err)
	}
	var ctx context.Context
	ctx, r.cancel = context.WithCancel(context.Background())
	member.Listen, member.DrainTimeout = "127.0.0.1:0", testTimeout
	ended := make(chan error, 1)
	go func() {
		defer log.Close()
		ended <- Run(ctx, Config{
			Node: member, Server: server.Config{HTTP: "127.0.0.1:0", GRPC: "127.0.0.1:0"},
			Files: files, Logger: slog.New(slog.NewTextHandler(log, nil)),
		}, r.signals)
	}()
	r.result = sync.OnceValue(func() error {
		select {
		case err := <-ended:
			return err
		case <-time.After(testTimeout):
			return errors.New("the daemon did not stop")
		}
	})
	t.Cleanup(r.stop)
	bound := r.await(`msg=starting .*http=(\S+) grpc=(\S+)\n`)
	r.http, r.grpc = bound[1], bound[2]
	return r
}

func start(t *testing.T, files Files, limitsFile string) *running {
	r := launch(t, node.Config{Name: "solo", LimitsFile: limitsFile}, files)
	r.await("msg=ready ")
	return r
}

func (r *running) stop() {
	r.cancel()
	if err := r.result(); err != nil && !r.mayFail {
		r.Error(err)
	}
}

func (r *running) await(pattern string) []string {
	r.Helper()
	for deadline := time.Now().Add(testTimeout); ; time.Sleep(10 * time.Millisecond) {
		text, err := os.ReadFile(r.logFile)
		if match := regexp.MustCompile(pattern).FindStringSubmatch(string(text)); match != nil {
			return match
		}
		if err != nil || time.Now().After(deadline) {
			r.Fatalf("no %s in the log (error: %v):\n%s", pattern, err, text)
		}
	}
}

// accepts requires that the node knows each token that is true, and none that is false.
func (r *running) accepts(tokens map[string]bool) {
	r.Helper()
	for token, known := range tokens {
		api := apiclient.New(r.http, token, nil)
		_, err := api.Members(r.Context())
		api.Close()
		answer, _ := errors.AsType[*apiclient.Error](err)
		if known && err != nil || !known && (answer == nil || answer.Status != http.StatusUnauthorized) {
			r.Errorf("the token %q got %v; want it known: %t", token, err, known)
		}
	}
}

func write(t *testing.T, path, text string) string {
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Error(err)
	}
	return path
}

// pipe returns a named pipe that gives text once, as a secret manager's does.
func pipe(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	go write(t, path, text)
	return path
}

func TestABrokenFileKeepsNoOtherFilesTokenAlive(t *testing.T) {
	for name, broken := range map[string]string{"not text": "client\n\xff\n", "not a token": "client\ntwo words\n"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			files := Files{Token: write(t, dir+"/token", "\ufeffclient\r\n"), AdminToken: write(t, dir+"/admin-token", "leaked")}
			r := start(t, files, "")
			r.accepts(map[string]bool{"client": true, "leaked": true})

			write(t, files.Token, broken)
			write(t, files.AdminToken, "fresh\n")
			r.signals <- syscall.SIGHUP
			r.await("msg=reloaded complete=false")
			r.accepts(map[string]bool{"client": true, "leaked": false, "fresh": true})
		})
	}
}

// reload sends SIGHUP, and waits until the node has read every file.
func (r *running) reload(complete bool) {
	r.Helper()
	r.reloads++
	r.signals <- syscall.SIGHUP
	if got := r.await(fmt.Sprintf(`(?s)(?:.*?msg=reloaded complete=(\w+)){%d}`, r.reloads))[1]; got != fmt.Sprint(complete) {
		r.Errorf("reload %d has complete=%s", r.reloads, got)
	}
}

// shows requires of the answer to a GET that it has each text that is true, and none that is false.
func (r *running) shows(token, path string, texts map[string]bool) {
	r.Helper()
	req, _ := http.NewRequestWithContext(r.Context(), http.MethodGet, "http://"+r.http+path, nil)
	req.Header.Set("Authorization", "Bearer "+token)
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil || resp.StatusCode != http.StatusOK {
		r.Fatalf("%s: %v, %v", path, resp, err)
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	for text, want := range texts {
		if strings.Contains(string(body), text) != want {
			r.Errorf("want %q in %s: %t; got %.600s", text, path, want, body)
		}
	}
}

func TestABrokenTokenFileKeepsOnlyTheTokensThatItStillHas(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	files := Files{Token: write(t, dir+"/token", "leaked\nkept\n"), AdminToken: write(t, dir+"/admin-token", "admin")}
	r := start(t, files, "")
	for _, step := range []struct {
		text string
		kept bool
	}{
		{"fresh # rotated, was leaked\nkept # billing\n", true},
		{"fresh # rotated\nke", false}, // half written
		{"fresh # rotated\n# leaked\nkept\n", true},
		{"\xff\xfef\x00r\x00", false},
		{"kept\n" + strings.Repeat("#\n", 1<<20), true},
	} {
		write(t, files.Token, step.text)
		r.reload(false)
		r.accepts(map[string]bool{"leaked": false, "fresh": false, "ke": false, "kept": step.kept, "admin": true})
	}
	r.shows("kept", "/metrics", map[string]bool{"rlnode_credentials_file_error 1\n": true})
	r.shows("kept", "/v1/members", map[string]bool{"reload of --token-file failed": true, files.Token: false})
	r.shows("admin", "/v1/members", map[string]bool{files.Token + " is larger": true})

	// A file that cannot be read revokes nothing, and brings nothing back.
	if err := errors.Join(os.Symlink(files.Token, dir+"/loop"), os.Rename(dir+"/loop", files.Token)); err != nil {
		t.Fatal(err)
	}
	r.reload(false)
	r.accepts(map[string]bool{"leaked": false, "kept": true})

	if err := os.Rename(write(t, dir+"/next", "fresh\nkept\n"), files.Token); err != nil {
		t.Fatal(err)
	}
	r.reload(true)
	r.accepts(map[string]bool{"leaked": false, "fresh": true, "kept": true})
	r.shows("kept", "/metrics", map[string]bool{"rlnode_credentials_file_error 0\n": true})
	r.shows("kept", "/v1/members", map[string]bool{"reload of": false})
}

func TestRemovingTheLastTokenRevokesIt(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	files := Files{Token: write(t, dir+"/token", "client"), AdminToken: write(t, dir+"/admin-token", "admin")}
	r := start(t, files, "")

	write(t, files.Token, "# client\n")
	r.await("clients=0 admins=1")
	r.accepts(map[string]bool{"client": false, "admin": true, "": false})

	if err := os.Remove(files.AdminToken); err != nil {
		t.Fatal(err)
	}
	r.await("clients=0 admins=0")
	r.accepts(map[string]bool{"client": false, "admin": false, "": false})
	r.stop()

	r = start(t, Files{Token: files.Token}, "")
	r.await("lets nobody in")
	r.accepts(map[string]bool{"client": false, "": false})
	write(t, files.Token, "fresh")
	r.await("clients=1 admins=0")
	r.accepts(map[string]bool{"fresh": true, "": false})
}

func TestPipesAreReadOnce(t *testing.T) {
	files := Files{Secret: pipe(t, secret.Generate()), AdminToken: pipe(t, "admin"), Token: write(t, t.TempDir()+"/token", "leaked")}
	r := start(t, files, pipe(t, "limits: {}"))

	write(t, files.Token, "fresh")
	r.await("tokens changed")
	r.signals <- syscall.SIGHUP
	r.await("msg=reloaded complete=true")
	r.accepts(map[string]bool{"admin": true, "leaked": false, "fresh": true})
}
