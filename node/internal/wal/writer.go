package wal

import (
	"errors"
	"runtime"
	"slices"
	"time"
)

const (
	// The log is compacted while it is over wasteFactor times the size of the
	// live records, plus wasteSlack.
	wasteFactor = 3
	wasteSlack  = 64 << 10
	// backgroundBytes of snapshots are taken each interval whatever the traffic,
	// each counted as at least snapshotFloor.
	backgroundBytes = 256 << 10
	snapshotFloor   = 1 << 10
)

// writer is the state of the goroutine that commits.
type writer struct {
	*Store
	snapshot func(partition int) // nil if the Store was never started
	flushed  func(ticket uint64, err error)

	reported uint64    // the last ticket passed to flushed
	spare    []byte    // the buffer of the last commit, for reuse
	retryAt  time.Time // after a failure, no commit is tried before this
	credit   int       // Compaction may take this many more bytes of snapshots.
	// The next partitions to compact and to measure. Going round in order
	// compacts the oldest first.
	compactAt, measureAt int
}

func (w *writer) run() {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-w.stop:
			w.retryAt = time.Time{}
			w.round(false)
			return
		case <-w.wake:
			runtime.Gosched() // lets callers that are ready join this commit
			w.round(false)
		case <-ticker.C:
			w.round(true)
			w.diskMu.Lock()
			w.disk.shrink()
			w.diskMu.Unlock()
		}
	}
}

// round commits what is pending and reports the tickets that it covers.
func (w *writer) round(tick bool) {
	began := time.Now()
	w.mu.Lock()
	ticket, err := w.ticket, w.err
	w.mu.Unlock()

	if !began.Before(w.retryAt) {
		if err = w.commit(tick); err != nil {
			// A retry snapshots every partition that changed since the failure, so it is paced.
			w.retryAt = time.Now().Add(max(interval/2, 4*time.Since(began)))
			err = inDir(w.dir, err)
		}
		w.mu.Lock()
		w.err = err
		w.mu.Unlock()
	}
	if ticket > w.reported && w.flushed != nil {
		w.reported = ticket
		w.flushed(ticket, err)
	}
}

func (w *writer) commit(tick bool) error {
	// These are read under one lock, so that no generation is deleted before the
	// snapshots that replace it. The named values are read later, in take, so
	// they include every SetMeta that came before the drop.
	w.mu.Lock()
	dirty, dropBefore, failing := w.dirty, w.dropBefore, w.err != nil
	w.dirty = partitionSet{}
	w.mu.Unlock()

	for partition := range dirty.all {
		if w.snapshot == nil {
			return errors.New("closed with dirty partitions before it was started")
		}
		w.snapshot(partition)
	}
	if !tick && !failing && w.syncTail() {
		return nil
	}
	if w.snapshot != nil {
		w.compact(tick)
	}

	w.diskMu.Lock()
	defer w.diskMu.Unlock()
	c := w.take()
	c.dropBefore = dropBefore
	var err error
	if failing || w.disk.changedBy(&c) {
		err = w.disk.commit(&c)
	}
	w.finish(&c, err, tick)
	return err
}

// syncTail puts what is pending in the tail, and reports whether that was enough. It
// is when only frames are pending, of the generation that the state file ends with.
// After an error it is not, so the commit that follows says whether the disk works.
func (w *writer) syncTail() bool {
	w.diskMu.Lock()
	defer w.diskMu.Unlock()
	d, b := w.disk, &w.open
	w.mu.Lock()
	enough := !w.closed && len(w.unsaved) == 0 && len(w.sealed) == 0 && !d.head.hasBefore(w.dropBefore) && d.head.sizeOf(b.generation) > 0
	fresh := enough && b.synced < len(b.frames)
	if fresh {
		enough, b.synced = d.tail.prepare(b.frames[max(b.synced, stampBytes):], w.now()), len(b.frames)
	}
	w.mu.Unlock()
	return enough && (!fresh || d.tail.write(d.head.commits) == nil && d.acknowledge() == nil)
}

// take empties the buffer into a change, whose last batch is the open one.
// Sealed batches stay in the Store until they are on disk.
func (w *writer) take() change {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.open.stamp(w.now())
	c := change{batches: append(append([]batch(nil), w.sealed...), w.open)}
	w.open = batch{generation: w.open.generation, label: w.open.label, frames: w.spare[:0]}
	if len(w.unsaved) > 0 {
		c.values, w.unsaved = w.unsaved, values{}
	}
	return c
}

// finish forgets a committed change, or arranges for a failed one to be made again.
func (w *writer) finish(c *change, err error, tick bool) {
	sealed, open := c.batches[:len(c.batches)-1], &c.batches[len(c.batches)-1]
	w.spare = open.frames
	if cap(w.spare) > 8*commitBytes || tick && len(w.spare) == 0 && cap(w.spare) > commitBytes {
		w.spare = nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil {
		// Snapshots can stand in for records, but not for those that the tail has acknowledged:
		// they may come in a later generation, whose commit empties the tail all the same.
		if w.dirty.addAll(&open.touched); open.synced > 0 {
			w.sealed, w.spare = slices.Insert(slices.Clone(w.sealed), len(sealed), *open), nil
			w.sealedSize += len(open.frames)
		}
		for name := range c.values {
			w.unsaved[name] = w.meta[name]
		}
		return
	}
	for _, b := range sealed {
		w.sealedSize -= len(b.frames)
	}
	w.sealed = append([]batch(nil), w.sealed[len(sealed):]...)
}

// compact snapshots the partitions that hold the start of the log, about as
// many bytes as were appended, while the log is mostly obsolete. Otherwise it
// only measures some, to notice keys that expire without writing to an idle disk.
func (w *writer) compact(tick bool) {
	w.mu.Lock()
	generation, appended, live := w.open.generation, w.open.appended, w.liveSize
	w.mu.Unlock()

	if w.disk.head.sizeOf(generation) > wasteFactor*live+wasteSlack {
		w.credit += appended
		if tick {
			w.credit += backgroundBytes
		}
		w.credit = min(0, w.visit(&w.compactAt, w.credit, false))
	} else if tick && w.disk.head.sizeOf(generation) > wasteSlack {
		w.visit(&w.measureAt, backgroundBytes, true)
	}
}

// visit snapshots partitions that have records, from *at on and for one lap at
// most, until budget bytes are used. It returns what is left of the budget.
func (w *writer) visit(at *int, budget int, measure bool) int {
	for n := 0; n < partitions && budget > 0; n++ {
		partition := *at
		*at = (partition + 1) % partitions
		if w.disk.needs.first[partition] == 0 {
			continue
		}
		if measure {
			w.mu.Lock()
			w.measuring = partition
			w.mu.Unlock()
		}
		w.snapshot(partition)
		w.mu.Lock()
		w.measuring = -1
		budget -= max(w.live[partition], snapshotFloor)
		w.mu.Unlock()
	}
	return budget
}
