package replica

import (
	"encoding/binary"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
	"github.com/rlnode/rlnode/internal/core/waitq"
)

// write is the head of a Replicate item; the state that it writes follows.
type write struct {
	partition int
	owner     roster.ID
	at        version
	follows   uint64 // the term of the write before, whose seq is one less
	ticket    waitq.Ticket
	outcome   protocol.Outcome
	restore   bool // recovered state to merge, not a decision

	// A durable write waits for the disk of each holder that the roster counts on,
	// or with everyDisk, of each that has one. syncs lists, from the owner on, the
	// commits and horizons that have been asked for; see disk.go and horizons.go.
	durable, everyDisk bool
	syncs              []byte

	batched bool // this node's forwarder says when it leaves
	skipped bool // this node passes it on with nothing in its journal, so its commit would prove nothing
}

func (w *write) previous() version { return version{w.follows, w.at.seq - 1} }

// start sends the owner's next write of p on its way. state appends what it writes.
func (r *Replica) start(p *partition, w *write, state func([]byte) []byte) {
	w.partition, w.owner = int(p.index), r.self
	if r.beginSync(w); p.alone {
		r.finishChain(w)
		return
	}
	w.follows, p.last = p.last.term, version{term: p.view.Number, seq: p.last.seq + 1}
	w.at = p.last
	var room [2 * roster.MaxReplicas * 8]byte
	onward := room[:0]
	for _, m := range p.chain[2:] {
		onward = codec.Fixed(onward, p.view.Members[m].ID)
	}
	w.send(p.successor(), onward, state)
}

// send sends w to next, which is to pass it to the IDs in onward. The route
// travels with the item, because a holder may have a later roster.
func (w *write) send(next *protocol.Peer, onward []byte, state func([]byte) []byte) {
	item, ok := next.Item(protocol.Replicate)
	if !ok {
		return
	}
	b := codec.Uint(codec.Uint(codec.Uint(codec.Uint(item.B, uint64(w.partition)), w.at.term), w.at.seq), w.at.term-w.follows)
	b = codec.Fixed(codec.Bytes(w.appendResponse(b), onward), 0)
	item.B = state(b)
	binary.LittleEndian.PutUint64(item.B[len(b)-8:], uint64(len(item.B)-len(b)))
	if w.batched {
		item.Enqueue()
	} else {
		item.Send()
	}
}

// appendResponse appends the part of w that is needed after the last holder has stored it.
func (w *write) appendResponse(b []byte) []byte {
	b = codec.Uint(codec.Fixed(codec.Fixed(b, w.owner), w.ticket.Forwarder), w.ticket.Call)
	return codec.Bytes(w.outcome.Append(codec.Flags(b, w.restore, w.durable, w.everyDisk)), w.syncs)
}

func (w *write) readResponse(in *codec.Reader) {
	w.owner, w.ticket = in.Fixed(), waitq.Ticket{Forwarder: in.Fixed(), Call: in.Uint()}
	in.Flags(&w.restore, &w.durable, &w.everyDisk)
	w.outcome.Read(in)
	if w.syncs = in.Bytes(); len(w.syncs)%syncBytes != 0 {
		in.Fail()
	}
}

func (w *write) read(in *codec.Reader, partitions int) (onward, state []byte) {
	w.partition, w.at = in.Below(partitions), version{in.Uint(), in.Uint()}
	w.follows = w.at.term - in.Uint()
	w.readResponse(in)
	if onward = in.Bytes(); len(onward)%8 != 0 {
		in.Fail()
	}
	return onward, in.Next(in.Fixed())
}

// ReceiveWrite acts on a Replicate item. If that answers this node's own
// request, it sets t and out, for the caller to deliver.
func (r *Replica) ReceiveWrite(in *codec.Reader, now clock.Instant, t *waitq.Ticket, out *protocol.Outcome) error {
	var w write
	onward, state := w.read(in, len(r.parts))
	if in.Err() != nil {
		return in.Err()
	}
	p := &r.parts[w.partition]
	p.mu.Lock()
	needed := p.needsSnapshot()
	stored := r.store(p, &w, state, now)
	if !stored || p.incoming != nil && p.incoming.started() {
		r.backlog(p, &w, onward, state, stored, now)
	}
	needed = p.needsSnapshot() && !needed
	p.mu.Unlock()
	switch {
	case needed:
		r.requestSnapshot(p, now)
	case !stored:
	case len(onward) == 0 && len(w.syncs) == 0 && !w.durable && !w.restore && w.ticket.Forwarder == r.self:
		*t, *out = w.ticket, w.outcome
	default:
		r.passOn(&w, onward, state)
	}
	return nil
}

// current is the fencing rule. A write counts only if its sender has owned the
// partition from the roster under which it decided up to this node's own.
//
// The heir of a partition is in its chain, so every yes needs the heir's
// consent. Once the heir has the roster that makes it the owner, the old owner's
// writes stop here, and the heir's copy has every yes that was ever given out.
// A node reads no write before it has the sender's roster; see core's stash.
func (p *partition) current(w *write) bool { return p.owner == w.owner && w.at.term >= p.since }

// has reports whether a complete copy includes the owner's write or snapshot of
// the given version. Writes of an earlier owner say nothing of this one's.
func (p *partition) has(at version) bool { return p.last.term >= p.since && !p.last.before(at) }

// store writes w into p, or gives w the fault that turns it back. It reports
// false, having done neither, if w has to wait for a snapshot.
func (r *Replica) store(p *partition, w *write, state []byte, now clock.Instant) bool {
	switch w.skipped = false; {
	case !p.current(w), !p.held && w.durable && p.exposed: // Its owner may count on this disk alone.
		w.outcome = protocol.Outcome{Fault: protocol.Again}
		return true
	case !p.held:
		w.skipped = true
		return true
	case !p.complete:
		// Nobody counts on this copy yet, so it may pass on what it cannot place.
		// Its snapshot must then reach at least this far.
		if in := p.receiving(); in.passed.before(w.at) {
			in.passed = w.at
		}
		if !p.last.before(w.at) {
			w.skipped = true
			return !w.durable || !p.exposed // Its disk may be the only one, though.
		}
	case p.has(w.at):
		return true
	case p.last != w.previous():
		return false
	}
	p.last = w.at
	if err := r.copyOf(p).load(state, now, w.restore); err != nil {
		w.outcome = protocol.Outcome{Fault: protocol.BadRule}
	} else if w.restore {
		r.rewrite(p)
	} else if r.Journal != nil {
		r.Journal.Append(w.partition, state)
	}
	return true
}

// passOn sends a write that this node has dealt with to the next holder, or ends it.
func (r *Replica) passOn(w *write, onward, state []byte) {
	if w.outcome.Fault != 0 {
		r.respond(w)
		return
	}
	if r.beginSync(w); len(onward) == 0 {
		r.finishChain(w)
		return
	}
	w.send(r.Links.Find(binary.LittleEndian.Uint64(onward)), onward[8:], func(b []byte) []byte { return append(b, state...) })
}

// respond answers a write through the forwarder's queue, even if this node is the forwarder.
func (r *Replica) respond(w *write) {
	forwarder := r.Links.Find(w.ticket.Forwarder)
	switch {
	case !w.restore && forwarder.Route() == nil:
		// A client may not have heard of this holder yet. The owner has a route.
		if item, ok := r.Links.Find(w.owner).Item(protocol.Return); ok {
			item.B = w.outcome.Append(codec.Uint(codec.Fixed(item.B, w.ticket.Forwarder), w.ticket.Call))
			item.Send()
		}
	case !w.restore:
		forwarder.SendResponse(w.ticket.Call, &w.outcome)
	case w.outcome.Fault == 0:
		forwarder.SendNumber(protocol.Restored, w.ticket.Call)
	}
}

// ReceiveReturn passes on the response in a Return item.
func (r *Replica) ReceiveReturn(in *codec.Reader) error {
	forwarder, call := in.Fixed(), in.Uint()
	var out protocol.Outcome
	if out.Read(in); in.Err() == nil {
		r.Links.Find(forwarder).SendResponse(call, &out)
	}
	return in.Err()
}
