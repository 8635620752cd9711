package api

import "time"

// Rank says what puts a key at the top of GET /v1/top.
type Rank string

// The ranks. The empty Rank is ByCalls.
const (
	ByCalls Rank = "calls" // allowed and denied together
	ByCost  Rank = "cost"
)

// UsageRequest is the query of GET /v1/usage. Only Limit is required, and a key
// must pass every filter that is set.
type UsageRequest struct {
	Limit  string `json:"limit"`
	Prefix string `json:"prefix"` // of the key as it is listed
	// Near keeps the keys that have used at least this share of their capacity: 0.8 is 80%.
	Near   float64 `json:"near"`
	Paused bool    `json:"paused"` // This keeps the keys that are paused or banned.
	Count  int     `json:"count"`  // the most keys in the page; 0 means DefaultUsageCount
	Cursor string  `json:"cursor"` // the Next of the page before
}

// The sizes of a page of usage.
const (
	DefaultUsageCount = 1000
	MaxUsageCount     = 10_000
)

// UsageResponse is one page of the answer to GET /v1/usage. The order of the
// keys means nothing. A key that exists throughout a listing is in exactly one page.
type UsageResponse struct {
	Keys []KeyUsage `json:"keys"`
	Next string     `json:"next"` // the cursor of the next page, or empty after the last
}

// KeyUsage is what one key has used of a limit.
type KeyUsage struct {
	Key       string `json:"key"` // its hash, under hash_keys
	Algorithm string `json:"algorithm"`
	// Used counts against the capacity now, holds and debt included, so it may exceed it.
	Used     int64 `json:"used"`
	Capacity int64 `json:"capacity"`
	Debt     int64 `json:"debt"` // the part of Used that later windows or refills must pay off
	// WindowStart and WindowEnd are set for a fixed window, unless it waits for its first charge.
	WindowStart time.Time `json:"window_start,omitzero"`
	WindowEnd   time.Time `json:"window_end,omitzero"`
	// Previous is what was charged in the fixed window before this one.
	Previous    int64     `json:"previous"`
	PausedUntil time.Time `json:"paused_until,omitzero"` // set while the key is paused or banned
}
