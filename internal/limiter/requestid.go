package limiter

import (
	"fmt"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/forward"
)

// identify gives the ops of one call the request ID that reqs have, if they have one.
// The hashes are stored and compared between processes, so they must never change.
func identify(ops []forward.Request, reqs []bucket.Request) error {
	var id string
	for i := range reqs {
		switch own := reqs[i].ID; {
		case own == "" || own == id:
		case id != "":
			return bucket.Invalid("id", "one call has one ID, and this has both %.64q and %.64q", id, own)
		case len(own) > bucket.MaxIDBytes:
			return reqs[i].Validate()
		default:
			id = own
		}
	}
	if kind := ops[0].Op.Kind; id == "" || kind != buckets.Take && kind != buckets.Charge && kind != buckets.Refund {
		return nil
	}
	// The print leaves out what may differ in a retry, such as how long to wait, and the order of the limits.
	var asked uint64
	for i := range ops {
		op := &ops[i].Op
		what := uint64(op.Kind) << 2
		if op.Reservation.For > 0 {
			what |= 1
		}
		if op.Reservation.Release {
			what |= 2
		}
		if op.Booking.Within > 0 {
			what |= 1 << 16
		}
		asked += mix(mix(mix(mix(ops[i].Hash, what), uint64(op.Cost)), xxhash.Sum64String(ops[i].Tier)), xxhash.Sum64String(op.Class))
	}
	name, brief := xxhash.Sum64String(id), uint64(0)
	if strings.HasPrefix(id, bucket.BriefIDPrefix) {
		brief = buckets.BriefID
	}
	for i := range ops {
		hash := mix(ops[i].Hash, name)
		if hasSibling(ops, i) { // With one receipt for both, the second would pass for a repeat of the first.
			hash = mix(hash, uint64(ops[i].Op.Spec.Rule.Algorithm))
		}
		ops[i].Op.RequestID = buckets.RequestID{Hash: max(hash&^buckets.BriefID, 1) | brief, Print: uint32(asked >> 32)}
	}
	return nil
}

// hasSibling reports whether another op is on the ith one's limit and key, and so under another algorithm.
func hasSibling(ops []forward.Request, i int) bool {
	for j := range ops {
		if j != i && ops[j].Hash == ops[i].Hash {
			return true
		}
	}
	return false
}

// mix folds v into the hash h, by the finalizer of SplitMix64.
func mix(h, v uint64) uint64 {
	h = h*0x9E3779B97F4A7C15 + v
	h = (h ^ h>>30) * 0xBF58476D1CE4E5B9
	h = (h ^ h>>27) * 0x94D049BB133111EB
	return h ^ h>>31
}

// reusedID is a FieldError that is also bucket.ErrIDReused.
type reusedID struct{ error }

func (e reusedID) Unwrap() []error { return []error{e.error, bucket.ErrIDReused} }

// noted returns the error that the note on the refusal d stands for, if it has one.
func noted(note buckets.Note, d *bucket.Decision) error {
	limit := d.Limit
	switch note {
	case buckets.OtherRequest:
		d.Reason = 0 // like any other wrong request, it is no refusal
		return reusedID{bucket.Invalid("id", "another request on this key of %q has used it in the last %v; a repeat must have the same call, limits, keys and costs",
			limit, bucket.RememberIDsFor)}
	case buckets.TooManyHolds:
		return fmt.Errorf("%w: this key of %q has %d permits or open reservations, the most that one key can have; spread them over more keys",
			bucket.ErrOutOfMemory, limit, bucket.MaxHolds)
	case buckets.TooManyIDs:
		return fmt.Errorf("%w: no room to remember another request ID for %q; raise the memory cap", bucket.ErrOutOfMemory, limit)
	}
	return nil
}

// repeated reports whether all that tx did had been done before.
func repeated(tx *forward.Transaction) (some bool) {
	for i := range tx.Requests {
		switch l := &tx.Requests[i]; {
		case l.Out.Note == buckets.Repeated:
			some = true
		case l.Out.Status == buckets.Granted && l.Op.Kind != buckets.Settle && l.Op.Spec.Rule.Algorithm != bucket.Unlimited:
			return false
		}
	}
	return some
}
