package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rlnode/rlnode/internal/cli/keygen"
	"github.com/rlnode/rlnode/internal/stream/secret"
)

func newKeygen(out *printer) *cobra.Command {
	var (
		dir, show string
		request   keygen.Request
	)
	cmd := &cobra.Command{
		Use:   "keygen",
		Short: "Make a cluster's secret, tokens and certificates",
		Long: `Make a cluster's secret, tokens and certificates.

With --dir it makes what the folder lacks, renews the certificates that have
under 90 days left or lack a host, and prints the flags for "rlnode serve".
It names the client certificates that are due and that --clients leaves out.
With no flags it prints one new secret or token.`,
		Example: `  rlnode keygen --dir credentials --hosts 10.0.0.1,10.0.0.2,10.0.0.3
  rlnode keygen --dir credentials --clients ops
  rlnode keygen --dir credentials --show token
  (umask 077; rlnode keygen >secret)`,
		Args: positional(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			certifies := len(request.Hosts)+len(request.Clients) > 0
			if dir == "" && (show != "" || certifies) {
				return errors.New("--show, --hosts and --clients need --dir")
			} else if dir == "" {
				return out.value("secret", secret.Generate())
			}
			files := keygen.In(dir)
			shown := map[string]string{"secret": files.Secret, "token": files.Token, "admin-token": files.AdminToken, "ca": files.CA}[show]
			// Showing a file that exists writes nothing, since the folder may be read-only.
			if _, err := os.Stat(shown); show == "" || certifies || errors.Is(err, fs.ErrNotExist) {
				notes, err := keygen.Generate(dir, request)
				if err != nil {
					return fmt.Errorf("--dir: %w", err)
				}
				for _, note := range notes {
					cmd.PrintErrln(inertLines(note))
				}
			}
			if show == "" {
				return out.result(files, func(t *table) {
					t.line("--secret-file %s --token-file %s --admin-token-file %s --tls-cert %s --tls-key %s",
						word(files.Secret), word(files.Token), word(files.AdminToken), word(files.Cert), word(files.Key))
				})
			}
			lines, err := secret.ReadLines(shown)
			if err != nil {
				return err
			}
			if show == "ca" {
				return out.value("ca", lines...)
			}
			return out.value("secret", lines[0])
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&dir, "dir", "", "the `folder` for the secret, the tokens, the authority and the certificates")
	listFlag(f, &request.Hosts, "hosts", "the `names` and addresses by which callers reach the nodes, with commas; loopback's are included")
	listFlag(f, &request.Clients, "clients", "`names` to make client certificates for, with commas")
	flagOf(f, &show, oneOf("secret", "token", "admin-token", "ca"), "show", "name", "", "print that secret or token of --dir, or the authority's certificate")
	return cmd
}

// value prints lines as they are, or as one field of JSON.
func (p *printer) value(field string, lines ...string) error {
	return p.result(map[string]string{field: strings.Join(lines, "\n")}, func(t *table) {
		for _, line := range lines {
			t.row(line)
		}
	})
}
