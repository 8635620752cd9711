package transport

import (
	"errors"
	"io"
	"runtime"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rlnode/rlnode/transport/internal/framepb"
)

const (
	// Fixed flow-control windows keep gRPC from sending pings to size them.
	streamWindow = 1 << 20
	connWindow   = 4 << 20
	// flushTimeout is how long a stream that is closing may take to send what is queued.
	flushTimeout = 200 * time.Millisecond
)

// dialOptions are those of every connection that carries frames.
func dialOptions() []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithNoProxy(),
		grpc.WithDisableServiceConfig(),
		grpc.WithDisableRetry(),
		grpc.WithIdleTimeout(0),
		grpc.WithStaticStreamWindowSize(streamWindow),
		grpc.WithStaticConnWindowSize(connWindow),
	}
}

func callOptions(c *codec) []grpc.CallOption {
	return []grpc.CallOption{grpc.ForceCodecV2(c), grpc.MaxCallRecvMsgSize(MaxFrame + maxFrameHeader)}
}

// messages is either end of a gRPC stream.
type messages interface {
	SendMsg(any) error
	RecvMsg(any) error
}

// pump moves frames between a link and a stream. An empty frame says goodbye:
// its receiver ends the stream, which tells the sender that all before it arrived.
type pump struct {
	maxIn, maxOut int
	woken         chan struct{}
	finishing     atomic.Bool
	over          atomic.Bool // receiving has ended, so no goodbye is due
}

func newPump(maxIn, maxOut int) *pump {
	return &pump{maxIn: maxIn, maxOut: maxOut, woken: make(chan struct{}, 1)}
}

func (p *pump) wake() {
	select {
	case p.woken <- struct{}{}:
	default:
	}
}

// finish makes the sender send what is queued, say goodbye and return.
func (p *pump) finish() {
	p.finishing.Store(true)
	p.wake()
}

// run pumps until the stream ends, closes the link and returns the cause:
// io.EOF after a goodbye. abort must make the stream's Send and Recv return.
func (p *pump) run(s messages, link Link, abort func()) error {
	defer link.Close()
	sent := make(chan error, 1)
	go func() {
		err := p.send(s, link)
		if errors.Is(err, errTooLarge) {
			abort()
		}
		sent <- err
	}()
	err := p.receive(s, link)
	p.over.Store(true)
	abort()
	p.finish()
	if sendErr := <-sent; errors.Is(sendErr, errTooLarge) {
		return sendErr
	}
	return err
}

var errTooLarge = status.Error(codes.ResourceExhausted, "a frame is over the limit of 64 MiB from a node or 8 MiB from a client")

func (p *pump) send(s messages, link Link) error {
	frame := new(framepb.Frame)
	for {
		// Read before Take, so that all that was queued before finish is sent.
		finishing := p.finishing.Load()
		frame.Data = link.Take(reusable(frame.Data))
		switch {
		case len(frame.Data) > p.maxOut:
			return errTooLarge
		case len(frame.Data) > 0:
			if err := s.SendMsg(frame); err != nil {
				return err
			}
		case finishing && p.over.Load():
			return nil
		case finishing:
			return s.SendMsg(frame)
		}
		if !finishing {
			<-p.woken
			// Let the goroutines that are ready to run add to the next frame.
			runtime.Gosched()
		}
	}
}

func (p *pump) receive(s messages, link Link) error {
	frame := new(framepb.Frame)
	for {
		if err := s.RecvMsg(frame); err != nil {
			return err
		}
		switch {
		case len(frame.Data) == 0:
			return io.EOF
		case len(frame.Data) > p.maxIn:
			return errTooLarge
		}
		if err := link.Receive(frame.Data); err != nil {
			return err
		}
		frame.Data = reusable(frame.Data)
	}
}
