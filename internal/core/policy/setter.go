package policy

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/rlnode/rlnode/internal/core/ops"
)

// partBits are those of a setter's name that hold its ops.Part.
const partBits = 0xff

// nameOf makes a setter's name. Every client is sent all the names, and
// a client states its own ID, so a name must not give the ID away.
func nameOf(text []byte) uint64 {
	sum := sha256.Sum256(text)
	return binary.LittleEndian.Uint64(sum[:]) &^ partBits
}

func nameOfProcess(id uint64) uint64 { return nameOf(binary.LittleEndian.AppendUint64(nil, id)) }

// nameOfSetter returns what stands for s in the throttles that the process self makes.
func nameOfSetter(s ops.Setter, self uint64) uint64 {
	if s.Caller != "" {
		return nameOf([]byte("a caller named " + s.Caller)) // It is longer than any ID.
	}
	return nameOfProcess(self) | uint64(s.Part)
}

// serialAfter returns a serial above last. Several nodes number a caller's throttles, and one may not have
// heard of the latest. So they go by the wall clock too, and the low bits keep two nodes' serials apart.
func serialAfter(last uint64, wall int64, self uint64) uint64 {
	const nodeBits = 0xffff
	return (max(last, uint64(max(wall, 0))) | nodeBits) + 1 + self&nodeBits
}
