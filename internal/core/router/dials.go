package router

import (
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/roster"
)

const (
	// An address is dialled again after minRedial, doubling up to maxRedial.
	minRedial, maxRedial = 20 * time.Millisecond, time.Second
	// Each resting client puts off its dials by its own part of this, for as long as it has a node
	// that is staying. A node that comes back then meets the clients that have calls first.
	restingSpread = 3 * time.Second
	// Names are looked up this often, and every maxRedial while there is no source.
	lookUpEvery = 5 * time.Second
)

// Dials says when a client looks up its names, and when it dials each address
// that it wants a stream to. It is not safe for concurrent use.
type Dials[Addr comparable] struct {
	router   *Router
	targets  map[Addr]*target
	view     *roster.View // at the last call of Due
	lookedUp clock.Instant
	spread   time.Duration // this client's part of restingSpread
	lag      time.Duration // that or none, at the last call of Due
}

// target is an address that is being dialled, or is to be again.
type target struct {
	busy  bool
	after clock.Instant
	pause time.Duration
}

// NewDials returns the schedule for r's streams.
func NewDials[Addr comparable](r *Router) *Dials[Addr] {
	spread := time.Duration(rand.New(rand.NewPCG(r.cfg.Seed, 2)).Int64N(int64(restingSpread)))
	return &Dials[Addr]{router: r, targets: map[Addr]*target{}, spread: spread}
}

// LookUpDue reports whether the names should be resolved again. Call LookedUp after that.
func (d *Dials[Addr]) LookUpDue(now clock.Instant) bool {
	age := now.Sub(d.lookedUp)
	return d.lookedUp == 0 || age >= lookUpEvery || age >= maxRedial && !d.router.Connected()
}

// LookedUp says that the names have been resolved, or have failed to.
func (d *Dials[Addr]) LookedUp(now clock.Instant) { d.lookedUp = now }

// Due returns those of the wanted addresses that should be dialled now, and
// forgets the unwanted ones. An address is not due again before Ended.
func (d *Dials[Addr]) Due(wanted []Addr, now clock.Instant) (due []Addr) {
	// A new roster may mean that a node is back. In a quick rolling restart
	// the client must reach it before the others have gone.
	if v := d.router.View(); v != d.view {
		d.view = v
		for _, t := range d.targets {
			t.pause, t.after = 0, now
		}
	}
	if d.lag = 0; d.router.unhurried.Load() {
		d.lag = d.spread
	}
	maps.DeleteFunc(d.targets, func(addr Addr, t *target) bool { return !t.busy && !slices.Contains(wanted, addr) })
	for _, addr := range wanted {
		if d.targets[addr] == nil {
			d.targets[addr] = &target{after: now}
		}
		if t := d.targets[addr]; !t.busy && now >= t.after.Add(d.lag) {
			t.busy, t.after, due = true, now, append(due, addr)
		}
	}
	return due
}

// Next returns when to call Due again. Call it sooner after Ended and Config.Changed.
func (d *Dials[Addr]) Next(now clock.Instant) clock.Instant {
	next := now.Add(maxRedial)
	if lookUp := d.lookedUp.Add(maxRedial); lookUp > now {
		next = min(next, lookUp)
	}
	for _, t := range d.targets {
		if !t.busy {
			next = min(next, t.after.Add(d.lag))
		}
	}
	return next
}

// Ended says that a dial has failed, that its stream has ended, or that its
// node is leaving. Call it once for each address that Due returned.
func (d *Dials[Addr]) Ended(addr Addr, now clock.Instant) {
	t := d.targets[addr]
	if now.Sub(t.after) > maxRedial { // It worked for a while.
		t.pause = 0
	}
	t.pause = min(max(2*t.pause, minRedial), maxRedial)
	t.busy, t.after = false, now.Add(t.pause)
}
