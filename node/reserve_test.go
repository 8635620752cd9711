package node_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/nodetest"
)

const billedLimits = `
limits:
  tokens:  {fixed_window: 1000/d}
  usd:     {token_bucket: 1/d, burst: 1000}
  calls:   {sliding_window: 1000/d}
  secret:  {fixed_window: 1000/d, hash_keys: true}
  nearby:  {fixed_window: 1000/d, local_first: true}
  tiered:  {fixed_window: 5/d, tiers: {paid: {sliding_window: 1000/d}, staff: unlimited}}
  trial:   {fixed_window: 100/d, shadow: true}
  lenient: {fixed_window: 1000/d, on_unavailable: allow}
  shared:  {fixed_window: 900/d, on_unavailable: local}
  streams: {concurrency: 1, hold: 1h}
  calm:    {concurrency: 1, hold: 1h, on_unavailable: allow}
`

func billed(t *testing.T, test func(t *testing.T, net *nodetest.Network, nodes []*node.Node)) {
	t.Helper()
	onCluster(t, 3, node.Config{Limits: []byte(billedLimits)}, test)
}

func costing(limit string, cost int64) bucket.Request {
	return bucket.Request{Limit: limit, Key: "acme", Cost: cost}
}

func reserved(t *testing.T, n *node.Node, terms bucket.Terms, reqs ...bucket.Request) string {
	t.Helper()
	d, err := n.Reserve(t.Context(), terms, reqs...)
	if err != nil || !d.Allowed || d.Reservation == "" {
		t.Fatalf("reserve: %+v, %v", d, err)
	}
	return d.Reservation
}

func wantSpent(t *testing.T, n *node.Node, req bucket.Request, want int64) {
	t.Helper()
	req.Cost = 1
	if d := must(n.Peek(t.Context(), req)); d.Capacity-d.Remaining != want {
		t.Fatalf("%s has spent %d, want %d", req.Limit, d.Capacity-d.Remaining, want)
	}
}

func wantWrong(t *testing.T, field string, d bucket.Decision, err error) {
	t.Helper()
	if invalid, ok := errors.AsType[*bucket.FieldError](err); d.Allowed || !ok || invalid.Field != field {
		t.Errorf("got %+v, %v; want an error about %s", d, err, field)
	}
}

func TestOnlyTheFirstSettleCounts(t *testing.T) {
	billed(t, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		paid := costing("tiered", 100)
		paid.Tier = "paid"
		for _, req := range []bucket.Request{costing("tokens", 100), costing("usd", 100), costing("calls", 100), costing("secret", 100), costing("nearby", 100), paid} {
			var total int64
			for _, cost := range []int64{37, 0, 100, 250} {
				token := reserved(t, nodes[0], bucket.Terms{}, req)
				wantSpent(t, nodes[1], req, total+100)
				time.Sleep(time.Second)
				total += cost
				if d := must(nodes[1].Settle(t.Context(), token, cost)); !d.Allowed || d.Repeated || d.Remaining != 1000-total {
					t.Errorf("%s settled at %d: %+v", req.Limit, cost, d)
				}
				if d := must(nodes[2].Settle(t.Context(), token, 1)); !d.Allowed || !d.Repeated {
					t.Errorf("%s settled again: %+v", req.Limit, d)
				}
				wantSpent(t, nodes[0], req, total)
			}
		}
	})
}

func TestSettlingSeveralLimits(t *testing.T) {
	billed(t, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		ctx, n := t.Context(), nodes[0]
		staff := bucket.Request{Limit: "tiered", Tier: "staff", Cost: 500}
		group := []bucket.Request{costing("tokens", 500), costing("usd", 40), costing("calls", 1), costing("streams", 1), costing("trial", 500), staff}
		token := reserved(t, n, bucket.Terms{}, group...)
		if d := must(n.Reserve(ctx, bucket.Terms{}, group...)); d.Allowed || d.Limit != "streams" || d.Reservation != "" {
			t.Errorf("with no permit: %+v", d)
		}
		d, err := n.Settle(ctx, token, 37)
		wantWrong(t, "cost", d, err)
		d, err = n.SettleEach(ctx, token, map[string]int64{"tokens": 1, "tokenz": 1})
		wantWrong(t, "costs", d, err)
		d, err = n.SettleEach(ctx, token, map[string]int64{"tokens": -1})
		wantWrong(t, "costs", d, err)
		wantSpent(t, n, group[0], 500)

		must(nodes[1].SettleEach(ctx, token, map[string]int64{"tokens": 37, "usd": 70, "trial": 37, "tiered": 37}))
		for i, want := range []int64{37, 70, 1, 0, 0} {
			wantSpent(t, nodes[2], group[i], want)
		}
		must(nodes[2].Settle(ctx, reserved(t, n, bucket.Terms{}, group...), 0))
		wantSpent(t, n, group[0], 37)
		wantSpent(t, n, group[2], 1)
	})
}

func TestAReservationExpires(t *testing.T) {
	billed(t, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		limits := []bucket.Request{costing("tokens", 100), costing("usd", 100), costing("calls", 100)}
		wantAll := func(want int64) {
			t.Helper()
			for _, req := range limits {
				wantSpent(t, nodes[2], req, want)
			}
		}
		charged := reserved(t, nodes[0], bucket.Terms{For: time.Second}, limits...)
		released := reserved(t, nodes[0], bucket.Terms{For: time.Second, Release: true}, limits...)
		wantAll(200)
		time.Sleep(time.Second)
		wantAll(100)
		for range 2 {
			must(nodes[1].Settle(t.Context(), charged, 30))
			must(nodes[1].Settle(t.Context(), released, 7))
			wantAll(37)
		}
		d, err := nodes[0].Reserve(t.Context(), bucket.Terms{For: bucket.MaxReserveFor + 1}, limits...)
		wantWrong(t, "for", d, err)
	})
}

func TestASettleOrAReleaseAdmitsAWaitingReservation(t *testing.T) {
	billed(t, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		first, start := reserved(t, nodes[0], bucket.Terms{}, costing("tokens", 900)), time.Now()
		time.AfterFunc(time.Second, func() { must(nodes[0].Settle(t.Context(), first, 100)) })
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute) // It is far shorter than the window.
		defer cancel()
		d := must(nodes[1].Reserve(ctx, bucket.Terms{Wait: true, For: 2 * time.Second, Release: true}, costing("tokens", 900), costing("usd", 5)))
		if !d.Allowed || time.Since(start) != time.Second {
			t.Errorf("after %v: %+v", time.Since(start), d)
		}
		if d := must(nodes[2].Reserve(ctx, bucket.Terms{Wait: true}, costing("tokens", 900))); !d.Allowed || time.Since(start) != 3*time.Second {
			t.Errorf("after %v: %+v", time.Since(start), d)
		}
		wantSpent(t, nodes[0], costing("usd", 1), 0)
		if d := must(nodes[0].Wait(ctx, costing("tokens", 901))); d.Allowed || time.Since(start) != 3*time.Second {
			t.Errorf("a waiter that no settle can make room for, after %v: %+v", time.Since(start), d)
		}
	})
}

func TestAReservationOutlivesAChangeOfRule(t *testing.T) {
	billed(t, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		req := costing("secret", 100)
		token := reserved(t, nodes[0], bucket.Terms{}, req)
		if strings.Contains(string(must(base64.RawURLEncoding.DecodeString(token))), req.Key) {
			t.Error("the token shows a key that the rule hashes")
		}
		if err := nodes[0].SetOverride(req.Limit, req.Key, bucket.FixedWindow(5000, 24*time.Hour)); err != nil {
			t.Fatal(err)
		}
		if d := must(nodes[1].Settle(t.Context(), token, 37)); d.Capacity != 5000 || d.Remaining != 5000-37 {
			t.Errorf("under an override: %+v", d)
		}

		req = costing("tokens", 100)
		token = reserved(t, nodes[0], bucket.Terms{}, req)
		if err := nodes[0].SetOverride(req.Limit, req.Key, bucket.SlidingWindow(5000, 24*time.Hour)); err != nil {
			t.Fatal(err)
		}
		check(t, nodes[1], costing("tokens", 1))
		must(nodes[2].Settle(t.Context(), token, 150))
		wantSpent(t, nodes[0], req, 151)
	})
}

func TestADamagedTokenSettlesNothing(t *testing.T) {
	n, _ := nodetest.New(t, time.Now(), node.Config{Limits: []byte(billedLimits)})
	token := reserved(t, n, bucket.Terms{}, costing("tokens", 100))
	damaged := []string{"", "x", token + "A", token + token, " " + token}
	for i := range token {
		damaged = append(damaged, token[:i], token[:i]+string("AB"[strings.Count(token[i:i+1], "A")])+token[i+1:])
	}
	for _, token := range damaged {
		d, err := n.Settle(t.Context(), token, 0)
		wantWrong(t, "reservation", d, err)
	}
	wantSpent(t, n, costing("tokens", 1), 100)
}

// FuzzForgedToken changes a byte of a token, and mends the checksum. That may settle
// the reservation if it still names its hold, but must give nothing else back.
func FuzzForgedToken(f *testing.F) {
	for at := range uint8(64) {
		f.Add(at, byte(1))
		f.Add(at, byte(0x7f))
	}
	n, _ := nodetest.New(f, time.Now(), node.Config{Limits: []byte(billedLimits)})
	f.Fuzz(func(t *testing.T, at uint8, change byte) {
		req := costing("tokens", 100)
		must(n.Reset(t.Context(), req))
		witness := reserved(t, n, bucket.Terms{}, req)
		token := reserved(t, n, bucket.Terms{}, req)
		forged := must(base64.RawURLEncoding.DecodeString(token))
		forged = forged[:len(forged)-4]
		forged[int(at)%len(forged)] ^= change
		forged = binary.LittleEndian.AppendUint32(forged, crc32.ChecksumIEEE(forged))
		if d, err := n.Settle(t.Context(), base64.RawURLEncoding.EncodeToString(forged), 0); err != nil && !errors.As(err, new(*bucket.FieldError)) {
			t.Errorf("got %+v, %v", d, err)
		}
		must(n.Settle(t.Context(), token, 0))
		wantSpent(t, n, req, 100)
		must(n.Settle(t.Context(), witness, 0))
	})
}

func TestWhatAFallbackReservedIsBilledOnceTheClusterIsBack(t *testing.T) {
	billed(t, func(t *testing.T, net *nodetest.Network, nodes []*node.Node) {
		limits := []bucket.Request{costing("lenient", 200), costing("shared", 200)}
		net.Cut(nodes[0], nodes[1])
		net.Cut(nodes[0], nodes[2])
		time.Sleep(3 * time.Second)
		token := reserved(t, nodes[0], bucket.Terms{}, limits...)
		if d := must(nodes[0].Reserve(t.Context(), bucket.Terms{}, limits...)); d.Allowed {
			t.Errorf("past this node's share: %+v", d)
		}
		if _, err := nodes[0].Settle(t.Context(), token, 37); !errors.Is(err, bucket.ErrUnavailable) {
			t.Errorf("a settle in the outage: %v", err)
		}
		reserved(t, nodes[0], bucket.Terms{}, limits...) // Its share has the rest of the estimate back.
		for _, n := range nodes[1:] {
			must(n.Settle(t.Context(), token, 37))
		}
		for _, req := range limits {
			wantSpent(t, nodes[1], req, 37)
		}
	})
}

func TestARepeatGetsTheFirstYes(t *testing.T) {
	billed(t, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		ctx := t.Context()
		for _, limit := range []string{"tokens", "usd", "calls", "secret", "nearby"} {
			req, total := costing(limit, 0), int64(0)
			for i, call := range []struct {
				cost, adds int64
				do         func(*node.Node) (bucket.Decision, error)
			}{
				{100, 100, func(n *node.Node) (bucket.Decision, error) { return n.Check(ctx, req) }},
				{100, 100, func(n *node.Node) (bucket.Decision, error) { return n.Wait(ctx, req) }},
				{100, 100, func(n *node.Node) (bucket.Decision, error) { return n.Reserve(ctx, bucket.Terms{}, req) }},
				{50, -50, func(n *node.Node) (bucket.Decision, error) { return n.Refund(ctx, req) }},
				{750, 750, func(n *node.Node) (bucket.Decision, error) { return n.Charge(ctx, req) }},
			} {
				req.ID, req.Cost = fmt.Sprint("call-", i), call.cost
				first := must(call.do(nodes[0]))
				if first.Repeated = !first.Repeated; !first.Allowed {
					t.Fatalf("%s: %+v", req.ID, first)
				}
				for _, n := range nodes {
					if d := must(call.do(n)); d != first {
						t.Errorf("%s on %s: %+v, want %+v", req.ID, limit, d, first)
					}
				}
				req.Cost++
				d, err := call.do(nodes[1])
				if wantWrong(t, "id", d, err); !errors.Is(err, bucket.ErrIDReused) {
					t.Errorf("with another cost: %v", err)
				}
				total += call.adds
				wantSpent(t, nodes[2], req, total)
			}
			req.ID, req.Cost = "call-0", 100
			if d := check(t, nodes[1], req); !d.Allowed || d.Remaining != 900 {
				t.Errorf("a repeat on an empty bucket: %+v", d)
			}
			d, err := nodes[1].Refund(ctx, req)
			wantWrong(t, "id", d, err)
		}
	})
}

func TestARefusalDoesNotUseAnIDUp(t *testing.T) {
	billed(t, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		ctx, job := t.Context(), []bucket.Request{costing("tokens", 100), costing("streams", 1)}
		job[1].ID = "job"
		other := check(t, nodes[0], costing("streams", 1))
		if d := must(nodes[0].Check(ctx, job...)); d.Allowed {
			t.Fatalf("with no permit: %+v", d)
		}
		if err := nodes[0].Release(ctx, other.Permit, job[1]); err != nil {
			t.Fatal(err)
		}
		wantSpent(t, nodes[2], job[0], 0)
		first, again := must(nodes[1].Check(ctx, job...)), must(nodes[2].Check(ctx, job[1], job[0]))
		if !first.Allowed || first.Repeated || !again.Repeated || again.Permit != first.Permit {
			t.Errorf("got %+v, and then %+v", first, again)
		}
		wantSpent(t, nodes[0], job[0], 100)

		// A permit that has gone to another caller is not handed out twice.
		if err := nodes[0].Release(ctx, again.Permit, job[1]); err != nil || !check(t, nodes[0], costing("streams", 1)).Allowed {
			t.Fatalf("the permit was not freed: %v", err)
		}
		if d := must(nodes[1].Check(ctx, job...)); d.Allowed {
			t.Errorf("a second permit: %+v", d)
		}
		wantSpent(t, nodes[0], job[0], 100)
	})
}

func TestARepeatMayHavePermitsOfTwoCalls(t *testing.T) {
	billed(t, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		ctx, job := t.Context(), []bucket.Request{{Limit: "streams", Key: "a", ID: "job"}, {Limit: "streams", Key: "b"}}
		errs := nodes[0].Release(ctx, check(t, nodes[0], job...).Permit, job[1])
		if err := errors.Join(errs, nodes[2].Release(ctx, check(t, nodes[1], job...).Permit, job...)); err != nil {
			t.Fatal(err)
		}
		wantSpent(t, nodes[0], job[0], 0)
		wantSpent(t, nodes[0], job[1], 0)
	})
}

func TestARepeatDoesNotQueueBehindWaiters(t *testing.T) {
	billed(t, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		req := costing("tokens", 1000)
		req.ID = "all"
		check(t, nodes[0], req)
		go func() { _, _ = nodes[1].Wait(t.Context(), costing("tokens", 1)) }()
		synctest.Wait()
		if d := check(t, nodes[2], req); !d.Allowed {
			t.Errorf("got %+v", d)
		}
	})
}

func TestAnIDCoversTwoAlgorithmsOnOneKey(t *testing.T) {
	onCluster(t, 3, node.Config{}, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		rate, window := with(bucket.TokenBucket(100, time.Hour, 100)), with(bucket.FixedWindow(2, time.Hour))
		for i := range 5 {
			rate.ID = fmt.Sprint("call-", i)
			first, again := must(nodes[0].Check(t.Context(), rate, window)), must(nodes[1].Check(t.Context(), window, rate))
			if fits := i < 2; first.Allowed != fits || first.Repeated || again.Allowed != fits || again.Repeated != fits {
				t.Errorf("call %d: got %+v, and then %+v", i, first, again)
			}
		}
		if a, b := must(nodes[0].Peek(t.Context(), rate)).Used, must(nodes[0].Peek(t.Context(), window)).Used; a != 2 || b != 2 {
			t.Errorf("used %d and %d, want 2 of each", a, b)
		}
	})
}

func TestARefusedRepeatKeepsNoPermit(t *testing.T) {
	billed(t, func(t *testing.T, _ *nodetest.Network, nodes []*node.Node) {
		job := []bucket.Request{{Limit: "streams", Key: "a", ID: "job"}, {Limit: "streams", Key: "b"}}
		if err := nodes[0].Release(t.Context(), check(t, nodes[0], job...).Permit, job...); err != nil {
			t.Fatal(err)
		}
		if check(t, nodes[1], job[1]); check(t, nodes[0], job...).Allowed {
			t.Fatal("the permit of b was given twice")
		}
		time.Sleep(time.Second)
		wantAdmitted(t, 1, 2, nodes, bucket.Request{Limit: "streams", Key: "a"})
	})
}

func TestAReservationGivesBackNothingThatAnImportHadSpent(t *testing.T) {
	for _, limit := range []string{"tokens", "usd", "calls"} {
		t.Run(limit, func(t *testing.T) {
			now, cfg := time.Now(), node.Config{Limits: []byte(billedLimits)}
			from, _ := nodetest.New(t, now, cfg)
			to, _ := nodetest.New(t, now, cfg)
			check(t, from, costing(limit, 300))
			token := reserved(t, to, bucket.Terms{}, costing(limit, 400))
			var export bytes.Buffer
			must(from.Export(t.Context(), &export, nil))
			must(to.Import(t.Context(), &export, nil))
			must(to.Settle(t.Context(), token, 0))
			if used := must(to.Peek(t.Context(), costing(limit, 1))).Used; used < 300 || used > 400 {
				t.Errorf("used %d, want the export's 300, and no more than the estimate", used)
			}
		})
	}
}

func TestIDsInABatch(t *testing.T) {
	n, clock := nodetest.New(t, time.Now(), node.Config{Limits: []byte(billedLimits)})
	batch := []bucket.Request{costing("tokens", 400), costing("tokens", 400), costing("tokens", 400), costing("tokens", 400)}
	batch[0].ID, batch[1].ID, batch[2].ID, batch[3].ID = "a", "b", "c", "a"
	for range 2 {
		for i, r := range must(n.Batch(t.Context(), batch)) {
			if r.Err != nil || r.Allowed != (i != 2) {
				t.Errorf("check %d: %+v", i, r)
			}
		}
		clock.Advance(bucket.RememberIDsFor / 2)
	}
	if d := check(t, n, batch[0]); d.Allowed {
		t.Errorf("an ID is remembered past its time: %+v", d)
	}
}

func TestIDsCountTowardTheMemoryCapAndLeaveRoomForKeys(t *testing.T) {
	const maxMemory = 4 << 20
	n, clock := nodetest.New(t, time.Now(), node.Config{MaxMemory: maxMemory})
	req := bucket.Request{Limit: "api", Rule: bucket.FixedWindow(1e9, time.Hour)}
	var err error
	ids := 0
	for ; err == nil && ids < maxMemory/64; ids++ {
		req.ID = fmt.Sprint(ids)
		_, err = n.Check(t.Context(), req)
	}
	if !errors.Is(err, bucket.ErrOutOfMemory) || !strings.Contains(err.Error(), "request ID") || ids < maxMemory/256 {
		t.Fatalf("after %d IDs: %v", ids, err)
	}
	known, plain := req, req
	known.ID, plain.ID, plain.Key = "0", "", "new"
	if !check(t, n, known).Repeated || !check(t, n, plain).Allowed {
		t.Error("a known ID or a new key was refused")
	}
	other := bucket.Request{Limit: "orders", Rule: req.Rule}
	for i := range maxMemory / 10_000 {
		if other.ID = fmt.Sprint(i); !check(t, n, other).Allowed {
			t.Fatalf("another limit had room for %d IDs", i)
		}
	}
	clock.Advance(bucket.RememberIDsFor)
	for range 40 {
		clock.Advance(50 * time.Millisecond)
	}
	if !check(t, n, req).Allowed {
		t.Error("old IDs still take the room")
	}
}

func TestASettleThatFreesNoPermitFails(t *testing.T) {
	billed(t, func(t *testing.T, network *nodetest.Network, nodes []*node.Node) {
		token := reserved(t, nodes[0], bucket.Terms{}, costing("calm", 1))
		network.Kill(nodes[0])
		time.Sleep(time.Second)
		if d, err := nodes[0].Settle(t.Context(), token, 1); d.Allowed || !errors.Is(err, bucket.ErrUnavailable) {
			t.Errorf("with no cluster: %+v, %v", d, err)
		}
		must(nodes[0].Settle(t.Context(), reserved(t, nodes[0], bucket.Terms{}, costing("calm", 1)), 1)) // A fallback gave this one.
		wantSpent(t, nodes[1], costing("calm", 1), 1)
		must(nodes[1].Settle(t.Context(), token, 1))
		wantSpent(t, nodes[1], costing("calm", 1), 0)
	})
}
