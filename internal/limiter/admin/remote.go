package admin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rlnode/rlnode/api"
	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/internal/core/router"
	"github.com/rlnode/rlnode/internal/limiter/stats"
)

const (
	// lookEvery is how often a call that waits checks that its node is still there.
	lookEvery = 25 * time.Millisecond
	// replyWithin ends a call whose question or reply was dropped from a full queue.
	replyWithin = 30 * time.Second
)

// Remote makes a node's calls from a client, at the node that keeps the client
// current. It is safe for concurrent use. Set its fields before the first call.
type Remote struct {
	Router *router.Router
	Closed <-chan struct{}
	// Pending must be given every reply that the router receives.
	Pending Pending
}

// ask sends q, and passes the result in its reply to read, if that is set.
func (r *Remote) ask(ctx context.Context, q question, read func(*codec.Reader)) error {
	id, replies := r.Pending.Open(1)
	defer r.Pending.Close(id)
	body, err := q.append(codec.Uint(nil, id))
	if err != nil {
		return err
	}
	reply, err := r.await(ctx, q.op, body, replies)
	if err != nil {
		return err
	}
	in := codec.NewReader(reply)
	if err = readError(&in); read != nil && (err == nil || in.Len() > 0) {
		read(&in)
	}
	if in.Err() != nil {
		return malformed("cannot read the node's answer or a rule in it")
	}
	return err
}

// await sends body until it has a reply. If the node that was asked goes away it
// asks the next, where the table of operations allows that.
func (r *Remote) await(ctx context.Context, op ops.Op, body []byte, replies <-chan []byte) ([]byte, error) {
	look := time.NewTicker(lookEvery)
	defer look.Stop()
	var asked *router.Stream
	for began, inReach := time.Now(), time.Now(); ctx.Err() == nil; {
		source := r.Router.Source()
		switch {
		case source == nil && time.Since(inReach) > r.Router.Forwarder.Patience():
			return nil, unanswered(op, asked, "no node is in reach")
		case source == nil:
		case source != asked && asked != nil && !op.Resendable():
			return nil, unanswered(op, asked, "the node that was asked has gone")
		case time.Since(began) > replyWithin:
			return nil, unanswered(op, asked, "the node has not answered")
		case source != asked:
			asked = source
			source.Ask(body)
			fallthrough
		default:
			inReach = time.Now()
		}
		select {
		case reply := <-replies:
			return reply, nil
		case <-r.Closed:
			return nil, unanswered(op, asked, "closed")
		case <-ctx.Done():
		case <-look.C:
		}
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return nil, fmt.Errorf("%w: %w", bucket.ErrUnavailable, ctx.Err())
	}
	return nil, ctx.Err()
}

func unanswered(op ops.Op, asked *router.Stream, why string) error {
	if asked != nil && op.Needs().Include(ops.CanAdminister) && op != ops.Export {
		why += "; the change may yet take effect"
	}
	return fmt.Errorf("%w: %s", bucket.ErrUnavailable, why)
}

// Members is Node.Members.
func (r *Remote) Members(ctx context.Context) (members []api.Member, err error) {
	err = r.ask(ctx, question{op: ops.Members}, func(in *codec.Reader) { members = readJSON[[]api.Member](in) })
	return members, err
}

// Forget is Node.Forget.
func (r *Remote) Forget(ctx context.Context, name string) error {
	return r.ask(ctx, question{op: ops.Forget, key: name}, nil)
}

// Limits is Node.Limits.
func (r *Remote) Limits(ctx context.Context) (limits []Limit, err error) {
	err = r.ask(ctx, question{op: ops.Limits}, func(in *codec.Reader) { limits = readList(in, readLimit) })
	return limits, err
}

// TopBy is Node.TopBy.
func (r *Remote) TopBy(ctx context.Context, limit string, count int, rank api.Rank) (keys []api.KeyCount, err error) {
	r.report()
	q := question{op: ops.Top, UsageRequest: api.UsageRequest{Limit: limit, Count: count}, rank: rank}
	err = r.ask(ctx, q, func(in *codec.Reader) { keys = stats.ReadKeys(in) })
	return keys, err
}

// ClusterStats is Node.ClusterStats.
func (r *Remote) ClusterStats(ctx context.Context) (totals []stats.Totals, err error) {
	r.report()
	err = r.ask(ctx, question{op: ops.Stats}, func(in *codec.Reader) { totals = ReadTotals(in) })
	return totals, err
}

// report sends the client's counts ahead of a question about them.
func (r *Remote) report() {
	r.Router.Forwarder.Report()
	r.Router.Report()
}

// Usage is Node.Usage.
func (r *Remote) Usage(ctx context.Context, req api.UsageRequest) (page api.UsageResponse, err error) {
	err = r.ask(ctx, question{op: ops.Usage, UsageRequest: req}, func(in *codec.Reader) {
		page = api.UsageResponse{Keys: readList(in, ReadKeyUsage), Next: in.Text()}
	})
	return page, err
}

// SetOverride is Node.SetOverride.
func (r *Remote) SetOverride(ctx context.Context, limit, key string, rule bucket.Rule) error {
	return r.ask(ctx, question{op: ops.Override, UsageRequest: api.UsageRequest{Limit: limit}, key: key, rule: rule}, nil)
}

// SetOverrideFor is Node.SetOverrideFor.
func (r *Remote) SetOverrideFor(ctx context.Context, limit, key string, rule bucket.Rule, d time.Duration) error {
	return r.ask(ctx, question{op: ops.Override, UsageRequest: api.UsageRequest{Limit: limit}, key: key, rule: rule, expires: true, period: d}, nil)
}

// SetScale is Node.SetScale.
func (r *Remote) SetScale(ctx context.Context, limit string, factor float64) error {
	return r.ask(ctx, question{op: ops.Scale, UsageRequest: api.UsageRequest{Limit: limit}, factor: factor}, nil)
}
