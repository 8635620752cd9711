package buckets

import (
	"math"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/walltime"
)

// Registry is what the partitions of one node share: specs, the wall clock and
// the memory cap. It is safe for concurrent use.
type Registry struct {
	// Every op reads these and few write them, so padding keeps them out of the
	// cache line of the counters below.
	numbered    atomic.Pointer[[]atomic.Pointer[rule]]
	calendar    atomic.Pointer[walltime.Reading]
	maxBytes    int64
	carriesOver func(limit string) bool     // or nil
	horizonAt   func(Horizon, uint64) int64 // or nil
	byWire      sync.Map                    // Spec.Wire as a string → *rule
	byName      sync.Map                    // Spec.Name → *limit
	scratch     sync.Pool
	zones       Zones

	_ [64]byte

	keys  atomic.Int64
	bytes atomic.Int64
	side  atomic.Int64 // the part of bytes in rules, extras and receipts

	receipts atomic.Int64 // the part of bytes in receipts
	rations  rations

	mu     sync.Mutex // held to add and remove rules and limits
	free   []uint32   // unused numbers
	cached int64      // bytes of rules that no bucket uses, kept for Spec to return again

	weights atomic.Int64          // the sum of every limit's bytes
	largest atomic.Pointer[limit] // the limit last seen to take more than half of the cap
}

// rule is a spec with a number, by which buckets remember it.
type rule struct {
	spec   *Spec
	limit  *limit
	number uint32
	asked  atomic.Bool // Spec returned it since the last Collect

	_ [64]byte

	buckets atomic.Int64 // This counts the buckets that remember the rule, and is -1 once it is collected.
}

// limit is what the rules of one name share.
type limit struct {
	bytes atomic.Int64 // the weight of its buckets
	held  atomic.Int64 // the bytes of their extras
	rules int
}

// maxCached bounds the bytes of specs that no bucket uses.
const maxCached = 4 << 20

// NewRegistry returns a Registry whose partitions together use about maxBytes at most.
// With maxBytes of zero or less there is no cap.
func NewRegistry(maxBytes int64) *Registry {
	if maxBytes <= 0 {
		maxBytes = math.MaxInt64
	}
	reg := &Registry{maxBytes: maxBytes}
	reg.calendar.Store(new(walltime.Reading))
	reg.scratch.New = func() any { return new(scratch) }
	reg.numbered.Store(new([]atomic.Pointer[rule]))
	return reg
}

// SetCalendar gives aligned windows the node's trusted time. It allocates only
// if the reading has changed.
func (reg *Registry) SetCalendar(r walltime.Reading) {
	if *reg.calendar.Load() != r {
		changed := r
		reg.calendar.Store(&changed)
	}
}

// Wall returns the time by which aligned windows go, at now.
func (reg *Registry) Wall(now clock.Instant) time.Time {
	return time.Unix(0, sum(int64(now), reg.calendar.Load().Offset))
}

// SetWall is SetCalendar for a wall clock that is believed whatever it shows.
func (reg *Registry) SetWall(now clock.Instant, wall time.Time) {
	reg.SetCalendar(walltime.Reading{Offset: wall.UnixNano() - int64(now)})
}

// Spec is ParseSpec that neither allocates nor locks for a spec in use.
func (reg *Registry) Spec(wire []byte) (*Spec, error) {
	if r := reg.lookUp(wire); r != nil {
		if !r.asked.Load() {
			r.asked.Store(true)
		}
		return r.spec, nil
	}
	spec, err := reg.zones.ParseSpec(wire)
	if err != nil {
		return nil, err
	}
	reg.mu.Lock()
	defer reg.mu.Unlock()
	if size := ruleBytes(spec); reg.cached+size <= min(reg.maxBytes/64, maxCached) {
		reg.cached += size
		r := reg.enter(spec)
		r.asked.Store(true)
		return r.spec, nil
	}
	return spec, nil
}

func wireKey(wire []byte) string { return unsafe.String(unsafe.SliceData(wire), len(wire)) }

func (reg *Registry) lookUp(wire []byte) *rule {
	found, _ := reg.byWire.Load(wireKey(wire))
	r, _ := found.(*rule)
	return r
}

func (reg *Registry) rule(number uint32) *rule { return (*reg.numbered.Load())[number].Load() }

// ruleBytes estimates a rule with its spec and its share of the maps.
func ruleBytes(spec *Spec) int64 { return spec.bytes() + int64(unsafe.Sizeof(rule{})) + 320 }

// acquire returns spec's rule for one more bucket to remember.
func (reg *Registry) acquire(spec *Spec) *rule {
	if r := reg.lookUp(spec.Wire); r != nil {
		for n := r.buckets.Load(); n >= 0; n = r.buckets.Load() {
			if r.buckets.CompareAndSwap(n, n+1) {
				return r
			}
		}
	}
	reg.mu.Lock()
	defer reg.mu.Unlock()
	r := reg.enter(spec)
	r.buckets.Add(1)
	return r
}

func (r *rule) release() { r.buckets.Add(-1) }

// enter finds or adds spec's rule. The caller holds reg.mu.
func (reg *Registry) enter(spec *Spec) *rule {
	if r := reg.lookUp(spec.Wire); r != nil {
		return r
	}
	if len(reg.free) == 0 {
		reg.addNumbers()
	}
	l, _ := reg.byName.LoadOrStore(spec.Name, new(limit))
	r := &rule{spec: spec, limit: l.(*limit), number: reg.free[len(reg.free)-1]}
	r.limit.rules++
	reg.free = reg.free[:len(reg.free)-1]
	(*reg.numbered.Load())[r.number].Store(r)
	reg.byWire.Store(wireKey(spec.Wire), r)
	reg.count(ruleBytes(spec), ruleBytes(spec))
	return r
}

func (reg *Registry) addNumbers() {
	was := *reg.numbered.Load()
	numbered := make([]atomic.Pointer[rule], 2*len(was)+8)
	for i := range was {
		numbered[i].Store(was[i].Load())
	}
	for i := len(numbered) - 1; i >= len(was); i-- {
		reg.free = append(reg.free, uint32(i))
	}
	reg.numbered.Store(&numbered)
}

// Collect forgets specs that no bucket uses. Call it about once a second.
func (reg *Registry) Collect() {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	reg.cached = 0
	numbered := *reg.numbered.Load()
	for i := range numbered {
		r := numbered[i].Load()
		if r == nil || r.buckets.Load() != 0 {
			continue
		}
		size := ruleBytes(r.spec)
		if r.asked.Swap(false) && reg.cached+size <= min(reg.maxBytes/64, maxCached) {
			reg.cached += size
		} else if r.buckets.CompareAndSwap(0, -1) {
			reg.byWire.Delete(wireKey(r.spec.Wire))
			if r.limit.rules--; r.limit.rules == 0 {
				reg.byName.Delete(r.spec.Name)
			}
			numbered[i].Store(nil)
			reg.free = append(reg.free, r.number)
			reg.count(-size, -size)
		}
	}
}

// Usage is the memory that a Registry's buckets take.
type Usage struct {
	Bytes, Cap, Keys int64
}

// Usage reports the memory in use.
func (reg *Registry) Usage() Usage {
	return Usage{Bytes: reg.bytes.Load(), Cap: reg.maxBytes, Keys: reg.keys.Load()}
}

func (reg *Registry) count(total, side int64) {
	reg.bytes.Add(total)
	if side != 0 {
		reg.side.Add(side)
	}
}

// weigh adds to the bytes of l's buckets.
func (reg *Registry) weigh(l *limit, bytes int64) {
	l.bytes.Add(bytes)
	reg.weights.Add(bytes)
}

// Stepped returns what the trusted time would now show for a moment that it dated
// at, so that a step forward since then does not count as time that has passed.
func (reg *Registry) Stepped(at time.Time) time.Time {
	if step := reg.calendar.Load().Step; step.By > 0 && !at.After(time.Unix(0, step.From)) {
		return at.Add(step.By)
	}
	return at
}
