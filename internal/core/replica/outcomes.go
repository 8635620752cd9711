package replica

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
)

const (
	pageSlots = 16
	// Outcomes may take a quarter of the memory cap, within these bounds: room for
	// a hundred thousand open requests, and for a million. Past that an outcome is
	// not remembered, so a resend may be charged again; nothing is admitted twice.
	leastOutcomeBytes, maxOutcomeBytes = 8 << 20, 88 << 20
	// crowdedLife replaces protocol.CallLife while the room is nearly used up. An
	// outcome of this age is far less likely to be asked for than a new one.
	crowdedLife = 2 * time.Minute
)

// outcome is what a request did to its bucket. Every holder remembers it, so
// that a resend gets the same answer and a forwarder that gave up can undo it.
//
// An outcome travels with the bucket's new state, in one write, snapshot or
// journal entry. A copy that has one of the two always has the other.
type outcome struct {
	serial uint64 // 0 in a slot that was never used
	at     clock.Instant
	// wall is the trusted time of a request on an aligned window, and otherwise 0. A
	// write that arrives late makes at late, but such a window ends on time.
	wall int64
	// units is what undoing the request would give back, or take back if it was a refund.
	units int64
	// The response.
	remaining, held int64
	reset, valid    time.Duration
	key             uint32 // part of the key's hash
	known           bool   // the rest is set; otherwise only serial is
	refund          bool
	repeated        bool // it was noted as buckets.Repeated
	ended           bool // the forwarder has had its last word
}

// outcomes has the latest outcome in each slot of each forwarder; see
// protocol.CallNumber. A busy forwarder uses the same few hundred slots over and
// over, so they stay in the processor's cache. Its locks follow a partition's.
type outcomes struct {
	byID   sync.Map                // of *session
	recent atomic.Pointer[session] // The ops of a frame are mostly one forwarder's.
	bytes  atomic.Int64

	registry *buckets.Registry // The bytes count toward its cap. A scratch table, which is soon dropped, has none.

	mu       sync.Mutex
	sessions []*session // in order of arrival; only appended to, or replaced
}

// session is one forwarder's slots.
type session struct {
	id    roster.ID
	mu    sync.Mutex
	pages []*page
	gone  bool // it has expired, and is no longer listed
}

type page struct {
	partitions [pageSlots]uint16 // of each outcome, side by side for scans
	written    clock.Instant
	slots      [pageSlots]outcome
}

const pageBytes, pointerBytes = int64(unsafe.Sizeof(page{})), 8

// share returns the part of the cap that outcomes may use up.
func (t *outcomes) share() int64 {
	if t.registry == nil {
		return maxOutcomeBytes
	}
	return t.registry.Usage().Cap / 4
}

func (t *outcomes) room() int64 { return min(max(t.share(), leastOutcomeBytes), maxOutcomeBytes) }

// count adds to the bytes of outcomes. Under a cap so small that they may exceed
// their share, the excess is not counted, or it would leave no room for keys.
func (t *outcomes) count(bytes int64) {
	total, share := t.bytes.Add(bytes), t.share()
	if t.registry != nil {
		t.registry.CountBeside(min(total, share) - min(total-bytes, share))
	}
}

// session returns id's session, locked, or nil if it has none.
func (t *outcomes) session(id roster.ID) *session {
	for {
		s := t.recent.Load()
		if s == nil || s.id != id {
			found, ok := t.byID.Load(id)
			if !ok {
				return nil
			}
			s = found.(*session)
			t.recent.Store(s)
		}
		if s.mu.Lock(); !s.gone {
			return s
		}
		s.mu.Unlock()
		t.recent.CompareAndSwap(s, nil)
	}
}

func (t *outcomes) all() []*session {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.sessions
}

// find returns the outcome of a call, which is not known if the partition has
// none. It reports false if the forwarder has gone on to a later request.
func (t *outcomes) find(id roster.ID, call uint64, partition uint16) (o outcome, open bool) {
	serial, slot := protocol.SplitCall(call)
	s := t.session(id)
	if s == nil {
		return o, true
	}
	defer s.mu.Unlock()
	if slot/pageSlots >= len(s.pages) || s.pages[slot/pageSlots] == nil {
		return o, true
	}
	pg := s.pages[slot/pageSlots]
	last := &pg.slots[slot%pageSlots]
	if last.serial == serial && pg.partitions[slot%pageSlots] == partition {
		return *last, true
	}
	return o, last.serial <= serial
}

// put remembers the outcome of a call, unless its slot has a later one.
func (t *outcomes) put(id roster.ID, call uint64, partition uint16, o *outcome) {
	serial, slot := protocol.SplitCall(call)
	s := t.lock(id)
	if s == nil {
		return
	}
	defer s.mu.Unlock()
	at := slot / pageSlots
	if at >= len(s.pages) || s.pages[at] == nil {
		more := max(at+1-len(s.pages), 0)
		if t.bytes.Load() > t.room() {
			return
		}
		t.count(pageBytes + int64(more)*pointerBytes)
		s.pages = append(s.pages, make([]*page, more)...)
		s.pages[at] = new(page)
	}
	pg := s.pages[at]
	if last := &pg.slots[slot%pageSlots]; last.serial <= serial {
		*last = *o
		last.serial, last.known = serial, true
		pg.partitions[slot%pageSlots], pg.written = partition, max(pg.written, o.at)
	}
}

// lock returns id's session, locked, or nil if there is no room for a new one.
func (t *outcomes) lock(id roster.ID) *session {
	for {
		if s := t.session(id); s != nil || t.bytes.Load() > t.room() {
			return s
		}
		t.mu.Lock()
		s := &session{id: id}
		if _, raced := t.byID.LoadOrStore(id, s); !raced {
			t.sessions = append(t.sessions, s)
		}
		t.mu.Unlock()
	}
}

// eachPage visits every page under its session's lock, with the number of its first slot.
func (t *outcomes) eachPage(visit func(id roster.ID, first int, pg *page)) {
	for _, s := range t.all() {
		s.mu.Lock()
		for at, pg := range s.pages {
			if pg != nil {
				visit(s.id, at*pageSlots, pg)
			}
		}
		s.mu.Unlock()
	}
}

// each visits a partition's known outcomes. Every snapshot and reset makes this scan, so it calls nothing for the other slots.
func (t *outcomes) each(partition uint16, visit func(id roster.ID, call uint64, o *outcome)) {
	t.eachPage(func(id roster.ID, first int, pg *page) {
		for i, p := range &pg.partitions {
			if o := &pg.slots[i]; p == partition && o.known {
				visit(id, protocol.CallNumber(o.serial, first+i), o)
			}
		}
	})
}

// forget keeps only the serial number, which says no more than how far the forwarder has got.
func (o *outcome) forget() { *o = outcome{serial: o.serial} }

// drop forgets the outcomes of a copy that is dropped or replaced.
func (t *outcomes) drop(partition uint16) {
	t.each(partition, func(_ roster.ID, _ uint64, o *outcome) { o.forget() })
}

// dropAll is drop for many partitions, in one scan.
func (t *outcomes) dropAll(match func(partition int) bool) {
	t.eachPage(func(_ roster.ID, _ int, pg *page) {
		for i, p := range &pg.partitions {
			if match(int(p)) {
				pg.slots[i].forget()
			}
		}
	})
}

// void leaves the outcomes on a key that has been reset with nothing to undo.
// Giving their units back now would take them off what was spent since.
func (t *outcomes) void(partition uint16, key uint32) {
	t.each(partition, func(_ roster.ID, _ uint64, o *outcome) {
		if o.key == key {
			o.units = 0
		}
	})
}

// expire frees the pages that nobody has written to for as long as a forwarder keeps trying.
func (t *outcomes) expire(now clock.Instant) {
	life := protocol.CallLife
	if t.bytes.Load() > t.room()/4*3 {
		life = crowdedLife
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sessions = slices.DeleteFunc(slices.Clone(t.sessions), func(s *session) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.gone = true
		for at, pg := range s.pages {
			if pg != nil && now.Sub(pg.written) > life {
				s.pages[at] = nil
				t.count(-pageBytes)
			}
			s.gone = s.gone && s.pages[at] == nil
		}
		if s.gone {
			t.count(-int64(len(s.pages)) * pointerBytes)
			t.byID.Delete(s.id)
		}
		return s.gone
	})
}
