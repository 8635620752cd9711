package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func envName(flag string) string {
	return "RLNODE_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// fromVariable is the annotation of a flag that applyEnv has set.
const fromVariable = "from-variable"

// noVariable is the annotation of a flag that applyEnv leaves alone.
const noVariable = "no-variable"

// applyEnv sets each flag that was not given from its variable, unless that is
// empty. A value that came from a file may still have its line end.
func applyEnv(flags *pflag.FlagSet) error {
	var errs []error
	flags.VisitAll(func(f *pflag.Flag) {
		if _, skip := f.Annotations[noVariable]; skip {
			return
		}
		if value := strings.TrimRight(os.Getenv(envName(f.Name)), "\r\n"); value != "" && !isServiceLink(f.Name, value) && !f.Changed && f.Name != "help" {
			if err := errors.Join(flags.Set(f.Name, value), flags.SetAnnotation(f.Name, fromVariable, nil)); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", envName(f.Name), err))
			}
		}
	})
	return errors.Join(errs...)
}

// isServiceLink recognises a variable such as RLNODE_PORT=tcp://10.0.0.1:7421.
// Kubernetes sets one for each Service, and Docker for each link, from its name.
func isServiceLink(flag, value string) bool {
	scheme, _, isURL := strings.Cut(value, "://")
	return strings.HasSuffix(flag, "port") && isURL && slices.Contains([]string{"tcp", "udp", "sctp"}, scheme)
}

// typed reports whether a flag was on the command line.
func typed(f *pflag.Flag) bool {
	_, variable := f.Annotations[fromVariable]
	return f.Changed && !variable
}

// flagIndex finds flag among the arguments before "--", or returns -1.
func flagIndex(args []string, flag string) int {
	if end := slices.Index(args, "--"); end >= 0 {
		args = args[:end]
	}
	return slices.Index(args, flag)
}

// joinWait turns "--wait 30s" into "--wait=30s". The value is optional, so the
// flag parser would take 30s for a key. Whatever starts like a number is
// joined, so that a misspelt "10min" is an error and not a key with a full bucket.
func joinWait(args []string) []string {
	i := flagIndex(args, "--wait")
	if i < 0 || i+1 == len(args) {
		return args
	}
	value := args[i+1]
	if digits := strings.TrimLeft(value, "+-."); value != "" && strings.IndexFunc(digits, unicode.IsDigit) != 0 {
		return args
	}
	return slices.Concat(args[:i], []string{"--wait=" + value}, args[i+2:])
}

// positional accepts from least to most arguments, and shows the usage otherwise.
func positional(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("got the arguments %q; usage: %s", args, cmd.UseLine())
		}
		for _, arg := range args {
			if _, err := parseText(arg); err != nil {
				return fmt.Errorf("the argument %q is %w", arg, err)
			}
		}
		return nil
	}
}

// parseText refuses a key or an ID that JSON would turn into the same one as others.
func parseText(text string) (string, error) {
	if !utf8.ValidString(text) {
		return "", errors.New("not UTF-8 text")
	}
	return text, nil
}

// parsed is a flag whose text is checked as it is set, so that the error names the flag.
type parsed[T any] struct {
	to    *T
	kind  string
	text  string
	parse func(string) (T, error)
}

// flagOf defines a parsed flag, whose default is given as a user would type it.
func flagOf[T any](flags *pflag.FlagSet, to *T, parse func(string) (T, error), name, kind, def, usage string) {
	p := &parsed[T]{to: to, kind: kind, parse: parse}
	if def != "" {
		if err := p.Set(def); err != nil {
			panic("default of --" + name + ": " + err.Error())
		}
	}
	flags.Var(p, name, usage)
}

func (p *parsed[T]) String() string { return p.text }
func (p *parsed[T]) Type() string   { return p.kind }

func (p *parsed[T]) Set(text string) error {
	value, err := p.parse(text)
	if err == nil {
		*p.to, p.text = value, text
	}
	return err
}

// listFlag defines a flag that takes values with commas between them, and may be repeated.
func listFlag(flags *pflag.FlagSet, to *[]string, name, usage string) {
	flags.Func(name, usage, func(list string) error {
		for value := range strings.SplitSeq(list, ",") {
			if value = strings.TrimSpace(value); value != "" {
				*to = append(*to, value)
			}
		}
		return nil
	})
}

func between[T int | int64](least, most T) func(string) (T, error) {
	return func(text string) (T, error) {
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil || n < int64(least) || n > int64(most) {
			return 0, fmt.Errorf("want a whole number from %d to %d", least, most)
		}
		return T(n), nil
	}
}

func lasting(least, most time.Duration) func(string) (time.Duration, error) {
	return func(text string) (time.Duration, error) {
		d, err := time.ParseDuration(text)
		if err != nil || d < least || d > most {
			return 0, fmt.Errorf("want a time with its unit, such as 30s, from %v to %v", least, most)
		}
		return d, nil
	}
}

func oneOf(choices ...string) func(string) (string, error) {
	return func(text string) (string, error) {
		if !slices.Contains(choices, text) {
			return "", fmt.Errorf("want one of %s", strings.Join(choices, ", "))
		}
		return text, nil
	}
}

func parseAddress(text string) (string, error) {
	_, port, err := net.SplitHostPort(text)
	if _, bad := strconv.ParseUint(port, 10, 16); err != nil || bad != nil {
		return "", errors.New("want host:port, such as 127.0.0.1:7420 or [::1]:7420")
	}
	return text, nil
}

// parseFace returns no address for a face that is off.
func parseFace(text string) (string, error) {
	if text == "off" || text == "" {
		return "", nil
	}
	return parseAddress(text)
}

// parseSize reads bytes as Kubernetes and Go spell them. A bare M or G is
// decimal in one and binary in Docker, so it is refused.
func parseSize(text string) (int64, error) {
	units := map[string]float64{
		"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
		"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
		"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40,
	}
	number := strings.TrimRightFunc(text, unicode.IsLetter)
	n, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	size := n * units[strings.ToLower(text[len(number):])]
	if inRange := size >= 1<<20 && size <= 1<<50; err != nil || !inRange {
		return 0, errors.New("want a size of at least 1MiB, such as 512MiB, 1.5GiB or 800MB")
	}
	return int64(size), nil
}
