package envoy

import (
	"encoding/json"
	"os"
	"testing"

	bootstrap "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	route "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	filter "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ratelimit/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3" // The recipes name these types.
	manager "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

const deploy = "../../../deploy/"

type validated interface {
	proto.Message
	ValidateAll() error
}

// conform reads decoded YAML as Envoy does, which refuses an unknown field or a value out of bounds.
func conform[M validated](decoded any, m M) M {
	must(0, protojson.Unmarshal(must(json.Marshal(decoded)), m))
	return must(m, m.ValidateAll())
}

// wantLimited checks that the filter fails closed with a token, and that the rules limit what the host sends.
func wantLimited(t *testing.T, f *manager.HttpFilter, host *route.VirtualHost) {
	t.Helper()
	limit := must(f.GetTypedConfig().UnmarshalNew()).(*filter.RateLimit)
	must(0, limit.ValidateAll())
	metadata := limit.GetRateLimitService().GetGrpcService().GetInitialMetadata()
	if !limit.FailureModeDeny || limit.Timeout.AsDuration().Seconds() <= 1 || len(metadata) != 1 || metadata[0].Key != "authorization" {
		t.Errorf("the filter is %v", limit)
	}
	rules := must(load(deploy + "envoy/rules")).domains[limit.Domain]
	masks := host.RateLimits[0].Actions[0].GetMaskedRemoteAddress()
	if p, _, _ := rules.match(request("masked_remote_address=192.0.2.1/32").Descriptors[0]); p == nil || masks.GetV6PrefixMaskLen().GetValue() != 64 {
		t.Errorf("the rules do not limit the descriptors of %v", host)
	}
}

func TestTheEnvoyRecipeFitsEnvoysAPI(t *testing.T) {
	var decoded any
	must(0, yaml.Unmarshal(must(os.ReadFile(deploy+"envoy/envoy.yaml")), &decoded))
	network := conform(decoded, new(bootstrap.Bootstrap)).StaticResources.Listeners[0].FilterChains[0].Filters[0]
	m := must(network.GetTypedConfig().UnmarshalNew()).(*manager.HttpConnectionManager)
	must(0, m.ValidateAll())
	wantLimited(t, m.HttpFilters[0], m.GetRouteConfig().VirtualHosts[0])
}

func TestTheIstioRecipeFitsEnvoysAPI(t *testing.T) {
	var decoded struct {
		Spec struct {
			Patches []struct {
				Patch struct{ Value map[string]any }
			} `yaml:"configPatches"`
		}
	}
	must(0, yaml.Unmarshal(must(os.ReadFile(deploy+"istio/ratelimit.yaml")), &decoded))
	f, host := decoded.Spec.Patches[0].Patch.Value, decoded.Spec.Patches[1].Patch.Value
	host["name"], host["domains"] = "site", []string{"*"} // Istio merges the patch into a host that has these.
	wantLimited(t, conform(f, new(manager.HttpFilter)), conform(host, new(route.VirtualHost)))
}
