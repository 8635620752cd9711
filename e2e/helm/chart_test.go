package helm

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/v2/lint"
	"helm.sh/helm/v4/pkg/chart/v2/lint/support"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// everything turns on all that is off by default.
const everything = `
image: {repository: registry.example.com/rlnode, tag: "1.0", pullSecrets: [{name: registry}]}
limits: {api: {token_bucket: 60/m}}
envoyConfig: {site: "domain: site"}
persistence: {storageClass: fast}
tls: {extraHosts: ["*.example.com", 10.1.2.3, "fd00::1"]}
monitoring: {podMonitor: true, rules: true, dashboard: true, labels: {release: prometheus}}
podLabels: {team: platform, app.kubernetes.io/name: other}
podAnnotations: {traffic.sidecar.istio.io/excludeOutboundPorts: "5432"}
podSecurityContext: {runAsUser: null, runAsGroup: null, fsGroup: null}
nodeSelector: {pool: system}
tolerations: [{key: system, operator: Exists}]
affinity:
  podAntiAffinity: {}
  nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: arm, operator: Exists}]}]}}
priorityClassName: high
extraArgs: [--log-level=debug]
extraEnv: [{name: GOGC, value: "200"}]
extraVolumes: [{name: extra, emptyDir: {}}]
extraVolumeMounts: [{name: extra, mountPath: /extra}]
`

// nothing turns off all that is on by default.
const nothing = `
credentials: {existingSecret: mine}
tls: {enabled: false}
persistence: {enabled: false}
zones: {fieldPath: ""}
networkPolicy: {enabled: false}
disruptionBudget: {enabled: false}
`

func wantEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestTheChartLintsAndMakesItsObjects(t *testing.T) {
	const (
		always   = "ConfigMap/rlnode-limits ConfigMap/rlnode-validate Job/rlnode-validate Service/rlnode Service/rlnode-peers StatefulSet/rlnode"
		defaults = always + " NetworkPolicy/rlnode PodDisruptionBudget/rlnode Secret/rlnode-ca Secret/rlnode-credentials Secret/rlnode-tls"
	)
	for values, want := range map[string]string{
		"":      defaults,
		nothing: always,
		"{access: {existingSecret: callers}, monitoring: {podMonitor: true, tokenSecret: callers}}": defaults + " PodMonitor/rlnode",
		everything: defaults + " ConfigMap/rlnode-access Secret/rlnode-metrics ConfigMap/rlnode-dashboard ConfigMap/rlnode-envoy PodMonitor/rlnode PrometheusRule/rlnode",
	} {
		given, err := loader.LoadValues(strings.NewReader(values))
		must(t, err)
		oldest := lint.WithKubeVersion(&common.KubeVersion{Version: "v1.27.0", Major: "1", Minor: "27"})
		for _, m := range lint.RunAll(chartDir, given, namespace, oldest).Messages {
			if m.Severity > support.InfoSev {
				t.Error(m)
			}
		}
		c := newCluster(t)
		wantEqual(t, "objects", slices.Sorted(slices.Values(c.upgrade(values))), slices.Sorted(strings.FieldsSeq(want)))
		for id, o := range c.objects {
			wantEqual(t, id+"'s namespace", o.GetNamespace(), namespace)
		}
	}
}

func TestAMistakeInTheValuesIsNamed(t *testing.T) {
	for values, want := range map[string]string{
		"replicas: 5":                             "replicas",
		"tls: {enable: false}":                    "enable",
		`tls: {enabled: "false"}`:                 "/tls/enabled",
		"tls: null":                               "tls",
		"tls: {enabled: null}":                    "enabled",
		"tls: {extraHosts: ['https://a.test']}":   "/tls/extraHosts/0",
		"copies: 0":                               "/copies",
		"nodes: 2.5":                              "/nodes",
		"image: {tag: 1.10}":                      "/image/tag",
		"persistence: {size: 5GB}":                "/persistence/size",
		"zones: {spread: Always}":                 "/zones/spread",
		"limits: {api: 60/m}":                     "/limits/api",
		"limits: {a: {}}\nlimitsFile: 'limits: '": "not both",

		"{monitoring: {podMonitor: true}, access: {existingSecret: callers}}":      "monitoring.tokenSecret",
		"monitoring: {podMonitor: true, tokenSecret: rlnode-credentials}":          "of Prometheus's own",
		"{monitoring: {podMonitor: true}, extraArgs: [--tls-client-ca=/ca]}":       "callers of --tls-client-ca",
		"{monitoring: {podMonitor: true}, extraEnv: [{name: RLNODE_ACCESS_FILE}]}": "callers of --access-file",
	} {
		if _, err := newCluster(t).render(values); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", values, err, want)
		}
	}
}

func TestTheSchemaAndTheValuesHaveTheSameKeys(t *testing.T) {
	chart, err := loader.Load(chartDir)
	must(t, err)
	var schema struct{ Properties map[string]any }
	must(t, json.Unmarshal(chart.Schema, &schema))
	// A parent chart passes these two.
	delete(schema.Properties, "global")
	delete(schema.Properties, "enabled")
	wantEqual(t, "keys", slices.Sorted(maps.Keys(schema.Properties)), slices.Sorted(maps.Keys(chart.Values)))
}

func TestALimitsFileArrivesAsItWasSaved(t *testing.T) {
	for _, file := range []string{"\ufefflimits:\r\n  api: {token_bucket: 60/m} \r\n", "  # {{ .Values }} <é> 🙂\n---\nlimits: {}\n\n"} {
		c := newCluster(t)
		c.upgrade(fmt.Sprintf("limitsFile: %+q", file))
		wantEqual(t, "the file", get[corev1.ConfigMap](c, "ConfigMap/rlnode-limits").Data["limits.yaml"], file)
	}
}

func TestEachReleaseSelectsItsOwnPods(t *testing.T) {
	long := strings.Repeat("x", 53) // the most that Helm allows
	for release, name := range map[string]string{"rlnode": "rlnode", "true": "true-rlnode", long: long[:52]} {
		c := newCluster(t)
		c.release = release
		c.upgrade(everything)
		set := get[appsv1.StatefulSet](c, "StatefulSet/"+name).Spec
		want := map[string]string{"app.kubernetes.io/name": "rlnode", "app.kubernetes.io/instance": release}
		policy := get[networkingv1.NetworkPolicy](c, "NetworkPolicy/"+name).Spec
		for what, selector := range map[string]map[string]string{
			"StatefulSet": set.Selector.MatchLabels,
			"Service":     get[corev1.Service](c, "Service/"+name).Spec.Selector,
			"peers":       get[corev1.Service](c, "Service/"+set.ServiceName).Spec.Selector,
			"budget":      get[policyv1.PodDisruptionBudget](c, "PodDisruptionBudget/"+name).Spec.Selector.MatchLabels,
			"policy":      policy.PodSelector.MatchLabels,
			"port 7420":   policy.Ingress[0].From[0].PodSelector.MatchLabels,
			"PodMonitor":  get[podMonitor](c, "PodMonitor/"+name).Spec.Selector.MatchLabels,
			"spread":      set.Template.Spec.TopologySpreadConstraints[0].LabelSelector.MatchLabels,
		} {
			wantEqual(t, what, selector, want)
		}
		for label, value := range want {
			wantEqual(t, label, set.Template.Labels[label], value)
		}
		wantEqual(t, "faults of the name", validation.IsDNS1035Label(set.ServiceName), nil)
	}
}

func TestValidationKnowsWhetherTheNodesHaveDisks(t *testing.T) {
	for values, want := range map[string]bool{"": false, nothing: true, nothing + "extraArgs: [--data-dir=/mine]": false} {
		c := newCluster(t)
		c.upgrade(values)
		args := get[batchv1.Job](c, "Job/rlnode-validate").Spec.Template.Spec.Containers[0].Args
		wantEqual(t, "--no-data-dir under "+values, slices.Contains(args, "--no-data-dir"), want)
	}
}

func TestValidationComesFirstAndRunsAsANodeWouldButIsNotOne(t *testing.T) {
	c := newCluster(t)
	c.upgrade(everything)
	// Helm runs hooks by weight, and the Secrets have none.
	for id, weight := range map[string]string{"ConfigMap/rlnode-validate": "-2", "Job/rlnode-validate": "-1"} {
		hook := get[metav1.PartialObjectMetadata](c, id).Annotations
		wantEqual(t, id, []string{hook["helm.sh/hook"], hook["helm.sh/hook-weight"]}, []string{"pre-install,pre-upgrade,pre-rollback", weight})
	}
	set, job := get[appsv1.StatefulSet](c, "StatefulSet/rlnode").Spec, get[batchv1.Job](c, "Job/rlnode-validate").Spec.Template
	shared := func(p corev1.PodSpec) []any {
		return []any{p.SecurityContext, p.ImagePullSecrets, p.NodeSelector, p.Tolerations, p.Affinity.NodeAffinity, p.Containers[0].Image, p.Containers[0].SecurityContext}
	}
	wantEqual(t, "the Job's pod", shared(job.Spec), shared(set.Template.Spec))
	wantEqual(t, "its rule against other pods", job.Spec.Affinity.PodAntiAffinity, nil)
	for label, value := range set.Template.Labels {
		if job.Labels[label] == value {
			t.Errorf("it has the nodes' label %s", label)
		}
	}
}

func TestPodsStartTogetherSpreadOutAndLeaveInTurn(t *testing.T) {
	c := newCluster(t)
	c.upgrade("{drainTimeoutSeconds: 90, zones: {spread: DoNotSchedule}}")
	set := get[appsv1.StatefulSet](c, "StatefulSet/rlnode").Spec
	wantEqual(t, "policy", set.PodManagementPolicy, appsv1.ParallelPodManagement)
	wantEqual(t, "evictions at a time", get[policyv1.PodDisruptionBudget](c, "PodDisruptionBudget/rlnode").Spec.MaxUnavailable.String(), "1")
	pod := set.Template.Spec
	if grace := *pod.TerminationGracePeriodSeconds; grace < 90+10 || !slices.Contains(pod.Containers[0].Args, "--drain-timeout=90s") {
		t.Errorf("a grace period of %d s for %q", grace, pod.Containers[0].Args)
	}
	spread := map[string]corev1.UnsatisfiableConstraintAction{}
	for _, s := range pod.TopologySpreadConstraints {
		spread[s.TopologyKey] = s.WhenUnsatisfiable
	}
	wantEqual(t, "spread", spread, map[string]corev1.UnsatisfiableConstraintAction{
		corev1.LabelTopologyZone: corev1.DoNotSchedule, corev1.LabelHostname: corev1.ScheduleAnyway,
	})
}

func TestTheClusterAndProbesPortsStayOutOfAMesh(t *testing.T) {
	c := newCluster(t)
	c.upgrade(everything)
	pod := get[appsv1.StatefulSet](c, "StatefulSet/rlnode").Spec.Template
	wantEqual(t, "annotations", pod.Annotations, map[string]string{
		"traffic.sidecar.istio.io/excludeInboundPorts": "7420,7423", "traffic.sidecar.istio.io/excludeOutboundPorts": "7420,5432",
		"config.linkerd.io/skip-inbound-ports": "7420,7423", "config.linkerd.io/skip-outbound-ports": "7420",
		"cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": "tmp",
	})
	wantEqual(t, "ambient mode", pod.Labels["istio.io/dataplane-mode"], "none")

	c.upgrade(nothing)
	wantEqual(t, "ambient mode with no TLS", get[appsv1.StatefulSet](c, "StatefulSet/rlnode").Spec.Template.Labels["istio.io/dataplane-mode"], "")
}

func TestTheNetworkPolicyOpensOnlyWhatIsAskedFor(t *testing.T) {
	const (
		peers   = "rlnode: 7420/TCP 7420/UDP"
		clients = "namespace: 7421/TCP 7422/TCP"
	)
	for values, want := range map[string][]string{
		"":                               {peers, clients},
		"networkPolicy: {clients: []}":   {peers},
		"monitoring: {podMonitor: true}": {peers, clients, "monitoring: 7421/TCP"},
		"tls: {enabled: false}":          {peers + " 15008/TCP", clients + " 4143/TCP 15008/TCP"},
		"{monitoring: {podMonitor: true}, networkPolicy: {scrapers: []}}": {peers, clients},
	} {
		c := newCluster(t)
		c.upgrade(values)
		var got []string
		for _, rule := range get[networkingv1.NetworkPolicy](c, "NetworkPolicy/rlnode").Spec.Ingress {
			if len(rule.From) != 1 {
				t.Fatalf("%s: a rule admits %v", values, rule.From)
			}
			line := "namespace:"
			if from := rule.From[0]; from.NamespaceSelector != nil {
				line = from.NamespaceSelector.MatchLabels[corev1.LabelMetadataName] + ":"
			} else if release := from.PodSelector.MatchLabels["app.kubernetes.io/instance"]; release != "" {
				line = release + ":"
			}
			for _, p := range rule.Ports {
				line += fmt.Sprintf(" %s/%s", p.Port, *p.Protocol)
			}
			got = append(got, line)
		}
		wantEqual(t, values, got, want)
	}
}

func TestTheAlertsAndTheDashboardAreTheRepositorys(t *testing.T) {
	c := newCluster(t)
	c.upgrade(everything)
	var alerts map[string]any
	must(t, yaml.Unmarshal([]byte(read(t, "deploy/prometheus/alerts.yaml")), &alerts))
	wantEqual(t, "rules", c.objects["PrometheusRule/rlnode"].Object["spec"], any(alerts))
	dashboard := get[corev1.ConfigMap](c, "ConfigMap/rlnode-dashboard")
	wantEqual(t, "dashboard", strings.TrimSpace(dashboard.Data["rlnode.json"]), strings.TrimSpace(read(t, "deploy/grafana/dashboard.json")))
	wantEqual(t, "the sidecar's label", dashboard.Labels["grafana_dashboard"], "1")
	for _, id := range []string{"PodMonitor/rlnode", "PrometheusRule/rlnode"} {
		wantEqual(t, id+"'s label", c.objects[id].GetLabels()["release"], "prometheus")
	}
}

// manualValues is the values file that the manual shows.
func manualValues(t *testing.T) string {
	t.Helper()
	block := regexp.MustCompile("(?s)```yaml\n(# values.yaml\n.*?)```").FindStringSubmatch(read(t, "docs/deploying.md"))
	if block == nil {
		t.Fatal("docs/deploying.md shows no values.yaml")
	}
	return block[1]
}

func TestTheManualNamesValuesAndSecretsThatExist(t *testing.T) {
	c := newCluster(t)
	c.upgrade(manualValues(t))
	manual := read(t, "docs/deploying.md")
	reads := regexp.MustCompile(`get secret (\S+) -o jsonpath='\{\.data\.(\S+)\}'`).FindAllStringSubmatch(manual+c.notes, -1)
	for _, m := range reads {
		if c.secret(m[1])[strings.ReplaceAll(m[2], `\.`, ".")] == nil {
			t.Errorf("%s finds nothing", m[0])
		}
	}
	wantEqual(t, "commands that read a Secret", len(reads), 4)

	values, err := common.ReadValuesFile(chartDir + "/values.yaml")
	must(t, err)
	_, table, _ := strings.Cut(manual, "| Value |")
	table, _, _ = strings.Cut(table, "\n\n")
	rows := regexp.MustCompile(`(?m)^\| (.*?) \|`).FindAllStringSubmatch(table, -1)
	for _, row := range rows {
		for name := range strings.SplitSeq(strings.ReplaceAll(row[1], "`", ""), ", ") {
			_, noValue := values.PathValue(name)
			if _, noTable := values.Table(name); noValue != nil && noTable != nil {
				t.Errorf("the chart has no value %s", name)
			}
		}
	}
	if len(rows) == 0 {
		t.Error("the manual has no table of values")
	}
}
