// Package examples holds limits.yaml, the limits of docs/recipes.md, and the
// tests that play each recipe on three nodes.
package examples
