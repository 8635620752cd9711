package wal

import (
	"encoding/binary"
	"errors"
	"os"
	"slices"

	"go.etcd.io/bbolt"
)

// The files of a data directory.
const (
	stateFile = "state.db"
	copyFile  = "state.db.new"
	lockFile  = "lock"
	tailFile  = "tail"
)

// disk is the files of a data directory. The caller serialises its use.
type disk struct {
	dir    string
	lock   *os.File // also holds the number of the last commit; see acknowledge
	db     *bbolt.DB
	head   head
	tail   tail
	values values // the meta bucket as last committed
	needs  needs

	behind     bool     // a commit has failed since the last that was made; see acknowledge
	renamed    bool     // the directory must be synced before a commit counts
	copy       *rewrite // the smaller file under way, if any
	freeTicks  int      // for how many intervals the file has been mostly free
	copiedSize int64    // of the file when it last took the place of a larger one
}

// needs says where the generation last written to can be cut.
type needs struct {
	generation int                // -1 before the first write
	first      [partitions]uint64 // the first piece that each partition needs; 0 for none
}

// change is what one commit writes.
type change struct {
	batches    []batch
	values     values // those that have changed
	dropBefore int
}

func (d *disk) changedBy(c *change) bool {
	return len(c.values) > 0 || d.head.hasBefore(c.dropBefore) ||
		slices.ContainsFunc(c.batches, func(b batch) bool { return len(b.frames) > 0 })
}

// commit writes all of c or none of it.
func (d *disk) commit(c *change) error {
	changes, err := d.inThisFormat(c.values)
	if err != nil {
		return err
	}
	h, needs := d.head, d.needs
	h.spans = slices.Clone(h.spans)
	h.format, h.commits, h.metaSum = formatVersion, h.commits+1, h.metaSum^d.values.sumChange(changes)
	err = update(d.db, func(log, meta *bbolt.Bucket) error {
		for i := range c.batches {
			if err := extend(log, &h, &needs, &c.batches[i]); err != nil {
				return err
			}
		}
		if err := trim(log, &h, &needs, c.dropBefore); err != nil {
			return err
		}
		return putHead(log, meta, &h, changes)
	})
	if err != nil {
		d.abandonCopy() // The copy may be what filled the disk.
		d.behind = true
		_ = errors.Join(d.acknowledge(), d.lock.Sync()) // the disk may be past even this
		return err
	}
	d.head, d.needs, d.behind = h, needs, false
	d.tail.entries, d.tail.end = 0, 0
	d.values.apply(changes)
	return d.acknowledge()
}

// extend adds a batch to the end of the log.
func extend(log *bbolt.Bucket, h *head, needs *needs, b *batch) error {
	if len(b.frames) == 0 {
		return nil
	}
	if h.sizeOf(b.generation) == 0 {
		h.spans = append(h.spans, span{generation: b.generation, first: h.next, label: b.label})
		needs.generation = b.generation
		clear(needs.first[:])
	}
	for p := range b.touched.all {
		if b.replaced.has(p) {
			needs.first[p] = 0
		}
		if b.filled.has(p) && needs.first[p] == 0 {
			needs.first[p] = h.next
		}
	}
	s := &h.spans[len(h.spans)-1]
	for piece := range slices.Chunk(b.frames, pieceBytes) {
		key := pieceKey(h.next)
		if err := log.Put(key, wrap(key, piece)); err != nil {
			return err
		}
		h.next++
		s.size += int64(len(piece) + pieceOverhead)
	}
	s.end = h.next
	return nil
}

// trim deletes dropped generations, and the start of the newest that no partition needs.
func trim(log *bbolt.Bucket, h *head, needs *needs, dropBefore int) error {
	for i := range h.spans {
		s := &h.spans[i]
		keep := s.first
		if s.generation < dropBefore {
			keep = s.end
		} else if s.generation == needs.generation {
			keep = s.end
			for _, first := range needs.first {
				if first != 0 {
					keep = min(keep, first)
				}
			}
		}
		for ; s.first < keep; s.first++ {
			key := pieceKey(s.first)
			s.size -= int64(len(log.Get(key)) - checksumBytes + pieceOverhead)
			if err := log.Delete(key); err != nil {
				return err
			}
		}
	}
	h.spans = slices.DeleteFunc(h.spans, func(s span) bool { return s.first == s.end })
	return nil
}

// putHead writes h, and the changes of named values that it accounts for.
func putHead(log, meta *bbolt.Bucket, h *head, changes values) error {
	if err := changes.write(meta); err != nil {
		return err
	}
	return log.Put([]byte(headKey), wrap([]byte(headKey), h.encode()))
}

func update(db *bbolt.DB, fn func(log, meta *bbolt.Bucket) error) error {
	return guard(func() error {
		return db.Update(func(tx *bbolt.Tx) error {
			log, err1 := tx.CreateBucketIfNotExists([]byte(logBucket))
			meta, err2 := tx.CreateBucketIfNotExists([]byte(metaBucket))
			if err := errors.Join(err1, err2); err != nil {
				return err
			}
			log.FillPercent = 1 // nothing is ever inserted in the middle
			return fn(log, meta)
		})
	})
}

// The parts of the note in the lock file, above the number of the last commit.
const (
	entriesShift = 48
	behindBit    = 1 << 63
)

// acknowledge notes in the lock file that the last commit, and the entries of the tail after it, are on disk.
//
// When its newest meta page is unreadable, bbolt opens the commit before. That
// is right after a torn write, and loses acknowledged state after damage. The
// note tells the two apart, in the tail too. It is never ahead of the disk, so it needs no sync.
//
// Its top bit says that a later commit has failed. The note is overwritten in
// place, which a full disk still allows.
func (d *disk) acknowledge() error {
	if d.renamed {
		if err := syncDir(d.dir); err != nil {
			return err
		}
		d.renamed = false
	}
	note := d.head.commits | d.tail.entries<<entriesShift
	if d.behind {
		note |= behindBit
	}
	_, err := d.lock.WriteAt(wrap([]byte(ackedKey), binary.BigEndian.AppendUint64(nil, note)), 0)
	return err
}

func syncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// read returns the log of one generation.
func (d *disk) read(s span) ([]byte, error) {
	var log []byte
	err := d.view(func(pieces *bbolt.Bucket) error {
		log = make([]byte, 0, min(s.size, pieces.Tx().Size()))
		for n := s.first; n < s.end; n++ {
			value, err := getPiece(pieces, n)
			if err != nil {
				return err
			}
			log = append(log, value[checksumBytes:]...)
		}
		return nil
	})
	return log, err
}

func (d *disk) view(fn func(log *bbolt.Bucket) error) error {
	return guard(func() error {
		return d.db.View(func(tx *bbolt.Tx) error { return fn(tx.Bucket([]byte(logBucket))) })
	})
}

// getPiece returns a piece's value, checked and still wrapped.
func getPiece(log *bbolt.Bucket, n uint64) ([]byte, error) {
	key := pieceKey(n)
	if value := log.Get(key); len(value) <= checksumBytes+pieceBytes {
		if _, ok := unwrap(key, value); ok {
			return value, nil
		}
	}
	return nil, damaged("piece %d of %s is missing or fails its checksum", n, stateFile)
}

func (d *disk) close() error {
	d.abandonCopy()
	var err error
	if d.db != nil {
		err = d.db.Close()
	}
	if d.tail.file != nil {
		err = errors.Join(err, d.tail.file.Close())
	}
	return errors.Join(err, d.lock.Sync(), d.lock.Close())
}
