// Package rlnodev1 is the public gRPC API of a node, generated from
// rlnode.proto by scripts/generate. Programs in other languages generate their
// own client from that file; Go programs get more speed from package client.
package rlnodev1
