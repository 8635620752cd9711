package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"strings"
	"time"
)

// describeSetting returns a line each on the method, the machine and the versions.
func describeSetting(o options) []string {
	read := func(path string) string {
		text, _ := os.ReadFile(path) // what cannot be read is reported as unknown
		return string(text)
	}
	redis, _ := exec.Command("redis-server", "--version").Output()
	redisVersion, _, _ := strings.Cut(field(string(redis), "Redis server v="), " ")
	commit, _ := exec.Command("git", "describe", "--always", "--dirty").Output()
	var kilobytes float64
	_, _ = fmt.Sscan(field(read("/proc/meminfo"), "MemTotal:"), &kilobytes)
	method := fmt.Sprintf("%s. Median of %d interleaved runs of %v, on loopback.", time.Now().UTC().Format(time.DateOnly), o.runs, o.time)
	if o.profiles != "" {
		method += " rlnode ran under the CPU profiler."
	}
	return []string{
		method,
		fmt.Sprintf("%s, %d cores shared by all processes, %.0f GiB, Linux %s.",
			strings.TrimLeft(field(read("/proc/cpuinfo"), "model name"), "\t: "), runtime.NumCPU(), kilobytes/(1<<20), field(read("/proc/sys/kernel/osrelease"), "")),
		fmt.Sprintf("rlnode %s, Gubernator %s, Redis %s, rueidis %s, x/time %s, gRPC %s, all Go built with %s.",
			field(string(commit), ""), linked("github.com/gubernator-io/gubernator/v2"), redisVersion, linked("github.com/redis/rueidis"),
			linked("golang.org/x/time"), linked("google.golang.org/grpc"), runtime.Version()),
	}
}

// field returns the rest of the first line of text that starts with name.
func field(text, name string) (value string) {
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(line, name); ok {
			value = strings.TrimSpace(rest)
			break
		}
	}
	return cmp.Or(value, "unknown")
}

func linked(module string) string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, dep := range info.Deps {
			if dep.Path == module {
				return dep.Version
			}
		}
	}
	return "unknown"
}
