// Package replica is a node's share of the buckets: it decides for the
// partitions that the node owns, and keeps copies of those that it backs up.
//
// It is chain replication. A yes travels down the partition's whole chain, and
// only the last holder gives it to the forwarder. Two rules make that safe:
//
//   - Fencing. A holder passes a write on only if its sender has owned the
//     partition ever since deciding. Once the next owner has installed a roster,
//     the old owner can admit nothing, however long it was frozen (chain.go).
//   - Order. A complete copy is always the owner's state as of one version. A
//     holder that has missed a write fetches a snapshot before it passes on
//     another (snapshot.go).
//
// The package does no I/O, starts no goroutines and reads no clock.
package replica

import (
	"math"
	"sync"
	"sync/atomic"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/allowance"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
	"github.com/rlnode/rlnode/internal/core/waitq"
)

// Config is what a Replica needs.
type Config struct {
	Partitions int
	Registry   *buckets.Registry
	Links      *protocol.Table
	Journal    Journal // nil: no data directory
	// Alarm asks for a call of Tick at the given instant, or sooner.
	Alarm func(at clock.Instant)
	// Changed says that Complete, Restoring, DiskFailing or Stored may now answer differently.
	Changed func(now clock.Instant)
}

// Replica is safe for concurrent use, but calls of Tick must not overlap.
// Locks are taken in the order mu, a partition's, the rest.
type Replica struct {
	Config
	self  roster.ID
	parts []partition

	lease      atomic.Int64 // the node decides nothing from this instant on
	solitary   atomic.Bool  // some partition may have no other holder
	lost       atomic.Int64
	incomplete atomic.Int64 // partitions that await their first snapshot
	backlogged atomic.Int64 // bytes of the writes that wait for a snapshot

	mu        sync.Mutex
	view      *view
	member    bool
	tenure    roster.Identity // as of the last roster that listed the node
	transfers transfers
	recovered recovered
	sweeper   sweeper
	terms     *allowance.Terms

	tightness tightness
	outcomes  outcomes
	disk      disk
	horizons  horizons
	waiting   waiting
}

// view is a roster's view with its members' peers.
type view struct {
	*roster.View
	peers []*protocol.Peer
	live  int
	doubt uint64 // the number of its latest doubt, or 0
}

// version orders the writes of a partition: by the roster that its owner had,
// and then by a count that each owner takes over from the last. A roster gives
// a partition one owner, so two writes never share a version.
type version struct {
	term, seq uint64
}

func (v version) before(o version) bool {
	return v.term < o.term || v.term == o.term && v.seq < o.seq
}

// partition has what every op reads first, in the fewest cache lines.
type partition struct {
	mu    sync.Mutex
	due   atomic.Int64 // when its waiters next need a look
	owned bool
	alone bool // owned, with no other holder
	held  bool
	// complete says that the copy has every write that this node has passed on,
	// and so every yes that was given out.
	complete bool
	awaited  bool // it is in doubt, and state that is missing may yet come back
	exposed  bool // see roster.View.Exposed
	listed   bool // in Replica.waiting
	index    uint16
	second   uint16 // chain[1], which saves a cache miss
	queues   waitq.Queues
	owner    roster.ID
	since    uint64  // the roster from which owner is known to have owned it
	entered  uint64  // the roster from which this node is known to have held it
	last     version // of the newest write
	view     *view
	chain    []uint16
	terms    *allowance.Terms // nil unless it is owned, and the roster has allowances
	incoming *incoming        // nil unless the copy needs a snapshot
	buckets  buckets.Partition

	tight   tightKeys
	waiters int // as counted in Replica.waiting
	spares  []spare
}

func (p *partition) successor() *protocol.Peer { return p.view.peers[p.second] }

// New returns a Replica that holds nothing.
func New(cfg Config) *Replica {
	r := &Replica{Config: cfg, self: cfg.Links.Self(), parts: make([]partition, cfg.Partitions)}
	for i := range r.parts {
		r.parts[i].index = uint16(i)
		r.parts[i].buckets.Init(cfg.Registry)
	}
	r.outcomes.registry = cfg.Registry
	r.recovered.onDisk = cfg.Journal != nil
	return r
}

// ServeUntil lets the node decide before the given instant, and no longer.
// Writes from other owners are stored and passed on either way.
func (r *Replica) ServeUntil(lease clock.Instant) { r.lease.Store(int64(lease)) }

// Stop ends deciding, and waits for the decisions under way to reach the journal.
func (r *Replica) Stop() {
	r.ServeUntil(0)
	for i := range r.parts {
		r.parts[i].mu.Lock()
		r.parts[i].mu.Unlock() //nolint:staticcheck // Having had the lock is the point.
	}
}

func (r *Replica) serving(now clock.Instant) bool { return int64(now) < r.lease.Load() }

// Lost counts the partitions that this node has owned at the moment when some of
// their state was given up for lost.
func (r *Replica) Lost() int64 { return r.lost.Load() }

// CountLost adds to Lost.
func (r *Replica) CountLost(partitions int) { r.lost.Add(int64(partitions)) }

// Incomplete counts the copies that this node is still fetching.
func (r *Replica) Incomplete() int { return int(r.incomplete.Load()) }

// Placement is a roster as it concerns this node's buckets.
type Placement struct {
	*roster.View
	// Member says that the roster lists this node's present tenure as live.
	Member bool
	// Doubts has the doubt of each partition, or is nil if there is none.
	Doubts []buckets.Doubt
	// Terms is the roster's allowances, or nil. Unusable says that this node cannot read some.
	Terms    *allowance.Terms
	Unusable bool
	// Foreign reports whether recovered state is from another lineage.
	Foreign func(roster.Identity) bool
}

// Install moves every partition to a new roster.
func (r *Replica) Install(to Placement, now clock.Instant) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.member && !to.Member && r.Journal != nil {
		// A leaver keeps its disk: if the others are lost, its copies are the best that is left.
		// What is written from now on belongs to no tenure, and is never restored.
		r.Journal.Rotate(roster.Identity{ID: r.self, Incarnation: math.MaxUint64}.Append(nil))
	}
	if to.Member {
		r.tenure = to.Find(r.self).Identity()
	}
	next := &view{View: to.View, peers: r.Links.Members(to.Roster), live: to.Live()}
	for i := range to.Roster.Doubts {
		next.doubt = max(next.doubt, to.Roster.Doubts[i].Number)
	}
	// Across a gap anything may have happened to a partition, and changed back.
	gap := r.view == nil || to.Number != r.view.Number+1
	r.transfers.reset()
	if to.Terms == nil || r.terms == nil || to.Terms.Term != r.terms.Term {
		r.beginTerm(to.Unusable)
	}
	if r.terms = to.Terms; len(to.Allowances.Lost) > 0 {
		r.tightness.unabsorbed = len(r.parts)
	}
	solitary, dropped, orphaned := false, make([]bool, len(r.parts)), r.orphanedBy(to.View)
	for i := range r.parts {
		p := &r.parts[i]
		var doubt buckets.Doubt
		if to.Doubts != nil {
			doubt = to.Doubts[i]
		}
		p.mu.Lock()
		p.awaited, p.exposed = doubt.All != 0, to.Exposed(i)
		handsOver := to.Member && r.Journal != nil && !to.Holds(i, r.self)
		if p.held && (orphaned[i] || handsOver && p.exposed) {
			r.setAside(p, now)
		}
		if r.listSpares(p); p.spares != nil && to.Member && !p.awaited && !p.exposed {
			p.spares = nil
			r.rewrite(p)
		}
		wasHeld := p.held
		r.move(p, next, to.Member, gap)
		p.buckets.SetDoubt(doubt)
		r.setTerms(p, to.Terms)
		dropped[i], solitary = wasHeld && !p.held, solitary || p.alone
		if p.needsSnapshot() {
			r.transfers.want(p)
		}
		p.mu.Unlock()
	}
	r.outcomes.dropAll(func(partition int) bool { return dropped[partition] })
	r.solitary.Store(solitary)
	r.view, r.member = next, to.Member
	r.transfers.request(r, now)
	r.recovered.sort(to)
	r.restartDisk(to.Member && to.Find(r.self).Writable())
}

func (r *Replica) move(p *partition, v *view, member, gap bool) {
	i := int(p.index)
	wasIncomplete := p.held && !p.complete
	if owner := v.Owner(i); owner != p.owner || gap {
		p.owner, p.since = owner, v.Number
		r.turnBack(p)
	}
	switch held := member && v.Holds(i, r.self); {
	case !held:
		r.drop(p)
	case !p.held:
		p.held, p.complete, p.entered = true, false, v.Number
	case gap && !v.HadCopy(i, r.self):
		p.complete, p.entered = false, v.Number
	}
	owned := p.held && p.owner == r.self
	// An owner with no copy decides in place of missing holders. The roster has
	// put the partition in doubt, so what it lacks counts as spent.
	p.complete = p.held && (p.complete || owned || v.HadCopy(i, r.self))
	if p.owned && !owned {
		r.dropWaiters(p, func(waitq.Ticket) bool { return true }) // forwarders bring them to the new owner
	}
	p.view, p.chain, p.owned = v, v.Chain(i), owned
	p.buckets.Follow(!owned)
	if p.alone = owned && len(p.chain) == 1; owned && !p.alone {
		p.second = p.chain[1]
	}
	switch isIncomplete := p.held && !p.complete; {
	case isIncomplete && !wasIncomplete:
		r.incomplete.Add(1)
	case wasIncomplete && !isIncomplete:
		r.incomplete.Add(-1)
	}
}

// drop empties a copy that the node no longer holds, and takes it off the disk. Unless it has
// become a spare, a sound disk has the same: the roster could not settle before that.
func (r *Replica) drop(p *partition) {
	if p.held {
		r.turnBack(p)
		p.held, p.complete, p.last = false, false, version{}
		p.buckets.Clear()
		r.rewrite(p)
	}
}

// Complete reports whether every copy is complete, and on disk if the roster counts on that.
func (r *Replica) Complete() bool {
	return r.incomplete.Load() == 0 && r.checkpointed()
}

// Tick does what is due.
func (r *Replica) Tick(now clock.Instant) {
	r.grantWaiters(now)
	r.watchDisk(now)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.transfers.request(r, now)
	r.recovered.send(r, now)
	r.scanForTight(now)
	r.absorbLost(now)
	r.sweeper.run(r, now)
}
