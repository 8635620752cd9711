package caller

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"

	"github.com/rlnode/rlnode/bucket"
)

// traced is check inside a span, if there is a tracer. Spans never carry keys.
func (c *Caller) traced(ctx context.Context, name string, reqs []bucket.Request, wait bool, d *bucket.Decision) error {
	if c.Tracer == nil {
		return c.check(ctx, reqs, wait, d)
	}
	ctx, span := c.Tracer.Start(ctx, name)
	defer span.End()
	err := c.check(ctx, reqs, wait, d)
	if err != nil {
		span.SetStatus(codes.Error, err.Error())
	}
	span.SetAttributes(
		attribute.String("rlnode.limit", d.Limit),
		attribute.Bool("rlnode.allowed", d.Allowed),
		attribute.String("rlnode.reason", d.Reason.String()),
		attribute.Int64("rlnode.remaining", d.Remaining),
	)
	return err
}

func (c *Caller) batchSpan(ctx context.Context, size int) (end func()) {
	_, span := c.Tracer.Start(ctx, "rlnode.Batch")
	span.SetAttributes(attribute.Int("rlnode.checks", size))
	return func() { span.End() }
}
