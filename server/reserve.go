package server

import (
	"context"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/bucket"
)

// This file holds reservations.

func (s *Server) reserve(ctx context.Context, a args) (bucket.Decision, error) {
	reqs, err := a.group()
	if err != nil {
		return bucket.Decision{}, err
	}
	terms := bucket.Terms{For: a.period, Release: a.onExpiry == api.OnExpiryRelease, Wait: a.wait != 0}
	if !terms.Release && a.onExpiry != "" && a.onExpiry != api.OnExpiryCharge {
		return bucket.Decision{}, bucket.Invalid("on_expiry", "must be %s or %s, not %.32q", api.OnExpiryCharge, api.OnExpiryRelease, a.onExpiry)
	}
	if !terms.Wait {
		return s.node.Reserve(ctx, terms, reqs...)
	}
	return s.queue(ctx, a.wait, func(ctx context.Context) (bucket.Decision, error) { return s.node.Reserve(ctx, terms, reqs...) })
}

func (s *Server) settle(ctx context.Context, a args) (bucket.Decision, error) {
	switch hasCost := a.Cost != 0 || a.zeroCost; {
	case hasCost && len(a.costs) > 0:
		return bucket.Decision{}, bucket.Invalid("costs", "goes in place of cost; give one of the two")
	case hasCost:
		return s.node.Settle(ctx, a.reservation, a.Cost)
	case len(a.costs) == 0:
		return bucket.Decision{}, bucket.Invalid("cost", "is required, or costs with one for each limit; 0 gives the whole estimate back")
	}
	return s.node.SettleEach(ctx, a.reservation, a.costs)
}
