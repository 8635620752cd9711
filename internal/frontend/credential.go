package frontend

import (
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"strings"
)

// credentialEndings are how the names of headers that hold a secret end, in lower case and
// with no separators. "key" alone is not among them, since X-Tenant-Key is only a name.
var credentialEndings = [...]string{
	"authorization", "authentication", "auth", "cookie", "token", "secret", "password", "credential", "credentials",
	"jwt", "jwtassertion", "session", "sessionid",
	"apikey", "accesskey", "appkey", "applicationkey", "authkey", "clientkey", "consumerkey", "functionskey",
	"licensekey", "privatekey", "secretkey", "servicekey", "sessionkey", "subscriptionkey",
}

// IsCredential reports whether a header, or an Envoy descriptor's key, has the
// name of a secret, such as X-Api-Key or access_token.
func IsCredential(name string) bool {
	const longest = len("subscriptionkey")
	var end [longest]byte
	at := longest
	for i := len(name) - 1; i >= 0 && at > 0; i-- {
		if c := name[i]; c != '-' && c != '_' && c != '.' {
			at--
			end[at] = c | 0x20 // This is lower case for a letter, and makes a letter of nothing else.
		}
	}
	for _, ending := range credentialEndings {
		if from := longest - len(ending); from >= at && string(end[from:]) == ending {
			return true
		}
	}
	return false
}

// Fingerprint stands for the credential in a header, since keys are stored and listed.
// It leaves out the scheme, whose spelling is the client's choice, and a
// password, which could be guessed from its hash. A missing credential stays empty.
func Fingerprint(header, value string) string {
	if value == "" {
		return ""
	}
	tidy := strings.Join(strings.Fields(value), " ")
	if scheme, token, ok := strings.Cut(tidy, " "); ok && !strings.EqualFold(header, "Cookie") {
		// These have one token. An application may read only that, so words after it must not give a new budget.
		if strings.EqualFold(scheme, "Bearer") || strings.EqualFold(scheme, "Basic") {
			token, _, _ = strings.Cut(token, " ")
		}
		value = token
		if strings.EqualFold(scheme, "Basic") {
			if user, _, ok := (&http.Request{Header: http.Header{"Authorization": {scheme + " " + token}}}).BasicAuth(); ok {
				value = user
			}
		}
	}
	sum := sha256.Sum256([]byte(value))
	return "sha256:" + hex.EncodeToString(sum[:16])
}
