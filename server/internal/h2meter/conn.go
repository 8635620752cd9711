// Package h2meter charges a gRPC connection's traffic to an account, by
// watching the HTTP/2 frames that pass between the socket and grpc-go.
//
// grpc-go buffers whatever a client sends before any handler can object, and
// keeps answers for a client that does not read, with no bound on the total.
// Here a request is charged before grpc-go sees it, and a call stays charged
// until its last frame has been written.
package h2meter

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net"
	"runtime"
	"sync"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc/peer"

	"github.com/rlnode/rlnode/server/internal/account"
)

const (
	headBytes = 9 // of a frame
	readBytes = 4 << 10
	// blockBytes is what a block of headers may occupy while it is incomplete.
	blockBytes = 256 << 10
	// noStream is even, so no client has it. grpc-go drops data for it, and still keeps the connection's window.
	noStream = 2
	// callsPerYield is well under the number of the gRPC server's workers.
	callsPerYield = 32
)

type frame struct {
	length int
	kind   http2.FrameType
	flags  http2.Flags
	stream uint32
}

func parseFrame(b []byte) frame {
	return frame{
		length: int(binary.BigEndian.Uint32(b) >> 8), kind: http2.FrameType(b[3]), flags: http2.Flags(b[4]),
		stream: binary.BigEndian.Uint32(b[5:]) & (1<<31 - 1),
	}
}

// Conn goes between a connection, above TLS, and a gRPC server that has a read
// buffer of zero. That server then never reads ahead of the frame that it acts on.
type Conn struct {
	net.Conn
	Charged      *account.Conn
	writeTimeout time.Duration

	// These belong to the goroutine that reads.
	in      *bufio.Reader
	unread  int   // of the frame that is being read
	opening frame // the last HEADERS
	ending  *Call // whose request ends with this frame
	block   account.Hold
	begun   int // calls

	// wire is held to write, and is taken before mu.
	wire      sync.Mutex
	head      []byte // of the next frame, as far as it has been written
	unwritten int    // of the frame before
	inBlock   bool   // of headers

	mu      sync.Mutex
	calls   map[uint32]*Call
	writing bool
	reset   []*Call // by the client while writing, so grpc-go still has their answers
	sweep   *time.Timer
	closed  bool
	windows windows
}

// New returns conn metered, given a reader of all its bytes from the preface on.
// window is the server's static one for streams. The connection is closed if an answer stays unread for writeTimeout or so.
func New(conn net.Conn, from io.Reader, charged *account.Conn, window uint32, writeTimeout time.Duration) *Conn {
	c := &Conn{Conn: conn, Charged: charged, writeTimeout: writeTimeout, calls: map[uint32]*Call{}, windows: windows{wide: window}}
	c.in, c.unread, c.block.Conn = bufio.NewReaderSize(from, readBytes), len(http2.ClientPreface), charged
	return c
}

// localAddr carries a Conn into the contexts of its calls, which grpc-go has no other way to do.
type localAddr struct {
	net.Addr
	conn *Conn
}

// LocalAddr implements net.Conn.
func (c *Conn) LocalAddr() net.Addr { return localAddr{c.Conn.LocalAddr(), c} }

// From returns the connection of the call that has ctx.
func From(ctx context.Context) *Conn {
	p, _ := peer.FromContext(ctx)
	return p.LocalAddr.(localAddr).conn
}

func (c *Conn) Read(b []byte) (int, error) {
	if c.unread == 0 {
		if err := c.beginFrame(); err != nil {
			return 0, err
		}
	}
	n, err := c.in.Read(b[:min(len(b), c.unread)])
	if c.unread -= n; c.unread == 0 && c.ending != nil {
		c.mu.Lock()
		c.ending.arrive(nil)
		c.mu.Unlock()
		c.ending = nil
	}
	return n, err
}

func (c *Conn) beginFrame() error {
	head, err := c.in.Peek(headBytes)
	if err != nil {
		return err
	}
	f := parseFrame(head)
	c.unread = headBytes + f.length
	switch f.kind {
	case http2.FrameHeaders:
		c.letHandlersRun()
		if c.opening = f; !f.flags.Has(http2.FlagHeadersEndHeaders) {
			return c.beginBlock()
		}
	case http2.FrameContinuation:
		if f.flags.Has(http2.FlagContinuationEndHeaders) {
			c.block.Release()
		}
	case http2.FrameData:
		if head, err = c.in.Peek(headBytes + min(f.length, prefixBytes)); err != nil {
			return err
		}
		if !c.admitData(f, head[headBytes:]) {
			binary.BigEndian.PutUint32(head[5:], noStream) // head is the reader's own buffer.
		}
	case http2.FrameRSTStream:
		c.noteReset(f.stream)
	default:
	}
	return nil
}

// letHandlersRun keeps the reader from getting far ahead of the handlers. Those that
// find no idle worker each need a goroutine and its stack, which makes a check a third dearer.
// Large requests queue at a gate instead. To reach it in time they need a reader that keeps up.
//
// It also yields among calls that are refused as they open. They never block the reader, and
// dozens of readers that each used a whole time slice would keep a probe waiting for a second.
func (c *Conn) letHandlersRun() {
	if c.begun++; c.begun%callsPerYield != 0 {
		return
	}
	c.mu.Lock()
	ahead := len(c.calls) > 2*callsPerYield && !c.windows.narrow && c.Charged.Bodies() == 0
	lastIsOver := c.calls[c.opening.stream] == nil
	c.mu.Unlock()
	if ahead || lastIsOver {
		runtime.Gosched()
	}
}

func (c *Conn) beginBlock() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	return c.block.Set(account.Calls, blockBytes)
}

func (c *Conn) admitData(f frame, start []byte) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	call := c.calls[f.stream]
	if call == nil { // grpc-go has no such stream either.
		return true
	}
	admitted := call.admit(f, start)
	if admitted && f.flags.Has(http2.FlagDataEndStream) {
		c.ending = call
	} else if admitted {
		c.expectMore(call)
	}
	return admitted
}

func (c *Conn) noteReset(stream uint32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if call := c.calls[stream]; call != nil && c.writing && call.state == answered {
		call.state = abandoned
		c.reset = append(c.reset, call)
	} else if call != nil && call.state != abandoned {
		call.leaveWire()
	}
}

func (c *Conn) Write(b []byte) (int, error) {
	c.mu.Lock()
	c.writing = true
	c.mu.Unlock()
	c.wire.Lock()
	defer c.wire.Unlock()
	n, err := c.Conn.Write(b)
	if c.noteWritten(b[:n]) {
		c.sendWindows()
	}
	return n, err
}

// noteWritten follows grpc-go's frames, and reports whether any of c's own are unsent.
func (c *Conn) noteWritten(b []byte) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, call := range c.reset {
		call.leaveWire()
	}
	c.writing, c.reset = false, nil
	for len(b) > 0 {
		skipped := min(c.unwritten, len(b))
		taken := min(headBytes-len(c.head), len(b)-skipped)
		c.head, c.unwritten, b = append(c.head, b[skipped:skipped+taken]...), c.unwritten-skipped, b[skipped+taken:]
		if len(c.head) == headBytes {
			c.wrote(parseFrame(c.head))
		}
	}
	return c.windows.unsent.Len() > 0
}

func (c *Conn) wrote(f frame) {
	c.head, c.unwritten = c.head[:0], f.length
	c.inBlock = (f.kind == http2.FrameHeaders || f.kind == http2.FrameContinuation) && !f.flags.Has(http2.FlagHeadersEndHeaders)
	if f.kind == http2.FrameRSTStream || f.kind == http2.FrameHeaders && f.flags.Has(http2.FlagHeadersEndStream) {
		if call := c.calls[f.stream]; call != nil {
			call.leaveWire()
		}
	}
}

// watchAnswers makes sure that a sweep is due. The caller holds c.mu.
func (c *Conn) watchAnswers() {
	if c.sweep == nil && !c.closed {
		c.sweep = time.AfterFunc(c.writeTimeout, c.sweepAnswers)
	}
}

// sweepAnswers closes the connection if an answer was unread at the last sweep too.
func (c *Conn) sweepAnswers() {
	c.mu.Lock()
	c.sweep = nil
	stuck := false
	for _, call := range c.calls {
		if call.state >= answered {
			stuck, call.swept = stuck || call.swept, true
			c.watchAnswers()
		}
	}
	c.mu.Unlock()
	if stuck {
		c.Charged.Close() // Beneath TLS, which would wait to say goodbye. grpc-go then closes c.
	}
}

// Close releases every call whose handler is not running.
func (c *Conn) Close() error {
	c.mu.Lock()
	c.closed = true
	for _, call := range c.calls {
		call.leaveWire()
	}
	if c.sweep != nil {
		c.sweep.Stop()
	}
	c.block.Release()
	c.mu.Unlock()
	return c.Conn.Close()
}
