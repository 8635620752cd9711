package core

import (
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/core/policy"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
)

func sure[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// These tests send what package client would refuse to, so they show that the node does not rely on it.

const someClient = protocol.ClientBit | 7

func adminOf(name string, credential uint64) *ops.Caller {
	return &ops.Caller{Name: name, Can: ops.Admin, Limits: sure(ops.NewScope([]string{name + "-*"})), Credential: credential}
}

func audited(events *[]ops.Event) *Machine {
	return New(Config{
		Self: roster.Member{ID: 1, Name: "a", Replicas: 2}, Partitions: 4, Place: RingPlace(4), Registry: buckets.NewRegistry(0),
		Policy: policy.New(1), Log: slog.New(slog.DiscardHandler), Alarm: func(clock.Instant) {}, Audit: func(e ops.Event) { *events = append(*events, e) },
	})
}

func idle() protocol.Sender { return protocol.WakeFunc(func() {}) }

// deliver has someClient, as who, send what write queues for m: on its own stream, or through the node 2.
func deliver(m *Machine, who *ops.Caller, relayed bool, write func(to *protocol.Peer)) error {
	own, first := protocol.NewTable(someClient), roster.ID(1)
	if relayed {
		first = 2
	}
	out := own.Open(first, nil, idle())
	own.Peer(1).SetRoute(out)
	write(own.Peer(1))
	if !relayed {
		return m.Receive(m.Links.Open(someClient, who, idle()), out.Take(nil), 1)
	}
	relay := protocol.NewTable(2)
	onward := relay.Open(1, nil, idle())
	if err := relay.Open(someClient, who, idle()).Receive(out.Take(nil), nil, 1); err != nil {
		return err
	}
	return m.Receive(m.Links.Open(2, nil, idle()), onward.Take(nil), 1)
}

func TestNoRequestOfAStreamReachesAnothersLimit(t *testing.T) {
	rule := bucket.FixedWindow(10, time.Hour)
	for _, relayed := range []bool{false, true} {
		for _, limit := range []string{"a-api", "b-api"} {
			var events []ops.Event
			m, who := audited(&events), adminOf("a", 1)
			forbidden := func(write func(*protocol.Peer)) bool {
				events = nil
				if err := deliver(m, who, relayed, write); err != nil {
					t.Fatal(err)
				}
				return len(events) == 1 && events[0].Caller == *who && errors.Is(events[0].Err, bucket.ErrForbidden)
			}
			for kind := buckets.Kind(1); kind < buckets.Kinds; kind++ {
				op := buckets.Op{Kind: kind, Spec: sure(buckets.NewSpec(limit, rule)), Key: "k", Cost: 1}
				want := limit == "b-api" || who.May(ops.ByKind(kind)) != nil
				if forbidden(func(to *protocol.Peer) { to.EnqueueRequest(protocol.RequestHead{Call: 1}, &op) }) != want {
					t.Errorf("kind %d on %s, relayed %t: forbidden is %t", kind, limit, relayed, !want)
				}
			}
			req := &bucket.Request{Limit: limit, Rule: rule}
			throttle := sure(policy.New(someClient).Throttle(req, ops.Setter{}, 0.5, time.Minute, 1))
			refused := forbidden(func(to *protocol.Peer) { to.Send(protocol.Settings, throttle) })
			if spec, _, _ := m.cfg.Policy.Resolve(req); refused != (limit == "b-api") || refused != (spec.Rule.Amount == 10) {
				t.Errorf("a throttle of %s, relayed %t: forbidden is %t, and the amount %d", limit, relayed, refused, spec.Rule.Amount)
			}
		}
	}
}

func TestACallerCannotTakeTheIDOfAnothersClient(t *testing.T) {
	var events []ops.Event
	m, a, b := audited(&events), adminOf("a", 1), adminOf("b", 2)
	m.Close(sure(m.Open(someClient, b, idle(), 1)), 1)
	if _, err := m.Open(someClient, a, idle(), 1); !errors.Is(err, protocol.ErrImpostor) {
		t.Errorf("opening a stream: %v", err)
	}
	ping := func(to *protocol.Peer) { to.Send(protocol.Ping, protocol.PingBody{Use: 9}.Append(nil)) }
	if err := deliver(m, a, true, ping); err != nil || m.Links.Find(someClient).Route() != nil {
		t.Errorf("a relayed ping has drawn the client's answers to it, or ended the relay's stream: %v", err)
	}
	if err := deliver(m, b, true, ping); err != nil || m.Links.Find(someClient).Route() == nil {
		t.Errorf("the client's own relayed ping was not heeded: %v", err)
	}
}
