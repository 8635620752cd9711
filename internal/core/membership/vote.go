package membership

import (
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
)

const (
	// voteTimeout is how long a phase may take, beyond its round trip, before another round is tried,
	// plus up to as much again at random, so that duelling proposers stop
	// outbidding each other. It doubles with each round, up to maxVoteDoublings
	// times, until it suits the slowest disk and link of a quorum.
	voteTimeout      = 150 * time.Millisecond
	maxVoteDoublings = 4
)

// vote is one instance of single-decree Paxos, which chooses the roster after
// the current one. The acceptors are the current roster's seats. Any node may
// propose, and a proposer keeps nothing on disk, since no other process can
// draw its ballots.
type vote struct {
	acceptor
	// reply waits until the acceptor's state is on disk. A vote that a restart
	// could forget would let two rosters be chosen for one number, so a node
	// whose disk fails does not vote. Only the latest reply is worth keeping.
	reply *reply
	// cast says that an Accepted has left this node, which ends its part in leases.
	cast bool

	// As a proposer.
	ballot    ballot
	rounds    int
	highest   uint64         // round seen
	value     *roster.Roster // nil until phase 1 finds one, or phase 2 begins
	valueAt   ballot         // when value was accepted before, if it was
	accepting bool           // in phase 2
	answered  map[roster.ID]bool
	retryAt   time.Duration
}

// acceptor is the part of a vote that is saved.
type acceptor struct {
	promised   ballot // no lower ballot will be accepted
	acceptedAt ballot
	accepted   *roster.Roster // nil until acceptedAt is set
}

type ballot struct {
	round    uint64
	proposer roster.ID
}

func (b ballot) less(o ballot) bool {
	return b.round < o.round || b.round == o.round && b.proposer < o.proposer
}

func (b ballot) append(to []byte) []byte { return codec.Fixed(codec.Uint(to, b.round), b.proposer) }

func readBallot(in *codec.Reader) ballot { return ballot{round: in.Uint(), proposer: in.Fixed()} }

// voteMessage is the body of a Prepare, Promise, Accept, Accepted or Outbid.
type voteMessage struct {
	after  protocol.Stamp // the roster whose successor is being chosen
	ballot ballot
	seat   roster.ID // that an acceptor answers for
	// value is that of an Accept, or the one that a Promise's sender accepted at valueAt.
	valueAt ballot
	value   *roster.Roster
}

type reply struct {
	kind   protocol.Control
	body   voteMessage
	ticket uint64 // of the save that it waits for
}

func (v *voteMessage) append(b []byte) []byte {
	b = v.ballot.append(codec.Uint(codec.Fixed(b, v.after.Cluster), v.after.Number))
	b = codec.Flags(v.valueAt.append(codec.Fixed(b, v.seat)), v.value != nil)
	if v.value != nil {
		b = v.value.Append(b)
	}
	return b
}

func readVoteMessage(in *codec.Reader) voteMessage {
	v := voteMessage{after: protocol.Stamp{Cluster: in.Fixed(), Number: in.Uint()}, ballot: readBallot(in), seat: in.Fixed()}
	var hasValue bool
	v.valueAt = readBallot(in)
	if in.Flags(&hasValue); hasValue {
		v.value = roster.Read(in)
	}
	return v
}

func (m *Membership) voteMessage(b ballot) voteMessage {
	return voteMessage{after: protocol.Stamp{Cluster: m.view.Cluster, Number: m.view.Number}, ballot: b}
}

// propose begins phase 1 with a ballot above any seen.
func (m *Membership) propose(now clock.Instant) {
	v := &m.vote
	v.ballot = ballot{round: max(v.highest, v.promised.round, v.ballot.round) + 1, proposer: m.Self.ID}
	v.rounds, v.accepting, v.value, v.valueAt = v.rounds+1, false, nil, ballot{}
	m.beginPhase(protocol.Prepare, now)
}

// beginPhase sends a Prepare or an Accept to every seat, this node's included.
func (m *Membership) beginPhase(kind protocol.Control, now clock.Instant) {
	v := &m.vote
	timeout := m.outlasting(voteTimeout, 1) << min(v.rounds-1, maxVoteDoublings)
	v.answered, v.retryAt = map[roster.ID]bool{}, m.awake+timeout+time.Duration(m.Rand.Int64N(int64(timeout)))
	message := m.voteMessage(v.ballot)
	message.value = v.value
	body := message.append(nil)
	for s := range m.liveSeats {
		if s.standIn != nil {
			s.standIn.Send(kind, body)
		} else if s.peer != nil {
			s.peer.Send(kind, body)
		}
	}
	if m.mySeat != nil {
		m.answerProposer(&message, now)
	} else {
		m.tally(now)
	}
}

// tally moves the proposal on when enough seats have answered.
func (m *Membership) tally(now clock.Instant) {
	v := &m.vote
	switch may, quorum := m.mayDecide(func(s *seat) bool { return v.answered[s.entry.ID] }); {
	case !may:
	case v.accepting && quorum:
		m.commit(v.value, now)
	case v.accepting:
		m.commit(v.value.Branch(), now)
	default:
		// With no earlier value to see through, the proposer is free to choose, and
		// does so as late as it can, from the latest news.
		if v.value == nil {
			if v.value = m.nextRoster(now); v.value == nil {
				v.answered, v.retryAt = nil, 0
				return
			}
			v.value = m.withDoubts(v.value)
		}
		v.accepting = true
		m.beginPhase(protocol.Accept, now)
	}
}

func (m *Membership) commit(r *roster.Roster, now clock.Instant) {
	var evicted []string
	for p := range m.otherMembers {
		if e := r.Find(p.ID); e == nil && p.entry.State == roster.Joining || e != nil && e.State == roster.Failed {
			evicted = append(evicted, p.entry.Name)
		}
	}
	if evicted != nil {
		m.Log.Warn("evicting members that do not answer", "members", evicted)
	}
	dated := datedRoster{Roster: r}
	m.dateDoubts(&dated, true, now)
	body := m.appendDated(m.begin(protocol.Roster), r, now)
	for _, p := range m.peers {
		p.Send(protocol.Roster, body)
	}
	m.install(&dated, true, now)
}

func (m *Membership) receiveVote(p *peer, kind protocol.Control, in *codec.Reader, now clock.Instant) {
	message := readVoteMessage(in)
	proposal := kind == protocol.Prepare || kind == protocol.Accept
	switch {
	case in.Err() != nil || m.view == nil || m.phase == Stopped:
	case message.after.Cluster != m.view.Cluster || message.after.Number > m.view.Number:
		m.Behind(p.ID)
	case message.after.Number < m.view.Number:
		if kind == protocol.Prepare {
			m.sendRoster(p, now)
		}
	case message.value != nil && (message.value.Cluster != m.view.Cluster || message.value.Number != m.view.Number+1):
	case !proposal:
		m.countAnswer(kind, &message, now)
	case m.mySeat != nil && message.ballot.proposer == p.ID && (kind == protocol.Accept) == (message.value != nil):
		m.answerProposer(&message, now)
	}
}

// answerProposer acts, as an acceptor, on a Prepare or, if it has a value, an Accept.
func (m *Membership) answerProposer(proposal *voteMessage, now clock.Instant) {
	v, b := &m.vote, proposal.ballot
	if b.less(v.promised) {
		outbid := m.voteMessage(v.promised)
		m.Links.Find(b.proposer).Send(protocol.Outbid, outbid.append(nil))
		return
	}
	r := &reply{kind: protocol.Accepted, body: m.voteMessage(b)}
	r.body.seat, v.promised = m.mySeat.entry.ID, b
	if proposal.value != nil {
		v.accepted, v.acceptedAt = proposal.value, b
	} else {
		r.kind, r.body.value, r.body.valueAt = protocol.Promise, v.accepted, v.acceptedAt
	}
	r.ticket, v.reply = m.save(now), r
	m.sendVote(now)
}

// sendVote sends the acceptor's reply, if what it says is on disk by now.
func (m *Membership) sendVote(now clock.Instant) {
	v := &m.vote
	r := v.reply
	if r == nil || !m.Host.Saved(r.ticket) {
		return
	}
	v.reply, v.cast = nil, v.cast || r.kind == protocol.Accepted
	if to := r.body.ballot.proposer; to == m.Self.ID {
		m.countAnswer(r.kind, &r.body, now)
	} else {
		m.Links.Find(to).Send(r.kind, r.body.append(m.begin(r.kind)))
	}
}

func (m *Membership) countAnswer(kind protocol.Control, answer *voteMessage, now clock.Instant) {
	v := &m.vote
	if kind == protocol.Outbid {
		v.highest = max(v.highest, answer.ballot.round)
		return
	}
	if v.answered == nil || answer.ballot != v.ballot || v.accepting != (kind == protocol.Accepted) {
		return
	}
	// A value that was chosen has been accepted by a member of every quorum, at a
	// higher ballot than any other value. Adopting the highest therefore finds it.
	if !v.accepting && answer.value != nil && v.valueAt.less(answer.valueAt) {
		v.value, v.valueAt = answer.value, answer.valueAt
	}
	v.answered[answer.seat] = true
	m.tally(now)
}
