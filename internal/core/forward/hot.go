package forward

import (
	"math"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/stripe"
)

const (
	hotSlots = 4096
	// A key is hot once it is seen hotAfter times within one heat window of
	// 2^heatShift ns, about 130 ms. A lease then saves more requests than it costs.
	hotAfter  = 16
	heatShift = 27
	// Under local_first, which is asked for to save round trips, a call that needs one counts this much.
	localHeat = 5
	// A key cools when it has had fewer calls than this in two scans.
	coolBelow = 4
	// Counting a remembered refusal is a tenth of its cost, so from sampleFrom
	// calls a scan, two million a second, only one in sampleOneIn is counted.
	sampleFrom  = 100_000
	sampleOneIn = 32
	// rememberFor bounds how long a refusal is repeated without asking, so that
	// refunds, resets and new rules show promptly.
	rememberFor = 100 * time.Millisecond
)

// hotTable holds the keys that are answered without asking. Reading slots and
// spending from a stripe take no lock; everything else takes the forwarder's.
type hotTable struct {
	slots [hotSlots]atomic.Pointer[hotKey]
	heat  [hotSlots]heat
	keys  []*hotKey
	off   bool // the process is stopping
}

// heat counts calls on whichever key dominates a slot.
type heat struct {
	tag    uint16
	window uint8
	count  uint8
}

type hotKey struct {
	spec    *buckets.Spec
	key     string
	hash    uint64
	lease   atomic.Pointer[lease]
	refusal atomic.Pointer[refusal]
	sampled atomic.Bool // only one in sampleOneIn of its refusals is counted

	tier     string
	calls    int64   // since the last scan
	earlier  int64   // in the scan before
	spent    int64   // units since the last lease was asked for
	allowed  int64   // by tryLease, outside the stripes and not yet reported
	cost     int64   // that tryLease has admitted, and that is not yet reported
	want     float64 // the last lease asked for
	lastAsk  clock.Instant
	asking   bool
	recalled bool // while asking: the lease is to be settled on arrival
	retired  bool
	notUntil clock.Instant // after a lease was refused or recalled
	forgotAt clock.Instant // responses to earlier requests are not remembered

	_       [64]byte
	stripes [stripe.Count]shard
}

// refusal is an owner's no, repeated for requests of the same cost.
type refusal struct {
	cost             int64
	reason           bucket.Reason
	remaining        int64
	until            clock.Instant
	retryAt, resetAt clock.Instant
}

func slotOf(hash uint64) uint64 { return hash >> 32 % hotSlots }

func (t *hotTable) find(hash uint64, op *buckets.Op) *hotKey {
	h := t.slots[slotOf(hash)].Load()
	if h == nil || h.hash != hash || h.spec != op.Spec || h.key != op.Key {
		return nil
	}
	return h
}

// tryLease answers a lone check from a lease or a remembered refusal, and
// reports whether it could. Such answers reach Config.Count later.
func (f *Forwarder) tryLease(hash uint64, op *buckets.Op, now clock.Instant, res *buckets.Result) bool {
	h := f.hot.find(hash, op)
	if h == nil {
		return false
	}
	s := &h.stripes[stripe.Mine()]
	if l := h.lease.Load(); l != nil && now < l.until {
		if left, ok := s.spend(op.Cost); ok {
			l.grant(op.Cost, left, now, res)
			return true
		}
		if f.drawAlone(h, op.Cost, s, now, res) {
			return true
		}
	}
	if h.repeatRefusal(op, now, res) {
		if !h.sampled.Load() {
			s.refused.Add(1)
		} else if uint64(now)*0x9E3779B97F4A7C15 < math.MaxUint64/sampleOneIn {
			s.refused.Add(sampleOneIn)
		}
		return true
	}
	return false
}

func (f *Forwarder) drawAlone(h *hotKey, cost int64, s *shard, now clock.Instant, res *buckets.Result) bool {
	f.mu.Lock()
	defer f.unlock()
	l := f.draw(h, cost, s, now, res)
	if l != nil {
		h.allowed, h.cost = h.allowed+1, h.cost+cost
		f.unpin(l, 0, now)
	}
	return l != nil
}

func (h *hotKey) repeatRefusal(op *buckets.Op, now clock.Instant, res *buckets.Result) bool {
	return h.refusal.Load().repeat(op, now, res)
}

// refusalOf returns the refusal that l has had, to be repeated for so long at most.
func refusalOf(l *Request, most time.Duration, now clock.Instant) refusal {
	out := &l.Out
	return refusal{
		cost: l.Op.Cost, reason: max(out.Reason, bucket.OverLimit), remaining: out.Remaining,
		until: l.Asked.Add(min(out.Retry, most)), retryAt: now.Add(out.Retry), resetAt: now.Add(out.Reset),
	}
}

// repeat gives op the refusal r, which may be nil, and reports whether it applies.
func (r *refusal) repeat(op *buckets.Op, now clock.Instant, res *buckets.Result) bool {
	if r == nil || now >= r.until || op.Cost != r.cost || op.Class != "" || op.Priority != 0 {
		return false
	}
	*res = buckets.Result{
		Status: buckets.Refused, Reason: r.reason, Remaining: r.remaining,
		Retry: r.retryAt.Sub(now), Reset: max(r.resetAt.Sub(now), 0),
	}
	return true
}

// answerHere answers a request of a check from a lease or a remembered refusal,
// if it can, and notes the demand either way.
func (f *Forwarder) answerHere(l *Request, now clock.Instant) bool {
	if l.Op.Personal() {
		return false
	}
	if l.Op.Spec.Rule.LocalFirst && f.Local != nil {
		var answered bool
		if l.drew, answered = f.drawAllowance(l.Hash, &l.Op, true, !l.txn.Wait, now, &l.Out.Result); answered {
			l.state, l.Asked, l.Out.Fault, l.Degraded = done, 0, 0, false
			return true
		}
		f.want(l.Op.Spec, now)
	}
	h := f.hot.find(l.Hash, &l.Op)
	if h == nil {
		f.warm(l, now)
		return false
	}
	h.calls++
	l.Out.Fault, l.Degraded = 0, false
	if l.lease = f.draw(h, l.Op.Cost, nil, now, &l.Out.Result); l.lease != nil {
		l.state = done
		return true
	}
	if !l.txn.Wait && h.repeatRefusal(&l.Op, now, &l.Out.Result) {
		l.state, l.Asked = done, 0
		return true
	}
	h.spent += l.Op.Cost
	return false
}

// warm counts a call on a key that is not hot, and makes it so if that is due.
func (f *Forwarder) warm(l *Request, now clock.Instant) {
	t, slot := &f.hot, slotOf(l.Hash)
	c, tag, window := &t.heat[slot], uint16(l.Hash>>48), uint8(now>>heatShift)
	switch {
	case c.window != window || c.count == 0:
		*c = heat{tag: tag, window: window, count: 1}
	case c.tag != tag:
		c.count--
	case c.count < hotAfter && l.Op.Spec.Rule.LocalFirst:
		c.count += localHeat
	case c.count < hotAfter:
		c.count++
	case t.slots[slot].Load() == nil && !t.off:
		h := &hotKey{
			spec: l.Op.Spec, key: strings.Clone(l.Op.Key), hash: l.Hash, tier: strings.Clone(l.Tier),
			calls: hotAfter, spent: hotAfter * min(l.Op.Cost, maxLease), lastAsk: now,
		}
		c.count, t.keys = 0, append(t.keys, h)
		t.slots[slot].Store(h)
	}
}

// learn uses an owner's answer to a check: a yes on a hot key calls for a
// lease, and a no is remembered.
func (f *Forwarder) learn(l *Request, now clock.Instant) {
	if l.state != done || l.lease != nil || l.Asked == 0 || l.Degraded || l.Out.Fault != 0 || l.Op.Personal() {
		return
	}
	h, out := f.hot.find(l.Hash, &l.Op), &l.Out
	if out.Status == buckets.Granted && out.Retry > 0 && l.Op.Cost == 1 {
		f.rememberTight(l, now)
	}
	switch {
	case out.Status == buckets.Granted && h != nil:
		held := h.lease.Load()
		if held != nil {
			held.outside.Store(out.Remaining)
			out.Remaining = min(out.Remaining+held.pool.Load(), held.capacity)
		}
		if (held == nil || now >= held.until || held.pool.Load() < l.Op.Cost) && out.Remaining >= l.Op.Spec.LeasedFrom() {
			f.askLease(h, now)
		}
	case out.Status != buckets.Refused || l.Op.Force || l.Op.Wait || l.Op.Class != "" || l.Op.Priority != 0 || isPermit(l):
	case l.Op.Spec.Repeatable(out.Reason):
		if out.Tightness.Bar > 0 {
			f.rememberTight(l, now)
		}
		if h == nil {
			return
		}
		if next, r := refusalOf(l, rememberFor+f.Links.RoundTrip(), now), h.refusal.Load(); next.until > now && l.Asked > h.forgotAt && (r == nil || now >= r.until) {
			h.refusal.Store(new(next))
		}
	}
}

// recall settles the lease on the key with the given hash, and forgets its refusal.
func (f *Forwarder) recall(hash uint64, now clock.Instant) {
	f.forgetTight(hash, now)
	if h := f.hot.slots[slotOf(hash)].Load(); h != nil && h.hash == hash {
		h.refusal.Store(nil)
		h.recalled, h.forgotAt = h.asking, now
		// Whoever needs the units must get to the owner before the next lease does.
		h.notUntil = max(h.notUntil, now.Add(f.recallTime()))
		f.replaceLease(h, nil, now)
	}
}

// tendLeases renews the leases of keys in use, and retires the others.
func (f *Forwarder) tendLeases(now clock.Instant) {
	kept := f.hot.keys[:0]
	for _, h := range f.hot.keys {
		f.report(h)
		held := h.lease.Load()
		switch {
		case h.calls+h.earlier < coolBelow || f.hot.off:
			h.retired = true
			f.hot.slots[slotOf(h.hash)].Store(nil)
			f.replaceLease(h, nil, now)
			continue
		case held == nil:
		case now >= held.until:
			f.replaceLease(h, nil, now)
		case now.Sub(held.asked) >= renewAfter:
			f.askLease(h, now)
		}
		h.sampled.Store(h.calls > sampleFrom && h.earlier > sampleFrom)
		h.calls, h.earlier = 0, h.calls
		kept = append(kept, h)
	}
	clear(f.hot.keys[len(kept):])
	f.hot.keys = kept
}

// report passes on the counts of what tryLease has answered.
func (f *Forwarder) report(h *hotKey) {
	allowed, refused := h.allowed, int64(0)
	for i := range h.stripes {
		if s := &h.stripes[i]; s.state.Load() > maxLease || s.refused.Load() > 0 {
			allowed += int64(s.state.And(maxLease) >> leftBits)
			refused += s.refused.Swap(0)
		}
	}
	if held := h.lease.Load(); held != nil && held.striped > 0 {
		h.cost, held.striped = h.cost+held.striped, 0
		for i := range h.stripes {
			held.striped += int64(h.stripes[i].state.Load() & maxLease)
		}
		h.cost -= held.striped
	}
	h.allowed = 0
	h.calls += allowed + refused
	if f.Count != nil && allowed+refused+h.cost > 0 {
		f.Count(h.spec, h.key, allowed, refused, h.cost)
	}
	h.cost = 0
}

// Report brings Config.Count up to date.
func (f *Forwarder) Report() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, h := range f.hot.keys {
		f.report(h)
	}
}

// StopLeasing settles every lease and takes no more, and stops using allowances.
func (f *Forwarder) StopLeasing(now clock.Instant) {
	f.mu.Lock()
	defer f.unlock()
	f.hot.off, f.allowances.stopped = true, true
	f.allowances.until.Store(0)
	f.tendLeases(now)
}
