package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/router"
	"github.com/rlnode/rlnode/internal/core/shutdown"
	"github.com/rlnode/rlnode/internal/limiter"
	"github.com/rlnode/rlnode/internal/limiter/admin"
	"github.com/rlnode/rlnode/internal/limiter/stats"
	"github.com/rlnode/rlnode/internal/testutil/hooks/sharing"
)

// Config says how to reach a cluster. Only Addrs is required.
type Config struct {
	// Addrs lists the gRPC addresses of one or more nodes, as host:port. A
	// name may have many addresses, and is looked up again from time to time.
	Addrs []string
	// Token is a client or admin token, if the nodes ask for one. It is sent
	// off loopback only with TLS or Plaintext.
	Token string
	// TLS, if set, encrypts the streams, and may carry a client certificate.
	// Without a ServerName every node must be certified for the first host in Addrs.
	TLS *tls.Config
	// Plaintext lets Token leave this machine with no TLS, for a service mesh
	// or a tunnel that encrypts the traffic.
	Plaintext bool
	// FailoverWait is how long a call waits for an answer before it fails as
	// unavailable. The default, a second, outlasts the fail-over after a crash.
	// If the members are far apart, ten of their round trips are added.
	FailoverWait time.Duration
	// Logger defaults to slog.Default.
	Logger *slog.Logger
	// Observer, if set, is told of each check, wait and batch. See package tracing.
	Observer bucket.Observer
}

// Client calls a cluster. It is safe for concurrent use.
type Client struct {
	calls  limiter.Caller
	router *router.Router
	admin  admin.Remote

	stop    context.CancelFunc
	running sync.WaitGroup
	close   func()
}

// Dial connects, and returns once calls can be answered. It keeps trying until
// ctx ends, unless a node refuses its credentials or its version. ctx does not
// govern the Client.
func Dial(ctx context.Context, cfg Config) (*Client, error) {
	if cfg.FailoverWait < 0 || cfg.FailoverWait > time.Minute {
		return nil, fmt.Errorf("rlnode: FailoverWait: %s is not between zero and a minute", cfg.FailoverWait)
	}
	cfg.FailoverWait, cfg.Logger = cmp.Or(cfg.FailoverWait, time.Second), cmp.Or(cfg.Logger, slog.Default())
	id, now := rand.Uint64()|protocol.ClientBit, clock.New()
	c, counts, ready := new(Client), stats.New(nil), make(chan struct{})
	d, err := newDialer(cfg, id, now)
	if err != nil {
		return nil, err
	}
	r := router.New(router.Config{
		ID: id, FailoverWait: cfg.FailoverWait, Seed: rand.Uint64(), Log: cfg.Logger, Alarm: now.Alarm, Wall: now.Wall,
		Ready: func() { close(ready) }, Count: limiter.CountBulk(counts), Counts: func() []byte { return counts.Export(nil) },
		Reply: c.admin.Pending.Deliver, Policy: sharing.From(ctx), Changed: d.wake,
	})
	d.router = r
	c.calls = limiter.Caller{Clock: now, Policy: r.Policy, Forwarder: r.Forwarder, Stats: counts, Observer: cfg.Observer, Publish: c.publish}
	running, stop := context.WithCancel(context.Background())
	c.router, c.admin.Router, c.admin.Closed = r, r, running.Done()
	c.stop, c.close = stop, sync.OnceFunc(c.shutDown)
	c.running.Go(func() { now.Run(running.Done(), c.tick) })
	c.running.Go(func() { d.run(running) })
	select {
	case <-ready:
		return c, nil
	case err = <-d.refused:
	case <-ctx.Done():
		err = errors.Join(bucket.ErrUnavailable, context.Cause(ctx), d.lastError())
	}
	c.close()
	return nil, fmt.Errorf("rlnode: dial %v: %w", cfg.Addrs, err)
}

func (c *Client) tick(now clock.Instant) {
	c.calls.Stats.Tick(now)
	c.router.Tick(now)
}

func (c *Client) publish(_ context.Context, delta []byte) error {
	if !c.router.Publish(delta) {
		return fmt.Errorf("%w: no node is in reach, so only this process is throttled", bucket.ErrUnavailable)
	}
	return nil
}

// Close returns the client's leases and ends its streams. Calls that still
// wait fail as unavailable. It is safe to call twice.
func (c *Client) Close() error {
	c.close()
	return nil
}

func (c *Client) shutDown() {
	_ = c.calls.Follow(context.Background(), shutdown.Finish(c.calls.Stopping())) // No step of it is vital.
	c.calls.Close()
	c.router.Report()
	c.stop()
	c.running.Wait()
}
