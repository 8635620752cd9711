// Package quickconn reads and writes TCP connections without announcing each
// system call to the Go scheduler.
//
// The calls never block, because the sockets are non-blocking and waiting is
// left to the runtime's poller. But an announced call wakes the runtime's
// monitor thread, which then polls every 20 µs; in a process that sleeps and
// wakes thousands of times a second, that is a tenth of its CPU time.
package quickconn
