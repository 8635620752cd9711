package protocol

import (
	"sync"
	"sync/atomic"

	"github.com/rlnode/rlnode/internal/clock"
)

// Sending a frame costs as much as a dozen checks, so a stream's sender is
// not told while more items are known to be on their way: not until the frame
// being read is finished, and for the forwarder's items not until it says so.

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
	held    []*Conn // to flush on Flush

	busyUntil atomic.Int64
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

// Flush sends the messages that were queued with Writer.Enqueue.
func (t *Table) Flush() {
	w := &t.wakes
	w.mu.Lock()
	if w.reading > 0 {
		w.after, w.held = append(w.after, w.held...), w.held[:0]
		w.mu.Unlock()
	} else {
		w.unlockAndTell(&w.held, Sender.Flush)
	}
}

// BusyUntil says that this process has many calls of its own for a while. Until
// then, what a frame gives rise to is left for the stream's sender, which lets
// other goroutines add to it. Otherwise the frame's reader sends it.
func (t *Table) BusyUntil(at clock.Instant) { t.wakes.busyUntil.Store(int64(at)) }

// Together calls queue as if it were reading a frame, so that what it queues for one stream leaves as one frame.
func (t *Table) Together(now clock.Instant, queue func()) {
	defer t.finishReading(t.startReading(now))
	queue()
}

func (t *Table) startReading(now clock.Instant) (tell func(Sender)) {
	w := &t.wakes
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.reading++; int64(now) < w.busyUntil.Load() {
		return Sender.Wake
	}
	return Sender.Flush
}

func (t *Table) finishReading(tell func(Sender)) {
	w := &t.wakes
	w.mu.Lock()
	w.reading--
	w.unlockAndTell(&w.after, tell)
}

// unlockAndTell empties one of w's lists.
func (w *wakeList) unlockAndTell(list *[]*Conn, tell func(Sender)) {
	var room [16]*Conn
	conns := append(room[:0], *list...)
	clear(*list)
	*list = (*list)[:0]
	w.mu.Unlock()
	for _, c := range conns {
		tell(c.sender)
	}
}
