package core

import (
	"sync"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/membership"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/core/policy"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
)

// This file keeps current the clients that have chosen this node as their source.
// Whatever is large is paced, since it is queued once for each of them.

const (
	// maxPushed bounds a change of settings that is sent to every client. They pull a larger one.
	maxPushed = 8 << 10
	// The clients that are pulling share pagesBytes between their pages.
	pagesBytes = 8 << 20
	// Limits files go out at fileBytesPerSecond, in bursts of fileBurst, and to one client
	// again only after fileAgain. A client that has to wait gets it at a later ping.
	fileBytesPerSecond = 64 << 20
	fileBurst          = 250 * time.Millisecond
	fileAgain          = 5 * time.Second
)

// update sends a client the view and the limits if it lacks them, and reports whether none has had to wait.
func (m *Machine) update(c *client, who *ops.Caller, has protocol.PingBody, v *roster.View, now clock.Instant) bool {
	cs, conn := &m.clients, c.Direct()
	if has.View.Cluster != v.Cluster || has.View.Number < v.Number {
		conn.Send(c.ID, protocol.View, cs.encode(v))
	}
	file, digest := c.rules.EncodedFile()
	if !c.source || has.File != digest {
		conn.Send(c.ID, protocol.Grant, who.Append(nil))
	}
	if !c.source || has.File == digest {
		c.file = has.File // Whatever else it was sent, it has ignored or replaced.
	}
	switch {
	case has.File == digest || c.file == digest && now.Sub(c.fileSentAt) < fileAgain:
	case now < cs.fileAt:
		return false
	default:
		conn.Send(c.ID, protocol.Limits, file)
		c.file, c.fileSentAt = digest, now
		cs.fileAt = max(cs.fileAt, now.Add(-fileBurst)).Add(time.Duration(len(file)) * time.Second / fileBytesPerSecond)
	}
	return true
}

// encode leaves the allowances out. A client has none, and they name rules that its credential may not see.
func (cs *clients) encode(v *roster.View) []byte {
	if cs.view != v {
		view, bare := *v, *v.Roster
		view.Roster, bare.Allowances = &bare, roster.Allowances{}
		cs.view, cs.viewed = v, view.Append(nil)
	}
	return cs.viewed
}

// answerClient sends a client the next page of the settings that it lacks.
func (m *Machine) answerClient(from protocol.Origin, request []byte, now clock.Instant) error {
	cs := &m.clients
	cs.mu.Lock()
	size := min(pagesBytes/(1+cs.pulling), policy.MaxPage)
	cs.mu.Unlock()
	a, err := m.answerPull(from, request, size, now)
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if c := cs.byID[from.ID]; c != nil && c.Direct() == from.Via {
		cs.setPulling(c, !a.Last)
	}
	return err
}

func (cs *clients) setPulling(c *client, pulling bool) {
	if c.pulling {
		cs.pulling--
	}
	if c.pulling = pulling; pulling {
		cs.pulling++
	}
}

// pushes is the messages that have yet to go to every client, in order. Its lock is taken last.
type pushes struct {
	mu   sync.Mutex
	list []push
}

type push struct {
	kind protocol.Control
	body []byte
	view *roster.View // in place of body
	// unhurried leaves out the clients that are resting, which get it at their next ping.
	unhurried bool
}

func (ps *pushes) add(p push) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.list = append(ps.list, p)
}

func (ps *pushes) empty() bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return len(ps.list) == 0
}

func (ps *pushes) take() (list []push) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	list, ps.list = ps.list, nil
	return list
}

// pushSoon leaves p for the next tick, so it may be called under the machine's lock.
func (m *Machine) pushSoon(p push) {
	m.clients.pushes.add(p)
	m.cfg.Alarm(1)
}

// pushView spares resting clients, unless this node may be gone by their next
// ping and be the only member that they know: it is leaving, or was alone in old.
func (m *Machine) pushView(old, v *roster.View) {
	alone := old != nil && old.Live() == 1
	m.pushSoon(push{kind: protocol.View, view: v, unhurried: m.Phase() < membership.Draining && !alone})
}

// pushSevered tells clients of a failed stream between members, which they have
// no way to see. A member that has left closes its streams with nothing lost.
func (m *Machine) pushSevered(from, to roster.ID) {
	if v := m.View(); v != nil && v.Find(from) != nil && v.Find(to) != nil {
		m.pushSoon(push{kind: protocol.Severed, body: protocol.SeveredBody{From: from, To: to}.Append(nil)})
	}
}

// pushChange sends a change of overrides or scales to the clients, unless it is large.
func (m *Machine) pushChange(delta []byte) {
	if len(delta) <= maxPushed {
		m.pushNow(protocol.Settings, delta)
	}
}

// pushNow returns once the message is in every client's queue. It does not keep body.
func (m *Machine) pushNow(kind protocol.Control, body []byte) {
	m.clients.mu.Lock()
	defer m.clients.mu.Unlock()
	m.clients.send(push{kind: kind, body: body})
}

func (m *Machine) flushPushes() {
	cs := &m.clients
	if cs.pushes.empty() {
		return
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for _, p := range cs.pushes.take() {
		cs.send(p)
	}
}

func (cs *clients) send(p push) {
	if p.view != nil && len(cs.list) > 0 {
		p.body = cs.encode(p.view)
	}
	filtered := map[*policy.Excerpt][]byte{}
	for _, c := range cs.list {
		conn, body := c.Direct(), p.body
		if !c.source || conn == nil || c.resting && p.unhurried {
			continue
		}
		if p.kind == protocol.Settings {
			var known bool
			if body, known = filtered[c.rules]; !known {
				body = c.rules.Filter(p.body)
				filtered[c.rules] = body
			}
		}
		if len(body) > 0 {
			conn.Send(c.ID, p.kind, body)
		}
	}
}
