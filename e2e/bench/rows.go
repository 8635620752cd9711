package main

import (
	"fmt"
	"slices"
	"time"
)

// row is one kind of work, and those who compete at it.
type row struct {
	name, title string
	work        work
	contenders  []contender
	goals       goals

	memory  bool          // weigh the keys in place of timing calls
	delay   time.Duration // if set, every connection passes through a proxy that adds this to a round trip
	restart bool          // a run lasts until each node has been restarted
}

// goals are what a row asks of each of our contenders.
type goals struct {
	Ratios    []ratio       `json:",omitempty"`
	NoAllocs  bool          `json:",omitempty"`
	MaxBytes  float64       `json:",omitempty"` // for each key and copy
	MaxP50    time.Duration `json:",omitempty"`
	Local     float64       `json:",omitempty"` // the least share of yeses from allowances
	UseOfRate float64       `json:",omitempty"`
	CostOver  string        `json:",omitempty"` // no target: report the time added to this contender's
}

// ratio compares decisions a second with a peer's.
type ratio struct {
	Peer   string
	Target float64 // 0: only report it
}

func against(peer string, target float64) goals { return goals{}.and(peer, target) }

func (g goals) and(peer string, target float64) goals {
	g.Ratios = append(slices.Clone(g.Ratios), ratio{peer, target})
	return g
}

func (g goals) withoutAllocs() goals {
	g.NoAllocs = true
	return g
}

// uniform is the usual work: 100,000 keys, equally likely, all admitted.
func uniform(callers int) work {
	return work{Limit: limitUsual, Keys: keySpec{Count: 100_000}, Callers: callers, Batch: 1, TimeEvery: 1, MinAdmitted: 1, MaxAdmitted: 1}
}

func (w work) on(limit string, keys keySpec) work {
	w.Limit, w.Keys = limit, keys
	return w
}

// sampled is for calls that take little longer than reading the clock. The
// interval is prime, so that it does not fall in step with a lease's size.
func (w work) sampled() work {
	w.TimeEvery = 61
	return w
}

func (w work) admitting(least, most float64) work {
	w.MinAdmitted, w.MaxAdmitted = least, most
	return w
}

// both is our contender with and without a cluster secret, and then the peers.
func both(c contender, peers ...contender) []contender {
	return append([]contender{c, c.withSecret()}, peers...)
}

func allRows() []row {
	return slices.Concat(embeddedRows(), standaloneRows(), featureRows(), billingRows(), inputRows(), networkRows(), localFirstRows(), sdkRows())
}

func embeddedRows() []row {
	field := both(ours(faceNode), theGubernator(faceInstance), theRedis())
	alone := theGubernator(faceInstance).sized(1)
	alone.tunings = nil // they concern forwarding
	hot := keySpec{Count: 1, Elsewhere: true}
	return []row{
		{name: "1", title: "Embedded, 1 caller", work: uniform(1), contenders: field, goals: against("Gubernator", 2).and("Redis", 0)},
		{name: "2", title: "Embedded, 64 callers", work: uniform(64), contenders: field, goals: against("Gubernator", 2).and("Redis", 2)},
		{name: "3", title: "Embedded, 512 callers", work: uniform(512), contenders: field, goals: against("Gubernator", 2).and("Redis", 3)},
		{
			name: "4-admitted", title: "Hot key owned elsewhere, admitted", work: uniform(64).on(limitHot, hot).sampled(),
			contenders: field, goals: against("Redis", 80).withoutAllocs(),
		},
		{
			name: "4-refused", title: "Hot key owned elsewhere, refused", work: uniform(64).on(limitSpent, hot).sampled().admitting(0, 0),
			contenders: field, goals: against("Redis", 80).withoutAllocs(),
		},
		{
			name: "5", title: "One node, 1 caller", work: uniform(1).sampled(),
			contenders: []contender{ours(faceNode).sized(1), alone, theRateMap()}, goals: against("x/time/rate", 1).withoutAllocs(),
		},
		{
			name: "6", title: "Memory, 1M keys of 20 bytes", work: uniform(1).on(limitUsual, keySpec{Count: 1_000_000}), memory: true,
			contenders: []contender{ours(faceNode), alone, theRedis()}, goals: goals{MaxBytes: 64},
		},
	}
}

func standaloneRows() []row {
	clients := both(ours(faceClient), theRedis())
	batches := uniform(16)
	batches.Batch = 100
	return []row{
		{name: "7-64", title: "Go client, 64 callers", work: uniform(64), contenders: clients, goals: against("Redis", 1.5)},
		{name: "7-512", title: "Go client, 512 callers", work: uniform(512), contenders: clients, goals: against("Redis", 3)},
		{
			name: "8", title: "Unary gRPC, 64 callers", work: uniform(64), goals: against("Gubernator", 0).and("Empty server", 0.75),
			contenders: both(ours(faceGRPC), ours(faceEnvoy).named("rlnode, Envoy's protocol"), theGubernator(faceV1GRPC), emptyServer(faceGRPC)),
		},
		{
			name: "9", title: "gRPC, 100 checks a call, 16 callers", work: batches, goals: against("Redis", 2.5),
			contenders: both(ours(faceGRPC), theGubernator(faceV1GRPC), theRedis(), emptyServer(faceGRPC)),
		},
		{
			name: "10", title: "HTTP, 64 callers", work: uniform(64), goals: against("Gubernator", 0).and("Empty server", 0.75),
			contenders: both(ours(faceHTTP), theGubernator(faceV1HTTP), emptyServer(faceHTTP)),
		},
	}
}

// featureRows, inputRows and networkRows are embedded with 64 callers, unless their titles differ.
func featureRows() []row {
	node := ours(faceNode)
	tokens := node.named("Token bucket").asBaseline()
	return []row{
		{
			name: "durable", title: "Durable limit; Redis with appendfsync always", work: uniform(64).on(limitDurable, keySpec{Count: 100_000}),
			contenders: []contender{node, theRedis()}, goals: against("Redis", 1),
		},
		{
			// A leaky bucket refuses the rare pair of calls that meet on one key.
			name: "algorithms", title: "Each algorithm", work: uniform(64).admitting(0.99, 1), goals: against(tokens.name, 0.6),
			contenders: []contender{
				tokens, node.named("Fixed window").under("fixed"), node.named("Sliding window, small").under("sliding-small"),
				node.named("Sliding window, large").under("sliding-large"), node.named("Leaky bucket").under("leaky"),
				ours(facePermits).named("Concurrency (take and release count as two)").under("permits"),
			},
		},
		{
			name: "group", title: "User, tenant and global limit at once", work: uniform(64), goals: against(tokens.name, 0.4),
			contenders: []contender{tokens, ours(faceGroup).named("Three levels")},
		},
		{
			name: "waiters", title: "Waiters on one key", work: uniform(64).on(limitPaced, keySpec{Count: 1, Elsewhere: true}),
			contenders: []contender{ours(faceWait)}, goals: goals{UseOfRate: 0.99},
		},
		{
			name: "middleware", title: "net/http middleware, one node, 1 caller", work: uniform(1).sampled(), goals: goals{CostOver: "Check alone"},
			contenders: []contender{ours(faceGuard).sized(1).named("Guarded handler"), node.sized(1).named("Check alone").asBaseline()},
		},
		{
			name: "auth", title: "Forward-auth", work: uniform(64), goals: against("Empty server", 0),
			contenders: []contender{ours(faceAuth), emptyServer(faceAuth)},
		},
		{
			name: "v1-grpc", title: "Gubernator's gRPC API", work: uniform(64), goals: against("Gubernator", 0),
			contenders: []contender{ours(faceV1GRPC), theGubernator(faceV1GRPC)},
		},
		{
			name: "v1-http", title: "Gubernator's HTTP API", work: uniform(64), goals: against("Gubernator", 0),
			contenders: []contender{ours(faceV1HTTP), theGubernator(faceV1HTTP)},
		},
	}
}

func inputRows() []row {
	keyed := func(name, title, limit string, keys keySpec) row {
		return row{
			name: name, title: title, work: uniform(64).on(limit, keys),
			contenders: []contender{ours(faceNode), theRedis()}, goals: against("Redis", 0),
		}
	}
	zipf := keyed("zipf", "100,000 keys, Zipf with exponent 1.1", limitDeep, keySpec{Count: 100_000, Zipf: 1.1})
	zipf.contenders = append(zipf.contenders, theGubernator(faceInstance))
	few := keyed("keys-100", "100 keys", limitDeep, keySpec{Count: 100})
	zipf.work, few.work = zipf.work.sampled(), few.work.sampled()
	return []row{
		zipf, few,
		keyed("keys-1m", "1M keys", limitUsual, keySpec{Count: 1_000_000}),
		keyed("keys-10m", "10M keys", limitUsual, keySpec{Count: 10_000_000}),
		keyed("keys-long", "Keys of 500 bytes", limitUsual, keySpec{Count: 100_000, Prefix: "tenant/project/", Repeat: 32}),
		keyed("keys-unicode", "Non-ASCII keys of 65 bytes", limitUsual, keySpec{Count: 100_000, Prefix: "žluťoučký-用户-пользователь", Repeat: 1}),
	}
}

func networkRows() []row {
	secured := func(name, title string, f face) row {
		return row{
			name: "tls-" + name, title: title + " with TLS and a token", work: uniform(64), goals: against("Plain", 0),
			contenders: []contender{ours(f).withTLS(), ours(f).named("Plain").asBaseline()},
		}
	}
	open := uniform(2048)
	open.Rate = 20_000
	openTitle := fmt.Sprintf("Open loop at %d a second", open.Rate)
	field := []contender{ours(faceNode).named("rlnode, embedded"), ours(faceClient).named("rlnode, Go client"), theRedis()}
	return []row{
		secured("client", "Go client", faceClient), secured("grpc", "Unary gRPC", faceGRPC), secured("http", "HTTP", faceHTTP),
		{
			name: "nodes", title: "1, 3 and 9 nodes", work: uniform(64).sampled(), goals: against("rlnode, 3-node", 0),
			contenders: []contender{oursSized(1), oursSized(3).asBaseline(), oursSized(9)},
		},
		{name: "open-steady", title: openTitle, work: open, contenders: field},
		{name: "open-restart", title: openTitle + ", during a rolling restart", work: open, contenders: field[1:2], restart: true},
		{
			name: "delay", title: "Network delay of 0.5 ms a round trip", work: uniform(64), delay: inRegion,
			contenders: append(slices.Clone(field), theReplicatedRedis()), goals: against("Redis", 0).and(theReplicatedRedis().name, 1.5),
		},
	}
}

// localFirstRows put each shape of traffic under 1000/m on each network.
func localFirstRows() (rows []row) {
	const keys = 100_000
	node, replicated := ours(faceNode), theReplicatedRedis()
	delayed := []contender{node, theRedis(), replicated}
	for _, shape := range []struct {
		name, title string
		keys        keySpec
		local       float64 // across regions; 0 for no such row
	}{
		{"uniform", "uniform keys", keySpec{Count: keys}, 0.99},
		// The faster a system is, the more of its calls find the busiest keys spent.
		{"zipf", "Zipf keys", keySpec{Count: keys, Zipf: 1.1}, 0.9},
		{"over", "a tenth of the keys over their limit", keySpec{Count: keys, Overdrawn: keys / 10}, 0},
	} {
		add := func(name, title string, w work, r row) {
			r.name, r.title = "local-"+name+"-"+shape.name, "local_first, "+title+", "+shape.title
			r.work = w.on(limitLocal, shape.keys).admitting(0, 1) // The ledger judges each key's answers.
			rows = append(rows, r)
		}
		alone := against("Redis", 100).and(replicated.name, 0).withoutAllocs()
		alone.MaxP50 = time.Microsecond
		add("delay", "0.5 ms a round trip, 64 callers", uniform(64).sampled(),
			row{contenders: delayed, delay: inRegion, goals: against("Redis", 15).and(replicated.name, 0)})
		add("one", "0.5 ms a round trip, 1 caller", uniform(1).sampled(), row{contenders: delayed, delay: inRegion, goals: alone})
		add("loopback", "loopback, 64 callers", uniform(64).sampled(), row{contenders: []contender{node, theRedis()}, goals: against("Redis", 5)})
		add("nine", "nine nodes, 64 callers", uniform(64).sampled(), row{contenders: []contender{oursSized(9), theRedis()}, goals: against("Redis", 3)})
		if shape.local > 0 {
			// The loop is open, since callers who wait for another region would otherwise thin the traffic.
			open := uniform(2048)
			open.Rate = 20_000
			add("regions", fmt.Sprintf("three regions 70 ms apart, %d a second", open.Rate), open,
				row{contenders: []contender{node}, delay: acrossRegions, goals: goals{Local: shape.local}})
		}
	}
	return rows
}
