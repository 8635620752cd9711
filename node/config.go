package node

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/roster"
	"github.com/rlnode/rlnode/transport"
)

// Config says how a node runs. The zero Config is a working single node.
type Config struct {
	// Name is unique in the cluster, and decides which keys the node holds.
	// The default is the host's name and the cluster port.
	Name string
	// Cluster keeps clusters apart: nodes with different values never mix.
	// The default is "rlnode".
	Cluster string
	// Listen is the cluster port, for gossip and peers. Empty means
	// 127.0.0.1:7420 if there are seeds, and no port if there are none.
	Listen string
	// Advertise is the address that peers use, if it is not Listen's.
	Advertise string
	// Join lists seeds as host:port. It may include this node, and a name may
	// have many addresses. With no seeds the node founds a cluster.
	Join []string
	// Zone puts the copies of a key in different zones, where there are several.
	Zone string
	// Replicas is the number of copies of each bucket, the owner's included.
	// The default, 2, survives any one failure; each further one adds a hop to
	// every yes. The highest value among the members applies.
	Replicas int
	// ClientAddr is where this node's server.Server listens for gRPC, so that
	// clients can reach every node. A wildcard host means Advertise's.
	ClientAddr string

	// Secrets authenticate and encrypt all traffic between nodes. The first is
	// used and all are accepted, which allows rotation. See rlnode keygen.
	Secrets []string
	// Insecure allows a cluster port off loopback with no secret.
	Insecure bool

	// LimitsFile is a limits file, or a folder of them. It is reloaded when it changes.
	LimitsFile string
	// Limits is the text of a limits file, in place of LimitsFile.
	Limits []byte
	// DataDir keeps buckets and overrides through a restart of the whole
	// cluster. Durable limits need one on every node.
	DataDir string
	// MaxMemory is the most bytes that buckets and overrides may take. The default is 512 MiB, which
	// is room for about eight million copies of short keys, or a quarter of a smaller container's memory limit.
	MaxMemory int64

	// FailoverWait is how long a call waits for an answer before it fails as
	// unavailable. The default, a second, outlasts the fail-over after a crash.
	// If the members are far apart, ten of their round trips are added.
	FailoverWait time.Duration
	// DrainTimeout bounds the hand-over in Close. The default, 20 s, fits in
	// the 30 s that Kubernetes gives a pod.
	DrainTimeout time.Duration

	// Logger defaults to slog.Default. Keys are logged only by LogRefusals.
	Logger *slog.Logger
	// LogRefusals is the most refused checks that are logged in a second, each with its
	// key, rule and reason. The default is none.
	LogRefusals int
	// Observer, if set, is told of each check, wait and batch. See package tracing.
	Observer bucket.Observer
}

const (
	minMemory    = 1 << 20
	maxNameBytes = 128
)

// defaultMemory leaves room for the program that embeds the node: a member's failure
// adds half to the buckets, and Go's collector lets the heap reach twice what is live.
func defaultMemory(container uint64) int64 {
	const most = 512 << 20
	if container == 0 {
		return most
	}
	return max(int64(min(container/4, most)), minMemory)
}

// withDefaults checks c, and fills in every default but the name's.
func (c Config) withDefaults() (Config, error) {
	c.Cluster, c.Replicas = cmp.Or(c.Cluster, "rlnode"), cmp.Or(c.Replicas, 2)
	if c.MaxMemory == 0 {
		container, _ := memlimit.FromCgroup() // With an error it is 0, and nothing is known to limit the process.
		c.MaxMemory = defaultMemory(container)
	}
	c.FailoverWait, c.DrainTimeout = cmp.Or(c.FailoverWait, time.Second), cmp.Or(c.DrainTimeout, 20*time.Second)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.Listen == "" && (len(c.Join) > 0 || c.Advertise != "") {
		c.Listen = net.JoinHostPort("127.0.0.1", strconv.Itoa(transport.DefaultPort))
	}
	switch {
	case c.Replicas < 1 || c.Replicas > roster.MaxReplicas:
		return c, fmt.Errorf("replicas: %d is not between 1 and %d", c.Replicas, roster.MaxReplicas)
	case c.MaxMemory < minMemory:
		return c, fmt.Errorf("max-memory: %d bytes is under the least, 1 MiB", c.MaxMemory)
	case c.FailoverWait < 0 || c.FailoverWait > time.Minute:
		return c, fmt.Errorf("failover-wait: %s is not between zero and a minute", c.FailoverWait)
	case c.DrainTimeout < 0:
		return c, fmt.Errorf("drain-timeout: %s is negative", c.DrainTimeout)
	case c.LogRefusals < 0:
		return c, fmt.Errorf("log-refusals: %d is negative", c.LogRefusals)
	case c.LimitsFile != "" && c.Limits != nil:
		return c, errors.New("limits: set LimitsFile or Limits, not both")
	}
	return c, errors.Join(checkName("name", c.Name), checkName("cluster", c.Cluster), checkName("zone", c.Zone))
}

func checkName(field, name string) error {
	if len(name) > maxNameBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("%s: %q is not printable text of at most %d bytes", field, name, maxNameBytes)
	}
	return nil
}

// defaultName names a node that listens at addr, which may be empty.
func defaultName(addr string) (string, error) {
	host, err := os.Hostname()
	if err != nil {
		return "", fmt.Errorf("name: not set, and the host has none: %w", err)
	}
	if _, port, err := net.SplitHostPort(addr); err == nil {
		return host + ":" + port, nil
	}
	return host, nil
}

// clientAddr replaces a wildcard host in listen with that of the cluster address.
func clientAddr(listen, cluster string) string {
	host, port, err := net.SplitHostPort(listen)
	if err != nil || host != "" && !net.ParseIP(host).IsUnspecified() {
		return listen
	}
	if host, _, err = net.SplitHostPort(cluster); err != nil {
		return ""
	}
	return net.JoinHostPort(host, port)
}
