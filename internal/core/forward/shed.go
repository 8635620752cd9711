package forward

import (
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/protocol"
)

// Shed is Start for checks that this process has no capacity to send. They end
// as in an outage, so leases and each rule's fallback still answer. None may wait.
func (f *Forwarder) Shed(now clock.Instant, checks ...*Transaction) {
	f.mu.Lock()
	defer f.unlock()
	wasDown := f.down
	f.down = true
	for _, t := range checks {
		f.start(t, now)
		for i := range t.Requests {
			t.Requests[i].blameOverload()
		}
	}
	f.down = wasDown
}

// takeShed ends a request that its owner had no capacity to decide, as Shed would have.
// There is nothing to undo, unless an earlier copy may have been decided.
func (f *Forwarder) takeShed(l *Request, now clock.Instant) {
	l.taken = l.sends > 1
	f.giveUp(l, protocol.Unavailable, now)
	l.blameOverload()
	f.shed.Add(1)
}

// ShedByOwners counts the requests that their owners have refused for overload.
func (f *Forwarder) ShedByOwners() int64 { return f.shed.Load() }

func (l *Request) blameOverload() {
	if l.Out.Fault == protocol.Unavailable {
		l.Out.Fault = protocol.Overloaded
	}
}
