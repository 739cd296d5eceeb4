package quota

import (
	"math"
	"slices"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
	"github.com/outpace-proxy/outpace/internal/limit"
)

// report is one of the vendor's quotas, as the vendor last reported it.
type report struct {
	Name       string
	Left       float64 // at the time At
	At         time.Time
	ResetAt    time.Time
	Size       int64
	Refill     float64 // units a second
	CountsCost bool
	Counts     string // a formula of units, or empty
	costs      callCosts

	seq       uint64    // the ledger's sequence number when it arrived
	arrivedAt time.Time // zero if it was restored

	// These are only for Status, and are not stored.
	pace         limit.Pace
	longestReset time.Duration
}

func newReport(now time.Time, seq uint64, reported call.Report) report {
	r := report{
		Name: reported.Name, Left: float64(reported.Remaining), At: now, ResetAt: now.Add(reported.Reset),
		Size: reported.Size, Refill: reported.Refill, CountsCost: reported.CountsCost, Counts: reported.Counts, seq: seq, arrivedAt: now,
		longestReset: reported.Reset,
	}
	r.costs = r.costs.with(reported)
	if r.Refill > 0 {
		r.ResetAt = now.Add(r.timeFor(float64(r.Size) - r.Left))
	}
	return r
}

// expired reports whether the quota has reset, so that nothing is known of it. A
// quota that refills never expires. Its resets may be milliseconds apart, and a
// probe after each one would send slow calls one at a time.
func (r *report) expired(now time.Time) bool { return r.Refill == 0 && !now.Before(r.ResetAt) }

func (r *report) left(now time.Time) float64 {
	if r.Refill == 0 {
		return r.Left
	}
	return min(r.Left+r.Refill*now.Sub(r.At).Seconds(), float64(r.Size))
}

// is reports whether the quota has this name and formula.
func (r *report) is(name, formula string) bool { return r.Name == name && r.Counts == formula }

// isIn reports whether the verdict says what is left of the quota.
func (r *report) isIn(verdict *call.Verdict) bool {
	return slices.ContainsFunc(verdict.Reports, func(o call.Report) bool { return r.is(o.Name, o.Counts) })
}

// inCost reports whether the quota counts a cost, be it the config's or the vendor's own.
func (r *report) inCost() bool { return r.CountsCost || r.costs.largest() > 0 }

// units returns whichever of calls, cost and amounts the quota counts.
func (r *report) units(calls, cost int64, amounts call.Amounts) int64 {
	switch {
	case r.Counts != "":
		return amounts[r.Counts].Total
	case r.CountsCost:
		return cost
	}
	return calls * max(1, r.costs.largest())
}

// block returns what keeps the claim from fitting beside the units in flight, while
// the reserved fraction of the quota stays unused.
func (r *report) block(now time.Time, claim *call.Claim, inFlight int64, reserved float64) *Block {
	need := r.units(claim.Calls, claim.Cost, nil)
	if r.costs.largest() > 0 {
		need = r.costs.forecast(claim.Calls)
	}
	need += int64(reserved*float64(r.Size) + 1e-6) // 1 - 0.8 is a little under 0.2
	if r.Refill > 0 && claim.Calls == 1 {
		need = min(need, r.Size) // A call that can never fit is sent, for the vendor to refuse.
	}
	return r.blockFor(now, float64(need), float64(inFlight))
}

// blockFor returns what keeps so many units from being left beside those in flight.
func (r *report) blockFor(now time.Time, need, inFlight float64) *Block {
	shortfall := need - r.left(now)
	switch {
	case shortfall > 0:
		wait := r.until(now, shortfall)
		return &Block{Reason: call.VendorQuota, InCost: r.inCost(), Counts: r.Counts, Wait: wait, Recheck: wait}
	case shortfall+inFlight > 0:
		// The vendor may have counted the calls in flight already. Their answers will show that.
		return &Block{Reason: call.VendorQuota, InCost: r.inCost(), Counts: r.Counts, Recheck: r.until(now, shortfall+inFlight)}
	}
	return nil
}

// fullWithin reports whether the quota would be full again within d, even if it were used up now.
func (r *report) fullWithin(now time.Time, d time.Duration) bool {
	return d > 0 && r.until(now, float64(r.Size)) <= d
}

// until returns the time until so many more units are available.
func (r *report) until(now time.Time, units float64) time.Duration {
	if r.Refill == 0 {
		return r.ResetAt.Sub(now)
	}
	return r.timeFor(units)
}

func (r *report) timeFor(units float64) time.Duration {
	const longest = 365 * 24 * time.Hour
	return time.Duration(min(math.Ceil(units/r.Refill*float64(time.Second)), float64(longest)))
}
