package ledger

import (
	"runtime"

	"github.com/rlnode/rlnode/internal/wire"
)

// Lookup is a bucket that is about to be used.
type Lookup struct {
	In   *Partition // nil: skip it
	Spec *Spec
	Key  string
	hash uint64
}

// Warm brings the buckets into the processor's cache. One at a time, waiting
// for memory is most of what an op costs; together, the waits overlap. The
// caller must have each partition to itself.
func Warm(lookups []Lookup) {
	var read byte
	for i := range lookups {
		if l := &lookups[i]; l.In != nil {
			read += l.In.room.table.TouchHeader()
		}
	}
	for i := range lookups {
		if l := &lookups[i]; l.In != nil {
			hash, b := l.In.room.table.TouchSlot(l.Spec.salt, l.Key)
			l.hash, read = hash, read+b
		}
	}
	for i := range lookups {
		if l := &lookups[i]; l.In != nil {
			read += l.In.room.table.TouchEntry(l.hash, len(l.Key))
		}
	}
	runtime.KeepAlive(read)
}

// FirstOf returns the encoded spec and the key of the first of some records.
// They alias records, and are empty if it is malformed.
func FirstOf(records []byte) (spec []byte, key string) {
	outer := wire.NewReader(records)
	in := wire.NewReader(outer.Bytes())
	return in.Bytes(), in.Borrow()
}
