// Package keygen fills a folder with all that a cluster needs to run safely:
// the cluster secret, two tokens, an authority and the certificates that it signs.
package keygen

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/rlnode/rlnode/internal/stream/secret"
)

// Files holds the paths in a folder that a node and its callers need.
type Files struct {
	Secret     string `json:"secret"`
	Token      string `json:"token"`
	AdminToken string `json:"admin-token"`
	CA         string `json:"ca"`
	Cert       string `json:"tls-cert"`
	Key        string `json:"tls-key"`
}

// In names the files of dir, whether or not they exist.
func In(dir string) Files {
	cert, key := pairIn(dir, nodeName)
	ca, _ := pairIn(dir, authorityName)
	return Files{
		Secret: filepath.Join(dir, "secret"), Token: filepath.Join(dir, "token"), AdminToken: filepath.Join(dir, "admin-token"),
		CA: ca, Cert: cert, Key: key,
	}
}

// Request says which certificates a folder is to have.
type Request struct {
	Hosts   []string // the names and addresses by which callers reach nodes, besides loopback's
	Clients []string // each gets a client certificate with that common name
}

// Generate makes what dir lacks, and renews the certificates that are near
// their end or lack a host. It keeps everything else, so it is safe to run
// before every start. The notes say what was renewed, and what is due but was not.
func Generate(dir string, r Request) (notes []string, err error) {
	wanted, err := r.subjects()
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	f := In(dir)
	for _, path := range []string{f.Secret, f.Token, f.AdminToken} {
		_, err := secret.ReadLines(path)
		if errors.Is(err, fs.ErrNotExist) {
			err = create(path, []byte(secret.Generate()+"\n"), private)
		}
		// An empty token file is a revocation, which a new token must not undo.
		if revoked := errors.Is(err, secret.ErrEmpty) && path != f.Secret; err != nil && !revoked {
			return nil, err
		}
	}
	ca, err := openAuthority(dir)
	if err != nil {
		return nil, err
	}
	for _, s := range wanted {
		note, err := ca.certify(s)
		if err != nil {
			return nil, err
		}
		if note != "" {
			notes = append(notes, note)
		}
	}
	due, err := ca.dueBesides(wanted)
	return append(notes, due...), err
}

// The modes of files.
const (
	private fs.FileMode = 0o600
	public  fs.FileMode = 0o644
)

// create fails if path exists, so that it never replaces a key that is in use.
func create(path string, data []byte, mode fs.FileMode) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// replace changes path in one step, since a running node may be reading it.
func replace(path string, data []byte, mode fs.FileMode) error {
	next := fmt.Sprintf("%s.%.8s", path, secret.Generate())
	if err := create(next, data, mode); err != nil {
		return err
	}
	return os.Rename(next, path)
}
