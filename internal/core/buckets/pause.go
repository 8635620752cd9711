package buckets

import (
	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
)

// This file has the ops that act on a key under every rule. They keep the rule that
// each bucket remembers.

func (c *call) pause() {
	late := c.at.entry == nil && c.at.siblings != 0 && c.p.registry.carries(c.op.Spec)
	if c.op.For <= 0 || !c.own(true) {
		return
	}
	if late {
		c.at.supersede(true) // it is there for the pause alone, and knows nothing of the key's use
	}
	c.extra.pausedUntil = max(c.extra.pausedUntil, after(c.now, c.op.For))
	c.recall()
	c.res.Recall = c.res.Recall || c.kin.leased
	c.p.store.save(&c.at, &c.state)
	c.res.Changed = true
}

// lift carries out an Unpause or a Reset.
func (c *call) lift() {
	c.res.Changed = true // Even if the key has no bucket here, a replica may have one.
	for at := range c.p.siblingsOf(&c.at, c.op.Spec, c.op.Key) {
		var st state
		c.p.load(&at, nil, &st)
		st.lift(c.op.Kind)
		c.p.store.save(&at, &st)
	}
	if c.kin.paused = 0; c.at.entry != nil {
		c.state.lift(c.op.Kind)
		c.commit()
	}
}

// lift ends the bucket's pause, and forgets the refusals that would lead to the next.
func (s *state) lift(kind Kind) {
	if kind == Reset {
		s.forget()
	}
	if x := s.extra; x != nil {
		x.pausedUntil, x.strikes, x.trial = 0, log{}, trial{}
	}
}

// Strike counts res, a refusal of op, toward the penalty of op's rule. If that bans
// the key, res says so instead. With no memory to count it, res stays as it is.
func (p *Partition) Strike(op *Op, now clock.Instant, res *Result) {
	p.tick(now)
	penalty := op.Spec.Rule.Penalty
	c := call{p: p, op: Op{Kind: Pause, Spec: op.Spec, Key: op.Key, For: penalty.Ban}, at: p.find(op.Spec, op.Key)}
	p.load(&c.at, op.Spec, &c.state)
	if c.meetSiblings(); !c.own(true) {
		return
	}
	res.Changed = true
	c.gatherStrikes()
	strikes := &c.extra.strikes
	if strikes.add(after(c.now, penalty.Within), 1, penalty.After/markShare); strikes.total < penalty.After {
		strikes.squeeze(maxMarks)
		p.store.save(&c.at, &c.state)
		return
	}
	*strikes = log{}
	c.pause()
	res.Reason, res.Remaining, res.Recall = bucket.Paused, 0, res.Recall || c.res.Recall
	res.Retry, res.Reset = max(res.Retry, penalty.Ban), max(res.Reset, penalty.Ban)
}

// gatherStrikes takes over the refusals of the siblings whose use the bucket has taken over.
func (c *call) gatherStrikes() {
	for at := range c.p.siblingsOf(&c.at, c.op.Spec, c.op.Key) {
		var st state
		if c.p.load(&at, nil, &st); !st.superseded || st.extra == nil {
			continue
		}
		for from, i := &st.extra.strikes, 0; i < from.len(); i++ {
			c.extra.strikes.add(from.expiry(i), from.units(i), 0)
		}
		st.extra.strikes = log{}
		c.p.store.save(&at, &st)
	}
}

// askUnlimited answers an op under an unlimited rule, which only a pause refuses.
// Its leases are recorded, so that a pause can recall them.
func (c *call) askUnlimited() {
	const most = 1 << 40 // so that maxBriefHolds of them add up to less than maxUnits
	switch op := &c.op; {
	case op.Kind != Take && op.Kind != Peek && op.Kind != Claim && op.Kind != Lease:
	case c.pauseLeft() > 0:
		c.refuse(bucket.Paused, c.pauseLeft())
	case c.mayBePaused() > 0:
		c.refuse(bucket.Unavailable, c.mayBePaused())
	case op.Kind == Claim:
		c.res.Held, c.res.Valid = op.Cost, op.For
	case op.Kind == Lease && (op.Cost <= 0 || op.For <= 0):
		c.refuse(bucket.OverLimit, 0)
	case op.Kind == Lease && c.extra.find(op.Hold) == nil:
		c.hold(leaseHold, min(op.Cost, most), op.For)
	case op.Kind == Lease:
		c.grantAgain(c.extra.find(op.Hold))
	}
}

// Repeatable reports whether a refusal for the reason can be given again without the
// owner. One that counts toward a penalty cannot, and ends in a ban that can.
func (s *Spec) Repeatable(reason bucket.Reason) bool {
	return reason == bucket.Paused || reason == bucket.OverLimit && s.Rule.Penalty == nil
}
