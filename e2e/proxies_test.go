package e2e

import (
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/client"
	"github.com/rlnode/rlnode/internal/cli/apiclient"
	"github.com/rlnode/rlnode/internal/cli/localcluster"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/nodetest"
	"github.com/rlnode/rlnode/server"
)

const proxyToken = "the-proxys-token-0123456789abcdef"

// recipe is a proxy's configuration under deploy/, and how to run it.
type recipe struct {
	program, file string
	command       func(t *testing.T, dir, text string) *exec.Cmd
}

func recipes() []recipe {
	return []recipe{
		{"nginx", "nginx/rlnode.conf", nginxCommand},
		{"caddy", "caddy/Caddyfile", func(t *testing.T, dir, text string) *exec.Cmd {
			file := writeFile(t, filepath.Join(dir, "Caddyfile"), "{\n\tadmin off\n}\n"+text)
			return withEnv(command(dir, "caddy", "run", "--config", file), "HOME="+dir, "XDG_CONFIG_HOME="+dir, "XDG_DATA_HOME="+dir)
		}},
		{"haproxy", "haproxy/haproxy.cfg", func(t *testing.T, dir, text string) *exec.Cmd {
			// Each running copy needs a socket of its own.
			local := strings.NewReplacer("/etc/haproxy", dir, "abns@rlnode", fmt.Sprintf("abns@rlnode-%d-%d", os.Getpid(), time.Now().UnixNano()))
			writeFile(t, filepath.Join(dir, "rlnode.lua"), local.Replace(deployed(t, "haproxy/rlnode.lua")))
			return command(dir, "haproxy", "-db", "-f", writeFile(t, filepath.Join(dir, "haproxy.cfg"), local.Replace(text)))
		}},
	}
}

func nginxCommand(t *testing.T, dir, text string) *exec.Cmd {
	conf := "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}\nhttp { access_log off;\n"
	for _, kind := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
		conf += fmt.Sprintf("%s_temp_path %[1]s;\n", kind)
	}
	conf += strings.ReplaceAll(text, `"TOKEN"`, proxyToken) + "}\n"
	return command(dir, "nginx", "-p", dir, "-c", writeFile(t, filepath.Join(dir, "nginx.conf"), conf))
}

func deployed(t *testing.T, file string) string {
	text, err := os.ReadFile(filepath.Join(checkout, "deploy", file))
	must(t, err)
	return string(text)
}

// front is a running proxy, and the application behind it.
type front struct {
	t       *testing.T
	addr    string
	client  *http.Client
	served  atomic.Int64
	logFile string
}

func (f *front) log() string {
	text, err := os.ReadFile(f.logFile)
	must(f.t, err)
	return string(text)
}

// start runs the recipe on three nodes. edits alternates texts in it and their replacements.
func (r recipe) start(t *testing.T, nodes []*localcluster.Node, edits ...string) *front {
	t.Helper()
	needTools(t, r.program)
	f := &front{t: t, client: &http.Client{Timeout: patience, Transport: &http.Transport{MaxIdleConnsPerHost: 16}}}
	t.Cleanup(f.client.CloseIdleConnections)
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.served.Add(1)
		size, _ := io.Copy(io.Discard, r.Body)
		if status, err := strconv.Atoi(r.URL.Query().Get("answer")); err == nil {
			w.WriteHeader(status)
		}
		fmt.Fprintf(w, "app got %d bytes [%s] [%s]", size, r.Header.Get("Authorization"), r.Header.Get("Rlnode-Token"))
	}))
	t.Cleanup(app.Close)

	f.addr = add(t, newFleet(t, localcluster.Config{})).HTTP // This reserves a port that no other test will take.
	text := deployed(t, r.file)
	for i := 0; i < len(edits); i += 2 {
		wantText(t, text, edits[i])
		text = strings.ReplaceAll(text, edits[i], edits[i+1])
	}
	addrs := []string{":8080", strings.TrimPrefix(f.addr, "127.0.0.1"), "127.0.0.1:8000", app.Listener.Addr().String()}
	for i, n := range nodes {
		addrs = append(addrs, fmt.Sprint("127.0.0.1:", 7421+10*i), n.HTTP, fmt.Sprint("127.0.0.1:", 7422+10*i), n.GRPC)
	}
	dir := t.TempDir()
	cmd := withEnv(r.command(t, dir, strings.NewReplacer(addrs...).Replace(text)), "RLNODE_TOKEN="+proxyToken)
	log, err := os.Create(filepath.Join(dir, "output"))
	must(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr, f.logFile = log, log, log.Name()
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("the output of %s ends:\n%s", r.program, tail(f.log()))
		}
	})
	eventually(t, r.program+" to listen", func() error {
		c, err := net.Dial("tcp", f.addr)
		if err != nil {
			return err
		}
		return c.Close()
	})
	return f
}

// do makes a request, with a POST if it has a body. One that fails has status 0. headers alternates names and values.
func (f *front) do(path, body string, headers ...string) (status int, header http.Header, text string) {
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	req, _ := http.NewRequest(method, "http://"+f.addr+path, strings.NewReader(body))
	for i := 0; i < len(headers); i += 2 {
		req.Header.Add(headers[i], headers[i+1])
	}
	req.Host = req.Header.Get("Host")
	res, err := f.client.Do(req)
	if err != nil {
		return 0, nil, err.Error()
	}
	defer res.Body.Close()
	got, _ := io.ReadAll(res.Body)
	return res.StatusCode, res.Header, string(got)
}

func (f *front) want(status int, part, path, body string, headers ...string) http.Header {
	f.t.Helper()
	got, header, text := f.do(path, body, headers...)
	if got != status || !strings.Contains(text, part) {
		f.t.Errorf("%s with %q: got %d %.200q, want %d with %q", path, headers, got, text, status, part)
	}
	return header
}

// startGuarded returns three settled nodes that need proxyToken, and a client of each.
func startGuarded(t *testing.T, limits string) (nodes []*localcluster.Node, clients []*apiclient.Client) {
	args := []string{"--limits", tempFile(t, "limits.yaml", limits), "--token-file", tempFile(t, "token", proxyToken)}
	nodes = grow(t, newFleet(t, localcluster.Config{Args: args}), 3)
	for _, n := range nodes {
		clients = append(clients, apiclient.New(n.HTTP, proxyToken, nil))
	}
	settle(t, clients...)
	return nodes, clients
}

func remaining(t *testing.T, node *apiclient.Client, limit, key string) int64 {
	t.Helper()
	d, err := node.Decide(patient(t), ops.Peek, api.Request{Limit: limit, Key: key})
	must(t, err)
	return d.Remaining
}

func TestProxyRecipes(t *testing.T) {
	t.Parallel()
	limits := "limits:\n  own: {token_bucket: 100/24h}\n"
	for _, r := range recipes() {
		limits += fmt.Sprintf("  %s: {token_bucket: 3/24h}\n  %[1]s-user: {token_bucket: 2/24h}\n", r.program)
	}
	nodes, clients := startGuarded(t, limits)
	for _, r := range recipes() {
		t.Run(r.program+" by address", func(t *testing.T) {
			t.Parallel()
			f := r.start(t, nodes, "limit=api", "limit="+r.program)
			// What the proxy's client sends neither upsets the node, nor chooses the bucket, nor makes a request free.
			again := []string{"Rlnode-Request-Id", "again", "Idempotency-Key", "again"}
			f.want(200, "app got 3 bytes [Bearer user] []", "/form", "a=1", append(again, "Authorization", "Bearer user")...)
			f.want(403, "app got", "/?answer=403", "", append(again, "Sec-Fetch-Site", "cross-site", "Origin", "https://page.example")...)
			f.want(200, "app got", "/?key=mine&limit=own", "", "X-Forwarded-For", "192.0.2.1", "Rlnode-Token", "wrong")
			if left := remaining(t, clients[0], r.program, "127.0.0.1"); left != 0 {
				t.Errorf("the client's address has %d left, want 0", left)
			}
			for _, body := range []string{"", "a=2"} {
				h := f.want(429, "quota-exceeded", "/index.html", body)
				if retry, _ := strconv.Atoi(h.Get("Retry-After")); retry < 28_000 || retry > 28_800 ||
					h.Get("X-RateLimit-Remaining") != "0" || h.Get("Content-Type") != "application/problem+json" {
					t.Errorf("headers of a refusal: %v", h)
				}
			}
			if f.served.Load() != 3 {
				t.Errorf("the application served %d requests, want 3", f.served.Load())
			}
		})
		t.Run(r.program+" by headers", func(t *testing.T) {
			t.Parallel()
			user := r.program + "-user"
			f := r.start(t, nodes, "limit=api", fmt.Sprintf("limit=%s&limit=%s&key_header=X-Tenant&key_header.%[2]s=Authorization", r.program, user))
			as := func(tenant, user string) []string {
				return []string{"X-Tenant", tenant, "Authorization", "Bearer " + user}
			}
			for _, c := range []struct {
				tenant, user string
				status       int
			}{{"a", "ann", 200}, {"a", "ann", 200}, {"a", "ann", 429}, {"a", "bob", 200}, {"a", "bob", 429}, {"b", "bob", 200}, {"b", "bob", 429}} {
				f.want(c.status, "", "/", "", as(c.tenant, c.user)...)
			}
			if status, _, _ := f.do("/", "", append(as("c", "cat"), "X-Tenant", "d")...); status < 400 || f.served.Load() != 4 {
				t.Errorf("a request with two keys got %d, and %d were served in all", status, f.served.Load())
			}
		})
	}

	t.Run("nginx's own answers", func(t *testing.T) {
		t.Parallel()
		dir := t.TempDir()
		writeFile(t, filepath.Join(dir, "site/index.html"), "the index")
		writeFile(t, filepath.Join(dir, "site/bare/file"), "")
		f := recipes()[0].start(t, nodes, "limit=api", "limit=own", "location / {", fmt.Sprintf(`
			location /denied { auth_request /_rlnode; deny all; }
			location /locked { auth_request /_rlnode; auth_basic site; auth_basic_user_file %s/site/bare/file; }
			location /site   { auth_request /_rlnode; root %[1]s; }
			location /broken { auth_request /_rlnode; try_files /none =500; }
			location /       { client_max_body_size 10m;`, dir))
		f.want(200, "app got 2097152 bytes", "/upload", strings.Repeat("x", 2<<20))
		f.want(403, "403 Forbidden", "/denied", "")
		f.want(401, "401 Authorization Required", "/locked", "")
		f.want(403, "403 Forbidden", "/site/bare/", "")
		f.want(404, "404 Not Found", "/site/none", "")
		f.want(500, "500 Internal Server Error", "/broken", "")
		f.want(200, "the index", "/site/", "") // nginx asks again after it has found the index.
		if left := remaining(t, clients[0], "own", "127.0.0.1"); left != 95 {
			t.Errorf("five requests have left %d of 100", left)
		}
	})
}

func TestProxyRecipesNeedNoToken(t *testing.T) {
	t.Parallel()
	_, nodes := startCluster(t, 1, localcluster.Config{Args: []string{"--limits", tempFile(t, "limits.yaml", "limits: {api: {fixed_window: 9/24h}}")}})
	for _, r := range recipes() {
		t.Run(r.program, func(t *testing.T) {
			t.Parallel()
			r.start(t, slices.Repeat(nodes, 3)).want(200, "app got", "/", "", "Host", "site.example")
		})
	}
}

func TestProxyRecipesVerifyTheNodesOverTLS(t *testing.T) {
	t.Parallel()
	ours, theirs := t.TempDir(), t.TempDir()
	for _, dir := range []string{ours, theirs} {
		output(t, rlnode("keygen", "--dir", dir))
	}
	n := add(t, newFleet(t, localcluster.Config{Args: []string{
		"--limits", tempFile(t, "limits.yaml", "limits: {api: {fixed_window: 9/24h}}"), "--token-file", tempFile(t, "token", proxyToken),
		"--tls-cert", filepath.Join(ours, "node.pem"), "--tls-key", filepath.Join(ours, "node-key.pem"),
	}}))
	must(t, n.Launch())
	output(t, rlnode("ready", "--wait", patience.String(), "--server", "https://"+n.HTTP, "--ca", filepath.Join(ours, "ca.pem")))
	for _, r := range recipes() {
		for name, dir := range map[string]string{"their authority": ours, "another": theirs} {
			t.Run(r.program+" with "+name, func(t *testing.T) {
				t.Parallel()
				edits := []string{"#tls ", "", "/etc/rlnode", dir}
				if r.program == "nginx" {
					edits = append(edits, "http://rlnode/", "https://rlnode/")
				} else if r.program == "caddy" && dir == theirs {
					edits = append(edits, "lb_try_duration 8s", "lb_try_duration 200ms")
				}
				f := r.start(t, []*localcluster.Node{n, n, n}, edits...)
				if dir == ours {
					f.want(200, "app got", "/", "")
				} else if status, _, text := f.do("/", ""); f.served.Load() != 0 || status != 503 && status != 502 {
					t.Errorf("got %d %q", status, text)
				}
			})
		}
	}
}

func TestProxyRecipesFailClosed(t *testing.T) {
	t.Parallel()
	f := newFleet(t, localcluster.Config{Args: []string{"--token-file", tempFile(t, "token", "another-token-0123456789abcdefghij")}})
	lone := grow(t, f, 1)[0]
	down := add(t, f)
	for _, r := range recipes() {
		for name, n := range map[string]*localcluster.Node{"a wrong token": lone, "no node": down} {
			t.Run(r.program+" with "+name, func(t *testing.T) {
				t.Parallel()
				var edits []string
				if r.program == "caddy" {
					edits = []string{"lb_try_duration 8s", "lb_try_duration 200ms"}
				}
				f := r.start(t, []*localcluster.Node{n, n, n}, edits...)
				// Caddy relays the node's own answer.
				if status, _, text := f.do("/", ""); f.served.Load() != 0 || status != 503 && (r.program != "caddy" || status != 401 && status != 502) {
					t.Errorf("got %d %q", status, text)
				}
			})
		}
	}
}

// All the proxies share one cluster and its faults, since those take the time.
func TestProxyRecipesLoseNoRequestToOneNodesFaults(t *testing.T) {
	t.Parallel()
	const budget, callers, keys = 1_000_000, 3, 24
	nodes, clients := startGuarded(t, fmt.Sprintf("limits: {api: {fixed_window: %d/24h}}", budget))
	var stage atomic.Value
	var stopped atomic.Bool
	var running sync.WaitGroup
	stage.Store("the start")
	stop := func() {
		stopped.Store(true)
		running.Wait()
	}
	var fronts []*front
	for _, r := range recipes() {
		fronts = append(fronts, r.start(t, nodes, "limit=api", "limit=api&key_header=X-Tenant"))
	}
	defer stop()
	for i, f := range fronts {
		name := recipes()[i].program
		for caller := range callers {
			running.Go(func() {
				for n := caller; !stopped.Load(); n++ {
					if status, _, text := f.do("/", "a=1"[:n%2*3], "X-Tenant", fmt.Sprint(name, n%keys)); status != 200 {
						t.Errorf("%s during %s: %d %.200q", name, stage.Load(), status, text)
						return
					}
					time.Sleep(20 * time.Millisecond)
				}
			})
		}
	}
	// flow waits until each proxy has served enough to have met every node and owner.
	flow := func() {
		for _, f := range fronts {
			before := f.served.Load()
			eventually(t, "requests to be served", func() error {
				if n := f.served.Load() - before; n < keys && !t.Failed() {
					return fmt.Errorf("only %d were", n)
				}
				return nil
			})
		}
	}

	stage.Store("a rolling restart")
	for _, n := range nodes {
		must(t, localcluster.Stop(patient(t), n))
		must(t, localcluster.Start(patient(t), n))
		settle(t, clients...)
	}
	flow()

	stage.Store("a freeze")
	must(t, localcluster.Freeze(nodes[0]))
	settle(t, clients[1:]...)
	flow()
	stage.Store("a thaw")
	must(t, localcluster.Thaw(nodes[0]))
	settle(t, clients...)

	stage.Store("a node's wait for its cluster")
	must(t, localcluster.Stop(patient(t), nodes[1]))
	nodes[1].Args = []string{"--cluster", "another"}
	must(t, nodes[1].Launch())
	wantWaiting(t, clients[1], "first start")
	time.Sleep(time.Second) // The health checks find it alive.
	flow()

	stop()
	for i, f := range fronts {
		name, spent := recipes()[i].program, int64(0)
		for key := range keys {
			spent += budget - remaining(t, clients[2], "api", fmt.Sprint(name, key))
		}
		if spent != f.served.Load() {
			t.Errorf("%s served %d requests, and %d were charged", name, f.served.Load(), spent)
		}
	}
}

func TestAGoClientKeepsItsStreamBehindNginx(t *testing.T) {
	t.Parallel()
	// This node advertises no address, so the client cannot go round the proxy.
	faces, err := server.Listen(server.Config{GRPC: "127.0.0.1:0", Tokens: []string{proxyToken}, Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	faces.Serve(nodetest.Cluster(t, 1, node.Config{Limits: []byte("limits: {api: {fixed_window: 1/24h}}")})[0])
	t.Cleanup(func() { must(t, faces.Shutdown(patient(t))) })
	behind := &localcluster.Node{GRPC: faces.GRPCAddr()}
	f := recipe{"nginx", "nginx/rlnode-grpc.conf", nginxCommand}.start(t, []*localcluster.Node{behind, behind, behind})

	c, err := client.Dial(patient(t), client.Config{Addrs: []string{f.addr}, Token: proxyToken, FailoverWait: patience})
	must(t, err)
	defer c.Close()
	for i := range 3000 {
		d, err := c.Check(patient(t), bucket.Request{Limit: "api", Key: fmt.Sprintf("%01000d", i/2)})
		if must(t, err); d.Allowed != (i%2 == 0) {
			t.Fatalf("check %d: %+v", i, d)
		}
	}
	if strings.Contains(f.log(), "[error]") { // The client would have dialled again without a word.
		t.Error("nginx cut the stream")
	}
}
