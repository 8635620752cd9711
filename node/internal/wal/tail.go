package wal

import (
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

const (
	// tailBytes bounds the tail. It is overwritten in place, so once it has grown a sync changes no metadata.
	tailBytes = 1 << 20
	// entryHead is an entry's checksum and length.
	entryHead = checksumBytes + 4
)

// tail is the frames that have been synced since the last commit. A commit
// costs two syncs and several pages; an entry in the tail costs one sync and one page.
//
// Each entry starts a page, so a torn write touches none that was acknowledged. Its
// checksum covers its place and the commit that it follows, so the next commit,
// which has the same frames, empties the tail without writing to it.
type tail struct {
	file    *os.File
	entries uint64
	end     int
	entry   []byte // the next one
}

// entryKey names the entry that has the given number of others between it and a commit.
func entryKey(commit, entries uint64) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, commit), entries)
}

func wholePages(n int) int { return (n + pageSize - 1) / pageSize * pageSize }

// readTail returns the frames that follow a commit, and how many entries they came in.
func readTail(dir string, commit uint64) (frames []byte, entries uint64, err error) {
	file, err := os.Open(filepath.Join(dir, tailFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, 0, nil
	} else if err != nil {
		return nil, 0, err
	}
	defer file.Close()
	rest, err := io.ReadAll(io.LimitReader(file, tailBytes))
	for ; len(rest) >= entryHead; entries++ {
		size := int(min(binary.BigEndian.Uint32(rest[checksumBytes:]), tailBytes)) + entryHead
		if _, ok := unwrap(entryKey(commit, entries), rest[:min(size, len(rest))]); !ok {
			break
		}
		frames, rest = append(frames, rest[entryHead:size]...), rest[min(wholePages(size), len(rest)):]
	}
	return frames, entries, err
}

// open starts an empty tail, once the state file has all that the last one had.
func (t *tail) open(dir string) (err error) {
	if t.file, err = os.OpenFile(filepath.Join(dir, tailFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600); err != nil {
		return err
	}
	return errors.Join(t.file.Sync(), syncDir(dir))
}

// prepare makes the next entry of frames, and reports whether there is room for it.
func (t *tail) prepare(frames []byte, now time.Time) bool {
	size := entryHead + stampBytes + len(frames)
	if t.end+size > tailBytes {
		return false
	}
	t.entry = binary.BigEndian.AppendUint32(append(t.entry[:0], make([]byte, checksumBytes)...), uint32(size-entryHead))
	t.entry = append(appendStamp(t.entry, now.UnixNano()), frames...)
	return true
}

// write syncs the prepared entry.
func (t *tail) write(commit uint64) error {
	binary.BigEndian.PutUint32(t.entry, checksum(entryKey(commit, t.entries), t.entry[checksumBytes:]))
	t.entry = append(t.entry, make([]byte, wholePages(len(t.entry))-len(t.entry))...)
	if _, err := t.file.WriteAt(t.entry, int64(t.end)); err != nil {
		return err
	}
	if err := syncData(t.file); err != nil {
		return err
	}
	t.entries, t.end = t.entries+1, t.end+len(t.entry)
	return nil
}
