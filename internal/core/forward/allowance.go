package forward

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/allowance"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/roster"
)

// This file, report.go, tight.go and wanted.go are the member's side of allowances;
// package allowance explains them.

const allowanceShards = 64

// allowances has an account for each key that this member has lately admitted by
// itself, or knows to be tight. A shard's lock follows the forwarder's.
type allowances struct {
	terms atomic.Pointer[terms]
	until atomic.Int64 // the end of the member's lease, or 0 while it may not use them
	armed atomic.Bool  // a tick has been asked for, to send reports

	shards [allowanceShards]accounts

	// Under the forwarder's lock.
	stopped        bool // the process is stopping
	inFlight       int  // reports
	turn, resumeAt int  // the shard whose reports are being taken, and the last that had room
	reportAt       clock.Instant
	serial         uint64 // of the latest terms
	wanted         []wantedRule
	crowded        []uint64
}

// terms is a roster's allowances, with the limits that have lost theirs since.
type terms struct {
	*allowance.Terms
	off []atomic.Bool // by the limit's index
	// serial counts the terms that this member has had. A Term is a roster number, so another
	// cluster may use it again, and the epochs of its owners have no order with the earlier ones.
	serial uint64
}

// grant returns the allowance of spec, or nil. t may be nil.
func (t *terms) grant(spec *buckets.Spec) *allowance.Grant {
	if t == nil {
		return nil
	}
	return t.Grant(spec)
}

// accounts is one shard.
type accounts struct {
	mu     sync.Mutex
	byHash map[uint64]*account
	all    []*account
	spare  []*account
	hand   int // where in all to look next for one to drop
	bytes  int64
	owing  int // accounts that have units not yet acknowledged
	// due has the accounts with units to report, oldest first, and urgent those
	// of them that are running out, or that an owner is waiting for.
	due, urgent queue

	_ [64]byte
}

type account struct {
	spec *buckets.Spec // of the last admission
	key  []byte
	room [24]byte // for a short key, which then costs no cache miss of its own
	hash uint64
	next *account // with the same hash

	// Units admitted and not yet reported, reported and not yet acknowledged, and
	// drawn by a group that may yet fail. Their sum stays within the allowance.
	unsent, sent, pinned int64
	lastAt               clock.Instant

	// The owner's last word, if serial is that of the present terms.
	serial, epoch uint64
	bar           int64
	owesClear     bool

	isDue, isUrgent bool
	// What the bucket had spent, and when it would be full, as last heard.
	used    int64
	resetAt clock.Instant

	refusal   *tightRefusal // nil until the key has been refused while tight
	exhausted *tightRefusal // as the owner has declared in this epoch, or nil
	forgotAt  clock.Instant // responses to earlier requests are not remembered
}

func (a *account) owed() int64 { return a.unsent + a.sent + a.pinned }

func (a *account) bytes() int64 { return allowance.KeyBytes + int64(cap(a.key)) }

func (a *account) tight(t *terms) bool { return t != nil && a.serial == t.serial && a.bar > 0 }

func (f *Forwarder) shardOf(hash uint64) *accounts {
	return &f.allowances.shards[hash>>20%allowanceShards]
}

func (s *accounts) find(hash uint64, spec *buckets.Spec, key string) *account {
	a := s.byHash[hash]
	for a != nil && (string(a.key) != key || a.spec != spec && allowance.LimitID(a.spec) != allowance.LimitID(spec)) {
		a = a.next
	}
	return a
}

// open returns a new account, or nil if the shard is full of ones that are needed.
func (f *Forwarder) open(s *accounts, hash uint64, spec *buckets.Spec, key string, now clock.Instant) *account {
	most := allowance.TableBytes(f.Registry) / allowanceShards
	if s.bytes >= most {
		if f.dropAccounts(s, 8, true, now); s.bytes >= most {
			return nil
		}
	}
	var a *account
	if n := len(s.spare); n > 0 {
		a, s.spare = s.spare[n-1], s.spare[:n-1]
	} else {
		a = new(account)
	}
	if s.byHash == nil {
		s.byHash = map[uint64]*account{}
	}
	*a = account{spec: spec, hash: hash, next: s.byHash[hash]}
	a.key = append(a.room[:0], key...)
	s.byHash[hash], s.all, s.bytes = a, append(s.all, a), s.bytes+a.bytes()
	f.Registry.Account(a.bytes())
	return a
}

// maxSpareAccounts bounds the dropped accounts that a shard keeps for reuse.
const maxSpareAccounts = 64

// dropAccounts looks at some accounts, and drops those that nothing depends on.
// An account also has the estimate of what remains, so it stays until its bucket
// is full again, unless the room is needed.
func (f *Forwarder) dropAccounts(s *accounts, look int, needed bool, now clock.Instant) {
	t := f.allowances.terms.Load()
	for ; look > 0 && len(s.all) > 0; look-- {
		s.hand = (s.hand + 1) % len(s.all)
		a := s.all[s.hand]
		if a.owed() > 0 || a.isDue || a.isUrgent || a.tight(t) || !needed && now < max(a.resetAt, a.lastAt.Add(time.Second)) {
			continue
		}
		if first := s.byHash[a.hash]; first != a {
			for ; first.next != a; first = first.next {
			}
			first.next = a.next
		} else if a.next != nil {
			s.byHash[a.hash] = a.next
		} else {
			delete(s.byHash, a.hash)
		}
		last := len(s.all) - 1
		s.all[s.hand], s.all[last] = s.all[last], nil
		s.all, s.bytes = s.all[:last], s.bytes-a.bytes()
		if f.Registry.Account(-a.bytes()); len(s.spare) < maxSpareAccounts {
			s.spare = append(s.spare, a)
		}
	}
	if len(s.all) == 0 {
		s.byHash, s.all = nil, nil
	}
}

// tendAllowances forgets the rules and the accounts that are no longer in use.
func (f *Forwarder) tendAllowances(now clock.Instant) {
	all := &f.allowances
	f.noteUse(all.terms.Load(), now)
	all.wanted = slices.DeleteFunc(all.wanted, func(w wantedRule) bool { return now.Sub(w.usedAt) > wantedFor })
	needed := all.terms.Load() == nil || f.Registry.Short() // an estimate is worth less than another limit's key
	for i := range all.shards {
		s := &all.shards[i]
		s.mu.Lock()
		f.dropAccounts(s, 1+len(s.all)/128, needed, now)
		s.mu.Unlock()
	}
}

// drawAllowance admits op if the allowance covers it. With pin, the units are not
// reported until unpinAccount is called with the account that it returns.
func (f *Forwarder) drawAllowance(hash uint64, op *buckets.Op, pin, mayRefuse bool, now clock.Instant, res *buckets.Result) (_ *account, answered bool) {
	t := f.allowances.terms.Load()
	g := t.grant(op.Spec)
	if g == nil {
		return nil, false
	}
	if !g.Used.Load() {
		g.Used.Store(true)
	}
	s := f.shardOf(hash)
	s.mu.Lock()
	defer s.mu.Unlock()
	// Checked under the shard's lock, so that once the member has stopped, whoever
	// takes that lock sees every unit that it will ever have admitted.
	if int64(now) >= f.allowances.until.Load() || f.allowances.terms.Load() != t || t.off[g.Limit.Index].Load() {
		return nil, false
	}
	a := s.find(hash, op.Spec, op.Key)
	switch {
	case a != nil && a.tight(t) && (g.Capacity <= a.bar || a.owesClear):
		return nil, mayRefuse && (a.exhausted.repeat(g, op, now, res) || a.refusal.repeat(g, op, now, res))
	case op.Cost > g.Units:
		return nil, false
	case a == nil:
		if a = f.open(s, hash, op.Spec, op.Key, now); a == nil {
			return nil, false
		}
	case a.owed()+op.Cost > g.Units:
		return nil, false
	}
	if a.owed() == 0 {
		s.owing++
	}
	if op.Spec.Rule.Align != bucket.AlignFirstCharge { // The window may have turned since, and the key been loosened.
		now = f.refresh(now)
	}
	// A caller read its clock before it took the lock, and a report must not be dated too early.
	if a.spec, a.lastAt = op.Spec, max(a.lastAt, now); pin {
		a.pinned += op.Cost
	} else {
		a.unsent += op.Cost
		f.enlist(s, a, 2*a.owed() > g.Units, now)
	}
	f.estimate(a, g.Capacity, now, res)
	return a, true
}

// estimate describes a local yes from what the owner last said, and what this member has admitted since.
func (f *Forwarder) estimate(a *account, capacity int64, now clock.Instant, res *buckets.Result) {
	rule, used, left := &a.spec.Rule, a.used, a.resetAt.Sub(now)
	if left <= 0 {
		used = 0
	} else if rule.Algorithm == bucket.Tokens {
		used = min(used, int64(float64(left)*float64(rule.Amount)/float64(rule.Period))+1)
	}
	if used = min(used+a.owed(), capacity); left <= 0 || rule.Algorithm != bucket.Fixed {
		left = f.Registry.EstimateReset(a.spec, used, now)
	}
	if rule.Algorithm == bucket.Fixed && a.resetAt <= now {
		a.used, a.resetAt = 0, now.Add(left)
	}
	*res = buckets.Result{Status: buckets.Granted, Estimated: true, Remaining: capacity - used, Reset: left}
}

// unpinAccount keeps or gives back the units that a group drew.
func (f *Forwarder) unpinAccount(a *account, units int64, keep bool, now clock.Instant) {
	s := f.shardOf(a.hash)
	s.mu.Lock()
	defer s.mu.Unlock()
	if a.pinned -= units; keep {
		a.unsent, a.lastAt = a.unsent+units, max(a.lastAt, now)
	}
	f.settleAccount(s, a, now)
}

// SetTerms moves the member to a roster's allowances, which may be nil. It uses
// none until AllowUntil is called.
func (f *Forwarder) SetTerms(next *allowance.Terms, now clock.Instant) {
	f.mu.Lock()
	defer f.unlock()
	all := &f.allowances
	all.until.Store(0)
	old := all.terms.Load()
	f.noteUse(old, now)
	if next == nil {
		all.terms.Store(nil)
	} else {
		if old == nil || old.Term != next.Term {
			all.serial++
		}
		t := &terms{Terms: next, off: make([]atomic.Bool, len(next.Limits)), serial: all.serial}
		for i := 0; old != nil && old.serial == t.serial && i < min(len(old.off), len(t.off)); i++ {
			t.off[i].Store(old.off[i].Load())
		}
		all.terms.Store(t)
	}
}

// AllowUntil lets the member use its allowances, if they are on, before the given instant.
func (f *Forwarder) AllowUntil(lease clock.Instant) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if t := f.allowances.terms.Load(); t == nil || t.Stage != roster.On || f.allowances.stopped {
		lease = 0
	}
	f.allowances.until.Store(int64(lease))
}

// Reported reports whether everything that the member has admitted by itself has
// been acknowledged, and it has stopped admitting more.
func (f *Forwarder) Reported() bool {
	if f.allowances.until.Load() != 0 {
		return false
	}
	for i := range f.allowances.shards {
		s := &f.allowances.shards[i]
		s.mu.Lock()
		owing := s.owing
		s.mu.Unlock()
		if owing > 0 {
			return false
		}
	}
	return true
}
