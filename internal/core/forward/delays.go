package forward

import (
	"cmp"
	"container/heap"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
)

// delay is a step that a transaction takes at an instant, unless it has ended by then.
type delay struct {
	txn   *Transaction
	round uint64
	at    clock.Instant
	seq   uint64 // breaks ties
	step  step
}

type step uint8

const (
	attemptStep step = iota // It tries again.
	reviewStep              // A joint waiter reviews the turns that it keeps.
	meetingStep             // A joint waiter attends to its meeting.
)

func (d delay) live() bool { return d.txn.round == d.round }

// delays is a heap, the soonest first. Any number of waiters may have a meeting.
type delays []delay

func (h delays) Len() int { return len(h) }
func (h delays) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(h[i].at, h[j].at), cmp.Compare(h[i].seq, h[j].seq)) < 0
}
func (h delays) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *delays) Push(d any)   { *h = append(*h, d.(delay)) }
func (h *delays) Pop() any {
	last := len(*h) - 1
	d := (*h)[last]
	(*h)[last], *h = delay{}, (*h)[:last]
	return d
}

func (f *Forwarder) plan(t *Transaction, step step, at clock.Instant) {
	f.planned++
	heap.Push(&f.delayed, delay{txn: t, round: t.round, at: at, seq: f.planned, step: step})
	f.Alarm(at)
}

func (f *Forwarder) delay(t *Transaction, d time.Duration, now clock.Instant) {
	f.plan(t, attemptStep, now.Add(d))
}

// retryDelayed takes the steps that are due by the given instant. Those that they plan wait for the next call.
func (f *Forwarder) retryDelayed(by, now clock.Instant) {
	var due []delay
	for len(f.delayed) > 0 && (f.delayed[0].at <= by || !f.delayed[0].live()) {
		due = append(due, heap.Pop(&f.delayed).(delay))
	}
	if len(f.delayed) > 0 {
		f.Alarm(f.delayed[0].at)
	}
	for _, d := range due {
		switch t := d.txn; { // A review or a meeting's step may have been superseded.
		case !d.live():
		case d.step == meetingStep && t.meeting != nil && d.at == t.meeting.next:
			f.attend(t, now)
		case d.step == attemptStep && !t.gathers():
			f.attempt(t, now)
		case d.step == reviewStep && d.at == t.review:
			f.reviewTurns(t, now)
		}
	}
}
