package server

import (
	"crypto/subtle"
	"math"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/frontend"
)

// limitParams describe one request. Each may be given for every limit, and as
// in "key.route" for one.
var limitParams = []string{"key", "key_header", "cost", "tier", "tier_header", "class", "priority", "fair_key", "fair_key_header", "anchor", "anchor_header"}

var authParams = append([]string{"limit", "id", "id_header", "wait", "status", "unavailable", "trusted", "ipv6_prefix"}, limitParams...)

// authQuery is a proxy's question.
type authQuery struct {
	url.Values
	r       *http.Request
	clients frontend.Clients
	wait    time.Duration
	refusal int // This is the status of a refusal, or 0 for the usual one.
	// ownAuthorization says that the Authorization header is the proxy's credential.
	ownAuthorization bool
}

func parseAuthQuery(r *http.Request) (*authQuery, error) {
	values, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, bucket.Invalid("query", "%v", err)
	}
	q := &authQuery{Values: values, r: r}
	if err := q.checkNames(); err != nil {
		return nil, err
	}
	if q.Has("unavailable") && q.Get("unavailable") != "close" {
		return nil, bucket.Invalid("unavailable", `must be "close", or be left out for a 503`)
	}
	if q.refusal, err = q.between("status", 400, 599); err != nil {
		return nil, err
	}
	if q.clients.IPv6Prefix, err = q.between("ipv6_prefix", 1, 128); err != nil {
		return nil, err
	}
	if q.Has("wait") {
		if q.wait, err = time.ParseDuration(q.Get("wait")); err != nil {
			return nil, bucket.Invalid("wait", "must be a duration such as 500ms or 2s, not %.32q", q.Get("wait"))
		}
	}
	for _, text := range values["trusted"] {
		p, err := netip.ParsePrefix(text)
		if err != nil {
			return nil, bucket.Invalid("trusted", "must be a network such as 10.0.0.0/8, not %.64q", text)
		}
		q.clients.Trusted = append(q.clients.Trusted, p)
	}
	return q, nil
}

// checkNames refuses a parameter that would otherwise be ignored.
func (q *authQuery) checkNames() error {
	limits := q.Values["limit"]
	if len(limits) > bucket.MaxGroup {
		return tooMany("limit", bucket.MaxGroup)
	}
	for name, values := range q.Values {
		param, limit, forOne := strings.Cut(name, ".")
		switch {
		case !slices.Contains(authParams, param) || forOne && !slices.Contains(limitParams, param):
			return unknownField(name, authParams)
		case forOne && !slices.Contains(limits, limit):
			return bucket.Invalid(quoteName(name), "is for a limit that no limit= names")
		case len(values) > 1 && param != "limit" && param != "trusted" && param != "key_header":
			return bucket.Invalid(param, "is given twice")
		case len(values) > bucket.MaxGroup && param == "key_header":
			return tooMany(param, bucket.MaxGroup)
		}
	}
	if len(limits) == 0 {
		return bucket.Invalid("limit", "is required")
	}
	return nil
}

// between returns 0 for a parameter that is absent.
func (q *authQuery) between(name string, least, most int) (int, error) {
	n, err := queryInt(q.Values, name)
	if err == nil && q.Has(name) && (n < least || n > most) {
		err = bucket.Invalid(name, "must be from %d to %d", least, most)
	}
	return n, err
}

// requests returns one request for each limit in the query.
func (q *authQuery) requests() ([]bucket.Request, error) {
	reqs := make([]bucket.Request, len(q.Values["limit"]))
	for i, limit := range q.Values["limit"] {
		if err := q.fill(&reqs[i], limit); err != nil {
			return nil, err
		}
	}
	var err error
	reqs[0].ID, err = q.id()
	return reqs, err
}

// id returns the request ID as a brief one. A proxy retries within seconds, and sends an ID with every request.
func (q *authQuery) id() (string, error) {
	id, err := q.text("id", "")
	if err != nil || id == "" {
		return "", err
	}
	if len(id) > bucket.MaxIDBytes {
		return "", bucket.Invalid("id", "must be at most %d bytes long, not %d", bucket.MaxIDBytes, len(id))
	}
	return frontend.FitKey(bucket.BriefIDPrefix+id, bucket.MaxIDBytes), nil
}

func (q *authQuery) fill(req *bucket.Request, limit string) (err error) {
	// scope returns ".LIMIT" if the limit has a parameter, or its header, of its own.
	scope := func(param string) string {
		if q.Has(param+"."+limit) || q.Has(param+"_header."+limit) {
			return "." + limit
		}
		return ""
	}
	req.Limit, req.Class = limit, q.Get("class"+scope("class"))
	if req.Key, err = q.key(scope("key")); err != nil {
		return err
	}
	if req.Key != "" && q.isProxyToken(req.Key) { // It got here by some other header or parameter.
		req.Key = frontend.Fingerprint("Authorization", req.Key)
	}
	if req.Tier, err = q.text("tier", scope("tier")); err != nil {
		return err
	}
	if req.FairKey, err = q.text("fair_key", scope("fair_key")); err != nil {
		return err
	}
	req.FairKey = frontend.FitKey(req.FairKey, bucket.MaxKeyBytes)
	cost, err := queryInt(q.Values, "cost"+scope("cost"))
	if err != nil {
		return err
	}
	req.Cost = int64(cost)
	if req.Priority, err = q.between("priority"+scope("priority"), math.MinInt32, math.MaxInt32); err != nil {
		return err
	}
	anchor, err := q.text("anchor", scope("anchor"))
	if err == nil && anchor != "" {
		req.Anchor, err = parseAnchor(anchor)
	}
	if err != nil {
		return err
	}
	return req.Validate()
}

// text returns the parameter, or the header that its twin names.
func (q *authQuery) text(param, scope string) (string, error) {
	twin := param + "_header" + scope
	switch name := q.Get(twin); {
	case !q.Has(twin):
		return q.Get(param + scope), nil
	case frontend.IsCredential(name) && param != "fair_key": // Only a hash of a fair key leaves this process.
		return "", bucket.Invalid(param+"_header", "must not name a credential, as %s is", name)
	default:
		return q.header(param, scope, name)
	}
}

// header returns "" for a header that is missing. A repeated one is refused,
// since the application might read the other line.
func (q *authQuery) header(param, scope, name string) (string, error) {
	switch {
	case q.Has(param + scope):
		return "", bucket.Invalid(param+"_header", "goes in place of %s", param)
	case name == "":
		return "", bucket.Invalid(param+"_header", "must name a header")
	case strings.EqualFold(name, "Host"):
		return "", bucket.Invalid(param+"_header", "Host names this node and not the site; have the proxy set X-Forwarded-Host, and name that")
	case len(q.r.Header.Values(name)) > 1:
		return "", bucket.Invalid(param, "the header %.64s is given twice", name)
	}
	return q.r.Header.Get(name), nil
}

// key returns the parameter, or the headers that it names, or else the client's address.
// The address also stands in for a header that is missing, as it does in package middleware.
func (q *authQuery) key(scope string) (string, error) {
	names := q.Values["key_header"+scope]
	address := func() string { return q.clients.OfProxied(q.r) }
	switch {
	case len(names) > 0:
	case q.Has("key" + scope):
		return q.Get("key" + scope), nil
	default:
		return address(), nil
	}
	parts := make([]string, len(names))
	for i, name := range names {
		if strings.EqualFold(name, proxyTokenHeader) || strings.EqualFold(name, "Authorization") && q.ownAuthorization {
			return "", bucket.Invalid("key_header", "%s holds the proxy's own credential; send that as %s, and pass the client's Authorization on unchanged", name, proxyTokenHeader)
		}
		value, err := q.header("key", scope, name)
		if err != nil {
			return "", err
		}
		if frontend.IsCredential(name) {
			value = frontend.Fingerprint(name, value)
		}
		parts[i] = frontend.OrAnonymous(value, address)
	}
	key := parts[0]
	if len(parts) > 1 {
		key = frontend.JoinKey(parts...)
	}
	return frontend.FitKey(key, bucket.MaxKeyBytes), nil // A header can be longer than a key may be.
}

func (q *authQuery) isProxyToken(text string) bool {
	own := q.r.Header.Get(proxyTokenHeader)
	if q.ownAuthorization {
		_, own, _ = strings.Cut(q.r.Header.Get("Authorization"), " ")
	}
	return subtle.ConstantTimeCompare([]byte(strings.TrimPrefix(text, "Bearer ")), []byte(strings.TrimSpace(own))) == 1
}
