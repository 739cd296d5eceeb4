package caddymodule

// limitConfig is a set of limits, which are taken together or not at all.
type limitConfig struct {
	// Rates as in the Caddyfile: "100/m", "2/s burst 40", "10000/day calendar UTC".
	Rates []string `json:"rates,omitempty"`

	// How many calls may be open at once. Default: no cap.
	Concurrency *int `json:"concurrency,omitempty"`

	// Find the cap that the vendor can take, up to concurrency.
	Adaptive bool `json:"adaptive,omitempty"`

	// Texts with placeholders. Each set of their values has these limits to itself.
	Key []string `json:"key,omitempty"`

	// What a call charges to the rates. The first match wins. Default: 1.
	Costs []*costRule `json:"costs,omitempty"`

	// Where the answer gives the true cost.
	Settle *settleConfig `json:"settle,omitempty"`
}

// namedLimit is a further limit on the calls that match. It inherits nothing.
type namedLimit struct {
	match
	limitConfig
}

type costRule struct {
	match

	// Numbers or placeholders. The largest that is not empty is the cost.
	Values []string `json:"values"`
}

type settleConfig struct {
	// A field of a JSON answer, or of the last event that has it. Dots descend.
	JSON string `json:"json,omitempty"`

	// Or a header.
	Header string `json:"header,omitempty"`

	// Also lower a charge that was too high.
	Refund bool `json:"refund,omitempty"`
}

type scopeRule struct {
	match

	// Texts with placeholders. Calls with the same key and values share a scope.
	Values []string `json:"values,omitempty"`

	// Or: the scope is the whole vendor.
	All bool `json:"all,omitempty"`
}

type priorityRule struct {
	match

	// high, normal or background.
	Priority string `json:"priority"`
}

type backgroundConfig struct {
	// The percentage of each limit that background calls may fill. Default: 100.
	Share *float64 `json:"share,omitempty"`

	// Hold background calls while this host's load average is above this
	// number, or "auto": twice the number of cores. Default: never.
	MaxLoad string `json:"max_load,omitempty"`

	// Which load average: "1m", the default, "5m" or "15m".
	LoadPeriod string `json:"load_period,omitempty"`
}

func (b *backgroundConfig) share() float64 { return valueOr(b.Share, 100) / 100 }
