package middleware

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/frontend"
	"github.com/rlnode/rlnode/internal/limiter/permit"
)

// Inbound configures a [Guard]. Only Limits is required.
type Inbound struct {
	// Limits are checked together: a refusal by one charges none.
	Limits []Limit
	// Wait is how long a request may queue for its turn. Zero refuses at once.
	Wait time.Duration
	// TrustedProxies are the peers whose X-Forwarded-For is believed. A peer on
	// a unix socket counts as loopback.
	TrustedProxies []netip.Prefix
	// IPv6Prefix is the length of the IPv6 network that counts as one client.
	// The default is 64; many subscribers hold a /56 or a /48. A guard that sets
	// neither this nor TrustedProxies takes both from the guard in front of it.
	IPv6Prefix int
	// Route tells [ByRoute] the route of a request, from a router that has not yet
	// run. It returns "" for a request that has none.
	Route func(*http.Request) string
	// Expiry is for the limits that have [Limit.Used].
	Expiry Expiry
	// Refuse replaces the answer to an HTTP request that was refused, or for
	// which the limiter returned err. The rate-limit headers are already set.
	Refuse func(w http.ResponseWriter, r *http.Request, d bucket.Decision, err error)
	// Logger hears of mistakes in Limits, such as an unknown name. The default is [slog.Default].
	Logger *slog.Logger
}

// Guard limits incoming HTTP requests and gRPC calls. It is safe for concurrent use.
//
// Under a concurrency limit it holds the permit until the handler returns. If
// the permit is lost, the handler's context is cancelled with the cause
// [bucket.ErrPermitLost].
//
// Guards may be stacked. The response then describes the limit with the least
// left among them all. A guard keeps its charge if one behind it refuses.
type Guard struct {
	asker
	cfg      Inbound
	routes   routes
	loggedAt atomic.Int64 // This is the Unix minute of the last log line.
}

// NewGuard returns a Guard that asks l, or an error that names what is wrong with cfg.
func NewGuard(l bucket.Limiter, cfg Inbound) (*Guard, error) {
	if err := limits(cfg.Limits).validate(); err != nil {
		return nil, err
	}
	if cfg.Wait < 0 {
		return nil, bucket.Invalid("Wait", "must not be negative")
	}
	if cfg.IPv6Prefix < 0 || cfg.IPv6Prefix > 128 {
		return nil, bucket.Invalid("IPv6Prefix", "must be from 1 to 128, not %d", cfg.IPv6Prefix)
	}
	cfg.Limits, cfg.TrustedProxies = slices.Clone(cfg.Limits), slices.Clone(cfg.TrustedProxies)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	asker, err := newAsker(l, cfg.Limits, cfg.Expiry, cfg.Logger)
	if err != nil {
		return nil, err
	}
	return &Guard{asker: asker, cfg: cfg}, nil
}

// Handler passes admitted requests on to next. Responses carry X-RateLimit-*
// and the IETF RateLimit fields. A refusal is a 429 with Retry-After and a
// JSON body that names the limit, an outage a 503, and a limit that the
// limiter rejects a 500.
func (g *Guard) Handler(next http.Handler) http.Handler {
	mux, _ := next.(*http.ServeMux)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, a, release, err := g.admit(Call{Context: r.Context(), HTTP: r, mux: mux})
		if err == nil {
			frontend.SetHeaders(w.Header(), g.shown(ctx, a), time.Now())
		}
		inner := r.WithContext(ctx)
		if err != nil || !a.Decision.Allowed {
			g.refuse(w, inner, a.Decision, err)
			return
		}
		defer release()
		if a.demand.readsBody() {
			inner = uncompressed(inner)
		}
		if a.reservation == "" {
			next.ServeHTTP(w, inner)
		} else {
			g.serveAndSettle(next, w, inner, a)
		}
		if a.route != "" && inner.Pattern != "" {
			g.learnRoute(r, a, inner.Pattern)
		}
		// Middleware in front looks for the pattern in its own request, and the server for files to remove.
		if r.Pattern != inner.Pattern || r.MultipartForm != inner.MultipartForm {
			r.Pattern, r.MultipartForm = inner.Pattern, inner.MultipartForm
		}
	})
}

// errPanicked is the Outcome.Err of a handler that did not return.
var errPanicked = errors.New("the handler panicked")

func (g *Guard) serveAndSettle(next http.Handler, w http.ResponseWriter, r *http.Request, a *Admission) {
	rec, err := &recorder{ResponseWriter: w, body: meter{off: !a.demand.readsBody()}}, errPanicked
	// A handler that writes nothing leaves the status at 0, not 200: a router may have yet to write its error.
	defer func() { g.settle(r.Context(), a.reservation, a.costs(rec.body.outcome(rec.status, w.Header(), err))) }()
	next.ServeHTTP(rec, r)
	err = r.Context().Err()
}

// learnRoute records the pattern that the router has found for r. If that shows
// ByRoute's guess to have been wrong, it charges the right keys too.
func (g *Guard) learnRoute(r *http.Request, a *Admission, pattern string) {
	g.routes.learn(pattern, r)
	route := g.routes.of(r)
	if route == a.route {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), feedbackTimeout)
	defer cancel()
	for i, req := range a.demand.reqs {
		if l := a.demand.limits[i]; l.Used == nil && strings.Contains(req.Key, a.route) {
			if key := l.key(Call{Context: r.Context(), HTTP: r, guard: g, route: &route}); key != req.Key {
				req.Key, req.Cost = key, max(req.Cost, 1)
				_, _ = g.limiter.Charge(ctx, req) // At worst one request of the route goes uncounted.
			}
		}
	}
}

func (g *Guard) refuse(w http.ResponseWriter, r *http.Request, d bucket.Decision, err error) {
	switch {
	case g.cfg.Refuse != nil:
		g.cfg.Refuse(w, r, d, err)
	case misconfigured(err):
		frontend.WriteRefusal(w, http.StatusInternalServerError, d, err)
	default:
		frontend.WriteRefusal(w, frontend.HTTPStatus(d, err), d, err)
	}
}

// admit decides c, and returns the context for its handler. If c is admitted,
// release must be called once the handler has returned.
func (g *Guard) admit(c Call) (_ context.Context, _ *Admission, release func(), _ error) {
	a := &Admission{outer: FromContext(c.Context)}
	c.guard, c.route = g, &a.route
	a.clients, a.demand = g.clients(a.outer), limits(g.cfg.Limits).demandOf(c)
	d, err := g.decide(c.Context, &a.demand)
	if d.Algorithm == bucket.Permits && !d.Allowed && d.Reason != bucket.Paused {
		// RetryAfter is when a permit would expire, and nearly all are released long before.
		d.RetryAfter = min(d.RetryAfter, time.Second)
	}
	if a.Decision, a.reservation = d, d.Reservation; a.outer != nil {
		a.Decision = combine(a.outer.Decision, d)
	}
	ctx := context.WithValue(c.Context, admissionKey{}, a)
	if d.Permit == "" {
		return ctx, a, func() {}, err
	}
	ctx, release = g.keepPermit(ctx, d, a.demand.reqs)
	return ctx, a, release, err
}

// clients returns how to find a client behind outer, the Admission of the guard in front. Either g or outer may be nil.
func (g *Guard) clients(outer *Admission) (c frontend.Clients) {
	if outer != nil {
		c = outer.clients
	}
	if g != nil {
		if c.IPv6Prefix = cmp.Or(g.cfg.IPv6Prefix, c.IPv6Prefix); len(g.cfg.TrustedProxies) > 0 {
			c.Trusted = g.cfg.TrustedProxies
		}
	}
	return c
}

// shown returns a's decision for the headers. After the last yes of a sliding
// window, clients wait for the time that those give, and only the key's owner
// knows when its next unit comes.
func (g *Guard) shown(ctx context.Context, a *Admission) bucket.Decision {
	d := a.Decision
	if d.Allowed && d.Algorithm == bucket.Sliding && d.Remaining == 0 && d.Capacity > 1 && !d.Degraded && !d.Shadow {
		req, _ := a.Request(d.Limit)
		req.Cost = 1
		if next, err := g.limiter.Peek(ctx, req); err == nil {
			d.RetryAfter = max(next.RetryAfter, 1)
		}
	}
	return d
}

func (g *Guard) decide(ctx context.Context, demand *demand) (bucket.Decision, error) {
	if len(demand.reqs) == 0 {
		return bucket.Decision{Allowed: true}, nil
	}
	ctx, cancel := within(ctx, g.cfg.Wait)
	defer cancel()
	d, err := g.ask(ctx, demand.reqs, demand.estimates(), g.cfg.Wait > 0)
	if misconfigured(err) {
		if minute := time.Now().Unix() / 60; g.loggedAt.Swap(minute) != minute {
			g.cfg.Logger.Error("requests fail because of a mistake in their rate limit", "error", err)
		}
	}
	return d, err
}

// misconfigured reports whether err is the program's fault. Of what a client sends,
// only the key can be invalid: the rest is made to fit before the limiter sees it.
func misconfigured(err error) bool {
	return err != nil && (errors.As(err, new(*bucket.FieldError)) && !frontend.BadKey(err) || errors.Is(err, bucket.ErrForbidden))
}

// keepPermit keeps d's permit until release, even if ctx ends first: a handler may
// go on working for a client that has hung up.
func (g *Guard) keepPermit(ctx context.Context, d bucket.Decision, reqs []bucket.Request) (_ context.Context, release func()) {
	held, release := permit.Keep(context.WithoutCancel(ctx), g.limiter, d, reqs...)
	ctx, cancel := context.WithCancelCause(ctx)
	context.AfterFunc(held, func() { cancel(context.Cause(held)) })
	return ctx, release
}
