package policy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/rlnode/rlnode/bucket"
)

// Limit is one limit of the limits file. Its tiers' and keys' rules are
// complete: whatever they inherit is already in them.
type Limit struct {
	Rule        bucket.Rule
	Tiers, Keys map[string]bucket.Rule
}

// Set is a limits file: its limits by name.
type Set map[string]Limit

// FirstDurable returns the name of the first limit that has a durable rule, or "".
func (s Set) FirstDurable() string {
	for _, name := range slices.Sorted(maps.Keys(s)) {
		l := s[name]
		rules := slices.AppendSeq(slices.AppendSeq([]bucket.Rule{l.Rule}, maps.Values(l.Tiers)), maps.Values(l.Keys))
		if slices.ContainsFunc(rules, func(r bucket.Rule) bool { return r.Durable }) {
			return name
		}
	}
	return ""
}

// Inherit returns rule with the options that it leaves unset taken from
// parent. A rate, burst or alignment is never among them, and the key form is always parent's.
func Inherit(rule bucket.Rule, parent *bucket.Rule) bucket.Rule {
	rule.HashKeys, rule.KeyForm = rule.HashKeys || parent.HashKeys, parent.KeyForm
	if rule.Algorithm == bucket.Unlimited {
		return rule // An unlimited rule counts nothing, and only a pause refuses under it, so the other options mean nothing.
	}
	rule.Durable = rule.Durable || parent.Durable
	rule.LocalFirst = rule.LocalFirst || parent.LocalFirst
	rule.Shadow = rule.Shadow || parent.Shadow
	if rule.OnUnavailable == bucket.FallbackDeny {
		rule.OnUnavailable = parent.OnUnavailable
	}
	if rule.Penalty == nil {
		rule.Penalty = parent.Penalty
	}
	if rule.MaxQueue == 0 {
		rule.MaxQueue = parent.MaxQueue
	}
	if len(rule.Classes) == 0 {
		rule.Classes = parent.Classes
	}
	if rule.Location == nil && rule.Align >= bucket.AlignDay {
		rule.Location = parent.Location
	}
	if rule.Anchor.IsZero() && rule.Align != bucket.AlignFirstCharge {
		rule.Anchor = parent.Anchor
	}
	return rule
}

// InheritOverride is Inherit for an override, which cannot turn an option off and
// outlives the file that it was set under. Where local_first does not go with the
// rest it gives way, since that costs only speed and an error would fail every call.
func InheritOverride(rule bucket.Rule, parent *bucket.Rule) bucket.Rule {
	rule = Inherit(rule, parent)
	rule.LocalFirst = rule.LocalFirst && rule.Validate() == nil
	return rule
}

// Restarts returns, by name, why the keys of some limits start afresh when the file
// next takes the place of s. Any other change keeps what they have used.
func (s Set) Restarts(next Set) map[string]string {
	reasons := map[string]string{}
	for name, was := range s {
		now, kept := next[name]
		if !kept {
			continue
		}
		why := whyRestarts(&was.Rule, &now.Rule)
		for _, rules := range [][2]map[string]bucket.Rule{{was.Tiers, now.Tiers}, {was.Keys, now.Keys}} {
			for _, item := range slices.Concat(slices.Sorted(maps.Keys(rules[0])), slices.Sorted(maps.Keys(rules[1]))) {
				why = cmp.Or(why, whyRestarts(ruleOr(rules[0], item, was.Rule), ruleOr(rules[1], item, now.Rule)))
			}
		}
		if why != "" {
			reasons[name] = why
		}
	}
	return reasons
}

func ruleOr(rules map[string]bucket.Rule, name string, own bucket.Rule) *bucket.Rule {
	if rule, ok := rules[name]; ok {
		return &rule
	}
	return &own
}

func whyRestarts(was, now *bucket.Rule) string {
	switch {
	case was.HashKeys != now.HashKeys:
		return "hash_keys has changed, so each key has a new name"
	case was.KeyForm != now.KeyForm:
		return "key_form has changed, so some keys have a new spelling"
	case was.Algorithm == bucket.Unlimited || now.Algorithm == bucket.Unlimited:
		return ""
	case (was.Algorithm == bucket.Permits) != (now.Algorithm == bucket.Permits):
		return fmt.Sprintf("what was used under %v means nothing under %v", was.Algorithm, now.Algorithm)
	}
	return ""
}
