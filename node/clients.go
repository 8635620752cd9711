package node

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/limiter/admin"
	framing "github.com/rlnode/rlnode/internal/stream"
	"github.com/rlnode/rlnode/transport"
)

// This file serves Go clients, within the bounds of the server that has their streams.

// ServeClient runs the stream of a Go client that has been authenticated as
// who, and holds it to what that may do. It is plumbing for package server, and
// may change in any release.
func (n *Node) ServeClient(s framing.Bounded, who ops.Caller) error {
	return transport.ServeClient(s, n.self, clientEndpoint{endpoint{node: n, caller: &who}, s})
}

type clientEndpoint struct {
	endpoint
	bounds framing.Bounded
}

func (e clientEndpoint) Open(remote transport.Hello, s transport.Sender) (transport.Link, error) {
	link, err := e.endpoint.Open(remote, clientSender{s, e.bounds})
	if err != nil {
		return nil, err
	}
	return clientStream{link.(stream), e.bounds}, nil
}

// clientSender is a protocol.Meter.
type clientSender struct {
	transport.Sender
	framing.Bounded
}

type clientStream struct {
	stream
	bounds framing.Bounded
}

func (s clientStream) Receive(frame []byte) error {
	decide := s.bounds.BeginFrame(len(frame))
	defer s.bounds.EndFrame()
	switch n := s.node; {
	case n.stopping.Err() != nil:
		return errors.New("the node has stopped")
	case !decide:
		return n.machine.Shed(s.Conn, frame, n.clock.Now())
	}
	return s.stream.Receive(frame)
}

// answerClient carries out a call on the cluster. A client asks those on its own stream, never through a relay.
func (n *Node) answerClient(from protocol.Origin, body []byte) {
	bounds, direct := from.Via.Meter().(clientSender)
	if !direct || admin.TooLong(body) {
		return
	}
	body = bytes.Clone(body)
	respond := func(reply []byte) { from.Via.Send(from.ID, protocol.Reply, reply) }
	started := n.queries.clients.start(func() {
		answer := func() { respond(admin.Serve(n.stopping, n, from.Caller, n.record, body)) }
		if err := bounds.Answer(n.stopping, admin.OpOf(body), len(body), answer); err != nil {
			respond(admin.Refuse(body, err))
		}
	})
	if !started {
		respond(admin.Refuse(body, fmt.Errorf("%w: the node is stopping, or busy with %d such calls", bucket.ErrUnavailable, maxErrands)))
	}
}
