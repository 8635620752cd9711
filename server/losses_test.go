package server_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/rlnode/rlnode/api"
	pb "github.com/rlnode/rlnode/api/rlnodev1"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/nodetest"
	"github.com/rlnode/rlnode/server"
)

// oddName is a node's name that a careless page would take for markup.
const oddName = `<b id="made">n5`

// loseTwoOfFive cuts n4 and the node of oddName off from a cluster with data
// directories. It serves n1, which has keys in doubt, and n4, which is a minority.
func loseTwoOfFive(t *testing.T) (doubting, waiting *site) {
	var network nodetest.Network
	cfg := node.Config{Limits: []byte(testLimits), DataDir: t.TempDir(), Replicas: 1} // With one copy, it does not matter which is lost first.
	nodes := network.Cluster(t, 4, cfg)
	odd := network.Start(t, oddName, cfg)
	eventually(t, "the roster to settle", func() bool {
		members := nodes[0].Members()
		return len(members) == 5 && !slices.ContainsFunc(members, func(m node.Member) bool { return m.State != "active" })
	})
	network.Kill(nodes[3], odd)
	eventually(t, "a doubt", func() bool { return len(nodes[0].Stats().DoubtHolders) == 2 && len(nodes[0].Members()) == 3 })
	eventually(t, "a minority", func() bool { return len(nodes[3].Stats().Awaited) == 4 })
	return serve(t, server.Config{}, nodes[0]), serve(t, server.Config{}, nodes[3])
}

func TestADoubtShowsUntilItsHoldersAreForgotten(t *testing.T) {
	t.Parallel()
	s, _ := loseTwoOfFive(t)
	cluster := pb.NewClusterClient(s.dial())

	roster := decode[api.MembersResponse](s.get("/v1/members").want(200, "in doubt", "rlnode members forget NAME"))
	dead := slices.DeleteFunc(slices.Concat(roster.Missing, roster.Members), func(m api.Member) bool { return m.State == "active" })
	want := []api.Member{{Name: oddName, Addr: oddName, State: "failed", Awaited: true}, {Name: "n4", Addr: "n4", State: "failed", Awaited: true}}
	if slices.SortFunc(dead, func(a, b api.Member) int { return strings.Compare(a.Name, b.Name) }); !slices.Equal(dead, want) {
		t.Errorf("dead: %+v", dead)
	}
	if overGRPC, err := cluster.Members(t.Context(), &pb.MembersRequest{}); len(overGRPC.GetMembers())+len(overGRPC.GetMissing()) != 5 || overGRPC.GetMembers()[1].GetDisk() != "sound" {
		t.Errorf("over gRPC: %v, %v", overGRPC, err)
	}
	stats, err := cluster.Stats(t.Context(), &pb.StatsRequest{})
	doubted := stats.GetNode().GetDoubtPartitions()
	if doubted == 0 || stats.GetNode().GetDoubtShare() != float64(doubted)/64 || !slices.Equal(stats.GetNode().GetDoubtHolders(), []string{oddName, "n4"}) {
		t.Fatalf("stats: %v, %v", stats, err)
	}
	s.get("/readyz").want(200)
	s.get("/metrics").want(200, fmt.Sprintf("rlnode_doubt_partitions %d\n", doubted), "rlnode_held_back_partitions 0\n",
		`rlnode_awaited{member="n4",reason="doubt"} 1`, `rlnode_awaited{member="<b id=\"made\">n5",reason="doubt"} 1`)

	for _, m := range dead {
		s.post("/v1/forget", fmt.Sprintf(`{"name":%q}`, m.Name)).want(200)
	}
	s.awaitMetric(fmt.Sprintf("rlnode_held_back_partitions %d", doubted))
	s.get("/v1/stats").want(200, `"doubt_partitions":0`, fmt.Sprintf(`"held_back_partitions":%d`, doubted))
	if roster = decode[api.MembersResponse](s.get("/v1/members").want(200, "held back")); len(roster.Members) != 3 || roster.Missing != nil {
		t.Errorf("still listed: %+v", roster)
	}
}

func TestAMinoritySaysWhomItWaitsForAndChangesNothing(t *testing.T) {
	t.Parallel()
	_, s := loseTwoOfFive(t)
	conn := s.dial()
	cluster := pb.NewClusterClient(conn)

	s.get("/healthz").want(200)
	s.get("/readyz").want(503, "n1, n2, n3", "rlnode members forget NAME")
	s.get("/v1/HealthCheck").want(503, "n1, n2, n3")
	if h, err := healthpb.NewHealthClient(conn).Check(t.Context(), &healthpb.HealthCheckRequest{}); h.GetStatus().String() != "NOT_SERVING" {
		t.Errorf("health %v, %v", h, err)
	}
	s.get("/metrics").want(200, `rlnode_awaited{member="n1",reason="not_ready"} 1`, "rlnode_ready 0\n")
	for _, m := range decode[api.MembersResponse](s.get("/v1/members").want(200, "This node is not ready")).Members {
		if m.Awaited == m.Reachable {
			t.Errorf("want each member either in reach or awaited: %+v", m)
		}
	}

	s.post("/v1/override", `{"limit":"api","key":"k","rule":"unlimited"}`).want(503, `"reason":"unavailable"`, "nothing was changed")
	s.post("/v1/scale", `{"limit":"api","factor":2}`).want(503, `"reason":"unavailable"`, "nothing was changed")
	wantCode(t, errOf(cluster.Override(t.Context(), &pb.OverrideRequest{Limit: "api", Key: "k", Rule: &pb.Rule{Unlimited: true}})), codes.Unavailable, "no majority")
	wantCode(t, errOf(cluster.Scale(t.Context(), &pb.ScaleRequest{Limit: "api", Factor: 2})), codes.Unavailable, "no majority")
	if limits := s.get("/v1/limits").want(200).body; strings.Contains(limits, "overrides") || strings.Contains(limits, `"scale":2`) {
		t.Errorf("a refused change took effect: %s", limits)
	}

	for _, name := range s.node.Stats().Awaited {
		s.post("/v1/forget", fmt.Sprintf(`{"name":%q}`, name)).want(200)
	}
	s.awaitMetric("rlnode_no_quorum_total 1")
	s.get("/v1/members").want(200, "carried on with no quorum")
	s.get("/v1/stats").want(200, `"no_quorum":1`)
}

func TestStatusPageShowsDoubtAndWaiting(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	doubting, waiting := loseTwoOfFive(t)
	for _, c := range []struct {
		site                             *site
		health, alert, member, up, doubt string
	}{
		{doubting, "needs attention", "Waiting for " + oddName + ", n4: start them", oddName + " · awaitedfailed", "3 of 5", "%"},
		{waiting, "not ready", "n1, n2, n3; start them", "n1 · awaitedunreachable", "1 of 5", "none"},
	} {
		b.open(c.site.base + "/")
		b.awaitText("#health", c.health)
		b.awaitText("#alerts", c.alert)
		b.awaitText("#members", c.member)
		b.awaitText("#total-up", c.up)
		b.awaitText("#total-doubt", c.doubt)
		b.awaitText("#near-note", "The list may be incomplete")
		if b.eval(`document.querySelectorAll("#made").length`) != 0.0 {
			t.Error("a name became markup")
		}
	}
	if len(b.errors) > 0 {
		t.Errorf("the browser reported %v", b.errors)
	}
}
