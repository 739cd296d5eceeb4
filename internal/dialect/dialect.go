// Package dialect reads what a vendor's answer says about quota. It takes the
// time as an argument and does no I/O of its own.
package dialect

import (
	"net/http"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
)

// Answer is a vendor's answer, as far as its headers.
type Answer struct {
	Status int
	Header http.Header
	At     time.Time // when it reached us
}

// Read judges an answer.
func Read(a Answer) call.Verdict {
	v := call.Verdict{Status: a.Status}
	switch a.Status {
	case http.StatusTooManyRequests:
		v.Kind, v.Wait = call.Throttle, a.retryAfter()
	case http.StatusServiceUnavailable:
		if v.Wait = a.retryAfter(); v.Wait > 0 {
			v.Kind = call.Unavailable
		}
	}
	return v
}
