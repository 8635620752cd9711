package bucket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"
)

// Handle is one limit and key, with the calls of golang.org/x/time/rate. It holds no
// state, so it is cheap to make and safe for concurrent use. Get one from a node or a client.
//
// Unlike the Limiter's calls, none of these can be mistaken for permission: a refusal
// and an outage both give false or an error.
//
// It is for rates. Under a concurrency limit it holds no permit and gives a [FieldError]: use Acquire.
type Handle struct {
	Limiter Booker
	Request Request // Its Cost is what Allow, Wait and Reserve ask for.

	zeroIsFree bool // N has set the Cost, so 0 does not mean 1.
}

// ErrRefused matches every [RefusedError].
var ErrRefused = errors.New("rlnode: refused")

// RefusedError is a refusal, for calls that report one as an error.
type RefusedError struct{ Decision Decision }

func (e *RefusedError) Error() string {
	d := &e.Decision
	if d.RetryAfter == 0 {
		return fmt.Sprintf("%v by %q: %v", ErrRefused, d.Limit, d.Reason)
	}
	return fmt.Sprintf("%v by %q: %v, retry after %v", ErrRefused, d.Limit, d.Reason, d.RetryAfter.Round(time.Millisecond))
}

// Unwrap returns ErrRefused.
func (e *RefusedError) Unwrap() error { return ErrRefused }

// admitted turns a refusal into an error.
func admitted(d Decision, err error) error {
	if err == nil && !d.Allowed {
		return &RefusedError{d}
	}
	return err
}

// N returns a handle that asks for n units at a time. With 0 every call is
// allowed at once and the limiter is not asked, so the Decision has no numbers.
func (h Handle) N(n int64) Handle {
	h.Request.Cost, h.zeroIsFree = n, true
	return h
}

// giveBackWithin bounds the release of a permit that a Handle cannot use. If that fails, the permit expires.
const giveBackWithin = 5 * time.Second

// decide puts h's request to ask, unless it is for nothing.
func (h Handle) decide(ctx context.Context, ask func(context.Context, ...Request) (Decision, error)) (Decision, error) {
	if h.zeroIsFree && h.Request.Cost == 0 {
		err := cmp.Or(h.Request.Validate(), ctx.Err())
		return Decision{Allowed: err == nil, Limit: h.Request.Limit}, err
	}
	d, err := ask(ctx, h.Request)
	if d.Algorithm != Permits { // Only the answer shows what a limit of the file is.
		return d, err
	}
	if d.Permit != "" {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), giveBackWithin)
		defer cancel()
		_ = h.Limiter.Release(ctx, d.Permit, h.Request)
	}
	return Decision{Limit: d.Limit}, Invalid("limit", "%q limits concurrency, and a Handle cannot free a permit; use Acquire", h.Request.Limit)
}

// Allow spends the cost if it fits now, and reports whether it did. Use Check to learn why not.
func (h Handle) Allow(ctx context.Context) bool { return admitted(h.Check(ctx)) == nil }

// Check is Allow with the whole Decision, as redis_rate's Allow gives it.
func (h Handle) Check(ctx context.Context) (Decision, error) { return h.decide(ctx, h.Limiter.Check) }

// Wait returns nil once the cost has been admitted, and only then. It returns a
// [RefusedError] if the cost can never fit, the queue is full, or ctx's deadline cannot be met.
func (h Handle) Wait(ctx context.Context) error { return admitted(h.decide(ctx, h.Limiter.Wait)) }

// Reserve books the first free slot. With an error there is none: it is a [RefusedError]
// if the cost can never fit, or not within [MaxBookAhead]. ctx bounds only the call.
func (h Handle) Reserve(ctx context.Context) (Slot, error) {
	var b Booking
	book := func(ctx context.Context, reqs ...Request) (_ Decision, err error) {
		b, err = h.Limiter.Book(ctx, MaxBookAhead, reqs...)
		return b.Decision, err
	}
	if err := admitted(h.decide(ctx, book)); err != nil {
		return Slot{}, err
	}
	return Slot{limiter: h.Limiter, token: b.Token, at: time.Now().Add(b.Delay)}, nil
}

// Slot is a time at which the holder may act. The zero Slot is one that was refused.
type Slot struct {
	limiter Booker
	token   string
	at      time.Time
}

// OK reports whether the slot was booked.
func (s Slot) OK() bool { return s.limiter != nil }

// Delay returns how long the holder must still wait before it acts. That is for ever if the slot is not OK.
func (s Slot) Delay() time.Duration {
	if !s.OK() {
		return math.MaxInt64
	}
	return max(time.Until(s.at), 0)
}

// Cancel frees the slot for others, unless its time has come.
func (s Slot) Cancel(ctx context.Context) error {
	if s.token == "" {
		return nil
	}
	_, err := s.limiter.Cancel(ctx, s.token)
	return err
}
