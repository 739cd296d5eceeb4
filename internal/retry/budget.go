package retry

import (
	"sync"
	"time"
)

const (
	budgetSeconds = 10 // how far back "recent" goes
	freeRetries   = 10 // always allowed within that time
)

// Budget keeps retries to a share of recent calls, so that they cannot
// multiply the load on a failing vendor. Its zero value is ready to use.
type Budget struct {
	mu      sync.Mutex
	seconds [budgetSeconds]tally
}

type tally struct {
	second         int64
	calls, retries int
}

// Call counts a call's first attempt.
func (b *Budget) Call(now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.current(now).calls++
}

// Spend takes one retry, if the budget has one.
func (b *Budget) Spend(now time.Time, share float64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	current := b.current(now)
	var calls, retries int
	for _, t := range b.seconds {
		if age := current.second - t.second; age >= 0 && age < budgetSeconds {
			calls += t.calls
			retries += t.retries
		}
	}
	if retries >= max(freeRetries, int(share*float64(calls))) {
		return false
	}
	current.retries++
	return true
}

func (b *Budget) current(now time.Time) *tally {
	second := now.Unix()
	t := &b.seconds[uint64(second)%budgetSeconds]
	if t.second != second {
		*t = tally{second: second}
	}
	return t
}
