package asker

import (
	"sync/atomic"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/ledger"
)

const (
	// A lease is renewed after renewAfter, or when half of it is spent, and is
	// never spent from after spendFor. The owner keeps it for much longer, so
	// that a slow settle is not mistaken for a dead holder and charged in full.
	renewAfter = 100 * time.Millisecond
	spendFor   = 250 * time.Millisecond
	holdFor    = time.Second
	// refusedPause is the wait after a lease was refused.
	refusedPause = 25 * time.Millisecond

	leftBits = 40
	maxLease = 1<<leftBits - 1
	// maxCalls is the room above leftBits. Calls are collected on every scan.
	maxCalls = 1<<(64-leftBits) - 1
)

// lease is units that this process may spend by itself.
type lease struct {
	key     *hotKey
	id      ledger.HoldID
	amount  int64
	asked   ledger.Instant
	until   ledger.Instant
	resetAt ledger.Instant
	// For a token bucket, the time to refill one unit; otherwise 0.
	refill   float64
	capacity int64
	// outside is what the bucket had left beside this lease, as last heard.
	outside atomic.Int64

	// Under the asker's lock. A pin is a spend that a group may yet take back;
	// the settle waits for it.
	pins   int
	closed bool
	unused int64

	_ [64]byte
	// state is the uncollected calls above the units left.
	state atomic.Uint64
	_     [56]byte
}

func (l *lease) left() int64 { return int64(l.state.Load() & maxLease) }

// spend takes cost from the lease. low says that this took it under half.
func (l *lease) spend(cost int64, calls uint64, now ledger.Instant, res *ledger.Result) (ok, low bool) {
	if now >= l.until {
		return false, false
	}
	for {
		state := l.state.Load()
		left := int64(state&maxLease) - cost
		if left < 0 || state>>leftBits == maxCalls {
			return false, false
		}
		if !l.state.CompareAndSwap(state, state-uint64(cost)+calls<<leftBits) {
			continue
		}
		remaining := min(l.outside.Load()+left, l.capacity-cost)
		*res = ledger.Result{Status: ledger.Granted, Remaining: remaining, Reset: max(l.resetAt.Sub(now), 0)}
		if l.refill > 0 {
			res.Reset = time.Duration(float64(l.capacity-remaining) * l.refill)
		}
		return true, left < l.amount/2 && left+cost >= l.amount/2
	}
}

func (l *lease) takeCalls() int64 { return int64(l.state.And(maxLease) >> leftBits) }

// askLease asks for h's next lease, sized for twice the recent demand, unless
// that is under way or pointless.
func (a *Asker) askLease(h *hotKey, now ledger.Instant) {
	rule := &h.spec.Rule
	if h.asking || h.retired || now < h.notUntil ||
		rule.Algorithm == bucket.Permits || rule.Algorithm == bucket.Leaky || len(rule.Classes) > 0 {
		return
	}
	demand := h.spent
	if held := h.lease.Load(); held != nil {
		demand += held.amount - held.left()
	}
	elapsed := max(now.Sub(h.lastAsk), renewAfter/8)
	want := min(max(float64(demand)*float64(2*renewAfter)/float64(elapsed), hotAfter), maxLease)
	h.asking, h.recalled, h.spent, h.lastAsk = true, false, 0, now
	op := ledger.Op{Kind: ledger.Lease, Spec: h.spec, Key: h.key, Cost: int64(want), Hold: a.newHold(), For: holdFor}
	a.startChore(&op, h.hash, h.tier, h, now)
}

func (a *Asker) leaseAnswered(h *hotKey, l *Leg, now ledger.Instant) {
	h.asking = false
	out := &l.Out
	if out.Fault != 0 || out.Status != ledger.Granted || h.recalled || h.retired || out.Held > l.Op.Cost {
		h.notUntil = now.Add(refusedPause)
		a.undo(l, now)
		return
	}
	rule := &h.spec.Rule
	next := &lease{
		key: h, id: l.Op.Hold, amount: out.Held, asked: l.Asked, until: l.Asked.Add(min(out.Valid, spendFor)),
		resetAt: now.Add(out.Reset), capacity: rule.Capacity(),
	}
	if rule.Algorithm == bucket.Tokens {
		next.refill = float64(rule.Period) / float64(rule.Amount)
	}
	next.state.Store(uint64(out.Held))
	next.outside.Store(out.Remaining)
	h.refusal.Store(nil)
	next.outside.Add(a.replaceLease(h, next, now))
}

// replaceLease ends h's lease, if it has one, and returns what that had left.
func (a *Asker) replaceLease(h *hotKey, next *lease, now ledger.Instant) int64 {
	old := h.lease.Swap(next)
	if old == nil {
		return 0
	}
	state := old.state.Swap(0)
	old.closed, old.unused = true, int64(state&maxLease)
	a.count(h, int64(state>>leftBits), 0)
	if old.pins == 0 {
		a.settleLease(old, now)
	}
	return old.unused
}

// unpin makes a leg's spend final, less the units that it gives back.
func (a *Asker) unpin(l *Leg, back int64, now ledger.Instant) {
	held := l.lease
	l.lease = nil
	held.pins--
	if !held.closed {
		held.state.Add(uint64(back))
		return
	}
	if held.unused += back; held.pins == 0 {
		a.settleLease(held, now)
	}
}

func (a *Asker) settleLease(l *lease, now ledger.Instant) {
	h := l.key
	op := ledger.Op{Kind: ledger.Settle, Spec: h.spec, Key: h.key, Hold: l.id, Cost: l.amount - l.unused}
	a.startChore(&op, h.hash, h.tier, nil, now)
}
