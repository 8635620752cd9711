package wal

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/rlnode/rlnode/internal/core/codec"
)

// The stored format. docs/storage.md describes it.
const (
	// formatVersion is what a commit writes. Format 1 has no labels, and one key for all named values.
	formatVersion = 2
	// maxLabel bounds a generation's label, which every commit rewrites.
	maxLabel = 64

	logBucket  = "log"
	metaBucket = "meta"
	// headKey sorts after every piece, so that a commit rewrites one leaf for both.
	headKey  = "rlnode"
	ackedKey = "acked"

	checksumBytes = crc32.Size
	pageSize      = 4096
	// pieceBytes makes two pieces fill four pages. bbolt rewrites a value
	// whenever its neighbour changes, so no value of the log may be large.
	pieceBytes = 8150
	// pieceOverhead is a piece's key, checksum and bbolt's entry for it.
	pieceOverhead = 8 + checksumBytes + 16
)

// The kinds of frame in the log.
const (
	stampFrame   = 1 // the wall time of the frames that follow
	appendFrame  = 2
	replaceFrame = 3
)

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w (%s); to start without its state, move the directory away", ErrDamaged, fmt.Sprintf(format, args...))
}

func checksum(key, payload []byte) uint32 {
	table := crc32.MakeTable(crc32.Castagnoli)
	return crc32.Update(crc32.Checksum(key, table), table, payload)
}

// wrap returns payload behind a checksum that also ties it to its key.
func wrap(key, payload []byte) []byte {
	value := make([]byte, 0, checksumBytes+len(payload))
	return append(binary.BigEndian.AppendUint32(value, checksum(key, payload)), payload...)
}

// unwrap reverses wrap.
func unwrap(key, value []byte) (payload []byte, ok bool) {
	if len(value) < checksumBytes {
		return nil, false
	}
	payload = value[checksumBytes:]
	return payload, binary.BigEndian.Uint32(value) == checksum(key, payload)
}

func pieceKey(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

// head lists what the file must contain, so that nothing can go missing unnoticed.
type head struct {
	format  uint64 // stays as it was found until the first commit
	commits uint64
	next    uint64 // the number of the next piece; the first is 1
	metaSum uint32 // see values.sum
	spans   []span // oldest first
}

// span is the pieces that hold the log of one generation.
type span struct {
	generation int // not stored: counted from 0 at each Open
	first, end uint64
	size       int64 // with pieceOverhead
	label      string
}

func (h *head) sizeOf(generation int) int64 {
	if n := len(h.spans); n > 0 && h.spans[n-1].generation == generation {
		return h.spans[n-1].size
	}
	return 0
}

func (h *head) hasBefore(generation int) bool {
	return len(h.spans) > 0 && h.spans[0].generation < generation
}

func (h *head) contains(piece uint64) bool {
	return slices.ContainsFunc(h.spans, func(s span) bool { return s.first <= piece && piece < s.end })
}

func (h *head) encode() []byte {
	var b []byte
	for _, field := range []uint64{h.format, h.commits, h.next, uint64(h.metaSum)} {
		b = codec.Uint(b, field)
	}
	for _, s := range h.spans {
		b = codec.Uint(codec.Uint(codec.Uint(b, s.first), s.end), uint64(s.size))
		if h.format > 1 {
			b = codec.Bytes(b, s.label)
		}
	}
	return b
}

func decodeHead(b []byte) (head, error) {
	r := codec.NewReader(b)
	format := r.Uint()
	if format > formatVersion {
		return head{}, fmt.Errorf("%w: it has format %d, and this version reads up to format %d", ErrNewer, format, formatVersion)
	} else if format == 0 {
		r.Fail()
	}
	h := head{format: format, commits: r.Uint(), next: r.Uint(), metaSum: uint32(r.Uint())}
	for end := uint64(1); r.Len() > 0; {
		s := span{generation: len(h.spans), first: r.Uint(), end: r.Uint(), size: int64(r.Uint())}
		if format > 1 {
			s.label = r.Text()
		}
		if len(s.label) > maxLabel || s.first < end || s.end <= s.first || s.end > h.next || s.size < 0 {
			r.Fail()
		}
		h.spans, end = append(h.spans, s), s.end
	}
	if r.Err() != nil || h.next == 0 {
		return head{}, damaged("the head is malformed")
	}
	return h, nil
}

// replay returns the chunks that a generation's log leaves in each partition.
// They alias log.
func replay(log []byte) ([][]Chunk, error) {
	if len(log) == 0 {
		return nil, nil
	}
	chunks := make([][]Chunk, partitions)
	r := codec.NewReader(log)
	var wall int64
	for r.Len() > 0 {
		kind := r.Byte()
		if kind == stampFrame {
			wall = int64(bigEndian(&r, 8))
			continue
		}
		p, records := bigEndian(&r, 2), r.Bytes()
		if kind != appendFrame && kind != replaceFrame || p >= partitions || log[0] != stampFrame {
			r.Fail()
			break
		}
		if kind == replaceFrame {
			chunks[p] = chunks[p][:0]
		}
		if len(records) > 0 {
			chunks[p] = append(chunks[p], Chunk{wall, records})
		}
	}
	if r.Err() != nil {
		return nil, damaged("the log is malformed")
	}
	return chunks, nil
}

// bigEndian reads a number of n bytes. The log's byte order is fixed by the
// stored format, and is not that of codec.Reader's Fixed.
func bigEndian(r *codec.Reader, n uint64) (v uint64) {
	for _, b := range r.Next(n) {
		v = v<<8 | uint64(b)
	}
	return v
}
