package node_test

import (
	"bytes"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/nodetest"
)

const horizonLimits = `limits:
  api:    {token_bucket: 1/s, burst: 1, penalty: {after: 3/m, ban: 1m}}
  window: {sliding_window: 1/s}
  other:  {token_bucket: 1/s, burst: 1}
  leaky:  {leaky_bucket: 1/s}
  fast:   {token_bucket: 100/s, burst: 100}
  hourly: {token_bucket: 3600/h, burst: 3600}
  open:   {unlimited: true, tiers: {free: {token_bucket: 1/s, burst: 1}}}
  shadow: {token_bucket: 1/s, burst: 1, shadow: true, tiers: {free: {token_bucket: 1/s, burst: 1, shadow: false}}}
`

const boundKeys = 60

// eachKey calls f with like for enough keys that any two of five nodes hold some.
func eachKey(like bucket.Request, f func(bucket.Request)) {
	for i := range boundKeys {
		like.Key = fmt.Sprint(i)
		f(like)
	}
}

// tally checks each key once. A degraded yes counts as doubt.
func tally(t *testing.T, n *node.Node, like bucket.Request) (admitted, doubted int) {
	eachKey(like, func(req bucket.Request) {
		if d, err := n.Check(t.Context(), req); d.Degraded || errors.Is(err, bucket.ErrUnavailable) {
			doubted++
		} else if d.Allowed {
			admitted++
		}
	})
	return admitted, doubted
}

// wantBoundForAMinute kills nodes that are all the holders of some keys, and checks those on n.
func wantBoundForAMinute(t *testing.T, net *nodetest.Network, n *node.Node, like bucket.Request, holders ...*node.Node) {
	t.Helper()
	net.Kill(holders...)
	time.Sleep(20 * time.Second)
	if admitted, doubted := tally(t, n, like); admitted != 0 || doubted == 0 {
		t.Errorf("%d keys were admitted and %d were in doubt, want none and some", admitted, doubted)
	}
	if admitted, _ := tally(t, n, bucket.Request{Limit: "other"}); admitted != boundKeys {
		t.Errorf("another limit admitted %d of %d", admitted, boundKeys)
	}
	time.Sleep(80 * time.Second)
	if admitted, _ := tally(t, n, like); admitted != boundKeys {
		t.Errorf("past the horizon %d of %d were admitted", admitted, boundKeys)
	}
}

// Each of these binds a key for a minute, which is not the time that its rule takes to refill.

func bindByPause(t *testing.T, n *node.Node, req bucket.Request) {
	must(n.Pause(t.Context(), req, time.Minute))
}

func bindByDebt(t *testing.T, n *node.Node, req bucket.Request) {
	req.Cost = 60
	must(n.Charge(t.Context(), req))
}

func bindBySettle(t *testing.T, n *node.Node, req bucket.Request) {
	must(n.Settle(t.Context(), reserved(t, n, bucket.Terms{}, req), 60))
}

func bindBySlots(t *testing.T, n *node.Node, req bucket.Request) {
	for range 60 {
		if b := must(n.Book(t.Context(), time.Hour, req)); !b.Allowed {
			t.Fatalf("got %+v", b)
		}
	}
}

func bindByBan(t *testing.T, n *node.Node, req bucket.Request) {
	for range 4 {
		check(t, n, req)
	}
}

func bindByCostlyCheck(t *testing.T, n *node.Node, req bucket.Request) {
	req.Cost = 60
	check(t, n, req)
}

func bindByCostlySlot(t *testing.T, n *node.Node, req bucket.Request) {
	check(t, n, req)
	req.Cost = 59
	must(n.Book(t.Context(), time.Hour, req))
}

func bindByThrottledCheck(t *testing.T, n *node.Node, req bucket.Request) {
	if err := n.Throttle(t.Context(), bucket.Request{Limit: req.Limit}, 0.01, time.Hour); err != nil {
		t.Fatal(err)
	}
	bindByCostlyCheck(t, n, req)
}

func TestWhatOutlastsTheRefillBindsAKeyWhoseHoldersAreAllMissing(t *testing.T) {
	for name, c := range map[string]struct {
		bind        func(*testing.T, *node.Node, bucket.Request)
		limit, tier string // The tier is that of the later checks.
	}{
		"pause":                         {bindByPause, "api", ""},
		"pause of a window":             {bindByPause, "window", ""},
		"pause of an unlimited key":     {bindByPause, "open", ""},
		"pause under an unlimited rule": {bindByPause, "open", "free"},
		"pause under a shadow rule":     {bindByPause, "shadow", "free"},
		"debt":                          {bindByDebt, "api", ""},
		"debt of a window":              {bindByDebt, "window", ""},
		"settled debt":                  {bindBySettle, "api", ""},
		"settled debt of a window":      {bindBySettle, "window", ""},
		"slots":                         {bindBySlots, "api", ""},
		"slots of a window":             {bindBySlots, "window", ""},
		"ban":                           {bindByBan, "api", ""},
		"costly check":                  {bindByCostlyCheck, "leaky", ""},
		"costly slot":                   {bindByCostlySlot, "leaky", ""},
		"throttled check":               {bindByThrottledCheck, "fast", ""},
	} {
		t.Run(name, func(t *testing.T) {
			onCluster(t, 5, node.Config{Limits: []byte(horizonLimits)}, func(t *testing.T, net *nodetest.Network, nodes []*node.Node) {
				eachKey(bucket.Request{Limit: c.limit}, func(req bucket.Request) { c.bind(t, nodes[4], req) })
				wantBoundForAMinute(t, net, nodes[0], bucket.Request{Limit: c.limit, Tier: c.tier}, nodes[3:]...)
			})
		})
	}
}

func TestAnImportedPauseHasAHorizon(t *testing.T) {
	cfg, like := node.Config{Limits: []byte(horizonLimits)}, bucket.Request{Limit: "hourly"}
	onCluster(t, 5, cfg, func(t *testing.T, net *nodetest.Network, nodes []*node.Node) {
		var elsewhere nodetest.Network
		var export bytes.Buffer
		old := elsewhere.Cluster(t, 1, cfg)[0]
		eachKey(like, func(req bucket.Request) { bindByPause(t, old, req) })
		must(old.Export(t.Context(), &export, nil))
		must(nodes[4].Import(t.Context(), &export, nil))
		wantBoundForAMinute(t, net, nodes[0], like, nodes[3:]...)
	})
}

func TestWhatAnOnlyHolderDecidesHasAHorizon(t *testing.T) {
	for limit, bind := range map[string]func(*testing.T, *node.Node, bucket.Request){"api": bindByBan, "leaky": bindByCostlyCheck} {
		like := bucket.Request{Limit: limit}
		t.Run(limit+" with one replica", func(t *testing.T) {
			onCluster(t, 3, node.Config{Limits: []byte(horizonLimits), Replicas: 1}, func(t *testing.T, net *nodetest.Network, nodes []*node.Node) {
				eachKey(like, func(req bucket.Request) { bind(t, nodes[2], req) })
				wantBoundForAMinute(t, net, nodes[0], like, nodes[2])
			})
		})
		t.Run(limit+" before others join", func(t *testing.T) {
			cfg := node.Config{Limits: []byte(horizonLimits)}
			onCluster(t, 1, cfg, func(t *testing.T, net *nodetest.Network, nodes []*node.Node) {
				eachKey(like, func(req bucket.Request) { bind(t, nodes[0], req) })
				for i := 2; i <= 5; i++ {
					nodes = append(nodes, net.Start(t, fmt.Sprint("n", i), cfg))
				}
				time.Sleep(time.Second)
				wantBoundForAMinute(t, net, nodes[0], like, nodes[3:]...)
			})
		})
	}
}

func TestAShortLimitLeavesRoomForSlotsThatAreGoneForGood(t *testing.T) {
	cfg, like := node.Config{Limits: []byte(horizonLimits)}, bucket.Request{Limit: "window"}
	onCluster(t, 5, cfg, func(t *testing.T, net *nodetest.Network, nodes []*node.Node) {
		eachKey(like, func(req bucket.Request) { bindBySlots(t, nodes[0], req) })
		net.Kill(nodes[3:]...)
		time.Sleep(5 * time.Second)
		for _, n := range nodes[3:] {
			net.Start(t, n.Name(), cfg)
		}
		wantBoundForAMinute(t, net, nodes[0], like)
	})
}

func TestSteadyChargesDoNotKeepADoubtUp(t *testing.T) {
	onCluster(t, 5, node.Config{Limits: []byte(horizonLimits)}, func(t *testing.T, net *nodetest.Network, nodes []*node.Node) {
		like := bucket.Request{Limit: "other", Cost: 1}
		net.Kill(nodes[3:]...)
		time.Sleep(time.Second)
		for range 20 { // at half of the rate
			eachKey(like, func(req bucket.Request) { must(nodes[0].Charge(t.Context(), req)) })
			time.Sleep(2 * time.Second)
		}
		if admitted, _ := tally(t, nodes[0], like); admitted != boundKeys {
			t.Errorf("%d of %d keys were admitted", admitted, boundKeys)
		}
	})
}
