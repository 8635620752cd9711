package main

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestNoLevelHidesTheAuditOrTheRefusals(t *testing.T) {
	for _, level := range []slog.Level{slog.LevelWarn, slog.LevelError} {
		t.Run(level.String(), func(t *testing.T) {
			file, err := os.Create(filepath.Join(t.TempDir(), "log"))
			must(t, err)
			t.Cleanup(func() { file.Close() })
			log := newLogger(file, level, false).With("node", "solo")
			startLoggingNode(t, log)
			want(t, 0, words("charge team a"))
			want(t, 1, words("check team a"))
			log.Log(t.Context(), level-1, "chatter")
			log.Log(t.Context(), level, "trouble")

			text, err := os.ReadFile(file.Name())
			must(t, err)
			for line, want := range map[string]int{"INFO msg=audit": 1, "INFO msg=refused": 1, "level=INFO ": 2, "chatter": 0, "trouble": 1} {
				if got := strings.Count(string(text), line); got != want {
					t.Errorf("%d lines have %q, want %d:\n%s", got, line, want, text)
				}
			}
		})
	}
}
