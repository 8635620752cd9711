package http1

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
)

// maxSkipped is how much of a body that the handler ignored is read to keep the connection.
const maxSkipped = 256 << 10

// exchange answers one request, and reports whether the connection may take another.
func (c *conn) exchange() bool {
	r := c.last.match(c.in)
	if r == nil {
		if r = c.readHead(); r == nil {
			return false
		}
	}
	w := &c.out
	w.reset(r)
	r.RemoteAddr, r.TLS, r.Body = c.remote, c.secure, &w.body
	c.cfg.Handler.ServeHTTP(w, r)
	return w.finish()
}

// readHead parses the next request, or refuses it and returns nil.
func (c *conn) readHead() *http.Request {
	arrived, _ := c.in.Peek(c.in.Buffered()) // valid until c.in is next filled
	room := max(c.cfg.MaxHeaderBytes-len(arrived), 0)
	c.headerRoom = room
	r, err := http.ReadRequest(c.in)
	exhausted, refilled := c.headerRoom == 0, c.headerRoom != room
	c.headerRoom = -1
	switch {
	case err != nil && exhausted:
		return c.refuse(http.StatusRequestHeaderFieldsTooLarge, errHeaderTooLarge.Error())
	case err != nil && !time.Now().Before(c.due): // the parser reports a line that was cut short as malformed
		return c.refuse(http.StatusRequestTimeout, "the headers did not arrive in time")
	case err != nil:
		return c.refuse(http.StatusBadRequest, "the request is not well-formed HTTP/1.1")
	}
	if status, problem := vet(r); status != 0 {
		return c.refuse(status, problem)
	}
	var head []byte
	if !refilled {
		head = arrived[:len(arrived)-c.in.Buffered()]
	}
	if !r.Close && (r.ProtoMinor == 0 || r.ContentLength < 0) {
		r.Close = refilled || framedTwoWays(r, head)
	}
	c.last.note(r, head)
	return r
}

// vet makes the checks that http.ReadRequest leaves to a server. A proxy might
// frame such a request differently.
func vet(r *http.Request) (status int, problem string) {
	switch expect := r.Header["Expect"]; {
	case r.ProtoMajor != 1:
		return http.StatusHTTPVersionNotSupported, "this port speaks HTTP/1.1; gRPC has its own"
	case r.Host == "" && r.ProtoMinor > 0 || !httpguts.ValidHostHeader(r.Host):
		return http.StatusBadRequest, "the Host header is missing or malformed"
	case expect != nil && !strings.EqualFold(expect[0], "100-continue"):
		return http.StatusExpectationFailed, "only 100-continue can be expected"
	}
	for name := range r.Header { // the parser has checked the values
		if !httpguts.ValidHeaderFieldName(name) {
			return http.StatusBadRequest, "a header's name is malformed"
		}
	}
	return 0, ""
}

// framedTwoWays reports whether a chunked request has a length too, or one of
// HTTP/1.0 a transfer coding. A proxy may have gone by the header that the
// parser ignored, so what follows cannot be trusted (RFC 9112, section 6.1).
// The parser deletes that header, and only the head as it arrived shows it.
func framedTwoWays(r *http.Request, head []byte) bool {
	ignored := []byte("Content-Length:")
	if r.ProtoMinor == 0 {
		ignored = []byte("Transfer-Encoding:")
	}
	for line := range bytes.Lines(head) {
		if len(line) > len(ignored) && bytes.EqualFold(line[:len(ignored)], ignored) {
			return true
		}
	}
	return false
}

// refuse answers a request that the handler will not see. It returns nil.
func (c *conn) refuse(status int, problem string) *http.Request {
	c.out.reset(&http.Request{ProtoMajor: 1, ProtoMinor: 1, Close: true, Body: http.NoBody})
	http.Error(&c.out, problem, status)
	c.out.finish()
	return nil
}

// body is a request's body. It tells a client that is waiting to be asked to send it.
type body struct {
	conn    *conn
	from    io.Reader
	awaited bool // 100 Continue has yet to be sent
	ended   error
}

func (b *body) unread() bool { return b.ended == nil }

func (b *body) Read(p []byte) (n int, err error) {
	if b.awaited && !b.conn.out.begun { // later it would land inside the answer
		b.awaited = false
		b.conn.out.send([]byte("HTTP/1.1 100 Continue\r\n\r\n"))
	}
	if b.unread() {
		n, b.ended = b.from.Read(p)
	}
	return n, b.ended
}

// Close leaves the rest to skip, which is bounded.
func (*body) Close() error { return nil }

// skip reports whether the connection is at the start of the next request.
func (b *body) skip() bool {
	if b.unread() && !b.awaited && b.conn.out.request.ContentLength <= maxSkipped {
		_, _ = io.CopyN(io.Discard, b, maxSkipped) // the outcome is in ended
	}
	return b.ended == io.EOF //nolint:errorlint // a Reader does not wrap it
}
