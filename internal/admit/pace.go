package admit

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
	"github.com/outpace-proxy/outpace/internal/limit"
)

// reportedPace stands in for the pace of a reported quota, which is not known in advance.
const reportedPace = time.Minute

// paces tells the slower of two resources from the faster. A resource's pace is
// how long a call at the head of its line may have to wait. The waiting room's
// lock guards it.
type paces struct {
	room *waitingRoom
	// slotTimes are moving averages of how long attempts hold their slots, by the limit's name.
	slotTimes map[string]time.Duration
}

func (p *paces) noteSlotTime(claim *call.Claim, held time.Duration) {
	for _, charge := range claim.Charges {
		mean := cmp.Or(p.slotTimes[charge.Limit], held)
		p.slotTimes[charge.Limit] = mean + (held-mean)/8
	}
}

// slotReturnsWithin reports whether an attempt that takes one of a limit's slots now will very likely have ended within d.
func (p *paces) slotReturnsWithin(limitName string, d time.Duration) bool {
	mean, known := p.slotTimes[limitName]
	return known && 2*mean < d
}

// slower puts a call's resources in one strict order. Of two with the same
// pace, the slower is the one that the ledger names when both are full.
func (p *paces) slower(w *waiter, a, b call.Resource) bool {
	if paceA, paceB := p.of(w, a), p.of(w, b); paceA != paceB {
		return paceA > paceB
	}
	for resource := range w.call.Resources() {
		if resource == a || resource == b {
			return resource != b
		}
	}
	return false
}

// of returns a resource's pace. A waiter keeps the first answer that it gets:
// if the order of its limits changed as it went between them, it might save neither.
func (p *paces) of(w *waiter, resource call.Resource) time.Duration {
	if w.paces == nil {
		w.paces = make(map[call.Resource]time.Duration)
	}
	if w.paces[resource] == 0 {
		w.paces[resource] = p.estimate(w, resource, longestWait)
	}
	return w.paces[resource]
}

// raise corrects a pace that has proved longer than its estimate.
func (p *paces) raise(w *waiter, resource call.Resource, to time.Duration) {
	pace := max(p.of(w, resource), to)
	w.paces[resource] = pace
}

// interval is the mean time between two grants of calls like this one.
func (p *paces) interval(w *waiter, resource call.Resource) time.Duration {
	return p.estimate(w, resource, func(rate limit.Rate, cost int64) time.Duration { return rate.TimeFor(float64(cost)) })
}

// longestWait is a whole period for a window, which may open all at once.
func longestWait(rate limit.Rate, cost int64) time.Duration {
	if rate.Burst == 0 {
		return rate.Per
	}
	return rate.TimeFor(float64(cost))
}

// estimate returns the time that a resource takes. It is above zero.
func (p *paces) estimate(w *waiter, resource call.Resource, timeOf func(limit.Rate, int64) time.Duration) time.Duration {
	switch resource.Kind {
	case call.OfScope, call.OfUnits, call.OfUnreserved:
		return reportedPace
	case call.OfHost, call.OfCredential, call.OfLoad:
		return math.MaxInt64 // a pause, a breaker or the host's load may last for any time
	}
	charge := w.call.ChargeFor(resource.Key)
	slots, rates := p.scarceParts(w, resource, charge.Limit)
	var times []time.Duration
	if slots > 0 {
		times = append(times, max(p.slotTimes[charge.Limit], time.Millisecond)/time.Duration(slots))
	}
	for _, rate := range rates {
		times = append(times, timeOf(rate, charge.Cost))
	}
	if len(times) == 0 {
		return time.Nanosecond
	}
	return max(slices.Min(times), time.Nanosecond)
}

// scarceParts returns the part of a limit that last refused a call, or all of its parts if none has.
// A daily rate that has room must not make a limit seem slow whose calls only wait for its slots.
func (p *paces) scarceParts(w *waiter, resource call.Resource, limitName string) (slots int, rates []limit.Rate) {
	l := p.room.granter.policy.Load().Rules.Limits[limitName]
	if l == nil { // a reload has removed it, and the call is about to be classified again
		return 0, nil
	}
	refusal := w.heldBy
	if line := p.room.lines[resource]; line != nil && (refusal == nil || refusal.On != resource) {
		refusal = line.block
	}
	switch {
	case refusal != nil && refusal.On == resource && refusal.Rate != nil:
		return 0, []limit.Rate{*refusal.Rate}
	case refusal != nil && refusal.On == resource && refusal.Reason == call.Concurrency:
		return l.Concurrency, nil
	}
	return l.Concurrency, l.Rates
}
