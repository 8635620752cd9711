package sim

import (
	"slices"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/membership"
)

// This file holds lifelong keys to "charged once" and "what was acknowledged
// stays". Nothing refills during a run, so every unit can be accounted for.

// effect is what a call has done to its key in the end.
type effect uint8

const (
	none effect = iota
	maybe
	certain
)

// effectOf judges c as it stands after the given lapses.
func (w *world) effectOf(c *call, k *key, lapses []*lapse) effect {
	if c.verdict == admitted && c.kind != buckets.Refund && c.kind != buckets.Reset {
		lapses = w.losses(k, lapses)
	}
	switch {
	case c.verdict == refused && len(c.keys) == 1 && !c.wait:
		return none
	case c.verdict == admitted && !lapsed(lapses, k, c.start, c.end):
		return certain
	case c.verdict == admitted, c.kind == buckets.Reset, c.kind == buckets.Pause, w.diedFirst(c.by, c.end):
		return maybe
	}
	// A lapse may take the undo with it, and that may have come at any time until the next calm.
	undone := forever
	if i, _ := slices.BinarySearch(w.calms, c.end+calmAfter); i < len(w.calms) {
		undone = w.calms[i]
	}
	if lapsed(lapses, k, c.start, undone) {
		return maybe
	}
	return none
}

// checkAdjusted is the ceiling for a key that is charged, refunded, reset or paused as well as checked.
func (w *world) checkAdjusted(k *key) {
	all := w.lapsesOf(k)
	for _, c := range k.calls {
		if !c.isCheck() || c.verdict != admitted {
			continue
		}
		lapses := slices.DeleteFunc(slices.Clone(all), func(l *lapse) bool { return l.at > c.end })
		if spent, allowed := w.balance(k, c, lapses); spent > allowed && !lapsed(w.losses(k, lapses), k, c.start, c.end) {
			w.fail("over-admission on %v (partition %d): %d spent of %d by %v", k, k.partition, spent, allowed, c)
			return
		}
		for _, o := range k.calls {
			// A node that is out of reach cannot hear of a pause, and decides until its lease ends.
			unheard := c.start < o.end+membership.LeaseOverrun(len(w.hosts)) && w.shocked(o.start-maxOutage, o.end)
			if o.kind == buckets.Pause && o.end < c.start && !unheard && w.effectOf(o, k, lapses) == certain {
				w.fail("a pause was lost on %v (partition %d): %v, after %v", k, k.partition, c, o)
				return
			}
		}
	}
}

// balance returns the least that k can have spent once c was admitted, and the most that it may have.
func (w *world) balance(k *key, c *call, lapses []*lapse) (spent, allowed int64) {
	since := time.Duration(-1) // the end of the last reset that was over before c
	for _, o := range k.calls {
		if o.kind == buckets.Reset && o.verdict == admitted && o.end < c.start {
			since = max(since, o.end)
		}
	}
	allowed = k.spec.Rule.Capacity()
	for _, o := range k.calls {
		switch effect := w.effectOf(o, k, lapses); {
		case o.start > c.end:
		case o.kind == buckets.Reset:
			// One that failed may take effect at any time.
			if o.verdict != admitted || o.end > since {
				allowed += k.spec.Rule.Capacity()
			}
		case o.kind == buckets.Refund:
			// One that failed may be in effect until it is undone.
			if effect != none || c.start < w.drainedFrom {
				allowed += o.cost
			}
		case effect != certain || o.start <= since:
		case o.isCheck() && o.end <= c.end, o.kind == buckets.Charge && o.end < c.start:
			spent += o.cost
		}
	}
	return spent, allowed
}

// checkChargedOnce is the floor for a lifelong key that has been drained: it is
// refusing now, so the calls on it must explain its whole amount.
func (w *world) checkChargedOnce(k *key) {
	lapses, since := w.lapsesOf(k), time.Duration(-1)
	for _, c := range k.calls {
		switch {
		case c.kind == buckets.Pause:
			return
		case c.kind == buckets.Reset && w.effectOf(c, k, lapses) == certain:
			since = max(since, c.start)
		}
	}
	var spent, excused int64
	var late time.Duration
	for _, c := range k.calls {
		if c.verdict != admitted && c.start < w.drainedFrom {
			late += w.now - c.start
		}
		switch effect := w.effectOf(c, k, lapses); {
		case c.kind == buckets.Reset || effect == none:
		case c.kind == buckets.Refund:
			if effect == certain {
				spent -= c.cost
			}
		case c.verdict != admitted:
			excused += c.cost
		case c.end >= since:
			spent += c.cost
			// An older copy may have had its charge, and is merged without its outcomes.
			if slices.ContainsFunc(lapses, func(l *lapse) bool { return l.cause == destroyed && c.start <= l.at && l.at <= c.end }) {
				excused += c.cost
			}
		}
	}
	excused += w.lostLeases(k, lapses) + w.lostAllowances(k)
	// An undo gives a token bucket back only what has not refilled, so the last unit may be late by its delay.
	if last := k.calls[len(k.calls)-1]; k.spec.Rule.Algorithm == bucket.Tokens && last.result.Retry <= late {
		excused++
	}
	if want := k.spec.Rule.Capacity(); spent+excused < want {
		w.fail("wrongly refused on %v (partition %d): %d of %d are accounted for, and faults explain %d",
			k, k.partition, spent, want, excused)
	}
}

// lostLeases bounds what is in leases whose holders died first, or whose
// settling a lapse took. A process has two leases, each an eighth at most.
func (w *world) lostLeases(k *key, lapses []*lapse) (units int64) {
	if !k.hot {
		return 0
	}
	lastCall := map[*process]time.Duration{}
	for _, c := range k.calls {
		if c.start < w.drainedFrom {
			lastCall[c.by] = c.start
		}
	}
	for p, at := range lastCall {
		losses := len(lapses)
		if w.diedFirst(p, at) {
			losses++
		}
		units += int64(losses) * k.spec.Rule.Capacity() / 4
	}
	return units
}

// checkLossCounted fails if k restarted and no node said so, though one could know.
func (w *world) checkLossCounted(k *key) {
	lapses := w.lapsesOf(k)
	if len(lapses) == 0 || slices.ContainsFunc(lapses, func(l *lapse) bool { return l.cause != destroyed || l.hidden }) {
		return
	}
	var total int64
	for _, c := range k.calls {
		if c.verdict == admitted {
			total += c.cost
		}
	}
	if total > k.spec.Rule.Capacity() && w.countedAt < lapses[0].at {
		w.fail("%v (partition %d) restarted, and no node counted the loss", k, k.partition)
	}
}
