package membership

import (
	"fmt"
	"slices"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
)

// askEvery spaces out requests for a roster; most arrive unasked.
const askEvery = 40 * time.Millisecond

// vouches reports whether a message can move its receiver to a new roster. It then
// starts with the digest of its sender's settings; see SettingsBehind.
func vouches(kind protocol.Control) bool { return kind == protocol.Accepted || kind == protocol.Roster }

// begin returns the start of a message.
func (m *Membership) begin(kind protocol.Control) []byte {
	if !vouches(kind) {
		return nil
	}
	return codec.Fixed(nil, m.Host.Digests().Settings)
}

// SettingsBehind returns the digest of the settings that the node must have before
// it is given this message, if there are such. They are its sender's, or any later.
func SettingsBehind(kind protocol.Control, body []byte) (digest uint64, ok bool) {
	in := codec.NewReader(body)
	digest = in.Fixed()
	return digest, vouches(kind) && in.Err() == nil
}

// Receive acts on a control message from a node, which came on the stream via.
func (m *Membership) Receive(from roster.ID, via *protocol.Conn, kind protocol.Control, body []byte, now clock.Instant) error {
	if from == m.Self.ID {
		return nil
	}
	m.resume(now)
	in, p := codec.NewReader(body), m.peer(from)
	if vouches(kind) {
		in.Fixed()
	}
	switch kind {
	case protocol.Status:
		p.newStream = p.newStream && via != p.Direct()
		m.receiveStatus(p, &in, now)
	case protocol.WantRoster:
		m.sendRoster(p, now)
	case protocol.Roster:
		if r := readDated(&in); in.Err() == nil {
			m.consider(r, p, now)
		}
	case protocol.Prepare, protocol.Promise, protocol.Accept, protocol.Accepted, protocol.Outbid:
		m.receiveVote(p, kind, &in, now)
	default:
	}
	if in.Err() != nil {
		return fmt.Errorf("membership message %d: %w", kind, in.Err())
	}
	return nil
}

// datedRoster is a roster as it travels and is saved, with the age of each of
// its doubts. A delay makes a doubt seem later than it was, which is safe.
type datedRoster struct {
	*roster.Roster
	ages []time.Duration // in the order of Roster.Dated; nil if they are not known
}

func (m *Membership) appendDated(b []byte, r *roster.Roster, now clock.Instant) []byte {
	b = r.Append(b)
	for number := range r.Dated {
		b = codec.Uint(b, uint64(max(now.Sub(m.doubtSince[number]), 0)))
	}
	return b
}

func readDated(in *codec.Reader) *datedRoster {
	r := &datedRoster{Roster: roster.Read(in)}
	for range r.Dated {
		r.ages = append(r.ages, time.Duration(min(in.Uint(), uint64(protocol.MaxFor))))
	}
	return r
}

// dateDoubts dates r's doubts: a known one as before, and a new one by its age.
func (m *Membership) dateDoubts(r *datedRoster, continues bool, now clock.Instant) {
	since := make(map[uint64]clock.Instant, len(r.Doubts))
	for i, number := range slices.Collect(r.Dated) {
		at, known := m.doubtSince[number]
		switch {
		case known && continues:
		case r.ages == nil:
			at = now
		default:
			at = now.Add(-r.ages[i])
		}
		since[number] = at
	}
	m.doubtSince = since
}

func (m *Membership) sendRoster(p *peer, now clock.Instant) {
	if m.view != nil {
		p.Send(protocol.Roster, m.appendDated(m.begin(protocol.Roster), m.view.Roster, now))
	}
}

// Behind notes that a frame came from a roster that this node lacks.
func (m *Membership) Behind(id roster.ID) {
	if m.awake-m.askedFor >= askEvery {
		m.askedFor = m.awake
		m.Links.Find(id).Send(protocol.WantRoster, nil)
	}
}

// seekRoster asks for the roster of a peer that has a later or a better one.
func (m *Membership) seekRoster() {
	var best *peer
	var perhaps []*peer // of another lineage, which may be a branch of ours
	for _, p := range m.peers {
		s := &p.status
		switch {
		case !m.fresh(p) || s.Cluster == 0:
		case m.view == nil || s.Cluster == m.view.Cluster:
			if best == nil && (m.view == nil || s.Number > m.view.Number) {
				best = p
			}
		case m.prefers(s) && (best == nil || s.Size > best.status.Size):
			best = p
		case s.Number > m.view.Number:
			perhaps = append(perhaps, p)
		}
	}
	if best == nil && perhaps != nil {
		best = perhaps[m.Rand.IntN(len(perhaps))]
	}
	if best != nil {
		m.Behind(best.ID)
	}
}

// prefers reports whether this node should go over to the other cluster that
// s describes: one that works beats one that does not, then the larger wins.
func (m *Membership) prefers(s *status) bool {
	if !s.Healthy || m.leaving || m.trails(s) {
		return false
	}
	if !m.clusterWorks() {
		return true
	}
	size := m.view.Live()
	return s.Size > size || s.Size == size && s.Cluster < m.view.Cluster
}

// clusterWorks reports whether the cluster of the node's roster has a quorum.
func (m *Membership) clusterWorks() bool {
	if m.member {
		return m.healthy
	}
	// Statuses trail the roster that this node has only just adopted.
	return m.view != nil && (m.leader() != nil || m.awake-m.since < m.cutAfter())
}

// consider installs an agreed roster if it is the one to follow.
func (m *Membership) consider(r *datedRoster, from *peer, now clock.Instant) {
	continues := m.view == nil || r.Follows(m.view.Roster)
	switch {
	case m.phase == Stopped:
	// A lineage that a quorum took past this node's roster is its own, whatever has branched since.
	case continues && (!m.member || r.Descends(m.view.Cluster, m.view.Number+1) || m.listedIn(r.Roster)):
		m.install(r, true, now)
	case r.Cluster == m.view.Cluster:
	case from.status.Cluster == r.Cluster && m.prefers(&from.status):
		// Either another cluster, or a branch that took this running member for dead.
		m.install(r, continues, now)
	}
}

func (m *Membership) listedIn(r *roster.Roster) bool {
	e := r.Find(m.Self.ID)
	return e != nil && e.Incarnation == m.Self.Incarnation && e.State != roster.Failed
}

// handedOver reports whether r has let this member go, and needs none of its copies.
// A leaver that has missed its eviction is absent from later rosters too, but a doubt may await it.
func (m *Membership) handedOver(r *roster.Roster) bool {
	return m.mySeat.entry.State == roster.Draining && r.Find(m.Self.ID) == nil &&
		!slices.ContainsFunc(r.Missing, func(e roster.Missing) bool { return e.Identity == m.Self.Identity() })
}

// install moves to r, which continues the node's lineage or not.
func (m *Membership) install(r *datedRoster, continues bool, now clock.Instant) {
	switch listed := m.listedIn(r.Roster); {
	case continues && (!m.member || listed):
	case continues && m.handedOver(r.Roster):
		m.removedAt = r.Number
	case continues:
		m.Log.Warn("evicted from the cluster: joining again")
		m.endTenure(false, now)
	default:
		m.Log.Error("met another cluster of this name: merging into it; while both served, each admitted the full limits",
			"members", r.Live())
		m.counts.Merged++
		m.endTenure(true, now)
	}
	member := m.listedIn(r.Roster)
	if member && !m.member {
		m.lastHealthy, m.healthy = m.awake, true
	}
	if member && r.Branched() {
		m.Log.Error("carrying on with no quorum: the missing members are taken to be gone for good")
		m.counts.Branched++
	}
	if member && !m.member && (r.Closed || r.Number == 1) {
		m.counts.Founded++
	}
	m.adopt(r, continues, now)
	m.member, m.since, m.vote = member, m.awake, vote{}
	m.placeSeats()
	for _, p := range m.peers {
		if p.entry == nil || !m.estranged(p) {
			p.deserted = 0
		}
		p.gone = p.gone && p.entry != nil
	}
	m.renewLease(now)
	if m.phase == Waiting && member {
		m.phase = Joining
	}
	m.finishUpgrade()
	m.save(now)
	m.Log.Debug("new roster", "number", r.Number, "members", r.Live(), "settled", r.Settled())
	m.Host.Install(m.view, m.member, now)
	m.Alarm(now)
}

func (m *Membership) adopt(r *datedRoster, continues bool, now clock.Instant) {
	m.dateDoubts(r, continues, now)
	m.view, m.wanted = roster.NewView(r.Roster, m.Place), false
}

// endTenure gives up the node's copies and its seat. With foreign, the node is
// leaving its lineage, and nothing that it has may pass for a part of the next.
func (m *Membership) endTenure(foreign bool, now clock.Instant) {
	if m.member {
		m.remember(roster.Past{Identity: m.Self.Identity(), Kept: roster.InMemory})
	}
	if foreign {
		m.disown()
		for _, p := range m.peers {
			p.vouched = 0
		}
	}
	m.Self.Incarnation++
	m.member, m.served, m.lease, m.memory.ticket = false, false, 0, 0
	m.Host.Abandon(m.Self.Identity(), now)
}
