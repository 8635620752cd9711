package node_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/nodetest"
)

// Nothing refills while a test runs.
const pauseLimits = `limits:
  api:
    token_bucket: 1/24h
    burst: 10
    tiers:
      window:  {fixed_window: 10/24h}
      sliding: {sliding_window: 10/24h}
      jobs:    {concurrency: 10, hold: 24h}
      hashed:  {fixed_window: 10/24h, hash_keys: true}
      staff:   unlimited
      leased:  {sliding_window: 1000000/24h}
      local:   {fixed_window: 120/24h, local_first: true}
  login:  {sliding_window: 5/24h, hash_keys: true, key_form: email}
  free:   unlimited
  shadow: {fixed_window: 1/24h, shadow: true}
  search:
    fixed_window: 100/24h
    penalty: {after: 3/m, ban: 5m}
    tiers: {staff: unlimited, lenient: {fixed_window: 100/24h, penalty: false}, trying: {fixed_window: 100/24h, shadow: true}}
  strict: {fixed_window: 100/24h, penalty: {after: 100/10m, ban: 1h}}
  local:  {fixed_window: 120/24h, local_first: true, penalty: {after: 20/10m, ban: 1h}}
`

func onPauseLimits(t *testing.T, story func(*testing.T, *nodetest.Network, []*node.Node)) {
	onCluster(t, 3, node.Config{Limits: []byte(pauseLimits)}, story)
}

func ofTier(limit, key, tier string) bucket.Request {
	return bucket.Request{Limit: limit, Key: key, Tier: tier}
}

func wantPaused(t *testing.T, nodes []*node.Node, req bucket.Request) {
	t.Helper()
	for _, n := range nodes {
		for _, d := range []bucket.Decision{check(t, n, req), must(n.Peek(t.Context(), req))} {
			if d.Allowed || d.Reason != bucket.Paused || d.RetryAfter <= 0 {
				t.Fatalf("%+v on %s: got %+v, want paused", req, n.Name(), d)
			}
		}
	}
}

// wantReasons makes a check for each reason, through the nodes in turn.
func wantReasons(t *testing.T, nodes []*node.Node, req bucket.Request, reasons ...bucket.Reason) {
	t.Helper()
	for i, want := range reasons {
		if d := check(t, nodes[i%len(nodes)], req); d.Reason != want {
			t.Fatalf("check %d of %+v: got %+v, want %q", i, req, d, want)
		}
	}
}

// forgetRefusals waits for as long as a hot key's refusal is repeated.
func forgetRefusals() { time.Sleep(100 * time.Millisecond) }

func TestPauseUnpauseAndResetNeedNoTier(t *testing.T) {
	onPauseLimits(t, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		tiers := []string{"", "window", "sliding", "jobs", "hashed", "staff"}
		for _, used := range tiers {
			for _, named := range tiers {
				req, other := ofTier("api", used+"/"+named, used), ofTier("api", used+"/"+named, named)
				left := func(units int) int { return map[bool]int{true: 12, false: units}[used == "staff"] }
				wantAdmitted(t, 4, 4, nodes, req)
				must(nodes[0].Pause(t.Context(), other, time.Hour))
				wantPaused(t, nodes, req)
				must(nodes[1].Unpause(t.Context(), other))
				wantAdmitted(t, left(6), 12, nodes, req)
				must(nodes[1].Pause(t.Context(), req, time.Hour))
				must(nodes[2].Reset(t.Context(), other))
				forgetRefusals()
				wantAdmitted(t, left(10), 12, nodes, req)
			}
		}
	})
}

func TestAnOverrideDoesNotLiftABan(t *testing.T) {
	onPauseLimits(t, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		must(nodes[0].Pause(t.Context(), on("api", "k"), time.Minute))
		must(nodes[0].Pause(t.Context(), on("free", "k"), time.Minute))
		for _, rule := range []bucket.Rule{bucket.LeakyBucket(9, time.Second, 0), {Algorithm: bucket.Unlimited}, {}, bucket.SlidingWindow(9, time.Hour)} {
			if err := nodes[1].SetOverride("api", "k", rule); err != nil {
				t.Fatal(err)
			}
			wantPaused(t, nodes, on("api", "k"))
		}
		wantPaused(t, nodes, on("free", "k"))
		wantAdmitted(t, 0, 3, nodes, on("api", "other"), on("free", "k"))
		time.Sleep(time.Minute)
		wantAdmitted(t, 9, 12, nodes, on("api", "k"))
		wantAdmitted(t, 10, 12, nodes, on("api", "other"), on("free", "k"))
	})
}

func TestAPauseStopsLeasesAndAllowancesOfAnyRule(t *testing.T) {
	onPauseLimits(t, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		must(nodes[0].Pause(t.Context(), on("api", "early"), time.Hour))
		startAllowances(t, nodes, ofTier("api", "other", "local"))
		wantPaused(t, nodes, ofTier("api", "early", "local"))

		local := ofTier("api", "k", "local")
		spendLocally(t, 9, nodes, local)
		must(nodes[0].Pause(t.Context(), on("api", "k"), time.Hour))
		wantPaused(t, nodes, local)
		time.Sleep(time.Minute)
		wantPaused(t, nodes, local)
		must(nodes[0].Unpause(t.Context(), on("api", "k")))
		synctest.Wait()
		wantAdmitted(t, 111, 150, nodes, local)
		must(nodes[0].Reset(t.Context(), on("api", "k")))
		synctest.Wait()
		wantAdmitted(t, 120, 150, nodes, local)

		for _, tier := range []string{"leased", "staff"} {
			req := ofTier("api", tier, tier)
			wantAdmitted(t, 3000, 3000, nodes, req)
			must(nodes[0].Pause(t.Context(), on("api", tier), time.Hour))
			synctest.Wait()
			wantAdmitted(t, 0, 300, nodes, req)
			must(nodes[0].Unpause(t.Context(), on("api", tier)))
			forgetRefusals()
			wantAdmitted(t, 300, 300, nodes, req)
		}
		if d := check(t, nodes[0], ofTier("api", "staff", "staff")); d.Remaining != 0 || d.Capacity != 0 {
			t.Errorf("an unlimited key that is leased got %+v", d)
		}
	})
}

func TestUnpauseWakesWaitersOfEveryRule(t *testing.T) {
	onPauseLimits(t, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		must(nodes[0].Pause(t.Context(), on("api", "k"), time.Hour))
		began, admitted := time.Now(), make(chan bool)
		tiers := []string{"", "window", "jobs", "staff"}
		for _, tier := range tiers {
			go func() { admitted <- must(nodes[1].Wait(t.Context(), ofTier("api", "k", tier))).Allowed }()
		}
		time.Sleep(time.Second)
		must(nodes[2].Unpause(t.Context(), on("api", "k")))
		for range tiers {
			if !<-admitted || time.Since(began) < time.Second || time.Since(began) > 2*time.Second {
				t.Errorf("a waiter was answered after %v", time.Since(began))
			}
		}
	})
}

func TestAListedHashNamesItsKey(t *testing.T) {
	onPauseLimits(t, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		for _, c := range []struct {
			req      bucket.Request
			capacity int
		}{{on("login", "Ann@example.com"), 5}, {ofTier("api", "ann", "hashed"), 10}} {
			wantAdmitted(t, c.capacity, 12, nodes, c.req)
			listed := on(c.req.Limit, must(nodes[0].Top(t.Context(), c.req.Limit, 1))[0].Key)
			wantListed(t, nodes[0], api.UsageRequest{Limit: c.req.Limit, Prefix: "h:"}, listed.Key)
			if d := must(nodes[1].Peek(t.Context(), listed)); d.Allowed || d.Used != int64(c.capacity) {
				t.Errorf("a peek by hash got %+v", d)
			}
			must(nodes[1].Reset(t.Context(), listed))
			must(nodes[1].Pause(t.Context(), listed, time.Hour))
			wantPaused(t, nodes, c.req)
			must(nodes[1].Unpause(t.Context(), listed))

			// A check cannot spend from another's bucket by its hash. Nor can a user log in under that name, and have it reset.
			for _, listed.Tier = range []string{"", c.req.Tier} {
				if d, err := nodes[1].Check(t.Context(), listed); d.Allowed || !errors.As(err, new(*bucket.FieldError)) {
					t.Errorf("a check by hash got %+v, %v", d, err)
				}
			}
			wantAdmitted(t, c.capacity, 12, nodes, c.req)
		}
	})
}

func TestAPenaltyBansAtTheThirdRefusal(t *testing.T) {
	onPauseLimits(t, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		const over, paused = bucket.OverLimit, bucket.Paused
		req := on("search", "k")
		wantAdmitted(t, 100, 100, nodes, req)
		wantReasons(t, nodes, req, over, over)
		for range 5 {
			must(nodes[0].Peek(t.Context(), req))
			check(t, nodes[0], ofTier("search", "k", "lenient"))
			check(t, nodes[0], ofTier("search", "k", "trying"))
			check(t, nodes[0], bucket.Request{Limit: "search", Key: "k", Cost: 101})
		}
		time.Sleep(time.Minute) // which forgets the two
		wantReasons(t, nodes, req, over)
		time.Sleep(59 * time.Second)
		wantReasons(t, nodes, req, over, paused, paused)
		wantPaused(t, nodes, ofTier("search", "k", "staff"))
		ban := listUsage(t, api.UsageRequest{Limit: "search", Paused: true}, nodes[1])["k"]
		if ban.Used != 100 || time.Until(ban.PausedUntil) != 5*time.Minute {
			t.Errorf("the ban is listed as %+v", ban)
		}

		must(nodes[0].Unpause(t.Context(), req))
		forgetRefusals()
		wantReasons(t, nodes, req, over, over, paused)
		must(nodes[0].Refund(t.Context(), bucket.Request{Limit: "search", Key: "k", Cost: 5}))
		time.Sleep(5*time.Minute - time.Second)
		wantPaused(t, nodes, req)
		time.Sleep(time.Second)
		wantReasons(t, nodes, req, 0, 0, 0, 0, 0, over)
	})
}

func TestAPenaltyCountsWhatWouldBeRefusedLocally(t *testing.T) {
	onPauseLimits(t, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		startAllowances(t, nodes, on("local", "other"))
		for limit, want := range map[string][2]int{"strict": {100, 99}, "local": {120, 19}} {
			got := map[bucket.Reason]int{}
			for i := range 600 {
				got[check(t, nodes[i%3], on(limit, "k")).Reason]++
			}
			if got[0] != want[0] || got[bucket.OverLimit] != want[1] || got[bucket.Paused] != 600-want[0]-want[1] {
				t.Errorf("%s: got %v, want %d admitted and %d refused before the ban", limit, got, want[0], want[1])
			}
		}
	})
}

func TestBansAndTheirEndOutliveFailOversAndRestarts(t *testing.T) {
	cfg := node.Config{Limits: []byte(pauseLimits), DataDir: t.TempDir()}
	onCluster(t, 3, cfg, func(t *testing.T, network *nodetest.Network, nodes []*node.Node) {
		const keys = 12
		each := func(do func(key func(string) string)) {
			for i := range keys {
				do(func(name string) string { return fmt.Sprint(name, i) })
			}
		}
		each(func(key func(string) string) {
			for name, refusals := range map[string]int{"banned": 3, "lifted": 3, "warned": 1} {
				check(t, nodes[0], bucket.Request{Limit: "search", Key: key(name), Cost: 100})
				wantAdmitted(t, 0, refusals, nodes, on("search", key(name)))
			}
			must(nodes[1].Unpause(t.Context(), ofTier("search", key("lifted"), "staff")))
			must(nodes[1].Pause(t.Context(), on("free", key("paused")), time.Hour))
			wantAdmitted(t, 10, 10, nodes, ofTier("api", key("reset"), "window"))
			must(nodes[1].Reset(t.Context(), on("api", key("reset"))))
		})
		wantKept := func(nodes []*node.Node, warned bucket.Reason) {
			t.Helper()
			each(func(key func(string) string) {
				wantPaused(t, nodes, on("search", key("banned")))
				wantPaused(t, nodes, on("free", key("paused")))
				wantReasons(t, nodes, on("search", key("lifted")), bucket.OverLimit)
				wantReasons(t, nodes, on("search", key("warned")), warned)
				wantAdmitted(t, 5, 5, nodes, ofTier("api", key("reset"), "window"))
			})
		}
		network.Kill(nodes[2])
		wantKept(nodes[:2], bucket.OverLimit)
		time.Sleep(5 * time.Second)
		closeTogether(t, nodes)
		wantKept(new(nodetest.Network).Cluster(t, 3, cfg), bucket.Paused)
	})
}

func TestWhatAnOutageDoesNotStop(t *testing.T) {
	onPauseLimits(t, func(t *testing.T, network *nodetest.Network, nodes []*node.Node) {
		n := nodes[0]
		network.Kill(n)
		time.Sleep(time.Second)
		for _, req := range []bucket.Request{on("free", "k"), on("shadow", "k"), ofTier("api", "k", "staff")} {
			if d, err := n.Peek(t.Context(), req); err != nil || !d.Allowed || !d.Degraded || !check(t, n, req).Allowed {
				t.Errorf("a peek of %+v got %+v, %v", req, d, err)
			}
			for name, call := range map[string]func() (bucket.Decision, error){
				"pause":   func() (bucket.Decision, error) { return n.Pause(t.Context(), req, time.Hour) },
				"unpause": func() (bucket.Decision, error) { return n.Unpause(t.Context(), req) },
				"reset":   func() (bucket.Decision, error) { return n.Reset(t.Context(), req) },
			} {
				if d, err := call(); !errors.Is(err, bucket.ErrUnavailable) || d.Allowed {
					t.Errorf("%s of %+v got %+v, %v", name, req, d, err)
				}
			}
		}
		for _, n := range []*node.Node{n, startAlone(t, "alone", "")} {
			if err := n.Throttle(t.Context(), with(bucket.FixedWindow(9, time.Hour)), 0.5, time.Minute); !errors.Is(err, bucket.ErrUnavailable) {
				t.Errorf("a throttle on %s got %v", n.Name(), err)
			}
		}
	})
}

func TestAnOverrideExpiresOnEveryNode(t *testing.T) {
	cfg := node.Config{Limits: []byte(pauseLimits), DataDir: t.TempDir()}
	onCluster(t, 3, cfg, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		more, end := bucket.FixedWindow(500, time.Hour), time.Now().Add(time.Minute).UTC()
		if err := errors.Join(nodes[0].SetOverrideFor("strict", "k", more, time.Minute), nodes[0].SetOverrideFor("strict", "kept", more, time.Second),
			nodes[1].SetOverride("strict", "kept", more)); err != nil {
			t.Fatal(err)
		}
		want := func(capacity int64, until time.Time) {
			t.Helper()
			for _, n := range nodes {
				limits := must(n.Limits())
				if got := limits[len(limits)-1].OverridesUntil["k"]; got != until ||
					must(n.Peek(t.Context(), on("strict", "k"))).Capacity != capacity || must(n.Peek(t.Context(), on("strict", "kept"))).Capacity != 500 {
					t.Fatalf("%s has %+v", n.Name(), limits[len(limits)-1])
				}
			}
		}
		closeTogether(t, nodes)
		nodes = new(nodetest.Network).Cluster(t, 3, cfg)
		time.Sleep(time.Until(end) - time.Millisecond)
		want(500, end)
		time.Sleep(200 * time.Millisecond)
		want(100, time.Time{})
		for _, d := range []time.Duration{0, -time.Second} {
			if err := nodes[0].SetOverrideFor("strict", "k", more, d); err == nil {
				t.Errorf("an override for %v was set", d)
			}
		}
	})
}

// rewrite gives the nodes a file with the one limit "api".
func rewrite(t *testing.T, path, rule string, nodes ...*node.Node) {
	t.Helper()
	err := os.WriteFile(path+".new", []byte("limits: {api: {"+rule+"}}"), 0o600)
	err = errors.Join(err, os.Rename(path+".new", path))
	for _, n := range nodes {
		err = errors.Join(err, n.Reload())
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestANewAlgorithmStartsFromWhatWasUsed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "limits.yaml")
	rules := []string{"fixed_window: 1000/24h", "token_bucket: 1/24h, burst: 1000", "sliding_window: 1000/24h", "fixed_window: 1000/24h, local_first: true"}
	rewrite(t, path, rules[0])
	onCluster(t, 3, node.Config{LimitsFile: path}, func(t *testing.T, network *nodetest.Network, nodes []*node.Node) {
		for i, rule := range append(rules, rules[1]) {
			if rewrite(t, path, rule, nodes...); i == 2 {
				network.Kill(nodes[2])
				nodes = nodes[:2]
			}
			if d := must(nodes[0].Peek(t.Context(), on("api", "k"))); d.Used < int64(150*i) {
				t.Fatalf("under %s a peek got %+v", rule, d)
			}
			wantAdmitted(t, 150, 150, nodes, on("api", "k")) // fast enough for leases
			awaitReports()
		}
		wantAdmitted(t, 250, 300, nodes, on("api", "k"))
		if k := listUsage(t, api.UsageRequest{Limit: "api"}, nodes...)["k"]; k.Used != 1000 || nodes[0].Stats().Restarted != nil {
			t.Errorf("the key is listed as %+v, and restarts are %v", k, nodes[0].Stats().Restarted)
		}

		// A day's use empties a rule of seconds once, and no more.
		rewrite(t, path, rules[0], nodes...)
		chargeKey(t, nodes[0], "api", "daily", 900)
		rewrite(t, path, "token_bucket: 5/s", nodes...)
		wantAdmitted(t, 0, 9, nodes, on("api", "daily"))
		for range 3 {
			time.Sleep(10 * time.Second)
			wantAdmitted(t, 5, 9, nodes, on("api", "daily"))
		}
	})
}

func TestOneLimitHoldsWhileNodesDifferInAlgorithm(t *testing.T) {
	onCluster(t, 2, node.Config{Limits: []byte("limits: {api: {fixed_window: 100/24h}}")}, func(t *testing.T, network *nodetest.Network, nodes []*node.Node) {
		nodes = append(nodes, network.Start(t, "new", node.Config{Limits: []byte("limits: {api: {sliding_window: 100/24h}}")}))
		for key := range 5 {
			wantAdmitted(t, 100, 300, nodes, on("api", fmt.Sprint(key)))
		}
	})
}

func TestALimitThatRestartsIsNamed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "limits.yaml")
	for rule, cause := range map[string]string{
		"fixed_window: 9/h, hash_keys: true":                        "hash_keys",
		"fixed_window: 9/h, key_form: email":                        "key_form",
		"fixed_window: 9/h, tiers: {batch: {concurrency: 1}}":       "concurrency",
		"sliding_window: 9/h, keys: {probe: unlimited}, shadow: on": "",
	} {
		synctest.Test(t, func(t *testing.T) {
			var log bytes.Buffer
			rewrite(t, path, "fixed_window: 9/h")
			n := nodetest.Memory(t, 1, node.Config{LimitsFile: path, Logger: slog.New(slog.NewTextHandler(&log, nil))})[0]
			rewrite(t, path, rule, n)
			synctest.Wait()
			why, named := n.Stats().Restarted["api"]
			if logged := strings.Contains(log.String(), "limit=api cause="); named != (cause != "") || logged != named || !strings.Contains(why, cause) {
				t.Errorf("%s: the cause is %q, and the log has %s", rule, why, &log)
			}
		})
	}
}
