package stream

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"golang.org/x/net/http2"
	"google.golang.org/protobuf/encoding/protowire"
)

const (
	// prefixBytes start a gRPC message: whether it is compressed, and its length.
	prefixBytes = 5
	// dataField is the one field of every message.
	dataField = 1
	// maxBurst is the most of a message that is handed to the socket at once.
	maxBurst = 256 << 10
	// maxBacklog is reached only by answers to a peer that asks and never reads.
	maxBacklog = 4 * maxBurst
)

var errNotReading = errors.New("the other side does not read what it asks for")

// sending is guarded by Stream.mu.
type sending struct {
	frames  bytes.Buffer // to be written
	message []byte
	unsent  []byte // the end of message
	begun   bool   // headers have been written
	failed  error

	connWindow, streamWindow, initialWindow int64
}

// Offer sends data as one message, without waiting or keeping it. If it
// returns false, Drain must succeed before the next Offer.
func (s *Stream) Offer(data []byte) (sent bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := append(s.out.message[:0], make([]byte, prefixBytes)...)
	m = protowire.AppendBytes(protowire.AppendTag(m, dataField, protowire.BytesType), data)
	binary.BigEndian.PutUint32(m[1:], uint32(len(m)-prefixBytes))
	s.out.message, s.out.unsent = s.keep.Emptied(m), m
	return s.push()
}

// Drain waits until the socket has taken all that was offered.
func (s *Stream) Drain() error { return s.drain(s.interrupted) }

func (s *Stream) drain(stop <-chan struct{}) error {
	for {
		s.mu.Lock()
		sent, err := s.push(), s.out.failed
		s.mu.Unlock()
		if sent || err != nil {
			return err
		}
		select {
		case <-s.progress:
		case <-stop:
			return errInterrupted
		}
	}
}

// push writes what the windows and the socket allow, and reports whether that was all.
func (s *Stream) push() bool {
	out := &s.out
	for out.failed == nil && s.socket.Backlog() == 0 {
		if len(out.unsent) == 0 {
			out.unsent = nil
			return true
		}
		n := min(int64(len(out.unsent)), out.connWindow, out.streamWindow, maxBurst)
		if n <= 0 {
			break
		}
		for piece := range slices.Chunk(out.unsent[:n], frameBytes) {
			_ = s.framer.WriteData(s.id, false, piece)
		}
		out.unsent, out.connWindow, out.streamWindow = out.unsent[n:], out.connWindow-n, out.streamWindow-n
		s.write()
	}
	return false
}

// write hands the queued frames to the socket, which never makes it wait.
func (s *Stream) write() {
	if s.out.failed == nil {
		_, s.out.failed = s.conn.Write(s.out.frames.Bytes())
	}
	if s.out.frames.Reset(); s.keep != nil && s.out.frames.Cap() > s.keep.Bytes() {
		s.out.frames = bytes.Buffer{}
	}
}

// reply writes the frames that queue makes, which are not messages. A broken
// connection is no error here: what has arrived on it may say why it broke.
func (s *Stream) reply(queue func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.socket.Backlog() > maxBacklog {
		return errNotReading
	}
	err := queue()
	s.write()
	return err
}

// widen applies a WINDOW_UPDATE.
func (s *Stream) widen(f *http2.WindowUpdateFrame) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch f.StreamID {
	case 0:
		s.out.connWindow += int64(f.Increment)
	case s.id:
		s.out.streamWindow += int64(f.Increment)
	}
	if max(s.out.connWindow, s.out.streamWindow) > maxWindow {
		return http2.ConnectionError(http2.ErrCodeFlowControl)
	}
	s.signal()
	return nil
}

// adopt applies and acknowledges SETTINGS. Frames stay at the size that every peer takes.
func (s *Stream) adopt(f *http2.SettingsFrame) error {
	err := f.ForeachSetting(func(setting http2.Setting) error {
		if setting.ID == http2.SettingInitialWindowSize {
			s.out.streamWindow += int64(setting.Val) - s.out.initialWindow
			s.out.initialWindow = int64(setting.Val)
			s.signal()
		}
		return setting.Valid()
	})
	return errors.Join(err, s.framer.WriteSettingsAck())
}
