package server

import (
	"context"
	"encoding/json"
	"errors"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/api/rlnodev1"
	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/frontend"
)

// This file translates between gRPC and the operations.

// registerAPI serves each method of rlnode.proto from the operation that the
// table gives it. A method with no row is left out, so gRPC refuses it.
func (s *Server) registerAPI(r grpc.ServiceRegistrar) {
	operations := s.operations()
	for _, desc := range []grpc.ServiceDesc{rlnodev1.Limiter_ServiceDesc, rlnodev1.Cluster_ServiceDesc} {
		generated := desc.Methods
		desc.Methods = nil
		for _, m := range generated {
			fullName := "/" + desc.ServiceName + "/" + m.MethodName
			if o, ok := operations[ops.ByGRPC(fullName)]; ok {
				desc.Methods = append(desc.Methods, grpc.MethodDesc{MethodName: m.MethodName, Handler: s.serveMethod(fullName, o)})
			}
		}
		r.RegisterService(&desc, nil)
	}
}

// messagesOf returns the types of a method's request and answer. The generated
// code registers them all, so a failure here is a fault of the build.
func messagesOf(fullName string) (in, out protoreflect.MessageType) {
	found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(strings.ReplaceAll(fullName[1:], "/", ".")))
	if err != nil {
		panic(err)
	}
	method := found.(protoreflect.MethodDescriptor)
	in, inErr := protoregistry.GlobalTypes.FindMessageByName(method.Input().FullName())
	out, outErr := protoregistry.GlobalTypes.FindMessageByName(method.Output().FullName())
	if err := errors.Join(inErr, outErr); err != nil {
		panic(err)
	}
	return in, out
}

// serveMethod returns the handler of one method. The server has no unary interceptor for it to call.
func (s *Server) serveMethod(fullName string, o operation) grpc.MethodHandler {
	op := ops.ByGRPC(fullName)
	in, out := messagesOf(fullName)
	return func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		request := in.New().Interface()
		if err := decode(request); err != nil {
			return nil, err
		}
		a := args{caller: *callerIn(ctx)}
		if err := s.translate(&a, request); err != nil {
			return nil, frontend.GRPCError(err)
		}
		var answer proto.Message
		err := s.carryOut(ctx, op, &a, func() (err error) {
			answer, err = o.answerGRPC(ctx, &a, out)
			return err
		})
		return answer, frontend.GRPCError(err)
	}
}

// answerGRPC carries out o, and returns its answer as a message of type out.
func (o *operation) answerGRPC(ctx context.Context, a *args, out protoreflect.MessageType) (proto.Message, error) {
	if o.verdict == nil {
		return o.answerWithNoVerdict(ctx, a, out)
	}
	_, answer, err := o.decide(ctx, a)
	return decisionMessage(&answer, err)
}

// answerWithNoVerdict is apart so that its large frame is not on the stack of each waiter, which would double that.
func (o *operation) answerWithNoVerdict(ctx context.Context, a *args, out protoreflect.MessageType) (proto.Message, error) {
	switch {
	case o.state != nil:
		d, err := o.state(ctx, *a)
		return decisionMessage(new(describe(&d, nil)), err)
	case o.batch != nil:
		results, err := o.batch(ctx, *a)
		return batchMessage(a.checks, results), err
	case o.report != nil:
		report, err := o.report(ctx, *a)
		return viaJSON(out.New().Interface(), report, err)
	}
	return new(rlnodev1.Done), o.done(ctx, *a)
}

// translate fills a from whichever fields m has. A field has one name and type
// in every message, so its getter identifies it.
func (s *Server) translate(a *args, m proto.Message) (err error) {
	if err := s.translateRequest(&a.Request, m); err != nil {
		return err
	}
	if m, ok := m.(interface{ GetWait() *durationpb.Duration }); ok {
		a.wait = m.GetWait().AsDuration()
	}
	if m, ok := m.(interface{ GetFor() *durationpb.Duration }); ok {
		a.period, a.timed = m.GetFor().AsDuration(), m.GetFor() != nil
	}
	if m, ok := m.(interface{ GetBook() *durationpb.Duration }); ok {
		a.book = m.GetBook().AsDuration()
	}
	if m, ok := m.(interface{ GetFactor() float64 }); ok {
		a.factor = m.GetFactor()
	}
	if m, ok := m.(interface{ GetCount() int32 }); ok {
		a.count = int(m.GetCount())
	}
	if m, ok := m.(interface{ GetPermit() string }); ok {
		a.permit = m.GetPermit()
	}
	if m, ok := m.(interface{ GetName() string }); ok {
		a.name = m.GetName()
	}
	if m, ok := m.(interface{ GetRemove() bool }); ok {
		a.remove = m.GetRemove()
	}
	if m, ok := m.(interface{ GetOnExpiry() string }); ok {
		a.onExpiry = m.GetOnExpiry()
	}
	switch m := m.(type) {
	case *rlnodev1.OverrideRequest:
		if m.GetRule() != nil {
			a.rule, err = ruleAsJSON(m.GetRule())
		}
	case *rlnodev1.TopRequest:
		a.rank = api.Rank(m.GetBy())
	case *rlnodev1.UsageRequest:
		a.prefix, a.cursor, a.near, a.paused = m.GetPrefix(), m.GetCursor(), m.GetNear(), m.GetPaused()
	case *rlnodev1.ExportRequest:
		a.cursor = m.GetCursor()
	case *rlnodev1.ImportRequest:
		a.line, a.cursor = m.GetLine(), m.GetCursor()
	case *rlnodev1.CancelRequest:
		a.booking = m.GetBooking()
	case *rlnodev1.SettleRequest:
		a.reservation, a.costs, a.Cost, a.zeroCost = m.GetReservation(), m.GetCosts(), m.GetCost(), m.Cost != nil && m.GetCost() == 0
	case interface{ GetAll() []*rlnodev1.Request }:
		a.all, err = s.translateList("all", m.GetAll(), bucket.MaxGroup)
	case interface{ GetChecks() []*rlnodev1.Request }:
		a.checks, err = s.translateList("checks", m.GetChecks(), bucket.MaxBatch)
	}
	return err
}

// spending is the fields of a request that always come together.
type spending interface {
	GetCost() int64
	GetId() string
	GetFairKey() string
	GetTier() string
	GetClass() string
	GetPriority() int32
}

func (s *Server) translateRequest(r *bucket.Request, m proto.Message) (err error) {
	if m, ok := m.(interface{ GetLimit() string }); ok {
		r.Limit = m.GetLimit()
	}
	if m, ok := m.(interface{ GetKey() string }); ok {
		r.Key = m.GetKey()
	}
	if m, ok := m.(spending); ok {
		r.Cost, r.Tier, r.Class, r.Priority = m.GetCost(), m.GetTier(), m.GetClass(), int(m.GetPriority())
		r.ID, r.FairKey = m.GetId(), m.GetFairKey()
	}
	if m, ok := m.(interface{ GetAnchor() string }); ok && m.GetAnchor() != "" {
		if r.Anchor, err = parseAnchor(m.GetAnchor()); err != nil {
			return err
		}
	}
	if m, ok := m.(interface{ GetRule() *rlnodev1.Rule }); ok && m.GetRule() != nil {
		r.Rule, err = s.rules.fromProto(m.GetRule())
	}
	return err
}

// translateList never returns a nil list without an error, since protobuf cannot tell an empty list from an absent one.
func (s *Server) translateList(field string, items []*rlnodev1.Request, limit int) ([]bucket.Request, error) {
	if len(items) > limit {
		return nil, tooMany(field, limit)
	}
	reqs := make([]bucket.Request, len(items))
	for i, m := range items {
		err := s.translateRequest(&reqs[i], m)
		if err == nil {
			err = reqs[i].Validate()
		}
		if err != nil {
			return nil, inItem(field, i, err)
		}
	}
	return reqs, nil
}

// setDecision makes an error's text valid UTF-8, or protobuf would fail its whole batch.
func setDecision(out *rlnodev1.Decision, d *api.Decision) {
	out.Allowed, out.Reason, out.Limit = d.Allowed, d.Reason, d.Limit
	out.Capacity, out.Remaining = d.Capacity, d.Remaining
	out.RetryAfterMs, out.ResetAfterMs = d.RetryAfterMS, d.ResetAfterMS
	out.Shadow, out.Shadowed, out.Degraded, out.Estimated = d.Shadow, d.Shadowed, d.Degraded, d.Estimated
	out.Reservation, out.Repeated, out.DelayMs, out.Booking = d.Reservation, d.Repeated, d.DelayMS, d.Booking
	out.Used, out.Rule, out.Source, out.Why = d.Used, d.Rule, d.Source, d.Why
	out.Permit, out.PermitForMs, out.Error = d.Permit, d.PermitForMS, strings.ToValidUTF8(d.Error, "\uFFFD")
}

func decisionMessage(d *api.Decision, err error) (proto.Message, error) {
	if err != nil {
		return nil, err
	}
	out := new(rlnodev1.Decision)
	setDecision(out, d)
	return out, nil
}

func batchMessage(reqs []bucket.Request, results []bucket.Result) proto.Message {
	decisions := make([]rlnodev1.Decision, len(results))
	out := &rlnodev1.BatchResponse{Results: make([]*rlnodev1.Decision, len(results))}
	for i := range results {
		out.Results[i] = &decisions[i]
		setDecision(&decisions[i], new(describeItem(&reqs[i], &results[i])))
	}
	return out
}

// viaJSON fills out from the HTTP API's answer. That keeps the two APIs'
// fields the same, and replaces bytes that are not UTF-8.
func viaJSON(out proto.Message, answer any, err error) (proto.Message, error) {
	var text []byte
	if err == nil {
		text, err = json.Marshal(answer)
	}
	if err == nil {
		err = protojson.Unmarshal(text, out)
	}
	return out, err
}
