package sim

import (
	"maps"
	"slices"
	"time"

	"github.com/rlnode/rlnode/internal/core/membership"
	"github.com/rlnode/rlnode/internal/core/roster"
)

const (
	gossipEvery = 500 * ms
	// Gossip lists a silent process for gossipLinger.
	gossipLinger = 5 * sec
)

// gossip stands in for ring.Gossip: it is what one process has heard of the others.
type gossip struct {
	list   []*host // the fixed join list
	joined bool
	known  map[*host]bool // where it has been told to look, beyond the join list
	heard  map[*process]time.Duration
	fleet  bool // the name has listed two live nodes at once, so it is not one node's own
	listed bool // it has seen that name list it
	told   membership.Sighting
	stale  []*host // the last answer, while a slow lookup is under way
}

func (p *process) seeded() bool { return p.w.join == fleetName || p.gossip.list != nil }

func (p *process) keepLooking() {
	p.gossip.joined = true
	p.look()
	p.after(p.w.between(gossipEvery/2, gossipEvery), p.keepLooking)
}

// seeds returns the hosts that p's join list resolves to, or nil if it does not resolve.
func (p *process) seeds() []*host {
	if p.w.join == fleetName {
		return p.w.lookUp(p.host)
	}
	if p.w.dns.down > 0 {
		return nil
	}
	return p.gossip.list
}

// exchange swaps news with the nodes that p knows where to find. Two nodes that
// nothing has introduced stay strangers, however well they are linked.
func (p *process) exchange(seeds []*host) {
	w, g := p.w, &p.gossip
	for _, h := range seeds {
		g.known[h] = true
	}
	contacts := slices.DeleteFunc(slices.Clone(w.hosts), func(h *host) bool {
		return h == p.host || !g.known[h] || !h.awake() || !w.linked(p.host, h)
	})
	for _, h := range contacts {
		if _, met := g.heard[h.process]; !met || w.oneIn(len(contacts)) {
			for q := range h.process.gossip.heard {
				g.known[q.host] = true
			}
		}
	}
	for _, h := range w.hosts {
		if q := h.process; h != p.host && g.known[h] && h.awake() && w.inTouch(p.host, h) {
			if _, met := q.gossip.heard[p]; !met {
				q.after(w.between(ms, 60*ms), q.look)
			}
			g.heard[q], q.gossip.heard[p], q.gossip.known[p.host] = w.now, w.now, true
		}
	}
	maps.DeleteFunc(g.heard, func(_ *process, at time.Duration) bool { return w.now-at >= gossipLinger })
}

func (p *process) look() {
	g := &p.gossip
	if !g.joined {
		return
	}
	truth := p.seeds()
	seeds := truth
	if g.stale != nil {
		seeds = g.stale
	}
	p.exchange(seeds)
	seen := membership.Sighting{Peers: make(map[roster.ID]string, len(g.heard)), Seeds: addresses(seeds)}
	live := map[*host]bool{p.host: true}
	for q := range g.heard {
		seen.Peers[q.id], live[q.host] = q.host.addr, true
	}
	joined := 0
	for _, h := range seeds {
		if live[h] {
			joined++
		}
	}
	g.fleet = g.fleet || p.w.join == fleetName && joined >= 2
	seen.SeedsAnswered, seen.Fleet = !p.seeded() || 2*joined > len(seeds), g.fleet && slices.Contains(seeds, p.host)
	g.listed = g.listed || seen.Fleet
	if told := &g.told; seen.SeedsAnswered != told.SeedsAnswered || seen.Fleet != told.Fleet ||
		!maps.Equal(seen.Peers, told.Peers) || !slices.Equal(seen.Seeds, told.Seeds) {
		g.told = seen
		p.Members(func(m *membership.Membership) { m.Sight(seen, p.now()) })
	}
	p.w.noteBlindness(p, truth)
}

func addresses(hosts []*host) (addrs []string) {
	for _, h := range hosts {
		addrs = append(addrs, h.addr)
	}
	slices.Sort(addrs)
	return addrs
}

// inTouch reports whether rumours pass between two hosts.
func (w *world) inTouch(a, b *host) bool {
	return w.linked(a, b) || slices.ContainsFunc(w.hosts, func(via *host) bool {
		return via.awake() && w.linked(a, via) && w.linked(via, b)
	})
}
