package codec_test

import (
	"testing"

	"github.com/rlnode/rlnode/internal/core/codec"
)

func TestEmptiedKeepsOnlyASmallBuffer(t *testing.T) {
	for size, kept := range map[int]int{0: 0, 100: 100, 1 << 20: 1 << 20, 1<<20 + 1: 0} {
		if got := (*codec.Keep)(nil).Emptied(make([]byte, size)); len(got) != 0 || cap(got) != kept {
			t.Errorf("of %d bytes: length %d and capacity %d, want 0 and %d", size, len(got), cap(got), kept)
		}
	}
}
