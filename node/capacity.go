package node

import "time"

// Capacity is what package server sizes its bounds by. It is plumbing, and may change in any release.
type Capacity struct {
	Used, MaxMemory int64         // the bytes that count toward the cap, and the cap
	Rules           int64         // the bytes of the limits file and the overrides
	RoundTrip       time.Duration // between members
}

// Capacity returns the node's at present.
func (n *Node) Capacity() Capacity {
	usage := n.registry.Usage()
	return Capacity{Used: usage.Bytes, MaxMemory: usage.Cap, Rules: n.calls.Policy.Bytes(), RoundTrip: n.machine.Links.RoundTrip()}
}

// AdvisedMemory returns the memory that a node and its server stay within, given their MaxMemory.
func AdvisedMemory(maxMemory int64) int64 { return maxMemory + maxMemory/2 + 128<<20 }
