package frontend

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/core/policy"
)

// anonymous starts the key of a client that lacks its own.
const anonymous = "anonymous:"

// OrAnonymous returns the key that a client chose, or one for its address if that is empty.
// A chosen key that any key_form would spell as an anonymous one gets the prefix
// again, so that it cannot spend from someone else's bucket.
func OrAnonymous(chosen string, address func() string) string {
	if chosen == "" {
		return anonymous + address()
	}
	// No form joins more spellings than the mailbox's, and none takes a longer key.
	if formed, _ := policy.FormKey(bucket.KeyEmail, chosen[:min(len(chosen), bucket.MaxKeyBytes)]); strings.HasPrefix(formed, anonymous) {
		return anonymous + strings.TrimSpace(chosen)
	}
	return chosen
}

// FitKey returns s if it is shorter than size, and otherwise exactly size bytes:
// the start of s and a hash of all of it. size must be above 64.
func FitKey(s string, size int) string {
	if len(s) < size {
		return s
	}
	sum := sha256.Sum256([]byte(s))
	room := size - hex.EncodedLen(len(sum))
	cut := room - 1
	for cut > 0 && !utf8.RuneStart(s[cut]) {
		cut--
	}
	return s[:cut] + strings.Repeat("#", room-cut) + hex.EncodeToString(sum[:])
}

// BadKey reports whether err says that a limit does not take a key. Unlike
// other wrong calls, that is in the power of whoever chose the key.
func BadKey(err error) bool {
	invalid, ok := errors.AsType[*bucket.FieldError](err)
	return ok && invalid.Field == "key"
}

// JoinKey separates parts with "|", and puts a backslash before each "|" and
// backslash within a part.
func JoinKey(parts ...string) string {
	const special = `|\`
	if len(parts) == 1 && !strings.ContainsAny(parts[0], special) {
		return parts[0]
	}
	b := make([]byte, 0, 128)
	for i, part := range parts {
		if i > 0 {
			b = append(b, '|')
		}
		for j := range len(part) {
			if c := part[j]; c == special[0] || c == special[1] {
				b = append(b, '\\')
			}
			b = append(b, part[j])
		}
	}
	return string(b)
}
