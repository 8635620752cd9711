package replica

import (
	"slices"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/allowance"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/protocol"
)

// A tight key in which not one unit will fit for a while is declared exhausted, and
// members then refuse it without asking. Whatever brings that time forward starts a
// new epoch, which is repeated until every member has answered. So a member never
// goes on refusing for longer than it goes unheard.

// worthDeclaring is the least wait that is worth a message to every member.
const worthDeclaring = time.Second

// exhaustion is what members have been told of a key under one rule.
type exhaustion struct {
	grant          int // the rule's index in its limit
	paused         bool
	until, resetAt clock.Instant
}

func (e *exhaustion) word(now clock.Instant) protocol.Exhaustion {
	if now >= e.until {
		return protocol.Exhaustion{}
	}
	return protocol.Exhaustion{Grant: uint64(e.grant), Paused: e.paused, Retry: e.until.Sub(now), Reset: max(e.resetAt.Sub(now), 0)}
}

// reviewExhaustion brings t up to date after op. If that was a Take which has emptied
// the bucket, it sets res.Retry, which saves the forwarder asking for the next refusal.
func (r *Replica) reviewExhaustion(p *partition, limit *allowance.Limit, t *tightKey, op *buckets.Op, res *buckets.Result, now clock.Instant) {
	was, grant := t.exhausted, slices.Index(limit.Grants, p.terms.Grant(op.Spec))
	declared, changed := now < was.until, res.Changed || op.Kind == buckets.Settle
	switch {
	case declared && changed:
		grant = was.grant
	case declared || grant < 0 || res.Remaining > 0 || !changed && res.Retry < worthDeclaring:
		return
	}
	// A peek is refused only if no lease, claim or report could change that. It
	// also stops new leases for a moment, so a bucket that has room is spared it.
	var peek buckets.Result
	if spec := limit.Grants[grant].Spec; p.buckets.Available(spec, op.Key, limit.Lost, now) == 0 {
		p.buckets.Apply(&buckets.Op{Kind: buckets.Peek, Spec: spec, Key: op.Key, Cost: 1}, now, &peek)
	}
	var next exhaustion
	if peek.Status == buckets.Refused && limit.Grants[grant].Spec.Repeatable(peek.Reason) {
		if op.Kind == buckets.Take && res.Status == buckets.Granted && !declared {
			res.Retry = peek.Retry
		}
		// A lost allowance may be accounted for at any time, with no op on this key.
		if peek.Retry >= worthDeclaring && len(limit.Lost) == 0 {
			next = exhaustion{grant, peek.Reason == bucket.Paused, now.Add(peek.Retry), now.Add(peek.Reset)}
		}
	}
	if later := next.until.Sub(was.until); declared && (later < 0 || later >= worthDeclaring || next.paused != was.paused) || !declared && next.until != 0 {
		t.exhausted = next
		r.beginEpoch(p, t)
	}
}
