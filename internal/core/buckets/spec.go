package buckets

import (
	"bytes"
	"fmt"
	"hash/maphash"
	"math"
	"time"
	"unsafe"

	"github.com/cespare/xxhash/v2"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/codec"
)

// Spec is a limit's name with one rule, ready for arithmetic and for the wire.
// It is immutable, safe to share, and stays usable with any Registry for ever.
type Spec struct {
	Name string
	Rule bucket.Rule
	Wire []byte // the name and rule, encoded compactly
	Seed uint64 // xxhash of Name

	capacity int64
	whole    int64  // a throttled token bucket's capacity with no throttle; else 0
	salt     uint64 // of the name, for the table; see siblings.go
	phase    phase
}

// saltSeed keeps chosen limit names and request IDs from colliding. No result depends on it.
var saltSeed = maphash.MakeSeed()

func (s *Spec) equal(o *Spec) bool { return s == o || string(s.Wire) == string(o.Wire) }

// sameBuckets reports whether a key has one bucket under both specs.
func (s *Spec) sameBuckets(o *Spec) bool {
	return s == o || s.Rule.Algorithm == o.Rule.Algorithm && s.Name == o.Name
}

// bytes estimates the memory that the spec takes.
func (s *Spec) bytes() int64 {
	const classBytes = 48
	return int64(int(unsafe.Sizeof(*s)) + 2*len(s.Wire) + classBytes*len(s.Rule.Classes))
}

// NewSpec validates the name and rule. Errors are *bucket.FieldError.
// It reads the file of a rule's time zone; to make many specs, use [Zones].
func NewSpec(name string, rule bucket.Rule) (*Spec, error) { return newSpec(name, &rule, loadZone) }

// Scaled returns s with its rule multiplied by factor, and no throttle.
func (s *Spec) Scaled(factor float64) (*Spec, error) {
	rule := s.Rule.Scaled(factor)
	return parseSpec(encodeSpec(s.Name, &rule, 0), s.ownZone)
}

func newSpec(name string, rule *bucket.Rule, load zoneLoader) (*Spec, error) {
	if name == "" || len(name) > bucket.MaxNameBytes {
		return nil, bucket.Invalid("limit", "the name must be from 1 to %d bytes long, not %d", bucket.MaxNameBytes, len(name))
	}
	if err := rule.Validate(); err != nil {
		return nil, err
	}
	// Reading the encoding back gives this process the very rule that its peers see.
	s, err := parseSpec(encodeSpec(name, rule, 0), load)
	if err != nil {
		return nil, err
	}
	if rule.Location != nil && !sameOffsets(rule.Location, s.zone()) {
		return nil, bucket.Invalid("timezone", "%q is not the IANA zone of that name", rule.Location)
	}
	return s, nil
}

// sameOffsets tells a zone from a time.FixedZone that borrows its name.
func sameOffsets(a, b *time.Location) bool {
	for _, month := range []time.Month{time.January, time.July} {
		if !time.Date(2020, month, 1, 0, 0, 0, 0, a).Equal(time.Date(2020, month, 1, 0, 0, 0, 0, b)) {
			return false
		}
	}
	return true
}

func (s *Spec) zone() *time.Location {
	if s.Rule.Location == nil {
		return time.UTC
	}
	return s.Rule.Location
}

func encodeSpec(name string, r *bucket.Rule, whole int64) []byte {
	zone := ""
	if r.Location.String() != "UTC" {
		zone = r.Location.String()
	}
	rare := r.Align != 0 || r.OnUnavailable != 0 || r.MaxQueue != 0 || zone != "" || len(r.Classes) > 0
	anchored, formed := !r.Anchor.IsZero(), r.KeyForm != bucket.KeyExact
	more := anchored || formed || r.Penalty != nil // A second byte of flags follows, for the parts that few rules have.
	b := append(codec.Bytes(nil, name), byte(r.Algorithm))
	b = codec.Flags(b, r.Durable, r.Shadow, r.HashKeys, rare, whole != 0, r.LocalFirst, more)
	b = codec.Uint(b, uint64(r.Amount))
	b = codec.Uint(b, uint64(r.Period))
	b = codec.Uint(b, uint64(r.Burst))
	if whole != 0 {
		b = codec.Uint(b, uint64(whole))
	}
	if more {
		b = codec.Flags(b, anchored, formed, r.Penalty != nil)
	}
	if anchored {
		_, offset := r.Anchor.Zone()
		b = codec.Int(codec.Int(b, r.Anchor.Unix()), int64(offset))
	}
	if formed {
		b = append(b, byte(r.KeyForm))
	}
	if p := r.Penalty; p != nil {
		b = codec.Uint(codec.Uint(codec.Uint(b, uint64(p.After)), uint64(p.Within)), uint64(p.Ban))
	}
	if !rare {
		return b
	}
	b = append(b, byte(r.Align), byte(r.OnUnavailable))
	b = codec.Uint(b, uint64(r.MaxQueue))
	b = codec.Bytes(b, zone)
	b = codec.Uint(b, uint64(len(r.Classes)))
	for _, c := range r.Classes {
		b = append(codec.Bytes(b, c.Name), byte(c.Percent))
	}
	return b
}

// ParseSpec reverses Spec.Wire. It does not keep encoded.
func ParseSpec(encoded []byte) (*Spec, error) { return parseSpec(encoded, loadZone) }

func parseSpec(encoded []byte, load zoneLoader) (*Spec, error) {
	in := codec.NewReader(encoded)
	s := &Spec{Name: in.Text()}
	r := &s.Rule
	var rare, throttled, more, anchored, formed, penalised bool
	var zone string
	r.Algorithm = bucket.Algorithm(in.Byte())
	in.Flags(&r.Durable, &r.Shadow, &r.HashKeys, &rare, &throttled, &r.LocalFirst, &more)
	r.Amount, r.Period, r.Burst = int64(in.Uint()), time.Duration(in.Uint()), int64(in.Uint())
	if throttled {
		s.whole = int64(in.Uint())
		if r.Algorithm != bucket.Tokens || r.Capacity() <= 0 || s.whole < r.Capacity() || s.whole > bucket.MaxCost {
			in.Fail()
		}
	}
	if more {
		in.Flags(&anchored, &formed, &penalised)
	}
	if anchored {
		r.Anchor = time.Unix(in.Int(), 0).In(time.FixedZone("", int(int32(in.Int()))))
	}
	if formed {
		r.KeyForm = bucket.KeyForm(in.Byte())
	}
	if penalised {
		r.Penalty = &bucket.Penalty{After: int64(in.Uint()), Within: time.Duration(in.Uint()), Ban: time.Duration(in.Uint())}
	}
	if rare {
		r.Align, r.OnUnavailable = bucket.Align(in.Byte()), bucket.Fallback(in.Byte())
		r.MaxQueue = int(min(in.Uint(), math.MaxInt))
		zone = in.Text()
		for range in.Below(math.MaxInt8) {
			r.Classes = append(r.Classes, bucket.Class{Name: in.Text(), Percent: int(in.Byte())})
		}
	}
	if in.Err() != nil || s.Name == "" || len(s.Name) > bucket.MaxNameBytes || len(zone) > bucket.MaxNameBytes {
		return nil, fmt.Errorf("rule: %w", codec.ErrMalformed)
	}
	if zone != "" {
		var err error
		if r.Location, err = load(zone); err != nil {
			return nil, err
		}
	}
	if err := r.Validate(); err != nil {
		return nil, err
	}
	// One rule has one encoding, so specs can be compared by their bytes.
	if s.Wire = encodeSpec(s.Name, r, s.whole); !bytes.Equal(s.Wire, encoded) {
		return nil, fmt.Errorf("rule: %w", codec.ErrMalformed)
	}
	s.Wire = s.Wire[:len(s.Wire):len(s.Wire)]
	s.Seed, s.capacity, s.phase = xxhash.Sum64String(s.Name), r.Capacity(), phaseOf(r)
	if r.Algorithm == bucket.Unlimited {
		s.capacity = 0 // whatever amount the rule was left with
	}
	s.salt = maphash.String(saltSeed, s.Name)
	return s, nil
}
