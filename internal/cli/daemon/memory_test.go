package daemon

import (
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/rlnode/rlnode/node"
)

const mib = 1 << 20

func TestTheDefaultCapFollowsTheContainer(t *testing.T) {
	for _, c := range []struct {
		asked, container, want int64
		warns                  bool
	}{
		{0, 0, 512, false},
		{0, 896, 512, false},
		{0, 224, 64, false},
		{0, 128, 8, true},
		{100, 896, 100, false},
		{512, 512, 512, true},
		{4096, 0, 4096, false},
	} {
		var log strings.Builder
		got := chooseMaxMemory(c.asked*mib, c.container*mib, slog.New(slog.NewTextHandler(&log, nil)))
		if got != c.want*mib || strings.Contains(log.String(), "WARN") != c.warns {
			t.Errorf("%+v: got %d bytes, and the log %q", c, got, log.String())
		}
	}
}

func TestTheCollectorAlwaysHasRoomAndKeepsToTheAdvice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 10_000 {
		maxMemory := mib + random.Int64N(4096*mib)
		h := heap{needed: 1 + random.Int64N(2*node.AdvisedMemory(maxMemory))}
		h.scanned = random.Int64N(h.needed)
		limit := collectorLimit(maxMemory, h)
		room := max(leastGarbage, h.needed/16)
		if limit < h.needed+room || limit > max(node.AdvisedMemory(maxMemory)-program, h.needed+room) {
			t.Fatalf("cap %d, %+v: limit %d", maxMemory, h, limit)
		}
	}
}
