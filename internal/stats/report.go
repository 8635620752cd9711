package stats

import (
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/ledger"
	"github.com/rlnode/rlnode/internal/wire"
)

// A client has no metrics of its own. It reports its counts to a node, which
// adds them to its own.

// gaugeFor is how long a client's count of waiters stands without a new report.
const gaugeFor = 3 * time.Second

// gauge is the waiters that one client last reported.
type gauge struct {
	waiting map[*Limit]int64
	until   ledger.Instant
}

func (t *Totals) counters() [9]*int64 {
	return [...]*int64{
		&t.Allowed, &t.Refused, &t.Shadowed, &t.Degraded, &t.Unavailable, &t.OutOfMemory, &t.Pauses, &t.Waits,
		(*int64)(&t.WaitTime),
	}
}

// Export appends what has been counted since the last Export, and forgets the
// top keys. It appends nothing if there is nothing to say.
func (s *Stats) Export(b []byte) []byte {
	s.tickMu.Lock()
	defer s.tickMu.Unlock()
	for _, l := range append([]*Limit{s.other}, s.named()...) {
		now, before := l.totals(), l.exported
		if before.Name = now.Name; now == before && now.Waiting == 0 {
			continue
		}
		l.exported = now
		b = wire.Uint(wire.Bytes(b, l.name), uint64(max(now.Waiting, 0)))
		for i, count := range now.counters() {
			b = wire.Uint(b, uint64(*count-*before.counters()[i]))
		}
		keys := l.top.list(true)
		b = wire.Uint(b, uint64(len(keys)))
		for _, k := range keys {
			b = wire.Uint(wire.Uint(wire.Bytes(b, k.Key), uint64(k.Allowed)), uint64(k.Denied))
		}
	}
	return b
}

// Import adds a report that the client from made with Export.
func (s *Stats) Import(from uint64, report []byte, now ledger.Instant) error {
	const most = 1 << 53 // keeps sums from overflowing
	s.tickMu.Lock()
	defer s.tickMu.Unlock()
	s.dropGauge(from)
	g := gauge{waiting: map[*Limit]int64{}, until: now.Add(gaugeFor)}
	for in := wire.NewReader(report); in.Len() > 0; {
		name, waiting := in.Text(), int64(in.Uint()%most)
		var t Totals
		for _, count := range t.counters() {
			*count = int64(in.Uint() % most)
		}
		if in.Err() != nil || len(name) > bucket.MaxNameBytes {
			return wire.ErrMalformed
		}
		l := s.Limit(&ledger.Spec{Name: name, Seed: xxhash.Sum64String(name)})
		l.add(t)
		if waiting > 0 {
			l.Waiting.Add(waiting)
			g.waiting[l] += waiting
			s.gauges[from] = g
		}
		for range in.Count() {
			key, allowed, denied := in.Borrow(), int64(in.Uint()%most), int64(in.Uint()%most)
			if in.Err() != nil || len(key) > bucket.MaxKeyBytes {
				return wire.ErrMalformed
			}
			l.top.add(key, allowed, denied, false)
		}
	}
	return nil
}

func (s *Stats) dropGauge(from uint64) {
	for l, waiting := range s.gauges[from].waiting {
		l.Waiting.Add(-waiting)
	}
	delete(s.gauges, from)
}

func (s *Stats) expireGauges(now ledger.Instant) {
	for from, g := range s.gauges {
		if now >= g.until {
			s.dropGauge(from)
		}
	}
}
