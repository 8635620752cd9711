// Package stream speaks gRPC for one bidirectional stream that has a
// connection to itself. To the other side it is an ordinary gRPC client or
// server, so proxies pass it.
//
// grpc-go hands each message through four goroutines on its way from one
// process to the next. Here the goroutine that has a message writes it, and the
// one that reads a message acts on it; docs/performance.md has what that gains.
// HTTP/2's frames and headers are left to golang.org/x/net.
package stream

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc/codes"

	"github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/stream/socket"
)

const (
	// What HTTP/2 allows until SETTINGS say otherwise.
	firstWindow     = 1<<16 - 1
	frameBytes      = 1 << 14
	headerTableSize = 4096
	maxWindow       = 1<<31 - 1

	// ourWindow never holds a sender back. Nothing is read ahead of Recv, so TCP does that.
	ourWindow      = 1 << 30
	maxHeaderBytes = 64 << 10
	readBytes      = 32 << 10
	// maxEarlyFrames bounds the answers that a caller can pile up before it shows a credential.
	maxEarlyFrames = 64
)

var errInterrupted = Errorf(codes.Unavailable, "the stream was interrupted")

// Stream is either end of a stream. One goroutine may receive while another sends.
type Stream struct {
	conn   net.Conn // TLS, or else socket
	socket *socket.Conn
	framer *http2.Framer
	header Metadata
	keep   *codec.Keep

	progress    chan struct{} // a window opened, or the socket's backlog emptied
	interrupted chan struct{}
	interrupt   sync.Once
	pinged      atomic.Bool // and not yet answered

	in receiving

	mu  sync.Mutex
	id  uint32 // zero until the request has come
	out sending
}

// newStream reads from conn, through r.
func newStream(conn net.Conn, r io.Reader, socket *socket.Conn) *Stream {
	s := &Stream{conn: conn, socket: socket, progress: make(chan struct{}, 1), interrupted: make(chan struct{})}
	s.out = sending{connWindow: firstWindow, streamWindow: firstWindow, initialWindow: firstWindow}
	s.framer = http2.NewFramer(&s.out.frames, bufio.NewReaderSize(r, readBytes))
	s.framer.SetReuseFrames()
	s.framer.SetMaxReadFrameSize(frameBytes)
	s.framer.MaxHeaderListSize = maxHeaderBytes
	s.framer.ReadMetaHeaders = hpack.NewDecoder(headerTableSize, nil)
	socket.Unblock(s.signal)
	return s
}

func (s *Stream) signal() {
	select {
	case s.progress <- struct{}{}:
	default:
	}
}

// Header returns the metadata that the other side began with.
func (s *Stream) Header() Metadata { return s.header }

// Interrupt makes Drain fail in place of waiting, and Recv once it has used up
// what it has read, now and from now on. It leaves the connection open.
func (s *Stream) Interrupt() {
	s.interrupt.Do(func() {
		close(s.interrupted)
		_ = s.socket.SetReadDeadline(time.Unix(1, 0)) // fails only if closed, which ends a read too
	})
}

// writeSettings queues what follows the preface on both sides.
func (s *Stream) writeSettings(first http2.Setting) {
	// Here and elsewhere the framer writes valid frames to memory, which cannot fail.
	_ = s.framer.WriteSettings(first,
		http2.Setting{ID: http2.SettingEnablePush},
		http2.Setting{ID: http2.SettingInitialWindowSize, Val: ourWindow},
		http2.Setting{ID: http2.SettingMaxHeaderListSize, Val: maxHeaderBytes})
	_ = s.framer.WriteWindowUpdate(0, ourWindow-firstWindow)
}

// writeHeaders queues one block of headers. Its encoder keeps no table, so blocks stand alone.
func (s *Stream) writeHeaders(fields []hpack.HeaderField, endStream bool) {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	encoder.SetMaxDynamicTableSize(0)
	for _, f := range fields {
		_ = encoder.WriteField(f)
	}
	piece := block.Next(frameBytes)
	_ = s.framer.WriteHeaders(http2.HeadersFrameParam{StreamID: s.id, BlockFragment: piece, EndStream: endStream, EndHeaders: block.Len() == 0})
	for block.Len() > 0 {
		piece = block.Next(frameBytes)
		_ = s.framer.WriteContinuation(s.id, block.Len() == 0, piece)
	}
	s.out.begun = true
}
