package protocol

import "github.com/rlnode/rlnode/internal/core/codec"

// Meter is a Sender that has to account for the memory of its stream's queue.
type Meter interface {
	Sender
	// Keep bounds the buffers that the stream may have without calling Queued.
	Keep() *codec.Keep
	// Queued is told, under the stream's lock, what the queue may grow to before the next
	// call, unless Keep covers that. If it returns false the queue is dropped, and stays empty.
	Queued(bytes int) (keep bool)
}

// Meter returns the stream's Sender if that is a Meter, or else nil.
func (c *Conn) Meter() Meter { return c.meter }

// pay needs c.mu.
func (c *Conn) pay(bytes int) {
	if c.paid = bytes; !c.meter.Queued(bytes) {
		c.closed, c.control, c.items = true, nil, nil
	}
}
