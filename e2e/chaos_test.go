package e2e

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/cli/apiclient"
	"github.com/rlnode/rlnode/internal/cli/localcluster"
	"github.com/rlnode/rlnode/internal/core/ops"
)

var onlySeed = flag.Uint64("seed", 0, "play only this seed of TestRandomFaults")

const (
	chaosNodes  = 5
	chaosLength = 20 * time.Second
	soakSeeds   = 30
)

// A seed fixes the faults and each caller's choices. How they interleave is up to the machine.
func TestRandomFaults(t *testing.T) {
	t.Parallel()
	first, last := max(*onlySeed, 1), max(*onlySeed, 1)
	if *soak && *onlySeed == 0 {
		last = soakSeeds
	}
	for seed := first; seed <= last; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			isolate(t, func(t *testing.T) { playSeed(t, seed) })
		})
	}
}

func playSeed(t *testing.T, seed uint64) {
	nw := newNetwork(t, chaosNodes, "--limits", tempFile(t, "limits.yaml", workloadLimits), "--drain-timeout=3s", "--shutdown-delay=0s")
	nw.start()
	all, w := apis(nw.nodes...), newWorkload()
	askers := []asker{clientAsker(dial(t, 0, nw.nodes...)), clientAsker(dial(t, 0, nw.nodes...))}
	for host, node := range all {
		askers = append(askers, httpAsker(host, node))
	}
	askers[0].ask(ops.Check, 500, w.refunded...)
	time.Sleep(lastSecond)

	stop := w.start(t, seed, askers)
	during := span{from: time.Now()}
	incidents := play(nw, schedule(seed, chaosNodes, chaosLength))
	during.to = time.Now()
	t.Logf("replay with: go test ./e2e -run RandomFaults -seed %d -v\nthe faults began at %s:%s", seed, stamp(during.from), timeline(incidents, during.from))
	t.Logf("it healed by itself in %v", settle(t, all...)+awaitService(t, all...))
	stop()

	accounts := slices.Concat(w.checked, w.refunded, w.reset)
	wantServiceDuring(t, during, accounts)
	const lostCopies = "gone for good: their limits"
	e, losses := excuse(incidents), []string{"founding a new cluster", "met another cluster", "with no quorum"}
	if len(e.merged) == 0 {
		losses = append(losses, lostCopies)
	} else if !slices.ContainsFunc(nw.nodes, func(n *localcluster.Node) bool { return strings.Contains(n.Log(), lostCopies) }) {
		e.merged = nil // A merge is excused only if it was reported.
	}
	spendToTheLastUnit(t, all, accounts, wantBalances(t, all[0], accounts, e))
	for _, n := range nw.nodes {
		for _, loss := range losses {
			if count := strings.Count(n.Log(), loss); count > 1 || count == 1 && loss != "founding a new cluster" {
				t.Errorf("no disk was lost, but %s logged %q", n.Name, loss)
			}
		}
	}
}

// wantServiceDuring is the floor: a cluster that refused everything at the first fault would break no limit.
func wantServiceDuring(t *testing.T, during span, accounts []*account) {
	t.Helper()
	done, failed, seconds := 0, 0, make([]int, during.to.Sub(during.from)/time.Second)
	for _, a := range accounts {
		for _, c := range a.entries {
			if second := int(c.to.Sub(during.from) / time.Second); c.from.Before(during.from) || second >= len(seconds) {
				continue
			} else if c.failed {
				failed++
			} else {
				done++
				seconds[second]++
			}
		}
	}
	t.Logf("during the faults %d calls were carried out and %d failed; by the second: %v", done, failed, seconds)
	if served := len(slices.DeleteFunc(slices.Clone(seconds), func(count int) bool { return count == 0 })); 2*served < len(seconds) || done < 200*len(seconds) {
		t.Errorf("want calls carried out in at least half of the seconds, and 200 a second in all")
	}
}

// standing is what a key has left. If its balance is a range, that can hide undos
// that are still on their way, and which give back so much more at most.
type standing struct{ left, returning int64 }

// wantBalances waits until every key has spent what its entries add up to, and returns what each has left.
func wantBalances(t *testing.T, node *apiclient.Client, accounts []*account, e excuses) []standing {
	t.Helper()
	left, wrong := make([]standing, len(accounts)), 0
	var exact, forgiven, burnt int64
	deadline := time.Now().Add(undoneWithin)
	for i, a := range accounts {
		b := e.balance(a.entries, a.durable)
		var spent int64
		for ; ; time.Sleep(100 * time.Millisecond) {
			d, err := node.Decide(patient(t), ops.Peek, a.request(1))
			spent = a.capacity - d.Remaining
			left[i] = standing{d.Remaining, min(spent-b.least, e.undoable(a.entries))}
			if err == nil && b.least <= spent && spent <= b.most {
				break
			}
			if time.Now().After(deadline) {
				if wrong++; wrong <= 3 {
					t.Errorf("%s of %s has spent %d (error: %v), want %d to %d, after:%s", a.key, a.limit, spent, err, b.least, b.most, history(a.entries))
				}
				break
			}
		}
		if forgiven, burnt = forgiven+max(b.exact-spent, 0), burnt+max(spent-b.exact, 0); spent == b.exact {
			exact++
		}
	}
	t.Logf("of %d keys %d are exact and %d are wrong; in all %d units were forgiven and %d burnt", len(accounts), exact, wrong, forgiven, burnt)
	return left
}

// spendToTheLastUnit requires that each key admits all that it has left, and then nothing through any node.
func spendToTheLastUnit(t *testing.T, nodes []*apiclient.Client, accounts []*account, left []standing) {
	t.Helper()
	var rest, oneMore []api.Request
	for i, a := range accounts {
		if oneMore = append(oneMore, a.request(1)); left[i].left > 0 {
			rest = append(rest, a.request(left[i].left))
		}
	}
	decide := func(node *apiclient.Client, checks []api.Request) (all []api.Decision) {
		for batch := range slices.Chunk(checks, bucket.MaxBatch) {
			results, err := node.Batch(patient(t), batch)
			must(t, err)
			all = append(all, results...)
		}
		return all
	}
	for i, d := range decide(nodes[1], rest) {
		if !d.Allowed || d.Reason != "" {
			t.Fatalf("the last %d units of %s: %+v", rest[i].Cost, rest[i].Key, d)
		}
	}
	for _, node := range nodes {
		for i, d := range decide(node, oneMore) {
			switch a := accounts[i]; {
			case d.Allowed && left[i].returning > 0:
				left[i].returning--
				t.Logf("an undo came late to %s of %s, after:%s", a.key, a.limit, history(a.entries))
			case d.Allowed || d.Reason != "over_limit":
				t.Fatalf("one unit too many of %s of %s: %+v, after:%s", a.key, a.limit, d, history(a.entries))
			}
		}
	}
}
