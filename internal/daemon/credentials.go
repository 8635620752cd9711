package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/rlnode/rlnode/internal/limits"
	"github.com/rlnode/rlnode/internal/trust"
)

const watchEvery = 500 * time.Millisecond

// Files names the files of credentials, each with one a line. An empty name means none.
type Files struct {
	Secret, Token, AdminToken string
}

// Generate gives dir the files secret, token and admin-token, and returns their
// paths. It keeps those that exist, so it is safe to run before every start.
func Generate(dir string) (Files, error) {
	f := Files{filepath.Join(dir, "secret"), filepath.Join(dir, "token"), filepath.Join(dir, "admin-token")}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return Files{}, err
	}
	for _, path := range []string{f.Secret, f.Token, f.AdminToken} {
		if _, err := trust.ReadLines(path); err == nil {
			continue
		} else if !errors.Is(err, fs.ErrNotExist) {
			return Files{}, err
		}
		if err := create(path); err != nil {
			return Files{}, err
		}
	}
	return f, nil
}

func create(path string) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, trust.Generate())
	return errors.Join(err, file.Sync(), file.Close())
}

type credentials struct {
	secrets, tokens, adminTokens []string
}

func (f Files) read() (c credentials, err error) {
	if c.secrets, err = readLines("--secret-file", f.Secret); err != nil {
		return c, err
	}
	c.tokens, c.adminTokens, err = f.readTokens()
	return c, err
}

func (f Files) readTokens() (tokens, adminTokens []string, err error) {
	if tokens, err = readLines("--token-file", f.Token); err != nil {
		return nil, nil, err
	}
	if adminTokens, err = readLines("--admin-token-file", f.AdminToken); err != nil {
		return nil, nil, err
	}
	return tokens, adminTokens, nil
}

func readLines(flag, path string) ([]string, error) {
	if path == "" {
		return nil, nil
	}
	lines, err := trust.ReadLines(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	return lines, nil
}

func (d *daemon) watchCredentials(ctx context.Context, watchers *sync.WaitGroup) {
	for _, path := range []string{d.cfg.Files.Secret, d.cfg.Files.Token, d.cfg.Files.AdminToken} {
		if path != "" {
			watchers.Go(func() { limits.Watch(ctx, path, watchEvery, func() { d.reloadCredentials() }) })
		}
	}
}

// reloadCredentials treats secrets and tokens apart, so that a broken secret
// file does not keep a revoked token alive.
func (d *daemon) reloadCredentials() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	secrets, tokens := d.applied("secrets", d.reloadSecrets()), d.applied("tokens", d.reloadTokens())
	return secrets && tokens
}

func (d *daemon) reloadSecrets() error {
	secrets, err := readLines("--secret-file", d.cfg.Files.Secret)
	if err != nil || slices.Equal(secrets, d.current.secrets) {
		return err
	}
	if err := d.node.SetSecrets(secrets); err != nil {
		return err
	}
	d.current.secrets = secrets
	d.log.Info("secrets changed", "count", len(secrets))
	return nil
}

func (d *daemon) reloadTokens() error {
	tokens, adminTokens, err := d.cfg.Files.readTokens()
	if err != nil || slices.Equal(tokens, d.current.tokens) && slices.Equal(adminTokens, d.current.adminTokens) {
		return err
	}
	if err := d.server.SetTokens(tokens, adminTokens); err != nil {
		return err
	}
	d.current.tokens, d.current.adminTokens = tokens, adminTokens
	d.log.Info("tokens changed", "clients", len(tokens), "admins", len(adminTokens))
	return nil
}
