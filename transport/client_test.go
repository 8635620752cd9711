package transport

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// front is a node's public gRPC server, with the default codec.
type front struct {
	*endpoint
	server *grpc.Server
	addr   string
}

func serve(t *testing.T) front {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	auth := func(srv any, s grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		if len(metadata.ValueFromIncomingContext(s.Context(), "token")) == 0 {
			return status.Error(codes.Unauthenticated, "no token")
		}
		return handler(srv, s)
	}
	f := front{newEndpoint(t), grpc.NewServer(grpc.StreamInterceptor(auth), grpc.MaxRecvMsgSize(MaxClientMessage)), l.Addr().String()}
	RegisterClients(f.server, Hello{ID: 1, Name: "node"}, f.endpoint)
	go func() { _ = f.server.Serve(l) }()
	t.Cleanup(f.server.Stop)
	return f
}

func withToken(t *testing.T) context.Context {
	return metadata.AppendToOutgoingContext(t.Context(), "token", "t")
}

func (f front) dial(ctx context.Context) (atClient, atNode *link, ended chan error) {
	f.t.Helper()
	e, ended := newEndpoint(f.t), make(chan error, 1)
	go func() { ended <- DialClient(ctx, f.addr, Hello{ID: 2, Name: "client"}, e) }()
	return next(f.t, e.links), next(f.t, f.links), ended
}

func TestAClientTalksAndFlushesAsItLeaves(t *testing.T) {
	ctx, cancel := context.WithCancel(withToken(t))
	defer cancel()
	atClient, atNode, ended := serve(t).dial(ctx)
	if atClient.remote.Name != "node" || atNode.remote.Name != "client" || metadata.ValueFromIncomingContext(atNode.ctx, "token") == nil {
		t.Errorf("introduced as %+v and %+v, or the context lost its token", atClient.remote, atNode.remote)
	}
	talk(atClient, atNode)
	atClient.send([]byte("last words"))
	cancel()
	if err := next(t, ended); !errors.Is(err, context.Canceled) {
		t.Errorf("ended with %v", err)
	}
	atNode.expect([]byte("last words"))
	next(t, atNode.closed)
	next(t, atClient.closed)
}

func TestARefusedClientGetsTheStatus(t *testing.T) {
	f, e := serve(t), newEndpoint(t)
	if err := DialClient(t.Context(), f.addr, Hello{}, e); status.Code(err) != codes.Unauthenticated {
		t.Errorf("no token: %v", err)
	}
	conn, err := grpc.NewClient(f.addr, clientDefaults()...)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if err := runClient(withToken(t), conn, greeting{oldest: 7, newest: 8}, e); err == nil || !strings.Contains(err.Error(), "speaks 7 to 8") {
		t.Errorf("a later version: %v", err)
	}
	f.refuseWith(status.Error(codes.ResourceExhausted, "too many clients"))
	if err := DialClient(withToken(t), f.addr, Hello{}, e); status.Code(err) != codes.ResourceExhausted {
		t.Errorf("refused by the endpoint: %v", err)
	}
	if len(e.links)+len(f.links) > 0 {
		t.Error("a refused stream was opened")
	}
}

func TestWhatEndsAClientsStream(t *testing.T) {
	for name, c := range map[string]struct {
		cause func(f front, atClient, atNode *link)
		want  codes.Code
	}{
		"the server stops": {func(f front, _, _ *link) { f.server.Stop() }, codes.Unavailable},
		"the node's link fails": {func(_ front, atClient, atNode *link) {
			atNode.handle(func([]byte) error { return status.Error(codes.InvalidArgument, "garbled") })
			atClient.send([]byte{1})
		}, codes.InvalidArgument},
		"the client's link fails": {func(_ front, atClient, atNode *link) {
			atClient.handle(func([]byte) error { return status.Error(codes.DataLoss, "garbled") })
			atNode.send([]byte{1})
		}, codes.DataLoss},
		"a frame is too large": {func(_ front, atClient, atNode *link) {
			atClient.send(make([]byte, MaxClientFrame))
			atNode.expect(make([]byte, MaxClientFrame))
			atClient.send(make([]byte, MaxClientFrame+1))
		}, codes.ResourceExhausted},
	} {
		t.Run(name, func(t *testing.T) {
			f := serve(t)
			atClient, atNode, ended := f.dial(withToken(t))
			c.cause(f, atClient, atNode)
			if err := next(t, ended); status.Code(err) != c.want {
				t.Errorf("ended with %v, want %v", err, c.want)
			}
			next(t, atNode.closed)
			next(t, atClient.closed)
		})
	}
}

func TestAStalledSideDoesNotHoldTheOther(t *testing.T) {
	t.Run("client", func(t *testing.T) {
		atClient, atNode, _ := serve(t).dial(withToken(t))
		defer stall(atNode, atClient)()
		atNode.handle(func([]byte) error { return errors.New("too slow") })
		atClient.send([]byte{1})
		next(t, atNode.closed)
	})
	t.Run("node", func(t *testing.T) {
		ctx, cancel := context.WithCancel(withToken(t))
		atClient, atNode, ended := serve(t).dial(ctx)
		defer stall(atClient, atNode)()
		cancel()
		_ = next(t, ended)
	})
}
