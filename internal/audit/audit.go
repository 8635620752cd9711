// Package audit logs and counts what callers outside the cluster change, and
// the calls that their credential does not allow. A line names the caller, and
// never holds a credential or a key.
package audit

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/core/policy"
)

const (
	// Each Kind may log a burst of lines at once, and then one every lineEvery. A program may
	// refund with every request, and anybody who reaches a port can be turned away at any rate.
	burst     = 1000
	lineEvery = 100 * time.Millisecond

	// maxKinds bounds the names that are told apart. Those after it count as otherCallers.
	maxKinds     = 4096
	otherCallers = "(other)"
)

// The errors that turn a call away, beside [bucket.ErrForbidden].
var (
	ErrUnauthenticated = errors.New("needs a credential")
	ErrOff             = errors.New("the protocol is off")
)

// Result is how a call ended.
type Result string

// The results. The last three are of calls that were turned away.
const (
	Done            Result = "ok"
	Failed          Result = "failed"
	Unauthenticated Result = "unauthenticated"
	Forbidden       Result = "forbidden"
	Off             Result = "off"
)

// Denied reports whether the call was turned away.
func (r Result) Denied() bool { return r != Done && r != Failed }

// ResultOf returns the result of a call that ended with err.
func ResultOf(err error) Result {
	switch {
	case err == nil:
		return Done
	case errors.Is(err, ErrUnauthenticated):
		return Unauthenticated
	case errors.Is(err, bucket.ErrForbidden):
		return Forbidden
	case errors.Is(err, ErrOff):
		return Off
	}
	return Failed
}

// Kind is what is counted together.
type Kind struct {
	Caller string
	Op     ops.Op
	Result Result
}

// Tally counts the events of one Kind.
type Tally struct {
	Events  uint64
	Skipped uint64 // These had no line of their own.

	untold uint64    // skipped since the last line
	paid   time.Time // when the lines so far would have been due, at one every lineEvery
}

// Log is safe for concurrent use.
type Log struct {
	log    *slog.Logger
	ruleOf func(limit string) bucket.Rule

	mu      sync.Mutex
	tallies map[Kind]Tally
}

// New returns a Log that writes to log. ruleOf returns a limit's rule in the limits file, or the zero Rule.
func New(log *slog.Logger, ruleOf func(limit string) bucket.Rule) *Log {
	return &Log{log: log, ruleOf: ruleOf, tallies: map[Kind]Tally{}}
}

// Record logs e if the table of operations calls it a change, or if it was turned away.
// It does not keep e's strings.
func (l *Log) Record(e ops.Event) {
	result := ResultOf(e.Err)
	if !result.Denied() && !e.Op.Changes() {
		return
	}
	kind := Kind{Caller: cmp.Or(e.Caller.Name, "-"), Op: e.Op, Result: result}
	skipped, due := l.count(kind)
	if !due {
		return
	}
	if !e.Rule.IsZero() { // An override alone would name UTC where it follows its limit's time zone.
		if limit := l.ruleOf(e.Limit); !limit.IsZero() {
			e.Rule = policy.InheritOverride(e.Rule, &limit)
		}
	}
	level := slog.LevelInfo
	if result.Denied() {
		level = slog.LevelWarn
	}
	l.log.LogAttrs(context.Background(), level, "audit", attrs(kind, &e, skipped)...)
}

// count reports whether an event gets a line, and how many before it got none.
func (l *Log) count(kind Kind) (skipped uint64, due bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, known := l.tallies[kind]; !known && len(l.tallies) >= maxKinds {
		kind.Caller = otherCallers
	}
	t, now := l.tallies[kind], time.Now()
	if t.Events++; t.paid.Before(now) {
		t.paid = now
	}
	// What an admin has done is never left out.
	if due = t.paid.Sub(now) < burst*lineEvery || kind.Result == Done && kind.Op.Needs().Include(ops.CanAdminister); due {
		t.paid, skipped, t.untold = t.paid.Add(lineEvery), t.untold, 0
	} else {
		t.Skipped++
		t.untold++
	}
	l.tallies[kind] = t
	return skipped, due
}

// attrs copies the strings that may be a frame's, since a handler may keep them.
func attrs(kind Kind, e *ops.Event, skipped uint64) []slog.Attr {
	list := []slog.Attr{
		slog.String("caller", kind.Caller), slog.String("operation", e.Op.String()),
		slog.String("from", e.Caller.Addr), slog.String("result", string(kind.Result)),
	}
	add := func(set bool, a slog.Attr) {
		if set {
			list = append(list, a)
		}
	}
	limit := strings.Clone(e.Limit[:min(len(e.Limit), bucket.MaxNameBytes)])
	add(limit != "", slog.String("limit", limit))
	add(e.Key != "", slog.String("key_hash", strings.Clone(policy.Conceal(limit, e.Key))))
	add(e.Cost != 0, slog.Int64("cost", e.Cost))
	add(!e.Rule.IsZero(), slog.String("rule", e.Rule.String()))
	add(e.Factor != 0, slog.Float64("factor", e.Factor))
	add(e.For != 0, slog.String("for", e.For.String()))
	add(e.Member != "", slog.String("member", e.Member[:min(len(e.Member), bucket.MaxNameBytes)]))
	if e.Err != nil {
		list = append(list, slog.String("error", e.Err.Error()))
	}
	add(skipped > 0, slog.Uint64("skipped", skipped))
	return list
}

// Tallies returns the counts so far.
func (l *Log) Tallies() map[Kind]Tally {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.tallies)
}
