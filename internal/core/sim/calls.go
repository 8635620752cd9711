package sim

import (
	"cmp"
	"fmt"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/buckets"
	encode "github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/core/forward"
	"github.com/rlnode/rlnode/internal/core/roster"
)

// history is everything that callers asked, and were told.
type history struct {
	keys        []*key
	calls       []*call
	overrides   []*override
	drainedFrom time.Duration // when the run began to spend what was left
}

// key is one bucket.
type key struct {
	spec      *buckets.Spec
	tighter   *buckets.Spec // a rule that callers change to, or nil
	name      string
	hash      uint64
	partition int
	hot       bool     // leases are expected
	surges    bool     // its last units may be leased
	claimed   bool     // by a group or a waiter
	adjusted  bool     // by a charge, refund, reset or pause
	binding   *binding // nil unless the key is of horizons.go
	calls     []*call
	permits   []*permit
}

func (k *key) String() string { return k.spec.Name + "/" + k.name }

func (k *key) hasHolds() bool { return k.hot || k.claimed || k.surges && k.spec.Rule.LocalFirst }

// lifelong reports whether the key gets nothing back during a run, so that
// every unit lost or given twice shows in its total.
func (k *key) lifelong() bool { return k.spec.Rule.Period >= time.Hour }

func (w *world) newKey(limit string, rule bucket.Rule) *key {
	k := &key{spec: mustSpec(limit, rule), name: fmt.Sprint("k", len(w.keys), "-", w.rand.IntN(1000))}
	k.hash = roster.Hash(k.spec.Seed, k.name)
	k.partition = roster.PartitionOf(k.hash, w.partitions)
	w.keys = append(w.keys, k)
	return k
}

func mustSpec(limit string, rule bucket.Rule) *buckets.Spec {
	spec, err := buckets.NewSpec(limit, rule)
	if err != nil {
		panic(err)
	}
	return spec
}

type verdict uint8

const (
	unanswered verdict = iota
	admitted           // or, for a call that is not a check, acknowledged
	refused
	unavailable
	cancelled
)

func (v verdict) String() string {
	return [...]string{"unanswered", "admitted", "refused", "unavailable", "cancelled"}[v]
}

// call is one check or wait, on one key or a group, or one adjustment of a key.
type call struct {
	keys     []*key
	kind     buckets.Kind // 0 means a check
	cost     int64        // 0 means 1
	tighter  bool         // under the key's tighter rule
	wait     bool
	pause    time.Duration // how long a pause lasts; 0 means an hour
	book     time.Duration // how far ahead it may book a slot
	patience time.Duration // after which it is cancelled; 0 for ever
	priority int
	then     func(*call) // may be nil

	by         *process
	start, end time.Duration
	verdict    verdict
	result     buckets.Result       // of the first key
	closing    bool                 // a wait that its process ended by closing
	job        *forward.Transaction // nil if it was answered on the spot
}

func (c *call) String() string {
	what := map[buckets.Kind]string{buckets.Charge: "charge", buckets.Refund: "refund", buckets.Reset: "reset", buckets.Pause: "pause"}[c.kind]
	return fmt.Sprintf("%s of %d %v on %v from %v to %v: %v", cmp.Or(what, "check"), c.cost, c.keys, c.by, c.start, c.end, c.verdict)
}

func (c *call) isCheck() bool { return c.kind == 0 }

func (c *call) op(k *key) buckets.Op {
	op := buckets.Op{Kind: cmp.Or(c.kind, buckets.Take), Spec: k.spec, Key: k.name, Cost: c.cost, Priority: c.priority}
	if c.kind == buckets.Pause {
		op.For = cmp.Or(c.pause, time.Hour)
	}
	if c.tighter {
		op.Spec = k.tighter
	}
	return op
}

// ask makes a call as package limiter does. It must run in p.
func (p *process) ask(c *call) {
	w := p.w
	if p.refusing {
		return
	}
	c.by, c.start, c.end, c.cost = p, w.now, forever, max(c.cost, 1)
	w.calls = append(w.calls, c)
	for _, k := range c.keys {
		k.calls, k.claimed = append(k.calls, c), k.claimed || c.wait || len(c.keys) > 1
		k.adjusted = k.adjusted || !c.isCheck()
	}
	if k := c.keys[0]; len(c.keys) == 1 && !c.wait && c.book == 0 && c.isCheck() {
		op := c.op(k)
		if answered, _ := p.forwarder.TryCheck(k.hash, &op, p.now(), &c.result); answered {
			c.finish(verdictOf(c.result.Status == buckets.Granted))
			return
		}
	}
	c.job = &forward.Transaction{Wait: c.wait, Book: c.book, Done: c.done, Requests: make([]forward.Request, len(c.keys))}
	for i, k := range c.keys {
		c.job.Requests[i].Op, c.job.Requests[i].Hash = c.op(k), k.hash
	}
	if c.patience > 0 && c.wait {
		c.job.Deadline = p.now().Add(c.patience)
	}
	if job := c.job; c.patience > 0 {
		p.after(c.patience, func() {
			if p.forwarder.Cancel(job, p.now()) {
				c.finish(cancelled)
			}
		})
	}
	p.forwarder.Start(p.now(), c.job)
}

func verdictOf(passed bool) verdict {
	if passed {
		return admitted
	}
	return refused
}

func (c *call) done(j *forward.Transaction) {
	v := verdictOf(j.Passed())
	for i := range j.Requests {
		if j.Requests[i].Out.Fault != 0 {
			v = unavailable
		}
	}
	// Only this much is kept, since a job refers to a whole roster's chains.
	first := &j.Requests[0]
	c.result, c.job = first.Out.Result, &forward.Transaction{Requests: []forward.Request{{Op: first.Op, Out: first.Out, Asked: first.Asked}}}
	c.finish(v)
}

func (c *call) finish(v verdict) {
	w := c.by.w
	if c.verdict != unanswered {
		w.fail("answered twice: %v", c)
	}
	c.end, c.verdict, c.closing = w.now, v, c.by.refusing && c.wait
	_, _ = w.digest.Write(encode.Uint([]byte{byte(v)}, uint64(w.now)))
	if w.trace != nil && (v == unavailable && c.end > c.start || (c.keys[0].lifelong() || c.keys[0].binding != nil) && c.job != nil) {
		w.log("call %v, retry %v, %d left", c, c.result.Retry, c.result.Remaining)
	}
	if c.then != nil {
		c.by.after(0, func() { c.then(c) })
	}
}

// check makes one call from outside, and waits for its answer.
func (w *world) check(p *process, k *key) *call { return w.call(p, &call{keys: []*key{k}}) }

func (w *world) call(p *process, c *call) *call {
	p.after(0, func() { p.ask(c) })
	for deadline := w.now + 3*failoverWait; c.verdict == unanswered && w.now < deadline && !w.failed(); {
		w.run(ms)
	}
	return c
}

// permit is the time for which a caller was entitled to work.
type permit struct {
	asked, from, until time.Duration
}

// work holds the permit that c was given, renewing it, and releases it after d.
func (p *process) work(c *call, d time.Duration) {
	if c.verdict != admitted {
		return
	}
	w, k, leg := p.w, c.keys[0], &c.job.Requests[0]
	validity := func(l *forward.Request) time.Duration { return l.Asked.Add(l.Out.Valid).Sub(p.origin) }
	held, released := &permit{asked: c.start, from: c.end, until: validity(leg)}, false
	k.permits = append(k.permits, held)
	send := func(kind buckets.Kind, done func(*forward.Transaction)) {
		op := buckets.Op{Kind: kind, Spec: k.spec, Key: k.name, Cost: 1, Hold: leg.Op.Hold}
		p.forwarder.Start(p.now(), &forward.Transaction{Requests: []forward.Request{{Op: op, Hash: k.hash}}, Done: done})
	}
	var renew func()
	renew = func() {
		if released {
			return
		}
		send(buckets.Renew, func(j *forward.Transaction) {
			if j.Passed() && !released && w.now < held.until {
				held.until = max(held.until, validity(&j.Requests[0]))
				p.after(k.spec.Rule.Period/3, renew)
			}
		})
	}
	p.after(k.spec.Rule.Period/3, renew)
	p.after(d, func() {
		released, held.until = true, min(held.until, w.now)
		send(buckets.Settle, func(*forward.Transaction) {})
	})
}
