package main

import (
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rlnode/rlnode/internal/cli/daemon"
	"github.com/rlnode/rlnode/internal/core/roster"
	"github.com/rlnode/rlnode/node"
)

func newServe(out *printer) *cobra.Command {
	var (
		cfg    daemon.Config
		level  slog.Level
		format string
		pool   string
	)
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run one node",
		Long: `Run one node.

While it waits for its cluster, /readyz and "rlnode members" say for whom.

SIGTERM or Ctrl-C hands its keys over and exits with status 0. Limits, Envoy
files, secrets, tokens, callers and certificates are read again when they change,
and at once on SIGHUP.`,
		Example: `  rlnode serve --limits limits.yaml
  rlnode serve --listen 10.0.0.1:7420 --http 10.0.0.1:7421 --join 10.0.0.1,10.0.0.2,10.0.0.3 \
    --limits limits.yaml --data-dir /var/lib/rlnode --secret-file secret --token-file token \
    --tls-cert node.pem --tls-key node-key.pem`,
		Args: positional(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			reload := make(chan os.Signal, 1)
			signal.Notify(reload, syscall.SIGHUP)
			defer signal.Stop(reload)

			cfg.Logger = newLogger(cmd.ErrOrStderr(), level, format == "json" || out.json)
			cfg.Server.Insecure, cfg.Server.Version = cfg.Node.Insecure, buildVersion().Version
			cfg.Node.MaxMemory = daemon.ChooseMaxMemory(cfg.Node.MaxMemory, cfg.Logger)
			defer daemon.TuneCollector(cfg.Node.MaxMemory)()
			if pool != "" {
				release, err := cfg.UsePool(pool)
				if err != nil {
					return err
				}
				defer release()
			}
			return daemon.Run(cmd.Context(), cfg, reload)
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	nodeFlags(f, &cfg.Node)
	f.StringVar(&pool, "data-pool", "", "a `folder` of data directories that replicas on one machine share; the node takes a free one, and its name")
	flagOf(f, &cfg.Server.HTTP, parseFace, "http", "address", "127.0.0.1:"+httpPort, `the HTTP API, metrics and status page, or "off"`)
	flagOf(f, &cfg.Server.GRPC, parseFace, "grpc", "address", "127.0.0.1:7422", `the gRPC API, or "off"`)
	flagOf(f, &cfg.Server.Probes, parseFace, "probes", "address", "off", "a port for /healthz and /readyz alone, which no flood of the others holds up")
	f.StringVar(&cfg.Server.EnvoyConfig, "envoy-config", "", "a `folder` of envoyproxy/ratelimit files")
	flagOf(f, &cfg.ShutdownDelay, lasting(0, time.Hour), "shutdown-delay", "duration", "1s", "least time from /readyz failing to the ports closing")
	trustFlags(f, &cfg)
	flagOf(f, &level, parseLevel, "log-level", "level", "info", "debug, info, warn or error; none hides the audit log or --log-refusals")
	flagOf(f, &format, oneOf("text", "json"), "log-format", "format", "text", "text or json")
	cmd.MarkFlagsMutuallyExclusive("data-pool", "data-dir")
	cmd.MarkFlagsMutuallyExclusive("data-pool", "name")
	flagOf(f, &cfg.Node.LogRefusals, between(0, 100_000), "log-refusals", "count", "0", "log up to this many refused checks a second, each with its key, rule and reason")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	return cmd
}

func nodeFlags(f *pflag.FlagSet, cfg *node.Config) {
	f.StringVar(&cfg.Name, "name", "", "this node's `name`, unique in the cluster (default: host name and port)")
	f.StringVar(&cfg.Cluster, "cluster", "rlnode", "the cluster's `name`; nodes of different clusters never mix")
	flagOf(f, &cfg.Listen, parseAddress, "listen", "address", "127.0.0.1:7420", "the cluster port, TCP and UDP")
	f.StringVar(&cfg.Advertise, "advertise", "", "the `address` that peers use (default: from --listen)")
	f.Func("join", "`addresses` or DNS names of nodes, with commas; may include this node", func(list string) error {
		cfg.Join = append(cfg.Join, strings.Fields(strings.ReplaceAll(list, ",", " "))...)
		return nil
	})
	f.StringVar(&cfg.Zone, "zone", "", "this node's failure `zone`; copies go to other zones")
	flagOf(f, &cfg.Replicas, between(1, roster.MaxReplicas), "replicas", "count", "2", "copies of each bucket, the owner's included")
	f.StringVar(&cfg.LimitsFile, "limits", "", "the limits `file`, or a folder of them")
	f.StringVar(&cfg.DataDir, "data-dir", "", "a `folder` that carries buckets through a full restart")
	flagOf(f, &cfg.MaxMemory, parseSize, "max-memory", "size", "", "memory for buckets (default: what fits the container's limit, or 512MiB)")
	flagOf(f, &cfg.FailoverWait, lasting(time.Millisecond, time.Minute), "failover-wait", "duration", "1s", "how long a call waits out a fail-over")
	flagOf(f, &cfg.DrainTimeout, lasting(time.Millisecond, time.Hour), "drain-timeout", "duration", "20s", "how long the hand-over on exit may take")
}

func trustFlags(f *pflag.FlagSet, cfg *daemon.Config) {
	f.StringVar(&cfg.Files.Secret, "secret-file", "", "`file` of cluster secrets, from rlnode keygen; the first is used, all are accepted")
	f.StringVar(&cfg.Files.Token, "token-file", "", "`file` of clients' bearer tokens, one a line")
	f.StringVar(&cfg.Files.AdminToken, "admin-token-file", "", "`file` of admins' bearer tokens, one a line")
	f.StringVar(&cfg.Files.Access, "access-file", "", "YAML `file` of named callers, each with the limits that it may touch and what it may do")
	f.StringVar(&cfg.Server.CertFile, "tls-cert", "", "PEM `file` with the certificate of the HTTP and gRPC ports")
	f.StringVar(&cfg.Server.KeyFile, "tls-key", "", "PEM `file` with its key")
	f.StringVar(&cfg.Server.ClientCAFile, "tls-client-ca", "", "PEM `file` of the authority whose certificates identify clients")
	listFlag(f, &cfg.Server.AdminNames, "tls-admin-names", "`names` that make a client certificate an admin's, with commas")
	f.BoolVar(&cfg.Server.Plaintext, "plaintext", false, "allow tokens off loopback with no TLS, where a service mesh encrypts the traffic")
	f.BoolVar(&cfg.Node.Insecure, "insecure", false, "allow ports off loopback with no secret or no tokens")
}

func parseLevel(text string) (level slog.Level, err error) {
	if _, err := oneOf("debug", "info", "warn", "error")(strings.ToLower(text)); err != nil {
		return 0, err
	}
	err = level.UnmarshalText([]byte(text))
	return level, err
}
