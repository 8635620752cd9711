package asker

import (
	"fmt"

	"github.com/rlnode/rlnode/internal/ledger"
	"github.com/rlnode/rlnode/internal/link"
	"github.com/rlnode/rlnode/internal/wire"
)

// Receive acts on an Answer or Recall item.
func (a *Asker) Receive(kind link.Item, in *wire.Reader, now ledger.Instant) error {
	switch number := in.Uint(); kind {
	case link.Answer:
		var out link.Outcome
		if out.Read(in); in.Err() == nil {
			a.Answer(number, &out, now)
		}
	case link.Recall:
		a.mu.Lock()
		defer a.mu.Unlock()
		a.recall(number, now)
	default:
		return fmt.Errorf("item of kind %d: %w", kind, wire.ErrMalformed)
	}
	return in.Err()
}
