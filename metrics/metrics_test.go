package metrics_test

import (
	"fmt"
	"log/slog"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/metrics"
	"github.com/rlnode/rlnode/node"
)

func start(t *testing.T) *node.Node {
	n, err := node.Start(t.Context(), node.Config{Logger: slog.New(slog.DiscardHandler), Limits: []byte(`
limits:
  api:    {token_bucket: 1/10s}
  shadow: {token_bucket: 1/h, shadow: true}
  idle:   {token_bucket: 1/h}
`)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { n.Close() })
	return n
}

// scrape returns what Prometheus would read, and checks that it has the lines.
func scrape(t *testing.T, c prometheus.Collector, lines ...string) string {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(c)
	w := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, httptest.NewRequest("GET", "/", nil))
	if w.Code != 200 {
		t.Fatalf("scrape: %d %s", w.Code, w.Body)
	}
	for _, line := range lines {
		if !strings.Contains(w.Body.String(), line+"\n") {
			t.Errorf("no line %s in\n%s", line, w.Body)
		}
	}
	return w.Body.String()
}

func check(t *testing.T, n *node.Node, req bucket.Request) {
	t.Helper()
	if _, err := n.Check(t.Context(), req); err != nil {
		t.Fatal(err)
	}
}

func TestCollectorCountsCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, api := start(t), bucket.Request{Limit: "api"}
		for range 3 {
			check(t, n, api)
			check(t, n, bucket.Request{Limit: "shadow"})
		}
		if _, err := n.Pause(t.Context(), bucket.Request{Limit: "api", Key: "p"}, time.Second); err != nil {
			t.Fatal(err)
		}
		waited := make(chan error)
		go func() {
			_, err := n.Wait(t.Context(), api)
			waited <- err
		}()
		synctest.Wait()
		scrape(t, metrics.Collector(n),
			`rlnode_checks_total{limit="api",result="allowed"} 1`,
			`rlnode_checks_total{limit="api",result="refused"} 2`,
			`rlnode_shadowed_total{limit="shadow"} 2`,
			`rlnode_pauses_total{limit="api"} 1`,
			`rlnode_pauses_total{limit="idle"} 0`,
			`rlnode_waiting{limit="api"} 1`,
			`rlnode_members{state="active"} 1`,
			`rlnode_under_replicated_partitions 4096`, // a lone node has one of the default two copies
			`rlnode_foundings_total 1`, `rlnode_merges_total 0`, `rlnode_clock_skew_seconds 0`, `rlnode_members_disk_failing 0`,
			`rlnode_ready 1`)

		if err := <-waited; err != nil {
			t.Fatal(err)
		}
		n.Close()
		scrape(t, metrics.Collector(n), `rlnode_waiting{limit="api"} 0`, `rlnode_waits_total{limit="api"} 1`,
			`rlnode_wait_seconds_total{limit="api"} 10`, `rlnode_ready 0`)
	})
}

func TestTheCollectorHasItsOwnStartTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, began := metrics.Collector(start(t)), time.Now()
		time.Sleep(time.Minute)
		scrape(t, c, fmt.Sprint("rlnode_start_time_seconds ", float64(began.Unix())))
	})
}

func TestKeysAddNoSeries(t *testing.T) {
	n := start(t)
	before := strings.Count(scrape(t, metrics.Collector(n)), "\n")
	for i := range 10_000 {
		check(t, n, bucket.Request{Limit: "idle", Key: fmt.Sprint(i)})
	}
	if after := strings.Count(scrape(t, metrics.Collector(n), "rlnode_keys 10000"), "\n"); after != before {
		t.Errorf("a scrape grew from %d to %d lines", before, after)
	}
}

func TestOddNamesStayApart(t *testing.T) {
	n := start(t)
	for _, name := range []string{"\xff", "\xfe", `"\xff"`, "two\nlines", "(other)"} {
		check(t, n, bucket.Request{Limit: name, Rule: bucket.FixedWindow(1, time.Hour)})
	}
	if text := scrape(t, metrics.Collector(n)); strings.Count(text, `result="allowed"} 1`) != 5 {
		t.Errorf("want five limits with one check each:\n%s", text)
	}
}

func TestControlCharactersInNamesAreQuoted(t *testing.T) {
	n := start(t)
	for _, name := range []string{"\x1b[2J", "a\rb", "nul\x00", "\u009b", "\x7f", "přihlášení"} {
		check(t, n, bucket.Request{Limit: name, Rule: bucket.FixedWindow(1, time.Hour)})
	}
	text := scrape(t, metrics.Collector(n), `rlnode_waiting{limit="\"a\\rb\""} 0`, `rlnode_waiting{limit="přihlášení"} 0`)
	if i := strings.IndexFunc(text, func(r rune) bool { return unicode.IsControl(r) && r != '\n' }); i >= 0 {
		t.Errorf("a raw control character: %q", text[max(i-20, 0):i+1])
	}
}

func TestAScrapeDoesNotGrowWithTheLimitsFile(t *testing.T) {
	const limits, mostLabels = 12_000, 1001
	file := []byte("limits:\n")
	for i := range limits {
		file = fmt.Appendf(file, "  l%d: unlimited\n", i)
	}
	n, err := node.Start(t.Context(), node.Config{Logger: slog.New(slog.DiscardHandler), Limits: file})
	if err != nil {
		t.Fatal(err)
	}
	defer n.Close()
	for _, step := range []struct {
		used int
		line string
	}{{1, `rlnode_checks_total{limit="l11999",result="allowed"} 1`}, {1500, `rlnode_checks_total{limit="(other)",result="allowed"} 500`}} {
		for i := range step.used {
			check(t, n, bucket.Request{Limit: fmt.Sprint("l", limits-1-i)})
		}
		if got := strings.Count(scrape(t, metrics.Collector(n), step.line), "rlnode_waiting{"); got < mostLabels-1 || got > mostLabels {
			t.Errorf("with %d limits in use a scrape has %d", step.used, got)
		}
	}
}

func TestTransportCollector(t *testing.T) {
	scrape(t, metrics.TransportCollector("stripe", func() int64 { return 7 }), `rlnode_provider_refusals_total{provider="stripe"} 7`)
}
