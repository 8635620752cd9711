package codec

import "sync/atomic"

// maxKept is the largest buffer that a stream with no Keep keeps for reuse.
const maxKept = 1 << 20

// Keep is the size of the largest buffer that one stream keeps for reuse. A node's end
// of a client's stream has one, since there may be thousands of those. It may be nil.
type Keep struct{ bytes atomic.Int64 }

// Set takes effect on each buffer when that is next emptied.
func (k *Keep) Set(bytes int) { k.bytes.Store(int64(bytes)) }

// Bytes returns the size.
func (k *Keep) Bytes() int {
	if k == nil {
		return maxKept
	}
	return int(k.bytes.Load())
}

// Emptied returns buf with no contents, for reuse. It returns nil in place of a
// large buffer, so that one hand-over does not pin its memory for the life of a stream.
func (k *Keep) Emptied(buf []byte) []byte {
	if cap(buf) > k.Bytes() {
		return nil
	}
	return buf[:0]
}
