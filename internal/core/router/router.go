// Package router is a Go client as a state machine. It follows the roster,
// detects failed nodes, and keeps a route to each member for the client's
// forwarder. Streams opening and closing, frames and the time go in; frames and
// alarms come out. It does no I/O, starts no goroutines and reads no clock, so
// the simulator drives the very code that package client does.
//
// One node, the source, keeps the client's roster, limits and settings current,
// and relays for the members that have no working stream.
package router

import (
	"cmp"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/forward"
	"github.com/rlnode/rlnode/internal/core/policy"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
)

// fallbackMemory caps the buckets that on_unavailable: local keeps during an outage.
const fallbackMemory = 64 << 20

// Config is what a Router needs. Its functions are called under the router's
// locks: they must neither block nor call the router.
type Config struct {
	ID           roster.ID // has protocol.ClientBit set
	FailoverWait time.Duration
	Seed         uint64 // of everything random
	Log          *slog.Logger

	// Alarm asks for a call of Tick at the given instant, or sooner.
	Alarm func(at clock.Instant)
	// Wall returns the present instant and the wall time that goes with it.
	Wall func() (clock.Instant, time.Time)
	// Ready is called once, when calls can first be answered.
	Ready func()
	// Changed says that there may be an address to dial: the roster is new, a stream has ended, or dials can wait no longer.
	Changed func()

	// The rest may be nil.

	// Policy takes the place of a new one.
	Policy *policy.Policy
	// Count is forward.Config.Count.
	Count func(spec *buckets.Spec, key string, allowed, refused, cost int64)
	// Counts returns what the source should add to its metrics, or nil.
	Counts func() []byte
	// Reply is given each reply to [Stream.Ask]. It must not keep it.
	Reply func(body []byte)
}

// Router is safe for concurrent use, but calls of Tick must not overlap.
// Locks are taken in the order: applying, mu, the forwarder's, a stream's.
type Router struct {
	Forwarder *forward.Forwarder
	Policy    *policy.Policy

	cfg      Config
	links    *protocol.Table
	registry *buckets.Registry

	// applying is held while what a source has sent goes into Policy, which can take
	// a while. It keeps a former source's word from landing after the present one's.
	applying sync.Mutex
	// unhurried says that the client is resting, and has a source that is not leaving.
	unhurried atomic.Bool

	mu      sync.Mutex
	view    *roster.View
	streams []*Stream // oldest first
	routes  []*route  // one for each live member of view, in its order
	source  *Stream   // nil if no node is fit to be one
	sourced bool      // a source has brought the client up to date
	ready   bool      // Ready has been called
	// uses counts the pings that chose a route. A node answers the way that the
	// highest came, since pings by two routes may overtake each other.
	uses      uint64
	resting   bool   // as the forwarder was at the last tick
	beats     uint64 // rounds of pings
	nextPing  clock.Instant
	nextProbe clock.Instant
	noSource  int // pings since there was a source

	following following
	pulls     uint64
}

// New returns a client that knows no node yet. Call Tick to start it.
func New(cfg Config) *Router {
	r := &Router{
		Policy: cmp.Or(cfg.Policy, policy.New(cfg.ID)), cfg: cfg, links: protocol.NewTable(cfg.ID), registry: buckets.NewRegistry(fallbackMemory),
	}
	r.registry.CarryOver(r.Policy.Defines)
	r.Forwarder = forward.New(forward.Config{
		Links: r.links, Registry: r.registry, FailoverWait: cfg.FailoverWait, Alarm: cfg.Alarm,
		Rand: rand.New(rand.NewPCG(cfg.Seed, 1)), Count: cfg.Count,
	})
	return r
}

// Tick does what is due, and sets the next alarm.
func (r *Router) Tick(now clock.Instant) {
	r.mu.Lock()
	due := now >= r.nextPing
	rested := r.resting
	r.resting = r.Forwarder.Resting()
	r.noteHurry()
	if rested && !r.resting && r.source != nil { // It has a call, and may lack the roster or a route.
		r.ping(r.source)
		r.reroute(now)
	}
	if due {
		r.nextPing = now.Add(pingEvery)
		r.pingAll()
		r.reroute(now)
		r.registry.SetWall(r.cfg.Wall())
		r.registry.Collect()
	}
	if !r.resting {
		r.probeRelays(now)
	}
	r.cfg.Alarm(r.nextPing)
	r.mu.Unlock()
	r.Policy.Expire(now)
	r.Forwarder.Tick(now)
	if due {
		r.Report()
	}
}

func (r *Router) noteHurry() {
	if unhurried := r.resting && r.source.fitness() == fittest; r.unhurried.Swap(unhurried) && !unhurried {
		r.cfg.Changed()
	}
}

// View returns the roster that the client follows, or nil.
func (r *Router) View() *roster.View {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.view
}

// Connected reports whether the client has a source.
func (r *Router) Connected() bool { return r.Source() != nil }

// Source returns the stream to the node that keeps the client current, or nil.
func (r *Router) Source() *Stream {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.source
}

// Unconnected lists the client addresses of the members that have no stream.
func (r *Router) Unconnected() (addrs []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, rt := range r.routes {
		if r.streamTo(rt.member.ID) == nil {
			addrs = append(addrs, rt.member.ClientAddr)
		}
	}
	return addrs
}

// Publish gives a throttle to the source, which tells every node and client.
// It reports false if there is no source.
func (r *Router) Publish(delta []byte) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.source != nil {
		r.source.send(protocol.Settings, delta)
	}
	return r.source != nil
}

// Report adds this client's counts to the source's metrics and top keys. With
// no source they keep until there is one.
func (r *Router) Report() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.source == nil || r.cfg.Counts == nil {
		return
	}
	if counts := r.cfg.Counts(); counts != nil {
		r.source.send(protocol.Report, counts)
	}
}
