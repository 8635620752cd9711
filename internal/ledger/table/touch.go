package table

// A lookup waits for memory three times in a row: for the table, its slot and
// its entry. A caller with many lookups ahead can take each step for all of
// them in turn, so that those waits overlap. The Touch methods change nothing,
// and return a byte that they read so that the read is not optimised away.

// TouchHeader is the first step.
func (t *Table) TouchHeader() byte { return byte(t.recent) + byte(t.cur.slots+len(t.cur.full)+t.live) }

// TouchSlot is the second step. hash is for TouchEntry.
func (t *Table) TouchSlot(salt uint64, key string) (hash uint64, read byte) {
	g := &t.cur
	if g.slots == 0 {
		return 0, 0
	}
	hash = t.hash(salt, key)
	return hash, g.index[g.home(hash)*slotBytes]
}

// TouchEntry is the last step.
func (t *Table) TouchEntry(hash uint64, keyLen int) byte {
	g := &t.cur
	if g.slots == 0 {
		return 0
	}
	for i := g.home(hash); ; i = g.step(i) {
		slot := g.slot(i)
		if slot == 0 {
			return 0
		}
		if ref := Ref(slot>>8 - 1); byte(slot) == byte(hash) && ref >= g.first {
			e := g.chunk(ref)[ref%chunkBytes:]
			return e[0] + e[min(headerBytes+keyLen+15, len(e)-1)]
		}
	}
}
