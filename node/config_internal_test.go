package node

import "testing"

func TestTheDefaultCapFitsTheContainer(t *testing.T) {
	for container, want := range map[uint64]int64{0: 512 << 20, 2 << 20: 1 << 20, 256 << 20: 64 << 20, 2 << 30: 512 << 20, 1 << 63: 512 << 20} {
		if got := defaultMemory(container); got != want {
			t.Errorf("in %d bytes: a cap of %d, want %d", container, got, want)
		}
	}
}
