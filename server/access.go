package server

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/audit"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/limiter"
)

// A call passes two gates, and both follow the table in package ops. The door asks, before
// the body is read, whether the caller may make such a call at all. The second gate asks whether
// each limit that the call names is the caller's. This file has both, for every face but the
// Go client's stream, whose second gate is in the node.

var (
	errNoCredential = fmt.Errorf(`%w: send "Authorization: Bearer TOKEN" with a token that this node knows, or a client certificate`, audit.ErrUnauthenticated)
	errEnvoyOff     = fmt.Errorf("%w: this node serves no Envoy rules; start it with --envoy-config", audit.ErrOff)
)

// door returns nil if who may make a call of op.
func door(who *ops.Caller, op ops.Op) error {
	if who.Can == ops.Anyone && !ops.Anyone.Allow(op) {
		return errNoCredential
	}
	return who.May(op)
}

// callerKey finds the *ops.Caller in the context of a call.
type callerKey struct{}

// callerIn returns the zero Caller, which may do nothing, for a context that has none.
func callerIn(ctx context.Context) *ops.Caller {
	if who, ok := ctx.Value(callerKey{}).(*ops.Caller); ok {
		return who
	}
	return new(ops.Caller)
}

// record passes an event to the audit log. A gRPC call's address is worked out only here.
func (s *Server) record(ctx context.Context, e ops.Event) {
	if e.Caller.Addr == "" {
		e.Caller.Addr = peerOf(ctx)
	}
	s.audit.Record(e)
}

// recordUntrusted records a handshake that failed on the client's certificate, before any call was made.
func (s *Server) recordUntrusted(from, why string) {
	s.audit.Record(ops.Event{Caller: ops.Caller{Addr: from}, Op: ops.Unknown, Err: fmt.Errorf("%w: %.300s", audit.ErrUnauthenticated, why)})
}

// carryOut makes a call of rlnode's own API, for either face. answer runs only if
// the limits that a names are its caller's.
func (s *Server) carryOut(ctx context.Context, op ops.Op, a *args, answer func() error) error {
	began := time.Now()
	limit, err := a.permitted(op)
	if err == nil && a.rule != nil { // Here, so that the audit log has the rule that is set.
		err = a.readRuleUnder(s.node.RuleOf(a.Limit))
	}
	if err == nil {
		if err = answer(); a.wait == 0 {
			s.latency.observe(op, began)
		}
	}
	if op.Changes() || errors.Is(err, bucket.ErrForbidden) {
		e := ops.Event{Caller: a.caller, Op: op, Err: err, Limit: limit, Key: a.Key, Cost: a.Cost, Factor: a.factor, For: a.period, Member: a.name}
		if op == ops.Override {
			e.Rule = a.Rule
		}
		s.record(ctx, e)
	}
	return err
}

// permitted returns a limit that a names, and an error if that is not its caller's.
// A call that should name a limit and names none is refused, so none can come to mean "all".
func (a *args) permitted(op ops.Op) (limit string, _ error) {
	if a.caller.Limits.Whole() || op.Reach() != ops.NamedLimits {
		return a.Limit, nil
	}
	limits, err := a.limits(op)
	if err != nil {
		return a.Limit, err
	}
	for _, limit := range limits {
		if err := a.caller.MayUse(op, limit); err != nil {
			return limit, err
		}
	}
	return a.Limit, nil
}

// limits returns every limit that a names. Nobody signs a token, so those in one count too.
func (a *args) limits(op ops.Op) (limits []string, _ error) {
	switch {
	case op == ops.Settle:
		return limiter.ReservedLimits(a.reservation)
	case op == ops.Cancel:
		return limiter.BookedLimits(a.booking)
	case a.Limit != "":
		limits = append(limits, a.Limit)
	case len(a.all) == 0 && op != ops.Batch:
		return nil, a.Validate()
	}
	for _, list := range [][]bucket.Request{a.all, a.checks} {
		for i := range list {
			limits = append(limits, list[i].Limit)
		}
	}
	return limits, nil
}

// mayUse is the second gate for the faces that make their own requests. face is the row of their protocol.
func (s *Server) mayUse(ctx context.Context, who *ops.Caller, face, op ops.Op, reqs ...bucket.Request) error {
	for i := range reqs {
		if err := who.MayUse(op, reqs[i].Limit); err != nil {
			s.record(ctx, ops.Event{Caller: *who, Op: face, Err: err, Limit: reqs[i].Limit})
			return err
		}
	}
	return nil
}

// guarded is the node as Envoy's and Gubernator's faces see it. One call of theirs may check,
// refund or reset, so each step passes the row of what it does, as the caller in its context.
type guarded struct {
	s    *Server
	face ops.Op
}

func (g guarded) may(ctx context.Context, op ops.Op, reqs ...bucket.Request) error {
	return g.s.mayUse(ctx, callerIn(ctx), g.face, op, reqs...)
}

func (g guarded) Check(ctx context.Context, reqs ...bucket.Request) (bucket.Decision, error) {
	if err := g.may(ctx, ops.Check, reqs...); err != nil {
		return bucket.Decision{}, err
	}
	return g.s.node.Check(ctx, reqs...)
}

func (g guarded) CheckEach(ctx context.Context, reqs []bucket.Request) ([]bucket.Decision, error) {
	if err := g.may(ctx, ops.Check, reqs...); err != nil {
		return nil, err
	}
	return g.s.node.CheckEach(ctx, reqs)
}

func (g guarded) Batch(ctx context.Context, reqs []bucket.Request) ([]bucket.Result, error) {
	if err := g.may(ctx, ops.Batch, reqs...); err != nil {
		return nil, err
	}
	return g.s.node.Batch(ctx, reqs)
}

func (g guarded) Book(ctx context.Context, within time.Duration, reqs ...bucket.Request) (bucket.Booking, error) {
	if err := g.may(ctx, ops.Check, reqs...); err != nil {
		return bucket.Booking{}, err
	}
	return g.s.node.Book(ctx, within, reqs...)
}

func (g guarded) Peek(ctx context.Context, req bucket.Request) (bucket.Decision, error) {
	if err := g.may(ctx, ops.Peek, req); err != nil {
		return bucket.Decision{}, err
	}
	return g.s.node.Peek(ctx, req)
}

func (g guarded) Refund(ctx context.Context, req bucket.Request) (bucket.Decision, error) {
	return g.change(ctx, ops.Refund, bucket.Limiter.Refund, req)
}

func (g guarded) Reset(ctx context.Context, req bucket.Request) (bucket.Decision, error) {
	req.Cost = 0
	return g.change(ctx, ops.Reset, bucket.Limiter.Reset, req)
}

// mayReset lets Gubernator's face refuse a reset that it would have found no need to make.
func (g guarded) mayReset(ctx context.Context, req bucket.Request) error {
	return g.may(ctx, ops.Reset, req)
}

func (g guarded) change(ctx context.Context, op ops.Op, call bucketMethod, req bucket.Request) (bucket.Decision, error) {
	if err := g.may(ctx, op, req); err != nil {
		return bucket.Decision{}, err
	}
	d, err := call(g.s.node, ctx, req)
	g.s.record(ctx, ops.Event{Caller: *callerIn(ctx), Op: op, Err: err, Limit: req.Limit, Key: req.Key, Cost: req.Cost})
	return d, err
}
