package sim

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/rlnode/rlnode/bucket"
)

// checkAdmissions fails if any key admitted more than its rule allows in any interval.
//
// A decision is made at some moment between a call's start and its answer, so
// an interval is charged with the calls that lie wholly inside it. Up to each
// lapse a key is held to its rule, leaving out only what the earlier lapses
// cover. With n lapses it is held to n+1 times its rule overall.
func (w *world) checkAdmissions() {
	for _, k := range w.keys {
		if k.binding != nil {
			w.checkBinding(k)
			continue
		}
		w.checkRetries(k)
		if k.adjusted {
			w.checkAdjusted(k)
			continue
		}
		lapses := w.losses(k, w.lapsesOf(k))
		for i, l := range lapses {
			w.checkStretch(k, lapses[:i], l.at, 1)
		}
		w.checkStretch(k, lapses, forever, 1)
		if len(lapses) > 0 {
			w.checkStretch(k, nil, forever, int64(len(lapses))+1)
		}
		if k.lifelong() {
			w.checkLossCounted(k)
		}
	}
}

// checkRetries fails if a window tells a caller to wait beyond its end, as one that
// was dated by a wrong clock would. Doubt may add a little.
func (w *world) checkRetries(k *key) {
	if r := &k.spec.Rule; r.Align == bucket.AlignEpoch && !k.adjusted {
		if i := slices.IndexFunc(k.calls, func(c *call) bool {
			return c.verdict == refused && c.result.Retry > r.Period+time.Minute && c.keys[0] == k
		}); i >= 0 {
			w.fail("told to wait %v: %v", k.calls[i].result.Retry, k.calls[i])
		}
	}
}

// checkStretch holds what k admitted before a time, and the lapses do not cover, to that many buckets of its rule.
func (w *world) checkStretch(k *key, lapses []*lapse, before time.Duration, buckets int64) {
	var all, tighter []*call
	for _, c := range k.calls {
		if c.verdict == admitted && c.end < before && !lapsed(lapses, k, c.start, c.end) {
			c = w.warped(c, k)
			if all = append(all, c); c.tighter {
				tighter = append(tighter, c)
			}
		}
	}
	var excess string
	if k.spec.Rule.Algorithm == bucket.Permits {
		permits := slices.DeleteFunc(slices.Clone(k.permits), func(p *permit) bool { return p.from >= before || lapsed(lapses, k, p.asked, p.until) })
		for i, p := range permits { // Its end was set when it was last renewed, a period before.
			permits[i] = &permit{from: p.from + w.gained(k, p.from), until: p.until + w.gained(k, max(p.from, p.until-k.spec.Rule.Period))}
		}
		excess = tooManyPermits(permits, buckets*k.spec.Rule.Amount)
	} else {
		excess = overAdmission(all, w.asDated(k.spec.Rule), buckets)
	}
	if excess == "" && k.tighter != nil {
		excess = overAdmission(tighter, w.asDated(k.tighterRule(all)), buckets)
	}
	if excess == "" && k.tighter != nil && k.lifelong() {
		excess = forgotSpending(all, (buckets-1)*k.spec.Rule.Amount+k.tighter.Rule.Amount+k.unreported())
	}
	if excess != "" {
		w.fail("over-admission on %v (partition %d): %s", k, k.partition, excess)
	}
}

// asDated returns r as the judge can check it. In a cluster that is misdated,
// nobody knows where the edges of a short window lie, only that a period meets two.
func (w *world) asDated(r bucket.Rule) bucket.Rule {
	if w.misdated && r.Align == bucket.AlignEpoch && r.Period < time.Minute {
		return bucket.SlidingWindow(2*r.Amount, r.Period)
	}
	return r
}

// tighterRule returns the rule that k's callers have changed to. Until the last of
// them has, a token bucket refills at the rate of whichever rule it saw last, and
// the burst has room for that.
func (k *key) tighterRule(calls []*call) bucket.Rule {
	rule, first := k.tighter.Rule, slices.IndexFunc(calls, func(c *call) bool { return c.tighter })
	if rule.Algorithm != bucket.Tokens || first < 0 {
		return rule
	}
	var mixed time.Duration
	for _, c := range calls {
		if !c.tighter {
			mixed = max(mixed, c.end-calls[first].start)
		}
	}
	rule.Burst += (k.spec.Rule.Amount - rule.Amount) * int64(mixed) / int64(rule.Period)
	return rule
}

// warped returns c on the clock of its key. State on disk ages by the wall
// clock, so a disk that moves to another host may gain the skew between the two.
func (w *world) warped(c *call, k *key) *call {
	if len(w.moves[k.partition]) == 0 || k.lifelong() || k.spec.Rule.Align == bucket.AlignEpoch {
		return c
	}
	later := *c
	later.start, later.end = c.start+w.gained(k, c.start), c.end+w.gained(k, c.end)
	return &later
}

// gained returns how far the clock of k may be ahead at a time.
func (w *world) gained(k *key, at time.Duration) time.Duration {
	moves, _ := slices.BinarySearch(w.moves[k.partition], at)
	return time.Duration(moves) * 2 * maxSkew
}

// overAdmission describes an interval in which calls, sorted by start, exceed
// what that many buckets of the rule allow. It returns "" if there is none.
func overAdmission(calls []*call, r bucket.Rule, buckets int64) string {
	amount := buckets * r.Amount
	switch {
	case r.Algorithm == bucket.Tokens || r.Algorithm == bucket.Leaky:
		return overRate(calls, float64(buckets*r.Capacity()), float64(amount)/float64(r.Period))
	case r.Algorithm == bucket.Sliding:
		return overPeriod(calls, r.Period, amount)
	case r.Align == bucket.AlignEpoch:
		return overWindows(calls, r.Period, amount)
	}
	// Windows that open at a charge do not overlap: a period meets two of them
	// at most, and only so many fit in the time since the world began.
	return cmp.Or(overPeriod(calls, r.Period, 2*amount), overTotal(calls, r.Period, amount))
}

func byEnd(calls []*call) []int {
	order := make([]int, len(calls))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(calls[a].end, calls[b].end) })
	return order
}

// overRate tries every interval against burst + rate × length.
func overRate(calls []*call, burst, rate float64) string {
	// score[i] is the cost inside the interval from calls[i].start to the end
	// in hand, plus rate × that start. The starts before the first open call
	// rise alike from then on, so only their best is kept.
	score, ended := make([]float64, len(calls)), make([]bool, len(calls))
	for i, c := range calls {
		score[i] = rate * float64(c.start)
	}
	open, earlier := 0, math.Inf(-1)
	for _, j := range byEnd(calls) {
		c := calls[j]
		earlier += float64(c.cost)
		best := earlier
		for i := open; i <= j; i++ {
			score[i] += float64(c.cost)
			best = max(best, score[i])
		}
		if excess := best - rate*float64(c.end) - burst; excess > 1e-6 {
			return fmt.Sprintf("%.3f too many by %v", excess, c)
		}
		for ended[j] = true; open < len(calls) && ended[open]; open++ {
			earlier = max(earlier, score[open])
		}
	}
	return ""
}

func overPeriod(calls []*call, period time.Duration, amount int64) string {
	var started int64 // the cost of calls[i:next]
	next := 0
	for i, first := range calls {
		for ; next < len(calls) && calls[next].start < first.start+period; next++ {
			started += calls[next].cost
		}
		inside := started
		for j := next - 1; j >= i && inside > amount; j-- {
			if calls[j].end >= first.start+period {
				inside -= calls[j].cost
			}
		}
		if inside > amount {
			return fmt.Sprintf("%d in the %v from %v, not %d", inside, period, first.start, amount)
		}
		started -= first.cost
	}
	return ""
}

// overWindows leaves out the calls that a skewed clock could put in another window.
func overWindows(calls []*call, period time.Duration, amount int64) string {
	spent := map[time.Duration]int64{}
	offset := epoch*sec%period + period // The extra period keeps every quotient positive.
	for _, c := range calls {
		if window := (offset + c.start - maxSkew) / period; window == (offset+c.end+maxSkew)/period {
			if spent[window] += c.cost; spent[window] > amount {
				return fmt.Sprintf("%d in the window from %v, not %d", spent[window], window*period-offset, amount)
			}
		}
	}
	return ""
}

func overTotal(calls []*call, period time.Duration, amount int64) string {
	var total int64
	for _, j := range byEnd(calls) {
		c := calls[j]
		if total += c.cost; total > amount*int64(c.end/period+1) {
			return fmt.Sprintf("%d in all by %v", total, c)
		}
	}
	return ""
}

// forgotSpending finds a call that the tighter rule admitted although that
// much had been spent, under either rule, before any lease that it could use.
func forgotSpending(calls []*call, amount int64) string {
	var total int64
	order := byEnd(calls)
	for _, c := range calls {
		for ; len(order) > 0 && calls[order[0]].end < c.start-leaseLife; order = order[1:] {
			total += calls[order[0]].cost
		}
		if c.tighter && total+c.cost > amount {
			return fmt.Sprintf("%d were spent before %v", total, c)
		}
	}
	return ""
}

func tooManyPermits(permits []*permit, amount int64) string {
	for _, p := range permits {
		var held int64
		for _, q := range permits {
			if q.from <= p.from && p.from < q.until {
				held++
			}
		}
		if held > amount {
			return fmt.Sprintf("%d permits at %v, not %d", held, p.from, amount)
		}
	}
	return ""
}
