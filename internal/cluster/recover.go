package cluster

import (
	"github.com/rlnode/rlnode/internal/ledger"
	"github.com/rlnode/rlnode/internal/link"
	"github.com/rlnode/rlnode/internal/roster"
)

// Recover takes one partition's state from disk, before the first Tick.
// replay installs that state into the partition that it is given. The state
// is merged into the cluster, unless the cluster has kept it current.
func (m *Machine) Recover(partition int, now ledger.Instant, replay func(*ledger.Partition) error) error {
	var p ledger.Partition
	p.Init(m.cfg.Book)
	defer p.Clear()
	if err := replay(&p); err != nil {
		return err
	}
	p.Sweep(now, p.Len())
	var from link.Stamp
	if r := m.cfg.Saved; r != nil {
		from = link.Stamp{Cluster: r.Cluster, Number: r.Number}
	}
	m.Holder.Recover(from, partition, p.Snapshot(nil, now), now)
	return nil
}

// Saved returns the roster that was on disk at the start, or nil.
func (m *Machine) Saved() *roster.Roster { return m.cfg.Saved }
