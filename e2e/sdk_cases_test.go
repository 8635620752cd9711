package e2e

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rlnode/rlnode/bucket"
)

const sdkLimits = `limits:
  three:   {sliding_window: 3/h, tiers: {paid: {sliding_window: 30/h}}}
  quota:   {fixed_window: 1000000/24h}
  paced:   {leaky_bucket: 4/s}
  hourly:  {leaky_bucket: 1/h}
  shares:  {token_bucket: 10/h, classes: {bulk: 50%}}
  one-job: {concurrency: 1, hold: 5m}
  brief:   {concurrency: 1, hold: 6s}
  shadow:  {fixed_window: 1/h, shadow: true}
  free:    unlimited
  login:   {fixed_window: 1/h, key_form: email}
`

// sdkCase is one case, as one client plays it. key is its own.
type sdkCase struct {
	*testing.T
	*driver
	sdkClient
	secure sdkClient
	dead   string // the address of a node that does not run
	full   string // the address of a node that has no room for request IDs
	key    string
}

// want makes a call that must throw thrown, or nothing if that is empty.
func (c sdkCase) want(thrown string, call sdkCall) sdkOutcome {
	c.Helper()
	got := c.together(call)[0]
	if got.Thrown != thrown {
		c.Fatalf("%s %.80v: got %+v, want it to throw %q", call.Op, call.Args, got, thrown)
	}
	return got
}

func (c sdkCase) ok(call sdkCall) sdkOutcome {
	c.Helper()
	return c.want("", call)
}

func (c sdkCase) equal(what string, got, want any) {
	c.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		c.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (c sdkCase) used(limit string) int64 {
	c.Helper()
	return *c.ok(c.call("peek", limit, c.key)).Used
}

// answerInDoubt answers a call, or a batch of one, as a node that cannot decide it.
func answerInDoubt(w http.ResponseWriter, r *http.Request) {
	answer := `{"allowed":false,"reason":"unavailable","error":"in doubt"}`
	if r.URL.Path == "/v1/batch" {
		answer = `{"results":[` + answer + `]}`
	} else {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_, _ = io.WriteString(w, answer)
}

// sdkCases is the one list that every client must pass. A kill and a freeze follow it.
var sdkCases = map[string]func(sdkCase){
	"a refusal is a result": func(c sdkCase) {
		for left := range int64(3) {
			got := c.ok(c.call("check", "three", c.key))
			c.equal("a yes", []any{got.Allowed, got.Limit, got.Capacity, got.Remaining}, []any{true, "three", 3, 2 - left})
		}
		got := c.ok(c.call("check", "three", c.key))
		c.equal("a no", []any{got.Allowed, got.Reason, got.RetryAfterMS > 3_000_000, got.ResetAfterMS <= 3_600_000}, []any{false, "over_limit", true, true})
		c.equal("too costly", c.ok(c.call("check", "three", c.key).with(fields{"cost": 4})).Reason, "never")
	},
	"fields reach the node": func(c sdkCase) {
		c.equal("tier and cost", c.ok(c.call("check", "three", c.key+"ž😀\"\\\n").with(fields{"tier": "paid", "cost": 4, "priority": 1})).Remaining, 26)
		c.equal("rule", c.ok(c.call("check", "own", c.key).with(fields{"rule": fields{"fixed_window": "7/h"}})).Remaining, 6)
		c.equal("class", c.ok(c.call("check", "shares", c.key).with(fields{"class": "bulk"})).Allowed, true)
		wantText(c.T, c.want("Request", c.call("check", "shares", c.key).with(fields{"class": "other"})).Message, "class")
		wantText(c.T, c.want("Request", c.call("check", "three", c.key).with(fields{"cots": 2})).Message, "cots")
		own := c.call("check", "quota", c.key).with(fields{"id": "order-9"})
		c.equal("an ID of its own", []any{c.ok(own).Repeated, c.ok(own).Repeated, c.used("quota")}, []any{false, true, 1})
		none := own.with(fields{"id": ""})
		c.equal("no ID", []any{c.ok(none).Repeated, c.ok(none).Repeated, c.used("quota")}, []any{false, false, 3})
	},
	"several limits are all or none": func(c sdkCase) {
		both := c.call("check", []fields{{"limit": "quota", "key": c.key}, {"limit": "three", "key": c.key, "cost": 2}}, "")
		c.equal("outcomes", []any{c.ok(both).Allowed, c.ok(both).Allowed, c.used("quota"), c.used("three")}, []any{true, false, 1, 2})
	},
	"charge, refund and reset": func(c sdkCase) {
		c.ok(c.call("charge", "three", c.key).with(fields{"cost": 7}))
		c.ok(c.call("refund", "three", c.key).with(fields{"cost": 2}))
		c.ok(c.call("charge", "three", c.key).with(fields{"cost": 0}))
		c.equal("used", c.used("three"), 5)
		c.ok(c.call("reset", "three", c.key))
		c.equal("after a reset", c.used("three"), 0)
	},
	"concurrent checks are exact": func(c sdkCase) {
		count := 100
		if c.batches {
			count = 2*bucket.MaxBatch + 1
		}
		calls, allowed := slices.Repeat([]sdkCall{c.call("check", "three", c.key).with(fields{"tier": "paid"})}, count), 0
		for _, got := range c.together(calls...) {
			c.equal("thrown", got.Thrown, "")
			if got.Allowed {
				allowed++
			}
		}
		c.equal("allowed", allowed, 30)
	},
	"concurrent checks share a batch, and later ones its connection": func(c sdkCase) {
		f := newRelay(c.T, c.URLs[0], nil)
		via, count := sdkClientOf(f.url), 1
		via.AttemptMS = via.TimeoutMS
		if c.batches {
			count = 64
		}
		for range 3 {
			c.together(slices.Repeat([]sdkCall{via.call("check", "quota", c.key)}, count)...)
		}
		c.equal("connections, requests and units", []any{f.connections.Load(), f.requests.Load(), c.used("quota")}, []any{1, 3, 3 * count})
	},
	"a bad check fails alone": func(c sdkCase) {
		good := c.call("check", "quota", c.key)
		got := c.together(good, c.call("check", "quota", strings.Repeat("k", 3<<20)), good, good.with(fields{"cost": -1}), c.call("check", "nameless", c.key), good)
		for i, thrown := range []string{"", "Request", "", "Request", "Request", ""} {
			c.equal("check "+strconv.Itoa(i), []any{got[i].Thrown, got[i].Allowed}, []any{thrown, thrown == ""})
		}
		c.equal("the message names the field", strings.HasPrefix(got[3].Message, "cost: "), true)
		c.equal("used", c.used("quota"), 3)
	},
	"a forbidden check fails alone": func(c sdkCase) {
		via := sdkClientOf(newRelay(c.T, c.URLs[0], func(w http.ResponseWriter, r *http.Request, _ func() (int, []byte)) bool {
			body, _ := io.ReadAll(r.Body)
			forbidden := strings.Contains(string(body), "theirs")
			if forbidden {
				http.Error(w, `{"allowed":false,"error":"not this caller's limit"}`, http.StatusForbidden)
			}
			return forbidden
		}).url)
		good := via.call("check", "quota", c.key)
		got := c.together(good, via.call("check", "theirs", c.key), good)
		c.equal("outcomes", []any{got[0].Allowed, got[1].Thrown, got[2].Allowed, c.used("quota")}, []any{true, "Request", true, 2})
	},
	"keys that no node can decide hold up no others": func(c sdkCase) {
		const stuck = 10 // more than a client has senders
		var healed atomic.Bool
		var asked sync.Map
		via := sdkClientOf(newRelay(c.T, c.URLs[0], func(w http.ResponseWriter, r *http.Request, _ func() (int, []byte)) bool {
			body, _ := io.ReadAll(r.Body)
			_, rest, inDoubt := strings.Cut(string(body), "in-doubt-")
			if !inDoubt || healed.Load() {
				return false
			}
			asked.Store(rest[:1], true)
			answerInDoubt(w, r)
			return true
		}).url)
		outcomes := make(chan sdkOutcome, stuck)
		for i := range stuck {
			go func() { outcomes <- c.together(via.call("check", "three", fmt.Sprint("in-doubt-", i, c.key)))[0] }()
			eventually(c.T, "the check to be sent", func() error {
				if _, ok := asked.Load(strconv.Itoa(i)); !ok {
					return fmt.Errorf("check %d waits for those before it", i)
				}
				return nil
			})
		}
		c.equal("another key", c.ok(via.call("check", "three", c.key)).Allowed, true)
		healed.Store(true)
		for range stuck {
			got := <-outcomes
			c.equal("once it can be decided", []any{got.Thrown, got.Allowed, got.Remaining}, []any{"", true, 2})
		}
	},
	"a wait is admitted or throws": func(c sdkCase) {
		start, wait := time.Now(), c.call("wait", "paced", c.key).within(patience/2)
		for _, got := range c.together(wait, wait, wait.with(fields{"fair_key": "t7"})) {
			c.equal("a waiter", []any{got.Allowed, got.Message}, []any{true, ""})
		}
		c.equal("three took two intervals", time.Since(start) >= 500*time.Millisecond, true)
		c.ok(c.call("wait", "hourly", c.key))
		c.equal("the refusal", c.want("Refused", c.call("wait", "hourly", c.key).within(time.Second)).Reason, "over_limit")
	},
	"bookings take successive slots": func(c sdkCase) {
		book := c.call("book", "hourly", c.key).within(150 * time.Minute)
		hours := func(o sdkOutcome) time.Duration {
			return (time.Duration(o.DelayMS) * time.Millisecond).Round(time.Hour)
		}
		first, second, third := c.ok(book), c.ok(book), c.ok(book)
		c.equal("delays", []any{hours(first), hours(second), hours(third)}, "[0s 1h0m0s 2h0m0s]")
		c.want("Refused", book)
		cancel := c.call("cancel", third.Booking)
		c.equal("cancelled twice", []any{c.ok(cancel).Allowed, c.ok(cancel).Allowed}, []any{true, false})
		c.equal("the freed slot", hours(c.ok(book)), 2*time.Hour)
	},
	"reserve and settle": func(c sdkCase) {
		one := c.ok(c.call("reserve", "quota", c.key).with(fields{"cost": 80})).Reservation
		c.equal("the estimate", c.used("quota"), 80)
		c.equal("settled twice", []any{c.ok(c.call("settle", one, 0)).Repeated, c.ok(c.call("settle", one, 9)).Repeated, c.used("quota")}, []any{false, true, 0})
		both := c.call("reserve", []fields{{"limit": "quota", "key": c.key, "cost": 50}, {"limit": "three", "key": c.key, "cost": 2}}, "")
		c.ok(c.call("settle", c.ok(both).Reservation, fields{"quota": 37}))
		c.want("Refused", both)
		c.equal("used", []any{c.used("quota"), c.used("three")}, []any{37, 2})
	},
	"a permit outlasts its hold, and is freed with its block": func(c sdkCase) {
		enter := c.call("enter", "brief", c.key)
		permit := c.ok(enter).Permit
		c.want("Refused", enter.within(7*time.Second))
		c.ok(c.call("leave", permit))
		c.equal("used", c.used("brief"), 0)
		c.ok(c.call("leave", c.ok(c.call("enter", "free", c.key)).Permit))
	},
	"a block learns that its permit was taken away": func(c sdkCase) {
		permit := c.ok(c.call("enter", "brief", c.key)).Permit
		c.ok(c.call("reset", "brief", c.key))
		c.want("PermitLost", c.call("outlast", permit))
	},
	"a block learns that its permit cannot be renewed": func(c sdkCase) {
		via := sdkClientOf(newRelay(c.T, c.URLs[0], func(_ http.ResponseWriter, r *http.Request, _ func() (int, []byte)) bool {
			if r.URL.Path == "/v1/renew" {
				<-r.Context().Done()
			}
			return r.URL.Path == "/v1/renew"
		}).url)
		c.want("PermitLost", c.call("outlast", c.ok(via.call("enter", "brief", c.key)).Permit))
	},
	"a lost answer is charged once": func(c sdkCase) {
		var lose atomic.Bool
		spoil := func(_ http.ResponseWriter, _ *http.Request, forward func() (int, []byte)) bool {
			if lose.Swap(false) {
				forward()
				panic(http.ErrAbortHandler)
			}
			return false
		}
		via := sdkClientOf(newRelay(c.T, c.URLs[0], spoil).url, newRelay(c.T, c.URLs[1], spoil).url)
		lost := func(thrown string, call sdkCall) sdkOutcome {
			lose.Store(true)
			return c.want(thrown, call)
		}
		lost("", via.call("check", "quota", c.key))
		lost("", via.call("check", []fields{{"limit": "quota", "key": c.key, "cost": 10}, {"limit": "three", "key": c.key}}, ""))
		lost("", via.call("wait", "quota", c.key).with(fields{"cost": 100}).within(patience))
		lost("", via.call("charge", "quota", c.key).with(fields{"cost": 3000}))
		lost("", via.call("refund", "quota", c.key).with(fields{"cost": 1000}))
		lost("", via.call("settle", lost("", via.call("reserve", "quota", c.key).with(fields{"cost": 70_000})).Reservation, 10_000))
		c.equal("used", []any{c.used("quota"), c.used("three")}, []any{12_111, 1})
		lost("", via.call("leave", lost("", via.call("enter", "one-job", c.key)).Permit))
		c.equal("permits", c.used("one-job"), 0)
		book := via.call("book", "hourly", c.key).within(90 * time.Minute)
		c.equal("the first slot is now", lost("", book).DelayMS, 0)
		c.equal("the second is an hour off", lost("", book).DelayMS > 3_000_000, true)
		lost("Unavailable", via.call("reset", "quota", c.key)) // It has no ID, so it is not sent again.
	},
	"a reset that ends as unavailable is not made twice": func(c sdkCase) {
		undecided := newRelay(c.T, c.URLs[0], func(w http.ResponseWriter, r *http.Request, forward func() (int, []byte)) bool {
			forward()
			answerInDoubt(w, r)
			return true
		})
		c.ok(c.call("check", "quota", c.key))
		c.want("Unavailable", sdkClientOf(c.dead, undecided.url).call("reset", "quota", c.key))
		c.equal("resets and units", []any{undecided.requests.Load(), c.used("quota")}, []any{1, 0})
	},
	"with no room for IDs, the client drops its own": func(c sdkCase) {
		c.sdkClient = sdkClientOf(c.full)
		check := c.call("check", "quota", c.key)
		theirs := check.with(fields{"id": bucket.BriefIDPrefix + "order-9", "cost": 1000})
		for i, got := range c.together(check, check, theirs, check) {
			c.equal("check "+strconv.Itoa(i), []any{got.Allowed, got.Thrown}, []any{i != 2, map[int]string{2: "Unavailable"}[i]})
		}
		c.ok(c.call("check", []fields{{"limit": "quota", "key": c.key, "cost": 10}, {"limit": "three", "key": c.key}}, ""))
		c.ok(c.call("wait", "quota", c.key).with(fields{"cost": 100}).within(patience))
		c.ok(c.call("book", "quota", c.key).with(fields{"cost": 200}).within(time.Hour))
		c.ok(c.call("charge", "quota", c.key).with(fields{"cost": 3000}))
		c.ok(c.call("refund", "quota", c.key).with(fields{"cost": 1000}))
		c.ok(c.call("settle", c.ok(c.call("reserve", "quota", c.key).with(fields{"cost": 70_000})).Reservation, 10_000))
		c.want("Unavailable", c.call("charge", "quota", c.key).with(theirs.Fields))
		c.equal("used", []any{c.used("quota"), c.used("three")}, []any{12_313, 1})
	},
	"with no room for IDs, a try of unknown fate is the last that can charge": func(c sdkCase) {
		c.sdkClient = sdkClientOf(c.full)
		// spoiling returns a client whose nth request is answered by answer.
		spoiling := func(nth int64, answer func(w http.ResponseWriter, r *http.Request, forward func() (int, []byte))) sdkClient {
			var requests atomic.Int64
			return sdkClientOf(newRelay(c.T, c.full, func(w http.ResponseWriter, r *http.Request, forward func() (int, []byte)) bool {
				spoilt := requests.Add(1) == nth
				if spoilt {
					answer(w, r, forward)
				}
				return spoilt
			}).url)
		}
		lose := func(_ http.ResponseWriter, _ *http.Request, forward func() (int, []byte)) {
			forward()
			panic(http.ErrAbortHandler)
		}
		gateway := func(w http.ResponseWriter, _ *http.Request, forward func() (int, []byte)) {
			forward()
			http.Error(w, `{"error":"the upstream timed out"}`, http.StatusGatewayTimeout)
		}
		undecided := func(w http.ResponseWriter, r *http.Request, forward func() (int, []byte)) {
			forward()
			answerInDoubt(w, r)
		}
		for i, op := range []string{"check", "charge"} {
			// The first try has an ID and may yet be charged, or stay so. So the ID stays.
			c.want("Unavailable", spoiling(1, lose).call(op, "quota", c.key))
			c.want("Unavailable", spoiling(1, gateway).call(op, "quota", c.key))
			c.want("Unavailable", spoiling(1, undecided).call(op, "quota", c.key))
			c.equal(op+": with its ID", c.used("quota"), 3*i)
			// The second has none, and is charged.
			c.want("Unavailable", spoiling(2, lose).call(op, "quota", c.key))
			c.want("Unavailable", spoiling(2, gateway).call(op, "quota", c.key))
			c.want("Unavailable", spoiling(2, undecided).call(op, "quota", c.key))
			c.equal(op+": with none", c.used("quota"), 3*i+3)
		}
	},
	"a refused probe does not show that the call was never sent": func(c sdkCase) {
		// The second try has no ID, and is charged. Its node then stops listening, as in a shutdown, and never answers.
		var tries atomic.Int64
		var relays sync.Map // by address
		drain := func(_ http.ResponseWriter, r *http.Request, forward func() (int, []byte)) bool {
			if r.URL.Path != "/v1/check" || tries.Add(1) != 2 {
				return false
			}
			forward()
			f, _ := relays.Load("http://" + r.Host)
			_ = f.(*relay).listener.Close()
			<-r.Context().Done()
			return true
		}
		one, other := newRelay(c.T, c.full, drain), newRelay(c.T, c.full, drain)
		relays.Store(one.url, one)
		relays.Store(other.url, other)
		c.sdkClient = sdkClientOf(c.full)
		c.want("Unavailable", sdkClientOf(one.url, other.url).call("wait", "quota", c.key).within(patience/2))
		c.equal("tries and units", []any{tries.Load(), c.used("quota")}, []any{2, 1})
	},
	"a waiter stays with a live node, and leaves a frozen one": func(c sdkCase) {
		var first sync.Once
		var frozen string
		spoil := func(_ http.ResponseWriter, r *http.Request, _ func() (int, []byte)) bool {
			if first.Do(func() { frozen = r.Host }); r.Host == frozen {
				<-r.Context().Done()
			}
			return r.Host == frozen
		}
		via := sdkClientOf(newRelay(c.T, c.URLs[0], spoil).url, newRelay(c.T, c.URLs[1], spoil).url)
		via.AttemptMS = 500
		c.ok(via.call("wait", "quota", c.key).within(time.Hour))

		var waits atomic.Int64
		via = sdkClientOf(newRelay(c.T, c.URLs[0], func(_ http.ResponseWriter, r *http.Request, _ func() (int, []byte)) bool {
			if r.URL.Path == "/v1/check" && waits.Add(1) == 1 {
				time.Sleep(3 * time.Second) // longer than the client's patience
			}
			return false
		}).url)
		c.ok(via.call("wait", "quota", c.key).within(time.Hour))
		c.equal("waits sent, and units", []any{waits.Load(), c.used("quota")}, []any{1, 2})
	},
	"no answer is no permission, and no refusal": func(c sdkCase) {
		const yes = `{"allowed":true,"limit":"quota","capacity":9,"remaining":8,"retry_after_ms":0,"reset_after_ms":1}`
		urls := []string{c.dead}
		for body, status := range map[string]int{
			"<html>": 200, "{}": 200, "null": 200, `{"results":[]}`: 200, `{"results":[{}]}`: 200, "Slow down": 429, "": 302,
			`{"allowed":false,"reason":"unavailable","error":"no quorum"}`: 503,
			yes: 429, yes + " ": 500, `{"results":[` + yes + `]}`: 429, `{"results":[` + yes + `,` + yes + `]}`: 200,
			strings.Replace(yes, "true", `true,"error":"x"`, 1): 502,
		} {
			urls = append(urls, newRelay(c.T, "", func(w http.ResponseWriter, _ *http.Request, _ func() (int, []byte)) bool {
				w.WriteHeader(status)
				_, _ = io.WriteString(w, body)
				return true
			}).url)
		}
		var calls []sdkCall
		for _, url := range urls {
			via := sdkClientOf(url)
			via.TimeoutMS = 300
			calls = append(calls, via.call("check", "quota", c.key), via.call("reserve", "quota", c.key))
		}
		for i, got := range c.together(calls...) {
			c.equal(calls[i].Op+": "+got.Message, got.Thrown, "Unavailable")
		}
		c.equal("with one good node among them", c.ok(sdkClientOf(append(urls, c.URLs[0])...).call("check", "quota", c.key)).Remaining, 999_999)
	},
	"TLS and a token": func(c sdkCase) {
		c.equal("allowed", c.ok(c.secure.call("check", "three", c.key)).Allowed, true)
		stranger, doubter := c.secure, c.secure
		stranger.Token = "wrong"
		wantText(c.T, c.want("Request", stranger.call("check", "three", c.key)).Message, "credential")
		doubter.CA, doubter.TimeoutMS = "", 1500
		c.want("Unavailable", doubter.call("check", "three", c.key))
		c.equal("only one was charged", c.ok(c.secure.call("peek", "three", c.key)).Remaining, 2)
	},
}
