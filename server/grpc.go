package server

import (
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"math"
	"runtime"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/rlnode/rlnode/api/rlnodev1"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/frontend"
	"github.com/rlnode/rlnode/internal/stream"
	"github.com/rlnode/rlnode/internal/stream/framepb"
	"github.com/rlnode/rlnode/server/internal/account"
	"github.com/rlnode/rlnode/server/internal/h2meter"
)

const (
	// Stream workers keep their grown stacks. A check blocks its worker for a round
	// trip to the owner, so there are many more of them than cores.
	streamWorkersPerCore = 64

	// A whole message must be able to arrive before its handler reads. The account bounds them.
	streamWindow = maxMessageBytes + stream.Overhead

	healthInterval = 250 * time.Millisecond
)

func (s *Server) startGRPC() {
	opts := []grpc.ServerOption{
		grpc.InTapHandle(s.openRPC),
		grpc.StreamInterceptor(s.guardStream),
		grpc.NumStreamWorkers(uint32(streamWorkersPerCore * runtime.GOMAXPROCS(0))),
		grpc.ForceServerCodecV2(rawCodec{}),
		grpc.ReadBufferSize(0), // h2meter does the buffering.
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(4 << 20),
		grpc.MaxRecvMsgSize(maxMessageBytes),
		grpc.MaxHeaderListSize(maxHeaderBytes),
		// Above what the semaphores admit, so that a client hears a refusal instead of queueing.
		grpc.MaxConcurrentStreams(uint32(min(int64(s.bounds.Calls)+int64(s.bounds.Waiting)+int64(s.bounds.Streams)+maxProbes, math.MaxInt32))),
		grpc.ConnectionTimeout(s.bounds.ReadTimeout),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute, Timeout: 20 * time.Second, MaxConnectionIdle: idleTimeout}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	}
	creds := insecure.NewCredentials()
	if s.trust.hasTLS() {
		creds = credentials.NewTLS(s.trust.tlsConfig("h2"))
	}
	s.grpc = grpc.NewServer(append(opts, grpc.Creds(sortingCredentials{creds, s}))...)

	calls := boundedRegistrar{s}
	s.registerAPI(calls)
	framepb.RegisterClientServer(s.grpc, clientService{Server: s})
	s.gubernator.Register(calls)
	if s.envoy != nil {
		s.envoy.Register(calls)
	}
	healthpb.RegisterHealthServer(calls, s.health)
	reflection.Register(describable{s.grpc})
	s.wg.Go(func() {
		if err := s.grpc.Serve(s.charged(s.grpcListener, s.load.grpcConns, grpcConnBytes)); err != nil && s.stopping.Err() == nil {
			s.log.Error("stopped accepting gRPC connections", "error", err)
		}
	})
}

// describable lists only the services that reflection can describe, because
// one that it cannot makes tools fail. Gubernator's has no descriptor under its name.
type describable struct{ *grpc.Server }

func (d describable) GetServiceInfo() map[string]grpc.ServiceInfo {
	services := d.Server.GetServiceInfo()
	maps.DeleteFunc(services, func(name string, _ grpc.ServiceInfo) bool {
		_, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(name))
		return err != nil
	})
	return services
}

// rpc is the context of one call or stream. Because gRPC adopts it before it
// reads any message, cancelling it also ends a blocked receive or send.
type rpc struct {
	context.Context
	cancel context.CancelFunc
	caller ops.Caller
	op     ops.Op
	meter  h2meter.Call
	footprint
}

type rpcKey struct{}

func (c *rpc) Value(key any) any {
	switch key {
	case rpcKey{}:
		return c
	case callerKey{}:
		return &c.caller
	}
	return c.Context.Value(key)
}

func rpcOf(ctx context.Context) *rpc { return ctx.Value(rpcKey{}).(*rpc) }

// authenticate runs on a connection's reader, so a refused call costs no goroutine or buffer.
// Every call passes here, so a method that is not in the table is refused even if a service has it.
func (s *Server) authenticate(ctx context.Context, info *tap.Info) (context.Context, error) {
	conn := s.tlsOf(ctx)
	c := &rpc{caller: s.trust.identify(info.Header["authorization"], conn)}
	op := ops.ByGRPC(info.FullMethodName)
	if op == ops.Unknown && c.caller.Can != ops.Anyone {
		return ctx, status.Errorf(codes.Unimplemented, "unknown method %.128q", info.FullMethodName)
	}
	if err := s.admitRPC(ctx, &c.caller, op); err != nil {
		if !c.caller.Can.Allow(op) && s.trust.lapsed(conn) {
			h2meter.From(ctx).Charged.Close()
		}
		return ctx, err
	}
	c.op = op
	c.Context, c.cancel = context.WithCancel(ctx) // gRPC cancels ctx when the call ends
	return c, nil
}

func peerOf(ctx context.Context) string {
	if p, ok := peer.FromContext(ctx); ok {
		return p.Addr.String()
	}
	return ""
}

// admitRPC returns the status that refuses a call, or nil.
func (s *Server) admitRPC(ctx context.Context, who *ops.Caller, op ops.Op) error {
	err := door(who, op)
	if err == nil && op == ops.Envoy && s.envoy == nil {
		err = errEnvoyOff
	}
	if err != nil {
		s.record(ctx, ops.Event{Caller: *who, Op: op, Err: err})
	}
	switch {
	case errors.Is(err, errNoCredential):
		return status.Error(codes.Unauthenticated, err.Error())
	case errors.Is(err, errEnvoyOff):
		return status.Error(codes.Unimplemented, err.Error())
	case err == nil && !ops.Anyone.Allow(op) && !s.serving.Load():
		err = errStarting
	}
	return frontend.GRPCError(err)
}

// tlsOf returns the state of a call's connection, or nil if that can have no client certificate.
func (s *Server) tlsOf(ctx context.Context) *tls.ConnectionState {
	if s.trust.caFile != "" {
		if p, ok := peer.FromContext(ctx); ok {
			if info, ok := p.AuthInfo.(credentials.TLSInfo); ok {
				return &info.State
			}
		}
	}
	return nil
}

// boundedRegistrar puts each of a service's single calls behind guard.
type boundedRegistrar struct{ s *Server }

func (r boundedRegistrar) RegisterService(desc *grpc.ServiceDesc, impl any) {
	bounded := *desc
	bounded.Methods = slices.Clone(desc.Methods)
	for i := range bounded.Methods {
		next := desc.Methods[i].Handler
		if op := ops.ByGRPC("/" + desc.ServiceName + "/" + desc.Methods[i].MethodName); op == ops.Envoy || op == ops.GubernatorCheck {
			next = r.s.timedMethod(op, next) // Our own calls are timed by carryOut, which knows whether they wait.
		}
		bounded.Methods[i].Handler = r.s.guard(next)
	}
	r.s.grpc.RegisterService(&bounded, impl)
}

func (s *Server) timedMethod(op ops.Op, next grpc.MethodHandler) grpc.MethodHandler {
	return func(impl any, ctx context.Context, decode func(any) error, in grpc.UnaryServerInterceptor) (any, error) {
		defer s.latency.observe(op, time.Now())
		return next(impl, ctx, decode, in)
	}
}

func (s *Server) guardStream(impl any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
	c := rpcOf(stream.Context())
	if !c.meter.Begin() {
		return context.Canceled
	}
	defer c.meter.End()
	c.meter.OnRefusal(c.cancel)
	slots, bytes := s.load.streams, streamBytes
	if ops.Anyone.Allow(c.op) {
		slots, bytes = s.load.probes, waiterBytes
	}
	if err := c.head.Add(account.Connections, bytes); err != nil {
		return frontend.GRPCError(err)
	}
	stream = meteredStream{stream, &c.meter}
	authorization, conn := metadata.ValueFromIncomingContext(c, "authorization"), s.tlsOf(c)
	entitled := func() bool { return c.caller.Can == ops.Anyone || s.trust.identify(authorization, conn) == c.caller }
	return s.holdStream(slots, conn, entitled, c.cancel, func() error { return next(impl, stream) })
}

var errServed = errors.New("the stream has ended by itself")

// holdStream runs serve if the semaphore has room. It calls end on shutdown, or
// when what the stream's credential grants has changed.
func (s *Server) holdStream(slots *account.Semaphore, conn *tls.ConnectionState, entitled func() bool, end func(), serve func() error) error {
	if err := slots.Acquire(1); err != nil {
		return frontend.GRPCError(err)
	}
	defer slots.Release(1)

	serving, served := context.WithCancelCause(s.stopping)
	defer served(errServed)
	s.wg.Go(func() {
		s.trust.whileEntitled(serving, conn, entitled)
		if !errors.Is(context.Cause(serving), errServed) {
			end()
		}
	})
	return serve()
}

// publishHealth mirrors /readyz. Envoy's deployments ask for the name "ratelimit".
func (s *Server) publishHealth() {
	state := healthpb.HealthCheckResponse_SERVING
	if s.ready() != nil {
		state = healthpb.HealthCheckResponse_NOT_SERVING
	}
	s.health.SetServingStatus("", state)
	s.health.SetServingStatus(rlnodev1.Limiter_ServiceDesc.ServiceName, state)
	if s.envoy != nil {
		s.health.SetServingStatus("ratelimit", state)
	}
}

func (s *Server) followHealth() {
	tick := time.NewTicker(healthInterval)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			s.load.resize(s.node.Capacity())
			s.publishHealth()
		case <-s.stopping.Done():
			return
		}
	}
}
