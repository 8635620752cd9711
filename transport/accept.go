package transport

import (
	"net"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	grpcpeer "google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/rlnode/rlnode/transport/internal/framepb"
)

const (
	maxHeaderBytes = 16 << 10
	// idleTimeout closes connections that open no stream.
	idleTimeout = 10 * time.Second
)

var (
	errClosing  = status.Error(codes.Unavailable, "the node is closing")
	errNotAsked = status.Error(codes.NotFound, "the process that was dialled is not at this address")
)

func (m *Mesh) newServer() *grpc.Server {
	creds := insecure.NewCredentials()
	if m.cfg.Trust != nil {
		creds = credentials.NewTLS(m.cfg.Trust.ServerTLS())
	}
	s := grpc.NewServer(
		grpc.Creds(connCredentials{creds}),
		grpc.ForceServerCodecV2(&m.codec),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connWindow),
		grpc.MaxRecvMsgSize(MaxFrame+maxFrameHeader),
		grpc.MaxHeaderListSize(maxHeaderBytes),
		grpc.MaxConcurrentStreams(1),
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: idleTimeout}),
		grpc.WaitForHandlers(true),
	)
	framepb.RegisterPeerServer(s, peerService{mesh: m})
	return s
}

// connCredentials shows a handler its connection, which gRPC otherwise gives it no way to close.
type connCredentials struct {
	credentials.TransportCredentials
}

type connInfo struct {
	credentials.AuthInfo
	conn net.Conn
}

func (c connCredentials) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := c.TransportCredentials.ServerHandshake(raw)
	return conn, connInfo{info, raw}, err
}

type peerService struct {
	framepb.UnimplementedPeerServer
	mesh *Mesh
}

func (p peerService) Stream(stream framepb.Peer_StreamServer) error {
	m := p.mesh
	s, link, err := m.accept(stream)
	if err != nil {
		stream.SetTrailer(m.self.metadata())
		return err
	}
	if stream.SendHeader(m.self.metadata()) != nil {
		s.abort()
	}
	m.run(s, stream, link)
	return nil
}

func (m *Mesh) accept(stream grpc.ServerStream) (*session, Link, error) {
	md, _ := metadata.FromIncomingContext(stream.Context())
	remote, err := readGreeting(md)
	if err != nil {
		return nil, nil, err
	}
	if remote.Cluster != m.self.Cluster {
		return nil, nil, status.Errorf(codes.PermissionDenied, "%q is in cluster %q and %q is in cluster %q",
			m.self.Name, m.self.Cluster, remote.Name, remote.Cluster)
	}
	if err := m.self.checkVersion(remote); err != nil {
		return nil, nil, err
	}
	if text(md, keyTo) != strconv.FormatUint(m.self.ID, 10) {
		return nil, nil, errNotAsked
	}
	m.doubtOthersAt(remote.Hello)
	from, _ := grpcpeer.FromContext(stream.Context())
	info := from.AuthInfo.(connInfo)
	secured, _ := info.AuthInfo.(credentials.TLSInfo)
	s := &session{remote: remote.Hello, conn: info.conn, tls: secured.State}
	link, err := m.open(stream.Context(), s)
	return s, link, err
}

// doubtOthersAt checks on the wanted peers whose address a caller claims. The
// claim alone is no evidence: it may be the last word of the process that had
// the address before them, read late.
func (m *Mesh) doubtOthersAt(caller Hello) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for id, p := range m.peers {
		if id != caller.ID && p.watch != nil && p.watch.addr == caller.Addr {
			p.watch.doubted.Store(true)
			p.watch.kick()
		}
	}
}
