package helm

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"flag"
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var soak = flag.Bool("soak", false, "also replace every pod, after a power cut and in a rollout")

// podMonitor is the part of the Prometheus Operator's type that the chart sets.
type podMonitor struct {
	Spec struct {
		Selector            metav1.LabelSelector
		PodMetricsEndpoints []struct {
			Port, Path, Scheme string
			Authorization      struct{ Credentials corev1.SecretKeySelector }
			TLSConfig          struct {
				ServerName string
				CA         struct{ Secret corev1.SecretKeySelector }
			}
		}
	}
}

func bearer(token []byte) http.Header {
	return http.Header{"Authorization": {"Bearer " + string(token)}}
}

func newToken() []byte { return []byte(rand.Text() + rand.Text()) }

// application calls the Service by its name, and trusts the chart's authority.
func (c *cluster) application(token []byte) caller {
	return caller{
		tls:    &tls.Config{ServerName: "rlnode.limits.svc", RootCAs: authorities(c.T, c.secret("rlnode-tls")["ca.crt"])},
		header: bearer(token),
	}
}

// wantScraped asks for metrics as the PodMonitor tells Prometheus to, with a token that is good for nothing else.
func (p *pod) wantScraped() {
	p.k.Helper()
	e := get[podMonitor](p.k.cluster, "PodMonitor/rlnode").Spec.PodMetricsEndpoints[0]
	token, ca := e.Authorization.Credentials, e.TLSConfig.CA.Secret
	from := caller{header: bearer(bytes.TrimSpace(p.k.secret(token.Name)[token.Key]))}
	if e.Scheme == "https" {
		from.tls = &tls.Config{ServerName: e.TLSConfig.ServerName, RootCAs: authorities(p.k.T, p.k.secret(ca.Name)[ca.Key])}
	}
	p.await(from, e.Port, e.Path, "", http.StatusOK, "\nrlnode_ready 1\n")
	p.wantAnswer(from, "/v1/refund", `{"limit":"api","key":"alice","cost":1}`, http.StatusForbidden, "")
	p.wantAnswer(from, "/v1/members", "", http.StatusForbidden, "")
}

func (p *pod) wantAnswer(from caller, path, body string, status int, text string) {
	p.k.Helper()
	if got, answer := p.call(from, "http", path, body); got != status || !strings.Contains(answer, text) {
		p.k.Errorf("%s%s %s: got %d %s, want %d with %q", p.name, path, body, got, answer, status, text)
	}
}

// exec runs a command in the pod, as "kubectl exec" does.
func (p *pod) exec(line string) string {
	p.k.Helper()
	return docker(p.k.T, append([]string{"exec", p.id}, strings.Fields(line)...)...)
}

// startNode starts the StatefulSet's pod with that number, in a zone of its own.
func (k *kubelet) startNode(number int) *pod {
	k.Helper()
	set := get[appsv1.StatefulSet](k.cluster, "StatefulSet/rlnode")
	return k.start(fmt.Sprint(set.Name, "-", number), fmt.Sprint("zone-", number), set.Spec.Template)
}

func TestPods(t *testing.T) {
	t.Parallel()
	image := buildImage(t)
	for name, test := range map[string]func(*kubelet){
		"the manual's release":           testRelease,
		"in a mesh with no disks":        testMesh,
		"with an access file":            testAccessFile,
		"the Job that validates":         testValidation,
		"a Deployment that embeds nodes": testEmbedded,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newKubelet(t, image))
		})
	}
}

func testRelease(k *kubelet) {
	const login = `{"limit":"login","key":"alice"}`
	values := manualValues(k.T) + "monitoring: {podMonitor: true}\n"
	k.upgrade(values)
	pods := []*pod{k.startNode(0), k.startNode(1), k.startNode(2)}
	awaitReady(pods...)
	app := k.application(k.secret("rlnode-credentials")["token"])
	for i, p := range pods {
		p.await(app, "http", "/v1/members", "", http.StatusOK, fmt.Sprintf(`"zone":"zone-%d"`, (i+1)%len(pods)))
	}
	for i, p := range pods {
		p.wantAnswer(app, "/v1/check", login, http.StatusOK, fmt.Sprintf(`"remaining":%d`, 4-i))
	}
	pods[0].wantAnswer(caller{tls: app.tls}, "/v1/check", login, http.StatusUnauthorized, "")
	pods[0].wantAnswer(caller{}, "/v1/check", login, http.StatusBadRequest, "HTTPS")
	pods[0].wantScraped()
	pods[0].exec("rlnode reset api alice")
	export, err := exec.Command("docker", "exec", pods[0].id, "rlnode", "export").Output()
	must(k.T, err)
	_, err = tryDocker(bytes.NewReader(export), "exec", "-i", pods[0].id, "rlnode", "import")
	must(k.T, err)
	for _, text := range []string{k.notes, read(k.T, "docs/deploying.md")} {
		command := regexp.MustCompile(`exec rlnode-0 -- (.*)`).FindStringSubmatch(text)[1]
		if out := pods[0].exec(command); !strings.Contains(out, "rlnode-2") {
			k.Errorf("%s: %s", command, out)
		}
	}

	// New limits, a new certificate and a new token, with no restart.
	k.upgrade(strings.Replace(values, "limits:\n", "limits:\n  bytes: {token_bucket: 1/h, burst: 1500000}\n", 1) + "tls: {extraHosts: [limits.example]}\n")
	credentials, old := k.secret("rlnode-credentials"), app.header
	next := newToken()
	credentials["token"] = fmt.Appendf(nil, "%s\n%s\n", newToken(), next)
	k.putSecret("rlnode-credentials", credentials)
	app.tls.ServerName, app.header = "limits.example", bearer(next)
	for _, p := range pods {
		p.deliver()
	}
	for _, p := range pods {
		p.await(app, "http", "/v1/peek", `{"limit":"bytes"}`, http.StatusOK, `"remaining":1500000`)
		p.wantAnswer(caller{app.tls, old}, "/v1/check", login, http.StatusUnauthorized, "")
		p.wantScraped()
	}

	if !*soak {
		return
	}
	// After a power cut the first pod waits, and its kubelet must let it.
	docker(k.T, "kill", pods[0].id, pods[1].id, pods[2].id)
	first := k.startNode(0)
	probes := first.spec.Containers[0]
	first.awaitProbe(probes.StartupProbe, http.StatusOK)
	first.awaitProbe(probes.LivenessProbe, http.StatusOK)
	first.awaitProbe(probes.ReadinessProbe, http.StatusServiceUnavailable)
	pods = []*pod{first, k.startNode(1), k.startNode(2)}
	awaitReady(pods...)
	pods[1].await(app, "http", "/v1/peek", login, http.StatusOK, `"remaining":2`)

	pods[2].terminate()
	pods[2].wantAnswer(app, "/v1/check", login, http.StatusOK, `"remaining":1`)
	pods[2].awaitExit()
}

func testMesh(k *kubelet) {
	k.putSecret("mine", map[string][]byte{"secret": newToken(), "token": newToken(), "admin-token": newToken()})
	k.putSecret("scraper", map[string][]byte{"bearer": append(newToken(), '\n')})
	k.upgrade(fmt.Sprintf(nothing+"monitoring: {podMonitor: true, tokenSecret: scraper, tokenKey: bearer}\nenvoyConfig: {site: %q}", read(k.T, "deploy/envoy/rules/site.yaml")))
	p := k.startNode(0)
	awaitReady(p)
	p.wantScraped()
	p.exec("rlnode members")
	const envoy = `{"domain":"site","descriptors":[{"entries":[{"key":"masked_remote_address","value":"192.0.2.1/32"}]}]}`
	p.wantAnswer(caller{header: bearer(k.secret("mine")["token"])}, "/json", envoy, http.StatusOK, `"limitRemaining":59`)
	p.wantAnswer(caller{}, "/json", envoy, http.StatusUnauthorized, "")
}

func testAccessFile(k *kubelet) {
	files := map[string][]byte{
		"team-a": newToken(), "prometheus": newToken(),
		"access.yaml": []byte(`callers:
  team-a: {token_file: team-a, limits: [a-*], can: [check]}
  prometheus: {token_file: /etc/rlnode/access/prometheus, can: [metrics]}
`),
	}
	k.putSecret("callers", files)
	k.upgrade(`
access: {existingSecret: callers}
limits: {a-api: {token_bucket: 5/h}, b-api: {token_bucket: 5/h}}
monitoring: {podMonitor: true, tokenSecret: callers, tokenKey: prometheus}
`)
	p := k.startNode(0)
	awaitReady(p)
	p.wantScraped()
	team := k.application(files["team-a"])
	p.wantAnswer(team, "/v1/check", `{"limit":"a-api"}`, http.StatusOK, `"remaining":4`)
	p.wantAnswer(team, "/v1/check", `{"limit":"b-api"}`, http.StatusForbidden, "")

	files["team-a"] = nil
	k.putSecret("callers", files)
	p.deliver()
	p.await(team, "http", "/v1/check", `{"limit":"a-api"}`, http.StatusUnauthorized, "")
}

func testValidation(k *kubelet) {
	site := fmt.Sprintf("envoyConfig: {limits: %q}\n", read(k.T, "deploy/envoy/rules/site.yaml"))
	for values, fault := range map[string]string{
		"":                                    "",
		manualValues(k.T) + site:              "",
		"limits: {api: {token_buckit: 60/m}}": "token_buckit",
		"limitsFile: 'limits: {api: {token_bucket: 60/fortnight}}'": "fortnight",
		"envoyConfig: {site: '{domain: site, descriptorz: []}'}":    "descriptorz",
	} {
		k.upgrade(values)
		p := k.start(fmt.Sprint("validate-", len(k.pods)), "", get[batchv1.Job](k.cluster, "Job/rlnode-validate").Spec.Template)
		status, log := docker(k.T, "wait", p.id), docker(k.T, "logs", p.id)
		if (status == "0") != (fault == "") || !strings.Contains(log, fault) {
			k.Errorf("%s: status %s, want the fault %q in: %s", values, status, fault, log)
		}
	}
}

// The pods share one limit, and keep it through a rollout that replaces them all.
func testEmbedded(k *kubelet) {
	const limit = 100
	k.apply(read(k.T, "examples/embedded/deployment.yaml"))
	secret := regexp.MustCompile(`rlnode keygen \| kubectl create secret generic (shop-\S+) --from-file=(\w+)=`).FindStringSubmatch(read(k.T, "docs/deploying.md"))
	k.putSecret(secret[1], map[string][]byte{secret[2]: []byte(docker(k.T, "run", "--rm", "--network", "none", k.image, "keygen") + "\n")})
	template := get[appsv1.Deployment](k.cluster, "Deployment/shop").Spec.Template
	template.Spec.Containers[0].Command = []string{"/usr/local/bin/embedded"}
	start := func() *pod { return k.start(fmt.Sprint("shop-", len(k.pods)), "", template) }

	statuses := map[int]int{}
	send := func(count int, pods ...*pod) {
		for i := range count {
			status, _ := pods[i%len(pods)].call(caller{header: http.Header{"X-Api-Key": {"alice"}}}, "http", "/", "")
			statuses[status]++
		}
	}
	old := []*pod{start(), start(), start()}
	awaitReady(old...)
	send(limit/2, old...)
	next, sent := old, limit/2
	if *soak {
		next = nil
		for _, p := range old {
			next = append(next, start())
			awaitReady(next...)
			p.terminate()
			send(10, p, next[0])
			sent += 10
		}
		for _, p := range old {
			p.awaitExit()
		}
	}
	send(limit, next...)
	wantEqual(k.T, "statuses", statuses, map[int]int{http.StatusOK: limit, http.StatusTooManyRequests: sent})
}
