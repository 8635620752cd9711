package replica

import (
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
)

const (
	// Every partition is visited once in sweepSteps steps, so once a second.
	sweepEvery = 50 * time.Millisecond
	sweepSteps = 20
	// A visit looks at a sixteenth of a partition, within these bounds, and
	// goes on for a few rounds while it finds much to drop. The partition is
	// unlocked between rounds.
	sweepLeast  = 32
	sweepMost   = 1024
	sweepRounds = 16
)

// sweeper drops buckets that are full again, a little at a time.
type sweeper struct {
	due  clock.Instant
	step int
}

func (s *sweeper) run(r *Replica, now clock.Instant) {
	if now < s.due {
		return
	}
	s.due, s.step = now.Add(sweepEvery), (s.step+1)%sweepSteps
	for i := s.step; i < len(r.parts); i += sweepSteps {
		for round := 0; round < sweepRounds && r.sweep(&r.parts[i], now); round++ {
		}
		if p := &r.parts[i]; r.terms != nil {
			p.mu.Lock()
			r.loosen(p, now)
			p.mu.Unlock()
		}
	}
	if s.step == 0 {
		r.Registry.Collect()
		r.outcomes.expire(now)
		r.horizons.forget(now)
	}
}

// sweep reports whether another round looks worthwhile.
func (r *Replica) sweep(p *partition, now clock.Instant) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.complete {
		return false
	}
	budget := min(sweepLeast+p.buckets.Len()/16, sweepMost)
	var cover func(buckets.Need)
	if p.owned && r.serving(now) {
		cover = func(n buckets.Need) { r.want(p, n, now) }
	}
	return p.buckets.SweepAndCover(now, budget, cover) > budget/4
}
