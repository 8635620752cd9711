package limiter_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
)

func distinct(size int) []bucket.Request {
	reqs := make([]bucket.Request, size)
	for i := range reqs {
		reqs[i] = request("", 1)
		reqs[i].Key = strconv.Itoa(i)
	}
	return reqs
}

func (r *rig) wantOverloaded(err error) {
	r.t.Helper()
	if !errors.Is(err, bucket.ErrUnavailable) || !strings.Contains(err.Error(), "overloaded") {
		r.t.Errorf("got %v, want unavailable and overloaded", err)
	}
}

// flood starts 30 full batches, and returns them with how many were sent.
func (r *rig) flood() (all []pending, sent int) {
	before := r.Forwarder.Calls()
	for range 30 {
		all = append(all, r.begin(func(ctx context.Context) error {
			_, err := r.Batch(ctx, distinct(1000))
			return err
		}))
	}
	r.Stopping().Flush()
	return all, int(r.Forwarder.Calls()-before) / 1000
}

// answerAll ends every call under way, and those that wait for room behind them.
func (r *rig) answerAll() {
	r.Forwarder.SetDown(true, r.Clock.Now())
	time.Sleep(10 * time.Millisecond) // for the batcher
	r.Forwarder.SetDown(false, r.Clock.Now())
}

// widen has a flood answered in time, which opens the window all the way.
func (r *rig) widen() {
	r.flood()
	r.answerAll()
}

func TestOverload(t *testing.T) {
	withRig(t, "a window that is little used stays small", func(r *rig) {
		for range 200 {
			r.batch(100)
			r.answerAll()
		}
		if _, sent := r.flood(); sent != 1 {
			r.t.Errorf("%d batches of a spike were sent, want 1", sent)
		}
	})

	for name, ends := range map[string]bool{"until earlier work has ended": true, "for two seconds at most": false} {
		withRig(t, "an abandoned batch keeps its place "+name, func(r *rig) {
			earlier := r.one()
			r.begin(func(ctx context.Context) error {
				_, err := r.Batch(ctx, distinct(1000))
				return err
			}).cancel()
			time.Sleep(time.Second)
			asked := r.Forwarder.Calls()
			if ends {
				r.flood()
				r.wantAsked(asked)
				earlier.cancel()
				time.Sleep(100 * time.Millisecond)
			} else {
				time.Sleep(1100 * time.Millisecond)
				r.flood()
			}
			r.wantAsked(asked + 1000)
		})
	}

	withRig(t, "batches past the window are refused before they are sent", func(r *rig) {
		r.widen()
		before := r.Forwarder.Calls()
		all, sent := r.flood()
		if sent != 15 {
			r.t.Fatalf("%d batches were sent, want the 15 that fit", sent)
		}
		time.Sleep(500 * time.Millisecond)
		for _, p := range all[sent:] {
			r.wantOverloaded(<-p.result)
		}
		if calls := r.Forwarder.Calls() - before; calls != 15_000 {
			r.t.Errorf("%d checks were sent in all, want none of those refused", calls)
		}

		reqs := distinct(1000)
		reqs[1].Rule.OnUnavailable, reqs[2].Rule.Shadow = bucket.FallbackAllow, true
		results, err := r.Batch(r.t.Context(), reqs)
		if err != nil || results[0].Allowed || !results[1].Allowed || !results[1].Degraded || !results[2].Allowed {
			r.t.Fatalf("got %+v, %v; want each rule's answer for an outage", results[:min(3, len(results))], err)
		}
		r.wantOverloaded(results[0].Err)
	})

	withRig(t, "late answers halve the window once", func(r *rig) {
		r.widen()
		r.advance(time.Millisecond)
		r.flood()
		time.Sleep(time.Second)
		r.advance(300 * time.Millisecond)
		r.answerAll()
		if _, sent := r.flood(); sent != 7 {
			r.t.Errorf("%d batches were sent, want 7", sent)
		}
	})

	withRig(t, "a check past the bound is refused at once", func(r *rig) {
		r.Crowd(1)
		last := r.one()
		d, err := r.Check(r.t.Context(), request("k", 1))
		if r.wantOverloaded(err); d.Allowed || len(last.result) > 0 {
			r.t.Errorf("got %+v, and %d results of the call that fitted", d, len(last.result))
		}
	})
}
