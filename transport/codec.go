package transport

import (
	"fmt"
	"slices"
	"sync"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/rlnode/rlnode/transport/internal/framepb"
)

const (
	// dataTag starts field 1 of a Frame, of wire type bytes.
	dataTag = 1<<3 | byte(protowire.BytesType)
	// maxFrameHeader is the tag and the longest length of a frame.
	maxFrameHeader = 1 + 5
	// minPooled is above the size under which gRPC returns no buffer to its pool.
	minPooled = 2 << 10
	// maxKept is the largest buffer kept for reuse, so that one hand-over does not pin its memory.
	maxKept = 1 << 20
)

// codec reads and writes the same bytes as gRPC's proto codec, for Frames only,
// and reuses its buffers. Copying a frame once each way frees the endpoint's
// buffer at once, and costs less than tracking it through gRPC would.
type codec struct{ buffers sync.Pool }

// Name makes the stream an ordinary protobuf one to a server with the default codec.
func (*codec) Name() string { return "proto" }

func (c *codec) Marshal(v any) (mem.BufferSlice, error) {
	frame, ok := v.(*framepb.Frame)
	if !ok {
		return nil, fmt.Errorf("cannot write a %T to a stream of frames", v)
	}
	buf := c.Get(maxFrameHeader + len(frame.Data))
	*buf = protowire.AppendBytes(append((*buf)[:0], dataTag), frame.Data)
	return mem.BufferSlice{mem.NewBuffer(buf, c)}, nil
}

// Unmarshal overwrites the buffer that the frame already has.
func (*codec) Unmarshal(data mem.BufferSlice, v any) error {
	frame, ok := v.(*framepb.Frame)
	if !ok {
		return fmt.Errorf("cannot read a %T from a stream of frames", v)
	}
	var header [maxFrameHeader]byte
	data.CopyTo(header[:])
	size, n := protowire.ConsumeVarint(header[1:])
	skip := 1 + n
	if total := data.Len(); header[0] != dataTag || n < 0 || total < skip || size != uint64(total-skip) {
		// Not the data field alone: a newer version may have added others.
		return proto.Unmarshal(data.Materialize(), frame)
	}
	frame.Data = slices.Grow(frame.Data[:0], int(size))
	for _, piece := range data {
		b := piece.ReadOnlyData()
		n := min(skip, len(b))
		frame.Data = append(frame.Data, b[n:]...)
		skip -= n
	}
	return nil
}

// Get and Put make the codec a mem.BufferPool that, unlike gRPC's, does not clear its buffers.
func (c *codec) Get(length int) *[]byte {
	buf, _ := c.buffers.Get().(*[]byte)
	if buf == nil {
		buf = new([]byte)
	}
	*buf = slices.Grow((*buf)[:0], max(length, minPooled))[:length]
	return buf
}

func (c *codec) Put(buf *[]byte) {
	if cap(*buf) <= maxKept {
		c.buffers.Put(buf)
	}
}

// reusable empties a buffer, or drops it if it is too large to keep.
func reusable(buf []byte) []byte {
	if cap(buf) > maxKept {
		return nil
	}
	return buf[:0]
}
