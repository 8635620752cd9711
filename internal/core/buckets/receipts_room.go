package buckets

import (
	"sync/atomic"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
)

// This file shares the memory cap among request IDs. They have half of it in common. While
// that is full each limit has a ration, so a flood under one limit does not stop the IDs of the
// rest. All IDs stop before keys do, so that plain checks go on.

// The shares of the cap that an owner gives out as rations, to one limit and to all, in each
// span for which IDs are remembered. The bound on all goes by what this node has given,
// and not by what it holds, since copies from other owners are never refused.
const (
	rationShare     = 64
	allRationsShare = 16
)

// rations are found by the hash of a limit's name, since a limit whose buckets are all full is forgotten.
type rations struct {
	byLimit [256]ration
	all     ration
}

// ration counts the bytes given out in one span. A race may lose a few counts.
type ration struct{ span, bytes atomic.Int64 }

func (r *ration) given(now clock.Instant) int64 {
	if span := int64(now) / int64(bucket.RememberIDsFor); span > r.span.Load() {
		r.span.Store(span)
		r.bytes.Store(0)
	}
	return r.bytes.Load()
}

// roomForReceipt reports whether spec's limit may have another request ID, and returns
// the ration that it comes out of, or nil.
func (reg *Registry) roomForReceipt(spec *Spec, now clock.Instant) (*ration, bool) {
	if room := reg.bytes.Load() < reg.maxBytes-reg.maxBytes/16; !room || reg.receipts.Load() < reg.maxBytes/2 {
		return nil, room
	}
	r := &reg.rations.byLimit[spec.Seed%uint64(len(reg.rations.byLimit))]
	return r, r.given(now) < reg.maxBytes/rationShare && reg.rations.all.given(now) < reg.maxBytes/allRationsShare
}

// countNewReceipt counts one that this node has made as the owner. from may be nil.
func (reg *Registry) countNewReceipt(from *ration) {
	if reg.countReceipts(1); from != nil {
		from.bytes.Add(receiptBytes)
		reg.rations.all.bytes.Add(receiptBytes)
	}
}

func (reg *Registry) countReceipts(n int) {
	if bytes := int64(n) * receiptBytes; n != 0 {
		reg.receipts.Add(bytes)
		reg.count(bytes, bytes)
	}
}
