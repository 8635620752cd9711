package main

import (
	"math"
	"math/bits"
	"time"
)

const (
	stepBits = 5 // 32 steps to each doubling: a quantile is within 2%
	longest  = 1<<36 - 1
)

// histogram counts durations of up to about a minute.
type histogram [(36 - stepBits + 1) << stepBits]uint32

func (h *histogram) record(d time.Duration) {
	v := uint64(min(max(d, 0), longest))
	shift := max(bits.Len64(v)-stepBits-1, 0)
	h[shift<<stepBits+int(v>>shift)]++
}

func (h *histogram) add(other *histogram) {
	for i, n := range other {
		h[i] += n
	}
}

// quantile returns the middle of the step that holds quantile q, or 0 if h is empty.
func (h *histogram) quantile(q float64) time.Duration {
	var total float64
	for _, n := range h {
		total += float64(n)
	}
	rank := math.Ceil(q * total)
	for i, n := range h {
		if rank -= float64(n); rank <= 0 {
			shift := max(i>>stepBits-1, 0)
			return time.Duration((i-shift<<stepBits)<<shift + 1<<shift/2)
		}
	}
	return longest
}
