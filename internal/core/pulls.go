package core

import (
	"bytes"
	"errors"
	"slices"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/membership"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/core/policy"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
)

const (
	// repairEvery is how often a node looks for a peer whose digest differs, to
	// pull from it. A change is broadcast; this only makes up for losses.
	repairEvery = 500 * time.Millisecond
	// maxHeld bounds the messages that wait for a pull. The oldest go first, like any that are lost.
	maxHeld = 64
)

// pull is this node fetching the settings that another has.
//
// Each new stream starts with one, and until that is done the stream's messages of
// membership wait. So a node has every override that a peer had, and has asked its disk
// to store them, before it follows that peer's roster, counts its vote or takes over
// its keys. If the two have the same settings, the peer's own request shows that at once.
//
// A vote or a roster waits for one too, unless its sender had the same settings. A change
// counts only the members that stored it before they voted for the next roster, and some
// of those are in that roster's quorum. So whoever has a roster has every override and
// horizon that was acknowledged under an earlier one.
type pull struct {
	*policy.Pull
	from   roster.ID
	stream *protocol.Conn // whose messages all wait, or nil
	held   []heldMessage
}

type heldMessage struct {
	from protocol.Origin
	kind protocol.Control
	body []byte
	// began says that the pull began after it had arrived, and so brings all that its sender had.
	began bool
}

// startPull takes the place of any other pull from that node. The caller holds settings.mu.
func (m *Machine) startPull(from roster.ID, stream *protocol.Conn, now clock.Instant) *pull {
	s := &m.settings
	s.endPulls(func(p *pull) bool { return p.from == from })
	s.rounds++
	p := &pull{Pull: policy.NewPull(s.rounds, from), from: from, stream: stream}
	s.pulls = append(s.pulls, p)
	s.pulling.Store(true)
	m.ask(p, now)
	return p
}

func (m *Machine) ask(p *pull, now clock.Instant) {
	if request := m.cfg.Policy.Ask(p.Pull, m.Links.RoundTrip(), now); request != nil {
		m.Links.Find(p.from).Send(protocol.WantSettings, request)
	}
}

// endPulls returns the messages that waited for the pulls that match.
func (s *settings) endPulls(match func(*pull) bool) (held []heldMessage) {
	s.pulls = slices.DeleteFunc(s.pulls, func(p *pull) bool {
		if match(p) {
			held = append(held, p.held...)
		}
		return match(p)
	})
	s.pulling.Store(len(s.pulls) > 0)
	return held
}

// hold keeps a message if its stream waits for a pull, and reports whether it does.
func (m *Machine) hold(from protocol.Origin, kind protocol.Control, body []byte) bool {
	s := &m.settings
	if !s.pulling.Load() {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.pulls, func(p *pull) bool { return p.stream != nil && p.from == from.Via.Peer.ID })
	if i >= 0 {
		s.pulls[i].keep(heldMessage{from, kind, body, false})
	}
	return i >= 0
}

func (p *pull) keep(h heldMessage) {
	h.body = bytes.Clone(h.body)
	p.held = append(p.held[max(len(p.held)+1-maxHeld, 0):], h)
}

// pullFirst keeps a vote or a roster whose sender had other settings, and reports whether it does.
// A pull that other messages wait for is left to finish, or a stream of them would starve it.
func (m *Machine) pullFirst(from protocol.Origin, kind protocol.Control, body []byte, now clock.Instant) bool {
	if digest, ok := membership.SettingsBehind(kind, body); !ok || digest == m.cfg.Policy.SettingsDigest() {
		return false
	}
	s := &m.settings
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(s.pulls, func(p *pull) bool { return p.from == from.ID && (p.stream != nil || p.held != nil) }); i >= 0 {
		s.pulls[i].keep(heldMessage{from, kind, body, false})
	} else {
		m.startPull(from.ID, nil, now).keep(heldMessage{from, kind, body, true})
	}
	return true
}

func (m *Machine) release(held []heldMessage, now clock.Instant) (err error) {
	for _, h := range held {
		if h.began || !m.pullFirst(h.from, h.kind, h.body, now) {
			err = errors.Join(err, m.receiveOfCluster(h.from, h.kind, h.body, now))
		}
	}
	return err
}

// answerPull sends a page of about size bytes.
func (m *Machine) answerPull(to protocol.Origin, request []byte, size int, now clock.Instant) (policy.Answer, error) {
	var limits ops.Scope
	if to.Caller != nil {
		limits = to.Caller.Limits
	}
	a, err := m.cfg.Policy.Within(limits).Answer(request, size, now)
	if err != nil {
		return a, err
	}
	if a.Throttles != nil {
		to.Via.Send(to.ID, protocol.Settings, a.Throttles)
	}
	to.Via.Send(to.ID, protocol.SettingsPage, a.Page)
	return a, nil
}

// answerNode answers another node's pull. It may show that this node has nothing to fetch from there.
func (m *Machine) answerNode(from protocol.Origin, request []byte, now clock.Instant) error {
	a, err := m.answerPull(from, request, policy.MaxPage, now)
	if err != nil || !a.Same {
		return err
	}
	m.saveSettings() // Another stream may have merged some a moment ago.
	s := &m.settings
	s.mu.Lock()
	held := s.endPulls(func(p *pull) bool { return p.stream == from.Via && p.from == from.ID })
	s.mu.Unlock()
	return m.release(held, now)
}

func (m *Machine) receivePage(from protocol.Origin, body []byte, now clock.Instant) error {
	page, err := policy.ReadPage(body)
	if err != nil {
		return err
	}
	if changed, _ := m.mergeFromNode(page.Records, now); changed {
		m.pushChange(page.Records)
	}
	m.saveSettings()
	s := &m.settings
	var held []heldMessage
	s.mu.Lock()
	if i := slices.IndexFunc(s.pulls, func(p *pull) bool { return p.from == from.ID && p.Expects(page) }); i >= 0 {
		if done := s.pulls[i]; done.Advance(page) {
			held = s.endPulls(func(p *pull) bool { return p == done })
		} else {
			m.ask(done, now)
		}
	}
	s.mu.Unlock()
	return m.release(held, now)
}

// tendPulls repeats requests that got no answer, and starts a repair from a peer
// whose digest has differed at two looks in a row. The caller holds settings.mu.
func (m *Machine) tendPulls(now clock.Instant) {
	s := &m.settings
	for _, p := range s.pulls {
		m.ask(p, now)
	}
	if now < s.nextRepair {
		return
	}
	s.nextRepair = now.Add(repairEvery)
	var differing []roster.ID
	m.Members(func(ms *membership.Membership) {
		for id, theirs := range ms.Digests {
			if theirs.Settings != m.cfg.Policy.SettingsDigest() {
				differing = append(differing, id)
			}
		}
	})
	s.endPulls(func(p *pull) bool {
		return p.stream == nil && !slices.Contains(differing, p.from) && (p.held == nil || m.Links.Find(p.from).Route() == nil)
	})
	// One at a time, since the first is likely to bring what the others have too.
	// Each gets its turn, since a peer also differs if it is the one that is behind.
	busy := func(id roster.ID) bool {
		return slices.ContainsFunc(s.pulls, func(p *pull) bool { return p.from == id })
	}
	due := slices.DeleteFunc(slices.Clone(differing), func(id roster.ID) bool { return !slices.Contains(s.differing, id) || busy(id) })
	if s.differing = differing; len(due) > 0 {
		next, _ := slices.BinarySearch(due, s.repairedFrom+1)
		s.repairedFrom = due[next%len(due)]
		m.startPull(s.repairedFrom, nil, now)
	}
}
