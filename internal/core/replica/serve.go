package replica

import (
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
	"github.com/rlnode/rlnode/internal/core/waitq"
)

// TryLocal decides op on the spot if no other holder or disk need hear of it
// first, and reports whether it did. It is the whole path on a single node.
func (r *Replica) TryLocal(hash uint64, op *buckets.Op, now clock.Instant, res *buckets.Result) bool {
	if !r.solitary.Load() {
		return false
	}
	p, binds := &r.parts[roster.PartitionOf(hash, len(r.parts))], op.MayBind() || op.Spec.Rule.Penalty != nil
	p.mu.Lock()
	if !p.alone || p.terms != nil && p.terms.Stage != roster.Off || op.Spec.Rule.Durable || !r.serving(now) ||
		binds && p.view.live > 1 {
		p.mu.Unlock()
		return false
	}
	if r.apply(p, op, waitq.Ticket{}, now, res); binds && res.Changed {
		r.cover(p, op, now) // There is no other member, so nobody can doubt the key yet.
	}
	if res.Changed && r.Journal != nil {
		r.journal(p, func(b []byte) []byte { return p.buckets.AppendWrite(b, op, now) })
		p.buckets.Written()
	}
	p.mu.Unlock()
	return res.Status != buckets.Contended && res.Reason != bucket.Unavailable
}

// Request says whose op is being served.
type Request struct {
	waitq.Ticket
	Hash   uint64 // roster.Hash of the key
	Roster uint64 // the number of the roster that it was sent under
}

// Serve decides op as the owner of its key. It reports whether out is the
// response, for the caller to deliver. If not, the last holder will respond, or
// nobody waits for a response any more.
//
// However often a request is sent, it is carried out once: a resend finds its
// outcome, which only has to be replicated again.
func (r *Replica) Serve(req Request, op *buckets.Op, now clock.Instant, out *protocol.Outcome) bool {
	p := &r.parts[roster.PartitionOf(req.Hash, len(r.parts))]
	p.mu.Lock()
	defer p.mu.Unlock()
	ends := req.Call&protocol.EndsCall != 0
	w := write{ticket: req.Ticket, batched: req.Forwarder == r.self}
	// A request from before this node held the partition may be a duplicate whose
	// outcome was forgotten before the node fetched its copy. A client may also be
	// ahead of this node, and would then not know which holders its write depends on.
	if *out = (protocol.Outcome{Fault: protocol.Again}); !r.canDecide(p, now) || req.Roster < p.entered || req.Roster > p.view.Number {
		return true
	}
	// An undo goes ahead even where no disk can take it, or the charge would stay.
	if out.Fault = r.planDisks(p, op, &w); out.Fault != 0 && !ends {
		return true
	}
	out.Fault = 0
	o, open := r.outcomes.find(req.Forwarder, req.Call, p.index)
	switch {
	case !open || o.ended && !ends:
		return false
	case o.ended, o.known && !ends && !asksForPermit(op):
		out.Result = buckets.Result{Status: buckets.Granted, Remaining: o.remaining, Reset: o.reset, Held: o.held, Valid: o.valid}
		if op.Booking.Within != 0 && out.Slot() > 0 { // The slot has come nearer since.
			out.Valid = max(o.valid-now.Sub(o.at), 1)
		}
		if o.repeated {
			out.Note, out.Hold = buckets.Repeated, p.buckets.FirstHold(op)
		}
		out.Tightness = r.tighten(p, op, &out.Result, now)
		return r.replicate(p, op, &o, false, &w, now, out)
	case ends && !r.end(p, op, &o, now, &out.Result):
		*out = protocol.Outcome{Fault: protocol.Again}
		return true
	case ends:
		r.tighten(p, op, &out.Result, now)
		return r.replicate(p, op, &o, false, &w, now, out)
	}
	// Even an op that found nothing to change is replicated, if it could have. Its
	// acknowledgement must pass the fence, and a late copy of it must find its outcome.
	r.apply(p, op, req.Ticket, now, &out.Result)
	// So is the resend of a check that may have banned its key, and was turned back for want of the horizon.
	if out.Tightness = r.tighten(p, op, &out.Result, now); !out.Changed && (out.Status != buckets.Granted || !adjusts(op.Kind)) &&
		(!op.Resumed || out.Reason != bucket.Paused || op.Spec.Rule.Penalty == nil) {
		return true
	}
	return r.replicateNew(p, req.Hash, op, &w, now, out)
}

// asksForPermit reports whether op may be carried out again: its permit is then
// granted again, for the time that it has left. A request ID would count that as another call.
func asksForPermit(op *buckets.Op) bool {
	return op.Spec.Rule.Algorithm == bucket.Permits && (op.Kind == buckets.Take || op.Kind == buckets.Claim) && op.RequestID.Hash == 0
}

func adjusts(kind buckets.Kind) bool {
	return kind == buckets.Refund || kind == buckets.Settle || kind == buckets.Reconcile
}

// canDecide reports whether p can take a charge now. Finding out first saves
// charging for a response that could not be sent.
func (r *Replica) canDecide(p *partition, now clock.Instant) bool {
	return p.owned && r.serving(now) && (p.alone || p.successor().Clear())
}

// end carries out a Settle that has the last word on the request whose outcome
// is o, and turns o into its own. It reports false if that has to wait.
func (r *Replica) end(p *partition, op *buckets.Op, o *outcome, now clock.Instant, res *buckets.Result) bool {
	word, asOf := *op, p.queues.AsOf(op, now)
	var granted *clock.Instant
	if o.known {
		granted = &o.at
	}
	switch {
	case op.RequestID.Hash == 0:
	case o.known && p.awaited:
		return false // a repeat of the call may be with the missing holders
	case !p.buckets.Retract(&word, granted, asOf):
		if word.Cost = o.units; o.units == 0 { // it is a permit or a reservation, which must stay too
			word.Hold = buckets.HoldID{}
		}
	}
	if word.Age += now.Sub(asOf); !r.keepOnly(p, &word, o, now, res) {
		return false
	}
	// It is remembered even if there was nothing to undo: the request may yet arrive.
	*o, *res = outcome{at: now, ended: true}, buckets.Result{Status: buckets.Granted}
	return true
}

// keepOnly gives back all but op.Cost of what the request with the outcome o took. It reports false if that has to wait.
func (r *Replica) keepOnly(p *partition, op *buckets.Op, o *outcome, now clock.Instant, res *buckets.Result) bool {
	// This takes a waiter out of its queue, and ends a hold that is still there.
	r.apply(p, op, waitq.Ticket{}, now, res)
	switch {
	case res.Held > 0:
	case p.awaited:
		return false // the charge may be with the missing holders
	case o.units > op.Cost: // it was charged outright, or its hold has expired as spent
		undo := buckets.Op{Kind: buckets.Unspend, Spec: op.Spec, Key: op.Key, Cost: o.units - op.Cost, For: o.reset}
		// Too low an age could take the units out of a later window, and a delayed
		// message makes any one of these too low.
		undo.Age = max(now.Sub(o.at), op.Age)
		if o.wall != 0 {
			undo.Age = max(undo.Age, r.Registry.Wall(now).Sub(time.Unix(0, o.wall)))
		}
		if o.refund {
			undo.Kind = buckets.Unrefund
		}
		r.apply(p, &undo, waitq.Ticket{}, now, res)
	}
	return true
}

func (r *Replica) apply(p *partition, op *buckets.Op, t waitq.Ticket, now clock.Instant, res *buckets.Result) {
	if op.Kind.OnKey() && r.awaitsOtherAllowances(p, op, now, res) {
		return
	}
	if op.Wait && !r.roomToWait() {
		alone := *op
		alone.Wait = false
		if p.queues.Apply(&p.buckets, &alone, t, now, res); res.Reason == bucket.OverLimit {
			res.Reason = bucket.QueueFull
		}
	} else {
		p.queues.Apply(&p.buckets, op, t, now, res)
	}
	if op.Kind.OnKey() && res.Changed {
		r.tellOtherAlgorithms(p, op, res, now)
	} else if op.Spec.Rule.Penalty != nil {
		r.penalise(p, op, now, res)
	}
	if res.Recall {
		r.recall(p, op)
	}
	if p.listed || p.queues.Len() > 0 || p.queues.Next() != 0 {
		r.schedule(p)
	}
}

func (r *Replica) recall(p *partition, op *buckets.Op) {
	hash := roster.Hash(op.Spec.Seed, op.Key)
	var room [8]uint64
	for _, id := range p.buckets.LeaseHolders(room[:0], op.Spec, op.Key) {
		r.Links.Find(id).SendNumber(protocol.Recall, hash)
	}
}

// replicateNew is replicate for an op that has just been carried out, with the response out.
func (r *Replica) replicateNew(p *partition, hash uint64, op *buckets.Op, w *write, now clock.Instant, out *protocol.Outcome) bool {
	if out.Status != buckets.Granted {
		// It has counted toward a penalty. There is nothing to undo, and a resend is decided afresh.
		return r.write(p, op, w, now, out, func(b []byte) []byte { return p.buckets.AppendWrite(b, op, now) })
	}
	o := outcome{at: now, key: uint32(hash >> 32), remaining: out.Remaining, held: out.Held, reset: out.Reset, valid: out.Valid}
	o.repeated = out.Note == buckets.Repeated
	switch op.Kind {
	case buckets.Take, buckets.Claim:
		o.units = max(op.Cost, 1)
	case buckets.Charge:
		o.units = op.Cost
	case buckets.Lease, buckets.Refund:
		o.units, o.refund = out.Held, op.Kind == buckets.Refund
	case buckets.Reset:
		r.outcomes.void(p.index, o.key)
	default:
	}
	if op.Spec.Rule.Align != bucket.AlignFirstCharge {
		o.wall = r.Registry.Wall(now).UnixNano()
	}
	if op.Spec.Rule.Algorithm == bucket.Permits || op.Reservation.For > 0 || op.Booking.Within != 0 && out.Slot() > 0 || op.Prepaid != 0 {
		o.units = 0 // a permit that has expired is free, and a reservation or a slot is undone through its hold
	}
	return r.replicate(p, op, &o, op.Kind == buckets.Reset, w, now, out)
}

// replicate remembers o, and starts it down the chain with the state of op's
// bucket. It reports whether there was nobody to wait for.
func (r *Replica) replicate(p *partition, op *buckets.Op, o *outcome, resets bool, w *write, now clock.Instant, out *protocol.Outcome) bool {
	r.outcomes.put(w.ticket.Forwarder, w.ticket.Call, p.index, o)
	return r.write(p, op, w, now, out, func(b []byte) []byte {
		b = appendOutcome(b, w.ticket.Forwarder, w.ticket.Call, o, resets, now)
		return p.buckets.AppendWrite(b, op, p.queues.AsOf(op, now))
	})
}

// write gives what state appends to the journal and to the chain, whose last holder
// responds with out. It reports whether there was nobody to wait for.
func (r *Replica) write(p *partition, op *buckets.Op, w *write, now clock.Instant, out *protocol.Outcome, state func([]byte) []byte) bool {
	if op.MayBind() || out.Reason == bucket.Paused {
		if ticket := r.cover(p, op, now); ticket != 0 {
			w.awaitAt(r.self, ticket)
		}
	}
	defer p.buckets.Written()
	if r.Journal != nil {
		r.journal(p, state)
	}
	if p.alone && !w.durable && len(w.syncs) == 0 {
		return true
	}
	w.outcome = *out
	r.start(p, w, state)
	return false
}
