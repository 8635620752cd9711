package middleware

import (
	"net/http"
	"slices"
	"sync"

	"github.com/rlnode/rlnode/middleware/internal/usage"
)

// Outcome is how a call ended, for a [Pricing]. Tail and the tokens are read
// only if one of the call's limits has a Pricing that needs them.
type Outcome struct {
	// Estimate is the cost that was reserved.
	Estimate int64
	// Status is the response's, or 0 if none was seen. Under gRPC it is 200 for OK,
	// 429 for RESOURCE_EXHAUSTED, and otherwise 0.
	Status int
	// Err says that the call broke off, so work may have been done that the response does not show.
	Err error
	// Header is the HTTP response's, and Tail the last 16 KiB of its body.
	Header http.Header
	Tail   []byte
	// Message is the response of a unary gRPC call.
	Message any
	// InputTokens and OutputTokens are what an HTTP body's "usage" gave, as OpenAI
	// or Anthropic spell it, in JSON or a stream of events. Each is -1 if it gave none.
	InputTokens, OutputTokens int64
}

const maxTail = 16 << 10

// meter is an [io.Writer] that keeps what an [Outcome] needs of a body. A body
// may be closed while it is being read, so it is safe for concurrent use.
type meter struct {
	off bool // No Pricing reads the body, which may then be compressed.

	mu    sync.Mutex
	usage usage.Scanner
	tail  []byte
}

func (m *meter) Write(p []byte) (int, error) {
	if m.off {
		return len(p), nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.tail) > 2*maxTail {
		m.tail = append(m.tail[:0], m.tail[len(m.tail)-maxTail:]...)
	}
	m.tail = append(m.tail, p[max(len(p)-maxTail, 0):]...)
	return m.usage.Write(p)
}

func (m *meter) outcome(status int, header http.Header, err error) Outcome {
	m.mu.Lock()
	defer m.mu.Unlock()
	return Outcome{
		Status: status, Header: header, Err: err, Tail: slices.Clone(m.tail[max(len(m.tail)-maxTail, 0):]),
		InputTokens: m.usage.Input(), OutputTokens: m.usage.Output(),
	}
}

// bodiless is the outcome of a call whose body, if it had one, was not seen.
func bodiless(status int, err error) Outcome { return new(meter).outcome(status, nil, err) }

// uncompressed returns r without Accept-Encoding, so that the response's body can be read as it passes.
func uncompressed(r *http.Request) *http.Request {
	if _, ok := r.Header["Accept-Encoding"]; !ok {
		return r
	}
	plain := *r
	plain.Header = r.Header.Clone()
	plain.Header.Del("Accept-Encoding")
	return &plain
}
