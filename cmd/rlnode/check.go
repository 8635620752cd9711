package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/cli/apiclient"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/limitsfile"
)

// parseRule checks a rule here, so that the error names its flag or argument.
func parseRule(text string) (json.RawMessage, error) {
	if _, err := limitsfile.ParseRuleText([]byte(text), bucket.Rule{}); err != nil {
		return nil, err
	}
	return json.Marshal(text)
}

func parseAnchor(text string) (string, error) {
	_, err := limitsfile.ParseAnchor(text)
	return text, err
}

// ruleFlags defines the flags that choose a bucket's rule.
func ruleFlags(cmd *cobra.Command, req *api.Request) {
	cmd.Flags().StringVar(&req.Tier, "tier", "", "the key's `tier`")
	flagOf(cmd.Flags(), &req.Rule, parseRule, "rule", "rule", "", "for a limit that the file does not define, such as 'sliding_window: 40/m'")
	flagOf(cmd.Flags(), &req.Anchor, parseAnchor, "anchor", "time", "", "when one of the key's fixed windows starts, such as 2027-01-31T09:00:00+01:00")
}

func spendFlags(cmd *cobra.Command, req *api.Request) {
	f := cmd.Flags()
	flagOf(f, &req.Cost, between[int64](1, bucket.MaxCost), "cost", "units", "1", "how much to ask for")
	f.StringVar(&req.Class, "class", "", "the `class` whose share is spent")
	flagOf(f, &req.Priority, between(math.MinInt32, math.MaxInt32), "priority", "number", "0", "waiters with a higher one go first")
	ruleFlags(cmd, req)
}

// target fills in LIMIT [KEY], or makes a group of several LIMIT KEY pairs.
func target(req api.Request, args []string) (api.Request, error) {
	switch {
	case len(args) == 1:
		req.Limit = args[0]
		return req, nil
	case len(args) == 2:
		req.Limit, req.Key = args[0], args[1]
		return req, nil
	case len(args)%2 == 1:
		return req, errNoKey(args)
	case req.Rule != nil:
		return req, errors.New("--rule goes with one limit only")
	}
	return api.Request{All: pairs(req, args)}, nil
}

// pairs returns req for each LIMIT KEY in args.
func pairs(req api.Request, args []string) (all []api.Request) {
	for pair := range slices.Chunk(args, 2) {
		req.Limit, req.Key = pair[0], pair[1]
		all = append(all, req)
	}
	return all
}

func errNoKey(args []string) error {
	return fmt.Errorf("the limit %q has no key: give several limits as LIMIT KEY pairs", args[len(args)-1])
}

func verdictWord(d api.Decision) string {
	if d.Allowed {
		return "allowed"
	}
	return "refused"
}

// verdict prints a decision, and turns a refusal into its exit status.
func verdict(out *printer, d api.Decision) error {
	if err := out.result(d, func(t *table) { t.decision(verdictWord(d), d) }); err != nil || d.Allowed {
		return err
	}
	return errNo
}

// helpedInPlaceOfDeciding reports a check or the like, of a limit, that printed its
// help. Status 0 is permission there, and a key may be "-h".
func helpedInPlaceOfDeciding(cmd *cobra.Command) bool {
	return slices.Contains([]string{"check", "batch", "reserve", "peek", "renew"}, cmd.Name()) && cmd.Flags().Changed("help") && cmd.Flags().NArg() > 0
}

func newCheck(out *printer) *cobra.Command {
	var (
		c    = connection{op: ops.Check}
		req  api.Request
		book time.Duration
	)
	cmd := &cobra.Command{
		Use:   "check LIMIT [KEY] [LIMIT KEY]...",
		Short: "Spend from a key's bucket",
		Long: `Spend from a key's bucket. Several limits are charged together, or not at all.

The exit status is 0 if allowed, 1 if refused, 2 for an error, and 3 if the
cluster could not decide.`,
		Example: `  rlnode check api alice && ./call-the-api
  for f in *.eml; do rlnode check mail --wait 1m && sendmail -t <"$f"; done
  rlnode check user alice tenant acme
  rlnode check shop s1 --rule 'sliding_window: 40/m'`,
		Args: positional(1, 2*bucket.MaxGroup),
	}
	checkFlags(cmd, &c, &req)
	bookFlag(cmd, &book)
	return c.command(cmd, func(ctx context.Context, node *apiclient.Client, args []string) error {
		req, err := target(req, args)
		if err != nil {
			return err
		}
		if book > 0 {
			req.Book = book.String()
		}
		return c.spend(ctx, node, req, out)
	})
}

// checkFlags defines the flags that check and reserve share.
func checkFlags(cmd *cobra.Command, c *connection, req *api.Request) {
	flagOf(cmd.Flags(), &c.wait, lasting(0, time.Hour), "wait", "duration", "", "queue for up to this long, rather than be refused")
	cmd.Flag("wait").NoOptDefVal = "1h"
	spendFlags(cmd, req)
	flagOf(cmd.Flags(), &req.FairKey, parseText, "fair-key", "name", "", "waiters of equal priority take turns by this `name`, such as a tenant")
	idFlag(cmd, req)
}

func idFlag(cmd *cobra.Command, req *api.Request) {
	flagOf(cmd.Flags(), &req.ID, parseText, "id", "ID", "", "a request `ID`: for ten minutes, a repeat gets the first yes and spends nothing")
	cmd.Flag("id").Annotations = map[string][]string{noVariable: nil} // One ID for every call would make them all free.
}

// spend makes a check or a reserve, and prints its verdict.
func (c *connection) spend(ctx context.Context, node *apiclient.Client, req api.Request, out *printer) error {
	if c.wait > 0 {
		req.Wait = c.wait.String()
	}
	d, err := node.Decide(ctx, c.op, req)
	if err != nil {
		return err
	}
	return verdict(out, d)
}

func newPeek(out *printer) *cobra.Command {
	var req api.Request
	cmd := &cobra.Command{
		Use:   "peek LIMIT [KEY]",
		Short: "Answer as check would, say what was used and under which rule, and spend nothing",
		Args:  positional(1, 2),
	}
	spendFlags(cmd, &req)
	return (&connection{op: ops.Peek}).command(cmd, func(ctx context.Context, node *apiclient.Client, args []string) error {
		req, err := target(req, args)
		if err != nil {
			return err
		}
		d, err := node.Decide(ctx, ops.Peek, req)
		if err != nil {
			return err
		}
		return verdict(out, d)
	})
}
