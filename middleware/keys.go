package middleware

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"net"
	"net/http"
	"net/url"
	"path"
	"strings"

	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/rlnode/rlnode/internal/frontend"
)

// ByHeader keys by a header or by gRPC metadata, such as a tenant's name.
// Clients can send any value, so check it before the guard, or add a limit
// [ByClientAddr].
//
// A header with the name of a secret, such as Authorization or X-Api-Key, gives
// a hash of its value, as it does for a proxy.
func ByHeader(name string) func(Call) string {
	read := header(name)
	if frontend.IsCredential(name) {
		return func(c Call) string { return frontend.Fingerprint(name, read(c)) }
	}
	return read
}

func header(name string) func(Call) string {
	name = http.CanonicalHeaderKey(name)
	return func(c Call) string { return c.Header(name) }
}

// ByAPIKey keys by the credential in a header, less any scheme such as
// "Bearer". The key is the first 32 hex digits of the credential's SHA-256, so
// the secret never reaches the cluster, its disks or its reports.
//
// A header of over two words counts as missing. Otherwise a client could vary
// a word that the application ignores, and get a new budget each time.
func ByAPIKey(name string) func(Call) string {
	read := header(name)
	return func(c Call) string {
		secret, words := "", 0
		for secret = range strings.FieldsSeq(read(c)) {
			words++
		}
		if words == 0 || words > 2 {
			return ""
		}
		sum := sha256.Sum256([]byte(secret))
		return hex.EncodeToString(sum[:16])
	}
}

// ByClientAddr keys by the client's IPv4 address or IPv6 network. It believes
// X-Forwarded-For only from [Inbound.TrustedProxies]. Called by a handler, it
// gives the key that the guard in front has used. An outgoing request has no client.
func ByClientAddr(c Call) string {
	if c.outbound {
		return ""
	}
	ctx := c.context()
	clients := c.guard.clients(FromContext(ctx))
	if c.HTTP != nil {
		return clients.OfRequest(c.HTTP)
	}
	var remote net.Addr
	if p, ok := peer.FromContext(ctx); ok {
		remote = p.Addr
	}
	return clients.OfPeer(remote, metadata.ValueFromIncomingContext(ctx, "x-forwarded-for"))
}

// ByRoute keys by the full name of a gRPC method, by what [Inbound.Route] says,
// or by the pattern of an [http.ServeMux] that the guard wraps or stands behind,
// such as "GET /users/{id}".
//
// In front of another router it keys by the path with "*" for each part that
// varies. It learns those from the patterns that the router leaves in
// [http.Request.Pattern], and otherwise takes each segment with a digit for one.
// For an outgoing request it is [ByPath].
func ByRoute(c Call) string {
	switch {
	case c.HTTP == nil || c.outbound:
		return ByPath(c)
	case c.guard != nil && c.guard.cfg.Route != nil:
		return c.guard.cfg.Route(c.HTTP)
	case c.mux != nil:
		_, pattern := c.mux.Handler(c.HTTP)
		return pattern
	case c.HTTP.Pattern != "" || c.guard == nil:
		return c.HTTP.Pattern
	}
	if *c.route == "" {
		*c.route = c.guard.routes.of(c.HTTP)
	}
	return *c.route
}

// ByPath keys by the cleaned path, or by the full name of a gRPC method. A client
// can invent paths, so on incoming requests it bounds nothing by itself.
func ByPath(c Call) string {
	if c.HTTP == nil {
		return c.method
	}
	return path.Clean("/" + c.HTTP.URL.Path)
}

// ByHost keys by the host that a request is addressed to, without its port.
// For an outgoing request that is the host of its URL.
func ByHost(c Call) string {
	var u url.URL
	switch {
	case c.HTTP == nil:
		u.Host = c.Header(":authority")
	case c.outbound:
		u.Host = c.HTTP.URL.Host
	default:
		u.Host = cmp.Or(c.HTTP.Host, c.HTTP.URL.Host)
	}
	return strings.ToLower(strings.TrimSuffix(u.Hostname(), "."))
}

// Join keys by several things at once, such as tenant and route, with "|" between them.
func Join(keys ...func(Call) string) func(Call) string {
	return func(c Call) string {
		parts := make([]string, 0, 4)
		for _, key := range keys {
			parts = append(parts, keyOf(c, key))
		}
		return frontend.JoinKey(parts...)
	}
}

func keyOf(c Call, read func(Call) string) string {
	return frontend.OrAnonymous(read(c), func() string { return ByClientAddr(c) })
}
