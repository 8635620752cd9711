package sim

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/forward"
)

// This file has a workload of waiters and bookings, and its judge. Unlike the judge
// in admission.go, this one counts a job at the moment when its caller may act.

// task is one wait or booking, on one key or several.
type task struct {
	keys     []*key
	priority int
	fair     uint64
	books    bool
	patience time.Duration // after which it is cancelled; 0 for ever
	work     time.Duration // for which it keeps its permits
	reserves bool          // It has a request ID, and its cost is a reservation.

	by         *process
	start, end time.Duration // It may act at end, which is forever until that is known.
	verdict    verdict
}

func (j *task) String() string {
	return fmt.Sprintf("job on %v (priority %d, booked %t) by %v from %v to %v: %v", j.keys, j.priority, j.books, j.by, j.start, j.end, j.verdict)
}

// queues is the jobs of one run.
type queues struct {
	w       *world
	jobs    []*task
	stopped bool
}

// loop has p do one job like j after another.
func (q *queues) loop(p *process, j task) {
	var next func()
	next = func() {
		if own := j; !q.stopped {
			q.begin(p, &own, next)
		}
	}
	p.after(q.w.between(0, 20*ms), next)
}

// begin starts j, and calls then once it is over. It must run in p.
func (q *queues) begin(p *process, j *task, then func()) {
	w := q.w
	j.by, j.start, j.end, q.jobs = p, w.now, forever, append(q.jobs, j)
	t := &forward.Transaction{Wait: !j.books, Requests: make([]forward.Request, len(j.keys))}
	for i, k := range j.keys {
		t.Requests[i].Op, t.Requests[i].Hash = buckets.Op{Kind: buckets.Take, Spec: k.spec, Key: k.name, Cost: 1, Priority: j.priority, Fair: j.fair}, k.hash
		if op := &t.Requests[i].Op; j.reserves {
			op.Reservation.For, op.RequestID = time.Minute, buckets.RequestID{Hash: w.rand.Uint64() | 1, Print: 1}
		}
	}
	if j.books {
		t.Book = time.Hour
	}
	t.Done = func(*forward.Transaction) {
		if j.verdict, j.end = verdictOf(t.Passed()), w.now+t.Delay(p.now()); j.verdict != admitted {
			if slices.ContainsFunc(t.Requests, func(l forward.Request) bool { return l.Out.Fault != 0 }) {
				j.verdict = unavailable
			}
			p.after(10*ms, then)
		} else if j.books && j.patience > 0 && j.end > w.now+j.patience {
			j.verdict = cancelled
			p.after(j.patience, func() { p.settleAll(t, func(*key) bool { return true }, j.keys); then() })
		} else {
			p.after(j.end-w.now+j.work, func() { p.settleAll(t, (*key).hasPermits, j.keys); then() })
		}
	}
	if j.patience > 0 && !j.books {
		p.after(w.between(0, j.patience), func() {
			if p.forwarder.Cancel(t, p.now()) {
				j.verdict, j.end = cancelled, w.now
				then()
			}
		})
	}
	p.forwarder.Start(p.now(), t)
}

func (k *key) hasPermits() bool { return k.spec.Rule.Algorithm == bucket.Permits }

// settleAll ends the holds that t has on the keys that match.
func (p *process) settleAll(t *forward.Transaction, match func(*key) bool, keys []*key) {
	for i, k := range keys {
		if match(k) {
			op := buckets.Op{Kind: buckets.Settle, Spec: k.spec, Key: k.name, Hold: t.Requests[i].Op.Hold}
			p.forwarder.Start(p.now(), &forward.Transaction{Requests: []forward.Request{{Op: op, Hash: k.hash}}, Done: func(*forward.Transaction) {}})
		}
	}
}

// admittedOn returns the jobs that may act on k, in the order of that.
func (q *queues) admittedOn(k *key) []*task {
	jobs := slices.DeleteFunc(slices.Clone(q.jobs), func(j *task) bool { return j.verdict != admitted || !slices.Contains(j.keys, k) })
	slices.SortFunc(jobs, func(a, b *task) int { return cmp.Compare(a.end, b.end) })
	return jobs
}

// checkRule fails if the jobs on k act faster than its rule allows. Each may act
// up to blur after its owner meant it to, since messages take time.
func (q *queues) checkRule(k *key, blur time.Duration) {
	var calls []*call
	var permits []*permit
	for _, j := range q.admittedOn(k) {
		calls = append(calls, &call{keys: j.keys, by: j.by, cost: 1, start: j.end - blur, end: j.end, verdict: admitted})
		permits = append(permits, &permit{from: j.end, until: j.end + j.work})
	}
	var excess string
	if k.hasPermits() {
		excess = tooManyPermits(permits, k.spec.Rule.Amount)
	} else {
		excess = overAdmission(calls, k.spec.Rule, 1)
	}
	if excess != "" {
		q.w.fail("over-admission on %v: %s", k, excess)
	}
}

// use returns the share of k's rate, or of its permits' time, that jobs had between two times.
func (q *queues) use(k *key, from, to time.Duration) float64 {
	var used time.Duration
	for _, j := range q.admittedOn(k) {
		if k.hasPermits() {
			used += max(min(j.end+j.work, to)-max(j.end, from), 0)
		} else if j.end >= from && j.end < to {
			used += k.spec.Rule.Period
		}
	}
	return float64(used) / float64(k.spec.Rule.Amount) / float64(to-from)
}

// checkUse fails if jobs have had less than a share of k since from.
func (q *queues) checkUse(k *key, from time.Duration, least float64) {
	if use := q.use(k, from, q.w.now); use < least {
		q.w.fail("%v (%v) ran at %.1f%% of its rate", k, k.spec.Rule, 100*use)
	}
}

// checkServed fails if a job whose process lived was refused, or waited longer than bound gives it.
func (q *queues) checkServed(bound func(*task) time.Duration) {
	for _, j := range q.jobs {
		if !j.by.dead && j.verdict != cancelled && (j.verdict == refused || min(j.end, q.w.now)-j.start > bound(j)) {
			q.w.fail("starved: %v", j)
			return
		}
	}
}
