package compat

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	gubernator "github.com/gubernator-io/gubernator/v2"
	"google.golang.org/grpc/status"
)

func TestGubernatorsClientAgainstThreeNodes(t *testing.T) {
	nodes := startNodes(t)

	t.Run("health", func(t *testing.T) {
		for _, n := range nodes {
			health, err := n.grpc.HealthCheck(t.Context(), &gubernator.HealthCheckReq{})
			if err != nil || health.Status != gubernator.Healthy || health.PeerCount != 3 {
				t.Errorf("HealthCheck = %v, %v; want healthy with 3 peers", health, err)
			}
			_, err = n.grpc.LiveCheck(t.Context(), &gubernator.LiveCheckReq{})
			must(t, err)
		}
	})

	for _, algorithm := range []gubernator.Algorithm{token, leaky} {
		t.Run("one count on every node/"+algorithm.String(), func(t *testing.T) {
			for i := range int64(7) {
				got := nodes[i%3].overGRPC(t, &request{Name: "count", UniqueKey: "a", Algorithm: algorithm, Hits: 1, Limit: 5, Duration: year})[0]
				if (got.Status == under) != (i < 5) || got.Remaining != max(4-i, 0) || got.Limit != 5 || got.Error != "" || gubernator.FromTimeStamp(got.ResetTime) <= 0 {
					t.Errorf("hit %d of a limit of 5: %v", i+1, got)
				}
			}
		})
	}

	for _, behavior := range []gubernator.Behavior{gubernator.Behavior_BATCHING, gubernator.Behavior_NO_BATCHING, gubernator.Behavior_GLOBAL} {
		t.Run("exact with many callers/"+behavior.String(), func(t *testing.T) {
			const keys, limit = 50, 10
			req := new(gubernator.GetRateLimitsReq)
			for key := range keys {
				req.Requests = append(req.Requests, &request{Name: behavior.String(), UniqueKey: fmt.Sprint(key), Behavior: behavior, Hits: 1, Limit: limit, Duration: year})
			}
			var admitted atomic.Int64
			var callers sync.WaitGroup
			for i := range 3 * limit {
				callers.Go(func() {
					resp, err := nodes[i%3].grpc.GetRateLimits(t.Context(), req)
					if err != nil {
						t.Error(err)
					}
					for _, got := range resp.GetResponses() {
						if got.Error != "" {
							t.Error(got.Error)
						} else if got.Status == under {
							admitted.Add(1)
						}
					}
				})
			}
			callers.Wait()
			if admitted.Load() != keys*limit {
				t.Errorf("admitted %d, want %d", admitted.Load(), keys*limit)
			}
		})
	}
}

func TestWholeCallsAreAnsweredAlike(t *testing.T) {
	theirs, ours := startGubernator(t), startNodes(t)[0]
	tooMany := &gubernator.GetRateLimitsReq{Requests: slices.Repeat([]*request{{Name: "n", UniqueKey: "k"}}, 1001)}

	_, want := theirs.grpc.GetRateLimits(t.Context(), tooMany)
	_, got := ours.grpc.GetRateLimits(t.Context(), tooMany)
	if want == nil || status.Convert(got).String() != status.Convert(want).String() {
		t.Errorf("1,001 items over gRPC: %v; Gubernator says %v", got, want)
	}

	tooManyJSON, err := json.Marshal(tooMany)
	must(t, err)
	for _, body := range []string{
		``, `{}`, `{"requests":[]}`, `{"requests":`, `{"requests":[{"hits":"x"}]}`, string(tooManyJSON),
		`{"requests":[{"name":"n","unique_key":"snake","hits":1,"limit":5,"duration":99999999}]}`,
		`{"requests":[{"name":"n","uniqueKey":"camel","hits":"6","limit":"5","duration":"99999999","algorithm":"TOKEN_BUCKET","unknown":1}]}`,
	} {
		wantStatus, want := theirs.postForShape(t, body)
		if gotStatus, got := ours.postForShape(t, body); gotStatus != wantStatus || !reflect.DeepEqual(got, want) {
			t.Errorf("POST %.80s: %d %v; Gubernator says %d %v", body, gotStatus, got, wantStatus, want)
		}
	}
}

// postForShape returns the answer as plain JSON values, with only the type of what may differ.
func (e endpoint) postForShape(t *testing.T, body string) (int, map[string]any) {
	t.Helper()
	code, reply := e.post(t, []byte(body))
	var shape map[string]any
	must(t, json.Unmarshal(reply, &shape))
	shape["message"] = reflect.TypeOf(shape["message"])
	items, _ := shape["responses"].([]any)
	for _, item := range items {
		fields := item.(map[string]any)
		fields["reset_time"] = reflect.TypeOf(fields["reset_time"])
	}
	return code, shape
}
