package waitq

import (
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
)

// This file is the owner's part in a wait on several limits. The forwarder's is
// in forward/joint.go, which has the whole argument.

const (
	// maxDoublings bounds how far a turn grows for a waiter that keeps giving it up.
	maxDoublings = 3
	// briefTurns is how many turns at a bucket with no burst are cut short; see turn.
	// Its waiter must have waited for briefAfter whole ones.
	briefTurns, briefAfter = 3, 6
	// briefPermits is briefTurns for a limit that runs one job at a time. It takes more tries, since the end
	// of a job is a guess. They need a crowd that waits for this limit alone, to use what is given up.
	briefPermits, crowd = 10, 4
	// paceMemory is about how many grants a queue's pace is the mean of.
	paceMemory = 16
	// freeTurn is how long tokens may be kept while the burst has room to go on refilling, so that no rate is lost.
	freeTurn = time.Second
	// maxTurn keeps a turn well within what the wire and the arithmetic can carry.
	maxTurn = 366 * 24 * time.Hour
	// turnSweep is the least time between two looks for turns that have expired.
	turnSweep = time.Second
)

// turns is the grants that joint waiters may be keeping while they wait for their
// other limits, and the pace of the queue, which says how long they may.
type turns struct {
	kept     map[buckets.HoldID]keptTurn
	keptCost float64
	sweepAt  clock.Instant // when to look for expired turns, if there are any

	// mayBook is when a waiter is next told that its turn is cramped; see noteCramped.
	mayBook clock.Instant

	movedAt clock.Instant // when a grant was last put to use, or the first waiter came
	pace    time.Duration // the recent mean of the time between two such grants
	moves   int64         // that it is the mean of
}

type keptTurn struct {
	cost            int64
	granted, expiry clock.Instant
	idlePart        float64
	class           *class // with lane, who paid for it
	lane            laneKey
}

// turn returns how long w may keep a grant that it gets now. A whole turn is as long as
// the first in this queue may have to wait, so the slowest limit of a group can
// always be kept until the others have come round.
//
// Where a kept grant is rate lost, the first few turns are brief: the waiter passes
// between its queues, and looks for a moment at which they are nearly in step. That takes
// some turns, so it is asked only of one that has already waited for longer than that.
// Among many permits it is no use: the next comes free at random, however long ago the last one did.
func (kq *keyQueue) turn(w *waiter, now clock.Instant) time.Duration {
	rule, stood, yields := &w.op.Spec.Rule, now.Sub(kq.movedAt), w.op.Yields
	share, loses := atRate(rule, float64(w.op.Cost)), kq.idlePart(&w.op) > 0
	turn := share
	switch {
	case rule.Algorithm == bucket.Permits:
		turn, loses = max(kq.pace+kq.pace/4, stood), rule.Amount/2 < w.op.Cost && kq.aloneCost >= crowd*float64(w.op.Cost)
	case isWindow(rule):
		turn = rule.Period
	case !loses:
		turn = max(turn, freeTurn)
	}
	switch sliding, age := rule.Algorithm == bucket.Sliding, now.Sub(w.since); {
	case sliding && yields == 0: // Its whole turn is a period, so the others' are always tried first.
		turn = share / 4
	case !loses || sliding && age/2 < turn || !sliding && age/briefAfter < turn:
		turn = grown(turn, stood, yields)
	case sliding && yields == 1:
		turn = share
	case sliding:
		turn = grown(turn, stood, yields-1)
	case rule.Algorithm == bucket.Permits && yields < briefPermits:
		turn = kq.pace / 2
	case rule.Algorithm == bucket.Permits:
		turn = grown(turn, stood, yields-briefPermits)
	case yields < briefTurns:
		turn = share / 3
	default:
		turn = grown(turn, stood, yields-briefTurns)
	}
	return min(max(turn, 1), maxTurn)
}

// grown lengthens a whole turn for a waiter that has given up so many. The rule's
// pace was too quick for it: debt, say, slows a queue further.
func grown(turn, stood time.Duration, yields uint8) time.Duration {
	if yields == 0 {
		return turn
	}
	return min(max(turn, stood), maxTurn) << min(yields-1, maxDoublings)
}

// permitEstimate guesses from the queue's pace when a permit comes free behind the
// cost ahead. The permits' expiry says little, since they are renewed and released.
func (t *turns) permitEstimate(w *waiter, ahead float64, now clock.Instant) time.Duration {
	stood := now.Sub(t.movedAt)
	next := stood // A queue that is long overdue is taken to be half way.
	if stood/2 < t.pace {
		next = max(t.pace-stood, t.pace/4)
	}
	return max(next+duration(ahead/float64(w.op.Cost)*float64(max(stood, t.pace))), minRetry)
}

func (t *turns) moved(now clock.Instant) {
	t.moves = min(t.moves+1, paceMemory)
	t.pace, t.movedAt = t.pace+(now.Sub(t.movedAt)-t.pace)/time.Duration(t.moves), now
}

// noteCramped decides whether the first waiter, w, is told that its turn is cramped. It is told before
// the grant if it keeps no other turn, since a gap between slots is lost in the time it takes to give it back.
func (kq *keyQueue) noteCramped(w *waiter, now clock.Instant, res *buckets.Result) {
	// A cramped turn that is given up passes to the next waiter. If they all booked at once, later
	// waiters of a higher priority or another fair key would be behind them, and cramped by them for ever.
	if res.Cramped = res.Cramped && now >= kq.mayBook && (res.Status == buckets.Granted || !w.op.Returning); res.Cramped {
		kq.mayBook = after(now, atRate(&w.op.Spec.Rule, 2*float64(w.op.Cost)))
	}
}

// noteGrant takes in that w has been granted res.
func (kq *keyQueue) noteGrant(w *waiter, now clock.Instant, res *buckets.Result) {
	if res.Turn == 0 {
		kq.moved(now)
		return
	}
	k := keptTurn{w.op.Cost, now, after(now, res.Valid), kq.idlePart(&w.op), w.class, laneKey{w.op.Priority, w.op.Fair}}
	if kq.end(w.op.Hold); len(kq.kept) == 0 {
		kq.kept, kq.sweepAt = map[buckets.HoldID]keptTurn{}, k.expiry
	}
	kq.kept[w.op.Hold] = k
	kq.keptCost += float64(k.cost)
}

// endTurn takes in the Settle or Renew by which a turn is used or given up, if op is one.
func (kq *keyQueue) endTurn(op *buckets.Op, now clock.Instant) {
	k, ok := kq.kept[op.Hold]
	if !ok {
		return
	}
	kq.end(op.Hold)
	idle := now.Sub(k.granted)
	if op.Cost == 0 {
		// Otherwise the others of its fair key would wait a round for each turn that is given up.
		k.class.queue.refund(k.lane, k.cost)
		if kq.key.algorithm == bucket.Leaky { // The next grant is dated back.
			idle = max(idle-lateness, 0)
		}
	} else if kq.moved(now); op.Kind == buckets.Settle { // The charge is dated back.
		idle = op.For
	}
	kq.noteIdle(op, k.idlePart, idle, now)
}

// end notes that a hold has been used or given up.
func (t *turns) end(hold buckets.HoldID) {
	if k, ok := t.kept[hold]; ok {
		delete(t.kept, hold)
		if t.keptCost -= float64(k.cost); len(t.kept) == 0 {
			t.kept, t.keptCost = nil, 0
		}
	}
}

// sweep forgets the turns whose forwarders never ended them.
func (t *turns) sweep(now clock.Instant) {
	if len(t.kept) == 0 || now < t.sweepAt {
		return
	}
	next := after(now, farOff)
	for hold, k := range t.kept {
		if k.expiry <= now {
			t.end(hold)
		} else {
			next = min(next, k.expiry)
		}
	}
	t.sweepAt = max(next, now.Add(turnSweep))
}

// describeTurn tells a joint waiter that stays queued behind the cost ahead what its forwarder needs to know.
func (kq *keyQueue) describeTurn(w *waiter, ahead float64, now clock.Instant, res *buckets.Result) {
	rule := &w.op.Spec.Rule
	res.Turn = kq.turn(w, now)
	res.Blocked = len(kq.kept) > 0 && kq.keptCost+float64(kq.maxCost) > float64(rule.Capacity())
	if rule.Algorithm == bucket.Permits {
		if res.Blocked { // Those jobs have yet to start.
			ahead += kq.keptCost
		}
		res.Retry = kq.permitEstimate(w, ahead, now)
	}
	if kq.head() != w { // Those who come before its handicap ends go first too.
		res.Retry = min(res.Retry+max(w.since.Sub(now), 0), farOff)
	}
}

// again answers an op that asks for a hold which it has been granted. A joint
// waiter does so to renew a permit that it is keeping.
func (kq *keyQueue) again(p *buckets.Partition, op *buckets.Op, now clock.Instant, res *buckets.Result) {
	if k, kept := kq.kept[op.Hold]; op.Joint && op.RequestID.Hash == 0 && op.Spec.Rule.Algorithm == bucket.Permits {
		p.Apply(&buckets.Op{Kind: buckets.Renew, Spec: op.Spec, Key: op.Key, Cost: 1, Hold: op.Hold}, now, res)
		if kept {
			k.expiry = after(now, res.Valid)
			kq.kept[op.Hold] = k
		}
	} else {
		p.Apply(op, now, res)
	}
	if isWaiter(op) && res.Status == buckets.Granted {
		kq.cancel(op.Hold, now)
	}
}
