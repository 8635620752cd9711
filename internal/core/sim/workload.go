package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/buckets"
)

// maxBacklog bounds the callers that pile up in a frozen process.
const maxBacklog = 400

// load is the callers of a world.
type load struct {
	w       *world
	stopped bool
}

// callable returns the nodes that take calls.
func (w *world) callable() []*process { return takingCalls(w.running()) }

// callers returns the nodes and clients that take calls.
func (w *world) callers() []*process { return takingCalls(w.everyone()) }

func takingCalls(all []*process) []*process {
	return slices.DeleteFunc(all, func(p *process) bool { return !p.started || p.refusing })
}

func (w *world) anyHost() *host {
	i := w.rand.IntN(len(w.hosts) + len(w.clientHosts))
	if i < len(w.hosts) {
		return w.hosts[i]
	}
	return w.clientHosts[i-len(w.hosts)]
}

// every runs f on some process, at random moments that are mean apart.
func (l *load) every(mean time.Duration, f func(*process)) {
	w := l.w
	w.after(time.Duration(w.rand.ExpFloat64()*float64(mean)), func() {
		if l.stopped {
			return
		}
		if h := w.anyHost(); h.running() && h.process.started && len(h.process.backlog) < maxBacklog {
			h.process.do(func() { f(h.process) })
		} else if all := w.callers(); len(all) > 0 {
			if p := pick(w, all); !p.frozen() {
				p.do(func() { f(p) })
			}
		}
		l.every(mean, f)
	})
}

// steadily runs f on whatever process h has, at random moments that are mean apart.
func (l *load) steadily(h *host, mean time.Duration, f func(*process)) {
	l.w.after(l.w.between(mean/2, 3*mean/2), func() {
		if l.stopped {
			return
		}
		if p := h.process; h.running() && p.started && len(p.backlog) < maxBacklog/8 {
			p.do(func() { f(p) })
		}
		l.steadily(h, mean, f)
	})
}

func (w *world) newKeys(n int, limit string, rule bucket.Rule) []*key {
	keys := make([]*key, n)
	for i := range keys {
		rule.Durable = w.disks && w.oneIn(2)
		keys[i] = w.newKey(w.withAllowance(limit, rule))
	}
	return keys
}

// mixedLoad starts callers on budgets, which show every lost unit, and a
// random choice of the other kinds.
func (w *world) mixedLoad() *load {
	l := &load{w: w}
	l.budgets()
	for _, start := range []func(){l.rates, l.groups, l.waiters, l.permits, l.hotRate, l.hotBudget, l.adjustments, l.operators, l.bindings} {
		if w.oneIn(3) {
			start()
		}
	}
	if w.localFirst {
		l.surges()
	}
	return l
}

func (l *load) budgets() {
	w := l.w
	keys := w.budgetKeys(8)
	l.every(12*ms, func(p *process) {
		c := &call{keys: []*key{pick(w, keys)}}
		if w.oneIn(10) { // Its caller gives up, at any point of its way.
			c.patience = pick(w, []time.Duration{w.between(1, 4*w.latency), w.between(1, failoverWait)})
		}
		p.ask(c)
	})
}

// budgetKeys returns n lifelong keys of each kind.
func (w *world) budgetKeys(n int) []*key {
	calendar := bucket.FixedWindow(40, day)
	calendar.Align = bucket.AlignEpoch
	return slices.Concat(
		w.newKeys(n, "budget", bucket.FixedWindow(40, time.Hour)), w.newKeys(n, "calendar", calendar),
		w.newKeys(n, "allowance", bucket.TokenBucket(1, 1000*time.Hour, 40)), w.newKeys(n, "quota", bucket.SlidingWindow(40, time.Hour)))
}

// adjustments charges budgets, and refunds some of what was admitted. No refund
// exceeds what was spent, so each counts in full.
func (l *load) adjustments() {
	w, keys := l.w, l.w.budgetKeys(4)
	l.every(25*ms, func(p *process) {
		c := &call{keys: []*key{pick(w, keys)}, cost: 1 + w.rand.Int64N(2)}
		if w.oneIn(3) {
			c.kind = buckets.Charge
		}
		if w.oneIn(2) {
			c.then = func(c *call) {
				if c.verdict == admitted {
					p.ask(&call{keys: c.keys, kind: buckets.Refund, cost: c.cost})
				}
			}
		}
		p.ask(c)
	})
}

// operators reset some budgets, pause others for the rest of the run, and set overrides.
func (l *load) operators() {
	w, reset, paused := l.w, l.w.budgetKeys(3), l.w.budgetKeys(3)
	keys := slices.Concat(reset, paused)
	l.every(30*ms, func(p *process) { p.ask(&call{keys: []*key{pick(w, keys)}, cost: 2}) })
	l.every(400*ms, func(p *process) { p.ask(&call{keys: []*key{pick(w, reset)}, kind: buckets.Reset}) })
	l.every(sec, func(p *process) { p.ask(&call{keys: []*key{pick(w, paused)}, kind: buckets.Pause}) })
	l.every(500*ms, func(p *process) {
		if p.client == nil && !p.refusing {
			p.override(fmt.Sprint("tenant", w.rand.IntN(6)))
		}
	})
}

func (w *world) rateKeys() []*key {
	aligned := bucket.FixedWindow(4, sec)
	aligned.Align = bucket.AlignEpoch
	return slices.Concat(
		w.newKeys(1, "tokens", bucket.TokenBucket(3, sec, 6)), w.newKeys(1, "fixed", bucket.FixedWindow(5, 1500*ms)),
		w.newKeys(1, "aligned", aligned), w.newKeys(1, "sliding", bucket.SlidingWindow(6, 2*sec)),
		w.newKeys(1, "leaky", bucket.LeakyBucket(4, sec, 10)))
}

func (l *load) rates() {
	w, keys := l.w, l.w.rateKeys()
	l.every(20*ms, func(p *process) {
		c := &call{keys: []*key{pick(w, keys)}}
		if c.keys[0].spec.Rule.Algorithm != bucket.Leaky && w.oneIn(4) {
			c.cost = 2
		}
		p.ask(c)
	})
}

// surges overloads one key after another, each large enough for allowances, so
// that they keep turning tight and loose.
func (l *load) surges() {
	w, aligned := l.w, bucket.FixedWindow(72, 2*sec)
	aligned.Align = bucket.AlignEpoch
	keys := slices.Concat(
		w.newKeys(1, "surge-tokens", bucket.TokenBucket(36, sec, 72)), w.newKeys(1, "surge-fixed", bucket.FixedWindow(72, 2*sec)),
		w.newKeys(1, "surge-aligned", aligned), w.newKeys(1, "surge-sliding", bucket.SlidingWindow(72, 2*sec)))
	for _, k := range keys {
		k.surges = true
	}
	l.every(8*ms, func(p *process) {
		p.ask(&call{keys: []*key{keys[int(w.now/sec)%len(keys)]}, cost: 1 + w.rand.Int64N(2)})
	})
}

func (l *load) groups() {
	w := l.w
	users, rates := w.newKeys(4, "user", bucket.FixedWindow(25, time.Hour)), w.rateKeys()
	tenants := w.newKeys(2, "tenant", bucket.FixedWindow(45, time.Hour))
	l.every(40*ms, func(p *process) {
		keys := []*key{pick(w, users), pick(w, tenants), pick(w, rates)}
		p.ask(&call{keys: shuffled(w, keys)[:2+w.rand.IntN(2)]})
	})
}

func (l *load) waiters() {
	w, keys := l.w, l.w.rateKeys()
	l.every(50*ms, func(p *process) {
		c := &call{keys: shuffled(w, keys)[:1+w.rand.IntN(5)/4], wait: true, priority: w.rand.IntN(2)}
		c.patience = w.between(100*ms, 2*sec)
		p.ask(c)
	})
}

func (l *load) permits() {
	w, keys := l.w, l.w.newKeys(2, "permits", bucket.Concurrency(3, 900*ms))
	l.every(60*ms, func(p *process) {
		c := &call{keys: []*key{pick(w, keys)}, then: func(c *call) { p.work(c, w.between(ms, 1200*ms)) }}
		if w.oneIn(3) {
			c.wait, c.patience = true, 500*ms
		}
		p.ask(c)
	})
}

func (l *load) hotRate() {
	aligned := bucket.FixedWindow(400, sec)
	aligned.Align = bucket.AlignEpoch
	rule := pick(l.w, []bucket.Rule{
		bucket.TokenBucket(300, sec, 300), bucket.TokenBucket(600, sec, 400), bucket.SlidingWindow(400, sec), aligned,
	})
	l.hammer(l.w.newKeys(1, "hot", rule)[0])
}

func (l *load) hotBudget() {
	l.hammer(l.w.newKeys(1, "hot-budget", bucket.FixedWindow(3000, time.Hour))[0])
}

// hammer makes k hot on up to three hosts. In half the runs they change to a
// tighter rule, each at its own time, while leases are out.
func (l *load) hammer(k *key) {
	w := l.w
	k.hot = true
	change := forever
	if w.oneIn(2) {
		rule := k.spec.Rule
		rule.Amount, rule.Burst = rule.Amount/2, rule.Burst/2
		k.tighter, change = mustSpec(k.spec.Name, rule), w.now+w.between(sec, 4*sec)
	}
	hosts := shuffled(w, slices.Concat(w.hosts, w.clientHosts))
	for _, h := range hosts[:min(len(hosts), 3)] {
		from := change + w.between(0, sec)
		l.steadily(h, 25*ms, func(p *process) {
			for range 4 {
				p.ask(&call{keys: []*key{k}, tighter: w.now > from})
			}
		})
	}
}

// drain spends what is left of every lifelong key, so that its total shows
// what the cluster remembered.
func (w *world) drain() {
	busy := 0
	w.drainedFrom = w.now
	for _, k := range w.keys {
		if !k.lifelong() {
			continue
		}
		p, cost := pick(w, w.callers()), k.spec.Rule.Capacity()
		var next func(*call)
		next = func(last *call) {
			switch {
			case last.verdict == unavailable:
				w.fail("after recovery: %v", last)
			case last.verdict == admitted || cost > 1:
				if last.verdict == refused {
					cost = max(min(cost-1, last.result.Remaining), 1)
				}
				p.ask(&call{keys: []*key{k}, cost: cost, then: next})
			default:
				busy--
			}
		}
		busy++
		p.after(0, func() { next(&call{verdict: admitted}) })
	}
	w.await("spending every budget", 20*sec, func() bool { return busy == 0 })
}
