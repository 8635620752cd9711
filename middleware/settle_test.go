package middleware_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/middleware"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/nodetest"
)

func costing(n int64) func(call) int64 { return func(call) int64 { return n } }

func TestOnlyFailuresHoldsUnderConcurrentGuesses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var guesses atomic.Int64
		var fleet []http.Handler
		for _, n := range nodetest.Memory(t, 3, node.Config{Limits: []byte("limits: {login: {sliding_window: 20/15m}}"), Logger: quiet()}) {
			fleet = append(fleet, newGuard(t, n, middleware.Inbound{
				Limits: limits{{Name: "login", Key: middleware.ByClientAddr, Used: middleware.OnlyFailures(http.StatusOK)}},
			}).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if time.Sleep(100 * time.Millisecond); r.Header.Get("Password") == "right" {
					_, _ = io.WriteString(w, "welcome")
					return
				}
				guesses.Add(1)
				w.WriteHeader(http.StatusUnauthorized)
			})))
		}
		for i := range 50 {
			wantStatuses(t, fleet[i%3], "200 Password=right")
		}
		// Good logins among the guesses must give back only their own units.
		for range 3 {
			var wg sync.WaitGroup
			for i := range 60 {
				wg.Go(func() { serve(fleet[i%3], "Password="+[]string{"right", "wrong"}[i%2]) })
			}
			wg.Wait()
		}
		for range 20 {
			serve(fleet[0], "Password=wrong")
		}
		if guesses.Load() != 20 {
			t.Errorf("%d guesses, want 20", guesses.Load())
		}
	})
}

func TestWhatTheGuardSettles(t *testing.T) {
	const usage = `{"usage":{"prompt_tokens":7,"completion_tokens":30}}`
	answer := func(status int, body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(status)
			_, _ = io.WriteString(w, body)
		}
	}
	setUsed := func(cost int64) http.HandlerFunc {
		return func(_ http.ResponseWriter, r *http.Request) {
			if a := middleware.FromContext(r.Context()); !a.SetUsed("budget", cost) || a.SetUsed("calls", 0) || a.SetUsed("other", 0) {
				t.Error("SetUsed is for the limits that have Used")
			}
		}
	}
	for name, c := range map[string]struct {
		used    middleware.Pricing
		handler http.HandlerFunc
		want    int64
	}{
		"success":         {middleware.OnlyFailures(200, 204), answer(204, ""), 0},
		"form, right":     {middleware.OnlyFailures(302), answer(302, ""), 0},
		"form, wrong":     {middleware.OnlyFailures(302), answer(200, "try again"), 100},
		"none named":      {middleware.OnlyFailures(), answer(200, ""), 100},
		"redirect":        {middleware.OnlyFailures(200), answer(302, ""), 100},
		"nothing written": {middleware.OnlyFailures(0, 200), ok, 100},
		"panic":           {middleware.OnlyFailures(200), func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, 100},
		"handler's word":  {middleware.OnlyFailures(), setUsed(0), 0},
		"beyond":          {middleware.Estimate, setUsed(250), 250},
		"no word":         {middleware.Estimate, answer(500, ""), 100},
		"refused behind":  {middleware.Estimate, answer(429, ""), 0},
		"tokens":          {middleware.TotalTokens, answer(200, usage), 37},
		"no usage":        {middleware.TotalTokens, answer(200, "{}"), 100},
		"error":           {middleware.TotalTokens, answer(400, "{}"), 0},
		"tail":            {middleware.FromBody(func(o middleware.Outcome) int64 { return int64(strings.Index(string(o.Tail), "!")) - 16_000 }), answer(200, strings.Repeat("x", 99_999)+"!"), 383},
		"stream": {middleware.OutputTokens, func(w http.ResponseWriter, r *http.Request) {
			for _, piece := range []string{"data: {}\n\ndata: ", usage[:20], usage[20:], r.Header.Get("Accept-Encoding")} {
				_, _ = io.WriteString(w, piece)
				w.(http.Flusher).Flush()
				time.Sleep(2 * sec) // The reservation expires on the way.
			}
		}, 30},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := startNode(t, "limits: {budget: {fixed_window: 1000/day}, calls: {fixed_window: 10/day}, jobs: {concurrency: 1}}")
				h := newGuard(t, n, middleware.Inbound{
					Limits: limits{{Name: "budget", Cost: costing(100), Used: c.used}, {Name: "calls"}, {Name: "jobs"}},
					Expiry: middleware.Expiry{After: 3 * sec},
				}).Handler(c.handler)
				func() {
					defer func() { _ = recover() }()
					if w := serve(h, "Accept-Encoding=gzip"); name == "stream" && (!w.Flushed || !strings.HasSuffix(w.Body.String(), usage)) {
						t.Errorf("flushed %v: %s", w.Flushed, w.Body)
					}
				}()
				wantLeft(t, n, "budget", "", 1000-c.want)
				wantLeft(t, n, "calls", "", 9)
				wantLeft(t, n, "jobs", "", 1)
			})
		})
	}
}

func TestOnlyPricingThatReadsTheBodyTakesCompressionAway(t *testing.T) {
	n := startNode(t, "limits: {a: {fixed_window: 1000/h}, b: {fixed_window: 1000/h}}")
	one := func(middleware.Outcome) int64 { return 1 }
	for want, pricings := range map[string][]middleware.Pricing{
		"br": {middleware.OnlyFailures(), middleware.Estimate, middleware.FromHead(one)},
		"":   {middleware.InputTokens, middleware.OutputTokens, middleware.TotalTokens, middleware.FromBody(one)},
	} {
		for i, used := range pricings {
			var got []string
			see := func(_ http.ResponseWriter, r *http.Request) { got = append(got, r.Header.Get("Accept-Encoding")) }
			both := limits{{Name: "a", Used: middleware.Estimate}, {Name: "b", Used: used}}
			serve(newGuard(t, n, middleware.Inbound{Limits: both}).Handler(http.HandlerFunc(see)), "Accept-Encoding=br")

			r := httptest.NewRequest(http.MethodGet, providerURL, nil)
			r.Header.Set("Accept-Encoding", "br")
			resp, err := newTransport(t, n, middleware.Outbound{Limits: both, Base: direct{http.HandlerFunc(see)}}).RoundTrip(r)
			if err != nil {
				t.Fatal(err)
			}
			if resp.Body.Close(); !slices.Equal(got, []string{want, want}) {
				t.Errorf("pricing %d: the handler and the provider saw %q, want %q", i, got, want)
			}
		}
	}
}

func TestRetriesChargeATenantOnce(t *testing.T) {
	const refusal, served = "429\nRetry-After: 1", "200\n\n" + `{"usage":{"input_tokens":7,"output_tokens":30}}`
	for name, c := range map[string]struct {
		answers               []string
		used                  middleware.Pricing
		plain, once           bool
		calls, tokens, tenant int64
	}{
		"three refusals":      {answers: []string{refusal, refusal, refusal, served}, calls: 4, tokens: 100, tenant: 100},
		"settled":             {answers: []string{refusal, refusal, refusal, served}, used: middleware.TotalTokens, calls: 4, tokens: 37, tenant: 37},
		"only refusals":       {answers: []string{refusal}, calls: 4},
		"no retries":          {answers: []string{refusal}, once: true, calls: 1},
		"failures":            {answers: []string{"502", "200\nDrop: 1", served}, calls: 3, tokens: 300, tenant: 100},
		"failures, settled":   {answers: []string{"502", "200\nDrop: 1", served}, used: middleware.TotalTokens, calls: 3, tokens: 137, tenant: 37},
		"with no reservation": {answers: []string{refusal, "502", served}, plain: true, calls: 3, tokens: 200, tenant: 100},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var l bucket.Limiter = startNode(t, "limits: {calls: {fixed_window: 1000/h}, tokens: {fixed_window: 1000/h}, tenant: {fixed_window: 1000/h}, jobs: {concurrency: 1}}")
				if c.plain {
					l = struct{ bucket.Limiter }{l}
				}
				retries := 3
				if c.once {
					retries = 0
				}
				resp, err := (&http.Client{Transport: newTransport(t, l, middleware.Outbound{
					Limits: limits{{Name: "calls"}, {Name: "tokens", Cost: costing(100), Used: c.used}, {Name: "tenant", Cost: costing(100), Used: c.used}, {Name: "jobs"}},
					Tokens: "tokens", Retries: retries, Base: direct{&script{answers: c.answers}},
				})}).Get(providerURL)
				if err != nil {
					t.Fatal(err)
				}
				_, _ = io.ReadAll(resp.Body)
				resp.Body.Close()
				time.Sleep(sec) // A paused key shows nothing left.
				for limit, used := range map[string]int64{"calls": c.calls, "tokens": c.tokens, "tenant": c.tenant, "jobs": 999} {
					wantLeft(t, l, limit, "", 1000-used)
				}
			})
		})
	}
}

func TestTheTransportSettlesAStreamAtItsEnd(t *testing.T) {
	const start, end = `data: {"message":{"usage":{"input_tokens":7,"output_tokens":1}}}` + "\n\n", `data: {"usage":{"output_tokens":30}}` + "\n\n"
	for name, c := range map[string]struct {
		rest   string
		err    error
		read   bool
		output int64
	}{
		"read": {end, nil, true, 30}, "broken": {"", io.ErrUnexpectedEOF, true, 500}, "abandoned": {end, nil, false, 500},
	} {
		synctest.Test(t, func(t *testing.T) {
			t.Log(name)
			n := startNode(t, "limits: {in: {fixed_window: 1000/h}, out: {fixed_window: 1000/h}}")
			body, provider := io.Pipe()
			tr := newTransport(t, n, middleware.Outbound{
				Limits: limits{{Name: "in", Cost: costing(10), Used: middleware.InputTokens}, {Name: "out", Cost: costing(500), Used: middleware.OutputTokens}},
				Base: roundTripper(func(r *http.Request) (*http.Response, error) {
					return &http.Response{StatusCode: http.StatusOK, Header: r.Header, Body: body}, nil
				}),
			})
			go func() {
				_, _ = io.WriteString(provider, start)
				_, _ = io.WriteString(provider, c.rest)
				provider.CloseWithError(c.err)
			}()
			r := httptest.NewRequest(http.MethodPost, providerURL, nil)
			r.Header.Set("Accept-Encoding", "br")
			resp, err := tr.RoundTrip(r)
			if err != nil || resp.Header.Get("Accept-Encoding") != "" || r.Header.Get("Accept-Encoding") != "br" {
				t.Fatal(err, resp, r.Header)
			}
			_, _ = io.ReadFull(resp.Body, make([]byte, len(start)))
			if wantLeft(t, n, "out", "", 500); c.read {
				_, _ = io.ReadAll(resp.Body)
				wantLeft(t, n, "out", "", 1000-c.output)
			}
			resp.Body.Close()
			wantLeft(t, n, "in", "", 993)
			wantLeft(t, n, "out", "", 1000-c.output)
		})
	}
}

func TestARequestThatReachedNobodyCostsNothing(t *testing.T) {
	n := startNode(t, "limits: {tenant: {fixed_window: 1000/h}}")
	_, err := send(t.Context(), newTransport(t, n, middleware.Outbound{
		Limits: limits{{Name: "tenant", Cost: costing(100), Used: middleware.TotalTokens}},
		Base: roundTripper(func(*http.Request) (*http.Response, error) {
			return nil, &net.OpError{Op: "dial", Err: errors.New("refused")}
		}),
	}), http.MethodPost, providerURL, nil)
	if wantLeft(t, n, "tenant", "", 1000); err == nil {
		t.Error("no error")
	}
}

func TestTenantsTakeTurnsAndHaveTheirOwnBillingDay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, anchor := startNode(t, "limits: {provider: {leaky_bucket: 10/s}, budget: {fixed_window: 1000/month}}"), time.Now().AddDate(0, -3, 4)
		tr := newTransport(t, n, middleware.Outbound{Base: direct{&script{answers: []string{"200"}}}, Limits: limits{
			{Name: "provider", FairKey: middleware.ByPath},
			{Name: "budget", Key: middleware.ByPath, Used: middleware.Estimate, Anchor: func(call) time.Time { return anchor }},
		}})
		var wg sync.WaitGroup
		for range 30 {
			wg.Go(func() { request(t, tr, "GET /busy") })
		}
		synctest.Wait()
		if waited := request(t, tr, "GET /quiet"); waited > 250*time.Millisecond {
			t.Errorf("waited %v behind another tenant", waited)
		}
		wg.Wait()
		d, err := n.Peek(t.Context(), bucket.Request{Limit: "budget", Key: "/busy", Anchor: anchor})
		if d.Remaining != 970 || d.ResetAfter.Round(time.Hour) != 4*24*time.Hour {
			t.Errorf("got %+v, %v, want 970 left for four days", d, err)
		}
	})
}

// outage is a real node whose settles fail until a time.
type outage struct {
	*node.Node
	until time.Time
}

func (o outage) SettleEach(ctx context.Context, reservation string, costs map[string]int64) (bucket.Decision, error) {
	if time.Now().Before(o.until) {
		return bucket.Decision{}, bucket.ErrUnavailable
	}
	return o.Node.SettleEach(ctx, reservation, costs)
}

func TestASettleOutlastsAnOutage(t *testing.T) {
	for _, c := range []struct {
		outage  time.Duration
		release bool
		want    int64
	}{{10 * sec, false, 37}, {time.Hour, false, 100}, {time.Hour, true, 0}} {
		synctest.Test(t, func(t *testing.T) {
			n := startNode(t, "limits: {tenant: {fixed_window: 1000/day}}")
			wantStatuses(t, newGuard(t, outage{n, time.Now().Add(c.outage)}, middleware.Inbound{
				Limits: limits{{Name: "tenant", Cost: costing(100), Used: middleware.FromHead(func(middleware.Outcome) int64 { return 37 })}},
				Expiry: middleware.Expiry{After: 5 * sec, Release: c.release}, Logger: quiet(),
			}).Handler(http.HandlerFunc(ok)), "200")
			wantLeft(t, n, "tenant", "", 900)
			time.Sleep(20 * sec)
			wantLeft(t, n, "tenant", "", 1000-c.want)
		})
	}
}

// model is a provider that counts real tokens in two token buckets: the prompt
// when it arrives, and the output as it is generated. It refuses a prompt that
// does not fit, and any request while its output is overdrawn.
type model struct {
	mu           sync.Mutex
	random       *rand.Rand
	rate         [2]float64 // a minute, of input and output
	left, served [2]float64
	at           time.Time
	refused      int
}

func (m *model) spend(kind int, tokens float64) {
	for i := range m.left {
		m.left[i] = min(m.left[i]+time.Since(m.at).Minutes()*m.rate[i], m.rate[i])
	}
	m.at, m.left[kind], m.served[kind] = time.Now(), m.left[kind]-tokens, m.served[kind]+tokens
}

func (m *model) RoundTrip(r *http.Request) (*http.Response, error) {
	var ask struct{ Prompt, Max int }
	if err := json.Unmarshal([]byte(r.Header.Get("Ask")), &ask); err != nil {
		return nil, err
	}
	time.Sleep(20 * time.Millisecond)
	m.mu.Lock()
	defer m.mu.Unlock()
	resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}}
	if m.spend(0, 0); m.left[0] < float64(ask.Prompt) || m.left[1] <= 0 {
		m.refused++
		resp.StatusCode = http.StatusTooManyRequests
		return resp, nil
	}
	m.spend(0, float64(ask.Prompt))
	for i, kind := range []string{"input", "output"} {
		resp.Header.Set("anthropic-ratelimit-"+kind+"-tokens-limit", fmt.Sprint(int(m.rate[i])))
		resp.Header.Set("anthropic-ratelimit-"+kind+"-tokens-remaining", fmt.Sprint(int(m.left[i]+500)/1000*1000))
	}
	output := 1 + m.random.IntN(ask.Max/3)
	body, w := io.Pipe()
	resp.Body = body
	go func() {
		defer w.Close()
		fmt.Fprintf(w, `data: {"message":{"usage":{"input_tokens":%d}}}`+"\n\n", ask.Prompt)
		for todo := output; todo > 0; todo -= 100 {
			time.Sleep(time.Second)
			m.mu.Lock()
			m.spend(1, float64(min(todo, 100)))
			m.mu.Unlock()
		}
		fmt.Fprintf(w, `data: {"usage":{"output_tokens":%d}}`+"\n\n", output)
	}()
	return resp, nil
}

// The real output is a sixth of the maximum on average, and prompts are overestimated by a quarter.
func TestEstimatesOfPromptPlusMaximumFillAProvidersQuota(t *testing.T) {
	for scarce, rate := range [][2]float64{{100_000, 200_000}, {600_000, 60_000}} {
		synctest.Test(t, func(t *testing.T) {
			p := &model{random: rand.New(rand.NewPCG(1, 2)), rate: rate}
			number := func(header string) func(call) int64 {
				return func(c call) int64 { n, _ := strconv.ParseInt(c.Header(header), 10, 64); return n }
			}
			nodes := nodetest.Memory(t, 3, node.Config{Logger: quiet(), Limits: fmt.Appendf(nil,
				"limits: {calls: {token_bucket: 1000/m}, in: {token_bucket: %.0f/m}, out: {token_bucket: %.0f/m}, tenant: {fixed_window: 100000000/month}}", rate[0], rate[1])})
			const length = 10 * time.Minute
			end := time.Now().Add(length)
			var wg sync.WaitGroup
			for i, n := range nodes {
				client := &http.Client{Transport: newTransport(t, n, middleware.Outbound{
					Limits: limits{
						{Name: "calls"},
						{Name: "in", Cost: number("Prompt"), Used: middleware.InputTokens},
						{Name: "out", Cost: number("Max"), Used: middleware.OutputTokens},
						{Name: "tenant", Cost: func(c call) int64 { return number("Prompt")(c) + number("Max")(c) }, Used: middleware.TotalTokens},
					},
					InputTokens: "in", OutputTokens: "out", Base: p,
				})}
				for j := range 10 {
					random := rand.New(rand.NewPCG(uint64(i), uint64(j)))
					wg.Go(func() {
						for time.Now().Before(end) {
							prompt := 200 + random.IntN(1600)
							r, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, providerURL, nil)
							r.Header = http.Header{"Ask": {fmt.Sprintf(`{"prompt":%d,"max":2000}`, prompt)}, "Prompt": {fmt.Sprint(prompt * 5 / 4)}, "Max": {"2000"}}
							resp, err := client.Do(r)
							if err != nil {
								t.Error(err)
								return
							}
							_, _ = io.Copy(io.Discard, resp.Body)
							resp.Body.Close()
						}
					})
				}
			}
			time.Sleep(length)
			p.mu.Lock()
			share := p.served[scarce] / (rate[scarce] * (length.Minutes() + 1)) // The bucket starts full.
			p.mu.Unlock()
			wg.Wait()
			if t.Logf("used %.1f%% of the quota, with %d refusals", 100*share, p.refused); share < 0.95 || p.refused > 0 {
				t.Error("want 95% and none")
			}
			wantLeft(t, nodes[0], "tenant", "", 100_000_000-int64(p.served[0]+p.served[1]))
		})
	}
}
