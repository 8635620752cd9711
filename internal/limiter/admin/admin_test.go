package admin

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/limiter/stats"
)

// spy is a Node that counts the calls that change something.
type spy struct{ changes int }

func (s *spy) change() error { s.changes++; return nil }

func (s *spy) Forget(string) error                                             { return s.change() }
func (s *spy) SetOverride(string, string, bucket.Rule) error                   { return s.change() }
func (s *spy) SetOverrideFor(string, string, bucket.Rule, time.Duration) error { return s.change() }
func (s *spy) SetScale(string, float64) error                                  { return s.change() }
func (*spy) Members() []api.Member                                             { return nil }
func (*spy) Limits() ([]Limit, error)                                          { return nil, nil }
func (*spy) ClusterStats(context.Context) ([]stats.Totals, error)              { return nil, nil }

func (*spy) TopBy(context.Context, string, int, api.Rank) ([]api.KeyCount, error) { return nil, nil }

func (*spy) Usage(context.Context, api.UsageRequest) (api.UsageResponse, error) {
	return api.UsageResponse{}, nil
}

func (*spy) ExportPage(context.Context, api.ExportRequest) (api.ExportResponse, error) {
	return api.ExportResponse{}, nil
}

func (s *spy) ImportLine(context.Context, api.ImportRequest) (api.ImportResponse, error) {
	return api.ImportResponse{}, s.change()
}

func encode(tb testing.TB, op ops.Op) []byte {
	body, err := (&question{op: op, key: "k", rule: bucket.FixedWindow(1, time.Hour)}).append(codec.Uint(nil, 7))
	if err != nil {
		tb.Fatal(err)
	}
	return body
}

func TestPermissionsAreTheTables(t *testing.T) {
	for op := range ops.All {
		for _, has := range []ops.Permissions{ops.Anyone, ops.CanCheck, ops.Client, ops.Admin} {
			var n spy
			in := codec.NewReader(Serve(t.Context(), &n, &ops.Caller{Can: has}, func(ops.Event) {}, encode(t, op)))
			if id, err := in.Uint(), readError(&in); id != 7 || errors.Is(err, bucket.ErrForbidden) == has.Allow(op) || !has.Allow(op) && n.changes > 0 {
				t.Errorf("%v with %b: reply %d, %v, after %d changes", op, has, id, err, n.changes)
			}
		}
	}
}

func FuzzAClientChangesNothing(f *testing.F) {
	for _, op := range []ops.Op{ops.Override, ops.Import, ops.Usage, ops.Unknown} {
		f.Add(encode(f, op))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		var n spy
		if Serve(t.Context(), &n, &ops.Caller{Can: ops.Client}, func(ops.Event) {}, body); n.changes > 0 {
			t.Error("a client has changed the cluster")
		}
		in := codec.NewReader(body)
		readList(&in, readLimit)
	})
}
