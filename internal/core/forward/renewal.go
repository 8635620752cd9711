package forward

import (
	"slices"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
)

// A holder times its permit from when it asked, but a waiter's was granted at some unknown moment
// of its wait. So after a long wait the permit is renewed, for an end that the caller can rely on.
// That comes before the yes: if it fails, the rest of the group is undone like any other that has not passed.

// renewPermits renews those permits of a waiter that may have used a quarter of their
// time, and reports whether it has taken t over. Every request of t has passed.
func (f *Forwarder) renewPermits(t *Transaction, now clock.Instant) bool {
	var renewals []Request
	lapsed := false
	for i := range t.Requests {
		l := &t.Requests[i]
		if hold := l.Op.Spec.Rule.Period; !isPermit(l) || !l.granted() || l.Asked.Add(l.Out.Valid).Sub(now) > hold-hold/4 {
			continue
		}
		op := buckets.Op{Kind: buckets.Renew, Spec: l.Op.Spec, Key: l.Op.Key, Cost: 1, Hold: l.Op.Hold}
		if l.Out.Note == buckets.Repeated {
			op.Hold = l.Out.Hold
		}
		if l.Degraded {
			lapsed = !f.renewInFallback(l, op, now) || lapsed
			continue
		}
		renewals = append(renewals, Request{Op: op, Hash: l.Hash, Tier: l.Tier})
		// A caller whose deadline passes now has not been served in time. And a Renew tells the owner that a turn is in use.
		l.Out.Status, l.turn = buckets.Queued, turn{}
	}
	if renewals == nil {
		if lapsed {
			f.advance(t, now)
		}
		return lapsed
	}
	if t.meeting != nil {
		f.dropMeeting(t, now)
	}
	t.round, t.review = t.round+1, 0 // The waiter takes no step of its own meanwhile.
	t.renewal = &Transaction{Requests: renewals, renews: t}
	f.start(t.renewal, now)
	return true
}

// renewInFallback renews a permit that a fallback has given, which its owner would only call lost.
// If this process's share has lost it too, it leaves l idle and reports false.
func (f *Forwarder) renewInFallback(l *Request, renew buckets.Op, now clock.Instant) bool {
	if l.Op.Spec.Rule.OnUnavailable == bucket.FallbackLocal {
		var res buckets.Result
		if f.applyLocally(renew, now, &res); res.Status != buckets.Granted {
			f.undo(l, now)
			return false
		}
	}
	l.renewedByFallback(now)
	return true
}

func (l *Request) renewedByFallback(now clock.Instant) {
	l.Asked, l.Out.Valid, l.Degraded = now, l.Op.Spec.Rule.Period, true
}

// permitsRenewed goes on with the waiter t, whose renewal has ended.
func (f *Forwarder) permitsRenewed(t *Transaction, now clock.Instant) {
	renewals := t.renewal.Requests
	t.renewal = nil
	for i := range t.Requests {
		l := &t.Requests[i]
		if l.Out.Status != buckets.Queued {
			continue
		}
		r := &renewals[0]
		renewals = renewals[1:]
		switch l.Out.Status = buckets.Granted; {
		case r.Degraded:
			l.renewedByFallback(now)
		case r.granted():
			l.Asked, l.Out.Valid = r.Asked, r.Out.Valid
		case r.Out.Fault != 0:
			l.Out = r.Out
		default: // It has expired or been reset, so the waiter queues again, with its age.
			l.Out.Status = buckets.Queued
			f.undo(l, now)
		}
	}
	if f.endTurns(t, now); slices.ContainsFunc(t.Requests, func(l Request) bool { return l.state == idle }) {
		f.advance(t, now)
	} else {
		f.conclude(t, now)
	}
}
