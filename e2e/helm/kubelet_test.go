package helm

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// patience is long, for a loaded machine. Nothing here tests speed.
const patience = 2 * time.Minute

func eventually(t *testing.T, what string, try func() error) {
	t.Helper()
	for start := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		if err := try(); err == nil {
			return
		} else if time.Since(start) > patience {
			t.Fatalf("%s: %v", what, err)
		}
	}
}

func tryDocker(stdin io.Reader, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "docker", args...)
	cmd.Stdin = stdin
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("docker %q: %w: %s", args, err, out)
	}
	return strings.TrimSpace(string(out)), err
}

func docker(t *testing.T, args ...string) string {
	t.Helper()
	out, err := tryDocker(nil, args...)
	must(t, err)
	return out
}

func uniqueName() string { return "rlnodetest" + strings.ToLower(rand.Text()[:8]) }

// buildImage makes an image of the command and the embedding example, with the Dockerfile's settings.
func buildImage(t *testing.T) string {
	if _, err := tryDocker(nil, "info"); err != nil || os.Geteuid() != 0 {
		const need = "needs a container engine on this machine, and root, to own files as a kubelet does"
		if os.Getenv("RLNODE_REQUIRE_TOOLS") != "" {
			t.Fatal(need)
		}
		t.Skip(need)
	}
	root := t.TempDir()
	build := exec.Command("go", "build", "-C", checkout, "-trimpath", "-ldflags=-s -w", "-o", root+"/usr/local/bin/", "./cmd/rlnode", "./examples/embedded")
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	must(t, w.AddFS(os.DirFS(root)))
	must(t, w.Close())
	args, image := []string{"import"}, uniqueName()
	for _, line := range regexp.MustCompile(`(?m)^(USER|ENV|ENTRYPOINT|CMD) .*`).FindAllString(read(t, "Dockerfile"), -1) {
		args = append(args, "--change", line)
	}
	_, err := tryDocker(&archive, append(args, "-", image)...)
	must(t, err)
	t.Cleanup(func() { docker(t, "rmi", image) })
	return image
}

// kubelet runs a cluster's pods as containers, on a network of their own that leads nowhere else.
// It gives them their arguments, variables, volumes, user, memory and DNS names. It enforces no NetworkPolicy.
type kubelet struct {
	*cluster
	image, network, dir string
	subnet              string // its first three numbers
	pods                []*pod
}

type pod struct {
	k            *kubelet
	name, id, ip string
	spec         corev1.PodSpec
}

func newKubelet(t *testing.T, image string) *kubelet {
	k := &kubelet{cluster: newCluster(t), image: image, network: uniqueName(), dir: t.TempDir()}
	// A pod is told its address before it starts, which Docker allows only in a subnet that it was given.
	eventually(t, "a free subnet", func() error {
		k.subnet = fmt.Sprint("198.18.", mathrand.IntN(256))
		_, err := tryDocker(nil, "network", "create", "--internal", "--subnet", k.subnet+".0/24", k.network)
		return err
	})
	t.Cleanup(func() { docker(t, "network", "rm", k.network) })
	return k
}

// start runs a pod, at a new address. A volume that the template lacks is a claim, which stays with the pod's name.
func (k *kubelet) start(name, zone string, template corev1.PodTemplateSpec) *pod {
	k.Helper()
	p := &pod{k: k, name: name, id: uniqueName(), ip: fmt.Sprint(k.subnet, ".", 10+len(k.pods)), spec: template.Spec}
	k.pods = append(k.pods, p)
	c, user := p.spec.Containers[0], p.spec.SecurityContext
	args := []string{
		"run", "--detach", "--name", p.id, "--hostname", name, "--network", k.network, "--ip", p.ip, "--dns-search", ".",
		"--user", fmt.Sprint(*user.RunAsUser, ":", *user.RunAsGroup), "--group-add", fmt.Sprint(*user.FSGroup),
		"--memory", fmt.Sprint(c.Resources.Limits.Memory().Value()),
		"--cap-drop", string(c.SecurityContext.Capabilities.Drop[0]), fmt.Sprint("--read-only=", *c.SecurityContext.ReadOnlyRootFilesystem),
	}
	if grace := p.spec.TerminationGracePeriodSeconds; grace != nil {
		args = append(args, "--stop-timeout", fmt.Sprint(*grace))
	}
	for _, alias := range k.namesOf(template.Labels) {
		args = append(args, "--network-alias", alias)
	}
	fields := map[string]string{"metadata.name": name, "status.podIP": p.ip, "metadata.labels['" + corev1.LabelTopologyZone + "']": zone}
	var references []string
	for _, v := range c.Env {
		if v.ValueFrom != nil {
			v.Value = fields[v.ValueFrom.FieldRef.FieldPath]
		}
		args, references = append(args, "--env", v.Name+"="+v.Value), append(references, "$("+v.Name+")", v.Value)
	}
	for _, m := range c.VolumeMounts {
		must(k.T, os.MkdirAll(p.volume(m.Name), 0o755))
		must(k.T, os.Chown(p.volume(m.Name), 0, int(*user.FSGroup)))
		must(k.T, os.Chmod(p.volume(m.Name), 0o775|os.ModeSetgid))
		args = append(args, "--mount", fmt.Sprintf("type=bind,source=%s,target=%s,readonly=%t", p.volume(m.Name), m.MountPath, m.ReadOnly))
	}
	p.deliver()
	if len(c.Command) > 0 {
		args = append(args, "--entrypoint", c.Command[0])
	}
	args = append(args, k.image)
	for _, arg := range c.Args {
		args = append(args, strings.NewReplacer(references...).Replace(arg))
	}
	k.Cleanup(func() {
		if log, _ := tryDocker(nil, "logs", "--tail", "30", p.id); k.Failed() {
			k.Logf("the log of %s ends:\n%s", name, log)
		}
		docker(k.T, "rm", "--force", p.id)
	})
	docker(k.T, args...)
	return p
}

// namesOf gives the DNS names that list a pod even while it is not ready.
func (k *kubelet) namesOf(podLabels labels.Set) (names []string) {
	for id, o := range k.objects {
		if o.GetKind() != "Service" {
			continue
		}
		s := get[corev1.Service](k.cluster, id)
		if s.Spec.ClusterIP == corev1.ClusterIPNone && s.Spec.PublishNotReadyAddresses && labels.SelectorFromSet(s.Spec.Selector).Matches(podLabels) {
			names = append(names, s.Name, s.Name+"."+namespace+".svc.cluster.local")
		}
	}
	return names
}

func (p *pod) volume(name string) string { return filepath.Join(p.k.dir, p.name, name) }

// deliver brings the pod's ConfigMaps and Secrets up to date, by swapping one link as a kubelet does.
func (p *pod) deliver() {
	t := p.k.T
	for _, v := range p.spec.Volumes {
		if v.EmptyDir != nil {
			continue
		}
		files, mode := map[string][]byte{}, os.FileMode(0o644)
		if v.Secret != nil {
			files, mode = p.k.secret(v.Secret.SecretName), os.FileMode(*v.Secret.DefaultMode)
		} else {
			for name, text := range get[corev1.ConfigMap](p.k.cluster, "ConfigMap/"+v.ConfigMap.Name).Data {
				files[name] = []byte(text)
			}
		}
		dir, version := p.volume(v.Name), ".."+rand.Text()
		must(t, os.Mkdir(filepath.Join(dir, version), 0o755))
		for name, data := range files {
			must(t, os.WriteFile(filepath.Join(dir, version, name), data, mode))
			if err := os.Symlink("..data/"+name, filepath.Join(dir, name)); !os.IsExist(err) {
				must(t, err)
			}
		}
		must(t, os.Symlink(version, dir+"/..data_tmp"))
		must(t, os.Rename(dir+"/..data_tmp", dir+"/..data"))
	}
}

// caller is someone who calls pods over HTTP.
type caller struct {
	tls    *tls.Config // nil for none
	header http.Header
}

// call sends a POST if there is a body. A failure to connect has the status 0.
func (p *pod) call(from caller, port, path, body string) (status int, answer string) {
	scheme, method := "http", http.MethodGet
	if from.tls != nil {
		scheme = "https"
	}
	if body != "" {
		method = http.MethodPost
	}
	for _, named := range p.spec.Containers[0].Ports {
		if named.Name == port {
			port = fmt.Sprint(named.ContainerPort)
		}
	}
	req, err := http.NewRequest(method, scheme+"://"+p.ip+":"+port+path, strings.NewReader(body))
	must(p.k.T, err)
	req.Header = from.header
	client := http.Client{Timeout: patience, Transport: &http.Transport{TLSClientConfig: from.tls, DisableKeepAlives: true}}
	resp, err := client.Do(req)
	if err != nil {
		return 0, err.Error()
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	must(p.k.T, err)
	return resp.StatusCode, string(text)
}

// await repeats a call until it gets the status, and an answer with text in it.
func (p *pod) await(from caller, port, path, body string, status int, text string) {
	p.k.Helper()
	eventually(p.k.T, p.name+path, func() error {
		got, answer := p.call(from, port, path, body)
		if got == status && strings.Contains(answer, text) {
			return nil
		}
		if got == 0 && docker(p.k.T, "inspect", "--format", "{{.State.Running}}", p.id) != "true" {
			p.k.Fatalf("%s has exited", p.name)
		}
		return fmt.Errorf("got %d %s, want %d with %q", got, answer, status, text)
	})
}

// awaitProbe probes as a kubelet does: with no credential, and trusting any certificate.
func (p *pod) awaitProbe(probe *corev1.Probe, status int) {
	p.k.Helper()
	var from caller
	if probe.HTTPGet.Scheme == corev1.URISchemeHTTPS {
		from.tls = &tls.Config{InsecureSkipVerify: true}
	}
	p.await(from, probe.HTTPGet.Port.String(), probe.HTTPGet.Path, "", status, "")
}

func awaitReady(pods ...*pod) {
	for _, p := range pods {
		p.k.Helper()
		p.awaitProbe(p.spec.Containers[0].ReadinessProbe, http.StatusOK)
		p.awaitProbe(p.spec.Containers[0].LivenessProbe, http.StatusOK)
	}
}

// terminate begins to delete a pod, which must then turn unready while it still answers.
func (p *pod) terminate() {
	p.k.Helper()
	docker(p.k.T, "kill", "--signal", "TERM", p.id)
	p.awaitProbe(p.spec.Containers[0].ReadinessProbe, http.StatusServiceUnavailable)
}

// awaitExit requires a clean exit within the grace period.
func (p *pod) awaitExit() {
	p.k.Helper()
	docker(p.k.T, "stop", p.id)
	wantEqual(p.k.T, p.name+"'s exit status", docker(p.k.T, "wait", p.id), "0")
}
