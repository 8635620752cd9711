package sim

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/redial"
	"github.com/rlnode/rlnode/internal/core/router"
)

// balancer is the address of a load balancer, which leads to any node that is ready.
const balancer = "balancer"

// synRetry is when a kernel sends a lost SYN again, which is as good as a new dial.
const synRetry = sec

// client is what a process has if it is a Go client. It drives its router as package client does.
type client struct {
	router *router.Router
	dials  *router.Dials[string]
	// balanced says that the nodes' own addresses are out of its reach, so that
	// one node relays for all the others.
	balanced bool
	seeds    []string // as last looked up
	rounds   int      // of keepDialling, so that only the last one's timer counts
}

// addClientHost returns a new address for a client.
func (w *world) addClientHost() *host {
	h := w.newHost(fmt.Sprint("c", len(w.clientHosts)+1))
	h.name, w.clientHosts = h.addr, append(w.clientHosts, h)
	return h
}

func (w *world) startClient(h *host, balanced bool) *process {
	p := w.newProcess(h, protocol.ClientBit)
	w.log("%v is behind a balancer: %t", p, balanced)
	r := router.New(router.Config{
		ID: p.id, FailoverWait: failoverWait, Seed: w.rand.Uint64(), Log: p.logger(), Alarm: p.alarm,
		Wall: func() (clock.Instant, time.Time) { return p.now(), p.wall() }, Ready: func() { p.started = true },
		Changed: func() { p.after(0, p.keepDialling) },
	})
	p.client = &client{router: r, dials: router.NewDials[string](r), balanced: balanced}
	p.forwarder, p.rules, p.tick = r.Forwarder, r.Policy, r.Tick
	p.after(0, p.keepDialling)
	return p
}

func (p *process) keepDialling() {
	c, wanted := p.client, []string{balancer}
	if !c.balanced {
		if c.dials.LookUpDue(p.now()) {
			if listed := p.w.lookUp(p.host); listed != nil {
				c.seeds = addresses(listed)
			}
			c.dials.LookedUp(p.now())
		}
		wanted = slices.Concat(c.seeds, c.router.Unconnected())
	}
	for _, addr := range c.dials.Due(wanted, p.now()) {
		p.dialNode(addr, sync.OnceFunc(func() {
			p.after(0, func() {
				c.dials.Ended(addr, p.now())
				p.keepDialling()
			})
		}))
	}
	c.rounds++
	round := c.rounds
	p.after(c.dials.Next(p.now()).Sub(p.now()), func() {
		if round == c.rounds {
			p.keepDialling()
		}
	})
}

// dialNode calls ended when the address may be dialled again.
func (p *process) dialNode(addr string, ended func()) {
	w := p.w
	h := w.byAddr[addr]
	if addr == balancer {
		ready := slices.DeleteFunc(w.running(), func(q *process) bool { return !q.ready() || !w.linked(p.host, q.host) })
		if len(ready) == 0 {
			ended()
			return
		}
		h = pick(w, ready).host
	}
	outcome, took := w.connect(p.host, h, redial.ClientTimeout)
	if outcome != connected {
		p.after(min(took, synRetry), ended)
		return
	}
	node, over := h.process, false
	near, far := newStream(p, node)
	giveUp := func() {
		if near.link == nil {
			over = true
			near.hangUp(true)
			ended()
		}
	}
	p.after(took+redial.ClientTimeout, giveUp)
	w.after(2*took, func() {
		if node.dead {
			p.after(0, giveUp)
		}
		node.after(0, func() {
			if over || p.dead || !w.linked(p.host, h) {
				return
			}
			next := giveUp
			if node.acceptClient(far) {
				next = func() { p.openToNode(near, ended) }
			}
			p.after(w.delay(h, p.host), next)
		})
	})
}

// acceptClient reports false if the node turns the stream away.
func (p *process) acceptClient(e *end) bool {
	id := e.far.process.id
	conn, err := p.Open(id, &ops.Caller{Can: ops.Admin}, protocol.WakeFunc(e.wake), p.now())
	if err != nil {
		return false
	}
	if old := p.ends[id]; old != nil {
		p.abort(old)
	}
	e.link, e.ended, p.ends[id] = nodeLink{conn, p}, func() {}, e
	return true
}

func (p *process) openToNode(e *end, ended func()) {
	if e.closed {
		return
	}
	id := e.far.process.id
	s, err := p.client.router.Open(id, router.Socket{
		Sender: protocol.WakeFunc(e.wake), HangUp: func() { p.after(0, func() { p.abort(e) }) }, Leaving: ended,
	})
	if err != nil {
		e.hangUp(true)
		ended()
		return
	}
	e.link, e.ended, p.ends[id] = s, ended, e
	e.deliver()
}

// clients returns the live clients, by host.
func (w *world) clients() []*process { return runningOn(w.clientHosts) }
