package server

import (
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/limitsfile"
)

// decodeQuery fills a from a query that may have the given fields. A call that has none ignores its query.
func decodeQuery(a *args, r *http.Request, fields []string) error {
	if len(fields) == 0 {
		return nil
	}
	q, err := parseQuery(r, fields)
	if err != nil {
		return err
	}
	a.Limit, a.rank, a.prefix, a.cursor = q.Get("limit"), api.Rank(q.Get("by")), q.Get("prefix"), q.Get("cursor")
	if text := q.Get("near"); text != "" {
		if a.near, err = limitsfile.ParseShare(text); err != nil {
			return bucket.Invalid("near", "%v", err)
		}
	}
	if q.Has("paused") {
		if a.paused, err = strconv.ParseBool(q.Get("paused")); err != nil {
			return bucket.Invalid("paused", "must be true or false, not %.32q", q.Get("paused"))
		}
	}
	a.count, err = queryInt(q, "count")
	return err
}

// parseQuery is as strict with a query as decode is with a body.
func parseQuery(r *http.Request, known []string) (url.Values, error) {
	q, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, bucket.Invalid("query", "%v", err)
	}
	for name, values := range q {
		if !slices.Contains(known, name) {
			return nil, unknownField(name, known)
		}
		if len(values) > 1 {
			return nil, bucket.Invalid(name, "is given twice")
		}
	}
	return q, nil
}

// queryInt returns 0 for a parameter that is absent.
func queryInt(q url.Values, name string) (int, error) {
	if !q.Has(name) {
		return 0, nil
	}
	n, err := strconv.Atoi(q.Get(name))
	if err != nil {
		return 0, bucket.Invalid(name, "must be a whole number, not %.32q", q.Get(name))
	}
	return n, nil
}
