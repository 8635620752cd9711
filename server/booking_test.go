package server_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rlnode/rlnode/api/rlnodev1"
	"github.com/rlnode/rlnode/server"
)

func TestBookingOverHTTP(t *testing.T) {
	const hourly = `{"limit":"slots","rule":"leaky_bucket: 1/h"`
	s := start(t, server.Config{})
	s.post("/v1/check", hourly+`,"book":"10m"}`).want(http.StatusOK, `"delay_ms":0`, `"booking":"`)
	if d := s.post("/v1/check", hourly+`,"book":"10m"}`).want(http.StatusTooManyRequests).decision(); d.DelayMS != nil || d.Booking != "" || d.RetryAfterMS < 3_000_000 {
		t.Errorf("too far off: %+v", d)
	}
	for range 2 {
		began := time.Now()
		d := s.post("/v1/check", `{"all":[`+hourly+`},{"limit":"api","key":"a"}],"book":"90m"}`).want(http.StatusOK).decision()
		// A delay counts from the owner's answer, so that nobody acts early. It is late by the time that the answer took.
		if *d.DelayMS < 3_000_000 || *d.DelayMS > (time.Hour+time.Since(began)).Milliseconds()+1 {
			t.Errorf("a delay of %d ms", *d.DelayMS)
		}
		s.post("/v1/check", hourly+`,"book":"90m"}`).want(http.StatusTooManyRequests)
		for _, answer := range []string{`{"cancelled":true}`, `{"cancelled":false}`} {
			s.post("/v1/cancel", fmt.Sprintf(`{"booking":%q}`, d.Booking)).want(http.StatusOK, answer)
		}
	}
	s.post("/v1/cancel", `{}`).want(http.StatusBadRequest, "booking")
	s.post("/v1/check", hourly+`,"book":"1m","wait":"1s"}`).want(http.StatusBadRequest, "one of the two")
	s.post("/v1/check", hourly+`,"book":"-1m"}`).want(http.StatusBadRequest, "book")
	s.post("/v1/peek", hourly+`,"book":"1m"}`).want(http.StatusBadRequest, "book")
}

func TestBookingOverGRPC(t *testing.T) {
	limiter := rlnodev1.NewLimiterClient(start(t, server.Config{}).dial())
	req := &rlnodev1.CheckRequest{Limit: "slots", Rule: &rlnodev1.Rule{LeakyBucket: "1/h"}, Book: durationpb.New(2 * time.Hour)}
	_, _ = limiter.Check(t.Context(), req)
	d, err := limiter.Check(t.Context(), req)
	if !d.GetAllowed() || d.GetDelayMs() < 3_000_000 {
		t.Fatalf("%v, %v", d, err)
	}
	if res, err := limiter.Cancel(t.Context(), &rlnodev1.CancelRequest{Booking: d.GetBooking()}); !res.GetCancelled() {
		t.Errorf("%v, %v", res, err)
	}
	wantCode(t, errOf(limiter.Cancel(t.Context(), &rlnodev1.CancelRequest{Booking: "x"})), codes.InvalidArgument, "booking")
}

func TestAFairKeyOverHTTPHasTheNextTurn(t *testing.T) {
	const slow = `{"limit":"slots","rule":{"token_bucket":"10/h","burst":1}}`
	s := start(t, server.Config{})
	s.post("/v1/check", slow)
	served := make(chan string, 4)
	for i, tenant := range []string{"a", "a", "a", "b"} {
		go func() {
			s.post("/v1/check", fmt.Sprintf(`{"all":[%s],"fair_key":%q,"wait":"1h"}`, slow, tenant))
			served <- tenant
		}()
		s.awaitWaiting(int64(i + 1))
	}
	var order string
	for range 4 {
		s.post("/v1/refund", slow)
		order += <-served
	}
	if order != "abaa" {
		t.Errorf("served in the order %s", order)
	}
	s.post("/v1/check", `{"limit":"api","fair_key":"`+strings.Repeat("x", 1025)+`"}`).want(http.StatusBadRequest, "fair_key")
}
