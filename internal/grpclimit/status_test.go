package grpclimit

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rlnode/rlnode/bucket"
)

func TestStatus(t *testing.T) {
	for _, c := range []struct {
		err  error
		want codes.Code
	}{
		{nil, codes.OK},
		{fmt.Errorf("item 2: %w", bucket.Invalid("cost", "is wrong")), codes.InvalidArgument},
		{bucket.ErrForbidden, codes.PermissionDenied},
		{bucket.ErrPermitLost, codes.FailedPrecondition},
		{bucket.ErrOutOfMemory, codes.Unavailable},
		{errors.Join(bucket.ErrUnavailable, context.DeadlineExceeded), codes.Unavailable},
		{context.Canceled, codes.Canceled},
		{context.DeadlineExceeded, codes.DeadlineExceeded},
		{errors.New("anything else"), codes.Unavailable},
	} {
		if got := status.Code(Status(c.err)); got != c.want {
			t.Errorf("Status(%v) = %v, want %v", c.err, got, c.want)
		}
	}
}
