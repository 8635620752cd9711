package frontend

import (
	"net/http"
	"strconv"
	"time"

	"github.com/rlnode/rlnode/bucket"
)

// maxFieldInt is the largest integer of a Structured Field (RFC 9651).
const maxFieldInt = 999_999_999_999_999

// SetHeaders describes d in h with X-RateLimit-Limit, -Remaining and -Reset,
// the IETF RateLimit-Policy and RateLimit fields and, for a refusal that time
// will lift, Retry-After. Times are rounded up.
//
// A yes may have RetryAfter set to the time until its bucket's next unit, which
// for a sliding window cannot be told from the rest of d.
func SetHeaders(h http.Header, d bucket.Decision, now time.Time) {
	retry := retrySeconds(&d)
	if retry > 0 {
		h["Retry-After"] = []string{strconv.FormatInt(retry, 10)}
	}
	if !HasQuota(&d) {
		return
	}

	// The five values are cut from one string, and their slices from one array.
	names := [...]string{"X-Ratelimit-Limit", "X-Ratelimit-Remaining", "X-Ratelimit-Reset", "Ratelimit-Policy", "Ratelimit"}
	var ends [len(names)]int
	b := make([]byte, 0, 256)
	b = strconv.AppendInt(b, d.Capacity, 10)
	ends[0] = len(b)
	b = strconv.AppendInt(b, max(d.Remaining, 0), 10)
	ends[1] = len(b)
	b = strconv.AppendInt(b, now.Add(d.ResetAfter).Add(time.Second-1).Unix(), 10)
	ends[2] = len(b)
	b = appendPolicy(b, &d)
	ends[3] = len(b)
	b = appendQuota(b, &d, retry)
	ends[4] = len(b)

	text, values, start := string(b), make([]string, len(names)), 0
	for i, name := range names {
		values[i], start = text[start:ends[i]], ends[i]
		h[name] = values[i : i+1 : i+1]
	}
	if d.Algorithm == bucket.Permits { // Permits come back on release, so a client would misread a reset as a window.
		delete(h, "X-Ratelimit-Reset")
	}
}

// HasQuota reports whether headers describe d's quota. A decision under no rule,
// or under an unlimited one, has none. Nor has one under a shadow limit, because
// clients that heed the headers would be held to it.
func HasQuota(d *bucket.Decision) bool {
	return d.Algorithm != 0 && d.Algorithm != bucket.Unlimited && !d.Shadow && d.Reason < bucket.Unavailable
}

// retrySeconds is the value of Retry-After, or 0 where none is due.
func retrySeconds(d *bucket.Decision) int64 {
	if d.Allowed || (d.Reason != bucket.OverLimit && d.Reason != bucket.QueueFull && d.Reason != bucket.Paused) {
		return 0
	}
	return max(Ceil(d.RetryAfter, time.Second), 1)
}

// Ceil returns d in whole units, rounded up so that a client that sleeps for as long is not early.
func Ceil(d, unit time.Duration) int64 {
	if d <= 0 {
		return 0
	}
	return int64((d-1)/unit) + 1
}

func appendPolicy(b []byte, d *bucket.Decision) []byte {
	b = appendName(b, d.Limit)
	if d.Algorithm == bucket.Permits {
		return append(appendParam(b, ";q=", d.Amount), `;qu="concurrent-requests"`...)
	}
	// A window must be whole seconds, so any other period is restated at the same rate.
	quota, window := d.Amount, max(Ceil(d.Period, time.Second), 1)
	if d.Period > 0 && d.Period%time.Second != 0 {
		quota = int64(min(float64(quota)*float64(window)*float64(time.Second)/float64(d.Period), maxFieldInt))
	}
	return appendParam(appendParam(b, ";q=", quota), ";w=", window)
}

func appendQuota(b []byte, d *bucket.Decision, retry int64) []byte {
	b = appendParam(appendName(b, d.Limit), ";r=", d.Remaining)
	switch {
	case retry > 0: // The IETF draft forbids a parameter t that is later than Retry-After.
		b = appendParam(b, ";t=", retry)
	case d.Algorithm != bucket.Permits:
		b = appendParam(b, ";t=", Ceil(nextUnit(d), time.Second))
	}
	if d.Estimated { // The draft lets a service add parameters under its own prefix.
		b = append(b, ";rlnode-estimated"...)
	}
	return b
}

// nextUnit is the time until more than d.Remaining is available, which is what
// the IETF's parameter t means. Where d cannot tell, it is the time until all is.
func nextUnit(d *bucket.Decision) time.Duration {
	if d.Allowed && d.RetryAfter > 0 {
		return d.RetryAfter
	}
	if d.Algorithm != bucket.Tokens || d.Amount <= 0 {
		return d.ResetAfter
	}
	// The bucket is full one unit's time later for each further unit that it lacks.
	unit := float64(d.Period) / float64(d.Amount)
	next := float64(d.ResetAfter) - float64(d.Capacity-max(d.Remaining, 0)-1)*unit
	if next < 1 || d.Remaining > 0 && next > unit { // What remains is a lease's or an allowance's estimate.
		next = unit
	}
	return time.Duration(min(next, float64(d.ResetAfter)))
}

func appendParam(b []byte, name string, v int64) []byte {
	return strconv.AppendInt(append(b, name...), min(max(v, 0), maxFieldInt), 10)
}

// appendName writes a Structured Field string. That holds printable ASCII
// only, so other bytes are percent-encoded.
func appendName(b []byte, name string) []byte {
	const hex = "0123456789ABCDEF"
	b = append(b, '"')
	for i := range len(name) {
		switch c := name[i]; {
		case c == '"' || c == '\\':
			b = append(b, '\\', c)
		case c < ' ' || c > '~' || c == '%':
			b = append(b, '%', hex[c>>4], hex[c&15])
		default:
			b = append(b, c)
		}
	}
	return append(b, '"')
}
