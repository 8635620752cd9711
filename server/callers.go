package server

import (
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/stream/secret"
)

// Caller names a program or a person, and says what it may do. It is known by
// any of its tokens, or by its certificate.
type Caller struct {
	Name   string   // as the audit log gives it
	Tokens []string // bearer tokens
	// Certificate is a common name, or a DNS, e-mail or URI name, in a certificate from the client CA.
	Certificate string
	// Limits has patterns of the limits that it may touch, in which "*" stands for any text. Nil means every limit.
	Limits []string
	// Can has some of "check", "adjust", "read", "metrics" and "admin". The last includes the others.
	Can []string
	// Suspended makes its tokens and certificate grant nothing, unless another Caller has them, even
	// where the Config would let them in. Its other fields are then ignored.
	Suspended bool
}

// The names of the callers that no [Caller] describes. A Caller's name cannot start as these do.
const (
	anyoneName = "(anyone)"
	clientName = "(client)"
	adminName  = "(admin)"
)

// grants is what a server was last told about its callers.
type grants struct {
	tokens, adminTokens []string
	callers             []Caller
	// named says that callers were ever given. From then on the client CA's signature alone
	// grants nothing, or striking a caller out would leave it a client of every limit.
	named bool
}

// clone returns a copy of g that its giver cannot change.
func (g grants) clone() grants {
	g.tokens, g.adminTokens, g.callers = slices.Clone(g.tokens), slices.Clone(g.adminTokens), slices.Clone(g.callers)
	for i := range g.callers {
		c := &g.callers[i]
		c.Tokens, c.Limits, c.Can = slices.Clone(c.Tokens), slices.Clone(c.Limits), slices.Clone(c.Can)
	}
	return g
}

// directory finds the caller that a credential stands for. It never changes.
type directory struct {
	// Tokens are found by their digests, so the time that it takes says nothing of their text.
	byToken       map[[sha256.Size]byte]ops.Caller
	byCertificate map[string]ops.Caller
	adminNames    []string
	named         bool          // See grants.
	open          bool          // No credential has ever been configured, so everyone is an admin.
	replaced      chan struct{} // closed once a newer directory applies
}

// errShared goes with a directory that can be used, in which a credential of two callers is neither's.
var errShared = errors.New("so it lets neither in")

func newDirectory(g grants, adminNames []string) (*directory, error) {
	d := &directory{
		byToken: map[[sha256.Size]byte]ops.Caller{}, byCertificate: map[string]ops.Caller{},
		adminNames: adminNames, named: g.named, replaced: make(chan struct{}),
	}
	if err := errors.Join(secret.CheckTokens("token", g.tokens), secret.CheckTokens("admin token", g.adminTokens)); err != nil {
		return nil, err
	}
	for _, token := range g.tokens {
		d.byToken[sha256.Sum256([]byte(token))] = ops.Caller{Name: clientName, Can: ops.Client}
	}
	for _, token := range g.adminTokens {
		d.byToken[sha256.Sum256([]byte(token))] = ops.Caller{Name: adminName, Can: ops.Admin}
	}
	for _, c := range g.callers {
		if !c.Suspended {
			continue
		}
		for _, token := range c.Tokens {
			delete(d.byToken, sha256.Sum256([]byte(token)))
		}
		if c.Certificate != "" {
			d.byCertificate[c.Certificate] = ops.Caller{}
		}
	}
	var shared error
	names, tokenOwners, certificateOwners := map[string]bool{}, map[[sha256.Size]byte]string{}, map[string]string{}
	for i := range g.callers {
		c := &g.callers[i]
		if c.Suspended {
			continue
		}
		who, err := c.compile()
		if err == nil && names[c.Name] {
			err = bucket.Invalid("name", "is given twice")
		}
		if err != nil {
			return nil, fmt.Errorf("caller %.64q: %w", c.Name, err)
		}
		names[c.Name] = true
		for _, token := range c.Tokens {
			shared = errors.Join(shared, assign(d.byToken, tokenOwners, sha256.Sum256([]byte(token)), who, "token"))
		}
		if c.Certificate != "" {
			shared = errors.Join(shared, assign(d.byCertificate, certificateOwners, c.Certificate, who, "certificate name"))
		}
	}
	return d, shared
}

// assign gives a credential to who. owners has the first caller of each.
func assign[K comparable](index map[K]ops.Caller, owners map[K]string, credential K, who ops.Caller, what string) error {
	switch first, taken := owners[credential]; {
	case !taken:
		index[credential], owners[credential] = who, who.Name
	case first != who.Name:
		index[credential] = ops.Caller{}
		return fmt.Errorf("callers %q and %q have the same %s, %w", first, who.Name, what, errShared)
	}
	return nil
}

func (c *Caller) compile() (who ops.Caller, err error) {
	if c.Name == "" || len(c.Name) > bucket.MaxNameBytes || strings.ContainsAny(c.Name[:1], "(-") || !printable(c.Name) {
		return who, bucket.Invalid("name", `must be printable text of 1 to %d bytes, and not start with "(" or "-"`, bucket.MaxNameBytes)
	}
	who.Name = c.Name
	if who.Can, err = ops.ParsePermissions(c.Can); err == nil && c.Limits != nil {
		who.Limits, err = ops.NewScope(c.Limits)
	}
	return who, errors.Join(err, secret.CheckTokens("token", c.Tokens))
}

// identify returns the caller that the Authorization header shows, or else the connection's
// certificate. The two never add up, but an admin's certificate outranks a client's token.
// cert is nil if the connection has none that is trusted.
func (d *directory) identify(authorization []string, cert *x509.Certificate) ops.Caller {
	if d.open {
		return ops.Caller{Name: anyoneName, Can: ops.Admin}
	}
	who := d.bearer(authorization)
	if cert != nil && (who.Can == ops.Anyone || who.Name == clientName) {
		if certified := d.certified(cert); who.Can == ops.Anyone || certified.Can == ops.Admin && certified.Limits.Whole() {
			return certified
		}
	}
	return who
}

func (d *directory) bearer(authorization []string) ops.Caller {
	if len(authorization) != 1 {
		return ops.Caller{}
	}
	scheme, token, _ := strings.Cut(authorization[0], " ")
	digest := sha256.Sum256([]byte(strings.TrimLeft(token, " ")))
	who := d.byToken[digest]
	if who.Can == ops.Anyone || !strings.EqualFold(scheme, "Bearer") {
		return ops.Caller{}
	}
	who.Credential = binary.LittleEndian.Uint64(digest[:])
	return who
}

// namesOf returns the names by which a certificate can be known. Some may be empty.
func namesOf(c *x509.Certificate) []string {
	names := append(append(append(make([]string, 0, 8), c.Subject.CommonName), c.DNSNames...), c.EmailAddresses...)
	for _, uri := range c.URIs {
		names = append(names, uri.String())
	}
	return names
}

// nameOf returns the first of c's names.
func nameOf(c *x509.Certificate) string { return cmp.Or(namesOf(c)...) }

// certified returns the caller of the first of c's names that has one.
func (d *directory) certified(c *x509.Certificate) ops.Caller {
	names := namesOf(c)
	var who ops.Caller
	if name := cmp.Or(names...); name != "" {
		who.Name, who.Credential = strings.ToValidUTF8(name, "\uFFFD"), xxhash.Sum64String(name)
	}
	for _, name := range names {
		if named, ok := d.byCertificate[name]; ok {
			named.Credential = who.Credential
			return named
		}
	}
	if slices.ContainsFunc(names, func(name string) bool { return slices.Contains(d.adminNames, name) }) {
		who.Can = ops.Admin
	} else if !d.named {
		who.Can = ops.Client
	}
	return who
}

func printable(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl)
}
