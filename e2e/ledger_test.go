package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rlnode/rlnode/internal/core/ops"
)

// entry is one call on a key, as its caller saw it. Refusals are left out, since they cost nothing.
type entry struct {
	span
	op     ops.Op
	cost   int64
	host   int // the node that was asked over HTTP, or noHost for a Go client
	failed bool
}

const noHost = -1

// lastSecond is what a crash may take from a limit that is not durable, with room for a busy machine.
const lastSecond = 1500 * time.Millisecond

// excuses holds what the promises allow for, given the incidents of a run.
type excuses struct {
	lastEnd map[int]time.Time // when each host's process last ended
	unsaved []span            // when calls were made that may be lost, unless they were durable
	// merged is when a host that was about to stop had a full disk. If it was the last complete holder
	// of a key, older copies are merged, and the more spent one undoes a refund or a reset.
	merged []span
}

// excuse works out the excuses. The test does not know which hosts held a key, so
// it takes any crash for that of the last holder if another host had a fault too.
func excuse(incidents []incident) excuses {
	e := excuses{lastEnd: map[int]time.Time{}}
	for _, in := range incidents {
		if in.ended.IsZero() {
			continue
		}
		e.lastEnd[in.host] = in.ended
		// A process saves nothing while it is frozen or its disk is full.
		unsaved, crashed := span{in.from.Add(-lastSecond), in.ended}, in.kind != terminate
		full := false
		for _, o := range slices.Backward(incidents) {
			if o.host == in.host && o.overlaps(unsaved) && (o.kind == freeze || o.kind == stall || o.kind == fullDisk) {
				if full = full || o.kind == fullDisk; o.from.Add(-lastSecond).Before(unsaved.from) {
					unsaved.from = o.from.Add(-lastSecond)
				}
			}
		}
		exposed := span{in.from.Add(-afterSilence), in.to.Add(afterSilence)}
		if (crashed || full) && slices.ContainsFunc(incidents, func(o incident) bool { return o.host != in.host && o.kind != fullDisk && o.overlaps(exposed) }) {
			if e.unsaved = append(e.unsaved, unsaved); full {
				e.merged = append(e.merged, unsaved)
			}
		}
	}
	return e
}

// balance is what a key has spent: exact if every answer is taken at its word, and from least to most with the excuses.
type balance struct{ least, exact, most int64 }

// balance adds up a key's entries. Those of a key that is reset must not overlap.
func (e excuses) balance(entries []entry, durable bool) (b balance) {
	// A call whose asking process died may land at any time, even after a reset.
	var strayCharges, strayRefunds int64
	strayReset := false
	for _, c := range entries {
		change := c.cost
		if c.op == ops.Refund {
			change = -c.cost
		}
		losable := !durable && slices.ContainsFunc(e.unsaved, c.overlaps) ||
			(c.op == ops.Refund || c.op == ops.Reset) && slices.ContainsFunc(e.merged, c.overlaps)
		switch {
		case c.op == ops.Reset && c.failed:
			strayReset = true // Nothing can undo a reset whose answer came too late.
		case c.op == ops.Reset && losable:
			b.least, b.exact = 0, 0
		case c.op == ops.Reset:
			b = balance{}
		case e.stray(c):
			strayCharges, strayRefunds = strayCharges+max(change, 0), strayRefunds+min(change, 0)
		case c.failed:
		case losable:
			b = balance{b.least + min(change, 0), b.exact + change, b.most + max(change, 0)}
		default:
			b = balance{b.least + change, b.exact + change, b.most + change}
		}
	}
	if b.least, b.most = b.least+strayRefunds, b.most+strayCharges; strayReset {
		b.least = 0
	}
	return b
}

// stray reports whether c failed and its asking process has ended since, so that nobody may be left to undo it.
func (e excuses) stray(c entry) bool {
	return c.failed && c.host != noHost && e.lastEnd[c.host].After(c.from)
}

// undoable returns the cost of the failed checks and charges whose asking process still runs.
func (e excuses) undoable(entries []entry) (cost int64) {
	for _, c := range entries {
		if c.failed && !e.stray(c) && (c.op == ops.Check || c.op == ops.Charge) {
			cost += c.cost
		}
	}
	return cost
}

// stamp spells a time as the nodes' logs do.
func stamp(at time.Time) string { return at.Format("15:04:05.000") }

// history spells entries for a failure's message.
func history(entries []entry) string {
	var text strings.Builder
	for _, c := range entries {
		asker, answer := fmt.Sprint("n", c.host+1), "done"
		if c.host == noHost {
			asker = "a client"
		}
		if c.failed {
			answer = "failed"
		}
		fmt.Fprintf(&text, "\n  %s to %s: %s of %d by %s: %s", stamp(c.from), stamp(c.to), c.op, c.cost, asker, answer)
	}
	return text.String()
}

func TestTheLedgerExcusesOnlyWhatThePromisesDo(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	crash := func(host int, second int64) incident {
		return incident{span{at(second), at(second + 2)}, kill, host, at(second)}
	}
	call := func(second int64, op ops.Op, host int, failed bool) []entry {
		return []entry{{span{at(1), at(1)}, ops.Check, 10, noHost, false}, {span{at(second), at(second)}, op, 3, host, failed}}
	}
	// Host 0 crashes alone, and later hosts 1 and 2 crash together.
	e := excuse([]incident{crash(0, 20), crash(1, 40), crash(2, 40)})
	for name, c := range map[string]struct {
		entries []entry
		durable bool
		want    balance
	}{
		"a yes before one crash":              {call(19, ops.Check, 0, false), false, balance{13, 13, 13}},
		"a yes just before two":               {call(39, ops.Check, 0, false), false, balance{10, 13, 13}},
		"a yes well before two":               {call(38, ops.Check, 0, false), false, balance{13, 13, 13}},
		"a durable yes just before two":       {call(39, ops.Check, 0, false), true, balance{13, 13, 13}},
		"a refund just before two":            {call(39, ops.Refund, 0, false), false, balance{7, 7, 10}},
		"a durable reset":                     {call(39, ops.Reset, 0, false), true, balance{}},
		"a failure whose asker died":          {call(19, ops.Charge, 0, true), true, balance{10, 10, 13}},
		"a failure whose asker had restarted": {call(25, ops.Charge, 0, true), true, balance{10, 10, 10}},
		"a client's failure":                  {call(39, ops.Refund, noHost, true), false, balance{10, 10, 10}},
	} {
		if got := e.balance(c.entries, c.durable); got != c.want {
			t.Errorf("%s: %+v, want %+v", name, got, c.want)
		}
	}
}
