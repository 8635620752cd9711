package asker

import (
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/ledger"
	"github.com/rlnode/rlnode/internal/link"
	"github.com/rlnode/rlnode/internal/queue"
	"github.com/rlnode/rlnode/internal/roster"
)

const (
	// Waiters and settles have no caller in a hurry, so they outlast even the
	// eviction of a frozen owner.
	longPatience = 5 * time.Second
	// A waiter is shown to its owner again this often, in case the owner
	// dropped it, or its grant was lost, without this process noticing.
	reassertEvery = 5 * time.Second
)

// Leg is one bucket's part in a Job.
type Leg struct {
	// Op needs Kind, Spec, Key and Cost, and whatever else its kind uses. For
	// a check the asker picks the Kind and Hold.
	Op   ledger.Op
	Tier string
	Hash uint64 // roster.Hash of the key

	Out      link.Outcome
	Degraded bool           // the rule's fallback answered
	Asked    ledger.Instant // when Op.Hold was first asked for

	job     *Job
	state   legState
	overdue bool
	holding bool // Op.Hold may exist at the owner
	call    uint64
	view    *view // under which it was sent
	due     ledger.Instant
	lease   *lease // that it spent from
}

type legState uint8

const (
	idle   legState = iota
	parked          // until there is a route or a roster
	sent
	queued // at the owner
	done
)

func (l *Leg) partition() int { return roster.PartitionOf(l.Hash, l.view.Partitions()) }

// passes reports whether l was sent down a chain that has id in it.
func (l *Leg) passes(id roster.ID) bool {
	return l.state != parked && l.view.Holds(l.partition(), id)
}

func (a *Asker) ownerUnchanged(l *Leg) bool {
	return a.view != nil && l.view.Owner(l.partition()) == a.view.Owner(l.partition())
}

// Passed reports whether the leg lets its job go ahead.
func (l *Leg) Passed() bool {
	return l.Out.Fault == 0 && l.Out.Status == ledger.Granted || l.Op.Spec.Rule.Shadow && l.job.check
}

// launch sends l for the first time in this attempt.
func (a *Asker) launch(l *Leg, now ledger.Instant) {
	l.Asked, l.Degraded = now, false
	a.startClock(l, now)
	a.send(l, now)
}

func (a *Asker) startClock(l *Leg, now ledger.Instant) {
	patience := a.FailoverWait
	if l.Op.Wait || l.job.chore {
		patience = max(patience, longPatience)
	}
	l.due, l.overdue = now.Add(patience), false
}

// again sends a leg that is parked or in flight once more.
func (a *Asker) again(l *Leg, now ledger.Instant) {
	switch {
	case l.state == queued:
		a.startClock(l, now)
	case l.state != sent:
	case l.Op.Kind == ledger.Refund: // it may have been made, and must not be made twice
		a.giveUp(l, link.Unavailable, now)
		a.advance(l.job, now)
		return
	case l.Op.Kind == ledger.Take && !isPermit(l):
		// It may have been charged. As a claim it is charged once more at most,
		// however often it has to be sent.
		l.Op.Kind, l.Op.For, l.Op.Hold = ledger.Claim, a.claimFor(), a.newHold()
	}
	a.send(l, now)
	if l.state == done || l.state == queued {
		a.advance(l.job, now)
	}
}

// send takes l to its owner, or parks it. The caller advances the job.
func (a *Asker) send(l *Leg, now ledger.Instant) {
	a.calls.remove(l)
	if a.down || !a.calls.add(l) {
		a.giveUp(l, link.Unavailable, now)
		return
	}
	owner := a.route(l)
	if owner == nil {
		l.state, a.parked = parked, true
		return
	}
	l.state, a.held = sent, true
	l.holding = l.holding || l.Op.Kind == ledger.Claim || l.Op.Kind == ledger.Lease || l.Op.Kind == ledger.Take && isPermit(l)
	if j := l.job; l.Op.Wait {
		l.Op.Age = now.Sub(j.started)
		if j.Deadline != 0 {
			l.Op.Patience = max(j.Deadline.Sub(now), 1)
		}
	}
	if owner.ID != a.self {
		if !owner.HoldAsk(l.call, &l.Op, l.Tier) {
			a.giveUp(l, link.Unavailable, now) // the stream is choked
		}
		return
	}
	if a.Local.Serve(l.Hash, &l.Op, queue.Ticket{Asker: a.self, Call: l.call}, max(now, l.job.started), &l.Out) {
		a.settleIn(l, now)
	}
}

// route returns l's owner if every holder is in reach. Otherwise the owner
// might charge for an answer that cannot come.
func (a *Asker) route(l *Leg) *link.Peer {
	v := a.view
	if v == nil || v.Closed {
		return nil
	}
	l.view = v
	chain := v.Chain(l.partition())
	for _, m := range chain {
		if v.peers[m].Route() == nil {
			return nil
		}
	}
	if owner := v.peers[chain[0]]; owner.ID != a.self || a.Local != nil {
		return owner
	}
	return nil
}

// settleIn moves l on according to l.Out. The caller advances the job.
func (a *Asker) settleIn(l *Leg, now ledger.Instant) {
	switch out := &l.Out; {
	case out.Fault == link.Again && l.view != a.view:
		a.send(l, now)
	case out.Fault == link.Again:
		if l.state == queued {
			a.startClock(l, now)
		}
		l.state, a.parked = parked, true
	case out.Fault != 0:
		a.giveUp(l, out.Fault, now)
	case out.Status == ledger.Queued && l.Op.Wait:
		l.state, l.Op.Resumed = queued, true // wherever it is sent from now on, it has queued before
		l.due = now.Add(reassertEvery + time.Duration(a.Rand.Int64N(int64(reassertEvery/4))))
		if !a.ownerUnchanged(l) {
			a.startClock(l, now)
			a.send(l, now)
		}
	default:
		a.calls.remove(l)
		l.state = done
	}
}

// giveUp ends l without a decision, or with its rule's fallback. The caller
// advances the job.
func (a *Asker) giveUp(l *Leg, fault link.Fault, now ledger.Instant) {
	a.calls.remove(l)
	l.state, l.Out = done, link.Outcome{Fault: fault}
	rule := &l.Op.Spec.Rule
	if fault != link.Unavailable || l.job.chore || a.closed {
		return
	}
	switch kind := l.Op.Kind; {
	case rule.OnUnavailable == bucket.FallbackDeny:
	case kind != ledger.Take && kind != ledger.Claim && kind != ledger.Peek && kind != ledger.Renew && kind != ledger.Settle:
	case rule.OnUnavailable == bucket.FallbackAllow:
		l.Degraded = true
		l.Out = link.Outcome{Result: ledger.Result{Status: ledger.Granted, Valid: rule.Period}}
	default:
		l.Degraded, l.Out.Fault = true, 0
		a.applyLocally(l.Op, now, &l.Out.Result)
	}
}

// applyLocally runs op on this process's own share of its rule.
func (a *Asker) applyLocally(op ledger.Op, now ledger.Instant, res *ledger.Result) {
	if a.view != nil {
		if share, err := ledger.NewSpec(op.Spec.Name, op.Spec.Rule.Scaled(1/float64(a.view.Live()))); err == nil {
			op.Spec = share
		}
	}
	op.Force = true
	a.fallback.Apply(&op, now, res)
}

func isPermit(l *Leg) bool { return l.Op.Spec.Rule.Algorithm == bucket.Permits }
