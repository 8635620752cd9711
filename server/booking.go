package server

import (
	"context"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/bucket"
)

// This file holds bookings.

// decide carries out an operation that has a verdict, and returns its answer too.
func (o *operation) decide(ctx context.Context, a *args) (bucket.Decision, api.Decision, error) {
	if a.book != 0 {
		return o.decideBooking(ctx, a)
	}
	d, err := o.verdict(ctx, *a)
	if err != nil {
		return d, api.Decision{}, err
	}
	return d, o.describe(a, &d), nil
}

func (o *operation) decideBooking(ctx context.Context, a *args) (bucket.Decision, api.Decision, error) {
	b, err := o.book(ctx, *a)
	answer := describe(&b.Decision, nil)
	if b.Allowed {
		answer.DelayMS, answer.Booking = new(ceilMillis(b.Delay)), b.Token
	}
	return b.Decision, answer, err
}

func (s *Server) book(ctx context.Context, a args) (bucket.Booking, error) {
	reqs, err := a.group()
	switch {
	case err != nil:
		return bucket.Booking{}, err
	case a.wait != 0:
		return bucket.Booking{}, bucket.Invalid("book", "goes in place of wait; give one of the two")
	}
	return s.node.Book(ctx, a.book, reqs...)
}

func (s *Server) cancel(ctx context.Context, a args) (any, error) {
	cancelled, err := s.node.Cancel(ctx, a.booking)
	return api.CancelResponse{Cancelled: cancelled}, err
}
