package transport

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	grpcpeer "google.golang.org/grpc/peer"

	"github.com/rlnode/rlnode/internal/quickconn"
	"github.com/rlnode/rlnode/transport/internal/framepb"
)

const (
	// connectTimeout is under the second after which a kernel repeats a lost SYN,
	// so that a healed link is noticed sooner.
	connectTimeout   = 750 * time.Millisecond
	handshakeTimeout = 2 * time.Second
)

var errUnreachable = errors.New("cannot connect")

// dial makes one connection to addr and asks for a stream with the process to,
// or, if to is zero, only who is there. It returns who answered, if anyone did.
// With no error, the stream is running, and no longer depends on ctx.
func (m *Mesh) dial(ctx context.Context, addr string, to uint64) (answered Hello, err error) {
	// Connecting here, not in gRPC, keeps the reason for a failure and the means to close.
	dialer := net.Dialer{Timeout: connectTimeout}
	raw, err := dialer.DialContext(ctx, "tcp", addr)
	if err != nil {
		return Hello{}, fmt.Errorf("%w: %w", errUnreachable, err)
	}
	conn, err := m.clientOn(raw)
	if err != nil {
		raw.Close()
		return Hello{}, err
	}
	hangUp := func() {
		raw.Close()
		conn.Close()
	}
	defer func() {
		if err != nil {
			hangUp()
		}
	}()

	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	keep := context.AfterFunc(ctx, hangUp)
	stream, remote, err := m.handshake(conn, to)
	if !keep() {
		return remote.Hello, fmt.Errorf("no answer within %v: %w", handshakeTimeout, ctx.Err())
	}
	if err != nil {
		return remote.Hello, err
	}
	from, _ := grpcpeer.FromContext(stream.Context())
	secured, _ := from.AuthInfo.(credentials.TLSInfo)
	s := &session{remote: remote.Hello, conn: raw, tls: secured.State}
	link, err := m.open(stream.Context(), s)
	if err != nil {
		return remote.Hello, err
	}
	m.workers.Go(func() {
		defer hangUp()
		m.run(s, stream, link)
	})
	return remote.Hello, nil
}

// clientOn returns a gRPC client that uses raw and never reconnects.
func (m *Mesh) clientOn(raw net.Conn) (*grpc.ClientConn, error) {
	creds := insecure.NewCredentials()
	if m.cfg.Trust != nil {
		creds = credentials.NewTLS(m.cfg.Trust.ClientTLS())
	}
	var used atomic.Bool
	return grpc.NewClient("passthrough:///rlnode", append(dialOptions(),
		grpc.WithTransportCredentials(creds),
		grpc.WithMaxHeaderListSize(maxHeaderBytes),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if used.Swap(true) {
				return nil, net.ErrClosed
			}
			return quickconn.Wrap(raw), nil
		}),
	)...)
}

func (m *Mesh) handshake(conn *grpc.ClientConn, to uint64) (grpc.ClientStream, greeting, error) {
	md := m.self.metadata()
	if to != 0 {
		md.Set(keyTo, strconv.FormatUint(to, 10))
	}
	ctx := metadata.NewOutgoingContext(context.Background(), md) // the stream ends with its connection
	stream, err := framepb.NewPeerClient(conn).Stream(ctx, callOptions(&m.codec)...)
	if err != nil {
		return nil, greeting{}, err
	}
	remote, err := m.self.awaitAnswer(stream)
	return stream, remote, err
}
