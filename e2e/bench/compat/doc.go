// Package compat holds only tests. They check rlnode's Gubernator face with
// Gubernator's own client, and against a real Gubernator.
package compat
