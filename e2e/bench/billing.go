package main

import (
	"context"
	"crypto/rand"
	"strconv"
	"unsafe"

	"github.com/rlnode/rlnode/bucket"
)

// roomForIDs is a number of keys whose memory has room for every request ID of a row. None expires within one.
const roomForIDs = 40_000_000

func billingRows() []row {
	check := ours(faceNode).named("Check").asBaseline()
	return []row{
		{
			name: "reserve", title: "Reserve and settle, a pair counting as one", work: uniform(64), goals: against(check.name, 0.4),
			contenders: []contender{check, ours(faceReserve).named("Reserve and settle")},
		},
		{
			name: "id", title: "A check with a request ID", work: uniform(64), goals: against(check.name, 0.8),
			contenders: []contender{check, ours(faceID).named("Check with an ID")},
		},
	}
}

// reserveDriver reserves ten units, and settles at one.
func reserveDriver(r bucket.Reserver, w work) driver {
	return singly(w, func(ctx context.Context, reqs ...bucket.Request) (bucket.Decision, error) {
		reqs[0].Cost = 10
		d, err := r.Reserve(ctx, bucket.Terms{}, reqs...)
		if !d.Allowed {
			return d, err
		}
		return r.Settle(ctx, d.Reservation, 1)
	})
}

// idDriver gives each check an ID of its own. Like the keys, those cost the caller no allocation: a check keeps only an ID's hash.
func idDriver(l bucket.Limiter, w work) driver {
	return calling(func(int) call {
		reqs, prefix, count := requests(w.Limit, 1), append(make([]byte, 0, 64), rand.Text()...), uint64(0)
		return func(keys []string) (int, error) {
			count++
			id := strconv.AppendUint(prefix, count, 36)
			reqs[0].Key, reqs[0].ID = keys[0], unsafe.String(&id[0], len(id))
			d, err := l.Check(context.Background(), reqs...)
			return one(d.Allowed), err
		}
	})
}
