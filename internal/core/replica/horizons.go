package replica

import (
	"bytes"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/protocol"
)

// An owner gives out no write before a quorum has the horizons that its key needs; see
// buckets.Horizon. It asks for them as the write starts down the chain. The response then passes
// back to it, as for a disk's commit, and waits there. A resend is a write too, so it asks again.
//
// State that no answer waits for is covered as it is restored, and whenever it is swept.

// horizonTicket marks the ticket of a HorizonRound among those of commits, in write.syncs.
const horizonTicket = 1 << 63

const (
	// maxWanted keeps a round's message small.
	maxWanted = 512
	// horizonSkew is the part of a horizon that is left to the differences between nodes' trusted times.
	horizonSkew = time.Second
	// A horizon is extended this long before it is reached, so that steady writes never wait.
	renewAhead = time.Second
)

// HorizonRound is the horizons that a quorum is to store together.
type HorizonRound struct {
	Wanted  []WantedHorizon
	Durable bool // on its disks

	ticket uint64
	writes []write
}

// WantedHorizon is one of a round.
type WantedHorizon struct {
	buckets.Need
	Doubt uint64 // the number of the latest in the roster that it was asked under, or 0
}

type horizonKey struct {
	buckets.Horizon
	durable bool
}

// asked is how far this node has asked for a horizon to go, and in which round.
type asked struct {
	until  clock.Instant
	ticket uint64
	stored clock.Instant // how far a quorum had it before
}

type horizons struct {
	wanted atomic.Bool // untaken is not empty

	mu      sync.Mutex
	asked   map[horizonKey]asked
	untaken []*HorizonRound
	// open is in order of tickets, and ends with untaken. A round stays until those before it have
	// ended too, so that a write which rests on several need wait only for the last.
	open         []*HorizonRound
	stored       map[uint64]bool // by ticket: the rounds in open that a quorum has
	last, failed uint64          // the latest ticket, and the latest of a round that failed
}

// withSlack returns where to put a horizon that must reach until, so that the next writes find it there.
func withSlack(until, now clock.Instant) clock.Instant {
	return until.Add(min(max(until.Sub(now)/2, 5*time.Second), time.Hour))
}

// cover asks for the horizons that op's key needs, and returns the ticket to wait for, or 0.
func (r *Replica) cover(p *partition, op *buckets.Op, now clock.Instant) (ticket uint64) {
	p.buckets.NeedsOf(op, p.queues.AsOf(op, now), func(n buckets.Need) { ticket = max(ticket, r.want(p, n, now)) })
	return ticket
}

// want is cover for one need of p, which the node owns.
func (r *Replica) want(p *partition, n buckets.Need, now clock.Instant) (ticket uint64) {
	h, key := &r.horizons, horizonKey{n.Horizon, n.Durable}
	h.mu.Lock()
	defer h.mu.Unlock()
	a, known := h.asked[key]
	if !known {
		a = asked{until: math.MinInt64, stored: math.MinInt64}
	} else if len(h.open) == 0 || a.ticket < h.open[0].ticket {
		a.stored = a.until
	}
	if a.until < n.Until.Add(renewAhead) {
		wanted := WantedHorizon{n, p.view.doubt}
		wanted.Until = withSlack(n.Until, now)
		a.until, a.ticket = wanted.Until.Add(-horizonSkew), h.gather(wanted)
		h.asked[key] = a
		r.Alarm(now)
	}
	if a.stored >= n.Until {
		return 0
	}
	return a.ticket
}

// gather adds w to the next round, and returns its ticket.
func (h *horizons) gather(w WantedHorizon) (ticket uint64) {
	if h.asked == nil {
		h.asked, h.stored = map[horizonKey]asked{}, map[uint64]bool{}
	}
	if n := len(h.untaken); n == 0 || len(h.untaken[n-1].Wanted) >= maxWanted {
		h.last = (h.last + 1) | horizonTicket
		round := &HorizonRound{ticket: h.last}
		h.open, h.untaken = append(h.open, round), append(h.untaken, round)
		h.wanted.Store(true)
	}
	round := h.untaken[len(h.untaken)-1]
	round.Wanted, round.Durable = append(round.Wanted, w), round.Durable || w.Durable
	return round.ticket
}

// TakeHorizons returns what has been asked for since the last call. Report the end of each to HorizonsStored.
func (r *Replica) TakeHorizons() (rounds []*HorizonRound) {
	h := &r.horizons
	if h.wanted.Swap(false) {
		h.mu.Lock()
		defer h.mu.Unlock()
		rounds, h.untaken = h.untaken, nil
	}
	return rounds
}

// HorizonsStored says that a quorum has the round, or with an error that it may not.
func (r *Replica) HorizonsStored(round *HorizonRound, err error) {
	h := &r.horizons
	var ended []write
	h.mu.Lock()
	switch {
	case round.ticket <= h.failed:
	case err != nil:
		ended = h.failOpen()
	default:
		for h.stored[round.ticket] = true; len(h.open) > 0 && h.stored[h.open[0].ticket]; h.open = slices.Delete(h.open, 0, 1) {
			ended = append(ended, h.open[0].writes...)
			delete(h.stored, h.open[0].ticket)
		}
	}
	h.mu.Unlock()
	for i := range ended {
		r.finish(&ended[i])
	}
}

// abandonHorizons turns back the writes that wait: a quorum of the roster that has evicted this node
// need not include their keys' heirs. The next tenure asks anew, since it may be in another cluster.
func (r *Replica) abandonHorizons() {
	h := &r.horizons
	var ended []write
	h.mu.Lock()
	if len(h.open) > 0 {
		ended = h.failOpen()
	}
	clear(h.asked)
	h.mu.Unlock()
	for i := range ended {
		r.finish(&ended[i])
	}
}

// failOpen gives up on every open round, of which there must be one, and returns their writes to turn back.
func (h *horizons) failOpen() (ended []write) {
	maps.DeleteFunc(h.asked, func(_ horizonKey, a asked) bool { return a.ticket >= h.open[0].ticket })
	for _, round := range h.open {
		ended = append(ended, round.writes...)
	}
	for i := range ended {
		ended[i].outcome = protocol.Outcome{Fault: protocol.Again}
	}
	h.open, h.untaken, h.failed = nil, nil, h.last
	clear(h.stored)
	return ended
}

// await keeps w until the round with the given ticket has ended, and reports whether it had to.
func (h *horizons) await(ticket uint64, w *write) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	at := slices.IndexFunc(h.open, func(round *HorizonRound) bool { return round.ticket == ticket })
	switch {
	case ticket <= h.failed || at >= 0 && len(h.open[at].writes) >= maxAwaiting:
		w.outcome = protocol.Outcome{Fault: protocol.Again}
	case at >= 0:
		kept := *w
		kept.syncs = bytes.Clone(w.syncs)
		h.open[at].writes = append(h.open[at].writes, kept)
		return true
	}
	return false
}

// forget drops what was asked for that ends by the given instant, so that it is asked for again if it is needed.
func (h *horizons) forget(by clock.Instant) {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.asked, func(_ horizonKey, a asked) bool { return a.until <= by })
}
