package client_test

import (
	"fmt"
	"log/slog"
	"testing"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/nodetest"
	"github.com/rlnode/rlnode/server"
)

// clusterInMemory is three nodes that reach each other through network, and their clients over loopback.
func clusterInMemory(t *testing.T, network *nodetest.Network, advertise bool) (nodes []standalone) {
	for _, name := range []string{"a", "b", "c"} {
		s := standalone{server: must(server.Listen(server.Config{GRPC: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler)}))}
		cfg := node.Config{Limits: []byte(limits)}
		if advertise {
			cfg.ClientAddr = s.server.GRPCAddr()
		}
		s.Node = network.Start(t, name, cfg)
		s.server.Serve(s.Node)
		t.Cleanup(s.stop)
		nodes = append(nodes, s)
	}
	eventually(t, "every node is active", func() bool {
		active := 0
		for _, n := range nodes {
			for _, m := range n.Members() {
				if m.State == "active" {
					active++
				}
			}
		}
		return active == 9
	})
	return nodes
}

func TestCallsLostBetweenTwoNodesAreSentAgain(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		advertise bool
		source    int
	}{"direct": {true, 2}, "direct from one end": {true, 0}, "relayed": {false, 2}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			network := new(nodetest.Network)
			nodes := clusterInMemory(t, network, c.advertise)
			caller := dial(t, "", nodes[c.source].server.GRPCAddr())
			reqs := make([]bucket.Request, 200)
			for i := range reqs {
				reqs[i] = bucket.Request{Limit: "api", Key: fmt.Sprint(i)}
			}
			network.Cut(nodes[0].Node, nodes[1].Node)
			once := 0
			for i, r := range must(caller.Batch(t.Context(), reqs)) {
				if !r.Allowed || r.Remaining < 18 || r.Remaining > 19 {
					t.Fatalf("key %d: want a yes, charged once or twice; got %+v", i, r)
				}
				once += int(r.Remaining - 18)
			}
			if once == 0 {
				t.Error("the keys that the cut did not touch were charged twice too")
			}
		})
	}
}
