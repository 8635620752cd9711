package server

import (
	"bytes"
	"context"
	"math"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/frontend"
	"github.com/rlnode/rlnode/server/internal/httpserve"
)

// This file translates between HTTP and the operations.

// serveOperation returns the handler of op. A GET has its fields in the query, and a POST in the body.
func (f *httpFace) serveOperation(op ops.Op, o operation) handler {
	method, _ := op.HTTP()
	fields := fieldsOf(o.body, op)
	return func(w http.ResponseWriter, r *http.Request, body []byte, who ops.Caller) (err error) {
		a := args{caller: who}
		if method == http.MethodPost {
			err = f.decode(&a, body, fields)
		} else {
			err = decodeQuery(&a, r, fields)
		}
		if err == nil {
			err = a.takeIdempotencyKey(op, r.Header)
		}
		if err != nil {
			return err
		}
		if a.Cost == 0 && !a.zeroCost && (op == ops.Charge || op == ops.Refund) {
			a.Cost = 1
		}
		ctx := r.Context()
		if a.wait > 0 {
			ctx = httpserve.UntilHangUp(r)
		}
		return f.carryOut(ctx, op, &a, func() error { return o.answerHTTP(ctx, w, &a, body[:0]) })
	}
}

// answerHTTP carries out o and writes its answer, which it builds in scratch.
func (o *operation) answerHTTP(ctx context.Context, w http.ResponseWriter, a *args, scratch []byte) error {
	switch {
	case o.verdict != nil:
		d, answer, err := o.decide(ctx, a)
		if err != nil {
			return err
		}
		if !d.Allowed {
			frontend.SetHeaders(w.Header(), d, time.Now())
		}
		writeBody(w, frontend.HTTPStatus(d, nil), append(appendDecision(scratch, &answer), '\n'))
	case o.state != nil:
		d, err := o.state(ctx, *a)
		if err != nil {
			return err
		}
		writeDecision(w, http.StatusOK, scratch, &d)
	case o.batch != nil:
		results, err := o.batch(ctx, *a)
		if err != nil {
			return err
		}
		writeBatch(w, scratch, a.checks, results)
	case o.report != nil:
		report, err := o.report(ctx, *a)
		if err != nil {
			return err
		}
		return writeJSON(w, report)
	default:
		if err := o.done(ctx, *a); err != nil {
			return err
		}
		writeBody(w, http.StatusOK, append(scratch, "{}\n"...))
	}
	return nil
}

// decode fills a from a body that may have the given fields.
func (f *httpFace) decode(a *args, body []byte, fields []string) error {
	object, err := parseJSON(body)
	if err != nil {
		return err
	}
	return object.fields(fields, func(field string, v value) (err error) {
		switch field {
		case "all":
			a.all, err = f.decodeList(nil, field, v, bucket.MaxGroup)
			if err == nil && len(a.all) == 0 {
				err = bucket.Invalid(field, "must name at least one limit")
			}
		case "checks":
			room := make([]bucket.Request, 0, min(bytes.Count(v, []byte("{")), bucket.MaxBatch))
			a.checks, err = f.decodeList(room, field, v, bucket.MaxBatch)
		case "wait":
			a.wait, err = v.duration(field)
		case "book":
			a.book, err = v.duration(field)
		case "booking":
			a.booking, err = v.text(field)
		case "for":
			a.period, err = v.duration(field)
			a.timed = true
		case "factor":
			a.factor, err = v.number(field)
		case "permit":
			a.permit, err = v.text(field)
		case "on_expiry":
			a.onExpiry, err = v.text(field)
		case "reservation":
			a.reservation, err = v.text(field)
		case "costs":
			a.costs, err = v.costs(field)
		case "name":
			a.name, err = v.text(field)
		case "line":
			a.line, err = v.text(field)
		case "cursor":
			a.cursor, err = v.text(field)
		case "remove":
			a.remove, err = v.boolean(field)
		case "rule":
			if err = f.decodeField(&a.Request, field, v); slices.Contains(fields, "remove") { // Only an override has that.
				a.rule = v
			}
		default:
			err = f.decodeField(&a.Request, field, v)
			a.zeroCost = a.zeroCost || field == "cost" && a.Cost == 0
		}
		return err
	})
}

// decodeField sets one of itemFields.
func (f *httpFace) decodeField(r *bucket.Request, field string, v value) (err error) {
	switch field {
	case "limit":
		r.Limit, err = v.text(field)
	case "key":
		r.Key, err = v.text(field)
	case "cost":
		r.Cost, err = v.integer(field)
	case "id":
		r.ID, err = v.text(field)
	case "tier":
		r.Tier, err = v.text(field)
	case "class":
		r.Class, err = v.text(field)
	case "fair_key":
		r.FairKey, err = v.text(field)
	case "priority":
		var n int64
		if n, err = v.integer(field); n < math.MinInt32 || n > math.MaxInt32 {
			return bucket.Invalid(field, "must fit in 32 bits, not %d", n)
		}
		r.Priority = int(n)
	case "anchor":
		var text string
		if text, err = v.text(field); err == nil && text != "" {
			r.Anchor, err = parseAnchor(text)
		}
	case "rule":
		r.Rule, err = f.rules.fromJSON(v)
	}
	return err
}

// decodeList appends the valid requests of an array to reqs.
func (f *httpFace) decodeList(reqs []bucket.Request, list string, array value, limit int) ([]bucket.Request, error) {
	err := array.items(list, limit, func(item value) error {
		reqs = append(reqs, bucket.Request{})
		r := &reqs[len(reqs)-1]
		if err := item.fields(itemFields, func(field string, v value) error { return f.decodeField(r, field, v) }); err != nil {
			return err
		}
		return r.Validate()
	})
	return reqs, err
}

func writeDecision(w http.ResponseWriter, status int, scratch []byte, d *bucket.Decision) {
	writeBody(w, status, append(appendDecision(scratch, new(describe(d, nil))), '\n'))
}

// writeBatch sends its answer a buffer at a time, so that a slow reader pins little memory.
func writeBatch(w http.ResponseWriter, scratch []byte, reqs []bucket.Request, results []bucket.Result) {
	w.Header().Set("Content-Type", "application/json")
	out := append(scratch, `{"results":[`...)
	for i := range results {
		if i > 0 {
			out = append(out, ',')
		}
		out = appendDecision(out, new(describeItem(&reqs[i], &results[i])))
		if len(out) > cap(out)-checkBytes {
			if _, err := w.Write(out); err != nil {
				return // The client has gone.
			}
			out = out[:0]
		}
	}
	_, _ = w.Write(append(out, "]}\n"...))
}

// takeIdempotencyKey makes the header Idempotency-Key the request ID of an operation that can have one.
func (a *args) takeIdempotencyKey(op ops.Op, header http.Header) error {
	values := header["Idempotency-Key"]
	if len(values) == 0 || op != ops.Check && op != ops.Reserve && op != ops.Charge && op != ops.Refund && op != ops.Batch {
		return nil
	}
	id := values[0]
	if n := len(id); n >= 2 && id[0] == '"' && id[n-1] == '"' { // The IETF's draft quotes it, and most callers do not.
		id = id[1 : n-1]
	}
	switch {
	case len(values) > 1:
		return bucket.Invalid("id", "the header Idempotency-Key is given twice")
	case id == "":
		return nil
	case a.ID != "" && a.ID != id:
		return bucket.Invalid("id", "differs from the header Idempotency-Key; give one of the two")
	}
	a.ID = id
	for i := range a.checks { // Two checks of one batch are not repeats of each other.
		if a.checks[i].ID == "" {
			a.checks[i].ID = id + "/" + strconv.Itoa(i)
		}
	}
	return nil
}
