package buckets

import (
	"hash/maphash"

	"github.com/kamstrup/intmap"

	"github.com/rlnode/rlnode/internal/clock"
)

// receipts is those of one partition that have one lifetime, oldest first, so they expire from the front.
// They are numbered as they come, and kept in blocks, so that growing copies none. The zero value is empty.
type receipts struct {
	// numbers has the latest receipt for each ID, by listedAs. Few lookups find it in the cache,
	// and a flat table held in place takes one miss where Go's map takes four.
	numbers     intmap.Map[uint64, uint32]
	blocks      []*[receiptBlock]receipt
	newest      []receipt // the filled part of the last block
	first, next uint32    // The numbers wrap round.
	// unlisted counts the last receipts, which numbers lacks until the next find. So a
	// follower, which seldom looks one up, is spared the map's cache misses.
	unlisted uint32
	peak     int // of len, since a map does not shrink
}

const receiptBlock = 8

func (t *receipts) len() int { return int(t.next - t.first) }

func (t *receipts) at(number uint32) *receipt {
	if i := len(t.newest) - int(t.next-number); i >= 0 {
		return &t.newest[i]
	}
	return &t.blocks[(number-t.first+t.first%receiptBlock)/receiptBlock][number%receiptBlock]
}

// listedAs keeps a caller from choosing IDs that collide in numbers, whose own hash has no seed.
func listedAs(id uint64) uint64 { return maphash.Comparable(saltSeed, id) }

func (t *receipts) find(id uint64) *receipt {
	if t.numbers.Len() == 0 {
		if t.unlisted == 0 {
			return nil
		}
		t.numbers = *intmap.New[uint64, uint32](int(t.unlisted))
	}
	for ; t.unlisted > 0; t.unlisted-- {
		t.numbers.Put(listedAs(t.at(t.next-t.unlisted).id), t.next-t.unlisted)
	}
	if number, ok := t.numbers.Get(listedAs(id)); ok {
		return t.at(number)
	}
	return nil
}

func (t *receipts) all(yield func(*receipt) bool) {
	for n := t.first; n != t.next && yield(t.at(n)); n++ {
	}
}

// draft returns the place of the next receipt, which is not one until keep is called.
func (t *receipts) draft() *receipt {
	if len(t.newest) == cap(t.newest) {
		block := new([receiptBlock]receipt)
		t.blocks, t.newest = append(t.blocks, block), block[:0]
	}
	return &t.newest[:len(t.newest)+1][len(t.newest)]
}

func (t *receipts) add(r *receipt) {
	*t.draft() = *r
	t.keep()
}

func (t *receipts) keep() {
	t.newest = t.newest[:len(t.newest)+1]
	t.next, t.unlisted = t.next+1, t.unlisted+1
	t.peak = max(t.peak, t.len())
}

// expire drops up to budget of the receipts that are too old, and gives memory back.
func (t *receipts) expire(now clock.Instant, budget int) (dropped int) {
	for ; dropped < budget && t.len() > 0 && !t.at(t.first).live(now); dropped++ {
		if key := listedAs(t.at(t.first).id); t.unlisted == t.next-t.first {
			t.unlisted--
		} else if number, _ := t.numbers.Get(key); number == t.first {
			t.numbers.Del(key)
		}
		if t.first++; t.first%receiptBlock == 0 {
			t.blocks[0], t.blocks = nil, t.blocks[1:]
		}
	}
	if t.len() <= t.peak/2 {
		var kept receipts
		for r := range t.all {
			kept.add(r)
		}
		*t = kept
	}
	return dropped
}
