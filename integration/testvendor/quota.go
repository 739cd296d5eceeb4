package testvendor

import (
	"net/http"
	"strconv"
	"sync"
	"time"
)

// Quota is a handler that allows Size calls in each window, reports what is
// left in X-RateLimit-* headers, and answers 429 beyond that. Windows follow
// each other from the first call on, and their ends are told in epoch seconds.
type Quota struct {
	Size   int
	Window time.Duration // whole seconds
	Skew   time.Duration // how wrong the vendor's clock is

	mu      sync.Mutex // guards the fields below
	start   time.Time
	used    map[int]int // by window
	refused int
}

func (q *Quota) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now().Add(q.Skew)
	if q.used == nil {
		q.start, q.used = now.Truncate(time.Second), map[int]int{}
	}
	window := now.Sub(q.start) / q.Window
	status := http.StatusOK
	if q.used[int(window)] < q.Size {
		q.used[int(window)]++
	} else {
		q.refused++
		status = http.StatusTooManyRequests
	}
	w.Header().Set("Date", now.UTC().Format(http.TimeFormat))
	w.Header().Set("X-RateLimit-Limit", strconv.Itoa(q.Size))
	w.Header().Set("X-RateLimit-Remaining", strconv.Itoa(q.Size-q.used[int(window)]))
	w.Header().Set("X-RateLimit-Reset", strconv.FormatInt(q.start.Add((window+1)*q.Window).Unix(), 10))
	w.WriteHeader(status)
}

// Tally returns the calls allowed in the first so many windows, and all that were refused.
func (q *Quota) Tally(windows int) (allowed, refused int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for window := range windows {
		allowed += q.used[window]
	}
	return allowed, q.refused
}
