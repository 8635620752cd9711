// Package forward takes a process's calls to the owners of their keys. It
// routes and resends requests, joins several into one all-or-nothing transaction, keeps
// waiters through changes of owner, and answers hot keys from leases. A node
// and a client use it alike.
//
// A request is carried out once at most, however often it is sent. When the
// forwarder cannot tell its caller yes, and the request may nevertheless have
// been charged, it sends a last word that undoes it; see protocol.EndsCall.
//
// It does no I/O, starts no goroutines and reads no clock.
package forward

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/replica"
	"github.com/rlnode/rlnode/internal/core/roster"
)

// Config is what a Forwarder needs.
type Config struct {
	Links    *protocol.Table
	Local    *replica.Replica  // nil in a client
	Registry *buckets.Registry // for the buckets of on_unavailable: local
	// FailoverWait is how long a request may go unanswered.
	FailoverWait time.Duration
	Rand         *rand.Rand
	// Alarm requests for a call of Tick at the given instant, or sooner.
	Alarm func(at clock.Instant)
	// Now, if set, refreshes an instant that was read before waiting for a lock.
	// A charge that is dated too early would refill too soon.
	Now func() clock.Instant
	// Count reports the answers that tryLease gave, in bulk. It may be nil.
	Count func(spec *buckets.Spec, key string, allowed, refused, cost int64)
}

// Forwarder is safe for concurrent use. Its lock is taken before a partition's.
type Forwarder struct {
	Config
	self       roster.ID
	hot        hotTable
	allowances allowances

	mu       sync.Mutex
	view     *view
	down     bool // no decision can be had: fail at once
	closed   bool
	calls    calls
	enqueued bool           // requests are queued whose streams have not been woken
	holds    uint64         // hold IDs used
	parked   bool           // some request waits for a route or a roster
	waiters  []*Transaction // that are running, in no order
	delayed  delays
	planned  uint64 // delays so far
	nextScan clock.Instant
	nextDue  clock.Instant  // no request needs a scan before this
	spares   []*Transaction // spare transactions for settles and leases
	fallback buckets.Partition
	// unsettledUntil is the end of the time after a stream broke in which requests are repeated.
	unsettledUntil clock.Instant
	lastStart      clock.Instant // of a transaction, or else the first scan
	resting        bool

	shed atomic.Int64 // See ShedByOwners.
}

// view is a roster's view with its members' peers.
type view struct {
	*roster.View
	peers []*protocol.Peer
}

const (
	scanEvery = 50 * time.Millisecond
	restAfter = time.Second
)

// New returns a Forwarder that has no roster yet.
func New(cfg Config) *Forwarder {
	f := &Forwarder{Config: cfg, self: cfg.Links.Self()}
	f.fallback.Init(cfg.Registry)
	return f
}

// unlock releases the forwarder's lock, and sends what was asked under it.
func (f *Forwarder) unlock() {
	enqueued := f.enqueued
	f.enqueued = false
	f.mu.Unlock()
	if enqueued {
		f.Links.Flush()
	}
}

func (f *Forwarder) refresh(now clock.Instant) clock.Instant {
	if f.Now == nil {
		return now
	}
	return f.Now()
}

// SetView routes by v from now on. continues says that v is a later roster of
// the same cluster, so that requests in flight may still be answered.
func (f *Forwarder) SetView(v *roster.View, continues bool, now clock.Instant) {
	f.mu.Lock()
	defer f.unlock()
	old := f.view
	f.view = &view{View: v, peers: f.Links.Members(v.Roster)}
	// A member that left in good order passed on everything it was sent.
	var failed []roster.ID
	if old != nil {
		for _, e := range old.Members {
			next := v.Find(e.ID)
			if e.State != roster.Failed && (next != nil && next.State == roster.Failed || next == nil && e.State != roster.Draining) {
				failed = append(failed, e.ID)
			}
		}
	}
	f.resend(now, func(l *Request) bool {
		if !continues || l.state == queued && !f.ownerUnchanged(l) {
			return true
		}
		for _, id := range failed {
			if l.passes(id) {
				return true
			}
		}
		return false
	})
}

// Forget parks every request until the next SetView, because what was queued for
// sending has been dropped.
func (f *Forwarder) Forget(now clock.Instant) {
	f.mu.Lock()
	defer f.unlock()
	f.view = nil
	f.resend(now, func(*Request) bool { return true })
}

// Rerouted notes that id's route changed. With lost, requests that were
// passing through it are sent again.
func (f *Forwarder) Rerouted(id roster.ID, lost bool, now clock.Instant) {
	f.mu.Lock()
	defer f.unlock()
	if lost {
		f.unsettledUntil = now.Add(unsettledFor)
	}
	if lost || f.parked {
		f.resend(now, func(l *Request) bool { return lost && l.passes(id) })
	}
}

// Severed notes that the stream from one member to another, or to this
// process, has failed. Requests that were passing along it are sent again.
func (f *Forwarder) Severed(from, to roster.ID, now clock.Instant) {
	f.mu.Lock()
	defer f.unlock()
	f.unsettledUntil = now.Add(unsettledFor)
	f.resend(now, func(l *Request) bool { return l.passes(from) && (to == f.self || l.passes(to)) })
}

// SetDown says whether the cluster is known to be out of reach. While it is,
// requests fail at once.
func (f *Forwarder) SetDown(down bool, now clock.Instant) {
	f.mu.Lock()
	defer f.unlock()
	if down == f.down || f.closed {
		return
	}
	f.down = down
	f.resend(now, func(*Request) bool { return down })
}

// Close ends every transaction as unavailable, and every later one.
func (f *Forwarder) Close(now clock.Instant) {
	f.mu.Lock()
	defer f.unlock()
	f.down, f.closed = true, true
	f.resend(now, func(*Request) bool { return true })
	for len(f.delayed) > 0 {
		f.retryDelayed(math.MaxInt64, now)
	}
}

// resend sends the parked requests again, and those in flight that match.
func (f *Forwarder) resend(now clock.Instant, match func(*Request) bool) {
	f.parked = false
	for _, ref := range f.calls.list(func(l *Request) bool { return l.state == parked || match(l) }) {
		if l := f.calls.find(ref); l != nil {
			f.again(l, now)
		}
	}
}

// Tick does what is due.
func (f *Forwarder) Tick(now clock.Instant) {
	f.mu.Lock()
	defer f.unlock()
	f.retryDelayed(now, now)
	f.sendReports(now)
	due := now >= f.nextScan
	if due {
		f.nextScan, f.lastStart = now.Add(scanEvery), cmp.Or(f.lastStart, now)
		f.resting = f.Local == nil && now.Sub(f.lastStart) >= restAfter && f.idle()
	}
	if !f.resting {
		f.Alarm(f.nextScan)
	}
	if !due {
		return
	}
	// A process that was frozen has answers waiting to be read: a request fails
	// only on the second scan that finds it overdue.
	for _, ref := range f.dueRequests(now) {
		switch l := f.calls.find(ref); {
		case l == nil:
		case l.state == queued || l.due > now || l.persists() && (!l.ends() || now.Sub(l.txn.started) < protocol.CallLife):
			f.again(l, now)
		case !l.overdue:
			l.overdue = true
		default:
			f.giveUp(l, protocol.Unavailable, now)
			f.advance(l.txn, now)
		}
	}
	f.tendLeases(now)
	f.tendAllowances(now)
	f.fallback.Sweep(now, 64+f.fallback.Len()/64)
}

// dueRequests lists the requests whose time has come. It looks only if there may be
// one, so that a long queue of waiters costs nothing at most scans.
func (f *Forwarder) dueRequests(now clock.Instant) []uint64 {
	if now < f.nextDue {
		return nil
	}
	f.nextDue = now.Add(reassertEvery)
	return f.calls.list(func(l *Request) bool {
		due := l.due
		if l.state == parked || l.state == sent && l.retry != 0 {
			due = min(due, l.retry)
		}
		f.nextDue = min(f.nextDue, due)
		return due <= now
	})
}

// Calls returns how many requests the forwarder has numbered.
func (f *Forwarder) Calls() uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.calls.serial
}

// Pending reports whether a transaction that had started by the given instant is still
// being asked, however often it has been sent again. Waiters in queues do not count.
func (f *Forwarder) Pending(by clock.Instant) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.allowances.stopped && !f.Reported() ||
		slices.ContainsFunc(f.calls.slots, func(l *Request) bool { return l.open() && l.state != queued && l.txn.started <= by }) ||
		slices.ContainsFunc(f.delayed, func(d delay) bool { return d.live() && !d.txn.Wait && d.txn.started <= by })
}

// Idle reports whether the forwarder has no transaction at all.
func (f *Forwarder) Idle() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.idle()
}

func (f *Forwarder) idle() bool {
	return len(f.calls.free) == len(f.calls.slots) && !slices.ContainsFunc(f.delayed, delay.live) && len(f.hot.keys) == 0
}

// Resting reports whether this is a client that has been idle for a while.
// It then sets no alarm until its next transaction starts.
func (f *Forwarder) Resting() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.resting
}
