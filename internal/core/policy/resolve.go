package policy

import (
	"slices"
	"strings"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/buckets"
)

// Resolve validates req and returns the spec that applies to it, and the key
// of its bucket, in the limit's key form, and a hash if the rule hashes keys.
// Scale and throttles are applied to the rule. Errors are *bucket.FieldError.
//
// Equal requests get the same pointer until something changes. For a rule that
// it has seen, Resolve takes no lock, and allocates only a key that it hashes or spells anew.
func (p *Policy) Resolve(req *bucket.Request) (spec *buckets.Spec, key string, err error) {
	// Otherwise a user could take another's hash as a name, and a reset after each of
	// their good logins would clear the other's lockout. Such a name never gets that far.
	if isHash(req.Key) && !p.shadows(req) {
		if at, _ := p.locateHash(req); at.Spec != nil { // An error comes again below.
			return nil, "", errHashAsKey()
		}
	}
	return p.resolve(req, false)
}

// resolve is Resolve. hashed says that req.Key is a hash already.
func (p *Policy) resolve(req *bucket.Request, hashed bool) (spec *buckets.Spec, key string, err error) {
	if len(req.Key) > bucket.MaxKeyBytes || uint64(req.Cost) > bucket.MaxCost || len(req.Tier) > bucket.MaxNameBytes {
		return nil, "", req.Validate()
	}
	l := p.file.Load().limits[req.Limit]
	switch {
	case l != nil && req.Rule.IsZero():
	case l != nil:
		return nil, "", bucket.Invalid("rule", "the limits file defines %q, so a call cannot give it a rule", l.own.Name)
	case req.Rule.IsZero():
		return nil, "", unknownLimit(req.Limit)
	default:
		own, err := p.cache.get(req.Limit, &req.Rule, factors{1, 1})
		if err != nil {
			return nil, "", err
		}
		l = &limit{own: own, windowed: own.Rule.Algorithm == bucket.Fixed}
	}
	if key = req.Key; l.own.Rule.KeyForm != bucket.KeyExact && !hashed {
		if key, err = formCallersKey(&l.own.Rule, key); err != nil {
			return nil, "", err
		}
	}
	if len(l.keys) == 0 && req.Tier == "" && !l.own.Rule.HashKeys && p.tunings.empty() {
		spec = l.own // Most requests have only one rule to choose from, and skip the call.
	} else if spec, key, err = p.choose(l, key, req.Tier, hashed); err != nil {
		return nil, "", err
	}
	if !req.Anchor.IsZero() {
		if spec, err = p.anchor(l, spec, req.Anchor); err != nil {
			return nil, "", err
		}
	}
	if req.Class != "" {
		if err := checkClass(req.Class, l.own, spec); err != nil {
			return nil, "", err
		}
	}
	return spec, key, nil
}

// shadows reports whether req's whole limit is a shadow, which turns no key away.
func (p *Policy) shadows(req *bucket.Request) bool {
	if l := p.file.Load().limits[req.Limit]; l != nil {
		return l.own.Rule.Shadow
	}
	return req.Rule.Shadow
}

func errHashAsKey() error {
	return bucket.Invalid("key", "has the form of a hash, which under this limit may stand for another key")
}

// formCallersKey is FormKey for the key of a call, which a user may have chosen.
func formCallersKey(rule *bucket.Rule, key string) (string, error) {
	// The faces shorten a longer key to this length, by a hash of it as it was
	// spelled. Padding would then give one mailbox any number of buckets.
	if len(key) == bucket.MaxKeyBytes && !rule.Shadow {
		return "", bucket.Invalid("key", "must be under %d bytes long where a limit has a key_form", bucket.MaxKeyBytes)
	}
	key, err := FormKey(rule.KeyForm, key)
	if isHash(key) && !rule.Shadow { // A program may reset the name as it has stored it.
		return "", errHashAsKey()
	}
	return key, err
}

// choose is the one statement of which rule wins. It is the first of: the key's
// override, the key's rule in the file, the tier's, and the limit's own, which
// may have come with the call. hashed says that key has been hashed already.
// choose also returns the key of the bucket.
func (p *Policy) choose(l *limit, key, tier string, hashed bool) (*buckets.Spec, string, error) {
	keys := l.keys
	if hashed {
		keys = l.hashes
	}
	spec := l.inFile(keys, key, tier)

	var override *buckets.Spec
	t := p.tunings.get(l.own.Name)
	if !hashed && spec.Rule.HashKeys { // Every override can be found by the hash, so it is computed only once.
		key, hashed = hashKey(l.own.Name, key), true
	}
	if t != nil {
		override = t.overrideOf(l.own.Name, key, hashed)
	}
	if !hashed && override != nil && override.Rule.HashKeys {
		key = hashKey(l.own.Name, key)
	}
	if t == nil {
		return spec, key, nil
	}
	spec, err := p.applyTuning(t, l.own, spec, override, key)
	return spec, key, err
}

// overrideOf returns the key's override, or nil. hashed says that key is a hash.
func (t *tuning) overrideOf(limit, key string, hashed bool) *buckets.Spec {
	if hashed {
		return t.byHash.get(key)
	}
	override := t.byKey.get(key)
	if override == nil && t.concealed.Load() > 0 {
		return t.byHash.get(hashKey(limit, key))
	}
	return override
}

// factors returns what multiplies the rule of the resolved key.
func (t *tuning) factors(key string) factors {
	throttle := t.throttle.load()
	if f := t.keyThrottles.get(key); f != 0 {
		throttle = min(throttle, f)
	}
	return factors{t.scale.load(), throttle}
}

// applyTuning returns spec, or the override if there is one, scaled for the resolved key.
func (p *Policy) applyTuning(t *tuning, own, spec, override *buckets.Spec, key string) (*buckets.Spec, error) {
	by := t.factors(key)
	switch {
	case override != nil:
		// Inheriting here, and not when it is set, lets an override follow the file.
		rule := InheritOverride(override.Rule, &own.Rule)
		rule.HashKeys = override.Rule.HashKeys || spec.Rule.HashKeys
		return p.cache.get(own.Name, &rule, by)
	case by != factors{1, 1}:
		return p.cache.get(own.Name, &spec.Rule, by)
	}
	return spec, nil
}

// Vet returns the spec to use for a check that a client resolved to spec and
// key: this process's own resolution if its file defines the limit, else spec.
func (p *Policy) Vet(spec *buckets.Spec, key, tier string) (*buckets.Spec, error) {
	if len(key) > bucket.MaxKeyBytes || len(tier) > bucket.MaxNameBytes {
		return nil, checkNames(spec.Name, key, tier)
	}
	l := p.file.Load().limits[spec.Name]
	if l == nil {
		return spec, nil
	}
	chosen, _, err := p.choose(l, key, tier, spec.Rule.HashKeys)
	// An anchor that the file does not give came with the call.
	if at := spec.Rule.Anchor; err == nil && !at.IsZero() && chosen.Rule.Algorithm == bucket.Fixed && string(chosen.Wire) != string(spec.Wire) {
		return p.anchor(l, chosen, at)
	}
	return chosen, err
}

// checkClass also accepts a class of the limit where the key's rule has no
// classes, since the caller cannot know that a key is, say, unlimited.
func checkClass(class string, own, spec *buckets.Spec) error {
	classes := spec.Rule.Classes
	if len(classes) == 0 {
		classes = own.Rule.Classes
	}
	if slices.ContainsFunc(classes, func(c bucket.Class) bool { return c.Name == class }) {
		return nil
	}
	if len(classes) == 0 {
		return bucket.Invalid("class", "limit %q has no classes", own.Name)
	}
	names := make([]string, len(classes))
	for i, c := range classes {
		names[i] = c.Name
	}
	return bucket.Invalid("class", "unknown class %.64q; limit %q has %q", strings.Clone(class), own.Name, names)
}

// checkNames validates a limit's name, and a key and tier of it.
func checkNames(limit, key, tier string) error {
	return (&bucket.Request{Limit: limit, Key: key, Tier: tier}).Validate()
}

func unknownLimit(name string) error {
	if err := checkNames(name, "", ""); err != nil {
		return err
	}
	return bucket.Invalid("limit", "unknown limit %q: define it in the limits file, or give a rule with the call", strings.Clone(name))
}
