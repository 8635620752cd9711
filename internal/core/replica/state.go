package replica

import (
	"math"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
)

// A partition's state has one encoding in writes, snapshots and the journal: a
// run of records. Most are buckets or receipts; see buckets.Partition.AppendWrite. One
// whose rule is empty, which no bucket's is, is an outcome:
//
//	length, 0, flags, forwarder, call, key, age, units, remaining, held, reset, valid, wall

// appendOutcome appends o's record. resets says that o is a Reset that is being
// carried out for the first time, so that each holder voids what came before it.
func appendOutcome(b []byte, id roster.ID, call uint64, o *outcome, resets bool, now clock.Instant) []byte {
	start := len(b)
	b = codec.Uint(codec.Fixed(codec.Flags(append(b, 0, 0), o.refund, o.ended, resets, o.repeated), id), call)
	b = codec.Uint(codec.Uint(codec.Uint(b, uint64(o.key)), uint64(max(now-o.at, 0))), uint64(o.units))
	b = codec.Uint(codec.Uint(codec.Uint(codec.Int(b, o.remaining), uint64(o.held)), uint64(o.reset)), uint64(o.valid))
	b = codec.Uint(b, uint64(o.wall))
	b[start] = byte(len(b) - start - 1) // under 128, so it is its own varint
	return b
}

// copyOf is a partition's buckets with the table that has its outcomes.
type copyOf struct {
	partition uint16
	buckets   *buckets.Partition
	outcomes  *outcomes
}

func (r *Replica) copyOf(p *partition) copyOf { return copyOf{p.index, &p.buckets, &r.outcomes} }

// snapshot returns the whole state.
func (c copyOf) snapshot(now clock.Instant) []byte {
	state := c.buckets.Snapshot(nil, now)
	c.outcomes.each(c.partition, func(id roster.ID, call uint64, o *outcome) {
		state = appendOutcome(state, id, call, o, false, now)
	})
	return state
}

func (c copyOf) clear() {
	c.buckets.Clear()
	c.outcomes.drop(c.partition)
}

// load takes in state that was written at the given instant. With merge, each
// bucket keeps the more spent of its two states, and otherwise the new one.
func (c copyOf) load(state []byte, written clock.Instant, merge bool) error {
	for len(state) > 0 {
		in, run := codec.NewReader(state), 0
		record := in.Bytes()
		for ; len(record) > 0 && record[0] != 0; record = in.Bytes() {
			if run = len(state) - in.Len(); in.Len() == 0 {
				break
			}
		}
		var err error
		switch {
		case run > 0 && merge:
			err = c.buckets.Merge(state[:run], written)
		case run > 0:
			err = c.buckets.Install(state[:run], written)
		case len(record) == 0:
			err = codec.ErrMalformed
		default:
			run, err = len(state)-in.Len(), c.loadOutcome(record[1:], written, merge)
		}
		if err != nil {
			return err
		}
		state = state[run:]
	}
	return nil
}

func (c copyOf) loadOutcome(record []byte, written clock.Instant, merge bool) error {
	in := codec.NewReader(record)
	var o outcome
	var resets bool
	in.Flags(&o.refund, &o.ended, &resets, &o.repeated)
	id, call, key, age, units := in.Fixed(), in.Uint(), in.Uint(), in.Uint(), in.Uint()
	o.key, o.at, o.units = uint32(key), written-clock.Instant(age), int64(units)
	o.remaining, o.held, o.reset, o.valid = in.Int(), int64(in.Uint()), time.Duration(in.Uint()), time.Duration(in.Uint())
	o.wall = int64(in.Uint())
	if in.Err() != nil || o.wall < 0 || key > math.MaxUint32 || age > uint64(protocol.MaxFor) || units > bucket.MaxCost ||
		uint64(o.held) > bucket.MaxCost || o.reset < 0 || o.valid < 0 {
		return codec.ErrMalformed
	}
	if resets {
		c.outcomes.void(c.partition, o.key)
	}
	if merge {
		if own, _ := c.outcomes.find(id, call, c.partition); own.ended {
			return nil // an older copy must not make it possible to undo the call twice
		}
	}
	c.outcomes.put(id, call, c.partition, &o)
	return nil
}

// loadUsable is load for state that must not be turned down. A record that this
// node cannot use, say for a time zone that its host lacks, counts as a loss:
// failing a transfer would keep every later roster from settling.
func (r *Replica) loadUsable(into copyOf, state []byte, written clock.Instant, merge bool) {
	if into.load(state, written, merge) == nil {
		return
	}
	r.lost.Add(1)
	for len(state) > 0 {
		var one []byte
		one, state = buckets.Cut(state, 1)
		_ = into.load(one, written, merge)
	}
}
