package holder

import (
	"encoding/binary"

	"github.com/rlnode/rlnode/internal/ledger"
	"github.com/rlnode/rlnode/internal/link"
	"github.com/rlnode/rlnode/internal/queue"
	"github.com/rlnode/rlnode/internal/roster"
	"github.com/rlnode/rlnode/internal/wire"
)

// change is the head of a Copy item; the records follow it.
type change struct {
	partition int
	owner     roster.ID
	at        version
	ticket    queue.Ticket
	durable   bool
	restore   bool // saved state to merge, not a decision
	outcome   link.Outcome
	hold      bool // this node's asker says when it leaves
	recordsAt int  // where the records start in the item being written
}

// beginCopy starts the item that carries the owner's next write of p.
func (h *Holder) beginCopy(p *partition, c *change) (link.Writer, bool) {
	p.last = version{term: p.view.Number, seq: p.last.seq + 1}
	c.partition, c.owner, c.at = int(p.index), h.self, p.last
	var room [2 * roster.MaxReplicas * 8]byte
	onward := room[:0]
	for _, m := range p.chain[2:] {
		onward = wire.Fixed(onward, p.view.Members[m].ID)
	}
	return c.begin(p.successor(), onward)
}

// begin starts a Copy to next, which is to pass it to the IDs in onward. The
// route travels with the item, because a holder may have a later roster.
func (c *change) begin(next *link.Peer, onward []byte) (link.Writer, bool) {
	w, ok := next.Item(link.Copy)
	if ok {
		b := wire.Uint(wire.Uint(wire.Fixed(wire.Uint(w.B, uint64(c.partition)), c.owner), c.at.term), c.at.seq)
		b = wire.Flags(wire.Uint(wire.Fixed(b, c.ticket.Asker), c.ticket.Call), c.durable, c.restore)
		w.B = wire.Fixed(wire.Bytes(c.outcome.Append(b), onward), 0)
		c.recordsAt = len(w.B)
	}
	return w, ok
}

// endCopy sends the item once its records have been appended.
func endCopy(w *link.Writer, c *change) {
	binary.LittleEndian.PutUint64(w.B[c.recordsAt-8:], uint64(len(w.B)-c.recordsAt))
	if c.hold {
		w.Hold()
	} else {
		w.Send()
	}
}

func (c *change) read(in *wire.Reader, partitions int) (onward, records []byte) {
	c.partition, c.owner, c.at = in.Below(partitions), in.Fixed(), version{in.Uint(), in.Uint()}
	c.ticket = queue.Ticket{Asker: in.Fixed(), Call: in.Uint()}
	in.Flags(&c.durable, &c.restore)
	c.outcome.Read(in)
	onward = in.Bytes()
	if len(onward)%8 != 0 {
		in.Fail()
	}
	return onward, in.Next(in.Fixed())
}

// ReceiveCopy acts on a Copy item. If that answers this node's own ask, it
// sets t and out, for the caller to deliver.
func (h *Holder) ReceiveCopy(in *wire.Reader, now ledger.Instant, t *queue.Ticket, out *link.Outcome) error {
	var c change
	onward, records := c.read(in, len(h.parts))
	if in.Err() != nil {
		return in.Err()
	}
	p := &h.parts[c.partition]
	p.mu.Lock()
	current := p.owner == c.owner && c.at.term >= p.since
	var err error
	if current && p.held {
		err = h.store(p, c.at, records, c.restore, now)
	}
	p.mu.Unlock()
	switch {
	case err != nil:
		c.outcome = link.Outcome{Fault: link.BadRule}
	case !current:
		c.outcome = link.Outcome{Fault: link.Again}
	case len(onward) > 0:
		if w, ok := c.begin(h.Links.Find(binary.LittleEndian.Uint64(onward)), onward[8:]); ok {
			w.B = append(w.B, records...)
			endCopy(&w, &c)
		}
		return nil
	case c.durable && h.Journal != nil:
		h.disk.await(h, &c)
		return nil
	}
	if c.restore || c.ticket.Asker != h.self {
		h.conclude(&c)
	} else {
		*t, *out = c.ticket, c.outcome
	}
	return nil
}

// store writes records into a copy. A write that a later one has overtaken is
// merged instead: it may be for another key, so it cannot be dropped, and it
// may be for the same, so it must not overwrite.
func (h *Holder) store(p *partition, at version, records []byte, merge bool, now ledger.Instant) error {
	if at.before(p.last) {
		merge = true
	} else {
		p.last = at
	}
	if merge {
		h.disk.rewrite(h, int(p.index))
		return p.buckets.Merge(records, now)
	}
	if err := p.buckets.Install(records, now); err != nil {
		return err
	}
	if h.Journal != nil && len(records) > 0 {
		h.Journal.Append(int(p.index), records)
	}
	return nil
}

// conclude answers a change through the asker's queue, even if this node is the asker.
func (h *Holder) conclude(c *change) {
	asker := h.Links.Find(c.ticket.Asker)
	switch {
	case !c.restore && asker.Route() == nil:
		// A client may not have heard of this holder yet. The owner has a route.
		if w, ok := h.Links.Find(c.owner).Item(link.Return); ok {
			w.B = c.outcome.Append(wire.Uint(wire.Fixed(w.B, c.ticket.Asker), c.ticket.Call))
			w.Send()
		}
	case !c.restore:
		asker.SendAnswer(c.ticket.Call, &c.outcome)
	case c.outcome.Fault == 0:
		asker.SendNumber(link.Restored, c.ticket.Call)
	}
}

// ReceiveReturn passes on the answer in a Return item.
func (h *Holder) ReceiveReturn(in *wire.Reader) error {
	asker, call := in.Fixed(), in.Uint()
	var out link.Outcome
	if out.Read(in); in.Err() == nil {
		h.Links.Find(asker).SendAnswer(call, &out)
	}
	return in.Err()
}
