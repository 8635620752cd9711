package helm

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

const day = 24 * time.Hour

// secretsWritten upgrades the release, and names the Secrets that this made or replaced.
func (c *cluster) secretsWritten(values string) string {
	c.Helper()
	ids := slices.DeleteFunc(c.upgrade(values), func(id string) bool { return !strings.HasPrefix(id, "Secret/") })
	slices.Sort(ids)
	return strings.ReplaceAll(strings.Join(ids, " "), "Secret/rlnode-", "")
}

// endsIn makes the chart believe that a Secret's certificate ends in d.
func (c *cluster) endsIn(name string, d time.Duration) {
	o := c.objects["Secret/"+name]
	annotations := o.GetAnnotations()
	annotations["rlnode/expires"] = fmt.Sprint(time.Now().Add(d).Unix())
	o.SetAnnotations(annotations)
}

func authorities(t *testing.T, pem []byte) *x509.CertPool {
	t.Helper()
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(pem) {
		t.Fatalf("no certificate in %q", pem)
	}
	return pool
}

// wantCertificate requires that a caller who trusts ca accepts the nodes under each of hosts, for about that long.
func (c *cluster) wantCertificate(ca []byte, lasts time.Duration, hosts ...string) {
	c.Helper()
	files := c.secret("rlnode-tls")
	pair, err := tls.X509KeyPair(files["tls.crt"], files["tls.key"])
	must(c.T, err)
	for _, host := range hosts {
		if _, err := pair.Leaf.Verify(x509.VerifyOptions{Roots: authorities(c.T, ca), DNSName: host}); err != nil {
			c.Error(err)
		}
	}
	recorded := c.objects["Secret/rlnode-tls"].GetAnnotations()["rlnode/expires"]
	var unix int64
	_, err = fmt.Sscan(recorded, &unix)
	must(c.T, err)
	if end := pair.Leaf.NotAfter; (time.Until(end)-lasts).Abs() > 2*day || end.Sub(time.Unix(unix, 0)).Abs() > time.Hour {
		c.Errorf("it ends on %v, and is recorded as %s; want it to last %v", end, recorded, lasts)
	}
}

func TestSecretsOutliveUpgradesRollbacksAndUninstalls(t *testing.T) {
	c, other := newCluster(t), newCluster(t)
	wantEqual(t, "an install writes", c.secretsWritten(""), "ca credentials tls")
	for _, name := range []string{"ca", "credentials", "tls"} {
		// Helm neither rolls back nor deletes what these two hooks made.
		wantEqual(t, name+"'s hooks", c.objects["Secret/rlnode-"+name].GetAnnotations()["helm.sh/hook"], "pre-install,pre-upgrade")
	}
	other.upgrade("tls: {enabled: false}")
	seen := map[string]bool{}
	for _, files := range []map[string][]byte{c.secret("rlnode-credentials"), other.secret("rlnode-credentials")} {
		for name, text := range files {
			if seen[string(text)] || len(text) < 43 {
				t.Errorf("%s is short, or not the only one of its kind: %s", name, text)
			}
			seen[string(text)] = true
		}
	}

	revoked := c.secret("rlnode-credentials")
	revoked["token"] = nil
	c.putSecret("rlnode-credentials", revoked)
	before := get[appsv1.StatefulSet](c, "StatefulSet/rlnode").Spec.Template
	wantEqual(t, "an upgrade writes", c.secretsWritten("{nodes: 5, limits: {api: {token_bucket: 1/s}}}"), "")
	wantEqual(t, "pods after a change that needs no restart", get[appsv1.StatefulSet](c, "StatefulSet/rlnode").Spec.Template, before)
	for _, v := range before.Spec.Volumes {
		if v.Secret != nil && v.Secret.SecretName == "rlnode-ca" {
			t.Error("pods mount the authority's key")
		}
	}
}

// The changelog tells those who ran the plain manifests that these stay in use.
func TestAnInstallTakesOverTheSecretAndVolumesOfTheSameNames(t *testing.T) {
	c := newCluster(t)
	c.putSecret("rlnode-credentials", map[string][]byte{"secret": []byte("theirs")})
	wantEqual(t, "an install writes", c.secretsWritten(""), "ca tls")
	set := get[appsv1.StatefulSet](c, "StatefulSet/rlnode").Spec
	wantEqual(t, "the claims' prefix", set.VolumeClaimTemplates[0].Name, "data")
	node := set.Template.Spec.Containers[0]
	isData := func(m corev1.VolumeMount) bool { return m.Name == "data" && m.MountPath == "/var/lib/rlnode/data" }
	if !slices.ContainsFunc(node.VolumeMounts, isData) || !slices.Contains(node.Args, "--data-dir=/var/lib/rlnode/data/node") {
		t.Errorf("the data directory has moved in its volume: %q, %v", node.Args, node.VolumeMounts)
	}
}

func TestAnUpgradeRenewsTheCertificateUnderTheSameAuthority(t *testing.T) {
	c := newCluster(t)
	c.upgrade("")
	ca := c.secret("rlnode-tls")["ca.crt"]
	c.wantCertificate(ca, 730*day, "rlnode", "rlnode.limits", "rlnode.limits.svc", "rlnode.limits.svc.cluster.local", "localhost", "127.0.0.1", "::1")

	pods := get[appsv1.StatefulSet](c, "StatefulSet/rlnode").Spec.Template
	c.endsIn("rlnode-tls", (730-29)*day)
	wantEqual(t, "at 29 days old", c.secretsWritten(""), "")
	c.endsIn("rlnode-tls", (730-31)*day)
	wantEqual(t, "at 31 days old", c.secretsWritten(""), "tls")
	wantEqual(t, "pods after a renewal", get[appsv1.StatefulSet](c, "StatefulSet/rlnode").Spec.Template, pods)
	c.wantCertificate(ca, 730*day, "rlnode")

	c.endsIn("rlnode-ca", 200*day)
	wantEqual(t, "with new hosts", c.secretsWritten(everything), "metrics tls")
	c.wantCertificate(ca, 200*day, "rlnode", "a.example.com", "10.1.2.3", "fd00::1")
	wantEqual(t, "when the authority allows no later end", c.secretsWritten(everything), "")

	c.endsIn("rlnode-ca", -day)
	if _, err := c.render(""); err == nil || !strings.Contains(err.Error(), "delete the Secret rlnode-ca") {
		t.Errorf("with an authority that has ended: %v", err)
	}
	delete(c.objects, "Secret/rlnode-ca")
	wantEqual(t, "with no authority", c.secretsWritten(everything), "ca tls")
	if next := c.secret("rlnode-tls")["ca.crt"]; bytes.Equal(next, ca) {
		t.Error("callers are given the old authority")
	} else {
		c.wantCertificate(next, 730*day, "rlnode")
	}
}

func TestACertificateOfOnesOwnIsNeverReplaced(t *testing.T) {
	c := newCluster(t)
	c.putSecret("rlnode-tls", map[string][]byte{"tls.crt": []byte("theirs")})
	if _, err := c.render(""); err == nil || !strings.Contains(err.Error(), "tls.existingSecret") {
		t.Errorf("got %v", err)
	}
	wantEqual(t, "once it is named", c.secretsWritten("tls: {existingSecret: rlnode-tls}"), "credentials")
}

func TestNoSecretIsMadeWhereTheOldOneCannotBeSeen(t *testing.T) {
	for values, want := range map[string]struct{ value, secrets string }{
		"tls: {existingSecret: mine}":              {"credentials.existingSecret", "credentials"},
		"credentials: {existingSecret: mine}":      {"tls.existingSecret", "ca tls"},
		nothing + "monitoring: {podMonitor: true}": {"monitoring.tokenSecret", "metrics"},
	} {
		wantEqual(t, "an install in an empty namespace writes", newCluster(t).secretsWritten(values), want.secrets)
		c := newCluster(t)
		c.unseen = true
		if _, err := c.render(values); err == nil || !strings.Contains(err.Error(), "name your own in "+want.value) {
			t.Errorf("%s: got %v, want an error with %s", values, err, want.value)
		}
		wantEqual(t, "a one-off rendering writes", c.secretsWritten(values+"\noneOffRender: true"), want.secrets)
	}
}

func TestWithSecretsOfOnesOwnEveryRenderingIsTheSame(t *testing.T) {
	const values = "{credentials: {existingSecret: mine}, tls: {existingSecret: my-tls}, monitoring: {podMonitor: true, tokenSecret: scraper}}"
	a, b := newCluster(t), newCluster(t)
	b.unseen = true
	wantEqual(t, "Secrets", a.secretsWritten(values), "")
	b.upgrade(values)
	wantEqual(t, "objects", a.objects, b.objects)
	var mounted []string
	for _, v := range get[appsv1.StatefulSet](a, "StatefulSet/rlnode").Spec.Template.Spec.Volumes {
		if v.Secret != nil {
			mounted = append(mounted, v.Secret.SecretName)
		}
	}
	wantEqual(t, "mounted", mounted, []string{"mine", "my-tls", "scraper"})
}
