package http1

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"runtime/debug"
	"sync/atomic"
	"time"
)

const (
	bufferBytes = 4 << 10
	// slack is how stale the idle and write deadlines, and the Date header, may be.
	slack = time.Second
	// lingerTimeout is how long a client that is still sending gets to read its answer.
	lingerTimeout = 500 * time.Millisecond
)

var errHeaderTooLarge = errors.New("the headers are too large")

type halfCloser interface {
	net.Conn
	CloseWrite() error
}

// conn is one connection. Only its own goroutine uses it, unless a field says otherwise.
type conn struct {
	*Server
	raw    halfCloser
	stream net.Conn // TLS, or else raw
	secure *tls.ConnectionState
	remote string
	in     *bufio.Reader
	last   repeat
	out    response

	busy atomic.Bool // a request has begun; Shutdown reads it

	// What the next read of stream is subject to.
	due, readBy time.Time // the deadline that is wanted, and the one that is set
	headerRoom  int       // negative outside the headers
}

func newConn(s *Server, raw halfCloser) *conn {
	c := &conn{Server: s, raw: raw, stream: raw, remote: raw.RemoteAddr().String(), headerRoom: -1}
	c.in = bufio.NewReaderSize(c, bufferBytes)
	c.out = response{conn: c, header: http.Header{}}
	return c
}

// Read fills c.in. Most requests arrive whole, so their deadline is never set.
func (c *conn) Read(b []byte) (int, error) {
	if !c.due.Equal(c.readBy) {
		if err := c.raw.SetReadDeadline(c.due); err != nil {
			return 0, err
		}
		c.readBy = c.due
	}
	if c.headerRoom < 0 {
		return c.stream.Read(b)
	}
	if c.headerRoom == 0 {
		return 0, errHeaderTooLarge
	}
	n, err := c.stream.Read(b[:min(len(b), c.headerRoom)])
	c.headerRoom -= n
	return n, err
}

func (c *conn) serve() {
	defer c.raw.Close()
	defer context.AfterFunc(c.stopped, func() { c.raw.Close() })()
	defer context.AfterFunc(c.stopping, func() {
		if !c.busy.Load() {
			c.raw.Close()
		}
	})()
	defer func() {
		if v := recover(); v != nil && v != http.ErrAbortHandler { //nolint:errorlint // it is panicked with as it is
			c.cfg.Logger.Error("an HTTP handler panicked", "panic", v, "stack", string(debug.Stack()))
		}
	}()
	if c.due = time.Now().Add(c.cfg.ReadTimeout); c.cfg.TLS != nil && !c.handshake() {
		return
	}
	for c.awaitRequest() {
		c.due = time.Now().Add(c.cfg.ReadTimeout)
		if !c.exchange() {
			c.linger()
			return
		}
		c.busy.Store(false)
		c.due = c.out.stamped.Add(c.cfg.IdleTimeout + slack)
	}
}

func (c *conn) handshake() bool {
	secured := tls.Server(c.raw, c.cfg.TLS)
	err := errors.Join(c.raw.SetDeadline(c.due), secured.HandshakeContext(c.stopped))
	if plain, ok := errors.AsType[tls.RecordHeaderError](err); ok && plain.Conn != nil {
		c.refuse(http.StatusBadRequest, "this port speaks only TLS: use https")
		c.linger()
	}
	if err != nil {
		c.cfg.Logger.Debug("TLS handshake failed", "remote", c.remote, "error", err) // port scans are no news
		return false
	}
	c.stream, c.secure = secured, new(secured.ConnectionState())
	return true
}

// awaitRequest waits for a request's first byte, past the line ends that some
// clients send after a body.
func (c *conn) awaitRequest() bool {
	for skipped := 0; c.stopping.Err() == nil; skipped++ {
		first, err := c.in.Peek(1)
		if err != nil {
			return false
		}
		if first[0] != '\r' && first[0] != '\n' || skipped == 4 {
			// In this order, a request is either left alone by Shutdown or never begun.
			c.busy.Store(true)
			return c.stopping.Err() == nil
		}
		_, _ = c.in.Discard(1) // it is buffered
	}
	return false
}

// linger reads on for a moment, because closing with input unread would reset
// the connection and might lose the answer.
func (c *conn) linger() {
	c.busy.Store(false)
	if secured, ok := c.stream.(*tls.Conn); ok {
		_ = secured.CloseWrite() // the next call fails too
	}
	if c.raw.CloseWrite() == nil && c.raw.SetReadDeadline(time.Now().Add(lingerTimeout)) == nil {
		_, _ = io.Copy(io.Discard, c.raw)
	}
}

// UntilHangUp returns a context that ends if the client of w, which must come
// from a Server, closes its connection. The request's body must have been read,
// and the handler must call stop before it returns. The watch ends early if the
// client pipelines 4 KiB more.
func UntilHangUp(w http.ResponseWriter) (ctx context.Context, stop func()) {
	c := w.(*response).conn
	ctx, cancel := context.WithCancel(c.stopped)
	if c.out.body.unread() || c.raw.SetReadDeadline(time.Time{}) != nil {
		return ctx, cancel
	}
	c.due, c.readBy = time.Time{}, time.Time{}
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		// A hang-up may come behind a stray line end or further requests, which stay buffered.
		if _, err := c.in.Peek(bufferBytes); err != nil {
			cancel()
		}
	}()
	return ctx, func() {
		past := time.Unix(1, 0)
		_ = c.raw.SetReadDeadline(past) // fails only if closed, which ends the read too
		<-watched
		c.readBy = past
		cancel()
	}
}
