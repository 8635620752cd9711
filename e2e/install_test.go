package e2e

import (
	"debug/buildinfo"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const usesNode = `package main

import ("context"; "fmt"; "time"; "` + module + `/bucket"; "` + module + `/node")

func main() {
	n, err := node.Start(context.Background(), node.Config{})
	if err != nil { panic(err) }
	defer n.Close()
	for range 3 { d, err := n.Check(context.Background(), bucket.Request{Limit: "api", Rule: bucket.FixedWindow(2, time.Hour)}); fmt.Println(d.Allowed, err) }
}
`

const usesClient = `package main

import ("context"; "fmt"; "os"; "time"; "` + module + `/bucket"; "` + module + `/client")

func main() {
	c, err := client.Dial(context.Background(), client.Config{Addrs: os.Args[1:]})
	if err != nil { panic(err) }
	defer c.Close()
	for range 3 { d, err := c.Check(context.Background(), bucket.Request{Limit: "api", Rule: bucket.FixedWindow(2, time.Hour)}); fmt.Println(d.Allowed, err) }
}
`

// publish commits the working tree to a new git repository, and returns a go
// command that fetches the module from there and everything else from the
// local module cache.
func publish(t *testing.T) func(dir string, args ...string) *exec.Cmd {
	t.Helper()
	needTools(t, "git")
	repo := t.TempDir()
	tree, err := filepath.Abs(checkout)
	must(t, err)
	hermetic := []string{"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file"}
	git := func(args ...string) { output(t, withEnv(command(repo, "git", args...), hermetic...)) }
	git("init", "--quiet")
	git("--work-tree", tree, "add", "--all")
	git("-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--quiet", "--message", "Snapshot")
	git("tag", "v0.1.0")

	output(t, goCommand(checkout, "mod", "download"))
	env := append(hermetic,
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repo+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module,
		"GOPROXY=file://"+output(t, goCommand(checkout, "env", "GOMODCACHE"))+"/cache/download",
		"GONOPROXY="+module, "GOSUMDB=off", "GOMODCACHE="+t.TempDir(), "GOFLAGS=-modcacherw -trimpath")
	return func(dir string, args ...string) *exec.Cmd { return withEnv(goCommand(dir, args...), env...) }
}

func TestFromOutsideTheCheckout(t *testing.T) {
	t.Parallel()
	goOutside, bin := publish(t), t.TempDir()
	output(t, withEnv(goOutside(bin, "install", module+"/cmd/rlnode@latest"), "GOBIN="+bin))
	installed := filepath.Join(bin, "rlnode")
	wantText(t, output(t, command("", installed, "version")), "v0.1.0")
	await, _ := background(t, command("", installed, "serve", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0", "--shutdown-delay", "0s"))
	faces := await(`msg=ready .*http=(\S+) grpc=(\S+)\n`)
	wantText(t, output(t, command("", installed, "check", "shop", "--rule", "sliding_window: 40/m", "--server", faces[1])), "remaining=39/40")

	heavy := []string{"envoy", "gubernator", "prometheus", "cobra", "opentelemetry"}
	for _, c := range []struct {
		name, source string
		banned       []string
	}{
		{"node", usesNode, heavy},
		{"client", usesClient, append([]string{"memberlist", "bbolt"}, heavy...)},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := t.TempDir()
			writeFile(t, filepath.Join(dir, "main.go"), c.source)
			output(t, goOutside(dir, "mod", "init", "example.com/app"))
			output(t, goOutside(dir, "get", module+"/"+c.name+"@v0.1.0"))
			output(t, goOutside(dir, "build", "-o", "app", "."))
			app := filepath.Join(dir, "app")
			if got := output(t, command(dir, app, faces[2])); got != "true <nil>\ntrue <nil>\nfalse <nil>" {
				t.Errorf("the program printed:\n%s", got)
			}

			for pkg := range strings.Lines(output(t, goOutside(dir, "list", "-deps", "."))) {
				for _, word := range c.banned {
					if strings.Contains(pkg, word) {
						t.Errorf("links %s", pkg)
					}
				}
			}
			info, err := buildinfo.ReadFile(app)
			must(t, err)
			file, err := os.Stat(app)
			must(t, err)
			t.Logf("%d modules, %.1f MB", len(info.Deps), float64(file.Size())/1e6)
			if len(info.Deps) < 2 || len(info.Deps) >= 30 || file.Size() >= 23e6 {
				t.Error("want under 30 modules and 23 MB")
			}
		})
	}
}
