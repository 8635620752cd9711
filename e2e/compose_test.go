package e2e

import (
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rlnode/rlnode/internal/cli/apiclient"
)

// credentialsDir is where the containers mount the volume of that name.
const credentialsDir = "/var/lib/rlnode/credentials/"

// project is the repository's docker-compose.yml, running under a name of its own.
type project struct {
	name, builder, token string
	env                  string // stands in for the checkout's .env
	tls                  *tls.Config
	program              []string // Compose v2 or v1, with the project's flags
}

type container struct {
	id, name, ip, pid, addr string
	api                     *apiclient.Client
}

func composeUp(t *testing.T) *project {
	t.Helper()
	needTools(t, "docker", "ldd")
	if info := run(t, command("", "docker", "info")); info.status != 0 {
		missing(t, "needs a running container engine: %s", info.stderr)
	}
	p := &project{name: "rlnodetest" + strings.ToLower(rand.Text()[:8]), program: []string{"docker", "compose"}}
	if run(t, command("", "docker", "compose", "version")).status != 0 {
		needTools(t, "docker-compose")
		p.program = []string{"docker-compose"}
	}
	p.builder, p.env = p.name+"-builder", tempFile(t, ".env", "")
	// Nodes dial the addresses that they saved. If "down" gave the subnet up, those could be someone else's.
	network := p.name + "_default"
	docker(t, "network", "create", network)
	t.Cleanup(func() { docker(t, "network", "rm", network) })
	root, err := filepath.Abs(checkout)
	must(t, err)
	p.program = append(p.program, "--project-name", p.name, "--env-file", p.env, "--file", filepath.Join(root, "docker-compose.yml"),
		"--file", tempFile(t, "network.yml", "networks: {default: {external: true, name: "+network+"}}"))
	start := time.Now()
	importBuilder(t, p.builder)
	t.Logf("the builder took %v", time.Since(start).Round(time.Second))
	t.Cleanup(func() {
		if t.Failed() {
			for _, id := range p.ids(t) {
				t.Logf("the log of %s ends:\n%s", id, tail(run(t, command("", "docker", "logs", id)).stderr))
			}
		}
		p.compose(t, "down", "--volumes", "--rmi", "local", "--timeout", "0")
		if left := docker(t, "volume", "ls", "--quiet", "--filter", "name="+p.name); left != "" {
			t.Errorf("down --volumes left %s", left)
		}
		// The first stage of the build has no name, and a failed build leaves its container.
		for _, kind := range []string{"container", "image"} {
			run(t, command("", "docker", kind, "prune", "--force", "--filter", "label="+builderLabel+"="+p.builder))
		}
	})
	start = time.Now()
	p.followManual(t)
	t.Logf("the manual's commands took %v", time.Since(start).Round(time.Second))
	show := func(name string) string {
		return p.compose(t, "exec", "-T", "node", "rlnode", "keygen", "--dir", credentialsDir, "--show", name)
	}
	p.token, p.tls = show("token"), trusting(t, tempFile(t, "ca.pem", show("ca")))
	if nodes := p.nodes(t); len(nodes) != 5 {
		t.Fatalf("the manual left %d nodes, want 5", len(nodes))
	}
	settle(t, clients(p.nodes(t)...)...)
	p.scale(t, 3)
	return p
}

// followManual brings the project up with the manual's own blocks.
func (p *project) followManual(t *testing.T) {
	t.Helper()
	// Compose v1 needs -T where there is no terminal.
	prelude := `docker() {
		test "$1" = compose || return; shift
		if test "$1" = exec && test "$2" != -T; then shift; set -- exec -T "$@"; fi
		command '` + strings.Join(p.program, "' '") + `' "$@"
	}
	`
	dir := filepath.Dir(p.env) // The blocks write files.
	var printed string
	for _, page := range manualPages(t) {
		for _, b := range page.Code("sh") {
			if needsCompose(b) {
				cmd := shell(prelude+b.Text, "RLNODE_BUILDER="+p.builder)
				cmd.Dir = dir
				got := output(t, cmd)
				wantText(t, got, strings.TrimSpace(b.Output))
				printed += got
			}
		}
	}
	wantText(t, printed, "allowed limit=api", "the node asked", `{"allowed":true,"limit":"api"`)
}

func (p *project) scale(t *testing.T, count int) {
	t.Helper()
	must(t, os.WriteFile(p.env, fmt.Appendf(nil, "RLNODE_NODES=%d\n", count), 0o600))
	p.compose(t, "up", "-d", "--no-recreate")
}

func (p *project) compose(t *testing.T, args ...string) string {
	t.Helper()
	cmd := command(checkout, p.program[0], slices.Concat(p.program[1:], args)...)
	return output(t, withEnv(cmd, "RLNODE_BUILDER="+p.builder))
}

func docker(t *testing.T, args ...string) string {
	t.Helper()
	return output(t, command("", "docker", args...))
}

func (p *project) ids(t *testing.T) []string {
	return strings.Fields(docker(t, "ps", "--all", "--quiet",
		"--filter", "label=com.docker.compose.project="+p.name, "--filter", "label=com.docker.compose.service=node"))
}

// nodes lists the containers by name. All must be running.
func (p *project) nodes(t *testing.T) []*container {
	t.Helper()
	var all []*container
	for _, id := range p.ids(t) {
		all = append(all, p.inspect(t, id))
	}
	slices.SortFunc(all, func(a, b *container) int { return strings.Compare(a.name, b.name) })
	return all
}

// inspect looks a container up again, because a restart changes its addresses.
func (p *project) inspect(t *testing.T, id string) *container {
	t.Helper()
	const format = `{{.Name}} {{.State.Pid}} {{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}` +
		`{{range index .NetworkSettings.Ports "7421/tcp"}} {{.HostIp}}:{{.HostPort}}{{end}}`
	fields := strings.Fields(docker(t, "inspect", "--format", format, id))
	if len(fields) != 4 || !strings.HasPrefix(fields[3], "127.0.0.1:") {
		t.Fatalf("want a running container with its HTTP port published once, on 127.0.0.1: %q", fields)
	}
	return &container{id: id, name: fields[0], pid: fields[1], ip: fields[2], addr: fields[3], api: apiclient.New(fields[3], p.token, p.tls)}
}

func clients(containers ...*container) []*apiclient.Client {
	all := make([]*apiclient.Client, len(containers))
	for i, c := range containers {
		all[i] = c.api
	}
	return all
}

func awaitReady(t *testing.T, node *apiclient.Client) {
	t.Helper()
	eventually(t, "/readyz", func() error { return node.Ready(patient(t)) })
}

// One project serves all the container tests, since building it takes longest.
func TestCompose(t *testing.T) {
	t.Parallel()
	p := composeUp(t)
	for _, test := range []struct {
		name string
		run  func(*testing.T, *project, []*container)
	}{
		{"set-up", testSetUp},
		{"only keygen has the authority's key", testAuthorityKey},
		{"a piped import", testPipedImport},
		{"scaling and a rolling restart are exact", testScaling},
		{"an upgrade and a down keep what was spent", testRecreating},
		{"paused container", testPausedContainer},
		{"link cut one way", func(t *testing.T, _ *project, c []*container) { testCutLink(t, c, false) }},
		{"link cut both ways", func(t *testing.T, _ *project, c []*container) { testCutLink(t, c, true) }},
		{"split and heal", testSplit},
		{"killed container", testKilledContainer},
	} {
		t.Run(test.name, func(t *testing.T) {
			nodes := p.nodes(t)
			if len(nodes) != 3 {
				t.Fatalf("%d nodes run, want 3", len(nodes))
			}
			settle(t, clients(nodes...)...)
			test.run(t, p, nodes)
		})
	}
}

func testSetUp(t *testing.T, p *project, nodes []*container) {
	wantText(t, p.compose(t, "exec", "-T", "node", "rlnode", "check", "login", "alice"), "allowed", "remaining=4/5")
	if d := check(t, nodes[2].api, "login", "alice"); !d.Allowed || d.Remaining != 3 {
		t.Errorf("through another node: %+v, want 3 remaining", d)
	}
	wantText(t, docker(t, "exec", nodes[1].id, "rlnode", "reset", "login", "alice"), "remaining=5/5")
	if out := run(t, command("", "docker", "exec", nodes[0].id, "rlnode", "members", "--token", "guess")); out.status != 2 {
		t.Errorf("with a wrong token: %+v, want status 2", out)
	}
	if _, err := apiclient.New(nodes[0].addr, "", nil).Members(patient(t)); err == nil || !strings.Contains(err.Error(), "HTTPS") {
		t.Errorf("with no TLS: %v", err)
	}
	if user := docker(t, "inspect", "--format", "{{.Config.User}}", nodes[0].id); user != "65532:65532" {
		t.Errorf("runs as %q", user)
	}
	for line := range strings.Lines(docker(t, "port", nodes[0].id)) {
		wantText(t, line, "-> 127.0.0.1:")
	}
	eventually(t, "the health check", func() error {
		if health := docker(t, "inspect", "--format", "{{.State.Health.Status}}", nodes[0].id); health != "healthy" {
			return fmt.Errorf("it is %s", health)
		}
		return nil
	})
}

func testAuthorityKey(t *testing.T, p *project, nodes []*container) {
	// The image has no cat, but the command reads a key that it is to present.
	present := func(name string) *exec.Cmd {
		return command("", "docker", "exec", nodes[0].id, "rlnode", "members", "--cert", credentialsDir+name+".pem", "--cert-key", credentialsDir+name+"-key.pem")
	}
	output(t, present("node"))
	wantText(t, run(t, present("ca")).stderr, "failed to find any PEM data in key")
	// A new host needs a signature, as a renewal does.
	p.compose(t, "run", "--rm", "-T", "credentials", "keygen", "--dir", credentialsDir, "--hosts", "limits.example")
	renamed := p.tls.Clone()
	renamed.ServerName = "limits.example"
	awaitReady(t, apiclient.New(nodes[0].addr, p.token, renamed))
}

func testPipedImport(t *testing.T, _ *project, nodes []*container) {
	id := nodes[0].id
	check(t, nodes[0].api, "login", "exported")
	export := docker(t, "exec", id, "rlnode", "export")
	for _, args := range [][]string{
		{"exec", "-i", id, "rlnode", "import"},
		// The image by itself, without the /tmp that Compose mounts.
		{
			"run", "--rm", "-i", "--network", "container:" + id, "--volumes-from", id, docker(t, "inspect", "--format", "{{.Image}}", id),
			"import", "--ca", credentialsDir + "ca.pem", "--admin-token-file", credentialsDir + "admin-token",
		},
	} {
		cmd := command("", "docker", args...)
		cmd.Stdin = strings.NewReader(export + "\n")
		wantText(t, output(t, cmd), "imported")
	}
}

func testScaling(t *testing.T, p *project, nodes []*container) {
	b := underLoad(t, clients(nodes...)...)
	p.scale(t, 4)
	nodes = p.nodes(t)
	b.route(clients(nodes...)...)
	settle(t, clients(nodes...)...)

	for i, c := range nodes {
		docker(t, "restart", "--time", "40", c.id)
		nodes[i] = p.inspect(t, c.id)
		b.route(clients(nodes...)...)
		awaitReady(t, nodes[i].api)
		b.awaitCalls()
	}

	p.scale(t, 3)
	nodes = p.nodes(t)
	b.route(clients(nodes...)...)
	b.awaitCalls()
	b.wantExact(clients(nodes...)...)
}

// By now the volume also holds the directories of the nodes that scaling removed.
func testRecreating(t *testing.T, p *project, nodes []*container) {
	b := newBudget(t, "")
	names := memberNames(t, nodes[0])
	for _, commands := range [][]string{{"up -d --force-recreate"}, {"down", "up -d"}} {
		b.sweep(nodes[0].api)
		logs := make([]func(string) []string, len(nodes))
		for i, c := range nodes {
			logs[i] = follow(t, c)
		}
		for _, line := range commands {
			p.compose(t, strings.Fields(line)...)
		}
		for _, await := range logs {
			// A node that is killed after the grace period never logs that it has stopped.
			if log := await(`(?s).*msg=stopped`)[0]; strings.Contains(log, "the hand-over did not finish") {
				t.Errorf("%q waited for --drain-timeout:\n%s", commands, log)
			}
		}
		old := nodes
		if nodes = p.nodes(t); len(nodes) != 3 || nodes[0].id == old[0].id {
			t.Fatalf("%q left %d nodes, or the old containers", commands, len(nodes))
		}
		settle(t, clients(nodes...)...)
		if now := memberNames(t, nodes[0]); !slices.Equal(now, names) {
			t.Errorf("after %q the members are %v, and were %v", commands, now, names)
		}
	}
	b.wantExact(clients(nodes...)...)
}

// follow reads a container's log, which is deleted with it.
func follow(t *testing.T, c *container) (await func(pattern string) []string) {
	await, _ = background(t, command("", "docker", "logs", "--follow", "--tail", "1", c.id))
	await(`.`)
	return await
}

// memberNames includes the members that are awaited.
func memberNames(t *testing.T, c *container) (names []string) {
	t.Helper()
	roster, err := c.api.Members(patient(t))
	must(t, err)
	for _, m := range slices.Concat(roster.Members, roster.Missing) {
		names = append(names, m.Name)
	}
	slices.Sort(names)
	return names
}

func testPausedContainer(t *testing.T, _ *project, nodes []*container) {
	all := clients(nodes...)
	b := underLoad(t, all[1:]...)
	docker(t, "pause", nodes[0].id)
	t.Cleanup(func() { run(t, command("", "docker", "unpause", nodes[0].id)) })
	within(t, "fail-over after a pause", awaitService(t, all[1:]...), afterSilence)
	b.sweep(all[1])
	docker(t, "unpause", nodes[0].id)
	within(t, "rejoin", awaitService(t, all...), afterSilence)
	settle(t, all...)
	b.wantChargedOnce(all...)
}

func testKilledContainer(t *testing.T, p *project, nodes []*container) {
	docker(t, "restart", "--time", "40", nodes[2].id) // This makes it the youngest.
	nodes[2] = p.inspect(t, nodes[2].id)
	all := clients(nodes...)
	settle(t, all...)
	b := underLoad(t, all[2])
	start := time.Now()
	docker(t, "kill", nodes[0].id)
	awaitService(t, all[1:]...)
	within(t, "docker kill and fail-over", time.Since(start), afterSilence)
	settle(t, all[1:]...)

	// DNS no longer lists the older of the two. That is not enough, since it may come back with its volume.
	stats, err := all[1].Stats(patient(t))
	must(t, err)
	name := stats.Node.Name
	docker(t, "network", "disconnect", p.name+"_default", nodes[1].id)
	docker(t, "kill", nodes[1].id)
	wantClosed(t, all[2])
	wantWaiting(t, all[2], "waiting for "+name)
	docker(t, "exec", nodes[2].id, "rlnode", "members", "forget", name)
	awaitService(t, all[2])
	b.wantChargedOnce(all[2])
}

// deafen drops what c receives from others, until heal is called. The rule
// lives in the container's own network namespace.
func deafen(t *testing.T, c *container, others ...*container) (heal func()) {
	t.Helper()
	needTools(t, "nsenter", "nft")
	if os.Geteuid() != 0 {
		missing(t, "needs root to enter a container's network namespace")
	}
	namespace := "/proc/" + c.pid + "/ns/net"
	theirs, err := os.Readlink(namespace)
	ours, _ := os.Readlink("/proc/self/ns/net")
	cgroup, _ := os.ReadFile("/proc/" + c.pid + "/cgroup")
	if err != nil || theirs == ours || !strings.Contains(string(cgroup), c.id) {
		missing(t, "needs an engine whose containers run on this machine")
	}
	nft := func(script string) {
		cmd := command("", "nsenter", "--net="+namespace, "nft", "-f", "-")
		cmd.Stdin = strings.NewReader(script)
		output(t, cmd)
	}
	var ips []string
	for _, o := range others {
		ips = append(ips, o.ip)
	}
	nft("table ip cut {\n chain in {\n type filter hook input priority 0;\n ip saddr {" + strings.Join(ips, ",") + "} drop\n }\n}\n")
	heal = func() { nft("table ip cut\ndelete table ip cut\n") }
	t.Cleanup(heal)
	return heal
}

func testCutLink(t *testing.T, nodes []*container, bothWays bool) {
	all := clients(nodes...)
	b := underLoad(t, all...)
	heals := []func(){deafen(t, nodes[0], nodes[1])}
	if bothWays {
		heals = append(heals, deafen(t, nodes[1], nodes[0]))
	}
	within(t, "every node answers for every key", awaitService(t, all...), afterSilence)
	for range 5 {
		b.awaitCalls()
		for i, node := range all {
			if allowed, _, err := probe(t, node); allowed != probeKeys {
				t.Errorf("while the link is cut, node %d admitted %d of %d fresh keys (error: %v)", i, allowed, probeKeys, err)
			}
		}
	}
	for _, heal := range heals {
		heal()
	}
	settle(t, all...)
	b.wantChargedOnce(all...)
}

func testSplit(t *testing.T, _ *project, nodes []*container) {
	all := clients(nodes...)
	b := underLoad(t, all...)
	heals := []func(){deafen(t, nodes[0], nodes[1:]...), deafen(t, nodes[1], nodes[0]), deafen(t, nodes[2], nodes[0])}
	within(t, "fail-over on the majority's side", awaitService(t, all[1:]...), afterSilence)
	wantClosed(t, all[0])
	b.sweep(all[1])
	for _, heal := range heals {
		heal()
	}
	within(t, "rejoin after the heal", awaitService(t, all...), afterSilence)
	settle(t, all...)
	b.wantChargedOnce(all...)
}
