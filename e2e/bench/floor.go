package main

import (
	"context"
	"errors"
	"hash/maphash"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"golang.org/x/time/rate"
	"google.golang.org/grpc"

	"github.com/rlnode/rlnode/api/rlnodev1"
)

// startEmptyServer serves rlnode's gRPC and HTTP calls, and admits them all unseen.
func startEmptyServer(m Member) error {
	s := grpc.NewServer()
	rlnodev1.RegisterLimiterServer(s, emptyLimiter{yes: &rlnodev1.Decision{Allowed: true}})
	web := http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"allowed":true}`) // the caller reports a broken connection
	})}
	return errors.Join(serveInBackground(m.GRPC, s.Serve), serveInBackground(m.HTTP, web.Serve))
}

type emptyLimiter struct {
	rlnodev1.UnimplementedLimiterServer
	yes *rlnodev1.Decision
}

func (l emptyLimiter) Check(context.Context, *rlnodev1.CheckRequest) (*rlnodev1.Decision, error) {
	return l.yes, nil
}

func (l emptyLimiter) Batch(_ context.Context, req *rlnodev1.BatchRequest) (*rlnodev1.BatchResponse, error) {
	return &rlnodev1.BatchResponse{Results: slices.Repeat([]*rlnodev1.Decision{l.yes}, len(req.Checks))}, nil
}

// rateMap is golang.org/x/time/rate behind a sharded map, the usual limiter of one process.
type rateMap struct {
	seed   maphash.Seed
	shards [256]struct {
		sync.Mutex
		limiters map[string]*rate.Limiter
	}
}

func (m *rateMap) driver(w work) driver {
	if m.shards[0].limiters == nil {
		m.seed = maphash.MakeSeed()
		for i := range m.shards {
			m.shards[i].limiters = map[string]*rate.Limiter{}
		}
	}
	b := tokenBuckets()[w.Limit]
	return calling(func(int) call {
		return func(keys []string) (int, error) { return one(m.limiter(keys[0], b).Allow()), nil }
	})
}

func (m *rateMap) limiter(key string, b tokenBucket) *rate.Limiter {
	shard := &m.shards[uint8(maphash.String(m.seed, key))]
	shard.Lock()
	defer shard.Unlock()
	l := shard.limiters[key]
	if l == nil {
		l = rate.NewLimiter(rate.Every(b.interval), int(b.burst))
		shard.limiters[strings.Clone(key)] = l
	}
	return l
}
