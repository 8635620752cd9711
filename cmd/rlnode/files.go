package main

import (
	"errors"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"

	"github.com/spf13/cobra"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/frontend/envoy"
	"github.com/rlnode/rlnode/internal/limitsfile"
)

func newValidate(out *printer) *cobra.Command {
	var path, envoyDir string
	var noDataDir bool
	cmd := &cobra.Command{
		Use:   "validate [FILE]",
		Short: "Check a limits file, and say what each limit means",
		Args:  positional(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				path = args[0]
			}
			if path == "" && envoyDir == "" {
				return errors.New("give a limits file, or --envoy-config")
			}
			list := api.LimitsResponse{Limits: []api.Limit{}}
			if path != "" {
				set, err := limitsfile.Read(path)
				if err != nil {
					return err
				}
				if name := set.FirstDurable(); name != "" && noDataDir {
					return fmt.Errorf("limit %q is durable, which needs nodes with a data directory", name)
				}
				for _, name := range slices.Sorted(maps.Keys(set)) {
					l := set[name]
					list.Limits = append(list.Limits, api.Limit{
						Name: name, Meaning: l.Rule.String(), InFile: true, Tiers: inWords(l.Tiers), Keys: inWords(l.Keys), Scale: 1, Throttle: 1,
					})
				}
			}
			if envoyDir != "" {
				warnings, err := envoy.Validate(envoyDir)
				if err != nil {
					return fmt.Errorf("--envoy-config: %w", err)
				}
				for _, warning := range warnings {
					cmd.PrintErrln("warning:", warning)
				}
			}
			return out.result(list, func(t *table) {
				t.limits(list.Limits)
				if path != "" && len(list.Limits) == 0 {
					t.line("%s defines no limits", path)
				}
				if envoyDir != "" {
					t.line("the Envoy files in %s are valid", envoyDir)
				}
			})
		},
	}
	cmd.Flags().StringVar(&path, "limits", "", "the limits `file` or folder, in place of the argument")
	cmd.Flags().BoolVar(&noDataDir, "no-data-dir", false, "the nodes have no data directory, so refuse durable limits")
	cmd.Flags().StringVar(&envoyDir, "envoy-config", "", "a `folder` of envoyproxy/ratelimit files to check")
	return cmd
}

func inWords(rules map[string]bucket.Rule) map[string]string {
	words := map[string]string{}
	for name, rule := range rules {
		words[name] = rule.String()
	}
	return words
}

type version struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func buildVersion() version {
	v := version{"(devel)", runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		v.Version = info.Main.Version
	}
	return v
}

func newVersion(out *printer) *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print this program's version",
		Args:  positional(0, 0),
		RunE: func(*cobra.Command, []string) error {
			v := buildVersion()
			return out.result(v, func(t *table) { t.line("rlnode %s %s %s", v.Version, v.Go, v.Platform) })
		},
	}
}
