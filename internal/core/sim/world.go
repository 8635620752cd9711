// Package sim runs whole clusters of the real core.Machine, and clients of the
// real router.Router, in one goroutine. Time, streams, gossip, DNS and disks are
// simulated, and what the callers are told is checked against docs/guarantees.md.
// A seed decides everything, so a failure replays exactly:
//
//	go test ./internal/core/sim -run Seeds -seed 42
//
// Only its own tests use it.
package sim

import (
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
)

const (
	ms  = time.Millisecond
	sec = time.Second
	// forever is later than the end of any run.
	forever = 1000 * time.Hour
	// maxSkew bounds how far a host's wall clock is from the truth.
	maxSkew = 40 * ms
	// epoch is the true wall time at which every world starts, in Unix seconds.
	epoch = 1_800_000_000
	// A process that ticks this often within a millisecond is spinning.
	maxTicksPerMilli = 200
)

// setting is what stays the same throughout a run.
type setting struct {
	partitions int
	replicas   int
	zones      int // 0: none
	disks      bool
	ports      deadPort
	join       joinMode
	latency    time.Duration
	roundTrip  time.Duration // between zones, on top of latency
	timerSlack time.Duration // how much later than usual timers may run
	place      roster.Place
	trace      io.Writer // nil: none
}

// world is one run.
type world struct {
	setting
	rand   *rand.Rand
	now    time.Duration
	events []event // a heap
	count  uint64  // of events ever queued

	hosts       []*host // of nodes
	clientHosts []*host
	byAddr      map[string]*host
	names       int        // that have been given out
	processes   []*process // every one ever started
	cuts        []*cut
	dns         dns

	faults     int             // in force
	shocks     []time.Duration // when a fault began or ended
	troubledAt time.Duration   // when there last was a fault, or the cluster was not whole
	calms      []time.Duration // see watchCalm
	stranded   map[int]bool    // the partitions whose every holder a split has cut off from the quorum
	// brittle says that some disks keep failing, and that none is destroyed, so that no durable yes is excused.
	brittle bool

	lineage
	excuses
	allowances
	history
	// overhear, if set, is shown every frame that arrives.
	overhear func(to *end, frame []byte)

	digest   *xxhash.Digest // of every frame and answer
	failures []string
}

type event struct {
	at    time.Duration
	order uint64
	on    *process // nil: the world's own
	run   func()
}

func (e *event) before(o *event) bool { return e.at < o.at || e.at == o.at && e.order < o.order }

func newWorld(random *rand.Rand, s setting) *world {
	w := &world{setting: s, rand: random, byAddr: map[string]*host{}, digest: xxhash.New()}
	w.rosters, w.drainedFrom = map[protocol.Stamp][]byte{}, forever
	w.after(0, w.watchCalm)
	return w
}

// after runs f once d has passed.
func (w *world) after(d time.Duration, f func()) { w.push(w.now+d, nil, f) }

func (w *world) push(at time.Duration, on *process, f func()) {
	w.count++
	h := append(w.events, event{at: max(at, w.now), order: w.count, on: on, run: f})
	for i := len(h) - 1; i > 0 && h[i].before(&h[(i-1)/2]); i = (i - 1) / 2 {
		h[i], h[(i-1)/2] = h[(i-1)/2], h[i]
	}
	w.events = h
}

// pop is written out because container/heap would allocate for every event.
func (w *world) pop() event {
	h, n := w.events, len(w.events)-1
	first := h[0]
	h[0], h[n] = h[n], event{}
	for i, child := 0, 1; child < n; i, child = child, 2*child+1 {
		if child+1 < n && h[child+1].before(&h[child]) {
			child++
		}
		if !h[child].before(&h[i]) {
			break
		}
		h[i], h[child] = h[child], h[i]
	}
	w.events = h[:n]
	return first
}

// run lets d pass. Once a check has failed, nothing more happens in that time.
func (w *world) run(d time.Duration) {
	end := w.now + d
	for len(w.events) > 0 && w.events[0].at <= end && !w.failed() {
		e := w.pop()
		w.now = e.at
		if e.on == nil {
			e.run()
		} else {
			e.on.do(e.run)
		}
	}
	w.now = end
}

// within runs until done reports true, and reports false if limit passes first.
func (w *world) within(limit time.Duration, done func() bool) bool {
	for deadline := w.now + limit; !done(); w.run(10 * ms) {
		if w.now >= deadline || w.failed() {
			return false
		}
	}
	return true
}

// await runs until done reports true, and fails if that takes longer than limit.
func (w *world) await(what string, limit time.Duration, done func() bool) {
	if !w.failed() && !w.within(limit, done) && !w.failed() {
		w.fail("%s took over %v:%s", what, limit, w.describe())
	}
}

func (w *world) fail(format string, args ...any) {
	w.log("FAILED: "+format, args...)
	w.failures = append(w.failures, fmt.Sprintf("at %v: ", w.now)+fmt.Sprintf(format, args...))
}

func (w *world) failed() bool { return len(w.failures) > 0 }

func (w *world) log(format string, args ...any) {
	if w.trace != nil {
		fmt.Fprintf(w.trace, "%10.6f %s\n", w.now.Seconds(), fmt.Sprintf(format, args...))
	}
}

// shock notes a fault, or its end.
func (w *world) shock(format string, args ...any) {
	w.log("** "+format, args...)
	w.shocks, w.troubledAt = append(w.shocks, w.now), w.now
}

func (w *world) between(least, most time.Duration) time.Duration {
	return least + time.Duration(w.rand.Int64N(int64(most-least)+1))
}

func (w *world) oneIn(n int) bool { return w.rand.IntN(n) == 0 }

func pick[T any](w *world, from []T) T { return from[w.rand.IntN(len(from))] }

func shuffled[T any](w *world, from []T) []T {
	out := make([]T, len(from))
	for i, j := range w.rand.Perm(len(from)) {
		out[i] = from[j]
	}
	return out
}
