package node_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/nodetest"
)

const usageLimits = `limits:
  plan:
    fixed_window: 1000/month
    tiers: {trial: {token_bucket: 1/24h, burst: 10}}
  hourly: {fixed_window: 100/h}
  big:    {fixed_window: 1000000/month}
  logins: {sliding_window: 5/h, hash_keys: true}
  jobs:   {concurrency: 3, hold: 1h}
  tenant: {fixed_window: 10/h}
  trying: {fixed_window: 2/h, shadow: true}
`

func onUsageLimits(t *testing.T, story func(*testing.T, *nodetest.Network, []*node.Node)) {
	onCluster(t, 3, node.Config{Limits: []byte(usageLimits)}, story)
}

func chargeKey(t testing.TB, n *node.Node, limit, key string, cost int64) {
	must(n.Charge(t.Context(), bucket.Request{Limit: limit, Key: key, Cost: cost}))
}

// listUsage asks the nodes in turn for every page, and requires that no key comes twice.
func listUsage(t *testing.T, req api.UsageRequest, nodes ...*node.Node) map[string]api.KeyUsage {
	t.Helper()
	all := map[string]api.KeyUsage{}
	for i := 0; ; i++ {
		page, err := nodes[i%len(nodes)].Usage(t.Context(), req)
		if err != nil || req.Count > 0 && len(page.Keys) > req.Count {
			t.Fatalf("a page of %d keys, %v", len(page.Keys), err)
		}
		for _, k := range page.Keys {
			if _, twice := all[k.Key]; twice {
				t.Fatalf("%q is listed twice", k.Key)
			}
			all[k.Key] = k
		}
		if req.Cursor = page.Next; page.Next == "" {
			return all
		}
	}
}

func wantListed(t *testing.T, n *node.Node, req api.UsageRequest, keys ...string) {
	t.Helper()
	if got := slices.Sorted(maps.Keys(listUsage(t, req, n))); !slices.Equal(got, keys) {
		t.Errorf("%+v lists %q, want %q", req, got, keys)
	}
}

func TestUsageFollowsABillingMonth(t *testing.T) {
	month := func(m time.Month) time.Time { return time.Date(2031, m, 1, 0, 0, 0, 0, time.UTC) }
	n, clock := nodetest.New(t, month(time.January).Add(time.Hour), node.Config{Limits: []byte(usageLimits)})
	want := func(rows ...api.KeyUsage) {
		t.Helper()
		got := listUsage(t, api.UsageRequest{Limit: "plan"}, n)
		for _, row := range rows {
			row.Algorithm, row.Capacity = "fixed_window", 1000
			row.WindowStart, row.WindowEnd = month(clock.Now().UTC().Month()), month(clock.Now().UTC().Month()+1)
			if got[row.Key] != row || len(got) != len(rows) {
				t.Fatalf("got %+v, want %+v among %d", got, row, len(rows))
			}
		}
	}
	chargeKey(t, n, "plan", "t7", 2500)
	chargeKey(t, n, "plan", "quiet", 80)
	chargeKey(t, n, "hourly", "t7", 1)
	must(n.Pause(t.Context(), on("plan", "banned"), time.Hour))
	want(api.KeyUsage{Key: "t7", Used: 2500, Debt: 1500}, api.KeyUsage{Key: "quiet", Used: 80},
		api.KeyUsage{Key: "banned", PausedUntil: clock.Now().Add(time.Hour).UTC()})
	if d := must(n.Peek(t.Context(), on("plan", "t7"))); d.Used != 2500 || d.Allowed || d.Remaining != 0 {
		t.Errorf("peek got %+v", d)
	}

	// An estimate that is settled after the month's end corrects that month's total.
	clock.Advance(month(time.February).Sub(clock.Now()) - time.Minute)
	held := must(n.Reserve(t.Context(), bucket.Terms{}, bucket.Request{Limit: "plan", Key: "quiet", Cost: 500}))
	clock.Advance(2 * time.Minute)
	must(n.Settle(t.Context(), held.Reservation, 37))
	clock.Advance(20 * 24 * time.Hour)
	want(api.KeyUsage{Key: "t7", Used: 1500, Debt: 500, Previous: 2500}, api.KeyUsage{Key: "quiet", Previous: 117})
	clock.Advance(month(time.March).Sub(clock.Now()))
	want(api.KeyUsage{Key: "t7", Used: 500}) // January's total has had the debt.
	clock.Advance(month(time.May).Sub(clock.Now()))
	wantListed(t, n, api.UsageRequest{Limit: "plan"})
}

func TestUsageListsEveryKeyOnceThroughChanges(t *testing.T) {
	onUsageLimits(t, func(t *testing.T, network *nodetest.Network, nodes []*node.Node) {
		const keys = 2000
		name := func(i int) string { return fmt.Sprintf("\xff\x00%d", i) }
		for i := range keys {
			chargeKey(t, nodes[i%3], "big", name(i), int64(i+1))
		}
		wantAll := func(got map[string]api.KeyUsage) {
			t.Helper()
			for i := range keys {
				if got[name(i)].Used != int64(i+1) {
					t.Fatalf("key %d is %+v, among %d", i, got[name(i)], len(got))
				}
			}
		}
		for _, count := range []int{7, 500, 0, keys, api.MaxUsageCount} {
			wantAll(listUsage(t, api.UsageRequest{Limit: "big", Count: count}, nodes...))
		}

		got, req := map[string]api.KeyUsage{}, api.UsageRequest{Limit: "big", Count: 100}
		for i := 0; i == 0 || req.Cursor != ""; i++ {
			switch chargeKey(t, nodes[0], "big", fmt.Sprint("new", i), 1); i {
			case 5:
				network.Kill(nodes[2])
			case 12:
				network.Start(t, "n4", node.Config{Limits: []byte(usageLimits)})
			}
			page := must(nodes[i%2].Usage(t.Context(), req))
			for _, k := range page.Keys {
				k.Used += got[k.Key].Used
				got[k.Key] = k
			}
			req.Cursor = page.Next
		}
		wantAll(got)

		time.Sleep(3 * time.Second)
		if page, err := nodes[2].Usage(t.Context(), req); !errors.Is(err, bucket.ErrUnavailable) {
			t.Errorf("a node that is cut off lists %d keys, %v", len(page.Keys), err)
		}
	})
}

func TestUsageIsNeverSilentlyIncomplete(t *testing.T) {
	onCluster(t, 3, node.Config{Limits: []byte(usageLimits), Replicas: 1, DataDir: t.TempDir()}, func(t *testing.T, network *nodetest.Network, nodes []*node.Node) {
		network.Kill(nodes[2])
		time.Sleep(5 * time.Second)
		if _, err := nodes[0].Usage(t.Context(), api.UsageRequest{Limit: "plan"}); !errors.Is(err, bucket.ErrUnavailable) || !strings.Contains(err.Error(), "doubt") {
			t.Errorf("with a third of the keys missing: %v", err)
		}
	})
}

func TestUsageFilters(t *testing.T) {
	onUsageLimits(t, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		n := nodes[0]
		for key, cost := range map[string]int64{"a/1": 7, "a/2": 80, "b/1": 79, "b/2": 140} {
			chargeKey(t, n, "hourly", key, cost)
		}
		must(n.Pause(t.Context(), on("hourly", "a/1"), time.Minute))
		wantListed(t, n, api.UsageRequest{Limit: "hourly", Prefix: "a/"}, "a/1", "a/2")
		wantListed(t, n, api.UsageRequest{Limit: "hourly", Near: 0.8}, "a/2", "b/2")
		wantListed(t, n, api.UsageRequest{Limit: "hourly", Near: 0.07, Prefix: "a"}, "a/1", "a/2")
		wantListed(t, n, api.UsageRequest{Limit: "hourly", Paused: true}, "a/1")
		wantListed(t, n, api.UsageRequest{Limit: "unknown"})

		// A key is measured against its present rule, though it has made no call since.
		if err := n.SetOverride("hourly", "b/2", bucket.SlidingWindow(1000, time.Hour)); err != nil {
			t.Fatal(err)
		}
		wantListed(t, n, api.UsageRequest{Limit: "hourly", Near: 0.8}, "a/2")
		if k := listUsage(t, api.UsageRequest{Limit: "hourly"}, n)["b/2"]; k.Used != 140 || k.Capacity != 1000 || k.Algorithm != "sliding_window" {
			t.Errorf("under an override: %+v", k)
		}

		check(t, n, bucket.Request{Limit: "plan", Key: "t", Tier: "trial", Cost: 9})
		must(n.Pause(t.Context(), on("plan", "t"), time.Minute))
		check(t, n, bucket.Request{Limit: "jobs", Cost: 2})
		trial, jobs := listUsage(t, api.UsageRequest{Limit: "plan", Near: 0.9}, n)["t"], listUsage(t, api.UsageRequest{Limit: "jobs"}, n)[""]
		if trial.Used != 9 || trial.Capacity != 10 || trial.PausedUntil.IsZero() || !trial.WindowEnd.IsZero() || jobs.Used != 2 {
			t.Errorf("under a tier: %+v; permits: %+v", trial, jobs)
		}

		for field, req := range map[string]api.UsageRequest{
			"limit": {}, "near": {Limit: "plan", Near: 80}, "count": {Limit: "plan", Count: api.MaxUsageCount + 1},
			"cursor": {Limit: "plan", Cursor: "gEAA"}, "prefix": {Limit: "plan", Prefix: strings.Repeat("x", 2000)},
		} {
			if _, err := n.Usage(t.Context(), req); err == nil || !strings.HasPrefix(err.Error(), field+":") {
				t.Errorf("a bad %s gave %v", field, err)
			}
		}
	})
}

func TestUsageOfALeasedKeyIsExact(t *testing.T) {
	onUsageLimits(t, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		wantAdmitted(t, 2500, 2500, nodes, on("big", "hot"))
		if k := listUsage(t, api.UsageRequest{Limit: "big"}, nodes[1])["hot"]; k.Used != 2500 {
			t.Errorf("got %+v", k)
		}
	})
}

func TestAPageOfLongKeysIsBounded(t *testing.T) {
	n, _ := nodetest.New(t, time.Now(), node.Config{Limits: []byte(usageLimits)})
	for i := range 2500 {
		chargeKey(t, n, "big", fmt.Sprintf("%01000d", i), 1)
	}
	req := api.UsageRequest{Limit: "big", Count: api.MaxUsageCount}
	if first, all := must(n.Usage(t.Context(), req)), listUsage(t, req, n); len(first.Keys) > 1100 || len(first.Keys) < 1000 || len(all) != 2500 {
		t.Errorf("%d keys in a page, and %d in all", len(first.Keys), len(all))
	}
}

func TestExplainNamesTheRuleThatWins(t *testing.T) {
	n, _ := nodetest.New(t, time.Now(), node.Config{Limits: []byte(`limits:
  api: {fixed_window: 10/h, hash_keys: true, tiers: {paid: {fixed_window: 20/h}, same: {fixed_window: 10/h}}, keys: {acme: {fixed_window: 30/h}}}`)})
	if err := errors.Join(n.SetOverride("api", "vip", bucket.FixedWindow(40, time.Hour)), n.SetScale("api", 2)); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		req    bucket.Request
		source bucket.Source
		amount int64
		why    string
	}{
		{bucket.Request{Limit: "api", Key: "k"}, bucket.FromLimit, 20, "the limit's own rule; the limit is scaled by 2"},
		{bucket.Request{Limit: "api", Key: "k", Tier: "gold"}, bucket.FromLimit, 20, `has no tier "gold"`},
		{bucket.Request{Limit: "api", Key: "k", Tier: "Paid"}, bucket.FromTier, 40, `the tier "Paid"`},
		{bucket.Request{Limit: "api", Key: "k", Tier: "same"}, bucket.FromTier, 20, `the tier "same"`},
		{bucket.Request{Limit: "api", Key: "acme", Tier: "paid"}, bucket.FromKey, 60, "in the limits file"},
		{bucket.Request{Limit: "api", Key: "vip", Tier: "paid"}, bucket.FromOverride, 80, "override"},
		{with(bucket.FixedWindow(7, time.Hour)), bucket.FromCall, 7, "with the call"},
	} {
		e, d := must(n.Explain(c.req)), must(n.Peek(t.Context(), c.req))
		if e.Source != c.source || e.Rule.Amount != c.amount || d.Amount != c.amount || !strings.Contains(e.String(), c.why) {
			t.Errorf("%+v: %v, because %v; peek has %d", c.req, e.Rule, e, d.Amount)
		}
	}
}

func TestTopRanksByCost(t *testing.T) {
	onUsageLimits(t, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		wantAdmitted(t, 50, 50, nodes, on("big", "many"))
		check(t, nodes[1], bucket.Request{Limit: "big", Key: "large", Cost: 900_000})
		chargeKey(t, nodes[2], "big", "charged", 7000)
		must(nodes[0].Refund(t.Context(), bucket.Request{Limit: "big", Key: "charged", Cost: 1000}))
		held := must(nodes[0].Reserve(t.Context(), bucket.Terms{}, bucket.Request{Limit: "big", Key: "settled", Cost: 8000}))
		must(nodes[1].Settle(t.Context(), held.Reservation, 37))
		want := []node.KeyCount{
			{Key: "large", Allowed: 1, Cost: 900_000}, {Key: "charged", Cost: 6000}, {Key: "many", Allowed: 50, Cost: 50}, {Key: "settled", Allowed: 1, Cost: 37},
		}
		if got := must(nodes[0].TopBy(t.Context(), "big", 10, api.ByCost)); !slices.Equal(got, want) {
			t.Errorf("by cost: %v", got)
		}
		if got := must(nodes[0].Top(t.Context(), "big", 1)); got[0] != want[2] {
			t.Errorf("by calls: %v", got)
		}
	})
}

func TestTopShowsRefusalsOfGroupsAndShadows(t *testing.T) {
	onUsageLimits(t, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		wantAdmitted(t, 10, 30, nodes, on("hourly", "looper"), on("tenant", "acme"))
		wantAdmitted(t, 5, 5, nodes, on("trying", "k"))
		wantAdmitted(t, 300, 300, nodes[:1], on("trying", "hot")) // most are remembered refusals
		for limit, want := range map[string][]node.KeyCount{
			"hourly": {{Key: "looper", Allowed: 10, Denied: 20, Cost: 10}},
			"tenant": {{Key: "acme", Allowed: 10, Denied: 20, Cost: 10}},
			"trying": {{Key: "hot", Allowed: 300, Shadowed: 298, Cost: 2}, {Key: "k", Allowed: 5, Shadowed: 3, Cost: 2}},
		} {
			if got := must(nodes[1].Top(t.Context(), limit, 10)); !slices.Equal(got, want) {
				t.Errorf("%s: got %v, want %v", limit, got, want)
			}
		}
		for _, l := range must(nodes[0].ClusterStats(t.Context())) {
			if want := map[string]int64{"tenant": 20}[l.Name]; l.Refused != want {
				t.Errorf("%s counts %d refusals of its own, want %d", l.Name, l.Refused, want)
			}
		}
	})
}
