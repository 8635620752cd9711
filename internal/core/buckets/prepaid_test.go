package buckets

import (
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
)

// bookToReserve books a slot in a second for the whole capacity, which a reservation will follow.
func (s *story) bookToReserve() int64 {
	cost := s.spec.capacity
	s.do(Op{Kind: Take, Hold: id(1), Cost: cost, Booking: Booking{Within: day, After: sec, Reserves: true}}).slot(sec)
	return cost
}

func (s *story) reservePrepaid(seq uint64, cost int64) outcome {
	return s.do(Op{Kind: Claim, Hold: HoldID{Holder: 1, Seq: seq}, Cost: cost, Reservation: forAnHour(), Prepaid: id(1).Seq})
}

func (s *story) reconcilePrepaid(seq uint64, cost int64) outcome {
	return s.do(Op{Kind: Reconcile, Hold: HoldID{Holder: 1, Seq: seq}, Cost: cost})
}

func TestAPrepaidReservationGivesBackWhatItsSlotWasCharged(t *testing.T) {
	eachBookable(t, func(t *testing.T, rule bucket.Rule) {
		s := newStory(t, rule)
		cost := s.bookToReserve()
		s.at(sec).reservePrepaid(7, cost).granted().left(0)
		s.reconcilePrepaid(7, 0).granted().left(cost)
		s.take(cost).granted()
		s.take(1).refused(bucket.OverLimit)
		if s.at(2*time.Hour).sweep() != 1 {
			t.Error("the bucket outlasts its use")
		}
	})
}

func TestAPrepaidReservationGivesBackNothingOfAnothersCharge(t *testing.T) {
	eachBookable(t, func(t *testing.T, rule bucket.Rule) {
		late := newStory(t, rule)
		cost := late.bookToReserve()
		late.at(1500 * ms).take(cost).granted()
		late.reservePrepaid(7, cost).granted()
		late.reconcilePrepaid(7, 0).granted().left(0)

		twice := newStory(t, rule)
		twice.bookToReserve()
		twice.at(sec).reservePrepaid(7, cost).granted()
		twice.reservePrepaid(8, cost).granted()
		twice.reconcilePrepaid(7, 0).granted()
		twice.take(cost).granted()
		twice.reconcilePrepaid(8, 0).granted().left(0)
	})
}

func TestAnHeirGivesBackTheChargeOfASlotThatItInherited(t *testing.T) {
	eachBookable(t, func(t *testing.T, rule bucket.Rule) {
		for _, failsAt := range []time.Duration{500 * ms, sec} {
			owner, heir := newStory(t, rule), newStory(t, rule)
			heir.Follow(true)
			cost := owner.bookToReserve()
			owner.at(failsAt).writeTo(heir, 0)
			heir.Follow(false)
			heir.at(sec).reservePrepaid(7, cost).granted().left(0)
			heir.reconcilePrepaid(7, 0).granted().left(cost)
		}
	})
}

func TestASlotWhoseReservationNeverComesStaysCharged(t *testing.T) {
	s := newStory(t, bucket.FixedWindow(4, time.Minute))
	s.do(Op{Kind: Take, Hold: id(1), Cost: 3, Booking: Booking{Within: day, Reserves: true}}).slot(1)
	s.at(30 * sec).take(1).granted().left(0)
	if s.at(3*time.Minute).sweep() != 1 {
		t.Error("the bucket outlasts its use")
	}
}
