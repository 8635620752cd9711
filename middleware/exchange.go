package middleware

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/limiter/permit"
	"github.com/rlnode/rlnode/middleware/internal/provider"
)

// exchange is one attempt at a request to the provider, from its turn to its settling.
//
// Each attempt takes its turn under every limit, so a retry queues behind whoever
// is waiting and holds nothing meanwhile. What it should not have cost is given
// back when it ends.
type exchange struct {
	demand  // Its first limit is the provider's account.
	request *http.Request

	turn    bucket.Decision
	held    context.Context // This is the request's context, which also ends if the permit is lost.
	release func()          // This frees the permit, if there is one.

	provider.Report
	sent    time.Time
	latency time.Duration
	retried bool // Another attempt follows.
}

// countsAttempts reports whether the ith limit is the provider's count of requests, which even a refused one adds to.
func (x *exchange) countsAttempts(i int) bool {
	return i == 0 && x.limits[0].Cost == nil && x.limits[0].Used == nil
}

// awaitTurn waits for x's limits and gates.
func (t *Transport) awaitTurn(x *exchange) (err error) {
	ctx, cancel := within(x.request.Context(), t.cfg.MaxWait)
	defer cancel()
	gates := t.scopes.gates(x.request, x.reqs[0])
	all := withGates(x.reqs, gates)
	countsTokens := cmp.Or(t.cfg.Tokens, t.cfg.InputTokens, t.cfg.OutputTokens) != ""
	mayGiveBack := (t.cfg.Retries > 0 || countsTokens) && t.reserver != nil && (len(x.reqs) > 1 || !x.countsAttempts(0))
	if x.turn, err = t.wait(ctx, all, x.estimates() || mayGiveBack); err != nil {
		return err
	}
	x.held, x.release = permit.Keep(x.request.Context(), t.limiter, x.turn, all...)
	if err = t.passLateGates(ctx, x, gates); err != nil {
		x.Refused = true
		t.end(x, bodiless(0, err))
	}
	return err
}

// passLateGates takes x through the gates, or their rules, that responses have
// shown while it waited. If those hold it up, it takes a new turn of the account
// with them: otherwise all that they held would leave at once.
func (t *Transport) passLateGates(ctx context.Context, x *exchange, passed []gate) error {
	for {
		gates := t.scopes.gates(x.request, x.reqs[0])
		late := slices.DeleteFunc(slices.Clone(gates), func(g gate) bool {
			return slices.ContainsFunc(passed, func(p gate) bool { return p.Key == g.Key && (p.ruled || !g.ruled) })
		})
		if len(late) == 0 {
			return nil
		}
		if d, _ := t.limiter.Check(ctx, withGates(nil, late)...); d.Allowed {
			return nil
		}
		var account []bucket.Request
		if x.countsAttempts(0) && x.turn.Permit == "" { // Tokens or a permit must not be taken twice.
			account = x.reqs[:1]
		}
		if _, err := t.wait(ctx, withGates(account, gates), false); err != nil {
			return err
		}
		passed = gates
	}
}

func withGates(reqs []bucket.Request, gates []gate) []bucket.Request {
	reqs = slices.Clip(reqs)
	for _, g := range gates {
		reqs = append(reqs, g.Request)
	}
	return reqs
}

func (t *Transport) wait(ctx context.Context, reqs []bucket.Request, reserve bool) (d bucket.Decision, err error) {
	if err = ctx.Err(); err == nil {
		d, err = t.ask(ctx, reqs, reserve, true)
	}
	switch {
	case err != nil:
		return d, fmt.Errorf("wait for rate limit %q: %w", reqs[0].Limit, err)
	case !d.Allowed:
		return d, &RefusedError{Decision: d}
	}
	return d, nil
}

func (t *Transport) send(x *exchange) (*http.Response, error) {
	r := x.request
	if x.turn.Permit != "" {
		r = r.WithContext(x.held)
	}
	if x.readsBody() { // net/http then asks for compression by itself, and undoes it.
		r = uncompressed(r)
	}
	x.sent = time.Now()
	resp, err := t.cfg.Base.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	if resp.Request = x.request; resp.Body == nil {
		resp.Body = http.NoBody
	}
	return resp, nil
}

// finish ends x: at the end of resp's body, if a permit or an estimate waits for that, and otherwise now.
func (t *Transport) finish(x *exchange, resp *http.Response, err error) {
	switch {
	case err != nil:
		failed, ok := errors.AsType[*net.OpError](err)
		x.Refused = ok && failed.Op == "dial" // The provider never had it.
		t.end(x, bodiless(0, err))
	case x.turn.Permit == "" && !x.estimates():
		t.end(x, bodiless(resp.StatusCode, nil))
	default:
		m := meter{off: !x.readsBody()}
		var once sync.Once
		watchBody(resp, &m, func(err error) {
			once.Do(func() { t.end(x, m.outcome(resp.StatusCode, resp.Header, err)) })
		})
	}
}

// end frees x's permit and settles its costs. An attempt that was refused costs
// only a request. One that failed and is retried costs only the provider's limits.
func (t *Transport) end(x *exchange, o Outcome) {
	x.release()
	if x.turn.Reservation == "" && !x.retried {
		return
	}
	ctx, costs := x.request.Context(), x.costs(o)
	for i, req := range x.reqs {
		_, providers := t.unitOf(i, req)
		switch {
		case x.countsAttempts(i) || !x.Refused && (providers || !x.retried):
		case x.turn.Reservation != "":
			if i == 0 || req.Limit != x.reqs[0].Limit { // One name has one cost, and the account's comes first.
				costs[req.Limit] = 0
			}
		default: // This limiter cannot reserve. If the refund fails, the attempt stays charged.
			req.Cost = max(req.Cost, 1)
			_, _ = t.limiter.Refund(ctx, req)
		}
	}
	if x.turn.Reservation != "" {
		t.settle(ctx, x.turn.Reservation, costs)
	}
}
