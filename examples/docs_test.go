package examples

import (
	"cmp"
	"os"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rlnode/rlnode/internal/limitsfile"
	"github.com/rlnode/rlnode/internal/testutil/doctest"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func pages(t *testing.T) []doctest.Page {
	all, err := doctest.Read("..")
	must(t, err)
	return all
}

func page(t *testing.T, name string) doctest.Page {
	all := pages(t)
	at := slices.IndexFunc(all, func(p doctest.Page) bool { return p.Name == name })
	if at < 0 {
		t.Fatalf("there is no page %s", name)
	}
	return all[at]
}

// limitsIn parses the limits files that a page shows. The tests in e2e/helm run the chart's values.
func limitsIn(t *testing.T, page doctest.Page) (sets []limitsfile.Set) {
	for _, b := range page.Code("yaml") {
		if !regexp.MustCompile(`(?m)^limits:`).MatchString(b.Text) || strings.HasPrefix(b.Text, "# values.yaml") {
			continue
		}
		set, err := limitsfile.Parse([]byte(b.Text))
		if err != nil {
			t.Errorf("%s: %v", page.Name, err)
		}
		sets = append(sets, set)
	}
	return sets
}

// anchors lists the fragments that lead to a page's headings.
func anchors(page doctest.Page) (all []string) {
	for _, m := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(page.Prose, -1) {
		plain := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(m[1]), "")
		all = append(all, "#"+strings.ReplaceAll(plain, " ", "-"))
	}
	return all
}

func TestTheRecipesShowTheWholeExampleFile(t *testing.T) {
	file, err := limitsfile.Read("limits.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for _, set := range limitsIn(t, page(t, "docs/recipes.md")) {
		for name, shown := range set {
			if !reflect.DeepEqual(shown, file[name]) {
				t.Errorf("the page shows %s as %v, and the file has %v", name, shown, file[name])
			}
			delete(file, name)
		}
	}
	if len(file) > 0 {
		t.Errorf("the page leaves out %v", file)
	}
}

func TestEveryPagesLimitsParseAndLinksLeadSomewhere(t *testing.T) {
	readme, all, headings := read(t, "../README.md"), pages(t), map[string][]string{}
	for _, p := range all {
		headings[p.Name] = anchors(p)
	}
	for _, from := range all {
		limitsIn(t, from)
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(#[^)]*)?\)`).FindAllStringSubmatch(from.Prose, -1) {
			to, anchor := path.Join(path.Dir(from.Name), cmp.Or(link[1], path.Base(from.Name))), link[2]
			if _, err := os.Stat("../" + to); err != nil {
				t.Errorf("%s: %v", from.Name, err)
			} else if anchor != "" && !slices.Contains(headings[to], anchor) {
				t.Errorf("%s: %s has no heading %s", from.Name, to, anchor)
			}
		}
		if from.Name != "README.md" && !strings.Contains(readme, "("+from.Name+")") {
			t.Errorf("the README does not link to %s", from.Name)
		}
	}
}
