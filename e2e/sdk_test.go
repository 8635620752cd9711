package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/cli/localcluster"
	"github.com/rlnode/rlnode/internal/core/addrkey"
)

// Only the system's Python sees Debian's packages, and only Debian's Node.js finds its modules unaided.
const (
	python      = "/usr/bin/python3"
	nodeModules = "NODE_PATH=/usr/share/nodejs"
)

// sdks is a folder with both packages installed in it, as a user would have them.
type sdks struct{ source, dir string }

func installSDKs(t *testing.T) sdks {
	needTools(t, python, "node", "npm")
	for _, probe := range []*exec.Cmd{
		command("", python, "-c", "import importlib.util as u; assert all(map(u.find_spec, 'flask_limiter starlette uvicorn jsonschema pip wheel'.split()))"),
		withEnv(command("", "node", "-e", "require.resolve('express')"), nodeModules),
		command("", "ls", "/usr/share/openapi-specification"),
	} {
		if got := run(t, probe); got.status != 0 {
			missing(t, "needs the Debian packages that sdk/check install installs: %s", got.stderr)
		}
	}
	// A build writes to its source, so it gets a copy.
	s := sdks{source: t.TempDir(), dir: t.TempDir()}
	must(t, os.CopyFS(s.source, os.DirFS(checkout+"/sdk")))
	output(t, command(s.dir, python, "-m", "pip", "install", "--no-index", "--no-build-isolation", "--no-cache-dir", "--target", "site", s.source+"/python"))
	npm := func(args ...string) string {
		return output(t, withEnv(command(s.dir, "npm", append(args, "--offline", "--no-audit", "--no-update-notifier")...), "npm_config_cache="+s.source+"/cache"))
	}
	writeFile(t, s.dir+"/package.json", `{"type":"module"}`)
	npm("install", "./"+npm("pack", s.source+"/js"))
	must(t, os.CopyFS(s.dir, os.DirFS(s.source+"/js/test")))
	for _, types := range []string{"site/rlnode/py.typed", "node_modules/rlnode/types/index.d.ts"} {
		_, err := os.Stat(filepath.Join(s.dir, types))
		must(t, err)
	}
	return s
}

func (s sdks) python(args ...string) *exec.Cmd {
	return withEnv(command(s.dir, python, args...), "PYTHONPATH="+s.dir+"/site")
}

func (s sdks) node(args ...string) *exec.Cmd {
	return withEnv(command(s.dir, "node", args...), nodeModules)
}

// startSecureNode returns the settings for a node that needs TLS and a token.
func startSecureNode(t *testing.T, limits string) sdkClient {
	dir := t.TempDir()
	token := output(t, rlnode("keygen", "--dir", dir, "--show", "token"))
	n := add(t, newFleet(t, localcluster.Config{Args: []string{
		"--limits", limits, "--tls-cert", dir + "/node.pem", "--tls-key", dir + "/node-key.pem", "--token-file", dir + "/token",
	}}))
	must(t, n.Launch()) // A client tries again until it is ready.
	c := sdkClientOf("https://" + n.HTTP)
	c.Token, c.CA = token, dir+"/ca.pem"
	return c
}

// startFullNode returns the address of a node that has no room for request IDs in the next ten minutes.
func startFullNode(t *testing.T, limits string) string {
	_, nodes := startCluster(t, 1, localcluster.Config{Args: []string{"--limits", limits, "--max-memory", "8MiB"}})
	node, checks := nodes[0].API(), make([]api.Request, bucket.MaxBatch)
	awaitService(t, node)
	for batch := range 100 {
		for i := range checks {
			checks[i] = api.Request{Limit: "quota", Key: "filler", ID: fmt.Sprint(batch, "-", i)}
		}
		results, err := node.Batch(patient(t), checks)
		if must(t, err); results[0].Reason == bucket.OutOfMemory.String() {
			return "http://" + nodes[0].HTTP
		}
	}
	t.Fatal("the node's room for IDs does not fill")
	return ""
}

func TestSDKs(t *testing.T) {
	t.Parallel()
	s := installSDKs(t)
	limits := tempFile(t, "limits.yaml", sdkLimits)
	secure, full := startSecureNode(t, limits), startFullNode(t, limits)
	_, nodes := startCluster(t, 3, localcluster.Config{Args: []string{"--limits", limits}})
	awaitService(t, apis(nodes...)...)
	cluster := sdkClientOf("http://"+nodes[0].HTTP, "http://"+nodes[1].HTTP, "http://"+nodes[2].HTTP)
	dead := "http://" + add(t, newFleet(t, localcluster.Config{})).HTTP
	drivers := []*driver{
		startDriver(t, "blocking", false, s.python(s.source+"/python/tests/driver.py", "blocking")),
		startDriver(t, "asyncio", true, s.python(s.source+"/python/tests/driver.py", "asyncio")),
		startDriver(t, "js", true, s.node("driver.js")),
	}

	// Most cases only wait, so they run at once whatever -parallel says.
	var running sync.WaitGroup
	startCases := func(withDeadlines bool) {
		for _, d := range drivers {
			for name, play := range sdkCases {
				if (strings.Contains(name, "permit") || strings.Contains(name, "live node")) != withDeadlines {
					continue
				}
				running.Go(func() {
					t.Run(d.name+"/"+name, func(t *testing.T) {
						own := cluster
						own.Name = name
						play(sdkCase{T: t, driver: d, sdkClient: own, secure: secure, dead: dead, full: full, key: t.Name()})
					})
				})
			}
		}
	}
	startCases(false)
	running.Wait()
	startCases(true) // A renewal or a probe has a deadline, so it must not queue in its driver behind thousands of checks.

	settings, err := json.Marshal(secure)
	must(t, err)
	for name, cmd := range map[string]*exec.Cmd{
		"Python's frameworks": s.python("-W", "ignore::ResourceWarning", "-m", "unittest", "discover", "--buffer", "-s", s.source+"/python/tests"),
		"Express":             s.node("frameworks.test.js"),
	} {
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				output(t, withEnv(cmd, "SDK_NODES="+strings.Join(cluster.URLs, ","), "SDK_DEAD_NODE="+dead, "SDK_SECURE="+string(settings),
					"SDK_ADDRESSES="+s.source+"/addresses.json"))
			})
		})
	}
	t.Run("the manual", func(t *testing.T) { runSDKManual(t, s) })
	running.Wait()
	t.Run("a kill and a freeze", func(t *testing.T) { spendThroughFaults(t, drivers, cluster, nodes) })
}

// spendThroughFaults has each driver spend from many clients, so that some start on each node.
// No call may fail, and the cluster must have counted exactly what the callers were told.
func spendThroughFaults(t *testing.T, drivers []*driver, cluster sdkClient, nodes []*localcluster.Node) {
	const clients, keys, scarce = 12, 8, 30
	type account struct {
		spent  [keys]atomic.Int64
		scarce atomic.Int64
	}
	var (
		accounts = make([]account, len(drivers))
		rounds   = make([]atomic.Int64, len(drivers)*clients)
		stop     atomic.Bool
		spending sync.WaitGroup
	)
	keyOf := func(d, k int) string { return fmt.Sprint("faults-", d, "-", k) }
	takeScarce := func(c sdkClient, d int) sdkCall {
		return c.call("check", "three", keyOf(d, 0)).with(fields{"tier": "paid"})
	}
	round := func(c sdkClient, d, k int, tryScarce bool) {
		calls := []sdkCall{c.call("reserve", "quota", keyOf(d, k)).with(fields{"cost": 50})}
		for i := range keys {
			calls = append(calls, c.call("check", "quota", keyOf(d, i)).with(fields{"cost": 2}))
			accounts[d].spent[i].Add(2)
		}
		accounts[d].spent[k].Add(7)
		got := drivers[d].together(calls...)
		for _, o := range append(got, drivers[d].together(c.call("settle", got[0].Reservation, 7))...) {
			if !o.Allowed {
				t.Errorf("%s: %+v", drivers[d].name, o)
				stop.Store(true)
			}
		}
		if tryScarce && drivers[d].together(takeScarce(c, d))[0].Allowed {
			accounts[d].scarce.Add(1)
		}
	}
	for i := range rounds {
		own := cluster
		own.Name = strconv.Itoa(i)
		spending.Go(func() {
			for n := 0; !stop.Load(); n++ {
				round(own, i/clients, i%keys, n%4 == 3)
				rounds[i].Add(1)
			}
		})
	}
	finish := sync.OnceFunc(func() { stop.Store(true); spending.Wait() })
	defer finish()
	goOn := func(when string) {
		for i := range rounds {
			rounds[i].Store(0)
		}
		eventually(t, "every client to go on "+when, func() error {
			for i := range rounds {
				if rounds[i].Load() < 2 && !stop.Load() {
					return fmt.Errorf("a client of %s is stuck", drivers[i/clients].name)
				}
			}
			return nil
		})
	}

	goOn("at first")
	must(t, localcluster.Kill(nodes[0]))
	goOn("after the kill")
	must(t, localcluster.Start(patient(t), nodes[0]))
	settle(t, apis(nodes...)...)
	must(t, localcluster.Freeze(nodes[1]))
	goOn("during the freeze")
	must(t, localcluster.Thaw(nodes[1]))
	goOn("after the thaw")
	finish()
	settle(t, apis(nodes...)...)

	for d, driver := range drivers {
		for k := range keys {
			// The thawed node takes a moment to undo what it gave up on.
			eventually(t, "the exact total of "+driver.name, func() error {
				got, want := driver.together(cluster.call("peek", "quota", keyOf(d, k)))[0], accounts[d].spent[k].Load()
				if got.Used == nil || *got.Used != want {
					return fmt.Errorf("%d were spent, and the cluster says %+v", want, got)
				}
				return nil
			})
		}
		for _, o := range driver.together(slices.Repeat([]sdkCall{takeScarce(cluster, d)}, scarce)...) {
			if o.Allowed {
				accounts[d].scarce.Add(1)
			}
		}
		if got := accounts[d].scarce.Load(); got != scarce {
			t.Errorf("%s was allowed %d of %d", driver.name, got, scarce)
		}
	}
}

// The middleware of both packages is tested against this file, so it keys a client as Go's does.
func TestSDKAddressKeysAreTheNodes(t *testing.T) {
	text, err := os.ReadFile(checkout + "/sdk/addresses.json")
	must(t, err)
	var keys map[string]string
	must(t, json.Unmarshal(text, &keys))
	for address, want := range keys {
		if got, _ := addrkey.OfText(address, 0); cmp.Or(got, "unknown") != want {
			t.Errorf("%q: got %q, want %q", address, got, want)
		}
	}
}
