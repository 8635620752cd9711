package bucket

import (
	"context"
	"time"
)

// Limiter is the calls that an embedded node and a client share. All are safe
// for concurrent use. A refusal is a Decision, not an error; with an error,
// Decision.Allowed is always false.
type Limiter interface {
	// Check charges every request, or none of them.
	Check(ctx context.Context, reqs ...Request) (Decision, error)

	// CheckEach is Check with one Decision per request, each saying whether
	// that request fitted. They were charged only if every one is Allowed.
	// If one is refused, another that had no answer has the reason Unavailable, and there is no error.
	CheckEach(ctx context.Context, reqs []Request) ([]Decision, error)

	// Wait is Check that queues until the requests fit. It refuses at once
	// if they never can, the queue is full or ctx's deadline cannot be met,
	// refuses when that deadline passes, and returns ctx's error if ctx is
	// cancelled.
	Wait(ctx context.Context, reqs ...Request) (Decision, error)

	// Batch makes up to MaxBatch independent checks. Results are in order,
	// and checks of one key are decided in order.
	Batch(ctx context.Context, reqs []Request) ([]Result, error)

	// Peek reports whether req would be admitted, and what the key has used. It
	// charges nothing. Under a limit that hashes keys, Peek, Reset and Pause also
	// take a key as the hash by which it is listed.
	Peek(ctx context.Context, req Request) (Decision, error)

	// Charge records a cost that is known only afterwards. It may leave the
	// bucket in debt, which later refills pay off. A Cost of 0 is an error, since
	// it may be a computed 0 or left unset.
	Charge(ctx context.Context, req Request) (Decision, error)

	// Refund returns req.Cost to the bucket, up to its capacity. A Cost of 0 is an error.
	// It comes off what the key has spent now, even in a later window; see [Reserver].
	Refund(ctx context.Context, req Request) (Decision, error)

	// Reset forgets what the key has spent under every rule of the limit, and ends its pause.
	Reset(ctx context.Context, req Request) (Decision, error)

	// Pause refuses the key for d, fleet-wide and under every rule of the limit.
	// It never shortens a pause.
	Pause(ctx context.Context, req Request, d time.Duration) (Decision, error)

	// Throttle lowers a limit to factor (above 0, at most 1) of its rule for
	// d (at most an hour), fleet-wide: for req.Key, or for every key if that
	// is empty. It replaces this program's earlier throttle of the same key;
	// beside those of others, the lowest applies. A token bucket's burst shrinks with
	// its rate and the bucket stays as full in proportion, so a drained key
	// slows down and does not stall.
	Throttle(ctx context.Context, req Request, factor float64, d time.Duration) error

	// Renew extends a permit that reqs were given, or returns ErrPermitLost.
	Renew(ctx context.Context, permit string, reqs ...Request) (Decision, error)

	// Release frees a permit that reqs were given. Releasing twice is harmless.
	Release(ctx context.Context, permit string, reqs ...Request) error
}

// Observer is told when a "Check", "Wait", "Reserve", "Book" or "Batch" begins, and returns what
// to call with its outcome; a batch has the zero Decision. Package tracing
// makes one that records spans.
type Observer func(ctx context.Context, call string) (end func(Decision, error))
