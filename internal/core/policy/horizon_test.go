package policy

import (
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/walltime"
)

func passOn(t *testing.T, delta []byte, to *Policy) {
	t.Helper()
	if _, err := to.Merge(delta, 0); err != nil {
		t.Fatal(err)
	}
}

func TestAHorizonBindsOnlyTheDoubtsThatAriseAfterIt(t *testing.T) {
	a, b, h := New(1), New(2), buckets.Horizon{Limit: "api", Group: 63, Pauses: true}
	passOn(t, a.ExtendHorizons([]Extension{{h, 100, 0}, {h, 50, 0}, {h, 900, 300}}, 1), b)
	for doubt, want := range map[uint64]int64{7: 100, 300: 100, 301: 900} {
		if got := b.Horizon(h, doubt); got != want {
			t.Errorf("for doubt %d it is at %d, want %d", doubt, got, want)
		}
	}
	if h.Pauses = false; b.Horizon(h, 301) != 0 || a.SettingsDigest() != b.SettingsDigest() {
		t.Error("it counts for debts, or the digests differ")
	}
}

func TestAStepMovesAHorizonOnce(t *testing.T) {
	a, b, h := New(1), New(2), buckets.Horizon{Limit: "api"}
	passOn(t, a.ExtendHorizons([]Extension{{h, int64(72 * time.Hour), 0}}, 1), b)
	a.StepHorizons(walltime.Step{From: int64(time.Minute), By: time.Hour})
	for _, records, ok := a.TakeUnsaved(); ok; _, records, ok = a.TakeUnsaved() {
		passOn(t, records, b)
	}
	b.StepHorizons(walltime.Step{From: int64(time.Minute + time.Second), By: time.Hour})
	if got := time.Duration(b.Horizon(h, 1)); got != 73*time.Hour {
		t.Errorf("it is at %v", got)
	}
}

func TestHorizonsAreBoundedAndNoneThatIsAheadIsLost(t *testing.T) {
	a, b := New(1), New(2)
	named := func(i int) buckets.Horizon { return buckets.Horizon{Limit: strconv.Itoa(i)} }
	const count, passed = maxHorizons + maxHorizons/4, maxHorizons * 3 / 5
	for i := range count { // A millisecond apart, so only the later ones stay ahead.
		wall := int64(i) * int64(time.Millisecond)
		until := wall + 1
		if i >= passed {
			until += int64(time.Hour)
		}
		passOn(t, a.ExtendHorizons([]Extension{{named(i), until, 0}}, wall), b)
	}
	for i := passed; i < count; i++ {
		if got := b.Horizon(named(i), math.MaxUint64); got <= int64(i)*int64(time.Millisecond)+int64(time.Hour) {
			t.Fatalf("that of limit %d is at %d", i, got)
		}
	}
	if kept := len(b.settings.byID); kept > maxHorizons || a.SettingsDigest() != b.SettingsDigest() {
		t.Errorf("%d are kept, or the digests differ", kept)
	}
}
