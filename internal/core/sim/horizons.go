package sim

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/roster"
)

// This file has the keys that a pause, a ban, a debt or booked slots bind for far longer than
// their rule takes to refill. Doubt alone would soon free them; only their horizons do not.

const (
	boundAmount = 2
	boundPeriod = 400 * ms
)

// binding is what holds one key back.
type binding struct {
	length time.Duration // for which it is meant to
	calls  []*call       // that were made to that end
}

// bindings has callers bind one new key after another.
func (l *load) bindings() {
	l.every(400*ms, func(p *process) {
		if !p.refusing {
			l.bind(p, l.w.between(4*sec, 9*sec))
		}
	})
}

// bind has p bind a new key, and everyone check it meanwhile. Each is of its own limit, so that no other's horizon covers it.
func (l *load) bind(p *process, length time.Duration) *key {
	w, aligned := p.w, bucket.FixedWindow(boundAmount, boundPeriod)
	aligned.Align = bucket.AlignEpoch
	rule := pick(w, []bucket.Rule{
		bucket.TokenBucket(boundAmount, boundPeriod, 0), bucket.SlidingWindow(boundAmount, boundPeriod),
		bucket.FixedWindow(boundAmount, boundPeriod), aligned,
	})
	how, periods := pick(w, []string{"pause", "debt", "costly", "ban", "slots"}), int(length/boundPeriod)
	if how == "costly" {
		rule = bucket.LeakyBucket(boundAmount, boundPeriod, 0)
	}
	rule.Durable = w.disks && w.oneIn(2)
	k := w.newKey(fmt.Sprint(how, len(w.keys)), rule)
	k.binding = &binding{length: length}
	switch how {
	case "pause":
		p.repeat(k, call{kind: buckets.Pause, pause: length}, 1)
	case "debt":
		p.repeat(k, call{kind: buckets.Charge, cost: int64(periods * boundAmount)}, 1)
	case "costly": // It is admitted at once, or given a slot behind a probe.
		p.repeat(k, call{cost: int64(periods * boundAmount), book: pick(w, []time.Duration{0, length})}, 1)
	case "ban":
		rule.Penalty = &bucket.Penalty{After: 1, Within: sec, Ban: length}
		k.tighter = mustSpec(k.spec.Name, rule)
		p.repeat(k, call{cost: boundAmount, tighter: true}, 2)
	default:
		p.repeat(k, call{cost: boundAmount, book: length}, periods)
	}
	probes := &load{w: w}
	probes.every(boundPeriod/2, func(p *process) {
		if probes.stopped = l.stopped || w.now > k.calls[0].start+length+sec; !probes.stopped {
			p.ask(&call{keys: []*key{k}, cost: boundAmount})
		}
	})
	return k
}

// repeat makes a call like c so many times in turn.
func (p *process) repeat(k *key, c call, times int) {
	like, b := c, k.binding
	c.keys, c.then = []*key{k}, func(*call) {
		if times > 1 {
			p.repeat(k, like, times-1)
		}
	}
	if p.ask(&c); c.by != nil {
		b.calls = append(b.calls, &c)
	}
}

// horizonLeft returns how far off the node has the latest horizon of k's limit.
func (p *process) horizonLeft(k *key) (left time.Duration) {
	for i := range uint8(2 * buckets.HorizonGroups) {
		until := p.rules.Horizon(buckets.Horizon{Limit: k.spec.Name, Group: i / 2, Pauses: i%2 == 1}, math.MaxUint64)
		left = max(left, time.Unix(0, until).Sub(p.forwarder.Registry.Wall(p.now())))
	}
	return left
}

// boundUntil returns a time before which c, as it was answered, lets its key admit nothing.
func (c *call) boundUntil() time.Duration {
	switch {
	case c.verdict == refused && c.result.Reason == bucket.Paused:
		// The ban began with this call, unless the one before may have begun it.
		if b := c.keys[0].binding; b.calls[0] == c || b.calls[0].verdict != unavailable && b.calls[0].result.Reason != bucket.Paused {
			return c.start + b.length
		}
	case c.verdict != admitted:
	case c.kind == buckets.Pause:
		return c.start + c.pause
	case c.cost > boundAmount: // The first window may be about to end.
		return c.start + time.Duration(c.cost/boundAmount-1)*boundPeriod
	}
	return 0
}

// stands reports whether the cluster must know at a time of what c has done to k.
func (w *world) stands(c *call, k *key, at time.Duration) bool {
	givenUp := slices.ContainsFunc(w.givenUp[k.partition], func(t time.Duration) bool { return c.start <= t && t <= at })
	// Holders that are gone for good take it with them, but only once the cluster has stopped waiting.
	lapses := slices.DeleteFunc(slices.Clone(w.lapses[k.partition]), func(l *lapse) bool {
		return l.at > at || l.cause == destroyed && !givenUp || l.cause == crashed && k.spec.Rule.Durable
	})
	return !lapsed(w.losses(k, lapses), k, c.start, c.end)
}

// checkHorizons fails if p has just got a roster that puts a bound key in doubt, and lacks its horizon.
// That may have been in memory alone, so it is excused if anyone but the holders has died since, with no
// hand-over. For a durable key that takes a disk that is gone, or failing disks on half the hosts.
func (w *world) checkHorizons(p *process, v *roster.View) {
	for _, d := range v.Doubts {
		for _, k := range w.keys {
			if k.binding == nil || d.Number != v.Number || !slices.Contains(d.Partitions, uint16(k.partition)) || v.Branched() || p.horizonLeft(k) > 0 {
				continue
			}
			for _, c := range k.binding.calls {
				died := func(q *process) bool {
					return q.dead && q.diedAt >= c.start && (!k.spec.Rule.Durable || q.disk == nil || q.disk.destroyed || q.forgotten || w.mostDisksAiled(c.start)) &&
						(q.crashed || v.Find(q.id) != nil) && !slices.ContainsFunc(d.Holders, func(h roster.Identity) bool { return h.ID == q.id })
				}
				if c.boundUntil() > w.now+sec && w.stands(c, k, w.now) && !slices.ContainsFunc(w.processes, died) {
					w.fail("%v has %s, and lacks the horizon of %v", p, spell(v), c)
				}
			}
		}
	}
}

// mostDisksAiled reports whether the disks that have failed since a time, or shortly before, may have been a quorum's.
func (w *world) mostDisksAiled(since time.Duration) bool {
	ailed := 0
	for _, h := range w.hosts {
		if h.disk != nil && h.disk.failing(since-slowestCommit) {
			ailed++
		}
	}
	return 2*ailed >= w.fewest
}

// checkBinding fails if k has admitted a check while it was bound, or more than its rule with its slots counted.
func (w *world) checkBinding(k *key) {
	lapses := w.lapsesOf(k)
	var uses []*call
	for _, c := range k.calls {
		if !c.isCheck() || c.verdict != admitted || lapsed(lapses, k, c.start, c.end) {
			continue
		}
		for _, o := range k.binding.calls {
			if o.end < c.start && c.end+2*maxSkew+w.gained(k, c.end) < o.boundUntil() && w.stands(o, k, c.end) {
				w.fail("a binding was lost on %v (partition %d): %v, after %v", k, k.partition, c, o)
				return
			}
		}
		use := *c
		if k.spec.Rule.Algorithm == bucket.Leaky { // The rest of its cost is a debt.
			use.cost = 1
		}
		if slot := c.result.Slot(); c.book > 0 && slot > 0 {
			if !w.stands(c, k, w.now) {
				continue
			}
			use.start, use.end = c.start+slot, c.end+slot
		}
		uses = append(uses, w.warped(&use, k))
	}
	slices.SortStableFunc(uses, func(a, b *call) int { return cmp.Compare(a.start, b.start) })
	if excess := overAdmission(uses, w.asDated(k.spec.Rule), 1); excess != "" {
		w.fail("over-admission on %v (partition %d): %s", k, k.partition, excess)
	}
}

// outwaitLostHorizons lets the debts and slots end that were given up with their holders, since their keys stay in doubt meanwhile.
// A key counts as spent as of its horizon, so it then has to refill.
func (w *world) outwaitLostHorizons() {
	var refill time.Duration
	for _, k := range w.keys {
		if k.binding != nil && len(w.givenUp[k.partition]) > 0 && len(w.callable()) > 0 {
			w.run(min(w.callable()[0].horizonLeft(k), buckets.ShortRefill))
			refill = 2 * boundPeriod // an aligned window may have been open on a clock that is ahead
		}
	}
	w.run(refill)
}

// askBoundKeys checks each bound key once more, for checkBindingEnds.
func (w *world) askBoundKeys() {
	for _, k := range w.keys {
		if k.binding != nil {
			p := pick(w, w.callers())
			p.after(0, func() { p.ask(&call{keys: []*key{k}}) })
		}
	}
}

// checkBindingEnds is the floor for a bound key: its last check was admitted, or told to wait no longer than its binding.
func (w *world) checkBindingEnds(k *key) {
	began, last := k.binding.calls[len(k.binding.calls)-1].end, k.calls[len(k.calls)-1]
	if w.shocked(k.binding.calls[0].start-maxOutage, w.now) { // A copy that is delayed binds for that much longer.
		began = w.drainedFrom
	} else if left := w.callable()[0].horizonLeft(k); left > 2*k.binding.length+shortDoubt {
		w.fail("a horizon %v off would prolong doubt for nothing on %v", left, k)
	}
	free := min(began, w.drainedFrom) + k.binding.length + 2*boundPeriod + slow
	if last.verdict != admitted && (last.verdict != refused || last.start+last.result.Retry > free) {
		w.fail("wrongly refused on %v (partition %d), for %v more: %v", k, k.partition, last.result.Retry, last)
	}
}
