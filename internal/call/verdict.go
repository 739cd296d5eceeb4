package call

import "time"

// Verdict is what a vendor's answer says about quota and retrying.
type Verdict struct {
	Status int
	Kind   VerdictKind
	// Wait is how long the vendor asked us to hold off; zero if it did not say.
	Wait time.Duration
	// Whole widens a pause from the call's scope to the whole vendor.
	Whole bool
	// Free says that the vendor did not count the call.
	Free    bool
	Reports []Report
}

// VerdictKind sorts answers by what they ask of us.
type VerdictKind uint8

// The kinds of answer.
const (
	Plain       VerdictKind = iota // judged by its status alone
	Throttle                       // not performed; pauses
	Unavailable                    // a 503 with a wait: pauses, but may have been performed
	Transient                      // worth a retry, and pauses nothing
	Final                          // neither retried nor pausing
)

// Pauses reports whether the answer holds up other calls too.
func (v *Verdict) Pauses() bool { return v.Kind == Throttle || v.Kind == Unavailable }

// Report is what the vendor says is left of one of its quotas.
type Report struct {
	Name      string // tells the quotas of one scope apart
	Remaining int64
	Size      int64 // zero if unknown
	// Reset is the time until the quota is whole again; zero if only Refill is known.
	Reset time.Duration
	// Refill is the units a second that return before then, up to Size. It is
	// zero for a quota that returns all at once.
	Refill float64
	// CountsCost is set if the unit is a call's cost, and not the call.
	CountsCost bool
}
