package sim

import (
	"slices"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
)

// The promised times.
const (
	maxGracefulPause = 250 * ms
	maxKillPause     = 500 * ms
	maxOutage        = 3 * sec
	// minorityWithin is the second after which a minority stops, and its last ticks.
	minorityWithin = 1300 * ms
	// slow is longer than any call takes that nothing has disturbed.
	slow = 50 * ms
)

// callsSince returns the calls that were under way at from, or have started since.
func (w *world) callsSince(from time.Duration, except []*process) []*call {
	var calls []*call
	for _, c := range w.calls {
		if c.end >= from && !c.closing && !slices.Contains(except, c.by) && (c.end < forever || !c.by.dead) {
			calls = append(calls, c)
		}
	}
	return calls
}

// isStranded reports whether every holder of k is cut off from the quorum, so that no answer is promised.
func (w *world) isStranded(k *key) bool { return w.stranded[k.partition] }

// checkAnswers fails if a call, on a process not excepted, has failed since
// from, or has waited longer than limit since then. It returns the longest wait.
func (w *world) checkAnswers(from, limit time.Duration, except ...*process) (longest time.Duration) {
	for _, c := range w.callsSince(from, except) {
		waited := min(c.end, w.now) - max(c.start, from)
		switch {
		case slices.ContainsFunc(c.keys, w.isStranded):
		case c.verdict == unavailable:
			w.fail("an error after %v: %v", from, c)
			return longest
		case c.wait:
		case len(w.shocks) > 0 && waited <= maxKillPause && slices.ContainsFunc(c.keys, (*key).hasHolds):
			// It may need units that a lost process held, and gives that time to return them.
		case waited > limit:
			w.fail("no answer for %v after %v: %v", waited, from, c)
			return longest
		default:
			longest = max(longest, waited)
		}
	}
	return longest
}

// outage returns how long after from the last call failed or was held up.
func (w *world) outage(from time.Duration, except ...*process) (longest time.Duration) {
	for _, c := range w.callsSince(from, except) {
		if slices.ContainsFunc(c.keys, w.isStranded) {
			continue
		}
		if c.verdict == unavailable || !c.keys[0].hasHolds() && min(c.end, w.now)-c.start > slow+w.travel() {
			longest = max(longest, min(c.end, w.now)-from)
		}
	}
	return longest
}

// checkUnavailable fails unless the given processes have answered every call
// since from as unavailable, at once.
func (w *world) checkUnavailable(from time.Duration, on ...*process) {
	for _, c := range w.callsSince(from, nil) {
		if slices.Contains(on, c.by) && (c.verdict != unavailable || c.end > c.start) {
			w.fail("a minority did not fail at once after %v: %v", from, c)
			return
		}
	}
	for _, o := range w.overrides {
		if o.start >= from && slices.Contains(on, o.by) && o.verdict == admitted {
			w.fail("a minority acknowledged an %v", o)
		}
	}
}

// disturbed reports whether a fault may have kept c's cost out of use for a while.
func (w *world) disturbed(c *call) bool {
	if len(w.shocks) == 0 {
		return false
	}
	from, to := c.start-slow, c.end
	if len(c.keys) > 1 || c.wait { // A claim is settled after its answer.
		from, to = c.start-maxOutage, c.end+slow
	}
	return c.verdict == unavailable || c.end-c.start > slow+w.travel() || w.shocked(from, to)
}

// shocked reports whether a fault began or ended between two times.
func (w *world) shocked(from, to time.Duration) bool {
	i, _ := slices.BinarySearch(w.shocks, from)
	return i < len(w.shocks) && w.shocks[i] <= to
}

// checkRefusals is the floor on admissions. It follows drain.
func (w *world) checkRefusals() {
	for _, k := range w.keys {
		if k.binding != nil {
			w.checkBindingEnds(k)
			continue
		}
		if k.lifelong() {
			w.checkChargedOnce(k)
			continue
		}
		got, excused := int64(0), w.lostAllowances(k)
		for _, c := range k.calls {
			if c.verdict == admitted {
				got += c.cost
			}
			if w.disturbed(c) {
				excused += c.cost
			}
		}
		if k.hot {
			excused += int64(len(w.shocks)) * leaseLoss
		}
		if want := w.deserved(k); got+excused < want {
			w.fail("wrongly refused on %v (partition %d): admitted %d of %d, and faults explain %d", k, k.partition, got, want, excused)
		}
	}
}

// leaseLoss is what a hot key's leases hold once they match mixedLoad's demand: two on each of three hosts.
const leaseLoss = 2 * 3 * 64

// deserved returns a floor for a key that refills: three quarters of what one
// bucket in one process would have given its lone checks. Any other call that
// was admitted counts towards that, since it took their place.
func (w *world) deserved(k *key) (units int64) {
	if k.spec.Rule.Algorithm == bucket.Permits {
		return min(int64(len(k.calls))/8, k.spec.Rule.Amount)
	}
	var alone buckets.Partition
	registry := buckets.NewRegistry(1 << 30)
	registry.SetWall(1, time.Unix(epoch, 0))
	if all := w.running(); len(all) > 0 { // Windows are aligned to the cluster's time, which is a little off.
		registry.SetWall(clock.Instant(w.now+1), all[0].forwarder.Registry.Wall(all[0].now()))
	}
	alone.Init(registry)
	for _, c := range k.calls {
		if c.verdict != admitted && (c.verdict != refused || len(c.keys) > 1 || c.wait) {
			continue
		}
		var res buckets.Result
		op := c.op(k)
		if alone.Apply(&op, clock.Instant(c.start+1), &res); res.Status == buckets.Granted {
			units += c.cost
		}
	}
	return units * 3 / 4
}

// conclude ends a run: the cluster must be whole again, answer for every key
// from every node, and have kept every promise on admissions.
func (w *world) conclude(l *load) {
	w.recover(l)
	w.run(300 * ms)
	l.stopped = true
	w.run(calmAfter) // The last claims and leases end, and what was given up on is undone.
	w.outwaitLostHorizons()
	w.await("staying whole", 0, w.healed)
	w.await("every client's dialling", 0, func() bool { return !slices.ContainsFunc(w.clients(), func(p *process) bool { return !p.started }) })
	if w.failed() {
		return
	}
	recovered := w.now
	w.drain()
	w.askBoundKeys()
	probes := w.newKeys(w.partitions/4, "probe", bucket.TokenBucket(1000, sec, 1000))
	for _, p := range w.callers() {
		p.after(0, func() {
			for _, k := range probes {
				p.ask(&call{keys: []*key{k}})
			}
		})
	}
	w.run(maxGracefulPause + w.travel() + ms)
	if w.failed() {
		return
	}
	w.checkAnswers(recovered, maxGracefulPause+w.travel())
	w.checkAdmissions()
	w.checkRefusals()
	w.checkOverrides()
}
