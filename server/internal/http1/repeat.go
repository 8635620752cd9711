package http1

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"strconv"
)

// lengthLine is how nearly every client spells it, but for the case of the letters.
const lengthLine = "\r\ncontent-length: "

// repeat is the head of a connection's last request. A program that calls an
// API sends the same one every time but for the body's length, and comparing it
// costs a twentieth of parsing it.
type repeat struct {
	request       *http.Request // nil: there is none
	before, after []byte        // the head, round the length's digits
	body          sizedBody
}

// note remembers a request that has been vetted, if it is of the plainest kind.
func (p *repeat) note(r *http.Request, head []byte) {
	p.request = nil
	// The parser merges equal lengths, and only the head shows that there were several.
	lower := lowerASCII(append(p.before[:0], head...))
	at := bytes.Index(lower, []byte(lengthLine))
	if p.before = lower; at < 0 || bytes.Count(lower, []byte("content-length")) > 1 ||
		r.Close || r.ProtoMinor == 0 || r.ContentLength < 0 || r.Header["Expect"] != nil {
		return
	}
	at += len(lengthLine)
	if _, digits := leadingNumber(head[at:]); digits > 0 && head[at+digits] == '\r' {
		p.request, p.before, p.after = r, append(p.before[:0], head[:at]...), append(p.after[:0], head[at+digits:]...)
	}
}

// match reads the next head if it has arrived whole and repeats the last, and otherwise returns nil.
func (p *repeat) match(in *bufio.Reader) *http.Request {
	arrived, _ := in.Peek(in.Buffered())
	rest, same := bytes.CutPrefix(arrived, p.before)
	if p.request == nil || !same {
		return nil
	}
	length, digits := leadingNumber(rest)
	if length == 0 || !bytes.HasPrefix(rest[digits:], p.after) {
		return nil
	}
	r := p.request
	if length != r.ContentLength {
		r.ContentLength, r.Header["Content-Length"][0] = length, strconv.FormatInt(length, 10)
	}
	_, _ = in.Discard(len(p.before) + digits + len(p.after)) // it is buffered
	p.body = sizedBody{in, length}
	r.Body = &p.body
	return r
}

func lowerASCII(b []byte) []byte {
	for i, c := range b {
		if 'A' <= c && c <= 'Z' {
			b[i] = c + 'a' - 'A'
		}
	}
	return b
}

// leadingNumber reads up to nine digits.
func leadingNumber(b []byte) (n int64, digits int) {
	for ; digits < min(len(b), 9) && '0' <= b[digits] && b[digits] <= '9'; digits++ {
		n = 10*n + int64(b[digits]-'0')
	}
	return n, digits
}

// sizedBody is a body of known length. Like net/http's, it reports its end
// with its last bytes, and an early end as an error.
type sizedBody struct {
	from io.Reader
	left int64
}

func (b *sizedBody) Read(p []byte) (int, error) {
	n, err := b.from.Read(p[:min(int64(len(p)), b.left)])
	switch b.left -= int64(n); {
	case b.left == 0:
		return n, io.EOF
	case err == io.EOF:
		return n, io.ErrUnexpectedEOF
	}
	return n, err
}

func (*sizedBody) Close() error { return nil }
