package http1_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
)

// recorder notes each request. It reads the bodies for /echo, and ignores the others.
type recorder struct{ methods, requests []string }

func (h *recorder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var body []byte
	if r.URL.Path == "/echo" {
		body, _ = io.ReadAll(r.Body) // a broken one is noted as far as it goes
	}
	h.methods = append(h.methods, r.Method)
	h.requests = append(h.requests, fmt.Sprintf("%s %q %v %q", r.Method, r.RequestURI, r.Header, body))
	w.WriteHeader(http.StatusAccepted)
	_, _ = w.Write(body)
}

// requestsIn is the naive model: every request is read to its end, until one is broken or the last.
func requestsIn(text string) []string {
	var h recorder
	for in := bufio.NewReader(strings.NewReader(text)); ; {
		for next, _ := in.Peek(1); len(next) == 1 && (next[0] == '\r' || next[0] == '\n'); next, _ = in.Peek(1) {
			_, _ = in.Discard(1)
		}
		r, err := http.ReadRequest(in)
		if err != nil {
			return h.requests
		}
		h.ServeHTTP(discard{}, r)
		if _, err := io.Copy(io.Discard, r.Body); err != nil || r.Close {
			return h.requests
		}
	}
}

type discard struct{ http.ResponseWriter }

func (discard) WriteHeader(int)             {}
func (discard) Write(p []byte) (int, error) { return len(p), nil }

// FuzzConnection requires that the handler sees no request that was not sent,
// that each gets one whole answer, and that anything else is a final refusal.
func FuzzConnection(f *testing.F) {
	for _, s := range scripts() {
		if len(s.text) < 2*maxHeaderBytes {
			f.Add(s.sent())
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		synctest.Test(t, func(t *testing.T) {
			var h recorder
			cfg := config()
			cfg.Handler = &h
			_, l := start(t, cfg)
			written := play(t, l, text)
			synctest.Wait()
			if sent := requestsIn(text); !slices.Equal(h.requests, sent[:min(len(sent), len(h.requests))]) {
				t.Fatalf("the handler saw %q, but %q were sent", h.requests, sent)
			}
			in := bufio.NewReader(strings.NewReader(written))
			for _, method := range h.methods {
				a := readAnswer(in, method)
				if a.status == http.StatusContinue {
					a = readAnswer(in, method)
				}
				if a.status != http.StatusAccepted || a.broken {
					t.Fatalf("a %s got %+v, in %q", method, a, written)
				}
			}
			rest, _ := io.ReadAll(in)
			if more := answers("", string(rest)); len(more) > 1 || len(more) == 1 && (more[0].status < 400 || !more[0].closing) {
				t.Fatalf("the handler's answers were followed by %q", rest)
			}
		})
	})
}
