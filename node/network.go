package node

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core"
	"github.com/rlnode/rlnode/internal/core/membership"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/core/placement"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
	"github.com/rlnode/rlnode/internal/stream/secret"
	"github.com/rlnode/rlnode/ring"
	"github.com/rlnode/rlnode/transport"
)

// sockets is the real network: gossip and peer streams on the cluster port.
// With no port it does nothing.
type sockets struct {
	cfg    *Config
	keys   *secret.Keys // nil: no secret
	port   *transport.Port
	mesh   *transport.Mesh
	gossip *ring.Gossip
}

func listen(cfg *Config) (s *sockets, err error) {
	s = &sockets{cfg: cfg}
	if len(cfg.Secrets) > 0 {
		if s.keys, err = secret.New(cfg.Secrets); err != nil {
			return nil, err
		}
	}
	if cfg.Listen == "" {
		return s, nil
	}
	loopback, err := transport.IsLoopback(cfg.Listen)
	if err != nil {
		return nil, err
	}
	if !loopback && s.keys == nil && !cfg.Insecure {
		return nil, fmt.Errorf("listen: %s is reachable from other hosts, and there is no cluster secret: "+
			"run `rlnode keygen` once and give every node the result (--secret-file, or Config.Secrets), "+
			"or pass --insecure (Config.Insecure) on a network that you trust", cfg.Listen)
	}
	s.port, err = transport.Listen(cfg.Listen, cfg.Advertise)
	return s, err
}

func (s *sockets) addr() string {
	if s.port == nil {
		return ""
	}
	return s.port.Addr()
}

func (s *sockets) Start(self transport.Hello, e transport.Endpoint, m *core.Machine, c *clock.Clock) (err error) {
	if s.port == nil {
		return nil
	}
	log := s.cfg.Logger.With("node", self.Name)
	var gossipKeys [][]byte
	if s.keys != nil {
		gossipKeys = s.keys.Gossip()
	}
	// Under the machine's lock, so that nothing calls Want before both are set.
	m.Members(func(*membership.Membership) {
		s.mesh = transport.NewMesh(transport.MeshConfig{
			Self: self, Port: s.port, Trust: s.keys, Endpoint: e, Placement: placement.Fingerprint(), Logger: log,
			Gone: func(id uint64) { m.Members(func(ms *membership.Membership) { ms.Gone(id, c.Now()) }) },
		})
		s.gossip, err = ring.Join(ring.Config{
			Self: ring.Peer{ID: self.ID, Name: self.Name, Addr: self.Addr}, Cluster: self.Cluster, Seeds: s.cfg.Join,
			Port: s.port, Keys: gossipKeys, Logger: log,
			Changed: func(seen ring.Sighting) {
				m.Members(func(ms *membership.Membership) { ms.Sight(sighting(seen), c.Now()) })
			},
		})
	})
	if err == nil {
		s.gossip.Also(slices.DeleteFunc(m.Saved().Addrs(), func(addr string) bool { return addr == "" || addr == self.Addr }))
	}
	return err
}

func sighting(seen ring.Sighting) membership.Sighting {
	peers := make(map[roster.ID]string, len(seen.Peers))
	for _, p := range seen.Peers {
		peers[p.ID] = p.Addr
	}
	return membership.Sighting{Peers: peers, SeedsAnswered: seen.SeedsAnswered, SeedTrouble: seen.SeedTrouble, Seeds: seen.Seeds, Fleet: seen.Fleet}
}

func (s *sockets) Want(peers map[roster.ID]string) {
	if s.mesh == nil {
		return
	}
	s.mesh.Want(peers)
	if len(peers) > 0 { // until then, the saved roster's addresses stand
		s.gossip.Also(slices.Compact(slices.Sorted(maps.Values(peers))))
	}
}

func (s *sockets) Reset(id roster.ID) { s.mesh.Reset(id) }

// Close closes the port last, because peers take that as this process's end.
func (s *sockets) Close() error {
	var errs []error
	if s.mesh != nil {
		errs = append(errs, s.mesh.Close())
	}
	if s.gossip != nil {
		errs = append(errs, s.gossip.Close())
	}
	if s.port != nil {
		errs = append(errs, s.port.Close())
	}
	return errors.Join(errs...)
}

// SetSecrets replaces Config.Secrets. To rotate with no downtime, make each
// change on every node before the next: add the new secret second, put it
// first, drop the old one.
func (n *Node) SetSecrets(secrets []string) error {
	s, _ := n.network.(*sockets)
	if s == nil || s.keys == nil {
		return errors.New("rlnode: this node started with no secret; restart it to give it one")
	}
	if err := s.keys.Set(secrets); err != nil || s.mesh == nil {
		return err
	}
	s.mesh.Rekey()
	return s.gossip.SetKeys(s.keys.Gossip())
}

// endpoint joins streams to the node's machine.
type endpoint struct {
	node   *Node
	caller *ops.Caller // nil on the cluster port
}

func (e endpoint) Open(remote transport.Hello, s transport.Sender) (transport.Link, error) {
	n := e.node
	if protocol.IsClient(remote.ID) != (e.caller != nil) {
		return nil, errors.New("clients and peers each have their own port")
	}
	conn, err := n.machine.Open(remote.ID, e.caller, s, n.clock.Now())
	if err != nil {
		return nil, err
	}
	return stream{Conn: conn, node: n}, nil
}

type stream struct {
	*protocol.Conn
	node *Node
}

func (s stream) Receive(frame []byte) error {
	return s.node.machine.Receive(s.Conn, frame, s.node.clock.Now())
}

func (s stream) Close() { s.node.machine.Close(s.Conn, s.node.clock.Now()) }
