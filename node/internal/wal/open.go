package wal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// openDisk locks dir, checks its state and copies it, with the tail, to a new file.
//
// bbolt has no checksums on its own structures and trusts them when it writes.
// So a file from before is only ever read, and only what passes is carried over.
func openDisk(dir string) (_ *disk, meta values, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, nil, err
	}
	lock, err := openLocked(filepath.Join(dir, lockFile))
	if err != nil {
		return nil, nil, err
	}
	d := &disk{dir: dir, lock: lock, head: head{format: formatVersion, next: 1}, values: values{}, needs: needs{generation: -1}}
	defer func() {
		if err != nil {
			_ = d.close()
		}
	}()
	tail, err := d.openState()
	if err != nil {
		return nil, nil, err
	}
	if meta, err = d.named(); err != nil {
		return nil, nil, err
	}
	if d.db == nil { // the directory itself may be new
		if err := syncDir(filepath.Dir(filepath.Clean(dir))); err != nil && !errors.Is(err, fs.ErrPermission) {
			return nil, nil, err
		}
	}
	d.head.commits++
	if err := d.startCopy(); err != nil {
		return nil, nil, err
	}
	for d.copy.tail = tail; d.copy != nil; {
		if err := d.copySome(8 * copyBytes); err != nil {
			return nil, nil, err
		}
	}
	if err := d.acknowledge(); err != nil {
		return nil, nil, err
	}
	return d, meta, d.tail.open(dir)
}

// openState opens the state file, and returns the frames of the tail that follow it.
// It makes sure that the two have all that was acknowledged.
func (d *disk) openState() (tail []byte, err error) {
	note, err := d.acknowledged()
	if err != nil {
		return nil, err
	}
	d.behind = note&behindBit != 0
	commit, entries := note&(1<<entriesShift-1), note&^behindBit>>entriesShift
	if err := d.openStateFile(commit); err != nil || len(d.head.spans) == 0 {
		return nil, err
	}
	tail, found, err := readTail(d.dir, d.head.commits)
	if err == nil && d.head.commits == commit && found < entries {
		return nil, damaged("the file %q has %d entries that pass their checksums, but %d were acknowledged", tailFile, found, entries)
	}
	return tail, err
}

// openStateFile opens the state file for reading, if there should be one, and reads its head.
func (d *disk) openStateFile(acked uint64) error {
	file, err := os.Open(filepath.Join(d.dir, stateFile))
	if errors.Is(err, fs.ErrNotExist) {
		if acked > 0 {
			return damaged("%s is missing", stateFile)
		}
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()

	err = guard(func() (err error) {
		d.db, err = bbolt.Open(file.Name(), 0, &bbolt.Options{ReadOnly: true, Timeout: time.Millisecond})
		if errors.Is(err, bolterrors.ErrTimeout) {
			return ErrInUse
		} else if err != nil {
			return damaged("%s is truncated or is no database: %v", stateFile, err)
		}
		return d.db.View(func(tx *bbolt.Tx) error { return d.readHead(tx, file) })
	})
	if err == nil && d.head.commits < acked {
		return damaged("%s ends at commit %d, but commit %d was acknowledged", stateFile, d.head.commits, acked)
	}
	return err
}

// acknowledged returns what acknowledge last noted, or 0.
func (d *disk) acknowledged() (uint64, error) {
	note, err := io.ReadAll(io.LimitReader(d.lock, pageSize))
	if err != nil {
		return 0, err
	}
	if !slices.ContainsFunc(note, func(b byte) bool { return b != 0 }) {
		return 0, nil // The file is new, or the power failed before its first write reached the disk.
	}
	commits, ok := unwrap([]byte(ackedKey), note)
	if !ok || len(commits) != 8 {
		return 0, damaged("the file %q fails its checksum", lockFile)
	}
	return binary.BigEndian.Uint64(commits), nil
}

func (d *disk) readHead(tx *bbolt.Tx, file io.ReaderAt) (err error) {
	if err := checkTree(file, tx.Cursor().Bucket()); err != nil {
		return err
	}
	open := func(name string) (*bbolt.Bucket, error) {
		b := tx.Bucket([]byte(name))
		if b == nil {
			return nil, damaged("%s has no %s", stateFile, name)
		}
		return b, checkTree(file, b)
	}
	log, err := open(logBucket)
	if err != nil {
		return err
	}
	value := log.Get([]byte(headKey))
	if int64(len(value)) > tx.Size() {
		return damaged("%s has a value larger than itself", stateFile)
	}
	payload, ok := unwrap([]byte(headKey), value)
	if !ok {
		return damaged("the head of %s is missing or fails its checksum", stateFile)
	}
	if d.head, err = decodeHead(payload); err != nil {
		return err
	}
	meta, err := open(metaBucket)
	if err != nil {
		return err
	}
	d.values, err = readValues(meta, d.head.metaSum)
	return err
}

// checkTree makes sure that a bucket's pages form a tree. bbolt would follow a
// cycle until the stack overflows, which cannot be recovered from.
func checkTree(file io.ReaderAt, b *bbolt.Bucket) error {
	// bbolt's page header and branch element are both 16 bytes.
	const size, flagsAt, countAt, childAt, branch, leaf = 16, 8, 10, 8, 1, 2
	if b.Root() == 0 {
		return nil // The bucket is a single leaf stored inside its parent, so it has no cycle.
	}
	seen := map[uint64]bool{}
	for todo := []uint64{uint64(b.Root())}; len(todo) > 0; todo = todo[1:] {
		id := todo[0]
		bad := func() error { return damaged("page %d of %s is cut off or malformed", id, stateFile) }
		var header [size]byte
		if seen[id] || id >= math.MaxInt64/pageSize {
			return bad()
		}
		seen[id] = true
		if _, err := file.ReadAt(header[:], int64(id)*pageSize); err != nil {
			return bad()
		}
		flags, count := binary.NativeEndian.Uint16(header[flagsAt:]), binary.NativeEndian.Uint16(header[countAt:])
		if flags == leaf {
			continue
		}
		elements := make([]byte, int(count)*size)
		if _, err := file.ReadAt(elements, int64(id)*pageSize+size); err != nil || flags != branch || count == 0 {
			return bad()
		}
		for element := range slices.Chunk(elements, size) {
			todo = append(todo, binary.NativeEndian.Uint64(element[childAt:]))
		}
	}
	return nil
}

// guard turns the panics and memory faults that bbolt meets in a damaged file into errors.
func guard(fn func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			err = damaged("%s cannot be read: %s", stateFile, fmt.Sprint(r))
		}
	}()
	return fn()
}
