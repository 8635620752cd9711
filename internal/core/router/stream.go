package router

import (
	"errors"
	"slices"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/core/forward"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
)

// Socket is what carries a stream. Its functions may be called again and
// again, and must neither block nor call the router.
type Socket struct {
	// Sender is told when the stream has a frame to Take.
	Sender protocol.Sender
	// HangUp asks for the stream to be ended.
	HangUp func()
	// Leaving says that the node is leaving, so that its address may soon lead
	// to another, as behind a load balancer.
	Leaving func()
}

// Stream is the stream to one node.
type Stream struct {
	router *Router
	conn   *protocol.Conn
	socket Socket

	// The router's lock guards the rest.
	answered bool // a pong has come, and the stream has not closed
	missed   int  // pings since the node was last heard
	pong     protocol.PongBody
}

// Open takes a stream to the node id into use.
func (r *Router) Open(id roster.ID, socket Socket) (*Stream, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.streamTo(id) != nil {
		return nil, errors.New("there is a stream to this node already")
	}
	s := &Stream{router: r, conn: r.links.Open(id, nil, socket.Sender), socket: socket}
	r.streams = append(r.streams, s)
	r.ping(s)
	return s, nil
}

// Take returns everything queued as one frame, built in spare, or nil.
func (s *Stream) Take(spare []byte) []byte { return s.conn.Take(spare) }

// Receive acts on a frame. It does not keep it. An error should end the stream.
func (s *Stream) Receive(frame []byte, now clock.Instant) error {
	return s.conn.Receive(frame, handler{s}, now)
}

// Close says that the stream has ended.
func (s *Stream) Close(now clock.Instant) {
	r := s.router
	r.mu.Lock()
	defer r.mu.Unlock()
	s.answered = false
	r.streams = slices.DeleteFunc(r.streams, func(other *Stream) bool { return other == s })
	r.links.Close(s.conn)
	r.cfg.Changed()
	r.reroute(now)
	if r.view == nil || r.view.Find(s.id()) == nil {
		r.links.Forget(s.id())
	}
}

// Ask sends the node a question. It may be lost.
func (s *Stream) Ask(body []byte) { s.send(protocol.Query, body) }

func (s *Stream) id() roster.ID { return s.conn.Peer.ID }

func (s *Stream) send(kind protocol.Control, body []byte) { s.conn.Send(s.id(), kind, body) }

func (s *Stream) good() bool { return s.answered && s.missed <= cutAfter }

const fittest = 2

// fitness ranks s as the source; 0 will not do.
func (s *Stream) fitness() int {
	switch {
	case s == nil || !s.good() || !s.pong.Working:
		return 0
	case s.pong.Leaving:
		return 1
	}
	return fittest
}

// handler is a stream as a protocol.Handler.
type handler struct{ *Stream }

func (s handler) Items(_ protocol.Origin, stamp protocol.Stamp, items []byte, now clock.Instant) error {
	inbox := forward.Inbox{Forwarder: s.router.Forwarder, Now: now, Roster: stamp.Number}
	defer inbox.Flush()
	for in := codec.NewReader(items); in.Len() > 0; {
		if err := inbox.Receive(protocol.Item(in.Byte()), &in); err != nil {
			return err
		}
	}
	return nil
}

func (s handler) Control(from protocol.Origin, kind protocol.Control, body []byte, now clock.Instant) (err error) {
	if kind == protocol.Limits || kind == protocol.Settings || kind == protocol.SettingsPage {
		return s.apply(kind, body, now)
	}
	r := s.router
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case kind == protocol.Pong:
		err = s.receivePong(from.ID, body, now)
	case kind == protocol.Reply && r.cfg.Reply != nil:
		r.cfg.Reply(body)
	case s.Stream != r.source: // What a former source sent may be out of date.
	case kind == protocol.View:
		in := codec.NewReader(body)
		v := roster.ReadView(&in)
		if err = in.Err(); err == nil {
			r.setView(v, now)
		}
	case kind == protocol.Grant:
		in := codec.NewReader(body)
		who := ops.ReadCaller(&in)
		if err = in.Err(); err == nil {
			r.links.SetGrant(who)
		}
	case kind == protocol.Severed:
		err = r.severed(body, now)
	}
	return err
}

func (s *Stream) receivePong(from roster.ID, body []byte, now clock.Instant) error {
	r := s.router
	pong, err := protocol.ReadPong(body)
	if err != nil {
		return err
	}
	if from == s.id() {
		steady, sourced := s.good() && s.pong.Working == pong.Working && s.pong.Leaving == pong.Leaving, r.sourced
		s.answered, s.missed, s.pong = true, 0, pong
		if s == r.source {
			r.links.SetRoundTrip(pong.RoundTrip)
			r.follow(pong, now)
		}
		if pong.Leaving {
			s.socket.Leaving()
		}
		if steady && sourced == r.sourced {
			return nil
		}
	} else if rt := r.routeTo(from); rt != nil && rt.relay == s.conn {
		rt.relayed, rt.missed = true, 0
	}
	r.reroute(now)
	return nil
}
