package policy

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/codec"
)

// Settings travel and are stored as records, one after another, so a change
// and a whole shard have one form. Each starts with its kind.
const (
	overrideRecord byte = iota + 1
	scaleRecord
	throttleRecord
	horizonRecord
)

func (s *setting) append(dst []byte) []byte {
	dst = codec.Bytes(append(dst, s.kind), s.limit)
	dst = codec.Uint(codec.Fixed(dst, s.setter), s.stamp)
	if s.kind == scaleRecord {
		return codec.Fixed(dst, math.Float64bits(s.scale))
	}
	if s.kind == horizonRecord {
		return append(dst, s.hash...)
	}
	var rule []byte
	if s.spec != nil {
		rule = s.spec.Wire
	}
	// Where the key is given, its hash follows from it.
	if dst = codec.Flags(dst, s.key != "", s.until != 0); s.until != 0 {
		dst = codec.Int(dst, s.until)
	}
	return codec.Bytes(codec.Bytes(dst, cmp.Or(s.key, s.hash)), rule)
}

func (t *throttle) append(dst []byte, now clock.Instant) []byte {
	dst = codec.Bytes(append(dst, throttleRecord), t.limit)
	dst = codec.Uint(codec.Fixed(dst, t.setter), t.serial)
	dst = codec.Fixed(codec.Bytes(dst, t.key), math.Float64bits(t.factor))
	// now may have been read a moment before the throttle was set.
	dst = codec.Uint(dst, uint64(min(max(t.until.Sub(now), 0), maxThrottle)))
	return codec.Uint(dst, uint64(min(max(t.forget.Sub(now), 0), maxThrottle+linger)))
}

func (p *Policy) decodeRecords(data []byte, now clock.Instant) (sets []*setting, lowerings []throttle, err error) {
	in := decoder{Reader: codec.NewReader(data), specs: interner{}, zones: &p.zones}
	for in.Len() > 0 {
		kind, limit, setter, stamp := in.Byte(), in.Text(), in.Fixed(), in.Uint()
		valid := (checkNames(limit, "", "") == nil || kind == horizonRecord && limit == everyLimit) && stamp <= math.MaxInt64
		switch kind {
		case overrideRecord, scaleRecord, horizonRecord:
			s := &setting{settingID: settingID{kind: kind, limit: limit}, stamp: stamp, setter: setter}
			valid = in.setting(s) && valid
			sets = append(sets, s)
		case throttleRecord:
			t := throttle{target: target{limit: limit}, setter: setter, serial: stamp}
			valid = in.throttle(&t, now) && valid
			lowerings = append(lowerings, t)
		default:
			valid = false
		}
		if !valid {
			in.Fail()
		}
	}
	return sets, lowerings, in.err()
}

func (d *decoder) setting(s *setting) (valid bool) {
	switch s.kind {
	case scaleRecord:
		s.scale = math.Float64frombits(d.Fixed())
		valid = validScale(s.scale)
	case horizonRecord:
		group, doubt := d.Byte(), d.Uint()
		s.hash, valid = string(codec.Uint([]byte{group}, doubt)), group < 2*pausesBit
	default:
		var plain, expires bool
		if d.Flags(&plain, &expires); expires {
			s.until = d.Int()
		}
		name, rule := d.Text(), d.Bytes()
		if len(rule) > 0 {
			s.spec = d.spec(rule)
		}
		if plain {
			s.key, s.hash = name, hashKey(s.limit, name)
		} else {
			s.hash = name
		}
		valid = len(s.key) <= bucket.MaxKeyBytes && (s.hash == "" || isHash(s.hash)) &&
			(s.spec == nil && s.until == 0 || s.spec != nil && s.spec.Name == s.limit)
	}
	s.encoded = s.append(nil)
	return valid
}

func (d *decoder) throttle(t *throttle, now clock.Instant) (valid bool) {
	t.key, t.factor = d.Text(), math.Float64frombits(d.Fixed())
	left, remembered := d.Uint(), d.Uint()
	t.until, t.forget = now.Add(time.Duration(left)), now.Add(time.Duration(remembered))
	return len(t.key) <= bucket.MaxKeyBytes && validThrottle(t.factor) &&
		left <= uint64(maxThrottle) && left <= remembered && remembered <= uint64(maxThrottle+linger)
}

// Merge takes in changes or whole shards, alone or concatenated, and reports
// whether any was news. It is safe to repeat and reorder, and does not keep
// data.
//
// Malformed data changes nothing. Past a bound, what fits is
// taken, so changed may be true beside the error.
func (p *Policy) Merge(data []byte, now clock.Instant) (changed bool, err error) {
	sets, lowerings, err := p.decodeRecords(data, now)
	if err != nil {
		return false, fmt.Errorf("settings: %w", err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	changed, err = p.mergeSettings(sets)
	for _, t := range lowerings {
		news, full := p.applyThrottle(t, now)
		changed, err = changed || news, cmp.Or(err, full)
	}
	return changed, err
}

func (p *Policy) mergeSettings(sets []*setting) (changed bool, err error) {
	for _, s := range sets {
		switch adds := p.settings.adds(s); {
		case adds && s.kind != horizonRecord && p.settings.inForce() >= 2*maxSettings:
			err = tooManySettings()
		case p.applySetting(s):
			changed = true
		}
	}
	return changed, err
}

// MergeFromClient is [Policy.Merge] for what the client id sent. Anything but
// its own throttles is [bucket.ErrForbidden].
func (p *Policy) MergeFromClient(id uint64, data []byte, now clock.Instant) (changed bool, err error) {
	sets, lowerings, _ := p.decodeRecords(data, now) // Merge reports what is malformed
	if len(sets) > 0 {
		return false, fmt.Errorf("overrides and scales: %w", bucket.ErrForbidden)
	}
	own := nameOfProcess(id)
	if slices.ContainsFunc(lowerings, func(t throttle) bool { return t.setter&^partBits != own }) {
		return false, fmt.Errorf("another process's throttle: %w", bucket.ErrForbidden)
	}
	return p.Merge(data, now)
}

// AppendThrottles appends them all for [Policy.Merge], in an order that depends
// only on their content. Each is given as the time that it has left.
func (p *Policy) AppendThrottles(dst []byte, now clock.Instant) []byte {
	var lowerings []throttle
	p.mu.Lock()
	for _, list := range p.throttles.byTarget {
		lowerings = append(lowerings, list...)
	}
	p.mu.Unlock()
	slices.SortFunc(lowerings, func(a, b throttle) int {
		return cmp.Or(strings.Compare(a.limit, b.limit), strings.Compare(a.key, b.key), cmp.Compare(a.setter, b.setter))
	})
	for _, t := range lowerings {
		if t.forget > now {
			dst = t.append(dst, now)
		}
	}
	return dst
}
