package wal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"go.etcd.io/bbolt"
)

const (
	// A file that has been over wasteFactor times its contents, plus freeSlack,
	// for shrinkAfter intervals is replaced by a copy.
	freeSlack   = 2 << 20
	shrinkAfter = 10
	// copySlack takes the place of freeSlack for a copy that has not had to grow. No
	// traffic needs its room, and keys may have gone on expiring after it was taken.
	copySlack = 256 << 10
	// copyBytes are copied each interval, besides what was written during it.
	copyBytes = 2 << 20
)

// rewrite is a copy of the state file in the making. Pieces never change, so
// it is made in short steps between commits.
type rewrite struct {
	db   *bbolt.DB
	next uint64 // The pieces below this number have been copied.
	seen uint64 // head.next at the last step
	tail []byte // frames that an earlier process left for the last generation
}

// shrink takes one step toward a smaller file, if one is due. A failure costs
// only disk space, so it is not reported, and is tried again much later.
func (d *disk) shrink() {
	var err error
	if d.copy != nil {
		err = d.copySome(copyBytes + int(d.head.next-d.copy.seen)*pieceBytes)
	} else if !d.mostlyFree() {
		d.freeTicks = 0
	} else if d.freeTicks++; d.freeTicks >= shrinkAfter {
		d.freeTicks = 0
		err = d.startCopy()
	}
	if err != nil {
		d.abandonCopy()
		d.freeTicks = -10 * shrinkAfter
	}
}

func (d *disk) mostlyFree() bool {
	used := d.values.size()
	for _, s := range d.head.spans {
		used += s.size
	}
	info, err := os.Stat(filepath.Join(d.dir, stateFile))
	if err != nil {
		return false
	}
	if info.Size() == d.copiedSize {
		return info.Size() > wasteFactor*used+copySlack
	}
	return info.Size() > wasteFactor*used+freeSlack
}

func (d *disk) startCopy() error {
	path := filepath.Join(d.dir, copyFile)
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// The list of free pages is not stored: it would be rewritten by every
	// commit, and no file is written to again once it has been closed.
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{
		PageSize: pageSize, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType, NoStatistics: true,
	})
	if err != nil {
		return errors.Join(err, os.RemoveAll(path))
	}
	db.AllocSize = 1 << 20
	d.copy = &rewrite{db: db, seen: d.head.next}
	return nil
}

// copySome checks and copies about budget bytes. Once it has copied
// everything, the copy becomes the state file.
func (d *disk) copySome(budget int) error {
	c, done := d.copy, false
	c.seen = d.head.next
	err := update(c.db, func(log, meta *bbolt.Bucket) (err error) {
		if done, err = d.copyPieces(log, budget); err != nil || !done {
			return err
		}
		if err := d.dropStale(log); err != nil {
			return err
		}
		if err := extend(log, &d.head, &d.needs, &batch{generation: len(d.head.spans) - 1, frames: c.tail}); err != nil {
			return err
		}
		meta.FillPercent = 1
		return putHead(log, meta, &d.head, d.values)
	})
	if err != nil || !done {
		return err
	}
	info, err := os.Stat(filepath.Join(d.dir, copyFile))
	if err != nil {
		return err
	}
	if err := os.Rename(filepath.Join(d.dir, copyFile), filepath.Join(d.dir, stateFile)); err != nil {
		return err
	}
	old := d.db
	d.db, d.copy, d.renamed, d.copiedSize = c.db, nil, true, info.Size()
	if old == nil {
		return nil
	}
	return old.Close()
}

func (d *disk) copyPieces(to *bbolt.Bucket, budget int) (done bool, err error) {
	if len(d.head.spans) == 0 {
		return true, nil
	}
	err = d.view(func(from *bbolt.Bucket) error {
		for _, s := range d.head.spans {
			for n := max(s.first, d.copy.next); n < s.end; n++ {
				if budget <= 0 {
					return nil
				}
				value, err := getPiece(from, n)
				if err != nil {
					return err
				}
				if err := to.Put(pieceKey(n), bytes.Clone(value)); err != nil {
					return err
				}
				budget -= len(value) + pieceOverhead
				d.copy.next = n + 1
			}
		}
		done = true
		return nil
	})
	return done, err
}

// dropStale deletes the pieces that the log has lost since they were copied.
func (d *disk) dropStale(log *bbolt.Bucket) error {
	var stale []uint64
	cursor := log.Cursor()
	for key, _ := cursor.First(); key != nil; key, _ = cursor.Next() {
		if n := binary.BigEndian.Uint64(key); !d.head.contains(n) {
			stale = append(stale, n)
		}
	}
	for _, n := range stale {
		if err := log.Delete(pieceKey(n)); err != nil {
			return err
		}
	}
	return nil
}

func (d *disk) abandonCopy() {
	if d.copy != nil {
		_ = d.copy.db.Close()
		_ = os.Remove(filepath.Join(d.dir, copyFile))
		d.copy = nil
	}
}
