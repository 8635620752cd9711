package buckets

import (
	"time"

	"github.com/rlnode/rlnode/bucket"
)

// HoldID names a hold across the cluster.
type HoldID struct {
	Holder uint64 // the process that asked for it
	Seq    uint64
}

// Kind is what an Op does.
type Kind uint8

// The kinds of Op. Claim, Lease and a Take under a concurrency rule make
// holds. A hold counts against the bucket's capacity, and does not refill,
// until it is settled or expires. Asking again for a hold that exists grants
// it again and charges nothing more.
const (
	// Take spends Cost if it fits. Under a concurrency rule it makes the
	// permit Hold, which lasts for the rule's period and is freed on expiry.
	Take Kind = iota + 1
	// Peek reports whether Take would be admitted. Remaining is what is there now,
	// and Result.Held what is used, holds and debt included.
	Peek
	// Charge spends Cost whether or not it fits. Debt carries over into later
	// windows and refills.
	Charge
	// Refund returns Cost, up to the capacity. It frees no hold. Result.Held is
	// the units that it did return, rounded up.
	Refund
	// Reset forgets spending, debt, pause, permits and slots, under every algorithm. Leases and claims stay.
	Reset
	// Pause refuses the key for For, under every rule. It never shortens a pause.
	Pause
	// Claim is a Take that can be undone: it holds Cost for For. What is
	// settled as used, or all of it on expiry, is charged as of the grant, so
	// a claim that is kept leaves the bucket as a Take would have. Under a
	// concurrency rule it is the same as Take.
	Claim
	// Lease holds up to Cost for the holder to spend by itself during
	// Result.Valid, which is at most For and ends at a fixed window's edge.
	// What is settled as used, or all of it on expiry, is charged as of the
	// end of the hold. Leases shrink to nothing as the bucket empties.
	Lease
	// Settle ends Hold, of which Cost was used. A permit is freed. Settling
	// twice, or an unknown hold, changes nothing. Result.Held is the amount of
	// the hold, or 0 if it was not found.
	Settle
	// Renew extends the permit Hold by the rule's period, and is refused if
	// the permit is gone. A reservation is charged afresh, as of now.
	Renew
	// Report spends Cost, which a member admitted from its allowance up to Age ago.
	Report
	// Reconcile settles the reservation Hold at its real Cost. One that is not open
	// changes nothing, and is noted as Repeated. Settle cancels a reservation.
	Reconcile
	// Unpause ends the key's pause, and forgets the refusals that count toward a penalty.
	Unpause
	// Import merges in an exported record that was made Age ago; see ImportOp. While it is
	// Contended it has been carried out, but allowances may not obey it yet.
	Import

	// Kinds is one more than the last Kind that a caller can ask for. The kinds
	// after it are made only by an owner, and never come over the wire.
	Kinds

	// Unspend gives back Cost units that a Take, a Charge, or an expired Claim
	// or Lease spent Age ago, when its Result.Reset was For. It gives back only
	// what cannot have refilled or rolled over since, so Age must not be too
	// low. It keeps the rule that the bucket remembers, and is always Granted.
	Unspend
	// Unrefund is the like for a Refund that returned Cost units Age ago: it
	// spends again what would not have refilled or rolled over since.
	Unrefund
)

// Op is one operation on one bucket.
type Op struct {
	Kind Kind
	// Force asks for an answer even while leases or claims make it uncertain;
	// see Contended.
	Force bool
	Spec  *Spec
	// Key and Class may alias a buffer that is reused after the call.
	Key  string
	Cost int64
	Hold HoldID
	For  time.Duration

	RequestID   RequestID
	Reservation Reservation
	Booking     Booking

	// The rest concerns the waiting queue, which stands in front of the buckets.
	// Age has a second use in Report, Import, Unspend and Unrefund, and Class has an Import's record.

	Class    string
	Priority int
	Wait     bool          // a Claim that queues until it fits
	Resumed  bool          // the op was sent, or the waiter queued, before: perhaps at an owner that has gone
	Age      time.Duration // how long the waiter has waited already
	MaxWait  time.Duration // how much longer it will; 0 for ever
	Fair     uint64        // the hash of the waiter's fair key, or 0

	Joint     bool  // the waiter needs other buckets too; see forward/joint.go
	Returning bool  // it has given up a turn here, and now has one elsewhere or is booking
	Yields    uint8 // how many turns it has given up here, up to MaxYields
	// Prepaid is 0, or the HoldID.Seq of a slot that has just come due and paid its cost; see prepaid.go.
	Prepaid uint64

	// Only an owner sets these, and they never come over the wire.

	IgnoreSlots bool // in a Peek
	// Turn lets a joint waiter keep its Claim for that much longer than For. The claim is
	// charged as of its expiry, or as much after its grant as the For of its Settle says.
	Turn time.Duration
}

// MaxYields is the most that Op.Yields counts.
const MaxYields = 15

// Personal reports whether the key's owner must record op itself, so that no lease or allowance can answer it.
func (op *Op) Personal() bool {
	return op.RequestID.Hash != 0 || op.Reservation.For != 0 || op.Booking.Within != 0 || op.Prepaid != 0
}

// Status is the outcome of an Op.
type Status uint8

// The statuses. The zero Status is never an answer.
const (
	// Granted: the op was admitted or carried out.
	Granted Status = iota + 1
	// Refused: see Result.Reason.
	Refused
	// Contended: a Take or Claim does not fit, but would if the bucket's
	// leases and claims came back unused; or a Peek found such holds. Nothing
	// changed. The forwarder tries again shortly, in the end with Force.
	Contended
	// Queued: the waiter is in the queue and is answered later.
	Queued
)

// Note says more about a Result than its Status and Reason do.
type Note uint8

// The notes. Most results have none.
const (
	Repeated     Note = iota + 1 // granted, because an earlier op has done the same
	OtherRequest                 // refused, because the request ID is another request's
	TooManyHolds                 // refused, because the bucket has bucket.MaxHolds
	TooManyIDs                   // refused, because the memory cap allows no more request IDs
	// Notes is one more than the last Note.
	Notes
)

// Result answers an Op. Remaining counts held units, and those in doubt, as
// spent. Retry and Reset are rounded up, and assume that leases and claims are
// used in full.
type Result struct {
	Status Status
	Reason bucket.Reason
	Note   Note
	// Changed says that the bucket's record must reach the other holders
	// before this result is given out. It is set for a hold granted again, too.
	Changed bool
	// Recall says that the bucket's leases should be settled now: they made
	// the op Contended, or the key was paused, charged or given another rule.
	Recall bool
	// Estimated says that an allowance gave the answer, and not the owner.
	Estimated bool
	// Blocked says that a queued joint waiter cannot be served until another has used or given up its turn.
	Blocked bool
	// Cramped says that slots have cut a joint waiter's turn short, or in a refusal that they will, and that it should book if it cannot use it.
	Cramped   bool
	Remaining int64
	Retry     time.Duration
	Reset     time.Duration
	Held      int64         // the amount of a granted hold; see also Peek, Refund and Settle
	Valid     time.Duration // how long a granted hold lasts
	Hold      HoldID        // with Repeated, the hold of the call that had the request ID first
	Turn      time.Duration // how long a joint waiter may keep this grant, or if it is queued, the one to come
	Beat      time.Duration // in a booking, how soon a unit that is spent can be spent again; see forward/beat.go
}
