package transport

import (
	"bytes"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/rlnode/rlnode/transport/internal/framepb"
)

// FuzzCodec holds the codec to protobuf's own, wherever a message is cut in two.
func FuzzCodec(f *testing.F) {
	for _, seed := range []string{"", "\x0a", "\x0a\x00", "\x0a\x02hi", "\x0a\x03hi", "\x0a\x02hi\x10\x01", "\x10\x01", "\x0a\x82\x00hi", "\x0a\xff\xff\xff\xff\xff\xff"} {
		for cut := range uint(4) {
			f.Add([]byte(seed), cut)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte, cut uint) {
		var c codec
		cut %= uint(len(data) + 1)
		got, want := &framepb.Frame{Data: []byte("stale")}, new(framepb.Frame)
		err := c.Unmarshal(mem.BufferSlice{mem.SliceBuffer(data[:cut]), mem.SliceBuffer(data[cut:])}, got)
		if wantErr := proto.Unmarshal(data, want); (err == nil) != (wantErr == nil) || err == nil && !bytes.Equal(got.Data, want.Data) {
			t.Fatalf("got %q, %v, want %q, %v", got.Data, err, want.Data, wantErr)
		}
		written, err := c.Marshal(&framepb.Frame{Data: data})
		if err != nil || proto.Unmarshal(written.Materialize(), want) != nil || !bytes.Equal(want.Data, data) {
			t.Fatalf("wrote %q, %v", written.Materialize(), err)
		}
		written.Free()
	})
}
