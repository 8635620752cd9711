//go:build !race

package node_test

const visitsOverSockets = 20
