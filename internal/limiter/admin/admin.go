// Package admin lets a Go client inspect and change a cluster as a node can. Each
// call is written once, on the node. [Remote] sends it down the client's stream, and
// [Serve] checks it against the table of operations and passes it to the node.
package admin

import (
	"context"
	"time"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/limiter/stats"
)

// Node is the calls that a client can have a node make for it.
type Node interface {
	Members() []api.Member
	Forget(name string) error
	Limits() ([]Limit, error)
	TopBy(ctx context.Context, limit string, count int, rank api.Rank) ([]api.KeyCount, error)
	Usage(ctx context.Context, req api.UsageRequest) (api.UsageResponse, error)
	ClusterStats(ctx context.Context) ([]stats.Totals, error)
	SetOverride(limit, key string, rule bucket.Rule) error
	SetOverrideFor(limit, key string, rule bucket.Rule, d time.Duration) error
	ExportPage(ctx context.Context, req api.ExportRequest) (api.ExportResponse, error)
	ImportLine(ctx context.Context, req api.ImportRequest) (api.ImportResponse, error)
	SetScale(limit string, factor float64) error
}

// Limit describes one limit of the limits file, or one that has an override or a
// scale. The latter has a zero Rule. Packages node and client export it, so its
// fields are public API.
type Limit struct {
	Name      string
	Rule      bucket.Rule
	Tiers     map[string]bucket.Rule
	Keys      map[string]bucket.Rule // from the file
	Overrides map[string]bucket.Rule // set at run time
	// OverridesUntil has the end of each override that expires.
	OverridesUntil map[string]time.Time
	Scale          float64
	Throttle       float64 // the lowest throttle of every key now in force, or 1
	// Allowances has an entry for the limit's own rule and for each tier, in order of
	// name, if it asks for local_first.
	Allowances []api.Allowance
}
