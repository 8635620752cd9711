package protocol

// Meter is a Sender that has to account for the memory of its stream's queue.
type Meter interface {
	Sender
	// Queued is told, under the stream's lock, what the queue may grow to before the next
	// call, unless that is small. If it returns false the queue is dropped, and stays empty.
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
