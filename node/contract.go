// Package node runs one member of an rlnode cluster inside a Go program.
package node

import (
	"context"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"

	"github.com/rlnode/rlnode/bucket"
)

// Config says how a node runs. The zero Config is a working single node.
type Config struct {
	Name       string   // unique in the cluster; default: host name and port
	Cluster    string   // nodes of different clusters never mix; default "rlnode"
	Listen     string   // the cluster port; empty with no Join opens none
	Advertise  string   // the address that peers use; default: from Listen
	Join       []string // seeds, as host:port; may include this node
	Zone       string
	ClientAddr string // where ServeClients' server listens, so that clients find every node; a wildcard host means Advertise's
	Replicas   int    // copies of each bucket, the owner's included; default 2

	Secrets  []string // cluster secrets: the first is used, all are accepted
	Insecure bool     // allow a port off loopback with no secret

	LimitsFile string // watched for changes
	Limits     []byte // the text of a limits file, in place of LimitsFile
	DataDir    string
	MaxMemory  int64 // bytes for buckets; default 512 MiB

	FailoverWait time.Duration // how long a call waits out a fail-over; default 1s
	DrainTimeout time.Duration // how long Close may hand over; default 20s

	Logger *slog.Logger // default: slog.Default
	Tracer trace.Tracer // nil: no spans
}

// Node is a running member.
type Node struct{ bucket.Limiter }

// Start returns once the node can answer.
func Start(ctx context.Context, cfg Config) (*Node, error) { panic("unwritten") }

// Close hands the node's keys over and stops it.
func (n *Node) Close() error { panic("unwritten") }

// Drain hands the node's keys over. The node answers until Close.
func (n *Node) Drain(ctx context.Context) error { panic("unwritten") }

// Name returns the node's name.
func (n *Node) Name() string { panic("unwritten") }

// Addr returns the address that peers use.
func (n *Node) Addr() string { panic("unwritten") }

// Ready returns nil while the node can answer and is not leaving.
func (n *Node) Ready() error { panic("unwritten") }

// Member describes one member of the roster.
type Member struct {
	Name      string  `json:"name"`
	State     string  `json:"state"` // joining, active, draining or failed
	Addr      string  `json:"addr"`
	Zone      string  `json:"zone,omitempty"`
	Self      bool    `json:"self"`
	Reachable bool    `json:"reachable"`
	Share     float64 `json:"share"` // of the partitions that it owns, 0 to 1
	// LimitsDiffer says that its limits file differs from this node's.
	LimitsDiffer bool `json:"limits_differ"`
}

// Members lists the roster by name.
func (n *Node) Members() []Member { panic("unwritten") }

// Forget declares that an unreachable member is gone for good.
func (n *Node) Forget(name string) error { panic("unwritten") }

// Reload reads the limits file again. On an error the old rules stay.
func (n *Node) Reload() error { panic("unwritten") }

// SetSecrets replaces Config.Secrets, for rotation.
func (n *Node) SetSecrets(secrets []string) error { panic("unwritten") }

// Limit describes one limit of the limits file, or one that was overridden or scaled.
type Limit struct {
	Name      string
	Rule      bucket.Rule
	Tiers     map[string]bucket.Rule
	Keys      map[string]bucket.Rule // from the file
	Overrides map[string]bucket.Rule // set at run time
	Scale     float64
	Throttle  float64 // the lowest throttle of every key now in force, or 1
}

// Limits lists the limits by name, with the error of the last reload, if it failed.
func (n *Node) Limits() ([]Limit, error) { panic("unwritten") }

// SetOverride gives one key a rule of its own on every node. The zero Rule removes it.
func (n *Node) SetOverride(limit, key string, rule bucket.Rule) error { panic("unwritten") }

// SetScale multiplies every rule of a limit by factor on every node. 1 removes it.
func (n *Node) SetScale(limit string, factor float64) error { panic("unwritten") }

// KeyCount is one key's traffic.
type KeyCount struct {
	Key     string `json:"key"`
	Allowed int64  `json:"allowed"`
	Denied  int64  `json:"denied"`
}

// Top returns a limit's busiest keys in the last minute, across the cluster, busiest first.
func (n *Node) Top(ctx context.Context, limit string, count int) ([]KeyCount, error) {
	panic("unwritten")
}

// LimitStats counts the calls made on one limit since the start.
type LimitStats struct {
	Name        string
	Allowed     int64
	Refused     int64
	Shadowed    int64 // allowed, but would have been refused
	Degraded    int64
	Unavailable int64
	OutOfMemory int64
	Pauses      int64
	Waiting     int64 // now
	Waits       int64
	WaitTime    time.Duration
}

// Stats is a node's counters.
type Stats struct {
	Limits          []LimitStats // by name; a bounded number, the rest under "(other)"
	Keys            int64
	MemoryBytes     int64
	MaxMemory       int64
	Roster          uint64
	UnderReplicated int   // partitions with fewer complete copies than Config.Replicas
	LostPartitions  int64 // restarted because every holder was lost
	DiskError       error
}

// Stats returns this node's counters. Calls count where they were made.
func (n *Node) Stats() Stats { panic("unwritten") }

// ClusterStats sums the limits' counters over the members that answer.
func (n *Node) ClusterStats(ctx context.Context) ([]LimitStats, error) { panic("unwritten") }

// ServeClients registers on s the stream that package client uses. admin says
// whether a stream's caller may reset keys.
func (n *Node) ServeClients(s grpc.ServiceRegistrar, admin func(context.Context) bool) {
	panic("unwritten")
}
