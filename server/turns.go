package server

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/limiter/gate"
	"github.com/rlnode/rlnode/server/internal/account"
)

// This file lets only a few heavy calls run at once, and keeps refusing the rest cheap.

const (
	// A call of this weight needs a turn. One item weighs 1, and so do weightBytes.
	heavyFrom, weightBytes = 16, 512
	// protoJSONWeight is for the faces whose JSON is read by reflection, which takes that much longer.
	protoJSONWeight = 4
	// weightPerCore is a few tens of milliseconds of work, which is all that a heartbeat waits behind.
	weightPerCore = 8192
	// A batch waits this long for its turn. It is not even read if it is likely to need over half of that.
	batchWait = 500 * time.Millisecond
	// backlogBytesPerWeight lets a connection have about four times the batches that run at once.
	backlogBytesPerWeight = 256

	// So many reports are built at once. Each is charged reportBytes, about what one of 1,000 limits takes.
	maxReports, reportBytes = 8, 2 << 20
	reportWait              = 2 * time.Second

	// A refused body of heavySkip bytes waits this long for a turn, and is then read without one.
	heavySkip, skipsPerCore, skipWait = 128 << 10, 4, 4 * time.Second

	// Callers that come straight back from a refusal get one answer in each refusalGap, between them all.
	refusalGap, longestRefusal = 2 * time.Millisecond, 4 * time.Second
)

var errNoTurn = account.Overloaded("more large calls arrive than this node can answer")

// turns is the gates of heavy work. They are apart so that no kind holds up another.
type turns struct {
	batches  gate.Gate // It also bounds the memory of their items.
	frames   gate.Gate // of Go clients
	skips    gate.Gate // of refused HTTP bodies
	reports  gate.Gate
	listings gate.Gate // of all limits, which grows with the overrides, so one is built at a time

	ruleBytes atomic.Int64 // what the limits and overrides occupy, and a listing of them too
	backlog   atomic.Int64 // the bytes of requests that one connection may have under way while batches queue
	paced     atomic.Int64 // the refusals that are being held back
}

func (t *turns) setLimits() {
	t.frames.SetLimit(runtime.GOMAXPROCS(0) * frameBytesPerCore)
	t.skips.SetLimit(runtime.GOMAXPROCS(0) * skipsPerCore)
	t.reports.SetLimit(maxReports)
}

// turn is a place at a gate. The zero turn is that of a light call, which needs none.
type turn struct {
	at     *gate.Gate
	weight int
	wait   time.Duration
	bytes  int // what the call builds, if the gate does not bound that
}

// turnFor returns the turn that a call needs. It counts few of the items past a
// full batch, since they are parts of others or are refused.
func (t *turns) turnFor(op ops.Op, items, bytes int) turn {
	switch op {
	case ops.Limits:
		return turn{&t.listings, 1, reportWait, int(t.ruleBytes.Load())}
	case ops.Stats, ops.Top, ops.Metrics, ops.Usage, ops.Export, ops.Import:
		return turn{&t.reports, 1, reportWait, reportBytes}
	default:
	}
	if weight := min(items, bucket.MaxBatch) + max(items-bucket.MaxBatch, 0)/8 + bytes/weightBytes; weight >= heavyFrom {
		return turn{at: &t.batches, weight: weight, wait: batchWait}
	}
	return turn{}
}

// Screen refuses a request by its size alone, if it would wait for its turn in vain. A gRPC
// client sends its requests interleaved, so thousands may have begun before any joins the queue.
func (t *turns) Screen(from *account.Conn, bytes int) error {
	if bytes >= heavyFrom*weightBytes && t.batches.Crowded(batchWait/2, from.Bodies() > t.backlog.Load()) {
		return errNoTurn
	}
	return nil
}

// takeTurn waits until the call may be decoded and carried out. endTurn must follow.
func (p *footprint) takeTurn(ctx context.Context, t turn) error {
	_ = p.head.Add(account.Waiters, 0) // With waiters at their bound it stays an ordinary call.
	if !t.at.Run(ctx, t.weight, t.wait) {
		return errNoTurn
	}
	p.turn = t
	p.built.Conn = p.head.Conn
	p.built.Force(account.Calls, t.bytes)
	return nil
}

func (p *footprint) endTurn() {
	if t := p.turn; t.at != nil {
		p.turn = turn{}
		p.built.Release()
		t.at.Leave(t.weight)
	}
}

// pace delays the refusal of a caller that has come straight back from another, for longer
// the more such callers there are. Otherwise they would have the node do nothing but refuse.
// A caller with a deadline still gets the reason in time.
func (s *Server) pace(ctx context.Context, p *footprint) {
	p.body.Release()
	if !p.head.Conn.Refused() || p.head.Add(account.Waiters, 0) != nil {
		return
	}
	defer p.head.Conn.Refused()
	defer s.load.paced.Add(-1)
	delay := min(time.Duration(s.load.paced.Add(1))*refusalGap, longestRefusal)
	if deadline, ok := ctx.Deadline(); ok {
		delay = min(delay, time.Until(deadline)/8*7)
	}
	pause := time.NewTimer(delay)
	defer pause.Stop()
	select {
	case <-pause.C:
	case <-ctx.Done():
	case <-s.stopping.Done():
	}
}
