package e2e

import (
	"archive/tar"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// builderLabel marks the builder and every image built on it with the builder's name.
const builderLabel = "rlnode-test-builder"

// importBuilder makes a stand-in for the golang image, so that the Dockerfile
// builds with no registry and no network. It holds a shell, the local Go
// toolchain, and the sources and compiled packages that rlnode needs, each at
// its path on this machine.
func importBuilder(t *testing.T, image string) {
	t.Helper()
	env := strings.Split(output(t, goCommand(checkout, "env", "GOROOT", "GOTOOLDIR", "GOMODCACHE", "GOCACHE")), "\n")
	root, tools, modules, cache := env[0], env[1], env[2], env[3]

	files := slices.Concat(
		glob(t, root, "VERSION"), glob(t, root, "go.env"), glob(t, root, "bin/go"), glob(t, root, "pkg/include/*"),
		glob(t, tools, "compile"), glob(t, tools, "asm"), glob(t, tools, "link"),
		moduleFiles(t), packageFiles(t, cache),
	)
	mkdir, err := exec.LookPath("mkdir")
	must(t, err)
	for _, program := range []string{"/bin/sh", mkdir} {
		files = append(files, program)
		files = append(files, regexp.MustCompile(`/\S+`).FindAllString(run(t, command("", "ldd", program)).stdout, -1)...)
	}
	slices.Sort(files)

	archive := filepath.Join(t.TempDir(), "builder.tar")
	writeTar(t, archive, slices.Compact(files))
	settings := "ENV PATH=" + root + "/bin:" + filepath.Dir(mkdir) + " GOROOT=" + root + " GOMODCACHE=" + modules +
		" GOCACHE=" + cache + " GOPROXY=off GOTOOLCHAIN=local HOME=/tmp"
	output(t, command("", "docker", "import", "--change", settings, "--change", "LABEL "+builderLabel+"="+image, archive, image))
	t.Cleanup(func() { run(t, command("", "docker", "rmi", image)) })
}

func glob(t *testing.T, dir, pattern string) []string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(dir, pattern))
	must(t, err)
	return files
}

func decodeAll[T any](t *testing.T, text string) []T {
	t.Helper()
	var all []T
	for dec := json.NewDecoder(strings.NewReader(text)); dec.More(); {
		var v T
		must(t, dec.Decode(&v))
		all = append(all, v)
	}
	return all
}

// moduleFiles lists what makes each required module count as downloaded.
func moduleFiles(t *testing.T) []string {
	t.Helper()
	var files []string
	for _, m := range decodeAll[struct{ Info, GoMod, Zip, Dir string }](t, output(t, goCommand(checkout, "mod", "download", "-json"))) {
		files = append(files, m.Info, m.GoMod, m.Zip+"hash", m.Dir)
		files = append(files, glob(t, m.Dir, "go.mod")...)
	}
	return files
}

// packageFiles lists the sources and build cache entries of rlnode's
// dependencies. Its own packages are left for the Dockerfile to compile.
func packageFiles(t *testing.T, cache string) []string {
	t.Helper()
	type pkg struct {
		ImportPath, Dir, Export, BuildID               string
		GoFiles, SFiles, HFiles, SysoFiles, EmbedFiles []string
	}
	var files []string
	for _, p := range decodeAll[pkg](t, output(t, goCommand(checkout, "list", "-trimpath", "-deps", "-export", "-json", "./cmd/rlnode"))) {
		if strings.HasPrefix(p.ImportPath, module) {
			continue
		}
		for _, name := range slices.Concat(p.GoFiles, p.SFiles, p.HFiles, p.SysoFiles, p.EmbedFiles) {
			files = append(files, filepath.Join(p.Dir, name))
		}
		if p.Export == "" {
			continue // package unsafe
		}
		// A build ID starts with the first bytes of the name of its cache entry.
		action, _, _ := strings.Cut(p.BuildID, "/")
		id, err := base64.RawURLEncoding.DecodeString(action)
		must(t, err)
		name := hex.EncodeToString(id)
		files = append(append(files, p.Export), glob(t, cache, name[:2]+"/"+name+"*-a")...)
	}
	return files
}

func writeTar(t *testing.T, path string, files []string) {
	t.Helper()
	out, err := os.Create(path)
	must(t, err)
	defer out.Close()
	w := tar.NewWriter(out)
	must(t, w.WriteHeader(&tar.Header{Name: "tmp/", Typeflag: tar.TypeDir, Mode: 0o1777}))
	for _, file := range files {
		info, err := os.Stat(file)
		must(t, err)
		header, err := tar.FileInfoHeader(info, "")
		must(t, err)
		header.Name, header.Uid, header.Gid = strings.TrimPrefix(file, "/"), 0, 0
		must(t, w.WriteHeader(header))
		if !info.IsDir() {
			data, err := os.ReadFile(file)
			must(t, err)
			_, err = w.Write(data)
			must(t, err)
		}
	}
	must(t, w.Close())
}
