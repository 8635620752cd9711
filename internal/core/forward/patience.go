package forward

import (
	"time"

	"github.com/rlnode/rlnode/internal/clock"
)

// This file has the forwarder's times that depend on how far apart the members are.

// Patience returns how long a request may go unanswered. A fail-over takes about
// ten round trips at worst: the request's first try, the wait for a closed stream
// to come back, the two phases of the vote, the new roster, and the second try.
func (f *Forwarder) Patience() time.Duration { return f.FailoverWait + 10*f.Links.RoundTrip() }

const (
	unsettledFor = time.Second
	repeatAfter  = 200 * time.Millisecond
)

// repeatAt returns when a request that is sent now is repeated if it has no answer, or 0.
// A stream loses nothing unless it breaks, and each break is announced, so requests
// need no timer as a rule. But when several streams break together, one may take the
// announcement of another with it. So for a while after any break, requests are repeated.
// They are after a rest too: the client's roster may lack a holder, whose breaks it would not heed.
func (f *Forwarder) repeatAt(now clock.Instant) clock.Instant {
	if now >= f.unsettledUntil {
		return 0
	}
	return now.Add(repeatAfter + 2*f.Links.RoundTrip())
}

// recallTime is how much longer than on a local network it takes to recall every
// lease on a key and ask again, if one of them was only just being granted.
func (f *Forwarder) recallTime() time.Duration { return 4 * f.Links.RoundTrip() }

// forceAfter is how long a call waits for leases and claims to come back. Their
// holder may be dead, and on a local network the answer is due within half a second.
func (f *Forwarder) forceAfter() time.Duration { return f.FailoverWait*2/5 + f.recallTime() }

// leaseLife is how long after asking for a lease this process spends from it. A lease
// takes up to a round trip and a half to come, and must last until the next has come too.
func (f *Forwarder) leaseLife() time.Duration {
	return min(localLeaseLife+3*f.Links.RoundTrip(), LeaseLife)
}
