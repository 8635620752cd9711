package middleware

import (
	"context"
	"log/slog"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/middleware/internal/provider"
)

const (
	// tolerance is how far two rates may differ and count as the same.
	tolerance = 0.02
	// reviewEvery spaces the reviews of one key, and reviewUrgent those that a
	// fall in the provider's limit brings forward.
	reviewEvery, reviewUrgent = time.Second, 100 * time.Millisecond
	// spreadTime is how long a throttle may take to show in decisions.
	spreadTime = 2 * time.Second
	// resetSlack is how far rounding and clocks may stretch a reset time.
	resetSlack = 2 * time.Second
)

// learner keeps buckets within the quotas that a provider's headers show. It
// lowers their rates here, and follows what remains in follow.go.
type learner struct {
	limiter bucket.Limiter
	memory  time.Duration
	log     *slog.Logger

	observations recent[bucketID, observation] // A key that finds no room is only paused.
	shadows      recent[bucketID, atomic.Pointer[shadowCheck]]
}

type bucketID struct{ limit, key string }

// observation is what is known of the provider's limit on one key.
type observation struct {
	mu        sync.Mutex
	reviewing bool // A review is waiting for the cluster, with mu unlocked.

	window      windowGuess
	inForce     bucket.Decision // This is the bucket as the last review saw it.
	sharedUntil time.Time       // Until then, another program is taken to spend from the quota.

	windowEnd, windowEndSeen time.Time // Every reset since windowEndSeen has pointed to about windowEnd.

	configured bucket.Rule   // This is the rule before any throttle, as far as can be told.
	period     time.Duration // This is the configured period, which scaling may stretch.
	factor     float64       // This is the factor of this process's throttle.
	changed    time.Time     // This is when the factor last changed.
	until      time.Time     // This is when the throttle ends.
	reviewed   time.Time
	shown      float64 // the provider's rate at the last review
}

type shadowCheck struct {
	shadow bool
	at     time.Time
}

// isShadow reports whether req's rule was a shadow one, when last looked at.
func (l *learner) isShadow(ctx context.Context, req bucket.Request) bool {
	last := l.shadows.obtain(bucketID{req.Limit, req.Key})
	if last == nil {
		return false
	}
	if check := last.Load(); check != nil && time.Since(check.at) < l.memory {
		return check.shadow
	}
	d, _ := l.limiter.Peek(ctx, req) // With an error, the rule counts as one that refuses.
	last.Store(&shadowCheck{d.Shadow, time.Now()})
	return d.Shadow
}

// observe reviews req's bucket against the quotas that it stands for, if that is
// due, and returns how long it should pause. throttle is false for a bucket
// whose rule is the provider's already.
func (l *learner) observe(ctx context.Context, x *exchange, req bucket.Request, quotas []provider.Quota, throttle bool) (pause time.Duration) {
	if len(quotas) == 0 {
		return 0
	}
	s := l.observations.obtain(bucketID{req.Limit, req.Key})
	if s == nil {
		return 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for _, q := range quotas {
		if q.Window = s.window.of(q, s.period); q.Window > 0 && q.Remaining != provider.Unknown {
			s.noteSharing(x, &q, now)
		}
	}
	rate, ceiling, pause := s.weigh(x, quotas, now)
	urgent := rate < s.shown*(1-tolerance) || ceiling < float64(s.inForce.Capacity)
	if since := now.Sub(s.reviewed); s.reviewing || since < reviewUrgent || (since < reviewEvery && !urgent) {
		return pause
	}
	s.reviewed, s.reviewing = now, true
	if err := l.review(ctx, s, x, req, quotas, throttle); err != nil {
		l.log.Warn("could not lower a limit to its provider's", "limit", req.Limit, "error", err)
	}
	s.reviewing = false
	return pause
}

// unlocked runs a call to the cluster, during which other responses may be weighed.
func (s *observation) unlocked(call func()) {
	s.mu.Unlock()
	defer s.mu.Lock()
	call()
}

// weigh returns the lowest rate a second that the quotas show, the most that the
// bucket should hold, and how long it should pause.
func (s *observation) weigh(x *exchange, quotas []provider.Quota, now time.Time) (rate, ceiling float64, pause time.Duration) {
	rate, ceiling = math.Inf(1), math.Inf(1)
	for _, q := range quotas {
		if q.Window = s.window.of(q, s.period); q.Window <= 0 {
			continue
		}
		if rate = min(rate, perSecond(q.Limit, q.Window)); q.Remaining != provider.Unknown {
			ceiling, pause = min(ceiling, s.ceiling(x, &q, now)), max(pause, s.marginPause(&q, now))
		}
	}
	return rate, ceiling, pause
}

func (l *learner) review(ctx context.Context, s *observation, x *exchange, req bucket.Request, quotas []provider.Quota, throttle bool) (err error) {
	var d bucket.Decision
	req.Cost = 1
	s.unlocked(func() { d, err = l.limiter.Peek(ctx, req) })
	if err != nil || d.Amount <= 0 || d.Algorithm == bucket.Permits || d.Algorithm == bucket.Unlimited {
		return err
	}
	now := s.reviewed
	if s.inForce = d; !now.Before(s.until) && s.factor != 1 {
		s.factor, s.changed = 1, s.until
	}
	if now.Sub(s.changed) >= spreadTime {
		s.inferConfigured(bucket.Rule{Algorithm: d.Algorithm, Amount: d.Amount, Period: d.Period})
	}
	var ceiling float64
	if s.shown, ceiling, _ = s.weigh(x, quotas, now); throttle {
		// A new throttle scales what the bucket holds, so the next review drains it.
		if err := l.throttle(ctx, s, req, now); err != nil || s.changed.Equal(now) {
			return err
		}
	}
	if req.Cost = s.excess(ceiling); req.Cost == 0 {
		return nil
	}
	if slices.ContainsFunc(quotas, func(q provider.Quota) bool { return q.Refills }) {
		s.sharedUntil = now.Add(sharedFor) // Two buckets that refill alike part only if someone else spends.
	}
	s.unlocked(func() { _, err = l.limiter.Charge(ctx, req) })
	return err
}

// throttle acts at once when the provider's rate has fallen. Otherwise it waits
// for half of the last throttle's life, since each is sent to every member.
func (l *learner) throttle(ctx context.Context, s *observation, req bucket.Request, now time.Time) (err error) {
	factor := s.shown / rateOf(s.configured)
	lower := factor < s.factor*(1-tolerance)
	if !lower && (factor >= 1-tolerance || s.until.Sub(now) > l.memory/2) {
		return nil
	}
	ctx = ops.WithSetter(ctx, ops.Setter{Part: ops.Transport})
	if s.unlocked(func() { err = l.limiter.Throttle(ctx, req, factor, l.memory) }); err != nil {
		return err
	}
	if lower {
		l.log.Info("lowered a limit to its provider's", "limit", req.Limit, "per_second", s.shown)
	}
	if factor != s.factor {
		s.changed = now
	}
	s.factor, s.until = factor, now.Add(l.memory)
	return nil
}

// inferConfigured takes this process's throttle back out of the rule in force.
// If another process's throttle is lower, the result is too low, and so is
// never a reason to throttle further: processes cannot drive each other down.
func (s *observation) inferConfigured(inForce bucket.Rule) {
	// Scaling rounds, so a rule that explains what is in force is left alone.
	if s.configured.IsZero() || math.Abs(rateOf(s.configured.Scaled(s.factor))/rateOf(inForce)-1) > tolerance {
		s.configured = inForce.Scaled(1 / s.factor)
	}
	if s.factor == 1 || inForce.Period < s.period {
		s.period = inForce.Period
	}
}

// windowGuess is the longest reset seen with one limit. Its window is about that long or longer.
type windowGuess struct {
	limit   int64
	longest time.Duration
}

// of returns q's window, or a guess if it comes with none. Where the resets do
// not bear out the configured period, it errs short, which lowers the budget
// too little rather than too much.
func (g *windowGuess) of(q provider.Quota, period time.Duration) time.Duration {
	switch {
	case q.Window > 0:
		return q.Window
	case q.Reset != provider.Unknown:
	case slices.Contains([]time.Duration{time.Second, time.Minute, time.Hour, 24 * time.Hour}, period):
		return period
	default: // A period that scaling has stretched says nothing about the provider's.
		return provider.Unknown
	}
	if q.Limit != g.limit {
		g.limit, g.longest = q.Limit, 0
	}
	g.longest = max(g.longest, q.Reset)
	if period > 0 && period-time.Second < g.longest && g.longest <= period+resetSlack {
		return period
	}
	return max(g.longest-resetSlack, time.Second)
}

func rateOf(r bucket.Rule) float64 { return perSecond(r.Amount, r.Period) }
