package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/client"
	"github.com/rlnode/rlnode/internal/cli/apiclient"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/core/policy"
	"github.com/rlnode/rlnode/internal/testutil/hooks/sharing"
)

const (
	overriddenAmount = 777_777
	// timedOverrides is how many are set one by one, first and last, to compare their cost.
	timedOverrides = 100
	// timedClients make the checks that are timed. The other clients are a crowd in a second process,
	// so that a timed check does not queue behind a thousand clients' goroutines, as none would in a fleet.
	timedClients = 4
	// crowdNodes is the variable that gives that process the nodes' addresses.
	crowdNodes = "E2E_CROWD_NODES"
)

func TestManyOverridesAndClientsDelayNoCheck(t *testing.T) {
	// A copy of 100,000 overrides takes 57 MB, so most of the larger fleet share one. They
	// connect, ping and change their source like any client, but have nothing to fetch.
	for _, c := range []struct{ overrides, clients, ownCopies int }{{30_000, 100, 100}, {100_000, 1000, 20}} {
		t.Run(fmt.Sprintf("%d overrides and %d clients", c.overrides, c.clients), func(t *testing.T) {
			if addrs := os.Getenv(crowdNodes); addrs != "" {
				beCrowd(t, strings.Fields(addrs), c.clients-timedClients, c.ownCopies-timedClients)
				return
			}
			nodes := startCapped(t, containers{
				size: 3, capMiB: 512, limits: "limits: {plan: {fixed_window: 10/h}}", options: []string{"--volume", "/data"}, args: []string{"--data-dir", "/data"},
			})
			first := timeOverrides(t, nodes[0], 0)
			inParallel(t, 48, c.overrides-2*timedOverrides, func(i int) error { return override(t, nodes[i%3].api, timedOverrides+i) })
			last := timeOverrides(t, nodes[0], c.overrides-timedOverrides)
			t.Logf("the first overrides took %v and %d bytes of writes on each node; the last %v and %d", first.took, first.bytes, last.took, last.bytes)
			if last.took > 2*first.took+2*time.Millisecond || last.bytes > 64<<10 {
				t.Error("one more override costs more than the first did")
			}

			start := time.Now()
			clients, dismiss := dialMany(t, nodes, timedClients, timedClients), startCrowd(t, nodes)
			t.Logf("the clients were ready after %v", time.Since(start).Round(time.Millisecond))
			stop := keepChecking(t, clients, c.overrides)
			time.Sleep(3 * time.Second)
			calm, _ := stop()
			if t.Logf("the slowest check before the restart took %v", calm); t.Failed() || calm > 250*time.Millisecond {
				t.Fatal("checks are slow with nothing restarting: the pings of this many clients may need more CPU than is free")
			}
			stop = keepChecking(t, clients, c.overrides)
			for _, n := range nodes {
				t.Logf("a node has had at most %d MiB", n.peakMiB(t))
				n.restart(t)
				settleCapped(t, nodes...)
			}
			slowest, checks := stop()
			t.Logf("the slowest of %d checks in a rolling restart took %v", checks, slowest)
			if checks < 100 || slowest > 250*time.Millisecond {
				t.Error("want none over 250ms")
			}
			dismiss()
			for i, n := range nodes {
				listed, err := n.api.Limits(patient(t))
				if must(t, err); len(listed.Limits[0].Overrides) != c.overrides {
					t.Errorf("node %d has %d overrides", i, len(listed.Limits[0].Overrides))
				}
			}
		})
	}
}

// startCrowd runs this test again in a second process, as beCrowd, and returns once that has connected.
func startCrowd(t *testing.T, nodes []*capped) (dismiss func()) {
	var addrs string
	for _, n := range nodes {
		addrs += n.grpc + " "
	}
	test := thisTest(t)
	crowd := command("", test[0], test[1:]...)
	await, stop := background(t, withEnv(crowd, isolatedBinary+"="+binary, crowdNodes+"="+addrs))
	await("the crowd has connected")
	return stop
}

// beCrowd keeps clients connected until SIGTERM. Then each must still get its override.
func beCrowd(t *testing.T, addrs []string, count, ownCopies int) {
	dismissed, stop := signal.NotifyContext(t.Context(), syscall.SIGTERM)
	defer stop()
	var nodes []*capped
	for _, addr := range addrs {
		nodes = append(nodes, &capped{grpc: addr})
	}
	clients := dialMany(t, nodes, count, ownCopies)
	// Collecting the heaps of all the clients at once would stall them all, so that is done now and not again.
	debug.SetGCPercent(-1)
	runtime.GC()
	t.Log("the crowd has connected")
	<-dismissed.Done()
	inParallel(t, 8, count, func(i int) error { return checkOverridden(clients[i], i) })
}

func checkOverridden(c *client.Client, i int) error {
	d, err := c.Check(context.Background(), bucket.Request{Limit: "plan", Key: tenant(i)})
	if err == nil && (!d.Allowed || d.Capacity != overriddenAmount) {
		err = fmt.Errorf("got %+v", d)
	}
	return err
}

func tenant(i int) string { return "tenant-" + strconv.Itoa(i) }

func override(t *testing.T, node *apiclient.Client, i int) error {
	rule := fmt.Sprintf(`{"fixed_window":"%d/h"}`, overriddenAmount)
	return node.Post(t.Context(), ops.Override, api.OverrideRequest{Limit: "plan", Key: tenant(i), Rule: json.RawMessage(rule)})
}

// overrideCost is the median time of an override, and the mean of what a node writes to its disk and sockets for one.
type overrideCost struct {
	took  time.Duration
	bytes int
}

func timeOverrides(t *testing.T, n *capped, from int) overrideCost {
	before, times := n.written(t), make([]time.Duration, timedOverrides)
	for i := range times {
		start := time.Now()
		must(t, override(t, n.api, from+i))
		times[i] = time.Since(start)
	}
	slices.Sort(times)
	return overrideCost{times[len(times)/2].Round(10 * time.Microsecond), (n.written(t) - before) / len(times)}
}

// inParallel calls do with each number below count, and ends the test at an error.
func inParallel(t *testing.T, workers, count int, do func(i int) error) {
	var group sync.WaitGroup
	for w := range workers {
		group.Go(func() {
			for i := w; i < count && !t.Failed(); i += workers {
				if err := do(i); err != nil {
					t.Errorf("call %d: %v", i, err)
				}
			}
		})
	}
	if group.Wait(); t.Failed() {
		t.FailNow()
	}
}

// dialMany returns clients of which the first ownCopies, which connect all at once, keep their own settings.
func dialMany(t *testing.T, nodes []*capped, count, ownCopies int) []*client.Client {
	ctx, cancel := context.WithTimeout(t.Context(), 4*patience)
	defer cancel()
	clients, shared := make([]*client.Client, count), sharing.With(ctx, policy.New(1))
	t.Cleanup(func() {
		var closing sync.WaitGroup
		for _, c := range clients {
			if c != nil {
				closing.Go(func() { _ = c.Close() }) // It never fails.
			}
		}
		closing.Wait()
	})
	dialOne := func(ctx context.Context, i int) (err error) {
		clients[i], err = nodes[i%len(nodes)].dial(ctx)
		return err
	}
	inParallel(t, ownCopies, ownCopies, func(i int) error { return dialOne(ctx, i) })
	inParallel(t, 8, count-ownCopies, func(i int) error { return dialOne(shared, ownCopies+i) })
	return clients
}

// keepChecking has each client check overridden keys, which must be admitted under their override, until stop.
func keepChecking(t *testing.T, clients []*client.Client, keys int) (stop func() (slowest time.Duration, checks int)) {
	ctx, cancel := context.WithTimeout(t.Context(), 10*patience)
	var group sync.WaitGroup
	t.Cleanup(func() { cancel(); group.Wait() })
	times := make([][]time.Duration, len(clients))
	for i, c := range clients {
		group.Go(func() {
			for n := i; ctx.Err() == nil && !t.Failed(); n += len(clients) {
				start := time.Now()
				err := checkOverridden(c, n*7919%keys)
				if times[i] = append(times[i], time.Since(start)); err != nil {
					t.Errorf("a check failed: %v", err)
				}
				time.Sleep(5 * time.Millisecond)
			}
		})
	}
	return func() (time.Duration, int) {
		cancel()
		group.Wait()
		all := slices.Concat(times...)
		return slices.Max(append(all, 0)).Round(time.Millisecond), len(all)
	}
}

func TestLogsThatFillTheCapLeaveRoomForOtherLimits(t *testing.T) {
	const users, calls, maxMemory = 30_000, 41, 32 << 20
	nodes := startCapped(t, containers{size: 2, capMiB: maxMemory >> 20, limits: "limits: {api: {sliding_window: 100/h}, login: {sliding_window: 5/m}}"})
	for i := range calls {
		wantAll(t, "known users", checkRange(t.Context(), nodes[i%2].api, "api", "user-", 0, users), "")
	}
	wantAll(t, "the small limit", checkRange(t.Context(), nodes[0].api, "login", "user-", 0, 1000), "")
	for i, n := range nodes {
		used := n.stats(t).Node.MemoryBytes
		if t.Logf("node %d uses %d%% of its cap, and has had at most %d MiB", i, 100*used/maxMemory, n.peakMiB(t)); used < maxMemory*3/4 || used > maxMemory {
			t.Error("want it nearly full")
		}
	}
}

func TestAScrapeOfAHugeLimitsFileIsBounded(t *testing.T) {
	file := []byte("limits:\n")
	for i := range 120_000 {
		file = fmt.Appendf(file, "  l%d: unlimited\n", i)
	}
	n := startCapped(t, containers{size: 1, capMiB: 512, limits: string(file)})[0]
	if d, err := dialMany(t, []*capped{n}, 1, 1)[0].Check(patient(t), bucket.Request{Limit: "l119999"}); err != nil || !d.Allowed {
		t.Errorf("the last limit, through a Go client: %+v, %v", d, err)
	}
	lines := strings.Count(n.scrape(t), "\n")
	if t.Logf("a scrape has %d lines; at most %d MiB", lines, n.peakMiB(t)); lines < 1000 || lines > 13_000 {
		t.Error("want those of 1,000 limits")
	}
}

func TestAPermitAmongThousandsSendsLittle(t *testing.T) {
	const held, pairs = 17_000, 500
	nodes := startCapped(t, containers{size: 2, capMiB: 128, limits: "limits: {jobs: {concurrency: 20000, hold: 1h}}"})
	c, req := dialMany(t, nodes, 1, 1)[0], bucket.Request{Limit: "jobs", Key: "k"}
	for range held / bucket.MaxBatch {
		results, err := c.Batch(patient(t), slices.Repeat([]bucket.Request{req}, bucket.MaxBatch))
		if must(t, err); slices.ContainsFunc(results, func(r bucket.Result) bool { return !r.Allowed }) {
			t.Fatal("a permit was refused")
		}
	}
	before := nodes[0].written(t) + nodes[1].written(t)
	for range pairs {
		d, err := c.Check(patient(t), req)
		must(t, err)
		must(t, c.Release(patient(t), d.Permit, req))
	}
	bytes := (nodes[0].written(t) + nodes[1].written(t) - before) / pairs
	if t.Logf("the nodes sent %d bytes for each permit that was taken and released", bytes); bytes > 2<<10 {
		t.Error("want 2 KiB at most")
	}
}
