package limitsfile

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/policy"
)

const (
	defaultHold = 30 * time.Second
	// maxScalar keeps the cost of exact arithmetic, and the length of errors, small.
	maxScalar = 64
)

// reading is a rule being read. After the first error every step does nothing.
type reading struct {
	fields map[string]*value
	parent *reading // For a tier, a key or an override this is its limit. Otherwise it is blank.
	rule   bucket.Rule
	inFile bool     // It is not a call's or an override's.
	months bool     // the period was written in months or years
	budget *big.Rat // percent; nil for none
	err    error
}

// readRule reads the rule v. parent is nil if v is a limit's.
func readRule(v *value, parent *reading, isLimit bool) (*reading, error) {
	r := &reading{fields: map[string]*value{}, parent: cmp.Or(parent, &reading{}), inFile: isLimit || parent.inFile}
	if v.kind == scalar && strings.EqualFold(tidy(v.text), "unlimited") {
		r.rule = policy.Inherit(bucket.Rule{Algorithm: bucket.Unlimited}, &r.parent.rule)
		return r, nil
	}
	if v.kind != mapping {
		return nil, invalid(v.line, "rule", `must name its algorithm, as in {token_bucket: 60/m}, or be "unlimited", not %s`, v)
	}
	if err := r.collect(v, isLimit); err != nil {
		return nil, err
	}
	r.readAllowance()
	r.readWindow()
	r.readBudget()
	if r.read("burst", func(text string) (err error) {
		r.rule.Burst, err = parseWhole(text)
		return err
	}) && r.rule.Burst == 0 && r.rule.Amount != 0 {
		r.fail("burst", "must be at least 1; to refuse everything, make the amount 0")
	}
	r.rule = policy.Inherit(r.rule, &r.parent.rule)
	r.readOptions()
	r.readClasses()
	r.readPenalty()
	if e, ok := errors.AsType[*bucket.FieldError](r.rule.Validate()); ok && r.err == nil {
		if e.Field == "local_first" && r.fields[e.Field] == nil {
			return nil, invalid(v.line, e.Field, "%s; it comes from the limit, so write local_first: false here", e.Problem)
		}
		return nil, invalid(cmp.Or(r.fields[e.Field], v).line, e.Field, "%s", e.Problem)
	}
	return r, r.err
}

func fieldNames() []string {
	return []string{
		"token_bucket", "fixed_window", "sliding_window", "leaky_bucket", "concurrency", "unlimited",
		"burst", "hold", "max_queue", "align", "timezone", "anchor", "key_form", "durable", "shadow", "hash_keys",
		"local_first", "on_unavailable", "budget", "classes", "penalty", "tiers", "keys",
	}
}

// collect finds the algorithm, and checks that every other field goes with it.
func (r *reading) collect(v *value, isLimit bool) error {
	for _, e := range v.entries {
		if !slices.Contains(fieldNames(), e.name) {
			return unknownField(e)
		}
		if !isLimit && (e.name == "tiers" || e.name == "keys") {
			return invalid(e.line, e.name, "belongs only directly under a limit in the limits file")
		}
		if r.inFile && !isLimit && e.name == "key_form" && !strings.EqualFold(e.value.text, r.parent.rule.KeyForm.String()) {
			return invalid(e.line, e.name, "belongs directly under the limit, since a key is spelled before its rule is chosen")
		}
		r.fields[e.name] = e.value
	}
	if err := v.unique(""); err != nil {
		return err
	}
	for a := bucket.Tokens; a <= bucket.Unlimited; a++ {
		field := r.fields[a.String()]
		if field == nil || a == bucket.Unlimited && !r.readSwitch("unlimited", false) {
			continue
		}
		if !r.rule.IsZero() {
			return invalid(field.line, a.String(), "a rule has one algorithm, and this one also has %v; check two limits together instead", r.rule.Algorithm)
		}
		r.rule.Algorithm = a
	}
	if r.err == nil && r.rule.IsZero() {
		return invalid(v.line, "rule", "names no algorithm; give one of %s", strings.Join(fieldNames()[:bucket.Unlimited], ", "))
	}
	for _, e := range v.entries {
		if problem := misfit(e.name, r.rule.Algorithm, isLimit && (r.fields["tiers"] != nil || r.fields["keys"] != nil)); problem != "" {
			r.fail(e.name, "%s", problem)
		}
	}
	return r.err
}

func unknownField(e entry) error {
	if name, _, joined := strings.Cut(e.name, ":"); joined && slices.Contains(fieldNames(), name) {
		return invalid(e.line, name, "put a space after the colon")
	}
	if name := nearest(e.name, fieldNames()); name != "" {
		return invalid(e.line, clip(e.name), "unknown field; did you mean %q?", name)
	}
	return invalid(e.line, clip(e.name), "unknown field; the fields are %s", strings.Join(fieldNames(), ", "))
}

// misfit says why field makes no sense for the algorithm, or returns "".
// An unlimited limit may carry options for its tiers and keys to inherit.
func misfit(field string, a bucket.Algorithm, hasHeirs bool) string {
	only := a
	switch field {
	case "burst":
		only = bucket.Tokens
	case "hold":
		only = bucket.Permits
	case "align", "timezone", "anchor":
		only = bucket.Fixed
	case "max_queue", "durable", "shadow", "local_first", "on_unavailable", "budget", "classes", "penalty":
		if a == bucket.Unlimited && !hasHeirs {
			return "has no effect on an unlimited rule"
		}
	}
	if only != a {
		return fmt.Sprintf("applies only to %v, not to %v", only, a)
	}
	return ""
}

func (r *reading) fail(field, format string, args ...any) {
	if r.err == nil {
		r.err = invalid(cmp.Or(r.fields[field], r.fields[r.rule.Algorithm.String()]).line, field, format, args...)
	}
}

// read passes the field's text to parse, and reports whether it was there and right.
func (r *reading) read(field string, parse func(text string) error) bool {
	switch v := r.fields[field]; {
	case v == nil || r.err != nil:
		return false
	case v.kind == null:
		r.fail(field, "has no value")
	case v.kind != scalar:
		r.fail(field, "must be a single value, not %s", v)
	case len(v.text) > maxScalar:
		r.fail(field, "%s is longer than %d bytes", v, maxScalar)
	default:
		if err := parse(v.text); err != nil {
			r.fail(field, "%v", err)
		}
	}
	return r.err == nil
}

func (r *reading) readSwitch(field string, on bool) bool {
	r.read(field, func(text string) (err error) {
		on, err = parseSwitch(text)
		return err
	})
	return on
}

func (r *reading) readAllowance() {
	var p period
	switch r.rule.Algorithm {
	case bucket.Unlimited:
	case bucket.Permits:
		r.read("concurrency", func(text string) (err error) {
			r.rule.Amount, err = parseWhole(text)
			return err
		})
		p.length = defaultHold
		if r.parent.rule.Algorithm == bucket.Permits {
			p.length = r.parent.rule.Period
		}
		r.read("hold", func(text string) (err error) {
			p, err = parsePeriod(text)
			return err
		})
	default:
		r.read(r.rule.Algorithm.String(), func(text string) (err error) {
			r.rule.Amount, p, err = parseRate(text)
			return err
		})
	}
	r.rule.Period, r.months = p.length, p.months
}

// calendarUnit returns the calendar alignment for the rule's period, if it has one.
func (r *reading) calendarUnit() (bucket.Align, bool) {
	for unit := bucket.AlignDay; unit <= bucket.AlignYear; unit++ {
		if bucket.CalendarWindow(0, unit, nil).Period == r.rule.Period {
			return unit, r.months == (unit >= bucket.AlignMonth) // 30d is not a month
		}
	}
	return 0, false
}

// readWindow aligns a fixed window. Months, years and a time zone imply the
// calendar; a tier or key follows its limit where its period allows.
func (r *reading) readWindow() {
	if r.rule.Algorithm != bucket.Fixed {
		return
	}
	r.read("timezone", func(text string) (err error) {
		name := tidy(text)
		if r.rule.Location, err = time.LoadLocation(name); err != nil || name == "" {
			return fmt.Errorf("%q is not a known IANA zone, such as Europe/Prague or UTC", text)
		}
		return nil
	})
	r.readAnchor()
	const calendar = bucket.AlignDay
	unit, fits := r.calendarUnit()
	align, blame := min(r.parent.rule.Align, calendar), "fixed_window"
	if r.months || r.rule.Location != nil {
		align = calendar
	} else if align == calendar && !fits {
		align = bucket.AlignFirstCharge
	}
	if align == bucket.AlignFirstCharge && !r.rule.Anchor.IsZero() {
		if align = bucket.AlignEpoch; fits {
			align = calendar
		}
	}
	if r.read("align", func(text string) (err error) {
		align, err = parseChoice(text, bucket.AlignFirstCharge, bucket.AlignEpoch, calendar)
		return err
	}) {
		blame = "align"
	} else if r.rule.Location != nil {
		blame = "timezone"
	}
	switch {
	case align == calendar && fits:
		r.rule.Align = unit
	case align == calendar:
		r.fail(blame, "a calendar window lasts one day, week, month or year; write other periods in days or less, with align: epoch to follow the UTC clock")
	case r.months:
		r.fail(blame, "months and years vary in length; use align: calendar, or write the period in days, such as 30d")
	case r.rule.Location != nil:
		r.fail("timezone", "applies only with align: calendar")
	case align == bucket.AlignFirstCharge && !r.rule.Anchor.IsZero():
		r.fail("anchor", "cannot go with align: first_charge; leave one of them out")
	default:
		r.rule.Align = align
	}
}

// readBudget scales the rate. It comes before the burst, which is as written.
func (r *reading) readBudget() {
	r.budget = r.parent.budget
	r.read("budget", func(text string) (err error) {
		r.budget, err = parsePercent(text)
		return err
	})
	if r.budget == nil || r.err != nil || r.rule.Amount == 0 {
		return
	}
	share := new(big.Rat).Quo(r.budget, big.NewRat(100, 1))
	refills := r.rule.Algorithm == bucket.Tokens || r.rule.Algorithm == bucket.Leaky
	if !refills && share.Cmp(big.NewRat(1, r.rule.Amount)) < 0 {
		r.fail("budget", "leaves less than 1 of %d; raise it, or use a longer period", r.rule.Amount)
	}
	factor, _ := share.Float64()
	r.rule = r.rule.Scaled(factor)
}

// readOptions comes after inheritance, so that a tier or key can turn an option off.
func (r *reading) readOptions() {
	r.rule.Durable = r.readSwitch("durable", r.rule.Durable)
	r.rule.Shadow = r.readSwitch("shadow", r.rule.Shadow)
	r.rule.HashKeys = r.readSwitch("hash_keys", r.rule.HashKeys)
	r.rule.LocalFirst = r.readSwitch("local_first", r.rule.LocalFirst)
	r.read("key_form", func(text string) (err error) {
		r.rule.KeyForm, err = parseChoice(text, bucket.KeyExact, bucket.KeyEmail, bucket.KeyAddress)
		return err
	})
	r.read("on_unavailable", func(text string) (err error) {
		r.rule.OnUnavailable, err = parseChoice(text, bucket.FallbackDeny, bucket.FallbackLocal, bucket.FallbackAllow)
		return err
	})
	r.read("max_queue", func(text string) error {
		n, err := parseWhole(text)
		if err == nil && (n < 1 || n > math.MaxInt32) {
			return fmt.Errorf("must be from 1 to %d; leave it out for %d", math.MaxInt32, bucket.DefaultMaxQueue)
		}
		r.rule.MaxQueue = int(n)
		return err
	})
}

// readClasses sorts by name, since the fields of a JSON object have no order.
func (r *reading) readClasses() {
	v := r.fields["classes"]
	if v == nil || r.err != nil {
		return
	}
	if v.kind != mapping {
		r.fail("classes", "must map names to shares, such as {interactive: 70%%, bulk: 30%%}, not be %s", v)
		return
	}
	if r.err = v.unique("classes"); r.err != nil {
		return
	}
	r.rule.Classes = nil
	for _, e := range v.entries {
		percent, err := parsePercent(clip(e.value.text))
		if err == nil && !percent.IsInt() {
			err = fmt.Errorf("%s is not a whole percentage", e.value)
		}
		if err != nil {
			r.err = invalid(e.line, "classes", "the share of %q: %v", clip(e.name), err)
			return
		}
		r.rule.Classes = append(r.rule.Classes, bucket.Class{Name: e.name, Percent: int(percent.Num().Int64())})
	}
	slices.SortFunc(r.rule.Classes, func(a, b bucket.Class) int { return strings.Compare(a.Name, b.Name) })
}
