package buckets

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets/table"
	"github.com/rlnode/rlnode/internal/core/codec"
)

// A record is its length, and then, in varints and byte strings:
//
//	spec, key, a byte that says which of the parts follow
//	spending  tokens   the ticks owed, low and high word
//	          fixed    used, debt, start, end: from now, or if aligned in Unix time
//	          sliding  a count; for each mark the time since the last, and units
//	pause     the time left
//	book      the age of the reservations' origin, and the ticks worn
//	changes   the amounts held and booked; the holds that follow are then only those that have changed
//	holds     a count, and each hold; see holds_record.go
//	absorbed  the number of a lost allowance, and the time left to remember it
//	more      a byte that says whether the bucket is superseded, and which of these follow
//	previous  the total of a fixed window before this one, and until when it is kept
//	strikes   the refusals that count toward a penalty, as a sliding window's marks
//
// It is also the format on disk: a change to it needs a new bit or version.
const (
	withSpending = 1 << iota
	withPause
	withHolds
	withAbsorbed
	withBook
	withChanges
	withMore
	partsEnd
)

// AppendRecord appends the bucket's whole state, with its spec and key, and
// with times as ages. A bucket that is absent gives the record of a full one.
// Records may be concatenated.
func (p *Partition) AppendRecord(dst []byte, spec *Spec, key string, now clock.Instant) []byte {
	p.tick(now)
	var st state
	at := p.findAgain(spec, key)
	p.load(&at, spec, &st)
	return st.appendRecord(dst, key, nil)
}

// Snapshot appends the record of every bucket and receipt, in an order that depends only
// on the calls made so far.
func (p *Partition) Snapshot(dst []byte, now clock.Instant) []byte {
	p.tick(now)
	for _, ref := range p.refs() {
		var st state
		at := p.store.place(ref, p.store.table.At(ref))
		p.load(&at, nil, &st)
		dst = st.appendRecord(dst, at.entry.Key(), nil)
	}
	return p.appendReceipts(dst)
}

// Cut splits records after about size bytes, at a record's end and after at
// least one record. What is malformed all goes in head, for Install to reject.
func Cut(records []byte, size int) (head, rest []byte) {
	in := codec.NewReader(records)
	for in.Len() > 0 {
		if in.Bytes(); len(records)-in.Len() >= size {
			break
		}
	}
	n := len(records) - in.Len()
	return records[:n:n], records[n:]
}

// appendRecord lists only the holds that have changed since, unless that is nil.
func (s *state) appendRecord(dst []byte, key string, since *changes) []byte {
	start := len(dst)
	dst = codec.Bytes(codec.Bytes(append(dst, 0), s.spec.Wire), key)
	parts := len(dst)
	if dst = s.appendSpending(append(dst, 0)); len(dst) > parts+1 {
		dst[parts] |= withSpending
	}
	if left := s.pauseLeft(); left > 0 {
		dst[parts] |= withPause
		dst = codec.Uint(dst, uint64(left))
	}
	if s.extra != nil && s.extra.len() > 0 {
		var with byte
		dst, with = s.appendHolds(dst, since)
		dst[parts] |= with
	}
	if x := s.extra; x != nil && x.absorbed != 0 {
		dst[parts] |= withAbsorbed
		dst = codec.Uint(codec.Uint(dst, x.absorbed), uint64(x.absorbedUntil.Sub(s.now)))
	}
	if more := s.appendMore(dst); len(more) > len(dst) {
		dst = more
		dst[parts] |= withMore
	}
	size := len(dst) - start - 1
	if size < 0x80 {
		dst[start] = byte(size)
		return dst
	}
	var prefix [binary.MaxVarintLen64]byte
	n := binary.PutUvarint(prefix[:], uint64(size))
	dst = append(dst, prefix[1:n]...)
	copy(dst[start+n:], dst[start+1:start+1+size])
	copy(dst[start:], prefix[:n])
	return dst
}

// windowOrigin is what the times of a window's record count from.
func (s *state) windowOrigin() int64 {
	if s.spec.aligned() {
		return 0
	}
	return int64(s.now)
}

// appendSpending appends nothing for a bucket that has spent nothing.
func (s *state) appendSpending(dst []byte) []byte {
	switch s.spec.Rule.Algorithm {
	case bucket.Tokens, bucket.Leaky:
		if owed := s.owed(); !owed.isZero() {
			dst = codec.Uint(codec.Uint(dst, owed.lo), owed.hi)
		}
	case bucket.Fixed:
		if origin := s.windowOrigin(); s.windowOpen() || s.spec.aligned() && s.start > 0 {
			dst = codec.Uint(codec.Uint(dst, uint64(s.used)), uint64(s.debt))
			dst = codec.Int(codec.Int(dst, sum(s.start, -origin)), sum(s.end, -origin))
		}
	case bucket.Sliding:
		if s.log.len() > 0 {
			dst = s.log.append(dst, s.now)
		}
	}
	return dst
}

func (l *log) append(dst []byte, now clock.Instant) []byte {
	dst = codec.Uint(dst, uint64(l.len()))
	last := now
	for i := range l.len() {
		dst = codec.Uint(codec.Uint(dst, uint64(l.expiry(i)-last)), uint64(l.units(i)))
		last = l.expiry(i)
	}
	return dst
}

// appendMore appends nothing for a bucket that has none of those parts.
func (s *state) appendMore(dst []byte) []byte {
	past, struck, carries := s.previous.total > 0, s.extra != nil && s.extra.strikes.total > 0, s.carried > 0 && s.windowOpen()
	if !s.superseded && !past && !struck && !carries {
		return dst
	}
	if dst = codec.Flags(dst, s.superseded, past, struck, carries); past {
		dst = codec.Int(codec.Uint(dst, uint64(s.previous.total)), sum(s.previous.until, -s.windowOrigin()))
	}
	if carries {
		dst = codec.Uint(dst, uint64(s.carried))
	}
	if struck {
		dst = s.extra.strikes.append(dst, s.now)
	}
	return dst
}

// scratch is room to read the parts of a record whose size varies.
type scratch struct {
	marks   [maxMarks * markBytes]byte
	extra   extra
	changed []hold
}

// recordReader reads records one by one. What it returns lasts until the next.
type recordReader struct {
	registry *Registry
	records  codec.Reader
	at       clock.Instant // when they were written
	spec     *Spec         // of the last record, and likely of the next
	scratch  *scratch
	partial  bool  // the last record had only the holds that have changed
	booked   int64 // the cost of all its slots, if so
}

func (r *recordReader) needScratch() *scratch {
	if r.scratch == nil {
		r.scratch = r.registry.scratch.Get().(*scratch)
	}
	return r.scratch
}

func (r *recordReader) close() {
	if r.scratch != nil {
		r.registry.scratch.Put(r.scratch)
	}
}

// read fills the zero state st from a bucket's record, as of r.at, and returns its key.
func (r *recordReader) read(record []byte, st *state) (key string, err error) {
	in := codec.NewReader(record)
	if encoded := in.Bytes(); r.spec == nil || string(encoded) != string(r.spec.Wire) {
		if r.spec, err = r.registry.Spec(encoded); err != nil {
			return "", fmt.Errorf("bucket record: %w", err)
		}
	}
	st.spec, st.now, st.wall = r.spec, r.at, *r.registry.calendar.Load()
	key = in.Borrow()
	parts := in.Byte()
	if parts&withSpending != 0 {
		r.readSpending(&in, st)
	}
	if parts&(withPause|withHolds|withAbsorbed) != 0 {
		st.extra = &r.needScratch().extra
		st.extra.reset()
	}
	if parts&withPause != 0 {
		st.extra.pausedUntil = after(r.at, readDuration(&in))
	}
	if r.partial = false; parts&withHolds != 0 {
		r.readHolds(&in, st, parts)
	} else if parts&(withBook|withChanges) != 0 {
		in.Fail()
	}
	if parts&withAbsorbed != 0 {
		st.extra.absorbed, st.extra.absorbedUntil = in.Uint(), after(r.at, readDuration(&in))
	}
	if parts&withMore != 0 {
		r.readMore(&in, st)
	}
	if in.Err() != nil || in.Len() > 0 || len(key) > table.MaxKey || parts >= partsEnd || !st.possible(parts) {
		return "", fmt.Errorf("bucket record of limit %q: %w", st.spec.Name, codec.ErrMalformed)
	}
	return key, nil
}

// possible reports whether a bucket under the state's rule can have such parts.
func (s *state) possible(parts byte) bool {
	switch {
	case s.spec.Rule.Algorithm == bucket.Unlimited:
		return parts&^(withPause|withHolds|withChanges) == 0
	case s.spec.capacity == 0:
		return parts&^(withPause|withMore) == 0
	case s.spec.Rule.Algorithm != bucket.Fixed:
		return true
	case s.windowOpen():
		return parts&withSpending != 0 && s.start <= s.end
	}
	return s.window == s.closedWindow()
}

func readAtMost(in *codec.Reader, limit int64) int64 {
	v := in.Uint()
	if v > uint64(limit) {
		in.Fail()
		return 0
	}
	return int64(v)
}

func readDuration(in *codec.Reader) time.Duration {
	return time.Duration(readAtMost(in, math.MaxInt64))
}

func (r *recordReader) readSpending(in *codec.Reader, st *state) {
	switch st.spec.Rule.Algorithm {
	case bucket.Tokens, bucket.Leaky:
		st.owe(uint128{lo: in.Uint(), hi: in.Uint()})
	case bucket.Fixed:
		st.used = readAtMost(in, maxUnits)
		st.debt = readAtMost(in, st.used)
		st.start, st.end = sum(in.Int(), st.windowOrigin()), sum(in.Int(), st.windowOrigin())
		if st.spec.aligned() && st.start < 0 {
			in.Fail()
		}
	case bucket.Sliding:
		st.log.read(in, r.needScratch().marks[:0], r.at)
	default:
		in.Fail()
	}
}

// read fills an empty log, in room if that is enough.
func (l *log) read(in *codec.Reader, room []byte, written clock.Instant) {
	n := in.Below(maxMarks + 1)
	l.marks = slices.Grow(room, n*markBytes)[:n*markBytes]
	expiry := written
	for i := range n {
		expiry = after(expiry, readDuration(in))
		units := readAtMost(in, maxUnits-l.total)
		if units == 0 {
			in.Fail()
		}
		l.set(i, expiry, units)
		l.total += units
	}
}

func (r *recordReader) readMore(in *codec.Reader, st *state) {
	var past, struck, carries bool
	if in.Flags(&st.superseded, &past, &struck, &carries); past {
		st.previous = previous{total: readAtMost(in, maxUnits), until: sum(in.Int(), st.windowOrigin())}
	}
	if carries {
		st.carried = readAtMost(in, maxUnits)
	}
	if (past || carries) && (st.spec.Rule.Algorithm != bucket.Fixed || st.spec.capacity == 0) {
		in.Fail()
	}
	if !struck {
		return
	}
	if st.extra == nil {
		st.extra = &r.needScratch().extra
		st.extra.reset()
	}
	st.extra.strikes.read(in, nil, r.at)
}
