package middleware_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/middleware"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/nodetest"
)

type (
	limits = []middleware.Limit
	call   = middleware.Call
)

func quiet() *slog.Logger { return slog.New(slog.DiscardHandler) }

func startNode(t testing.TB, limitsFile string) *node.Node {
	t.Helper()
	cfg := node.Config{Logger: quiet()}
	if limitsFile != "" {
		cfg.Limits = []byte(limitsFile)
	}
	return nodetest.Memory(t, 1, cfg)[0]
}

func newGuard(t testing.TB, l bucket.Limiter, cfg middleware.Inbound) *middleware.Guard {
	t.Helper()
	g, err := middleware.NewGuard(l, cfg)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func ok(http.ResponseWriter, *http.Request) {}

// serve sends a request described by "name=value" words: from, path, or a header.
func serve(h http.Handler, words string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	for word := range strings.FieldsSeq(words) {
		switch name, value, _ := strings.Cut(word, "="); name {
		case "from":
			r.RemoteAddr = value
		case "path":
			r.URL.Path = value
		case "host":
			r.Host = value
		default:
			r.Header.Add(name, strings.ReplaceAll(value, "+", " "))
		}
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

// wantStatuses plays steps such as "429 X-Tenant=a".
func wantStatuses(t *testing.T, h http.Handler, steps ...string) {
	t.Helper()
	for i, step := range steps {
		if w := serve(h, step[3:]); strconv.Itoa(w.Code) != step[:3] {
			t.Errorf("step %d, %.60s: got %d %s", i, step, w.Code, w.Body)
		}
	}
}

func TestKeys(t *testing.T) {
	long, tenant := strings.Repeat("k", 5000), middleware.ByHeader("x-tenant")
	for name, c := range map[string]struct {
		key   func(call) string
		steps []string
	}{
		"one bucket": {nil, []string{"200 from=192.0.2.1:1", "429 from=192.0.2.2:1"}},
		"header":     {tenant, []string{"200 X-Tenant=a", "429 X-Tenant=a", "200 X-Tenant=b"}},
		"missing": {tenant, []string{
			"200 X-Tenant=anonymous:192.0.2.1", "200 from=192.0.2.1:1", "429 from=192.0.2.1:2 X-Tenant=", "200 from=192.0.2.2:1",
		}},
		"long": {tenant, []string{"200 X-Tenant=" + long + "a", "429 X-Tenant=" + long + "a", "200 X-Tenant=" + long + "b"}},
		"API key": {middleware.ByAPIKey("Authorization"), []string{
			"200 Authorization=Bearer+s1", "429 Authorization=bearer++s1+", "429 Authorization=s1", "200 Authorization=Bearer+s2", "200", "429",
			"429 Authorization=Bearer+s1+anything", "200 Authorization=Bearer+s1+else from=192.0.2.2:1",
		}},
		"address": {middleware.ByClientAddr, []string{
			"200 from=[2001:db8::1]:1", "429 from=[2001:db8::2]:1", "200 from=[2001:db8:0:1::1]:1",
			"200 from=192.0.2.1:1", "429 from=[::ffff:192.0.2.1]:1", "429 from=192.0.2.1:1 X-Forwarded-For=192.0.2.9",
			"200 from=10.0.0.1:1 X-Forwarded-For=192.0.2.9", "429 from=192.0.2.9:1",
		}},
		"NAT64": {middleware.ByClientAddr, []string{
			"200 from=[64:ff9b::192.0.2.1]:1", "200 from=[64:ff9b::192.0.2.2]:1", "429 from=192.0.2.2:1",
		}},
		"path":  {middleware.ByPath, []string{"200 path=/users/1", "200 path=/users/2", "429 path=/users//2"}},
		"route": {middleware.ByRoute, []string{"200 path=/users/1", "429 path=/users/2", "200 path=/"}},
		"host":  {middleware.ByHost, []string{"200 host=a.test", "429 host=A.test.:80", "200 host=b.test"}},
		"joined": {middleware.Join(tenant, middleware.ByHeader("X-User")), []string{
			"200 X-Tenant=a|b X-User=c", "200 X-Tenant=a X-User=b|c", "429 X-Tenant=a X-User=b|c", "200 X-Tenant=a", "429 X-Tenant=a",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			mux := http.NewServeMux()
			mux.HandleFunc("/", ok)
			mux.HandleFunc("GET /users/{id}", ok)
			wantStatuses(t, newGuard(t, startNode(t, ""), middleware.Inbound{
				Limits:         limits{{Name: "api", Rule: bucket.FixedWindow(1, time.Hour), Key: c.key}},
				TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
			}).Handler(mux), c.steps...)
		})
	}
}

func TestRouteWithoutAMuxToWrap(t *testing.T) {
	h := newGuard(t, startNode(t, ""), middleware.Inbound{
		Limits: limits{{Name: "api", Rule: bucket.FixedWindow(1, time.Hour), Key: middleware.ByRoute}},
	}).Handler(http.HandlerFunc(ok))
	wantStatuses(t, h, "200 path=/a", "429 path=//b/../a/", "200 path=/b", "200 path=/v1/a/7", "429 path=/v1/a/8f", "200 path=/v2/a/7")
	mux := http.NewServeMux()
	mux.Handle("/users/{id}", h)
	wantStatuses(t, mux, "200 path=/users/1", "429 path=/users/2")
}

func TestTiersCostsAndSeveralLimits(t *testing.T) {
	n := startNode(t, `limits:
  tenant: {fixed_window: 3/h, tiers: {paid: {fixed_window: 10/h}}}
  export: {fixed_window: 1/h}`)
	tenant := middleware.ByHeader("T")
	h := newGuard(t, n, middleware.Inbound{Limits: limits{
		{Name: "tenant", Key: tenant, Tier: middleware.ByHeader("Tier"), Cost: func(c call) int64 {
			cost, _ := strconv.ParseInt(c.Header("Cost"), 10, 64)
			return cost
		}},
		{Name: "export", Key: tenant, When: func(c call) bool { return c.HTTP.URL.Path == "/export" }},
	}}).Handler(http.HandlerFunc(ok))
	wantStatuses(t, h,
		"200 T=a path=/export", "429 T=a path=/export", "429 T=a path=/export", // these charge the tenant nothing
		"200 T=a Cost=2", "429 T=a Cost=-5",
		"429 T=b Cost=9223372036854775807", "429 T=b Cost=4 Tier="+strings.Repeat("x", 999),
		"200 T=c Tier=paid Cost=10", "429 T=c Tier=paid", "200 T=d path=/export")
	if body := serve(h, "T=d path=/export").Body.String(); !strings.Contains(body, `"violated-policies":["export"]`) {
		t.Errorf("the body does not name the limit: %s", body)
	}
}

func TestAShadowLimitShowsInNoHeader(t *testing.T) {
	n := startNode(t, "limits: {real: {token_bucket: 9/h}, trial: {token_bucket: 2/h, shadow: true}}")
	guard := func(limits ...middleware.Limit) http.Handler {
		return newGuard(t, n, middleware.Inbound{Limits: limits}).Handler(http.HandlerFunc(ok))
	}
	alone, both := guard(middleware.Limit{Name: "trial"}), guard(middleware.Limit{Name: "trial"}, middleware.Limit{Name: "real"})
	for i, step := range []struct {
		h         http.Handler
		remaining string
	}{{both, "8"}, {alone, ""}, {alone, ""}} {
		if w := serve(step.h, "/"); w.Code != http.StatusOK || w.Header().Get("X-RateLimit-Remaining") != step.remaining {
			t.Errorf("request %d: status %d with %v, want %q remaining", i, w.Code, w.Header(), step.remaining)
		}
	}
}

func TestWhoeverObeysRetryAfterIsAdmitted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newGuard(t, startNode(t, ""), middleware.Inbound{
			Limits: limits{{Name: "api", Rule: bucket.TokenBucket(1, 2*time.Second, 1)}},
		}).Handler(http.HandlerFunc(ok))
		if got := serve(h, "").Header(); got.Get("RateLimit") != `"api";r=0;t=2` || got.Get("X-RateLimit-Limit") != "1" {
			t.Errorf("headers: %v", got)
		}
		time.Sleep(500 * time.Millisecond)
		if w := serve(h, ""); w.Code != 429 || w.Header().Get("Retry-After") != "2" {
			t.Errorf("got %d %v", w.Code, w.Header())
		}
		time.Sleep(2 * time.Second)
		wantStatuses(t, h, "200")
	})
}

func TestWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, rule := startNode(t, ""), bucket.TokenBucket(1, time.Second, 1)
		waiting := func(timeout time.Duration) http.Handler {
			return newGuard(t, n, middleware.Inbound{Limits: limits{{Name: "api", Rule: rule}}, Wait: timeout}).Handler(http.HandlerFunc(ok))
		}
		start := time.Now()
		wantStatuses(t, waiting(2*time.Second), "200", "200", "200")
		wantStatuses(t, waiting(time.Second/2), "429")
		if took := time.Since(start); took < 2*time.Second || took > 2100*time.Millisecond {
			t.Errorf("took %v, want 2s", took)
		}
	})
}

func TestPermitIsHeldUntilTheHandlerReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, rule := startNode(t, ""), bucket.Concurrency(1, 3*time.Second)
		g := newGuard(t, n, middleware.Inbound{Limits: limits{{Name: "jobs", Rule: rule}}})
		quick := g.Handler(http.HandlerFunc(ok))

		ctx, hangUp := context.WithCancel(t.Context())
		go g.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			<-r.Context().Done()
			time.Sleep(time.Minute)
		})).ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
		time.Sleep(time.Minute)
		wantStatuses(t, quick, "429")
		hangUp()
		time.Sleep(59 * time.Second)
		wantStatuses(t, quick, "429")
		time.Sleep(2 * time.Second)
		wantStatuses(t, quick, "200", "200")

		func() {
			defer func() { _ = recover() }()
			serve(g.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })), "")
		}()
		wantStatuses(t, g.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			_, _ = n.Reset(t.Context(), bucket.Request{Limit: "jobs", Rule: rule})
			if <-r.Context().Done(); !errors.Is(context.Cause(r.Context()), bucket.ErrPermitLost) {
				t.Errorf("cause: %v", context.Cause(r.Context()))
			}
		})), "200")
	})
}

func TestErrorsAdmitNothing(t *testing.T) {
	n, log := startNode(t, "limits: {api: {fixed_window: 5/h}}"), new(bytes.Buffer)
	next := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the handler ran") })
	cfg := middleware.Inbound{Limits: limits{{Name: "misspelt"}}, Logger: slog.New(slog.NewTextHandler(log, nil))}
	wantStatuses(t, newGuard(t, n, cfg).Handler(next), "500")
	if !strings.Contains(log.String(), "misspelt") {
		t.Errorf("log: %s", log)
	}
	n.Close()
	cfg.Limits[0].Name = "api"
	wantStatuses(t, newGuard(t, n, cfg).Handler(next), "503")
	cfg.Refuse = func(w http.ResponseWriter, _ *http.Request, _ bucket.Decision, err error) {
		if errors.Is(err, bucket.ErrUnavailable) {
			w.WriteHeader(http.StatusTeapot)
		}
	}
	wantStatuses(t, newGuard(t, n, cfg).Handler(next), "418")
}

// confined is a limiter whose credential allows no limit.
type confined struct{ bucket.Limiter }

func (confined) Check(context.Context, ...bucket.Request) (bucket.Decision, error) {
	return bucket.Decision{}, bucket.ErrForbidden
}

func TestOnlyTheProgramsMistakesAreLogged(t *testing.T) {
	n, log := startNode(t, "limits: {login: {fixed_window: 5/h, hash_keys: true}}"), new(bytes.Buffer)
	cfg := middleware.Inbound{Limits: limits{{Name: "login", Key: middleware.ByHeader("User")}}, Logger: slog.New(slog.NewTextHandler(log, nil))}
	if wantStatuses(t, newGuard(t, n, cfg).Handler(http.HandlerFunc(ok)), "400 User=h:0123456789abcdef0123", "200 User=ann"); log.Len() > 0 {
		t.Errorf("a client's key was logged as a mistake: %s", log)
	}
	if wantStatuses(t, newGuard(t, confined{n}, cfg).Handler(http.HandlerFunc(ok)), "500 User=ann"); !strings.Contains(log.String(), "forbidden") {
		t.Errorf("log: %s", log)
	}
}

func TestNoSpellingOfANameEscapesItsKeyForm(t *testing.T) {
	n := startNode(t, "limits: {login: {fixed_window: 1/h, hash_keys: true, key_form: email}, trial: {fixed_window: 1/h, hash_keys: true, key_form: email, shadow: true}}")
	h := newGuard(t, n, middleware.Inbound{Limits: limits{{Name: "login", Key: middleware.ByHeader("User")}}}).Handler(http.HandlerFunc(ok))
	padded := func(spaces int) string { return " User=ann@example.com" + strings.Repeat("+", spaces) }
	wantStatuses(t, h, "200 User=ann@example.com", "429"+padded(900), "400"+padded(1100), "400 User=H:0123456789ABCDEF0123")

	h = newGuard(t, n, middleware.Inbound{Limits: limits{{Name: "trial", Key: middleware.ByHeader("User")}}}).Handler(http.HandlerFunc(ok))
	wantStatuses(t, h, "200"+padded(1100), "200 User=H:0123456789ABCDEF0123", "200 User=h:0123456789abcdef0123")
}

func TestNoSpellingOfAKeyReachesAnAnonymousBucket(t *testing.T) {
	for _, form := range []string{"email", "address"} {
		n := startNode(t, "limits: {login: {fixed_window: 1/h, key_form: "+form+"}}")
		h := newGuard(t, n, middleware.Inbound{Limits: limits{{Name: "login", Key: middleware.ByHeader("User")}}}).Handler(http.HandlerFunc(ok))
		for _, prefix := range []string{"Anonymous:", "+anonymous:", "ａnonymouſ："} {
			serve(h, "User="+prefix+"192.0.2.7")
		}
		wantStatuses(t, h, "200 from=192.0.2.7:1", "429 from=192.0.2.7:1", "429 User=++anonymous:192.0.2.7")
	}
}

func TestBadConfigNamesTheField(t *testing.T) {
	second := func(_ any, err error) error { return err }
	one := limits{{Name: "api"}}
	for field, err := range map[string]error{
		"Limits":       second(middleware.NewGuard(nil, middleware.Inbound{})),
		"Name":         second(middleware.NewGuard(nil, middleware.Inbound{Limits: limits{{}}})),
		"burst":        second(middleware.NewGuard(nil, middleware.Inbound{Limits: limits{{Name: "a", Rule: bucket.TokenBucket(1, 1, -1)}}})),
		"Wait":         second(middleware.NewGuard(nil, middleware.Inbound{Limits: one, Wait: -1})),
		"IPv6Prefix":   second(middleware.NewGuard(nil, middleware.Inbound{Limits: one, IPv6Prefix: 129})),
		"Expiry":       second(middleware.NewGuard(nil, middleware.Inbound{Limits: one, Expiry: middleware.Expiry{After: -1}})),
		"Used":         second(middleware.NewGuard(nil, middleware.Inbound{Limits: limits{{Name: "a", Used: middleware.Estimate}}})),
		"OutputTokens": second(middleware.NewTransport(nil, middleware.Outbound{Limits: one, InputTokens: "api", OutputTokens: "api"})),
		"Tokens":       second(middleware.NewTransport(nil, middleware.Outbound{Limits: one, Tokens: "other"})),
		"Retries":      second(middleware.NewTransport(nil, middleware.Outbound{Limits: one, Retries: -1})),
		"Memory":       second(middleware.NewTransport(nil, middleware.Outbound{Limits: one, Memory: 2 * time.Hour})),
		"Latency":      second(middleware.NewAdaptive(nil, middleware.Health{Name: "a"})),
		"ErrorRate":    second(middleware.NewAdaptive(nil, middleware.Health{Name: "a", ErrorRate: 5})),
		"Floor":        second(middleware.NewAdaptive(nil, middleware.Health{Name: "a", Latency: 1, Floor: 10})),
		"Interval":     second(middleware.NewAdaptive(nil, middleware.Health{Name: "a", Latency: 1, Interval: 5})),
	} {
		if got, ok := errors.AsType[*bucket.FieldError](err); !ok || got.Field != field {
			t.Errorf("%s: got %v", field, err)
		}
	}
}

// discard is a ResponseWriter that costs nothing.
type discard struct {
	http.ResponseWriter
	header http.Header
}

func (d discard) Header() http.Header { return d.header }

// BenchmarkGuard shows the middleware's own cost, as "handler" less "check".
func BenchmarkGuard(b *testing.B) {
	n := startNode(b, "limits: {api: {token_bucket: 1000000000/s}}")
	b.Run("check", func(b *testing.B) {
		ctx, reqs := b.Context(), []bucket.Request{{Limit: "api", Key: "acme"}}
		b.ReportAllocs()
		for b.Loop() {
			if d, err := n.Check(ctx, reqs...); !d.Allowed {
				b.Fatal(d, err)
			}
		}
	})
	b.Run("handler", func(b *testing.B) {
		h := newGuard(b, n, middleware.Inbound{Limits: limits{{Name: "api", Key: middleware.ByHeader("X-Tenant")}}}).Handler(http.HandlerFunc(ok))
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header.Set("X-Tenant", "acme")
		var w http.ResponseWriter = discard{header: http.Header{}}
		b.ReportAllocs()
		for b.Loop() {
			h.ServeHTTP(w, r)
		}
	})
}
