package sim

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/forward"
	"github.com/rlnode/rlnode/internal/core/roster"
)

// regions is a cluster in three zones that are a round trip apart, with a Go client in two of them.
type regions struct {
	*world
	timings timings
}

// acrossRegions tells a story at each round trip, with one, two and three nodes in a
// region. With -v it prints the longest times that the story noted.
func acrossRegions(t *testing.T, tell func(r regions)) {
	for _, roundTrip := range []time.Duration{70 * ms, 150 * ms} {
		t.Run(roundTrip.String(), func(t *testing.T) {
			seen := timings{}
			forSizes(t, []int{3, 6, 9}, func(t *testing.T, size int) {
				story(t, 0, regionSeeds(), func(w *world) {
					w.zones, w.roundTrip, w.disks = 3, roundTrip, w.oneIn(2)
					if r := (regions{w, seen}); r.form(size) {
						tell(r)
					}
				})
			})
			for _, event := range slices.Sorted(maps.Keys(seen)) {
				t.Logf("%s: %v", event, seen[event].Round(ms))
			}
		})
	}
}

func regionSeeds() int {
	if *soak {
		return 20
	}
	return 2
}

func (r regions) form(size int) (formed bool) {
	r.world.form(size, pick(r.world, []time.Duration{0, 600 * ms}))
	r.timings.note("forming", r.now)
	for i := range 2 {
		h := r.addClientHost()
		h.zone = r.hosts[i].zone
		p := r.startClient(h, false)
		r.await("dialling", sec+10*r.roundTrip, func() bool { return p.started })
	}
	r.wantMembersKept()
	return !r.failed()
}

// everyLoad starts callers of every kind.
func (r regions) everyLoad() *load {
	l := &load{w: r.world}
	for _, start := range []func(){l.budgets, l.rates, l.groups, l.waiters, l.permits, l.hotRate, l.hotBudget, l.adjustments, l.operators} {
		start()
	}
	r.run(r.between(sec, 2*sec))
	return l
}

// wantMembersKept fails if a roster has ever evicted a process that is still running.
func (r regions) wantMembersKept() {
	for _, p := range r.running() {
		if e := r.newest.Find(p.id); e == nil || e.State == roster.Failed || e.Incarnation != 0 {
			r.fail("%v was evicted:%s", p, r.describe())
		}
	}
}

// wantService fails if a call or an override has failed since from, or a call has
// taken longer than limit. A call on a key with holds may wait for their recall too.
func (r regions) wantService(event string, from, limit time.Duration, except ...*process) {
	for _, c := range r.callsSince(from, except) {
		waited, allowed := min(c.end, r.now)-max(c.start, from), limit
		if slices.ContainsFunc(c.keys, func(k *key) bool { return k.spec.Rule.Durable }) {
			allowed += time.Duration(r.replicas-1) * r.roundTrip / 2 // Its response passes back up the chain.
		}
		if slices.ContainsFunc(c.keys, (*key).hasHolds) {
			allowed += maxKillPause + 4*r.roundTrip + r.travel()
		} else {
			r.timings.note(event, waited)
		}
		if c.verdict == unavailable || !c.wait && waited > allowed {
			r.fail("%s: no decision within %v: %v", event, allowed, c)
			return
		}
	}
	for _, o := range r.overrides {
		if o.start >= from && o.verdict == unavailable && !o.by.stopping && !slices.Contains(except, o.by) {
			r.fail("%s: %v", event, o)
		}
	}
}

// region returns the nodes and clients of one region.
func (r regions) region() []*process {
	zone := pick(r.world, r.hosts).zone
	return slices.DeleteFunc(r.everyone(), func(p *process) bool { return p.host.zone != zone })
}

// endure checks that the others are serving in time after the loss of a region, with nothing in doubt.
func (r regions) endure(event string, lost []*process) {
	at, limit := r.now, maxOutage+4*r.roundTrip
	r.run(limit + 2*sec)
	r.timings.note(event, r.outage(at, lost...))
	r.wantService("a call after the loss", at+limit, maxGracefulPause+2*r.travel(), lost...)
	if v := r.newest; len(v.Doubts) > 0 || v.Live() != len(r.hosts)*2/3 {
		r.fail("two regions carry on with %s", spell(v))
	}
}

func TestRegionsServeEveryKindOfCall(t *testing.T) {
	acrossRegions(t, func(r regions) {
		number, l := r.newest.Number, r.everyLoad()
		r.run(4 * sec)
		r.wantService("a call", 0, slow+r.travel())
		if r.conclude(l); r.newest.Number != number {
			r.fail("the roster changed with no fault: %s", spell(r.newest))
		}
	})
}

func TestRegionsRestartInTurnWithNoError(t *testing.T) {
	acrossRegions(t, func(r regions) {
		l := r.everyLoad()
		for _, p := range shuffled(r.world, r.running())[:3] {
			at := r.now
			r.restart(p)
			r.timings.note("a restart", r.now-at)
		}
		r.await("the last change", 5*sec, r.whole)
		r.wantService("a call", 0, maxGracefulPause+2*r.travel())
		r.wantMembersKept()
		r.conclude(l)
	})
}

func TestRegionsHideAKill(t *testing.T) {
	acrossRegions(t, func(r regions) {
		r.ports = deadPort(r.rand.IntN(3))
		l, victim, at := r.everyLoad(), pick(r.world, r.running()), r.now
		victim.kill()
		r.run(4 * sec)
		r.wantService(fmt.Sprint("a call, when dead ports ", r.ports), at, maxKillPause+10*r.roundTrip, victim)
		r.wantMembersKept()
		r.start(victim.host)
		r.conclude(l)
	})
}

func TestRegionsEvictNobodyWhoseStreamsAllBreak(t *testing.T) {
	acrossRegions(t, func(r regions) {
		l, victim, at := r.everyLoad(), pick(r.world, r.running()), r.now
		r.shock("break every stream of %v", victim)
		for _, e := range victim.openEnds() {
			victim.after(0, func() { victim.drop(e) })
		}
		r.run(3 * sec)
		r.wantService("a call", at, maxKillPause+10*r.roundTrip)
		r.wantMembersKept()
		r.conclude(l)
	})
}

func TestRegionsOutliveOneThatLosesPower(t *testing.T) {
	acrossRegions(t, func(r regions) {
		l, lost := r.everyLoad(), r.region()
		for _, p := range lost {
			p.powerOff()
		}
		r.endure("outage", lost)
		r.wantMembersKept()
		r.startAll(600 * ms)
		r.conclude(l)
	})
}

func TestRegionsOutliveOneThatIsSplitOff(t *testing.T) {
	acrossRegions(t, func(r regions) {
		l, lost, at := r.everyLoad(), r.region(), r.now
		heal := r.splitBy(firewall(r.rand.IntN(2)), hostsOf(lost)...)
		r.endure("outage", lost)
		r.checkUnavailable(at+maxOutage+4*r.roundTrip, lost...)
		r.checkUnavailable(at+minorityWithin+4*r.roundTrip, slices.DeleteFunc(lost, func(p *process) bool { return p.client != nil })...)
		at = r.now
		heal()
		limit := maxOutage + 10*r.roundTrip
		r.run(limit + sec)
		r.timings.note("outage after the heal", r.outage(at))
		r.wantService("a call after the heal", at+limit, maxGracefulPause+2*r.travel())
		r.conclude(l)
	})
}

// hammerEverywhere makes k hot on one node of each region.
func (r regions) hammerEverywhere(k *key) *load {
	l := &load{w: r.world}
	k.hot = true
	for _, h := range r.hosts[:3] {
		l.steadily(h, 3*ms, func(p *process) { p.ask(&call{keys: []*key{k}}) })
	}
	r.run(2 * sec)
	return l
}

func TestRegionsAnswerAHotKeyFromLeases(t *testing.T) {
	acrossRegions(t, func(r regions) {
		k := r.newKey("hot", bucket.TokenBucket(100_000, sec, 100_000))
		l := r.hammerEverywhere(k)
		calm := len(k.calls)
		r.run(2 * sec)
		calls := slices.Clone(k.calls[calm:])
		asked := len(calls)
		if local := len(slices.DeleteFunc(calls, func(c *call) bool { return c.end > c.start })); local < asked*99/100 {
			r.fail("leases answered %d of %d checks", local, asked)
		}
		r.conclude(l)
	})
}

func TestRegionsRecallLeasesForACallThatNeedsThem(t *testing.T) {
	acrossRegions(t, func(r regions) {
		const amount = 100_000
		k := r.newKey("hot", bucket.FixedWindow(amount, time.Hour))
		l, p := r.hammerEverywhere(k), pick(r.world, r.callers())
		// A peek is not among the calls that the judge knows, so it goes by a twin of the key.
		twin := *k
		peek := r.call(p, &call{keys: []*key{&twin}, kind: buckets.Peek})
		r.timings.note("a peek", peek.end-peek.start)
		if peek.verdict != admitted || peek.job.Requests[0].Op.Force || peek.result.Remaining < int64(amount-len(k.calls)) {
			r.fail("%v left %d after %d checks, forced: %t", peek, peek.result.Remaining, len(k.calls), peek.job.Requests[0].Op.Force)
		}
		r.conclude(l)
	})
}

// TestRegionsCostSoManyRoundTrips holds each kind of call to the cost that docs/regions.md gives it.
func TestRegionsCostSoManyRoundTrips(t *testing.T) {
	acrossRegions(t, func(r regions) {
		plain, durable := bucket.FixedWindow(1, time.Hour), bucket.FixedWindow(1, time.Hour)
		durable.Durable = r.disks
		took := map[string][]time.Duration{}
		for range 30 {
			p, k := pick(r.world, r.callers()), r.newKey("plain", plain)
			ask := func(kind string, want verdict, c *call) {
				if r.call(p, c); c.verdict != want {
					r.fail("%s: %v", kind, c)
				}
				took[kind] = append(took[kind], c.end-c.start)
			}
			twin := *k
			ask("peek", admitted, &call{keys: []*key{&twin}, kind: buckets.Peek})
			ask("yes", admitted, &call{keys: []*key{k}})
			ask("no", refused, &call{keys: []*key{k}})
			ask("durable", admitted, &call{keys: []*key{r.newKey("durable", durable)}})
			ask("group", admitted, &call{keys: []*key{r.newKey("plain", plain), r.newKey("plain", plain)}})
			ask("waiter", admitted, &call{keys: []*key{r.newKey("plain", plain)}, wait: true})
			ask("permit", admitted, &call{keys: []*key{r.newKey("permits", bucket.Concurrency(1, sec))}})
			var o *override
			node := pick(r.world, r.running())
			node.after(0, func() { o = node.override("tenant") })
			r.await("an override", 2*sec, func() bool { return o != nil && o.verdict == admitted })
			took["override"] = append(took["override"], o.end-o.start)
		}
		for kind, hops := range map[string]time.Duration{
			"peek": 2, "no": 2, "yes": 3, "durable": 4, "group": 3, "waiter": 3, "permit": 3, "override": 4,
		} {
			slices.Sort(took[kind])
			median, ninth := took[kind][len(took[kind])/2], took[kind][len(took[kind])*9/10-1]
			r.timings.note(kind+", median", median)
			r.timings.note(kind+", 90th percentile", ninth)
			if ninth > hops*r.roundTrip*11/20+slow {
				r.fail("a tenth of the calls of kind %q took %v or more, which is over %d hops", kind, ninth, int(hops))
			}
		}
	})
}

func TestRegionsCopyManyKeysInFewRoundTrips(t *testing.T) {
	story(t, 0, 1, func(w *world) {
		w.zones, w.roundTrip = 3, 150*ms
		w.form(3, 0)
		// Long names make 16 MB of state out of few calls, which the judge need not follow.
		spec, p, left := mustSpec("bulk", bucket.FixedWindow(1, time.Hour)), w.running()[0], 0
		p.after(0, func() {
			for i := range 40_000 {
				op := buckets.Op{Kind: buckets.Take, Spec: spec, Key: fmt.Sprintf("%0400d", i), Cost: 1}
				left++
				p.after(time.Duration(i)*50*time.Microsecond, func() {
					p.forwarder.Start(p.now(), &forward.Transaction{
						Requests: []forward.Request{{Op: op, Hash: roster.Hash(spec.Seed, op.Key)}},
						Done: func(j *forward.Transaction) {
							if j.Passed() {
								left--
							}
						},
					})
				})
			}
		})
		if w.run(3 * sec); left > 0 {
			w.fail("%d keys were not admitted", left)
		}
		at := w.now
		p.kill()
		// Each survivor fetches a third of the state, which is 42 round trips at one chunk each.
		w.await("restoring every copy", 20*w.roundTrip, w.whole)
		t.Log("every copy was back after", w.now-at)
	})
}

func TestALostRegionCostsAKeyAtMostItsMembersAllowances(t *testing.T) {
	acrossRegions(t, func(r regions) {
		const capacity = 360
		rules := []bucket.Rule{bucket.TokenBucket(1, 1000*time.Hour, capacity), bucket.FixedWindow(capacity, time.Hour), bucket.SlidingWindow(capacity, time.Hour)}
		var keys []*key
		for i := range 12 {
			rule := rules[i%len(rules)]
			rule.LocalFirst = true
			keys = append(keys, r.newKey(fmt.Sprint("local", i%len(rules)), rule))
		}
		l, lost := &load{w: r.world}, r.region()
		l.every(20*ms, func(p *process) {
			if p.client == nil {
				p.ask(&call{keys: []*key{pick(r.world, keys)}})
			}
		})
		r.run(8 * sec)
		asked := len(r.calls)
		r.run(sec)
		if i := slices.IndexFunc(r.calls[asked:], func(c *call) bool { return !c.result.Estimated }); i >= 0 {
			r.fail("not answered from an allowance: %v", r.calls[asked+i])
		}
		for _, p := range lost {
			p.powerOff()
		}
		r.endure("outage", lost)
		l.stopped = true
		r.run(calmAfter)
		r.drain()
		for _, k := range keys {
			var got int64
			for _, c := range k.calls {
				if c.verdict == admitted {
					got += c.cost
				}
			}
			if least := int64(capacity - capacity/12); got < least || got > capacity {
				r.fail("%v admitted %d, want from %d to %d", k, got, least, capacity)
			}
		}
	})
}

func TestAFreezeIsNotTakenForDistance(t *testing.T) {
	story(t, 3, 8, func(w *world) {
		w.run(5 * sec)
		p := pick(w, w.running())
		p.freeze()
		w.run(w.between(sec, 1800*ms))
		p.thaw()
		if w.within(2*sec, func() bool {
			return slices.ContainsFunc(w.running(), func(q *process) bool { return q.Links.RoundTrip() > 0 })
		}) {
			w.fail("a local network has stretched its time-outs")
		}
	})
}
