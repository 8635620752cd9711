package keygen

import (
	"crypto/x509"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rlnode/rlnode/internal/frontend/pemfile"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func generate(t *testing.T, dir string, r Request) (notes string) {
	t.Helper()
	all, err := Generate(dir, r)
	must(t, err)
	return strings.Join(all, "\n")
}

// verify checks a pair of files as the other end of a connection would.
func verify(t *testing.T, dir, name, host string, usage x509.ExtKeyUsage) error {
	t.Helper()
	pair, err := pemfile.KeyPair(pairIn(dir, name))
	must(t, err)
	roots, err := pemfile.Authorities(In(dir).CA)
	must(t, err)
	_, err = pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host, KeyUsages: []x509.ExtKeyUsage{usage}})
	return err
}

func contents(t *testing.T, dir string) map[string]string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	files := map[string]string{}
	for _, e := range entries {
		text, err := os.ReadFile(filepath.Join(dir, e.Name()))
		must(t, err)
		files[e.Name()] = string(text)
	}
	return files
}

func TestCertificatesAreGoodForWhatWasAskedAndNoMore(t *testing.T) {
	dir := t.TempDir()
	generate(t, dir, Request{Hosts: []string{"10.0.0.1", "[fd00::1]", "RLnode.example.", "*.nodes.example"}, Clients: []string{"ops"}})
	for _, host := range []string{"localhost", "127.0.0.1", "::1", "10.0.0.1", "fd00::1", "rlnode.example", "a.nodes.example"} {
		must(t, verify(t, dir, "node", host, x509.ExtKeyUsageServerAuth))
	}
	must(t, verify(t, dir, "ops", "", x509.ExtKeyUsageClientAuth))
	for what, err := range map[string]error{
		"another host":       verify(t, dir, "node", "10.0.0.2", x509.ExtKeyUsageServerAuth),
		"a node as a client": verify(t, dir, "node", "", x509.ExtKeyUsageClientAuth),
		"a client as a node": verify(t, dir, "ops", "", x509.ExtKeyUsageServerAuth),
	} {
		if err == nil {
			t.Errorf("%s passes", what)
		}
	}
	for name, text := range contents(t, dir) {
		info, err := os.Stat(filepath.Join(dir, name))
		must(t, err)
		if !strings.HasPrefix(text, "-----BEGIN CERTIFICATE") && info.Mode().Perm() != private {
			t.Errorf("%s has mode %v", name, info.Mode())
		}
	}
}

func TestOnlyACertificateThatIsDueOrLacksAHostChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		generate(t, dir, Request{Hosts: []string{"a"}})
		must(t, os.WriteFile(In(dir).Token, []byte("# revoked\n"), private))
		renews := func(r Request) bool {
			before := contents(t, dir)
			notes := generate(t, dir, r)
			after := contents(t, dir)
			renewed := before["node.pem"] != after["node.pem"]
			if after["node.pem"] = before["node.pem"]; !maps.Equal(before, after) || renewed != strings.HasPrefix(notes, "renewed") {
				t.Errorf("another file changed, or the notes are wrong: %q", notes)
			}
			return renewed
		}
		time.Sleep(certificateLife - renewWithin - day)
		if renews(Request{}) || renews(Request{Hosts: []string{"A"}}) {
			t.Error("a good certificate was replaced")
		}
		time.Sleep(2 * day)
		if !renews(Request{}) || !renews(Request{Hosts: []string{"b"}}) {
			t.Error("a certificate that was due, or lacked a host, was kept")
		}
		time.Sleep(certificateLife - day)
		must(t, verify(t, dir, "node", "a", x509.ExtKeyUsageServerAuth))
		must(t, verify(t, dir, "node", "b", x509.ExtKeyUsageServerAuth))

		time.Sleep(authorityLife)
		if notes := generate(t, dir, Request{}); !strings.Contains(notes, "make a new one") {
			t.Errorf("with an authority that has ended: %q", notes)
		}
	})
}

func TestClientCertificatesThatAreDueAreNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		generate(t, dir, Request{Clients: []string{"ops", "app"}})
		time.Sleep(certificateLife - renewWithin - day)
		if notes := generate(t, dir, Request{Clients: []string{"late"}}); notes != "" {
			t.Errorf("with none due: %q", notes)
		}
		time.Sleep(2 * day)
		before := contents(t, dir)["ops.pem"]
		notes := generate(t, dir, Request{Clients: []string{"app"}})
		if !strings.Contains(notes, "ops.pem ends on 2001-12-31: renew it with --clients ops") || strings.Count(notes, "ends on") != 1 {
			t.Errorf("with only ops left due: %q", notes)
		}
		if contents(t, dir)["ops.pem"] != before {
			t.Error("a certificate that nobody asked for was renewed")
		}
	})
}

func TestAFolderWithoutTheAuthoritysKeyServesButCannotSign(t *testing.T) {
	dir := t.TempDir()
	generate(t, dir, Request{})
	must(t, os.Remove(filepath.Join(dir, "ca-key.pem")))
	before := contents(t, dir)
	generate(t, dir, Request{})
	if _, err := Generate(dir, Request{Hosts: []string{"b"}}); err == nil || !strings.Contains(err.Error(), "ca-key.pem") {
		t.Errorf("adding a host: %v", err)
	}
	if !maps.Equal(before, contents(t, dir)) {
		t.Error("the folder changed")
	}
}

func TestAnotherAuthoritysCertificateIsKept(t *testing.T) {
	dir, other := t.TempDir(), t.TempDir()
	generate(t, other, Request{})
	theirs := contents(t, other)["node.pem"]
	must(t, os.WriteFile(In(dir).Cert, []byte(theirs), public))
	if notes := generate(t, dir, Request{Hosts: []string{"b"}}); !strings.Contains(notes, "another authority") || contents(t, dir)["node.pem"] != theirs {
		t.Errorf("it was replaced, or the notes are silent: %q", notes)
	}
}

func TestBadNamesWriteNothing(t *testing.T) {
	dir := t.TempDir()
	var requests []Request
	for _, host := range []string{"", "10.0.0.1:7421", "https://a", "a b", "a..b", "bücher.example", "*"} {
		requests = append(requests, Request{Hosts: []string{host}})
	}
	for _, name := range []string{"", "../ops", "CA", "node", "ca-key", ".ops"} {
		requests = append(requests, Request{Clients: []string{name}})
	}
	for _, r := range requests {
		if _, err := Generate(dir, r); err == nil || len(contents(t, dir)) > 0 {
			t.Fatalf("%+v: %v", r, err)
		}
	}
}
