package bucket_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
)

func TestWords(t *testing.T) {
	epoch := bucket.FixedWindow(10, time.Hour)
	epoch.Align = bucket.AlignEpoch
	options := bucket.LeakyBucket(10, time.Second, 50)
	options.Durable, options.Shadow, options.HashKeys, options.OnUnavailable = true, true, true, bucket.FallbackLocal
	options.Classes = []bucket.Class{{Name: "a\nb", Percent: 70}}
	for _, c := range []struct {
		v    fmt.Stringer
		want string
	}{
		{bucket.Permits, "concurrency"},
		{bucket.Algorithm(99), "unknown"},
		{bucket.AlignMonth, "calendar"},
		{bucket.FallbackAllow, "allow"},
		{bucket.Rule{}, "no rule"},
		{bucket.Rule{Algorithm: bucket.Unlimited}, "unlimited: admits everything"},
		{bucket.TokenBucket(0, time.Minute, 5), "refuses everything"},
		{bucket.TokenBucket(60, time.Minute, 120), "token bucket: up to 120 at once, refilled at 60 per minute"},
		{bucket.SlidingWindow(5, 15*time.Minute), "sliding window: at most 5 in any 15 minutes"},
		{bucket.FixedWindow(10, 24*time.Hour), "fixed window: 10 per day, counted from the first charge"},
		{epoch, "fixed window: 10 per hour, aligned to the UTC clock"},
		{bucket.CalendarWindow(9, bucket.AlignMonth, nil), "fixed window: 9 per calendar month in UTC"},
		{bucket.Concurrency(5, 30*time.Second), "concurrency: at most 5 at once, each freed after 30 seconds unless renewed"},
		{options, `leaky bucket: 10 per second, evenly spaced; guarantees 70% for "a\nb"; at most 50 may wait; ` +
			"on disk before each yes; shadow: counts but never refuses; keys are hashed; in an outage each node enforces its share"},
	} {
		if got := c.v.String(); got != c.want {
			t.Errorf("got  %s\nwant %s", got, c.want)
		}
	}
}
