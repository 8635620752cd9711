package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/rlnode/rlnode/internal/limitsfile"
	"github.com/rlnode/rlnode/internal/stream/secret"
)

const watchEvery = 500 * time.Millisecond

// Files names the files of credentials, each with one a line. An empty name means none.
type Files struct {
	Secret, Token, AdminToken string
	// Access is the access file, which is YAML.
	Access string
}

// credentialFile is one of Files, with what is in force of it. Each
// is reloaded alone, so that a broken one keeps no token of another alive.
type credentialFile struct {
	flag, path string
	revocable  bool // With no lines it grants nothing. A node cannot run with no secret.
	apply      func(lines []string) error
	contents
}

func (f *credentialFile) read() ([]string, error) {
	if f.path == "" {
		return nil, nil
	}
	if f.revocable {
		return readTokens(f.path)
	}
	return secret.ReadLines(f.path)
}

// readTokens takes an empty file for one that grants nothing.
func readTokens(path string) ([]string, error) {
	tokens, err := secret.ReadLines(path)
	switch {
	case errors.Is(err, secret.ErrEmpty):
		return nil, nil
	case err != nil:
		return nil, err
	}
	return tokens, secret.CheckTokens(path+": token", tokens)
}

// contents is what a file of credentials grants.
type contents struct {
	lines []string // in force
	sound []string // as the file was when it last loaded
}

// withTokensOf returns what a token file grants now, and its error if it is broken. A broken file grants nothing
// new, and of its last sound tokens only those that it still has: a slip must not undo a revocation, and a
// token that a half-written file lacked returns with its line. One that cannot be read says nothing either way.
func (c contents) withTokensOf(path string) (contents, error) {
	tokens, err := readTokens(path)
	if err == nil || errors.Is(err, fs.ErrNotExist) { // Deleting a file revokes its tokens. Only at the start is a missing file taken for a mistake.
		return contents{tokens, tokens}, nil
	}
	if kept, unreadable := secret.StillIn(path, c.sound); unreadable == nil {
		c.lines = kept
	}
	return c, err
}

// reread returns what f grants now. A broken file of secrets keeps them all, since a node with fewer may be cut off.
func (f *credentialFile) reread() (contents, error) {
	if f.revocable {
		return f.withTokensOf(f.path)
	}
	lines, err := f.read()
	if err != nil {
		return f.contents, err
	}
	return contents{lines, lines}, nil
}

func (d *daemon) credentials() []*credentialFile {
	return []*credentialFile{&d.secrets, &d.tokens, &d.adminTokens}
}

func (d *daemon) readCredentials() (err error) {
	d.secrets = credentialFile{flag: "--secret-file", path: d.cfg.Files.Secret, apply: d.setSecrets}
	d.tokens = credentialFile{flag: "--token-file", path: d.cfg.Files.Token, revocable: true, apply: func(lines []string) error {
		return d.setTokens(lines, d.adminTokens.lines)
	}}
	d.adminTokens = credentialFile{flag: "--admin-token-file", path: d.cfg.Files.AdminToken, revocable: true, apply: func(lines []string) error {
		return d.setTokens(d.tokens.lines, lines)
	}}
	for _, f := range d.credentials() {
		if f.lines, err = f.read(); err != nil {
			return fmt.Errorf("%s: %w", f.flag, err)
		}
		f.sound = f.lines
		d.warnIfEmpty(f)
	}
	return nil
}

func (d *daemon) warnIfEmpty(f *credentialFile) {
	if f.path != "" && len(f.lines) == 0 {
		d.log.Warn("the file holds no token, so it lets nobody in", "what", f.flag, "path", f.path)
	}
}

func (d *daemon) watchCredentials(ctx context.Context, watchers *sync.WaitGroup) {
	watchers.Go(func() { d.watchAccess(ctx) })
	for _, f := range d.credentials() {
		if reloadable(f.path) {
			watchers.Go(func() { limitsfile.Watch(ctx, f.path, watchEvery, func() { d.reloadCredential(f) }) })
		}
	}
}

func (d *daemon) reloadCredential(f *credentialFile) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	next, broken := f.reread()
	changed := !slices.Equal(next.lines, f.lines)
	if changed {
		if err := f.apply(next.lines); err != nil {
			return d.reported(f.flag, errors.Join(broken, err))
		}
	}
	if f.contents = next; changed {
		d.warnIfEmpty(f)
	}
	return d.reported(f.flag, broken)
}

func (d *daemon) reported(what string, err error) bool {
	d.server.ReportReload(what, err)
	return err == nil
}

func (d *daemon) setSecrets(secrets []string) error {
	if err := d.node.SetSecrets(secrets); err != nil {
		return err
	}
	d.log.Info("secrets changed", "count", len(secrets))
	return nil
}

func (d *daemon) setTokens(tokens, adminTokens []string) error {
	if err := d.server.SetTokens(tokens, adminTokens); err != nil {
		return err
	}
	d.log.Info("tokens changed", "clients", len(tokens), "admins", len(adminTokens))
	return nil
}
