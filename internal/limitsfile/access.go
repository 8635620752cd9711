package limitsfile

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/ops"
)

// The access file has the limits file's YAML, bounds and form of errors.

// Caller is one caller of an access file.
type Caller struct {
	Name        string
	TokenFile   string
	Certificate string
	Limits      []string // Nil means every limit.
	Can         []string

	written string // TokenFile as the access file has it, if that differs
}

var callerFields = []string{"token_file", "certificate", "limits", "can"}

// ReadAccess loads an access file, or every *.yaml and *.yml file directly in a folder.
// A relative token file is taken from the folder of the file that names it.
func ReadAccess(path string) ([]Caller, error) {
	var all []Caller
	err := EachFile(path, func(file string, text []byte) error {
		callers, err := ParseAccess(text)
		for _, c := range callers {
			if c.TokenFile != "" && !filepath.IsAbs(c.TokenFile) {
				c.written, c.TokenFile = c.TokenFile, filepath.Join(filepath.Dir(file), c.TokenFile)
			}
			all = append(all, c)
		}
		return err
	})
	return all, err
}

var comment = regexp.MustCompile(`(?m)(^|[ \t\x{feff}])#.*`)

// StillNamed returns those of callers whose name, token file and certificate all still stand in the
// access file, outside its comments. It goes by the text alone, so it serves for a file that does not parse.
func StillNamed(path string, callers []Caller) ([]Caller, error) {
	var all strings.Builder
	err := EachFile(path, func(_ string, text []byte) error {
		all.Write(comment.ReplaceAll(text, nil))
		return all.WriteByte('\n')
	})
	if err != nil {
		return nil, err
	}
	gone := func(word string) bool { return word != "" && !hasWord(all.String(), word) }
	return slices.DeleteFunc(slices.Clone(callers), func(c Caller) bool {
		return gone(c.Name) || gone(cmp.Or(c.written, c.TokenFile)) || gone(c.Certificate)
	}), nil
}

// hasWord reports whether text has word, other than as part of a longer name or path.
func hasWord(text, word string) bool {
	parts := func(i int) bool {
		return i < 0 || i >= len(text) || strings.IndexByte(" \t\r\n:,{}[]\"'", text[i]) >= 0
	}
	for from := 0; ; from++ {
		i := strings.Index(text[from:], word)
		if i < 0 {
			return false
		}
		if from += i; parts(from-1) && parts(from+len(word)) {
			return true
		}
	}
}

// ParseAccess reads the text of an access file. An empty one has no callers.
// Errors name the line, the caller and the field.
func ParseAccess(text []byte) (callers []Caller, _ error) {
	docs, err := newLoader().documents(text)
	if err != nil {
		return nil, err
	}
	for _, doc := range docs {
		list, err := callerList(doc)
		if err != nil {
			return nil, err
		}
		for _, e := range list.entries {
			c, err := readCaller(e)
			if err != nil {
				return nil, within(fmt.Sprintf("caller %q", clip(e.name)), err)
			}
			callers = append(callers, c)
		}
	}
	return callers, nil
}

// callerList finds a document's "callers". Beside it may stand only templates for aliases.
func callerList(doc *value) (*value, error) {
	if doc.kind != mapping {
		return nil, invalid(doc.line, "callers", `the file must start with "callers:"`) // It may be a token file, so it is not quoted.
	}
	if err := doc.unique(""); err != nil {
		return nil, err
	}
	list := &value{}
	for _, e := range doc.entries {
		if e.name == "callers" {
			list = e.value
		} else if !e.value.isTemplate() {
			return nil, invalid(e.line, clip(e.name), `unknown field; callers go under "callers:"`)
		}
	}
	if list.kind != mapping && list.kind != null {
		return nil, invalid(list.line, "callers", "must be a mapping of names to callers, not %s", list)
	}
	return list, list.unique("callers")
}

func readCaller(e entry) (c Caller, err error) {
	if e.value.kind != mapping {
		return c, invalid(e.line, "caller", "must be a mapping such as {token_file: FILE, can: [check]}")
	}
	if err := e.value.unique(""); err != nil {
		return c, err
	}
	c.Name = e.name
	for _, field := range e.value.entries {
		switch field.name {
		case "token_file":
			c.TokenFile, err = word(field, field.value)
		case "certificate":
			c.Certificate, err = word(field, field.value)
		case "limits":
			if c.Limits, err = words(field); err == nil {
				_, err = ops.NewScope(c.Limits)
			}
		case "can":
			if c.Can, err = words(field); err == nil {
				_, err = ops.ParsePermissions(c.Can)
			}
		default:
			err = unknownCallerField(field)
		}
		if f, ok := errors.AsType[*bucket.FieldError](err); ok {
			return c, invalid(field.line, f.Field, "%s", f.Problem)
		}
	}
	switch {
	case c.TokenFile == "" && c.Certificate == "":
		return c, invalid(e.line, "token_file", "is required, or certificate")
	case c.Can == nil:
		return c, invalid(e.line, "can", "is required, such as [check]")
	}
	return c, nil
}

func unknownCallerField(field entry) error {
	if meant := nearest(field.name, callerFields); meant != "" {
		return bucket.Invalid(clip(field.name), "unknown field; did you mean %s?", meant)
	}
	return bucket.Invalid(clip(field.name), "unknown field; a caller has %s", strings.Join(callerFields, ", "))
}

func word(field entry, v *value) (string, error) {
	if text := strings.TrimSpace(v.text); v.kind == scalar && text != "" {
		return text, nil
	}
	return "", bucket.Invalid(field.name, "must be text, not %s", v)
}

// words reads a list, or one word in its place.
func words(field entry) ([]string, error) {
	items := field.value.entries
	switch v := field.value; {
	case v.kind == scalar && strings.ContainsFunc(strings.TrimSpace(v.text), func(c rune) bool { return c == ',' || unicode.IsSpace(c) }):
		return nil, bucket.Invalid(field.name, "must be a list; put %s in square brackets, with commas", v)
	case v.kind == scalar:
		items = []entry{{value: v}}
	case v.kind == mapping:
		return nil, bucket.Invalid(field.name, "must be a list, not %s", v)
	}
	var all []string
	for _, item := range items {
		text, err := word(field, item.value)
		if err != nil {
			return nil, err
		}
		all = append(all, text)
	}
	return all, nil
}
