package transport

import (
	"errors"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/stream"
)

// flushTimeout is how long a stream that is closing may take to send what is queued.
const flushTimeout = 200 * time.Millisecond

var errTooLarge = stream.Errorf(codes.ResourceExhausted, "a frame is over the limit of 64 MiB from a node or 8 MiB from a client")

// pump moves frames between a link and a stream, and is the link's Sender. An
// empty frame says goodbye: its receiver ends the stream, which tells the
// sender that all before it arrived.
type pump struct {
	stream        stream.Frames
	maxIn, maxOut int
	keep          *codec.Keep
	woken         chan struct{}
	finishing     atomic.Bool
	over          atomic.Bool // receiving has ended, so no goodbye is due

	sending sync.Mutex // held from a frame's Take until it is written or behind is set
	link    Link       // nil unless frames may be sent
	spare   []byte
	behind  bool // the stream needs a Drain
	failed  error
}

func newPump(s stream.Frames, maxIn, maxOut int) *pump {
	return &pump{stream: s, maxIn: maxIn, maxOut: maxOut, woken: make(chan struct{}, 1)}
}

// Wake implements Sender.
func (p *pump) Wake() {
	select {
	case p.woken <- struct{}{}:
	default:
	}
}

// Flush implements Sender.
func (p *pump) Flush() {
	sent := false
	if p.sending.TryLock() {
		sent = p.link != nil && !p.behind && p.offer()
		p.sending.Unlock()
	}
	if !sent {
		p.Wake()
	}
}

// offer starts the link's next frame, and reports whether nothing is left of it.
func (p *pump) offer() bool {
	frame := p.link.Take(p.spare)
	switch {
	case len(frame) == 0:
		return true
	case len(frame) > p.maxOut:
		p.behind, p.failed = true, errTooLarge
	default:
		p.behind = !p.stream.Offer(frame)
	}
	p.spare = p.keep.Emptied(frame)
	return !p.behind
}

// catchUp waits until the stream can take a frame, or has failed.
func (p *pump) catchUp() bool {
	if p.behind && p.failed == nil {
		p.failed = p.stream.Drain()
		p.behind = p.failed != nil
	}
	return !p.behind
}

// finish makes the pump send what is queued and say goodbye.
func (p *pump) finish() {
	p.finishing.Store(true)
	p.Wake()
}

// run pumps until the stream ends, closes the link and returns the cause: io.EOF after a goodbye.
func (p *pump) run(link Link) error {
	defer link.Close()
	p.sending.Lock()
	p.link = link
	p.sending.Unlock()
	var sender sync.WaitGroup
	sender.Go(p.send)
	err := p.receive(link)
	p.over.Store(true)
	p.stream.Interrupt()
	p.finish()
	if sender.Wait(); errors.Is(p.failed, errTooLarge) {
		return errTooLarge
	}
	return err
}

// send sends what Flush does not.
func (p *pump) send() {
	for p.sendQueued() {
		<-p.woken
		// Let the goroutines that are ready to run add to the next frame.
		runtime.Gosched()
	}
	if errors.Is(p.failed, errTooLarge) {
		p.stream.Interrupt()
	}
}

// sendQueued reports whether the stream goes on.
func (p *pump) sendQueued() bool {
	p.sending.Lock()
	defer p.sending.Unlock()
	// Read before Take, so that all that was queued before finish is sent.
	finishing := p.finishing.Load()
	sent := p.catchUp() && (p.offer() || p.catchUp())
	if sent && !finishing {
		return true
	}
	if p.link = nil; sent && !p.over.Load() {
		p.behind = !p.stream.Offer(nil)
		p.catchUp()
	}
	return false
}

func (p *pump) receive(link Link) error {
	for {
		frame, err := p.stream.Recv(p.maxIn)
		switch {
		case err != nil:
			return err
		case len(frame) == 0:
			return io.EOF
		case len(frame) > p.maxIn:
			return errTooLarge
		}
		if err := link.Receive(frame); err != nil {
			return err
		}
	}
}
