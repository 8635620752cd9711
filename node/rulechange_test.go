package node_test

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/nodetest"
)

// These stories change a key's rule while it has slots, reservations or request IDs.

func hourly(t *testing.T, story func(*testing.T, *nodetest.Network, []*node.Node)) {
	onCluster(t, 3, node.Config{Limits: []byte("limits: {a: {token_bucket: 1/h, burst: 1}, b: {token_bucket: 1/h, burst: 1}}")}, story)
}

func override(t *testing.T, n *node.Node, req bucket.Request, rule bucket.Rule) {
	t.Helper()
	if err := n.SetOverride(req.Limit, req.Key, rule); err != nil {
		t.Fatal(err)
	}
	time.Sleep(time.Second)
}

// bookedIn books req with the given ID, and fails unless its slot is so many hours off.
func bookedIn(t *testing.T, hours int, n *node.Node, id string, reqs ...bucket.Request) string {
	t.Helper()
	reqs[0].ID = id
	b := must(n.Book(t.Context(), 24*time.Hour, reqs...))
	if !b.Allowed || b.Delay.Round(10*time.Minute) != time.Duration(hours)*time.Hour {
		t.Fatalf("got %+v, want a slot in %d h", b, hours)
	}
	return b.Token
}

func TestSlotsFollowAKeyToAnotherAlgorithm(t *testing.T) {
	for victim := range 3 {
		hourly(t, func(t *testing.T, network *nodetest.Network, nodes []*node.Node) {
			n, req := nodes[(victim+1)%3], costing("a", 1)
			var tokens []string
			for hours := range 4 {
				tokens = append(tokens, bookedIn(t, hours, n, strconv.Itoa(hours), req))
			}
			override(t, n, req, bucket.SlidingWindow(1, time.Hour))
			bookedIn(t, 1, n, "1", req)
			bookedIn(t, 4, n, "", req)
			bookedIn(t, 2, n, "2", req)
			if !must(n.Cancel(t.Context(), tokens[2])) || !must(n.Cancel(t.Context(), tokens[1])) {
				t.Error("a slot was not cancelled")
			}
			network.Kill(nodes[victim])
			time.Sleep(5 * time.Second)
			override(t, n, req, bucket.TokenBucket(1, time.Hour, 1))
			bookedIn(t, 1, n, "", req)
			bookedIn(t, 3, n, "3", req)
			if must(n.Cancel(t.Context(), tokens[2])) || !must(n.Cancel(t.Context(), tokens[3])) {
				t.Error("want only the slot that is left to be cancelled")
			}
		})
	}
}

func TestABookingsRepeatKeepsItsTimeThroughAReset(t *testing.T) {
	hourly(t, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		req := costing("a", 1)
		bookedIn(t, 0, nodes[0], "now", req)
		bookedIn(t, 1, nodes[0], "later", req)
		must(nodes[0].Reset(t.Context(), req))
		bookedIn(t, 0, nodes[1], "now", req)
		bookedIn(t, 1, nodes[1], "later", req)
	})
}

func TestABookingThatIsPartlyARepeatDoesNotRunAwayFromItsSlot(t *testing.T) {
	hourly(t, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		n, a, b := nodes[0], costing("a", 1), costing("b", 1)
		bookedIn(t, 0, n, "", a, b)
		bookedIn(t, 1, n, "", a)
		override(t, n, a, bucket.Rule{Algorithm: bucket.Unlimited})
		bookedIn(t, 1, n, "job", a, b)
		bookedIn(t, 2, n, "", b)
		override(t, n, a, bucket.TokenBucket(1, time.Hour, 1))
		a.ID = "job" // Its slot on b is too early for a, so no time suits both.
		if again := must(n.Book(t.Context(), 24*time.Hour, a, b)); again.Allowed {
			t.Errorf("got %+v", again)
		}
		bookedIn(t, 2, n, "", a)
	})
}

func TestARepeatsTokenSettlesUnderTheEarlierAlgorithm(t *testing.T) {
	billed(t, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		req := costing("tokens", 100)
		req.ID = "call"
		reserved(t, nodes[0], bucket.Terms{}, req)
		override(t, nodes[0], req, bucket.SlidingWindow(1000, 24*time.Hour))
		d := must(nodes[1].Settle(t.Context(), reserved(t, nodes[1], bucket.Terms{}, req), 900))
		if used := must(nodes[2].Peek(t.Context(), costing("tokens", 1))).Used; used != 900 || d.Repeated {
			t.Errorf("used %d after %+v, want 900", used, d)
		}
	})
}

func TestOneCallCannotNameAKeyUnderTwoTiers(t *testing.T) {
	billed(t, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		free, paid := costing("tiered", 5), costing("tiered", 1)
		paid.Tier = "paid"
		if d, err := nodes[0].Check(t.Context(), free, paid); d.Allowed || !errors.As(err, new(*bucket.FieldError)) {
			t.Errorf("got %+v, %v", d, err)
		}
		wantAdmitted(t, 1, 2, nodes, free)
	})
}
