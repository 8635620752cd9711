package wal

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/bbolt"
)

func TestEverySyncSurvivesAKillAndFewNeedACommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(1, 0))
		u := start(t.TempDir())
		defer u.Close()
		const syncs = 600
		for n := range syncs {
			p := random.IntN(5)
			u.set(p, fmt.Sprint(random.IntN(3)), fmt.Sprint(n, strings.Repeat("x", random.IntN(3)*random.IntN(5000))))
			switch random.IntN(200) {
			case 0:
				u.Rotate(nil)
			case 1:
				time.Sleep(interval)
			case 2, 3, 4, 5:
				u.Dirty(p)
			}
			check(u.sync())
			if synctest.Wait(); random.IntN(20) == 0 {
				image := crashImage(t, u.dir)
				wantContents(t, saved(image), u.state)
				wantContents(t, saved(image), u.state) // The first opening has emptied the tail.
			}
		}
		if commits := u.disk.head.commits; commits > syncs/20 {
			t.Errorf("%d syncs took %d commits", syncs, commits)
		}
		if size := must(os.Stat(filepath.Join(u.dir, tailFile))).Size(); size > tailBytes || size < tailBytes-4*pageSize {
			t.Errorf("the tail has %d bytes, and should have filled its %d", size, tailBytes)
		}
	})
}

func TestTornTailOrDamagedTail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := start(t.TempDir())
		defer u.Close()
		var lockBefore []byte
		for _, value := range []string{"committed", "first", "acknowledged", "last"} {
			lockBefore = must(os.ReadFile(filepath.Join(u.dir, lockFile)))
			u.set(1, "k", value)
			check(u.sync())
		}
		tail := must(os.ReadFile(filepath.Join(u.dir, tailFile)))
		flipped := func(at int) []byte { return append(append(tail[:at:at], ^tail[at]), tail[at+1:]...) }
		for name, c := range map[string]struct {
			tail []byte
			last bool // Only the last entry is harmed.
		}{
			"checksum": {flipped(2 * pageSize), true},
			"length":   {flipped(2*pageSize + checksumBytes), true},
			"frames":   {flipped(2*pageSize + entryHead + stampBytes + 2), true},
			"cut":      {tail[:2*pageSize+entryHead+1], true},
			"earlier":  {flipped(entryHead), false},
			"empty":    {nil, false},
		} {
			image := crashImage(t, u.dir)
			check(os.WriteFile(filepath.Join(image, tailFile), c.tail, 0o600))
			for range 2 {
				if _, err := Open(image, time.Now); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), tailFile) {
					t.Fatalf("%s: an acknowledged entry was lost, and Open said: %v", name, err)
				}
			}
			// The same bytes are a torn write if the entry was never acknowledged.
			if check(os.WriteFile(filepath.Join(image, lockFile), lockBefore, 0o600)); c.last {
				wantContents(t, saved(image), contents{1: {"k": "acknowledged"}})
			}
		}
	})
}

func TestATailThatFailsLeavesTheSyncToACommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := start(t.TempDir())
		defer u.Close()
		check(u.disk.tail.file.Close())
		for n := range 3 {
			u.set(1, "k", fmt.Sprint(n))
			check(u.sync())
			wantContents(t, saved(crashImage(t, u.dir)), u.state)
		}
	})
}

func TestWhatTheTailAcknowledgedOutlivesAFailedCommitAndItsGeneration(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := start(t.TempDir())
		defer u.Close()
		for _, value := range []string{"committed", "acknowledged"} {
			u.set(1, "k", value)
			check(u.sync())
		}
		swap := func(db *bbolt.DB) *bbolt.DB {
			u.diskMu.Lock()
			defer u.diskMu.Unlock()
			db, u.disk.db = u.disk.db, db
			return db
		}
		writable := swap(must(bbolt.Open(filepath.Join(crashImage(t, u.dir), stateFile), 0, &bbolt.Options{ReadOnly: true})))
		time.Sleep(2 * interval)
		if synctest.Wait(); u.Err() == nil {
			t.Fatal("no commit failed")
		}
		check(swap(writable).Close())
		want := contents{1: {"k": "acknowledged"}}
		wantContents(t, saved(crashImage(t, u.dir)), want)
		wantContents(t, must(load(u.Store)), contents{})

		u.Rotate(nil)
		u.expire(1)
		check(u.Close())
		wantContents(t, saved(u.dir), want)
	})
}
