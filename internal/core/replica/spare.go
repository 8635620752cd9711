package replica

import (
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/core/protocol"
)

// spare is a copy that this tenure has given up, but that may have yeses which no other disk
// has. It stays in the journal while its partition is in doubt or exposed; see roster.View.Exposed.
//
// It is never mixed with the partition's present copy. That may come to end a doubt, and then only
// its own history must count: a spare may have writes that it lacks, or lack its resets.
type spare struct {
	state  []byte
	at     clock.Instant
	listed bool // in Replica.recovered
}

// spareTag starts the record of a spare, which only the journal has, and only ahead of
// the other records of a snapshot. In a bucket's it would be the length of the spec, which is never so short.
//
//	length, spareTag, age, state
const spareTag = 2

// keepSpare makes a spare of p's copy as it is now.
func (r *Replica) keepSpare(p *partition, now clock.Instant) {
	if state := r.copyOf(p).snapshot(now); len(state) > 0 {
		p.spares = append(p.spares, spare{state: state, at: now})
	}
}

// setAside turns p's copy into a spare: it has handed an exposed partition over, or was
// still fetching one that has lost its old holders.
func (r *Replica) setAside(p *partition, now clock.Instant) {
	r.keepSpare(p, now)
	if !p.complete {
		r.incomplete.Add(-1)
	}
	r.drop(p)
	r.outcomes.drop(p.index)
}

// listSpares adds p's new spares to the recovered state. The caller holds r.mu too.
func (r *Replica) listSpares(p *partition) {
	for i := range p.spares {
		if s := &p.spares[i]; !s.listed {
			s.listed = true
			r.recovered.add(piece{tenure: r.tenure, spare: true, partition: int(p.index), state: s.state, at: s.at})
		}
	}
}

// withSpares returns what the journal is to have for p, whose present copy is state.
func (p *partition) withSpares(state []byte, now clock.Instant) []byte {
	if len(p.spares) == 0 {
		return state
	}
	var b []byte
	for _, s := range p.spares {
		b = codec.Bytes(b, append(codec.Uint([]byte{spareTag}, uint64(max(now-s.at, 0))), s.state...))
	}
	return append(b, state...)
}

// cutSpare takes a spare off the start of records. ok is false if there is none.
func cutSpare(records []byte) (state []byte, age time.Duration, rest []byte, ok bool) {
	in := codec.NewReader(records)
	record := codec.NewReader(in.Bytes())
	if record.Byte() != spareTag {
		return nil, 0, records, false
	}
	age = time.Duration(min(record.Uint(), uint64(protocol.MaxFor)))
	return record.Rest(), age, in.Rest(), true
}
