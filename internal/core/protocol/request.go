package protocol

import (
	"math"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/codec"
)

// MaxFor bounds the durations in a request, so that adding one to an instant
// cannot overflow.
const MaxFor = 100 * 365 * 24 * time.Hour

// RequestHead is the part of a Request item that is not its op.
type RequestHead struct {
	Call   uint64 // see CallNumber
	Roster uint64 // the number of the forwarder's roster
	Tier   string
}

// EnqueueRequest queues op for its owner p, with Writer.Enqueue. It reports false if it could not.
func (p *Peer) EnqueueRequest(head RequestHead, op *buckets.Op) bool {
	w, ok := p.Item(Request)
	if !ok {
		return false
	}
	holds := op.Hold != buckets.HoldID{} || op.For != 0
	named, reserves := op.RequestID.Hash != 0, op.Reservation != buckets.Reservation{}
	queues := op.Fair != 0 || op.Joint || op.Booking.Within != 0
	ranks := op.Class != "" || op.Priority != 0 || op.Wait || op.Age != 0 || head.Tier != ""
	b := codec.Flags(append(codec.Uint(codec.Uint(w.B, head.Call), head.Roster), byte(op.Kind)), op.Force, op.Wait, op.Resumed, holds, ranks, named, reserves, queues)
	b = codec.Uint(codec.Bytes(codec.Bytes(b, op.Spec.Wire), op.Key), uint64(op.Cost))
	if holds {
		b = codec.Uint(codec.Uint(codec.Fixed(b, op.Hold.Holder), op.Hold.Seq), uint64(op.For))
	}
	if ranks {
		b = codec.Int(codec.Bytes(codec.Bytes(b, head.Tier), op.Class), int64(op.Priority))
		b = codec.Uint(codec.Uint(b, uint64(op.Age)), uint64(op.MaxWait))
	}
	if named {
		b = codec.Uint(codec.Fixed(b, op.RequestID.Hash), uint64(op.RequestID.Print))
	}
	if terms := &op.Reservation; reserves {
		b = codec.Flags(codec.Uint(b, uint64(terms.For)), terms.Release, terms.Unrecorded)
	}
	if queues {
		b = append(codec.Flags(codec.Uint(codec.Uint(b, op.Fair), op.Prepaid), op.Joint, op.Returning, op.Booking.Reserves), op.Yields)
		b = codec.Uint(codec.Uint(b, uint64(op.Booking.Within)), uint64(op.Booking.After))
	}
	w.B = b
	w.Enqueue()
	return true
}

// ReadRequest reads a Request item into op, but for its Spec, whose encoding it returns.
// Strings alias the frame. The caller checks in.Err.
func ReadRequest(in *codec.Reader, op *buckets.Op) (head RequestHead, spec []byte) {
	head.Call, head.Roster = in.Uint(), in.Uint()
	*op = buckets.Op{Kind: buckets.Kind(in.Below(int(buckets.Kinds)))}
	var holds, ranks, named, reserves, queues bool
	in.Flags(&op.Force, &op.Wait, &op.Resumed, &holds, &ranks, &named, &reserves, &queues)
	spec, op.Key, op.Cost = in.Bytes(), in.Borrow(), readUpTo(in, bucket.MaxCost)
	if holds {
		op.Hold = buckets.HoldID{Holder: in.Fixed(), Seq: in.Uint()}
		op.For = readDuration(in)
	}
	if ranks {
		head.Tier, op.Class, op.Priority = in.Borrow(), in.Borrow(), int(in.Int())
		op.Age, op.MaxWait = readDuration(in), readDuration(in)
	}
	if named {
		op.RequestID = buckets.RequestID{Hash: in.Fixed(), Print: uint32(readUpTo(in, math.MaxUint32))}
	}
	if terms := &op.Reservation; reserves {
		terms.For = time.Duration(readUpTo(in, int64(2*bucket.MaxReserveFor)))
		in.Flags(&terms.Release, &terms.Unrecorded)
	}
	if queues {
		op.Fair, op.Prepaid = in.Uint(), in.Uint()
		in.Flags(&op.Joint, &op.Returning, &op.Booking.Reserves)
		op.Yields, op.Booking.Within, op.Booking.After = uint8(in.Below(buckets.MaxYields+1)), readDuration(in), readDuration(in)
	}
	if op.Booking.Within != 0 && (op.Wait || reserves || op.Kind != buckets.Take && op.Kind != buckets.Claim) ||
		op.Prepaid != 0 && (!op.Wait || !op.Joint) {
		in.Fail()
	}
	if op.Kind == 0 || op.Wait && op.Kind != buckets.Claim || head.Call&EndsCall != 0 && op.Kind != buckets.Settle ||
		len(op.Key) > bucket.MaxKeyBytes || len(op.Class) > bucket.MaxNameBytes && op.Kind != buckets.Import {
		in.Fail()
	}
	return head, spec
}

func readUpTo(in *codec.Reader, limit int64) int64 {
	v := in.Uint()
	if v > uint64(limit) {
		in.Fail()
		return 0
	}
	return int64(v)
}

func readDuration(in *codec.Reader) time.Duration { return time.Duration(readUpTo(in, int64(MaxFor))) }

// Fault says why a request has no result.
type Fault uint8

// The faults. The zero Fault means that there is a result.
const (
	// Again: ask again, at the owner of the latest roster.
	Again Fault = iota + 1
	// Unavailable: no decision can be made now.
	Unavailable
	// NoDisk: the rule is durable, and no holder has a data directory.
	NoDisk
	// Forbidden: the call needs an admin credential.
	Forbidden
	// BadRule: the owner cannot use the rule, for instance its time zone.
	BadRule
	// InDoubt: the key's state is missing with its holders, and may be all spent.
	InDoubt
	// Overloaded: the forwarder had no capacity to send the request, or the owner none to decide it.
	Overloaded
	faults
)

// Outcome is the response to a request.
type Outcome struct {
	Fault Fault
	buckets.Result
	Tightness Tightness // of the key, if its limit has allowances
}

// withTurn marks the Status of an outcome that has the fields for a joint waiter or booking.
const withTurn = 1 << 7

// Append appends o's encoding.
func (o *Outcome) Append(b []byte) []byte {
	if o.Turn|o.Beat == 0 && !o.Cramped {
		b = append(b, byte(o.Fault), byte(o.Status), byte(o.Reason), byte(o.Note))
	} else {
		b = codec.Uint(codec.Uint(append(b, byte(o.Fault), byte(o.Status|withTurn), byte(o.Reason)), uint64(o.Turn)), uint64(o.Beat))
		b = append(codec.Flags(b, o.Blocked, o.Cramped), byte(o.Note))
	}
	if o.Note == buckets.Repeated {
		b = codec.Uint(codec.Fixed(b, o.Hold.Holder), o.Hold.Seq)
	}
	b = codec.Uint(codec.Uint(codec.Int(b, o.Remaining), uint64(o.Retry)), uint64(o.Reset))
	return o.Tightness.append(codec.Uint(codec.Uint(b, uint64(o.Held)), uint64(o.Valid)))
}

// Read reverses Append. The caller checks in.Err.
func (o *Outcome) Read(in *codec.Reader) {
	o.Fault, o.Status, o.Reason = Fault(in.Byte()), buckets.Status(in.Byte()), bucket.Reason(in.Byte())
	if o.Turn, o.Beat, o.Blocked, o.Cramped = 0, 0, false, false; o.Status&withTurn != 0 {
		o.Status, o.Turn, o.Beat = o.Status&^withTurn, readDuration(in), readDuration(in)
		in.Flags(&o.Blocked, &o.Cramped)
	}
	if o.Note, o.Hold = buckets.Note(in.Below(int(buckets.Notes))), (buckets.HoldID{}); o.Note == buckets.Repeated {
		o.Hold = buckets.HoldID{Holder: in.Fixed(), Seq: in.Uint()}
	}
	o.Remaining = in.Int()
	o.Retry, o.Reset = time.Duration(readUpTo(in, math.MaxInt64)), time.Duration(readUpTo(in, math.MaxInt64))
	o.Held, o.Valid = readUpTo(in, bucket.MaxCost), time.Duration(readUpTo(in, math.MaxInt64))
	o.Estimated = false
	o.Tightness.read(in)
	if o.Fault >= faults || o.Status > buckets.Queued || o.Fault == 0 && o.Status == 0 {
		in.Fail()
	}
}

// SendResponse queues the response to p's call.
func (p *Peer) SendResponse(call uint64, o *Outcome) {
	if w, ok := p.Item(Response); ok {
		w.B = o.Append(codec.Uint(w.B, call))
		w.Send()
	}
}

// SendNumber queues an item that is one number.
func (p *Peer) SendNumber(kind Item, v uint64) {
	if w, ok := p.Item(kind); ok {
		w.B = codec.Uint(w.B, v)
		w.Send()
	}
}
