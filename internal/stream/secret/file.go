package secret

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode/utf8"
)

const maxFileSize = 1 << 20

// ErrEmpty is the error for a file that is sound, but holds no secret or token.
var ErrEmpty = errors.New("is empty")

// ReadLines reads a file of secrets or tokens, one a line. It skips a
// byte-order mark, blank lines, lines that start with # and white space round
// each line. A file with nothing else is [ErrEmpty]. Errors never quote the file.
func ReadLines(path string) ([]string, error) {
	data, err := readStart(path)
	if err != nil {
		return nil, err
	}
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%s is larger than %d bytes: want one secret or token a line", path, maxFileSize)
	}
	if !utf8.ValidString(data) || strings.Contains(data, "\x00") {
		return nil, fmt.Errorf("%s is not UTF-8 text: want one secret or token a line", path)
	}
	lines := linesOf(data)
	if len(lines) == 0 {
		return nil, fmt.Errorf("%s %w: want one secret or token a line, as `rlnode keygen` prints", path, ErrEmpty)
	}
	return lines, nil
}

// StillIn returns those of tokens that are the first word of a line of the file, however broken it is otherwise.
func StillIn(path string, tokens []string) ([]string, error) {
	data, err := readStart(path)
	if err != nil {
		return nil, err
	}
	present := map[string]bool{}
	for _, line := range linesOf(data) {
		present[strings.Fields(line)[0]] = true
	}
	return slices.DeleteFunc(slices.Clone(tokens), func(token string) bool { return !present[token] }), nil
}

// readStart reads enough of a file to tell that it is too large.
func readStart(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	return string(data), err
}

func linesOf(text string) (lines []string) {
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			lines = append(lines, line)
		}
	}
	return lines
}

// CheckTokens returns an error, which calls them kind, unless each of tokens can be sent in a header.
func CheckTokens(kind string, tokens []string) error {
	for i, token := range tokens {
		if token == "" || strings.ContainsFunc(token, func(c rune) bool { return c <= ' ' || c > '~' }) {
			return fmt.Errorf("%s %d must be printable ASCII with no spaces, and not empty", kind, i+1)
		}
	}
	return nil
}
