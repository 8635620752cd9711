package sim

import (
	"slices"
	"time"
)

const (
	day  = 24 * time.Hour
	year = 365 * day
)

// chaos overlaps faults and changes of every kind. Only safety and recovery are promised.
func (s *scenario) chaos() {
	s.shock("chaos") // Even graceful stops cost the checks in flight, if every node stops.
	s.reckless = s.oneIn(8)
	pace := pick(s.world, []time.Duration{10 * ms, 300 * ms, 2 * sec})
	last := s.now
	var cures []func()
	if s.brittle = s.disks && s.oneIn(3); s.brittle {
		for _, p := range shuffled(s.world, s.running())[:(len(s.running())-1)/2] {
			cures = append(cures, s.ail(p, ailment(s.rand.IntN(int(ailments)))))
			s.run(s.between(0, 1500*ms))
		}
	}
	if len(s.running()) > 2*s.replicas && s.oneIn(2) {
		if last = s.loseBoundKey(); !s.oneIn(4) { // More faults would mostly take the quorum, and then nothing is admitted.
			s.run(last - s.now - 300*ms)
		}
	}
	for range 2 + s.rand.IntN(pick(s.world, []int{7, 7, 20})) {
		if all := shuffled(s.world, s.running()); len(all) > 0 {
			if heal := s.mischief(all); heal != nil {
				d := pick(s.world, []time.Duration{s.between(0, sec), s.between(1500*ms, 2500*ms), s.between(0, 4*sec), s.between(3*sec, 7*sec)})
				s.after(d, heal)
				last = max(last, s.now+d)
			}
		}
		if s.oneIn(3) {
			s.runToNextRoster(last - s.now + sec)
		} else {
			s.run(pick(s.world, []time.Duration{s.between(0, 4*s.latency), s.between(0, pace), s.between(0, pace)}))
		}
	}
	s.run(max(last-s.now, 0) + ms)
	for _, cure := range cures {
		cure()
	}
	s.await("the last stall and the leavers' exit", drainTimeout+3*sec, func() bool {
		return !slices.ContainsFunc(s.everyone(), func(p *process) bool { return p.stopping || p.frozen() })
	})
	for _, h := range s.hosts {
		if !h.running() && (len(s.running()) == 0 || !h.retired && !s.oneIn(4)) {
			s.revive(h)
		}
	}
	s.run(3 * sec)
}

// loseBoundKey binds a key, and takes away all its holders for longer than doubt
// alone would hold it back, which other faults seldom do. It returns when they come back.
func (s *scenario) loseBoundKey() (back time.Duration) {
	if len(s.callable()) == 0 {
		return s.now
	}
	var k *key
	p := pick(s.world, s.callable())
	p.do(func() { k = s.load.bind(p, 10*sec) })
	holders, others := s.chain(k)
	wait := pick(s.world, []time.Duration{s.between(0, 20*ms), s.between(0, sec), sec})
	if s.oneIn(2) { // No more than a quorum hears of its horizon.
		wait = s.between(0, 200*ms)
		for _, q := range shuffled(s.world, others)[:min(len(others), (len(s.running())-1)/2)] {
			if q != p && holders[0] != nil {
				s.after(wait+sec, s.sever(holders[0], q, false))
			}
		}
	}
	s.run(wait)
	holders, _ = s.chain(k)
	d := s.between(6*sec, 7*sec)
	if s.oneIn(3) {
		s.after(d, s.splitBy(drops, hostsOf(holders)...))
		return s.now + d
	}
	for _, p := range holders {
		if s.oneIn(3) {
			p.freeze()
			s.after(d, p.thaw)
		} else {
			p.kill()
			s.after(d, func() { s.revive(p.host) })
		}
	}
	return s.now + d
}

// runToNextRoster aims the next fault at the middle of a change, which takes a
// few milliseconds of a run, and is where most can go wrong.
func (s *scenario) runToNextRoster(limit time.Duration) {
	for range 1 + s.rand.IntN(3) {
		for before, end := s.newest, s.now+limit; s.newest == before && s.now < end && !s.failed(); limit -= s.latency {
			s.run(s.latency)
		}
	}
	s.run(pick(s.world, []time.Duration{0, s.between(0, 4*s.latency), s.between(0, 20*ms)}))
}

// mischief starts one fault or change, and returns what ends it, if anything does.
func (s *scenario) mischief(all []*process) (heal func()) {
	switch n := s.rand.IntN(20); {
	case n < 4:
		return s.change(all)
	case n < 9:
		return s.crash(all)
	case n < 14:
		return s.cutSomething(all)
	case n < 16 && s.disks:
		return s.ail(all[0], ailment(s.rand.IntN(int(ailments))))
	case n == 16:
		return s.jumpAClock(all)
	case n == 17:
		return s.upsetDNS()
	}
	victim := pick(s.world, s.everyone())
	if s.oneIn(2) {
		return s.stall(victim)
	}
	victim.freeze()
	return victim.thaw
}

// change is what a deploy or an autoscaler does.
func (s *scenario) change(all []*process) (heal func()) {
	switch p := all[0]; {
	case s.oneIn(3) && len(all) < maxNodes:
		h := s.addHost()
		h.site = p.host.site
		if s.start(h); s.oneIn(4) {
			return s.stopSidecar(h) // It starts late.
		}
	case !s.spare(p):
	case s.oneIn(2):
		s.retire(p)
	default:
		p.stop()
		return func() { s.revive(p.host) }
	}
	return nil
}

func (s *scenario) crash(all []*process) (heal func()) {
	if clients := s.clients(); len(clients) > 0 && s.oneIn(5) {
		c := pick(s.world, clients)
		pick(s.world, []func(){c.kill, c.stop, c.powerOff})()
		return func() {
			if !c.host.running() {
				s.startClient(c.host, c.client.balanced)
			}
		}
	}
	var heals []func()
	for _, p := range all[:min(len(all), pick(s.world, []int{1, 1, 1, 2, 2, 3}))] {
		if !s.spare(p) {
			continue
		}
		if s.oneIn(4) {
			p.powerOff()
		} else {
			p.kill()
		}
		if !s.oneIn(5) {
			heals = append(heals, func() { s.revive(p.host) })
		}
	}
	return func() {
		for _, heal := range heals {
			s.after(0, heal)
		}
	}
}

// spare reports whether p may go. With no disks, some node must stay that knows
// of the cluster, or the next to start would see a first start.
func (s *scenario) spare(p *process) bool {
	return s.reckless || s.disks || slices.ContainsFunc(s.running(), func(q *process) bool { return q != p && q.started && !q.stopping })
}

// revive starts the node of an idle host again: there or at a new address, under
// its name or a new one, and with its disk or without.
func (s *scenario) revive(h *host) {
	if h.running() {
		return
	}
	if s.oneIn(6) || s.join == fleetName && s.oneIn(2) {
		h.dark = h.dark || s.oneIn(2)
		h = s.move(h)
	}
	if s.oneIn(8) || !s.disks && s.join == fleetName && s.oneIn(2) {
		s.rename(h)
	}
	if s.oneIn(5) && !s.brittle && (s.reckless || s.join != oneSeed) {
		s.wipe(h)
	}
	s.start(h)
}

func (s *scenario) cutSomething(all []*process) (heal func()) {
	p, other := all[0], pick(s.world, s.everyone())
	switch n := s.rand.IntN(10); {
	case n < 4:
		side := hostsOf(all[:1+s.rand.IntN((len(all)+1)/2)])
		for _, h := range s.clientHosts {
			if s.oneIn(3) {
				side = append(side, h)
			}
		}
		if s.oneIn(2) && (s.reckless || s.dns.partial == 0) {
			return s.splitBy(rejects, side...)
		}
		return s.splitBy(drops, side...)
	case n == 4:
		return s.stopSidecar(other.host)
	case n == 5 && p != other:
		return s.sever(p, other, s.oneIn(2))
	case n == 6:
		return s.lag(other, s.between(0, 2500*ms))
	case n < 9 && s.reckless && len(all) > 1:
		s.after(s.between(700*ms, 1500*ms), func() { s.forget(all[1], p.name) })
		return s.mute(p, s.oneIn(2))
	case n == 7:
		return s.mute(other, s.oneIn(2))
	}
	s.breakStream(other)
	return nil
}

// jumpAClock keeps most clocks right, since nothing else says what time it is.
func (s *scenario) jumpAClock(all []*process) (heal func()) {
	wrong := slices.DeleteFunc(slices.Clone(s.hosts), func(h *host) bool { return h.jump == 0 })
	if 2*(len(wrong)+1) >= len(all) {
		return nil
	}
	return s.jumpClock(all[0].host, pick(s.world, []time.Duration{day, year, -day, -time.Hour}))
}

func (s *scenario) upsetDNS() (heal func()) {
	rejecting := slices.ContainsFunc(s.cuts, func(c *cut) bool { return c.firewall == rejects })
	switch {
	case s.join != fleetName || s.oneIn(4):
		return s.failDNS()
	case s.oneIn(2) && (s.reckless || !rejecting):
		return s.splitDNS()
	}
	return s.lagDNS()
}
