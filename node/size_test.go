//go:build !race

package node_test

const visitsOverSockets, visitsInMemory = 20, 20
