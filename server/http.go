package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/pprof"
	"slices"
	"sync"
	"time"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/frontend"
	"github.com/rlnode/rlnode/server/internal/account"
	"github.com/rlnode/rlnode/server/internal/httpserve"
	"github.com/rlnode/rlnode/server/internal/statuspage"
)

var (
	errBodyTooLarge = fmt.Errorf("body: is over %d bytes", maxBodyBytes)
	errBodyTooSlow  = errors.New("body: did not arrive in time")
	errNoRoute      = errors.New("no such path")
	errWrongMethod  = errors.New("wrong method for this path; see the Allow header")
)

// handler answers a call, or returns an error before it has written anything.
// body is valid until it returns.
type handler func(w http.ResponseWriter, r *http.Request, body []byte, who ops.Caller) error

// route is one path that the table of operations lists.
type route struct {
	op     ops.Op
	method string // Empty means any.
	handle handler
}

// httpFace routes, authenticates and bounds HTTP requests.
type httpFace struct {
	*Server
	routes   map[string]route
	loopback bool
	buffers  sync.Pool // of *[]byte
}

func (s *Server) newHTTPFace() *httpFace {
	f := &httpFace{Server: s}
	f.buffers.New = func() any { return new(make([]byte, 0, account.SmallBytes)) }
	f.routes = f.newRoutes()
	return f
}

func (s *Server) startHTTP() {
	f := s.newHTTPFace()
	f.loopback = s.httpListener.Addr().(*net.TCPAddr).IP.IsLoopback()
	s.http = f.serve(s.charged(s.httpListener, s.load.httpConns, httpConnBytes))
}

// startProbes serves the health checks, and nothing else, on a port of their own.
func (s *Server) startProbes() {
	f := s.newHTTPFace()
	maps.DeleteFunc(f.routes, func(_ string, rt route) bool {
		return rt.op != ops.Live && rt.op != ops.Ready && rt.op != ops.EnvoyHealth
	})
	s.probes = f.serve(s.charged(s.probeListener, s.load.probeConns, httpConnBytes))
}

func (f *httpFace) serve(l *account.Listener) *httpserve.Server {
	cfg := httpserve.Config{
		Handler: f, MaxHeaderBytes: maxHeaderBytes, Logger: f.log, Untrusted: f.recordUntrusted,
		ReadTimeout: f.bounds.ReadTimeout, WriteTimeout: writeTimeout, IdleTimeout: idleTimeout,
	}
	if f.trust.hasTLS() {
		// Only HTTP/1.1, so that the bound on connections bounds the requests being read.
		cfg.TLS = f.trust.tlsConfig("http/1.1")
	}
	return httpserve.Start(httpListener{l}, cfg)
}

// newRoutes takes every path from the table of operations, so no path is served without a row.
func (f *httpFace) newRoutes() map[string]route {
	gubernator := http.NewServeMux()
	f.gubernator.Mount(gubernator)
	handlers := map[ops.Op]handler{
		ops.ForwardAuth:      f.forwardAuth,
		ops.GubernatorCheck:  f.timed(ops.GubernatorCheck, f.mount(gubernator)),
		ops.GubernatorHealth: f.mount(gubernator),
		ops.Live:             probe(func() error { return nil }),
		ops.Ready:            probe(f.ready),
		ops.StatusPage:       serveStatusPage,
		ops.OpenAPI:          f.serveOpenAPI(),
		ops.Metrics:          f.mount(f.metricsHandler()),
		ops.Profile:          f.mount(profiles()),
	}
	if f.envoy != nil {
		handlers[ops.Envoy], handlers[ops.EnvoyHealth] = f.timed(ops.Envoy, f.mount(f.envoy)), f.envoyHealth
	}
	for op, o := range f.operations() {
		handlers[op] = f.serveOperation(op, o)
	}

	routes := map[string]route{}
	for op, handle := range handlers {
		method, paths := op.HTTP()
		for _, path := range paths {
			routes[path] = route{op: op, method: method, handle: handle}
		}
	}
	return routes
}

// probe answers "ok" unless check fails.
func probe(check func() error) handler {
	return func(w http.ResponseWriter, _ *http.Request, _ []byte, _ ops.Caller) error {
		if err := check(); err != nil {
			return err
		}
		_, _ = io.WriteString(w, "ok\n")
		return nil
	}
}

// envoyHealth is /readyz as envoyproxy/ratelimit spells it, for the probes of its deployments.
func (f *httpFace) envoyHealth(w http.ResponseWriter, _ *http.Request, _ []byte, _ ops.Caller) error {
	if err := f.ready(); err != nil {
		writeBody(w, http.StatusInternalServerError, errorBody(err))
		return nil
	}
	_, _ = io.WriteString(w, "OK")
	return nil
}

func serveStatusPage(w http.ResponseWriter, r *http.Request, _ []byte, _ ops.Caller) error {
	statuspage.Serve(w, r)
	return nil
}

func profiles() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/debug/pprof/", pprof.Index) // The index also serves the named profiles, such as heap.
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return mux
}

// mount adapts another package's handler, which finds the caller in the
// context. For a GET or HEAD that ends on shutdown or a hang-up, because a profile takes a while.
func (f *httpFace) mount(h http.Handler) handler {
	return func(w http.ResponseWriter, r *http.Request, body []byte, who ops.Caller) error {
		ctx := r.Context()
		if r.Method != http.MethodPost {
			var cancel context.CancelFunc
			ctx, cancel = context.WithCancel(httpserve.UntilHangUp(r))
			defer cancel()
			defer context.AfterFunc(f.stopping, cancel)()
		}
		r = r.WithContext(context.WithValue(ctx, callerKey{}, &who))
		r.Body = io.NopCloser(bytes.NewReader(body))
		h.ServeHTTP(w, r)
		return nil
	}
}

// timed counts h's calls in the latency of op.
func (f *httpFace) timed(op ops.Op, h handler) handler {
	return func(w http.ResponseWriter, r *http.Request, body []byte, who ops.Caller) error {
		defer f.latency.observe(op, time.Now())
		return h(w, r, body, who)
	}
}

// callerOf returns who has made a call of op.
func (f *httpFace) callerOf(r *http.Request, op ops.Op) (who ops.Caller) {
	if op == ops.ForwardAuth {
		who = f.proxyCaller(r)
	}
	if !who.Can.Allow(op) {
		if other := f.trust.identify(r.Header["Authorization"], r.TLS); other.Can != ops.Anyone || who.Can == ops.Anyone {
			who = other
		}
	}
	who.Addr = r.RemoteAddr
	return who
}

func (f *httpFace) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var err error
	switch rt, ok := f.routes[r.URL.Path]; {
	case !ok:
		err = errNoRoute
	case ops.Anyone.Allow(rt.op):
		err = servePublic(w, r, &rt)
	default:
		if err = f.serveCall(w, r, &rt); rt.op == ops.ForwardAuth {
			hangUpIfAsked(r, err)
		}
	}
	if err == nil {
		return
	}
	status := statusOf(err)
	if status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", `Bearer realm="rlnode"`)
	}
	w.Header().Set("X-Content-Type-Options", "nosniff")
	writeBody(w, status, errorBody(err))
}

// servePublic answers a path that needs no credential. It passes no other
// guard either, because probes must work under overload and before the node has started.
func servePublic(w http.ResponseWriter, r *http.Request, rt *route) error {
	if err := checkMethod(w, r, rt.method); err != nil {
		return err
	}
	return rt.handle(w, r, nil, ops.Caller{})
}

func checkMethod(w http.ResponseWriter, r *http.Request, method string) error {
	if method == "" || r.Method == method || (method == http.MethodGet && r.Method == http.MethodHead) {
		return nil
	}
	w.Header().Set("Allow", method)
	return errWrongMethod
}

func (f *httpFace) serveCall(w http.ResponseWriter, r *http.Request, rt *route) error {
	who := f.callerOf(r, rt.op)
	if err := f.admit(w, r, rt, &who); err != nil {
		return err
	}
	if c, ok := httpserve.Accepted(r.Context()).(*httpConn); ok {
		return f.serveCharged(w, r, rt, &who, c)
	}
	// It is a read by the status page, on another program's server, which has no account.
	body, err := readBody(r, make([]byte, 0, account.SmallBytes), func(account.Class, int) error { return nil })
	if err != nil {
		return err
	}
	return f.handle(w, r, rt, body, &who)
}

func (f *httpFace) admit(w http.ResponseWriter, r *http.Request, rt *route, who *ops.Caller) error {
	if f.loopback && f.trust.open() {
		if err := checkHost(r); err != nil {
			return err
		}
	}
	// Forward-auth relays the Origin of a proxy's client, and guards against web pages by itself.
	if rt.op != ops.ForwardAuth {
		if err := checkOrigin(r); err != nil {
			return err
		}
	}
	if err := door(who, rt.op); err != nil {
		f.audit.Record(ops.Event{Caller: *who, Op: rt.op, Err: err})
		if f.trust.lapsed(r.TLS) {
			w.Header().Set("Connection", "close")
		}
		return err
	}
	if !f.serving.Load() {
		return errStarting
	}
	return checkMethod(w, r, rt.method)
}

func statusOf(err error) int {
	switch {
	case errors.Is(err, errNoCredential):
		return http.StatusUnauthorized
	case slices.Contains([]error{errCrossOrigin, errForeignHost, errNotProxied}, err):
		return http.StatusForbidden
	case errors.Is(err, errNoRoute):
		return http.StatusNotFound
	case errors.Is(err, errWrongMethod):
		return http.StatusMethodNotAllowed
	case errors.Is(err, errBodyTooSlow):
		return http.StatusRequestTimeout
	case errors.Is(err, errBodyTooLarge):
		return http.StatusRequestEntityTooLarge
	}
	return frontend.HTTPStatus(bucket.Decision{}, err)
}

func errorBody(err error) []byte {
	body, _ := json.Marshal(api.Error{Reason: reasonOf(err), Error: err.Error()}) // strings always encode
	return append(body, '\n')
}

func writeJSON(w http.ResponseWriter, v any) error {
	body, err := json.Marshal(v)
	if err != nil {
		return err
	}
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	writeBody(w, http.StatusOK, append(body, '\n'))
	return nil
}

func writeBody(w http.ResponseWriter, status int, body []byte) {
	w.Header()["Content-Type"] = []string{"application/json"}
	w.WriteHeader(status)
	_, _ = w.Write(body) // fails only if the client has gone
}
