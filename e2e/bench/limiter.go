package main

import (
	"context"
	"fmt"
	"net/http"
	"net/url"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/middleware"
)

// requests returns a caller's own n requests under one limit.
func requests(limit string, n int) []bucket.Request {
	reqs := unshared[bucket.Request](n)
	for i := range reqs {
		reqs[i].Limit = limit
	}
	return reqs
}

// singly is a driver that hands each key to do, as a caller's one request.
func singly(w work, do func(context.Context, ...bucket.Request) (bucket.Decision, error)) driver {
	return calling(func(int) call {
		reqs := requests(w.Limit, 1)
		return func(keys []string) (int, error) {
			reqs[0].Key = keys[0]
			d, err := do(context.Background(), reqs...)
			return one(d.Allowed), err
		}
	})
}

func waitDriver(l bucket.Limiter, w work) driver { return singly(w, l.Wait) }

func checkDriver(l bucket.Limiter, w work) driver {
	if w.Batch == 1 {
		return singly(w, l.Check)
	}
	return calling(func(int) call {
		reqs := requests(w.Limit, w.Batch)
		return func(keys []string) (admitted int, err error) {
			for i, key := range keys {
				reqs[i].Key = key
			}
			results, err := l.Batch(context.Background(), reqs[:len(keys)])
			for _, r := range results {
				if admitted += one(r.Allowed); r.Err != nil {
					return 0, r.Err
				}
			}
			return admitted, err
		}
	})
}

// groupDriver checks a user, one of 100 tenants and one global key together.
func groupDriver(l bucket.Limiter) driver {
	return calling(func(int) call {
		reqs := requests(limitUsual, 3)
		reqs[1].Limit, reqs[2].Limit = "tenant", limitHot
		return func(keys []string) (int, error) {
			user := keys[0]
			reqs[0].Key, reqs[1].Key = user, user[len(user)-2:]
			d, err := l.Check(context.Background(), reqs...)
			return one(d.Allowed), err
		}
	})
}

// permitDriver takes a permit in one call, and releases it in the next.
func permitDriver(l bucket.Limiter, w work) driver {
	return calling(func(int) call {
		reqs, permit := requests(w.Limit, 1), ""
		return func(keys []string) (int, error) {
			if held := permit; held != "" {
				permit = ""
				return 1, l.Release(context.Background(), held, reqs...)
			}
			reqs[0].Key = keys[0]
			d, err := l.Check(context.Background(), reqs...)
			permit = d.Permit
			return one(d.Allowed), err
		}
	})
}

// guardDriver calls an empty handler behind the middleware, with no socket.
func guardDriver(l bucket.Limiter, w work) (driver, error) {
	guard, err := middleware.NewGuard(l, middleware.Inbound{Limits: []middleware.Limit{{Name: w.Limit, Key: middleware.ByHeader("X-User")}}})
	if err != nil {
		return driver{}, err
	}
	handler := guard.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) }))
	return calling(func(int) call {
		user, response := []string{""}, &statusWriter{header: http.Header{}}
		request := &http.Request{Method: http.MethodGet, URL: &url.URL{Path: "/"}, Header: http.Header{"X-User": user}, RemoteAddr: "127.0.0.1:1"}
		return func(keys []string) (int, error) {
			user[0] = keys[0]
			clear(response.header)
			handler.ServeHTTP(response, request)
			return byStatus(response.status, nil)
		}
	}), nil
}

// statusWriter is an http.ResponseWriter that discards the body.
type statusWriter struct {
	header http.Header
	status int
}

func (w *statusWriter) Header() http.Header         { return w.header }
func (w *statusWriter) WriteHeader(status int)      { w.status = status }
func (w *statusWriter) Write(p []byte) (int, error) { return len(p), nil }

func byStatus(status int, body []byte) (admitted int, err error) {
	if status != http.StatusOK && status != http.StatusTooManyRequests {
		return 0, fmt.Errorf("status %d: %s", status, body)
	}
	return one(status == http.StatusOK), nil
}
