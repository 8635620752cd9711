package buckets

import (
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
)

// window is a fixed window. It is open while anything is used or held.
//
// In a window that opens at the first charge, start and end are Instants. In an
// aligned one they are Unix nanoseconds, which name the same window on every
// node. When an aligned window is closed, start is a watermark: no window before
// it may open again, or a node whose clock is behind would grant one twice.
type window struct {
	start, end int64
	used       int64
	debt       int64 // how much of used was charged beyond the amount
	carried    int64 // the debt of earlier windows that used began with; only a listing needs it
}

// skewAllowance is how long the end of an aligned window is remembered, so
// that a node whose wall clock is behind cannot open it again.
const skewAllowance = 5 * time.Second

func (s *Spec) aligned() bool { return s.Rule.Align != bucket.AlignFirstCharge }

// windowTime is the present in the window's terms.
func (s *state) windowTime() int64 {
	if s.spec.aligned() {
		return s.wallTime(s.now)
	}
	return int64(s.now)
}

// wallTime returns the trusted time at t, in Unix nanoseconds.
func (s *state) wallTime(t clock.Instant) int64 { return max(sum(int64(t), s.wall.Offset), 0) }

// windowEnd returns when the open window ends, in the window's terms.
func (s *state) windowEnd() int64 {
	if !s.spec.aligned() {
		return s.end
	}
	return s.alignedEnd(s.start, s.end)
}

// alignedEnd returns the trusted time at which an aligned window ends. One that
// was open at a step forward lasts until the clock from before the step has
// reached its end, or else the step would hand out a fresh budget. Nodes take a
// step a moment apart, so that includes a window that began just after it.
//
// The later end is never stored, so it goes away if the step is taken back.
func (s *state) alignedEnd(start, end int64) int64 {
	step := s.wall.Step
	if step.From < end && start < sum(step.From, int64(min(step.By, skewAllowance))) {
		return sum(end, int64(step.By))
	}
	return end
}

// misdated reports whether an aligned window starts further in the future than
// skew between nodes can explain.
func (s *state) misdated(start int64) bool {
	return start > sum(s.wallTime(s.now), int64(skewAllowance))
}

// redateWindow moves a misdated window, with its spending, into the present
// one, and reports whether it did. Such a window comes from before a step back,
// or from a node with a wrong clock. Its key must not wait for that date, nor
// get a fresh budget now.
func (s *state) redateWindow() bool {
	if !s.misdated(s.start) {
		return false
	}
	if s.start, s.end = s.spec.windowAt(s.windowTime()); !s.windowOpen() {
		s.window = s.closedWindow()
	}
	_, s.previous.until = s.spec.windowAt(s.windowTime())
	return true
}

func (s *state) windowOpen() bool { return s.used > 0 || s.held() > 0 }

// windowLeft returns the time until the window's clock reads t.
func (s *state) windowLeft(t int64) time.Duration { return time.Duration(sum(t, -s.windowTime())) }

// windowAt returns the window that a charge at t opens.
func (s *Spec) windowAt(t int64) (start, end int64) {
	if !s.aligned() {
		return t, sum(t, int64(s.Rule.Period))
	}
	i := s.windowNumber(max(t, 0))
	return max(s.windowStart(i), 0), s.windowStart(sum(i, 1))
}

func (s *state) openWindow() {
	if s.windowOpen() {
		return
	}
	t := s.windowTime()
	if s.spec.aligned() {
		t = max(t, s.start)
	}
	s.window = window{}
	s.start, s.end = s.spec.windowAt(t)
	s.previous.until = s.end
}

// closedWindow returns the one way to write the window when it is not open.
func (s *state) closedWindow() window {
	if s.spec.aligned() {
		return window{start: s.start}
	}
	return window{}
}

// rollWindow ends the window, and its holds, if t lies past it. Debt takes up
// the windows that follow, back to back.
func (s *state) rollWindow(t int64) {
	end := s.windowEnd()
	if t < end || !s.windowOpen() {
		return
	}
	s.endHolds()
	amount := s.spec.Rule.Amount
	carried := min(s.debt, s.used-amount)
	if s.rememberWindow(end, t); carried > 0 {
		var skipped int64
		skipped, t = s.windowsBetween(end, t)
		carried -= product(max(skipped, 0), amount)
	}
	if carried <= 0 {
		s.start = end
		s.window = s.closedWindow()
		return
	}
	s.used, s.debt, s.carried = carried, max(carried-amount, 0), carried
	s.start, s.end = s.spec.windowAt(t)
}

// windowsBetween counts the whole windows that fit back to back between end and t,
// and returns a time that opens the one after them.
func (s *state) windowsBetween(end, t int64) (count, opening int64) {
	if s.spec.aligned() {
		return s.spec.windowNumber(t) - s.spec.windowNumber(end), t
	}
	gap, period := uint64(t-end), uint64(s.spec.Rule.Period)
	return int64(min(gap/period, maxUnits)), t - int64(gap%period)
}

func (s *state) spendWindow(cost int64) {
	s.openWindow()
	s.used = min(s.used+cost, maxUnits)
	if over := s.used + s.held() - s.spec.Rule.Amount; over > 0 {
		s.debt = min(s.debt+min(cost, over), s.used)
	}
}

// windowWait returns the time until no more than room is used and held.
func (s *state) windowWait(room int64) time.Duration {
	level, amount := s.used+s.held(), s.spec.Rule.Amount
	if level <= room {
		return 0
	}
	excess := min(s.debt, level-amount) - room
	if excess <= 0 {
		return s.windowLeft(s.windowEnd())
	}
	more := (excess-1)/amount + 1
	if s.spec.aligned() {
		return s.windowLeft(s.spec.windowStart(sum(s.spec.windowNumber(s.windowEnd()), more)))
	}
	return s.windowLeft(sum(s.end, product(more, int64(s.spec.Rule.Period))))
}

// convertWindow restates the window in another rule's terms.
func (s *state) convertWindow(to *Spec) {
	if s.spec.aligned() && !to.aligned() {
		s.previous.until = sum(s.previous.until, -s.wall.Offset)
	} else if !s.spec.aligned() && to.aligned() {
		s.previous.until = sum(s.previous.until, s.wall.Offset)
	}
	switch {
	case s.spec.aligned() == to.aligned():
	case !s.windowOpen():
		s.window = window{}
	case to.aligned():
		s.start, s.end = max(sum(s.start, s.wall.Offset), 0), max(sum(s.end, s.wall.Offset), 0)
	default:
		s.start, s.end = sum(s.start, -s.wall.Offset), sum(s.windowEnd(), -s.wall.Offset)
	}
	s.spec = to
}

// lengthenWindow makes an open window last as long as its rule would have had
// it. Otherwise a short rule could open windows for a generous one to fill.
func (s *state) lengthenWindow() {
	if s.windowOpen() {
		_, end := s.spec.windowAt(s.start)
		s.end = max(s.end, end)
	}
}
