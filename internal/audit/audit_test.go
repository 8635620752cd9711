package audit

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rlnode/rlnode/internal/core/ops"
)

func TestAFloodCostsOnlyItsOwnKindItsLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var text strings.Builder
		l := New(slog.New(slog.NewTextHandler(&text, nil)), nil)
		refund := ops.Event{Caller: ops.Caller{Name: "a"}, Op: ops.Refund}
		for range burst + 50 {
			l.Record(refund)
			l.Record(ops.Event{Caller: refund.Caller, Op: ops.Reset})
			l.Record(ops.Event{Caller: refund.Caller, Op: ops.Check})
		}
		l.Record(ops.Event{Caller: ops.Caller{Name: "b"}, Op: ops.Refund})
		time.Sleep(lineEvery)
		l.Record(refund)
		l.Record(refund)

		for line, want := range map[string]int{
			"caller=a operation=refund": burst + 1, "skipped=50\n": 1, "operation=reset": burst + 50, "caller=b": 1, "operation=check": 0,
		} {
			if got := strings.Count(text.String(), line); got != want {
				t.Errorf("%d lines have %q, want %d", got, line, want)
			}
		}
		if got := l.Tallies()[Kind{"a", ops.Refund, Done}]; got.Events != burst+52 || got.Skipped != 51 {
			t.Errorf("counted %+v", got)
		}
	})
}

func TestTheNamesThatAreCountedAreBounded(t *testing.T) {
	l := New(slog.New(slog.DiscardHandler), nil)
	for i := range maxKinds + 10 {
		l.Record(ops.Event{Caller: ops.Caller{Name: fmt.Sprint(i)}, Op: ops.Check, Err: ErrUnauthenticated})
	}
	if all := l.Tallies(); len(all) != maxKinds+1 || all[Kind{otherCallers, ops.Check, Unauthenticated}].Events != 10 {
		t.Errorf("%d kinds are counted", len(all))
	}
}
