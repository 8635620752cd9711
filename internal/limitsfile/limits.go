// Package limitsfile reads the limits file, and rules that are spelled as in it.
// docs/limits.md is the reference for both.
package limitsfile

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/policy"
)

// Limit is one limit of the file.
type Limit = policy.Limit

// Set is the file's limits by name.
type Set = policy.Set

// Parse reads the text of a limits file. Errors name the line, the limit and
// the field, and wrap a [bucket.FieldError]. They never name a key.
func Parse(text []byte) (Set, error) {
	f := newFile()
	if err := f.add("", text); err != nil {
		return nil, err
	}
	return f.set, nil
}

// ParseRule reads a rule that came with a call, from decoded JSON. A null
// field counts as absent. Errors wrap a [bucket.FieldError].
//
// For an override, under is its limit's rule, whose align and hold it takes as a key of the file would.
func ParseRule(fields map[string]any, under bucket.Rule) (bucket.Rule, error) {
	v, err := fromJSON("rule", fields, 0)
	if err != nil {
		return bucket.Rule{}, err
	}
	return loneRule(v, under)
}

// ParseRuleText is [ParseRule] for YAML or JSON text, such as
// "{token_bucket: 60/m, burst: 120}" or "unlimited".
func ParseRuleText(text []byte, under bucket.Rule) (bucket.Rule, error) {
	docs, err := newLoader().documents(text)
	if err != nil {
		return bucket.Rule{}, withoutFirstLine(err, text)
	}
	if len(docs) != 1 {
		return bucket.Rule{}, bucket.Invalid("rule", "give one rule, such as {token_bucket: 60/m}")
	}
	rule, err := loneRule(docs[0], under)
	return rule, withoutFirstLine(err, text)
}

// withoutFirstLine drops the line number from an error about one line of text.
func withoutFirstLine(err error, text []byte) error {
	if e, ok := errors.AsType[*lineError](err); ok && !bytes.Contains(bytes.TrimSpace(text), []byte("\n")) {
		e.line = 0
	}
	return err
}

// loneRule leaves the other options of under to be inherited at each call, so that they follow the file.
func loneRule(v *value, under bucket.Rule) (bucket.Rule, error) {
	r, err := readRule(v, &reading{rule: bucket.Rule{Algorithm: under.Algorithm, Period: under.Period, Align: under.Align}}, false)
	if err != nil {
		return bucket.Rule{}, err
	}
	return r.rule, nil
}

// file gathers the limits of several documents, or of a folder's files.
type file struct {
	set     Set
	defined map[string]string // where each limit was found
	loader  *loader
}

func newFile() *file {
	return &file{set: Set{}, defined: map[string]string{}, loader: newLoader()}
}

func (f *file) add(source string, text []byte) error {
	docs, err := f.loader.documents(text)
	if err != nil {
		return err
	}
	if len(docs) == 0 {
		return bucket.Invalid("limits", `the file is empty; write "limits: {}" if no limits are meant`)
	}
	for _, doc := range docs {
		list, err := limitList(doc)
		if err != nil {
			return err
		}
		for _, e := range list.entries {
			if err := f.addLimit(source, e); err != nil {
				return within(fmt.Sprintf("limit %q", clip(e.name)), err)
			}
		}
	}
	return nil
}

// limitList finds a document's "limits". Beside it may stand only templates for aliases.
func limitList(doc *value) (*value, error) {
	if doc.kind != mapping {
		return nil, invalid(doc.line, "limits", `the file must start with "limits:", not with %s`, doc)
	}
	if err := doc.unique(""); err != nil {
		return nil, err
	}
	var list *value
	for _, e := range doc.entries {
		switch {
		case e.name == "limits":
			list = e.value
		case nearest(e.name, []string{"limits"}) != "":
			return nil, invalid(e.line, clip(e.name), `unknown field; did you mean "limits"?`)
		case !strings.HasPrefix(e.name, "x-") && !e.value.isTemplate():
			return nil, invalid(e.line, clip(e.name), `unknown field; each limit goes indented under "limits:"`)
		}
	}
	switch {
	case list == nil:
		return nil, invalid(doc.line, "limits", "is missing")
	case list.kind == null:
		return nil, invalid(list.line, "limits", `is empty; write "limits: {}" if no limits are meant`)
	case list.kind != mapping:
		return nil, invalid(list.line, "limits", "must map names to rules, such as api: {token_bucket: 60/m}, not be %s", list)
	}
	return list, nil
}

func (f *file) addLimit(source string, e entry) error {
	if err := checkName(e, "limits", bucket.MaxNameBytes); err != nil {
		return err
	}
	if first, ok := f.defined[e.name]; ok {
		return invalid(e.line, "limits", "is defined twice, first on %s", first)
	}
	f.defined[e.name] = fmt.Sprintf("line %d", e.line)
	if source != "" {
		f.defined[e.name] += " of " + source
	}
	r, err := readRule(e.value, nil, true)
	if err != nil {
		return err
	}
	limit := Limit{Rule: r.rule}
	if limit.Tiers, err = r.children("tiers", bucket.MaxNameBytes); err != nil {
		return err
	}
	if limit.Keys, err = r.children("keys", bucket.MaxKeyBytes); err != nil {
		return err
	}
	f.set[e.name] = limit
	return nil
}

// children reads the limit's tiers or keys.
func (r *reading) children(field string, maxName int) (map[string]bucket.Rule, error) {
	v := r.fields[field]
	if v == nil || v.kind == null {
		return nil, nil
	}
	if v.kind != mapping {
		return nil, invalid(v.line, field, "must map names to rules, such as acme: {token_bucket: 60/m}, not be %s", v)
	}
	if err := v.unique(field); err != nil || len(v.entries) == 0 {
		return nil, err
	}
	rules := make(map[string]bucket.Rule, len(v.entries))
	lines := make(map[string]int, len(v.entries))
	for _, e := range v.entries {
		if err := checkName(e, field, maxName); err != nil {
			return nil, err
		}
		if field == "keys" {
			key, err := policy.FormKey(r.rule.KeyForm, e.name)
			if first, twice := lines[key]; twice {
				return nil, invalid(e.line, field, "under key_form: %v this is the same key as on line %d", r.rule.KeyForm, first)
			} else if err != nil || key == "" {
				return nil, invalid(e.line, field, "under key_form: %v this name is empty or too long", r.rule.KeyForm)
			}
			lines[key] = e.line
		}
		child, err := readRule(e.value, r, false)
		if err != nil && field == "tiers" {
			return nil, within(fmt.Sprintf("tier %q", clip(e.name)), err)
		}
		if err != nil {
			return nil, within("a key's rule", err) // errors are logged, and keys stay out of logs
		}
		rules[e.name] = child.rule
	}
	return rules, nil
}

func checkName(e entry, field string, maxBytes int) error {
	if e.name == "" || len(e.name) > maxBytes {
		return invalid(e.line, field, "a name must be from 1 to %d bytes long, not %d", maxBytes, len(e.name))
	}
	return nil
}
