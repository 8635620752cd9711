package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/internal/cli/apiclient"
	"github.com/rlnode/rlnode/internal/cli/localcluster"
)

// regions is a cluster with a secret, and one node in each of three zones that are a round trip apart.
type regions struct {
	t         *testing.T
	roundTrip time.Duration
	nodes     []*localcluster.Node
	ports     []*farPort
	all       []*apiclient.Client
}

// acrossRegions runs test at 70 ms, and with -soak at 150 ms too.
func acrossRegions(t *testing.T, test func(t *testing.T, r *regions)) {
	t.Run("70ms", func(t *testing.T) { test(t, startRegions(t, 70*time.Millisecond)) })
	t.Run("150ms", func(t *testing.T) {
		needSoak(t)
		test(t, startRegions(t, 150*time.Millisecond))
	})
}

func startRegions(t *testing.T, roundTrip time.Duration) *regions {
	secret := output(t, rlnode("keygen", "--dir", t.TempDir(), "--show", "secret"))
	f := newFleet(t, localcluster.Config{Args: []string{"--secret-file", tempFile(t, "secret", secret)}})
	r := &regions{t: t, roundTrip: roundTrip}
	for i := range 3 {
		n := add(t, f)
		port := newFarPort(t, n.Addr, roundTrip)
		n.Args = []string{"--zone", fmt.Sprint("region", i), "--listen", n.Addr, "--advertise", port.addr}
		n.Addr = port.addr // for the join list
		r.nodes, r.ports = append(r.nodes, n), append(r.ports, port)
	}
	start := time.Now()
	must(t, localcluster.Start(patient(t), r.nodes...))
	r.all = apis(r.nodes...)
	settle(t, r.all...)
	t.Logf("formed in %v", time.Since(start).Round(time.Millisecond))
	return r
}

// wantNoEviction fails if any node has evicted a member, been evicted, lacked a quorum or dropped a stream.
func (r *regions) wantNoEviction() {
	r.t.Helper()
	for _, n := range r.nodes {
		if log := n.Log(); strings.Contains(log, "evict") || strings.Contains(log, "answering unavailable") {
			r.t.Errorf("%s has taken a distant member for a lost one", n.Name)
		} else if strings.Contains(log, "dropped a peer stream") {
			r.t.Errorf("%s has dropped a stream", n.Name)
		}
	}
}

// loseOne takes the first region, whose node usually leads, away without a word to
// the others. It returns those once they answer for every key, with nothing in doubt.
func (r *regions) loseOne() []*apiclient.Client {
	r.t.Helper()
	r.ports[0].dark.Store(true)
	must(r.t, localcluster.Freeze(r.nodes[0])) // The streams that it dialled stay open, and fall silent.
	rest := r.all[1:]
	within(r.t, "service after the loss of a region", awaitService(r.t, rest...), 3*time.Second+4*r.roundTrip)
	settle(r.t, rest...)
	for _, n := range r.nodes[1:] {
		if strings.Contains(n.Log(), "every holder of some keys is missing") {
			r.t.Errorf("%s has put keys in doubt", n.Name)
		}
	}
	return rest
}

func TestRegionsHoldABudgetAndOutliveOneOfThem(t *testing.T) {
	t.Parallel()
	acrossRegions(t, func(t *testing.T, r *regions) {
		b := underLoad(t, r.all...)
		r.logCosts()
		b.stopLoad()
		r.wantNoEviction()
		if len(b.failures) > 0 {
			t.Errorf("%d calls failed with no fault, first: %v", len(b.failures), b.failures[0])
		}
		b.startLoad(r.all[1:]...)
		b.wantChargedOnce(r.loseOne()...)
	})
}

// logCosts times a yes and a no on fresh keys. No yes can be quicker than a round trip,
// since its copy is in another region, so this also shows that the delay is in force.
func (r *regions) logCosts() {
	const samples = 90
	var yeses, noes [samples]time.Duration
	var calls sync.WaitGroup
	ctx := patient(r.t)
	for i := range samples {
		calls.Go(func() {
			time.Sleep(time.Duration(i) * 10 * time.Millisecond)
			for _, took := range []*time.Duration{&yeses[i], &noes[i]} {
				start := time.Now()
				d, err := r.all[i%3].Check(ctx, api.Request{Limit: "cost", Key: strconv.Itoa(i), Rule: json.RawMessage(`{"token_bucket":"1/h"}`)})
				if *took = time.Since(start); err != nil || d.Allowed != (took == &yeses[i]) {
					r.t.Errorf("key %d: %+v, %v", i, d, err)
				}
			}
		})
	}
	calls.Wait()
	for what, took := range map[string][]time.Duration{"yes": yeses[:], "no": noes[:]} {
		slices.Sort(took)
		r.t.Logf("a %s takes %v at least, %v at the median and %v at the 90th percentile", what,
			took[0].Round(time.Millisecond), took[samples/2].Round(time.Millisecond), took[samples*9/10].Round(time.Millisecond))
	}
	if yeses[0] < r.roundTrip {
		r.t.Errorf("a yes took %v, so it reached no other region", yeses[0])
	}
}

// localLimit is a local_first limit, and a record of what it admitted.
type localLimit struct {
	t    *testing.T
	name string
	rule json.RawMessage

	mu           sync.Mutex
	admitted     map[int]int
	yeses, local int
	failures     int
}

func newLocalLimit(t *testing.T, name, rule string) *localLimit {
	return &localLimit{t: t, name: name, rule: fmt.Appendf(nil, `{%s,"local_first":true}`, rule), admitted: map[int]int{}}
}

// ask checks the keys in one batch, and returns how many were admitted, and how many of those locally.
func (l *localLimit) ask(node *apiclient.Client, cost int, keys ...int) (yeses, local int) {
	checks := make([]api.Request, len(keys))
	for i, key := range keys {
		checks[i] = api.Request{Limit: l.name, Key: strconv.Itoa(key), Cost: int64(cost), Rule: l.rule}
	}
	results, err := node.Batch(patient(l.t), checks)
	if err != nil {
		l.t.Errorf("%s: %v", l.name, err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, d := range results {
		if d.Error != "" {
			if l.failures++; l.failures <= 5 {
				l.t.Errorf("%s, key %d: %s", stamp(time.Now()), keys[i], d.Error)
			}
		}
		if d.Allowed {
			l.admitted[keys[i]] += cost
			yeses++
		}
		if d.Allowed && d.Estimated {
			local++
		}
	}
	l.yeses, l.local = l.yeses+yeses, l.local+local
	return yeses, local
}

// awaitAllowances uses the limits, on keys of no other use, until every node answers each by itself.
func awaitAllowances(t *testing.T, nodes []*apiclient.Client, limits ...*localLimit) time.Duration {
	t.Helper()
	took := eventually(t, "allowances", func() (err error) {
		for _, node := range nodes {
			for _, l := range limits {
				if _, local := l.ask(node, 1, -1-rand.IntN(1<<30)); local == 0 {
					err = fmt.Errorf("%s takes the default path", l.name)
				}
			}
		}
		return err
	})
	for _, l := range limits {
		l.yeses, l.local = 0, 0
	}
	return took
}

// offer makes 2,000 checks a second for twelve seconds, evenly through the nodes, whether or not the earlier
// ones have been answered. The rate must leave this process time to spare even under the race detector,
// since the links between the regions pass through it.
func (l *localLimit) offer(nodes []*apiclient.Client, next func() int) {
	const batches, batchSize, every = 800, 30, 15 * time.Millisecond
	var calls sync.WaitGroup
	start := time.Now()
	for i := range batches {
		keys := make([]int, batchSize)
		for j := range keys {
			keys[j] = next()
		}
		time.Sleep(time.Until(start.Add(time.Duration(i) * every)))
		calls.Go(func() { l.ask(nodes[i%len(nodes)], 1, keys...) })
	}
	calls.Wait()
}

// drain spends the keys from first up to end through all the nodes at once, until each refuses a single unit.
func (l *localLimit) drain(nodes []*apiclient.Client, first, end int) {
	var calls sync.WaitGroup
	for _, node := range nodes {
		for key := first; key < end; key++ {
			calls.Go(func() {
				for _, cost := range []int{5, 1} {
					for round, yeses := 0, 1; round < 100 && yeses > 0; round++ {
						yeses, _ = l.ask(node, cost, slices.Repeat([]int{key}, 8)...)
					}
				}
			})
		}
	}
	calls.Wait()
}

// This runs alone: its load does not slow down with the machine, so a busy neighbour would look like a cut.
func TestRegionsAnswerMostYesesLocally(t *testing.T) {
	acrossRegions(t, func(t *testing.T, r *regions) {
		const keys, perMinute = 100_000, 1000
		rule := fmt.Sprintf(`"token_bucket":"%d/m"`, perMinute)
		uniform, skewed := newLocalLimit(t, "uniform", rule), newLocalLimit(t, "zipf", rule)
		t.Logf("allowances began after %v", awaitAllowances(t, r.all, uniform, skewed))
		random := rand.New(rand.NewPCG(1, 2))
		zipf := rand.NewZipf(random, 1.1, 1, keys-1)
		for _, c := range []struct {
			*localLimit
			next    func() int
			percent int
		}{{uniform, func() int { return random.IntN(keys) }, 99}, {skewed, func() int { return int(zipf.Uint64()) }, 90}} {
			start := time.Now()
			c.offer(r.all, c.next)
			most := perMinute + int(perMinute*time.Since(start).Minutes())
			t.Logf("%s keys: %d of %d yeses were local (%.1f%%)", c.name, c.local, c.yeses, 100*float64(c.local)/float64(c.yeses))
			if c.local*100 < c.yeses*c.percent {
				t.Errorf("%s keys: under %d%% of yeses were local", c.name, c.percent)
			}
			for key, count := range c.admitted {
				if count > most {
					t.Errorf("%s key %d was admitted %d times, and the rule allows %d", c.name, key, count, most)
				}
			}
		}
		if got := skewed.admitted[0]; got < perMinute {
			t.Errorf("the busiest key was admitted only %d times", got)
		}
		r.wantNoEviction()
	})
}

func TestALostRegionCostsAKeyAtMostItsAllowance(t *testing.T) {
	t.Parallel()
	acrossRegions(t, func(t *testing.T, r *regions) {
		const keys, capacity, allowance = 12, 240, 240 / (4 * 3)
		l := newLocalLimit(t, "budget", fmt.Sprintf(`"token_bucket":"1/8760h","burst":%d`, capacity))
		awaitAllowances(t, r.all, l)
		want := func(first, least int) {
			t.Helper()
			var got []int
			for key := first; key < first+keys; key++ {
				got = append(got, l.admitted[key])
			}
			if t.Logf("keys of %d admitted %v", capacity, got); slices.Min(got) < least || slices.Max(got) > capacity {
				t.Errorf("each should have admitted from %d to %d", least, capacity)
			}
		}
		l.drain(r.all, 0, keys)
		want(0, capacity)
		r.wantNoEviction()

		// The region is lost with yeses on these keys that it has not had time to report.
		var fresh []int
		for key := keys; key < 2*keys; key++ {
			fresh = append(fresh, slices.Repeat([]int{key}, key%(allowance+1))...)
		}
		if yeses, local := l.ask(r.all[0], 1, fresh...); local < len(fresh) {
			t.Errorf("of %d checks within the allowance, %d were admitted, %d locally", len(fresh), yeses, local)
		}
		rest := r.loseOne()
		t.Logf("allowances were back %v after the roster had settled", awaitAllowances(t, rest, l))
		l.drain(rest, 0, 2*keys)
		want(0, capacity)
		want(keys, capacity-allowance)
	})
}
