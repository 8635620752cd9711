package e2e

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/client"
)

// This file floods a node. Requests are encoded once and answers are never
// decoded, so that a call costs the test less than it costs the node.

const (
	// floodKeys is so many that none is hot, and every check goes to its owner.
	floodKeys = 64_000
	// floodPatience is how long a caller waits. A later answer does not count.
	floodPatience = time.Second
)

// A floodCall makes the call of some number, and returns how many checks were admitted.
type floodCall func(number int) int

// A flooder makes the callers of one flood, which end with ctx.
type flooder func(ctx context.Context, t *testing.T, n *capped) (newCaller func() floodCall)

// flood is callers that each call again as soon as they have an answer or a refusal.
type flood struct {
	admitted, calls, failed atomic.Int64
	stop                    func()
}

func startFlood(t *testing.T, n *capped, callers int, f flooder) *flood {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	var all sync.WaitGroup
	fl := &flood{stop: func() { cancel(); all.Wait() }}
	t.Cleanup(fl.stop)
	newCaller := f(ctx, t, n)
	for range callers {
		all.Go(func() {
			for call := newCaller(); ctx.Err() == nil; {
				start := time.Now()
				if admitted := call(int(fl.calls.Add(1))); admitted > 0 && time.Since(start) <= floodPatience {
					fl.admitted.Add(int64(admitted))
				} else {
					fl.failed.Add(1)
				}
			}
		})
	}
	return fl
}

// pace is what a flood has done in each second, and how many cores the node used.
type pace struct{ admitted, calls, failed, cores float64 }

func (p pace) String() string {
	return fmt.Sprintf("%.0f checks/s; %.0f calls/s, of which %.0f refused or late; %.2f cores", p.admitted, p.calls, p.failed, p.cores)
}

func (fl *flood) measure(t *testing.T, n *capped, span time.Duration) pace {
	start, admitted, calls, failed, cpu := time.Now(), fl.admitted.Load(), fl.calls.Load(), fl.failed.Load(), n.cpu(t)
	time.Sleep(span)
	seconds := time.Since(start).Seconds()
	rate := func(count *atomic.Int64, before int64) float64 { return float64(count.Load()-before) / seconds }
	return pace{rate(&fl.admitted, admitted), rate(&fl.calls, calls), rate(&fl.failed, failed), (n.cpu(t) - cpu).Seconds() / seconds}
}

// inBatches returns what encode makes of the flood's keys, so many at a time.
func inBatches[T any](size int, encode func(keys []string) T) (requests []T) {
	for first := 0; first < floodKeys; first += size {
		keys := make([]string, size)
		for i := range keys {
			keys[i] = "user-" + strconv.Itoa(first+i)
		}
		requests = append(requests, encode(keys))
	}
	return requests
}

func httpRequest(line, body string) []byte {
	return fmt.Appendf(nil, "%s HTTP/1.1\r\nHost: node\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n%s", line, floodToken, len(body), body)
}

// jsonList returns an object whose one field has an item for each key.
func jsonList(field, format string, keys []string) string {
	items := make([]string, len(keys))
	for i, key := range keys {
		items[i] = fmt.Sprintf(format, key)
	}
	return `{"` + field + `":[` + strings.Join(items, ",") + "]}"
}

// connect returns a connection that is closed when ctx ends, or nil.
func connect(ctx context.Context, addr string) net.Conn {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		time.Sleep(10 * time.Millisecond)
		return nil
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	return conn
}

// overHTTP gives each caller a connection. An answer has yes once for each check that it admits.
// With an empty yes, the status says it.
func overHTTP(yes string, requests ...[]byte) flooder {
	bodies := sync.Pool{New: func() any { return new(bytes.Buffer) }}
	return func(ctx context.Context, _ *testing.T, n *capped) func() floodCall {
		return func() floodCall {
			var conn net.Conn
			in := bufio.NewReader(nil)
			return func(number int) int {
				if conn == nil {
					if conn = connect(ctx, n.http); conn == nil {
						return 0
					}
					in.Reset(conn)
				}
				_, _ = conn.Write(requests[number%len(requests)]) // A refusal may come before the node has read it all.
				res, err := http.ReadResponse(in, nil)
				body := bodies.Get().(*bytes.Buffer)
				defer bodies.Put(body)
				if body.Reset(); err == nil {
					_, err = io.Copy(body, res.Body)
					res.Body.Close()
				}
				if err != nil || res.Close {
					conn.Close()
					conn = nil
				}
				switch {
				case err != nil || res.StatusCode != http.StatusOK:
					return 0
				case yes == "":
					return 1
				}
				return bytes.Count(body.Bytes(), []byte(yes))
			}
		}
	}
}

func encoded(m proto.Message) []byte {
	b, err := proto.Marshal(m)
	if err != nil {
		panic(err)
	}
	return b
}

// yesCounter is a gRPC codec that sends bytes as they are, and counts in an answer how often it occurs.
type yesCounter []byte

func (yes yesCounter) option() grpc.CallOption { return grpc.ForceCodecV2(yes) }

func (yesCounter) Name() string { return "proto" }

func (yesCounter) Marshal(v any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.SliceBuffer(v.([]byte))}, nil
}

func (yes yesCounter) Unmarshal(data mem.BufferSlice, v any) error {
	whole := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer whole.Free()
	*v.(*int) = bytes.Count(whole.ReadOnlyData(), yes)
	return nil
}

// dialGRPC returns a connection that is closed when ctx ends, and ctx with the token.
func dialGRPC(ctx context.Context, t *testing.T, n *capped) (context.Context, *grpc.ClientConn) {
	conn, err := grpc.NewClient("passthrough:///"+n.grpc, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	must(t, err)
	context.AfterFunc(ctx, func() { conn.Close() })
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+floodToken), conn
}

// overGRPC is overHTTP for gRPC. All callers share one connection, and their calls have that deadline.
func overGRPC(method string, deadline time.Duration, yes string, requests ...[]byte) flooder {
	return func(ctx context.Context, t *testing.T, n *capped) func() floodCall {
		ctx, conn := dialGRPC(ctx, t, n)
		ctx, codec := context.WithoutCancel(ctx), yesCounter(yes).option() // Closing the connection ends the calls.
		call := func(number int) (admitted int) {
			ctx, cancel := context.WithTimeout(ctx, deadline)
			defer cancel()
			if conn.Invoke(ctx, method, requests[number%len(requests)], &admitted, codec) != nil {
				return 0
			}
			return admitted
		}
		return func() floodCall { return call }
	}
}

// dialUntil returns Go clients that are closed when ctx ends.
func dialUntil(ctx context.Context, t *testing.T, n *capped, count int) []*client.Client {
	clients := make([]*client.Client, count)
	inParallel(t, min(count, 8), count, func(i int) (err error) {
		if clients[i], err = n.dial(ctx); err == nil {
			context.AfterFunc(ctx, func() { _ = clients[i].Close() }) // It never fails.
		}
		return err
	})
	return clients
}

// overGoClients spreads the callers over so many clients, and checks size keys in each call.
func overGoClients(count, size int, keyPrefix string) flooder {
	batches := inBatches(size, func(keys []string) (reqs []bucket.Request) {
		for _, key := range keys {
			reqs = append(reqs, bucket.Request{Limit: "plenty", Key: keyPrefix + key})
		}
		return reqs
	})
	return func(ctx context.Context, t *testing.T, n *capped) func() floodCall {
		clients := dialUntil(ctx, t, n, count)
		var callers atomic.Int64
		return func() floodCall {
			c := clients[int(callers.Add(1))%count]
			return func(number int) (admitted int) {
				reqs := batches[number%len(batches)]
				if size == 1 {
					if d, _ := c.Check(context.Background(), reqs...); d.Allowed {
						return 1
					}
					return 0
				}
				results, _ := c.Batch(context.Background(), reqs) // An error admits nothing.
				for i := range results {
					if results[i].Allowed {
						admitted++
					}
				}
				return admitted
			}
		}
	}
}
