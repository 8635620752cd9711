package stream

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"golang.org/x/net/http2"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/rlnode/rlnode/internal/core/codec"
)

// Overhead is the most that a message adds to its data, in this version or a later one.
const Overhead = 1 << 10

// receiving belongs to the goroutine that calls Recv.
type receiving struct {
	data    []byte // unread, of the last DATA frame
	partial []byte // a message that spans frames
	used    uint32 // of our windows
	ended   error  // for when data runs out
	dialed  bool   // this side is the client
	charge  func(bytes int) error
}

// Meter makes s keep only the buffers that keep allows, and call charge before it reads a message
// that needs a larger one. An error fails Recv. It must precede any other call.
func (s *Stream) Meter(keep *codec.Keep, charge func(bytes int) error) {
	s.keep, s.in.charge = keep, charge
}

// end notes that the other side has sent all. Only a server owes a status.
func (in *receiving) end(trailers Metadata) {
	if in.ended = io.EOF; in.dialed {
		in.ended = statusOf(trailers)
	}
}

// Recv returns the data of the next message, which lasts until the next call.
// It refuses one that is well over limit bytes without reading it. The error is
// io.EOF if the other side ended the stream in good order, and a *Status if it
// gave a reason.
func (s *Stream) Recv(limit int) ([]byte, error) {
	s.in.partial = s.keep.Emptied(s.in.partial)
	prefix, err := s.take(prefixBytes)
	if err != nil && len(s.in.partial) > 0 {
		return nil, cutShort(err)
	} else if err != nil {
		return nil, err
	}
	size := int64(binary.BigEndian.Uint32(prefix[1:]))
	switch {
	case prefix[0] != 0:
		return nil, Errorf(codes.Unimplemented, "compressed messages are not supported")
	case size > int64(limit)+Overhead:
		return nil, Errorf(codes.ResourceExhausted, "a message of %d bytes is over the limit of %d", size, limit)
	case s.in.charge != nil && size > int64(s.keep.Bytes()):
		if err := s.in.charge(int(size)); err != nil {
			return nil, err
		}
		s.in.partial = make([]byte, 0, size)
	}
	message, err := s.take(int(size))
	if err != nil {
		return nil, cutShort(err)
	}
	return dataOf(message)
}

// cutShort is for an error that came within a message.
func cutShort(err error) error {
	if errors.Is(err, io.EOF) {
		return broken("the stream ended within a message", err)
	}
	return err
}

// dataOf skips the fields that a later version may have added.
func dataOf(message []byte) (data []byte, err error) {
	for len(message) > 0 {
		field, kind, n := protowire.ConsumeField(message)
		if n < 0 {
			return nil, Errorf(codes.InvalidArgument, "malformed message: %v", protowire.ParseError(n))
		}
		if field == dataField && kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(message)
			data, _ = protowire.ConsumeBytes(message[tag:])
		}
		message = message[n:]
	}
	return data, nil
}

// take returns the next n bytes of the stream. It copies them only if they span frames.
func (s *Stream) take(n int) ([]byte, error) {
	in := &s.in
	in.partial = in.partial[:0]
	for len(in.partial)+len(in.data) < n {
		in.partial, in.data = append(in.partial, in.data...), nil
		if in.ended != nil {
			return nil, in.ended
		}
		if _, err := s.readFrame(); err != nil {
			return nil, err
		}
	}
	rest := in.data[:n-len(in.partial)]
	if in.data = in.data[len(rest):]; len(in.partial) == 0 {
		return rest, nil
	}
	in.partial = append(in.partial, rest...)
	return in.partial, nil
}

// awaitHeaders reads until the other side's first headers.
func (s *Stream) awaitHeaders() (*http2.MetaHeadersFrame, error) {
	for range maxEarlyFrames {
		if f, err := s.readFrame(); f != nil || err != nil {
			return f, err
		}
	}
	return nil, Errorf(codes.Unavailable, "no headers in the first %d frames", maxEarlyFrames)
}

// readFrame acts on one frame, and returns it if it is the first headers.
func (s *Stream) readFrame() (*http2.MetaHeadersFrame, error) {
	frame, err := s.framer.ReadFrame()
	if err != nil {
		return nil, s.readFailure(err)
	}
	switch f := frame.(type) {
	case *http2.DataFrame:
		return nil, s.receiveData(f)
	case *http2.MetaHeadersFrame:
		return s.receiveHeaders(f)
	case *http2.WindowUpdateFrame:
		return nil, s.widen(f)
	case *http2.SettingsFrame:
		if !f.IsAck() {
			return nil, s.reply(func() error { return s.adopt(f) })
		}
	case *http2.PingFrame:
		if !f.IsAck() {
			return nil, s.reply(func() error { return s.framer.WritePing(true, f.Data) })
		}
		s.pinged.Store(false)
	case *http2.RSTStreamFrame:
		if f.StreamID == s.id {
			return nil, Errorf(codes.Unavailable, "the stream was reset: %v", f.ErrCode)
		}
	case *http2.GoAwayFrame:
		// Otherwise it only forbids further streams.
		if f.ErrCode != http2.ErrCodeNo || s.in.dialed && f.LastStreamID < s.id {
			return nil, Errorf(codes.Unavailable, "the connection is closing: %v", f.ErrCode)
		}
	}
	return nil, nil
}

func (s *Stream) readFailure(err error) error {
	select {
	case <-s.interrupted:
		return errInterrupted
	default:
		return broken("the connection broke", err)
	}
}

// broken wraps a connection's error, which must not pass for a stream's orderly end.
func broken(what string, err error) error {
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return Errorf(codes.Unavailable, "%s: %w", what, err)
}

func (s *Stream) receiveData(f *http2.DataFrame) error {
	if s.header == nil {
		return fmt.Errorf("data before headers: %w", http2.ConnectionError(http2.ErrCodeProtocol))
	}
	if f.StreamID == s.id {
		if s.in.data = f.Data(); f.StreamEnded() {
			s.in.end(nil)
		}
	}
	if s.in.used += f.Length; s.in.used < ourWindow/2 {
		return nil
	}
	used := s.in.used
	s.in.used = 0
	return s.reply(func() error {
		_ = s.framer.WriteWindowUpdate(0, used)
		return s.framer.WriteWindowUpdate(s.id, used)
	})
}

func (s *Stream) receiveHeaders(f *http2.MetaHeadersFrame) (first *http2.MetaHeadersFrame, _ error) {
	switch {
	case s.id != 0 && f.StreamID != s.id:
		return nil, s.reply(func() error { return s.framer.WriteRSTStream(f.StreamID, http2.ErrCodeRefusedStream) })
	case f.Truncated:
		return nil, Errorf(codes.ResourceExhausted, "the headers are over %d bytes", maxHeaderBytes)
	}
	md := metadataOf(f)
	// A proxy that flushes headers at once passes on a refusal in them, and ends the stream later.
	if f.StreamEnded() || s.in.dialed && md[keyStatus] != nil {
		s.in.end(md)
	}
	if s.header != nil {
		return nil, nil
	}
	s.header = md
	return f, nil
}
