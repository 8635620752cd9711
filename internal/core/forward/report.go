package forward

import (
	"slices"
	"time"
	"unsafe"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/protocol"
)

const (
	// Reports leave every reportEvery, reportBatch at most unless they are urgent.
	// Past that rate an account waits its turn, and one report covers several calls.
	reportEvery = 2 * time.Millisecond
	reportBatch = 512
	// maxReports bounds those in flight. It fills a link of 150 ms at that rate.
	// Holders remember an outcome for each, so over four members share four times it.
	maxReports = 1 << 16
)

// queue is a first-in, first-out list of accounts.
type queue struct {
	list []*account
	head int
}

func (q *queue) len() int { return len(q.list) - q.head }

func (q *queue) push(a *account) {
	if q.head > 0 && q.head >= len(q.list)/2 {
		q.list, q.head = slices.Delete(q.list, 0, q.head), 0
	}
	q.list = append(q.list, a)
}

func (q *queue) pop() *account {
	q.head++
	return q.list[q.head-1]
}

// enlist has a's units reported. The caller holds the shard's lock.
func (f *Forwarder) enlist(s *accounts, a *account, urgent bool, now clock.Instant) {
	switch {
	case a.sent > 0: // its acknowledgement will
		return
	case urgent && !a.isUrgent:
		a.isUrgent = true
		s.urgent.push(a)
	case !a.isDue && !a.isUrgent:
		a.isDue = true
		s.due.push(a)
	}
	if armed := &f.allowances.armed; !armed.Load() && !armed.Swap(true) {
		f.Alarm(now.Add(reportEvery))
	}
}

// sendReports sends the next batch, if it is time.
func (f *Forwarder) sendReports(now clock.Instant) {
	all := &f.allowances
	if !all.armed.Load() {
		return
	}
	if now < all.reportAt {
		f.Alarm(all.reportAt)
		return
	}
	all.armed.Store(false)
	all.reportAt = now.Add(reportEvery)
	room, more := reportBatch, false
	if all.until.Load() == 0 { // the cluster is waiting for the last of them
		room *= 8
	}
	var batch [64]*Transaction
	for range allowanceShards {
		all.turn = (all.turn + 1) % allowanceShards
		s := &all.shards[all.turn]
		for full := true; full; {
			s.mu.Lock()
			list := f.takeReports(s, &room, batch[:0], now)
			full = len(list) == len(batch)
			more = more || !full && s.due.len()+s.urgent.len() > 0
			s.mu.Unlock()
			for _, t := range list {
				f.start(t, now)
			}
		}
		if room == 0 { // the next batch starts with the next shard
			room, all.resumeAt = -1, all.turn
		}
	}
	if room < 0 {
		all.turn = all.resumeAt
	}
	if more {
		all.armed.Store(true)
		f.Alarm(all.reportAt)
	}
}

// takeReports fills batch with reports for a shard's urgent accounts, and for as
// many of the others as there is room for.
func (f *Forwarder) takeReports(s *accounts, room *int, batch []*Transaction, now clock.Instant) []*Transaction {
	most := maxReports
	if f.view != nil {
		most = 4 * maxReports / max(f.view.Live(), 4)
	}
	for len(batch) < cap(batch) && f.allowances.inFlight < most {
		var a *account
		switch {
		case s.urgent.len() > 0:
			a = s.urgent.pop()
			a.isUrgent = false
		case s.due.len() > 0 && *room > 0:
			a = s.due.pop()
			a.isDue = false
			*room--
		default:
			return batch
		}
		if a.unsent == 0 || a.sent > 0 {
			continue
		}
		a.sent, a.unsent = a.unsent, 0
		// The account, and so its key, stays as it is until the report is acknowledged.
		op := buckets.Op{Kind: buckets.Report, Spec: a.spec, Key: unsafe.String(unsafe.SliceData(a.key), len(a.key)), Cost: a.sent}
		t := f.background(&op, a.hash, "")
		t.account, t.Requests[0].about = a, a.lastAt
		batch = append(batch, t)
		f.allowances.inFlight++
	}
	return batch
}

// reported renews an allowance by what its owner has acknowledged. The owner's
// word on the key has been taken in first, since it may forbid using that.
func (f *Forwarder) reported(a *account, out *protocol.Outcome, now clock.Instant) {
	f.allowances.inFlight--
	if out.Status != buckets.Granted && f.closed {
		return // the units stay unreported
	}
	s := f.shardOf(a.hash)
	s.mu.Lock()
	defer s.mu.Unlock()
	if out.Status != buckets.Granted { // there was no call number for it
		a.sent, a.unsent = 0, a.unsent+a.sent
		f.enlist(s, a, false, now)
		return
	}
	a.sent, a.used, a.resetAt = 0, a.spec.Rule.Capacity()-out.Remaining, now.Add(out.Reset)
	f.settleAccount(s, a, now)
}

// settleAccount takes the next step after a's debt has shrunk.
func (f *Forwarder) settleAccount(s *accounts, a *account, now clock.Instant) {
	if a.unsent > 0 {
		f.enlist(s, a, a.owesClear, now)
	} else if a.owed() == 0 {
		s.owing--
		f.sendClear(a)
	}
}
