package wal

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// user drives a Store as a node does. Its records are lines of "key=value".
type user struct {
	*Store
	mu        sync.Mutex
	changed   *sync.Cond
	state     contents
	snapshots int
	flushed   uint64
	flushErr  error
}

type contents map[int]map[string]string

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func start(dir string) *user {
	u := &user{Store: must(Open(dir, time.Now)), state: contents{}}
	u.changed = sync.NewCond(&u.mu)
	u.Start(func(p int) {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.snapshots++
		var records []byte
		for k, v := range u.state[p] {
			records = fmt.Appendf(records, "%s=%s\n", k, v)
		}
		u.Replace(p, records)
	}, func(ticket uint64, err error) {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.flushed, u.flushErr = ticket, err
		u.changed.Broadcast()
	})
	return u
}

func (c contents) set(p int, key, value string) {
	if c[p] == nil {
		c[p] = map[string]string{}
	}
	c[p][key] = value
}

func (u *user) set(p int, key, value string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.state.set(p, key, value)
	u.Append(p, []byte(key+"="+value+"\n"))
}

// expire forgets a partition's keys without telling the store.
func (u *user) expire(p int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.state, p)
}

func (u *user) sync() error {
	ticket := u.Sync()
	u.mu.Lock()
	defer u.mu.Unlock()
	for u.flushed < ticket {
		u.changed.Wait()
	}
	return u.flushErr
}

func load(s *Store) (contents, error) {
	got := contents{}
	return got, s.Load(func(_ []byte, p int, chunks []Chunk) error {
		for _, c := range chunks {
			for line := range strings.Lines(string(c.Records)) {
				key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
				got.set(p, key, value)
			}
		}
		return nil
	})
}

func saved(dir string) contents {
	s := must(Open(dir, time.Now))
	defer s.Close()
	return must(load(s))
}

// crashImage copies an idle directory as a kill would leave it.
func crashImage(t *testing.T, dir string) string {
	image := t.TempDir()
	check(os.CopyFS(image, os.DirFS(dir)))
	return image
}

func wantContents(t *testing.T, got, want contents) {
	t.Helper()
	if !maps.EqualFunc(got, want, maps.Equal) {
		t.Fatalf("got %d partitions, want %d:\n%.300v\n%.300v", len(got), len(want), fmt.Sprint(got), fmt.Sprint(want))
	}
}

func fileSize(dir string) int64 { return must(os.Stat(filepath.Join(dir, stateFile))).Size() }

func TestRoundTrip(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "data")
	u := start(dir)
	u.set(0, "a", "1")
	u.set(4095, "large", strings.Repeat("x", 5*pieceBytes))
	u.set(7, "gone", "1")
	u.SetMeta("roster", []byte("abc"))
	u.SetMeta("gone", []byte("abc"))
	check(u.sync())
	u.set(0, "a", "2")
	u.expire(7)
	u.Dirty(7)
	u.SetMeta("gone", nil)
	check(u.Close())
	check(u.Close())

	s := must(Open(dir, time.Now))
	defer s.Close()
	wantContents(t, must(load(s)), u.state)
	if string(s.Meta("roster")) != "abc" || s.Meta("gone") != nil {
		t.Errorf("meta: %q, %q", s.Meta("roster"), s.Meta("gone"))
	}
	for name, want := range map[string]os.FileMode{".": 0o700, stateFile: 0o600, lockFile: 0o600} {
		if got := must(os.Stat(filepath.Join(dir, name))).Mode().Perm(); got != want {
			t.Errorf("%s has mode %o, want %o", name, got, want)
		}
	}
}

func TestGenerations(t *testing.T) {
	dir := t.TempDir()
	want := func(s *Store, want ...string) {
		t.Helper()
		var got []string
		check(s.Load(func(_ []byte, _ int, chunks []Chunk) error {
			var all []byte
			for _, c := range chunks {
				all = append(all, c.Records...)
			}
			got = append(got, string(all))
			return nil
		}))
		if !slices.Equal(got, want) {
			t.Fatalf("loaded %q, want %q", got, want)
		}
	}
	s := must(Open(dir, time.Now))
	s.Append(1, []byte("a"))
	check(s.Close())

	u := start(dir)
	u.Append(1, []byte("b"))
	check(u.sync())
	u.Append(1, []byte("c"))
	want(u.Store, "a")
	u.Rotate(nil)
	u.Append(1, []byte("d"))
	want(u.Store, "a", "bc")
	check(u.Close())

	u = start(dir)
	want(u.Store, "a", "bc", "d")
	u.Dirty(1) // an empty snapshot deletes nothing earlier
	check(u.sync())
	want(u.Store, "a", "bc", "d")
	u.Append(1, []byte("e"))
	u.DropEarlier()
	u.Rotate(nil)
	want(u.Store, "e")
	check(u.Close())

	s = must(Open(dir, time.Now))
	defer s.Close()
	want(s, "e")
}

func TestOnDiskWithinASecondWithoutSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := start(t.TempDir())
		defer u.Close()
		written := time.Now()
		u.set(3, "k", "v")
		time.Sleep(time.Second / 2)
		s := must(Open(crashImage(t, u.dir), time.Now))
		defer s.Close()
		wantContents(t, must(load(s)), u.state)
		check(s.Load(func(_ []byte, _ int, chunks []Chunk) error {
			if age := time.Unix(0, chunks[0].Wall).Sub(written); age < 0 || age > interval {
				t.Errorf("stamped %v after it was written", age)
			}
			return nil
		}))
	})
}

func TestAgainstModel(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := rand.New(rand.NewPCG(seed, 0))
				u := start(t.TempDir())
				defer func() { check(u.Close()) }()
				for i := range 3000 {
					switch p, n := r.IntN(40)*100, r.IntN(1000); {
					case n < 950:
						u.set(p, fmt.Sprint(r.IntN(5)), fmt.Sprint(i, strings.Repeat("x", r.IntN(2000))))
					case n < 965:
						u.expire(p)
						u.Dirty(p)
					case n < 990:
						time.Sleep(interval)
					case n < 997:
						check(u.sync())
						synctest.Wait()
						wantContents(t, saved(crashImage(t, u.dir)), u.state)
					default:
						if n == 999 {
							check(u.Close())
							u = start(u.dir)
							u.state = must(load(u.Store))
						} else {
							u.Rotate(nil)
						}
						for p := range u.state {
							u.Dirty(p)
						}
						u.DropEarlier()
					}
				}
			})
		})
	}
}

func TestDiskUseFollowsLiveKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := start(t.TempDir())
		defer u.Close()
		const keys, size = 2000, 1000
		value := strings.Repeat("x", size)
		for i := range 20 * keys {
			u.set(i%keys, "k", fmt.Sprint(i, value))
			if i%500 == 0 {
				time.Sleep(interval)
			}
		}
		time.Sleep(time.Minute + interval/2)
		if got := fileSize(u.dir); got < keys*size || got > 6*keys*size {
			t.Fatalf("%d bytes on disk for %d live", got, keys*size)
		}

		before := must(os.ReadFile(filepath.Join(u.dir, stateFile)))
		time.Sleep(200 * interval)
		if !bytes.Equal(before, must(os.ReadFile(filepath.Join(u.dir, stateFile)))) {
			t.Fatal("an idle store wrote to its file")
		}

		// The first wave has the file copied, with the second still in it.
		for _, left := range []int{keys / 4, 10} {
			for p := left; p < keys; p++ {
				u.expire(p)
			}
			time.Sleep(200 * interval)
		}
		if got := fileSize(u.dir); got > 512<<10 {
			t.Fatalf("%d bytes on disk a minute after all but 10 keys expired", got)
		}
		u.set(1, "after", "shrinking")
		check(u.sync())
		got := saved(crashImage(t, u.dir))
		maps.DeleteFunc(got, func(p int, _ map[string]string) bool { return p >= 10 })
		wantContents(t, got, u.state)
	})
}

func TestWritesWhileTheFileShrinks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := start(t.TempDir())
		defer u.Close()
		value := strings.Repeat("x", 100<<10)
		for p := range 250 {
			u.set(p, "k", value)
		}
		check(u.sync())
		u.Rotate(nil)
		for p := range 250 {
			if p >= 55 {
				u.expire(p)
			}
			u.Dirty(p)
		}
		u.DropEarlier()
		check(u.sync())
		large, steps := fileSize(u.dir), 0
		time.Sleep(interval / 2)
		for i := 0; i < 100 && fileSize(u.dir) >= large; i++ {
			if _, err := os.Stat(filepath.Join(u.dir, copyFile)); err == nil {
				steps++
			}
			u.set(i%55, "n", fmt.Sprint(i))
			u.SetMeta("n", fmt.Append(nil, i))
			check(u.sync())
			time.Sleep(interval)
		}
		if steps < 2 || fileSize(u.dir) > large/3 {
			t.Fatalf("went from %d to %d bytes in %d steps", large, fileSize(u.dir), steps)
		}
		s := must(Open(crashImage(t, u.dir), time.Now))
		defer s.Close()
		wantContents(t, must(load(s)), u.state)
		if !bytes.Equal(s.Meta("n"), u.Meta("n")) {
			t.Errorf("meta is %q, want %q", s.Meta("n"), u.Meta("n"))
		}
	})
}

func TestStalledDiskBoundsTheBuffer(t *testing.T) {
	u := start(t.TempDir())
	value := strings.Repeat("x", 1<<20)
	u.diskMu.Lock()
	for i := range 40 {
		u.set(i%2, "k", fmt.Sprint(i, value))
	}
	u.set(9, "dropped", value)
	u.Store.mu.Lock()
	buffered := len(u.open.frames)
	u.Store.mu.Unlock()
	u.diskMu.Unlock()
	if buffered > bufferBytes+8<<20 { // snapshots are not refused
		t.Errorf("%d bytes buffered", buffered)
	}
	check(u.sync())
	check(u.Close())
	wantContents(t, saved(u.dir), u.state)
}

func TestAppendDoesNotAllocate(t *testing.T) {
	s := must(Open(t.TempDir(), time.Now))
	defer s.Close()
	record := make([]byte, 60)
	if n := testing.AllocsPerRun(10_000, func() { s.Append(5, record) }); n != 0 {
		t.Errorf("%v allocations for each Append", n)
	}
}

func BenchmarkAppend(b *testing.B) {
	s := must(Open(b.TempDir(), time.Now))
	defer s.Close()
	record, snapshot := make([]byte, 60), make([]byte, 250*60) // a million keys
	s.Start(func(p int) { s.Replace(p, snapshot) }, func(uint64, error) {})
	for i := 0; b.Loop(); i++ {
		s.Append(i%partitions, record)
	}
}

func BenchmarkDurableCommit(b *testing.B) {
	u := start(b.TempDir())
	defer u.Close()
	for i := 0; b.Loop(); i++ {
		u.set(i%partitions, "user@example.com", "0123456789012345678901234567890123456789")
		check(u.sync())
	}
}

// A node that is evicted writes each partition out and rotates, at the moment when the writer asks to measure one.
func TestAMeasurementSwallowsNoOtherReplace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, bulk := t.TempDir(), strings.Repeat("x", 2*wasteSlack)
		s := must(Open(dir, time.Now))
		s.Replace(1, []byte("old="+bulk+"\n"))
		evict := sync.OnceFunc(func() {
			s.Dirty(1)
			s.Replace(1, []byte("new=1\n"))
			s.Rotate(nil)
		})
		s.Start(func(p int) {
			evict()
			s.Replace(p, nil)
		}, nil)
		time.Sleep(5 * interval)
		check(s.Close())
		wantContents(t, saved(dir), contents{1: {"new": "1"}})
	})
}
