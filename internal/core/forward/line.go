package forward

import (
	"math"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
)

// Bookings on the same several limits stand in a line, and only the first is under way.
// If hundreds asked at once, each would hold offers that it does not keep, and those that
// agreed would lie scattered, with gaps between them just too short for the rest.

// lines has the bookings that wait behind each one that is under way, by the sum of its buckets' hashes.
type lines map[uint64][]delay

// joinLine reports whether the booking t has to wait for others.
func (f *Forwarder) joinLine(t *Transaction) bool {
	line, books := uint64(0), 0
	for i := range t.Requests {
		if l := &t.Requests[i]; l.books() {
			line, books = line+l.Hash, books+1
		}
	}
	if books < 2 {
		return false
	}
	if f.calls.lines == nil {
		f.calls.lines = lines{}
	}
	behind, busy := f.calls.lines[line]
	if busy {
		behind = append(behind, delay{txn: t, round: t.round})
	}
	f.calls.lines[line], t.line, t.leads = behind, line, !busy
	return busy
}

// leaveLine starts so many of those behind t, which has ended, together, and gives its place
// to the next. That one starts at the next Tick, so that calls do not nest.
func (f *Forwarder) leaveLine(t *Transaction, together int64, now clock.Instant) {
	t.leads = false
	for behind := f.calls.lines[t.line]; len(behind) > 0; behind = behind[1:] {
		switch next := behind[0]; {
		case !next.live(): // cancelled
		case together > 0:
			together--
			f.attempt(next.txn, now)
		default:
			f.calls.lines[t.line], next.txn.leads = behind[1:], true
			f.delay(next.txn, 0, now)
			return
		}
	}
	delete(f.calls.lines, t.line)
}

// needNoSlot returns how many bookings like t, which has been answered, would get no slot:
// those that fit now, or in an outage all, which would otherwise time out one after another.
func (t *Transaction) needNoSlot() int64 {
	count := int64(math.MaxInt64)
	for i := range t.Requests {
		switch l := &t.Requests[i]; {
		case l.Out.Fault != 0 || l.Degraded:
			return math.MaxInt64
		case !l.books():
		case l.Out.Status != buckets.Granted || l.Out.Slot() > 0:
			count = 0
		default:
			count = min(count, l.Out.Remaining/max(l.Op.Cost, 1))
		}
	}
	return count
}
