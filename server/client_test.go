package server_test

import (
	"context"
	"errors"
	"testing"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/client"
)

func TestGoClientStream(t *testing.T) {
	t.Parallel()
	s := start(t, withTokens())
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	dial := func(token string) (*client.Client, error) {
		c, err := client.Dial(ctx, client.Config{Addrs: []string{s.GRPCAddr()}, Token: token, Logger: quiet()})
		if err == nil {
			t.Cleanup(func() { c.Close() })
		}
		return c, err
	}
	if _, err := dial("wrong"); err == nil || ctx.Err() != nil {
		t.Fatalf("Dial with a wrong token: %v", err)
	}
	user, err := dial("new")
	if err != nil {
		t.Fatal(err)
	}
	admin, err := dial("root")
	if err != nil {
		t.Fatal(err)
	}

	key := bucket.Request{Limit: "api", Key: "k"}
	if d, err := user.Check(ctx, key); err != nil || !d.Allowed {
		t.Errorf("Check: %+v, %v", d, err)
	}
	if _, err := user.Reset(ctx, key); !errors.Is(err, bucket.ErrForbidden) {
		t.Errorf("a client's Reset: %v", err)
	}
	s.wantRemaining("api", "k", 2)
	if _, err := admin.Reset(ctx, key); err != nil {
		t.Errorf("an admin's Reset: %v", err)
	}
	s.wantRemaining("api", "k", 3)

	s.shutdown() // with both streams open
	if d, err := user.Check(ctx, key); d.Allowed || !errors.Is(err, bucket.ErrUnavailable) {
		t.Errorf("Check after Shutdown: %+v, %v", d, err)
	}
}
