package server

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/ops"
)

// This file says what each operation of rlnode's own API does, once for HTTP
// and gRPC. A face only reads its request into args and writes the answer.

// args holds every field that a call may have. It is passed by value, which keeps it off the heap.
type args struct {
	caller ops.Caller // The face sets it; no field of a call does.

	bucket.Request
	all    []bucket.Request
	checks []bucket.Request // Nil means that the field was absent.
	wait   time.Duration
	period time.Duration // This is the field "for".
	factor float64
	count  int
	permit string
	name   string
	remove bool
	rule   value // An override's Rule as it was written, to be read again under its limit.

	rank           api.Rank // This is the field "by".
	prefix, cursor string
	near           float64
	paused         bool
	line           string // of an export

	onExpiry    string
	reservation string
	costs       map[string]int64

	book    time.Duration
	booking string

	// zeroCost says that the cost was given as 0, which only JSON and a settle can tell from absent.
	zeroCost bool
	// timed says that "for" was given, even if as 0.
	timed bool
}

// operation carries out one row of the table in package ops. Exactly one of
// its functions is set, and that tells a face what kind of answer to write.
type operation struct {
	body   reflect.Type // Its JSON names are the fields that the call may have. It is nil if there are none.
	answer reflect.Type // This is what report returns, for the OpenAPI document.

	verdict func(context.Context, args) (bucket.Decision, error) // A refusal is a 429 over HTTP.
	state   func(context.Context, args) (bucket.Decision, error) // The decision only describes the bucket after a change.
	batch   func(context.Context, args) ([]bucket.Result, error) // There is one result for each of args.checks.
	report  func(context.Context, args) (any, error)             // The answer is a type of package api.
	done    func(context.Context, args) error                    // The answer is empty.

	// book takes the place of verdict in a call that has that field.
	book func(context.Context, args) (bucket.Booking, error)
	// explain, if it is set beside verdict, adds what was used and which rule applied.
	explain func(args) (bucket.Explanation, error)
}

// operations returns the API. Its functions may be called only once the server is serving.
func (s *Server) operations() map[ops.Op]operation {
	request := reflect.TypeFor[api.Request]()
	return map[ops.Op]operation{
		ops.Check:    {body: request, verdict: s.check, book: s.book},
		ops.Batch:    {body: reflect.TypeFor[api.BatchRequest](), batch: s.batch},
		ops.Peek:     {body: request, verdict: s.onBucket(bucket.Limiter.Peek), explain: s.explain},
		ops.Charge:   {body: request, state: s.adjust(bucket.Limiter.Charge)},
		ops.Refund:   {body: request, state: s.adjust(bucket.Limiter.Refund)},
		ops.Reset:    {body: request, state: s.onBucket(bucket.Limiter.Reset)},
		ops.Pause:    {body: request, state: s.pause},
		ops.Unpause:  {body: request, state: s.unpause},
		ops.Throttle: {body: request, done: s.throttle},
		ops.Renew:    {body: request, state: s.renew},
		ops.Release:  {body: request, done: s.release},
		ops.Reserve:  {body: request, verdict: s.reserve},
		ops.Settle:   {body: reflect.TypeFor[api.SettleRequest](), state: s.settle},
		ops.Cancel:   {body: reflect.TypeFor[api.CancelRequest](), report: s.cancel, answer: reflect.TypeFor[api.CancelResponse]()},

		ops.Members:  {report: s.members, answer: reflect.TypeFor[api.MembersResponse]()},
		ops.Limits:   {report: s.limits, answer: reflect.TypeFor[api.LimitsResponse]()},
		ops.Top:      {body: reflect.TypeFor[topQuery](), report: s.top, answer: reflect.TypeFor[api.TopResponse]()},
		ops.Usage:    {body: reflect.TypeFor[api.UsageRequest](), report: s.usage, answer: reflect.TypeFor[api.UsageResponse]()},
		ops.Stats:    {report: s.stats, answer: reflect.TypeFor[api.StatsResponse]()},
		ops.Override: {body: reflect.TypeFor[api.OverrideRequest](), done: s.override},
		ops.Scale:    {body: reflect.TypeFor[api.ScaleRequest](), done: s.scale},
		ops.Forget:   {body: reflect.TypeFor[api.ForgetRequest](), done: s.forget},
		ops.Export:   {body: reflect.TypeFor[api.ExportRequest](), report: s.exportPage, answer: reflect.TypeFor[api.ExportResponse]()},
		ops.Import:   {body: reflect.TypeFor[api.ImportRequest](), report: s.importLine, answer: reflect.TypeFor[api.ImportResponse]()},
	}
}

// fieldsOf returns the JSON names of body's fields that op accepts. A field
// with the tag "only" belongs to the operations that the tag names.
func fieldsOf(body reflect.Type, op ops.Op) (names []string) {
	if body == nil {
		return nil
	}
	for field := range body.Fields() {
		if only, ok := field.Tag.Lookup("only"); !ok || slices.Contains(strings.Split(only, ","), op.String()) {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			names = append(names, name)
		}
	}
	return names
}

// itemFields are the fields of an item of "all" or "checks": those that every operation accepts.
var itemFields = fieldsOf(reflect.TypeFor[api.Request](), ops.Unknown)
