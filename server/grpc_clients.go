package server

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/frontend"
	"github.com/rlnode/rlnode/internal/stream"
	"github.com/rlnode/rlnode/internal/stream/framepb"
	"github.com/rlnode/rlnode/server/internal/account"
	"github.com/rlnode/rlnode/server/internal/h2meter"
)

// The Go client's stream comes in one of two ways. On the client's own
// connection it bypasses the gRPC server, for speed. A proxy that speaks HTTP/2
// may put it on a connection with others, and then it is one more service.

// pingEvery frees a frozen client's stream within 80 s, as the gRPC server does on its connections.
const pingEvery = 40 * time.Second

// sortingCredentials is the gRPC server's handshake. It keeps Go clients' own
// connections from that server.
type sortingCredentials struct {
	credentials.TransportCredentials
	s *Server
}

func (c sortingCredentials) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	// Even a forced stop of the gRPC server waits for its handshakes.
	keep := context.AfterFunc(c.s.stopping, func() { raw.Close() })
	defer keep()
	conn, info, err := c.TransportCredentials.ServerHandshake(raw)
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		c.s.recordUntrusted(raw.RemoteAddr().String(), untrusted.Err.Error())
	}
	if err != nil {
		return nil, nil, err
	}
	charged := raw.(*account.Conn)
	start, alone, err := stream.Sniff(conn)
	if err != nil {
		return nil, nil, err
	}
	if !alone {
		return h2meter.New(conn, io.MultiReader(bytes.NewReader(start), conn), charged, streamWindow, writeTimeout), info, nil
	}
	// All here, because gRPC clears the deadlines once this returns.
	defer raw.Close()
	buffers := account.Hold{Conn: charged}
	defer buffers.Release()
	if err := buffers.Set(account.Connections, streamBytes); err != nil {
		return nil, nil, err
	}
	call, err := stream.Accept(conn, charged.Conn, start, stream.ClientMethod)
	if err == nil && keep() && raw.SetDeadline(time.Time{}) == nil {
		c.s.serveOwnStream(call, raw.RemoteAddr().String(), &buffers)
	}
	return nil, nil, credentials.ErrConnDispatched
}

// serveOwnStream does for a stream what the gRPC server and its interceptors do for the others.
func (s *Server) serveOwnStream(call *stream.Stream, from string, buffers *account.Hold) {
	conn := call.TLS()
	current := func() ops.Caller {
		who := s.trust.identify(call.Header()["authorization"], conn)
		who.Addr = from
		return who
	}
	who := current()
	err := s.admitRPC(context.Background(), &who, ops.Connect)
	if err == nil {
		err = frontend.GRPCError(buffers.Conn.Recognise())
	}
	if err == nil { // They were charged to a stranger.
		err = frontend.GRPCError(buffers.Set(account.Connections, streamBytes))
	}
	if err == nil {
		err = s.holdStream(s.load.streams, conn, func() bool { return current() == who }, call.Interrupt, func() error {
			pings := time.NewTicker(pingEvery)
			defer pings.Stop()
			charged := s.load.chargeStream(call, buffers.Conn)
			defer charged.release()
			defer call.KeepAlive(pings.C)()
			return s.node.ServeClient(charged, who)
		})
	}
	if st, ok := status.FromError(err); ok && err != nil {
		err = stream.Errorf(st.Code(), "%s", st.Message())
	}
	call.End(err, nil)
}

// clientService is rlnode.transport.v1.Client.
type clientService struct {
	framepb.UnimplementedClientServer
	*Server
}

func (c clientService) Stream(call framepb.Client_StreamServer) error {
	who := *callerIn(call.Context())
	who.Addr = peerOf(call.Context())
	charged := c.load.chargeStream(&sharedStream{stream: call}, rpcOf(call.Context()).head.Conn)
	defer charged.release()
	err := c.node.ServeClient(charged, who)
	if err != nil {
		return status.Error(stream.CodeOf(err), err.Error())
	}
	return nil
}

// sharedStream is a stream.Frames on the gRPC server.
type sharedStream struct {
	stream  framepb.Client_StreamServer
	offered *framepb.Frame
}

func (s *sharedStream) Header() map[string][]string {
	md, _ := metadata.FromIncomingContext(s.stream.Context())
	return md
}

func (s *sharedStream) SendHeader(md map[string][]string) error { return s.stream.SendHeader(md) }

// Recv leaves the limit to the gRPC server, which has the same one.
func (s *sharedStream) Recv(int) ([]byte, error) {
	frame, err := s.stream.Recv()
	return frame.GetData(), err
}

func (s *sharedStream) Offer(data []byte) bool {
	s.offered = &framepb.Frame{Data: bytes.Clone(data)}
	return false
}

func (s *sharedStream) Drain() error {
	frame := s.offered
	s.offered = nil
	return s.stream.Send(frame)
}

func (s *sharedStream) Interrupt() { rpcOf(s.stream.Context()).cancel() }
