// Rlnode runs a member of a peer-to-peer rate-limiter cluster, and talks to one.
// Run "rlnode help", or see docs/commands.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/internal/cli/apiclient"
)

// The exit statuses other than 0.
const (
	statusNo          = 1 // refused, not ready, or a failed drill
	statusError       = 2
	statusUnavailable = 3 // the node answered, but the cluster could not decide
)

// errNo ends a command that has already printed its negative answer.
var errNo = errors.New("no")

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second Ctrl-C ends the process. A second SIGTERM must not cut a drain short.
	context.AfterFunc(ctx, func() { signal.Reset(os.Interrupt) })
	status := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	os.Exit(status)
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	out := &printer{w: stdout}
	root := newRoot(out)
	root.SetArgs(joinWait(args))
	root.SetOut(stdout)
	root.SetErr(stderr)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil && helpedInPlaceOfDeciding(cmd) {
		err = errors.New("nothing was decided; put -- before a key that may start with a dash")
	}
	if err == nil && !cmd.Runnable() && cmd.Flags().NArg() > 0 { // cobra has printed the help, which must not pass for a yes.
		err = fmt.Errorf("nothing was run: got %q; the command goes before --", cmd.Flags().Args())
	}
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errNo):
		return statusNo
	}

	status, body := statusError, api.Error{Error: err.Error()}
	if answer, ok := errors.AsType[*apiclient.Error](err); ok && answer.Status == http.StatusServiceUnavailable {
		status, body.Reason = statusUnavailable, answer.Reason
	}
	fmt.Fprintln(stderr, "rlnode:", inertLines(strings.TrimPrefix(err.Error(), "rlnode: ")))
	if _, reported := errors.AsType[printed](err); reported {
		return status
	}
	// A usage error ends the parsing before --json or its variable is reached.
	inEnv, _ := strconv.ParseBool(os.Getenv(envName("json")))
	if out.json = out.json || flagIndex(args, "--json") >= 0 || inEnv && !cmd.Flags().Changed("json"); out.json {
		_ = out.result(body, nil) // The exit status and stderr report the error even if this fails.
	}
	return status
}

func newRoot(out *printer) *cobra.Command {
	root := &cobra.Command{
		Use:   "rlnode",
		Short: "A rate-limiter cluster that stays exact through crashes and restarts",
		Long: `A rate-limiter cluster that stays exact through crashes and restarts.

Start with "rlnode dev". Every flag but --id can also be given as a variable:
--data-dir is RLNODE_DATA_DIR. The flag wins.`,
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return applyEnv(cmd.Flags()) },
	}
	root.PersistentFlags().BoolVar(&out.json, "json", false, "print JSON")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %q", err, cmd.CommandPath()+" --help")
	})
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	group("Run nodes:", newServe(out), newDev(out), newDrill(out))
	group("Use a cluster:", newCheck(out), newBatch(out), newReserve(out), newSettle(out), newCancel(out), newPeek(out),
		newCharge(out), newRefund(out), newRenew(out), newRelease(out))
	group("Operate a cluster:", newReady(out), newMembers(out), newStats(out), newLimits(out), newTop(out), newUsage(out), newBans(out),
		newPause(out), newUnpause(out), newThrottle(out), newReset(out), newOverride(out), newExport(out), newImport(out))
	group("Prepare files:", newKeygen(out), newValidate(out))
	root.AddCommand(newKeyHash(out), newVersion(out))
	return root
}
