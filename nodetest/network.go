package nodetest

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core"
	"github.com/rlnode/rlnode/internal/core/membership"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
	"github.com/rlnode/rlnode/internal/testutil/hooks"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/transport"
)

// Network joins nodes in memory. It opens no sockets, so under
// testing/synctest a whole cluster runs on fake time. The zero Network is empty.
type Network struct {
	mu    sync.Mutex
	hosts []*host
	pipes []*pipe
}

// Cluster starts size nodes together, named n1, n2 and so on.
func (nw *Network) Cluster(t testing.TB, size int, cfg node.Config) []*node.Node {
	t.Helper()
	return settled(t, startAll(t, 1, size, func(name string) (*node.Node, error) { return nw.start(t, name, cfg) }))
}

// Start adds a node, which joins the others.
func (nw *Network) Start(t testing.TB, name string, cfg node.Config) *node.Node {
	t.Helper()
	n, err := nw.start(t, name, cfg)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func (nw *Network) start(t testing.TB, name string, cfg node.Config) (*node.Node, error) {
	cfg.Join = []string{"memory"}
	return startNode(t, member(cfg, name), hooks.Bed{Network: &host{network: nw}, Addr: name, Partitions: 64})
}

// Kill takes nodes off the network as a crash would: the others find them gone.
// They themselves, cut off, soon answer that they are unavailable. All go at once,
// where between two calls the cluster might copy what the first one held.
func (nw *Network) Kill(nodes ...*node.Node) {
	nw.remove(func(h *host) bool {
		return slices.ContainsFunc(nodes, func(n *node.Node) bool { return h.self.Name == n.Name() })
	})
}

// Cut loses all that a and b send each other from now on, with no sign to
// either, as a firewall would. Each still reaches the other nodes.
func (nw *Network) Cut(a, b *node.Node) {
	nw.mu.Lock()
	defer nw.mu.Unlock()
	isEnd := func(h *host) bool { return h.self.Name == a.Name() || h.self.Name == b.Name() }
	for _, p := range nw.pipes {
		if isEnd(p.a) && isEnd(p.b) {
			p.cut.Store(true)
		}
	}
}

func (nw *Network) add(h *host) {
	nw.mu.Lock()
	defer nw.mu.Unlock()
	for _, other := range nw.hosts {
		nw.pipes = append(nw.pipes, connect(h, other))
	}
	nw.hosts = append(nw.hosts, h)
	nw.announce()
}

func (nw *Network) remove(match func(*host) bool) {
	nw.mu.Lock()
	defer nw.mu.Unlock()
	gone := slices.DeleteFunc(slices.Clone(nw.hosts), func(h *host) bool { return !match(h) })
	if len(gone) == 0 {
		return
	}
	nw.hosts = slices.DeleteFunc(nw.hosts, match)
	nw.pipes = slices.DeleteFunc(nw.pipes, func(p *pipe) bool {
		broken := match(p.a) || match(p.b)
		if broken {
			p.close()
		}
		return broken
	})
	for _, h := range nw.hosts {
		for _, g := range gone {
			h.machine.Members(func(m *membership.Membership) { m.Gone(g.self.ID, h.clock.Now()) })
		}
	}
	nw.announce()
}

// announce stands in for gossip, and for a name that lists the fleet.
func (nw *Network) announce() {
	seen := membership.Sighting{Peers: map[roster.ID]string{}, SeedsAnswered: true, Fleet: true}
	for _, h := range nw.hosts {
		seen.Peers[h.self.ID], seen.Seeds = h.self.Name, append(seen.Seeds, h.self.Name)
	}
	for _, h := range nw.hosts {
		h.machine.Members(func(m *membership.Membership) { m.Sight(seen, h.clock.Now()) })
	}
}

// host is one node's place on a Network, where every pair has a stream.
type host struct {
	network  *Network
	self     transport.Hello
	endpoint transport.Endpoint
	machine  *core.Machine
	clock    *clock.Clock
}

func (h *host) Start(self transport.Hello, e transport.Endpoint, m *core.Machine, c *clock.Clock) error {
	h.self, h.endpoint, h.machine, h.clock = self, e, m, c
	h.network.add(h)
	return nil
}

func (*host) Want(map[roster.ID]string) {}
func (*host) Reset(roster.ID)           {}

func (h *host) Close() error {
	h.network.remove(func(other *host) bool { return other == h })
	return nil
}

// pipe is the stream between two hosts.
type pipe struct {
	a, b    *host
	links   [2]transport.Link
	stop    chan struct{}
	pumping sync.WaitGroup
	cut     atomic.Bool
}

func connect(a, b *host) *pipe {
	p := &pipe{a: a, b: b, stop: make(chan struct{})}
	var woken [2]chan struct{}
	for i, ends := range [2][2]*host{{a, b}, {b, a}} {
		woken[i] = make(chan struct{}, 1)
		end, err := ends[0].endpoint.Open(ends[1].self, protocol.WakeFunc(func() {
			select {
			case woken[i] <- struct{}{}:
			default:
			}
		}))
		if err != nil {
			panic(err) // two nodes never refuse each other
		}
		p.links[i] = end
	}
	for i := range woken {
		p.pumping.Go(func() { p.pump(p.links[i], p.links[1-i], woken[i]) })
	}
	return p
}

func (p *pipe) pump(from, to transport.Link, woken <-chan struct{}) {
	var spare []byte
	for {
		select {
		case <-p.stop:
			return
		case <-woken:
		}
		if frame := from.Take(spare); frame != nil && !p.cut.Load() {
			if err := to.Receive(frame); err != nil {
				panic(err) // one node wrote what another cannot read
			}
			spare = frame
		}
	}
}

func (p *pipe) close() {
	close(p.stop)
	p.pumping.Wait()
	p.links[0].Close()
	p.links[1].Close()
}
