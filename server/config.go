package server

import (
	"cmp"
	"log/slog"
	"time"
)

// Config says where a server listens and whom it trusts.
//
// With no credential configured every caller is an admin, which is allowed
// only on loopback or with Insecure. With any, every call but the health
// checks needs one, and reset, override, scale, forget and /debug/pprof need
// an admin's. Off loopback, tokens need TLS or Plaintext.
type Config struct {
	HTTP string // listen address; empty: off
	GRPC string // listen address; empty: off
	// Probes is a further listen address, which answers only the HTTP health checks; empty: off. A flood of
	// connections fills the kernel's queue of the port that it is aimed at, and no probe of that port gets past it.
	Probes string

	Tokens      []string // bearer tokens of clients
	AdminTokens []string // bearer tokens of admins
	// Callers, unless it is nil, names callers that may do less. A client certificate
	// then grants nothing unless one of them, or AdminNames, has its name.
	Callers []Caller
	// RequireCredential keeps a server closed that starts with no tokens and no client CA.
	RequireCredential bool

	CertFile     string   // PEM; with KeyFile, every port speaks only TLS. The files are read again when they change
	KeyFile      string   // PEM
	ClientCAFile string   // PEM; a certificate that it signed is a client's credential
	AdminNames   []string // common names, or DNS, e-mail or URI names, that make a client certificate an admin's

	Insecure  bool // allow a face off loopback with no credential
	Plaintext bool // allow tokens off loopback with no TLS, where a service mesh encrypts the traffic

	EnvoyConfig string // a folder of envoyproxy/ratelimit files; empty: that face is off

	Bounds  Bounds
	Logger  *slog.Logger // default: slog.Default
	Version string       // shown in /v1/stats, /metrics and the status page
}

// Bounds keep a server's memory finite under any load. A zero field takes its
// default. Past a bound the server refuses at once.
type Bounds struct {
	Conns       int           // open connections on each face; default 16,384
	Streams     int           // open gRPC streams that are not single calls; default 16,384
	Calls       int           // calls being answered, waiting ones aside; default 4,096
	Waiting     int           // calls that are waiting; default 65,536
	BodyMemory  int           // bytes held at once for large requests and unread answers; default half of the memory for callers
	ReadTimeout time.Duration // for a client to send a request; default 10s
}

// Fixed bounds. A full batch of the longest keys fits in a body, and the
// headers that a proxy relays for forward-auth fit in a header.
const (
	maxBodyBytes   = 2 << 20
	maxHeaderBytes = 64 << 10
	maxWait        = time.Hour
	writeTimeout   = 30 * time.Second
	idleTimeout    = 2 * time.Minute
)

func (b Bounds) withDefaults() Bounds {
	return Bounds{
		Conns:       cmp.Or(b.Conns, 16_384),
		Streams:     cmp.Or(b.Streams, 16_384),
		Calls:       cmp.Or(b.Calls, 4096),
		Waiting:     cmp.Or(b.Waiting, 65_536),
		BodyMemory:  b.BodyMemory,
		ReadTimeout: cmp.Or(b.ReadTimeout, 10*time.Second),
	}
}
