package server

import (
	"errors"
	"sync"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/rlnode/rlnode/api/rlnodev1"
	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/limitsfile"
)

const (
	maxRuleBytes       = 32 << 10
	maxCachedRules     = 4096
	maxCachedRuleBytes = 512
)

// ruleCache parses the rules that come with calls. Callers send the same few
// again and again, so it remembers them by their bytes.
type ruleCache struct{ json, proto ruleMemo }

// fromJSON reads an object, or a string that holds a rule as the file spells it.
func (c *ruleCache) fromJSON(v value) (bucket.Rule, error) {
	return c.json.get(v, func() (bucket.Rule, error) { return parseRule(v, bucket.Rule{}) })
}

// parseRule does not read an object as YAML, which lacks JSON's escape \/.
func parseRule(v value, under bucket.Rule) (bucket.Rule, error) {
	if v[0] == '"' {
		return limitsfile.ParseRuleText(v.unquote(), under)
	}
	if v[0] != '{' {
		return bucket.Rule{}, bucket.Invalid("rule", `must be an object such as {"token_bucket":"60/m"}, not %.32s`, v)
	}
	fields, err := v.object(2) // The two levels are the rule and its classes.
	if err != nil {
		return bucket.Rule{}, err
	}
	return limitsfile.ParseRule(fields, under)
}

func (c *ruleCache) fromProto(m *rlnodev1.Rule) (bucket.Rule, error) {
	if len(m.ProtoReflect().GetUnknown()) > 0 {
		return bucket.Rule{}, bucket.Invalid("rule", "has a field that this version does not know")
	}
	key, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	if err != nil {
		return bucket.Rule{}, bucket.Invalid("rule", "%v", err)
	}
	return c.proto.get(key, func() (bucket.Rule, error) {
		text, err := ruleAsJSON(m)
		if err != nil {
			return bucket.Rule{}, err
		}
		return parseRule(text, bucket.Rule{})
	})
}

// readRuleUnder reads an override's rule again, now that its limit's is known.
func (a *args) readRuleUnder(limit bucket.Rule) (err error) {
	if a.Rule, err = parseRule(a.rule, limit); err != nil {
		return inRule(err)
	}
	return nil
}

func ruleAsJSON(m *rlnodev1.Rule) (value, error) {
	return protojson.MarshalOptions{UseProtoNames: true}.Marshal(m)
}

// ruleMemo is emptied when full, which costs each rule in use one more parse.
type ruleMemo struct {
	mu    sync.RWMutex
	rules map[string]bucket.Rule
}

// get returns the rule remembered under key, or else what parse returns.
func (m *ruleMemo) get(key []byte, parse func() (bucket.Rule, error)) (bucket.Rule, error) {
	if len(key) > maxRuleBytes {
		return bucket.Rule{}, bucket.Invalid("rule", "is over %d bytes", maxRuleBytes)
	}
	m.mu.RLock()
	rule, ok := m.rules[string(key)]
	m.mu.RUnlock()
	if ok {
		return rule, nil
	}

	rule, err := parse()
	if err != nil {
		return bucket.Rule{}, inRule(err)
	}
	if len(key) <= maxCachedRuleBytes {
		m.mu.Lock()
		if m.rules == nil || len(m.rules) == maxCachedRules {
			m.rules = make(map[string]bucket.Rule)
		}
		m.rules[string(key)] = rule
		m.mu.Unlock()
	}
	return rule, nil
}

// inRule names a rule's field as in "rule.burst", and drops the line number.
func inRule(err error) error {
	f, ok := errors.AsType[*bucket.FieldError](err)
	switch {
	case !ok:
		return bucket.Invalid("rule", "%v", err)
	case f.Field == "rule":
		return f
	}
	return bucket.Invalid("rule."+f.Field, "%s", f.Problem)
}
