package middleware

import (
	"net/http"
	"slices"

	"github.com/rlnode/rlnode/middleware/internal/usage"
)

// Pricing is a [Limit.Used]: [OnlyFailures], [Estimate], a count of tokens, or
// a function of the program's own as a [FromHead] or a [FromBody].
type Pricing interface {
	// Price returns what the call has cost.
	Price(Outcome) int64

	readsBody() bool
}

// FromHead is a [Pricing] that does not need an HTTP response's body.
type FromHead func(Outcome) int64

// Price calls f.
func (f FromHead) Price(o Outcome) int64 { return f(o) }

func (FromHead) readsBody() bool { return false }

// FromBody is a [Pricing] that reads an [Outcome]'s Tail or tokens. The request
// loses its Accept-Encoding, so that the body can be read as it passes.
type FromBody func(Outcome) int64

// Price calls f.
func (f FromBody) Price(o Outcome) int64 { return f(o) }

func (FromBody) readsBody() bool { return true }

// OnlyFailures charges every call but those that end with a status of success.
// Name only statuses that a wrong password never gets: a login form often answers
// that with 200, and a right one with a redirect. gRPC's OK is 200. Where the
// status does not tell, name none, and have the handler call [Admission.SetUsed] with 0.
//
// The cost is taken before the call, so guesses made at once cannot exceed the limit.
func OnlyFailures(success ...int) Pricing {
	success = slices.Clone(success)
	return FromHead(func(o Outcome) int64 {
		if o.Status != 0 && slices.Contains(success, o.Status) {
			return 0
		}
		return o.Estimate
	})
}

// fixedPricing is a Pricing with no settings, which can therefore be a constant.
type fixedPricing int

// Each of these is a [Pricing].
const (
	// Estimate is for a handler that calls [Admission.SetUsed]. If it does not,
	// the estimate stands, except after a 429.
	Estimate fixedPricing = iota
	// InputTokens charges a prompt's tokens, read as by a [FromBody]. An error response
	// costs nothing. If any other gives no usage, or is cut short of it, the estimate stands.
	InputTokens
	// OutputTokens is InputTokens for the tokens that were generated.
	OutputTokens
	// TotalTokens is InputTokens for the prompt's tokens and those generated.
	TotalTokens
)

func (p fixedPricing) Price(o Outcome) int64 {
	switch {
	case p == Estimate && o.Status == http.StatusTooManyRequests:
		return 0
	case p == Estimate:
		return o.Estimate
	case p == InputTokens:
		return o.tokens(o.InputTokens)
	case p == OutputTokens:
		return o.tokens(o.OutputTokens)
	case o.InputTokens == usage.Unknown || o.OutputTokens == usage.Unknown:
		return max(o.tokens(usage.Unknown), o.InputTokens, o.OutputTokens)
	}
	return o.InputTokens + o.OutputTokens
}

func (p fixedPricing) readsBody() bool { return p != Estimate }

func (o *Outcome) tokens(count int64) int64 {
	switch {
	case count != usage.Unknown:
		return count
	case o.Status >= http.StatusBadRequest && o.Err == nil:
		return 0
	}
	return o.Estimate
}
