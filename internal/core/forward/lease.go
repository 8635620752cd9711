package forward

import (
	"sync/atomic"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
)

const (
	// A lease is renewed after renewAfter, or when half of it is spent, and is
	// never spent from after localLeaseLife, or LeaseLife if the members are far
	// apart. The owner keeps it for longer, so that a slow settle is not mistaken
	// for a dead holder and charged in full.
	renewAfter     = 100 * time.Millisecond
	localLeaseLife = 250 * time.Millisecond
	LeaseLife      = 600 * time.Millisecond
	holdFor        = time.Second
	// refusedPause is the wait after a lease was refused.
	refusedPause = 25 * time.Millisecond

	// A lease of at least stripeFrom is spent through stripes, each of which
	// takes one part in stripeShare at a time.
	stripeFrom  = 8192
	stripeShare = 256

	leftBits = 40
	maxLease = 1<<leftBits - 1
	// maxCalls is the room above leftBits. Calls are collected on every scan.
	maxCalls = 1<<(64-leftBits) - 1
)

// lease is units that this process may spend by itself.
type lease struct {
	key     *hotKey
	id      buckets.HoldID
	call    uint64 // of the request that got it, which its settle ends
	amount  int64
	asked   clock.Instant
	until   clock.Instant
	resetAt clock.Instant
	// For a token bucket, the time to refill one unit; otherwise 0.
	refill   float64
	capacity int64
	// outside is what the bucket had left beside this lease, as last heard,
	// and pool what the lease has left beside its stripes. They change under
	// the forwarder's lock.
	outside, pool atomic.Int64

	// Under the forwarder's lock. A pin is a spend that a group may yet take back;
	// the settle waits for it.
	pins   int
	closed bool
	// counted is how much of what was spent from it has been taken for demand.
	counted int64
	striped int64 // what its stripes have been given, less what they are reported to have spent
}

// newDemand returns what has been spent from l since the last call.
func (l *lease) newDemand() int64 {
	fresh := max(l.amount-l.pool.Load()-l.counted, 0)
	l.counted += fresh
	return fresh
}

// shard is one stripe of a hot key. It lets goroutines on different cores spend
// from one lease, and count their calls, without sharing a cache line.
type shard struct {
	state   atomic.Uint64 // the uncollected calls above the units left
	refused atomic.Int64
	_       [48]byte
}

// spend takes cost for one call, and returns what the stripe has left.
func (s *shard) spend(cost int64) (left int64, ok bool) {
	for {
		state := s.state.Load()
		if left = int64(state&maxLease) - cost; left < 0 || state>>leftBits == maxCalls {
			return 0, false
		}
		if s.state.CompareAndSwap(state, state-uint64(cost)+1<<leftBits) {
			return left, true
		}
	}
}

// grant describes a spend of cost, after which the caller's stripe has left.
func (l *lease) grant(cost, left int64, now clock.Instant, res *buckets.Result) {
	remaining := min(l.outside.Load()+l.pool.Load()+left, max(l.capacity-cost, 0))
	*res = buckets.Result{Status: buckets.Granted, Remaining: remaining, Reset: max(l.resetAt.Sub(now), 0)}
	if l.refill > 0 {
		res.Reset = time.Duration(float64(l.capacity-remaining) * l.refill)
	}
}

// draw spends cost from the pool of h's lease, and returns that lease, or nil
// if it cannot. It tops up s, if that is set, and renews a lease that is half spent.
func (f *Forwarder) draw(h *hotKey, cost int64, s *shard, now clock.Instant, res *buckets.Result) *lease {
	l := h.lease.Load()
	if l == nil || now >= l.until || l.pool.Load() < cost {
		return nil
	}
	var left int64
	if s != nil && l.amount >= stripeFrom {
		share := min(l.amount/stripeShare, l.pool.Load()-cost)
		l.pool.Add(-share)
		l.striped += share
		left = int64(s.state.Add(uint64(share)) & maxLease)
	}
	l.pool.Add(-cost)
	l.grant(cost, left, now, res)
	l.pins++ // a renewal that is granted at once must not settle it yet
	if l.pool.Load() < l.amount/2 {
		f.askLease(h, now)
	}
	return l
}

// askLease asks for h's next lease, sized for twice the recent demand, unless
// that is under way or pointless.
func (f *Forwarder) askLease(h *hotKey, now clock.Instant) {
	rule := &h.spec.Rule
	if h.asking || h.retired || now < h.notUntil ||
		rule.Algorithm == bucket.Permits || rule.Algorithm == bucket.Leaky || len(rule.Classes) > 0 {
		return
	}
	demand := h.spent
	if held := h.lease.Load(); held != nil {
		demand += held.newDemand()
	}
	elapsed := max(now.Sub(h.lastAsk), renewAfter/8)
	h.want = min(max(float64(demand)*float64(2*renewAfter+f.leaseLife()-localLeaseLife)/float64(elapsed), h.want/2, hotAfter), maxLease)
	h.asking, h.recalled, h.spent, h.lastAsk = true, false, 0, now
	op := buckets.Op{Kind: buckets.Lease, Spec: h.spec, Key: h.key, Cost: int64(h.want), Hold: f.newHold(), For: holdFor}
	t := f.background(&op, h.hash, h.tier)
	t.hot = h
	f.start(t, now)
}

func (f *Forwarder) leaseAnswered(h *hotKey, l *Request, now clock.Instant) {
	h.asking = false
	out := &l.Out
	if out.Fault != 0 || out.Status != buckets.Granted || h.recalled || h.retired || out.Held > l.Op.Cost {
		h.notUntil = max(h.notUntil, now.Add(refusedPause))
		f.undo(l, now)
		return
	}
	rule := &h.spec.Rule
	next := &lease{
		key: h, id: l.Op.Hold, call: f.calls.detach(l), amount: out.Held, asked: l.Asked, until: l.Asked.Add(min(out.Valid, f.leaseLife())),
		resetAt: now.Add(out.Reset), capacity: rule.Capacity(),
	}
	if rule.Algorithm == bucket.Tokens {
		next.refill = float64(rule.Period) / float64(rule.Amount)
	}
	next.pool.Store(out.Held)
	next.outside.Store(out.Remaining)
	h.refusal.Store(nil)
	next.outside.Add(f.replaceLease(h, next, now))
}

// replaceLease ends h's lease, if it has one, and returns what that had left.
func (f *Forwarder) replaceLease(h *hotKey, next *lease, now clock.Instant) int64 {
	old := h.lease.Swap(nil)
	defer h.lease.Store(next) // Only once the stripes are empty, or tryLease would spend old's units in next's time.
	if old == nil {
		return 0
	}
	for i := range h.stripes {
		state := h.stripes[i].state.Swap(0)
		old.pool.Add(int64(state & maxLease))
		h.allowed, h.cost = h.allowed+int64(state>>leftBits), h.cost-int64(state&maxLease)
	}
	h.cost += old.striped
	h.spent += old.newDemand() // Between regions, most is spent while the next lease is on its way.
	f.report(h)
	if old.closed = true; old.pins == 0 {
		f.settleLease(old, now)
	}
	return old.pool.Load()
}

// unpin makes a spend from l final, less the units that it gives back.
func (f *Forwarder) unpin(l *lease, back int64, now clock.Instant) {
	l.pool.Add(back)
	if l.pins--; l.closed && l.pins == 0 {
		f.settleLease(l, now)
	}
}

func (f *Forwarder) settleLease(l *lease, now clock.Instant) {
	h := l.key
	op := buckets.Op{Kind: buckets.Settle, Spec: h.spec, Key: h.key, Hold: l.id, Cost: l.amount - l.pool.Load()}
	f.sendLastWord(l.call, l.asked, &op, h.hash, h.tier, f.refresh(now))
}
