package buckets

import (
	"math"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
)

func TestReceiptsAreFoundUntilTheyExpireAsTheirNumbersWrapRound(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	const start = math.MaxUint32 - 100*receiptBlock + 1
	queue, latest, now := receipts{first: start, next: start}, map[uint64]clock.Instant{}, clock.Instant(0)
	for step := range 5000 {
		now = now.Add(time.Duration(random.IntN(1+step/1000%2*5)+1) * time.Second)
		id := random.Uint64N(2000) + 1
		queue.add(&receipt{id: id, at: now, calls: 1})
		latest[id] = now
		queue.expire(now, 1+random.IntN(20))
		if step/500%3 == 1 { // as on a follower
			continue
		}
		id = random.Uint64N(2000) + 1
		at, added := latest[id]
		if r, want := queue.find(id), added && now.Sub(at) < bucket.RememberIDsFor; r.live(now) != want || want && (r.id != id || r.at != at) {
			t.Fatalf("step %d: ID %d, added at %d, has %+v at %d", step, id, at, r, now)
		}
	}
	if queue.expire(now.Add(bucket.RememberIDsFor), math.MaxInt); !reflect.ValueOf(queue).IsZero() {
		t.Errorf("memory is kept: %+v", queue)
	}
}
