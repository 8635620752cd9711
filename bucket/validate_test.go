package bucket_test

import (
	"errors"
	"math"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
)

func TestValidateNamesTheField(t *testing.T) {
	with := func(change func(*bucket.Rule)) bucket.Rule {
		rule := bucket.SlidingWindow(1, time.Second)
		change(&rule)
		return rule
	}
	classes := func(c ...bucket.Class) bucket.Rule { return with(func(r *bucket.Rule) { r.Classes = c }) }
	for _, c := range []struct {
		field string // empty for a valid rule
		rule  bucket.Rule
	}{
		{"", bucket.TokenBucket(0, time.Second, 0)},
		{"", bucket.Rule{Algorithm: bucket.Unlimited}},
		{"", bucket.CalendarWindow(1, bucket.AlignYear, time.UTC)},
		{"", classes(bucket.Class{Name: "a", Percent: 70}, bucket.Class{Name: "b", Percent: 30})},
		{"rule", bucket.Rule{}},
		{"token_bucket", bucket.TokenBucket(-1, time.Second, 0)},
		{"fixed_window", bucket.FixedWindow(1, 0)},
		{"leaky_bucket", bucket.LeakyBucket(bucket.MaxCost+1, time.Second, 0)},
		{"hold", bucket.Concurrency(1, 0)},
		{"burst", bucket.TokenBucket(1, time.Second, -1)},
		{"burst", with(func(r *bucket.Rule) { r.Burst = 1 })},
		{"align", with(func(r *bucket.Rule) { r.Align = bucket.AlignEpoch })},
		{"timezone", with(func(r *bucket.Rule) { r.Location = time.FixedZone("X", 1) })},
		{"timezone", bucket.CalendarWindow(1, bucket.AlignDay, time.Local)},
		{"max_queue", bucket.LeakyBucket(1, time.Second, -1)},
		{"on_unavailable", with(func(r *bucket.Rule) { r.OnUnavailable = 9 })},
		{"classes", classes(bucket.Class{Percent: 1})},
		{"classes", classes(bucket.Class{Name: "a"})},
		{"classes", classes(bucket.Class{Name: "a", Percent: 1}, bucket.Class{Name: "a", Percent: 1})},
		{"classes", classes(bucket.Class{Name: "a", Percent: 70}, bucket.Class{Name: "b", Percent: 31})},
	} {
		invalid := new(bucket.FieldError)
		if err := c.rule.Validate(); errors.As(err, &invalid) != (err != nil) || invalid.Field != c.field {
			t.Errorf("%+v: got %v, want field %q", c.rule, err, c.field)
		}
	}
}

func TestScaled(t *testing.T) {
	const s = time.Second
	for _, c := range []struct {
		rule   bucket.Rule
		factor float64
		want   bucket.Rule
	}{
		{bucket.TokenBucket(100, s, 0), 0.29, bucket.TokenBucket(29, s, 0)},
		{bucket.TokenBucket(100, s, 200), 0.3, bucket.TokenBucket(30, s, 60)},
		{bucket.TokenBucket(10, s, 0), 0.25, bucket.TokenBucket(5, 2*s, 2)},
		{bucket.TokenBucket(10, s, 0), 1.0 / 3, bucket.TokenBucket(10, 3*s, 3)},
		{bucket.TokenBucket(1, s, 0), 0.001, bucket.TokenBucket(1, 1000*s, 0)},
		{bucket.TokenBucket(1, s, 0), 1e-300, bucket.TokenBucket(1, math.MaxInt64, 0)},
		{bucket.TokenBucket(10, s, 20), 2, bucket.TokenBucket(20, s, 40)},
		{bucket.LeakyBucket(1, s, 5), 0.1, bucket.LeakyBucket(1, 10*s, 5)},
		{bucket.FixedWindow(10, s), 0.25, bucket.FixedWindow(2, s)},
		{bucket.FixedWindow(10, s), math.Inf(1), bucket.FixedWindow(bucket.MaxCost, s)},
		{bucket.FixedWindow(10, s), math.NaN(), bucket.FixedWindow(0, s)},
		{bucket.SlidingWindow(0, s), 0.5, bucket.SlidingWindow(0, s)},
		{bucket.Concurrency(3, s), 0.1, bucket.Concurrency(1, s)},
	} {
		if got := c.rule.Scaled(c.factor); !got.Equal(&c.want) || got.Validate() != nil {
			t.Errorf("%+v × %v = %+v, want %+v", c.rule, c.factor, got, c.want)
		}
	}
}
