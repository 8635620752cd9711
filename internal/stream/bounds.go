package stream

import (
	"context"

	"github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/core/ops"
)

// Bounded is a client's stream as a server hands it to its node. The server's
// account of memory and its gates of heavy work reach into the node through it.
type Bounded interface {
	Frames
	// Keep and Queued are those of protocol.Meter.
	Keep() *codec.Keep
	Queued(bytes int) (keep bool)
	// BeginFrame waits until a frame of that size may be acted on. If it returns
	// false, the frame's checks are to be refused. Either way EndFrame must follow.
	BeginFrame(bytes int) (decide bool)
	EndFrame()
	// Answer runs answer, which carries out a question of so many bytes, or returns why not.
	Answer(ctx context.Context, op ops.Op, bytes int, answer func()) error
}
