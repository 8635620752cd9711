package link

import "sync"

// Sending a frame costs as much as dozens of items, so a stream's sender is
// not told while more items are known to be on their way: not until the frame
// being read is finished, and for the asker's items not until it says so.

// Sender is told when a stream has something to Take. Neither method blocks.
type Sender interface {
	// Wake may be called under the stream's own lock.
	Wake()
	// Flush may call Take before it returns.
	Flush()
}

// WakeFunc is a Sender that never takes a frame on the spot.
type WakeFunc func()

// Wake calls f.
func (f WakeFunc) Wake() { f() }

// Flush calls f.
func (f WakeFunc) Flush() { f() }

// wakeList is the streams whose senders have yet to be told.
type wakeList struct {
	mu      sync.Mutex
	reading int     // frames being read
	after   []*Conn // to flush when one is finished
	held    []*Conn // to flush on Release
}

func (t *Table) wake(c *Conn) {
	w := &t.wakes
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.reading > 0 {
		w.after = append(w.after, c)
	} else {
		c.sender.Wake()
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
	if w.reading > 0 {
		w.after, w.held = append(w.after, w.held...), w.held[:0]
		w.mu.Unlock()
	} else {
		w.unlockAndFlush(&w.held)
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
	w.reading--
	w.unlockAndFlush(&w.after)
}

// unlockAndFlush empties one of w's lists.
func (w *wakeList) unlockAndFlush(list *[]*Conn) {
	var room [16]*Conn
	conns := append(room[:0], *list...)
	clear(*list)
	*list = (*list)[:0]
	w.mu.Unlock()
	for _, c := range conns {
		c.sender.Flush()
	}
}
