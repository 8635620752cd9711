package account

import "sync"

// Hold is the memory that one thing on a connection occupies, such as a
// request's body. It is safe for concurrent use once Conn is set.
type Hold struct {
	Conn *Conn

	mu    sync.Mutex
	class Class
	bytes int
}

// Set makes h that many bytes of a class, or leaves it as it is if they do not fit.
// On a stranger's connection the class does not matter.
func (h *Hold) Set(class Class, bytes int) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.set(class, bytes)
}

// Add is Set for so many bytes more than h has.
func (h *Hold) Add(class Class, bytes int) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.set(class, h.bytes+bytes)
}

// Force is Set for memory that has been allocated already, and so cannot be refused.
func (h *Hold) Force(class Class, bytes int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.Conn.force(h.class, -h.bytes)
	h.class, h.bytes = h.Conn.classFor(class), bytes
	h.Conn.force(h.class, bytes)
}

// Owe is Force in Bodies, for an answer or a frame that cannot be refused. If there was
// no room even before it, the connections that hold most are dropped, which are those
// that do not read. The error says that h's own is closed.
func (h *Hold) Owe(bytes int) error {
	h.Force(Bodies, bytes)
	a := h.Conn.account
	// One alone always fits, however large. Those dropped a moment ago are still in the share, and not in held.
	if room := a.bodiesRoom() + int64(bytes); bytes > 0 && a.shares[Bodies].used.Load() > room {
		a.reclaim(Bodies, func(held int64) int64 { return held - room })
	}
	if h.Conn.gone.Load() {
		return errDropped
	}
	return nil
}

// Release gives everything back. h may be used again.
func (h *Hold) Release() { h.Force(Calls, 0) }

func (h *Hold) set(class Class, bytes int) error {
	c := h.Conn
	if class = c.classFor(class); class == h.class {
		if err := c.take(class, bytes-h.bytes); err != nil {
			return err
		}
	} else {
		if err := c.take(class, bytes); err != nil {
			return err
		}
		c.force(h.class, -h.bytes)
	}
	h.class, h.bytes = class, bytes
	return nil
}

func (c *Conn) classFor(class Class) Class {
	if !c.Known() {
		return strangers
	}
	return class
}

func (c *Conn) take(class Class, bytes int) error {
	switch {
	case bytes <= 0:
		c.force(class, bytes)
		return nil
	case class == strangers:
		return c.takeExtra(bytes)
	}
	err := c.account.take(class, bytes)
	if err == nil {
		c.weigh(class, bytes)
	}
	return err
}

func (c *Conn) force(class Class, bytes int) {
	switch {
	case bytes == 0:
	case class == strangers:
		c.forceExtra(bytes)
	default:
		c.account.force(class, bytes)
		c.weigh(class, bytes)
	}
}

func (c *Conn) weigh(class Class, bytes int) {
	switch class {
	case Waiters, Connections:
		c.lasting.Add(int64(bytes))
	case Bodies:
		c.bodies.Add(int64(bytes))
	default:
	}
}

// SmallBytes is the most that an ordinary request or answer has.
const SmallBytes = 4 << 10

// ClassOf returns the class of a request or an answer of that size.
func ClassOf(bytes int) Class {
	if bytes <= SmallBytes {
		return Calls
	}
	return Bodies
}
