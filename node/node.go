package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rlnode/rlnode/internal/audit"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/membership"
	"github.com/rlnode/rlnode/internal/core/placement"
	"github.com/rlnode/rlnode/internal/core/policy"
	"github.com/rlnode/rlnode/internal/core/replica"
	"github.com/rlnode/rlnode/internal/core/roster"
	"github.com/rlnode/rlnode/internal/core/shutdown"
	"github.com/rlnode/rlnode/internal/limiter"
	"github.com/rlnode/rlnode/internal/limiter/stats"
	"github.com/rlnode/rlnode/internal/testutil/hooks"
	"github.com/rlnode/rlnode/transport"
)

// Node is a running member of a cluster. It is safe for concurrent use.
type Node struct {
	calls    limiter.Caller
	audit    atomic.Pointer[audit.Log]
	cfg      Config
	self     transport.Hello
	log      *slog.Logger
	clock    *clock.Clock
	registry *buckets.Registry
	machine  *core.Machine
	network  hooks.Network
	disk     *disk // nil: no data directory
	limits   limitsFile
	queries  queries

	nextUpkeep, explained clock.Instant

	stopping context.Context // ends when the node's goroutines should
	stop     context.CancelFunc
	running  sync.WaitGroup
	closing  atomic.Bool
	closed   chan struct{}
	closeErr error
}

// Start starts a node, and returns once it can answer. If ctx ends first, the
// error says what the node was waiting for. ctx does not govern the running node.
func Start(ctx context.Context, cfg Config) (*Node, error) {
	n, err := StartInBackground(ctx, cfg)
	if err != nil {
		return nil, err
	}
	if err := n.WaitReady(ctx); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

// StartInBackground starts a node, and returns without waiting for its cluster,
// which it goes on trying to join for as long as it runs. Until then calls fail
// as unavailable, or follow their rule's OnUnavailable, and Ready says why.
func StartInBackground(ctx context.Context, cfg Config) (*Node, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("rlnode: %w", err)
	}
	n := &Node{cfg: cfg, closed: make(chan struct{})}
	n.stopping, n.stop = context.WithCancel(context.Background())
	if err = n.assemble(hooks.From(ctx)); err != nil {
		return nil, fmt.Errorf("rlnode: %w", errors.Join(err, n.Close()))
	}
	return n, nil
}

// bootID returns an ID that is higher for a later start, so that the oldest
// member leads and the newest dials.
func bootID(wall time.Time) roster.ID {
	const randomBits = 24
	return (uint64(wall.UnixMilli())>>4<<randomBits|rand.Uint64N(1<<randomBits))&(1<<63-1) | 1
}

// assemble opens and starts the node's parts. Whatever it has set in n when it
// fails, shutDown closes.
func (n *Node) assemble(bed hooks.Bed) (err error) {
	cfg := &n.cfg
	n.clock, n.registry = cmp.Or(bed.Clock, clock.New()), buckets.NewRegistry(cfg.MaxMemory)
	now, wall := n.clock.Wall()
	n.registry.SetWall(now, wall)
	n.self = transport.Hello{ID: bootID(wall), Name: cfg.Name, Cluster: cfg.Cluster}
	rules := policy.New(n.self.ID)
	rules.SetRoom(cfg.MaxMemory / 2)
	if err := n.limits.open(cfg, rules); err != nil {
		return err
	}
	if n.network = bed.Network; n.network == nil {
		sockets, err := listen(cfg)
		if err != nil {
			return err
		}
		n.network, n.self.Addr = sockets, sockets.addr()
	}
	var journal replica.Journal
	var saved core.Saved
	if cfg.DataDir != "" {
		if n.disk, err = openDisk(cfg.DataDir, func() time.Time { return n.registry.Wall(n.clock.Now()) }); err != nil {
			return err
		}
		journal, saved = n.disk.store, n.disk.saved
	}
	if n.self.Name = cmp.Or(n.self.Name, saved.Name()); n.self.Name == "" {
		if n.self.Name, err = defaultName(n.self.Addr); err != nil {
			return err
		}
	}
	n.log = cfg.Logger.With("node", n.self.Name)
	counts, partitions := stats.New(n.log), cmp.Or(bed.Partitions, placement.Partitions)
	refusals := stats.NewRefusals(n.log, cfg.LogRefusals)
	n.audit.Store(audit.New(n.log, n.RuleOf))
	n.machine = core.New(core.Config{
		Self: roster.Member{
			ID: n.self.ID, Name: n.self.Name, Addr: cmp.Or(n.self.Addr, bed.Addr), ClientAddr: clientAddr(cfg.ClientAddr, n.self.Addr),
			Zone: cfg.Zone, Replicas: cfg.Replicas, Disk: cfg.DataDir != "",
		},
		Seeded: len(cfg.Join) > 0, Partitions: partitions, Place: core.RingPlace(partitions),
		Registry: n.registry, Policy: rules, FailoverWait: cfg.FailoverWait, Seed: rand.Uint64(), Log: n.log,
		Now: n.clock.Now, Alarm: n.clock.Alarm, Want: n.network.Want, Reset: n.network.Reset,
		Message: n.receiveMessage, Audit: n.record, Refused: limiter.LogRefusals(refusals),
		Count: limiter.CountBulk(counts), Journal: journal, Saved: saved,
		Wall: func() time.Time {
			_, wall := n.clock.Wall()
			return wall
		},
	})
	n.calls = limiter.Caller{
		Clock: n.clock, Policy: rules, Forwarder: n.machine.Forwarder, Stats: counts, Observer: cfg.Observer,
		Publish: n.publish, Refusals: refusals, NoDisk: n.disk == nil,
	}
	if n.disk != nil {
		if err := n.disk.start(n.machine, n.clock, n.log); err != nil {
			return err
		}
	}
	if err := n.network.Start(n.self, endpoint{node: n}, n.machine, n.clock); err != nil {
		return err
	}
	if bed.Started != nil {
		bed.Started(n.machine)
	}
	n.explained = now
	n.running.Go(func() { n.clock.Run(n.stopping.Done(), n.tick) })
	n.running.Go(func() { n.limits.watch(n.stopping, n.log) })
	return nil
}

const upkeepEvery = 50 * time.Millisecond

func (n *Node) tick(now clock.Instant) {
	if now >= n.nextUpkeep {
		n.nextUpkeep = now.Add(upkeepEvery)
		n.calls.Stats.Tick(now)
		n.explain(now)
	}
	n.machine.Tick(now)
}

// explainEvery is how often a node that cannot serve logs why.
const explainEvery = 3 * time.Second

func (n *Node) explain(now clock.Instant) {
	if phase := n.machine.Phase(); phase == membership.Serving || phase >= membership.Draining {
		n.explained = now
	} else if now.Sub(n.explained) >= explainEvery {
		n.explained = now
		n.log.Warn("not ready yet", "reason", n.Ready())
	}
}

// WaitReady returns once the node can answer. If ctx ends first, the error says
// what the node is waiting for, and the node goes on waiting.
func (n *Node) WaitReady(ctx context.Context) error {
	var taken bool
	var reason error
	err := clock.Until(ctx, func() bool {
		n.machine.Members(func(m *membership.Membership) { taken = m.NameTaken() })
		reason = n.Ready()
		return taken || reason == nil || errors.Is(reason, errLeaving)
	})
	switch {
	case taken:
		return fmt.Errorf("rlnode: name: a running member is already named %q", n.self.Name)
	case err != nil:
		return fmt.Errorf("rlnode: %w: %w", reason, err)
	case reason != nil:
		return fmt.Errorf("rlnode: %w", reason)
	}
	return nil
}

var errLeaving = errors.New("leaving the cluster")

// Name returns the node's name.
func (n *Node) Name() string { return n.self.Name }

// Addr returns the address that peers use, for their Join. It is empty for a
// node with no cluster port.
func (n *Node) Addr() string { return n.self.Addr }

// Ready returns nil while the node can answer and is not leaving.
func (n *Node) Ready() error {
	switch phase := n.machine.Phase(); {
	case phase >= membership.Draining || n.stopping.Err() != nil:
		return errLeaving
	case phase == membership.Serving:
		return nil
	}
	var reason string
	n.machine.Members(func(m *membership.Membership) { reason = m.NotReadyReason() })
	return errors.New(reason)
}

// Drain hands the node's keys to the other members, and returns when they
// have them. Its own calls go on working until Close. If no member stays, the
// node stops deciding instead, and keeps its keys for its data directory.
func (n *Node) Drain(ctx context.Context) error {
	return n.follow(ctx, shutdown.Drain(n.calls.Stopping(), n.machine))
}

func (n *Node) follow(ctx context.Context, steps []shutdown.Step) error {
	if err := n.calls.Follow(ctx, steps); err != nil {
		return fmt.Errorf("rlnode: hand over keys: %w", err)
	}
	return nil
}

// Close drains the node, for Config.DrainTimeout at most, and stops it. Calls
// that still wait then fail as unavailable. Closing again returns the same result.
func (n *Node) Close() error {
	// Not sync.Once: waiting on its mutex would stop time under testing/synctest.
	if !n.closing.Swap(true) {
		n.closeErr = n.shutDown()
		close(n.closed)
	}
	<-n.closed
	return n.closeErr
}

func (n *Node) shutDown() error {
	var errs []error
	if n.machine != nil {
		ctx, cancel := context.WithTimeout(context.Background(), n.cfg.DrainTimeout)
		errs = append(errs, n.follow(ctx, shutdown.Node(n.calls.Stopping(), n.machine)))
		cancel()
		n.calls.Close()
	}
	n.stop()
	n.running.Wait()
	n.queries.close()
	if n.machine != nil {
		n.machine.Stop(n.clock.Now())
	}
	if n.network != nil {
		errs = append(errs, n.network.Close())
	}
	return errors.Join(append(errs, n.disk.close())...)
}
