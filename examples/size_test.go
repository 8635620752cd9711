//go:build !race

package examples

const bulkCalls = 50_000
