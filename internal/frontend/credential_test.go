package frontend

import (
	"strings"
	"testing"
)

func TestWhichNamesAreCredentials(t *testing.T) {
	for want, names := range map[bool]string{
		true: "Authorization Proxy-Authorization Cookie X-Api-Key x-api-key api_key apikey X-RapidAPI-Key X-Goog-Api-Key X-Auth-Token PRIVATE-TOKEN " +
			"Ocp-Apim-Subscription-Key X-Client-Secret access_token X-Session-Id Cf-Access-Jwt-Assertion",
		false: "K Key X-Tenant X-Tenant-Key Idempotency-Key X-Auth-Request-User X-Api-Key-Id remote_address generic_key author - X-Token-Count",
	} {
		for name := range strings.FieldsSeq(names) {
			if IsCredential(name) != want {
				t.Errorf("IsCredential(%q) = %v", name, !want)
			}
		}
	}
}

func TestWordsAfterATokenGiveNoNewKey(t *testing.T) {
	for _, c := range []struct {
		a, b string
		same bool
	}{
		{"Bearer abc", "bearer  abc 1", true},
		{"Basic YW5uOng=", "Basic YW5uOnk= 1", true},
		{"Token abc", "token abc x", true},
		{"ApiKey YWI=", "ApiKey YWI= x=1", true},
		{"DPoP abc", "DPoP abc x y", true},
		{"Bearer abc", "Bearer abd", false},
		{"Token abc x", "Token abd x", false},
		{`OAuth realm="r", oauth_token="ann"`, `OAuth realm="r", oauth_token="bob"`, false},
		{"HMAC v1 ann:sig", "HMAC v1 bob:sig", false},
		{`Digest realm="r", username="ann"`, `Digest realm="r", username="bob"`, false},
	} {
		if same := Fingerprint("Authorization", c.a) == Fingerprint("Authorization", c.b); same != c.same {
			t.Errorf("%q and %q have one key: %v", c.a, c.b, same)
		}
	}
}
