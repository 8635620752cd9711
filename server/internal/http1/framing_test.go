package http1_test

import (
	"io"
	"log"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// script is what a client sends, and the statuses that it gets. A request
// follows each, to show whether the connection is still open and in step.
type script struct {
	name, text, want string
	standard         string // the statuses from http.Server, where its answers differ on purpose
}

func (s script) sent() string { return s.text + post("/echo", "next") }

func scripts() []script {
	const (
		chunked = "Transfer-Encoding: chunked"
		chunks  = "2\r\nab\r\n1;ext=1\r\nc\r\n0\r\n\r\n"
		expect  = "Expect: 100-continue"
		old     = " HTTP/1.0\r\nConnection: keep-alive\r\n"
	)
	hidden, padding := request("GET /status?n=418"), "Padding: "+strings.Repeat("p", 5<<10)
	return []script{
		{name: "no content", text: request("GET /"), want: "200 200"},
		{name: "pipeline", text: strings.Repeat(post("/echo", strings.Repeat("b", 1500)), 5), want: "200 200 200 200 200 200"},
		{name: "one head with other lengths", text: post("/echo", "a") + post("/echo", hidden) + post("/echo", "") + post("/echo", "bc"), want: "200 200 200 200 200"},
		{name: "one head with unread bodies", text: post("/", "a") + post("/", hidden), want: "200 200 200"},
		{name: "one head and then a short body", text: post("/echo", "a") + request("POST /echo", "Content-Length: 999"), want: "200 400", standard: "200 400"},
		{name: "one head with padded lengths", text: request("POST /echo", "Content-Length: 0000000000") + request("POST /echo", "Content-Length: 0000000010") + "0123456789", want: "200 200 200"},
		{name: "one head with two lengths", text: post("/echo", "abc", "Content-Length: 3") + post("/echo", hidden, "Content-Length: 3"), want: "200 400"},
		{name: "one head and then more headers", text: post("/echo", "abc") + post("/echo", "abc", "Connection: close"), want: "200 200"},
		{name: "line end after a body", text: post("/echo", "abc") + "\r\n", want: "200 200"},
		{name: "endless line ends", text: post("/echo", "abc") + "\r\n\r\n\r\n", want: "200 400"},
		{name: "bare line feeds", text: "GET /echo HTTP/1.1\nHost: h\n\n", want: "200 200"},
		{name: "absolute target", text: request("GET http://other/echo"), want: "200 200"},
		{name: "client closes", text: request("GET /", "Connection: close"), want: "200"},
		{name: "handler closes", text: request("GET /header?name=Connection&value=close"), want: "200"},
		{name: "header does not linger", text: request("GET /header?name=A&value=b"), want: "200 200"},
		{name: "line break in a header", text: request("GET /header?name=A&value=b%0d%0a%0d%0aC:d"), want: "200 200"},

		{name: "one buffer", text: request("GET /bytes?n=4096"), want: "200 200"},
		{name: "over one buffer", text: request("GET /bytes?n=4097"), want: "200 200"},
		{name: "two buffers", text: request("GET /bytes?n=8192"), want: "200 200"},
		{name: "HEAD", text: request("HEAD /bytes?n=5"), want: "200 200"},
		{name: "HEAD of nothing", text: request("HEAD /"), want: "200 200"},
		{name: "HEAD of much", text: request("HEAD /bytes?n=9000"), want: "200 200"},
		{name: "204", text: request("GET /status?n=204"), want: "204 200"},
		{name: "304", text: request("GET /status?n=304"), want: "304 200"},
		{name: "unnamed status", text: request("GET /status?n=599"), want: "599 200"},
		{name: "status 0", text: request("GET /status?n=0")},
		{name: "interim status", text: request("GET /status?n=103"), standard: "103 200 200"},
		{name: "panic", text: request("GET /panic?n=5")},
		{name: "panic midway", text: request("GET /panic?n=9000"), want: "broken"},

		{name: "unread body", text: post("/", hidden), want: "200 200"},
		{name: "longest unread body", text: post("/", strings.Repeat("b", 256<<10-1)), want: "200 200"},
		{name: "too long an unread body", text: post("/", strings.Repeat("b", 300<<10)), want: "200"},
		{name: "body of a GET", text: request("GET /", "Content-Length: 3") + "abc", want: "200 200"},
		{name: "short body", text: request("POST /echo", "Content-Length: 999"), want: "400", standard: "400"}, // it does not announce the close
		{name: "equal lengths", text: post("/echo", "abc", "Content-Length: 3"), want: "200 200"},
		{name: "unequal lengths", text: post("/echo", hidden, "Content-Length: 0"), want: "400"},
		{name: "signed length", text: request("POST /echo", "Content-Length: +3") + "abc", want: "400"},

		{name: "chunks", text: request("POST /echo", chunked) + chunks, want: "200 200"},
		{name: "unread chunks", text: request("POST /", chunked) + chunks, want: "200 200"},
		{name: "too many unread chunks", text: request("POST /", chunked) + "50000\r\n" + strings.Repeat("b", 0x50000) + "\r\n0\r\n\r\n", want: "200"},
		{name: "trailer", text: request("POST /echo", chunked, "Trailer: Sum") + "1\r\na\r\n0\r\nSum: 1\r\n\r\n", want: "200 200"},
		{name: "long trailer", text: request("POST /echo", chunked) + "0\r\n" + padding + "\r\n\r\n", want: "400"},
		{name: "bad chunk", text: request("POST /echo", chunked) + "z\r\n", want: "400"},
		{name: "bad unread chunk", text: request("POST /", chunked) + "z\r\n", want: "200"},
		{name: "space before the colon", text: request("POST /echo", "Transfer-Encoding : chunked") + chunks, want: "400"},
		{name: "unknown coding", text: request("POST /echo", "Transfer-Encoding: gzip"), want: "400", standard: "501"},
		{name: "chunks and a length", text: post("/echo", chunks+hidden, chunked), want: "200", standard: "200 418 200"},
		{name: "chunks and a length in a long head", text: post("/echo", chunks+hidden, chunked, padding), want: "200", standard: "200 418 200"},

		{name: "1.0", text: "GET /echo HTTP/1.0\r\n\r\n", want: "200"},
		{name: "1.0 kept alive", text: "POST /echo" + old + "Content-Length: 3\r\n\r\nabc", want: "200 200"},
		{name: "1.0 with a long answer", text: "GET /bytes?n=9000" + old + "\r\n", want: "200"},
		{name: "1.0 expects nothing", text: "POST /echo" + old + expect + "\r\nContent-Length: 3\r\n\r\nabc", want: "200 200"},
		{name: "1.0 with a coding", text: "POST /echo" + old + "transfer-encoding: chunked\r\n\r\n" + hidden, want: "200", standard: "200 418 200"},

		{name: "expected body", text: post("/echo", "abc", expect), want: "100 200 200"},
		{name: "expected body is not wanted", text: post("/status?n=401", hidden, expect), want: "401"},
		{name: "expected body is wanted too late", text: post("/bytes-then-read?n=9000", "abc", expect), want: "200"},
		{name: "expected body is empty", text: post("/echo", "", expect), want: "200 200"},
		{name: "other expectation", text: post("/echo", "abc", "Expect: more"), want: "417"},

		{name: "not HTTP", text: "hello\r\n\r\n", want: "400"},
		{name: "version 2", text: "GET / HTTP/2.0\r\nHost: h\r\n\r\n", want: "505"},
		{name: "no host", text: "GET / HTTP/1.1\r\n\r\n", want: "400"},
		{name: "two hosts", text: request("GET /", "Host: other"), want: "400"},
		{name: "bad host", text: "GET / HTTP/1.1\r\nHost: a b\r\n\r\n", want: "400"},
		{name: "control byte in a value", text: request("GET /", "A: b\x00"), want: "400"},
		{name: "long head", text: request("GET /", padding, padding, padding), want: "200 200"},
		{name: "too long a head", text: request("GET /", padding, padding, padding, padding, padding), want: "431"},
	}
}

func startStandard(t *testing.T) *listener {
	l := newListener()
	s := &http.Server{Handler: http.HandlerFunc(handle), MaxHeaderBytes: maxHeaderBytes, ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = s.Serve(l) }() // the bubble waits for it
	t.Cleanup(func() {
		s.Close()
		time.Sleep(time.Second) // it lingers by sleeping
	})
	return l
}

// essence drops what two servers may do differently: where they turn to
// chunks, and how they word a refusal.
func essence(all []answer) []answer {
	for i := range all {
		a := &all[i]
		if a.header.Del("Content-Length"); a.broken || a.status >= 400 && a.closing {
			a.header, a.content = nil, ""
		}
	}
	return all
}

func TestAClientSeesWhatItWouldFromTheStandardServer(t *testing.T) {
	t.Parallel()
	for _, s := range scripts() {
		t.Run(s.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				_, l := start(t, config())
				got := answers(s.text, play(t, l, s.sent()))
				standard := answers(s.text, play(t, startStandard(t), s.sent()))
				if statuses(got) != s.want {
					t.Errorf("got %q, want %q", statuses(got), s.want)
				}
				if s.standard == "" && !reflect.DeepEqual(essence(got), essence(standard)) {
					t.Errorf("got\n%v\nbut http.Server gives\n%v", got, standard)
				} else if s.standard != "" && statuses(standard) != s.standard {
					t.Errorf("http.Server gives %q, not %q", statuses(standard), s.standard)
				}
			})
		})
	}
}
