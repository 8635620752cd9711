package h2meter

import (
	"encoding/binary"
	"fmt"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"

	"github.com/rlnode/rlnode/server/internal/account"
)

const wide = 1 << 20

// wire is a metered connection, and a client that notes each frame that it gets.
type wire struct {
	*Conn
	t   *testing.T
	got chan string
}

type oneConn struct {
	net.Listener
	conn net.Conn
}

func (l oneConn) Accept() (net.Conn, error) { return l.conn, nil }

// newWire has room for requests of 100 KB, and for none of 500.
func newWire(t *testing.T) *wire {
	near, far := net.Pipe()
	memory := account.New(1024, 800<<10)
	memory.SetLimit(1 << 30)
	l := account.Listener{Listener: oneConn{conn: near}, Account: memory, Slots: account.NewSemaphore("", 1, ""), Open: func() bool { return true }}
	charged, _ := l.Accept()
	w := &wire{New(charged, charged, charged.(*account.Conn), wide, time.Minute), t, make(chan string, 8)}
	t.Cleanup(func() { w.Close() })
	go func() {
		for frames := http2.NewFramer(nil, far); ; {
			switch f, _ := frames.ReadFrame(); f := f.(type) {
			case nil:
				return
			case *http2.SettingsFrame:
				w.got <- fmt.Sprint("all ", f.Setting(0).Val)
			case *http2.WindowUpdateFrame:
				w.got <- fmt.Sprint(f.StreamID, " to ", f.Increment+narrowWindow)
			default:
				w.got <- f.Header().Type.String()
			}
		}
	}()
	return w
}

// begin opens a call, and gives it the first frame of a request of that size.
func (w *wire) begin(stream, size uint32) {
	w.opening = frame{stream: stream}
	if err := w.Open(new(Call), account.Calls, 1, wide); err != nil {
		w.t.Fatal(err)
	}
	w.admitData(frame{length: narrowWindow, stream: stream}, binary.BigEndian.AppendUint32([]byte{0}, size))
}

func (w *wire) want(frames ...string) {
	w.t.Helper()
	var got []string
	for synctest.Wait(); len(w.got) > 0; {
		got = append(got, <-w.got)
	}
	if !slices.Equal(got, frames) {
		w.t.Errorf("the client got %q, want %q", got, frames)
	}
}

func TestWindowsAreNarrowFromARefusalUntilCalm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWire(t)
		w.begin(1, 100_000)
		w.want()
		w.begin(3, 500_000)
		w.want("all 1024", "1 to 1048576")
		w.begin(5, 500_000)
		w.want()

		time.Sleep(2 * narrowFor)
		w.begin(7, 100_000)
		w.want("7 to 1048576") // The first still has its own wide window.
		w.noteReset(1)
		w.noteReset(7)
		time.Sleep(2 * narrowFor)
		w.begin(9, 100_000)
		w.want("all 1048576")
		w.begin(11, 100_000)
		w.want()
	})
}

func TestAWindowSplitsNeitherAFrameNorABlockOfHeaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWire(t)
		block := []byte{
			0, 0, 2, byte(http2.FrameHeaders), 0, 0, 0, 0, 1, 0x88, 0x88,
			0, 0, 1, byte(http2.FrameContinuation), byte(http2.FlagContinuationEndHeaders), 0, 0, 0, 1, 0x88,
		}
		for i := range block {
			if _, err := w.Write(block[i : i+1]); err != nil {
				t.Fatal(err)
			}
			if i == 0 {
				w.begin(3, 500_000)
			}
			synctest.Wait()
		}
		w.want("HEADERS", "CONTINUATION", "all 1024")
	})
}
