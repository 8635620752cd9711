package buckets

import "github.com/rlnode/rlnode/internal/clock"

// receipts is those of one partition that have one lifetime, oldest first, so they expire from the front.
// They are numbered as they come, and kept in blocks, so that growing copies none. The zero value is empty.
type receipts struct {
	numbers     map[uint64]uint32 // of the latest receipt for each ID
	blocks      []*[receiptBlock]receipt
	first, next uint32 // The numbers wrap round.
	// unlisted counts the last receipts, which numbers lacks until the next find. So a
	// follower, which seldom looks one up, is spared the map's cache misses.
	unlisted uint32
	peak     int // of len, since a map does not shrink
}

const receiptBlock = 8

func (t *receipts) len() int { return int(t.next - t.first) }

func (t *receipts) at(number uint32) *receipt {
	return &t.blocks[(number-t.first+t.first%receiptBlock)/receiptBlock][number%receiptBlock]
}

func (t *receipts) find(id uint64) *receipt {
	if t.numbers == nil && t.unlisted > 0 {
		t.numbers = make(map[uint64]uint32, t.unlisted)
	}
	for ; t.unlisted > 0; t.unlisted-- {
		t.numbers[t.at(t.next-t.unlisted).id] = t.next - t.unlisted
	}
	if number, ok := t.numbers[id]; ok {
		return t.at(number)
	}
	return nil
}

func (t *receipts) all(yield func(*receipt) bool) {
	for n := t.first; n != t.next && yield(t.at(n)); n++ {
	}
}

func (t *receipts) add(r *receipt) {
	if t.next%receiptBlock == 0 {
		t.blocks = append(t.blocks, new([receiptBlock]receipt))
	}
	*t.at(t.next) = *r
	t.next, t.unlisted = t.next+1, t.unlisted+1
	t.peak = max(t.peak, t.len())
}

// expire drops up to budget of the receipts that are too old, and gives memory back.
func (t *receipts) expire(now clock.Instant, budget int) (dropped int) {
	for ; dropped < budget && t.len() > 0 && !t.at(t.first).live(now); dropped++ {
		if id := t.at(t.first).id; t.unlisted == t.next-t.first {
			t.unlisted--
		} else if t.numbers[id] == t.first {
			delete(t.numbers, id)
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
