package node_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core"
	"github.com/rlnode/rlnode/internal/core/roster"
	"github.com/rlnode/rlnode/internal/testutil/hooks"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/nodetest"
	"github.com/rlnode/rlnode/transport"
)

// emptyNetwork is a network on which no other node ever answers.
type emptyNetwork struct{}

func (emptyNetwork) Start(transport.Hello, transport.Endpoint, *core.Machine, *clock.Clock) error {
	return nil
}
func (emptyNetwork) Want(map[roster.ID]string) {}
func (emptyNetwork) Reset(roster.ID)           {}
func (emptyNetwork) Close() error              { return nil }

// startAlone starts a node in the background whose join list does not answer.
func startAlone(t *testing.T, name, dataDir string) *node.Node {
	ctx := hooks.With(t.Context(), hooks.Bed{Network: emptyNetwork{}, Addr: name, Partitions: 64})
	n := must(node.StartInBackground(ctx, node.Config{Name: name, DataDir: dataDir, Join: []string{"memory"}, Logger: slog.New(slog.DiscardHandler)}))
	t.Cleanup(func() { n.Close() })
	return n
}

func waitReady(t *testing.T, n *node.Node, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	return n.WaitReady(ctx)
}

func TestANodeWithNoClusterAnswersAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		n := startAlone(t, "a", "")
		synctest.Wait()
		rule := bucket.FixedWindow(1, time.Hour)
		if _, err := n.Check(t.Context(), with(rule)); !errors.Is(err, bucket.ErrUnavailable) {
			t.Errorf("a check got %v, want unavailable", err)
		}
		if err := n.SetScale("l", 2); !errors.Is(err, bucket.ErrUnavailable) {
			t.Errorf("a scale got %v, want unavailable", err)
		}
		if top, err := n.Top(t.Context(), "other", 1); len(top) > 0 || err != nil || n.Members() != nil || n.Stats().Roster != 0 {
			t.Errorf("top %v, %v; members %v; stats %+v", top, err, n.Members(), n.Stats())
		}
		if waited := time.Since(began); waited > 0 {
			t.Errorf("the start and the calls took %v", waited)
		}

		if err := waitReady(t, n, time.Minute); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "most of the join list") {
			t.Errorf("WaitReady = %v, want a deadline with the reason", err)
		}
		ended := make(chan error)
		go func() { ended <- n.WaitReady(t.Context()) }()
		if err := n.Close(); err != nil {
			t.Error(err)
		}
		if err := <-ended; err == nil {
			t.Error("WaitReady took a closed node for ready")
		}
	})
}

func TestARestartedMinorityWaitsUntilTheRestAreForgotten(t *testing.T) {
	dir := t.TempDir()
	onCluster(t, 3, node.Config{DataDir: dir}, func(t *testing.T, network *nodetest.Network, nodes []*node.Node) {
		network.Kill(nodes...)
		time.Sleep(5 * time.Second)
		if err := nodes[0].Close(); err != nil {
			t.Fatal(err)
		}

		n := startAlone(t, "n1", dir+"/n1")
		if err := waitReady(t, n, time.Minute); err == nil || !strings.Contains(err.Error(), "waiting for n2, n3") {
			t.Fatalf("WaitReady = %v", err)
		}
		if awaited := n.Stats().Awaited; !slices.Equal(awaited, []string{"n2", "n3"}) || len(n.Members()) != 3 {
			t.Fatalf("awaits %v of %+v", awaited, n.Members())
		}
		for _, m := range n.Members() {
			if self := m.Name == "n1"; m.Self != self || m.Reachable != self || m.Awaited == self {
				t.Errorf("%+v", m)
			}
		}

		if err := errors.Join(n.Forget("n2"), n.Forget("n3")); err != nil {
			t.Fatal(err)
		}
		// On the way its roster has the earlier n1 as failed, beside the new one.
		for deadline := time.Now().Add(time.Minute); n.Ready() != nil && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
			if own := slices.DeleteFunc(n.Members(), func(m node.Member) bool { return m.Name != "n1" }); len(own) != 1 || !own[0].Self {
				t.Fatalf("it lists itself as %+v", own)
			}
		}
		if err := waitReady(t, n, time.Second); err != nil {
			t.Fatal(err)
		}
		wantAdmitted(t, 2, 3, []*node.Node{n}, with(bucket.FixedWindow(2, time.Hour)))
		if s := n.Stats(); s.NoQuorum != 1 || s.Foundings != 0 || s.HeldBackPartitions != 64 || s.LostPartitions == 0 || s.Awaited != nil {
			t.Errorf("after carrying on: %+v", s)
		}
		time.Sleep(2 * time.Minute)
		if s := n.Stats(); s.HeldBackPartitions != 0 {
			t.Errorf("two minutes later: %+v", s)
		}
	})
}
