package holder

import (
	"slices"
	"time"

	"github.com/rlnode/rlnode/internal/ledger"
	"github.com/rlnode/rlnode/internal/link"
	"github.com/rlnode/rlnode/internal/roster"
	"github.com/rlnode/rlnode/internal/wire"
)

// A new holder pulls its copies a little at a time, one request per owner in
// flight, so that checks on the same stream never queue behind much.
const (
	pullPartitions = 512
	pullBytes      = 128 << 10
	pullPatience   = 500 * time.Millisecond
	chunkBytes     = 128 << 10
)

// filler fetches the copies that a node lacks.
type filler struct {
	sources []source
	round   uint64
}

// source is an owner, and the partitions still wanted from it.
type source struct {
	peer   *link.Peer
	wanted []int
	round  uint64 // of the Pull in flight
	due    ledger.Instant
}

func (f *filler) plan(h *Holder, now ledger.Instant) {
	f.sources = nil
	if h.incomplete.Load() == 0 {
		return
	}
	for i := range h.parts {
		if h.parts[i].lacksCopy() {
			owner := h.view.peers[h.view.Chain(i)[0]]
			at := slices.IndexFunc(f.sources, func(s source) bool { return s.peer == owner })
			if at < 0 {
				at, f.sources = len(f.sources), append(f.sources, source{peer: owner})
			}
			f.sources[at].wanted = append(f.sources[at].wanted, i)
		}
	}
	f.pull(h, now)
}

func (p *partition) lacksCopy() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.held && !p.complete
}

func (f *filler) pull(h *Holder, now ledger.Instant) {
	for i := range f.sources {
		s := &f.sources[i]
		if len(s.wanted) == 0 || now < s.due {
			continue
		}
		s.wanted = slices.DeleteFunc(s.wanted, func(i int) bool { return !h.parts[i].lacksCopy() })
		batch := s.wanted[:min(len(s.wanted), pullPartitions)]
		if len(batch) == 0 {
			continue
		}
		if w, ok := s.peer.Item(link.Pull); ok {
			f.round++
			s.round, s.due = f.round, now.Add(pullPatience)
			w.B = wire.Uint(wire.Uint(w.B, s.round), uint64(len(batch)))
			for _, p := range batch {
				w.B = wire.Uint(w.B, uint64(p))
			}
			w.Send()
		}
	}
}

// ReceivePull sends the first of the partitions that a Pull item lists.
func (h *Holder) ReceivePull(from roster.ID, in *wire.Reader, now ledger.Instant) error {
	round, peer, sent, served := in.Uint(), h.Links.Find(from), 0, false
	var records []byte
	for range in.Count() {
		p := &h.parts[in.Below(len(h.parts))]
		if in.Err() != nil || sent >= pullBytes {
			continue
		}
		p.mu.Lock()
		if p.owned && p.view.Holds(int(p.index), from) {
			p.last = version{term: p.view.Number, seq: p.last.seq + 1}
			records = p.buckets.Snapshot(records[:0], now)
			sendFill(peer, p, records)
			sent, served = sent+len(records), true
		}
		p.mu.Unlock()
	}
	if served {
		peer.SendNumber(link.Pulled, round)
	}
	return in.Err()
}

// sendFill sends a partition as one item. It may exceed the bound on a
// stream's queue, which holds back only what comes after it.
func sendFill(to *link.Peer, p *partition, records []byte) {
	if w, ok := to.Item(link.Fill); ok {
		w.B = wire.Bytes(wire.Uint(wire.Uint(wire.Uint(w.B, uint64(p.index)), p.last.term), p.last.seq), records)
		w.Send()
	}
}

// ReceiveFill acts on a Fill item.
func (h *Holder) ReceiveFill(from roster.ID, in *wire.Reader, now ledger.Instant) error {
	p, at, records := &h.parts[in.Below(len(h.parts))], version{in.Uint(), in.Uint()}, in.Bytes()
	if in.Err() != nil {
		return in.Err()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	// An earlier snapshot would lack what was admitted without this node since.
	if !p.held || p.complete || p.owner != from || at.term < max(p.since, p.entered) {
		return nil
	}
	if err := h.store(p, at, records, false, now); err != nil {
		return err
	}
	p.complete = true
	if h.incomplete.Add(-1) == 0 {
		h.Changed(now)
	}
	return nil
}

// ReceivePulled asks an owner for more, now that it has answered a Pull.
func (h *Holder) ReceivePulled(round uint64, now ledger.Instant) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for i := range h.fills.sources {
		if s := &h.fills.sources[i]; s.round == round {
			s.due = 0
		}
	}
	h.fills.pull(h, now)
}
