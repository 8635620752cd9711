package bucket

import (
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
// It is for rates. It neither renews nor frees a permit, so use Acquire for a concurrency limit.
type Handle struct {
	Limiter Booker
	Request Request // Its Cost is what Allow, Wait and Reserve ask for.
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

// N returns a handle that asks for n units at a time. As in a Request, 0 means 1.
func (h Handle) N(n int64) Handle {
	h.Request.Cost = n
	return h
}

// Allow spends the cost if it fits now, and reports whether it did. Use Check to learn why not.
func (h Handle) Allow(ctx context.Context) bool { return admitted(h.Check(ctx)) == nil }

// Check is Allow with the whole Decision, as redis_rate's Allow gives it.
func (h Handle) Check(ctx context.Context) (Decision, error) { return h.Limiter.Check(ctx, h.Request) }

// Wait returns nil once the cost has been admitted, and only then. It returns a
// [RefusedError] if the cost can never fit, the queue is full, or ctx's deadline cannot be met.
func (h Handle) Wait(ctx context.Context) error { return admitted(h.Limiter.Wait(ctx, h.Request)) }

// Reserve books the first free slot. With an error there is none: it is a [RefusedError]
// if the cost can never fit, or not within [MaxBookAhead]. ctx bounds only the call.
func (h Handle) Reserve(ctx context.Context) (Slot, error) {
	b, err := h.Limiter.Book(ctx, MaxBookAhead, h.Request)
	if err := admitted(b.Decision, err); err != nil {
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
	if !s.OK() {
		return nil
	}
	_, err := s.limiter.Cancel(ctx, s.token)
	return err
}
