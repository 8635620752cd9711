package server

import (
	"context"
	"fmt"
	"net"
	"runtime"

	"github.com/rlnode/rlnode/internal/limiter"
	"github.com/rlnode/rlnode/internal/stream/socket"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/server/internal/account"
	"github.com/rlnode/rlnode/server/internal/httpserve"
)

const (
	// maxProbes bounds the gRPC health watches that have no credential.
	maxProbes = 1024

	// These estimate what each thing occupies, with its goroutines' stacks.
	httpConnBytes, grpcConnBytes, tlsBytes = 32 << 10, 40 << 10, 24 << 10
	rpcBytes, streamBytes, waiterBytes     = 20 << 10, 128 << 10, 4 << 10
	itemBytes                              = 2 << 10

	// leastMemory is for callers whatever the node's cap.
	leastMemory = 48 << 20
	// ownMemory is for the program, its garbage and callers with no credential.
	ownMemory = 84 << 20
)

// load is the bounds of one server.
type load struct {
	memory *account.Account
	shapes shapes
	turns

	httpConns, grpcConns, probeConns, streams, calls, waiting, probes *account.Semaphore
}

func newLoad(b Bounds) (*load, error) {
	if min(b.Conns, b.Streams, b.Calls, b.Waiting, b.BodyMemory) < 0 || b.ReadTimeout < 0 {
		return nil, fmt.Errorf("bounds must not be negative: %+v", b)
	}
	l := &load{
		memory:    account.New(socket.Descriptors(), b.BodyMemory),
		httpConns: account.NewSemaphore("http_connections", b.Conns, "connections"),
		grpcConns: account.NewSemaphore("grpc_connections", b.Conns, "connections"),
		// The probes' port reads no credential, so all of its connections stay strangers.
		probeConns: account.NewSemaphore("probe_connections", 0, "connections"),
		streams:    account.NewSemaphore("streams", b.Streams, "open streams"),
		calls:      account.NewSemaphore("calls", b.Calls, "calls in flight"),
		waiting:    account.NewSemaphore("waiting", b.Waiting, "waiting calls"),
		probes:     account.NewSemaphore("health_checks", maxProbes, "health watches"),
	}
	l.setLimits()
	l.resize(node.Capacity{})
	return l, nil
}

// resize gives callers a quarter of the node's cap, and most of what its buckets
// do not use. The rest of the advised memory is for the program and its garbage.
// Copies from a failed member can take buckets far past the cap, and then callers give way.
func (l *load) resize(c node.Capacity) {
	bytes := leastMemory + c.MaxMemory/4 + max(c.MaxMemory-c.Used, 0)/4*3
	bytes = max(min(bytes, node.AdvisedMemory(c.MaxMemory)-ownMemory-c.Used/16*17), leastMemory/2)
	weight := min(limiter.Stretch(runtime.GOMAXPROCS(0)*weightPerCore, c.RoundTrip), int(bytes/5/itemBytes))
	l.batches.SetLimit(weight)
	l.backlog.Store(int64(weight) * backlogBytesPerWeight)
	l.ruleBytes.Store(c.Rules)
	l.memory.SetLimit(bytes - int64(weight)*itemBytes)
}

func (l *load) semaphores() []*account.Semaphore {
	return append(l.memory.Semaphores(), l.httpConns, l.grpcConns, l.streams, l.calls, l.waiting, l.probes)
}

// charged returns l with its connections charged to the account.
func (s *Server) charged(l net.Listener, slots *account.Semaphore, price int) *account.Listener {
	if s.trust.hasTLS() {
		price += tlsBytes
	}
	return &account.Listener{Listener: l, Account: s.load.memory, Slots: slots, Price: price, Open: s.trust.open}
}

// footprint is what one call holds, on any face.
type footprint struct {
	head, body *account.Hold
	turn       turn         // while it has one
	built      account.Hold // in that turn
}

// footprintOf returns nil for the reads of a status page that another program serves.
func footprintOf(ctx context.Context) *footprint {
	if c, ok := ctx.Value(rpcKey{}).(*rpc); ok {
		return &c.footprint
	}
	if c, ok := httpserve.Accepted(ctx).(*httpConn); ok {
		return &c.footprint
	}
	return nil
}

// occupy charges the call that has ctx for what it is about to build, until it ends.
func occupy(ctx context.Context, bytes int) error {
	if p := footprintOf(ctx); p != nil {
		return p.body.Add(account.Bodies, bytes)
	}
	return nil
}

// beginWait moves a call from the bounds of calls to those of waiters, so that
// waiters never crowd out checks. endWait moves it back, whether or not it fits.
func (l *load) beginWait(p *footprint) error {
	if err := p.body.Add(account.Waiters, p.turn.weight*itemBytes); err != nil {
		return err
	}
	if err := p.head.Add(account.Waiters, waiterBytes); err != nil {
		return err
	}
	if err := l.waiting.Acquire(1); err != nil {
		return err
	}
	p.endTurn()
	l.calls.Release(1)
	return nil
}

func (l *load) endWait() {
	l.calls.Force(1)
	l.waiting.Release(1)
}
