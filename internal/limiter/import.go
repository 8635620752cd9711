package limiter

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/backup"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/forward"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
)

// CheckImport returns the error that would keep one of the records from being imported, or nil.
func (c *Caller) CheckImport(records []backup.Bucket) error {
	for i := range records {
		if _, err := c.importOp(&records[i], time.Time{}); err != nil {
			return err
		}
	}
	return nil
}

// Import merges exported records into their buckets. Each is an op, which is
// replicated like a check, and they go a batch at a time so that checks pass between.
func (c *Caller) Import(ctx context.Context, records []backup.Bucket) error {
	for some := range slices.Chunk(records, bucket.MaxBatch) {
		if err := c.usable(ctx); err != nil {
			return err
		}
		if err := c.importBatch(ctx, some); err != nil {
			return err
		}
		runtime.Gosched()
	}
	return nil
}

func (c *Caller) importBatch(ctx context.Context, records []backup.Bucket) (err error) {
	b := newBatch(&c.batches, len(records))
	defer c.batches.Put(b)
	defer clear(b.requests) // They would keep the records in memory.
	wall := c.Forwarder.Registry.Wall(c.Clock.Now())
	b.started, b.result, b.pending = b.started[:0], b.result[:0], len(records)
	for i := range records {
		l := &b.requests[i]
		if l.Op, err = c.importOp(&records[i], wall); err != nil {
			return err
		}
		l.Hash, l.Tier = roster.Hash(l.Op.Spec.Seed, l.Op.Key), ""
		b.txs[i].Requests, b.txs[i].Done = b.requests[i:i+1], b.finish
		b.started, b.result = append(b.started, &b.txs[i]), append(b.result, 0)
	}
	var cancelled [1]bucket.Result
	if c.runBatch(ctx, b, c.Clock.Now(), cancelled[:]); cancelled[0].Err != nil {
		return cancelled[0].Err
	}
	for i := range b.requests {
		if l := &b.requests[i]; l.Out.Fault != 0 || l.Out.Status != buckets.Granted {
			return notImported(l)
		}
	}
	return nil
}

// importOp returns the op that imports a record at the given time.
func (c *Caller) importOp(b *backup.Bucket, wall time.Time) (buckets.Op, error) {
	spec, key, err := c.Forwarder.Registry.Identify(b.Record)
	if err != nil {
		return buckets.Op{}, bucket.Invalid("export", "has a bucket that this node cannot read: %v", err)
	} else if len(key) > bucket.MaxKeyBytes {
		return buckets.Op{}, bucket.Invalid("export", "has a key of %d bytes", len(key))
	}
	if spec = c.Policy.Present(spec, key); spec.Rule.Durable && c.NoDisk {
		return buckets.Op{}, errNoDisk(spec.Name)
	}
	op := buckets.ImportOp(spec, key, b.Record)
	op.Age = min(max(wall.Sub(time.Unix(0, b.Read)), 0), protocol.MaxFor) // A clock that is behind refills nothing.
	return op, nil
}

func notImported(l *forward.Request) error {
	switch {
	case l.Out.Fault != 0:
		_, err := decisionOf(l, new(bucket.Decision))
		return err
	case l.Out.Reason == bucket.OutOfMemory:
		return fmt.Errorf("%w: no room for more keys of %q: give the nodes more memory, or add nodes", bucket.ErrOutOfMemory, l.Op.Spec.Name)
	}
	return bucket.Invalid("export", "has a bucket of %q that its owner cannot merge", l.Op.Spec.Name)
}
