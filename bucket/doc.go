// Package bucket holds the words that every part of rlnode shares: a [Rule]
// says how much is allowed, a [Request] asks to spend some of it for one key,
// and a [Decision] answers. [Limiter] is the set of calls that an embedded
// node and a client both implement.
//
// The package does no I/O and starts no goroutines.
package bucket
