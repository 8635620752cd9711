package membership

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
	"github.com/rlnode/rlnode/internal/core/walltime"
)

// Digests lets nodes notice that their limits or settings differ.
type Digests struct {
	File, Settings uint64
}

// status is all that a node tells the others, repeated as its heartbeat. It
// describes a state, never an event, so losing one only delays matters.
type status struct {
	Incarnation uint64
	Member      bool // of the roster below
	Healthy     bool
	Leaving     bool
	// SeedsAnswered says that the node may found a cluster, and Candidate that it
	// could lead one that has no running member.
	SeedsAnswered, Candidate bool
	LeaseShort               bool        // it wants this status echoed at once
	Forgotten                []roster.ID // by an operator, on this node
	Cuts                     []cut       // by ID
	// Lost counts the routes that the node has ever lost, and Losses lists the
	// recent ones. A stream may be back before any status has shown it cut.
	Lost   uint64
	Losses []loss

	Cluster, Number uint64
	Size            int
	// Ready: a member has all its copies; anyone else reaches every member.
	Ready                  bool
	Restoring, DiskFailing bool // see Copies
	// Upgrading says that the node has a data directory in format 1, and Awaiting
	// that a member of that directory's roster has yet to join.
	Upgrading, Awaiting bool
	Released            []releasedMember // of such rosters
	Digests             Digests
	Allowances          AllowanceStatus

	// While not a member:
	Self roster.Member
	// Circle sums the IDs of this node and of the other outsiders that it has
	// working streams to. Nodes with equal circles all reach each other.
	Circle uint64
}

// cut is a peer that a node cannot use its own stream to.
type cut struct {
	ID   roster.ID
	Deaf bool // the node hears nothing from it
	Gone bool // the node has evidence that it is dead
}

// loss is the last time that a node's route to a peer may have dropped something.
type loss struct {
	ID     roster.ID
	Number uint64 // status.Lost, just after it
}

// lossShownFor outlasts any request that the loss may have hit, but for a waiter's,
// which is repeated anyway.
const lossShownFor = 5 * time.Second

func (s *status) cut(id roster.ID) (cut, bool) {
	i, found := slices.BinarySearchFunc(s.Cuts, id, func(c cut, id roster.ID) int { return cmp.Compare(c.ID, id) })
	if !found {
		return cut{}, false
	}
	return s.Cuts[i], true
}

// append also returns the length of the part that every peer needs promptly;
// only the leader is waiting for the rest.
func (s *status) append(b []byte) (_ []byte, urgent int) {
	b = codec.Flags(codec.Uint(b, s.Incarnation), s.Member, s.Healthy, s.Leaving, s.SeedsAnswered, s.Candidate, s.LeaseShort)
	b = codec.Uint(b, uint64(len(s.Forgotten)))
	for _, id := range s.Forgotten {
		b = codec.Fixed(b, id)
	}
	b = codec.Uint(b, uint64(len(s.Cuts)))
	for _, c := range s.Cuts {
		b = codec.Flags(codec.Fixed(b, c.ID), c.Deaf, c.Gone)
	}
	b = codec.Fixed(codec.Uint(b, s.Lost), s.Cluster)
	urgent = len(b)
	b = codec.Uint(b, uint64(len(s.Losses)))
	for _, l := range s.Losses {
		b = codec.Uint(codec.Fixed(b, l.ID), l.Number)
	}
	b = codec.Flags(codec.Uint(codec.Uint(b, s.Number), uint64(s.Size)), s.Ready, s.Restoring, s.DiskFailing, s.Upgrading, s.Awaiting)
	b = appendReleased(b, s.Released)
	b = s.Allowances.append(codec.Fixed(codec.Fixed(b, s.Digests.File), s.Digests.Settings))
	if !s.Member {
		b = codec.Fixed(s.Self.Append(b), s.Circle)
	}
	return b, urgent
}

func readStatus(in *codec.Reader) status {
	s := status{Incarnation: in.Uint()}
	in.Flags(&s.Member, &s.Healthy, &s.Leaving, &s.SeedsAnswered, &s.Candidate, &s.LeaseShort)
	for n := in.Count(); n > 0 && in.Err() == nil; n-- {
		s.Forgotten = append(s.Forgotten, in.Fixed())
	}
	for n := in.Count(); n > 0 && in.Err() == nil; n-- {
		c := cut{ID: in.Fixed()}
		in.Flags(&c.Deaf, &c.Gone)
		s.Cuts = append(s.Cuts, c)
	}
	s.Lost, s.Cluster = in.Uint(), in.Fixed()
	for n := in.Count(); n > 0 && in.Err() == nil; n-- {
		s.Losses = append(s.Losses, loss{ID: in.Fixed(), Number: in.Uint()})
	}
	s.Number, s.Size = in.Uint(), in.Below(roster.MaxMembers+1)
	in.Flags(&s.Ready, &s.Restoring, &s.DiskFailing, &s.Upgrading, &s.Awaiting)
	s.Released = readReleased(in)
	s.Digests = Digests{File: in.Fixed(), Settings: in.Fixed()}
	s.Allowances = readAllowanceStatus(in)
	if !s.Member {
		s.Self, s.Circle = roster.ReadMember(in), in.Fixed()
	}
	return s
}

// told is what this node last said.
type told struct {
	status    status
	body      []byte
	urgent    int
	seq       uint64
	seqAt     clock.Instant // when seq last rose
	steps     uint64        // of the calendar
	addressed []byte        // the echo for one peer, seq and seqAt, the clocks, then body
	spare     []byte
	at        time.Duration // of the last heartbeat to everyone

	newsAt time.Duration // when news last went out between heartbeats
	// owesEveryone and owesOutsiders say that there is news for every peer, or
	// for those that are not members.
	owesEveryone, owesOutsiders bool
}

func (m *Membership) currentStatus(now clock.Instant) status {
	copies := m.Host.Copies()
	s := status{
		Incarnation: m.Self.Incarnation, Member: m.member, Healthy: m.member && m.healthy && m.phase != Stopped, Leaving: m.leaving && !m.awaitedBack(),
		LeaseShort: m.leaseShort(now), Forgotten: slices.Clone(m.forgotten), Lost: m.routesLost,
		Restoring: copies.Restoring, DiskFailing: copies.DiskFailing, Upgrading: m.memory.upgrading, Released: m.memory.released,
		Awaiting: m.memory.released != nil && (!m.member || m.absentReleased() != nil), Digests: m.Host.Digests(), Self: m.Self,
		Allowances: m.Host.Allowances(now),
	}
	for _, p := range m.peers {
		if !p.good {
			s.Cuts = append(s.Cuts, cut{ID: p.ID, Deaf: p.deaf, Gone: p.evidence()})
		}
		if p.loss != 0 && p.entry != nil && m.awake-p.lossAt < lossShownFor {
			s.Losses = append(s.Losses, loss{ID: p.ID, Number: p.loss})
		}
	}
	if m.view != nil {
		s.Cluster, s.Number, s.Size = m.view.Cluster, m.view.Number, m.view.Live()
	}
	if m.member {
		s.Ready = copies.Complete
		return s
	}
	s.SeedsAnswered, s.Candidate = m.seedsAnswered(), m.candidate()
	// A node must not get a seat that its restart would know nothing of.
	s.Ready, s.Circle = m.view != nil && m.Host.Saved(m.memory.ticket), m.Self.ID
	for _, p := range m.peers {
		switch {
		case p.entry != nil:
			s.Ready = s.Ready && p.reachable() && (m.confirmed(p) || m.awake-p.known >= m.outlasting(dialTimeout, redialTrips))
		case m.confirmed(p):
			s.Circle += p.ID
		}
	}
	return s
}

// beat is the time between heartbeats. Every pair of nodes exchanges them,
// so large clusters space them out.
func (m *Membership) beat() time.Duration { return beatFor(len(m.peers)) }

func beatFor(nodes int) time.Duration {
	return min(max(time.Duration(nodes)*2500*time.Microsecond, 150*time.Millisecond), time.Second)
}

// audience says who is due this node's status, apart from the leader. News
// goes out at once, and then no more until a pause that grows with the number
// of streams: while a large cluster forms, every one that opens is news.
func (m *Membership) audience() (everyone, outsiders bool) {
	t, n := &m.told, time.Duration(len(m.peers))
	switch wait := t.newsAt + n*n*5*time.Microsecond - m.awake; {
	case m.awake-t.at >= m.beat():
		everyone = true
	case !t.owesOutsiders && !t.owesEveryone:
		return false, false
	case wait > 0:
		m.Alarm(m.lastTick.Add(wait))
		return false, false
	default:
		everyone, t.newsAt = t.owesEveryone, m.awake
	}
	if everyone {
		t.at = m.awake
	}
	t.owesEveryone, t.owesOutsiders = false, false
	return everyone, true
}

// tell sends the node's status to whoever has not had it, or is due a heartbeat.
func (m *Membership) tell(now clock.Instant) {
	t := &m.told
	t.status = m.currentStatus(now)
	body, urgent := t.status.append(t.spare[:0])
	changed := !bytes.Equal(body, t.body)
	t.owesOutsiders = t.owesOutsiders || changed
	t.owesEveryone = t.owesEveryone || !bytes.Equal(body[:urgent], t.body[:t.urgent])
	t.spare, t.body, t.urgent = t.body, body, urgent
	everyone, outsiders := m.audience()
	if steps := m.calendar.Steps(); steps != t.steps { // A step goes ahead of every write that it dates.
		t.steps, everyone = steps, true
	}
	if changed || everyone {
		t.seq, t.seqAt = t.seq+1, now
	}
	var leader *peer
	if changed {
		leader = m.leader()
		m.Alarm(m.lastTick) // as the leader, this node may have been waiting for itself
	}
	for _, p := range m.peers {
		if !everyone && !p.untold && p != leader && (!outsiders || p.entry != nil) {
			continue
		}
		p.untold = false
		t.addressed = codec.Uint(t.addressed[:0], p.trips.held(now))
		t.addressed = codec.Uint(codec.Uint(t.addressed, uint64(p.sentAt)), m.LastAccepted())
		// The clocks are read afresh even for an old status: a joiner whose own is wrong keeps the time that it first hears.
		t.addressed = append(m.calendar.Report(now).Append(codec.Uint(codec.Uint(t.addressed, t.seq), uint64(t.seqAt))), body...)
		// On its own stream even while that seems cut: this is how a heal shows.
		direct := p.Direct()
		if direct != nil {
			direct.Send(p.ID, protocol.Status, t.addressed)
		}
		if p.Route() != direct {
			p.Send(protocol.Status, t.addressed)
		}
	}
}

// noteLosses tells the host of the routes that the member p has lost since it
// had lost known, if this node's requests may have used them.
func (m *Membership) noteLosses(p *peer, known uint64, now clock.Instant) {
	for _, l := range p.status.Losses {
		switch other := m.byID[l.ID]; {
		case l.Number <= known:
		case l.ID == m.Self.ID:
			m.Host.Severed(p.ID, l.ID, now)
		case other == nil || other.entry == nil || other.route == nil:
		case other.route.Peer == p.Peer: // p relays for it
			m.Host.Rerouted(l.ID, true, now)
		default:
			m.Host.Severed(p.ID, l.ID, now)
		}
	}
}

func (m *Membership) receiveStatus(p *peer, in *codec.Reader, now clock.Instant) {
	held := in.Uint()
	echoed := echo{at: clock.Instant(in.Uint()), accepted: in.Uint()}
	seq, sentAt, report := in.Uint(), clock.Instant(in.Uint()), walltime.ReadReport(in, now)
	if seq < p.statusSeq {
		return
	}
	// An echo counts only beside the status that it came with, which says whose roster it means.
	if p.echo = echoed; m.leaseShort(now) {
		m.Alarm(now)
	}
	if seq == p.statusSeq {
		return
	}
	if p.statusSeq == 0 { // A newcomer is new evidence: it may have replaced a node whose status still counts.
		m.survivedAt = 0
	}
	stepped := p.statusSeq > 0 && report.Steps() != p.clock.Steps()
	p.statusSeq, p.statusAt, p.sentAt, p.clock = seq, m.awake, sentAt, report
	p.trips.heardAt = now
	p.trips.note(echoed.at, held, now)
	defer func() {
		if p.status.LeaseShort {
			p.untold = true
			m.Alarm(now)
		}
		if stepped { // The next item on its stream may be dated by the new time.
			m.compareClocks(now)
			m.tell(now)
		}
	}()
	if bytes.Equal(in.Rest(), p.statusBody) {
		return
	}
	body := in.Rest()
	s := readStatus(in)
	if in.Err() != nil || !s.Member && s.Self.ID != p.ID {
		in.Fail()
		return
	}
	known, healed := p.status.Lost, len(s.Cuts) < len(p.status.Cuts)
	p.status, p.statusBody = s, append(p.statusBody[:0], body...)
	if p.newStream { // it came through a relay, so it may be older than the stream
		m.forgetOldStream(p)
	}
	if p.entry != nil {
		m.noteLosses(p, known, now)
		if healed && p.route != nil { // Requests that it turned back for want of a successor need not wait for a scan.
			m.Host.Rerouted(p.ID, false, now)
		}
	}
	m.Alarm(now)
}
