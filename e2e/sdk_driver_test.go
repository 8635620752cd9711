package e2e

import (
	"bytes"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rlnode/rlnode/api"
)

// A driver is a process that makes calls with one of the clients in sdk, so that
// one list of cases, written once in Go, judges them all.
type driver struct {
	name    string
	batches bool // Its concurrent checks leave as one batch.

	writing sync.Mutex
	input   *json.Encoder

	mu      sync.Mutex
	pending []chan []sdkOutcome // by the number of the line
}

// sdkClient is a client's settings. A driver keeps one client for each.
type sdkClient struct {
	Name      string   `json:"name"`
	URLs      []string `json:"urls"`
	Token     string   `json:"token"`
	CA        string   `json:"ca"`
	TimeoutMS int      `json:"timeout_ms"`
	AttemptMS int      `json:"attempt_ms"`
}

func sdkClientOf(urls ...string) sdkClient {
	return sdkClient{URLs: urls, TimeoutMS: 30_000, AttemptMS: 2000}
}

type fields = map[string]any

// sdkCall is a method of the client, or one of three steps of a permit's block: "enter"
// returns once inside, "leave" ends the block, and "outlast" waits for it to be ended.
type sdkCall struct {
	Client sdkClient `json:"client"`
	Op     string    `json:"op"`
	Args   []any     `json:"args"`
	Fields fields    `json:"fields"`
	MS     int64     `json:"ms"` // how long to wait, or how far ahead to book
}

func (c sdkClient) call(op string, args ...any) sdkCall {
	return sdkCall{Client: c, Op: op, Args: args}
}

func (c sdkCall) with(f fields) sdkCall {
	c.Fields = f
	return c
}

func (c sdkCall) within(d time.Duration) sdkCall {
	c.MS = d.Milliseconds()
	return c
}

type sdkOutcome struct {
	api.Decision
	DelayMS int64  `json:"delay_ms"`
	Thrown  string // Refused, Unavailable, Request or PermitLost
	Message string
}

func startDriver(t *testing.T, name string, batches bool, cmd *exec.Cmd) *driver {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdin, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	d := &driver{name: name, batches: batches, input: json.NewEncoder(stdin)}
	var reading sync.WaitGroup
	reading.Go(func() {
		for lines := json.NewDecoder(stdout); ; {
			var line struct {
				Number   int
				Outcomes []sdkOutcome
			}
			if lines.Decode(&line) != nil {
				return
			}
			d.mu.Lock()
			answer := d.pending[line.Number]
			d.mu.Unlock()
			answer <- line.Outcomes
		}
	})
	t.Cleanup(func() {
		// It must end by itself, so no idle connection or timer may keep it alive.
		_ = stdin.Close()
		defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()
		reading.Wait()
		if err := cmd.Wait(); err != nil || stderr.Len() > 0 {
			t.Errorf("the driver of %s: %v\n%s", name, err, &stderr)
		}
	})
	return d
}

// together makes calls in one turn of the driver's event loop. Any goroutine may call it.
func (d *driver) together(calls ...sdkCall) []sdkOutcome {
	answer := make(chan []sdkOutcome, 1)
	d.mu.Lock()
	d.pending = append(d.pending, answer)
	number := len(d.pending) - 1
	d.mu.Unlock()
	d.writing.Lock()
	_ = d.input.Encode([]any{number, calls}) // A driver that has died gives no answer.
	d.writing.Unlock()
	select {
	case outcomes := <-answer:
		return outcomes
	case <-time.After(patience):
		return slices.Repeat([]sdkOutcome{{Thrown: "no answer from the driver"}}, len(calls))
	}
}

// relay stands before a node, records what clients send, and spoils some of it.
type relay struct {
	url         string
	listener    net.Listener
	connections atomic.Int64
	requests    atomic.Int64
}

// spoiler may answer in the node's place. forward sends the node the request, and returns the node's answer.
type spoiler func(w http.ResponseWriter, r *http.Request, forward func() (int, []byte)) (answered bool)

func newRelay(t *testing.T, node string, spoil spoiler) *relay {
	f, upstream := new(relay), new(http.Transport)
	s := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.requests.Add(1)
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		forward := func() (int, []byte) {
			req, _ := http.NewRequestWithContext(r.Context(), r.Method, node+r.URL.Path, bytes.NewReader(body))
			resp, err := upstream.RoundTrip(req)
			if err != nil {
				panic(http.ErrAbortHandler)
			}
			defer resp.Body.Close()
			answer, _ := io.ReadAll(resp.Body)
			return resp.StatusCode, answer
		}
		if spoil == nil || !spoil(w, r, forward) {
			status, answer := forward()
			w.WriteHeader(status)
			_, _ = w.Write(answer)
		}
	}))
	s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			f.connections.Add(1)
		}
	}
	s.Start()
	t.Cleanup(func() {
		s.CloseClientConnections()
		s.Close()
		upstream.CloseIdleConnections()
	})
	f.url, f.listener = s.URL, s.Listener
	return f
}
