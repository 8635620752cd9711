package e2e

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/client"
	"github.com/rlnode/rlnode/internal/cli/apiclient"
)

// This file runs nodes in containers that limit their memory and their CPU.

const (
	// containerCores is so little that a node, and not the test that loads it, is the bound.
	containerCores = 0.4
	floodToken     = "flood-token-0123456789abcdefghijklmn"
	plentyAmount   = 1_000_000_000
	floodLimits    = "limits:\n  plenty: {fixed_window: 1000000000/h}\n  filler: {token_bucket: 1/24h}\n  one: {concurrency: 1, hold: 1h}\n"
)

// containers describes a cluster. Each node has just the memory that the manual advises for its cap, and no swap.
type containers struct {
	size, capMiB  int
	limits        string   // floodLimits if it is empty
	options, args []string // of "docker run", and of "rlnode serve"
}

// capped is a node in a container.
type capped struct {
	id, pid, ip, http, grpc, probes string
	limitsFile                      string
	api                             *apiclient.Client
}

// startCapped returns a settled cluster, on a network of its own.
func startCapped(t *testing.T, c containers) []*capped {
	needSoak(t)
	needTools(t, "docker", "curl")
	dir, files, name := t.TempDir(), t.TempDir(), "rlnodetest"+strings.ToLower(rand.Text()[:8])
	must(t, os.Link(binary, filepath.Join(dir, "rlnode")))
	writeFile(t, filepath.Join(dir, "Dockerfile"), "FROM scratch\nCOPY rlnode /\n")
	for name, text := range map[string]string{
		"token": floodToken, "secret": output(t, rlnode("keygen")), "limits.yaml": cmp.Or(c.limits, floodLimits),
		"envoy/flood.yaml": fmt.Sprintf("{domain: flood, descriptors: [{key: user, rate_limit: {unit: hour, requests_per_unit: %d}}]}", plentyAmount),
	} {
		writeFile(t, filepath.Join(files, name), text)
	}
	docker(t, "build", "--quiet", "--tag", name, dir)
	t.Cleanup(func() { docker(t, "rmi", "--force", name) })
	docker(t, "network", "create", name)
	t.Cleanup(func() { docker(t, "network", "rm", name) })

	nodes, memory := make([]*capped, c.size), fmt.Sprint(c.capMiB*3/2+128, "m")
	for i := range nodes {
		args := slices.Concat([]string{"run", "--detach", "--network", name, "--memory", memory, "--memory-swap", memory, "--volume", files + ":/files:ro"}, c.options, []string{
			name, "/rlnode", "serve", "--listen", "0.0.0.0:7420", "--http", "0.0.0.0:7421", "--grpc", "0.0.0.0:7422", "--probes", "0.0.0.0:7423", "--plaintext",
			"--secret-file", "/files/secret", "--admin-token-file", "/files/token", "--limits", "/files/limits.yaml", "--envoy-config", "/files/envoy",
		}, c.args)
		if i > 0 {
			args = append(args, "--join", nodes[0].ip)
		}
		n := &capped{id: docker(t, args...), limitsFile: filepath.Join(files, "limits.yaml")}
		t.Cleanup(func() {
			if t.Failed() {
				t.Logf("the log of node %d ends:\n%s", i, tail(n.log(t)))
			}
			docker(t, "rm", "--force", "--volumes", n.id)
		})
		n.locate(t)
		n.http, n.grpc, n.probes = n.ip+":7421", n.ip+":7422", n.ip+":7423"
		n.api, nodes[i] = apiclient.New(n.http, floodToken, nil), n
		t.Cleanup(n.api.Close)
	}
	settleCapped(t, nodes...)
	wantText(t, nodes[0].log(t), fmt.Sprint("max_memory_mib=", c.capMiB, " "))
	return nodes
}

func (n *capped) locate(t *testing.T) {
	pid, ip, _ := strings.Cut(docker(t, "inspect", "--format", "{{.State.Pid}} {{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}", n.id), " ")
	if net.ParseIP(ip) == nil || n.ip != "" && n.ip != ip {
		t.Fatalf("the container has the address %q, and had %q", ip, n.ip)
	}
	n.pid, n.ip = pid, ip
}

// restart sends SIGTERM, and starts the node again once it has ended.
func (n *capped) restart(t *testing.T) {
	docker(t, "restart", "--time", "30", n.id)
	n.locate(t)
}

// dial returns a Go client that knows only n's address.
func (n *capped) dial(ctx context.Context) (*client.Client, error) {
	return client.Dial(ctx, client.Config{Addrs: []string{n.grpc}, Token: floodToken, Plaintext: true, Logger: slog.New(slog.DiscardHandler)})
}

// scrape returns the text of /metrics.
func (n *capped) scrape(t *testing.T) string {
	return output(t, command("", "curl", "-q", "--noproxy", "*", "-fsS", "-m", "10", "-H", "Authorization: Bearer "+floodToken, n.http+"/metrics"))
}

// written returns the bytes that the node has written to its disk and sockets.
func (n *capped) written(t *testing.T) int { return n.procNumber(t, "io", "wchar") }

func settleCapped(t *testing.T, nodes ...*capped) {
	all := make([]*apiclient.Client, len(nodes))
	for i, n := range nodes {
		all[i] = n.api
	}
	settle(t, all...)
}

func (n *capped) log(t *testing.T) string { return run(t, command("", "docker", "logs", n.id)).stderr }

func (n *capped) stats(t *testing.T) (stats api.StatsResponse) {
	eventually(t, "the node's statistics", func() (err error) {
		n.proc(t, "stat") // A node that was killed would never answer.
		stats, err = n.api.Stats(patient(t))
		return err
	})
	return stats
}

// proc reads one of the kernel's files on the node's process.
func (n *capped) proc(t *testing.T, name string) []byte {
	text, err := os.ReadFile("/proc/" + n.pid + "/" + name)
	if err != nil {
		t.Fatalf("the node is gone (killed for its memory: %s): %v", docker(t, "inspect", "--format", "{{.State.OOMKilled}}", n.id), err)
	}
	return text
}

func (n *capped) procNumber(t *testing.T, file, field string) int {
	number, err := strconv.Atoi(string(regexp.MustCompile(field + `:?\s*(\d+)`).FindSubmatch(n.proc(t, file))[1]))
	must(t, err)
	return number
}

// peakMiB returns the most memory that the node has had. It ends the test if the node was killed for that.
func (n *capped) peakMiB(t *testing.T) int { return n.procNumber(t, "status", "VmHWM") >> 10 }

// cpu returns the processor time that the node has used.
func (n *capped) cpu(t *testing.T) (used time.Duration) {
	for _, field := range bytes.Fields(n.proc(t, "stat"))[13:15] {
		ticks, err := strconv.Atoi(string(field))
		must(t, err)
		used += time.Duration(ticks) * 10 * time.Millisecond
	}
	return used
}

// watchHealth asks for /healthz at addr until the result is called, which requires that each answer came within a second.
func watchHealth(t *testing.T, addr string) (stop func() (slowest time.Duration)) {
	var slowest time.Duration
	var probes sync.WaitGroup
	stopped := make(chan struct{})
	probes.Go(func() {
		for {
			// Another process, so that the time is not that of this one's callers.
			out, err := command("", "curl", "-q", "--noproxy", "*", "-fsS", "-m", "10", "-o", os.DevNull, "-w", "%{time_total}s", addr+"/healthz").CombinedOutput()
			took, malformed := time.ParseDuration(string(out))
			if slowest = max(slowest, took); err != nil || malformed != nil || took > time.Second {
				t.Errorf("/healthz took %s (error: %v)", out, err)
			}
			select {
			case <-stopped:
				return
			case <-time.After(200 * time.Millisecond):
			}
		}
	})
	stop = sync.OnceValue(func() time.Duration {
		close(stopped)
		probes.Wait()
		return slowest.Round(time.Millisecond)
	})
	t.Cleanup(func() { stop() })
	return stop
}
