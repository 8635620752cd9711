package helm

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"os"
	"path"
	"strings"
	"testing"

	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/common/util"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/engine"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/scheme"
)

const (
	checkout  = "../.."
	chartDir  = checkout + "/deploy/helm/rlnode"
	namespace = "limits"
)

func TestMain(m *testing.M) {
	slog.SetLogLoggerLevel(slog.LevelWarn) // Helm reports each of the chart's links at each load.
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(path.Join(checkout, name))
	must(t, err)
	return string(text)
}

// cluster stands in for one namespace of an API server. It only keeps objects.
type cluster struct {
	*testing.T
	release string
	objects map[string]*unstructured.Unstructured // by "Kind/name"
	notes   string
	unseen  bool // by the templates, as under "helm template" and Argo CD
}

func newCluster(t *testing.T) *cluster {
	return &cluster{T: t, release: "rlnode", objects: map[string]*unstructured.Unstructured{}}
}

// render validates values, which is YAML, and runs the templates as an install or an upgrade does.
func (c *cluster) render(values string) (map[string]string, error) {
	chart, err := loader.Load(chartDir)
	must(c.T, err)
	given, err := loader.LoadValues(strings.NewReader(values))
	must(c.T, err)
	all, err := util.ToRenderValues(chart, given, common.ReleaseOptions{Name: c.release, Namespace: namespace}, nil)
	if err != nil {
		return nil, err
	}
	if c.unseen {
		return engine.Render(chart, all)
	}
	return engine.RenderWithClientProvider(chart, all, c)
}

// upgrade installs or upgrades the release, and returns the objects that it wrote.
func (c *cluster) upgrade(values string) (written []string) {
	c.Helper()
	files, err := c.render(values)
	must(c.T, err)
	for name, text := range files {
		if path.Base(name) == "NOTES.txt" {
			c.notes = text
		} else {
			written = append(written, c.apply(text)...)
		}
	}
	return written
}

// apply keeps the objects of a manifest. Like kubectl, it refuses a field that Kubernetes does not have.
func (c *cluster) apply(manifest string) (written []string) {
	c.Helper()
	strict := serializer.NewCodecFactory(scheme.Scheme, serializer.EnableStrict).UniversalDeserializer()
	for documents := yaml.NewYAMLReader(bufio.NewReader(strings.NewReader(manifest))); ; {
		text, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return written
		}
		must(c.T, err)
		var o unstructured.Unstructured
		if err = yaml.UnmarshalStrict(text, &o.Object); err == nil && o.Object == nil {
			continue
		}
		if err == nil && o.GetAPIVersion() != "monitoring.coreos.com/v1" {
			_, _, err = strict.Decode(text, nil, nil)
		}
		if err != nil {
			c.Fatalf("%v in:\n%s", err, text)
		}
		id := o.GetKind() + "/" + o.GetName()
		c.objects[id], written = &o, append(written, id)
	}
}

// get returns a copy of an object that must exist.
func get[T any](c *cluster, id string) (object T) {
	c.Helper()
	if c.objects[id] == nil {
		c.Fatalf("there is no %s", id)
	}
	text, err := c.objects[id].MarshalJSON()
	must(c.T, err)
	must(c.T, json.Unmarshal(text, &object))
	return object
}

func (c *cluster) secret(name string) map[string][]byte {
	c.Helper()
	return get[corev1.Secret](c, "Secret/"+name).Data
}

// putSecret makes or replaces a Secret, as an operator does.
func (c *cluster) putSecret(name string, data map[string][]byte) {
	text, err := json.Marshal(corev1.Secret{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}, ObjectMeta: metav1.ObjectMeta{Name: name}, Data: data,
	})
	must(c.T, err)
	c.apply(string(text))
}

// GetClientFor serves the templates' "lookup".
func (c *cluster) GetClientFor(_, kind string) (dynamic.NamespaceableResourceInterface, bool, error) {
	return finder{cluster: c, kind: kind}, true, nil
}

type finder struct {
	dynamic.NamespaceableResourceInterface
	cluster         *cluster
	kind, namespace string
}

func (f finder) Namespace(name string) dynamic.ResourceInterface {
	f.namespace = name
	return f
}

// List serves an account with only the right that Helm itself needs, to list the Secrets of the release's namespace.
func (f finder) List(context.Context, metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	if f.kind != "Secret" || f.namespace != namespace {
		return nil, apierrors.NewForbidden(schema.GroupResource{Resource: f.kind}, "", errors.New("not this namespace's Secrets"))
	}
	var list unstructured.UnstructuredList
	for _, o := range f.cluster.objects {
		if o.GetKind() == f.kind {
			list.Items = append(list.Items, *o.DeepCopy())
		}
	}
	return &list, nil
}

func (f finder) Get(_ context.Context, name string, _ metav1.GetOptions, _ ...string) (*unstructured.Unstructured, error) {
	if o := f.cluster.objects[f.kind+"/"+name]; o != nil && f.namespace == namespace {
		return o.DeepCopy(), nil
	}
	return nil, apierrors.NewNotFound(schema.GroupResource{Resource: f.kind}, name)
}
