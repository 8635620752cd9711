package examples

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// testFlags are those of "go test" itself that the pages may use.
var testFlags = []string{"run", "fuzz", "fuzztime", "bench", "benchtime", "timeout", "parallel", "count", "race", "v"}

// checkGoTest requires that the packages, flags and tests which args name exist.
func checkGoTest(t *testing.T, args []string) error {
	var sources []string // the test files of each package, joined
	for i, arg := range args {
		flag, isFlag := strings.CutPrefix(arg, "-")
		switch kind := map[string]string{"run": "Test", "fuzz": "Fuzz", "bench": "Benchmark"}[flag]; {
		case arg == "./...":
		case strings.HasPrefix(arg, "./"):
			source := goSource(t, arg+"/*_test.go")
			if source == "" {
				return fmt.Errorf("%s has no tests", arg)
			}
			sources = append(sources, source)
		case isFlag && kind != "" && args[i+1] != "^$":
			names := regexp.MustCompile(`(?m)^func (`+kind+`\w*)`).FindAllStringSubmatch(strings.Join(sources, ""), -1)
			if !slices.ContainsFunc(names, func(m []string) bool { return regexp.MustCompile(args[i+1]).MatchString(m[1]) }) {
				return fmt.Errorf("%s %s matches nothing", arg, args[i+1])
			}
		case isFlag && !slices.Contains(testFlags, flag):
			if len(sources) == 0 || slices.ContainsFunc(sources, func(s string) bool { return !definesFlag(s, flag) }) {
				return fmt.Errorf("not every package has the flag %s", arg)
			}
		}
	}
	return nil
}

func definesFlag(source, name string) bool {
	return regexp.MustCompile(`flag\.\w+\((&[\w.]+, )?"` + regexp.QuoteMeta(name) + `"`).MatchString(source)
}

// goSource joins the files that match pattern, from the root of the repository.
func goSource(t *testing.T, pattern string) (source string) {
	paths, _ := filepath.Glob(filepath.Join("..", pattern)) // a bad pattern finds nothing
	for _, path := range paths {
		source += read(t, path)
	}
	return source
}

// checkPaths requires that the words which start at one of the repository's folders exist.
func checkPaths(call []string) error {
	for _, word := range call {
		top, _, isPath := strings.Cut(strings.TrimPrefix(word, "./"), "/")
		if info, err := os.Stat("../" + top); !isPath || top == "" || err != nil || !info.IsDir() {
			continue
		}
		info, err := os.Stat("../" + word)
		if err != nil {
			return err
		}
		if isScript := word == call[0] && !info.IsDir() && filepath.Ext(word) == ""; isScript && info.Mode()&0o100 == 0 {
			return fmt.Errorf("%s is not executable", word)
		}
	}
	return nil
}

// The test suite cannot run itself or the benchmark, so it checks what those commands name.
func TestTheTestsScriptsAndFilesThatPagesNameExist(t *testing.T) {
	goTests := 0
	for _, page := range pages(t) {
		for _, call := range page.Calls() {
			err := checkPaths(call)
			if err == nil && len(call) > 2 && call[0] == "go" && call[1] == "test" {
				goTests++
				err = checkGoTest(t, call[2:])
			}
			if err != nil {
				t.Errorf("%s: %q: %v", page.Name, call, err)
			}
		}
	}
	if goTests < 10 {
		t.Errorf("found only %d go test commands", goTests)
	}
	for _, line := range []string{"./nonesuch", "./examples -run Nonesuch", "./examples -fuzz Test", "./e2e ./examples -soak", "./... -soak"} {
		if checkGoTest(t, strings.Fields(line)) == nil {
			t.Errorf("go test %s passes", line)
		}
	}
	if checkPaths([]string{"scripts/nonesuch"}) == nil {
		t.Error("a missing script passes")
	}
}
