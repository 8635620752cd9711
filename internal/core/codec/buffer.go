package codec

// Keep is the size of the largest buffer that is kept for reuse. The zero Keep is a mebibyte.
type Keep int

// ClientKeep is for a node's end of a client's stream, since a node may have thousands of those.
const ClientKeep Keep = 16 << 10

const maxKept = 1 << 20

// Emptied returns buf with no contents, for reuse. It returns nil in place of a
// large buffer, so that one hand-over does not pin its memory for the life of a stream.
func (k Keep) Emptied(buf []byte) []byte {
	if cap(buf) > maxKept || k != 0 && cap(buf) > int(k) {
		return nil
	}
	return buf[:0]
}
