package keytext

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestFit(t *testing.T) {
	if short := strings.Repeat("a", 99); Fit(short, 100) != short {
		t.Error("a short key was changed")
	}
	long := strings.Repeat("日", 50)
	a, b := Fit(long+"a", 100), Fit(long+"b", 100)
	if len(a) != 100 || !utf8.ValidString(a) || !strings.HasPrefix(a, "日日") {
		t.Errorf("Fit = %q", a)
	}
	if a == b || Fit(a, 100) == a {
		t.Error("two keys share a bucket")
	}
}

func TestJoinKeepsPartsApart(t *testing.T) {
	texts := []string{"", "a", "|", `\`, "a|", `a\`, `\|`, `|\`, "a|a"}
	seen := map[string][]string{}
	add := func(parts ...string) {
		key := Join(parts...)
		if other, ok := seen[key]; ok {
			t.Errorf("%q and %q both give %q", other, parts, key)
		}
		seen[key] = parts
	}
	for _, a := range texts {
		add(a)
		for _, b := range texts {
			add(a, b)
		}
	}
	if got := Join("acme", "GET /x"); got != "acme|GET /x" {
		t.Errorf("Join = %q", got)
	}
}
