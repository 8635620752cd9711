package forward

import (
	"time"
	"unsafe"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/allowance"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
)

const (
	// A refusal on a tight key is repeated without asking for this long at most.
	// Its owner recalls it after a refund or a reset.
	rememberTightFor = 500 * time.Millisecond
	// A member asks again this long before an exhausted key is due, since the word of it took a while to come.
	exhaustedMargin = 250 * time.Millisecond
)

// tightRefusal is a no on a tight key, which a member repeats by itself.
type tightRefusal struct {
	refusal
	spec *buckets.Spec // of its grant
	// unit is the time in which a token bucket refills one, if its next units may be
	// spoken for; see speakFor. That goes no further than stale.
	unit  time.Duration
	stale clock.Instant
}

// repeat gives op the refusal r, which may be nil, and reports whether it applies.
func (r *tightRefusal) repeat(g *allowance.Grant, op *buckets.Op, now clock.Instant, res *buckets.Result) bool {
	return r != nil && r.spec == g.Spec && r.refusal.repeat(op, now, res)
}

// sendClear tells the owner of a tight key that this member has nothing to report on it.
func (f *Forwarder) sendClear(a *account) {
	t := f.allowances.terms.Load()
	if a.owesClear && a.tight(t) && f.view != nil {
		word := protocol.TightKey{
			Tightness: protocol.Tightness{Term: t.Term, Epoch: a.epoch}, Limit: uint64(t.Limit(a.spec).Index),
			Key: unsafe.String(unsafe.SliceData(a.key), len(a.key)),
		}
		f.view.peers[f.view.Chain(roster.PartitionOf(a.hash, f.view.Partitions()))[0]].SendTight(protocol.Clear, word)
	}
	a.owesClear = false
}

// ReceiveTight takes in an owner's declaration.
func (f *Forwarder) ReceiveTight(word protocol.TightKey, now clock.Instant) {
	f.mu.Lock()
	defer f.unlock()
	if t := f.allowances.terms.Load(); t != nil && t.At(word.Term, word.Limit) != nil {
		spec := t.Limits[word.Limit].Grants[0].Spec
		f.heed(roster.Hash(spec.Seed, word.Key), spec, word.Key, word.Tightness, &word.Exhausted, now)
	}
}

// heed takes in an owner's word on a key, unless it has had a later one. declared is nil
// for the word in a response. Otherwise the owner is waiting to hear that this member is clear.
func (f *Forwarder) heed(hash uint64, spec *buckets.Spec, key string, word protocol.Tightness, declared *protocol.Exhaustion, now clock.Instant) {
	t := f.allowances.terms.Load()
	if t == nil || word.Term != t.Term || t.Limit(spec) == nil {
		return
	}
	s, limit := f.shardOf(hash), t.Limit(spec)
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.find(hash, spec, key)
	switch {
	case word.Bar == protocol.NoAllowance:
		t.off[limit.Index].Store(true)
		return
	case a == nil && word.Bar == 0:
		return
	case a == nil:
		if a = f.open(s, hash, spec, key, now); a == nil {
			// A member that cannot remember a tight key must do without the whole
			// limit. With no account it owes nothing, so it is clear.
			if !t.off[limit.Index].Swap(true) {
				f.allowances.crowded = append(f.allowances.crowded, limit.ID)
			}
			f.sendClear(&account{spec: spec, key: []byte(key), hash: hash, serial: t.serial, epoch: word.Epoch, bar: word.Bar, owesClear: true})
			return
		}
	case a.serial == t.serial && (word.Epoch < a.epoch || word.Epoch == a.epoch && declared == nil):
		return
	}
	a.serial, a.epoch, a.bar, a.owesClear = t.serial, word.Epoch, word.Bar, word.Bar > 0
	if a.exhausted = nil; declared != nil && declared.Retry > 0 && declared.Grant < uint64(len(limit.Grants)) {
		a.exhausted = &tightRefusal{refusal: f.refusalFor(declared, now), spec: limit.Grants[declared.Grant].Spec}
	}
	if a.owed() == 0 {
		f.sendClear(a)
	} else if a.owesClear && a.unsent > 0 {
		f.enlist(s, a, true, now)
	}
}

// refusalFor returns the answer to a check of one unit on a key that is exhausted.
func (f *Forwarder) refusalFor(e *protocol.Exhaustion, now clock.Instant) refusal {
	r := refusal{
		cost: 1, reason: bucket.OverLimit, until: now.Add(e.Retry - exhaustedMargin - f.Links.RoundTrip()),
		retryAt: now.Add(e.Retry), resetAt: now.Add(e.Reset),
	}
	if e.Paused {
		r.reason = bucket.Paused
	}
	return r
}

// rememberTight keeps an owner's refusal of a tight key, to be repeated. A yes
// that has emptied the bucket says when the next will fit, and is as good as one.
func (f *Forwarder) rememberTight(l *Request, now clock.Instant) {
	s, g := f.shardOf(l.Hash), f.allowances.terms.Load().grant(l.Op.Spec)
	if g == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if a := s.find(l.Hash, l.Op.Spec, l.Op.Key); a != nil && l.Asked > a.forgotAt {
		if a.refusal == nil {
			a.refusal = new(tightRefusal)
		}
		*a.refusal = tightRefusal{refusal: refusalOf(l, rememberTightFor, now), spec: g.Spec, stale: l.Asked.Add(rememberTightFor)}
		if rule := &g.Spec.Rule; rule.Algorithm == bucket.Tokens && a.refusal.reason == bucket.OverLimit && l.Op.Cost == 1 {
			a.refusal.unit = rule.Period / time.Duration(rule.Amount)
		}
	}
}

// speakFor notes that l is on its way to take the next unit of a token bucket that was empty,
// and reports whether that is so. The remembered refusal then holds until the unit after that is due.
// Otherwise every caller of the next round trip would ask for the one unit.
func (f *Forwarder) speakFor(l *Request) bool {
	g := f.allowances.terms.Load().grant(l.Op.Spec)
	if t := l.txn; g == nil || len(t.Requests) > 1 || t.Wait || l.Op.Cost != 1 || l.Op.Personal() {
		return false
	}
	s := f.shardOf(l.Hash)
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.find(l.Hash, l.Op.Spec, l.Op.Key)
	if a == nil || a.refusal == nil || a.refusal.unit == 0 || a.refusal.spec != g.Spec {
		return false
	}
	r := a.refusal
	r.until, r.retryAt, r.resetAt = min(r.until.Add(r.unit), r.stale), r.retryAt.Add(r.unit), r.resetAt.Add(r.unit)
	return true
}

// forgetTight drops the refusals that are remembered for a key's hash.
func (f *Forwarder) forgetTight(hash uint64, now clock.Instant) {
	if f.allowances.terms.Load() == nil {
		return
	}
	s := f.shardOf(hash)
	s.mu.Lock()
	defer s.mu.Unlock()
	for a := s.byHash[hash]; a != nil; a = a.next {
		a.refusal, a.forgotAt = nil, now
	}
}
