//go:build !race

package quickconn

import (
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"unsafe"
)

// Wrap returns c with quicker Read and Write, if it is a TCP connection.
func Wrap(c net.Conn) net.Conn {
	tcp, ok := c.(*net.TCPConn)
	if !ok {
		return c
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return c
	}
	q := &conn{Conn: c, raw: raw}
	q.in.try, q.out.try = q.in.read, q.out.write
	return q
}

// conn embeds the interface, so that nothing reaches past it to the socket.
type conn struct {
	net.Conn
	raw     syscall.RawConn
	in, out transfer
}

// transfer is the read, or the write, under way. It is kept so that a call allocates nothing.
type transfer struct {
	mu    sync.Mutex
	try   func(fd uintptr) (finished bool)
	buf   []byte
	done  int
	errno syscall.Errno
}

// call moves what it can of the rest of the buffer.
func (t *transfer) call(trap, fd uintptr) {
	for t.errno = syscall.EINTR; t.errno == syscall.EINTR; {
		var n uintptr
		n, _, t.errno = syscall.RawSyscall(trap, fd, uintptr(unsafe.Pointer(&t.buf[t.done])), uintptr(len(t.buf)-t.done))
		if t.errno == 0 {
			t.done += int(n)
		}
	}
}

func (t *transfer) read(fd uintptr) bool {
	t.call(syscall.SYS_READ, fd)
	return t.errno != syscall.EAGAIN
}

func (t *transfer) write(fd uintptr) bool {
	for t.call(syscall.SYS_WRITE, fd); t.errno == 0 && t.done < len(t.buf); {
		t.call(syscall.SYS_WRITE, fd)
	}
	return t.errno != syscall.EAGAIN
}

func (c *conn) Read(b []byte) (int, error) {
	n, err := c.run("read", &c.in, b)
	if n == 0 && err == nil && len(b) > 0 {
		return 0, io.EOF
	}
	return n, err
}

func (c *conn) Write(b []byte) (int, error) { return c.run("write", &c.out, b) }

func (c *conn) run(op string, t *transfer, b []byte) (_ int, err error) {
	if len(b) == 0 {
		return 0, nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.buf, t.done = b, 0
	if t == &c.in {
		err = c.raw.Read(t.try)
	} else {
		err = c.raw.Write(t.try)
	}
	t.buf = nil
	if err == nil && t.errno != 0 {
		err = &net.OpError{Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: os.NewSyscallError(op, t.errno)}
	}
	if failed, ok := err.(*net.OpError); ok { //nolint:errorlint // it is made just above, or by package net
		failed.Op = op // net/http tells a quiet hang-up from a fault by this
	}
	return t.done, err
}

// CloseWrite lets net/http finish an answer before it closes.
func (c *conn) CloseWrite() error { return c.Conn.(*net.TCPConn).CloseWrite() }
