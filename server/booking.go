package server

import (
	"context"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/bucket"
)

// This file holds bookings.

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
