package node

import (
	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/roster"
)

// StallCheck is a check that is descheduled once it has read the clock. resume reports whether it is then admitted locally.
func (n *Node) StallCheck(req bucket.Request) (resume func() bool, _ error) {
	now := n.clock.Now()
	spec, key, err := n.calls.Policy.Resolve(&req)
	return func() bool {
		var res buckets.Result
		op := buckets.Op{Kind: buckets.Take, Spec: spec, Key: key, Cost: req.Cost}
		answered, _ := n.machine.Forwarder.TryCheck(roster.Hash(spec.Seed, key), &op, now, &res)
		return answered && res.Status == buckets.Granted
	}, err
}
