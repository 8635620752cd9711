// Package daemon runs a standalone node from start to exit: the node, its
// faces and its credential files, started and stopped in the order that fails
// no call.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/rlnode/rlnode/internal/limitsfile"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/server"
)

// callGrace is how long calls in flight get once the ports have closed, beyond
// the wait for a fail-over.
const callGrace = 5 * time.Second

// Config says what to run. The secrets and tokens of Node and Server come from Files.
type Config struct {
	Node   node.Config
	Server server.Config
	Files  Files
	Logger *slog.Logger

	// ShutdownDelay is the least time from /readyz failing to the ports
	// closing, for load balancers to notice.
	ShutdownDelay time.Duration
}

type daemon struct {
	cfg    Config
	log    *slog.Logger
	node   *node.Node
	server *server.Server

	mu                           sync.Mutex // It makes reloads run one at a time.
	secrets, tokens, adminTokens credentialFile
	access                       access
}

// Run serves until ctx ends, then drains and returns nil. Its faces answer while
// the node still waits for its cluster, so that an operator can see why and act.
// Each signal on reload has it read all its files again.
func Run(ctx context.Context, cfg Config, reload <-chan os.Signal) error {
	d := &daemon{cfg: cfg, log: cfg.Logger}
	if err := d.start(ctx); err != nil {
		return err
	}
	running, cancel := context.WithCancel(ctx)
	defer cancel()
	var watchers sync.WaitGroup
	d.watchCredentials(running, &watchers)
	watchers.Go(func() { d.reloadOn(running, reload) })

	if err := d.node.WaitReady(ctx); err != nil {
		if ctx.Err() != nil {
			d.log.Info("stopped before joining")
			err = nil
		}
		cancel()
		watchers.Wait()
		return errors.Join(err, d.close()) // No load balancer has seen it ready, so none needs time to notice.
	}
	d.log.Info("ready", "name", d.node.Name(), "listen", d.node.Addr(), "http", d.server.HTTPAddr(), "grpc", d.server.GRPCAddr())
	<-ctx.Done()
	watchers.Wait()
	return d.stop()
}

func (d *daemon) start(ctx context.Context) (err error) {
	if err := d.readCredentials(); err != nil {
		return err
	}
	faces, member := d.cfg.Server, d.cfg.Node
	faces.Tokens, faces.AdminTokens, faces.Logger = d.tokens.lines, d.adminTokens.lines, d.log
	faces.RequireCredential = d.tokens.path != "" || d.adminTokens.path != ""
	if faces.Callers, err = d.startAccess(); err != nil {
		return err
	}
	member.Secrets, member.Logger = d.secrets.lines, d.log

	if d.server, err = server.Listen(faces); err != nil {
		return err
	}
	member.ClientAddr = d.server.GRPCAddr()
	member.DrainTimeout = min(member.DrainTimeout, time.Second) // stop uses the configured timeout, so Close must not wait that long again.
	d.log.Info("starting", "version", faces.Version, "http", d.server.HTTPAddr(), "grpc", d.server.GRPCAddr())
	if d.node, err = node.StartInBackground(ctx, member); err != nil {
		d.closeFaces()
		return err
	}
	d.server.Serve(d.node)
	return nil
}

// stop hands the node's keys over, and gives load balancers time to notice.
func (d *daemon) stop() error {
	d.log.Info("draining")
	noticed := time.After(d.cfg.ShutdownDelay)
	ctx, cancel := context.WithTimeout(context.Background(), d.cfg.Node.DrainTimeout)
	defer cancel()
	if err := d.node.Drain(ctx); err != nil {
		d.log.Warn("the hand-over did not finish", "error", err)
	}
	<-noticed
	if err := d.close(); err != nil {
		return err
	}
	d.log.Info("stopped")
	return nil
}

// close closes the node last: once drained it still answers by asking the
// others, so every call that a face has accepted gets its decision.
func (d *daemon) close() error {
	d.closeFaces()
	if err := d.node.Close(); err != nil {
		return fmt.Errorf("stop the node: %w", err)
	}
	return nil
}

func (d *daemon) closeFaces() {
	ctx, cancel := context.WithTimeout(context.Background(), d.cfg.Node.FailoverWait+callGrace)
	defer cancel()
	if err := d.server.Shutdown(ctx); err != nil {
		d.log.Warn("closed connections that were still in use", "error", err)
	}
}

func (d *daemon) reloadOn(ctx context.Context, signals <-chan os.Signal) {
	for {
		select {
		case <-signals:
			d.reload()
		case <-ctx.Done():
			return
		}
	}
}

func (d *daemon) reload() {
	ok := true
	for _, f := range d.credentials() {
		if reloadable(f.path) {
			ok = d.reloadCredential(f) && ok
		}
	}
	if d.cfg.Files.Access != "" {
		ok = d.reloadAccess() && ok
	}
	if reloadable(d.cfg.Node.LimitsFile) {
		ok = d.applied("limits", d.node.Reload()) && ok
	}
	ok = d.applied("TLS or Envoy files", d.server.Reload()) && ok
	d.log.Info("reloaded", "complete", ok)
}

// reloadable is false for no path, and for a pipe, which is read once: opening
// it again would block, and with it the drain.
func reloadable(path string) bool { return path != "" && !limitsfile.IsPipe(path) }

func (d *daemon) applied(what string, err error) bool {
	if err != nil {
		d.log.Error("not reloaded; the old ones stay", "what", what, "error", err)
	}
	return err == nil
}
