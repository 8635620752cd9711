package client_test

import (
	"context"
	"fmt"
	"log"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/client"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/server"
)

func Example() {
	ctx := context.Background()

	// This stands in for `rlnode serve`.
	n := must(node.Start(ctx, node.Config{Limits: []byte("limits: {api: {token_bucket: 60/h}}")}))
	defer n.Close()
	s := must(server.Listen(server.Config{GRPC: "127.0.0.1:0"}))
	defer func() { _ = s.Shutdown(ctx) }()
	s.Serve(n)

	c, err := client.Dial(ctx, client.Config{Addrs: []string{s.GRPCAddr()}})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	d, err := c.Check(ctx, bucket.Request{Limit: "api", Key: "tenant-7"})
	fmt.Println(d.Allowed, d.Remaining, err)
	// Output: true 59 <nil>
}
