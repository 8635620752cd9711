package client_test

import (
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
)

// proxy stands between a client and a node, as a load balancer does.
type proxy struct {
	addr   string
	to     atomic.Pointer[string] // where new connections go
	stall  sync.RWMutex           // while held, nothing reaches the node
	opened atomic.Int64
}

func newProxy(t *testing.T, to string) *proxy {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = l.Close() })
	p := &proxy{addr: l.Addr().String()}
	p.to.Store(&to)
	go func() {
		for {
			front, err := l.Accept()
			if err != nil {
				return
			}
			go p.carry(front)
		}
	}()
	return p
}

func (p *proxy) carry(front net.Conn) {
	defer front.Close()
	back, err := net.Dial("tcp", *p.to.Load())
	if err != nil {
		return
	}
	p.opened.Add(1)
	go func() {
		defer back.Close()
		_, _ = io.Copy(stalling{back, &p.stall}, front)
	}()
	_, _ = io.Copy(front, back)
}

type stalling struct {
	io.Writer
	stall *sync.RWMutex
}

func (s stalling) Write(b []byte) (int, error) {
	s.stall.RLock()
	defer s.stall.RUnlock()
	return s.Writer.Write(b)
}

func TestAStalledStreamThatWasReplacedIsNotKept(t *testing.T) {
	t.Parallel()
	a := start(t, "a", false)
	first, second := newProxy(t, a.server.GRPCAddr()), newProxy(t, a.server.GRPCAddr())
	second.stall.Lock()
	c := dial(t, clientToken, first.addr, second.addr)
	// The node takes the second stream for the first's replacement; the client does not.
	first.stall.Lock()
	time.Sleep(1100 * time.Millisecond)
	second.stall.Unlock()
	time.Sleep(250 * time.Millisecond)
	first.stall.Unlock()

	start(t, "b", true, a.Addr())
	eventually(t, "every key answers", func() bool {
		for i := range 40 {
			if _, err := c.Peek(t.Context(), bucket.Request{Limit: "api", Key: fmt.Sprint(i)}); err != nil {
				return false
			}
		}
		return true
	})
}

func TestAClientBehindALoadBalancerLeavesADrainingNode(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, false)
	balancer := newProxy(t, nodes[2].server.GRPCAddr())
	c := dial(t, clientToken, balancer.addr)
	exactDuring(t, c, func() {
		balancer.to.Store(new(nodes[0].server.GRPCAddr()))
		if err := nodes[2].Drain(t.Context()); err != nil {
			t.Error(err)
		}
		eventually(t, "the client dials again", func() bool { return balancer.opened.Load() > 1 })
		time.Sleep(time.Second) // as an orchestrator would
		nodes[2].stop()
	})
}

func TestTheBoundOnThrottlesDoesNotEndAStream(t *testing.T) {
	ctx, a := t.Context(), start(t, "a", false)
	throttle := func(l bucket.Limiter, key any) {
		if err := l.Throttle(ctx, bucket.Request{Limit: "api", Key: fmt.Sprint(key)}, 0.5, time.Hour); err != nil {
			t.Fatal(err)
		}
	}
	for i := range 9999 {
		throttle(a, i)
	}
	p := newProxy(t, a.server.GRPCAddr())
	c := dial(t, clientToken, p.addr)
	p.stall.Lock()
	throttle(c, "the client's last")
	throttle(a, "the node's last")
	p.stall.Unlock()
	if got := spend(t, c, "hot", 10, 100); got != 1000 || p.opened.Load() != 1 {
		t.Errorf("admitted %d of 1,000, over %d connections", got, p.opened.Load())
	}
}

func TestAnOwnersConcurrencyLimitBindsAClientThatKnowsARate(t *testing.T) {
	old := start(t, "a", true)
	owner := startWith(t, "b", true, "limits: {api: {concurrency: 2}}", old.Addr())
	c := dial(t, clientToken, old.server.GRPCAddr())
	if err := owner.Ready(); err != nil {
		t.Fatal(err)
	}
	counts := map[int]int{}
	for key := range 30 {
		admitted := 0
		for range 25 {
			if must(c.Check(t.Context(), bucket.Request{Limit: "api", Key: fmt.Sprint(key)})).Allowed {
				admitted++
			}
		}
		counts[admitted]++
	}
	if counts[2] == 0 || counts[2]+counts[20] != 30 {
		t.Errorf("keys by the number admitted: %v; want 2 or 20, as each key's owner has it", counts)
	}
}
