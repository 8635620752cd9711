package core

import (
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/core/protocol"
)

// Shed is Receive for a client's frame that the node has no capacity for. Its plain checks are
// refused as overloaded, which costs a small part of deciding them. All else is acted on:
// it gives something back, keeps a route alive, or stands for many checks.
func (m *Machine) Shed(c *protocol.Conn, frame []byte, now clock.Instant) error {
	return c.Receive(frame, shedding{handler{m}}, now)
}

type shedding struct{ handler }

func (m shedding) Items(from protocol.Origin, _ protocol.Stamp, items []byte, now clock.Instant) error {
	refusal := protocol.Outcome{Fault: protocol.Overloaded}
	for len(items) > 0 {
		var op buckets.Op
		in := codec.NewReader(items)
		if protocol.Item(in.Byte()) != protocol.Request {
			return m.act(from, items, now)
		}
		head, _ := protocol.ReadRequest(&in, &op)
		if in.Err() != nil {
			return in.Err()
		}
		item := items[:len(items)-in.Len()]
		if items = items[len(item):]; op.Kind == buckets.Take && !op.Wait && head.Call&protocol.EndsCall == 0 {
			from.Via.Peer.SendResponse(head.Call, &refusal)
		} else if err := m.act(from, item, now); err != nil {
			return err
		}
	}
	return nil
}
