package membership

import (
	"slices"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
)

// Fencing stops an old owner as long as one holder of its chain has moved on.
// A chain that is cut off whole, or frozen whole, has nobody to fence it. So an
// owner also needs a lease, and doubt about such a chain is dated after the
// lease's end.
//
// Every status carries its sender's monotonic time, and the receiver echoes it
// with the number of the last roster that it has helped to choose. An echo of
// time t with a number that this node has reached says: "at t, I had accepted
// no roster that you lack". Once a quorum has said so, no later roster can have
// been chosen by t, since its quorum would share a member with this one. The
// node may then decide until t plus the lease's length.

// echo is a peer's reply to this node's status.
type echo struct {
	at       clock.Instant // on this node's clock
	accepted uint64        // the peer has accepted no roster after this one
}

// leaseFor is the length of the lease in a roster of the given size. It
// outlasts the missed heartbeats after which a node gives up on a quorum.
func leaseFor(size int) time.Duration { return 6*beatFor(size) + 600*time.Millisecond }

// LeaseOverrun returns how long after its eviction a member may have gone on
// deciding, given the Peak of the doubt that it left.
func LeaseOverrun(peak int) time.Duration {
	if peak == 0 {
		return 0
	}
	return leaseFor(peak)
}

// Lease returns the instant until which the node may decide, which may be past.
func (m *Membership) Lease() clock.Instant {
	if !m.member || !m.healthy || m.phase == Stopped || m.view.Closed {
		return 0
	}
	return m.lease
}

// LastAccepted is the number of the last roster that this node has or has voted for.
func (m *Membership) LastAccepted() uint64 {
	switch {
	case m.view == nil:
		return 0
	case m.vote.cast:
		return m.view.Number + 1
	}
	return m.view.Number
}

func (m *Membership) renewLease(now clock.Instant) {
	if m.view == nil {
		return
	}
	for _, p := range m.peers {
		// A member that has been to another cluster and back has forgotten its vote.
		if p.status.Cluster == m.view.Cluster && p.echo.accepted <= m.view.Number && (p.entry == nil || !m.estranged(p)) {
			p.vouched = max(p.vouched, min(p.echo.at, now))
		}
	}
	if !m.member {
		return
	}
	vouched := func(s *seat) clock.Instant {
		switch {
		case s == m.mySeat && !m.vote.cast:
			return now
		case s.peer != nil:
			return s.peer.vouched
		}
		return 0
	}
	var room [16]clock.Instant
	times := room[:0]
	for s := range m.liveSeats {
		times = append(times, vouched(s))
	}
	slices.Sort(times)
	// The median has a majority at or after it. With an even count, the later of
	// the two in the middle has half, which may include the oldest member.
	at := times[len(times)/2]
	if !m.quorum(func(s *seat) bool { return vouched(s) >= at }) {
		at = times[len(times)/2-1]
	}
	if length := leaseFor(len(m.view.Members)); at != 0 {
		// A lease from a larger roster is cut to this one's length; see Roster.Peak.
		m.lease = min(max(m.lease, at.Add(length)), now.Add(length))
	}
}

// leaseShort reports whether the node should ask for echoes ahead of the next heartbeats.
func (m *Membership) leaseShort(now clock.Instant) bool {
	return m.member && m.lease.Sub(now) < leaseFor(len(m.view.Members))/2
}
