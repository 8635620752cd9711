package middleware

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math"
	"sync"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/ops"
)

// Health configures an [Adaptive]. It needs Name, and Latency or ErrorRate.
type Health struct {
	// Name is the limit that tightens. Give it to one Adaptive in a process,
	// and not to a [Transport] as well: they would replace each other's throttle.
	Name string
	// Rule is for a limit that the file does not define.
	Rule bucket.Rule
	// Key is the bucket that tightens; empty for all of the limit's.
	Key string

	// Latency is what nine calls in ten stay within while all is well. Zero ignores latency.
	Latency time.Duration
	// ErrorRate is the share of calls, below 1, that may fail while all is well. Zero ignores errors.
	ErrorRate float64
	// Floor is the share of the rule that always remains. The default is 0.1.
	Floor float64
	// Interval is the time between adjustments. The default is 1s, and the range 10ms to 10m.
	Interval time.Duration
	// Logger hears when tightening starts, ends or fails. The default is [slog.Default].
	Logger *slog.Logger
}

const (
	tightenBy  = 0.7  // A bad interval multiplies the budget by this.
	recoverBy  = 0.05 // A good interval gives back this share of the rule. Small steps overshoot less.
	minReports = 10   // With fewer reports, judgement waits for up to this many intervals.
	// A throttle lasts for throttleLife intervals, and is sent again after
	// reassertAfter, so that it ends soon after a process that dies.
	throttleLife, reassertAfter = 5, 2
)

// Adaptive tightens a limit, fleet-wide, while the work that it protects is
// unhealthy. Each bad interval takes 30% off the budget, down to the floor,
// and each good one gives 5% of the rule back, as does a silence of over ten.
// Where several processes adapt one limit, the lowest budget applies. It is
// safe for concurrent use.
type Adaptive struct {
	limiter bucket.Limiter
	cfg     Health

	mu                  sync.Mutex
	calls, slow, failed int
	intervals           int // The counts above cover this many intervals.
	silent              int // This many intervals have passed since the last report.
	factor              float64
}

// NewAdaptive returns an Adaptive, or an error that names what is wrong with
// cfg. Nothing changes until [Adaptive.Run] is called.
func NewAdaptive(l bucket.Limiter, cfg Health) (*Adaptive, error) {
	cfg.Floor = cmp.Or(cfg.Floor, 0.1)
	cfg.Interval = cmp.Or(cfg.Interval, time.Second)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	switch err := validateLimit(cfg.Name, cfg.Rule); {
	case err != nil:
		return nil, err
	case cfg.Latency < 0 || (cfg.Latency == 0 && cfg.ErrorRate == 0):
		return nil, bucket.Invalid("Latency", "must be above zero, or zero with an ErrorRate")
	case math.IsNaN(cfg.ErrorRate) || cfg.ErrorRate < 0 || cfg.ErrorRate >= 1:
		return nil, bucket.Invalid("ErrorRate", "must be a share from 0 to below 1, not %v", cfg.ErrorRate)
	case math.IsNaN(cfg.Floor) || cfg.Floor < 0 || cfg.Floor > 1:
		return nil, bucket.Invalid("Floor", "must be a share above 0 and at most 1, not %v", cfg.Floor)
	case cfg.Interval < 10*time.Millisecond || cfg.Interval > 10*time.Minute:
		return nil, bucket.Invalid("Interval", "must be from 10ms to 10m, not %v", cfg.Interval)
	}
	return &Adaptive{limiter: l, cfg: cfg, factor: 1}, nil
}

// Report records how one piece of the protected work went. Report time-outs
// too: a long silence reads as health. [context.Canceled] is no failure, since it is
// the caller who gave up.
func (a *Adaptive) Report(latency time.Duration, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.calls++
	a.silent = 0
	if a.cfg.Latency > 0 && latency > a.cfg.Latency {
		a.slow++
	}
	if a.cfg.ErrorRate > 0 && err != nil && !errors.Is(err, context.Canceled) {
		a.failed++
	}
}

// Factor is the share of the rule that this Adaptive allows now.
func (a *Adaptive) Factor() float64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.factor
}

// Run adjusts the limit until ctx ends, and then returns nil; the limit is
// back at its rule within five intervals. It returns an error at once if the
// limiter rejects the limit. Later failures it logs and rides out.
func (a *Adaptive) Run(ctx context.Context) error {
	req := bucket.Request{Limit: a.cfg.Name, Key: a.cfg.Key, Rule: a.cfg.Rule}
	if _, err := a.limiter.Peek(ctx, req); misconfigured(err) || errors.As(err, new(*bucket.FieldError)) {
		return err
	}
	tick := time.NewTicker(a.cfg.Interval)
	defer tick.Stop()
	for sent, age, failing := 1.0, 0, false; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-tick.C:
		}
		factor := a.adjust()
		if age++; factor == sent && (factor == 1 || age < reassertAfter) {
			continue
		}
		attempt, cancel := context.WithTimeout(ctx, feedbackTimeout)
		err := a.limiter.Throttle(ops.WithSetter(attempt, ops.Setter{Part: ops.Adaptive}), req, factor, throttleLife*a.cfg.Interval)
		cancel()
		if err != nil && !failing && ctx.Err() == nil {
			a.cfg.Logger.Warn("could not adapt a limit; trying again each interval", "limit", a.cfg.Name, "error", err)
		}
		switch failing = err != nil; {
		case failing:
			continue
		case sent == 1:
			a.cfg.Logger.Warn("tightening a limit because its work is unhealthy", "limit", a.cfg.Name)
		case factor == 1:
			a.cfg.Logger.Info("a tightened limit is back at its rule", "limit", a.cfg.Name)
		}
		sent, age = factor, 0
	}
}

// adjust ends an interval and returns the new factor.
func (a *Adaptive) adjust() float64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.silent++
	if a.calls > 0 {
		a.intervals++
	}
	unhealthy := a.slow*10 > a.calls || float64(a.failed) > a.cfg.ErrorRate*float64(a.calls)
	// A short silence is no sign of health: the tightening itself may cause it.
	if (a.calls == 0 && a.silent <= minReports) || (unhealthy && a.calls < minReports && a.intervals < minReports) {
		return a.factor
	}
	if unhealthy {
		a.factor = max(a.factor*tightenBy, a.cfg.Floor)
	} else {
		a.factor = min(a.factor+recoverBy, 1)
	}
	a.calls, a.slow, a.failed, a.intervals = 0, 0, 0, 0
	return a.factor
}
