package examples

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/rlnode/rlnode/internal/limits"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func pages(t *testing.T) []string {
	top, _ := filepath.Glob("../*.md")
	docs, _ := filepath.Glob("../docs/*.md")
	if len(top) == 0 || len(docs) == 0 {
		t.Fatal("found no pages")
	}
	return append(top, docs...)
}

// limitsIn parses the limits files that a page shows.
func limitsIn(t *testing.T, page string) (sets []limits.Set) {
	for _, block := range regexp.MustCompile("(?s)```yaml\n(limits:.*?)```").FindAllStringSubmatch(read(t, page), -1) {
		set, err := limits.Parse([]byte(block[1]))
		if err != nil {
			t.Errorf("%s: %v", page, err)
		}
		sets = append(sets, set)
	}
	return sets
}

func TestTheRecipesShowTheWholeExampleFile(t *testing.T) {
	file, err := limits.Read("limits.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for _, set := range limitsIn(t, "../docs/recipes.md") {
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
	readme := read(t, "../README.md")
	for _, page := range pages(t) {
		limitsIn(t, page)
		for _, link := range regexp.MustCompile(`\]\(([^):#]+)(#[^)]*)?\)`).FindAllStringSubmatch(read(t, page), -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), link[1])); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
		if name := strings.TrimPrefix(page, "../"); name != "README.md" && !strings.Contains(readme, "("+name+")") {
			t.Errorf("the README does not link to %s", name)
		}
	}
}
