package ring

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/memberlist"
)

// bootName is a node's name in memberlist. Being new at each boot, it avoids
// memberlist's silence about a quick restart and its refusal of a new address.
func bootName(p Peer) string { return p.Name + bootSuffix(p.ID) }

func bootSuffix(id uint64) string { return fmt.Sprintf("/%016x", id) }

// members is memberlist's delegate, and keeps a copy of its live members.
// memberlist calls it under its own lock, so it only records and signals.
type members struct {
	self    Peer
	changed chan struct{}

	mu   sync.Mutex
	live map[string]Peer // by boot name
}

func newMembers(self Peer) *members {
	return &members{self: self, changed: make(chan struct{}, 1), live: make(map[string]Peer)}
}

// peers returns the live members but this one, by name and then ID.
func (m *members) peers() []Peer {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.SortedFunc(maps.Values(m.live), func(a, b Peer) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})
}

func (m *members) NotifyJoin(n *memberlist.Node) {
	if len(n.Meta) < 8 || n.Name == bootName(m.self) {
		return
	}
	id := binary.BigEndian.Uint64(n.Meta)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.live[n.Name] = Peer{ID: id, Name: strings.TrimSuffix(n.Name, bootSuffix(id)), Addr: n.Address()}
	signal(m.changed)
}

func (m *members) NotifyUpdate(n *memberlist.Node) { m.NotifyJoin(n) }

func (m *members) NotifyLeave(n *memberlist.Node) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.live, n.Name)
	signal(m.changed)
}

// NodeMeta is the boot ID. A later version may append to it.
func (m *members) NodeMeta(int) []byte { return binary.BigEndian.AppendUint64(nil, m.self.ID) }

// Nothing else travels by gossip, which may lose or replay it.
func (*members) NotifyMsg([]byte)                {}
func (*members) GetBroadcasts(int, int) [][]byte { return nil }
func (*members) LocalState(bool) []byte          { return nil }
func (*members) MergeRemoteState([]byte, bool)   {}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
