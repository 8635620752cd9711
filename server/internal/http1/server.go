// Package http1 runs an http.Handler on HTTP/1.1 connections, with net/http's
// parser and a plainer loop than its server's.
//
// For each request that server starts a goroutine to watch for a hang-up, and
// moves five deadlines: together more than a check costs. Here a handler that
// is going to wait asks for the watch, with UntilHangUp, and deadlines move
// about once a second. A request's own context never ends, and a handler must
// not change or keep a request, which may be used again.
package http1

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"
)

// acceptPause follows a failed Accept, which usually means that descriptors ran out.
const acceptPause = 20 * time.Millisecond

// Config is what a Server needs. Only TLS is optional.
type Config struct {
	Handler        http.Handler
	TLS            *tls.Config
	MaxHeaderBytes int
	ReadTimeout    time.Duration // for a request, from its first byte or from connecting
	WriteTimeout   time.Duration // for each write
	IdleTimeout    time.Duration // between requests
	Logger         *slog.Logger
}

// Server serves one listener.
type Server struct {
	cfg      Config
	listener net.Listener
	workers  sync.WaitGroup

	stopping, stopped context.Context // idle connections are closed; all are
	stop, abort       context.CancelFunc
}

// Start serves l until Shutdown. Its connections must have CloseWrite.
func Start(l net.Listener, cfg Config) *Server {
	s := &Server{cfg: cfg, listener: l}
	s.stopping, s.stop = context.WithCancel(context.Background())
	s.stopped, s.abort = context.WithCancel(context.Background())
	s.workers.Go(s.accept)
	return s
}

func (s *Server) accept() {
	for failing := false; ; {
		raw, err := s.listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err == nil:
			s.workers.Go(newConn(s, raw.(halfCloser)).serve)
		case !failing:
			s.cfg.Logger.Warn("cannot accept a connection", "error", err)
			fallthrough
		default:
			time.Sleep(acceptPause)
		}
		failing = err != nil
	}
}

// Shutdown closes the listener, and each connection once it has been answered.
// When ctx ends it closes them all, and still waits for their handlers.
func (s *Server) Shutdown(ctx context.Context) error {
	s.listener.Close()
	s.stop()
	inTime := context.AfterFunc(ctx, s.abort)
	if s.workers.Wait(); inTime() {
		return nil
	}
	return ctx.Err()
}
