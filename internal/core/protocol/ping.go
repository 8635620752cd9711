package protocol

import (
	"time"

	"github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/core/roster"
)

// PingBody is a client's heartbeat to one node.
type PingBody struct {
	// Use, if above that of every earlier ping, asks the node to answer this
	// client the way the ping came. Pings by two routes may overtake each other.
	Use uint64
	// Source asks the node to keep the client's view, limits and settings
	// current. The rest says which view and limits the client has.
	Source bool
	View   Stamp
	File   uint64
	// Resting says that the client has no calls, so that a new view can wait for its next ping.
	Resting bool
}

// Append appends p's encoding.
func (p PingBody) Append(b []byte) []byte {
	b = codec.Uint(codec.Fixed(codec.Flags(codec.Uint(b, p.Use), p.Source, p.Resting), p.View.Cluster), p.View.Number)
	return codec.Fixed(b, p.File)
}

// ReadPing reverses PingBody.Append.
func ReadPing(body []byte) (p PingBody, err error) {
	in := codec.NewReader(body)
	p.Use = in.Uint()
	in.Flags(&p.Source, &p.Resting)
	p.View, p.File = Stamp{Cluster: in.Fixed(), Number: in.Uint()}, in.Fixed()
	return p, in.Err()
}

// PongBody answers a ping, the way it came.
type PongBody struct {
	Working bool // the node is in a cluster that can decide
	Leaving bool
	// Sourced says that the view and limits were sent before this, and that changes of
	// settings will be. Settings and Throttles are then the node's digests.
	Sourced             bool
	Settings, Throttles uint64
	// RoundTrip is the node's Table.RoundTrip.
	RoundTrip time.Duration
}

// Append appends p's encoding.
func (p PongBody) Append(b []byte) []byte {
	b = codec.Uint(codec.Flags(b, p.Working, p.Leaving, p.Sourced), uint64(p.RoundTrip))
	return codec.Fixed(codec.Fixed(b, p.Settings), p.Throttles)
}

// ReadPong reverses PongBody.Append.
func ReadPong(body []byte) (p PongBody, err error) {
	in := codec.NewReader(body)
	in.Flags(&p.Working, &p.Leaving, &p.Sourced)
	p.RoundTrip, p.Settings, p.Throttles = readDuration(&in), in.Fixed(), in.Fixed()
	return p, in.Err()
}

// SeveredBody tells a client that what two members sent each other may be lost.
type SeveredBody struct{ From, To roster.ID }

// Append appends s's encoding.
func (s SeveredBody) Append(b []byte) []byte { return codec.Fixed(codec.Fixed(b, s.From), s.To) }

// ReadSevered reverses SeveredBody.Append.
func ReadSevered(body []byte) (SeveredBody, error) {
	in := codec.NewReader(body)
	s := SeveredBody{From: in.Fixed(), To: in.Fixed()}
	return s, in.Err()
}
