package middleware_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/middleware"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/nodetest"
)

func TestStackedGuardsDescribeTheLimitWithLeastLeft(t *testing.T) {
	for _, order := range []string{"tight loose", "loose tight", "tight open trial", "trial loose tight jobs"} {
		n := startNode(t, `limits: {tight: {fixed_window: 2/h}, loose: {fixed_window: 100/h}, open: unlimited,
  trial: {fixed_window: 1/h, shadow: true}, jobs: {concurrency: 9}}`)
		var seen []string
		var h http.Handler = http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			a := middleware.FromContext(r.Context())
			req, _ := a.Request("tight")
			seen = append(seen, fmt.Sprint(a.Decision.Limit, " ", req.Key, " ", a.Decision.Remaining))
		})
		names := strings.Fields(order)
		for i := range names {
			h = newGuard(t, n, middleware.Inbound{Limits: limits{{Name: names[len(names)-1-i], Key: middleware.ByHeader("T")}}}).Handler(h)
		}
		var told []string
		for range 3 {
			w := serve(h, "T=acme")
			told = append(told, fmt.Sprint(w.Code, w.Header().Values("X-RateLimit-Limit"), w.Header().Values("X-RateLimit-Remaining")))
		}
		if got := fmt.Sprint(told, seen); got != "[200 [2] [1] 200 [2] [0] 429 [2] [0]] [tight acme 1 tight acme 0]" {
			t.Errorf("%s: %s", order, got)
		}
	}
}

func TestAGuardBehindAnothersRefuseDecidesAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, "limits: {plan: {fixed_window: 1/h}, overflow: {fixed_window: 2/h}, jobs: {concurrency: 1, hold: 10s}}")
		overflow := newGuard(t, n, middleware.Inbound{Limits: limits{{Name: "overflow"}, {Name: "jobs"}}}).Handler(http.HandlerFunc(ok))
		h := newGuard(t, n, middleware.Inbound{
			Limits: limits{{Name: "plan"}},
			Refuse: func(w http.ResponseWriter, r *http.Request, _ bucket.Decision, _ error) { overflow.ServeHTTP(w, r) },
		}).Handler(http.HandlerFunc(ok))
		for i, want := range []int{200, 200, 200, 429} {
			if got := serve(h, "").Code; got != want {
				t.Errorf("request %d: got %d, want %d", i, got, want)
			}
		}
	})
}

func TestAHandlerFindsTheGuardsKey(t *testing.T) {
	n := startNode(t, "limits: {address: {fixed_window: 1/h}, other: unlimited}")
	if _, ok := middleware.FromContext(t.Context()).Request("address"); ok {
		t.Error("a request with no guard")
	}
	refund := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		key := middleware.ByClientAddr(call{HTTP: r})
		if req, _ := middleware.FromContext(r.Context()).Request("address"); key != "2001:db8::/48" || req.Key != key {
			t.Errorf("the handler has %q and the guard %q", key, req.Key)
		}
		if r.URL.Path == "/free" {
			_, _ = n.Refund(r.Context(), bucket.Request{Limit: "address", Key: key, Cost: 1})
		}
	})
	h := newGuard(t, n, middleware.Inbound{
		Limits: limits{{Name: "address", Key: middleware.ByClientAddr}}, TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}, IPv6Prefix: 48,
	}).Handler(newGuard(t, n, middleware.Inbound{Limits: limits{{Name: "other"}}}).Handler(refund))
	const from = " from=10.0.0.1:1 X-Forwarded-For=2001:db8:0:"
	wantStatuses(t, h, "200 path=/free"+from+"1::1", "200"+from+"2::1", "429"+from+"3::1")
}

func TestAnInnerGuardWithItsOwnPrefixKeepsTheOuterOnesProxies(t *testing.T) {
	n := startNode(t, "limits: {address: {fixed_window: 1/h}, other: unlimited}")
	inner := newGuard(t, n, middleware.Inbound{Limits: limits{{Name: "address", Key: middleware.ByClientAddr}}, IPv6Prefix: 48})
	outer := newGuard(t, n, middleware.Inbound{Limits: limits{{Name: "other"}}, TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}})
	const from = " from=10.0.0.1:1 X-Forwarded-For=2001:db8:"
	wantStatuses(t, outer.Handler(inner.Handler(http.HandlerFunc(ok))), "200"+from+"1:100::1", "200"+from+"2:100::1", "429"+from+"1:200::1")
}

func TestAUnixSocketCountsAsLoopback(t *testing.T) {
	for trusted, want := range map[string]string{"127.0.0.0/8": "[200 200 429]", "::1/128": "[200 200 429]", "10.0.0.0/8": "[200 429 429]"} {
		dir, err := os.MkdirTemp("", "") // A test's own folder can be too long for a socket's name.
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { os.RemoveAll(dir) })
		lis, err := net.Listen("unix", filepath.Join(dir, "s"))
		if err != nil {
			t.Fatal(err)
		}
		server := &httptest.Server{Listener: lis, Config: &http.Server{Handler: newGuard(t, startNode(t, "limits: {api: {fixed_window: 1/h}}"), middleware.Inbound{
			Limits: limits{{Name: "api", Key: middleware.ByClientAddr}}, TrustedProxies: []netip.Prefix{netip.MustParsePrefix(trusted)},
		}).Handler(http.HandlerFunc(ok))}}
		server.Start()
		t.Cleanup(server.Close)
		socket := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", lis.Addr().String())
		}}
		var got []int
		for _, client := range []string{"192.0.2.1", "192.0.2.2", "192.0.2.1"} {
			status, _ := send(t.Context(), roundTripper(func(r *http.Request) (*http.Response, error) {
				r.Header.Set("X-Forwarded-For", client)
				return socket.RoundTrip(r)
			}), http.MethodGet, providerURL, nil)
			got = append(got, status)
		}
		if fmt.Sprint(got) != want {
			t.Errorf("trusting %s: %v, want %s", trusted, got, want)
		}
	}
}

// The guard cannot see a router behind other middleware until it has run. examples/routers has chi's case.
func TestRoutesAreLearnedFromARouterBehindTheGuard(t *testing.T) {
	mux := http.NewServeMux()
	for _, pattern := range []string{"GET /users/{name}", "/users/{name}/keys", "/files/{path...}", "/static/", "/about"} {
		mux.HandleFunc(pattern, ok)
	}
	guarded := newGuard(t, startNode(t, "limits: {api: {fixed_window: 2/h}}"), middleware.Inbound{
		Limits: limits{{Name: "api", Key: middleware.Join(middleware.ByHeader("T"), middleware.ByRoute)}},
	}).Handler(http.HandlerFunc(mux.ServeHTTP))
	wantStatuses(t, guarded,
		"200 path=/users/ann", "200 path=/users/bob", "429 path=/users/cy", "429 path=/users/7", "200 path=/users/cy T=other",
		"200 path=/users/7/keys", "200 path=/users/ann/keys", "429 path=/users/bob/keys",
		"200 path=/files/a", "200 path=/files/b/c", "429 path=/files/d/e/f",
		"200 path=/static/a", "200 path=/static/b/c", "429 path=/static/d")

	r := httptest.NewRequest(http.MethodGet, "/about", nil)
	if guarded.ServeHTTP(httptest.NewRecorder(), r); r.Pattern != "/about" {
		t.Errorf("middleware in front sees the pattern %q", r.Pattern)
	}
}

func TestHeadersGiveTheTimeToTheNextUnit(t *testing.T) {
	for _, c := range []struct {
		rule  string
		calls int
		every time.Duration
		want  string
	}{
		{"token_bucket: 60/m, burst: 120", 120, 0, `"api";r=0;t=1`},
		{"token_bucket: 6/m", 2, 3 * sec, `"api";r=4;t=7`},
		{"sliding_window: 3/m", 3, 20 * sec, `"api";r=0;t=20`},
		{"fixed_window: 3/m", 3, 20 * sec, `"api";r=0;t=20`},
		{"concurrency: 5", 1, 0, `"api";r=4`},
	} {
		synctest.Test(t, func(t *testing.T) {
			h := newGuard(t, startNode(t, "limits: {api: {"+c.rule+"}}"), middleware.Inbound{Limits: limits{{Name: "api"}}}).Handler(http.HandlerFunc(ok))
			var got string
			for range c.calls {
				got = serve(h, "").Header().Get("RateLimit")
				time.Sleep(c.every)
			}
			if got != c.want {
				t.Errorf("%s: %s, want %s", c.rule, got, c.want)
			}
		})
	}
}

func TestARefusalForPermitsAsksForASecond(t *testing.T) {
	n := startNode(t, "limits: {api: {concurrency: 1}}")
	_, _ = n.Check(t.Context(), bucket.Request{Limit: "api"})
	if w := serve(newGuard(t, n, middleware.Inbound{Limits: limits{{Name: "api"}}}).Handler(nil), ""); w.Header().Get("Retry-After") != "1" {
		t.Errorf("got %d %v", w.Code, w.Header())
	}
}

func TestAnEstimatedAnswerIsMarked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := nodetest.Memory(t, 3, node.Config{Limits: []byte("limits: {api: {token_bucket: 1000/m, local_first: true}}"), Logger: quiet()})[0]
		marked := 0
		h := newGuard(t, n, middleware.Inbound{Limits: limits{{Name: "api", Key: middleware.ByPath}}}).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			mark := strings.HasSuffix(w.Header().Get("RateLimit"), ";rlnode-estimated")
			if d := middleware.FromContext(r.Context()).Decision; mark != d.Estimated {
				t.Errorf("%+v has the headers %v", d, w.Header())
			} else if mark {
				marked++
			}
		}))
		for i := range 20 {
			serve(h, fmt.Sprint("path=/", i))
			time.Sleep(100 * time.Millisecond)
		}
		if marked == 0 || marked == 20 {
			t.Errorf("%d of 20 were marked, want all but the first few", marked)
		}
	})
}
