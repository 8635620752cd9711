package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/codec"
)

// file is a limits file, ready for requests. It is immutable.
type file struct {
	limits  map[string]*limit
	names   []string // of limits, in order
	encoded []byte
	digest  uint64
	bytes   int64
}

type limit struct {
	own         *buckets.Spec
	tiers, keys map[string]*buckets.Spec
	hashes      map[string]*buckets.Spec // This has the rules of keys again, by each key's hash.
	folded      map[string]*buckets.Spec // This has the rules of tiers again, by foldTier of each name.
	windowed    bool                     // One of its rules is a fixed window.
}

// inFile picks among the file's rules. keys is l.keys or l.hashes.
func (l *limit) inFile(keys map[string]*buckets.Spec, key, tier string) *buckets.Spec {
	if len(keys) > 0 {
		if spec := keys[key]; spec != nil {
			return spec
		}
	}
	if tier != "" {
		if spec := l.tiers[tier]; spec != nil {
			return spec
		}
		if spec := l.folded[foldTier(tier)]; spec != nil {
			return spec
		}
	}
	return l.own
}

// foldTier lets a plan's name come from a database or a header in any case.
func foldTier(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

func (p *Policy) newFile(limits map[string]*limit) *file {
	f := &file{limits: limits, names: slices.Sorted(maps.Keys(limits))}
	f.encoded, f.digest = f.append(nil, func(s *buckets.Spec) []byte { return s.Wire }), xxhash.Sum64(f.append(nil, p.meaning))
	f.bytes = f.weigh()
	return f
}

// meaning encodes a spec so that a default and the same value written out agree.
func (p *Policy) meaning(s *buckets.Spec) []byte {
	r := ruleOf(s)
	if r.Burst == r.Amount {
		r.Burst = 0
	}
	if r.MaxQueue == bucket.DefaultMaxQueue {
		r.MaxQueue = 0
	}
	slices.SortFunc(r.Classes, func(a, b bucket.Class) int { return strings.Compare(a.Name, b.Name) })
	if !r.Equal(&s.Rule) {
		if plain, err := p.zones.NewSpec(s.Name, r); err == nil {
			return plain.Wire
		}
	}
	return s.Wire
}

func (f *file) append(dst []byte, encode func(*buckets.Spec) []byte) []byte {
	dst = codec.Uint(dst, uint64(len(f.names)))
	for _, name := range f.names {
		l := f.limits[name]
		dst = codec.Bytes(dst, encode(l.own))
		for _, specs := range []map[string]*buckets.Spec{l.tiers, l.keys} {
			dst = codec.Uint(dst, uint64(len(specs)))
			for _, name := range slices.Sorted(maps.Keys(specs)) {
				dst = codec.Bytes(codec.Bytes(dst, name), encode(specs[name]))
			}
		}
	}
	return dst
}

// SetFile replaces the limits file. After an error the old one stays. Rules
// that did not change keep their specs.
func (p *Policy) SetFile(set Set) error {
	known := interner{}
	for _, l := range p.file.Load().limits {
		known.intern(l.own)
		for _, specs := range []map[string]*buckets.Spec{l.tiers, l.keys} {
			for _, spec := range specs {
				known.intern(spec)
			}
		}
	}
	limits := make(map[string]*limit, len(set))
	for _, name := range slices.Sorted(maps.Keys(set)) {
		l, err := p.compile(known, name, set[name])
		if err != nil {
			return fmt.Errorf("limit %.64q: %w", name, err)
		}
		limits[name] = l
	}
	p.file.Store(p.newFile(limits))
	return nil
}

// interner gives equal specs one pointer.
type interner map[string]*buckets.Spec

func (in interner) intern(spec *buckets.Spec) *buckets.Spec {
	if known := in[string(spec.Wire)]; known != nil {
		return known
	}
	in[string(spec.Wire)] = spec
	return spec
}

func (p *Policy) compile(in interner, name string, from Limit) (*limit, error) {
	own, err := p.zones.NewSpec(name, from.Rule)
	if err != nil {
		return nil, err
	}
	l := &limit{own: in.intern(own), hashes: make(map[string]*buckets.Spec, len(from.Keys))}
	if l.tiers, err = p.compileAll(in, name, "tiers", from.Tiers, bucket.MaxNameBytes); err != nil {
		return nil, err
	}
	keys, err := p.compileAll(in, name, "keys", from.Keys, bucket.MaxKeyBytes)
	if err != nil {
		return nil, err
	}
	l.keys, l.folded = make(map[string]*buckets.Spec, len(keys)), make(map[string]*buckets.Spec, len(l.tiers))
	l.windowed = own.Rule.Algorithm == bucket.Fixed
	for key, spec := range keys {
		if key, err = FormKey(own.Rule.KeyForm, key); err != nil {
			return nil, err
		}
		l.keys[key], l.hashes[hashKey(name, key)] = spec, spec
		l.windowed = l.windowed || spec.Rule.Algorithm == bucket.Fixed
	}
	// Of names that differ only in case, the last in order is the one in lower case.
	for _, tier := range slices.Sorted(maps.Keys(l.tiers)) {
		l.folded[foldTier(tier)] = l.tiers[tier]
		l.windowed = l.windowed || l.tiers[tier].Rule.Algorithm == bucket.Fixed
	}
	return l, nil
}

func (p *Policy) compileAll(in interner, limit, field string, rules map[string]bucket.Rule, maxName int) (map[string]*buckets.Spec, error) {
	specs := make(map[string]*buckets.Spec, len(rules))
	for name, rule := range rules {
		if name == "" || len(name) > maxName {
			return nil, bucket.Invalid(field, "a name must be from 1 to %d bytes long, not %d", maxName, len(name))
		}
		spec, err := p.zones.NewSpec(limit, rule)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", field, err)
		}
		specs[name] = in.intern(spec)
	}
	return specs, nil
}

// File returns a copy of the limits file.
func (p *Policy) File() Set {
	set := Set{}
	for name, l := range p.file.Load().limits {
		set[name] = Limit{Rule: ruleOf(l.own), Tiers: rulesOf(l.tiers), Keys: rulesOf(l.keys)}
	}
	return set
}

// RuleOf returns a limit's own rule in the file, or the zero Rule.
func (p *Policy) RuleOf(limit string) bucket.Rule {
	if l := p.file.Load().limits[limit]; l != nil {
		return ruleOf(l.own)
	}
	return bucket.Rule{}
}

// ruleOf returns a copy of the spec's rule that the caller may change.
func ruleOf(spec *buckets.Spec) bucket.Rule {
	rule := spec.Rule
	if rule.Classes = slices.Clone(rule.Classes); rule.Penalty != nil {
		rule.Penalty = new(*rule.Penalty)
	}
	return rule
}

func rulesOf(specs map[string]*buckets.Spec) map[string]bucket.Rule {
	if len(specs) == 0 {
		return nil
	}
	rules := make(map[string]bucket.Rule, len(specs))
	for name, spec := range specs {
		rules[name] = ruleOf(spec)
	}
	return rules
}

// Defines reports whether the limits file has a limit of that name.
func (p *Policy) Defines(name string) bool { return p.file.Load().limits[name] != nil }

// FileDigest is equal for files that mean the same, however they are spelled.
func (p *Policy) FileDigest() uint64 { return p.file.Load().digest }

// EncodedFile returns the limits file in the form that [Policy.LoadFile] takes, which
// the caller must not change, and its digest.
func (p *Policy) EncodedFile() (encoded []byte, digest uint64) {
	f := p.file.Load()
	return f.encoded, f.digest
}

// LoadFile is SetFile for what [Policy.EncodedFile] returned. It does not keep data.
func (p *Policy) LoadFile(data []byte) error {
	in := decoder{Reader: codec.NewReader(data), specs: interner{}, zones: &p.zones}
	set := Set{}
	for n := in.Count(); n > 0; n-- {
		own := in.spec(in.Bytes())
		if own == nil {
			break
		}
		set[own.Name] = Limit{Rule: own.Rule, Tiers: in.rules(), Keys: in.rules()}
	}
	if in.Len() > 0 {
		in.Fail()
	}
	if err := in.err(); err != nil {
		return fmt.Errorf("limits file: %w", err)
	}
	return p.SetFile(set)
}

// decoder is a codec.Reader that also reads specs, and keeps the reason that one was wrong.
type decoder struct {
	codec.Reader
	cause error
	zones *buckets.Zones
	specs interner // Many overrides have one rule, which is then parsed and kept once.
}

func (d *decoder) err() error {
	if d.cause != nil {
		return d.cause
	}
	return d.Err()
}

// spec returns nil after any fault.
func (d *decoder) spec(encoded []byte) (spec *buckets.Spec) {
	if d.Err() != nil {
		return nil
	}
	if spec = d.specs[string(encoded)]; spec != nil {
		return spec
	}
	if spec, d.cause = d.zones.ParseSpec(encoded); d.cause != nil {
		d.Fail()
		return nil
	}
	return d.specs.intern(spec)
}

func (d *decoder) rules() map[string]bucket.Rule {
	rules := map[string]bucket.Rule{}
	for n := d.Count(); n > 0; n-- {
		name := d.Text()
		spec := d.spec(d.Bytes())
		if spec == nil {
			break
		}
		rules[name] = spec.Rule
	}
	return rules
}
