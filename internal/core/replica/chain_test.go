package replica

import (
	"strings"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
	"github.com/rlnode/rlnode/internal/core/waitq"
)

const (
	now = clock.Instant(time.Hour)

	self, oldOwner, other roster.ID = 1, 2, 3
)

func newReplica() *Replica {
	r := New(Config{
		Partitions: 1, Registry: buckets.NewRegistry(0), Links: protocol.NewTable(self),
		Alarm: func(clock.Instant) {}, Changed: func(clock.Instant) {},
	})
	r.ServeUntil(now + 1)
	return r
}

// install gives r a settled roster in which its one partition has the given chain.
func install(r *Replica, number uint64, chain ...roster.ID) {
	members := &roster.Roster{Number: number}
	var places []uint16
	for i, id := range chain {
		members.Members, places = append(members.Members, roster.Member{ID: id, State: roster.Active}), append(places, uint16(i))
	}
	r.Install(Placement{View: roster.NewView(members, func([]roster.Member, int) [][]uint16 { return [][]uint16{places} }), Member: true}, now)
}

// The holder has roster 5 and the old owner's writes up to number 7. It then
// installs more rosters, and the old owner's next write arrives.
func TestFencingAndOrder(t *testing.T) {
	type step struct {
		number uint64
		owner  roster.ID
	}
	for _, c := range []struct {
		what    string
		rosters []step
		at      version
		want    string
	}{
		{"nothing has changed", nil, version{5, 8}, "stored"},
		{"a later roster has the same owner", []step{{6, oldOwner}}, version{5, 8}, "stored"},
		{"this holder has taken over", []step{{6, self}}, version{5, 8}, "turned back"},
		{"another has taken over", []step{{6, other}}, version{5, 8}, "turned back"},
		{"the owner has lost it and got it back since", []step{{6, other}, {7, oldOwner}}, version{5, 8}, "turned back"},
		{"it decided after getting it back", []step{{6, other}, {7, oldOwner}}, version{7, 8}, "stored"},
		{"the holder has skipped a roster, which may have had another owner", []step{{7, oldOwner}}, version{5, 8}, "turned back"},
		{"a write was lost before this one", nil, version{5, 9}, "waits"},
		{"a late duplicate", nil, version{5, 6}, "passed"},
	} {
		r := newReplica()
		install(r, 5, oldOwner, self)
		p := &r.parts[0]
		p.last = version{5, 7}
		for _, s := range c.rosters {
			if s.owner == self {
				install(r, s.number, self, other)
			} else {
				install(r, s.number, s.owner, self)
			}
		}
		w, got := write{owner: oldOwner, at: c.at, follows: 5}, "passed"
		switch stored := r.store(p, &w, nil, now); {
		case !stored:
			got = "waits"
		case w.outcome.Fault == protocol.Again:
			got = "turned back"
		case p.last == c.at:
			got = "stored"
		}
		if got != c.want {
			t.Errorf("%s: %s, want %s", c.what, got, c.want)
		}
	}
}

// Each step is a request on one key of 10 a day: a letter for what it asks, and
// its serial number. They share a slot, but for those with a capital letter.
func TestARequestIsCarriedOutOnce(t *testing.T) {
	spec, err := buckets.NewSpec("daily", bucket.FixedWindow(10, 24*time.Hour))
	if err != nil {
		t.Fatal(err)
	}
	kinds := map[byte]buckets.Kind{'t': buckets.Take, 'c': buckets.Charge, 'r': buckets.Refund, 'x': buckets.Reset, 'u': buckets.Settle}
	for _, c := range []struct {
		what, steps string
		left        int64
	}{
		{"two takes", "t1 t2", 8},
		{"a resent take", "t1 t1 t1", 9},
		{"a resent charge", "c1 c1", 9},
		{"a resent refund", "t1 t2 r3 r3", 9},
		{"a resent reset", "t1 x2 T3 x2", 9},
		{"a duplicate after the slot has moved on", "t1 t2 t1", 8},
		{"an undone take", "T1 t2 u2", 9},
		{"a resent undo", "T1 t2 u2 u2", 9},
		{"an undo that overtakes its take", "T1 u2 t2", 9},
		{"an undone refund", "T1 r2 u2", 9},
		{"an undo after a reset", "t1 X2 T3 u1", 9},
	} {
		r := newReplica()
		install(r, 1, self)
		var out protocol.Outcome
		for _, step := range strings.Fields(c.steps) {
			op, slot := buckets.Op{Kind: kinds[step[0]|0x20], Spec: spec, Cost: 1}, 0
			if step[0]&0x20 == 0 {
				slot = 1
			}
			call := protocol.CallNumber(uint64(step[1]-'0'), slot)
			if op.Kind == buckets.Settle {
				op.Cost, call = 0, call|protocol.EndsCall
			}
			r.Serve(Request{Ticket: waitq.Ticket{Forwarder: other, Call: call}, Roster: 1}, &op, now, &out)
		}
		if r.TryLocal(0, &buckets.Op{Kind: buckets.Peek, Spec: spec}, now, &out.Result); out.Remaining != c.left {
			t.Errorf("%s: %d left, want %d", c.what, out.Remaining, c.left)
		}
	}
}

func TestAnOwnerDecidesNothingPastItsLease(t *testing.T) {
	spec, err := buckets.NewSpec("daily", bucket.FixedWindow(10, 24*time.Hour))
	if err != nil {
		t.Fatal(err)
	}
	r := newReplica()
	install(r, 1, self)
	for at, want := range map[clock.Instant]protocol.Fault{now: 0, now + 1: protocol.Again} {
		var out protocol.Outcome
		op := buckets.Op{Kind: buckets.Peek, Spec: spec}
		if r.Serve(Request{Roster: 1}, &op, at, &out); out.Fault != want || r.TryLocal(0, &op, at, &out.Result) != (want == 0) {
			t.Errorf("%v after the lease's last instant: fault %d, want %d", at.Sub(now), out.Fault, want)
		}
	}
}

// instantDisk is a Journal whose commits are all made already.
type instantDisk struct{ Journal }

func (instantDisk) Append(int, []byte) {}
func (instantDisk) Dirty(int)          {}
func (instantDisk) Sync() uint64       { return 0 }

// The holders before this one have left their disks out, under rosters that its own is between.
func TestADurableYesNeedsADiskThatHasIt(t *testing.T) {
	for holds, want := range map[bool]protocol.Fault{true: 0, false: protocol.Again} {
		r := newReplica()
		r.Journal = instantDisk{}
		members, chain := &roster.Roster{Number: 5}, []uint16{1, 2}
		for _, id := range []roster.ID{self, oldOwner, other} {
			members.Members = append(members.Members, roster.Member{ID: id, State: roster.Active, Disk: true})
		}
		if holds {
			chain[1] = 0
		}
		r.Install(Placement{View: roster.NewView(members, func([]roster.Member, int) [][]uint16 { return [][]uint16{chain} }), Member: true}, now)
		w := write{owner: oldOwner, at: version{5, 1}, durable: true}
		if !r.store(&r.parts[0], &w, nil, now) {
			t.Fatal("the write waits")
		}
		if r.passOn(&w, nil, nil); w.outcome.Fault != want {
			t.Errorf("holding the partition %t: fault %d, want %d", holds, w.outcome.Fault, want)
		}
	}
}
