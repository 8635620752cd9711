package transport

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/rlnode/rlnode/internal/quickconn"
	"github.com/rlnode/rlnode/transport/internal/framepb"
)

// clientHandshakeTimeout is how long a node may take to accept a client.
const clientHandshakeTimeout = 3 * time.Second

// RegisterClients serves clients' streams on s, whose interceptors decide who
// may open one. The context given to Open is the stream's.
//
// A stream lasts until the client leaves, its link's Receive fails or the server
// is stopped. grpc.Server.GracefulStop alone does not end it. The server's
// grpc.MaxRecvMsgSize should be at least MaxClientMessage.
func RegisterClients(s grpc.ServiceRegistrar, self Hello, e Endpoint) {
	framepb.RegisterClientServer(s, clientService{self: greet(self), endpoint: e})
}

type clientService struct {
	framepb.UnimplementedClientServer
	self     greeting
	endpoint Endpoint
}

func (c clientService) Stream(s framepb.Client_StreamServer) error {
	md, _ := metadata.FromIncomingContext(s.Context())
	remote, err := readGreeting(md)
	if err != nil {
		return err
	}
	if err := c.self.checkVersion(remote); err != nil {
		return err
	}
	p := newPump(MaxClientFrame, MaxFrame)
	link, err := c.endpoint.Open(s.Context(), remote.Hello, p.wake)
	if err != nil {
		return err
	}
	if err := s.SendHeader(c.self.metadata()); err != nil {
		link.Close()
		return err
	}

	// The server is not ours, so only returning from this handler frees a Send or
	// Recv that waits on a stalled client. The pump must be able to outlive it.
	ended, aborted := make(chan error, 1), make(chan struct{}, 2)
	go func() { ended <- p.run(s, link, func() { aborted <- struct{}{} }) }()
	<-aborted
	select {
	case err = <-ended:
	case <-time.After(flushTimeout):
		err = status.Error(codes.Unavailable, "the stream ended with frames unsent")
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// DialClient opens one connection and one stream to the node at addr, and blocks
// until it ends. It returns the cause, never nil: a gRPC status, the endpoint's
// error, or the context's. When ctx ends, what is queued is still sent, briefly.
//
// The connection is plaintext unless opts give it credentials.
func DialClient(ctx context.Context, addr string, self Hello, e Endpoint, opts ...grpc.DialOption) error {
	conn, err := grpc.NewClient("passthrough:///"+addr, append(clientDefaults(), opts...)...)
	if err != nil {
		return err
	}
	defer conn.Close()
	err = runClient(ctx, conn, greet(self), e)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, io.EOF):
		return status.Errorf(codes.Unavailable, "%s closed the stream", addr)
	}
	return err
}

func clientDefaults() []grpc.DialOption {
	return append(dialOptions(), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
			return quickconn.Wrap(conn), err
		}))
}

func runClient(ctx context.Context, conn *grpc.ClientConn, self greeting, e Endpoint) error {
	// The stream outlives ctx by the time that it takes to flush.
	streamCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	keep := context.AfterFunc(ctx, cancel)
	defer keep()
	late := time.AfterFunc(clientHandshakeTimeout, cancel)
	var remote greeting
	s, err := framepb.NewClientClient(conn).Stream(
		metadata.AppendToOutgoingContext(streamCtx, self.pairs()...), callOptions(new(codec))...)
	if err == nil {
		remote, err = self.awaitAnswer(s)
	}
	if !late.Stop() {
		return status.Errorf(codes.Unavailable, "no answer within %v", clientHandshakeTimeout)
	}
	if err != nil {
		return err
	}
	keep()

	p := newPump(MaxFrame, MaxClientFrame)
	link, err := e.Open(streamCtx, remote.Hello, p.wake)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() {
		p.finish()
		late.Reset(flushTimeout)
	})()
	return p.run(s, link, cancel)
}
