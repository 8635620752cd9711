// Package account is the one account of the memory that a server's callers
// occupy, on every face. Memory is charged before it is allocated, and what does
// not fit is refused at once.
//
// A connection is a stranger until it has shown a credential. Strangers have a
// small room of their own, in which the newest always finds a place, so a
// health probe gets in whoever else is there.
package account

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/rlnode/rlnode/bucket"
)

// Class is a use of memory. Each may take only a share of the account, so that
// none crowds out the others.
type Class uint8

// The classes.
const (
	// Calls are ordinary calls. They alone may use the last eighth of the account.
	Calls Class = iota
	// Bodies are large requests, and answers that have not been read.
	Bodies
	// Waiters are calls that wait.
	Waiters
	// Connections are connections and streams, with their buffers.
	Connections
	// Spare is buffers that only save time.
	Spare
	// Probes are health checks on a connection that is no stranger. Their room is apart from the rest.
	Probes
	// strangers is whatever a stranger holds beyond its connection.
	strangers
)

const probeBytes = 2 << 20

// Semaphore bounds how much of something is in use. It never queues.
type Semaphore struct {
	Name string // in metrics

	full     error
	max      atomic.Int64
	used     atomic.Int64
	refusals atomic.Int64
}

// NewSemaphore returns a Semaphore of limit units, which its error calls what.
func NewSemaphore(name string, limit int, what string) *Semaphore {
	s := newSemaphore(name, fmt.Sprintf("at the bound of %d %s", limit, what))
	s.max.Store(int64(limit))
	return s
}

func newSemaphore(name, why string) *Semaphore { return &Semaphore{Name: name, full: Overloaded(why)} }

// Overloaded returns the error of a call that is refused for want of capacity.
func Overloaded(why string) error {
	return fmt.Errorf("%w: overloaded: %s", bucket.ErrUnavailable, why)
}

// Acquire takes n units, or nothing if they do not fit.
func (s *Semaphore) Acquire(n int) error { return s.acquire(n, s.max.Load()) }

func (s *Semaphore) acquire(n int, limit int64) error {
	if s.used.Add(int64(n)) > limit {
		s.Release(n)
		s.refusals.Add(1)
		return s.full
	}
	return nil
}

// Force takes n units, whether or not they fit.
func (s *Semaphore) Force(n int) { s.used.Add(int64(n)) }

// Release gives n units back.
func (s *Semaphore) Release(n int) { s.used.Add(-int64(n)) }

// Usage returns the units in use, and how often some were refused.
func (s *Semaphore) Usage() (used, refusals int64) { return s.used.Load(), s.refusals.Load() }

// Account is safe for concurrent use.
type Account struct {
	total       *Semaphore
	shares      [strangers]*Semaphore // Calls has none.
	descriptors *Semaphore
	mostBodies  int64

	mu    sync.Mutex // It guards the rest, and the fields of a Conn that say so.
	lobby lobby
	known map[*Conn]struct{}
}

// New returns an account with a limit of zero, for a process that may open so
// many files. mostBodies, unless it is zero, replaces the share of Bodies.
func New(descriptors, mostBodies int) *Account {
	a := &Account{
		total: newSemaphore("memory", "no memory is left for callers"), mostBodies: int64(mostBodies), known: map[*Conn]struct{}{},
		// An eighth is for strangers, and a quarter for the cluster, the data directory and reloads.
		descriptors: NewSemaphore("descriptors", descriptors/8*5, "connections that the limit on open files allows"),
	}
	a.shares[Bodies] = newSemaphore("body_memory", "at the bound on bytes of requests in flight and unread answers")
	a.shares[Waiters] = newSemaphore("waiter_memory", "no memory is left for waiting calls")
	a.shares[Connections] = newSemaphore("connection_memory", "no memory is left for connections")
	a.shares[Spare] = newSemaphore("spare_memory", "no memory is left for spare buffers")
	a.shares[Probes] = NewSemaphore("probe_memory", probeBytes, "bytes of health checks in flight")
	a.lobby.init(descriptors / 8)
	return a
}

// SetLimit sets the bytes that callers with a credential may occupy. If their
// connections and waiters hold more than that, the heaviest connections are closed.
func (a *Account) SetLimit(bytes int64) {
	a.total.max.Store(bytes)
	a.shares[Bodies].max.Store(cmp.Or(a.mostBodies, bytes/2))
	a.shares[Waiters].max.Store(bytes / 2)
	a.shares[Connections].max.Store(bytes / 4 * 3)
	a.shares[Spare].max.Store(bytes / 8)
	a.lobby.places.max.Store(max(bytes/8, leastLobbyBytes))
	if over := a.shares[Waiters].used.Load() + a.shares[Connections].used.Load() - bytes; over > 0 {
		a.reclaim(Connections, func(int64) int64 { return over })
	}
}

// bodiesRoom is how far memory that cannot be refused may take Bodies: a quarter past its
// share, unless connections and waiters have that. The last eighth stays for ordinary calls.
func (a *Account) bodiesRoom() int64 {
	total := a.total.max.Load()
	left := total/8*7 - a.shares[Waiters].used.Load() - a.shares[Connections].used.Load()
	return min(a.shares[Bodies].max.Load()/4*5, max(left, total/8))
}

// Semaphores lists the account's bounds, for metrics.
func (a *Account) Semaphores() []*Semaphore {
	return append([]*Semaphore{a.total, a.descriptors, a.lobby.places, a.lobby.extras}, a.shares[Bodies:]...)
}

// take charges bytes to a class, or nothing if they do not fit.
func (a *Account) take(class Class, bytes int) error {
	switch class {
	case Calls:
		return a.total.Acquire(bytes)
	case Probes:
		return a.shares[Probes].Acquire(bytes)
	default:
	}
	if err := a.shares[class].Acquire(bytes); err != nil {
		return err
	}
	err := a.total.acquire(bytes, a.total.max.Load()/8*7)
	if err != nil {
		a.shares[class].Release(bytes)
	}
	return err
}

// force adds to a class, whether or not that fits. bytes may be negative.
func (a *Account) force(class Class, bytes int) {
	if class != Calls {
		a.shares[class].Force(bytes)
	}
	if class != Probes {
		a.total.Force(bytes)
	}
}
