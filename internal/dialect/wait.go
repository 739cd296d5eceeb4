package dialect

import (
	"math"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// longest caps every wait, far from overflow.
const longest = 10 * 365 * 24 * time.Hour

var decimal = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)$`)

// retryAfter is the longest usable Retry-After, or zero.
func (a Answer) retryAfter() (wait time.Duration) {
	for _, line := range a.Header.Values("Retry-After") {
		if date, err := http.ParseTime(strings.TrimSpace(line)); err == nil {
			wait = max(wait, a.until(date))
			continue
		}
		// A proxy on the way may have joined several lines with commas.
		for text := range strings.SplitSeq(line, ",") {
			wait = max(wait, parseDelay(strings.TrimSpace(text)))
		}
	}
	return wait
}

// parseDelay reads seconds or a duration. Anything else is no delay.
func parseDelay(text string) time.Duration {
	if decimal.MatchString(text) {
		seconds, _ := strconv.ParseFloat(text, 64) // too large a number gives +Inf
		return time.Duration(min(math.Ceil(seconds*float64(time.Second)), float64(longest)))
	}
	d, _ := time.ParseDuration(strings.ToLower(text))
	return min(d, longest)
}

// until measures a moment against the vendor's own clock. Date is rounded
// down, so the result errs late.
func (a Answer) until(t time.Time) time.Duration {
	now, err := http.ParseTime(a.Header.Get("Date"))
	if err != nil {
		now = a.At
	}
	return min(t.Sub(now), longest)
}
