package main

import (
	"context"
	"io"
	"log/slog"
)

// newLogger returns a node's log. level says how much the node tells of itself. The audit
// log and the log of refusals are records of what callers did, so no level hides them.
func newLogger(w io.Writer, level slog.Level, json bool) *slog.Logger {
	options := &slog.HandlerOptions{Level: min(level, slog.LevelInfo)}
	if json {
		return slog.New(keepingRecords{slog.NewJSONHandler(w, options), level})
	}
	return slog.New(keepingRecords{slog.NewTextHandler(w, options), level})
}

// keepingRecords drops the lines below level, except the records of what callers did.
type keepingRecords struct {
	slog.Handler
	level slog.Level
}

func (h keepingRecords) Handle(ctx context.Context, r slog.Record) error {
	if r.Level < h.level && r.Message != "audit" && r.Message != "refused" {
		return nil
	}
	return h.Handler.Handle(ctx, r)
}

func (h keepingRecords) WithAttrs(attrs []slog.Attr) slog.Handler {
	return keepingRecords{h.Handler.WithAttrs(attrs), h.level}
}

func (h keepingRecords) WithGroup(name string) slog.Handler {
	return keepingRecords{h.Handler.WithGroup(name), h.level}
}
