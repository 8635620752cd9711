package buckets

import "time"

// historyShare is the share of the cap up to which a limit keeps its totals when memory is short.
const historyShare = 32

// previous is what was charged in a fixed window that has ended. It is kept for as long
// as the next window lasts, so that a period can be billed after its end. No decision
// depends on it, so unless its limit is durable it is the first thing to go when memory is short.
type previous struct {
	total int64
	until int64 // in the window's terms
}

// rememberWindow notes the total of the window before the one that holds t. The open window ended at end.
func (s *state) rememberWindow(end, t int64) {
	s.previous = previous{}
	if _, next := s.spec.windowAt(end); t < next {
		s.previous = previous{total: max(s.used-s.carried, 0), until: next}
	}
}

// carriedWith returns the carried debt of a merge of s and o, whose total is then the greater of their own.
func (s *state) carriedWith(o *state) int64 {
	switch {
	case !o.windowOpen():
		return s.carried
	case !s.windowOpen():
		return o.carried
	}
	return max(s.used, o.used) - max(s.used-s.carried, o.used-o.carried)
}

// historySize returns the size that a fixed window's value must have for what a listing takes from it, or 0.
// A total may be left out for memory. Debt may not, or the next total would be wrong.
func (s *state) historySize(reg *Registry) int {
	switch {
	case s.carried > 0:
		return windowBytes + previousBytes + carriedBytes
	case s.previous.total > 0 && reg.keepsHistory(s.spec):
		return windowBytes + previousBytes
	}
	return 0
}

// expirePrevious forgets a total once a whole window has passed with nothing used.
func (s *state) expirePrevious() {
	if s.previous.total > 0 && !s.windowOpen() && s.windowTime() >= s.previous.until {
		s.previous = previous{}
	}
}

// correctPrevious takes cost off the previous total, if h is a reservation of that window.
// The units can no longer be given back, but they were not used either.
func (s *state) correctPrevious(h *hold, cost int64) {
	period := s.spec.Rule.Period
	ago := s.now.Sub(after(s.extra.book.origin, time.Duration(h.until)))
	if h.until != 0 && ago > -min(ageSlack, period/slackShare) && ago < period {
		s.previous.total = max(s.previous.total-max(cost, 0), 0)
	}
}

// later returns the total of the later window, and of two copies of one, the greater.
func (p previous) later(o previous) previous {
	if o.total > 0 && (p.total == 0 || o.until > p.until || o.until == p.until && o.total > p.total) {
		return o
	}
	return p
}

// keepsHistory reports whether there is memory to spare for the totals of spec's windows that have ended.
// A large limit's give way well before any limit is refused a new key. A small limit's stay until just
// before small limits are, so that a flood of another's keys does not cost it a bill.
// A durable limit's never do: it is refused new keys instead, which shows.
func (reg *Registry) keepsHistory(spec *Spec) bool {
	used := reg.bytes.Load()
	if used < reg.maxBytes/4*3 || spec.Rule.Durable {
		return true
	}
	l, ok := reg.byName.Load(spec.Name)
	return ok && used < reg.maxBytes-reg.maxBytes/32 && reg.size(l.(*limit)) <= reg.maxBytes/historyShare
}
