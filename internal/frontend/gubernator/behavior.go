package gubernator

import (
	"context"
	"fmt"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/frontend"
	"github.com/rlnode/rlnode/internal/frontend/gubernator/pb"
)

// maxBooking is Gubernator's default ceiling on max_wait.
const maxBooking = 5 * time.Minute

// decide answers any one item, with as many calls as its behavior takes.
func (s *Service) decide(ctx context.Context, it *item) error {
	if it.has(pb.Behavior_RESET_REMAINING) {
		if answered, err := s.reset(ctx, it); answered || err != nil {
			return err
		}
	}
	var d bucket.Decision
	var err error
	switch {
	case it.in.Hits == 0:
		d, err = s.limiter.Peek(ctx, it.req)
		d.Allowed = d.Allowed || !it.windowed() // Gubernator's LEAKY_BUCKET never refuses a peek
	case it.in.Hits < 0:
		d, err = s.limiter.Refund(ctx, it.req)
		d.Allowed = true
	case it.in.MaxWait > 0:
		return s.book(ctx, it)
	default:
		d, err = s.limiter.Check(ctx, it.req)
	}
	if err != nil {
		return err
	}
	it.answer(d)
	switch {
	case d.Allowed || it.in.Hits == 0:
	case it.has(pb.Behavior_DRAIN_OVER_LIMIT):
		// Gubernator spares a key that it has never seen. Its clients peek first, though,
		// and a peek leaves no trace here, so a key with nothing spent is drained too.
		it.out.Remaining = 0
		_, err = frontend.Exhaust(ctx, s.limiter, it.req, d.Remaining)
	}
	return err
}

// unopened reports whether d found a window with nothing spent. Gubernator
// ignores RESET_REMAINING for a key that has no window.
func (it *item) unopened(d bucket.Decision) bool {
	return it.windowed() && d.Reason != bucket.Paused && d.Remaining == d.Capacity
}

// reset fills the bucket. The reset of an open window is the whole answer;
// otherwise the item's hits are still to be charged.
func (s *Service) reset(ctx context.Context, it *item) (answered bool, err error) {
	if err := s.mayReset(ctx, it.req); err != nil {
		return false, fmt.Errorf("behavior RESET_REMAINING: %w", err)
	}
	if it.windowed() {
		if d, err := s.limiter.Peek(ctx, it.req); err != nil || it.unopened(d) {
			return false, err
		}
	}
	if _, err := s.limiter.Reset(ctx, it.req); err != nil || !it.windowed() {
		return false, err
	}
	it.out.Limit, it.out.Remaining = it.in.Limit, it.in.Limit
	return true, nil
}

// book gives the hits a slot if there is one within max_wait.
func (s *Service) book(ctx context.Context, it *item) error {
	b, err := s.limiter.Book(ctx, time.Duration(min(it.in.MaxWait, maxBooking.Milliseconds()))*time.Millisecond, it.req)
	if err != nil {
		return err
	}
	switch it.answer(b.Decision); {
	case b.Reason == bucket.Never && !b.Allowed:
		it.out.Status = pb.Status_NEVER_FITS
	case !b.Allowed:
		it.out.RetryAfter = waitMillis(b.RetryAfter)
	case b.Delay > 0:
		it.out.Status, it.out.Remaining, it.out.RetryAfter = pb.Status_SCHEDULED, 0, waitMillis(b.Delay)
		it.out.ResetTime = time.Now().Add(b.ResetAfter).UnixMilli()
	}
	return nil
}

// waitMillis is the time of a call that has to wait, so it is never 0.
func waitMillis(d time.Duration) int64 { return max(frontend.Ceil(d, time.Millisecond), 1) }
