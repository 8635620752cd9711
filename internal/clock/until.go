package clock

import (
	"context"
	"time"
)

// pollEvery is how often starting and stopping look at their progress.
const pollEvery = 2 * time.Millisecond

// Until waits, in real time, for done to report true or for ctx to end.
func Until(ctx context.Context, done func() bool) error {
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	for !done() {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-ticker.C:
		}
	}
	return nil
}
