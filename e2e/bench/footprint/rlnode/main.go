// Command rlnode is the least program that embeds a node, for "run size" to weigh.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/node"
)

func main() {
	ctx := context.Background()
	n, err := node.Start(ctx, node.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer n.Close()
	fmt.Println(n.Check(ctx, bucket.Request{Limit: "api", Key: "a", Rule: bucket.TokenBucket(1, time.Second, 1)}))
}
