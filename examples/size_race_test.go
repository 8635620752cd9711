//go:build race

package examples

// Each goroutine costs the race detector about a megabyte.
const bulkCalls = 2_000
