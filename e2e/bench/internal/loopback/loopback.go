// Package loopback finds addresses for servers that must know theirs before they start.
package loopback

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
)

// Ports come from below the ephemeral range, so that no outgoing connection
// takes one while its server is down.
const firstPort, pairs = 10000, 5000

// Addrs hands out addresses. Its zero value is ready.
type Addrs struct {
	claims []io.Closer
	err    error
}

// Next returns an address that is free for TCP and UDP. It holds the port above
// it until Close, which keeps every other Addrs, in any process, away.
func (a *Addrs) Next() string {
	var err error
	for range 100 {
		port := firstPort + 2*rand.IntN(pairs)
		var claim io.Closer
		if claim, err = net.ListenPacket("udp", addr(port+1)); err != nil {
			continue
		}
		a.claims = append(a.claims, claim)
		if err = tryBind(addr(port)); err == nil {
			return addr(port)
		}
	}
	a.err = fmt.Errorf("find a free port: %w", err)
	return ""
}

// Err returns the error of any Next that returned "".
func (a *Addrs) Err() error { return a.err }

// Close gives the addresses back.
func (a *Addrs) Close() {
	for _, c := range a.claims {
		c.Close()
	}
}

func addr(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

func tryBind(addr string) error {
	tcp, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	udp, err := net.ListenPacket("udp", addr)
	if err != nil {
		return errors.Join(err, tcp.Close())
	}
	return errors.Join(tcp.Close(), udp.Close())
}
