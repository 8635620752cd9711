package buckets

import (
	"testing"

	"github.com/rlnode/rlnode/bucket"
)

func TestAShieldCostsNothingHoweverItEnds(t *testing.T) {
	for _, rule := range []bucket.Rule{bucket.TokenBucket(1, day, 100), bucket.SlidingWindow(100, day)} {
		begin := func() *story {
			s := newStory(t, rule)
			s.do(Op{Kind: Claim, Hold: id(1), Cost: 30, For: sec, Turn: sec, Reservation: forAnHour()}).granted().left(40)
			return s
		}
		begin().do(Op{Kind: Renew, Hold: id(1), Cost: 1, Reservation: forAnHour()}).granted().left(70)
		begin().settle(1, 0).left(100)
		begin().reconcile(1, 10).granted().left(90)
		begin().reconcile(1, 50).granted().left(50)
		begin().at(day / 12).peek().left(70)
	}
}

func TestATurnThatIsSettledBeforeItsRenewalIsChargedAsOfThen(t *testing.T) {
	s := newStory(t, bucket.TokenBucket(10, sec, 10))
	s.do(Op{Kind: Claim, Hold: id(1), Cost: 4, For: sec, Turn: sec, Reservation: forAnHour()}).granted()
	s.at(sec).peek().left(6)
	s.reconcile(1, 3).granted().left(7)
}
