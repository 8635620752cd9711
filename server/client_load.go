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

	// A stream keeps buffers of up to smallBuffer for reuse. A busy one would spend a fifth of its
	// time on making larger ones, so a few streams may keep those, for the price of all six.
	smallBuffer, largeBuffer = 16 << 10, 512 << 10
	largeBuffersBytes        = 6 * largeBuffer
	// It stops keeping them after so many small frames in a row, which pings are. After twice as many they are gone.
	calmFrames = 32
)

// chargedStream is a stream.Bounded.
type chargedStream struct {
	stream.Frames
	load *load
	// lags says that the gRPC server has the stream, whose Drain returns with the frame still in memory.
	lags bool

	keep                         codec.Keep
	received, queued, sent, kept account.Hold

	// Each belongs to one direction.
	reading bool // received is not empty
	calm    int  // the small frames that are left until kept is released
	turn    int
	refused time.Time // when a frame last waited for its turn in vain
	offered int
}

func (l *load) chargeStream(frames stream.Frames, conn *account.Conn) *chargedStream {
	s := &chargedStream{Frames: frames, load: l}
	s.received.Conn, s.queued.Conn, s.sent.Conn, s.kept.Conn = conn, conn, conn, conn
	s.keep.Set(smallBuffer)
	if own, ok := frames.(*stream.Stream); ok {
		own.Meter(&s.keep, s.chargeReceived)
	} else {
		s.lags = true
	}
	return s
}

func (s *chargedStream) release() {
	s.received.Release()
	s.queued.Release()
	s.sent.Release()
	s.kept.Release()
}

func (s *chargedStream) Keep() *codec.Keep { return &s.keep }

// fitBuffers is told the size of each frame that arrives.
func (s *chargedStream) fitBuffers(frame int) {
	switch {
	case frame > smallBuffer/2 && (s.calm > 0 || s.kept.Set(account.Spare, largeBuffersBytes) == nil):
		s.calm = 2 * calmFrames
		s.keep.Set(largeBuffer)
	case s.calm == 0:
	default:
		if s.calm--; s.calm == calmFrames {
			s.keep.Set(smallBuffer)
		} else if s.calm == 0 {
			s.kept.Release()
		}
	}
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
	if s.lags && len(frame) > s.keep.Bytes() {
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
	if s.fitBuffers(bytes); bytes < heavyFrame {
		return true
	}
	// The frames behind one that waited in vain have waited too, unread.
	wait := frameWait
	if time.Since(s.refused) < frameWait {
		wait = 0
	}
	if s.load.frames.Run(context.Background(), bytes, wait) {
		s.turn = bytes
	} else if wait != 0 {
		s.refused = time.Now()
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
