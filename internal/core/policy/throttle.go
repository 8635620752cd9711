package policy

import (
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/core/ops"
)

const (
	maxThrottles = 10_000
	// wholeLimitRoom is extra room for throttles of whole limits, so that
	// throttles of single keys, which traffic can multiply, do not crowd them out.
	wholeLimitRoom = 1000

	maxThrottle = time.Hour
	// linger is how long a throttle is remembered after it and those that it
	// replaced have ended, so that a late copy of one cannot bring it back.
	linger = time.Minute
)

// target is what a throttle lowers. The key is as resolved; empty for every key.
type target struct{ limit, key string }

// throttle is one [ops.Setter]'s lowering of one target. A higher serial replaces it.
type throttle struct {
	target
	setter, serial uint64
	factor         float64
	until, forget  clock.Instant
}

type throttles struct {
	byTarget map[target][]throttle
	count    int
	serial   uint64        // This numbers the last throttle that this process set.
	digest   atomic.Uint64 // the XOR of each throttle's hash
	byLimit  limitDigests
	due      atomic.Int64 // no throttle ends or is forgotten before this instant
}

// toggle adds t to the digest, or takes it out again.
func (ts *throttles) toggle(t *throttle) {
	id := codec.Uint(codec.Fixed(codec.Bytes(codec.Bytes(make([]byte, 0, 128), t.limit), t.key), t.setter), t.serial)
	hash := xxhash.Sum64(id)
	ts.digest.Store(ts.digest.Load() ^ hash)
	ts.byLimit.toggle(t.limit, hash)
}

func (ts *throttles) find(at target, setter uint64) *throttle {
	list := ts.byTarget[at]
	if i := slices.IndexFunc(list, func(t throttle) bool { return t.setter == setter }); i >= 0 {
		return &list[i]
	}
	return nil
}

// Throttle does the work of bucket.Limiter.Throttle in this process, and
// returns the change for [Policy.Merge]. A factor of 1 lifts the earlier throttle.
func (p *Policy) Throttle(req *bucket.Request, by ops.Setter, factor float64, d time.Duration, now clock.Instant) (delta []byte, err error) {
	spec, key, err := p.Resolve(req)
	switch {
	case err != nil:
		return nil, err
	case !validThrottle(factor):
		return nil, bucket.Invalid("factor", "must be above 0 and at most 1, not %v", factor)
	case d <= 0 || d > maxThrottle:
		return nil, bucket.Invalid("for", "must be above zero and at most an hour, not %v", d)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	t := throttle{
		target: target{spec.Name, strings.Clone(key)}, setter: nameOfSetter(by, p.self),
		factor: factor, until: now.Add(d), forget: now.Add(d + linger),
	}
	last := p.throttles.serial
	if old := p.throttles.find(t.target, t.setter); old != nil {
		t.forget, last = max(t.forget, old.forget), max(last, old.serial)
	}
	t.serial = serialAfter(last, by.Wall, p.self)
	if _, err := p.applyThrottle(t, now); err != nil {
		return nil, err
	}
	p.throttles.serial = t.serial
	return t.append(nil, now), nil
}

func validThrottle(factor float64) bool { return factor > 0 && factor <= 1 }

func (p *Policy) applyThrottle(t throttle, now clock.Instant) (changed bool, err error) {
	ts := &p.throttles
	switch old := ts.find(t.target, t.setter); {
	case old != nil && old.serial >= t.serial:
		return false, nil
	case old != nil:
		ts.toggle(old)
		*old = t
	case ts.count >= maxThrottles+wholeLimitRoom:
		return false, bucket.Invalid("throttle", "there are already %d throttles", ts.count)
	case ts.count >= maxThrottles && t.key != "":
		return false, bucket.Invalid("throttle", "there are already %d throttles; throttle the whole limit instead of each key", maxThrottles)
	default:
		ts.byTarget[t.target] = append(ts.byTarget[t.target], t)
		ts.count++
	}
	ts.toggle(&t)
	_, due := p.refresh(t.target, now)
	ts.due.Store(min(ts.due.Load(), int64(due)))
	return true, nil
}

// refresh publishes the lowest factor in force for a target. It reports whether
// that changed, and when the target next needs attention.
func (p *Policy) refresh(at target, now clock.Instant) (changed bool, due clock.Instant) {
	lowest, due := 1.0, clock.Instant(math.MaxInt64)
	for _, t := range p.throttles.byTarget[at] {
		if due = min(due, t.forget); t.until > now {
			lowest, due = min(lowest, t.factor), min(due, t.until)
		}
	}
	if lowest == p.published(at) {
		return false, due
	}
	p.tune(at.limit, func(t *tuning) {
		switch {
		case at.key == "":
			t.throttle.store(lowest)
		case lowest == 1:
			t.keyThrottles.remove(at.key)
		default:
			t.keyThrottles.put(at.key, lowest)
		}
	})
	return true, due
}

func (p *Policy) published(at target) float64 {
	t := p.tunings.get(at.limit)
	if t == nil {
		return 1
	}
	if at.key == "" {
		return t.throttle.load()
	}
	if f := t.keyThrottles.get(at.key); f != 0 {
		return f
	}
	return 1
}

// Expire ends the throttles whose time is up, and reports whether any rule changed.
func (p *Policy) Expire(now clock.Instant) (changed bool) {
	ts := &p.throttles
	if int64(now) < ts.due.Load() {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	next := clock.Instant(math.MaxInt64)
	for at, list := range ts.byTarget {
		kept := slices.DeleteFunc(list, func(t throttle) bool {
			if t.forget <= now {
				ts.toggle(&t)
			}
			return t.forget <= now
		})
		ts.count -= len(list) - len(kept)
		if len(kept) == 0 {
			delete(ts.byTarget, at)
		} else if len(kept) < len(list) {
			ts.byTarget[at] = kept
		}
		differs, due := p.refresh(at, now)
		changed, next = changed || differs, min(next, due)
	}
	ts.due.Store(int64(next))
	return changed
}
