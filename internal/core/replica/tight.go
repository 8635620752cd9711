package replica

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/allowance"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
)

// This file is the owner's side of allowances; package allowance explains them.

const (
	// A declaration is repeated this often to the members that have not answered it.
	redeclareEvery = 250 * time.Millisecond
	// A key stays tight this long at least, so that the op which needed it to be
	// gets its answer, even across regions.
	tightFor = time.Second
	// scanStep is the partitions that one tick looks through for tight keys.
	scanStep = 128
)

// tightKeys is what an owner has declared in one partition. It is not
// replicated: a new term starts with nobody clear.
type tightKeys struct {
	byKey map[tightName]*tightKey
	list  []*tightKey
}

type tightName struct {
	limit int
	key   string
}

type tightKey struct {
	tightName
	bar   int64
	epoch uint64
	// open is the members that may not obey bar yet, or may have something unreported,
	// and untold those that have not answered this epoch.
	open, untold memberSet
	exhausted    exhaustion
	// found says that the key was tight when the term began, so that no member may
	// start before it has heard of it.
	found          bool
	needed, sentAt clock.Instant
}

// memberSet is some of a view's members, by their index.
type memberSet struct {
	bits  []uint64
	count int
}

// fill puts every live member of v in the set.
func (s *memberSet) fill(v *view) {
	if s.count = v.live; s.bits == nil {
		s.bits = make([]uint64, len(v.Members)/64+1)
	}
	for i := range v.Members {
		if v.Members[i].State != roster.Failed {
			s.bits[i/64] |= 1 << (i % 64)
		}
	}
}

func (s *memberSet) has(i int) bool { return s.bits[i/64]&(1<<(i%64)) != 0 }

// remove reports whether it took out the last member.
func (s *memberSet) remove(i int) (emptied bool) {
	if !s.has(i) {
		return false
	}
	s.bits[i/64] &^= 1 << (i % 64)
	s.count--
	return s.count == 0
}

func (t *tightKey) bytes() int64 { return allowance.KeyBytes + int64(len(t.key)) }

// tightness is an owner's state across its partitions.
type tightness struct {
	epoch atomic.Uint64
	// unheard counts the keys that were found tight, and that some member has not cleared.
	unheard atomic.Int64
	scanned int // partitions, under Replica.mu
	// unabsorbed partitions, from absorbAt on, have yet to be charged for the roster's lost allowances.
	unabsorbed, absorbAt int

	mu      sync.Mutex
	bytes   map[uint64]int64 // by limit
	total   int64
	crowded []uint64 // limits, until Crowded is next called
	unfit   bool     // some tight key could not be declared in this term
}

// Reserve implements buckets.Reserver.
func (p *partition) Reserve(spec *buckets.Spec, key string) (r buckets.Reserve, ok bool) {
	limit := p.terms.Limit(spec)
	if limit == nil {
		return r, false
	}
	if r.Lost = limit.Lost; len(limit.Grants) > 0 {
		r.Units = limit.Grants[0].Units
	}
	t := p.tight.byKey[tightName{limit.Index, key}]
	for _, g := range limit.Grants {
		open := p.view.live
		if t != nil && g.Capacity <= t.bar {
			open = t.open.count
		}
		// A member's unreported units on a key are within one allowance, whatever
		// rules they came under. Those of a larger rule may use its extra capacity.
		r.Open = r.Open || open > 0
		r.Pending = max(r.Pending, int64(open)*g.Units-max(g.Capacity-spec.Rule.Capacity(), 0))
	}
	return r, true
}

// setTerms moves p, which has its new roster, to that roster's allowances.
func (r *Replica) setTerms(p *partition, terms *allowance.Terms) {
	if !p.owned {
		terms = nil
	}
	if terms == nil || p.terms == nil || terms.Term != p.terms.Term {
		for _, t := range p.tight.list {
			if r.account(p, p.terms.Limits[t.limit].ID, -t.bytes()); t.found {
				r.tightness.unheard.Add(-1)
			}
		}
		p.tight = tightKeys{}
	}
	if p.terms = terms; terms == nil {
		p.buckets.SetReserver(nil)
	} else {
		p.buckets.SetReserver(p)
	}
}

// beginTerm starts the search for tight keys afresh. The caller holds r.mu.
func (r *Replica) beginTerm(unfit bool) {
	t := &r.tightness
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.scanned, t.unfit = 0, unfit; t.bytes == nil {
		t.bytes = map[uint64]int64{}
	}
}

// tighten declares op's key tight if the op has left it so, or has to wait for
// reports. It returns what the op's response should say of the key.
func (r *Replica) tighten(p *partition, op *buckets.Op, res *buckets.Result, now clock.Instant) protocol.Tightness {
	limit := p.terms.Limit(op.Spec)
	if limit == nil || len(limit.Grants) == 0 {
		return protocol.Tightness{}
	}
	var demand int64
	waits := res.Status == buckets.Contended || res.Status == buckets.Queued
	switch {
	case waits && (op.Kind == buckets.Take || op.Kind == buckets.Claim) && op.Booking.Within == 0:
		demand = max(op.Cost, 1)
	case waits: // only an exact state will do
		demand = limit.Grants[len(limit.Grants)-1].Capacity
	case op.Kind == buckets.Report && !r.Registry.Admits(op.Spec.Name):
		// Reports cannot be refused, so they must stop before they break the memory cap.
		return r.crowd(p, limit.ID)
	}
	t, ok := r.declare(p, limit, op.Key, p.bar(limit, op.Key, demand, 2, now), now)
	switch {
	case !ok:
		return protocol.Tightness{Term: p.terms.Term, Bar: protocol.NoAllowance}
	case t == nil:
		return protocol.Tightness{Term: p.terms.Term, Epoch: r.tightness.epoch.Load()}
	case waits:
		t.needed = now
	case res.Status == buckets.Granted && (op.Kind == buckets.Refund || op.Kind == buckets.Reset || op.Kind == buckets.Reconcile || op.Kind == buckets.Unpause):
		hash := roster.Hash(op.Spec.Seed, op.Key) // members may be repeating a refusal
		for _, member := range p.view.peers {
			member.SendNumber(protocol.Recall, hash)
		}
	}
	if r.reviewExhaustion(p, limit, t, op, res, now); waits || t.sentAt == 0 {
		r.redeclare(p, t, now)
	}
	return protocol.Tightness{Term: p.terms.Term, Epoch: t.epoch, Bar: t.bar}
}

// bar returns the highest capacity under which the key, less demand, has fewer
// than the given quarters of that capacity left, or 0.
func (p *partition) bar(limit *allowance.Limit, key string, demand, quarters int64, now clock.Instant) int64 {
	for _, g := range slices.Backward(limit.Grants) {
		if p.buckets.Available(g.Spec, key, limit.Lost, now)-demand < g.Capacity/4*quarters {
			return g.Capacity
		}
	}
	return 0
}

// declare raises the key's bar to at least the one given, and returns the key if it
// is tight. It reports false if there is no room to remember that. Members hear of it from redeclare.
func (r *Replica) declare(p *partition, limit *allowance.Limit, key string, bar int64, now clock.Instant) (*tightKey, bool) {
	t := p.tight.byKey[tightName{limit.Index, key}]
	if t != nil && bar <= t.bar || bar == 0 {
		return t, true
	}
	if t == nil {
		t = &tightKey{tightName: tightName{limit.Index, strings.Clone(key)}}
		if !r.account(p, limit.ID, t.bytes()) {
			return nil, false
		}
		if p.tight.byKey == nil {
			p.tight.byKey = map[tightName]*tightKey{}
		}
		p.tight.byKey[t.tightName], p.tight.list = t, append(p.tight.list, t)
	}
	t.bar, t.needed = bar, now
	t.open.fill(p.view)
	r.beginEpoch(p, t)
	return t, true
}

// beginEpoch notes that there is something new to say of t.
func (r *Replica) beginEpoch(p *partition, t *tightKey) {
	t.epoch, t.sentAt = r.tightness.epoch.Add(1), 0
	t.untold.fill(p.view)
}

// redeclare tells the members that have not answered, unless it has done so lately.
func (r *Replica) redeclare(p *partition, t *tightKey, now clock.Instant) {
	if t.untold.count == 0 || t.sentAt != 0 && now.Sub(t.sentAt) < redeclareEvery {
		return
	}
	t.sentAt = now
	word := protocol.TightKey{
		Tightness: protocol.Tightness{Term: p.terms.Term, Epoch: t.epoch, Bar: t.bar}, Limit: uint64(t.limit), Key: t.key, Exhausted: t.exhausted.word(now),
	}
	for i, member := range p.view.peers {
		if t.untold.has(i) {
			member.SendTight(protocol.Tight, word)
		}
	}
}

// account counts the memory of a tight key, and reports false if there is no
// room. The limit that has the most then has to do without allowances.
func (r *Replica) account(p *partition, limit uint64, bytes int64) bool {
	t := &r.tightness
	t.mu.Lock()
	defer t.mu.Unlock()
	if bytes > 0 && t.total+bytes > allowance.TableBytes(r.Registry)/2/int64(p.view.live) {
		for _, l := range p.terms.Limits {
			if t.bytes[l.ID] > t.bytes[limit] {
				limit = l.ID
			}
		}
		t.addCrowded(limit)
		return false
	}
	if t.bytes[limit] += bytes; t.bytes[limit] == 0 {
		delete(t.bytes, limit)
	}
	t.total += bytes
	r.Registry.Account(bytes)
	return true
}

func (r *Replica) crowd(p *partition, limit uint64) protocol.Tightness {
	r.tightness.mu.Lock()
	defer r.tightness.mu.Unlock()
	r.tightness.addCrowded(limit)
	return protocol.Tightness{Term: p.terms.Term, Bar: protocol.NoAllowance}
}

func (t *tightness) addCrowded(limit uint64) {
	if t.unfit = true; !slices.Contains(t.crowded, limit) {
		t.crowded = append(t.crowded, limit)
	}
}

// Crowded returns the limits for whose tight keys there has been no room since the last call.
func (r *Replica) Crowded() (limits []uint64) {
	r.tightness.mu.Lock()
	defer r.tightness.mu.Unlock()
	limits, r.tightness.crowded = r.tightness.crowded, nil
	return limits
}

// ReceiveClear notes that a member has stopped using its allowance on a key, and has reported it all.
func (r *Replica) ReceiveClear(from roster.ID, word protocol.TightKey, terms *allowance.Terms, now clock.Instant) {
	limit := terms.At(word.Term, word.Limit)
	if limit == nil {
		return
	}
	p := &r.parts[roster.PartitionOf(roster.Hash(limit.Grants[0].Spec.Seed, word.Key), len(r.parts))]
	p.mu.Lock()
	defer p.mu.Unlock()
	t := p.tight.byKey[tightName{limit.Index, word.Key}]
	if t == nil || p.terms.Term != word.Term || t.epoch != word.Epoch {
		return
	}
	i := slices.IndexFunc(p.view.Members, func(m roster.Member) bool { return m.ID == from && m.State != roster.Failed })
	if i < 0 {
		return
	}
	if t.untold.remove(i); t.open.remove(i) {
		r.heard(t, now)
	}
}

func (r *Replica) heard(t *tightKey, now clock.Instant) {
	if t.found && r.tightness.unheard.Add(-1) == 0 {
		r.Changed(now)
	}
	t.found = false
}

// loosen gives allowances back on the keys that have refilled, and repeats the
// declarations that may have been lost. The caller holds p.mu.
func (r *Replica) loosen(p *partition, now clock.Instant) {
	p.tight.list = slices.DeleteFunc(p.tight.list, func(t *tightKey) bool {
		limit := p.terms.Limits[t.limit]
		// Local answers would take the refill from under a waiter. And a member that has
		// not answered may still hold the key for exhausted, and so would never ask about it.
		if now.Sub(t.needed) >= tightFor && p.queues.Len() == 0 && t.untold.count == 0 {
			if bar := p.bar(limit, t.key, 0, 3, now); bar < t.bar {
				t.bar = bar
				r.beginEpoch(p, t)
			}
		}
		if r.redeclare(p, t, now); t.bar > 0 {
			return false
		}
		delete(p.tight.byKey, t.tightName)
		r.account(p, limit.ID, -t.bytes())
		return true
	})
	if len(p.tight.list) == 0 {
		p.tight = tightKeys{}
	}
}

// scanForTight declares, a few partitions at a time, the keys that are tight as
// a term begins. The caller holds r.mu.
func (r *Replica) scanForTight(now clock.Instant) {
	s := &r.tightness
	if r.terms == nil || r.terms.Stage != roster.Preparing || s.scanned == len(r.parts) {
		return
	}
	for end := min(s.scanned+scanStep, len(r.parts)); s.scanned < end; s.scanned++ {
		p := &r.parts[s.scanned]
		p.mu.Lock()
		var tight []tightName
		// A bucket of any algorithm may have the key's pause, or use that carries over.
		p.buckets.Keys(func(spec *buckets.Spec, key string) {
			for limit := range p.terms.Named(spec) {
				if p.bar(limit, key, 0, 2, now) > 0 {
					tight = append(tight, tightName{limit.Index, strings.Clone(key)})
				}
			}
		})
		for _, name := range tight {
			limit := p.terms.Limits[name.limit]
			if t, _ := r.declare(p, limit, name.key, p.bar(limit, name.key, 0, 2, now), now); t != nil && t.open.count > 0 && !t.found {
				t.found = true
				s.unheard.Add(1)
				r.redeclare(p, t, now)
			}
		}
		p.mu.Unlock()
	}
	if s.scanned < len(r.parts) {
		r.Alarm(now.Add(time.Millisecond))
	} else {
		r.Changed(now)
	}
}

// absorbLost has, a few partitions at a time, the buckets take on the allowances that are lost. Every
// holder does that by itself under each roster that lists some, since no write carries it. The caller holds r.mu.
func (r *Replica) absorbLost(now clock.Instant) {
	s := &r.tightness
	for end := max(s.unabsorbed-scanStep, 0); s.unabsorbed > end; s.unabsorbed-- {
		p := &r.parts[s.absorbAt]
		s.absorbAt = (s.absorbAt + 1) % len(r.parts)
		p.mu.Lock()
		if p.complete && p.buckets.AbsorbLost(r.terms.Lost, now) {
			r.rewrite(p)
		}
		p.mu.Unlock()
	}
	if s.unabsorbed > 0 {
		r.Alarm(now.Add(time.Millisecond))
	}
}

// Prepared reports whether every member has heard of each key that was tight
// here when the term began.
func (r *Replica) Prepared() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := &r.tightness
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.scanned == len(r.parts) && s.unheard.Load() == 0 && !s.unfit
}
