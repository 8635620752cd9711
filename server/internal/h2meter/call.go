package h2meter

import (
	"context"
	"encoding/binary"
	"net"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rlnode/rlnode/server/internal/account"
)

const (
	// prefixBytes start a gRPC message: whether it is compressed, and its length.
	prefixBytes = 5
	// A message is in memory twice: as frames and in one piece, or as that and decoded.
	copies = 2
	// freeBytes of data are in the price of a call.
	freeBytes = 1 << 10
)

type state uint8

const (
	opened    state = iota
	running         // Its handler has begun.
	answered        // Its handler has returned, and the last frame is not yet written.
	abandoned       // That, and the client has reset it.
)

// Call is the memory of one call or stream. It is charged from Open until its
// handler has returned and its stream has ended on the wire.
type Call struct {
	// Head is for the call itself, and Body for its messages.
	Head, Body account.Hold
	// Screen, unless it is nil, may refuse the request by its size, before any of it is kept.
	Screen interface {
		Screen(from *account.Conn, bytes int) error
	}

	conn    *Conn
	stream  uint32
	largest int

	// The connection's lock guards the rest.
	state   state
	offWire bool
	swept   bool

	buffered int // bytes that grpc-go has been given, and no handler has read
	padding  int // the part of those that no message accounts for
	paid     int // bytes of data that Body covers
	started  bool
	widened  bool // It has been given a wide window of its own.

	arrived bool // The request is whole, or has been refused.
	refusal error
	wake    func() // It is called on arrival.
}

// Open charges so many bytes of a class for the call whose headers have just
// been read. It must be called from the server's tap handle. No message of the
// call may be longer than largest.
func (c *Conn) Open(call *Call, class account.Class, bytes, largest int) error {
	call.conn, call.stream, call.largest, call.paid = c, c.opening.stream, largest, freeBytes
	call.Head.Conn, call.Body.Conn, call.arrived = c.Charged, c.Charged, c.opening.flags.Has(http2.FlagHeadersEndStream)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	if err := call.Head.Set(class, bytes); err != nil {
		return err
	}
	c.calls[call.stream] = call
	return nil
}

// admit charges for a DATA frame that begins with start, and reports whether it may pass.
func (call *Call) admit(f frame, start []byte) bool {
	if call.refusal != nil || call.state >= answered {
		return false
	}
	call.buffered += f.length
	needed := call.buffered
	if padded := f.flags.Has(http2.FlagDataPadded); padded && len(start) > 0 {
		call.padding += 1 + int(start[0])
	} else if !call.started && len(start) == prefixBytes {
		// Paying for the whole message now keeps many half-read ones from filling the account.
		size := int64(binary.BigEndian.Uint32(start[1:]))
		if size > int64(call.largest) {
			call.arrive(status.Errorf(codes.ResourceExhausted, "a message of %d bytes is over the limit of %d", size, call.largest))
			return false
		}
		if call.Screen != nil {
			if err := call.Screen.Screen(call.conn.Charged, int(size)); err != nil {
				call.refuse(err)
				return false
			}
		}
		needed = max(needed, prefixBytes+int(size))
	}
	call.started = call.started || f.length > 0
	if needed <= call.paid {
		return true
	}
	if call.buffered > 2*call.largest { // Flow control stops an honest client before this.
		call.arrive(status.Errorf(codes.ResourceExhausted, "the request is over the limit of %d bytes", call.largest))
		return false
	}
	err := call.pay(needed)
	if err != nil {
		call.refuse(err)
	}
	return err == nil
}

func (call *Call) refuse(overload error) {
	call.arrive(overload)
	call.conn.narrow()
}

func (call *Call) pay(bytes int) error {
	err := call.Body.Set(account.ClassOf(bytes), copies*max(bytes-freeBytes, 0))
	if err == nil {
		call.paid = max(bytes, freeBytes)
	}
	return err
}

func (call *Call) arrive(refusal error) {
	call.arrived, call.refusal = true, refusal
	if call.wake != nil {
		call.wake()
	}
}

// Begin notes that the call's handler runs. If it returns true, End must follow.
// Otherwise the call is over already.
func (call *Call) Begin() bool {
	call.conn.mu.Lock()
	defer call.conn.mu.Unlock()
	if !call.offWire {
		call.state = running
	}
	return !call.offWire
}

// Await returns nil once grpc-go has a single call's whole request, or else why it will not.
func (call *Call) Await(ctx context.Context, timeout time.Duration) error {
	mu := &call.conn.mu
	mu.Lock()
	defer mu.Unlock()
	if !call.arrived {
		waiting, wake := context.WithTimeout(ctx, timeout)
		defer wake()
		call.wake = wake
		mu.Unlock()
		<-waiting.Done()
		mu.Lock()
	}
	switch {
	case call.arrived:
		return call.refusal
	case ctx.Err() != nil:
		return status.FromContextError(ctx.Err()).Err()
	}
	return status.Error(codes.Canceled, "the request did not arrive in time")
}

// OnRefusal arranges for end to be called if a stream's data is refused. end must not block.
func (call *Call) OnRefusal(end func()) {
	call.conn.mu.Lock()
	defer call.conn.mu.Unlock()
	call.wake = func() {
		if call.refusal != nil {
			end()
		}
	}
	call.wake()
}

// Received notes that a stream's handler has read a message of that size.
func (call *Call) Received(size int) {
	call.conn.mu.Lock()
	defer call.conn.mu.Unlock()
	call.buffered, call.padding = max(call.buffered-prefixBytes-size-call.padding, 0), 0
	if call.paid > freeBytes {
		_ = call.pay(call.buffered) // If it fails, the larger charge stays.
	}
}

// End notes that the handler has returned.
func (call *Call) End() {
	c := call.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if call.state = answered; call.offWire {
		call.release()
	} else {
		c.watchAnswers()
	}
}

func (call *Call) leaveWire() {
	delete(call.conn.calls, call.stream)
	if call.offWire = true; call.state != running {
		call.release()
	}
}

func (call *Call) release() {
	call.Head.Release()
	call.Body.Release()
}
