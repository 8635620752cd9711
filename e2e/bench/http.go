package main

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
)

// exchange is an HTTP request with a gap for the key, and how to read its answer.
type exchange struct {
	line          string // the method and path
	before, after string // the body around the key; both empty: the key goes in the header X-User
	verdict       func(status int, body []byte) (admitted int, err error)
}

func checkExchange(p Plan) exchange {
	return exchange{line: "POST /v1/check", before: fmt.Sprintf(`{"limit":%q,"key":"`, p.Work.Limit), after: `"}`, verdict: byStatus}
}

func authExchange(p Plan) exchange {
	return exchange{line: "GET /v1/auth?key_header=X-User&limit=" + p.Work.Limit, verdict: byStatus}
}

// httpDriver gives each caller a kept-alive HTTP/1.1 connection to one of the
// members. net/http's client would cost more than the servers being timed.
func httpDriver(p Plan, x exchange) (driver, error) {
	secure, err := p.Members[0].clientTLS()
	var conns []net.Conn
	return driver{
		caller: func(i int) (call, error) {
			m := p.Members[i%len(p.Members)]
			conn, err := net.Dial("tcp", m.HTTP)
			if err != nil {
				return nil, err
			}
			if secure != nil {
				conn = tls.Client(conn, secure)
			}
			conns = append(conns, conn)
			return x.over(conn, m), nil
		},
		close: func() {
			for _, conn := range conns {
				conn.Close()
			}
		},
	}, err
}

func (x exchange) over(conn net.Conn, m Member) call {
	out := fmt.Appendf(nil, "%s HTTP/1.1\r\nHost: %s\r\n", x.line, m.HTTP)
	if m.Token != "" {
		out = fmt.Appendf(out, "Authorization: Bearer %s\r\n", m.Token)
	}
	head, in := len(out), bufio.NewReader(conn)
	return func(keys []string) (int, error) {
		out = x.appendRest(out[:head], keys[0])
		if _, err := conn.Write(out); err != nil {
			return 0, err
		}
		status, body, err := readResponse(in)
		if err != nil {
			return 0, err
		}
		return x.verdict(status, body)
	}
}

func (x exchange) appendRest(out []byte, key string) []byte {
	if x.before == "" {
		return append(append(append(out, "X-Forwarded-For: 127.0.0.1\r\nX-User: "...), key...), "\r\n\r\n"...)
	}
	out = append(out, "Content-Type: application/json\r\nContent-Length: "...)
	out = append(strconv.AppendInt(out, int64(len(x.before)+len(key)+len(x.after)), 10), "\r\n\r\n"...)
	return append(append(append(out, x.before...), key...), x.after...)
}

// readResponse reads a short response of net/http's server. body lasts until the next read.
func readResponse(in *bufio.Reader) (status int, body []byte, err error) {
	length := -1
	for {
		line, err := in.ReadSlice('\n')
		if err != nil {
			return 0, nil, err
		}
		if line = bytes.TrimSpace(line); len(line) == 0 {
			break
		}
		if rest, ok := bytes.CutPrefix(line, []byte("HTTP/1.1 ")); ok && len(rest) >= 3 {
			status, err = strconv.Atoi(string(rest[:3]))
		} else if rest, ok := bytes.CutPrefix(line, []byte("Content-Length: ")); ok {
			length, err = strconv.Atoi(string(rest))
		}
		if err != nil {
			return 0, nil, err
		}
	}
	if length < 0 {
		return 0, nil, errors.New("the response has no Content-Length")
	}
	if body, err = in.Peek(length); err == nil {
		_, err = in.Discard(length)
	}
	return status, body, err
}
