package replica

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
)

// Journal is the data directory. None of its methods blocks. It reports commits
// to Replica.Flushed, and asks for partitions through Replica.Snapshot.
type Journal interface {
	Append(partition int, state []byte)
	Dirty(partition int)
	Replace(partition int, state []byte)
	SetMeta(name string, value []byte)
	// Sync asks for a commit of everything so far. Tickets rise.
	Sync() (ticket uint64)
	// Rotate ends the generation of records, and starts one with the given label.
	Rotate(label []byte)
	DropEarlier()
}

const (
	// A disk counts as failing when a commit fails, when a durable write has waited
	// for slowAfter, or when any commit has taken hungAfter. It works again once
	// none of that has happened for mendedAfter.
	slowAfter   = 400 * time.Millisecond
	hungAfter   = 5 * time.Second
	mendedAfter = 3 * time.Second
	// probeEvery is how often a commit is asked for only to see that it is made.
	probeEvery = 500 * time.Millisecond
	// maxStep bounds the time between two ticks that counts against the disk. A
	// longer gap means that the process was not running.
	maxStep = 100 * time.Millisecond
	// A disk that hangs must not gather writes without end.
	maxAwaiting = 100_000
)

// disk is the replica's dealings with its Journal.
//
// A durable yes is on the disk of every holder that the roster counts on, so that
// any one of those disks can end a doubt. Each holder asks for a commit as the
// write passes down the chain, so the commits overlap. The response then passes
// back up, and waits at each holder for that commit.
type disk struct {
	scratch  sync.Pool
	writable atomic.Bool // the roster counts on this disk
	broken   atomic.Bool // its last commit failed

	mu             sync.Mutex
	stored, failed uint64 // the last tickets that were committed, and that were not
	checkpoint     uint64 // the commit that Complete waits for, or 0
	watched        uint64 // the last ticket that Stored was asked about
	awaiting       []awaiting

	awake     time.Duration // see maxStep
	lastTick  clock.Instant
	probe     uint64
	probedAt  time.Duration
	failUntil time.Duration
}

type awaiting struct {
	ticket uint64
	since  time.Duration
	write  write
}

// syncBytes is the size of an entry in write.syncs: a holder's ID and its ticket.
const syncBytes = 16

// journal appends to p's log the state that the function appends.
func (r *Replica) journal(p *partition, state func([]byte) []byte) {
	buf, _ := r.disk.scratch.Get().(*[]byte)
	if buf == nil {
		buf = new([]byte)
	}
	*buf = state((*buf)[:0])
	r.Journal.Append(int(p.index), *buf)
	r.disk.scratch.Put(buf)
}

// rewrite has the journal take p whole, at its next commit.
func (r *Replica) rewrite(p *partition) {
	if r.Journal != nil {
		r.Journal.Dirty(int(p.index))
	}
}

// Redate has the journal take every partition anew, after a step of the clock that
// dates it. The step would otherwise pass for time in which buckets have refilled.
// Horizons are dated by it too, so they are asked for anew.
func (r *Replica) Redate() {
	r.horizons.forget(math.MaxInt64)
	if r.Journal != nil {
		for i := range r.parts {
			r.Journal.Dirty(i)
		}
		r.Journal.Sync()
	}
}

// Snapshot gives the journal the whole of a partition.
func (r *Replica) Snapshot(partition int, now clock.Instant) {
	p := &r.parts[partition]
	p.mu.Lock()
	defer p.mu.Unlock()
	var state []byte
	if p.held {
		state = r.copyOf(p).snapshot(now)
	}
	r.Journal.Replace(partition, p.withSpares(state, now))
}

// planDisks sets which disks the write of op must wait for, or says why there
// can be none. Then nothing has been charged.
func (r *Replica) planDisks(p *partition, op *buckets.Op, w *write) protocol.Fault {
	if !op.Spec.Rule.Durable {
		return 0
	}
	return r.planDurable(p, w)
}

func (r *Replica) planDurable(p *partition, w *write) protocol.Fault {
	anyDisk, otherWritable := false, false
	for i, m := range p.chain {
		holder := &p.view.Members[m]
		anyDisk, otherWritable = anyDisk || holder.Disk, otherWritable || i > 0 && holder.Writable()
	}
	writable, broken := r.disk.writable.Load(), r.disk.broken.Load()
	switch {
	case !anyDisk:
		return protocol.NoDisk
	case broken && !otherWritable:
		return protocol.Unavailable
	case broken && writable:
		return protocol.Again // the next roster leaves this disk out
	}
	// Where every disk is slow, waiting for them is better than refusing.
	w.durable, w.everyDisk = true, !writable && !otherWritable
	return 0
}

// beginSync asks for the commit that a durable write needs of this node.
func (r *Replica) beginSync(w *write) {
	if w.durable && r.Journal != nil && !w.skipped && (w.everyDisk || r.disk.writable.Load()) {
		w.awaitAt(r.self, r.Journal.Sync())
	}
}

// awaitAt has the response to w wait at a holder for what has the given ticket there.
func (w *write) awaitAt(holder roster.ID, ticket uint64) {
	w.syncs = codec.Fixed(codec.Fixed(slices.Clip(w.syncs), holder), ticket)
}

// finishChain is finish at the last holder. If no disk has taken a durable write, a roster that
// its owner lacked has left out those that it counted on.
func (r *Replica) finishChain(w *write) {
	if n := len(w.syncs); w.durable && (n == 0 || binary.LittleEndian.Uint64(w.syncs[n-8:]) >= horizonTicket) {
		w.outcome = protocol.Outcome{Fault: protocol.Again}
	}
	r.finish(w)
}

// finish responds to a write that every holder has, once it is on their disks.
func (r *Replica) finish(w *write) {
	for n := len(w.syncs); n > 0 && w.outcome.Fault == 0; n = len(w.syncs) {
		holder, ticket := binary.LittleEndian.Uint64(w.syncs[n-syncBytes:]), binary.LittleEndian.Uint64(w.syncs[n-8:])
		if holder != r.self {
			if item, ok := r.Links.Find(holder).Item(protocol.Synced); ok {
				item.B = w.appendResponse(item.B)
				item.Send()
			}
			return
		}
		if w.syncs = w.syncs[:n-syncBytes]; ticket < horizonTicket && r.disk.await(ticket, w) || ticket >= horizonTicket && r.horizons.await(ticket, w) {
			return
		}
	}
	r.respond(w)
}

// ReceiveSynced takes a write back from the later holders, whose disks have it.
func (r *Replica) ReceiveSynced(in *codec.Reader) error {
	var w write
	if w.readResponse(in); in.Err() == nil {
		r.finish(&w)
	}
	return in.Err()
}

// await keeps w until the commit with the given ticket, and reports whether it
// had to. If that commit has failed, the forwarder is told to ask again, which
// succeeds once the roster has left this disk out.
func (d *disk) await(ticket uint64, w *write) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case ticket <= d.stored:
	case ticket <= d.failed || len(d.awaiting) >= maxAwaiting:
		w.outcome = protocol.Outcome{Fault: protocol.Again}
	default:
		d.awaiting = append(d.awaiting, awaiting{ticket, d.awake, *w})
		d.awaiting[len(d.awaiting)-1].write.syncs = bytes.Clone(w.syncs)
		return true
	}
	return false
}

// resume takes out the writes that match, and ends them, or with again turns them back.
func (r *Replica) resume(match func(*awaiting) bool, again bool) {
	d := &r.disk
	var done []write
	d.mu.Lock()
	d.awaiting = slices.DeleteFunc(d.awaiting, func(a awaiting) bool {
		if match(&a) {
			done = append(done, a.write)
		}
		return match(&a)
	})
	d.mu.Unlock()
	for i := range done {
		if again {
			done[i].outcome = protocol.Outcome{Fault: protocol.Again}
		}
		r.finish(&done[i])
	}
}

// Flushed says that the commits up to ticket have been made, or have failed. A
// commit that is made includes whatever the failed ones before it lacked.
func (r *Replica) Flushed(ticket uint64, err error, now clock.Instant) {
	d := &r.disk
	d.mu.Lock()
	news := d.stored < d.watched || err != nil && d.failUntil <= d.awake
	if d.broken.Store(err != nil); err != nil {
		d.failed, d.failUntil = max(d.failed, ticket), d.awake+mendedAfter
	} else {
		d.stored = max(d.stored, ticket)
	}
	d.mu.Unlock()
	r.Links.Together(now, func() { r.resume(func(a *awaiting) bool { return a.ticket <= ticket }, err != nil) })
	if news {
		r.Changed(now)
	}
}

// Stored reports whether everything before the given Sync is on disk. If it is
// not, Config.Changed is called when it is.
func (r *Replica) Stored(ticket uint64) bool {
	d := &r.disk
	d.mu.Lock()
	defer d.mu.Unlock()
	d.watched = max(d.watched, ticket)
	return d.stored >= ticket
}

// checkpointed reports whether the disk has everything from before the first
// call under this roster, or is not counted on.
func (r *Replica) checkpointed() bool {
	d := &r.disk
	if r.Journal == nil || !d.writable.Load() {
		return true
	}
	d.mu.Lock()
	if d.checkpoint == 0 {
		d.checkpoint = r.Journal.Sync()
	}
	checkpoint := d.checkpoint
	d.mu.Unlock()
	return r.Stored(checkpoint)
}

// restartDisk makes checkpointed wait for a fresh commit.
func (r *Replica) restartDisk(writable bool) {
	d := &r.disk
	d.mu.Lock()
	d.checkpoint = 0
	d.mu.Unlock()
	if d.writable.Swap(writable) && !writable {
		r.resume(func(a *awaiting) bool { return !a.write.everyDisk }, true)
	}
}

// DiskFailing reports whether durable writes should stop waiting for this node's disk.
func (r *Replica) DiskFailing() bool {
	r.disk.mu.Lock()
	defer r.disk.mu.Unlock()
	return r.disk.awake < r.disk.failUntil
}

func (r *Replica) watchDisk(now clock.Instant) {
	if r.Journal == nil {
		return
	}
	d := &r.disk
	d.mu.Lock()
	defer d.mu.Unlock()
	d.awake, d.lastTick = d.awake+min(max(now.Sub(d.lastTick), 0), maxStep), now
	probing, wasFailing := d.probe > max(d.stored, d.failed), d.awake < d.failUntil
	if !probing && d.awake-d.probedAt >= probeEvery {
		d.probe, d.probedAt = r.Journal.Sync(), d.awake
	}
	// Durable writes no longer wait for a disk that is failing, so the probe speaks for them.
	late := probing && (d.awake-d.probedAt >= hungAfter || wasFailing && d.awake-d.probedAt >= slowAfter)
	if late || len(d.awaiting) > 0 && d.awake-d.awaiting[0].since >= slowAfter {
		if d.failUntil = d.awake + mendedAfter; !wasFailing {
			r.Changed(now)
		}
	}
}
