package link

import "sync"

// Sending a frame costs as much as dozens of items, so a stream's sender is
// not woken while more items are known to be on their way: not until the frame
// being read is finished, and for the asker's items not until it says so.

// wakeList is the streams whose senders have yet to be woken.
type wakeList struct {
	mu      sync.Mutex
	reading int     // frames being read
	after   []*Conn // to wake when one is finished
	held    []*Conn // to wake on Release
}

func (t *Table) wake(c *Conn) {
	w := &t.wakes
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.reading > 0 {
		w.after = append(w.after, c)
	} else {
		c.wake()
	}
}

func (t *Table) hold(c *Conn) {
	w := &t.wakes
	w.mu.Lock()
	defer w.mu.Unlock()
	w.held = append(w.held, c)
}

// Release sends the messages that were queued with Writer.Hold.
func (t *Table) Release() {
	w := &t.wakes
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.reading > 0 {
		w.after, w.held = append(w.after, w.held...), w.held[:0]
	} else {
		w.held = wakeAll(w.held)
	}
}

func (t *Table) startReading() {
	w := &t.wakes
	w.mu.Lock()
	defer w.mu.Unlock()
	w.reading++
}

func (t *Table) finishReading() {
	w := &t.wakes
	w.mu.Lock()
	defer w.mu.Unlock()
	w.reading--
	w.after = wakeAll(w.after)
}

func wakeAll(conns []*Conn) []*Conn {
	for _, c := range conns {
		c.wake()
	}
	clear(conns)
	return conns[:0]
}
