package middleware

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/rlnode/rlnode/bucket"
)

// Expiry says what becomes of an estimate that is never settled, as when its process is killed.
type Expiry struct {
	// After is how long a reservation lasts. The default is [bucket.DefaultReserveFor].
	// A call that takes longer is still settled, for another [bucket.SettleWithin].
	After time.Duration
	// Release gives the estimates back then. By default they stay charged.
	Release bool
}

// asker asks a limiter for calls' turns, and settles them.
type asker struct {
	limiter  bucket.Limiter
	reserver bucket.Reserver // This is limiter, or nil if that cannot reserve.
	expiry   Expiry
	log      *slog.Logger
}

func newAsker(l bucket.Limiter, ls limits, expiry Expiry, log *slog.Logger) (asker, error) {
	reserver, _ := l.(bucket.Reserver)
	switch {
	case reserver == nil && slices.ContainsFunc(ls, func(l Limit) bool { return l.Used != nil }):
		return asker{}, bucket.Invalid("Used", "needs a limiter that is a bucket.Reserver, as a node and a client are")
	case expiry.After < 0 || expiry.After > bucket.MaxReserveFor:
		return asker{}, bucket.Invalid("Expiry", "After must be from 0 to %v, not %v", bucket.MaxReserveFor, expiry.After)
	}
	return asker{l, reserver, expiry, log}, nil
}

// ask checks reqs or reserves them, with or without queueing until ctx's deadline.
func (a *asker) ask(ctx context.Context, reqs []bucket.Request, reserve, wait bool) (bucket.Decision, error) {
	switch {
	case reserve:
		return a.reserver.Reserve(ctx, bucket.Terms{For: a.expiry.After, Release: a.expiry.Release, Wait: wait}, reqs...)
	case wait:
		return a.limiter.Wait(ctx, reqs...)
	}
	return a.limiter.Check(ctx, reqs...)
}

// within bounds ctx by timeout, if that is above zero.
func within(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout <= 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, timeout)
}

// settleFor is about how long a settle is tried again, which outlasts any fail-over.
const settleFor = 10 * time.Minute

// settle charges the named limits of a reservation their costs, and the others
// their estimates. If the cluster does not answer in time, it goes on in the
// background: settling twice is safe.
func (a *asker) settle(ctx context.Context, reservation string, costs map[string]int64) {
	a.trySettle(context.WithoutCancel(ctx), reservation, costs, time.Second)
}

func (a *asker) trySettle(ctx context.Context, reservation string, costs map[string]int64, backoff time.Duration) {
	attempt, cancel := context.WithTimeout(ctx, feedbackTimeout)
	defer cancel()
	switch _, err := a.reserver.SettleEach(attempt, reservation, costs); {
	case err == nil:
	case 2*backoff < settleFor && !misconfigured(err):
		time.AfterFunc(backoff, func() { a.trySettle(ctx, reservation, costs, 2*backoff) })
	default:
		a.log.Error("could not settle a call, so its reservation will expire", "costs", costs, "error", err)
	}
}
