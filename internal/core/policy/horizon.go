package policy

import (
	"container/heap"
	"slices"
	"time"

	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/core/walltime"
)

// A [buckets.Horizon] is a setting whose stamp is its end, so of two the later wins, whoever
// set them and in whatever order. In place of a setter it has the time at which it was set.
//
// One that has passed stays, until there are too many. So no wrong clock can erase one.
//
// A horizon that is set during a doubt says nothing of that doubt's missing holders. If
// it counted, steady charges would keep the doubt up for ever. So each is filed under the
// latest doubt that its owner knew of, and binds only later ones.

const (
	// maxHorizons bounds those that are kept. The earliest go first, so every process keeps the same ones.
	maxHorizons = 30_000
	// With half as many still to come, new ones are set for everyLimit, which takes no more room.
	everyLimit = ""
	// recountAfter is how often those are counted at most.
	recountAfter = time.Second
	// pausesBit marks the group of a horizon of pauses.
	pausesBit = buckets.HorizonGroups
)

// Extension asks for a horizon to be at Until at least, in Unix nanoseconds.
type Extension struct {
	buckets.Horizon
	Until int64
	Doubt uint64 // the number of the latest that the owner's roster had, or 0
}

type horizons struct {
	all       oldestFirst
	byName    map[buckets.Horizon][]*setting
	countedAt int64
	crowded   bool
	step      walltime.Step // the last that they have been moved by
}

func horizonID(h buckets.Horizon, doubt uint64) settingID {
	if h.Pauses {
		h.Group |= pausesBit
	}
	return settingID{horizonRecord, h.Limit, string(codec.Uint([]byte{h.Group}, doubt))}
}

// horizon reverses horizonID.
func (id settingID) horizon() (h buckets.Horizon, doubt uint64) {
	in := codec.NewReader([]byte(id.hash))
	group := in.Byte()
	return buckets.Horizon{Limit: id.limit, Group: group % buckets.HorizonGroups, Pauses: group&pausesBit != 0}, in.Uint()
}

func (hs *horizons) add(s *setting) {
	if hs.byName == nil {
		hs.byName = map[buckets.Horizon][]*setting{}
	}
	h, _ := s.horizon()
	hs.byName[h] = append(hs.byName[h], s)
	heap.Push(&hs.all, s)
}

func (hs *horizons) remove(s *setting) {
	h, _ := s.horizon()
	if hs.byName[h] = slices.DeleteFunc(hs.byName[h], func(o *setting) bool { return o == s }); len(hs.byName[h]) == 0 {
		delete(hs.byName, h)
	}
	heap.Remove(&hs.all, int(s.position))
}

func (hs *horizons) isCrowded(wall int64) bool {
	if len(hs.all) < maxHorizons/2 {
		return false
	}
	if time.Duration(wall-hs.countedAt).Abs() >= recountAfter {
		ahead := 0
		for _, s := range hs.all {
			if int64(s.stamp) > wall {
				ahead++
			}
		}
		hs.countedAt, hs.crowded = wall, ahead >= maxHorizons/2
	}
	return hs.crowded
}

// Horizon returns where h is for the doubt with the given number, in Unix nanoseconds, or 0.
func (p *Policy) Horizon(h buckets.Horizon, doubt uint64) (until int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, h.Limit = range [...]string{h.Limit, everyLimit} {
		for _, s := range p.settings.horizons.byName[h] {
			if _, during := s.horizon(); during < doubt {
				until = max(until, int64(s.stamp))
			}
		}
	}
	return until
}

// ExtendHorizons returns the change for [Policy.Merge]. It includes what is no news
// here, which may not have reached a quorum. wall is the time in Unix nanoseconds.
func (p *Policy) ExtendHorizons(all []Extension, wall int64) (delta []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, x := range all {
		id := horizonID(x.Horizon, x.Doubt)
		if p.settings.byID[id] == nil && p.settings.horizons.isCrowded(wall) {
			id.limit = everyLimit
		}
		s := newHorizon(id, x.Until, wall)
		p.applySetting(s)
		delta = append(delta, s.encoded...)
	}
	return delta
}

func newHorizon(id settingID, until, wall int64) *setting {
	s := &setting{settingID: id, stamp: uint64(max(until, 0)), setter: uint64(max(wall, 0))}
	s.encoded = s.append(nil)
	return s
}

// StepHorizons moves those that a step forward of the trusted time would cut short, and from
// now on any such that arrive: their owner may have dated them just before it took the step.
func (p *Policy) StepHorizons(step walltime.Step) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.settings.horizons.step = step
	for _, s := range slices.Clone(p.settings.horizons.all) {
		p.applySetting(s)
	}
}

// stepped returns the horizon s as the last step has moved it. Each node does that for
// itself, and moves none twice: one that has been moved counts as set after the step.
func (hs *horizons) stepped(s *setting) *setting {
	step := hs.step
	if setAt, until := int64(s.setter), int64(s.stamp); step.By > 0 && setAt < step.From+int64(step.By/2) && step.From < until {
		return newHorizon(s.settingID, until+int64(step.By), step.From+int64(step.By))
	}
	return s
}
