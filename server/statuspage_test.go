package server_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/nodetest"
	"github.com/rlnode/rlnode/server"
)

var (
	screenshot      = flag.String("screenshot", "", "save a picture of the status page under load to this file; takes a minute")
	phoneScreenshot = flag.String("phone-screenshot", "", "save a picture of the status page on a phone to this file")
)

func TestStatusPageShowsAllowances(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	s, _ := startLocalFirst(t)
	b.open(s.base + "/")
	b.awaitText("#limits", "allowance: each node admits up to 10 of a key")
	b.awaitText("#limits", "allowance of tiny: none, so calls take the default path: a capacity of 5 is too small")
}

func TestStatusPage(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	const markup = `<img src=x onerror="window.ran=1"><b id="made">'"&amp;` + "\n</td>"
	file := writeFile(t, filepath.Join(t.TempDir(), "limits.yaml"), testLimits)
	nodes := nodetest.Cluster(t, 3, node.Config{LimitsFile: file, Logger: quiet()})
	s := serve(t, withTokens(), nodes[0])
	spend := func() {
		for _, req := range []bucket.Request{{Limit: "api", Key: markup}, {Limit: "api", Key: markup}, {Limit: markup, Rule: bucket.FixedWindow(1, time.Hour)}} {
			if _, err := nodes[1].Check(t.Context(), req); err != nil {
				t.Fatal(err)
			}
		}
	}
	spend()
	spend()
	if policy := s.get("/").header.Get("Content-Security-Policy"); !strings.Contains(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
		t.Errorf("policy %q", policy)
	}

	b.open(s.base + "/")
	b.awaitText("#health", "locked")
	b.submit("#token", "wrong")
	b.awaitText("#login-note", "does not know")
	b.submit("#token", "new")
	b.awaitText("#health", "healthy")
	for _, n := range nodes {
		b.awaitText("#members", n.Addr())
	}
	b.await(`document.querySelectorAll("#ring circle").length === 3`)
	b.awaitText("#limits", markup)
	b.awaitText("#top", markup)

	b.eval(`document.querySelector("#top button").click()`)
	b.awaitText("#lookup-result", "over limit0 of 3 left for "+markup)
	b.submit("#lookup-key", "fresh")
	b.awaitText("#lookup-result", "would be allowed3 of 3")
	s.wantRemaining("api", "fresh", 3)
	b.submit("#lookup-limit", "nope")
	b.awaitText("#lookup-result", "limit: ")

	spend()
	b.await(`document.querySelector(".limit.chosen .line.refused").getAttribute("d")`)

	writeFile(t, file, testLimits+"  more: {token_bucket: 1/s}\n  bad: {<b>: 1}\n")
	b.awaitText("#alerts", "The limits file is broken")
	b.awaitText("#health", "needs attention")

	if b.eval(`window.ran || document.querySelectorAll("#made, main img").length`) != 0.0 {
		t.Error("a key became markup")
	}
	if len(b.errors) > 0 {
		t.Errorf("the browser reported %v", b.errors)
	}
	s.shutdown()
	b.awaitText("#health", "no answer")
}

func TestAMountedPageShowsTroubleOnAPhone(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	long := `<b id="made">` + strings.Repeat("w", 100)
	var network nodetest.Network
	nodes := network.Cluster(t, 3, node.Config{Limits: []byte("limits:\n  plan: {fixed_window: 100/720h}\n  " + strings.Repeat("l", 100) + ": {fixed_window: 1/h}\n")})
	for key, cost := range map[string]int64{"idle": 79, "close": 85, long: 140} {
		if _, err := nodes[1].Charge(t.Context(), bucket.Request{Limit: "plan", Key: key, Cost: cost}); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := nodes[1].Pause(t.Context(), bucket.Request{Limit: long, Key: "mallory", Rule: bucket.FixedWindow(1, time.Hour)}, 48*time.Hour); err != nil {
		t.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/admin/rlnode/", http.StripPrefix("/admin/rlnode", server.StatusPage(nodes[0], everyone)))
	mux.Handle("/slash/", http.StripPrefix("/slash/", server.StatusPage(nodes[0], everyone)))
	program := httptest.NewServer(mux)
	defer program.Close()

	b.resize(360, 740)
	b.open(program.URL + "/admin/rlnode/")
	b.awaitText("#total-up", "3 of 3")
	b.awaitText("#near", long+"plan140 of 100closeplan85 of 100")
	b.await(`document.querySelectorAll("#near tr").length === 2`)
	b.awaitText("#bans", "mallory"+long+"2 d")
	b.eval(`document.querySelector("#near button").click()`)
	b.awaitText("#lookup-result", "140 used")

	network.Kill(nodes[2])
	eventually(t, "the roster to settle", func() bool { return len(nodes[0].Stats().Failed) == 1 })
	b.open(program.URL + "/slash/")
	b.awaitText("#total-up", "2 of 3")
	b.awaitText("#total-doubt", "none")
	b.awaitText("#health", "needs attention")
	b.awaitText("#alerts", "Failed: n3.")
	b.awaitText("#bans", "mallory")
	b.await(`innerWidth === 360 && document.documentElement.scrollWidth === 360`)
	if wide := b.eval(`[...document.querySelectorAll(".card")].filter((e) => e.scrollWidth > e.clientWidth).map((e) => e.textContent).join()`); wide != "" {
		t.Errorf("too wide for a phone: %s", wide)
	}
	if b.eval(`document.querySelectorAll("#made").length`) != 0.0 || len(b.errors) > 0 {
		t.Errorf("a name became markup, or the browser reported %v", b.errors)
	}
	if *phoneScreenshot != "" {
		b.screenshot(*phoneScreenshot, 360, 1900)
	}
}

func everyone(*http.Request) bool { return true }

func TestAMountedPageChangesNothing(t *testing.T) {
	page := server.StatusPage(nodetest.Cluster(t, 1, node.Config{Limits: []byte(testLimits)})[0], everyone)
	for op := range ops.All {
		method, paths := op.HTTP()
		for _, path := range paths {
			w := httptest.NewRecorder()
			page.ServeHTTP(w, httptest.NewRequest(method, path, strings.NewReader(`{"limit":"api"}`)))
			reads := op == ops.StatusPage || op == ops.Peek || op.Needs() == ops.CanRead && strings.HasPrefix(op.GRPC()[0], "/rlnode.v1.")
			if (w.Code != http.StatusNotFound) != reads {
				t.Errorf("%s: status %d", path, w.Code)
			}
		}
	}
}

func TestABrowserOnAnotherPageSpendsNothing(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	s := start(t, server.Config{})
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<p>another page") }))
	defer other.Close()
	tryAll := func(base string) {
		b.eval(fmt.Sprintf(`Promise.allSettled([
			fetch("%[1]s/v1/check", {method: "POST", mode: "no-cors", body: '{"limit":"api","key":"k"}'}),
			fetch("%[1]s/v1/auth?limit=api&key=k", {headers: {"X-Forwarded-For": "192.0.2.1"}}),
			Object.assign(new Image(), {src: "%[1]s/v1/auth?limit=api&key=k"}).decode(),
		])`, base))
	}
	b.open(other.URL + "/")
	tryAll(s.base)
	b.open(strings.Replace(s.base, "127.0.0.1", "rebound.test", 1) + "/healthz")
	tryAll("")
	s.wantRemaining("api", "k", 3)

	// From the node's own origin the two fetches do spend, so they were well formed.
	b.open(s.base + "/healthz")
	tryAll("")
	s.wantRemaining("api", "k", 1)
}

// TestScreenshot makes docs/status.png: go test ./server -run Screenshot -screenshot ../docs/status.png
func TestScreenshot(t *testing.T) {
	if *screenshot == "" {
		t.Skip("needs -screenshot FILE")
	}
	nodes := nodetest.Cluster(t, 3, node.Config{Logger: quiet(), Limits: []byte(`
limits:
  api:
    token_bucket: 60/s
    burst: 120
    tiers: {free: {token_bucket: 1000/h}, paid: {token_bucket: 10000/h}}
  db-jobs: {concurrency: 5, hold: 30s}
  login:   {sliding_window: 5/15s}
  search:  {token_bucket: 10/s, shadow: true}
  stripe:  {token_bucket: 100/s, budget: 30%, burst: 60, classes: {interactive: 70%, bulk: 30%}}
`)})
	b := startBrowser(t)
	b.open(serve(t, server.Config{}, nodes[0]).base + "/")

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	var calls sync.WaitGroup
	defer calls.Wait()
	defer cancel()
	if _, err := nodes[0].Pause(ctx, bucket.Request{Limit: "login", Key: "mallory"}, time.Hour); err != nil {
		t.Fatal(err)
	}
	calls.Go(func() { playTraffic(ctx, nodes, &calls) })
	b.resize(1360, 1220)
	time.Sleep(62 * time.Second)
	b.eval(`document.querySelector("#top button").click()`)
	b.awaitText("#lookup-result", "left for")
	b.screenshot(*screenshot, 1360, 1220)
}

// playTraffic sends waves of skewed demand through all the nodes.
func playTraffic(ctx context.Context, nodes []*node.Node, calls *sync.WaitGroup) {
	const step = 20 * time.Millisecond
	random := rand.New(rand.NewPCG(1, 2))
	tenants := []string{"acme", "globex", "initech", "umbrella", "hooli", "stark", "wayne", "wonka", "tyrell", "soylent"}
	skewed := rand.NewZipf(random, 1.3, 1, uint64(len(tenants)-1))
	began, tick := time.Now(), time.Tick(step)
	for ctx.Err() == nil {
		<-tick
		// send starts the calls of one step, at a rate a second that swings round mean.
		send := func(mean, swing, seconds float64, wait bool, req func() bucket.Request) {
			rate := mean + swing*math.Sin(2*math.Pi*time.Since(began).Seconds()/seconds)
			for range int(rate*step.Seconds() + random.Float64()) {
				n, r := nodes[random.IntN(len(nodes))], req()
				calls.Go(func() {
					if !wait {
						_, _ = n.Check(ctx, r)
					} else if d, _ := n.Wait(ctx, r); d.Permit != "" {
						time.Sleep(400 * time.Millisecond)
						_ = n.Release(ctx, d.Permit, r)
					}
				})
			}
		}
		send(380, 200, 37, false, func() bucket.Request { return bucket.Request{Limit: "api", Key: tenants[skewed.Uint64()]} })
		send(25, 20, 51, false, func() bucket.Request { return bucket.Request{Limit: "login", Key: fmt.Sprint("user", random.IntN(70))} })
		send(70, 30, 23, false, func() bucket.Request { return bucket.Request{Limit: "search", Key: tenants[skewed.Uint64()]} })
		send(30, 24, 44, true, func() bucket.Request { return bucket.Request{Limit: "stripe", Class: "bulk"} })
		send(10, 7, 27, true, func() bucket.Request { return bucket.Request{Limit: "db-jobs"} })
	}
}
