package wal

import (
	"encoding/binary"
	"math/bits"
	"time"
)

// batch is the frames of one generation that go into one commit.
type batch struct {
	generation int
	label      string // of the generation
	frames     []byte // empty, or a stamp followed by other frames
	appended   int    // bytes of records that came by Append
	synced     int    // bytes of frames that the tail has

	touched  partitionSet // These partitions have a frame in the batch.
	replaced partitionSet // These need nothing from before the batch.
	filled   partitionSet // These need something from the batch.
}

func (b *batch) add(kind byte, partition int, records []byte) {
	if len(b.frames) == 0 {
		b.frames = appendStamp(b.frames, 0)
	}
	b.frames = binary.BigEndian.AppendUint16(append(b.frames, kind), uint16(partition))
	b.frames = append(binary.AppendUvarint(b.frames, uint64(len(records))), records...)
	b.touched.add(partition)
	if kind == replaceFrame {
		b.replaced.add(partition)
	}
	if len(records) > 0 {
		b.filled.add(partition)
	} else {
		b.filled.remove(partition)
	}
}

// stamp dates the batch, once its last frame is in.
func (b *batch) stamp(now time.Time) {
	if len(b.frames) > 0 {
		appendStamp(b.frames[:0], now.UnixNano())
	}
}

const stampBytes = 1 + 8

func appendStamp(frames []byte, wall int64) []byte {
	return binary.BigEndian.AppendUint64(append(frames, stampFrame), uint64(wall))
}

type partitionSet [partitions / 64]uint64

func (s *partitionSet) add(p int)      { s[p/64] |= 1 << (p % 64) }
func (s *partitionSet) remove(p int)   { s[p/64] &^= 1 << (p % 64) }
func (s *partitionSet) has(p int) bool { return s[p/64]&(1<<(p%64)) != 0 }

func (s *partitionSet) addAll(o *partitionSet) {
	for i := range s {
		s[i] |= o[i]
	}
}

func (s *partitionSet) all(yield func(int) bool) {
	for i, word := range s {
		for ; word != 0; word &= word - 1 {
			if !yield(i*64 + bits.TrailingZeros64(word)) {
				return
			}
		}
	}
}
