package core

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/membership"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/core/policy"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
)

const (
	maxClients = 10_000
	// A client that has no stream here and has stopped pinging is forgotten.
	clientForgotten = 5 * time.Second
	// A client may replace its stream once that has been quiet for this long.
	// Before, the second is only another address of this node.
	clientQuiet = time.Second
	// maxClientHold bounds how long a client's lease or claim may last.
	maxClientHold = time.Minute
)

// clients is the clients that a node can answer, directly or through a relay.
// It has locks of its own, so that membership never waits for work on every client.
type clients struct {
	mu     sync.Mutex
	byID   map[roster.ID]*client
	list   []*client
	next   clock.Instant // of the next look for clients to forget
	view   *roster.View  // that viewed encodes
	viewed []byte
	fileAt clock.Instant // no limits file is sent before this
	// pulling counts the clients that have got a page of settings, and not yet the last.
	pulling int

	pushes pushes
}

type client struct {
	*protocol.Peer
	rules        *policy.Excerpt // what its own stream may be sent
	pinged       clock.Instant
	pingedDirect clock.Instant
	use          uint64 // of the ping that set its route
	source       bool   // this node keeps it current
	resting      bool   // at its last ping
	pulling      bool
	file         uint64 // the digest of the limits file that it was last sent
	fileSentAt   clock.Instant
}

func (m *Machine) client(id roster.ID, who *ops.Caller, now clock.Instant) (*client, error) {
	cs := &m.clients
	c := cs.byID[id]
	if c == nil {
		if len(cs.list) >= maxClients {
			return nil, errors.New("this node has too many clients")
		}
		if cs.byID == nil {
			cs.byID = map[roster.ID]*client{}
		}
		c = &client{Peer: m.Links.Peer(id)}
		cs.byID[id], cs.list = c, append(cs.list, c)
	}
	if err := c.Bind(who); err != nil {
		return nil, err
	}
	c.pinged = now
	return c, nil
}

func (m *Machine) openClient(id roster.ID, who *ops.Caller, s protocol.Sender, now clock.Instant) (*protocol.Conn, error) {
	m.clients.mu.Lock()
	defer m.clients.mu.Unlock()
	c, err := m.client(id, who, now)
	if err != nil {
		return nil, err
	}
	if c.Direct() != nil && now.Sub(c.pingedDirect) < clientQuiet {
		return nil, errors.New("this client already has a stream to this node")
	}
	c.rules = m.excerpt(who.Limits)
	conn := m.Links.Open(id, who, s)
	c.SetRoute(conn)
	c.pingedDirect, c.source = now, false
	return conn, nil
}

func (m *Machine) closeClient(conn *protocol.Conn) {
	cs := &m.clients
	cs.mu.Lock()
	m.Links.Close(conn)
	cut := conn.Peer.DropRoute(conn)
	if c := cs.byID[conn.Peer.ID]; c != nil {
		cs.setPulling(c, false)
	}
	cs.mu.Unlock()
	if cut {
		m.Replica.DropWaiters(conn.Peer.ID)
	}
}

// closeRelay drops the routes to clients that went down a node's stream, which has closed.
func (m *Machine) closeRelay(conn *protocol.Conn) {
	var cut []roster.ID
	m.clients.mu.Lock()
	for _, c := range m.clients.list {
		if c.DropRoute(conn) {
			cut = append(cut, c.ID)
		}
	}
	m.clients.mu.Unlock()
	for _, id := range cut {
		m.Replica.DropWaiters(id)
	}
}

func (m *Machine) receiveFromClient(from protocol.Origin, kind protocol.Control, body []byte, now clock.Instant) error {
	switch {
	case kind == protocol.Ping:
		return m.receivePing(from, body, now)
	case kind == protocol.WantSettings && from.Via.Peer.ID == from.ID:
		return m.answerClient(from, body, now)
	}
	return fmt.Errorf("a client may not send message %d", kind)
}

func (m *Machine) receivePing(from protocol.Origin, body []byte, now clock.Instant) error {
	ping, err := protocol.ReadPing(body)
	if err != nil {
		return err
	}
	m.clients.mu.Lock()
	defer m.clients.mu.Unlock()
	c, err := m.client(from.ID, from.Caller, now)
	if err != nil {
		return err
	}
	if from.Via.Peer == c.Peer && from.Via != c.Direct() {
		return errors.New("a later stream took this one's place")
	}
	if ping.Use > c.use {
		c.use = ping.Use
		c.SetRoute(from.Via)
	}
	phase, v := m.Phase(), m.View()
	pong := protocol.PongBody{
		Working: v != nil && phase != membership.Seeking && !phase.Down(),
		Leaving: phase >= membership.Draining, RoundTrip: m.Links.RoundTrip(),
	}
	if from.Via == c.Direct() {
		c.pingedDirect = now
		source := ping.Source && v != nil
		if pong.Sourced = source && m.update(c, from.Caller, ping, v, now); pong.Sourced {
			digests := c.rules.Digests()
			pong.Settings, pong.Throttles = digests.Settings, digests.Throttles
		}
		c.source, c.resting = source, ping.Resting
		m.clients.setPulling(c, c.pulling && source)
	}
	from.Via.Send(from.ID, protocol.Pong, pong.Append(nil))
	return nil
}

func (m *Machine) tendClients(now clock.Instant) {
	cs := &m.clients
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if now < cs.next {
		return
	}
	cs.next = now.Add(clientQuiet)
	cs.list = slices.DeleteFunc(cs.list, func(c *client) bool {
		if c.Direct() != nil || now.Sub(c.pinged) < clientForgotten {
			return false
		}
		delete(cs.byID, c.ID)
		m.Links.Forget(c.ID)
		m.Replica.DropWaiters(c.ID)
		return true
	})
}

// vet holds a client's request to what a client may do. The limits file binds it,
// whatever rule it sent.
func (m *Machine) vet(from protocol.Origin, call uint64, op *buckets.Op, tier string) protocol.Fault {
	if err := from.Caller.MayUse(ops.ByKind(op.Kind), op.Spec.Name); err != nil {
		m.audit(eventOf(from, op, err))
		return protocol.Forbidden
	}
	if op.Kind != buckets.Pause {
		op.For = min(op.For, maxClientHold)
	}
	spec, err := m.cfg.Policy.Vet(op.Spec, op.Key, tier)
	if err != nil {
		return protocol.BadRule
	}
	// A reservation is in the bucket of the algorithm that granted it, whatever the rule is now.
	if op.Kind != buckets.Reconcile || spec.Rule.Algorithm == op.Spec.Rule.Algorithm {
		op.Spec = spec
	}
	if op.Hold == (buckets.HoldID{}) {
		// The client may not know yet that the limit gives permits, and one ID
		// for them all would be granted again and again.
		op.Hold = buckets.HoldID{Holder: from.ID, Seq: call&^protocol.EndsCall | 1<<63}
	}
	return 0
}
