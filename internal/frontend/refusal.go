package frontend

import (
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/rlnode/rlnode/bucket"
)

// HTTPStatus is the HTTP status of a call's outcome: 200 if it was admitted, 429
// if refused, 400 for a [bucket.FieldError], 403 for [bucket.ErrForbidden],
// 409 for [bucket.ErrPermitLost], and 503 whenever else nothing was decided.
func HTTPStatus(d bucket.Decision, err error) int {
	switch {
	case err == nil && d.Allowed:
		return http.StatusOK
	case err == nil && d.Reason < bucket.Unavailable:
		return http.StatusTooManyRequests
	case errors.As(err, new(*bucket.FieldError)):
		return http.StatusBadRequest
	case errors.Is(err, bucket.ErrForbidden):
		return http.StatusForbidden
	case errors.Is(err, bucket.ErrPermitLost):
		return http.StatusConflict
	}
	return http.StatusServiceUnavailable
}

// problem is an RFC 9457 document, with the members that the HTTP API uses.
type problem struct {
	Type         string   `json:"type"`
	Title        string   `json:"title"`
	Status       int      `json:"status"`
	Detail       string   `json:"detail,omitempty"`
	Violated     []string `json:"violated-policies,omitempty"`
	Limit        string   `json:"limit,omitempty"`
	Reason       string   `json:"reason,omitempty"`
	RetryAfterMS int64    `json:"retry_after_ms,omitempty"`
}

// WriteRefusal answers with status and an application/problem+json body that
// names the limit. Call [SetHeaders] first. The body is meant for the public:
// it quotes err only with status 400, because other errors may name peers.
func WriteRefusal(w http.ResponseWriter, status int, d bucket.Decision, err error) {
	p := problem{Type: "about:blank", Title: http.StatusText(status), Status: status, Limit: d.Limit}
	switch HTTPStatus(d, err) {
	case http.StatusTooManyRequests:
		p.Type, p.Title = "https://iana.org/assignments/http-problem-types#quota-exceeded", "Rate limit exceeded"
		p.Violated, p.Reason = []string{d.Limit}, d.Reason.String()
		if retrySeconds(&d) > 0 {
			p.RetryAfterMS = Ceil(d.RetryAfter, time.Millisecond)
		}
	case http.StatusServiceUnavailable:
		p.Detail, p.Reason = "The rate limiter could not decide.", bucket.Unavailable.String()
		if d.Reason == bucket.OutOfMemory || errors.Is(err, bucket.ErrOutOfMemory) {
			p.Reason = bucket.OutOfMemory.String()
		}
	case http.StatusBadRequest:
		if status == http.StatusBadRequest {
			p.Detail = err.Error()
		}
	}
	h := w.Header()
	h.Set("Content-Type", "application/problem+json")
	h.Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(p) // fails only if the client has gone
}
