package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/forward"
)

// These stories have groups wait on leaky buckets that are booked up, but for gaps that hold one waiter each.

// bookedUp saturates two leaky buckets with waiters, and with so many callers each that book.
func (w *world) bookedUp(bookers int) (*queues, []*key, *process) {
	q, client := &queues{w: w}, w.dial(false)
	keys := []*key{w.newKey("a", w.leakyRule()), w.newKey("b", w.leakyRule())}
	for _, k := range keys {
		for range bookers {
			q.loop(client, task{keys: []*key{k}, books: true})
		}
		for range 10 {
			q.loop(client, task{keys: []*key{k}})
		}
	}
	return q, keys, client
}

// operate has p carry out a pause or the like on k.
func (p *process) operate(k *key, op buckets.Op) {
	op.Spec, op.Key = k.spec, k.name
	p.after(0, func() {
		p.forwarder.Start(p.now(), &forward.Transaction{Requests: []forward.Request{{Op: op, Hash: k.hash}}, Done: func(*forward.Transaction) {}})
	})
}

// groupsAdmitted counts the jobs on several keys that have been admitted since from.
func (q *queues) groupsAdmitted(from time.Duration) (n int) {
	for _, j := range q.jobs {
		if len(j.keys) > 1 && j.verdict == admitted && j.end > from {
			n++
		}
	}
	return n
}

func TestGroupsOfEveryKindMeetBetweenSlots(t *testing.T) {
	for name, group := range map[string]func(q *queues, keys []*key, client *process) task{
		"with a reservation and an ID": func(_ *queues, keys []*key, _ *process) task { return task{keys: keys, reserves: true} },
		"that give up":                 func(_ *queues, keys []*key, _ *process) task { return task{keys: keys, patience: 10 * sec} },
		"with a permit": func(q *queues, keys []*key, client *process) task {
			permits := q.w.newKey("permits", bucket.Concurrency(2, 2*sec))
			for range 6 {
				q.loop(client, task{keys: []*key{permits}, work: q.w.between(100*ms, 300*ms)})
			}
			return task{keys: append(slices.Clone(keys), permits), work: 200 * ms}
		},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, 3, queueSeeds(), func(w *world) {
				q, keys, client := w.bookedUp(30)
				j := group(q, keys, client)
				for range 3 {
					q.loop(client, j)
				}
				w.run(2 * sec)
				from := w.now
				w.run(30 * sec)
				q.checkServed(func(j *task) time.Duration { return time.Duration(len(j.keys)) * 5 * sec })
				if n := q.groupsAdmitted(from); n < 6 {
					w.fail("only %d groups were admitted", n)
				}
				for _, k := range j.keys {
					q.checkRule(k, 20*ms)
				}
				for _, k := range keys {
					q.checkUse(k, from, 0.97)
				}
			})
		})
	}
}

func TestAReservationThatMeetsGivesBackWhatItDoesNotUse(t *testing.T) {
	story(t, 3, queueSeeds(), func(w *world) {
		_, keys, client := w.bookedUp(30)
		call := func(wait bool, ops ...buckets.Op) []forward.Request {
			done := false
			txn := &forward.Transaction{Wait: wait, Done: func(*forward.Transaction) { done = true }}
			for i, k := range keys {
				op := ops[i%len(ops)]
				op.Spec, op.Key = k.spec, k.name
				txn.Requests = append(txn.Requests, forward.Request{Op: op, Hash: k.hash})
			}
			client.after(0, func() { client.forwarder.Start(client.now(), txn) })
			for end := w.now + 10*sec; !done && w.now < end; {
				w.run(ms / 10)
			}
			return txn.Requests
		}
		w.run(2 * sec)
		reserved := call(true, buckets.Op{Kind: buckets.Take, Cost: 1, Reservation: buckets.Reservation{For: time.Minute}})
		if !reserved[0].Passed() || reserved[0].Op.Prepaid == 0 {
			w.fail("the group was not admitted through a meeting: %+v", reserved[0].Out)
		}
		call(false, buckets.Op{Kind: buckets.Pause, For: sec}) // or a waiter could take what comes back
		inUse := func(want int64) {
			for i, l := range call(false, buckets.Op{Kind: buckets.Peek, Cost: 1, Force: true}) {
				if l.Out.Held != want {
					w.fail("%v has %d in use, not %d", keys[i], l.Out.Held, want)
				}
			}
		}
		inUse(1)
		call(false, buckets.Op{Kind: buckets.Reconcile, Hold: reserved[0].Op.Hold}, buckets.Op{Kind: buckets.Reconcile, Hold: reserved[1].Op.Hold})
		inUse(0)
	})
}

// Over these links a turn that is given back comes too late for the next waiter to have its gap.
func TestGroupsMeetOverSlowLinksAndLoseNoGap(t *testing.T) {
	story(t, 3, queueSeeds(), func(w *world) {
		w.latency = 2 * ms
		q, keys, client := w.bookedUp(30)
		for range 3 {
			q.loop(client, task{keys: keys})
		}
		w.run(2 * sec)
		from := w.now
		w.run(30 * sec)
		q.checkServed(func(j *task) time.Duration { return time.Duration(len(j.keys)) * 5 * sec })
		for _, k := range keys {
			q.checkRule(k, 20*ms)
			q.checkUse(k, from, 0.97)
		}
	})
}

// A pause does not withdraw a caller's slot, but a waiter has been promised nothing.
func TestAPauseBindsAGroupThatHasAMeeting(t *testing.T) {
	story(t, 3, queueSeeds(), func(w *world) {
		q, keys, client := w.bookedUp(30)
		for range 6 {
			q.loop(client, task{keys: keys})
		}
		w.run(5 * sec)
		client.operate(keys[0], buckets.Op{Kind: buckets.Pause, For: time.Hour})
		w.run(20 * ms)
		from := w.now
		if w.run(5 * sec); q.groupsAdmitted(from) > 0 {
			w.fail("%d groups were admitted in a pause", q.groupsAdmitted(from))
		}
		client.operate(keys[0], buckets.Op{Kind: buckets.Unpause})
		if w.run(10 * sec); q.groupsAdmitted(from) < 6 {
			w.fail("only %d groups were admitted after the pause", q.groupsAdmitted(from))
		}
	})
}

func TestAPauseBindsAMeetingWhileItsHoldersAreMissing(t *testing.T) {
	story(t, 5, 2, func(w *world) {
		q, keys, client := w.bookedUp(60)
		for range 6 {
			q.loop(client, task{keys: keys})
		}
		if w.run(5 * sec); q.groupsAdmitted(0) == 0 {
			w.fail("no group was admitted before the pause")
		}
		client.operate(keys[0], buckets.Op{Kind: buckets.Pause, For: time.Hour})
		w.run(20 * ms)
		from := w.now
		q.stopped = true
		w.loseHolders(keys[0])
		if w.run(5 * sec); q.groupsAdmitted(from) > 0 {
			w.fail("%d groups were admitted in a pause", q.groupsAdmitted(from))
		}
	})
}

func TestAGroupDoesNotSleepUntilAFarMeetingOnceItsLimitsAreReset(t *testing.T) {
	story(t, 3, queueSeeds(), func(w *world) {
		q, keys, client := w.bookedUp(0)
		for range 6 {
			q.loop(client, task{keys: keys})
		}
		w.run(sec)
		for range 600 {
			q.loop(client, task{keys: keys[:1], books: true})
			q.loop(client, task{keys: keys[1:], books: true})
		}
		w.run(4 * sec)
		q.stopped = true
		for _, k := range keys {
			client.operate(k, buckets.Op{Kind: buckets.Reset})
		}
		from := w.now
		if w.run(7 * sec); q.groupsAdmitted(from) != 6 {
			w.fail("%d groups of 6 were admitted after the reset", q.groupsAdmitted(from))
		}
	})
}
