package core

import (
	"bytes"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/core/forward"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/replica"
	"github.com/rlnode/rlnode/internal/core/roster"
	"github.com/rlnode/rlnode/internal/core/waitq"
)

// Receive acts on a frame. It does not keep it. An error should end the stream.
func (m *Machine) Receive(c *protocol.Conn, frame []byte, now clock.Instant) error {
	return c.Receive(frame, handler{m}, now)
}

type handler struct{ *Machine }

func (m handler) Control(from protocol.Origin, kind protocol.Control, body []byte, now clock.Instant) error {
	switch {
	case kind == protocol.Settings:
		return m.receiveThrottles(from, body, now)
	case kind == protocol.Query || kind == protocol.Report || kind == protocol.Reply && !protocol.IsClient(from.ID):
		if m.cfg.Message != nil {
			m.cfg.Message(from, kind, body)
		}
		return nil
	case protocol.IsClient(from.ID):
		return m.receiveFromClient(from, kind, body, now)
	case kind == protocol.WantSettings:
		return m.answerNode(from, body, now)
	case kind == protocol.SettingsPage:
		return m.receivePage(from, body, now)
	case kind != protocol.StoreSettings && m.hold(from, kind, body), m.pullFirst(from, kind, body, now):
		return nil
	}
	return m.receiveOfCluster(from, kind, body, now)
}

// receiveOfCluster acts on a node's message of membership, or of a change of settings.
func (m *Machine) receiveOfCluster(from protocol.Origin, kind protocol.Control, body []byte, now clock.Instant) error {
	if kind == protocol.StoreSettings || kind == protocol.SettingsStored {
		return m.receiveChange(from, kind, body, now)
	}
	m.mu.Lock()
	steps := m.members.Calendar().Steps()
	err := m.members.Receive(from.ID, from.Via, kind, body, now)
	if m.members.Calendar().Steps() != steps {
		m.applyCalendar()
	}
	m.mu.Unlock()
	m.replay(now)
	return err
}

func (m handler) Items(from protocol.Origin, stamp protocol.Stamp, items []byte, now clock.Instant) error {
	if protocol.IsClient(from.ID) || m.readable(stamp) && m.stash.size.Load() == 0 || !m.postpone(from, stamp, items, now) {
		return m.act(from, items, now)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.readable(stamp) {
		m.members.Behind(from.ID)
	}
	return nil
}

// readable reports whether the node has reached the roster that a frame was sent under.
func (m *Machine) readable(s protocol.Stamp) bool {
	v := m.View()
	return v != nil && v.Descends(s.Cluster, s.Number)
}

func (m *Machine) act(from protocol.Origin, items []byte, now clock.Instant) error {
	in, peer := codec.NewReader(items), from.Via.Peer
	if peer.ID != from.ID {
		peer = m.Links.Find(from.ID)
	}
	inbox := forward.Inbox{Forwarder: m.Forwarder, Now: now}
	defer inbox.Flush()
	for in.Len() > 0 {
		var err error
		switch kind := protocol.Item(in.Byte()); {
		case kind == protocol.Request:
			err = m.serve(from, peer, &in, now)
		case protocol.IsClient(from.ID):
			err = fmt.Errorf("a client may not send item %d", kind)
		case kind == protocol.Replicate:
			var t waitq.Ticket
			var out protocol.Outcome
			if err = m.Replica.ReceiveWrite(&in, now, &t, &out); t.Call != 0 {
				inbox.Add(t.Call, &out)
			}
		case kind == protocol.Tight:
			if word := protocol.ReadTight(&in); in.Err() == nil {
				m.Forwarder.ReceiveTight(word, now)
			}
		case kind == protocol.Clear:
			if word := protocol.ReadTight(&in); in.Err() == nil {
				m.Replica.ReceiveClear(from.ID, word, m.terms.Load(), now)
			}
		case kind == protocol.Synced:
			err = m.Replica.ReceiveSynced(&in)
		case kind == protocol.Return:
			err = m.Replica.ReceiveReturn(&in)
		case kind == protocol.SnapshotRequest:
			err = m.Replica.ReceiveSnapshotRequest(from.ID, &in, now)
		case kind == protocol.SnapshotChunk:
			err = m.Replica.ReceiveSnapshotChunk(from.ID, &in, now)
		case kind == protocol.SnapshotDone:
			m.Replica.ReceiveSnapshotDone(in.Uint(), now)
		case kind == protocol.Restore:
			err = m.Replica.ReceiveRestore(from.ID, &in, now)
		case kind == protocol.Restored:
			m.Replica.ReceiveRestored(in.Uint(), now)
		default:
			err = inbox.Receive(kind, &in)
		}
		if err != nil {
			return err
		}
	}
	return in.Err()
}

// serve decides one request from another process.
func (m *Machine) serve(from protocol.Origin, peer *protocol.Peer, in *codec.Reader, now clock.Instant) error {
	var op buckets.Op
	head, spec := protocol.ReadRequest(in, &op)
	if in.Err() != nil {
		return in.Err()
	}
	var out protocol.Outcome
	var err error
	if op.Spec, err = m.cfg.Registry.Spec(spec); err != nil {
		out.Fault = protocol.BadRule
	} else if protocol.IsClient(from.ID) {
		out.Fault = m.vet(from, head.Call, &op, head.Tier)
	}
	if out.Fault == 0 && peer.Route() == nil {
		return nil // charging for a response that cannot be sent would only waste it
	}
	if out.Fault == 0 {
		req := replica.Request{Ticket: waitq.Ticket{Forwarder: from.ID, Call: head.Call}, Hash: roster.Hash(op.Spec.Seed, op.Key), Roster: head.Roster}
		respond := m.Replica.Serve(req, &op, now, &out)
		if from.Caller != nil {
			m.served(from, &op, &out, now)
		}
		if !respond {
			return nil
		}
	}
	peer.SendResponse(head.Call, &out)
	return nil
}

const (
	// A frame from a roster that the node lacks waits this long for it, within
	// a bound on them all. Dropping it is safe: it is then a lost message.
	stashFor   = time.Second
	stashBytes = 16 << 20
)

// stash is the items that wait for a roster.
type stash struct {
	size atomic.Int64

	mu     sync.Mutex
	frames []stashed
}

type stashed struct {
	from  protocol.Origin
	stamp protocol.Stamp
	items []byte
	at    clock.Instant
}

// postpone keeps items that cannot be read yet, or that would overtake some
// that could not. It reports whether the items are dealt with.
func (m *Machine) postpone(from protocol.Origin, stamp protocol.Stamp, items []byte, now clock.Instant) bool {
	s := &m.stash
	s.mu.Lock()
	defer s.mu.Unlock()
	behind := slices.ContainsFunc(s.frames, func(f stashed) bool { return f.from.ID == from.ID && m.readable(f.stamp) })
	if m.readable(stamp) && !behind {
		return false
	}
	if s.size.Load() < stashBytes {
		s.size.Add(int64(len(items)))
		s.frames = append(s.frames, stashed{from: from, stamp: stamp, items: bytes.Clone(items), at: now})
	}
	if m.readable(stamp) {
		m.cfg.Alarm(now)
	}
	return true
}

// replay acts on the stashed items whose roster has come.
func (m *Machine) replay(now clock.Instant) {
	s := &m.stash
	if s.size.Load() == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.frames = slices.DeleteFunc(s.frames, func(f stashed) bool {
		if m.readable(f.stamp) {
			if err := m.act(f.from, f.items, max(now, f.at)); err != nil {
				m.cfg.Log.Warn("dropped a frame from a peer", "error", err)
			}
		} else if now.Sub(f.at) < stashFor {
			return false
		}
		s.size.Add(-int64(len(f.items)))
		return true
	})
}
