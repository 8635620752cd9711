// Package metrics reports a node to Prometheus. It reads the node's own
// counters when scraped, so checks pay nothing for it, and it makes no series
// per key.
//
// A standalone node serves these at /metrics. A program that embeds a node
// registers them itself:
//
//	prometheus.MustRegister(metrics.Collector(n))
package metrics

import (
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rlnode/rlnode/api"
	counts "github.com/rlnode/rlnode/internal/limiter/stats"
	"github.com/rlnode/rlnode/node"
)

// Collector returns the metrics of n. Calls count on the node where they were
// made, so a sum over the nodes is the cluster's. To register several nodes in
// one registry, label them with [prometheus.WrapRegistererWith].
func Collector(n *node.Node) prometheus.Collector {
	desc := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("rlnode_"+name, help, labels, nil)
	}
	return &collector{
		node:      n,
		began:     time.Now(),
		checks:    desc("checks_total", "Checks, by limit and result.", "limit", "result"),
		shadowed:  desc("shadowed_total", "Allowed checks that a shadow limit would have refused.", "limit"),
		estimated: desc("estimated_total", "Allowed checks that a local_first limit answered from an allowance, with no network.", "limit"),
		keyless:   desc("keyless_total", "Checks with no key, which share one bucket.", "limit"),
		degraded:  desc("degraded_total", "Checks answered by on_unavailable during an outage.", "limit"),
		pauses:    desc("pauses_total", "Pauses asked for. The outbound transport asks for one on each provider 429.", "limit"),
		waiting:   desc("waiting", "Callers waiting now.", "limit"),
		waits:     desc("waits_total", "Waits that have ended.", "limit"),
		waitTime:  desc("wait_seconds_total", "Time spent in the waits that have ended.", "limit"),

		ready:           desc("ready", "1 while the node can answer and is not leaving."),
		startTime:       desc("start_time_seconds", "When this node began to report, in Unix time."),
		keys:            desc("keys", "Buckets held."),
		memory:          desc("memory_bytes", "Memory used by buckets."),
		maxMemory:       desc("max_memory_bytes", "The cap on memory used by buckets."),
		roster:          desc("roster", "The number of the roster in force."),
		members:         desc("members", "Members of the roster, by state.", "state"),
		unreachable:     desc("members_unreachable", "Members that this node cannot reach."),
		underReplicated: desc("under_replicated_partitions", "Partitions with fewer complete copies than configured."),
		diskError:       desc("disk_error", "1 while the data directory cannot be written."),
		limitsError:     desc("limits_file_error", "1 while the limits file is broken and the old rules apply."),
		limitsDiffer:    desc("limits_file_differs", "Members whose limits file differs from this node's."),
		disksFailing:    desc("members_disk_failing", "Members whose disk the cluster leaves out of durable writes."),
		clockSkew:       desc("clock_skew_seconds", "How far this host's wall clock is ahead of the time that the cluster trusts."),

		awaited:   desc("awaited", "1 for each node that this one waits for, to serve or to end a doubt.", "member", "reason"),
		doubt:     desc("doubt_partitions", "Partitions whose holders are all missing, so that their keys count as spent."),
		heldBack:  desc("held_back_partitions", "Partitions lost in the last minute, whose short limits count as spent at the loss."),
		lost:      desc("lost_partitions_total", "Partitions of this node whose every copy is gone for good."),
		foundings: desc("foundings_total", "New clusters that this node founded, or entered in their first moments."),
		noQuorum:  desc("no_quorum_total", "Times that this node carried on with no quorum, the missing members being gone for good."),
		merges:    desc("merges_total", "Times that this node left its cluster for another of the same name."),
	}
}

// TransportCollector reports the provider 429s that an outbound transport has
// seen. count is the transport's counter, and provider a name of your choice.
// It serves programs that use a client and so have no node to collect from.
func TransportCollector(provider string, count func() int64) prometheus.Collector {
	return prometheus.NewCounterFunc(prometheus.CounterOpts{
		Name:        "rlnode_provider_refusals_total",
		Help:        "Responses in which a provider refused a call as over its limit.",
		ConstLabels: prometheus.Labels{"provider": label(provider)},
	}, func() float64 { return float64(count()) })
}

type collector struct {
	node *node.Node
	// began lets an alert tell an event that no scrape came before from an old one.
	began time.Time

	checks, shadowed, estimated, keyless, degraded, pauses, waiting, waits, waitTime *prometheus.Desc

	ready, startTime, keys, memory, maxMemory, roster, members, unreachable        *prometheus.Desc
	underReplicated, diskError, limitsError, limitsDiffer, disksFailing, clockSkew *prometheus.Desc

	awaited, doubt, heldBack, lost, foundings, noQuorum, merges *prometheus.Desc
}

func (c *collector) Describe(ch chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{
		c.checks, c.shadowed, c.estimated, c.keyless, c.degraded, c.pauses, c.waiting, c.waits, c.waitTime,
		c.ready, c.startTime, c.keys, c.memory, c.maxMemory, c.roster, c.members, c.unreachable,
		c.underReplicated, c.diskError, c.limitsError, c.limitsDiffer, c.disksFailing, c.clockSkew,
		c.awaited, c.doubt, c.heldBack, c.lost, c.foundings, c.noQuorum, c.merges,
	} {
		ch <- d
	}
}

func (c *collector) Collect(ch chan<- prometheus.Metric) {
	out, stats := sink(ch), c.node.Stats()
	names, limitsErr := c.node.LimitNames(counts.MaxNames)

	// An idle limit is reported as zeros, so that its first event shows as an increase, while the bound on names has room.
	counted := make(map[string]bool, len(stats.Limits))
	for _, l := range stats.Limits {
		counted[l.Name] = true
		c.collectLimit(out, l)
	}
	for _, name := range names {
		if !counted[name] && len(counted) < counts.MaxNames {
			counted[name] = true
			c.collectLimit(out, node.LimitStats{Name: name})
		}
	}

	out.flag(c.ready, c.node.Ready() == nil)
	out.gauge(c.startTime, c.began.Unix())
	out.gauge(c.keys, stats.Keys)
	out.gauge(c.memory, stats.MemoryBytes)
	out.gauge(c.maxMemory, stats.MaxMemory)
	out.gauge(c.roster, int64(stats.Roster))
	out.gauge(c.underReplicated, int64(stats.UnderReplicated))
	out.flag(c.diskError, stats.DiskError != nil)
	out.flag(c.limitsError, limitsErr != nil)
	out <- prometheus.MustNewConstMetric(c.clockSkew, prometheus.GaugeValue, stats.ClockSkew.Seconds())
	c.collectMembers(out)
	c.collectLosses(out, &stats)
}

func (c *collector) collectLosses(out sink, stats *node.Stats) {
	for _, name := range stats.Awaited {
		out.gauge(c.awaited, 1, label(name), "not_ready")
	}
	for _, name := range stats.DoubtHolders {
		out.gauge(c.awaited, 1, label(name), "doubt")
	}
	out.gauge(c.doubt, int64(stats.DoubtPartitions))
	out.gauge(c.heldBack, int64(stats.HeldBackPartitions))
	out.counter(c.lost, stats.LostPartitions)
	out.counter(c.foundings, stats.Foundings)
	out.counter(c.noQuorum, stats.NoQuorum)
	out.counter(c.merges, stats.Merges)
}

func (c *collector) collectLimit(out sink, l node.LimitStats) {
	name := label(l.Name)
	out.counter(c.checks, l.Allowed, name, "allowed")
	out.counter(c.checks, l.Refused, name, "refused")
	out.counter(c.checks, l.Unavailable, name, "unavailable")
	out.counter(c.checks, l.OutOfMemory, name, "out_of_memory")
	out.counter(c.shadowed, l.Shadowed, name)
	out.counter(c.estimated, l.Estimated, name)
	out.counter(c.keyless, l.Keyless, name)
	out.counter(c.degraded, l.Degraded, name)
	out.counter(c.pauses, l.Pauses, name)
	out.gauge(c.waiting, l.Waiting, name)
	out.counter(c.waits, l.Waits, name)
	out <- prometheus.MustNewConstMetric(c.waitTime, prometheus.CounterValue, l.WaitTime.Seconds(), name)
}

func (c *collector) collectMembers(out sink) {
	states := map[string]int64{"joining": 0, "active": 0, "draining": 0, "failed": 0}
	var unreachable, differ, disksFailing int64
	for _, m := range c.node.Members() {
		states[m.State]++
		if !m.Reachable {
			unreachable++
		}
		if m.LimitsDiffer {
			differ++
		}
		if m.Disk == api.DiskFailing {
			disksFailing++
		}
	}
	for state, n := range states {
		out.gauge(c.members, n, state)
	}
	out.gauge(c.unreachable, unreachable)
	out.gauge(c.limitsDiffer, differ)
	out.gauge(c.disksFailing, disksFailing)
}

// label quotes a name that is not UTF-8, which Prometheus rejects, or that has control characters, which
// it passes on raw. It also quotes one that starts with a quote, so that no two names share a label.
func label(name string) string {
	if utf8.ValidString(name) && !strings.ContainsFunc(name, unicode.IsControl) && !strings.HasPrefix(name, `"`) {
		return name
	}
	return strconv.Quote(name)
}

type sink chan<- prometheus.Metric

func (s sink) counter(d *prometheus.Desc, v int64, labels ...string) {
	s <- prometheus.MustNewConstMetric(d, prometheus.CounterValue, float64(v), labels...)
}

func (s sink) gauge(d *prometheus.Desc, v int64, labels ...string) {
	s <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, float64(v), labels...)
}

func (s sink) flag(d *prometheus.Desc, set bool) {
	if set {
		s.gauge(d, 1)
	} else {
		s.gauge(d, 0)
	}
}
