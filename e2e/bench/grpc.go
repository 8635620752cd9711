package main

import (
	"context"
	"errors"

	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/rlnode/rlnode/api/rlnodev1"
)

// grpcDriver spreads callers over the members, with one connection to each.
func grpcDriver(p Plan, protocol func(context.Context, Plan, *grpc.ClientConn) call) (driver, error) {
	secure, err := p.Members[0].clientTLS()
	if err != nil {
		return driver{}, err
	}
	ctx, transport := context.Background(), insecure.NewCredentials()
	if secure != nil {
		transport = credentials.NewTLS(secure)
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+p.Members[0].Token)
	}
	conns := make([]*grpc.ClientConn, len(p.Members))
	for i, m := range p.Members {
		if conns[i], err = grpc.NewClient(m.ClientAddr, grpc.WithTransportCredentials(transport)); err != nil {
			return driver{}, err
		}
	}
	d := calling(func(i int) call { return protocol(ctx, p, conns[i%len(conns)]) })
	d.close = func() {
		for _, conn := range conns {
			conn.Close()
		}
	}
	return d, nil
}

func limiterCall(ctx context.Context, p Plan, conn *grpc.ClientConn) call {
	limiter := rlnodev1.NewLimiterClient(conn)
	if p.Work.Batch == 1 {
		req := &rlnodev1.CheckRequest{Limit: p.Work.Limit}
		return func(keys []string) (int, error) {
			req.Key = keys[0]
			d, err := limiter.Check(ctx, req)
			return one(d.GetAllowed()), err
		}
	}
	checks := make([]*rlnodev1.Request, p.Work.Batch)
	for i := range checks {
		checks[i] = &rlnodev1.Request{Limit: p.Work.Limit}
	}
	return func(keys []string) (admitted int, err error) {
		for i, key := range keys {
			checks[i].Key = key
		}
		resp, err := limiter.Batch(ctx, &rlnodev1.BatchRequest{Checks: checks[:len(keys)]})
		for _, d := range resp.GetResults() {
			if admitted += one(d.Allowed); d.Error != "" {
				return 0, errors.New(d.Error)
			}
		}
		return admitted, err
	}
}

func envoyCall(ctx context.Context, _ Plan, conn *grpc.ClientConn) call {
	service := rlsv3.NewRateLimitServiceClient(conn)
	entry := &ratelimitv3.RateLimitDescriptor_Entry{Key: "user"}
	req := &rlsv3.RateLimitRequest{
		Domain: "bench", Descriptors: []*ratelimitv3.RateLimitDescriptor{{Entries: []*ratelimitv3.RateLimitDescriptor_Entry{entry}}},
	}
	return func(keys []string) (int, error) {
		entry.Value = keys[0]
		resp, err := service.ShouldRateLimit(ctx, req)
		if err == nil && (len(resp.Statuses) != 1 || resp.Statuses[0].CurrentLimit == nil) {
			err = errors.New("the descriptor matched no limit")
		}
		return one(resp.GetOverallCode() == rlsv3.RateLimitResponse_OK), err
	}
}
