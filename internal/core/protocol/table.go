// Package protocol queues what one process sends to others, and frames it.
//
// Everything bound for a stream collects in that stream's [Conn] and leaves
// as one frame. A [Peer] that has no stream of its own is reached through
// another's. Messages may be lost, and may be reordered when a route changes;
// the layers above are safe under both. The package does no I/O.
package protocol

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/core/roster"
)

// ClientBit is set in the ID of every client, and of no node.
const ClientBit roster.ID = 1 << 63

// IsClient reports whether id names a client.
func IsClient(id roster.ID) bool { return id&ClientBit != 0 }

// Stamp is the roster that a frame's sender had reached.
type Stamp struct {
	Cluster, Number uint64
}

// Table is a process's peers and streams. It is safe for concurrent use, and
// its locks are taken last.
type Table struct {
	self  roster.ID
	stamp atomic.Pointer[Stamp]
	wakes wakeList

	roundTrip atomic.Int64
	grant     atomic.Pointer[ops.Caller]

	nodes, clients sync.Map // of *Peer, by ID; apart, so that work on every node does not grow with the clients
}

// NewTable returns the table of the process self.
func NewTable(self roster.ID) *Table {
	t := &Table{self: self}
	t.stamp.Store(&Stamp{})
	return t
}

func (t *Table) peers(id roster.ID) *sync.Map {
	if IsClient(id) {
		return &t.clients
	}
	return &t.nodes
}

// Self returns the ID of the table's process.
func (t *Table) Self() roster.ID { return t.self }

// SetGrant records who this process, a client, is to its source.
func (t *Table) SetGrant(who *ops.Caller) { t.grant.Store(who) }

// Grant returns what SetGrant was last given. It is nil in a node.
func (t *Table) Grant() *ops.Caller { return t.grant.Load() }

// SetStamp marks later frames. It must precede any item that relies on the
// roster, so that a frame's stamp is never older than its items.
func (t *Table) SetStamp(s Stamp) { t.stamp.Store(&s) }

// Find returns the peer with the given ID, or nil. A nil Peer has no route.
func (t *Table) Find(id roster.ID) *Peer {
	found, _ := t.peers(id).Load(id)
	p, _ := found.(*Peer)
	return p
}

// Peer returns the peer with the given ID, adding it if need be.
func (t *Table) Peer(id roster.ID) *Peer {
	if p := t.Find(id); p != nil {
		return p
	}
	p, _ := t.peers(id).LoadOrStore(id, &Peer{ID: id})
	return p.(*Peer)
}

// Members returns the peers of r's members, in r's order.
func (t *Table) Members(r *roster.Roster) []*Peer {
	peers := make([]*Peer, len(r.Members))
	for i := range r.Members {
		peers[i] = t.Peer(r.Members[i].ID)
	}
	return peers
}

// Forget removes a peer that has no stream and is in no roster.
func (t *Table) Forget(id roster.ID) { t.peers(id).Delete(id) }

// Open adds a stream to id, in place of any earlier one. s is told when
// the stream has something to Take. The stream carries nothing routed until
// some peer's route is set to it.
func (t *Table) Open(id roster.ID, caller *ops.Caller, s Sender) *Conn {
	c := &Conn{table: t, Peer: t.Peer(id), caller: caller, sender: s}
	if m, ok := s.(Meter); ok {
		c.meter, c.keep = m, m.Keep()
	}
	c.Peer.direct.Store(c)
	return c
}

// Close removes a stream, and returns the nodes whose route it was. The routes of clients are the caller's to drop.
func (t *Table) Close(c *Conn) []roster.ID {
	c.close()
	c.Peer.direct.CompareAndSwap(c, nil)
	if IsClient(c.Peer.ID) { // A client relays for nobody.
		return nil
	}
	var cut []roster.ID
	for _, found := range t.nodes.Range {
		if p := found.(*Peer); p.DropRoute(c) {
			cut = append(cut, p.ID)
		}
	}
	slices.Sort(cut)
	return cut
}

// Discard drops the items that every stream to a node has queued, so that nothing meant
// for one cluster leaves under the stamp of another.
func (t *Table) Discard() {
	for _, p := range t.nodes.Range {
		if c := p.(*Peer).Direct(); c != nil {
			c.discard()
		}
	}
}

// Peer is another process, or this one.
type Peer struct {
	ID roster.ID

	direct atomic.Pointer[Conn]
	route  atomic.Pointer[Conn]
	heard  atomic.Bool

	credential atomic.Uint64 // of the caller whose client it is
}

// ErrImpostor refuses a caller that states the ID of another's client.
var ErrImpostor = errors.New("this client's ID is in use under another credential")

// Bind makes the peer a client of who. A client states its own ID, and its permits give that
// away. Under it a caller could get another's answers, so one that has only some limits must be the first.
func (p *Peer) Bind(who *ops.Caller) error {
	if p.isAnothers(who) {
		return ErrImpostor
	}
	p.credential.Store(who.Credential)
	return nil
}

func (p *Peer) isAnothers(who *ops.Caller) bool {
	if p == nil || who.Limits.Whole() {
		return false
	}
	bound := p.credential.Load()
	return bound != 0 && bound != who.Credential
}

// Direct returns the peer's own stream, or nil.
func (p *Peer) Direct() *Conn {
	if p == nil {
		return nil
	}
	return p.direct.Load()
}

// Route returns the stream that carries the peer's messages, or nil.
func (p *Peer) Route() *Conn {
	if p == nil {
		return nil
	}
	return p.route.Load()
}

// SetRoute sends the peer's messages down c; nil makes it unreachable.
func (p *Peer) SetRoute(c *Conn) { p.route.Store(c) }

// DropRoute makes the peer unreachable if c is its route, and reports whether it was.
func (p *Peer) DropRoute(c *Conn) bool { return p.route.CompareAndSwap(c, nil) }

// Heard reports whether a frame has come on the peer's own stream since the last call.
func (p *Peer) Heard() bool { return p.heard.Load() && p.heard.Swap(false) }

// Send queues a control message on the peer's route, if it has one.
func (p *Peer) Send(kind Control, body []byte) {
	if c := p.Route(); c != nil {
		c.Send(p.ID, kind, body)
	}
}
