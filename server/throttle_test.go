package server_test

import (
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/server"
)

func TestACallerCannotLiftAnothersThrottle(t *testing.T) {
	const client, admin = "a-token-for-a-client", "a-token-for-an-admin"
	s := start(t, server.Config{Tokens: []string{client}, AdminTokens: []string{admin}})
	throttle := func(token, factor string, want int64) {
		t.Helper()
		s.post("/v1/throttle", `{"limit":"split","for":"1h","factor":`+factor+`}`, bearer(token)...).want(200)
		if got := s.post("/v1/peek", `{"limit":"split"}`, bearer(token)...).decision().Capacity; got != want {
			t.Errorf("after a throttle of %s the capacity is %d, want %d", factor, got, want)
		}
	}
	if err := s.node.Throttle(t.Context(), bucket.Request{Limit: "split"}, 0.8, time.Hour); err != nil {
		t.Fatal(err)
	}
	throttle(admin, "0.2", 2)
	throttle(client, "0.5", 2)
	throttle(admin, "1", 5)
	throttle(client, "1", 8)
}
