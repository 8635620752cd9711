package cluster

import (
	"log/slog"
	"testing"

	"github.com/rlnode/rlnode/internal/ledger"
	"github.com/rlnode/rlnode/internal/link"
	"github.com/rlnode/rlnode/internal/policy"
	"github.com/rlnode/rlnode/internal/roster"
)

// The old relay is usually a node that is about to leave, and would take the
// client's answers with it.
func TestAnOvertakenPingDoesNotBringAnOldRelayBack(t *testing.T) {
	m := New(Config{
		Self: roster.Member{ID: 1, Name: "a", Replicas: 2}, Partitions: 4, Place: RingPlace(4), Book: ledger.NewBook(0),
		Policy: policy.New(1), Log: slog.New(slog.DiscardHandler), Alarm: func(ledger.Instant) {},
	})
	const client = link.ClientBit | 7
	relays := []*link.Conn{m.Links.Open(2, false, link.WakeFunc(func() {})), m.Links.Open(3, false, link.WakeFunc(func() {}))}
	for _, step := range []struct {
		via, want int
		use       uint64
	}{{via: 1, use: 2, want: 1}, {via: 0, use: 1, want: 1}, {via: 0, use: 3, want: 0}} {
		if err := m.receivePing(link.Origin{ID: client, Via: relays[step.via]}, link.PingBody{Use: step.use}.Append(nil), 1); err != nil {
			t.Fatal(err)
		}
		if got := m.Links.Find(client).Route(); got != relays[step.want] {
			t.Errorf("after ping %d the client is answered through node %d", step.use, got.Peer.ID)
		}
	}
}
