package buckets

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math"
	"time"
	"unsafe"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/codec"
)

// A receipt is the outcome of a call that had a request ID. It is kept for
// as long as its ID asks, so that a repeat gets the same yes and changes nothing. It
// travels with the bucket's new state, so a copy that has the charge has the receipt.

// RequestID is a caller's name for a Take, Claim, Charge or Refund, in the last word on it too.
type RequestID struct {
	Hash  uint64 // of the ID, the limit and the key, but for the bit BriefID; 0 if there is no ID
	Print uint32 // of all that the call asks for
}

// BriefID is the bit of a RequestID's Hash that has its receipt kept for
// bucket.RememberBriefIDsFor, and not bucket.RememberIDsFor. As part of the hash, it goes wherever the ID does.
const BriefID = 1 << 63

// receiptID returns the ID of op's receipt, or 0 if op has no request ID. The limits of a
// partition share its receipts, and a Go client chooses its hashes. So the limit's name goes
// in by a hash that cannot be steered, or a caller could find or plant a receipt of a limit that is not its own.
func (p *Partition) receiptID(op *Op) uint64 {
	hash, last := op.RequestID.Hash, &p.lastReceipt
	if hash == 0 {
		return 0
	}
	if hash != last.hash || op.Spec.Name != last.limit {
		var room [8 + bucket.MaxNameBytes]byte
		sum := sha256.Sum256(append(codec.Fixed(room[:0], hash), op.Spec.Name...))
		*last = hashedID{hash, op.Spec.Name, max(binary.LittleEndian.Uint64(sum[:])&^BriefID, 1) | hash&BriefID}
	}
	return last.id
}

// hashedID is a result of receiptID, which one op needs several times.
type hashedID struct {
	hash  uint64
	limit string
	id    uint64
}

func receiptLife(id uint64) time.Duration {
	if id&BriefID != 0 {
		return bucket.RememberBriefIDsFor
	}
	return bucket.RememberIDsFor
}

type receipt struct {
	id    uint64
	at    clock.Instant
	print uint32
	// calls counts those that were given this yes and have not been undone. One that
	// gives up must leave the charge alone if its repeat may have told the caller yes.
	calls uint32
	// The first call's hold, and its result. A slot holds no units, so its held is minus its delay.
	hold            HoldID
	remaining, held int64
	reset           time.Duration
}

const (
	// receiptBytes is a receipt with its share of the map and of spare room.
	receiptBytes = int64(unsafe.Sizeof(receipt{})) + 48
	// receiptTag starts a receipt's record. In a bucket's it would be the length of the spec, which is never so short.
	receiptTag = 1
	// datingSlack is by how much the holders' dates for one call may differ.
	datingSlack = 5 * time.Second
	// receiptsPerSweep is the least that one Sweep may drop. It looks only at those that it drops, and one more.
	receiptsPerSweep = 1024
)

// findReceipt returns the receipt for id, however old or undone, or nil.
func (p *Partition) findReceipt(id uint64) *receipt { return p.receipts[id/BriefID].find(id) }

func (r *receipt) live(now clock.Instant) bool {
	return r != nil && r.calls > 0 && now.Sub(r.at) < receiptLife(r.id)
}

// receiptOf returns the receipt for op's request ID, or nil.
func (p *Partition) receiptOf(op *Op) *receipt {
	if r := p.findReceipt(p.receiptID(op)); r.live(p.now) {
		return r
	}
	return nil
}

// addReceipt makes r the receipt for its ID.
func (p *Partition) addReceipt(r *receipt) {
	p.receipts[r.id/BriefID].add(r)
	p.registry.countReceipts(1)
}

// expireReceipts drops up to budget of the receipts in p.receipts[table] that are too old.
func (p *Partition) expireReceipts(table, budget int) (dropped int) {
	dropped = p.receipts[table].expire(p.now, budget)
	p.registry.countReceipts(-dropped)
	return dropped
}

func (p *Partition) clearReceipts(table int) {
	p.registry.countReceipts(-p.receipts[table].len())
	p.receipts[table] = receipts{}
}

// Receipts returns the number of request IDs that the partition remembers.
func (p *Partition) Receipts() int { return p.receipts[0].len() + p.receipts[1].len() }

// stands reports whether r answers op, whose bucket has the extra x. A permit that
// has been freed is not handed out again: its repeat has to fit like any other.
func (r *receipt) stands(op *Op, x *extra) bool {
	return r.print != op.RequestID.Print || op.Spec.Rule.Algorithm != bucket.Permits ||
		op.Kind != Take && op.Kind != Claim || x.find(r.hold) != nil
}

// applyOnce is Apply for an op that has a request ID.
func (p *Partition) applyOnce(op *Op, now clock.Instant, res *Result) {
	// The new receipt is begun before the lookups, so that its cache miss overlaps theirs.
	id := p.receiptID(op)
	queue := &p.receipts[id/BriefID]
	made := queue.draft()
	*made = receipt{id: id, at: p.tick(now), print: op.RequestID.Print, calls: 1, hold: op.Hold}
	r := p.receiptOf(op)
	var st state
	if r != nil && (op.Spec.Rule.Algorithm == bucket.Permits || r.held < 0) {
		at := p.find(op.Spec, op.Key)
		p.load(&at, op.Spec, &st)
	}
	switch {
	case r != nil && r.print != op.RequestID.Print:
		*res = Result{Status: Refused, Reason: bucket.Never, Note: OtherRequest}
		return
	case r != nil && r.stands(op, st.extra):
		r.calls = min(r.calls, math.MaxUint32-1) + 1
		*res = Result{Status: Granted, Changed: true, Note: Repeated, Hold: r.hold, Remaining: r.remaining, Reset: r.reset, Held: max(r.held, 0)}
		if h := st.extra.find(r.hold); h != nil {
			res.Valid = h.expiry.Sub(p.now)
		} else if r.held < 0 { // Its slot has come, or else is in a sibling or was reset, and the job must still wait.
			res.Valid = max(after(r.at, time.Duration(-r.held)).Sub(p.now), 0)
		}
		return
	}
	ration, room := p.registry.roomForReceipt(op.Spec, p.now)
	if r == nil && !room {
		*res = Result{Status: Refused, Reason: bucket.OutOfMemory, Note: TooManyIDs}
		return
	}
	if p.applyToBucket(op, now, res); res.Status != Granted {
		return
	}
	res.Changed = true
	made.remaining, made.held, made.reset = res.Remaining, res.Held, res.Reset
	if op.Booking.Within > 0 {
		made.held -= int64(res.Slot())
	}
	queue.keep()
	p.registry.countNewReceipt(ration)
}

// FirstHold returns the hold of the call that op repeats.
func (p *Partition) FirstHold(op *Op) HoldID {
	if r := p.findReceipt(p.receiptID(op)); r != nil {
		return r.hold
	}
	return HoldID{}
}

// Retract prepares undo, the last word that undoes a call with a request ID. granted
// is when that call was given its yes, or nil if nothing is known of one. Retract reports false if the
// charge must stay, because another call may rest on it. Otherwise it forgets the
// ID, and points undo at the first call's hold and time.
func (p *Partition) Retract(undo *Op, granted *clock.Instant, now clock.Instant) bool {
	p.tick(now)
	r := p.receiptOf(undo)
	switch {
	case granted == nil && (r == nil || r.hold != undo.Hold || r.hold == HoldID{}):
		return true // the call took nothing
	case r == nil || granted != nil && r.at.Sub(*granted) > datingSlack:
		return false // its receipt has expired, and with it the count of calls
	case undo.Spec.Rule.Algorithm == bucket.Permits && granted != nil && r.hold != undo.Hold && r.at > *granted:
		return false // it was given an earlier permit, which has been freed, and must not free this one
	}
	if r.calls--; r.calls > 0 {
		return false
	}
	undo.Hold, undo.Age = r.hold, max(undo.Age, p.now.Sub(r.at))
	return true
}

// A receipt's record is its length, receiptTag, and its fields in order, with its time as an age.

func (r *receipt) appendRecord(dst []byte, now clock.Instant) []byte {
	start := len(dst)
	dst = codec.Uint(codec.Fixed(append(dst, 0, receiptTag), r.id), uint64(max(now.Sub(r.at), 0)))
	dst = codec.Uint(codec.Uint(dst, uint64(r.print)), uint64(r.calls))
	dst = codec.Uint(codec.Uint(dst, r.hold.Holder), r.hold.Seq)
	dst = codec.Uint(codec.Uint(codec.Uint(dst, uint64(r.remaining)), uint64(r.held)), uint64(r.reset))
	dst[start] = byte(len(dst) - start - 1) // under 128, so it is its own varint
	return dst
}

func (p *Partition) appendReceiptOf(dst []byte, id uint64) []byte {
	if r := p.findReceipt(id); r != nil {
		return r.appendRecord(dst, p.now)
	}
	return dst
}

func (p *Partition) appendReceipts(dst []byte) []byte {
	for table := range p.receipts {
		for r := range p.receipts[table].all {
			if r.live(p.now) && p.findReceipt(r.id) == r {
				dst = r.appendRecord(dst, p.now)
			}
		}
	}
	return dst
}

// receiveReceipt takes in a record that follows its tag. Like any record, it is never refused for memory.
func (p *Partition) receiveReceipt(record []byte, written clock.Instant, merge bool) error {
	in := codec.NewReader(record)
	r := receipt{id: in.Fixed(), at: after(written, -time.Duration(readAtMost(&in, math.MaxInt64/2)))}
	r.print, r.calls = uint32(readAtMost(&in, math.MaxUint32)), uint32(readAtMost(&in, math.MaxUint32))
	r.hold = HoldID{Holder: in.Uint(), Seq: in.Uint()}
	r.remaining, r.held, r.reset = readAtMost(&in, bucket.MaxCost), int64(in.Uint()), readDuration(&in)
	if in.Err() != nil || in.Len() > 0 || r.id == 0 || r.held > bucket.MaxCost || r.held == math.MinInt64 {
		return fmt.Errorf("receipt: %w", codec.ErrMalformed)
	}
	if !merge && r.at == written && r.calls == 1 { // The owner has just made it, so it supersedes any that this copy has.
		p.addReceipt(&r)
		return nil
	}
	switch own := p.findReceipt(r.id); {
	case !own.live(p.now):
		if r.live(p.now) {
			p.addReceipt(&r)
		}
	case merge:
		own.calls = max(own.calls, r.calls)
	case own.print == r.print && own.hold == r.hold && r.at.Sub(own.at) < receiptLife(r.id)/2:
		own.calls = r.calls // the same receipt, whose earlier date is the truer
	default:
		p.addReceipt(&r)
	}
	return nil
}
