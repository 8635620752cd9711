package http1

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"golang.org/x/net/http/httpguts"
)

// response is the http.ResponseWriter of every request on a connection. A short
// answer leaves in one write, with its length; a longer one in chunks.
type response struct {
	conn    *conn
	request *http.Request
	body    body // of the request
	header  http.Header
	status  int
	begun   bool // the head has been written
	closing bool
	failed  bool

	content []byte       // not yet framed
	framed  bytes.Buffer // not yet sent
	stamped time.Time    // when date and the write deadline were set
	date    []byte
}

func (w *response) reset(r *http.Request) {
	clear(w.header)
	w.request, w.status, w.begun, w.closing = r, 0, false, r.Close
	w.body = body{conn: w.conn, from: r.Body}
	if r.Body == http.NoBody {
		w.body.ended = io.EOF
	} else {
		w.body.awaited = r.ProtoMinor > 0 && r.Header["Expect"] != nil
	}
}

func (w *response) Header() http.Header { return w.header }

// WriteHeader panics unless status is a final one, so that a handler's mistake is never a 200.
func (w *response) WriteHeader(status int) {
	if status < 200 || status > 999 {
		panic(fmt.Sprintf("http1: %d is not a final status", status))
	}
	if w.status == 0 {
		w.status = status
	}
}

func (w *response) Write(p []byte) (n int, _ error) {
	w.WriteHeader(http.StatusOK)
	for n < len(p) && !w.failed {
		if len(w.content) == bufferBytes {
			w.flush(false)
		}
		piece := p[n:min(len(p), n+bufferBytes-len(w.content))]
		w.content, n = append(w.content, piece...), n+len(piece)
	}
	if w.failed {
		return n, io.ErrClosedPipe
	}
	return n, nil
}

// finish completes the answer, and reports whether the connection may take another request.
func (w *response) finish() bool {
	w.WriteHeader(http.StatusOK)
	w.flush(true)
	w.request, w.body = nil, body{} // an idle connection must not pin the headers
	return !w.closing && !w.failed
}

func (w *response) flush(last bool) {
	whole, out := last && !w.begun, &w.framed
	if !w.begun {
		w.writeHead(whole)
	}
	switch {
	case w.request.Method == http.MethodHead || !w.hasContent():
	case whole || w.request.ProtoMinor == 0:
		out.Write(w.content)
	default: // Write flushes only when there is more to come, so no chunk but the last is empty
		fmt.Fprintf(out, "%x\r\n%s\r\n", len(w.content), w.content)
		if last {
			out.WriteString("0\r\n\r\n")
		}
	}
	w.send(out.Bytes())
	out.Reset()
	w.content = w.content[:0]
}

func (w *response) hasContent() bool {
	return w.status != http.StatusNoContent && w.status != http.StatusNotModified
}

// writeHead frames the status and headers. whole says that all the content is here.
func (w *response) writeHead(whole bool) {
	h, out, old := w.header, &w.framed, w.request.ProtoMinor == 0
	w.begun = true
	// A client may not read until it has sent its body, so that is skipped first.
	w.closing = w.closing || old && !whole || w.conn.stopping.Err() != nil ||
		httpguts.HeaderValuesContainsToken(h["Connection"], "close") || !w.body.skip()
	delete(h, "Connection")
	delete(h, "Content-Length")
	if h["Content-Type"] == nil && len(w.content) > 0 && w.hasContent() {
		h.Set("Content-Type", http.DetectContentType(w.content))
	}

	w.stamp()
	b := strconv.AppendInt(append(out.AvailableBuffer(), "HTTP/1.1 "...), int64(w.status), 10)
	b = append(append(append(append(b, ' '), http.StatusText(w.status)...), "\r\nDate: "...), w.date...)
	switch {
	case !w.hasContent() || w.request.Method == http.MethodHead && len(w.content) == 0:
	case whole:
		b = strconv.AppendInt(append(b, "\r\nContent-Length: "...), int64(len(w.content)), 10)
	case !old:
		b = append(b, "\r\nTransfer-Encoding: chunked"...)
	}
	if w.closing {
		b = append(b, "\r\nConnection: close"...)
	} else if old {
		b = append(b, "\r\nConnection: keep-alive"...)
	}
	out.Write(append(b, "\r\n"...))
	_ = h.Write(out) // to memory; it keeps line breaks out of values
	out.WriteString("\r\n")
}

// stamp brings the date and the write deadline up to the present, roughly.
func (w *response) stamp() {
	if time.Since(w.stamped) < slack {
		return
	}
	w.stamped = time.Now()
	w.date = w.stamped.UTC().AppendFormat(w.date[:0], http.TimeFormat)
	_ = w.conn.raw.SetWriteDeadline(w.stamped.Add(w.conn.cfg.WriteTimeout + slack)) // fails only if closed, as the write then does
}

func (w *response) send(b []byte) {
	if !w.failed {
		w.stamp()
		_, err := w.conn.stream.Write(b)
		w.failed = err != nil
	}
}
