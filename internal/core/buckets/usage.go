package buckets

import (
	"slices"
	"strings"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
)

// KeyUsage is what one key has used under one rule.
type KeyUsage struct {
	Key                  string
	Algorithm            bucket.Algorithm
	Used, Capacity, Debt int64
	Previous             int64
	// These are trusted times in Unix nanoseconds, or 0.
	WindowStart, WindowEnd, PausedUntil int64
	// Leased is the bucket's rule if Used includes leases, some of which may come back unused.
	Leased *Spec
}

// Listing says which keys of a partition to list.
type Listing struct {
	Limit string
	// Wants reports whether to list a key. It must not keep the key.
	Wants func(key string) bool
	// Rule returns the spec that now applies to a key whose bucket remembers the one given.
	Rule func(remembered *Spec, key string) *Spec
	// Keeps reports whether to list a row.
	Keeps func(KeyUsage) bool
}

// AppendUsage appends the keys that have used something in this window or the
// last, or are paused, in no order. A key has a row for each bucket that is in use.
func (p *Partition) AppendUsage(rows []KeyUsage, l *Listing, now clock.Instant) []KeyUsage {
	p.tick(now)
	for _, ref := range p.refs() {
		if p.store.table.At(ref).Dead() { // It grew as it was listed with a sibling.
			continue
		}
		at := p.store.place(ref, p.store.table.At(ref))
		if at.rule.spec.Name != l.Limit || !l.Wants(at.entry.Key()) {
			continue
		}
		key, from := at.entry.Key(), len(rows)
		if at.entry.Marks()&shared == 0 {
			rows = p.appendRow(rows, l, at, key, true)
		} else if p.algorithmsOf(at.rule.spec, key).first() == at.rule.spec.Rule.Algorithm {
			rows = p.appendSharedRows(rows, l, at, key)
		}
		rows = rows[:from+len(slices.DeleteFunc(rows[from:], func(k KeyUsage) bool { return !l.Keeps(k) }))]
		for i := from; i < len(rows); i++ {
			rows[i].Key = strings.Clone(key)
		}
	}
	return rows
}

// appendSharedRows lists a key that may have several buckets, and its pause once at least.
func (p *Partition) appendSharedRows(rows []KeyUsage, l *Listing, first place, key string) []KeyUsage {
	from, spec := len(rows), first.rule.spec
	carried := false // Buckets that carry one use between them have one row.
	for at := range p.bucketsOf(spec, key) {
		var st state
		p.load(&at, nil, &st)
		if carries := p.registry.carries(st.spec); !st.superseded && st.inUse()+st.previous.total > 0 && (!carries || !carried) {
			rows, carried = p.appendRow(rows, l, at, key, false), carried || carries
		}
	}
	if len(rows) == from {
		rows = p.appendRow(rows, l, p.find(spec, key), key, true)
		if len(rows) > from && rows[from].PausedUntil == 0 {
			rows = rows[:from]
		}
	}
	return rows
}

// appendRow lists the bucket at as a Peek under its present rule would see it, if
// it has used anything, or with ifPaused, if the key is paused.
func (p *Partition) appendRow(rows []KeyUsage, l *Listing, at place, key string, ifPaused bool) []KeyUsage {
	spec := l.Rule(at.rule.spec, key)
	if !spec.sameBuckets(at.rule.spec) {
		if p.registry.carries(spec) && at.rule.spec.counts() {
			at = p.find(spec, key)
		} else {
			spec = at.rule.spec // the present rule cannot express what was used
		}
	}
	var c call
	c.look(p, at, spec, key)
	row := KeyUsage{Key: key, Algorithm: spec.Rule.Algorithm, Used: c.inUse(), Capacity: spec.capacity, Previous: c.previous.total}
	if left := c.pauseLeft(); left > 0 {
		row.PausedUntil = c.wallTime(after(c.now, left))
	}
	if row.Used == 0 && row.Previous == 0 && (!ifPaused || row.PausedUntil == 0) {
		return rows
	}
	if c.leases() > 0 {
		row.Leased = spec
	}
	switch over := max(row.Used-c.spec.capacity, 0); spec.Rule.Algorithm {
	case bucket.Fixed:
		// What exceeds a rule that has been lowered is not carried over.
		row.Debt = min(over, c.debt)
		row.WindowStart, row.WindowEnd = c.windowDates()
	case bucket.Permits:
	default:
		row.Debt = over
	}
	return append(rows, row)
}

// look loads into c the bucket as a Peek under spec would see it. It changes no answer.
func (c *call) look(p *Partition, at place, spec *Spec, key string) {
	c.p, c.at, c.op = p, at, Op{Kind: Peek, Force: true, Spec: spec, Key: key}
	p.load(&c.at, spec, &c.state)
	c.otherRule = !c.spec.equal(spec)
	if c.at.mayShare() {
		c.meetSiblings()
	}
	c.adopt()
}

// inUse returns all that counts against the capacity.
func (s *state) inUse() int64 {
	if s.spec.Rule.Algorithm == bucket.Unlimited {
		return 0
	}
	return s.spent() + s.held()
}

// windowDates returns the trusted times at which the present window starts and
// ends. They are 0 if it waits for its first charge.
func (s *state) windowDates() (start, end int64) {
	switch {
	case s.windowOpen() && s.spec.aligned():
		return s.start, s.windowEnd()
	case s.windowOpen():
		return s.wallTime(clock.Instant(s.start)), s.wallTime(clock.Instant(s.end))
	case s.spec.aligned():
		return s.spec.windowAt(max(s.windowTime(), s.start))
	}
	return 0, 0
}
