package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"

	gubernator "github.com/gubernator-io/gubernator/v2"
	"google.golang.org/grpc"
)

// startGubernator starts a member with static peers, no exporters and room for
// every key. Embedded, it is a bare instance, which is spared the daemon's
// tracing and statistics on each call between peers.
func startGubernator(m Member) (*gubernator.V1Instance, error) {
	cacheSize := 2*m.Keys + 50_000 // its workers split the cache evenly, and the keys unevenly
	peers := make([]gubernator.PeerInfo, len(m.Peers))
	for i, addr := range m.Peers {
		peers[i] = gubernator.PeerInfo{GRPCAddress: addr, IsOwner: addr == m.Addr}
	}
	if m.HTTP != "" {
		daemon, err := gubernator.SpawnDaemon(context.Background(), gubernator.DaemonConfig{
			GRPCListenAddress: m.Listen, AdvertiseAddress: m.Addr, HTTPListenAddress: m.HTTP, CacheSize: cacheSize, PeerDiscoveryType: "none",
		})
		if err != nil {
			return nil, err
		}
		daemon.SetPeers(peers)
		return daemon.V1Server, nil
	}
	s := grpc.NewServer()
	instance, err := gubernator.NewV1Instance(gubernator.Config{GRPCServers: []*grpc.Server{s}, AdvertiseAddr: m.Addr, CacheSize: cacheSize})
	if err != nil {
		return nil, err
	}
	instance.SetPeers(peers)
	return instance, serveInBackground(m.Listen, s.Serve)
}

// serveInBackground serves addr until the process ends. If serve gives up, the callers' errors say so.
func serveInBackground(addr string, serve func(net.Listener) error) error {
	l, err := net.Listen("tcp", addr)
	if err == nil {
		go func() { _ = serve(l) }()
	}
	return err
}

// v1Request is one hit on Gubernator's TOKEN_BUCKET, the cheaper of its two
// algorithms. Its name is short, since Gubernator stores it with every key.
func v1Request(limit, tuning, key string) *gubernator.RateLimitReq {
	return &gubernator.RateLimitReq{
		Name: "b", UniqueKey: key, Hits: 1, Limit: tokenBuckets()[limit].burst, Duration: 60 * gubernator.Minute,
		Behavior: gubernator.Behavior(gubernator.Behavior_value[tuning]),
	}
}

func gubernatorOwns(instance *gubernator.V1Instance, limit, key string) (bool, error) {
	peer, err := instance.GetPeer(context.Background(), v1Request(limit, "", key).HashKey())
	return err == nil && peer.Info().IsOwner, err
}

type getRateLimits func(context.Context, *gubernator.GetRateLimitsReq) (*gubernator.GetRateLimitsResp, error)

func gubernatorCall(p Plan, get getRateLimits) call {
	items, req := make([]*gubernator.RateLimitReq, p.Work.Batch), &gubernator.GetRateLimitsReq{}
	for i := range items {
		items[i] = v1Request(p.Work.Limit, p.Tuning, "")
	}
	return func(keys []string) (admitted int, err error) {
		for i, key := range keys {
			// An embedded instance writes the time and its trace into the request.
			items[i].UniqueKey, items[i].CreatedAt, items[i].Metadata = key, nil, nil
		}
		req.Requests = items[:len(keys)]
		resp, err := get(context.Background(), req)
		for _, r := range resp.GetResponses() {
			if admitted += one(r.Status == gubernator.Status_UNDER_LIMIT); r.Error != "" {
				return 0, errors.New(r.Error)
			}
		}
		return admitted, err
	}
}

func v1Call(ctx context.Context, p Plan, conn *grpc.ClientConn) call {
	v1 := gubernator.NewV1Client(conn)
	return gubernatorCall(p, func(_ context.Context, req *gubernator.GetRateLimitsReq) (*gubernator.GetRateLimitsResp, error) {
		return v1.GetRateLimits(ctx, req)
	})
}

func v1Exchange(p Plan) exchange {
	r := v1Request(p.Work.Limit, p.Tuning, "")
	return exchange{
		line:   "POST /v1/GetRateLimits",
		before: fmt.Sprintf(`{"requests":[{"name":%q,"hits":1,"limit":%d,"duration":%d,"behavior":%d,"unique_key":"`, r.Name, r.Limit, r.Duration, r.Behavior),
		after:  `"}]}`,
		verdict: func(status int, body []byte) (int, error) {
			if status != http.StatusOK || !bytes.Contains(body, []byte(`"error":""`)) {
				return 0, fmt.Errorf("status %d: %s", status, body)
			}
			return one(bytes.Contains(body, []byte(`"UNDER_LIMIT"`))), nil
		},
	}
}
