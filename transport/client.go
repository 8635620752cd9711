package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/rlnode/rlnode/internal/core/redial"
	"github.com/rlnode/rlnode/internal/stream"
)

// ServeClient runs a stream that a client has opened, until the client leaves,
// its link fails or the stream is interrupted. It returns the stream's outcome.
func ServeClient(s stream.Frames, self Hello, e Endpoint) error {
	remote, err := readGreeting(s.Header())
	if err != nil {
		return err
	}
	if err := greet(self).checkVersion(remote); err != nil {
		return err
	}
	p := newPump(s, stream.MaxClientFrame, stream.MaxFrame)
	if b, ok := s.(stream.Bounded); ok {
		p.keep = b.Keep()
	}
	link, err := e.Open(remote.Hello, p)
	if err != nil {
		return err
	}
	if err := s.SendHeader(greet(self).metadata()); err != nil {
		link.Close()
		return err
	}
	if err := p.run(link); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// ClientConfig is what DialClient needs.
type ClientConfig struct {
	Self      Hello
	Endpoint  Endpoint
	Authority string      // the host:port under which a proxy knows the nodes
	Token     string      // empty: none
	TLS       *tls.Config // nil: plaintext
}

// DialClient opens one connection and one stream to the node at addr, and blocks
// until it ends. It returns the cause, never nil. When ctx ends, what is queued
// is still sent, briefly.
func DialClient(ctx context.Context, addr string, cfg ClientConfig) error {
	err := runClient(ctx, addr, cfg, greet(cfg.Self))
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, io.EOF):
		return stream.Errorf(codes.Unavailable, "%s closed the stream", addr)
	}
	return err
}

// Denied reports whether DialClient failed because the node refused its credentials or its version.
func Denied(err error) bool {
	code := stream.CodeOf(err)
	return code == codes.Unauthenticated || code == codes.PermissionDenied
}

func runClient(ctx context.Context, addr string, cfg ClientConfig, self greeting) error {
	r := stream.Request{Method: stream.ClientMethod, Authority: cfg.Authority, Metadata: self.metadata(), TLS: cfg.TLS}
	if cfg.Token != "" {
		r.Metadata["authorization"] = []string{"Bearer " + cfg.Token}
	}
	s, err := self.call(ctx, addr, r, redial.ClientTimeout, redial.ClientTimeout)
	if err != nil {
		return err
	}
	defer s.abort()
	p := newPump(s.stream, stream.MaxFrame, stream.MaxClientFrame)
	link, err := cfg.Endpoint.Open(s.remote, p)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() {
		p.finish()
		time.AfterFunc(flushTimeout, s.abort)
	})()
	return p.run(link)
}
