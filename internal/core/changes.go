package core

import (
	"fmt"
	"slices"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/core/policy"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/replica"
	"github.com/rlnode/rlnode/internal/core/roster"
)

const (
	// changeTimeout bounds each round of a change, in which it is sent again every changeRetry.
	changeTimeout = time.Second
	changeRetry   = 200 * time.Millisecond
	// horizonLinger is how long a durable horizon that a quorum has waits for the other members in reach.
	horizonLinger = 100 * time.Millisecond
)

// change is an override or a scale on its way to being acknowledged. It takes
// two rounds. The first carries nothing: it shows that a quorum is in reach, so
// that a node which has only just been cut off changes nothing. Its answers have
// that quorum's highest stamps, so the change outranks every acknowledged one, even
// one that this node has missed. The second round carries the change to every
// member in reach, and to their disks.
type change struct {
	id       uint64 // of its round
	apply    policy.Change
	done     func(error)
	delta    []byte // nil in the first round
	ticket   uint64 // of this node's own commit
	stored   map[roster.ID]stored
	own      uint64 // this node's stored.accepted
	deadline clock.Instant
	retryAt  clock.Instant
	needs    storage
	// From lingerTo on, a quorum is enough. Until then every member in reach must have it.
	lingerTo clock.Instant
}

// stored is a member's acknowledgement of a round.
type stored struct {
	// accepted is the last roster that it had voted for. It counts toward no quorum of an
	// earlier one, since its vote has not carried the change; see pull.
	accepted uint64
	// unsaved says that its disk is failing, and lacks what should be there.
	unsaved bool
}

// storage is where a member must have a change before it acknowledges it.
type storage uint8

const (
	onDisk storage = iota
	// The others are for horizons, which need outlive only what their buckets do. A
	// check waits for them, and a disk that is failing must not make it fail; see quorum.
	onWorkingDisk
	inMemory
	storages
)

// keeps reports whether this node may acknowledge a change whose commit has the given ticket, and whether that is as stored.unsaved.
func (m *Machine) keeps(needs storage, ticket uint64) (keeps, unsaved bool) {
	unsaved = needs != inMemory && !m.Replica.Stored(ticket)
	return !unsaved || needs == onWorkingDisk && m.Replica.DiskFailing(), unsaved
}

// receipt is an acknowledgement that waits for this node's disk.
type receipt struct {
	to         roster.ID
	id, ticket uint64
	needs      storage
}

// ChangeSettings makes a change of overrides or scales that outlives whatever
// spending outlives. apply, which is given the trusted time in Unix nanoseconds,
// makes the change in Policy and returns it. done is called once, and must not
// block; neither may call the machine.
func (m *Machine) ChangeSettings(apply policy.Change, done func(error), now clock.Instant) {
	m.settings.mu.Lock()
	defer m.settings.mu.Unlock()
	c := &change{apply: apply, done: done, needs: onDisk}
	m.beginRound(c, now)
	m.settings.changes = append(m.settings.changes, c)
	m.tendChanges(now)
}

// extendHorizons has a quorum store those that the replica has asked for. They
// outrank each other by their ends, so they skip the first round.
func (m *Machine) extendHorizons(round *replica.HorizonRound, now clock.Instant) {
	all := make([]policy.Extension, len(round.Wanted))
	for i, w := range round.Wanted {
		all[i] = policy.Extension{Horizon: w.Horizon, Until: m.cfg.Registry.Wall(w.Until).UnixNano(), Doubt: w.Doubt}
	}
	c := &change{needs: inMemory, done: func(err error) { m.Replica.HorizonsStored(round, err) }}
	if round.Durable {
		c.needs = onWorkingDisk
	}
	m.settings.mu.Lock()
	defer m.settings.mu.Unlock()
	c.delta = m.cfg.Policy.ExtendHorizons(all, m.cfg.Registry.Wall(now).UnixNano())
	m.spread(c, now)
	if c.lingerTo = now; round.Durable { // Some of a quorum may have it in memory alone.
		c.lingerTo = now.Add(horizonLinger)
	}
	m.settings.changes = append(m.settings.changes, c)
	m.tendChanges(now)
}

// spread begins the round that carries c, which Policy has taken.
func (m *Machine) spread(c *change, now clock.Instant) {
	m.pushChange(c.delta)
	c.ticket, c.own = m.saveSettings(), m.lastAccepted()
	m.beginRound(c, now)
	m.sendChange(c, now) // even if this node is a quorum: one that is about to join must have it too
}

func (m *Machine) lastAccepted() uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.members.LastAccepted()
}

func (m *Machine) beginRound(c *change, now clock.Instant) {
	m.settings.rounds++
	c.id, c.stored, c.deadline, c.retryAt = m.settings.rounds, map[roster.ID]stored{}, now.Add(changeTimeout), now
	c.lingerTo = c.deadline
}

// tendChanges sends the acknowledgements that are due, and moves this node's own changes on.
// The caller holds settings.mu.
func (m *Machine) tendChanges(now clock.Instant) {
	s := &m.settings
	s.receipts = slices.DeleteFunc(s.receipts, func(r receipt) bool {
		keeps, unsaved := m.keeps(r.needs, r.ticket)
		if !keeps {
			return m.Replica.DiskFailing()
		}
		body := codec.Uint(codec.Uint(nil, r.id), m.cfg.Policy.HighestStamp())
		m.Links.Find(r.to).Send(protocol.SettingsStored, codec.Flags(codec.Uint(body, m.lastAccepted()), unsaved))
		return true
	})
	s.changes = slices.DeleteFunc(s.changes, func(c *change) bool {
		finished, err := m.advanceChange(c, now)
		if finished {
			c.done(err)
		}
		return finished
	})
}

func (m *Machine) advanceChange(c *change, now clock.Instant) (finished bool, err error) {
	v := m.View()
	if keeps, unsaved := m.keeps(c.needs, c.ticket); keeps {
		c.stored[m.cfg.Self.ID] = stored{c.own, unsaved}
	}
	has := func(e *roster.Member) bool { return c.has(e.ID) }
	quorum := v != nil && c.quorum(v)
	switch {
	case quorum && c.delta == nil:
		if c.delta, err = c.apply(m.cfg.Registry.Wall(now).UnixNano()); err != nil {
			return true, err
		}
		m.spread(c, now)
		return m.advanceChange(c, now)
	case quorum && !onlyCopy(v, has) && (now >= c.lingerTo || !m.inReachWithout(v, has)):
		return true, nil
	case c.delta == nil && (now >= c.deadline || v == nil || m.Phase().Down()):
		return true, fmt.Errorf("%w: no majority of the cluster is in reach, so nothing was changed", bucket.ErrUnavailable)
	case now >= c.deadline:
		return true, fmt.Errorf("%w: no majority of the cluster has stored the change, which may yet take effect", bucket.ErrUnavailable)
	case now >= c.retryAt:
		m.sendChange(c, now)
	}
	return false, nil
}

func (c *change) has(id roster.ID) bool {
	_, ok := c.stored[id]
	return ok
}

// quorum reports whether enough members have answered c's round. A failing disk votes again once it
// works, so it counts only if such disks are a quorum themselves, which leaves none that could store c.
func (c *change) quorum(v *roster.View) bool {
	answered := func(e *roster.Member) bool {
		return c.has(e.ID) && (c.delta == nil || c.stored[e.ID].accepted <= v.Number)
	}
	saved := func(e *roster.Member) bool { return answered(e) && !c.stored[e.ID].unsaved }
	return v.Quorum(saved) || v.Quorum(answered) && v.Quorum(func(e *roster.Member) bool { return c.stored[e.ID].unsaved })
}

// inReachWithout reports whether a member that could store a change has yet to.
func (m *Machine) inReachWithout(v *roster.View, has func(*roster.Member) bool) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.ContainsFunc(v.Members, func(e roster.Member) bool {
		return !has(&e) && e.State != roster.Failed && e.DiskHealth != roster.DiskFailing && m.members.Reachable(e.ID)
	})
}

// sendChange sends c's round to the nodes in reach that have not answered it.
func (m *Machine) sendChange(c *change, now clock.Instant) {
	c.retryAt = now.Add(changeRetry)
	body := append(codec.Uint(codec.Uint(nil, c.id), uint64(c.needs)), c.delta...)
	m.mu.Lock()
	inReach := slices.Collect(m.members.InReach)
	m.mu.Unlock()
	for _, id := range inReach {
		if !c.has(id) {
			m.Links.Find(id).Send(protocol.StoreSettings, body)
		}
	}
}

// onlyCopy reports whether one member has a change that another could have too.
// The older of two is a quorum, but all that was spent would outlive its death.
func onlyCopy(v *roster.View, has func(*roster.Member) bool) bool {
	copies, lacking := 0, false
	for i := range v.Members {
		if e := &v.Members[i]; e.State != roster.Failed && has(e) {
			copies++
		} else if e.State != roster.Failed && e.DiskHealth != roster.DiskFailing {
			lacking = true
		}
	}
	return copies < 2 && lacking
}

// receiveChange acts on a StoreSettings or SettingsStored message.
func (m *Machine) receiveChange(from protocol.Origin, kind protocol.Control, body []byte, now clock.Instant) error {
	in := codec.NewReader(body)
	r := receipt{to: from.ID, id: in.Uint()}
	var answer stored
	if kind == protocol.SettingsStored {
		m.cfg.Policy.NoteStamp(in.Uint())
		answer.accepted = in.Uint()
		in.Flags(&answer.unsaved)
	} else {
		r.needs = storage(in.Below(int(storages)))
	}
	if in.Err() != nil {
		return fmt.Errorf("change of settings: %w", in.Err())
	}
	if in.Len() > 0 {
		changed, taken := m.mergeFromNode(in.Rest(), now)
		if changed {
			m.pushChange(in.Rest())
		}
		if r.ticket = m.saveSettings(); !taken {
			return nil
		}
	}
	m.settings.mu.Lock()
	defer m.settings.mu.Unlock()
	if kind == protocol.StoreSettings {
		m.settings.receipts = append(m.settings.receipts, r)
	}
	for _, c := range m.settings.changes {
		if kind == protocol.SettingsStored && c.id == r.id && !c.has(from.ID) {
			c.stored[from.ID] = answer
		}
	}
	m.tendChanges(now)
	return nil
}
