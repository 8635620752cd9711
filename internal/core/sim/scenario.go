package sim

import (
	"cmp"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/rlnode/rlnode/internal/core/roster"
)

const (
	seedPartitions = 64
	// shortDoubt is how long doubt can hold back the short limits of mixedLoad: a lease, and their refill.
	shortDoubt = 5 * sec
	maxNodes   = 9
)

// timings collects the longest times that runs have seen, by event.
type timings map[string]time.Duration

func (t timings) note(event string, d time.Duration) { t[event] = max(t[event], d) }

// scenario is one seed's story.
type scenario struct {
	*world
	timings timings
	load    *load
	// reckless lets chaos seek out the cases in which no node can tell that a cluster runs elsewhere.
	reckless bool
}

// play runs one seed to its end.
func play(seed uint64, place roster.Place, trace io.Writer) *scenario {
	r := rand.New(rand.NewPCG(seed, 0))
	w := newWorld(r, setting{
		partitions: seedPartitions, place: place, trace: trace,
		replicas: 2 + r.IntN(4)/3, zones: 3 * (r.IntN(4) / 3), disks: r.IntN(2) == 0,
		ports: deadPort(max(r.IntN(5)-2, 0)), join: []joinMode{wholeList, wholeList, fewSeeds, oneSeed, fleetName, fleetName}[r.IntN(6)],
		latency: 50 * time.Microsecond << r.IntN(6),
	})
	s := &scenario{world: w, timings: timings{}}
	size := 2 + min(r.IntN(maxNodes-1), r.IntN(maxNodes+2))
	stories := []func(){s.graceful, s.oneFault, s.chaos, s.oneFault, s.chaos, s.wholeCluster, s.chaos, s.oneFault}
	story := seed % uint64(len(stories))
	w.disks, w.localFirst = w.disks || story == 5, seed%3 == 0
	if w.join == oneSeed && !w.disks || w.join == fewSeeds && size == 2 { // A seedless node with no disk founds a cluster at every start.
		w.join = wholeList
	}
	w.log("seed %d: %d nodes with %v, %d replicas, %d zones, disks %t, dead ports %v, latency %v",
		seed, size, w.join, w.replicas, w.zones, w.disks, w.ports, w.latency)
	for range size {
		w.addHost()
	}
	for range r.IntN(3) {
		w.startClient(w.addClientHost(), w.oneIn(3))
	}
	s.load = w.mixedLoad()
	w.startAll(pick(w, []time.Duration{0, 20 * ms, 600 * ms}))
	w.run(w.between(200*ms, sec))
	if !w.failed() {
		stories[story]()
	}
	w.conclude(s.load)
	return s
}

// graceful joins, retires and restarts nodes, at times several at once.
// Nothing may fail, pause or be lost.
func (s *scenario) graceful() {
	// A client cannot find a node again within a second at an address that was silent,
	// and these restarts go round a whole cluster in less.
	if s.ports == portIsSilent && len(s.clients()) > 0 {
		s.ports = portRefuses
	}
	for range 3 + s.rand.IntN(4) {
		staying := slices.DeleteFunc(s.callable(), func(p *process) bool { return p.stopping })
		switch n := s.rand.IntN(5); {
		case s.failed():
		case n < 2 && len(s.running()) < maxNodes || len(staying) < 2:
			s.start(s.addHost())
		case n < 4:
			s.retire(pick(s.world, staying))
		default:
			for _, p := range shuffled(s.world, staying) {
				if s.join == fleetName && s.oneIn(2) {
					s.redeploy(p, s.move)
				} else {
					s.restart(p)
				}
			}
		}
		s.run(pick(s.world, []time.Duration{0, s.between(0, 30*ms), s.between(0, sec)}))
	}
	s.await("the last change", 5*sec, s.whole)
	s.timings.note("graceful change", s.checkAnswers(0, maxGracefulPause))
}

// oneFault lets the cluster recover between faults, and holds it to each one's promised time.
func (s *scenario) oneFault() {
	for range 1 + s.rand.IntN(2) {
		all := shuffled(s.world, s.running())
		faults := []func([]*process){s.killOne, s.killOne, s.breakStreams, s.splitInTwo}
		if len(all) >= 3 {
			faults = append(faults, s.silenceOne, s.silenceOne, s.cutLink)
		}
		if len(s.clients()) > 0 {
			faults = append(faults, s.loseClient)
		}
		pick(s.world, faults)(all)
		s.await("recovery from one fault", 5*sec, s.healed)
		s.run(s.between(sec, 2*sec))
		if s.failed() {
			return
		}
	}
}

func (s *scenario) killOne(all []*process) {
	victim, at := all[0], s.now
	victim.kill()
	back := pick(s.world, []time.Duration{s.between(0, 20*ms), s.between(0, 600*ms), 1500 * ms})
	s.after(back, func() { s.start(victim.host) })
	s.run(1600 * ms)
	if len(all) == 2 && victim.id < all[1].id {
		s.await("the restart of the older of two", 5*sec, s.healed) // The younger is no quorum.
		s.run(shortDoubt)
		return
	}
	event := "kill"
	if s.ports != portRefuses {
		event = "kill, no refusal"
	}
	s.timings.note(event, s.checkAnswers(at, maxKillPause))
}

// loseClient kills or stalls a client, which must trouble nobody else.
func (s *scenario) loseClient([]*process) {
	victim, at := pick(s.world, s.clients()), s.now
	if s.oneIn(2) {
		victim.kill()
		s.run(s.between(0, sec))
		s.startClient(victim.host, victim.client.balanced)
	} else {
		victim.freeze()
		s.run(s.between(0, 3*sec))
		victim.thaw()
	}
	s.run(1200 * ms)
	s.checkAnswers(at, maxGracefulPause, victim)
}

func (s *scenario) breakStreams(all []*process) {
	at := s.now
	for range 1 + s.rand.IntN(6) {
		s.breakStream(pick(s.world, all))
		s.run(s.between(0, 200*ms))
	}
	s.run(1200 * ms)
	s.checkAnswers(at, maxKillPause)
}

// endure lets a fault last, and checks that everyone but its victims is answering in time.
func (s *scenario) endure(event string, victims ...*process) {
	at := s.now
	s.run(maxOutage + s.between(400*ms, sec))
	s.timings.note(event, s.outage(at, victims...))
	s.checkAnswers(at+maxOutage, maxGracefulPause, victims...)
}

// mend ends a fault, and checks that every node is answering in time.
func (s *scenario) mend(event string, heal func()) {
	at := s.now
	heal()
	s.run(maxOutage + 400*ms)
	s.timings.note(event, s.outage(at))
	s.checkAnswers(at+maxOutage, maxGracefulPause)
}

func (s *scenario) silenceOne(all []*process) {
	switch victim := all[0]; s.rand.IntN(5) {
	case 0:
		victim.powerOff()
		s.endure("power off", victim)
		s.start(victim.host)
	case 1:
		heal := s.mute(victim, s.oneIn(2))
		s.endure("node cut off", victim)
		s.mend("heal", heal)
	case 2:
		heal := s.lag(victim, s.between(2500*ms, 3*sec)) // a shorter silence evicts nobody
		s.endure("node cut off", victim)
		heal()
		s.run(3 * sec)
	default:
		victim.freeze()
		s.endure("freeze", victim)
		s.mend("thaw", victim.thaw)
	}
}

func (s *scenario) cutLink(all []*process) {
	heal := s.sever(all[0], all[1], s.oneIn(2))
	// A frame crosses one relay at most, so a client that has a stream only to one end cannot reach the other.
	stuck := slices.DeleteFunc(s.clients(), func(p *process) bool {
		return !p.client.balanced || p.ends[all[0].id] == nil && p.ends[all[1].id] == nil
	})
	s.endure("link cut", stuck...)
	at := s.now
	heal()
	s.run(sec)
	s.checkAnswers(at, maxKillPause, stuck...)
}

// splitInTwo leaves the clients with the quorum.
func (s *scenario) splitInTwo(all []*process) {
	n, at := 1+s.rand.IntN(len(all)/2), s.now
	side := all[:n]
	if 2*n == len(all) && slices.Contains(side, oldest(all)) {
		side = all[n:]
	}
	s.strand(side)
	heal := s.splitBy(firewall(s.rand.IntN(2)), hostsOf(side)...)
	s.endure("split", side...)
	s.checkUnavailable(at+minorityWithin, side...)
	s.stranded = nil
	s.mend("heal", heal)
}

func oldest(all []*process) *process {
	return slices.MinFunc(all, func(a, b *process) int { return cmp.Compare(a.id, b.id) })
}

// strand notes the partitions that only the given nodes hold.
func (w *world) strand(side []*process) {
	w.stranded = map[int]bool{}
	for partition := range w.partitions {
		w.stranded[partition] = !slices.ContainsFunc(w.newest.Chain(partition), func(i uint16) bool {
			return !slices.Contains(side, w.processOf(w.newest.Members[i].ID))
		})
	}
}

// wholeCluster stops or kills every node, and starts them again from their disks.
func (s *scenario) wholeCluster() {
	for range 1 + s.rand.IntN(2) {
		if s.oneIn(3) && len(s.hosts) < maxNodes { // in the middle of a hand-over
			s.start(s.addHost())
			s.run(s.between(0, 80*ms))
		}
		if s.oneIn(2) {
			s.stopAll(pick(s.world, []time.Duration{0, 20 * ms, 500 * ms}))
		} else {
			s.killAll(pick(s.world, []time.Duration{0, 0, 300 * ms}))
		}
		s.run(s.between(0, 2*sec))
		s.startAll(pick(s.world, []time.Duration{0, 100 * ms, 3 * sec}))
		s.run(s.between(0, 1500*ms))
	}
}
