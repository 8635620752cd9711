package core

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/core/policy"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
)

// maxThrottleBytes is room for the one throttle that a client sends at a time.
const maxThrottleBytes = bucket.MaxNameBytes + bucket.MaxKeyBytes + 64

// settings spreads and stores overrides, scales and throttles. None of that work is
// under the machine's lock, which heartbeats and votes need.
type settings struct {
	mu       sync.Mutex
	rounds   uint64 // of this node's changes and pulls
	changes  []*change
	receipts []receipt

	pulls        []*pull
	pulling      atomic.Bool // pulls is not empty
	nextRepair   clock.Instant
	differing    []roster.ID // at the last look, in order
	repairedFrom roster.ID

	counted int64 // toward the memory cap; only Tick uses it

	saving sync.Mutex
	ticket uint64 // of the last save
}

// Publish sends a throttle that Policy has taken to every node and client. It
// may be lost; overrides and scales go through ChangeSettings.
func (m *Machine) Publish(delta []byte) {
	m.pushNow(protocol.Settings, delta)
	if v := m.View(); v != nil {
		for i := range v.Members {
			if id := v.Members[i].ID; id != m.cfg.Self.ID {
				m.Links.Find(id).Send(protocol.Settings, delta)
			}
		}
	}
}

// receiveThrottles takes in a Settings message from a node or a client. An error should end the stream.
func (m *Machine) receiveThrottles(from protocol.Origin, body []byte, now clock.Instant) error {
	if !protocol.IsClient(from.ID) {
		if changed, _ := m.mergeFromNode(body, now); changed {
			m.pushNow(protocol.Settings, body)
		}
		return nil
	}
	if len(body) > maxThrottleBytes {
		return fmt.Errorf("a throttle of %d bytes: %w", len(body), codec.ErrMalformed)
	}
	events := m.cfg.Policy.Throttles(body)
	if !m.mayThrottle(from, events) {
		return nil
	}
	changed, err := m.cfg.Policy.MergeFromClient(from.ID, body, now)
	for _, e := range events {
		e.Caller, e.Err = *from.Caller, err
		m.audit(e)
	}
	switch {
	case errors.Is(err, codec.ErrMalformed) || errors.Is(err, bucket.ErrForbidden):
		return fmt.Errorf("throttle: %w", err)
	case err != nil:
		m.cfg.Log.Warn("cannot take a throttle", "error", err)
	case changed:
		m.Publish(body)
	}
	return nil
}

// mergeFromNode reports whether any of the records was news, and whether all were taken.
func (m *Machine) mergeFromNode(records []byte, now clock.Instant) (changed, taken bool) {
	changed, err := m.cfg.Policy.Merge(records, now)
	if err != nil {
		m.cfg.Log.Warn("cannot take an override or throttle", "error", err)
	}
	return changed, err == nil
}

func (m *Machine) expireOverrides(now clock.Instant) {
	if expired := m.cfg.Policy.ExpireOverrides(m.cfg.Registry.Wall(now).UnixNano()); expired != nil {
		m.pushChange(expired) // A client has no trusted time of its own.
		m.wake(now.Add(time.Millisecond))
	}
}

func (m *Machine) tendSettings(member bool, now clock.Instant) {
	// An expiry spreads, and cannot be taken back. Until a node is a member, its time may be its own clock's alone.
	if m.cfg.Policy.Expire(now); member {
		m.expireOverrides(now)
	}
	m.saveSettings()
	s := &m.settings
	// Other nodes, with larger caps, may have set more than fits. That must leave room for keys.
	if bytes := min(m.cfg.Policy.Bytes(), m.cfg.Registry.Usage().Cap/2); bytes != s.counted {
		m.cfg.Registry.CountBeside(bytes - s.counted)
		s.counted = bytes
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	m.tendChanges(now)
	m.tendPulls(now)
}

// saveSettings writes the shards that have changed, and returns the ticket of a
// commit that has every override and scale which Policy had before the call.
func (m *Machine) saveSettings() (ticket uint64) {
	if m.cfg.Journal == nil {
		return 0
	}
	s := &m.settings
	s.saving.Lock()
	defer s.saving.Unlock()
	// The bound ends the loop while other streams go on changing shards, which wait their turn.
	saved := 0
	for ; saved < policy.Shards; saved++ {
		shard, records, ok := m.cfg.Policy.TakeUnsaved()
		if !ok {
			break
		}
		m.cfg.Journal.SetMeta(metaShard(shard), records)
	}
	if saved > 0 {
		m.cfg.Journal.SetMeta(metaFormat1Settings, nil) // Recovery has put them all in shards.
		s.ticket = m.cfg.Journal.Sync()
	}
	return s.ticket
}
