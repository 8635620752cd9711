package protocol

import (
	"encoding/binary"
	"sync"
	"sync/atomic"

	"github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/core/roster"
)

const (
	// maxQueued bounds the items that a stalled stream may hold, and apart from
	// them its control messages. Past it messages are dropped, which their
	// senders treat like any other loss.
	maxQueued = 16 << 20
	// A client's two queues together fit the largest frame that a node takes from it.
	maxClientQueued = 3 << 20
	// An owner stops deciding well before maxQueued, so that no yes is lost.
	congestedAt = maxQueued / 2
	// A queue this long is worth a frame, whatever else is on its way.
	wakeAt = 64 << 10
)

// Conn is the sending side of one stream.
//
// A frame is a Stamp, the length of its control messages, those messages, and
// then items. A control message is its length in four bytes, its kind and its
// body. Control messages are acted on at once; items wait until the receiver
// has the stamp's roster.
type Conn struct {
	Peer *Peer

	table  *Table
	caller *ops.Caller // nil unless the other end is a client
	sender Sender
	meter  Meter // nil unless sender is one
	keep   *codec.Keep

	congested atomic.Bool

	mu      sync.Mutex
	closed  bool
	woken   bool // its sender has been, or is about to be
	held    bool // it is in the table's list for Flush
	control []byte
	items   []byte
	paid    int // what meter was last told
}

// Take returns everything queued as one frame, built in spare, or nil.
func (c *Conn) Take(spare []byte) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.woken, c.held = false, false
	if c.queued() >= wakeAt {
		c.congested.Store(false)
	}
	if c.queued() == 0 {
		return nil
	}
	frame := append(codec.Bytes(c.appendStamp(spare[:0]), c.control), c.items...)
	c.control, c.items = c.keep.Emptied(c.control), c.keep.Emptied(c.items)
	if c.paid != 0 {
		c.pay(0)
	}
	return frame
}

func (c *Conn) queued() int { return len(c.control) + len(c.items) }

func (c *Conn) appendStamp(b []byte) []byte {
	s := c.table.stamp.Load()
	return codec.Uint(codec.Fixed(b, s.Cluster), s.Number)
}

func (c *Conn) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed, c.control, c.items = true, nil, nil
}

func (c *Conn) discard() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.control, c.items = nil, nil
	c.congested.Store(false)
}

// Writer is a message being written straight into a stream's queue, whose
// lock it holds: append to B, then call Send.
type Writer struct {
	B []byte

	conn  *Conn
	start int // of the control message that B ends in, or -1 for a plain item
}

// begin locks the queue and starts a control message, if control is set.
func (c *Conn) begin(control bool) (Writer, bool) {
	c.mu.Lock()
	most := maxQueued
	if IsClient(c.table.self) {
		most = maxClientQueued
	}
	if c.closed || control && len(c.control) > most || !control && len(c.items) > most {
		c.mu.Unlock()
		return Writer{}, false
	}
	if control {
		return Writer{B: append(c.control, 0, 0, 0, 0), conn: c, start: len(c.control)}, true
	}
	return Writer{B: c.items, conn: c, start: -1}, true
}

// beginRelay starts an envelope; the frame that it carries follows. caller is that of a client's frame.
func (c *Conn) beginRelay(from, to roster.ID, caller *ops.Caller) (Writer, bool) {
	w, ok := c.begin(true)
	if !ok {
		return w, false
	}
	if w.B = codec.Flags(codec.Fixed(codec.Fixed(append(w.B, byte(relay)), from), to), caller != nil); caller != nil {
		w.B = caller.Append(w.B)
	}
	return w, true
}

// Send queues the message and unlocks the queue.
func (w *Writer) Send() {
	c := w.finish()
	first := !c.woken
	c.woken = true
	c.mu.Unlock()
	if first {
		c.table.wake(c)
	}
}

// Enqueue is Send for a message that may wait for Table.Flush, unless
// something else leaves on its stream first.
func (w *Writer) Enqueue() {
	c := w.finish()
	first := !c.woken && !c.held
	c.held = true
	c.mu.Unlock()
	if first {
		c.table.hold(c)
	}
}

func (w *Writer) finish() *Conn {
	c := w.conn
	if w.start < 0 {
		c.items = w.B
	} else {
		binary.LittleEndian.PutUint32(w.B[w.start:], uint32(len(w.B)-w.start-4))
		c.control = w.B
	}
	if n := c.queued(); n >= wakeAt {
		c.congested.Store(n > congestedAt)
		c.sender.Wake()
	}
	if c.meter != nil && c.queued() > max(c.paid, c.keep.Bytes()) {
		c.pay(c.queued() / 4 * 5)
	}
	return c
}

// Clear reports whether the peer has a route with room to spare.
func (p *Peer) Clear() bool {
	c := p.Route()
	return c != nil && !c.congested.Load()
}

// Item starts an item on the peer's route. It reports false if there is no
// route, or no room.
func (p *Peer) Item(kind Item) (w Writer, ok bool) {
	c := p.Route()
	switch {
	case c == nil:
	case c.Peer == p:
		w, ok = c.begin(false)
	default:
		if w, ok = c.beginRelay(c.table.self, p.ID, nil); ok {
			w.B = codec.Uint(c.appendStamp(w.B), 0)
		}
	}
	if ok {
		w.B = append(w.B, byte(kind))
	}
	return w, ok
}

// Send queues a control message for to, which is the stream's peer or is
// reached through it.
func (c *Conn) Send(to roster.ID, kind Control, body []byte) {
	var w Writer
	var ok bool
	if to == c.Peer.ID {
		w, ok = c.begin(true)
	} else if w, ok = c.beginRelay(c.table.self, to, nil); ok {
		w.B = codec.Uint(c.appendStamp(w.B), uint64(5+len(body)))
		w.B = binary.LittleEndian.AppendUint32(w.B, uint32(1+len(body)))
	}
	if ok {
		w.B = append(append(w.B, byte(kind)), body...)
		w.Send()
	}
}
