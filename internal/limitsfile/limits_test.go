package limitsfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/policy"
)

func mustParse(t testing.TB, text string) Set {
	t.Helper()
	set, err := Parse([]byte(text))
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, text)
	}
	return set
}

func sameRule(a, b bucket.Rule) bool { return a.Equal(&b) }

func sameSet(a, b Set) bool {
	return maps.EqualFunc(a, b, func(a, b Limit) bool {
		return sameRule(a.Rule, b.Rule) && maps.EqualFunc(a.Tiers, b.Tiers, sameRule) && maps.EqualFunc(a.Keys, b.Keys, sameRule)
	})
}

func with(r bucket.Rule, change func(*bucket.Rule)) bucket.Rule {
	change(&r)
	return r
}

func zone(t *testing.T, name string) *time.Location {
	t.Helper()
	loc, err := time.LoadLocation(name)
	if err != nil {
		t.Fatal(err)
	}
	return loc
}

func documented(t testing.TB) (blocks []string) {
	t.Helper()
	page, err := os.ReadFile("../../docs/limits.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, field := range fieldNames() {
		if !strings.Contains(string(page), "| `"+field+"` |") {
			t.Errorf("the page has no row for %s", field)
		}
	}
	for _, m := range regexp.MustCompile("(?s)```yaml\r?\n(.*?)```").FindAllSubmatch(page, -1) {
		blocks = append(blocks, string(m[1]))
	}
	return blocks
}

func TestDocumentedFilesMeanWhatThePageSays(t *testing.T) {
	got := Set{}
	for _, block := range documented(t) {
		maps.Copy(got, mustParse(t, block))
	}
	durable := func(r *bucket.Rule) { r.Durable = true }
	strict := func(r *bucket.Rule) { r.Durable, r.HashKeys = true, true }
	york := zone(t, "America/New_York")
	prague := zone(t, "Europe/Prague")
	want := Set{
		"plan":   {Rule: bucket.CalendarWindow(1000, bucket.AlignMonth, nil).Anchored(time.Date(2027, 1, 31, 9, 0, 0, 0, time.FixedZone("", 3600)))},
		"weekly": {Rule: bucket.CalendarWindow(50, bucket.AlignWeek, york).Anchored(time.Date(2027, 1, 3, 0, 0, 0, 0, york))},
		"daily":  {Rule: bucket.CalendarWindow(20, bucket.AlignDay, prague).Anchored(time.Date(2027, 1, 1, 4, 0, 0, 0, prague))},
		"shift":  {Rule: bucket.FixedWindow(90, 8*time.Hour).Anchored(time.Date(2027, 1, 1, 6, 0, 0, 0, time.UTC))},
		"api": {
			Rule:  bucket.TokenBucket(60, time.Minute, 120),
			Tiers: map[string]bucket.Rule{"free": bucket.TokenBucket(1000, time.Hour, 0), "paid": bucket.TokenBucket(10000, time.Hour, 0)},
			Keys:  map[string]bucket.Rule{"acme": bucket.TokenBucket(50000, time.Hour, 0), "healthcheck": {Algorithm: bucket.Unlimited}},
		},
		"login-email": {Rule: with(bucket.SlidingWindow(5, 15*time.Minute), strict)},
		"login-ip":    {Rule: with(bucket.SlidingWindow(20, 15*time.Minute), strict)},
		"verify":      {Rule: bucket.FixedWindow(10, day)},
		"quota":       {Rule: bucket.CalendarWindow(1000000, bucket.AlignMonth, zone(t, "Europe/Prague"))},
		"mail":        {Rule: bucket.LeakyBucket(10, time.Second, 1000)},
		"db-jobs":     {Rule: bucket.Concurrency(5, 30*time.Second)},
		"search": {Rule: with(bucket.TokenBucket(10, time.Second, 0), func(r *bucket.Rule) {
			r.Shadow, r.OnUnavailable = true, bucket.FallbackLocal
		})},
		"stripe": {Rule: with(bucket.TokenBucket(30, time.Second, 60), func(r *bucket.Rule) {
			r.Classes = []bucket.Class{{Name: "bulk", Percent: 30}, {Name: "interactive", Percent: 70}}
		})},
		"exports": {
			Rule: with(bucket.CalendarWindow(100, bucket.AlignDay, york), durable),
			Tiers: map[string]bucket.Rule{
				"paid":  with(bucket.CalendarWindow(5000, bucket.AlignMonth, york), durable),
				"trial": bucket.TokenBucket(5, time.Hour, 0),
			},
			Keys: map[string]bucket.Rule{"007": with(bucket.CalendarWindow(0, bucket.AlignDay, york), durable)},
		},
	}
	if !sameSet(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
	for name, limit := range got {
		checkRoundTrip(t, limit.Rule)
		if t.Failed() {
			t.Fatal(name)
		}
	}
}

// checkRoundTrip sends a rule through its fields and JSON, as the HTTP API does.
func checkRoundTrip(t *testing.T, rule bucket.Rule) {
	t.Helper()
	text, err := json.Marshal(RuleFields(rule))
	if err != nil {
		t.Fatal(err)
	}
	var fields map[string]any
	if err := json.Unmarshal(text, &fields); err != nil {
		t.Fatal(err)
	}
	if back, err := ParseRule(fields, bucket.Rule{}); err != nil || !back.Equal(&rule) {
		t.Errorf("%s reads back as %v, %v; want %v", text, back, err, rule)
	}
}

func TestRates(t *testing.T) {
	for want, spellings := range map[[2]int64][]string{
		{100, int64(time.Minute)}: {
			"100/m", "100/min", "100 / minute", "100 per minute", "100 Per Minute", "100/60s", "100/1 min", "100r/m",
			"100 requests per minute", "100 a minute", "100\u00a0/\u00a0min", "100.0/m", "0100/m", "100/MIN",
		},
		{10000, int64(time.Hour)}:         {"10,000/h", "10_000/H", "10 000/h", "10\u202f000/hour", "10'000/hr", "1e4/h"},
		{1000000, int64(time.Second)}:     {"1,000,000/s", "1000000/1000ms"},
		{5, int64(15 * time.Minute)}:      {"5/15m", "5 per 15 minutes", "5 every 15 min"},
		{1, int64(90 * time.Minute)}:      {"1/1h30m", "1/1h 30m", "1/1.5h", "1/1H30M"},
		{1, int64(30 * day)}:              {"1/30d", "1/month"},
		{1 << 53, int64(365 * day)}:       {"9007199254740992/year"},
		{0, int64(time.Millisecond)}:      {"0/ms", "0/0.001s"},
		{7, int64(14*day + 3*time.Hour)}:  {"7/2w3h"},
		{3, int64(time.Microsecond + 10)}: {"3/1010ns"},
	} {
		for _, spelling := range spellings {
			for _, form := range []string{"token_bucket: %s", "{token_bucket: %s}", `{"token_bucket": "%s"}`} {
				text := fmt.Sprintf(form, spelling)
				got, err := ParseRuleText([]byte(text), bucket.Rule{})
				if err != nil || !sameRule(got, bucket.TokenBucket(want[0], time.Duration(want[1]), 0)) {
					t.Errorf("%s: got %v, %v", text, got, err)
				}
				checkRoundTrip(t, got)
			}
		}
	}
}

func TestRules(t *testing.T) {
	for text, want := range map[string]bucket.Rule{
		"unlimited":                                   {Algorithm: bucket.Unlimited},
		"{unlimited: yes}":                            {Algorithm: bucket.Unlimited},
		"{unlimited: false, concurrency: 2}":          bucket.Concurrency(2, 30*time.Second),
		"{token_bucket: 1/s, burst: 1,000}":           bucket.TokenBucket(1, time.Second, 1000),
		"{burst: 5,token_bucket: 1/s}":                bucket.TokenBucket(1, time.Second, 5),
		"{token_bucket: 100/s, budget: 29%}":          bucket.TokenBucket(29, time.Second, 0),
		"{token_bucket: 10/s, budget: 25 %}":          bucket.TokenBucket(5, 2*time.Second, 2),
		"{token_bucket: 1/s, budget: 12.5%}":          bucket.TokenBucket(1, 8*time.Second, 0),
		"{leaky_bucket: 1/s, budget: 30%}":            bucket.LeakyBucket(3, 10*time.Second, 0),
		"{sliding_window: 5/s, budget: 90%}":          bucket.SlidingWindow(4, time.Second),
		"{concurrency: 10, budget: 55%, hold: 2 min}": bucket.Concurrency(5, 2*time.Minute),
		"{fixed_window: 9/year}":                      bucket.CalendarWindow(9, bucket.AlignYear, nil),
		"{fixed_window: 9/week}":                      bucket.FixedWindow(9, 7*day),
		"{fixed_window: 9/30d}":                       bucket.FixedWindow(9, 30*day),
		"{fixed_window: 9/24h, align: Calendar}":      bucket.CalendarWindow(9, bucket.AlignDay, nil),
		"{fixed_window: 9/w, timezone: UTC}":          bucket.CalendarWindow(9, bucket.AlignWeek, nil),
		"{fixed_window: 9/h, align: epoch}":           with(bucket.FixedWindow(9, time.Hour), func(r *bucket.Rule) { r.Align = bucket.AlignEpoch }),
	} {
		got, err := ParseRuleText([]byte(text), bucket.Rule{})
		if err != nil || !got.Equal(&want) {
			t.Errorf("%s: got %v, %v; want %v", text, got, err, want)
		}
		checkRoundTrip(t, want)
	}
}

func TestWrongRules(t *testing.T) {
	for _, c := range [][3]string{
		{"", "rule", "give one rule"},
		{"60/m", "rule", "must name its algorithm"},
		{"{burst: 5}", "rule", "names no algorithm"},
		{"{token_bucket: 1/s, sliding_window: 1/s}", "sliding_window", "one algorithm"},
		{"{token_bucket: 1,5/s}", "token_bucket", "comma"},
		{"{token_bucket: 0,500/s}", "token_bucket", "comma"},
		{"{token_bucket: 1.000/h}", "token_bucket", "write 1000"},
		{"{token_bucket: 0.5/s}", "token_bucket", "1 per 2"},
		{"{token_bucket: 100/M}", "token_bucket", `"month" for months`},
		{"{token_bucket: 100}", "token_bucket", "not a rate"},
		{"{token_bucket: 100/60}", "token_bucket", "a number and a unit"},
		{"{token_bucket: 1/h m}", "token_bucket", "a number and a unit"},
		{"{token_bucket: 1/fortnight}", "token_bucket", "not a unit"},
		{"{token_bucket: 1/0s}", "token_bucket", "above zero"},
		{"{token_bucket: 1/300y}", "token_bucket", "292 years"},
		{"{token_bucket: 1/1.000s}", "token_bucket", "ambiguous"},
		{"{token_bucket: -1/s}", "token_bucket", "negative"},
		{"{token_bucket: 10k/s}", "token_bucket", "digits"},
		{"{token_bucket: 9007199254740993/s}", "token_bucket", "too large"},
		{"{token_bucket: [1/s]}", "token_bucket", "single value"},
		{"{token_bucket:60/m}", "token_bucket", "space after the colon"},
		{"{token-bucket: 1/s}", "token-bucket", `did you mean "token_bucket"`},
		{"{sliding: 1/s}", "sliding", `did you mean "sliding_window"`},
		{"{rate: 1/s}", "rate", "the fields are"},
		{`{"a\nb": 1}`, `"a\nb"`, "unknown field"},
		{"{token_bucket: 1/s, burst: }", "burst", "no value"},
		{"{token_bucket: 1/s, burst: 0}", "burst", "at least 1"},
		{"{sliding_window: 1/s, burst: 2}", "burst", "only to token_bucket"},
		{"{token_bucket: 1/s, hold: 2s}", "hold", "only to concurrency"},
		{"{token_bucket: 1/d, timezone: UTC}", "timezone", "only to fixed_window"},
		{"{unlimited: true, durable: true}", "durable", "no effect"},
		{"{concurrency: 5, hold: 30}", "hold", "unit"},
		{"{concurrency: 5/s}", "concurrency", "whole number"},
		{"{fixed_window: 1/h, align: calendar}", "align", "align: epoch"},
		{"{fixed_window: 1/30d, align: calendar}", "align", "one day, week, month or year"},
		{"{fixed_window: 1/3 months}", "fixed_window", "one day, week, month or year"},
		{"{fixed_window: 1/month, align: epoch}", "align", "30d"},
		{"{fixed_window: 1/d, align: epoch, timezone: UTC}", "timezone", "align: calendar"},
		{"{fixed_window: 1/d, timezone: Mars/Base}", "timezone", "IANA"},
		{"{fixed_window: 1/d, timezone: Local}", "timezone", "must be named"},
		{"{fixed_window: 1/s, budget: 50%}", "budget", "less than 1"},
		{"{token_bucket: 9/s, budget: 0.3}", "budget", "30%"},
		{"{token_bucket: 9/s, budget: 130%}", "budget", "at most 100%"},
		{"{token_bucket: 9/s, classes: {a: 70%, b: 40%}}", "classes", "110%"},
		{"{token_bucket: 9/s, classes: {a: 0.5%}}", "classes", "whole percentage"},
		{"{token_bucket: 9/s, classes: [a]}", "classes", "names to shares"},
		{"{token_bucket: 9/s, max_queue: 0}", "max_queue", "from 1"},
		{"{token_bucket: 9/s, durable: maybe}", "durable", "true or false"},
		{"{token_bucket: 9/s, on_unavailable: open}", "on_unavailable", "deny, local or allow"},
		{"{token_bucket: 9/s, tiers: {}}", "tiers", "limits file"},
	} {
		rule, err := ParseRuleText([]byte(c[0]), bucket.Rule{})
		e, ok := errors.AsType[*bucket.FieldError](err)
		if !ok || e.Field != c[1] || !strings.Contains(e.Problem, c[2]) || err.Error() != e.Error() || !rule.IsZero() {
			t.Errorf("%s: got %v; want %s: ...%s...", c[0], err, c[1], c[2])
		}
	}
}

func TestRuleFromJSON(t *testing.T) {
	for _, burst := range []any{1e6, json.Number("1000000"), json.Number("1e+06"), "1,000,000", int64(1e6)} {
		got, err := ParseRule(map[string]any{"token_bucket": "1/s", "burst": burst, "shadow": false, "hold": nil}, bucket.Rule{})
		if err != nil || !sameRule(got, bucket.TokenBucket(1, time.Second, 1e6)) {
			t.Errorf("burst %#v: got %v, %v", burst, got, err)
		}
	}
	for _, burst := range []any{1.5, -1.0, 1e300, true, []any{1.0}, map[string]any{}, struct{}{}} {
		_, err := ParseRule(map[string]any{"token_bucket": "1/s", "burst": burst}, bucket.Rule{})
		if e, ok := errors.AsType[*bucket.FieldError](err); !ok || e.Field != "burst" {
			t.Errorf("burst %#v: got %v", burst, err)
		}
	}
	if _, err := ParseRule(nil, bucket.Rule{}); err == nil {
		t.Error("no fields made a rule")
	}
}

func TestInheritance(t *testing.T) {
	const options = "durable: on, shadow: on, hash_keys: on, on_unavailable: allow, max_queue: 9, classes: {a: 5%}"
	for _, c := range [][3]string{ // the limit, its tier, and that tier written out
		{"token_bucket: 10/s, burst: 99, budget: 50%, " + options, "token_bucket: 100/s", "token_bucket: 50/s, " + options},
		{"unlimited: true, " + options, "concurrency: 1", "concurrency: 1, " + options},
		{"concurrency: 1, " + options, "unlimited: true", "unlimited: true, hash_keys: true"},
		{
			"token_bucket: 10/s, budget: 50%, " + options,
			"token_bucket: 8/s, budget: 100%, durable: no, shadow: no, hash_keys: no, on_unavailable: deny, max_queue: 2, classes: {}",
			"token_bucket: 8/s, max_queue: 2",
		},
		{"concurrency: 1, hold: 5m", "concurrency: 2", "concurrency: 2, hold: 5m"},
		{"token_bucket: 1/h", "concurrency: 2", "concurrency: 2, hold: 30s"},
		{"fixed_window: 1/h, align: epoch", "fixed_window: 2/m", "fixed_window: 2/m, align: epoch"},
		{"fixed_window: 1/d, timezone: Asia/Tokyo", "fixed_window: 2/m", "fixed_window: 2/m"},
		{"fixed_window: 1/d, timezone: Asia/Tokyo", "fixed_window: 2/d, timezone: UTC", "fixed_window: 2/d, align: calendar"},
		{"fixed_window: 1/d, timezone: Asia/Tokyo", "fixed_window: 2/d, align: first_charge", "fixed_window: 2/d"},
	} {
		set := mustParse(t, fmt.Sprintf("limits: {a: {%s, tiers: {t: {%s}}, keys: {k: {%[2]s}}}, b: {%s}}", c[0], c[1], c[2]))
		if want := set["b"].Rule; !sameRule(set["a"].Tiers["t"], want) || !sameRule(set["a"].Keys["k"], want) {
			t.Errorf("%s under %s: got %v, want %v", c[1], c[0], set["a"], want)
		}
	}
}

func TestLocalFirstIsInherited(t *testing.T) {
	l := mustParse(t, `limits:
  api:
    token_bucket: 1000/m
    local_first: true
    budget: 50%
    tiers: {paid: {fixed_window: 5000/m}, paced: {leaky_bucket: 10/s, local_first: false}}
    keys: {acme: {sliding_window: 100/m}, probe: unlimited}
`)["api"]
	for _, rule := range []bucket.Rule{l.Rule, l.Tiers["paid"], l.Keys["acme"]} {
		if checkRoundTrip(t, rule); !rule.LocalFirst {
			t.Errorf("%v is not local first", rule)
		}
	}
	if l.Tiers["paced"].LocalFirst || l.Keys["probe"].LocalFirst {
		t.Errorf("got %+v, with local_first where it has no place", l)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "limits:\n  a:\n    token_bucket: 1000/h\n    burst: 5\n  b:\n    token_bucket: 1000/h\n    burst: 7\n"
	utf16 := []byte{0xff, 0xfe}
	for _, c := range []byte(clean) {
		utf16 = append(utf16, c, 0)
	}
	for name, text := range map[string]string{
		"byte-order mark": "\ufeff" + clean,
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":          string(utf16),
		"markers":         "# ours\n---\n" + clean + "---\n",
		"documents":       strings.Replace(clean, "  b:", "---\nlimits:\n  b:", 1),
		"JSON":            `{"limits":{"a":{"token_bucket":"1000/h","burst":5},"b":{"token_bucket":"1000/h","burst":7}}}`,
		"merge":           "limits:\n  a: &a {token_bucket: 1,000/h, burst: 5}\n  b: {burst: 7, <<: *a}",
		"merge list":      "x-all: [&r {token_bucket: 1000/h, burst: 5}, &s {burst: 7}]\nlimits: {a: *r, b: {<<: [*s, *r]}}",
		"templates":       "rates: {r: &r 1000/h}\nlimits: {a: {token_bucket: *r, burst: 5, tiers: }, b: {token_bucket: *r, burst: 7}}",
	} {
		if got := mustParse(t, text); !sameSet(got, mustParse(t, clean)) {
			t.Errorf("%s: got %v", name, got)
		}
	}
	names := []string{"007", "no", "true", "null", "~", "1.10", "1e3", "0x1F", "2024-01-01", "10.0.0.1", "12:30", "žluť"}
	keys := mustParse(t, "limits:\n a:\n  concurrency: 1\n  keys:\n   "+strings.Join(names, ": unlimited\n   ")+": unlimited")["a"].Keys
	for _, name := range names {
		if keys[name].Algorithm != bucket.Unlimited {
			t.Errorf("key %s is not among %v", name, keys)
		}
	}
	if set := mustParse(t, "limits: {}"); set == nil || len(set) != 0 {
		t.Errorf("got %v for no limits", set)
	}
}

func TestWrongFiles(t *testing.T) {
	const api = "limits:\n  api:\n    token_bucket: 1/s\n"
	bomb := "x-0: &a0 [1,1,1,1,1,1,1,1,1,1]\n"
	for i := range 9 {
		bomb += fmt.Sprintf("x-%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 10))
	}
	for _, c := range [][2]string{
		{api + "    brust: 5", `line 4: limit "api": brust: unknown field; did you mean "burst"?`},
		{api + "    durable: true\n    local_first: true", `line 5: limit "api": local_first: cannot be used with durable: a durable yes`},
		{api + "    local_first: true\n    classes: {a: 60%}", `line 4: limit "api": local_first: cannot be used with classes: their shares`},
		{"limits:\n  a: {leaky_bucket: 1/s, local_first: true}", `line 2: limit "a": local_first: cannot be used with leaky_bucket: it spaces`},
		{"limits:\n  a: {concurrency: 1, local_first: true}", `line 2: limit "a": local_first: cannot be used with concurrency: each permit`},
		{"limits:\n  a: {unlimited: true, local_first: true}", `line 2: limit "a": local_first: has no effect`},
		{api + "    local_first: true\n    tiers:\n      t: {leaky_bucket: 1/s}", `line 6: limit "api": tier "t": local_first: cannot be used with leaky_bucket`},
		{api + "    local_first: true\n    keys:\n      secret: {concurrency: 1}", "it comes from the limit, so write local_first: false here"},
		{api + "    burst: 5\n    burst: 6", `line 5: limit "api": burst: is given twice, first on line 4`},
		{"x-a: &a {burst: 1, burst: 2}\n" + api + "    <<: *a", `line 1: limit "api": burst: is given twice`},
		{api + "  api: unlimited", `line 4: limit "api": limits: is defined twice, first on line 2`},
		{api + "---\n" + api, `line 6: limit "api": limits: is defined twice`},
		{api + "limits: {}", "line 4: limits: is given twice"},
		{api + "    tiers:\n      free: {concurrency: x}", `line 5: limit "api": tier "free": concurrency:`},
		{api + "    keys:\n      secret: {concurrency: x}", `line 5: limit "api": a key's rule: concurrency:`},
		{api + "    keys:\n      secret: unlimited\n      secret: unlimited", `line 6: limit "api": keys: this name is given twice`},
		{api + "    keys: {\"\": unlimited}", `line 4: limit "api": keys: a name must be from 1 to 1024`},
		{api + "    keys: [a]", `line 4: limit "api": keys: must map names`},
		{api + "    classes: {a: 60%, b: 60%}", `line 4: limit "api": classes: the shares add up`},
		{api + "  other:", `line 4: limit "other": rule: must name its algorithm`},
		{api + "other: {concurrency: 1}", `line 4: other: unknown field; each limit goes indented`},
		{api + "    <<: 5", "line 4: <<: must be an alias of a mapping"},
		{api + "    burst: !env N", `line 4: yaml: the tag "!env"`},
		{api + "\tburst: 5", "line 4: yaml: indent with spaces"},
		{"limits:\n  api:\n    concurrency:\u00a01\n    hold: 1s", "line 3: yaml: a no-break space"},
		{"limits:\n \u00a0api: unlimited", "line 2: yaml: indent with plain spaces"},
		{"```yaml\n" + api + "```", "line 1: yaml: remove the Markdown fence"},
		{api + "    burst: [", "line 4: yaml: "},
		{api + "# caf\xe9 \n", "save the file as UTF-8"},
		{"limit: {}", `line 1: limit: unknown field; did you mean "limits"?`},
		{"limits:\n  - name: api", "line 2: limits: must map names"},
		{"- a", `line 1: limits: the file must start with "limits:"`},
		{"x-a: 1", "line 1: limits: is missing"},
		{"", "the file is empty"},
		{"# nothing\n---\n", "the file is empty"},
		{"limits:\n", "line 1: limits: is empty"},
		{"limits: &a {b: *a}", "contains itself"},
		{"limits: " + strings.Repeat("[", 100) + strings.Repeat("]", 100), "nested more than"},
		{bomb, "with aliases expanded"},
		{strings.Repeat(" ", maxBytes+1), "larger than 4 MiB"},
	} {
		set, err := Parse([]byte(c[0]))
		if _, ok := errors.AsType[*bucket.FieldError](err); !ok || set != nil ||
			!strings.Contains(err.Error(), c[1]) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q:\ngot  %v\nwant %s", clip(c[0]), err, c[1])
		}
	}
}

func FuzzRate(f *testing.F) {
	for _, seed := range []string{"60/m", "10,000 per 1h30m", "1.000/h", "1e3 r/0.5 months"} {
		f.Add(seed, uint8(1))
	}
	f.Fuzz(func(t *testing.T, rate string, algorithm uint8) {
		if rule, err := ParseRule(map[string]any{bucket.Algorithm(1 + algorithm%5).String(): rate}, bucket.Rule{}); err == nil {
			checkRoundTrip(t, rule)
		} else if _, ok := errors.AsType[*bucket.FieldError](err); !ok {
			t.Errorf("%v names no field", err)
		}
	})
}

func FuzzFile(f *testing.F) {
	for _, block := range documented(f) {
		f.Add([]byte(block))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		set, err := Parse(text)
		if err == nil {
			if err := policy.New(1).SetFile(set); err != nil {
				t.Errorf("a file that was read cannot be used: %v", err)
			}
		} else if _, ok := errors.AsType[*bucket.FieldError](err); !ok || strings.ContainsAny(err.Error(), "\n\x1b") {
			t.Errorf("error %q", err)
		}
	})
}

func BenchmarkParseRule(b *testing.B) {
	fields := map[string]any{"token_bucket": "60/m", "burst": 120.0}
	b.ReportAllocs()
	for b.Loop() {
		if _, err := ParseRule(fields, bucket.Rule{}); err != nil {
			b.Fatal(err)
		}
	}
}
