package forward

import (
	"cmp"
	"fmt"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/core/protocol"
)

// Inbox gathers the responses in one frame, so that they take the forwarder's lock
// once for many. It lives on its user's stack, and needs a final Flush.
type Inbox struct {
	Forwarder *Forwarder
	Now       clock.Instant
	// Roster is the number of the sender's, or 0 in a node, which reads no frame of a roster that it lacks.
	Roster uint64

	count     int
	responses [32]response
}

type response struct {
	call uint64
	out  protocol.Outcome
}

// Add takes the outcome of a call.
func (b *Inbox) Add(call uint64, out *protocol.Outcome) {
	b.responses[b.count] = response{call, *out}
	if b.count++; b.count == len(b.responses) {
		b.Flush()
	}
}

// Receive takes a Response or Recall item.
func (b *Inbox) Receive(kind protocol.Item, in *codec.Reader) error {
	switch number := in.Uint(); kind {
	case protocol.Response:
		var out protocol.Outcome
		if out.Read(in); in.Err() == nil {
			b.Add(number, &out)
		}
	case protocol.Recall:
		b.Flush()
		b.Forwarder.mu.Lock()
		defer b.Forwarder.unlock()
		b.Forwarder.recall(number, b.Now)
	default:
		return fmt.Errorf("item of kind %d: %w", kind, codec.ErrMalformed)
	}
	return in.Err()
}

// Flush delivers the responses.
func (b *Inbox) Flush() {
	if b.count == 0 {
		return
	}
	f := b.Forwarder
	f.mu.Lock()
	defer f.unlock()
	for i := range b.responses[:b.count] {
		// A parked request takes a decision on an earlier copy of itself, but no fault.
		if l := f.calls.find(b.responses[i].call); l != nil && l.sends > 0 && (l.state != parked || b.responses[i].out.Fault == 0) {
			l.Out = b.responses[i].out
			f.takeResponse(l, b.Now)
			if t := cmp.Or(l.txn.renews, l.txn); t.Wait && l.state == done && f.view != nil && b.Roster > f.view.Number {
				f.endKeptTurns(t, b.Now)
			}
			f.advance(l.txn, b.Now)
		}
	}
	b.count = 0
}
