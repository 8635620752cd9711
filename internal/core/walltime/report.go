package walltime

import (
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/codec"
)

// Report is what a node tells the others about its clocks. Its times are kept
// as offsets from the monotonic clock of the node that holds it, so a Report
// stays true as it ages. The zero Report says nothing, and Update ignores it.
type Report struct {
	at      clock.Instant // when it was made or received
	own     int64         // the offset of the node's wall clock
	trusted Reading
	steps   uint64
	known   bool // the node's Calendar had been updated
	member  bool
}

// Report returns the node's clocks as of now.
func (c *Calendar) Report(now clock.Instant) Report {
	return Report{at: now, own: c.own, trusted: c.reading, steps: c.steps, known: c.started, member: c.member}
}

// Steps returns the sender's [Calendar.Steps].
func (r Report) Steps() uint64 { return r.steps }

// Append appends r for ReadReport. Send it at once: the receiver takes its
// times for the present.
func (r Report) Append(b []byte) []byte {
	if b = codec.Flags(b, r.known, r.member); !r.known {
		return b
	}
	wall := unixAt(r.at, r.own)
	b = codec.Int(codec.Uint(b, uint64(wall)), unixAt(r.at, r.trusted.Offset)-wall)
	return codec.Uint(codec.Uint(codec.Uint(b, uint64(r.trusted.Step.From)), uint64(r.trusted.Step.By)), r.steps)
}

// ReadReport reads a Report that arrived at now. If it is malformed, in fails
// and the Report is zero.
func ReadReport(in *codec.Reader, now clock.Instant) Report {
	r := Report{at: now}
	if in.Flags(&r.known, &r.member); !r.known {
		return Report{}
	}
	wall := in.Uint()
	trusted := wall + uint64(in.Int())
	from, by := in.Uint(), in.Uint()
	if r.steps = in.Uint(); max(wall, trusted, from, by) > maxUnix {
		in.Fail()
	}
	if in.Err() != nil {
		return Report{}
	}
	r.own = offsetAt(now, int64(wall))
	r.trusted = Reading{Offset: offsetAt(now, int64(trusted)), Step: Step{From: int64(from), By: time.Duration(by)}}
	return r
}

// maxUnix, in the year 2189, is the latest time that a clock is taken to show,
// and 1970 is the earliest. So the difference of two offsets fits an int64.
const maxUnix = 3 << 61

func unixNano(t time.Time) int64 { return min(max(int64(t.Sub(time.Unix(0, 0))), 0), maxUnix) }

func offsetAt(now clock.Instant, unix int64) int64 { return unix - int64(now) }

func unixAt(now clock.Instant, offset int64) int64 { return min(max(int64(now)+offset, 0), maxUnix) }
