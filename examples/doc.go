// Package examples holds limits.yaml, the limits of docs/recipes.md, and the
// tests that play each recipe on three nodes and check the manual's Go blocks,
// limits files and links.
package examples
