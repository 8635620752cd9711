package forward

import (
	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/buckets"
)

// TryCheck answers a lone check that needs no other process and no waiting, and reports
// whether it could. If counted, the answer reaches Config.Count later.
func (f *Forwarder) TryCheck(hash uint64, op *buckets.Op, now clock.Instant, res *buckets.Result) (answered, counted bool) {
	if f.Local != nil {
		if op.Spec.Rule.LocalFirst {
			_, answered = f.drawAllowance(hash, op, false, true, now, res)
		}
		if answered || op.Spec.Rule.Algorithm != bucket.Permits && f.Local.TryLocal(hash, op, now, res) {
			return true, false
		}
	}
	answered = f.tryLease(hash, op, now, res)
	return answered, answered
}
