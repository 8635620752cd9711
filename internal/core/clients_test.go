package core

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/core/policy"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
)

// The old relay is usually a node that is about to leave, and would take the
// client's answers with it.
func TestAnOvertakenPingDoesNotBringAnOldRelayBack(t *testing.T) {
	m := New(Config{
		Self: roster.Member{ID: 1, Name: "a", Replicas: 2}, Partitions: 4, Place: RingPlace(4), Registry: buckets.NewRegistry(0),
		Policy: policy.New(1), Log: slog.New(slog.DiscardHandler), Alarm: func(clock.Instant) {},
	})
	const client = protocol.ClientBit | 7
	relays := []*protocol.Conn{m.Links.Open(2, nil, protocol.WakeFunc(func() {})), m.Links.Open(3, nil, protocol.WakeFunc(func() {}))}
	for _, step := range []struct {
		via, want int
		use       uint64
	}{{via: 1, use: 2, want: 1}, {via: 0, use: 1, want: 1}, {via: 0, use: 3, want: 0}} {
		if err := m.receivePing(protocol.Origin{ID: client, Caller: new(ops.Caller), Via: relays[step.via]}, protocol.PingBody{Use: step.use}.Append(nil), 1); err != nil {
			t.Fatal(err)
		}
		if got := m.Links.Find(client).Route(); got != relays[step.want] {
			t.Errorf("after ping %d the client is answered through node %d", step.use, got.Peer.ID)
		}
	}
}

func TestAClientsViewNamesNoRule(t *testing.T) {
	const rule = "another-teams-plan"
	v := roster.NewView(&roster.Roster{
		Cluster: 1, Number: 2, Members: []roster.Member{{ID: 1, Name: "node-a", State: roster.Active, Replicas: 2}},
		Allowances: roster.Allowances{Term: 2, Members: 1, Rules: []roster.Allowance{{Spec: rule, Capacity: 1000}}},
	}, RingPlace(4))
	sent := string(new(clients).encode(v))
	if strings.Contains(sent, rule) || !strings.Contains(sent, "node-a") {
		t.Errorf("a client is sent %q", sent)
	}
	if !strings.Contains(string(v.Append(nil)), rule) {
		t.Error("the members' own view has lost the rule")
	}
}
