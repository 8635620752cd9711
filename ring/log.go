package ring

import (
	"log/slog"
	"strings"
	"sync"
	"time"
)

// warnEvery is how often one warning may be repeated.
const warnEvery = 30 * time.Second

// gossipLog takes memberlist's log. All of it is debug chatter but the refusals
// of other nodes, which an operator needs to see.
type gossipLog struct {
	logger *slog.Logger

	mu     sync.Mutex
	warned map[string]time.Time // by message
	closed bool
}

func (l *gossipLog) Write(line []byte) (int, error) {
	detail := strings.TrimSpace(string(line))
	lower := strings.ToLower(detail)
	switch {
	case strings.Contains(lower, "failed to join"):
		// The seeker explains these, and they recur several times a second.
	case strings.Contains(lower, "unacceptable label"):
		l.warn("refused gossip from a node of another cluster: check the cluster name and --join", "detail", detail)
	case strings.Contains(lower, "decrypt"), strings.Contains(lower, "encryption is"):
		l.warn("refused gossip from a node with another secret, or none: check --secret-file", "detail", detail)
	default:
		l.mu.Lock()
		defer l.mu.Unlock()
		if !l.closed {
			l.logger.Debug("gossip", "detail", detail)
		}
	}
	return len(line), nil
}

// warn logs a constant message, unless it did so lately.
func (l *gossipLog) warn(message string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed || time.Since(l.warned[message]) < warnEvery {
		return
	}
	if l.warned == nil {
		l.warned = make(map[string]time.Time)
	}
	l.warned[message] = time.Now()
	l.logger.Warn(message, args...)
}

// close silences memberlist's goroutines, which outlast its Shutdown by a moment.
func (l *gossipLog) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
}
