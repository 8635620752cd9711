// Command gubernator is the least program that embeds Gubernator, for "run size" to weigh.
package main

import (
	"context"
	"fmt"
	"log"

	gubernator "github.com/gubernator-io/gubernator/v2"
	"google.golang.org/grpc"
)

func main() {
	instance, err := gubernator.NewV1Instance(gubernator.Config{GRPCServers: []*grpc.Server{grpc.NewServer()}})
	if err != nil {
		log.Fatal(err)
	}
	defer instance.Close()
	instance.SetPeers([]gubernator.PeerInfo{{GRPCAddress: "127.0.0.1:1051", IsOwner: true}})
	fmt.Println(instance.GetRateLimits(context.Background(), &gubernator.GetRateLimitsReq{
		Requests: []*gubernator.RateLimitReq{{Name: "api", UniqueKey: "a", Hits: 1, Limit: 1, Duration: gubernator.Second}},
	}))
}
