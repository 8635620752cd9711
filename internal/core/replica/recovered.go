package replica

import (
	"bytes"
	"slices"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
	"github.com/rlnode/rlnode/internal/core/waitq"
)

const (
	restoreWindow  = 1024 // pieces in flight
	restoreBytes   = 1 << 20
	restoreTimeout = time.Second
)

// recovered is state that is part of no chain: read from disk, set aside as a spare, or kept
// after an eviction or from another cluster. What becomes of it depends on the roster:
//
//	its partition is not in doubt     dropped: the cluster's copy is newer
//	but its holders' disks all fail   kept: it may have yeses that those lack
//	its tenure is a doubt's Source    restored: it is the newest complete copy
//	a doubt awaits other holders      kept, in case they never come
//	a doubt has been written off      restored: it is better than nothing
//	it is from another lineage        restored: neither copy is the newer
//
// Restoring keeps the more spent state of each key. Doing that with a stale copy
// of a partition that is not in doubt would undo resets and refunds.
type recovered struct {
	sending, kept []piece
	count         uint64
	onDisk        bool              // the journal may have earlier generations
	registry      *buckets.Registry // for replaying the journal in its own time
}

type piece struct {
	id        uint64
	tenure    roster.Identity
	foreign   bool
	source    bool // it is the one complete copy that ends a doubt
	spare     bool // it was never counted as complete, so it cannot end a doubt
	partition int
	state     []byte
	// When state was written: an instant, or for state from disk a wall time. That
	// is compared with the present only once the node has met other nodes' clocks.
	at   clock.Instant
	wall time.Time
	due  clock.Instant // when to send it again
}

func (s *recovered) add(c piece) {
	for rest := c.state; len(rest) > 0; {
		s.count++
		c.id = s.count
		c.state, rest = buckets.Cut(rest, chunkBytes)
		s.kept = append(s.kept, c)
	}
}

// Chunk is state that was written to the journal at one time.
type Chunk struct {
	Wall    int64 // Unix nanoseconds
	Records []byte
}

// Recover takes one partition from one generation of the journal, whose label
// names the tenure that wrote it. Each chunk overwrites those before it.
func (r *Replica) Recover(label []byte, partition int, chunks []Chunk) error {
	if len(chunks) == 0 || partition >= len(r.parts) {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	s := &r.recovered
	if s.registry == nil {
		s.registry = buckets.NewRegistry(0)
	}
	const end = clock.Instant(protocol.MaxFor) + 1
	last := time.Unix(0, chunks[len(chunks)-1].Wall)
	s.registry.SetWall(end, last)
	scratch := newScratch(s.registry, partition)
	defer scratch.buckets.Clear()
	in := codec.NewReader(label)
	tenure := roster.ReadIdentity(&in)
	for _, c := range chunks {
		for state, age, rest, ok := cutSpare(c.Records); ok; state, age, rest, ok = cutSpare(rest) {
			s.add(piece{tenure: tenure, spare: true, partition: partition, state: bytes.Clone(state), wall: time.Unix(0, c.Wall).Add(-age)})
			c.Records = rest
		}
		if err := scratch.load(c.Records, end.Add(-ageOf(time.Unix(0, c.Wall), last)), false); err != nil {
			return err
		}
	}
	scratch.buckets.Sweep(end, scratch.buckets.Len())
	s.add(piece{tenure: tenure, partition: partition, state: scratch.snapshot(end), wall: last})
	return nil
}

// ageOf is the time from then to now. A wall clock that has gone back refills nothing.
func ageOf(then, now time.Time) time.Duration { return min(max(now.Sub(then), 0), protocol.MaxFor) }

func newScratch(registry *buckets.Registry, partition int) copyOf {
	scratch := copyOf{uint16(partition), new(buckets.Partition), new(outcomes)}
	scratch.buckets.Init(registry)
	return scratch
}

// Abandon turns every copy into recovered state, because the tenure that held
// them has ended. next labels what the node writes from now on.
func (r *Replica) Abandon(next roster.Identity, now clock.Instant) {
	r.mu.Lock()
	defer r.mu.Unlock()
	// The old tenure's journal must be complete before it ends, and must get no
	// more writes after that, so every partition is fenced first.
	for i := range r.parts {
		p := &r.parts[i]
		p.mu.Lock()
		p.owner, p.owned, p.alone = 0, false, false
		p.buckets.Follow(true)
		r.dropWaiters(p, func(waitq.Ticket) bool { return true })
		r.setTerms(p, nil)
		r.listSpares(p)
		var state []byte
		if p.held {
			state = r.copyOf(p).snapshot(now)
			r.recovered.add(piece{tenure: r.tenure, partition: i, state: state, at: now})
		}
		// The journal may have dropped writes that it meant to make up for with a snapshot.
		if r.Journal != nil && (p.held || p.spares != nil) {
			r.Journal.Replace(i, p.withSpares(state, now))
		}
		p.mu.Unlock()
	}
	if r.Journal != nil {
		r.Journal.Rotate(next.Append(nil))
	}
	for i := range r.parts {
		p := &r.parts[i]
		p.mu.Lock()
		p.spares = nil
		r.drop(p)
		p.mu.Unlock()
	}
	r.outcomes.dropAll(func(int) bool { return true })
	r.incomplete.Store(0)
	r.transfers.reset()
	r.abandonHorizons()
	r.view, r.terms, r.member, r.recovered.onDisk = nil, nil, false, true
}

// orphanedBy says which partitions v is the first to put in a new doubt.
func (r *Replica) orphanedBy(v *roster.View) []bool {
	orphaned := make([]bool, len(r.parts))
	for i := range v.Doubts {
		if d := &v.Doubts[i]; r.view != nil && d.Number > r.view.Number && d.Stage != roster.Lost {
			for p := range d.Each(len(orphaned)) {
				orphaned[p] = true
			}
		}
	}
	return orphaned
}

// sort decides, under a new roster, what to send, keep and drop.
func (s *recovered) sort(to Placement) {
	all := slices.Concat(s.sending, s.kept)
	if s.sending, s.kept, s.registry = nil, nil, nil; !to.Member || len(all) == 0 {
		s.kept = all
		return
	}
	type call struct {
		anyone, found bool
		source        roster.Identity
	}
	doubts := make([][]call, to.Partitions())
	for i := range to.Roster.Doubts {
		if d := &to.Roster.Doubts[i]; d.Stage != roster.Lost {
			source, found := to.Source(d)
			for p := range d.Each(len(doubts)) {
				doubts[p] = append(doubts[p], call{d.Stage == roster.WrittenOff && !found, found, source})
			}
		}
	}
	for _, c := range all {
		c.source = !c.spare && slices.ContainsFunc(doubts[c.partition], func(d call) bool { return d.found && d.source == c.tenure })
		switch c.foreign, c.due = to.Foreign(c.tenure), 0; {
		case c.foreign || c.source || slices.ContainsFunc(doubts[c.partition], func(d call) bool { return d.anyone }):
			s.sending = append(s.sending, c)
		case doubts[c.partition] != nil || to.Exposed(c.partition):
			s.kept = append(s.kept, c)
		}
	}
}

// Restoring reports whether the node has recovered state that its roster calls
// for, or has any and is not yet a member.
func (r *Replica) Restoring() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.recovered.sending) > 0 || !r.member && len(r.recovered.kept) > 0
}

// DropEarlier erases the earlier tenures from the journal, if none of their
// state is left and release, which is asked only then, agrees.
func (r *Replica) DropEarlier(release func() bool) {
	r.mu.Lock()
	s := &r.recovered
	spent := s.onDisk && len(s.sending)+len(s.kept) == 0
	r.mu.Unlock()
	if !spent || !release() {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.onDisk = false; r.Journal != nil {
		r.Journal.DropEarlier()
	}
}

// send waits for a settled roster. Every holder in a chain is then complete, so
// what the chain acknowledges is as safe as any yes.
func (s *recovered) send(r *Replica, now clock.Instant) {
	v := r.view
	if len(s.sending) == 0 || !r.member || !v.Settled() {
		return
	}
	bytes := 0
	for i := 0; i < min(len(s.sending), restoreWindow) && bytes < restoreBytes; i++ {
		c := &s.sending[i]
		bytes += len(c.state)
		if now < c.due {
			continue
		}
		age := max(now.Sub(c.at), 0)
		if c.at == 0 {
			age = ageOf(r.Registry.Stepped(c.wall), r.Registry.Wall(now))
		}
		if item, ok := v.peers[v.Chain(c.partition)[0]].Item(protocol.Restore); ok {
			c.due = now.Add(restoreTimeout + 8*r.Links.RoundTrip()) // A full window takes as long in TCP's slow start.
			item.B = codec.Uint(codec.Uint(codec.Uint(item.B, c.id), uint64(c.partition)), uint64(age))
			item.B = codec.Bytes(codec.Flags(item.B, c.foreign, c.source), c.state)
			item.Send()
		}
	}
}

// ReceiveRestore merges the state of a Restore item, and replicates it.
func (r *Replica) ReceiveRestore(from roster.ID, in *codec.Reader, now clock.Instant) error {
	w := write{ticket: waitq.Ticket{Forwarder: from, Call: in.Uint()}, restore: true}
	w.outcome.Status = buckets.Granted
	p, age := &r.parts[in.Below(len(r.parts))], in.Uint()
	var foreign, source bool
	in.Flags(&foreign, &source)
	state := in.Bytes()
	if in.Err() != nil || age > uint64(protocol.MaxFor) {
		return codec.ErrMalformed
	}
	// Brought up to now, the state needs no age of its own further down.
	scratch := newScratch(r.Registry, int(p.index))
	defer scratch.buckets.Clear()
	r.loadUsable(scratch, state, now-clock.Instant(age), true)
	if !source {
		// A merge may keep another copy's bucket, which never had these calls.
		// Undoing one would then give back some other call's units.
		scratch.outcomes = new(outcomes)
		scratch.buckets.Disown()
	}
	state = scratch.snapshot(now)

	p.mu.Lock()
	defer p.mu.Unlock()
	// Once the doubt has ended, a late duplicate could undo a reset.
	if !p.owned || !foreign && !p.awaited {
		return nil
	}
	// Its sender may forget it if the roster counts on this disk.
	if fault := r.planDurable(p, &w); fault == protocol.Again || fault == protocol.Unavailable && r.disk.writable.Load() {
		return nil
	}
	if err := r.copyOf(p).load(state, now, true); err != nil {
		return err
	}
	r.rewrite(p)
	scratch.buckets.Needs(now, func(n buckets.Need) { r.want(p, n, now) })
	r.start(p, &w, func(b []byte) []byte { return append(b, state...) })
	return nil
}

// ReceiveRestored stops sending a piece that every holder now has. Their disks may all be
// failing, so it is kept as a spare until a roster shows that one is not.
func (r *Replica) ReceiveRestored(id uint64, now clock.Instant) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := &r.recovered
	window := s.sending[:min(len(s.sending), restoreWindow)]
	if i := slices.IndexFunc(window, func(c piece) bool { return c.id == id }); i >= 0 {
		if c := s.sending[i]; r.Journal != nil && (!c.foreign || r.view != nil && r.view.Exposed(c.partition)) {
			c.tenure, c.spare = r.tenure, true
			s.kept = append(s.kept, c)
		}
		s.sending[i] = s.sending[0]
		s.sending[0] = piece{}
		if s.sending = s.sending[1:]; len(s.sending) == 0 {
			r.Changed(now)
		}
		r.Alarm(now)
	}
}
