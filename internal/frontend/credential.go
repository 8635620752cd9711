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
		// An application may read only the credential, so words after it must not give a new budget.
		if word, _, more := strings.Cut(token, " "); more && isWholeCredential(scheme, word) {
			token = word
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

// isWholeCredential reports whether word, the first after scheme, is all of the credential. Under
// an unknown scheme it may be a version or a realm that every client sends, so it is not taken to be.
func isWholeCredential(scheme, word string) bool {
	switch strings.ToLower(scheme) {
	case "bearer", "basic":
		return true
	case "bot", "dpop", "key", "negotiate", "ntlm", "ssws":
	default:
		if !IsCredential(scheme) { // Such are Token, ApiKey and JWT.
			return false
		}
	}
	return !strings.Contains(strings.TrimRight(word, "="), "=") // Some also have a form with a list of name=value.
}
