package transport

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"
)

const victimVariable = "RLNODE_TEST_VICTIM"

// TestAKilledProcessIsGone runs itself again as the victim, so that it is the
// kernel that closes the sockets, in its own order.
func TestAKilledProcessIsGone(t *testing.T) {
	if order := os.Getenv(victimVariable); order != "" {
		var id, peer uint64
		var addr string
		if _, err := fmt.Sscan(order, &id, &peer, &addr); err != nil {
			t.Fatal(err)
		}
		victim := start(t, id, options{})
		victim.Want(map[uint64]string{peer: addr})
		fmt.Println(victim.Addr)
		_, _ = io.Copy(io.Discard, os.Stdin) // until killed, or orphaned
		return
	}
	name := t.Name()
	bothWays(t, func(t *testing.T, ours, theirs uint64) {
		a := start(t, ours, options{})
		victim := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+name+"$")
		victim.Env = append(os.Environ(), fmt.Sprintf("%s=%d %d %s", victimVariable, theirs, ours, a.Addr))
		_, inErr := victim.StdinPipe()
		out, outErr := victim.StdoutPipe()
		if inErr != nil || outErr != nil {
			t.Fatal(inErr, outErr)
		}
		if err := victim.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = victim.Wait() })
		var addr string
		if _, err := fmt.Fscan(out, &addr); err != nil {
			t.Fatal(err)
		}
		a.Want(map[uint64]string{theirs: addr})
		l := next(t, a.links)
		if err := victim.Process.Kill(); err != nil {
			t.Fatal(err)
		}
		if id := next(t, a.gone); id != theirs {
			t.Errorf("gone: %d", id)
		}
		next(t, l.closed)
	})
}
