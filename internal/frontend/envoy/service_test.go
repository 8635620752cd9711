package envoy

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	types "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/rlnode/rlnode/bucket"
	rules "github.com/rlnode/rlnode/internal/core/policy"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/nodetest"
)

const shop = "testdata/shop"

func quiet() *slog.Logger { return slog.New(slog.DiscardHandler) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func start(t testing.TB, dir string) (*Service, *node.Node) {
	n := must(node.Start(t.Context(), node.Config{Logger: quiet()}))
	t.Cleanup(func() { n.Close() })
	return must(New(n, dir, quiet())), n
}

// request reads descriptors such as "user=a,action=x plan=gold". A suffix "+n"
// or "+-n" is the descriptor's own hits, and "@n" an override of n a year.
func request(text string) *rls.RateLimitRequest {
	in := &rls.RateLimitRequest{Domain: "shop"}
	for word := range strings.FieldsSeq(text) {
		d := &common.RateLimitDescriptor{}
		word, hits, own := strings.Cut(word, "+")
		if own {
			hits, d.IsNegativeHits = strings.CutPrefix(hits, "-")
			d.HitsAddend = wrapperspb.UInt64(must(strconv.ParseUint(hits, 10, 64)))
		}
		word, amount, override := strings.Cut(word, "@")
		if override {
			d.Limit = &common.RateLimitDescriptor_RateLimitOverride{
				RequestsPerUnit: uint32(must(strconv.Atoi(amount))), Unit: types.RateLimitUnit_YEAR,
			}
		}
		for pair := range strings.SplitSeq(word, ",") {
			key, value, _ := strings.Cut(pair, "=")
			d.Entries = append(d.Entries, &common.RateLimitDescriptor_Entry{Key: key, Value: value})
		}
		in.Descriptors = append(in.Descriptors, d)
	}
	return in
}

// summary is the overall code, and for each status what remains of its limit,
// "!" in its place if over, or "-" for no limit.
func summary(out *rls.RateLimitResponse, err error) string {
	if err != nil {
		return err.Error()
	}
	text := out.OverallCode.String()
	for _, s := range out.Statuses {
		switch {
		case s.Code != rls.RateLimitResponse_OK:
			text += fmt.Sprintf(" !/%d", s.CurrentLimit.RequestsPerUnit)
		case s.CurrentLimit != nil:
			text += fmt.Sprintf(" %d/%d", s.LimitRemaining, s.CurrentLimit.RequestsPerUnit)
		case s.LimitRemaining != 0:
			text += fmt.Sprint(" ", s.LimitRemaining)
		default:
			text += " -"
		}
	}
	return text
}

// play runs steps of the form "request -> summary". A summary may end in "...".
func play(t *testing.T, s *Service, steps ...string) {
	t.Helper()
	for _, step := range steps {
		in, want, _ := strings.Cut(step, " -> ")
		got := summary(s.shouldRateLimit(t.Context(), request(in)))
		if prefix, open := strings.CutSuffix(want, "..."); got != want && (!open || !strings.HasPrefix(got, prefix)) {
			t.Errorf("%.80s: got %q, want %q", in, got, want)
		}
	}
}

func TestSemantics(t *testing.T) {
	long := "user=" + strings.Repeat("x", 5000)
	for name, steps := range map[string][]string{
		"a counter per value": {"user=a -> OK 1/2", "user=a -> OK 0/2", "user=a -> OVER_LIMIT !/2", "user=b -> OK 1/2", "user= -> OK 1/2"},
		"exact values":        {"user=banned -> OVER_LIMIT !/0", "user=probe -> OK -", "user=staff -> OK 4294967295"},
		"last entry only": {
			"user=a,action=x -> OK 0/1", "user=a -> OK 1/2", "user=a,action=x,more=y -> OK -", "code=1.10 -> OK -", "other=a -> OK -",
		},
		"no backtracking": {"user=probe,action=x -> OK -"},
		"values stay apart": {
			"user=a|b,action=c -> OK 0/1", "user=a,action=b|c -> OK 0/1", long + "a -> OK 1/2", long + "b -> OK 1/2", long + "a -> OK 0/2",
		},
		"wildcards": {
			"path=/files/a -> OK 2/3", "path=/files/ -> OK 1/3", "path=/files/raw/a.png -> OK 0/3", "path=/files/index -> OK 4/5",
			"path=/u/raw/a.png -> OK 3/4", "path=//raw/.png -> OK 3/4", "path=/u/raw/a.png.gz -> OK 5/6", "path=/raw/a.png -> OK 5/6",
		},
		"shadow":   {"code=1.10,beta=true -> OK 0/1", "code=1.10,beta=true -> OK 0/1", "code=1.10,beta=true user=a -> OK 0/1 1/2"},
		"replaces": {"user=a plan=gold -> OK - 999/1000", "user=a -> OK 1/2"},
		"a refusal charges none": {
			"user=a user=banned -> OVER_LIMIT ...", "user=a path=y+7 -> OVER_LIMIT ...", "user=a user=banned+0 -> OVER_LIMIT 2/2 !/0",
			"user=a path=x -> OK 1/2 5/6", "user=banned other=a -> OVER_LIMIT !/0 -",
		},
		"the same bucket twice": {"user=a user=a -> OK ...", "user=a -> OVER_LIMIT !/2"},
		"hits": {
			"path=x+4 -> OK 2/6", "path=x+0 -> OK 2/6", "path=x+2 -> OK 0/6",
			"path=x+0 -> OVER_LIMIT !/6", "path=x+-1 -> OK 1/6", "path=x+-99 -> OK 6/6",
			"path=x+18446744073709551615 path=x+18446744073709551615 -> OVER_LIMIT !/6 !/6",
		},
		"hits that may have been used already": {
			"path=x+4 -> OK 2/6", "path=x+4 -> OVER_LIMIT !/6", "path=x+0 -> OVER_LIMIT !/6",
			"path=x+2 path=y+2 user=a -> OVER_LIMIT !/6 4/6 2/2", "path=x+0 path=y+3 -> OVER_LIMIT !/6 1/6", "path=y user=a -> OK 0/6 1/2",
			"model=big+2 model=small+2 -> OK !/1 0/2", "model=big+0 -> OVER_LIMIT !/1",
			"code=1.10,beta=true+2 -> OK 0/1", "code=1.10,beta=true+0 -> OK 0/1",
		},
		"override": {"user=banned@2 -> OK 1/2", "user=banned@3 -> OK 1/3", "other=a@1 -> OK 0/1", "other=a@1 -> OVER_LIMIT !/1"},
		"quota": {
			"model=big model=small user=banned -> OVER_LIMIT ...",
			"model=big model=small path=x -> OK 0/1 1/2 5/6", "model=big model=small path=x -> OK !/1 0/2 4/6",
			"model=big model=small path=x -> OVER_LIMIT !/1 !/2...", "path=x -> OK 3/6", "model=big other=a -> OVER_LIMIT !/1 -",
		},
		"bounds": {" -> descriptors: must list...", strings.Repeat("path=x ", 33) + "-> descriptors: at most 32...", "path=x -> OK 5/6"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, _ := start(t, shop)
				play(t, s, steps...)
			})
		})
	}
}

// This is how a route with apply_on_stream_done asks: a peek before the work, and its cost after.
func TestACallerThatAlwaysOvershootsIsLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := must(New(nodetest.Memory(t, 3, node.Config{})[0], shop, quiet()))
		report := request("path=x")
		report.HitsAddend = 100
		for window := range 3 {
			served := 0
			for range 20 {
				if must(s.shouldRateLimit(t.Context(), request("path=x+0"))).OverallCode == rls.RateLimitResponse_OK {
					served++
					must(s.shouldRateLimit(t.Context(), report))
				}
			}
			if served != 1 {
				t.Errorf("window %d: %d served, want 1", window, served)
			}
			time.Sleep(30 * time.Second)
		}
	})
}

// The proxy lets a request pass on an error, unless it is told otherwise.
func TestAFloodOfKeysIsRefusedWithoutAnError(t *testing.T) {
	n, _ := nodetest.New(t, time.Now(), node.Config{MaxMemory: 1 << 20})
	s, long := must(New(n, shop, quiet())), strings.Repeat("x", 900)
	play(t, s, "user=known -> OK 1/2")
	admitted := 0
	for i := range 2000 {
		out, err := s.shouldRateLimit(t.Context(), request(fmt.Sprint("user=", long, i)))
		if err != nil {
			t.Fatal(err)
		}
		if out.OverallCode == rls.RateLimitResponse_OK {
			admitted++
		}
	}
	if admitted < 100 || admitted > 1200 {
		t.Errorf("%d keys of 900 bytes were admitted into 1 MiB", admitted)
	}
	play(t, s, "user=known -> OK 0/2")
}

// peekless is a real limiter whose second peek meets an outage.
type peekless struct {
	bucket.Booker
	peeks int
}

func (l *peekless) Peek(ctx context.Context, req bucket.Request) (bucket.Decision, error) {
	if l.peeks++; l.peeks == 2 {
		return bucket.Decision{}, bucket.ErrUnavailable
	}
	return l.Booker.Peek(ctx, req)
}

func TestAnOutageDoesNotUndoARefusal(t *testing.T) {
	_, n := start(t, shop)
	play(t, must(New(&peekless{Booker: n}, shop, quiet())), "user=banned+0 path=x -> OVER_LIMIT !/0 0/6")
	play(t, must(New(&peekless{Booker: n}, shop, quiet())), "user=a+0 path=x+0 -> rlnode: unavailable")
}

func TestAKeyInDoubtDoesNotUndoARefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var network nodetest.Network
		nodes := network.Cluster(t, 3, node.Config{Replicas: 1})
		s := must(New(nodes[0], shop, quiet()))
		network.Kill(nodes[2])
		time.Sleep(5 * time.Second)
		var lost, kept string
		for i := range 100 {
			if _, err := s.shouldRateLimit(t.Context(), request(fmt.Sprint("user=", i))); err != nil {
				lost = fmt.Sprint("user=", i)
			} else {
				kept = fmt.Sprint("user=", i)
			}
		}
		play(t, s, kept+" "+lost+" -> rlnode: unavailable...", kept+" -> OK 0/2", kept+" "+lost+" -> OVER_LIMIT !/2 0/2")
	})
}

func TestAKeyThatALimitDoesNotTakeIsRefusedWithoutAnError(t *testing.T) {
	s, n := start(t, shop)
	play(t, s, "user=ann -> OK 1/2")
	rule := bucket.FixedWindow(5, time.Hour)
	rule.HashKeys = true
	must(0, n.SetOverride("envoy/shop/user", "ann", rule))
	play(t, s, "user="+rules.Conceal("envoy/shop/user", "ann")+" -> OVER_LIMIT !/2", "user=bob -> OK 1/2")
}

func TestWindowsAlignToTheEpoch(t *testing.T) {
	const day = 24 * time.Hour
	for descriptor, length := range map[string]time.Duration{
		"path=x+6": 30 * time.Second, "user=a,action=x": time.Minute, "user=a+2": time.Hour,
	} {
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(length - 10*time.Second) // the bubble starts at midnight
			s, _ := start(t, shop)
			if got := must(s.shouldRateLimit(t.Context(), request(descriptor))).Statuses[0].DurationUntilReset; got.Seconds != 10 {
				t.Errorf("%s resets in %v", descriptor, got)
			}
			time.Sleep(9 * time.Second)
			play(t, s, descriptor+" -> OVER_LIMIT ...")
			time.Sleep(time.Second)
			play(t, s, descriptor+" -> OK 0/...")
		})
	}
	domain := must(load(shop)).domains["shop"]
	for descriptor, length := range map[string]time.Duration{
		"plan=gold": day, "path=/files/a": 7 * day, "path=/u/raw/a.png": 30 * day, "path=/files/index": 365 * day,
	} {
		if p, _, _ := domain.match(request(descriptor).Descriptors[0]); p.rule.Period != length || p.rule.Align != bucket.AlignEpoch {
			t.Errorf("%s has the rule %+v", descriptor, p.rule)
		}
	}
}

func TestValuesGoInTheKeyNotTheName(t *testing.T) {
	domain := must(load(shop)).domains["shop"]
	for descriptor, want := range map[string]string{
		"user=a,action=x": "envoy/shop/user/action a|x",
		"path=/files/a":   "envoy/shop/path=%2Ffiles%2F* ",
		"other=a@5":       "envoy/shop#override 8760h0m0s|other|a",
	} {
		if p, key, _ := domain.match(request(descriptor).Descriptors[0]); p.limit+" "+key != want {
			t.Errorf("%s: limit %q, key %q", descriptor, p.limit, key)
		}
	}
}

func TestACredentialIsNeverAKey(t *testing.T) {
	s, n := start(t, folder(t, "domain: shop\ndescriptors:\n- {key: api_key, rate_limit: {unit: year, requests_per_unit: 1}}\n"))
	play(t, s, "api_key=s3cret -> OK 0/1", "api_key=s3cret -> OVER_LIMIT !/1", "api_key=s3cret2 -> OK 0/1", "token=s3cret@2 -> OK 1/2")
	for _, limit := range []string{"envoy/shop/api_key", "envoy/shop#override"} {
		if keys := fmt.Sprint(must(n.Top(t.Context(), limit, 10))); strings.Contains(keys, "s3cret") || !strings.Contains(keys, "sha256:") {
			t.Errorf("the keys of %s are %s", limit, keys)
		}
	}
}

func TestJSON(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, n := start(t, shop)
		post := func(body string, code int, want string) {
			t.Helper()
			w := httptest.NewRecorder()
			s.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/json", strings.NewReader(body)))
			if got := strings.ReplaceAll(w.Body.String(), " ", ""); w.Code != code || !strings.Contains(got, want) {
				t.Errorf("%.80s: got %d %s, want %d %s", body, w.Code, got, code, want)
			}
		}
		const user = `"descriptors":[{"entries":[{"key":"user","value":"a"}]}]}`
		const models = `{"domain":"shop","descriptors":[{"entries":[{"key":"model","value":"big"}]},{"entries":[{"key":"model","value":"small"}]}]}`
		post(`{"domain":"shop","hits_addend":2,`+user, 200,
			`{"code":"OK","currentLimit":{"name":"per-user","requestsPerUnit":2,"unit":"HOUR"},"durationUntilReset":"3600s"}`)
		post(`{"domain":"shop",`+user, 429, `"overallCode":"OVER_LIMIT"`)
		post(`{"domain":"other",`+user, 200, `{"overallCode":"OK","statuses":[{"code":"OK"}]}`)
		post(`{"domain":"other","descriptors":[{"limit":{"unit":"HOUR"}}]}`, 200, `[{"code":"OK"}]`)
		post(models, 200, `"metadata":{"first":"big","open":{"big":true,"small":true}}`)
		post(models, 200, `"metadata":{"first":"small","open":{"small":true}}`)
		post(`{`+user, 400, "domain:")
		post(`{"domain":"shop","descriptors":[{"limit":{}}]}`, 400, "limit:")
		post(`{"domian":"shop"}`, 400, "domian")
		post(strings.Repeat(" ", maxBody+1), 400, "toolarge")
		n.Close()
		post(`{"domain":"shop",`+user, 503, "unavailable")
	})
}

func TestGeneratedClientAgainstThreeNodes(t *testing.T) {
	nodes := nodetest.Cluster(t, 3, node.Config{Logger: quiet()})
	var clients []rls.RateLimitServiceClient
	for _, n := range nodes {
		server, lis := grpc.NewServer(), must(net.Listen("tcp", "127.0.0.1:0"))
		must(New(n, shop, quiet())).Register(server)
		go func() { _ = server.Serve(lis) }()
		t.Cleanup(server.Stop)
		conn := must(grpc.NewClient(lis.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials())))
		t.Cleanup(func() { conn.Close() })
		clients = append(clients, rls.NewRateLimitServiceClient(conn))
	}

	// Each user sends 8 against their own 5. The first three use up the shared 15.
	for user, want := range []int{5, 5, 5, 0} {
		admitted := 0
		for i := range 8 {
			out := must(clients[i%3].ShouldRateLimit(t.Context(), request(fmt.Sprintf("user=%d@5 all=users@15", user))))
			if out.OverallCode == rls.RateLimitResponse_OK {
				admitted++
			} else if got := summary(out, nil); strings.Contains(got, "!/5") != (want > 0) || strings.Contains(got, "!/15") != (user >= 2) {
				t.Errorf("user %d was refused with %q", user, got)
			}
		}
		if admitted != want {
			t.Errorf("user %d: %d admitted, want %d", user, admitted, want)
		}
	}
	if _, err := clients[0].ShouldRateLimit(t.Context(), request("")); status.Code(err) != codes.InvalidArgument {
		t.Errorf("no descriptors: %v", err)
	}
	nodes[0].Close()
	if _, err := clients[0].ShouldRateLimit(t.Context(), request("user=a")); status.Code(err) != codes.Unavailable {
		t.Errorf("in an outage: %v", err)
	}
}

func TestWatchFollowsAConfigMap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		publish := func(version, amount string) {
			text := "domain: shop\ndescriptors: [{key: user, rate_limit: {unit: hour, requests_per_unit: " + amount + "}}]"
			must(0, os.Mkdir(filepath.Join(dir, version), 0o700))
			must(0, os.WriteFile(filepath.Join(dir, version, "shop.yml"), []byte(text), 0o600))
			must(0, os.Symlink(version, filepath.Join(dir, "..next")))
			must(0, os.Rename(filepath.Join(dir, "..next"), filepath.Join(dir, "..data")))
			time.Sleep(3 * time.Second)
		}
		publish("..1", "2")
		must(0, os.Symlink("..data/shop.yml", filepath.Join(dir, "shop.yml")))
		s, _ := start(t, dir)
		var log bytes.Buffer
		s.log = slog.New(slog.NewTextHandler(&log, nil))
		go s.Watch(t.Context())

		play(t, s, "user=a -> OK 1/2")
		publish("..2", "5")
		play(t, s, "user=a -> OK 3/5")
		publish("..3", "many")
		play(t, s, "user=a -> OK 2/5")
		if synctest.Wait(); strings.Count(log.String(), "shop.yml: line 2: requests_per_unit") != 1 {
			t.Errorf("log: %s", &log)
		}
	})
}

func BenchmarkOneDescriptor(b *testing.B) {
	s, _ := start(b, folder(b, "domain: shop\ndescriptors: [{key: user, rate_limit: {unit: second, requests_per_unit: 4000000000}}]"))
	in := request("user=a")
	b.ReportAllocs()
	for b.Loop() {
		if out, err := s.shouldRateLimit(b.Context(), in); out.GetOverallCode() != rls.RateLimitResponse_OK {
			b.Fatal(out, err)
		}
	}
}
