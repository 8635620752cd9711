package buckets

import (
	"sync/atomic"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
)

// This file shares the memory cap among request IDs. They have half of it in common. Once
// that is full each limit has a ration of a further eighth, so a flood under one limit does not
// stop the IDs of the rest. All IDs stop before keys do, so that plain checks go on.

// rationShare is the share of the cap that a limit's ration is, for each time that IDs are remembered.
// The eighth has room for a flood to take two rations in a row, at each of three holders.
const rationShare = 64

// rations are found by the hash of a limit's name, since a limit whose buckets are all full is forgotten.
type rations [256]ration

// ration counts what the owner has given out in one period. A race may lose a few counts.
type ration struct{ period, bytes atomic.Int64 }

// roomForReceipt reports whether spec's limit may have another request ID, and returns
// the ration that it must be counted toward, or nil.
func (reg *Registry) roomForReceipt(spec *Spec, now clock.Instant) (*ration, bool) {
	used := reg.receipts.Load()
	switch {
	case reg.bytes.Load() >= reg.maxBytes-reg.maxBytes/16 || used >= reg.maxBytes/2+reg.maxBytes/8:
		return nil, false
	case used < reg.maxBytes/2:
		return nil, true
	}
	r := &reg.rations[spec.Seed%uint64(len(reg.rations))]
	if period := int64(now) / int64(bucket.RememberIDsFor); period > r.period.Load() {
		r.period.Store(period)
		r.bytes.Store(0)
	}
	return r, r.bytes.Load() < reg.maxBytes/rationShare
}

func (reg *Registry) countReceipts(n int) {
	if bytes := int64(n) * receiptBytes; n != 0 {
		reg.receipts.Add(bytes)
		reg.count(bytes, bytes)
	}
}
