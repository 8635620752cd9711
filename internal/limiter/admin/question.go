package admin

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/backup"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/core/ops"
)

// maxQuestionBytes is room for the longest names, key, cursor and rule together. An import's line follows them.
const maxQuestionBytes = 64 << 10

// question holds every argument that a call may have.
type question struct {
	op ops.Op
	api.UsageRequest
	key     string // or the name of a member
	rule    bucket.Rule
	expires bool
	period  time.Duration
	factor  float64
	rank    api.Rank
	line    string // of an export
}

func (q *question) append(b []byte) ([]byte, error) {
	b = codec.Bytes(codec.Bytes(codec.Bytes(b, q.op.String()), q.key), string(q.rank))
	b = appendFloat(codec.Int(codec.Flags(b, q.expires), int64(q.period)), q.factor)
	b, err := appendRule(AppendUsageRequest(b, &q.UsageRequest), q.rule)
	if err == nil && (len(b) > maxQuestionBytes || len(q.line) > backup.MaxLine) {
		err = bucket.Invalid("body", "is over %d bytes", maxQuestionBytes)
	}
	return append(b, q.line...), err
}

// readOp leaves an operation that this version lacks as ops.Unknown.
func readOp(in *codec.Reader) ops.Op {
	name := in.Borrow()
	for op := range ops.All {
		if op.String() == name {
			return op
		}
	}
	return ops.Unknown
}

func readQuestion(in *codec.Reader) (q question) {
	q.op = readOp(in)
	q.key, q.rank = in.Text(), api.Rank(in.Text())
	in.Flags(&q.expires)
	q.period, q.factor = time.Duration(in.Int()), readFloat(in)
	q.UsageRequest, q.rule = ReadUsageRequest(in), readRule(in)
	if q.op == ops.Import {
		q.line = string(in.Next(uint64(in.Len())))
	}
	return q
}

func appendFloat(b []byte, f float64) []byte { return codec.Fixed(b, math.Float64bits(f)) }
func readFloat(in *codec.Reader) float64     { return math.Float64frombits(in.Fixed()) }

// appendRule fails if the rule is neither zero nor valid.
func appendRule(b []byte, rule bucket.Rule) ([]byte, error) {
	if rule.IsZero() {
		return codec.Bytes(b, ""), nil
	}
	spec, err := buckets.NewSpec("-", rule)
	if err != nil {
		return nil, err
	}
	// A spec does not tell UTC from no time zone, and an override with none inherits its limit's.
	return codec.Flags(codec.Bytes(b, spec.Wire), rule.Location == time.UTC), nil
}

func readRule(in *codec.Reader) (rule bucket.Rule) {
	wire := in.Bytes()
	if len(wire) == 0 {
		return rule
	}
	var utc bool
	in.Flags(&utc)
	spec, err := buckets.ParseSpec(wire)
	if err != nil {
		in.Fail()
		return rule
	}
	if rule = spec.Rule; utc {
		rule.Location = time.UTC
	}
	return rule
}

// The kinds of error that a client can tell apart.
const (
	noError byte = iota
	invalid
	forbidden
	unavailable
	outOfMemory
	otherError
)

func appendError(b []byte, err error) []byte {
	kind := otherError
	field, isField := err.(*bucket.FieldError) //nolint:errorlint // One that is wrapped has more to say than its field.
	switch {
	case err == nil:
		return append(b, noError)
	case isField:
		return codec.Bytes(codec.Bytes(append(b, invalid), field.Field), field.Problem)
	case errors.Is(err, bucket.ErrForbidden):
		kind = forbidden
	case errors.Is(err, bucket.ErrUnavailable):
		kind = unavailable
	case errors.Is(err, bucket.ErrOutOfMemory):
		kind = outOfMemory
	}
	return codec.Bytes(append(b, kind), err.Error())
}

// remoteError has a node's own words, and is the same kind of error as it was there.
type remoteError struct {
	text string
	kind error
}

func (e *remoteError) Error() string { return e.text }
func (e *remoteError) Unwrap() error { return e.kind }

func readError(in *codec.Reader) error {
	switch in.Byte() {
	case noError:
		return nil
	case invalid:
		return &bucket.FieldError{Field: in.Text(), Problem: in.Text()}
	case forbidden:
		return &remoteError{in.Text(), bucket.ErrForbidden}
	case unavailable:
		return &remoteError{in.Text(), bucket.ErrUnavailable}
	case outOfMemory:
		return &remoteError{in.Text(), bucket.ErrOutOfMemory}
	}
	return errors.New(in.Text())
}

func malformed(what string) error {
	return fmt.Errorf("rlnode: %s: %w; is its time zone known on both sides?", what, codec.ErrMalformed)
}
