package table

import (
	"encoding/binary"
	"math/bits"
	"slices"
)

// A Ref within a generation is a chunk's number and an offset. A slot is one
// more than a Ref, so that zero is empty, above eight bits of the hash.
const (
	chunkShift = 16
	chunkBytes = 1 << chunkShift
	slotBytes  = 6
	slotMask   = 1<<(8*slotBytes) - 1
)

// generation holds entries in the order in which they were added, and a linearly
// probed index of them. The slot of a deleted entry stays in use, so that
// probes for other keys still pass over it.
type generation struct {
	index []byte
	slots int
	first Ref    // The entries before this one have moved to the next generation.
	tail  []byte // the last chunk; a small table has no other
	full  [][]byte

	linked    int // slots in use
	entries   int // the number of entries, deleted ones included
	used      int // bytes in entries, deleted ones included
	fullBytes int
}

// allocate returns an empty slice whose capacity is all that the allocator set aside.
func allocate(n int) []byte { return slices.Grow([]byte(nil), n) }

func newGeneration(slots, bytes int) generation {
	const pad = 8 - slotBytes // slots are read as eight bytes
	index := allocate(slots*slotBytes + pad)
	index = index[:cap(index)]
	return generation{index: index, slots: (len(index) - pad) / slotBytes, tail: allocate(min(bytes, chunkBytes))}
}

func (g *generation) bytes() int    { return cap(g.index) + cap(g.tail) + g.fullBytes }
func (g *generation) crowded() bool { return g.linked >= g.slots-g.slots/5-1 }
func (g *generation) end() Ref      { return Ref(len(g.full))<<chunkShift + Ref(len(g.tail)) }

func (g *generation) chunk(ref Ref) []byte {
	if i := int(ref >> chunkShift); i < len(g.full) {
		return g.full[i]
	}
	return g.tail
}

func (g *generation) at(ref Ref) Entry {
	e := Entry(g.chunk(ref)[ref%chunkBytes:])
	size := headerBytes + e.keyLen() + int(binary.LittleEndian.Uint16(e[6:])&^(deadBit<<8))
	return e[:size:size]
}

// after returns the Ref that follows the entry e at ref.
func (g *generation) after(ref Ref, e Entry) Ref {
	if i := int(ref >> chunkShift); i < len(g.full) && int(ref%chunkBytes)+len(e) == len(g.full[i]) {
		return Ref(i+1) << chunkShift
	}
	return ref + Ref(len(e))
}

// dropFirst passes the first entry, and frees the chunk that it ends.
func (g *generation) dropFirst(e Entry) {
	i := int(g.first >> chunkShift)
	g.first = g.after(g.first, e)
	if i < len(g.full) && int(g.first>>chunkShift) > i {
		g.fullBytes -= cap(g.full[i])
		g.full[i] = nil
	}
}

func (g *generation) refs(dst []Ref, mark Ref) []Ref {
	for ref := g.first; ref < g.end(); {
		e := g.at(ref)
		if !e.Dead() {
			dst = append(dst, ref|mark)
		}
		ref = g.after(ref, e)
	}
	return dst
}

// add appends an entry without indexing it.
func (g *generation) add(key string, tag uint32, valueLen int) (Ref, Entry) {
	size := headerBytes + len(key) + valueLen
	switch need := len(g.tail) + size; {
	case need > chunkBytes:
		g.full = append(g.full, g.tail)
		g.fullBytes += cap(g.tail)
		g.tail = allocate(chunkBytes)
	case need > cap(g.tail):
		// Slack is paid for by every key, so the chunk grows by a size class or so.
		g.tail = append(allocate(min(need+need/16, chunkBytes)), g.tail...)
	}
	ref, from := g.end(), len(g.tail)
	g.tail = g.tail[:from+size]
	e := Entry(g.tail[from : from+size : from+size])
	e.SetTag(tag)
	binary.LittleEndian.PutUint16(e[4:], uint16(len(key)))
	binary.LittleEndian.PutUint16(e[6:], uint16(valueLen))
	copy(e[headerBytes:], key)
	g.entries++
	g.used += size
	return ref, e
}

func (g *generation) home(hash uint64) int {
	i, _ := bits.Mul64(hash, uint64(g.slots))
	return int(i)
}

func (g *generation) step(i int) int {
	if i++; i == g.slots {
		return 0
	}
	return i
}

func slotFor(hash uint64, ref Ref) uint64 { return uint64(ref+1)<<8 | hash&0xff }

func (g *generation) slot(i int) uint64 {
	return binary.LittleEndian.Uint64(g.index[i*slotBytes:]) & slotMask
}

func (g *generation) find(hash uint64, key string, matches func(tag uint32) bool) (Ref, Entry) {
	if g.slots == 0 {
		return noRef, nil
	}
	for i := g.home(hash); ; i = g.step(i) {
		slot := g.slot(i)
		if slot == 0 {
			return noRef, nil
		}
		if ref := Ref(slot>>8 - 1); byte(slot) == byte(hash) && ref >= g.first {
			if e := g.at(ref); !e.Dead() && e.Key() == key && matches(e.Tag()) {
				return ref, e
			}
		}
	}
}

func (g *generation) link(hash uint64, ref Ref) {
	g.replace(hash, 0, slotFor(hash, ref))
	g.linked++
}

func (g *generation) relink(hash uint64, from, to Ref) {
	g.replace(hash, slotFor(hash, from), slotFor(hash, to))
}

// replace overwrites the first slot on hash's path that holds was.
func (g *generation) replace(hash, was, slot uint64) {
	i := g.home(hash)
	for g.slot(i) != was {
		i = g.step(i)
	}
	at := g.index[i*slotBytes:]
	binary.LittleEndian.PutUint64(at, binary.LittleEndian.Uint64(at)&^slotMask|slot)
}
