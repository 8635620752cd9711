package replica

import (
	"bytes"
	"slices"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
)

// A holder that is new, or has missed a write, replaces its copy with a snapshot
// from the owner. It asks for a little at a time, with one request to each owner
// in flight, so that checks on the same stream never queue behind much.
const (
	requestPartitions = 512
	chunkBytes        = 128 << 10
	requestTimeout    = 500 * time.Millisecond
	// Past maxBacklog a write that would wait is dropped, like any lost message.
	maxBacklog = 32 << 20
)

// requestBytes is how much one request is answered with. Each costs a round trip, so
// between regions it is up to 1 MiB, which delays a check by far less than the distance does.
func (r *Replica) requestBytes() int {
	return chunkBytes * min(1+int(r.Links.RoundTrip()/(10*time.Millisecond)), 8)
}

// requestPatience has room for the round trips in which TCP's slow start delivers that much.
func (r *Replica) requestPatience() time.Duration { return requestTimeout + 8*r.Links.RoundTrip() }

// incoming is a snapshot on its way to this node.
type incoming struct {
	// The chunks so far. The copy stays as it is until the last has come, since
	// the owner may die first.
	at    version
	taken clock.Instant
	state []byte
	// backlog is the writes that the snapshot may lack, in order of arrival.
	backlog []backlogged
	// passed is the latest write that an incomplete copy has passed on.
	passed version
}

type backlogged struct {
	write         write
	onward, state []byte
	arrived       clock.Instant
	passed        bool // it has gone on already
}

func (b *backlogged) bytes() int64 { return int64(len(b.state)) + 256 }

func (in *incoming) started() bool { return len(in.state) > 0 }

func (p *partition) receiving() *incoming {
	if p.incoming == nil {
		p.incoming = new(incoming)
	}
	return p.incoming
}

func (p *partition) needsSnapshot() bool {
	return p.held && (!p.complete || p.incoming != nil && len(p.incoming.backlog) > 0)
}

// backlog keeps a write until the snapshot has come.
func (r *Replica) backlog(p *partition, w *write, onward, state []byte, passed bool, now clock.Instant) {
	if w.outcome.Fault != 0 || passed && p.complete || r.backlogged.Load() > maxBacklog {
		return
	}
	b := backlogged{write: *w, onward: bytes.Clone(onward), state: bytes.Clone(state), arrived: now, passed: passed}
	b.write.syncs = bytes.Clone(w.syncs)
	r.backlogged.Add(b.bytes())
	p.receiving().backlog = append(p.receiving().backlog, b)
}

// turnBack gives up on a snapshot from an owner that p may no longer have.
func (r *Replica) turnBack(p *partition) {
	if p.incoming == nil {
		return
	}
	for _, b := range p.incoming.backlog {
		if r.backlogged.Add(-b.bytes()); !b.passed {
			b.write.outcome = protocol.Outcome{Fault: protocol.Again}
			r.respond(&b.write)
		}
	}
	p.incoming = nil
}

// transfers is the snapshots that a node is asking for, and those that it is sending.
type transfers struct {
	sources  []source
	round    uint64
	outgoing map[transfer]outgoing
}

// source is an owner, and the partitions still wanted from it.
type source struct {
	peer   *protocol.Peer
	wanted []*partition
	round  uint64 // of the request in flight
	due    clock.Instant
}

// outgoing is a partition too large for one chunk, part way through being sent.
type outgoing struct {
	at    version
	term  uint64 // the owner's roster when it was taken
	taken clock.Instant
	sent  int // bytes
	state []byte
}

type transfer struct {
	to        roster.ID
	partition int
}

func (t *transfers) reset() { t.sources, t.outgoing = nil, map[transfer]outgoing{} }

// want lists p, whose lock the caller holds, to be asked for.
func (t *transfers) want(p *partition) {
	owner := p.view.peers[p.chain[0]]
	at := slices.IndexFunc(t.sources, func(s source) bool { return s.peer == owner })
	if at < 0 {
		at, t.sources = len(t.sources), append(t.sources, source{peer: owner})
	}
	s := &t.sources[at]
	if p.complete { // callers are waiting for it
		s.wanted = slices.Insert(slices.DeleteFunc(s.wanted, func(q *partition) bool { return q == p }), 0, p)
	} else {
		s.wanted = append(s.wanted, p)
	}
}

// requestSnapshot asks at once for a copy that has turned out to lack a write.
func (r *Replica) requestSnapshot(p *partition, now clock.Instant) {
	r.mu.Lock()
	defer r.mu.Unlock()
	p.mu.Lock()
	if p.needsSnapshot() {
		r.transfers.want(p)
	}
	p.mu.Unlock()
	r.transfers.request(r, now)
}

// request asks each owner that has answered, or is overdue, for more.
func (t *transfers) request(r *Replica, now clock.Instant) {
	for i := range t.sources {
		s := &t.sources[i]
		if len(s.wanted) == 0 || now < s.due {
			continue
		}
		var list []byte
		count := 0
		s.wanted = slices.DeleteFunc(s.wanted, func(p *partition) bool {
			p.mu.Lock()
			defer p.mu.Unlock()
			if p.needsSnapshot() && count < requestPartitions {
				list, count = codec.Uint(codec.Uint(list, uint64(p.index)), uint64(len(p.receiving().state))), count+1
			}
			return !p.needsSnapshot()
		})
		if count == 0 {
			continue
		}
		if item, ok := s.peer.Item(protocol.SnapshotRequest); ok {
			t.round++
			s.round, s.due = t.round, now.Add(r.requestPatience())
			item.B = append(codec.Uint(codec.Uint(item.B, s.round), uint64(count)), list...)
			item.Send()
		}
	}
}

// RetrySnapshots asks id again at once, because what was in flight may be lost.
func (r *Replica) RetrySnapshots(id roster.ID, now clock.Instant) {
	r.askAgain(func(s *source) bool { return s.peer.ID == id }, now)
}

// ReceiveSnapshotDone asks an owner for more, now that it has answered a request.
func (r *Replica) ReceiveSnapshotDone(round uint64, now clock.Instant) {
	r.askAgain(func(s *source) bool { return s.round == round }, now)
}

func (r *Replica) askAgain(match func(*source) bool, now clock.Instant) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range r.transfers.sources {
		if s := &r.transfers.sources[i]; match(s) {
			s.due = 0
		}
	}
	r.transfers.request(r, now)
}

// ReceiveSnapshotRequest sends the first of the partitions that the item lists.
func (r *Replica) ReceiveSnapshotRequest(from roster.ID, in *codec.Reader, now clock.Instant) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	round, peer, sent, served := in.Uint(), r.Links.Find(from), 0, false
	for range in.Count() {
		t, have := transfer{from, in.Below(len(r.parts))}, in.Uint()
		if in.Err() != nil || sent >= r.requestBytes() {
			continue
		}
		if n, ok := r.sendChunk(peer, t, have, now); ok {
			sent, served = sent+n, true
		}
	}
	if served {
		peer.SendNumber(protocol.SnapshotDone, round)
	}
	return in.Err()
}

// sendChunk sends the next part of a transfer, whose receiver has the given
// number of bytes, and returns that part's size.
func (r *Replica) sendChunk(to *protocol.Peer, t transfer, have uint64, now clock.Instant) (int, bool) {
	p := &r.parts[t.partition]
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.owned || !p.view.Holds(t.partition, t.to) {
		return 0, false
	}
	o, resumed := r.transfers.outgoing[t]
	if !resumed || uint64(o.sent) != have {
		o = outgoing{at: p.last, term: p.view.Number, taken: now, state: r.copyOf(p).snapshot(now)}
	}
	head, rest := o.state, []byte(nil)
	if len(head) > chunkBytes {
		head, rest = buckets.Cut(head, chunkBytes)
	}
	if item, ok := to.Item(protocol.SnapshotChunk); ok {
		b := codec.Uint(codec.Uint(codec.Uint(codec.Uint(item.B, uint64(t.partition)), o.at.term), o.at.seq), o.term)
		b = codec.Uint(codec.Uint(codec.Uint(b, uint64(o.taken)), uint64(o.sent)), uint64(max(now-o.taken, 0)))
		item.B = codec.Bytes(codec.Flags(b, len(rest) == 0), head)
		item.Send()
	}
	if o.sent, o.state = o.sent+len(head), rest; len(rest) == 0 {
		delete(r.transfers.outgoing, t)
	} else {
		r.transfers.outgoing[t] = o
	}
	return len(head), true
}

// ReceiveSnapshotChunk acts on a SnapshotChunk item.
func (r *Replica) ReceiveSnapshotChunk(from roster.ID, in *codec.Reader, now clock.Instant) error {
	p, at, term := &r.parts[in.Below(len(r.parts))], version{in.Uint(), in.Uint()}, in.Uint()
	taken, offset, age := clock.Instant(in.Uint()), in.Uint(), in.Uint()
	var last bool
	in.Flags(&last)
	state := in.Bytes()
	if in.Err() != nil || age > uint64(protocol.MaxFor) {
		return codec.ErrMalformed
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	// An earlier snapshot would lack what was admitted without this node since.
	if !p.needsSnapshot() || p.owner != from || term < max(p.since, p.entered) {
		return nil
	}
	s := p.receiving()
	if offset == 0 {
		s.at, s.taken, s.state = at, taken, nil
	}
	if at != s.at || taken != s.taken || offset != uint64(len(s.state)) {
		s.state = nil
		return nil
	}
	if offset > 0 || !last {
		s.state = append(s.state, state...)
		state = s.state
	}
	if last {
		r.replace(p, at, state, now-clock.Instant(age), now)
	}
	return nil
}

// replace makes p the owner's snapshot, and then applies the writes that have waited.
func (r *Replica) replace(p *partition, at version, state []byte, written, now clock.Instant) {
	wasComplete, s := p.complete, p.incoming
	if !p.complete && p.exposed && r.Journal != nil && at.before(s.passed) {
		r.keepSpare(p, now) // A write has overtaken the snapshot, and may be on no other disk.
	}
	if !p.complete || !p.has(at) {
		r.copyOf(p).clear()
		r.loadUsable(r.copyOf(p), state, written, false)
		r.rewrite(p)
	} else {
		at = p.last
	}
	p.last, p.complete, p.incoming = at, true, nil
	waiting := s.backlog[:0] // in place, since it may take many snapshots
	for i := range s.backlog {
		b := &s.backlog[i]
		switch stored := r.store(p, &b.write, b.state, b.arrived); {
		case b.passed:
		case stored:
			r.passOn(&b.write, b.onward, b.state)
		case b.write.outcome.Fault == 0:
			waiting = append(waiting, *b)
			continue
		}
		r.backlogged.Add(-b.bytes())
	}
	if clear(s.backlog[len(waiting):]); len(waiting) > 0 {
		p.receiving().backlog = waiting
	}
	switch {
	case wasComplete:
	case p.last.before(s.passed): // a write overtook the snapshot, so it takes another
		p.complete, p.receiving().passed = false, s.passed
	case r.incomplete.Add(-1) == 0:
		r.Changed(now)
	}
}
