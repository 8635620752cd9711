package server_test

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"

	pb "github.com/rlnode/rlnode/api/rlnodev1"
	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/server"
)

// callers runs call from about n goroutines. The figures include the client's work.
func callers(b *testing.B, n int, call func(key string) error) {
	keys := make([]string, 100_000)
	for i := range keys {
		keys[i] = fmt.Sprint("key-", i)
	}
	var next atomic.Int64
	b.SetParallelism(max(n/runtime.GOMAXPROCS(0), 1))
	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(p *testing.PB) {
		for p.Next() {
			if err := call(keys[next.Add(1)%int64(len(keys))]); err != nil {
				b.Error(err)
				return
			}
		}
	})
}

func BenchmarkHTTPCheck(b *testing.B) {
	s := start(b, server.Config{})
	callers(b, 64, func(key string) error {
		if r := s.post("/v1/check", `{"limit":"plenty","key":"`+key+`"}`); r.status != 200 {
			return fmt.Errorf("%d %s", r.status, r.body)
		}
		return nil
	})
}

func BenchmarkGRPCCheck(b *testing.B) {
	c := pb.NewLimiterClient(start(b, server.Config{}).dial())
	callers(b, 64, func(key string) error {
		return errOf(c.Check(b.Context(), &pb.CheckRequest{Limit: "plenty", Key: key}))
	})
}

func BenchmarkGRPCBatchOf100(b *testing.B) {
	c := pb.NewLimiterClient(start(b, server.Config{}).dial())
	batch := new(pb.BatchRequest)
	for i := range 100 {
		batch.Checks = append(batch.Checks, &pb.Request{Limit: "plenty", Key: fmt.Sprint("key-", i)})
	}
	callers(b, 16, func(string) error { return errOf(c.Batch(b.Context(), batch)) })
}

func BenchmarkGoClientCheck(b *testing.B) {
	for _, n := range []int{1, 2000} {
		b.Run(fmt.Sprint(n, "Callers"), func(b *testing.B) {
			c := mustDial(b, start(b, server.Config{}).GRPCAddr(), patient(""))
			callers(b, n, func(key string) error {
				return errOf(c.Check(b.Context(), bucket.Request{Limit: "plenty", Key: key}))
			})
		})
	}
}

func BenchmarkGoClientBatchOf1000(b *testing.B) {
	c := mustDial(b, start(b, server.Config{}).GRPCAddr(), patient(""))
	batches := make([][]bucket.Request, 400) // so many that no key is hot
	for i := range len(batches) * 1000 {
		batches[i/1000] = append(batches[i/1000], bucket.Request{Limit: "plenty", Key: fmt.Sprint("key-", i)})
	}
	var next atomic.Int64
	callers(b, 8, func(string) error { return errOf(c.Batch(b.Context(), batches[next.Add(1)%int64(len(batches))])) })
}
