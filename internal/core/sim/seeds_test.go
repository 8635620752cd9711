package sim

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/rlnode/rlnode/internal/core/roster"
)

var (
	tracedSeed  = flag.Uint64("seed", 0, "replay this seed, with a trace")
	seedCount   = flag.Uint64("seeds", 0, "run this many seeds")
	firstSeed   = flag.Uint64("from", 1, "the first seed to run")
	maxFailures = flag.Uint64("failures", 12, "stop once this many seeds have failed")
	soak        = flag.Bool("soak", false, "run 10,000 seeds, and the large stories at full size")
)

func underRace() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func seedsToRun() uint64 {
	switch {
	case *seedCount > 0:
		return *seedCount
	case *soak:
		return 10_000
	case underRace() || testing.Short():
		return 16
	}
	return 320
}

// try plays a seed, and turns a panic into a failure that names it.
func try(seed uint64, place roster.Place) (failures []string, seen timings, forked bool) {
	defer func() {
		if cause := recover(); cause != nil {
			failures = []string{fmt.Sprintf("panic: %v\n%s", cause, debug.Stack())}
		}
	}()
	s := play(seed, place, nil)
	return s.failures, s.timings, len(s.forks) > 0
}

func TestSeeds(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(400)) // A seed's world is small, and makes much garbage.
	place := sharedPlace(seedPartitions)
	if *tracedSeed != 0 {
		if s := play(*tracedSeed, place, os.Stdout); s.failed() {
			t.Fatal(strings.Join(s.failures, "\n"))
		}
		return
	}
	var taken, failed, forks atomic.Uint64
	var workers sync.WaitGroup
	var mu sync.Mutex
	longest := timings{}
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for n := taken.Add(1); n <= seedsToRun() && failed.Load() < *maxFailures; n = taken.Add(1) {
				seed := *firstSeed + n - 1
				failures, seen, forked := try(seed, place)
				if forked {
					forks.Add(1)
				}
				if len(failures) > 0 {
					failed.Add(1)
					t.Errorf("seed %d (replay with -run Seeds -seed %d): %s", seed, seed, failures[0])
					continue
				}
				mu.Lock()
				for event, d := range seen {
					longest.note(event, d)
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	t.Logf("%d of %d runs had nodes that could not tell that a cluster ran elsewhere", forks.Load(), seedsToRun())
	if forks.Load() > 2+seedsToRun()/10 {
		t.Error("too many runs are excused in that way")
	}
	for _, event := range slices.Sorted(maps.Keys(longest)) {
		t.Logf("longest wait for service after %-18s %v", event+":", longest[event].Round(ms))
	}
}

func TestASeedReplaysIdentically(t *testing.T) {
	place := sharedPlace(seedPartitions)
	digests, seeds := map[uint64]bool{}, max(seedsToRun()/40, 2)
	for seed := uint64(1); seed <= seeds; seed++ {
		var trace strings.Builder
		quiet, traced := play(seed, place, nil), play(seed, place, &trace)
		if quiet.digest.Sum64() != traced.digest.Sum64() || quiet.count != traced.count {
			t.Errorf("seed %d took %d events, and then %d with other frames or answers", seed, quiet.count, traced.count)
		}
		digests[quiet.digest.Sum64()] = true
	}
	if uint64(len(digests)) != seeds {
		t.Errorf("%d seeds made only %d different runs", seeds, len(digests))
	}
}
