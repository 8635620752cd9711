//go:build unix

package daemon

import (
	"log/slog"
	"os"
	"strings"
	"syscall"
	"testing"
)

const twoTeams = "callers:\n  a: {token_file: a, limits: [a-*], can: [read]}\n  b: {token_file: b, can: [read]}\n"

func TestTheAccessFileAndItsTokensAreFollowed(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	write(t, dir+"/a", "a1\n")
	write(t, dir+"/b", "b1\n")
	files := Files{Token: write(t, dir+"/token", "client"), Access: write(t, dir+"/access.yaml", twoTeams)}
	r := start(t, files, "")
	r.accepts(map[string]bool{"a1": true, "b1": true, "client": true, "": false})

	// A token file that the access file names later is watched too.
	write(t, dir+"/c", "c1\n")
	write(t, files.Access, twoTeams+"  c: {token_file: "+dir+"/c, can: [read]}\n")
	r.await(`msg="callers changed" count=3`)
	r.accepts(map[string]bool{"c1": true})
	write(t, dir+"/c", "")
	r.await(`lets nobody in" caller=c`)
	r.accepts(map[string]bool{"a1": true, "c1": false})

	if err := os.Remove(files.Access); err != nil {
		t.Fatal(err)
	}
	r.await("names no caller")
	r.accepts(map[string]bool{"a1": false, "b1": false, "client": true, "": false})
}

func TestABrokenAccessFileKeepsItsCallersAndNoOldToken(t *testing.T) {
	t.Parallel()
	for name, broken := range map[string]string{
		"not YAML": twoTeams + "  z: [", "not for this node": twoTeams + "  z: {certificate: z, can: [read]}",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			write(t, dir+"/a", "a1\n")
			write(t, dir+"/b", "leaked\n")
			files := Files{Access: write(t, dir+"/access.yaml", twoTeams)}
			r := start(t, files, "")

			write(t, files.Access, broken)
			write(t, dir+"/a", "a1\ntwo words\n")
			write(t, dir+"/b", "fresh\n")
			r.signals <- syscall.SIGHUP
			r.await("msg=reloaded complete=false")
			r.accepts(map[string]bool{"a1": true, "leaked": false, "fresh": true})
		})
	}
}

func TestABrokenAccessFileKeepsOnlyTheCallersThatItStillNames(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	write(t, dir+"/b.token", "b1\n")
	a, b, typo := "callers:\n  a: {token_file: "+pipe(t, "a1")+", can: [read, metrics]}\n", "  b: {token_file: b.token, can: [read]}\n", "  c: {cna: [read]}\n"
	files := Files{Access: write(t, dir+"/access.yaml", a+b)}
	r := start(t, files, "")
	for _, step := range []struct {
		text string
		a, b bool
	}{
		{a + typo, true, false},
		{a + b + typo, true, true},
		{a + "#" + b + typo, true, false},
		{a + strings.Replace(b, "b.token", "new/b.token", 1) + typo, true, false},
		{"callers:\n  a: {tok", false, false}, // half written
		{a + b + "  z: {certificate: z, can: [read]}\n", true, true},
	} {
		write(t, files.Access, step.text)
		r.reload(false)
		r.accepts(map[string]bool{"a1": step.a, "b1": step.b})
	}
	r.shows("a1", "/v1/members", map[string]bool{"reload of --access-file failed": true})

	write(t, files.Access, a+b)
	write(t, dir+"/b.token", "b2 # rotated\n")
	r.reload(false)
	r.accepts(map[string]bool{"a1": true, "b1": false, "b2": false})
	r.shows("a1", "/metrics", map[string]bool{"rlnode_credentials_file_error 1\n": true})

	write(t, dir+"/b.token", "b2\n")
	r.reload(true)
	r.accepts(map[string]bool{"a1": true, "b2": true})
	r.shows("a1", "/metrics", map[string]bool{"rlnode_credentials_file_error 0\n": true})
}

func TestABrokenFileDoesNotHandACallerTheRightsOfTheFlags(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	write(t, dir+"/a", "a1\n")
	write(t, dir+"/b", "b1\n")
	files := Files{Token: write(t, dir+"/token", "a1\nb1\nclient"), Access: write(t, dir+"/access.yaml", twoTeams)}
	r := start(t, files, "")

	write(t, files.Access, "callers:\n  b: {token_file: b, can: [read]}\n  z: [")
	write(t, dir+"/b", "b2 # rotated\n")
	r.reload(false)
	r.accepts(map[string]bool{"a1": false, "b1": false, "client": true})

	write(t, files.Access, twoTeams)
	write(t, dir+"/b", "b1\n")
	r.reload(true)
	r.accepts(map[string]bool{"a1": true, "b1": true, "client": true})
}

func TestANodeWithAnEmptyAccessFileIsClosed(t *testing.T) {
	t.Parallel()
	start(t, Files{Access: write(t, t.TempDir()+"/access.yaml", "")}, "").accepts(map[string]bool{"": false})
}

func TestAMissingFileFailsTheStart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for path, want := range map[string]string{dir + "/none": "--access-file: ", write(t, dir+"/access.yaml", twoTeams): `caller "a": token_file: `} {
		if err := Run(t.Context(), Config{Files: Files{Access: path}, Logger: slog.New(slog.DiscardHandler)}, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
