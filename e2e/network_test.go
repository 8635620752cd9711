package e2e

import (
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/rlnode/rlnode/internal/cli/localcluster"
)

// isolatedBinary is the variable that names the rlnode under test to a test process that another has started.
const isolatedBinary = "E2E_ISOLATED_BINARY"

// isolate runs body in a second test process, which has network, mount and
// process namespaces of its own. No packet can leave them, and the kernel
// removes every process, link and mount in them when either test process ends.
func isolate(t *testing.T, body func(t *testing.T)) {
	if os.Getenv(isolatedBinary) != "" {
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin) // It ends when the first process has died.
			os.Exit(1)
		}()
		body(t)
		return
	}
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		missing(t, "needs root on Linux, to make network namespaces")
	}
	needTools(t, "unshare", "mount", "ip", "nft")
	namespaces := []string{"--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"}
	if out := run(t, command("", "unshare", append(namespaces, "nft", "list", "ruleset")...)); out.status != 0 {
		missing(t, "needs namespaces and nftables: %s", out.stderr)
	}
	cmd := command("", "unshare", append(namespaces, thisTest(t)...)...)
	flag.Visit(func(f *flag.Flag) {
		if !strings.HasPrefix(f.Name, "test.") {
			cmd.Args = append(cmd.Args, "-"+f.Name+"="+f.Value.String())
		}
	})
	_, err := cmd.StdinPipe()
	must(t, err)
	out := run(t, withEnv(cmd, isolatedBinary+"="+binary, "TMPDIR="+t.TempDir()))
	if t.Log("\n" + out.stdout + out.stderr); out.status != 0 || !strings.Contains(out.stdout, "--- PASS: "+t.Name()) {
		t.Errorf("the isolated test did not pass: status %d", out.status)
	}
}

// thisTest returns the command line that runs t alone in another process, for a few minutes at most.
func thisTest(t *testing.T) []string {
	self, err := os.Executable()
	must(t, err)
	only := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	return []string{self, "-test.v", "-test.timeout=4m", "-test.run=" + only}
}

// The ports of every host of a network.
const clusterPort, httpPort, grpcPort = 7420, 7421, 7422

// network gives each node a host: a network namespace with a small disk. The
// test's own namespace is the router between them. Only isolate's body may make one.
type network struct {
	t     *testing.T
	nodes []*localcluster.Node
}

// newNetwork returns a network of size nodes that have not started.
func newNetwork(t *testing.T, size int, args ...string) *network {
	t.Helper()
	if os.Getenv(isolatedBinary) == "" {
		t.Fatal("a network would change this machine's own: call isolate first")
	}
	// The names of namespaces are files under /run.
	output(t, shell("mount -t tmpfs run /run; ip link set lo up; echo 1 >/proc/sys/net/ipv4/ip_forward"))
	nw, f := &network{t: t}, newFleet(t, localcluster.Config{Args: append(args, "--insecure")})
	for i := range size {
		n := add(t, f)
		at := func(port int) string { return fmt.Sprint(hostIP(i), ":", port) }
		n.Addr, n.HTTP, n.GRPC, n.DataDir = at(clusterPort), at(httpPort), at(grpcPort), filepath.Join("/run", n.Name)
		n.Binary = tempFile(t, "rlnode", fmt.Sprintf("#!/bin/sh\nexec ip netns exec %s '%s' \"$@\"\n", n.Name, binary))
		must(t, os.Chmod(n.Binary, 0o700))
		output(t, shell(`
			ip netns add $HOST
			ip link add $HOST type veth peer name eth0 netns $HOST
			ip addr add ${IP%2}1/24 dev $HOST
			ip link set $HOST up
			ip -n $HOST link set lo up
			ip -n $HOST addr add $IP/24 dev eth0
			ip -n $HOST link set eth0 up
			ip -n $HOST route add default via ${IP%2}1
			mkdir $DISK
			mount -t tmpfs -o size=64m,mode=0700 disk $DISK`, "HOST="+n.Name, "IP="+hostIP(i), "DISK="+n.DataDir))
		nw.nodes = append(nw.nodes, n)
	}
	return nw
}

// start starts every node, and waits until they have settled.
func (nw *network) start() {
	nw.t.Helper()
	must(nw.t, localcluster.Start(patient(nw.t), nw.nodes...))
	settle(nw.t, apis(nw.nodes...)...)
}

func hostIP(host int) string { return fmt.Sprintf("10.231.%d.2", host) }

// hostSet spells hosts as nftables does.
func hostSet(hosts []int) string {
	ips := make([]string, len(hosts))
	for i, host := range hosts {
		ips[i] = hostIP(host)
	}
	return "{" + strings.Join(ips, ",") + "}"
}

// setRules replaces the chains of one of the router's tables. Any goroutine may call it.
func (nw *network) setRules(table, chains string) {
	cmd := command("", "nft", "-f", "-")
	cmd.Stdin = strings.NewReader(fmt.Sprintf("table ip %[1]s\ndelete table ip %[1]s\ntable ip %[1]s {\n%s}\n", table, chains))
	if out, err := cmd.CombinedOutput(); err != nil {
		nw.t.Errorf("nft: %v\n%s", err, out)
	}
}

func chain(kind, hook string, rules ...string) string {
	return fmt.Sprintf("chain %[2]s {\ntype %[1]s hook %[2]s priority 0;\n%s\n}\n", kind, hook, strings.Join(rules, "\n"))
}

// cut parts side from the other hosts and from the test's Go clients, until
// heal is called. The test still reaches every HTTP port, as a program on the
// same host would. Cuts with different names add up.
func (nw *network) cut(name string, side []int, reject bool) (heal func()) {
	verdicts := []string{"drop"}
	if reject {
		verdicts = []string{"meta l4proto tcp reject with tcp reset", "reject"}
	}
	rules := func(matches ...string) (list []string) {
		for _, match := range matches {
			for _, verdict := range verdicts {
				list = append(list, strings.ReplaceAll(match, "SIDE", hostSet(side))+" "+verdict)
			}
		}
		return list
	}
	nw.setRules(name, chain("filter", "forward", rules("ip saddr SIDE ip daddr != SIDE", "ip saddr != SIDE ip daddr SIDE")...)+
		chain("filter", "output", rules(fmt.Sprint("ip daddr SIDE tcp dport ", grpcPort))...)+
		chain("filter", "input", fmt.Sprintf("ip saddr %s tcp sport %d %s", hostSet(side), grpcPort, inbound(reject))))
	return func() { nw.setRules(name, "") }
}

// inbound is the verdict on what a cut-off host sends to a Go client. A firewall's own resets must get through.
func inbound(reject bool) string {
	if reject {
		return "tcp flags & rst == 0 drop"
	}
	return "drop"
}

// fillDisk leaves no room on a host's disk, until free is called. Any goroutine may call it.
func (nw *network) fillDisk(host int) (free func()) {
	ballast := filepath.Join(nw.nodes[host].DataDir, "ballast")
	out, _ := withEnv(command("", "dd", "if=/dev/zero", "of="+ballast, "bs=64k", "count=1025"), "LC_ALL=C").CombinedOutput()
	if !strings.Contains(string(out), "No space left") {
		nw.t.Errorf("the disk did not fill: %s", out)
	}
	return func() {
		if err := os.Remove(ballast); err != nil {
			nw.t.Error(err)
		}
	}
}
