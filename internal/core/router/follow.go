package router

import (
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/policy"
	"github.com/rlnode/rlnode/internal/core/protocol"
)

// following is how far the client's settings are from those of its present source.
//
// The source pushes small changes as they come. The client pulls the rest: from a
// new source whose digests differ, and after a change that was too large to push.
type following struct {
	caughtUp bool // it has been, with this source
	differed bool // at the last pong
	pull     *policy.Pull
	since    []byte // what the source has pushed since the pull's page was first asked for
}

// steady reports whether the client has all that its source had at the last pong.
func (f *following) steady() bool { return f.caughtUp && !f.differed && f.pull == nil }

// follow acts on the source's pong.
func (r *Router) follow(pong protocol.PongBody, now clock.Instant) {
	f, own := &r.following, r.Policy.Digests()
	differs := own.Settings != pong.Settings
	switch {
	case !pong.Sourced:
		return
	case f.pull != nil:
	case !f.caughtUp && !differs && own.Throttles == pong.Throttles:
		f.caughtUp, r.sourced = true, true
	case !f.caughtUp || differs && f.differed: // A single pong may have overtaken a push.
		r.pulls++
		f.pull = policy.NewPull(r.pulls, r.source.id())
	}
	f.differed = differs && f.pull == nil
	r.ask(now)
}

func (r *Router) ask(now clock.Instant) {
	if pull := r.following.pull; pull != nil {
		if request := r.Policy.Ask(pull, r.links.RoundTrip(), now); request != nil {
			r.source.send(protocol.WantSettings, request)
		}
	}
}

// apply puts limits or settings from the source into Policy, outside the router's lock.
func (s *Stream) apply(kind protocol.Control, body []byte, now clock.Instant) error {
	r := s.router
	r.applying.Lock()
	defer r.applying.Unlock()
	r.mu.Lock()
	fromSource, f := s == r.source, &r.following
	if fromSource && kind == protocol.Settings && f.pull != nil {
		f.since = append(f.since, body...)
	}
	r.mu.Unlock()
	switch {
	case !fromSource: // What a former source sent may be out of date.
		return nil
	case kind == protocol.Limits:
		return r.Policy.LoadFile(body)
	case kind == protocol.SettingsPage:
		return r.takePage(body, now)
	}
	_, err := r.Policy.Merge(body, now)
	r.warn(err)
	return nil
}

func (r *Router) takePage(body []byte, now clock.Instant) error {
	page, err := policy.ReadPage(body)
	if err != nil {
		return err
	}
	f := &r.following
	r.mu.Lock()
	expected, since := f.pull.Expects(page), f.since
	r.mu.Unlock()
	if !expected {
		return nil
	}
	r.warn(r.Policy.Replace(page, since))
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case !f.pull.Expects(page): // The source has changed meanwhile.
	case f.pull.Advance(page):
		*f, r.sourced = following{caughtUp: true}, true
		r.reroute(now)
	default:
		f.since = nil
		r.ask(now)
	}
	return nil
}

// warn only logs, since the node still applies what this client cannot.
func (r *Router) warn(err error) {
	if err != nil {
		r.cfg.Log.Warn("cannot take an override or throttle", "error", err)
	}
}
