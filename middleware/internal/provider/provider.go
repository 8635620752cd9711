// Package provider reads what an HTTP API says about its rate limits, in each
// of the spellings in use. A value that makes no sense counts as absent.
package provider

import (
	"net/http"
	"slices"
	"time"
)

// Unknown stands for a count or a time that the provider did not give.
const Unknown = -1

// Quota is one of the provider's limits.
type Quota struct {
	Tokens    bool          // it counts a language model's tokens, not requests
	Limit     int64         // or Unknown
	Remaining int64         // or Unknown
	Window    time.Duration // the time that Limit is for, or Unknown
	Reset     time.Duration // until the quota is whole again, or Unknown
	Coarse    bool          // Reset was given in whole seconds, so may be up to one too long
	Refills   bool          // it comes back evenly, not all at once at Reset
}

// Report is what one response says.
type Report struct {
	// Refused says that the request was turned away for its rate.
	Refused bool
	// RetryAfter is the wait that the provider asked for, or Unknown.
	RetryAfter time.Duration
	Quotas     []Quota
}

// Read interprets a response that arrived at now.
func Read(status int, h http.Header, now time.Time) Report {
	// Times of day are on the provider's clock. Date is cut to whole seconds,
	// so it is the better guide only if ours is plainly off.
	if date, err := http.ParseTime(h.Get("Date")); err == nil && now.Sub(date).Abs() > 2*time.Second {
		now = date
	}
	r := Report{RetryAfter: retryAfter(h, now), Quotas: quotas(h, now)}
	r.Refused = status == http.StatusTooManyRequests
	if status == http.StatusForbidden { // as GitHub does; other 403s are about permission
		r.Refused = r.RetryAfter != Unknown || slices.ContainsFunc(r.Quotas, func(q Quota) bool { return q.Remaining == 0 })
	}
	return r
}

// Backoff is how long to stay away after a refusal.
func (r *Report) Backoff() time.Duration {
	if r.RetryAfter != Unknown {
		return r.RetryAfter
	}
	spent, soonest := time.Duration(Unknown), time.Duration(Unknown)
	for _, q := range r.Quotas {
		spent = max(spent, q.EmptyFor())
		if q.Reset != Unknown && (soonest == Unknown || q.Reset < soonest) {
			soonest = q.Reset
		}
	}
	switch {
	case spent != Unknown:
		return max(spent, time.Second)
	case soonest != Unknown: // perhaps refused by a limit that the headers do not show
		return min(max(soonest, time.Second), time.Minute)
	}
	return time.Minute
}

// EmptyFor is how long a spent quota has nothing to give. It is Unknown for a
// quota that is not spent.
func (q *Quota) EmptyFor() time.Duration {
	switch {
	case q.Remaining != 0:
		return Unknown
	case q.Refills && q.Limit > 0 && max(q.Reset, q.Window) > 0:
		return max(q.Reset, q.Window) / time.Duration(q.Limit)
	}
	return q.Reset
}
