//go:build !linux || race

package quickconn

import "net"

// Wrap returns c. The race detector needs the standard calls, which tell it
// that a read follows the write that it sees.
func Wrap(c net.Conn) net.Conn { return c }
