package caddymodule

import (
	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/outpace-proxy/outpace/internal/dialect"
)

// vendorConfig is a vendor block. Numbers are pointers, so that a zero can be
// refused instead of being taken for the default.
type vendorConfig struct {
	// The vendor's base URL, which may have a path.
	URL string `json:"url"`

	// "enforce", the default, or "observe": send every call once and at once,
	// and count what would have been held or refused.
	Mode string `json:"mode,omitempty"`

	limitConfig

	// Further limits, by name.
	Limits map[string]*namedLimit `json:"limits,omitempty"`

	// How many keys, hosts and scopes may be in use at once. Default: 100000.
	MaxKeys *int `json:"max_keys,omitempty"`

	// How long after it was written a request has surely arrived: a duration,
	// or "response". Default: 5% of each rate's window, at most 1s.
	Margin string `json:"margin,omitempty"`

	// How long a call may wait: in the queue, for pauses and in backoff. Default: 10s.
	MaxWait *caddy.Duration `json:"max_wait,omitempty"`

	// The most that a call may ask for with Outpace-Max-Wait. Default: max_wait.
	MaxWaitCeiling *caddy.Duration `json:"max_wait_ceiling,omitempty"`

	// How many calls may wait at once. Default: 1000.
	Queue *int `json:"queue,omitempty"`

	// The status of a deferral: 503, the default, or 429.
	DeferStatus *int `json:"defer_status,omitempty"`

	// Text with placeholders that names the caller, in place of Outpace-Caller.
	// Outpace-Priority can then only lower a priority.
	Caller string `json:"caller,omitempty"`

	// The priority of calls that ask for none. The first match wins. Default: normal.
	Priorities []*priorityRule `json:"priorities,omitempty"`

	Background backgroundConfig `json:"background,omitzero"`

	Timeouts timeoutsConfig `json:"timeouts,omitzero"`

	// The largest request body that is buffered, in bytes. A larger one streams
	// through and is never retried. Default: 1 MiB.
	MaxBuffer *int64 `json:"max_buffer,omitempty"`

	// Edits to the headers of requests to the vendor.
	HeaderUp *headers.HeaderOps `json:"header_up,omitempty"`

	// Edits to the headers of the vendor's answers.
	HeaderDown *headers.HeaderOps `json:"header_down,omitempty"`

	// The options of reverse_proxy's HTTP transport.
	Transport *reverseproxy.HTTPTransport `json:"transport,omitempty"`

	Retry retryConfig `json:"retry,omitzero"`

	// Which calls are safe to repeat, whatever their method. The first match wins.
	Idempotent []*idempotentRule `json:"idempotent,omitempty"`

	Breaker breakerConfig `json:"breaker,omitzero"`

	// The name of built-in lines for a vendor. This block's own override them.
	Preset string `json:"preset,omitempty"`

	// How this vendor words throttles and reports its quota.
	Dialect dialect.Dialect `json:"dialect,omitzero"`

	// Which calls share a pause and a reported quota. The first match wins.
	// Default: those with one key, or without a key, one credential.
	Scopes []*scopeRule `json:"scopes,omitempty"`

	// Whether to keep within the quota that the vendor reports. Default: true.
	Learn *bool `json:"learn,omitempty"`

	// The longest pause that the vendor can ask for. Default: 24h.
	MaxPause *caddy.Duration `json:"max_pause,omitempty"`

	// Store the calls that have Prefer: respond-async, and send them later. Default: off.
	Jobs *jobsConfig `json:"jobs,omitempty"`
}

type timeoutsConfig struct {
	// To dial and shake hands. Default: 5s.
	Connect *caddy.Duration `json:"connect,omitempty"`

	// For one attempt's response headers. Default: 60s.
	Response *caddy.Duration `json:"response,omitempty"`

	// For silence within a body. Default: 60s.
	Idle *caddy.Duration `json:"idle,omitempty"`

	// For the whole call, waits included. Default: none.
	Total *caddy.Duration `json:"total,omitempty"`
}

type retryConfig struct {
	// Make one attempt only.
	Off bool `json:"off,omitempty"`

	// Attempts for one call, the first included. Default: 3.
	Attempts *int `json:"attempts,omitempty"`

	// The first delay, which doubles. Default: 250ms.
	Backoff *caddy.Duration `json:"backoff,omitempty"`

	// The longest delay. Default: 30s.
	MaxBackoff *caddy.Duration `json:"max_backoff,omitempty"`

	// The statuses that are retried, beside throttles. Default: 429, 502, 503, 504.
	Statuses []int `json:"statuses,omitempty"`

	// Retries as a percentage of recent calls. Default: 20.
	Budget *float64 `json:"budget,omitempty"`

	// A header that the vendor honours as an idempotency key.
	IdempotencyKey string `json:"idempotency_key,omitempty"`

	// Repeat a call of any method after a throttle.
	Throttled *bool `json:"throttled,omitempty"`
}

type breakerConfig struct {
	// Have no breaker.
	Off bool `json:"off,omitempty"`

	// The failures in a row that open it. Default: 5.
	Failures *int `json:"failures,omitempty"`

	// The percentage of failures among the last ratio_calls that opens it. Default: 50.
	Ratio *float64 `json:"ratio,omitempty"`

	// Default: 20.
	RatioCalls *int `json:"ratio_calls,omitempty"`

	// How long it stays open. Default: 30s.
	Cooldown *caddy.Duration `json:"cooldown,omitempty"`
}

type idempotentRule struct {
	match

	// The calls that match are not safe to repeat.
	Off bool `json:"off,omitempty"`
}

// match picks calls by Caddy's request matchers, on the path that the vendor
// will see.
type match struct {
	// A call must satisfy one of these sets. Default: every call.
	Match caddyhttp.RawMatcherSets `json:"match,omitempty" caddy:"namespace=http.matchers"`

	sets caddyhttp.MatcherSets
}
