package server

import (
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/rlnode/rlnode/bucket"
)

func (f *httpFace) getMembers(w http.ResponseWriter, _ *http.Request, _ []byte) error {
	return writeJSON(w, f.members())
}

func (f *httpFace) getLimits(w http.ResponseWriter, _ *http.Request, _ []byte) error {
	return writeJSON(w, f.limits())
}

func (f *httpFace) getStats(w http.ResponseWriter, r *http.Request, _ []byte) error {
	stats, err := f.stats(r.Context())
	if err != nil {
		return err
	}
	return writeJSON(w, stats)
}

func (f *httpFace) getTop(w http.ResponseWriter, r *http.Request, _ []byte) error {
	q, err := parseQuery(r, []string{"limit", "count"})
	if err != nil {
		return err
	}
	count, err := queryInt(q, "count")
	if err != nil {
		return err
	}
	top, err := f.top(r.Context(), q.Get("limit"), count)
	if err != nil {
		return err
	}
	return writeJSON(w, top)
}

func (f *httpFace) postOverride(w http.ResponseWriter, _ *http.Request, body []byte) error {
	var a args
	if err := f.decode(&a, body, []string{"limit", "key", "rule", "remove"}); err != nil {
		return err
	}
	return writeDone(w, f.override(a.Limit, a.Key, a.Rule, a.remove))
}

func (f *httpFace) postScale(w http.ResponseWriter, _ *http.Request, body []byte) error {
	var a args
	if err := f.decode(&a, body, []string{"limit", "factor"}); err != nil {
		return err
	}
	return writeDone(w, f.scale(a.Limit, a.factor))
}

func (f *httpFace) postForget(w http.ResponseWriter, _ *http.Request, body []byte) error {
	var a args
	if err := f.decode(&a, body, []string{"name"}); err != nil {
		return err
	}
	return writeDone(w, f.forget(a.name))
}

// parseQuery is as strict with a query as decode is with a body. Of the known
// parameters, only those in lists may be repeated.
func parseQuery(r *http.Request, known []string, lists ...string) (url.Values, error) {
	q, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, bucket.Invalid("query", "%v", err)
	}
	for name, values := range q {
		if !slices.Contains(known, name) {
			return nil, unknownField(name, known)
		}
		if len(values) > 1 && !slices.Contains(lists, name) {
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
