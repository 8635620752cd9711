package core

import (
	"bytes"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/core/policy"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
)

func TestAClientChangesOnlyItsOwnThrottles(t *testing.T) {
	const node, ann, bob, now = 1, protocol.ClientBit | 0xa11ce, protocol.ClientBit | 0xb0b, 1
	rules := policy.New(node)
	m := New(Config{
		Self: roster.Member{ID: node, Name: "a", Replicas: 2}, Partitions: 4, Place: RingPlace(4), Registry: buckets.NewRegistry(0),
		Policy: rules, Log: slog.New(slog.DiscardHandler), Alarm: func(clock.Instant) {},
	})
	req := &bucket.Request{Limit: "api", Rule: bucket.FixedWindow(100, time.Hour)}
	made := func(delta []byte, err error) []byte {
		if err != nil {
			t.Fatal(err)
		}
		return delta
	}
	throttle := func(p *policy.Policy, factor float64) []byte {
		return made(p.Throttle(req, ops.Setter{}, factor, time.Minute, now))
	}
	anns, bobs := policy.New(ann), policy.New(bob)
	first, lift := throttle(anns, 0.5), throttle(anns, 1)

	for _, step := range []struct {
		what   string
		from   roster.ID
		delta  []byte
		want   error
		amount int64
	}{
		{"a throttle", ann, first, nil, 50},
		{"another's lift", bob, lift, bucket.ErrForbidden, 50},
		{"another's lift behind its own", bob, append(throttle(bobs, 0.1), lift...), bucket.ErrForbidden, 50},
		{"a throttle in the node's name", bob, throttle(policy.New(node), 0.1), bucket.ErrForbidden, 50},
		{"a scale", bob, made(bobs.SetScale("api", 9, 0)), bucket.ErrForbidden, 50},
		{"an override", bob, made(bobs.SetOverride("api", "", bucket.FixedWindow(9, time.Hour), 0)), bucket.ErrForbidden, 50},
		{"a lift of its own", bob, throttle(bobs, 1), nil, 50},
		{"the setter's lift", ann, lift, nil, 100},
		{"a client's throttle, passed on by a node", 2, throttle(bobs, 0.2), nil, 20},
	} {
		err := m.receiveThrottles(protocol.Origin{ID: step.from, Caller: &ops.Caller{Can: ops.Client}}, step.delta, now)
		if spec, _, _ := rules.Resolve(req); !errors.Is(err, step.want) || spec.Rule.Amount != step.amount {
			t.Fatalf("%s: got %v and an amount of %d, want %v and %d", step.what, err, spec.Rule.Amount, step.want, step.amount)
		}
	}
	if bytes.Contains(rules.AppendThrottles(nil, now), codec.Fixed(nil, ann)) {
		t.Error("every client is told a setter's ID, and could open a stream under it")
	}
}
