package server

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/server/internal/account"
)

// This file charges HTTP requests to the account.

const (
	// headGrowth is how much larger a head of many short fields is once parsed.
	headGrowth = 16
	// fieldBytes is what a parsed header occupies beside its text. A connection's price covers freeFields.
	fieldBytes, freeFields = 100, 32
)

type httpListener struct{ *account.Listener }

func (l httpListener) Accept() (net.Conn, error) {
	charged, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &httpConn{Conn: charged.(*account.Conn)}
	c.head, c.body = &account.Hold{Conn: c.Conn}, &account.Hold{Conn: c.Conn}
	return c, nil
}

// httpConn serves one request at a time, so it has that request's footprint.
type httpConn struct {
	*account.Conn
	footprint
	longHead bool
}

// ChargeHead implements httpserve.Metered.
func (c *httpConn) ChargeHead(bytes int) error {
	if c.longHead = bytes > account.SmallBytes; c.longHead {
		return c.head.Set(account.Calls, (bytes-account.SmallBytes)*headGrowth)
	} else if bytes == 0 {
		c.head.Release()
	}
	return nil
}

// weighHead replaces the worst case with what r's head really takes.
func (c *httpConn) weighHead(r *http.Request) {
	if !c.longHead && len(r.Header) <= freeFields {
		return
	}
	bytes := 2 * len(r.RequestURI)
	for name, values := range r.Header {
		for _, v := range values {
			bytes += fieldBytes + len(name) + len(v)
		}
	}
	c.head.Force(account.Calls, bytes)
}

// serveCharged reads and answers a request that has been authorised.
func (f *httpFace) serveCharged(w http.ResponseWriter, r *http.Request, rt *route, who *ops.Caller, c *httpConn) error {
	defer c.body.Release()
	// The body is read before the call takes its place, so a slow client holds none.
	var body []byte
	err := c.Recognise()
	if c.weighHead(r); err == nil && rt.method == http.MethodPost {
		if err = f.load.Screen(c.Conn, int(r.ContentLength)); err == nil {
			buf := f.buffers.Get().(*[]byte)
			defer f.buffers.Put(buf)
			body, err = readBody(r, *buf, c.body.Set)
		}
	}
	if errors.Is(err, bucket.ErrUnavailable) && r.Header.Get("Expect") == "" {
		c.body.Release()
		f.load.skipBody(c.Life, r)
		f.pace(c.Life, &c.footprint)
		return err
	} else if err != nil {
		w.Header().Set("Connection", "close")
		return err
	}
	items, err := jsonItems(body)
	if err != nil {
		return err
	}
	turn := f.load.turnFor(rt.op, items, len(body))
	if turn.at == nil {
		return f.handle(w, r, rt, body, who)
	}
	if rt.op == ops.GubernatorCheck || rt.op == ops.Envoy {
		turn.weight *= protoJSONWeight
	}
	// The answer is sent after the turn, so that a slow reader holds none.
	answer := &heldAnswer{ResponseWriter: w, status: http.StatusOK}
	defer c.endTurn()
	if err = c.takeTurn(c.Life, turn); err != nil {
		f.pace(c.Life, &c.footprint)
		return err
	}
	if err = f.handle(answer, r, rt, body, who); err != nil {
		return err
	}
	_ = c.body.Owe(cap(body) + cap(answer.body)) // If that closes the connection, the write fails.
	c.endTurn()
	w.Header().Set("Content-Length", strconv.Itoa(len(answer.body))) // In chunks it would take one more write.
	w.WriteHeader(answer.status)
	_, _ = w.Write(answer.body) // fails only if the client has gone
	return nil
}

// skipBody reads a refused request, which costs less than a new connection, whose reset might
// also lose the reason. Large ones take turns, or a probe would wait for a round of thousands.
func (t *turns) skipBody(ctx context.Context, r *http.Request) {
	if (r.ContentLength < 0 || r.ContentLength >= heavySkip) && t.skips.Run(ctx, 1, skipWait) {
		defer t.skips.Leave(1)
	}
	_, _ = io.CopyN(io.Discard, r.Body, maxBodyBytes)
}

func (f *httpFace) handle(w http.ResponseWriter, r *http.Request, rt *route, body []byte, who *ops.Caller) error {
	if err := f.load.calls.Acquire(1); err != nil {
		return err
	}
	defer f.load.calls.Release(1)
	return rt.handle(w, r, body, *who)
}

// heldAnswer keeps an answer in memory.
type heldAnswer struct {
	http.ResponseWriter
	status int
	body   []byte
}

func (a *heldAnswer) WriteHeader(status int) { a.status = status }

func (a *heldAnswer) Write(b []byte) (int, error) {
	a.body = append(a.body, b...)
	return len(b), nil
}

// readBody appends the body to buf, and calls charge for any larger buffer first.
func readBody(r *http.Request, buf []byte, charge func(account.Class, int) error) ([]byte, error) {
	if r.ContentLength > maxBodyBytes {
		return buf, errBodyTooLarge
	}
	for {
		if declared := int(r.ContentLength); len(buf) == cap(buf) || declared >= cap(buf) {
			size := declared + 1
			if declared < 0 {
				size = min(2*cap(buf), maxBodyBytes+1)
			}
			if err := charge(account.Bodies, size); err != nil {
				return buf, err
			}
			buf = append(make([]byte, 0, size), buf...)
		}
		n, err := r.Body.Read(buf[len(buf):cap(buf)])
		buf = buf[:len(buf)+n]
		switch {
		case len(buf) > maxBodyBytes:
			return buf, errBodyTooLarge
		case err == io.EOF:
			return buf, nil
		case errors.Is(err, os.ErrDeadlineExceeded):
			return buf, errBodyTooSlow
		case err != nil:
			return buf, bucket.Invalid("body", "could not be read: %v", err)
		}
	}
}
