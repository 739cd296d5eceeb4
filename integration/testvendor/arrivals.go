package testvendor

import (
	"net/http"
	"slices"
	"strings"
	"time"
)

// Arrival is one call as the vendor saw it.
type Arrival struct {
	Time   time.Time
	Method string
	URI    string // the raw path and query
	Proto  string
	Host   string
	Header http.Header
	Body   []byte // nil until the body has ended or broken
	Conn   string // the same for calls that shared a connection
	Open   int    // calls open at that moment, this one included
}

// Arrivals are calls in order of arrival.
type Arrivals []Arrival

// To returns the arrivals at one raw path, whatever their query.
func (as Arrivals) To(path string) Arrivals {
	return slices.DeleteFunc(slices.Clone(as), func(a Arrival) bool {
		got, _, _ := strings.Cut(a.URI, "?")
		return got != path
	})
}

// MostIn returns the most arrivals in any span of the given length.
func (as Arrivals) MostIn(span time.Duration) int {
	most, first := 0, 0
	for last, a := range as {
		for a.Time.Sub(as[first].Time) >= span {
			first++
		}
		most = max(most, last-first+1)
	}
	return most
}

// Over returns how many calls arrived when the span before them already held limit calls.
func (as Arrivals) Over(limit int, span time.Duration) int {
	over := 0
	for i := limit; i < len(as); i++ {
		if as[i].Time.Sub(as[i-limit].Time) < span {
			over++
		}
	}
	return over
}

// PeakOpen returns the most calls that were open at once.
func (as Arrivals) PeakOpen() int {
	peak := 0
	for _, a := range as {
		peak = max(peak, a.Open)
	}
	return peak
}
