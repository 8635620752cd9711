package server

import (
	"context"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"
	"google.golang.org/protobuf/proto"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/frontend"
	"github.com/rlnode/rlnode/internal/stream"
	"github.com/rlnode/rlnode/server/internal/account"
	"github.com/rlnode/rlnode/server/internal/h2meter"
)

// This file charges gRPC calls to the account.

const (
	maxMessageBytes = stream.MaxClientFrame + stream.Overhead
	// maxProbeBytes bounds a message that needs no credential.
	maxProbeBytes = 1 << 10
)

// openRPC authenticates a call and charges it, on its connection's reader.
func (s *Server) openRPC(ctx context.Context, info *tap.Info) (context.Context, error) {
	admitted, err := s.authenticate(ctx, info)
	if err != nil {
		return ctx, err
	}
	c := rpcOf(admitted)
	if c.op != ops.Connect { // A Go client's frames take their own turns.
		c.meter.Screen = s.load
	}
	if err := c.charge(ctx, info); err != nil {
		c.cancel()
		return ctx, frontend.GRPCError(err)
	}
	return c, nil
}

// charge opens the account of a call that has been authorised.
func (c *rpc) charge(ctx context.Context, info *tap.Info) error {
	conn, class, largest := h2meter.From(ctx), account.Calls, maxMessageBytes
	if ops.Anyone.Allow(c.op) {
		class, largest = account.Probes, maxProbeBytes
		if c.caller.Can != ops.Anyone {
			_ = conn.Charged.Recognise() // A stranger's probe is answered too.
		}
	} else if err := conn.Charged.Recognise(); err != nil {
		return err
	}
	bytes := rpcBytes
	for name, values := range info.Header {
		for _, v := range values {
			bytes += fieldBytes + len(name) + len(v)
		}
	}
	c.head, c.body = &c.meter.Head, &c.meter.Body
	return conn.Open(&c.meter, class, bytes, largest)
}

// guard bounds a single call. An interceptor could not: it runs only after the request is decoded.
func (s *Server) guard(next grpc.MethodHandler) grpc.MethodHandler {
	return func(impl any, ctx context.Context, decode func(any) error, in grpc.UnaryServerInterceptor) (any, error) {
		c := rpcOf(ctx)
		if !c.meter.Begin() {
			return nil, context.Canceled
		}
		defer c.meter.End()
		if err := c.meter.Await(ctx, s.bounds.ReadTimeout); errors.Is(err, bucket.ErrUnavailable) {
			s.pace(ctx, &c.footprint)
			return nil, frontend.GRPCError(err)
		} else if err != nil {
			return nil, err
		}
		if ops.Anyone.Allow(c.op) { // Probes must work under overload.
			return next(impl, ctx, decode, in)
		}
		defer c.endTurn()
		placed := false
		answer, err := next(impl, ctx, func(request any) error {
			var raw rawMessage
			err := decode(&raw)
			if err == nil {
				err = s.unmarshal(c, raw, request.(proto.Message))
			}
			if err == nil {
				err = frontend.GRPCError(s.load.calls.Acquire(1))
			}
			placed = err == nil
			return err
		}, in)
		if placed {
			s.load.calls.Release(1)
		}
		// Only these have answers that the price of a call does not cover.
		if method, _ := c.op.HTTP(); err == nil && (c.turn.at != nil || method == "GET") {
			_ = c.body.Owe(proto.Size(answer.(proto.Message))) // If that closes the connection, the write fails.
		}
		return answer, err
	}
}

// unmarshal counts a request's items, and decodes it in its turn.
func (s *Server) unmarshal(c *rpc, raw []byte, request proto.Message) error {
	items, err := s.load.shapes.items(raw, request.ProtoReflect().Descriptor())
	if turn := s.load.turnFor(c.op, items, len(raw)); err == nil && turn.at != nil {
		if err = c.takeTurn(c, turn); err != nil {
			s.pace(c, &c.footprint)
		}
	}
	if err != nil {
		return frontend.GRPCError(err)
	}
	if err := proto.Unmarshal(raw, request); err != nil {
		return status.Errorf(codes.Internal, "the request cannot be decoded: %v", err)
	}
	return nil
}

// rawMessage is a message that rawCodec leaves encoded.
type rawMessage []byte

// rawCodec is protobuf. Unlike grpc-go's own, it never rounds a buffer up to a megabyte.
type rawCodec struct{}

func (rawCodec) Name() string { return "proto" }

func (rawCodec) Marshal(v any) (mem.BufferSlice, error) {
	b, err := proto.Marshal(v.(proto.Message))
	return mem.BufferSlice{mem.SliceBuffer(b)}, err
}

func (rawCodec) Unmarshal(data mem.BufferSlice, v any) error {
	if raw, ok := v.(*rawMessage); ok {
		*raw = data.Materialize()
		return nil
	}
	return proto.Unmarshal(data.Materialize(), v.(proto.Message))
}

// meteredStream gives back the memory of each message that has been read.
type meteredStream struct {
	grpc.ServerStream
	meter *h2meter.Call
}

func (s meteredStream) RecvMsg(m any) error {
	var raw rawMessage
	if err := s.ServerStream.RecvMsg(&raw); err != nil {
		return err
	}
	s.meter.Received(len(raw))
	return proto.Unmarshal(raw, m.(proto.Message))
}
