package server

import (
	"context"
	"time"

	"github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/stream"
	"github.com/rlnode/rlnode/server/internal/account"
)

// This file charges Go clients' streams to the account. The price of a stream covers
// its small buffers. A stream cannot refuse a frame unread, so larger ones are owed.

const (
	// A frame of this size, about fifty checks, needs a turn.
	heavyFrame = 2 << 10
	// frameBytesPerCore is a few milliseconds of work.
	frameBytesPerCore = 64 << 10
	// frameWait is well within the time after which a client takes a silent node for lost.
	frameWait = 200 * time.Millisecond
)

// chargedStream is a stream.Bounded.
type chargedStream struct {
	stream.Frames
	load *load
	// lags says that the gRPC server has the stream, whose Drain returns with the frame still in memory.
	lags bool

	received, queued, sent account.Hold

	// Each belongs to one direction.
	reading bool // received is not empty
	turn    int
	offered int
}

func (l *load) chargeStream(frames stream.Frames, conn *account.Conn) *chargedStream {
	s := &chargedStream{Frames: frames, load: l}
	s.received.Conn, s.queued.Conn, s.sent.Conn = conn, conn, conn
	if own, ok := frames.(*stream.Stream); ok {
		own.Meter(s.chargeReceived)
	} else {
		s.lags = true
	}
	return s
}

func (s *chargedStream) release() {
	s.received.Release()
	s.queued.Release()
	s.sent.Release()
}

func (s *chargedStream) chargeReceived(bytes int) error {
	s.reading = true
	return s.received.Owe(bytes)
}

func (s *chargedStream) Recv(limit int) ([]byte, error) {
	if s.reading {
		s.reading = false
		s.received.Release()
	}
	frame, err := s.Frames.Recv(limit)
	if s.lags && len(frame) > int(codec.ClientKeep) {
		err = s.chargeReceived(len(frame))
	}
	return frame, err
}

func (s *chargedStream) Queued(bytes int) bool { return s.queued.Owe(bytes) == nil }

func (s *chargedStream) Offer(frame []byte) bool {
	if s.Frames.Offer(frame) {
		return true
	}
	lagging := s.offered
	s.offered = len(frame)
	_ = s.sent.Owe(lagging + s.offered) // If that closes the connection, Drain fails.
	return false
}

func (s *chargedStream) Drain() error {
	err := s.Frames.Drain()
	if !s.lags {
		s.offered = 0
	}
	s.sent.Force(account.Bodies, s.offered)
	return err
}

func (s *chargedStream) BeginFrame(bytes int) bool {
	if bytes < heavyFrame {
		return true
	}
	if s.load.frames.Run(context.Background(), bytes, frameWait) {
		s.turn = bytes
	}
	return s.turn != 0
}

func (s *chargedStream) EndFrame() {
	if s.turn != 0 {
		s.load.frames.Leave(s.turn)
		s.turn = 0
	}
}

func (s *chargedStream) Answer(ctx context.Context, op ops.Op, bytes int, answer func()) error {
	p := footprint{head: &account.Hold{Conn: s.sent.Conn}, body: &account.Hold{Conn: s.sent.Conn}}
	defer p.body.Release()
	if err := p.body.Set(account.ClassOf(bytes), bytes); err != nil {
		return err
	}
	if turn := s.load.turnFor(op, 1, 0); turn.at != nil {
		if err := p.takeTurn(ctx, turn); err != nil {
			return err
		}
		defer p.endTurn()
	}
	answer()
	return nil
}
