// Package wal keeps a node's data directory: the opaque records of its
// partitions, and named values.
//
// The records form a log inside one bbolt file. A commit adds to the end of
// the log, snapshots of partitions make its start obsolete, and the obsolete
// start is cut off. A generation is the part of the log that was written
// between one Open or Rotate and the next. Between commits, Sync is served by the tail.
package wal

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"
)

const (
	partitions = 4096

	// interval is the time between commits. A change must be on disk within a
	// second, and most of that second is left for the disk itself.
	interval = 300 * time.Millisecond
	// commitBytes of appends are committed without waiting for the interval,
	// so that no durable commit queues behind a large one.
	commitBytes = 1 << 20
	// bufferBytes bounds the appends that wait for a slow disk.
	bufferBytes = 32 << 20
)

var (
	// ErrDamaged means that the directory does not hold what was written to it.
	ErrDamaged = errors.New("damaged, or not written by rlnode")
	// ErrNewer means that the directory has a format that this version cannot read.
	ErrNewer = errors.New("written by a newer rlnode")
	// ErrInUse means that another Store has the directory open.
	ErrInUse = errors.New("in use by another process")

	errClosed = errors.New("the data directory is closed")
)

// Chunk is records that were written together.
type Chunk struct {
	Wall    int64 // Unix nanoseconds, no earlier than the records were handed in
	Records []byte
}

// Store is an open data directory. It is safe for concurrent use.
// Partitions are numbered from 0 to 4,095.
type Store struct {
	dir       string
	now       func() time.Time // dates the records
	wake      chan struct{}
	stop      chan struct{}
	writing   sync.WaitGroup
	closeOnce sync.Once
	closeErr  error

	// diskMu is taken before mu. Neither is held during a callback.
	diskMu sync.Mutex
	disk   *disk // nil once closed

	mu         sync.Mutex
	open       batch   // what the current generation has not yet committed
	sealed     []batch // the uncommitted ends of earlier generations, and what a failed commit left in the tail
	sealedSize int
	dropBefore int // generations below it are to be deleted
	dirty      partitionSet
	measuring  int             // the partition whose next Replace is only measured, or -1
	live       [partitions]int // the size of each partition's last snapshot
	liveSize   int64           // their sum
	meta       values
	unsaved    values // the changes of meta that no commit has taken
	ticket     uint64
	err        error
	started    bool
	closed     bool
}

// Open opens dir, creating it if need be, checks everything in it and starts
// a new generation. It changes no saved state in a directory that it refuses.
//
// now dates the records. It is called with the Store's lock held, so it must
// not call the Store, nor take a lock that is held around a call to the Store.
func Open(dir string, now func() time.Time) (*Store, error) {
	d, meta, err := openDisk(dir)
	if err != nil {
		return nil, inDir(dir, err)
	}
	return &Store{
		dir: dir, now: now, disk: d, meta: meta, unsaved: values{}, measuring: -1,
		open: batch{generation: len(d.head.spans)},
		wake: make(chan struct{}, 1), stop: make(chan struct{}),
	}, nil
}

func inDir(dir string, err error) error { return fmt.Errorf("data directory %s: %w", dir, err) }

// Load calls each once for every partition of every earlier generation, oldest
// generation first, with that generation's label. Replay one call's chunks in
// order by overwriting, and merge between calls. Load may be called at any
// time, and each may use the Store.
func (s *Store) Load(each func(label []byte, partition int, chunks []Chunk) error) error {
	logs, err := s.earlierLogs()
	if err != nil {
		return inDir(s.dir, err)
	}
	for i, log := range logs {
		logs[i].frames = nil
		byPartition, err := replay(log.frames)
		if err != nil {
			return inDir(s.dir, err)
		}
		for partition, chunks := range byPartition {
			if len(chunks) == 0 {
				continue
			}
			if err := each([]byte(log.label), partition, chunks); err != nil {
				return err
			}
		}
	}
	return nil
}

// earlierLogs returns the log of each earlier generation, committed or not, as
// one batch with only its label and frames.
func (s *Store) earlierLogs() ([]batch, error) {
	s.diskMu.Lock()
	defer s.diskMu.Unlock()
	if s.disk == nil {
		return nil, errClosed
	}
	s.mu.Lock()
	from, to, sealed := s.dropBefore, s.open.generation, s.sealed
	s.mu.Unlock()

	logs := make([]batch, to-from)
	for _, sp := range s.disk.head.spans {
		if from <= sp.generation && sp.generation < to {
			log, err := s.disk.read(sp)
			if err != nil {
				return nil, err
			}
			logs[sp.generation-from] = batch{label: sp.label, frames: log}
		}
	}
	for _, b := range sealed {
		if from <= b.generation && b.generation < to {
			log := &logs[b.generation-from]
			log.label, log.frames = b.label, append(log.frames, b.frames...)
		}
	}
	return logs, nil
}

// Start starts the goroutine that writes. Both callbacks run on it, and may
// call any method but Close.
//
// snapshot must call Replace with the partition's whole state. It is called
// for dirty partitions, and in the background for those that have records.
//
// flushed(t, nil) says that everything handed in before the Sync that returned
// t is on disk. flushed(t, err) fails the tickets up to t not yet reported.
func (s *Store) Start(snapshot func(partition int), flushed func(ticket uint64, err error)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.started || s.closed {
		return
	}
	s.started = true
	w := &writer{Store: s, snapshot: snapshot, flushed: flushed}
	s.writing.Go(w.run)
}

// Append adds records to the partition, whose lock the caller holds. It copies
// them and does no I/O. When the buffer is full it marks the partition dirty instead.
func (s *Store) Append(partition int, records []byte) {
	if len(records) == 0 {
		return
	}
	s.mu.Lock()
	before := len(s.open.frames)
	if s.sealedSize+before+len(records) > bufferBytes {
		s.dirty.add(partition)
	} else {
		s.open.add(appendFrame, partition, records)
		s.open.appended += len(records)
	}
	crossed := before < commitBytes && len(s.open.frames) >= commitBytes
	s.mu.Unlock()
	if crossed {
		s.signal()
	}
}

// Dirty makes the writer take a snapshot of the partition before its next commit.
func (s *Store) Dirty(partition int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dirty.add(partition)
}

// Replace supersedes the partition's records in this generation; no records
// deletes it. The snapshot callback calls it under the partition's lock.
func (s *Store) Replace(partition int, records []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.liveSize += int64(len(records) - s.live[partition])
	s.live[partition] = len(records)
	// This may not be the call that the writer has asked for. It can be left out only if the log has it all anyway.
	if s.measuring == partition && !s.dirty.has(partition) {
		s.measuring = -1
		return
	}
	s.open.add(replaceFrame, partition, records)
}

// Sync asks for a write to the disk now, and returns the ticket that flushed will report.
// The ticket covers every Append, Replace, Dirty, SetMeta and DropEarlier that
// came before it. Tickets rise. One that is taken after Close has begun may never be reported.
func (s *Store) Sync() (ticket uint64) {
	s.mu.Lock()
	s.ticket++
	ticket = s.ticket
	s.mu.Unlock()
	s.signal()
	return ticket
}

func (s *Store) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// SetLabel labels the generation that Open started. Call it before Start. A
// label is opaque, at most 64 bytes long, and is stored with the generation's
// first records.
func (s *Store) SetLabel(label []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open.label = checkLabel(label)
}

func checkLabel(label []byte) string {
	if len(label) > maxLabel {
		panic(fmt.Sprintf("wal: a label of %d bytes is longer than %d", len(label), maxLabel))
	}
	return string(label)
}

// Rotate makes what has been appended so far an earlier generation, which keeps
// its label, and starts a new generation with the given one.
func (s *Store) Rotate(label []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.open.frames) > 0 {
		s.open.stamp(s.now())
		s.sealed = append(s.sealed, s.open)
		s.sealedSize += len(s.open.frames)
	}
	s.open = batch{generation: s.open.generation + 1, label: checkLabel(label)}
	s.live, s.liveSize = [partitions]int{}, 0
}

// DropEarlier deletes the generations that are earlier now. It takes effect in
// one commit with the snapshots of the partitions that were marked dirty before
// it, and never ahead of a SetMeta that was called before it.
func (s *Store) DropEarlier() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dropBefore = s.open.generation
}

// SetMeta saves a copy of value under name at the next commit. An empty value
// deletes the name. Named values belong to no generation.
func (s *Store) SetMeta(name string, value []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if bytes.Equal(s.meta[name], value) {
		return
	}
	change := values{name: bytes.Clone(value)}
	s.meta.apply(change)
	maps.Copy(s.unsaved, change)
}

// Meta returns a copy of the value last set under name, or nil.
func (s *Store) Meta(name string) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return bytes.Clone(s.meta[name])
}

// Behind reports whether the last commit that was tried on the directory failed,
// so that it lacks an unknown amount. Before Start, that is the last process's.
func (s *Store) Behind() bool {
	s.diskMu.Lock()
	defer s.diskMu.Unlock()
	return s.disk != nil && s.disk.behind
}

// Err returns why the last commit failed, or nil if it succeeded.
func (s *Store) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// Close commits what is left and releases the directory. It may call the
// callbacks, so hold no lock that they take. Later calls return the same result.
func (s *Store) Close() error {
	s.closeOnce.Do(func() {
		s.mu.Lock()
		s.closed = true
		started := s.started
		s.mu.Unlock()
		close(s.stop)
		s.writing.Wait()
		if !started {
			(&writer{Store: s}).round(false)
		}
		s.diskMu.Lock()
		defer s.diskMu.Unlock()
		s.closeErr = errors.Join(s.Err(), s.disk.close())
		s.disk = nil
	})
	return s.closeErr
}
