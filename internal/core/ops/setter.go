package ops

import "context"

// Setter says whose a throttle is. A setter's new throttle of a key replaces its last,
// and among setters the lowest applies. The zero Setter is the program of this process.
type Setter struct {
	Part Part
	// Caller names a caller of a server, which is one setter whichever node it asks.
	// Wall is then the time in Unix nanoseconds, and orders its throttles.
	Caller string
	Wall   int64
}

// Part is something in a process that throttles by itself, and must not undo what another has set.
type Part uint8

// The parts, beside the program.
const (
	Adaptive Part = iota + 1
	Transport
)

type setterKey struct{}

// WithSetter returns a context whose throttles are by's. A context passes through whatever wraps a bucket.Limiter.
func WithSetter(ctx context.Context, by Setter) context.Context {
	return context.WithValue(ctx, setterKey{}, by)
}

// SetterIn returns whose the throttles of ctx are.
func SetterIn(ctx context.Context) Setter {
	by, _ := ctx.Value(setterKey{}).(Setter)
	return by
}
