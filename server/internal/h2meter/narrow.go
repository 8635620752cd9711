package h2meter

import (
	"bytes"
	"time"

	"golang.org/x/net/http2"
)

// This file keeps a client from sending requests that will be refused. Reading one only to drop
// it costs a twentieth of deciding it, so ten times too many would take half of the processor.
//
// After a refusal, the streams of a connection start with a window that shows little more than a
// request's size. Each that is admitted gets the rest, which costs it a round trip. grpc-go knows
// nothing of this, and no stream ever has a wider window than the one that grpc-go enforces.

const (
	narrowWindow = freeBytes
	// narrowFor is how long after the last refusal the windows stay narrow.
	narrowFor = 5 * time.Second

	updateBytes = headBytes + 4
	// spareUpdates may be unsent for calls that have ended. A client with more is not reading.
	spareUpdates = 1024
)

// windows is guarded by its connection's lock.
type windows struct {
	wide    uint32 // what grpc-go has given each stream
	narrow  bool
	refused time.Time

	frames  *http2.Framer // It writes to unsent, so it cannot fail. It is nil until the first refusal.
	unsent  bytes.Buffer
	sending bool // A goroutine is about to call sendWindows.
}

// narrow notes that a request has been refused for overload.
func (c *Conn) narrow() {
	w := &c.windows
	if w.refused = time.Now(); w.narrow {
		return
	}
	if w.frames == nil {
		w.frames = http2.NewFramer(&w.unsent, nil)
	}
	c.setNarrow(true, narrowWindow)
	for _, call := range c.calls {
		if call.started && !call.arrived {
			c.widen(call)
		}
	}
}

// expectMore notes that a call has been admitted, and has more to send.
func (c *Conn) expectMore(call *Call) {
	w := &c.windows
	if !w.narrow || call.widened {
		return
	}
	if time.Since(w.refused) > narrowFor {
		if !c.anyWidened() { // It would get the wide window twice.
			c.setNarrow(false, w.wide)
			return
		}
		w.refused = time.Now()
	}
	c.widen(call)
}

func (c *Conn) anyWidened() bool {
	for _, call := range c.calls {
		if call.widened && !call.arrived {
			return true
		}
	}
	return false
}

func (c *Conn) setNarrow(narrow bool, window uint32) {
	c.windows.narrow = narrow
	_ = c.windows.frames.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: window})
	c.sendSoon()
}

func (c *Conn) widen(call *Call) {
	call.widened = true
	_ = c.windows.frames.WriteWindowUpdate(call.stream, c.windows.wide-narrowWindow)
	c.sendSoon()
}

// sendSoon leaves the writing to another goroutine, since the reader must not wait for the socket.
func (c *Conn) sendSoon() {
	w := &c.windows
	if w.unsent.Len() > (len(c.calls)+spareUpdates)*updateBytes {
		w.unsent.Reset()
		go c.Charged.Close()
	} else if !w.sending {
		w.sending = true
		go func() {
			c.wire.Lock()
			defer c.wire.Unlock()
			c.sendWindows()
		}()
	}
}

// sendWindows writes what is unsent, unless grpc-go is within a frame or a block of
// headers. Then it is called again after grpc-go's next write. The caller holds c.wire.
func (c *Conn) sendWindows() {
	var frames []byte
	c.mu.Lock()
	if c.windows.sending = false; len(c.head) == 0 && c.unwritten == 0 && !c.inBlock {
		frames = bytes.Clone(c.windows.unsent.Bytes())
		c.windows.unsent.Reset()
	}
	c.mu.Unlock()
	if len(frames) > 0 {
		_, _ = c.Conn.Write(frames) // If it fails, so does grpc-go's next read or write.
	}
}
