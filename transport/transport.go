// Package transport carries frames between two processes over one long-lived
// gRPC stream. A Mesh joins a node to its peers on the cluster Port;
// RegisterClients and DialClient join clients to a node.
//
// The package does not look inside frames. An Endpoint queues bytes and wakes
// the stream's sender, which takes all that is queued as one frame. There is no
// timer: a lone message goes at once, and a busy process batches by itself.
package transport

import "context"

const (
	// Version is the newest protocol that this build speaks.
	Version = 1
	// MinVersion is the oldest protocol that this build speaks. Two processes
	// talk when their ranges overlap.
	MinVersion = 1
)

const (
	// MaxFrame is the largest frame that a node may send. A larger one ends the stream.
	MaxFrame = 64 << 20
	// MaxClientFrame is the largest frame that a client may send.
	MaxClientFrame = 8 << 20
	// MaxClientMessage is the grpc.MaxRecvMsgSize that lets MaxClientFrame through.
	MaxClientMessage = MaxClientFrame + maxFrameHeader
)

// Hello is how a process introduces itself.
type Hello struct {
	ID      uint64 // drawn at boot; never zero for a node
	Name    string
	Addr    string // a node's advertised cluster address
	Cluster string
}

// Endpoint is the state machine behind the streams.
type Endpoint interface {
	// Open is called when a stream is up. The endpoint calls wake when the link's
	// queue stops being empty; wake is cheap, never blocks, and may be called
	// under a lock or after Close. An error refuses the stream, and reaches the
	// dialer's log or error.
	Open(ctx context.Context, remote Hello, wake func()) (Link, error)
}

// Link is an endpoint's side of one stream. Take and Receive are each called
// from one goroutine, and may run at the same time.
type Link interface {
	// Take returns everything queued as one frame, or nothing. spare is nil or
	// an earlier frame's buffer, emptied, and now belongs to the link again.
	// Take is called after Open and after each wake: a link that holds some of
	// its queue back must call wake again.
	Take(spare []byte) []byte
	// Receive is given each frame, in order, and must not keep it. An error ends the stream.
	Receive(frame []byte) error
	// Close is called once, after the last Take and Receive.
	Close()
}
