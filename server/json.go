package server

import (
	"bytes"
	"encoding/json"
	"math"
	"strconv"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/bucket"
)

// encoding/json checks a body's syntax, and this file then walks it. Its
// decoder is not used because it accepts repeated fields, ignores the case of
// names, turns keys that are not UTF-8 into one another, and reflects.

// value is one syntactically valid JSON value, with no space round it.
type value []byte

func parseJSON(body []byte) (value, error) {
	body = bytes.TrimPrefix(body, []byte("\uFEFF"))
	if !utf8.Valid(body) {
		return nil, bucket.Invalid("body", "is not UTF-8")
	}
	if !json.Valid(body) {
		return nil, bucket.Invalid("body", "is not JSON: %v", json.Unmarshal(body, new(json.RawMessage)))
	}
	if half := loneSurrogate(body); half != nil {
		return nil, bucket.Invalid("body", "has %s, which is half of a surrogate pair; was a string cut in the middle of a character?", half)
	}
	return bytes.TrimSpace(body), nil
}

// loneSurrogate returns the first escape in valid JSON that is no character.
// Each would decode to U+FFFD, and so make different keys into one.
func loneSurrogate(body []byte) []byte {
	const size = len(`\u0000`)
	unit := func(b []byte) rune {
		if !bytes.HasPrefix(b, []byte(`\u`)) {
			return 0
		}
		n, _ := strconv.ParseUint(string(b[2:size]), 16, 16) // The JSON is valid.
		return rune(n)
	}
	for {
		i := bytes.IndexByte(body, '\\')
		if i < 0 {
			return nil
		}
		switch body = body[i:]; {
		case !utf16.IsSurrogate(unit(body)):
			body = body[2:]
		case utf16.DecodeRune(unit(body), unit(body[size:])) == utf8.RuneError:
			return body[:size]
		default:
			body = body[2*size:]
		}
	}
}

// cut returns the first value or name in b, and what follows it. The value is
// empty at the end of an object or array.
func cut(b []byte) (v value, rest []byte) {
	for b[0] <= ' ' || b[0] == ',' || b[0] == ':' {
		b = b[1:]
	}
	depth := 0
	for i := 0; ; i++ {
		switch c := b[i]; {
		case c == '"':
			for i++; b[i] != '"'; i++ {
				if b[i] == '\\' {
					i++
				}
			}
			if depth == 0 {
				return b[:i+1], b[i+1:]
			}
		case c == '{' || c == '[':
			depth++
		case depth == 0 && (c == '}' || c == ']' || c == ',' || c <= ' '):
			return b[:i], b[i:]
		case c == '}' || c == ']':
			if depth--; depth == 0 {
				return b[:i+1], b[i+1:]
			}
		}
	}
}

// unquote returns the contents of a string value. It copies only if there are escapes.
func (v value) unquote() []byte {
	if bytes.IndexByte(v, '\\') < 0 {
		return v[1 : len(v)-1]
	}
	var s string
	_ = json.Unmarshal(v, &s) // v is a valid string
	return []byte(s)
}

// fields calls visit for each field of an object, whose names must be among
// names (at most 64), each once. A null field counts as absent.
func (v value) fields(names []string, visit func(name string, v value) error) error {
	if v[0] != '{' {
		return bucket.Invalid("body", "must be an object")
	}
	var seen uint64
	for quoted, rest := cut(v[1:]); len(quoted) > 0; quoted, rest = cut(rest) {
		name, i := quoted.unquote(), 0
		for i < len(names) && names[i] != string(name) {
			i++
		}
		if i == len(names) {
			return unknownField(string(name), names)
		}
		if seen&(1<<i) != 0 {
			return bucket.Invalid(names[i], "is given twice")
		}
		seen |= 1 << i
		var field value
		if field, rest = cut(rest); field[0] == 'n' {
			continue
		}
		if err := visit(names[i], field); err != nil {
			return err
		}
	}
	return nil
}

// object decodes an object whose names are not known here, down to depth levels.
func (v value) object(depth int) (map[string]any, error) {
	fields := map[string]any{}
	for quoted, rest := cut(v[1:]); len(quoted) > 0; quoted, rest = cut(rest) {
		name := string(quoted.unquote())
		if _, repeated := fields[name]; repeated {
			return nil, bucket.Invalid(quoteName(name), "is given twice")
		}
		var field value
		var decoded any
		var err error
		if field, rest = cut(rest); field[0] == '{' && depth > 1 {
			decoded, err = field.object(depth - 1)
		} else {
			d := json.NewDecoder(bytes.NewReader(field))
			d.UseNumber()
			err = d.Decode(&decoded)
		}
		if err != nil {
			return nil, err
		}
		fields[name] = decoded
	}
	return fields, nil
}

// quoteName keeps a name that the caller chose short, and on one line.
func quoteName(name string) string { return strconv.Quote(name[:min(len(name), 64)]) }

func unknownField(name string, known []string) error {
	return bucket.Invalid(quoteName(name), "unknown field; the fields here are %v", known)
}

// items calls visit for each of the at most limit items of an array.
func (v value) items(field string, limit int, visit func(value) error) error {
	if v[0] != '[' {
		return bucket.Invalid(field, "must be an array")
	}
	i := 0
	for item, rest := cut(v[1:]); len(item) > 0; item, rest = cut(rest) {
		if i == limit {
			return tooMany(field, limit)
		}
		if err := visit(item); err != nil {
			return inItem(field, i, err)
		}
		i++
	}
	return nil
}

func (v value) text(field string) (string, error) {
	if v[0] != '"' {
		return "", bucket.Invalid(field, "must be a string, not %.32s", v)
	}
	return string(v.unquote()), nil
}

// integer also accepts 5.0 and 5e3, which is how some languages print whole numbers.
func (v value) integer(field string) (int64, error) {
	if n, err := strconv.ParseInt(string(v), 10, 64); err == nil {
		return n, nil
	}
	if f, err := v.number(field); err == nil && f == math.Trunc(f) && math.Abs(f) < bucket.MaxCost {
		return int64(f), nil
	}
	return 0, bucket.Invalid(field, "must be a whole number of at most 64 bits, not %.32s", v)
}

func (v value) number(field string) (float64, error) {
	f, err := strconv.ParseFloat(string(v), 64)
	if err != nil {
		return 0, bucket.Invalid(field, "must be a number, not %.32s", v)
	}
	return f, nil
}

func (v value) boolean(field string) (bool, error) {
	if v[0] != 't' && v[0] != 'f' {
		return false, bucket.Invalid(field, "must be true or false, not %.32s", v)
	}
	return v[0] == 't', nil
}

func (v value) duration(field string) (time.Duration, error) {
	if v[0] == '"' {
		if d, err := time.ParseDuration(string(v.unquote())); err == nil {
			return d, nil
		}
	}
	return 0, bucket.Invalid(field, `must be a duration such as "500ms", "30s" or "2h", not %.32s`, v)
}

// costs decodes an object that has a whole number for each of some limits.
func (v value) costs(field string) (map[string]int64, error) {
	if v[0] != '{' {
		return nil, bucket.Invalid(field, `must be an object such as {"tokens":37}, not %.32s`, v)
	}
	costs := map[string]int64{}
	for quoted, rest := cut(v[1:]); len(quoted) > 0; quoted, rest = cut(rest) {
		limit := string(quoted.unquote())
		if _, repeated := costs[limit]; repeated {
			return nil, bucket.Invalid(field, "has %s twice", quoteName(limit))
		} else if len(costs) == bucket.MaxGroup {
			return nil, tooMany(field, bucket.MaxGroup)
		}
		var cost value
		var err error
		cost, rest = cut(rest)
		if costs[limit], err = cost.integer(field); err != nil {
			return nil, err
		}
	}
	return costs, nil
}

// appendDecision writes what encoding/json would, without reflection.
func appendDecision(b []byte, d *api.Decision) []byte {
	b = strconv.AppendBool(append(b, `{"allowed":`...), d.Allowed)
	if d.Reason != "" {
		b = appendString(append(b, `,"reason":`...), d.Reason)
	}
	b = appendString(append(b, `,"limit":`...), d.Limit)
	b = strconv.AppendInt(append(b, `,"capacity":`...), d.Capacity, 10)
	b = strconv.AppendInt(append(b, `,"remaining":`...), d.Remaining, 10)
	b = strconv.AppendInt(append(b, `,"retry_after_ms":`...), d.RetryAfterMS, 10)
	b = strconv.AppendInt(append(b, `,"reset_after_ms":`...), d.ResetAfterMS, 10)
	if d.Shadow {
		b = append(b, `,"shadow":true`...)
	}
	if d.Shadowed {
		b = append(b, `,"shadowed":true`...)
	}
	if d.Degraded {
		b = append(b, `,"degraded":true`...)
	}
	if d.Estimated {
		b = append(b, `,"estimated":true`...)
	}
	if d.Permit != "" {
		b = appendString(append(b, `,"permit":`...), d.Permit)
	}
	if d.PermitForMS != 0 {
		b = strconv.AppendInt(append(b, `,"permit_for_ms":`...), d.PermitForMS, 10)
	}
	if d.Reservation != "" {
		b = appendString(append(b, `,"reservation":`...), d.Reservation)
	}
	if d.Repeated {
		b = append(b, `,"repeated":true`...)
	}
	if d.Error != "" {
		b = appendString(append(b, `,"error":`...), d.Error)
	}
	if d.DelayMS != nil {
		b = strconv.AppendInt(append(b, `,"delay_ms":`...), *d.DelayMS, 10)
	}
	if d.Booking != "" {
		b = appendString(append(b, `,"booking":`...), d.Booking)
	}
	if d.Used != nil {
		b = strconv.AppendInt(append(b, `,"used":`...), *d.Used, 10)
	}
	if d.Rule != "" {
		b = appendString(append(b, `,"rule":`...), d.Rule)
	}
	if d.Source != "" {
		b = appendString(append(b, `,"source":`...), d.Source)
	}
	if d.Why != "" {
		b = appendString(append(b, `,"why":`...), d.Why)
	}
	return append(b, '}')
}

func appendString(b []byte, s string) []byte {
	for i := range len(s) {
		if c := s[i]; c < ' ' || c > '~' || c == '"' || c == '\\' || c == '<' || c == '>' || c == '&' {
			quoted, _ := json.Marshal(s) // a string always encodes
			return append(b, quoted...)
		}
	}
	return append(append(append(b, '"'), s...), '"')
}
