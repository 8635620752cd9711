package limitsfile

import (
	"strings"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
)

func TestSpellingsOfAnAnchor(t *testing.T) {
	for fields, want := range map[string]string{
		"anchor: 2027-01-31T09:00:00+01:00":                     "2027-01-31T09:00:00+01:00",
		"anchor: '2027-01-31t09:00:00.250z'":                    "2027-01-31T09:00:00Z",
		"anchor: 2027-01-31 09:00:00+01":                        "2027-01-31T09:00:00+01:00",
		"anchor: 2027-01-31T09:00-0330":                         "2027-01-31T09:00:00-03:30",
		"anchor: 2027-01-31":                                    "2027-01-31T00:00:00Z",
		"anchor: 2027-07-31 09:00, timezone: Europe/Prague":     "2027-07-31T09:00:00+02:00",
		"anchor: 2027-07-31T09:00:00Z, timezone: Europe/Prague": "2027-07-31T09:00:00Z",
	} {
		l := mustParse(t, "limits: {plan: {fixed_window: 9/month, "+fields+", tiers: {paid: {fixed_window: 9/day}, trial: {fixed_window: 9/h}}}}")["plan"]
		if got := l.Rule.Anchor.Format(time.RFC3339); got != want || !l.Tiers["paid"].Anchor.Equal(l.Rule.Anchor) || !l.Tiers["trial"].Anchor.IsZero() {
			t.Errorf("%s: the anchor is %s, want %s; the tiers are %v", fields, got, want, l.Tiers)
		}
		if again, err := ParseRule(RuleFields(l.Rule), bucket.Rule{}); err != nil || !sameRule(again, l.Rule) {
			t.Errorf("%s: written and read again, it is %v (%v)", fields, again, err)
		}
	}
}

func TestMistakesInAnchorsAndKeyForms(t *testing.T) {
	for rule, want := range map[string]string{
		"fixed_window: 9/month, anchor: 03/01/2027":                                  "not a date with its year first",
		"fixed_window: 9/month, anchor: 2027-02-29":                                  "not a date with its year first",
		"fixed_window: 9/month, anchor: 1969-12-31":                                  "years 1970 to 2200",
		"fixed_window: 9/h, anchor: 2027-01-31, align: first_charge":                 "cannot go with align: first_charge",
		"sliding_window: 9/month, anchor: 2027-01-31":                                "applies only to fixed_window",
		"fixed_window: 9/h, key_form: ip":                                            "must be exact, email or address",
		"fixed_window: 9/h, tiers: {a: {fixed_window: 1/h, key_form: email}}":        "belongs directly under the limit",
		"fixed_window: 9/h, key_form: email, keys: {A@b: unlimited, a@B: unlimited}": "the same key as on line 1",
		"token_bucket: 1.25e+01/m":                                                   "not a whole number",
		"\n  // A comment\n  fixed_window: 9/h\n":                                    "a comment starts with #",
	} {
		if _, err := Parse([]byte("limits: {plan: {" + rule + "}}")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", rule, err, want)
		}
	}
}
