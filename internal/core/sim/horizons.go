package sim

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/buckets"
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
	// covered has for each of those the time from which a quorum had the horizon that it needed.
	covered map[*call]time.Duration
}

// bindings has nodes bind one new key after another. A client would ask a node for its horizons, which is not simulated.
func (l *load) bindings() {
	l.every(400*ms, func(p *process) {
		if p.client == nil && !p.refusing {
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
	rule.Durable = w.disks && w.oneIn(2)
	how, periods := pick(w, []string{"pause", "debt", "ban", "slots"}), int(length/boundPeriod)
	k := w.newKey(fmt.Sprint(how, len(w.keys)), rule)
	k.binding = &binding{length: length, covered: map[*call]time.Duration{}}
	switch how {
	case "pause":
		p.repeat(k, call{kind: buckets.Pause, pause: length}, 1)
	case "debt":
		p.repeat(k, call{kind: buckets.Charge, cost: int64(periods * boundAmount)}, 1)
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

// repeat makes a call like c so many times in turn, and asks for the horizons that they need, as package limiter does.
func (p *process) repeat(k *key, c call, times int) {
	like, b := c, k.binding
	c.keys, c.then = []*key{k}, func(c *call) {
		if c.verdict != unavailable {
			p.extendHorizon(c)
		}
		if times > 1 {
			p.repeat(k, like, times-1)
		}
	}
	if p.ask(&c); c.by != nil {
		b.calls, b.covered[&c] = append(b.calls, &c), forever
	}
}

func (p *process) extendHorizon(c *call) {
	w, k := p.w, c.keys[0]
	op := c.op(k)
	span := op.Horizon(&c.result, c.delay)
	switch {
	case span == 0:
		k.binding.covered[c] = c.end
	case span > k.binding.length+shortDoubt:
		w.fail("a horizon %v off would prolong doubt for nothing: %v", span, c)
	default:
		change := p.rules.ExtendHorizon(k.spec.Name, buckets.HorizonGroup(k.name), buckets.WithSlack(span))
		p.ChangeSettings(change, func(err error) {
			if w.log("a horizon %v off for the %v: %v", span, c, err); err == nil {
				k.binding.covered[c] = w.now
			}
		}, p.now())
	}
}

// boundUntil returns a time before which c, as it was answered, lets its key admit nothing.
func (c *call) boundUntil() time.Duration {
	switch {
	case c.verdict == refused && c.result.Reason == bucket.Paused:
		return c.start + c.keys[0].binding.length
	case c.verdict != admitted:
	case c.kind == buckets.Pause:
		return c.start + c.pause
	case c.kind == buckets.Charge: // The first window may be about to end.
		return c.start + time.Duration(c.cost/boundAmount-1)*boundPeriod
	}
	return 0
}

// stands reports whether the cluster must know at a time of what c has done to k.
func (w *world) stands(c *call, k *key, at time.Duration) bool {
	since := func(times []time.Duration, until time.Duration) bool {
		return slices.ContainsFunc(times, func(t time.Duration) bool { return c.start <= t && t <= until })
	}
	if covered := k.binding.covered[c]; covered > at && since(w.orphaned[k.partition], at) {
		return false
	}
	// Holders that are gone for good take it with them, but only once the cluster has stopped waiting.
	lapses := slices.DeleteFunc(slices.Clone(w.lapses[k.partition]), func(l *lapse) bool {
		return l.at > at || l.cause == destroyed && !since(w.givenUp[k.partition], at) || l.cause == crashed && k.spec.Rule.Durable
	})
	return !lapsed(w.losses(k, lapses), k, c.start, c.end)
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
		if slot := c.result.Slot(); c.book > 0 && slot > 0 {
			// The caller is told of a slot only once its horizon is stored.
			if covered := k.binding.covered[c]; covered == forever || !w.stands(c, k, covered-1) || !w.stands(c, k, w.now) {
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
	}
	free := min(began, w.drainedFrom) + k.binding.length + 2*boundPeriod + slow
	if last.verdict != admitted && (last.verdict != refused || last.start+last.result.Retry > free) {
		w.fail("wrongly refused on %v (partition %d), for %v more: %v", k, k.partition, last.result.Retry, last)
	}
}
