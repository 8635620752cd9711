package buckets

import (
	"strings"
	"sync"
	"sync/atomic"
	"time"
	_ "time/tzdata" // An operator may name a zone in the limits file at any time, and a program whose image has none must follow.

	"github.com/rlnode/rlnode/bucket"
)

// maxZones is several times what the IANA database has. A bound is needed
// because a file system accepts one zone's name in many spellings.
const maxZones = 2048

// Zones makes specs that share their time zones, which never change. A limit can have
// a spec for each tenant's anchor, and each would otherwise read its zone's file again
// and keep a copy of it. It is safe for concurrent use, and the zero Zones is ready.
type Zones struct {
	byName sync.Map // of *time.Location
	count  atomic.Int64
}

func (z *Zones) load(name string) (*time.Location, error) {
	if zone, ok := z.byName.Load(name); ok {
		return zone.(*time.Location), nil
	}
	zone, err := loadZone(name)
	if err != nil {
		return nil, err
	}
	if z.count.Add(1)%maxZones == 0 {
		z.byName.Clear()
	}
	z.byName.Store(strings.Clone(name), zone)
	return zone, nil
}

// NewSpec is the package's NewSpec.
func (z *Zones) NewSpec(name string, rule bucket.Rule) (*Spec, error) {
	return newSpec(name, &rule, z.load)
}

// ParseSpec is the package's ParseSpec.
func (z *Zones) ParseSpec(encoded []byte) (*Spec, error) { return parseSpec(encoded, z.load) }

// zoneLoader returns the time zone of a name.
type zoneLoader func(name string) (*time.Location, error)

// loadZone reads the zone's file.
func loadZone(name string) (*time.Location, error) {
	zone, err := time.LoadLocation(name)
	if err != nil {
		return nil, bucket.Invalid("timezone", "%q is not a known IANA zone, such as Europe/Prague", name)
	}
	return zone, nil
}

// ownZone is the zoneLoader for a rule that differs from s's only in its numbers.
func (s *Spec) ownZone(string) (*time.Location, error) { return s.zone(), nil }
