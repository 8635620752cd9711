// Package server gives a node its public faces.
package server

import (
	"context"

	"github.com/rlnode/rlnode/node"
)

// Server is a node's HTTP and gRPC listeners.
type Server struct{}

// Listen validates cfg and binds. Until Serve, /healthz answers 200 and every call 503.
func Listen(cfg Config) (*Server, error) { panic("unwritten") }

// Serve starts answering from n, and returns at once.
func (s *Server) Serve(n *node.Node) { panic("unwritten") }

// HTTPAddr returns the bound address, or "" if the face is off.
func (s *Server) HTTPAddr() string { panic("unwritten") }

// GRPCAddr returns the bound address, or "" if the face is off.
func (s *Server) GRPCAddr() string { panic("unwritten") }

// SetTokens replaces the bearer tokens. On an error the old ones stay.
func (s *Server) SetTokens(tokens, adminTokens []string) error { panic("unwritten") }

// Reload reads the TLS and Envoy files again. It does not reload the node's limits.
func (s *Server) Reload() error { panic("unwritten") }

// Shutdown ends waiters and streams, lets other calls finish until ctx ends,
// and closes the listeners. It does not close the node.
func (s *Server) Shutdown(ctx context.Context) error { panic("unwritten") }
