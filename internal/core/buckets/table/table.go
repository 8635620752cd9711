// Package table is a compact hash table from keys to small byte values.
//
// Entries lie back to back in byte chunks that the garbage collector need not
// scan, and an index of six-byte slots finds them. The hash is seeded, but
// places only slots: the order of entries and every size depend on nothing but
// the calls made. One mechanism grows, shrinks and compacts: live entries move
// to a fresh generation, a few with each call.
package table

import (
	"encoding/binary"
	"hash/maphash"
	"unsafe"
)

// Bounds on an entry, in bytes.
const (
	MaxKey   = 1 << 12
	MaxValue = 1 << 14
)

// An entry's header is its tag, its key's length and its value's length. The
// top bit of the last marks a deleted entry, and the top two of the key's are its Marks.
const (
	headerBytes = 8
	markShift   = 6
	deadBit     = 0x80
)

// Entry is a view of one entry, valid until the table next changes shape.
type Entry []byte

// Tag returns the four bytes that the table's user keeps with the entry.
func (e Entry) Tag() uint32 { return binary.LittleEndian.Uint32(e) }

// SetTag replaces the tag with one of the same salt.
func (e Entry) SetTag(tag uint32) { binary.LittleEndian.PutUint32(e, tag) }

// Marks is two more bits that the table's user keeps with an entry.
type Marks uint8

// Marks returns the entry's marks. A new entry has none.
func (e Entry) Marks() Marks { return Marks(e[5] >> markShift) }

// SetMarks replaces the entry's marks.
func (e Entry) SetMarks(m Marks) { e[5] = e[5]&(1<<markShift-1) | byte(m)<<markShift }

// Key returns the key. It aliases the table.
func (e Entry) Key() string {
	key := e[headerBytes : headerBytes+e.keyLen()]
	return unsafe.String(unsafe.SliceData(key), len(key))
}

// Value returns the value, to be read and written in place.
func (e Entry) Value() []byte { return e[headerBytes+e.keyLen():] }

func (e Entry) keyLen() int { return int(binary.LittleEndian.Uint16(e[4:]) & (1<<(8+markShift) - 1)) }

// Dead reports whether the entry has been deleted, or resized and so replaced, since its Ref was taken.
func (e Entry) Dead() bool { return e[7]&deadBit != 0 }

// Ref is where an entry lies. No Ref is valid after an Insert or a Tidy.
type Ref uint64

const (
	inOld Ref = 1 << 62
	noRef Ref = 1 << 63
)

// Salter gives the salt under which an entry with a tag was inserted. Salts
// keep equal keys of different name spaces apart, and must be unpredictable.
type Salter interface {
	Salt(tag uint32) uint64
}

// Table maps keys to entries. It is not safe for concurrent use.
type Table struct {
	seed   maphash.Seed
	recent Ref
	cur    generation
	old    *generation // being emptied into cur, or nil
	salter Salter

	live, liveBytes int
	cursor          Ref // where Next goes on
}

// Init prepares an empty table.
func (t *Table) Init(salter Salter) {
	*t = Table{seed: maphash.MakeSeed(), recent: noRef, salter: salter}
}

// Len returns the number of entries.
func (t *Table) Len() int { return t.live }

// Bytes returns the heap memory that the table has allocated.
func (t *Table) Bytes() int {
	if t.old != nil {
		return t.cur.bytes() + t.old.bytes()
	}
	return t.cur.bytes()
}

func (t *Table) hash(salt uint64, key string) uint64 { return maphash.String(t.seed, key) ^ salt }

// At returns the entry at ref.
func (t *Table) At(ref Ref) Entry {
	if ref&inOld != 0 {
		return t.old.at(ref &^ inOld)
	}
	return t.cur.at(ref)
}

// Find returns the entry with the key whose tag matches, or a nil Entry.
func (t *Table) Find(salt uint64, key string, matches func(tag uint32) bool) (Ref, Entry) {
	hash := t.hash(salt, key)
	ref, e := t.cur.find(hash, key, matches)
	if e == nil && t.old != nil {
		ref, e = t.old.find(hash, key, matches)
		ref |= inOld
	}
	if e != nil {
		t.recent = ref
	}
	return ref, e
}

// Recent returns the entry last found, inserted or resized, or a nil Entry.
func (t *Table) Recent() (Ref, Entry) {
	if t.recent == noRef {
		return noRef, nil
	}
	return t.recent, t.At(t.recent)
}

// Insert adds an entry, which must be absent, with a zeroed value of size bytes.
func (t *Table) Insert(salt uint64, key string, tag uint32, size int) (Ref, Entry) {
	t.Tidy(movesPerInsert)
	ref, e := t.cur.add(key, tag, size)
	t.cur.link(t.hash(salt, key), ref)
	t.live++
	t.liveBytes += len(e)
	t.recent = ref
	return ref, e
}

// Resize gives an entry a new, zeroed value of size bytes. The old value stays
// readable, and other entries keep their Refs.
func (t *Table) Resize(ref Ref, size int) (Ref, Entry) {
	was := t.At(ref)
	was[7] |= deadBit // This comes first, because add may copy the chunk.
	to, e := t.cur.add(was.Key(), was.Tag(), size)
	e.SetMarks(was.Marks())
	if hash := t.hash(t.salter.Salt(e.Tag()), e.Key()); ref&inOld != 0 {
		t.cur.link(hash, to)
	} else {
		t.cur.relink(hash, ref, to)
	}
	t.liveBytes += len(e) - len(was)
	t.recent = to
	return to, e
}

// Delete removes an entry. A later Tidy gives its memory back.
func (t *Table) Delete(ref Ref) {
	e := t.At(ref)
	e[7] |= deadBit
	t.live--
	t.liveBytes -= len(e)
	t.recent = noRef
}

// Refs appends the Ref of every entry to dst.
func (t *Table) Refs(dst []Ref) []Ref {
	if t.old != nil {
		dst = t.old.refs(dst, inOld)
	}
	return t.cur.refs(dst, 0)
}

// Busy reports whether Tidy has entries left to move.
func (t *Table) Busy() bool { return t.old != nil }

// Next goes round the entries for ever, one a call. It does little work, so it
// returns a nil Entry in a long run of deleted ones, and while Busy.
func (t *Table) Next() (Ref, Entry) {
	if t.old != nil || t.live == 0 {
		return noRef, nil
	}
	for range 1024 {
		ref := t.cursor
		e := t.cur.at(ref)
		if t.cursor = t.cur.after(ref, e); t.cursor >= t.cur.end() {
			t.cursor = 0
		}
		if !e.Dead() {
			return ref, e
		}
	}
	return noRef, nil
}

const (
	// movesPerInsert empties the old generation long before the new one fills.
	movesPerInsert = 16
	// movesAtOnce lets a small table move in one go.
	movesAtOnce = 512
	// skipsPerMove is how many deleted entries cost as much as one move.
	skipsPerMove = 8
)

// Tidy starts a new generation if the index is nearly full or a quarter of the
// chunks is waste, and moves about moves entries into it.
func (t *Table) Tidy(moves int) {
	if t.old == nil {
		waste := t.cur.used - t.liveBytes
		if !t.cur.crowded() && (waste < 256 || waste < t.cur.used/4) {
			return
		}
		old := t.cur
		t.old = &old
		t.cur = newGeneration(2*t.live+(old.entries-t.live)/32+8, t.liveBytes)
		t.cursor |= inOld
		moves = max(moves, movesAtOnce)
	}
	t.recent = noRef
	t.move(min(moves, 1<<27) * skipsPerMove)
}

func (t *Table) move(effort int) {
	old := t.old
	for ; effort > 0 && old.first < old.end(); effort-- {
		e := old.at(old.first)
		if !e.Dead() {
			to, moved := t.cur.add(e.Key(), e.Tag(), len(e.Value()))
			copy(moved.Value(), e.Value())
			moved.SetMarks(e.Marks())
			t.cur.link(t.hash(t.salter.Salt(e.Tag()), e.Key()), to)
			if t.cursor&inOld != 0 && t.cursor&^inOld <= old.first {
				t.cursor = to
			}
			effort -= skipsPerMove - 1
		}
		old.dropFirst(e)
	}
	if old.first >= old.end() {
		t.old = nil
		if t.cursor&inOld != 0 {
			t.cursor = 0
		}
	}
}
