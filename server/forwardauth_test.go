package server_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/rlnode/rlnode/server"
)

func TestForwardAuth(t *testing.T) {
	t.Parallel()
	s := start(t, server.Config{})
	auth := func(query, from string, headers ...string) reply {
		return s.get("/v1/auth?"+query, append(headers, "X-Forwarded-For", from)...)
	}
	if h := auth("limit=one", "2001:db8::1").want(200).header; h.Get("X-RateLimit-Remaining") != "0" || h.Get("RateLimit-Policy") == "" {
		t.Errorf("headers of an admission: %v", h)
	}
	auth("limit=one", "2001:db8::2").want(429, `"violated-policies":["one"]`)
	auth("limit=one", "192.0.2.9, 2001:db8::2").want(429)
	auth("limit=one&trusted=10.0.0.0/8", "2001:db8::2, 10.1.1.1").want(429)
	auth("limit=one", "2001:db8:0:1::1").want(200)
	if h := auth("limit=one&status=403", "2001:db8::1").want(403).header; h.Get("Retry-After") == "" {
		t.Errorf("headers of a refusal: %v", h)
	}

	// A client on the proxy's own host is still a client, whatever it wrote on the left.
	auth("limit=one", "192.0.2.50, 127.0.0.1").want(200)
	auth("limit=one", "192.0.2.51, 127.0.0.1").want(429)
	auth("limit=one&trusted=127.0.0.0/8", "192.0.2.51, 127.0.0.1").want(200)

	long := strings.Repeat("k", 3000)
	auth("limit=one&key_header=K", "192.0.2.1", "K", long+"a").want(200)
	auth("limit=one&key_header=K", "192.0.2.1", "K", long+"a").want(429)
	auth("limit=one&key_header=K", "192.0.2.1", "K", long+"b").want(200)

	auth("limit=api&limit=split&key=k&cost=2", "192.0.2.1").want(200)
	auth("limit=api&key_header=x-api-key", "192.0.2.2", "X-Api-Key", "k").want(200)
	s.wantRemaining("api", "k", 0)
	s.wantRemaining("split", "k", 8)
	auth("limit=api&key_header=X-Api-Key", "192.0.2.2").want(200)
	s.wantRemaining("api", "", 2)
	if h := auth("limit=api&key=p&tier_header=X-Plan", "192.0.2.2", "X-Plan", "paid").header; h.Get("X-RateLimit-Limit") != "10" {
		t.Errorf("headers of a paid tier: %v", h)
	}

	for query, want := range map[string]string{
		"":                             "limit: ",
		"limit=nope":                   "limit: ",
		"limit=api&status=200":         "status: ",
		"limit=api&cost=-1":            "cost: ",
		"limit=api&kye=k":              "unknown field",
		"limit=api&trusted=everyone":   "trusted: ",
		"limit=api&key=k&key_header=K": "key_header: ",
		"limit=api&key_header=Twice":   "given twice",
	} {
		auth(query, "192.0.2.3", "Twice", "a", "Twice", "b").want(400, want)
	}
	s.wantRemaining("api", "192.0.2.3", 3)
}

func freeAddr(t *testing.T) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	return l.Addr().String()
}

// startProgram runs cmd until the test ends, and shows its output if that fails.
func startProgram(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "output"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("output of %s:\n%s", cmd.Path, readFile(t, log.Name()))
		}
	})
}

// proxy says how to run one recipe.
type proxy struct {
	program, recipe string
	noNode          int // the status while no node is up
	command         func(t *testing.T, program, dir, recipe string) *exec.Cmd
}

func TestNginxRecipe(t *testing.T) {
	testProxy(t, proxy{"nginx", "../deploy/nginx/rlnode.conf", 503, func(t *testing.T, program, dir, recipe string) *exec.Cmd {
		conf := "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}\nhttp { access_log off;\n"
		for _, kind := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
			conf += fmt.Sprintf("%s_temp_path %[1]s;\n", kind)
		}
		conf += strings.ReplaceAll(recipe, "Bearer TOKEN", "Bearer new") + "}\n"
		return exec.Command(program, "-p", dir, "-c", writeFile(t, filepath.Join(dir, "nginx.conf"), conf))
	}})
}

func TestCaddyRecipe(t *testing.T) {
	testProxy(t, proxy{"caddy", "../deploy/caddy/Caddyfile", 502, func(t *testing.T, program, dir, recipe string) *exec.Cmd {
		cmd := exec.Command(program, "run", "--config", writeFile(t, filepath.Join(dir, "Caddyfile"), "{\n\tadmin off\n}\n"+recipe))
		cmd.Env = []string{"HOME=" + dir, "RLNODE_TOKEN=new"}
		return cmd
	}})
}

// start puts the proxy in front of an application, and returns a client of it and the application's count of requests.
func (p proxy) start(t *testing.T, s *site) (*site, *atomic.Int64) {
	program, served := needProgram(t, p.program), new(atomic.Int64)
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		served.Add(1)
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "app got [%s] [%s]", body, r.Header.Get("Authorization"))
	}))
	t.Cleanup(app.Close)

	addr := freeAddr(t)
	recipe := strings.NewReplacer("127.0.0.1:7421", s.HTTPAddr(), "127.0.0.1:8080", addr, "127.0.0.1:8000", app.Listener.Addr().String()).
		Replace(readFile(t, p.recipe))
	startProgram(t, p.command(t, program, t.TempDir(), recipe))
	eventually(t, p.program+" to listen", func() bool {
		c, err := net.Dial("tcp", addr)
		return err == nil && c.Close() == nil
	})
	return &site{t: t, base: "http://" + addr, client: s.client}, served
}

func testProxy(t *testing.T, p proxy) {
	t.Parallel()
	for name, cfg := range map[string]server.Config{"open": {}, "tokens": withTokens()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t, cfg)
			front, served := p.start(t, s)

			// What the proxy's client sends neither upsets the node nor chooses the bucket.
			front.post("/form", "a=1", bearer("user")...).want(200, "app got [a=1] [Bearer user]")
			front.get("/img", "Sec-Fetch-Site", "cross-site", "Origin", "https://page.example").want(200, "app got")
			front.get("/?key=mine&limit=plenty", "X-Forwarded-For", "192.0.2.1").want(200, "app got")
			s.wantRemaining("api", "127.0.0.1", 0)

			for _, r := range []reply{front.get("/index.html"), front.post("/form", "a=2")} {
				h := r.want(429, "quota-exceeded").header
				if retry, _ := strconv.Atoi(h.Get("Retry-After")); retry < 28_000 || retry > 28_800 ||
					h.Get("X-RateLimit-Remaining") != "0" || h.Get("Content-Type") != "application/problem+json" {
					t.Errorf("headers of a refusal: %v", h)
				}
			}

			s.node.Close()
			front.get("/").want(503)
			s.shutdown()
			front.get("/").want(p.noNode)
			if served.Load() != 3 {
				t.Errorf("the application served %d requests, want 3", served.Load())
			}
		})
	}
}
