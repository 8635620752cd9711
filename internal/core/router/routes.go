package router

import (
	"slices"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
)

// Silence is counted in unanswered pings, not in time, so that a client that
// was frozen does not blame the nodes.
const (
	pingEvery = 200 * time.Millisecond
	// A resting client sends a route that works only one ping in restingBeats, since pings are all that
	// it costs a node. That is within the second after which a node lets a quiet stream be replaced.
	// A call ends the rest, so it waits no longer for a failure to be noticed than one that came with the failure.
	restingBeats = 4
	// A stream or relay that has missed more than cutAfter is not used.
	cutAfter = 4
	// Calls fail at once when there has been no source for more than downAfter.
	downAfter = 5
	// TCP backs off during a cut, so a stream that has missed more than hangUpAfter is replaced.
	hangUpAfter = 10
	// Calls wait while a new relay is being tried, so it is pinged this often until it is cut.
	probeEvery = 25 * time.Millisecond
)

// route is how one member is reached.
type route struct {
	member  *roster.Member
	conn    *protocol.Conn // in use, or nil
	relay   *protocol.Conn // being tried or used, in place of the member's own stream
	relayed bool           // a ping through relay has been answered
	missed  int            // pings through relay since then
}

func (r *Router) routeTo(id roster.ID) *route {
	if i := slices.IndexFunc(r.routes, func(rt *route) bool { return rt.member.ID == id }); i >= 0 {
		return r.routes[i]
	}
	return nil
}

func (r *Router) streamTo(id roster.ID) *Stream {
	if i := slices.IndexFunc(r.streams, func(s *Stream) bool { return s.id() == id }); i >= 0 {
		return r.streams[i]
	}
	return nil
}

func (r *Router) pingAll() {
	r.beats++
	r.noSource++
	skip := r.resting && r.beats%restingBeats != 0 && r.following.steady()
	for _, s := range r.streams {
		if s.conn.Peer.Heard() && s.answered {
			s.missed = 0
		}
		if skip && s.missed == 0 && s.fitness() == fittest {
			continue
		}
		if s.missed++; s.missed > hangUpAfter {
			s.socket.HangUp()
		}
		r.ping(s)
	}
	for _, rt := range r.routes {
		if rt.relay != nil && (!skip || rt.missed > 0 || !rt.relayed) {
			rt.missed++
			r.pingThroughRelay(rt)
		}
	}
}

// probeRelays pings again through the relays that are being tried. The first
// ping is lost if the relay has no stream to the member just then.
func (r *Router) probeRelays(now clock.Instant) {
	due := now >= r.nextProbe
	for _, rt := range r.routes {
		if rt.relay == nil || rt.relayed || rt.missed > cutAfter {
			continue
		}
		if due {
			r.nextProbe = now.Add(probeEvery)
			r.pingThroughRelay(rt)
		}
		r.cfg.Alarm(r.nextProbe)
	}
}

// tryRelay starts over with a relay, or with none.
func (r *Router) tryRelay(rt *route, relay *protocol.Conn, now clock.Instant) {
	if rt.relay, rt.relayed, rt.missed = relay, false, 0; relay != nil {
		r.pingThroughRelay(rt)
		r.cfg.Alarm(now.Add(probeEvery))
	}
}

func (r *Router) pingThroughRelay(rt *route) {
	r.uses++
	rt.relay.Send(rt.member.ID, protocol.Ping, protocol.PingBody{Use: r.uses}.Append(nil))
}

func (r *Router) ping(s *Stream) {
	ping := protocol.PingBody{Source: s == r.source, File: r.Policy.FileDigest(), Resting: r.resting}
	if s.good() {
		r.uses++
		ping.Use = r.uses
	}
	if r.view != nil {
		ping.View = protocol.Stamp{Cluster: r.view.Cluster, Number: r.view.Number}
	}
	s.send(protocol.Ping, ping.Append(nil))
}

// reroute picks the source and every member's route. The source changes only
// for a fitter one, because a change moves every relayed route with it.
func (r *Router) reroute(now clock.Instant) {
	best := r.source
	for _, s := range r.streams {
		if s.fitness() > best.fitness() {
			best = s
		}
	}
	if best.fitness() == 0 {
		best = nil
	}
	if best != r.source {
		if r.source, r.following = best, (following{}); best != nil {
			r.ping(best)
		}
	}
	if best != nil {
		r.noSource = 0
	}
	r.noteHurry()
	r.Forwarder.SetDown(r.noSource > downAfter, now)
	complete := r.sourced && r.view != nil && !r.view.Closed
	for _, rt := range r.routes {
		r.routeMember(rt, now)
		complete = complete && rt.conn != nil
	}
	if complete && !r.ready {
		r.ready = true
		r.cfg.Ready()
	}
}

// routeMember prefers the member's own stream, and otherwise uses the source as
// a relay once a ping has come back that way. A resting client seeks none for a member that it has no
// route to, or a whole fleet would ping through relays at the moment that one joins.
func (r *Router) routeMember(rt *route, now clock.Instant) {
	var conn, relay *protocol.Conn
	id := rt.member.ID
	own := r.streamTo(id)
	switch {
	case own != nil && own.good():
		conn = own.conn
	case r.source != nil && (rt.conn != nil || !r.resting || !r.ready):
		relay = r.source.conn
	}
	old := rt.conn
	if relay != rt.relay {
		r.tryRelay(rt, relay, now)
	}
	// A relay that still works is kept until its replacement does.
	oldWorks := old != nil && slices.ContainsFunc(r.streams, func(s *Stream) bool { return s.conn == old && s.good() })
	switch {
	case conn != nil || rt.missed > cutAfter:
	case rt.relayed:
		conn = relay
	case oldWorks:
		conn = old
	}
	if conn == old {
		return
	}
	rt.conn = conn
	r.links.Peer(id).SetRoute(conn)
	if own != nil && conn == own.conn {
		r.ping(own)
	}
	r.Forwarder.Rerouted(id, old != nil && (!oldWorks || conn == nil), now)
}

// severed acts on the source's word that a stream between two members has
// failed. The source relays, now or did a moment ago, so a stream of its own
// may have carried any request that involves the other end.
func (r *Router) severed(body []byte, now clock.Instant) error {
	switch cut, err := protocol.ReadSevered(body); {
	case err != nil:
		return err
	case cut.From == r.source.id():
		r.severedFromSource(cut.To, now)
	case cut.To == r.source.id():
		r.severedFromSource(cut.From, now)
	default:
		r.Forwarder.Severed(cut.From, cut.To, now)
	}
	return nil
}

// severedFromSource sends again what the source may have been relaying to id. The
// member's way back to this client went with that stream, and it drops requests
// that it cannot answer, so they wait until a ping has made a new one.
func (r *Router) severedFromSource(id roster.ID, now clock.Instant) {
	if rt := r.routeTo(id); rt != nil && rt.conn == r.source.conn && rt.relay == rt.conn {
		rt.conn = nil
		r.links.Peer(id).SetRoute(nil)
		r.tryRelay(rt, rt.relay, now)
	}
	r.Forwarder.Rerouted(id, true, now)
}

// setView follows v, unless it is older than the roster in hand: a new source
// may lag behind the last.
func (r *Router) setView(v *roster.View, now clock.Instant) {
	old := r.view
	if old != nil && v.Cluster == old.Cluster && v.Number <= old.Number {
		return
	}
	routes := make([]*route, 0, len(v.Members))
	for i := range v.Members {
		member := &v.Members[i]
		if member.State == roster.Failed {
			continue
		}
		rt := r.routeTo(member.ID)
		if rt == nil {
			rt = new(route)
		}
		rt.member, routes = member, append(routes, rt)
	}
	if old != nil {
		for _, e := range old.Members {
			if v.Find(e.ID) == nil && r.streamTo(e.ID) == nil {
				r.links.Forget(e.ID)
			}
		}
	}
	r.view, r.routes = v, routes
	r.cfg.Changed()
	r.Forwarder.SetView(v, old != nil && v.Follows(old.Roster), now)
	r.reroute(now)
}
