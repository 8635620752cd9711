package admin

import (
	"context"
	"fmt"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/internal/backup"
	"github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/limiter/stats"
)

// Serve has n answer the question of the caller who, tells audit, and
// returns the reply. That is the question's number, an error, and the result.
func Serve(ctx context.Context, n Node, who *ops.Caller, audit func(ops.Event), body []byte) (reply []byte) {
	in := codec.NewReader(body)
	id, q := in.Uint(), readQuestion(&in)
	if in.Err() != nil {
		return Refuse(body, malformed("the node cannot read the call or its rule"))
	}
	err := who.May(q.op)
	if q.op.Reach() == ops.NamedLimits {
		err = who.MayUse(q.op, q.Limit)
	}
	var result []byte
	if err == nil {
		result, err = q.answer(ctx, n, who)
	}
	e := ops.Event{Caller: *who, Op: q.op, Err: err, Limit: q.Limit, Key: q.key, Rule: q.rule, Factor: q.factor, For: q.period}
	if q.op == ops.Forget {
		e.Key, e.Member = "", q.key
	}
	audit(e)
	return append(appendError(codec.Uint(nil, id), err), result...)
}

// Refuse returns the reply that fails a question with err.
func Refuse(body []byte, err error) (reply []byte) {
	in := codec.NewReader(body)
	return appendError(codec.Uint(nil, in.Uint()), err)
}

// OpOf returns the operation that a question asks for.
func OpOf(body []byte) ops.Op {
	in := codec.NewReader(body)
	in.Uint()
	return readOp(&in)
}

// TooLong reports whether body is longer than any question of its kind.
func TooLong(body []byte) bool {
	if OpOf(body) == ops.Import {
		return len(body) > maxQuestionBytes+backup.MaxLine
	}
	return len(body) > maxQuestionBytes
}

func (q *question) answer(ctx context.Context, n Node, who *ops.Caller) (result []byte, err error) {
	switch q.op {
	case ops.Members:
		return appendJSON(nil, n.Members()), nil
	case ops.Forget:
		return nil, n.Forget(q.key)
	case ops.Limits:
		limits, err := n.Limits()
		return appendList(nil, ops.Within(who.Limits, limits, func(l Limit) string { return l.Name }), appendLimit), ReloadErrorFor(who, err)
	case ops.Top:
		keys, err := n.TopBy(ctx, q.Limit, q.Count, q.rank)
		return stats.AppendKeys(nil, keys[:min(len(keys), stats.MaxKeysRead)]), err
	case ops.Usage:
		page, err := n.Usage(ctx, q.UsageRequest)
		return codec.Bytes(appendList(nil, page.Keys, AppendKeyUsage), page.Next), err
	case ops.Stats:
		totals, err := n.ClusterStats(ctx)
		return AppendTotals(nil, ops.Within(who.Limits, totals, func(t stats.Totals) string { return t.Name })), err
	case ops.Override:
		if q.expires {
			return nil, n.SetOverrideFor(q.Limit, q.key, q.rule, q.period)
		}
		return nil, n.SetOverride(q.Limit, q.key, q.rule)
	case ops.Export:
		page, err := n.ExportPage(ctx, api.ExportRequest{Cursor: q.Cursor})
		return appendExportPage(nil, &page), err
	case ops.Import:
		res, err := n.ImportLine(ctx, api.ImportRequest{Line: q.line, Cursor: q.Cursor})
		return appendJSON(nil, res), err
	case ops.Scale:
		return nil, n.SetScale(q.Limit, q.factor)
	}
	return nil, fmt.Errorf("rlnode: %v is not a call on the cluster", q.op)
}

// AppendTotals appends the encoding of totals.
func AppendTotals(b []byte, totals []stats.Totals) []byte {
	return appendList(b, totals, func(b []byte, t *stats.Totals) []byte { return t.Append(b) })
}

// ReadTotals reverses AppendTotals. The caller checks in.Err.
func ReadTotals(in *codec.Reader) []stats.Totals { return readList(in, stats.ReadTotals) }
