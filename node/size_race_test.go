//go:build race

package node_test

// Seven full-size nodes in one process are slow under the race detector.
const visitsOverSockets, visitsInMemory = 1, 5
