package core

import (
	"slices"

	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/forward"
	"github.com/rlnode/rlnode/internal/core/membership"
	"github.com/rlnode/rlnode/internal/core/roster"
)

// doubts returns the doubt of each partition under v, or nil if there is none.
//
// A doubt is dated at the last moment when a missing holder can have admitted
// anything: after the roster that gave up on it, the rest of its own lease, and
// the life of a hot key's lease that it granted at the very end.
func (m *Machine) doubts(v *roster.View) []buckets.Doubt {
	if len(v.Doubts) == 0 {
		return nil
	}
	all := make([]buckets.Doubt, v.Partitions())
	for i := range v.Doubts {
		d := &v.Doubts[i]
		at := m.members.DoubtSince(d.Number).Add(membership.LeaseOverrun(d.Peak) + max(forward.LeaseLife, buckets.DoubtLead))
		if at == 0 { // which would mean no doubt
			at++
		}
		for p := range d.Each(len(all)) {
			if len(d.Partitions) > 0 { // A branch's doubt is about what its nodes never heard of, so no horizon of theirs bears on it.
				all[p].Number = max(all[p].Number, d.Number)
			}
			since := &all[p].All
			if d.Stage == roster.Lost {
				since = &all[p].Short
			}
			if *since == 0 || *since < at {
				*since = at
			}
		}
	}
	return all
}

// Doubt describes the partitions whose holders are all missing.
type Doubt struct {
	Partitions int
	// Holders names the nodes that can end it, by returning or being forgotten.
	Holders []string
}

// DoubtOf returns what is in doubt under v, which may be nil. It leaves out the
// minute after a loss, during which only short limits are held back.
func DoubtOf(v *roster.View) (doubt Doubt) {
	if v == nil || len(v.Doubts) == 0 {
		return doubt
	}
	counted := make([]bool, v.Partitions())
	for i := range v.Doubts {
		for p := range v.Doubts[i].Each(len(counted)) {
			if v.Doubts[i].Stage != roster.Lost && !counted[p] {
				counted[p], doubt.Partitions = true, doubt.Partitions+1
			}
		}
	}
	for e := range v.Awaited {
		doubt.Holders = append(doubt.Holders, e.Name)
	}
	slices.Sort(doubt.Holders)
	doubt.Holders = slices.Compact(doubt.Holders)
	return doubt
}

// reportDoubt logs and counts what a member's step from old to v has put in
// doubt, recovered or lost.
func (m *Machine) reportDoubt(old, v *roster.View) {
	lost, mine := 0, 0
	for i := range v.Doubts {
		if d := &v.Doubts[i]; old != nil && d.LostAt > old.Number {
			for p := range d.Each(v.Partitions()) {
				if lost++; v.Owner(p) == m.cfg.Self.ID {
					mine++
				}
			}
		}
	}
	if lost > 0 {
		m.Replica.CountLost(mine)
		m.cfg.Log.Error("every copy of some keys is gone for good: their limits that take over a minute to refill restart",
			"partitions", lost)
	}
	was, doubt := m.inDoubt, DoubtOf(v)
	switch m.inDoubt = doubt.Partitions; {
	case m.inDoubt > was:
		m.cfg.Log.Warn("every holder of some keys is missing: those keys count as spent until one returns; "+
			"if they are gone for good, run `rlnode members forget NAME` for each",
			"partitions", doubt.Partitions, "holders", doubt.Holders)
	case m.inDoubt == 0 && was > 0:
		m.cfg.Log.Info("no keys are in doubt any more")
	}
}
