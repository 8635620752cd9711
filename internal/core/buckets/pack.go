package buckets

import (
	"encoding/binary"

	"github.com/rlnode/rlnode/bucket"
)

// How a state lies in a table value. A value of zeros is a full bucket.
const (
	tokenBytes    = 16 // fullAt
	windowBytes   = 32 // start, end, used, debt
	previousBytes = 16 // total, until; they follow a window only once it has needed them
	carriedBytes  = 8  // and this follows them, likewise
	logHeader     = 10 // the total and the number of marks; then room for marks
	firstMarks    = 2
)

func firstValueSize(algorithm bucket.Algorithm) int {
	switch algorithm {
	case bucket.Tokens, bucket.Leaky:
		return tokenBytes
	case bucket.Fixed:
		return windowBytes
	case bucket.Sliding:
		return logHeader + firstMarks*markBytes
	}
	return 0
}

func word(value []byte, i int) int64       { return int64(binary.LittleEndian.Uint64(value[8*i:])) }
func setWord(value []byte, i int, v int64) { binary.LittleEndian.PutUint64(value[8*i:], uint64(v)) }

func unpackTicks(value []byte) uint128 {
	return uint128{binary.LittleEndian.Uint64(value[8:]), binary.LittleEndian.Uint64(value)}
}

func packTicks(value []byte, ticks uint128) {
	binary.LittleEndian.PutUint64(value[8:], ticks.hi)
	binary.LittleEndian.PutUint64(value, ticks.lo)
}

// unpack reads the spending from value, which the log goes on to share.
func (s *state) unpack(value []byte) {
	switch s.spec.Rule.Algorithm {
	case bucket.Tokens, bucket.Leaky:
		s.fullAt = unpackTicks(value)
	case bucket.Fixed:
		s.window = window{start: word(value, 0), end: word(value, 1), used: word(value, 2), debt: word(value, 3)}
		if len(value) > windowBytes {
			s.previous = previous{total: word(value, 4), until: word(value, 5)}
		}
		if len(value) > windowBytes+previousBytes {
			s.carried = word(value, 6)
		}
	case bucket.Sliding:
		size := int(binary.LittleEndian.Uint16(value[8:])) * markBytes
		s.log = log{total: word(value, 0), marks: value[logHeader:][:size]}
	}
}

// pack reverses unpack. The log must fit.
func (s *state) pack(value []byte) {
	switch s.spec.Rule.Algorithm {
	case bucket.Tokens, bucket.Leaky:
		packTicks(value, s.fullAt)
	case bucket.Fixed:
		if !s.windowOpen() {
			s.window = s.closedWindow()
		}
		setWord(value, 0, s.start)
		setWord(value, 1, s.end)
		setWord(value, 2, s.used)
		if setWord(value, 3, s.debt); len(value) > windowBytes {
			setWord(value, 4, s.previous.total)
			setWord(value, 5, s.previous.until)
		}
		if len(value) > windowBytes+previousBytes {
			setWord(value, 6, s.carried)
		}
	case bucket.Sliding:
		setWord(value, 0, s.log.total)
		binary.LittleEndian.PutUint16(value[8:], uint16(s.log.len()))
		marks := value[logHeader:][:len(s.log.marks)]
		if len(marks) > 0 && &marks[0] != &s.log.marks[0] {
			copy(marks, s.log.marks)
		}
		s.log.marks = marks
	}
}
