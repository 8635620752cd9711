// Package drain spends what a refusal left in a bucket, for the protocols that
// count a request although they refuse it.
package drain

import (
	"context"

	"github.com/rlnode/rlnode/bucket"
)

// attempts bounds the race with others who spend what a drain is after.
const attempts = 3

// UpTo spends req.Cost, or all that there is if that is less, from a bucket
// last seen with left remaining. It returns what remains then. It checks rather
// than charges, so that drains that race leave no debt.
func UpTo(ctx context.Context, l bucket.Limiter, req bucket.Request, left int64) (int64, error) {
	for i := 0; i < attempts && left > 0; i++ {
		req.Cost = min(req.Cost, left)
		d, err := l.Check(ctx, req)
		if err != nil {
			return left, err
		}
		if left = d.Remaining; d.Allowed && !d.Shadowed {
			break
		}
	}
	return left, nil
}
