package buckets

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
)

func carryingPartition() *Partition {
	p := newPartition(NewRegistry(0))
	p.registry.CarryOver(func(string) bool { return true })
	return p
}

func usageOf(p *Partition, now clock.Instant) []KeyUsage {
	rows := p.AppendUsage(nil, &Listing{
		Limit: "limit", Wants: func(string) bool { return true }, Keeps: func(KeyUsage) bool { return true },
		Rule: func(remembered *Spec, _ string) *Spec { return remembered },
	}, now)
	slices.SortFunc(rows, func(a, b KeyUsage) int {
		return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.Algorithm, b.Algorithm))
	})
	return rows
}

// Nothing refills here, so a key is one count, one pause and one run of refusals, whichever
// algorithm it is asked under. Now and then a copy takes over, from writes or from a snapshot.
func TestAKeyIsOneAccountUnderEveryAlgorithm(t *testing.T) {
	const capacity, after = 40, 4
	var specs []*Spec
	for _, rule := range []bucket.Rule{
		bucket.TokenBucket(1, 200*365*day/capacity, capacity), bucket.FixedWindow(capacity, 365*day), bucket.SlidingWindow(capacity, 365*day),
	} {
		rule.Penalty = &bucket.Penalty{After: after, Within: 365 * day, Ban: time.Minute}
		specs = append(specs, mustSpec(t, "limit", rule))
	}
	bystanders := []*Spec{mustSpec(t, "limit", bucket.Rule{Algorithm: bucket.Unlimited}), mustSpec(t, "limit", bucket.Concurrency(1, day))}
	type account struct {
		used, strikes int64
		pausedUntil   clock.Instant
	}
	for seed := range uint64(40) {
		random, now := rand.New(rand.NewPCG(seed, 1)), origin
		owner, follower, model := carryingPartition(), carryingPartition(), make([]account, 30)
		for step := range 1500 {
			now = now.Add(time.Duration(random.IntN(300)) * ms)
			n := random.IntN(len(model))
			want := &model[n]
			op := Op{Kind: Take, Spec: specs[random.IntN(len(specs))], Key: strconv.Itoa(n), Cost: 1 + random.Int64N(9)}
			if roll := random.IntN(100); roll < 9 {
				op.Kind, op.For = []Kind{Pause, Unpause, Reset}[roll%3], 30*sec
				op.Spec = append(bystanders, op.Spec)[random.IntN(3)]
			}
			var res Result
			owner.Apply(&op, now, &res)
			var reason bucket.Reason
			switch {
			case op.Kind == Pause:
				want.pausedUntil = max(want.pausedUntil, now.Add(op.For))
			case op.Kind == Unpause:
				*want = account{used: want.used}
			case op.Kind == Reset:
				*want = account{}
			case want.pausedUntil > now:
				reason = bucket.Paused
			case want.used+op.Cost <= capacity:
				want.used += op.Cost
			default:
				owner.Strike(&op, now, &res)
				if reason, want.strikes = bucket.OverLimit, want.strikes+1; want.strikes == after {
					reason, want.strikes, want.pausedUntil = bucket.Paused, 0, now.Add(time.Minute)
				}
			}
			if res.Reason != reason || (res.Status == Granted) != (reason == 0) {
				t.Fatalf("seed %d, step %d: op %d under %v got %+v, want %q of %+v", seed, step, op.Kind, op.Spec.Rule.Algorithm, res, reason, *want)
			}
			if res.Changed {
				must(t, follower.Install(owner.AppendWrite(nil, &op, now), now))
				owner.Written()
			}
			switch random.IntN(100) {
			case 0:
				owner = follower
				fallthrough
			case 1:
				follower = carryingPartition()
				must(t, follower.Install(owner.Snapshot(nil, now), now))
			case 2, 3, 4:
				owner.Sweep(now, 100)
			case 5, 6, 7:
				follower.Sweep(now, 100)
			}
		}
		got := make([]account, len(model))
		for _, row := range usageOf(owner, now) {
			n, _ := strconv.Atoi(row.Key)
			got[n].used, got[n].pausedUntil = got[n].used+row.Used, clock.Instant(row.PausedUntil)
		}
		for n, want := range model {
			if got[n].used != want.used || max(got[n].pausedUntil, now) != max(want.pausedUntil, now) {
				t.Fatalf("seed %d: key %d is listed as %+v, want %+v", seed, n, got[n], want)
			}
		}
	}
}

func TestMergedCopiesOfTwoAlgorithmsAreOneAccount(t *testing.T) {
	fixed, sliding := mustSpec(t, "limit", bucket.FixedWindow(10, day)), mustSpec(t, "limit", bucket.SlidingWindow(10, day))
	merged := carryingPartition()
	var res Result
	for spec, cost := range map[*Spec]int64{fixed: 2, sliding: 7} {
		apart := carryingPartition()
		apart.Apply(&Op{Kind: Take, Spec: spec, Key: "k", Cost: cost}, origin, &res)
		must(t, merged.Merge(apart.Snapshot(nil, origin), origin))
	}
	if rows := usageOf(merged, origin); len(rows) != 1 || rows[0].Used != 7 {
		t.Errorf("listed %+v", rows)
	}
	if merged.Apply(&Op{Kind: Take, Spec: fixed, Key: "k", Cost: 1}, origin, &res); res.Status != Granted || res.Remaining != 2 {
		t.Errorf("got %+v, want 2 left", res)
	}
}

func TestRulesThatComeWithCallsCountApart(t *testing.T) {
	s := newStory(t, bucket.FixedWindow(10, day))
	s.take(10).granted()
	s.under(bucket.SlidingWindow(10, day)).take(7).granted().left(3)
	if rows := usageOf(s.Partition, s.now); len(rows) != 2 || rows[0].Used != 10 || rows[1].Used != 7 {
		t.Errorf("listed %+v", rows)
	}
	s.pause(sec).granted()
	s.under(bucket.FixedWindow(20, day)).take(1).refused(bucket.Paused)
	s.do(Op{Kind: Reset}).granted()
	s.under(bucket.SlidingWindow(10, day)).take(10).granted()
}

func TestThePreviousTotalIsThatOfTheWindowBefore(t *testing.T) {
	for _, rule := range []bucket.Rule{bucket.FixedWindow(10, time.Hour), epochWindow(10, time.Hour)} {
		s := newStory(t, rule)
		want := func(at time.Duration, used, previous int64) {
			t.Helper()
			s.at(at).sweep()
			restarted := newPartition(s.registry)
			must(t, restarted.Merge(s.Snapshot(nil, s.now), s.now))
			for _, p := range []*Partition{s.Partition, restarted} {
				if row := append(usageOf(p, s.now), KeyUsage{})[0]; row.Used != used || row.Previous != previous {
					t.Fatalf("%v at %v: got %+v, want %d and %d before", rule, at, row, used, previous)
				}
			}
		}
		s.take(7).granted()
		want(time.Hour-1, 7, 0)
		want(time.Hour, 0, 7)
		s.take(2).granted()
		s.do(Op{Kind: Reset}).granted()
		want(2*time.Hour-1, 0, 7)
		s.at(3 * time.Hour).charge(35).granted()
		want(3*time.Hour, 35, 0)
		want(4*time.Hour, 25, 35)
		s.charge(3).granted()
		want(5*time.Hour, 18, 3) // Debt is in the total of the window that made it, and of no other.
		s.do(Op{Kind: Reset}).granted()
		s.charge(34).granted()
		want(6*time.Hour, 24, 34)
		want(8*time.Hour, 4, 0)
		want(9*time.Hour, 0, 0)
		if s.Len() != 0 {
			t.Error("the bucket stays")
		}
	}
}

func TestATotalLeavesOutCarriedDebtThroughRefundsAndMerges(t *testing.T) {
	rule := epochWindow(100, time.Hour)
	indebted := func() *story {
		s := newStory(t, rule)
		s.charge(140).granted()
		return s.at(time.Hour)
	}
	want := func(s *story, total int64) {
		t.Helper()
		if row := append(usageOf(s.Partition, s.at(2*time.Hour).now), KeyUsage{})[0]; row.Previous != total {
			t.Errorf("got %+v, want %d before", row, total)
		}
	}
	s := indebted()
	s.do(Op{Kind: Refund, Cost: 30}).granted()
	heir := newStory(t, rule).at(time.Hour)
	must(t, heir.Merge(s.Snapshot(nil, s.now), s.now))
	for _, s := range []*story{s, heir} {
		s.charge(50).granted()
		want(s, 20)
	}

	s = newStory(t, rule).at(time.Hour)
	s.charge(70).granted()
	must(t, s.Merge(indebted().Snapshot(nil, s.now), s.now))
	want(s, 70)
}

func TestPreviousTotalsMakeRoomForNewKeys(t *testing.T) {
	s, spec := newShelf(1<<20, 16), mustSpec(t, "api", bucket.FixedWindow(1, time.Hour))
	fill := func(from int, now clock.Instant) (keys int) {
		for ; s.take(spec, from+keys, now).Status == Granted; keys++ {
			if keys%100 == 0 {
				s.sweep(now, 1<<20)
			}
		}
		return keys
	}
	first := fill(0, origin)
	s.sweep(origin.Add(time.Hour), 1<<20)
	if second := fill(1<<20, origin.Add(time.Hour)); second < first*95/100 {
		t.Errorf("%d keys fitted in the first window, and %d in the second", first, second)
	}
}

func TestAFloodOfAnotherLimitLeavesPreviousTotals(t *testing.T) {
	t.Run("of a small limit", func(t *testing.T) { floodBesideBills(t, 100, bucket.FixedWindow(5, time.Hour)) })
	t.Run("of a large one that is durable", func(t *testing.T) {
		rule := bucket.FixedWindow(5, time.Hour)
		rule.Durable = true
		floodBesideBills(t, 2000, rule)
	})
}

func floodBesideBills(t *testing.T, tenants int, rule bucket.Rule) {
	s, bill, flood := newShelf(1<<20, 16), mustSpec(t, "bill", rule), mustSpec(t, "api", bucket.TokenBucket(1, day, 0))
	for n := range tenants {
		s.take(bill, n, origin)
	}
	for n := 0; s.take(flood, n, origin).Status == Granted; n++ {
	}
	later := origin.Add(time.Hour)
	s.sweep(later, 1<<20)
	s.take(bill, 0, later)
	var rows []KeyUsage
	for i := range s.parts {
		rows = s.parts[i].AppendUsage(rows, &Listing{
			Limit: "bill", Wants: func(string) bool { return true }, Rule: func(*Spec, string) *Spec { return bill },
			Keeps: func(k KeyUsage) bool { return k.Previous == 1 },
		}, later)
	}
	if len(rows) != tenants {
		t.Errorf("%d of %d keys have their previous total", len(rows), tenants)
	}
}

// As its window ends, a sibling grows to hold the previous total. That may copy the memory that the op's bucket is in.
func TestAChargeStaysWhenASiblingGrows(t *testing.T) {
	window, tokens := mustSpec(t, "limit", bucket.FixedWindow(10, sec)), mustSpec(t, "limit", bucket.TokenBucket(1, day, 10))
	for length := range 64 {
		p, key := newPartition(NewRegistry(1<<20)), strings.Repeat("k", length)
		var res Result
		p.Apply(&Op{Kind: Take, Spec: window, Key: key, Hold: id(1), Reservation: Reservation{For: time.Hour}}, origin, &res)
		for i := range int64(3) {
			if p.Apply(&Op{Kind: Take, Spec: tokens, Key: key}, origin.Add(time.Duration(i)*(sec+ms)), &res); res.Remaining != 9-i {
				t.Fatalf("key of %d bytes, check %d: got %+v", length, i, res)
			}
		}
	}
}

func TestUsageListsAKeyWhoseSiblingGrowsMeanwhile(t *testing.T) {
	s := newStory(t, bucket.TokenBucket(10, day, 0))
	s.take(1).granted()
	s.under(bucket.FixedWindow(100, sec)).take(1).granted()
	s.lease(1, 10, sec).granted()
	if rows := usageOf(s.Partition, origin.Add(1100*ms)); len(rows) != 2 {
		t.Errorf("got %+v, want a row for each algorithm", rows)
	}
}

// spendTheRest fails unless a key of p has exactly so many units left under spec.
func spendTheRest(t *testing.T, p *Partition, spec *Spec, left int64) {
	t.Helper()
	var res Result
	for i := range left + 1 {
		if p.Apply(&Op{Kind: Take, Spec: spec}, origin, &res); (res.Status == Granted) != (i < left) {
			t.Fatalf("check %d with %d units left: got %+v", i, left, res)
		}
	}
}

func TestAWriteCarriesTheSiblingThatARefusalMovedTheUseTo(t *testing.T) {
	fixed, sliding := mustSpec(t, "limit", bucket.FixedWindow(10, day)), mustSpec(t, "limit", bucket.SlidingWindow(10, day))
	owner, heir := carryingPartition(), carryingPartition()
	for _, op := range []Op{
		{Kind: Take, Spec: fixed, Cost: 7},
		{Kind: Take, Spec: sliding, Cost: 7},
		{Kind: Take, Spec: mustSpec(t, "limit", bucket.Concurrency(5, sec)), Hold: id(1)},
	} {
		var res Result
		if owner.Apply(&op, origin, &res); res.Changed {
			must(t, heir.Install(owner.AppendWrite(nil, &op, origin), origin))
			owner.Written()
		}
	}
	spendTheRest(t, heir, sliding, 3)
}

func TestAMergeLeavesAKeyACurrentBucket(t *testing.T) {
	fixed, sliding := mustSpec(t, "limit", bucket.FixedWindow(10, day)), mustSpec(t, "limit", bucket.SlidingWindow(10, day))
	p := carryingPartition()
	p.Apply(&Op{Kind: Take, Spec: fixed}, origin, new(Result))
	p.Apply(&Op{Kind: Take, Spec: sliding}, origin, new(Result))
	older := p.Snapshot(nil, origin)
	p.Apply(&Op{Kind: Take, Spec: fixed, Cost: 5}, origin, new(Result))
	must(t, p.Merge(older, origin))
	spendTheRest(t, p, sliding, 3)
}

func TestAnImportedPauseUnderNoAmountLeavesSlotsTheirRule(t *testing.T) {
	paused, s := newStory(t, bucket.TokenBucket(0, sec, 0)), newStory(t, bucket.TokenBucket(10, sec, 0))
	paused.pause(time.Hour).granted()
	s.do(Op{Kind: Take, Hold: id(1), Booking: Booking{Within: time.Hour, After: 5 * sec}}).granted()
	s.do(ImportOp(s.spec, s.key, paused.AppendExported(nil, "", paused.now)[0].Records[1:])).granted()
	heir := newPartition(NewRegistry(0))
	must(t, heir.Install(s.Snapshot(nil, s.now), s.now))
	if booked := heir.Booked(&Op{Spec: s.spec, Key: s.key}, s.now); booked != 1 {
		t.Errorf("the copy has %d units booked, want 1", booked)
	}
}

func TestARestoreKeepsABucketSuperseded(t *testing.T) {
	fixed, sliding := mustSpec(t, "limit", bucket.FixedWindow(10, day)), mustSpec(t, "limit", bucket.SlidingWindow(10, day))
	p, heir := carryingPartition(), carryingPartition()
	for _, op := range []Op{{Kind: Take, Spec: fixed, Cost: 9}, {Kind: Take, Spec: sliding}, {Kind: Refund, Spec: sliding, Cost: 8}} {
		p.Apply(&op, origin, new(Result))
	}
	must(t, heir.Merge(p.Snapshot(nil, origin), origin))
	spendTheRest(t, heir, sliding, 8)
}

func TestWhatWasAdmittedInDoubtIsAddedToUseUnderAnotherAlgorithm(t *testing.T) {
	fixed, tokens := mustSpec(t, "limit", bucket.FixedWindow(10, day)), mustSpec(t, "limit", bucket.TokenBucket(10, day, 0))
	for _, next := range []*Spec{fixed, tokens} {
		p, heir := carryingPartition(), carryingPartition()
		p.Apply(&Op{Kind: Take, Spec: fixed, Cost: 4}, origin, new(Result))
		heir.SetDoubt(Doubt{All: origin, Number: 1})
		heir.Apply(&Op{Kind: Charge, Spec: tokens, Cost: 3}, origin, new(Result))
		for range 2 { // Each holder brings a copy.
			must(t, heir.Merge(p.Snapshot(nil, origin), origin))
		}
		heir.SetDoubt(Doubt{})
		spendTheRest(t, heir, next, 3)
	}
}

func TestAnImportSupersedesNoLiveBucket(t *testing.T) {
	fixed, sliding := mustSpec(t, "limit", bucket.FixedWindow(10, day)), mustSpec(t, "limit", bucket.SlidingWindow(10, day))
	take := func(p *Partition, spec *Spec, cost int64) *Partition {
		p.Apply(&Op{Kind: Take, Spec: spec, Cost: cost}, origin, new(Result))
		return p
	}
	p := take(carryingPartition(), sliding, 9)
	must(t, p.Merge(take(carryingPartition(), fixed, 2).Snapshot(nil, origin), origin))
	for _, e := range take(take(carryingPartition(), sliding, 1), fixed, 1).AppendExported(nil, "", origin) {
		op := ImportOp(fixed, "", e.Records[1:])
		p.Apply(&op, origin, new(Result))
	}
	spendTheRest(t, p, fixed, 1)
}

func TestAWriteListsOnlyTheChangedHoldsOfASibling(t *testing.T) {
	const holds = 2000
	fixed, tokens := mustSpec(t, "limit", bucket.FixedWindow(1e9, day)), mustSpec(t, "limit", bucket.TokenBucket(1e9, day, 0))
	p, written := carryingPartition(), 0
	do := func(op Op) {
		var res Result
		if p.Apply(&op, origin, &res); !res.Changed {
			t.Fatalf("%v changed nothing: %+v", op.Kind, res)
		}
		written += len(p.AppendWrite(nil, &op, origin))
		p.Written()
	}
	for i := range uint64(holds) {
		do(Op{Kind: Take, Spec: fixed, Cost: 5, Hold: id(i + 1), Reservation: Reservation{For: time.Hour}})
	}
	do(Op{Kind: Take, Spec: tokens})
	for i := range uint64(holds) {
		do(Op{Kind: Reconcile, Spec: tokens, Cost: 4, Hold: id(i + 1)})
	}
	if written > 300*holds {
		t.Errorf("%d reservations and their settles wrote %d bytes", holds, written)
	}
}
