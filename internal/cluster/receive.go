package cluster

import (
	"bytes"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rlnode/rlnode/internal/asker"
	"github.com/rlnode/rlnode/internal/holder"
	"github.com/rlnode/rlnode/internal/ledger"
	"github.com/rlnode/rlnode/internal/link"
	"github.com/rlnode/rlnode/internal/queue"
	"github.com/rlnode/rlnode/internal/roster"
	"github.com/rlnode/rlnode/internal/wire"
)

// Receive acts on a frame. It does not keep it. An error should end the stream.
func (m *Machine) Receive(c *link.Conn, frame []byte, now ledger.Instant) error {
	return c.Receive(frame, handler{m}, now)
}

type handler struct{ *Machine }

func (m handler) Control(from link.Origin, kind link.Control, body []byte, now ledger.Instant) error {
	switch {
	case kind == link.Settings:
		return m.receiveSettings(from, body, now)
	case link.IsClient(from.ID) && kind != link.Report:
		if kind != link.Ping {
			return fmt.Errorf("a client may not send message %d", kind)
		}
		return m.receivePing(from, body, now)
	case kind == link.Query || kind == link.Reply || kind == link.Report:
		if m.cfg.Message != nil {
			m.cfg.Message(from.ID, kind, body)
		}
		return nil
	}
	m.mu.Lock()
	err := m.members.Receive(from.ID, from.Via, kind, body, now)
	m.mu.Unlock()
	m.replay(now)
	return err
}

func (m handler) Items(from link.Origin, stamp link.Stamp, items []byte, now ledger.Instant) error {
	if link.IsClient(from.ID) || m.readable(stamp) && m.stash.size.Load() == 0 || !m.postpone(from, stamp, items, now) {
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
func (m *Machine) readable(s link.Stamp) bool {
	v := m.View()
	return v != nil && (s.Cluster == v.Cluster && s.Number <= v.Number || s.Cluster == v.Parent && s.Number < v.BranchedAt)
}

// warmBytes is about the size of holder.WarmFrom items.
const warmBytes = holder.WarmFrom * 50

func (m *Machine) act(from link.Origin, items []byte, now ledger.Instant) error {
	in, peer := wire.NewReader(items), from.Via.Peer
	if peer.ID != from.ID {
		peer = m.Links.Find(from.ID)
	}
	inbox := asker.Inbox{Asker: m.Asker, Now: now}
	defer inbox.Flush()
	for cold := len(items); in.Len() > 0; {
		if in.Len() <= cold && in.Len() >= warmBytes {
			cold = in.Len() - m.Holder.WarmAhead(in.Rest())
		}
		var err error
		switch kind := link.Item(in.Byte()); {
		case kind == link.Ask:
			err = m.serve(from, peer, &in, now)
		case link.IsClient(from.ID):
			err = fmt.Errorf("a client may not send item %d", kind)
		case kind == link.Copy:
			var t queue.Ticket
			var out link.Outcome
			if err = m.Holder.ReceiveCopy(&in, now, &t, &out); t.Call != 0 {
				inbox.Add(t.Call, &out)
			}
		case kind == link.Return:
			err = m.Holder.ReceiveReturn(&in)
		case kind == link.Pull:
			err = m.Holder.ReceivePull(from.ID, &in, now)
		case kind == link.Fill:
			err = m.Holder.ReceiveFill(from.ID, &in, now)
		case kind == link.Pulled:
			m.Holder.ReceivePulled(in.Uint(), now)
		case kind == link.Restore:
			err = m.Holder.ReceiveRestore(from.ID, &in, now)
		case kind == link.Restored:
			m.Holder.ReceiveRestored(in.Uint(), now)
		default:
			err = inbox.Receive(kind, &in)
		}
		if err != nil {
			return err
		}
	}
	return in.Err()
}

// serve decides one ask from another process.
func (m *Machine) serve(from link.Origin, peer *link.Peer, in *wire.Reader, now ledger.Instant) error {
	var op ledger.Op
	call, spec, tier := link.ReadAsk(in, &op)
	if in.Err() != nil {
		return in.Err()
	}
	var out link.Outcome
	var err error
	if op.Spec, err = m.cfg.Book.Spec(spec); err != nil {
		out.Fault = link.BadRule
	} else if link.IsClient(from.ID) {
		out.Fault = m.vet(from, call, &op, tier)
	}
	if out.Fault == 0 && peer.Route() == nil {
		return nil // charging for an answer that cannot be sent would only waste it
	}
	t := queue.Ticket{Asker: from.ID, Call: call}
	if out.Fault != 0 || m.Holder.Serve(roster.Hash(op.Spec.Seed, op.Key), &op, t, now, &out) {
		peer.SendAnswer(call, &out)
	}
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
	from  link.Origin
	stamp link.Stamp
	items []byte
	at    ledger.Instant
}

// postpone keeps items that cannot be read yet, or that would overtake some
// that could not. It reports whether the items are dealt with.
func (m *Machine) postpone(from link.Origin, stamp link.Stamp, items []byte, now ledger.Instant) bool {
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
func (m *Machine) replay(now ledger.Instant) {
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
