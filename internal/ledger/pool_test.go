//go:build !race

package ledger

const poolAllocs = 0
