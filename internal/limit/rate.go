// Package limit is the arithmetic of windows, buckets and calendars. It takes
// the time as an argument and does no I/O.
package limit

import (
	"math"
	"time"
)

// Rate is one rate line: a rolling window, unless it has a Burst or a Calendar.
// Its JSON form is stored.
type Rate struct {
	Text     string        `json:"text"` // as it was written
	Count    int64         `json:"count"`
	Per      time.Duration `json:"per"` // a calendar's usual length
	Burst    int64         `json:"burst,omitempty"`
	Calendar Calendar      `json:"calendar,omitzero"`
	// Margin is how long after it was written a request has surely arrived.
	Margin time.Duration `json:"margin"`
}

const (
	// UntilAnswered is the margin of a rate that counts a request as arrived only
	// once its response has come.
	UntilAnswered time.Duration = math.MaxInt64
	// MaxDefaultMargin caps the margin that a rate gets by default.
	MaxDefaultMargin = time.Second
	// longest bounds every duration here, so that sums of them cannot overflow.
	longest = 10 * 365 * 24 * time.Hour
)

// Equal reports whether two rates count alike, however they were written.
func (r Rate) Equal(o Rate) bool {
	return r.Count == o.Count && r.Per == o.Per && r.Burst == o.Burst && r.Margin == o.Margin && r.Calendar.equal(o.Calendar)
}

// IsWindow reports whether the rate is a rolling window.
func (r Rate) IsWindow() bool { return r.Burst == 0 && r.Calendar.Unit == "" }

// CountsAs reports whether two rates keep the same count of the same calls, though
// they may allow different amounts. Either can then take the other's place, and forget nothing.
func (r Rate) CountsAs(o Rate) bool {
	switch {
	case r.Text != "" && r.Text == o.Text: // one of them may be scaled
		return true
	case r.Burst > 0 && o.Burst > 0:
		return r.Count == o.Count && r.Per == o.Per
	}
	return r.Burst == o.Burst && r.Per == o.Per && r.Calendar.equal(o.Calendar)
}

// Valid reports whether a meter can count by a rate that was read from a store.
func (r Rate) Valid() bool {
	return r.Count > 0 && r.Per > 0 && r.Per <= longest && r.Burst >= 0 && r.Margin >= 0
}

// ForgetsAt is when a charge within capacity that arrived at t stops counting.
func (r Rate) ForgetsAt(t time.Time) time.Time {
	if r.Calendar.Unit != "" {
		return r.Calendar.End(t)
	}
	return t.Add(r.Window())
}

// Capacity is the greatest cost that can ever fit.
func (r Rate) Capacity() int64 {
	if r.Burst > 0 {
		return r.Burst
	}
	return r.Count
}

// Window is the longest that a charge within capacity is remembered.
func (r Rate) Window() time.Duration { return r.TimeFor(float64(r.Capacity())) }

func (r Rate) defaultMargin() time.Duration { return min(r.Window()/20, MaxDefaultMargin) }

// BlindMargin is the margin of a request whose response will never be seen, because
// its caller or its process has gone.
func (r Rate) BlindMargin() time.Duration {
	if r.Margin == UntilAnswered {
		return r.defaultMargin()
	}
	return r.Margin
}

// TimeFor is how long the rate takes, on average, to allow so many units.
func (r Rate) TimeFor(units float64) time.Duration {
	const noise = 1e-3 // of a nanosecond: a float's error must not round up to a whole one
	return time.Duration(min(math.Ceil(units/float64(r.Count)*float64(r.Per)-noise), float64(longest)))
}

// LongestWait is how long a call of this cost may have to wait for a rate that is full.
// For a window that is its whole period, since it may open all at once.
func (r Rate) LongestWait(cost int64) time.Duration {
	if r.Burst == 0 {
		return r.Per
	}
	return r.TimeFor(float64(min(cost, r.Burst)))
}

// Scaled returns a fraction of the rate. It rounds down, but allows at least
// one call.
func (r Rate) Scaled(fraction float64) Rate {
	if r.Burst > 0 {
		r.Burst = max(1, int64(float64(r.Burst)*fraction+epsilon))
	}
	exact := float64(r.Count) * fraction
	r.Count = max(1, int64(exact+epsilon))
	if r.Calendar.Unit == "" && (exact < 1 || r.Burst > 0) {
		r.Per = stretch(r.Per, float64(r.Count)/exact)
	}
	return r
}

func stretch(d time.Duration, by float64) time.Duration {
	return time.Duration(min(math.Round(float64(d)*by), float64(longest)))
}
