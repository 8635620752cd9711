package link

import (
	"math"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/ledger"
	"github.com/rlnode/rlnode/internal/wire"
)

// MaxFor bounds the durations in an ask, so that adding one to an instant
// cannot overflow.
const MaxFor = 100 * 365 * 24 * time.Hour

// HoldAsk queues op for its owner p, with Writer.Hold. It reports false if it could not.
func (p *Peer) HoldAsk(call uint64, op *ledger.Op, tier string) bool {
	w, ok := p.Item(Ask)
	if !ok {
		return false
	}
	holds := op.Hold != ledger.HoldID{} || op.For != 0
	ranks := op.Class != "" || op.Priority != 0 || op.Wait || tier != ""
	b := wire.Flags(append(wire.Uint(w.B, call), byte(op.Kind)), op.Force, op.Wait, op.Resumed, holds, ranks)
	b = wire.Uint(wire.Bytes(wire.Bytes(b, op.Spec.Wire), op.Key), uint64(op.Cost))
	if holds {
		b = wire.Uint(wire.Uint(wire.Fixed(b, op.Hold.Holder), op.Hold.Seq), uint64(op.For))
	}
	if ranks {
		b = wire.Int(wire.Bytes(wire.Bytes(b, tier), op.Class), int64(op.Priority))
		b = wire.Uint(wire.Uint(b, uint64(op.Age)), uint64(op.Patience))
	}
	w.B = b
	w.Hold()
	return true
}

// ReadAsk reads an Ask into op, but for its Spec, whose encoding it returns.
// Strings alias the frame. The caller checks in.Err.
func ReadAsk(in *wire.Reader, op *ledger.Op) (call uint64, spec []byte, tier string) {
	call = in.Uint()
	*op = ledger.Op{Kind: ledger.Kind(in.Below(int(ledger.Kinds)))}
	var holds, ranks bool
	in.Flags(&op.Force, &op.Wait, &op.Resumed, &holds, &ranks)
	spec, op.Key, op.Cost = in.Bytes(), in.Borrow(), readUpTo(in, bucket.MaxCost)
	if holds {
		op.Hold = ledger.HoldID{Holder: in.Fixed(), Seq: in.Uint()}
		op.For = readDuration(in)
	}
	if ranks {
		tier, op.Class, op.Priority = in.Borrow(), in.Borrow(), int(in.Int())
		op.Age, op.Patience = readDuration(in), readDuration(in)
	}
	if op.Kind == 0 || op.Wait && op.Kind != ledger.Claim ||
		len(op.Key) > bucket.MaxKeyBytes || len(op.Class) > bucket.MaxNameBytes {
		in.Fail()
	}
	return call, spec, tier
}

func readUpTo(in *wire.Reader, limit int64) int64 {
	v := in.Uint()
	if v > uint64(limit) {
		in.Fail()
		return 0
	}
	return int64(v)
}

func readDuration(in *wire.Reader) time.Duration { return time.Duration(readUpTo(in, int64(MaxFor))) }

// Fault says why an ask has no result.
type Fault uint8

// The faults. The zero Fault means that there is a result.
const (
	// Again: ask again, at the owner of the latest roster.
	Again Fault = iota + 1
	// Unavailable: no decision can be made now.
	Unavailable
	// NoDisk: the rule is durable, and a holder has no data directory.
	NoDisk
	// Forbidden: the call needs an admin credential.
	Forbidden
	// BadRule: the owner cannot use the rule, for instance its time zone.
	BadRule
	faults
)

// Outcome is the answer to an ask.
type Outcome struct {
	Fault Fault
	ledger.Result
}

// Append appends o's encoding.
func (o *Outcome) Append(b []byte) []byte {
	b = append(b, byte(o.Fault), byte(o.Status), byte(o.Reason))
	b = wire.Uint(wire.Uint(wire.Int(b, o.Remaining), uint64(o.Retry)), uint64(o.Reset))
	return wire.Uint(wire.Uint(b, uint64(o.Held)), uint64(o.Valid))
}

// Read reverses Append. The caller checks in.Err.
func (o *Outcome) Read(in *wire.Reader) {
	o.Fault, o.Status, o.Reason = Fault(in.Byte()), ledger.Status(in.Byte()), bucket.Reason(in.Byte())
	o.Remaining = in.Int()
	o.Retry, o.Reset = time.Duration(readUpTo(in, math.MaxInt64)), time.Duration(readUpTo(in, math.MaxInt64))
	o.Held, o.Valid = readUpTo(in, bucket.MaxCost), time.Duration(readUpTo(in, math.MaxInt64))
	if o.Fault >= faults || o.Status > ledger.Queued || o.Fault == 0 && o.Status == 0 {
		in.Fail()
	}
}

// SendAnswer queues the answer to p's call.
func (p *Peer) SendAnswer(call uint64, o *Outcome) {
	if w, ok := p.Item(Answer); ok {
		w.B = o.Append(wire.Uint(w.B, call))
		w.Send()
	}
}

// SendNumber queues an item that is one number.
func (p *Peer) SendNumber(kind Item, v uint64) {
	if w, ok := p.Item(kind); ok {
		w.B = wire.Uint(w.B, v)
		w.Send()
	}
}
