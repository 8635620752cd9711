// Package ledger keeps the buckets of a partition and does their arithmetic.
// It does no I/O, starts no goroutines and reads no clock.
package ledger

import "time"

// Book is what the partitions of one node share: specs, the wall clock and
// the memory cap. It is safe for concurrent use.
type Book struct{}

// NewBook returns a Book whose partitions together use about maxBytes at most.
func NewBook(maxBytes int64) *Book { panic("unwritten") }

// SetWall tells the book the wall time at now, for aligned windows.
func (b *Book) SetWall(now Instant, wall time.Time) { panic("unwritten") }

// Spec is ParseSpec that neither allocates nor locks for a spec in use.
func (b *Book) Spec(wire []byte) (*Spec, error) { panic("unwritten") }

// Usage is the memory that a Book's buckets take.
type Usage struct {
	Bytes, Cap, Keys int64
}

// Usage reports the memory in use.
func (b *Book) Usage() Usage { panic("unwritten") }

// Collect forgets specs that no bucket uses. Call it about once a second.
func (b *Book) Collect() { panic("unwritten") }

// Partition is the buckets of one partition. The caller serialises its use.
// The zero Partition is empty, and takes no memory until it has a key.
type Partition struct{}

// Init ties the partition to its book, before any other call.
func (p *Partition) Init(b *Book) { panic("unwritten") }

// Apply carries out op and overwrites res.
func (p *Partition) Apply(op *Op, now Instant, res *Result) { panic("unwritten") }

// LeaseHolders appends the holders of the bucket's leases to dst.
func (p *Partition) LeaseHolders(dst []uint64, spec *Spec, key string) []uint64 { panic("unwritten") }

// AppendRecord appends the bucket's whole state, with its spec and key, and
// with times as ages. A bucket that is absent gives the record of a full one.
// Records may be concatenated.
func (p *Partition) AppendRecord(dst []byte, spec *Spec, key string, now Instant) []byte {
	panic("unwritten")
}

// Snapshot appends the record of every bucket, in an order that depends only
// on the calls made so far.
func (p *Partition) Snapshot(dst []byte, now Instant) []byte { panic("unwritten") }

// Install overwrites buckets with records that were written at the instant
// at, which for records from disk may lie far back, even below zero. It never
// refuses for memory, and does not keep records.
func (p *Partition) Install(records []byte, at Instant) error { panic("unwritten") }

// Merge is Install that keeps the more spent: from then on the bucket admits
// no more than either state would have. It is safe to repeat and reorder.
func (p *Partition) Merge(records []byte, at Instant) error { panic("unwritten") }

// Cut splits records after about size bytes, at a record's end and after at
// least one record.
func Cut(records []byte, size int) (head, rest []byte) { panic("unwritten") }

// Sweep looks at up to budget buckets, drops those that are full again and
// gives memory back. It returns how many it dropped. No answer depends on it.
func (p *Partition) Sweep(now Instant, budget int) int { panic("unwritten") }

// Len returns the number of buckets.
func (p *Partition) Len() int { panic("unwritten") }

// Clear drops every bucket.
func (p *Partition) Clear() { panic("unwritten") }
