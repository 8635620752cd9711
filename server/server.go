// Package server gives a node its public faces: the HTTP and gRPC APIs,
// forward-auth for reverse proxies, Envoy's and Gubernator's protocols,
// Prometheus metrics and the status page.
//
// A server binds before its node starts, so that a bad address or credential
// is reported early. It serves a node that still waits for its cluster too:
//
//	s, err := server.Listen(server.Config{HTTP: "127.0.0.1:7421", GRPC: "127.0.0.1:7422"})
//	n, err := node.StartInBackground(ctx, node.Config{ClientAddr: s.GRPCAddr()})
//	s.Serve(n)
//	defer s.Shutdown(ctx)
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/audit"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/frontend/envoy"
	"github.com/rlnode/rlnode/internal/frontend/gubernator"
	"github.com/rlnode/rlnode/metrics"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/server/internal/httpserve"
)

var (
	errStarting = fmt.Errorf("%w: the node is starting", bucket.ErrUnavailable)
	errStopping = fmt.Errorf("%w: the node is shutting down", bucket.ErrUnavailable)
)

// Server is a node's HTTP and gRPC listeners.
type Server struct {
	log     *slog.Logger
	version string
	bounds  Bounds
	trust   *trust
	reloads *reloads
	load    *load
	rules   ruleCache
	audit   *audit.Log
	latency latency

	// Serve sets node before serving. Every route to it checks serving first.
	node    *node.Node
	serving atomic.Bool

	envoy      *envoy.Service // nil when off
	gubernator *gubernator.Service
	registry   *prometheus.Registry
	health     *health.Server

	httpListener, grpcListener, probeListener net.Listener // nil when off

	http, probes *httpserve.Server
	grpc         *grpc.Server

	stopping context.Context // ends when Shutdown begins
	stop     context.CancelFunc
	wg       sync.WaitGroup
}

// Listen validates cfg and binds. Until Serve, /healthz answers 200, and
// /readyz and every call "unavailable".
func Listen(cfg Config) (*Server, error) {
	s := &Server{
		log:     cmp.Or(cfg.Logger, slog.Default()),
		version: cfg.Version,
		bounds:  cfg.Bounds.withDefaults(),
	}
	s.audit = audit.New(s.log, func(limit string) bucket.Rule { return s.node.RuleOf(limit) }) // The node comes later.
	s.latency = newLatency()
	s.reloads = &reloads{log: s.log, failed: map[string]error{}}
	var err error
	if s.load, err = newLoad(s.bounds); err != nil {
		return nil, err
	}
	if s.trust, err = newTrust(cfg, s.log); err != nil {
		return nil, err
	}
	if cfg.EnvoyConfig != "" {
		if s.envoy, err = envoy.New(guarded{s, ops.Envoy}, cfg.EnvoyConfig, s.log); err != nil {
			return nil, err
		}
	}
	if err := s.bindAll(cfg); err != nil {
		return nil, err
	}

	s.stopping, s.stop = context.WithCancel(context.Background())
	limiter := guarded{s, ops.GubernatorCheck}
	s.gubernator = gubernator.New(limiter, s.gubernatorHealth, limiter.mayReset)
	s.registry = s.newRegistry()
	s.health = health.NewServer()
	s.publishHealth()
	s.trust.watchTLS(s.stopping, &s.wg, s.reloads)
	if s.httpListener != nil {
		s.startHTTP()
	}
	if s.grpcListener != nil {
		s.startGRPC()
	}
	if s.probeListener != nil {
		s.startProbes()
	}
	return s, nil
}

// bindAll binds every address of cfg, or none.
func (s *Server) bindAll(cfg Config) (err error) {
	if s.httpListener, err = bind("http", cfg.HTTP, s.trust.expose); err == nil {
		s.grpcListener, err = bind("grpc", cfg.GRPC, s.trust.expose)
	}
	if err == nil {
		// Health checks need no credential, so their port may be open to anyone.
		s.probeListener, err = bind("probes", cfg.Probes, func(string, *net.TCPAddr) error { return nil })
	}
	for _, l := range []net.Listener{s.httpListener, s.grpcListener} {
		if err != nil && l != nil {
			l.Close()
		}
	}
	return err
}

// bind resolves addr first, so that an unprotected face is never open, even briefly.
func bind(face, addr string, expose func(string, *net.TCPAddr) error) (net.Listener, error) {
	if addr == "" {
		return nil, nil
	}
	tcp, err := net.ResolveTCPAddr("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("%s address %q: %w", face, addr, err)
	}
	if err := expose(face, tcp); err != nil {
		return nil, fmt.Errorf("%s address %q is not loopback, and %w", face, addr, err)
	}
	l, err := net.ListenTCP("tcp", tcp)
	if err != nil {
		return nil, fmt.Errorf("%s address %q: %w", face, addr, err)
	}
	return l, nil
}

// Serve starts answering from n, and returns at once. Call it once. While n is
// not ready, /readyz and the gRPC health service fail, and everything else is served.
func (s *Server) Serve(n *node.Node) {
	s.node = n
	n.AuditTo(s.audit)
	s.registry.MustRegister(metrics.Collector(n))
	s.load.resize(n.Capacity())
	s.serving.Store(true)

	s.publishHealth()
	s.wg.Go(s.followHealth)
	if s.envoy != nil {
		s.wg.Go(func() { s.envoy.Watch(s.stopping) })
	}
}

// HTTPAddr returns the bound address, or "" if the face is off.
func (s *Server) HTTPAddr() string { return addrOf(s.httpListener) }

// GRPCAddr returns the bound address, or "" if the face is off.
func (s *Server) GRPCAddr() string { return addrOf(s.grpcListener) }

// ProbesAddr returns the bound address, or "" if that port is off.
func (s *Server) ProbesAddr() string { return addrOf(s.probeListener) }

func addrOf(l net.Listener) string {
	if l == nil {
		return ""
	}
	return l.Addr().String()
}

// SetTokens replaces the bearer tokens, and ends the streams whose credential
// no longer grants what it did. A server that has had a credential stays
// closed when the last one is removed. On an error the old tokens stay.
func (s *Server) SetTokens(tokens, adminTokens []string) error {
	return s.regrant(func(g *grants) { g.tokens, g.adminTokens = tokens, adminTokens })
}

// SetCallers is SetTokens for Config.Callers. A credential that two of them have
// fails Listen. Here it is logged and lets neither in, so that it holds up no revocation.
func (s *Server) SetCallers(callers []Caller) error {
	return s.regrant(func(g *grants) { g.callers, g.named = callers, true })
}

func (s *Server) regrant(change func(*grants)) error {
	err := s.trust.update(change)
	if errors.Is(err, errShared) {
		s.log.Error("a credential is ambiguous", "error", err)
		return nil
	}
	return err
}

// ReportReload takes the outcome of reading a file of credentials again, such as the one behind
// SetTokens. An error is logged, and shows in the metrics and on the status page until nil is reported for what.
func (s *Server) ReportReload(what string, err error) { s.reloads.report(what, err) }

// Reload reads the TLS and Envoy files again; what is broken keeps its old
// contents. It does not reload the node's limits.
func (s *Server) Reload() error {
	err := s.trust.reloadTLS(s.reloads)
	if s.envoy != nil {
		err = errors.Join(err, s.envoy.Reload())
	}
	return err
}

// Shutdown ends waiters and streams, lets other calls finish until ctx ends,
// and closes the listeners. It does not close the node, and may be called twice.
func (s *Server) Shutdown(ctx context.Context) error {
	s.stop()
	s.health.Shutdown()

	var grpcDone sync.WaitGroup
	if s.grpc != nil {
		defer context.AfterFunc(ctx, s.grpc.Stop)()
		grpcDone.Go(s.grpc.GracefulStop)
	}
	var err error
	if s.http != nil {
		err = s.http.Shutdown(ctx)
	}
	grpcDone.Wait()
	if s.probes != nil { // last, since the process is alive while calls finish
		err = cmp.Or(err, s.probes.Shutdown(ctx))
	}
	s.wg.Wait()
	return err
}

// ready returns nil while a load balancer should send calls here.
func (s *Server) ready() error {
	switch {
	case s.stopping.Err() != nil:
		return errStopping
	case !s.serving.Load():
		return errStarting
	}
	return s.node.Ready()
}

func (s *Server) gubernatorHealth() (peers int, addr string, err error) {
	return len(s.node.Members()), s.GRPCAddr(), s.ready()
}
