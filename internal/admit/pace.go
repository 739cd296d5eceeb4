package admit

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
	"github.com/outpace-proxy/outpace/internal/limit"
	"github.com/outpace-proxy/outpace/internal/quota"
)

// reportedPace stands in for the pace of a reported quota, which is not known in advance.
const reportedPace = time.Minute

// paces tells the slower of two resources from the faster. A pace is how long a
// call at the head of a line may have to wait. A limit has one for each of its
// parts, which are its rates and its slots. The waiting room's lock guards it.
type paces struct {
	room *waitingRoom
	// slotTimes are moving averages of how long attempts hold their slots, by the limit's name.
	slotTimes map[string]time.Duration
}

// guess is what one waiter takes a resource's pace to be.
type guess struct {
	// slots is the pace of the resource's slots. It does not follow the moving average: if the
	// order of a call's limits changed as it went between them, it might save room in neither.
	slots time.Duration
	// atLeast is a lower bound for all parts. It is raised when a rate or a quota has kept the call waiting too long.
	atLeast time.Duration
}

func (p *paces) noteSlotTime(claim *call.Claim, held time.Duration) {
	for _, charge := range claim.Charges {
		mean := cmp.Or(p.slotTimes[charge.Limit], held)
		p.slotTimes[charge.Limit] = mean + (held-mean)/8
	}
}

// slotReturnsWithin reports whether an attempt that takes one of a limit's slots now will very likely have ended within d.
// The mean is over all keys. If the waiter has found this key's slots to be slower, its own figure counts.
func (p *paces) slotReturnsWithin(w *waiter, resource call.Resource, d time.Duration) bool {
	mean, known := p.slotTimes[w.call.ChargeFor(resource.Key).Limit]
	return known && 2*max(mean, w.paces[resource].slots) < d
}

// slower reports whether any part of a is slower than the part of b that holds calls back.
// Of two with the same pace, the slower is the one that the ledger names when both are full.
func (p *paces) slower(w *waiter, a, b call.Resource) bool {
	if paceA, paceB := p.slowest(w, a), p.current(w, b); a != b && paceA != paceB {
		return paceA > paceB
	}
	for resource := range w.call.Resources() {
		if resource == a || resource == b {
			return resource != b
		}
	}
	return false
}

func (p *paces) slowest(w *waiter, resource call.Resource) time.Duration {
	return max(slices.Max(p.ofParts(w, resource, nil, limit.Rate.LongestWait)), w.paces[resource].atLeast)
}

func (p *paces) fastest(w *waiter, resource call.Resource) time.Duration {
	return max(slices.Min(p.ofParts(w, resource, nil, limit.Rate.LongestWait)), w.paces[resource].atLeast)
}

// current is the pace of the part that last refused a call, or else of the fastest.
// A daily rate that has room must not make a limit seem slow whose calls only wait for its slots.
func (p *paces) current(w *waiter, resource call.Resource) time.Duration {
	return max(slices.Min(p.ofParts(w, resource, p.lastRefusal(w, resource), limit.Rate.LongestWait)), w.paces[resource].atLeast)
}

// interval is the mean time between two grants of calls like this one, by the same part as current.
func (p *paces) interval(w *waiter, resource call.Resource) time.Duration {
	mean := func(rate limit.Rate, cost int64) time.Duration { return rate.TimeFor(float64(cost)) }
	return slices.Min(p.ofParts(w, resource, p.lastRefusal(w, resource), mean))
}

// raise corrects a pace that has proved longer than its estimate.
func (p *paces) raise(w *waiter, resource call.Resource, to time.Duration) {
	g := w.paces[resource]
	if refusal := p.lastRefusal(w, resource); refusal != nil && refusal.Reason == call.Concurrency {
		g.slots = max(g.slots, to)
	} else {
		g.atLeast = max(g.atLeast, to)
	}
	w.setPace(resource, g)
}

func (w *waiter) setPace(resource call.Resource, g guess) {
	if w.paces == nil {
		w.paces = make(map[call.Resource]guess)
	}
	w.paces[resource] = g
}

// lastRefusal returns the resource's last refusal of this call or of another, or nil.
func (p *paces) lastRefusal(w *waiter, resource call.Resource) *quota.Block {
	if w.heldBy != nil && w.heldBy.On == resource {
		return w.heldBy
	}
	if l := p.room.lines[resource]; l != nil {
		return l.block
	}
	return nil
}

// ofParts returns a time above zero for each part of a resource. Given a refusal, it returns only that part's.
func (p *paces) ofParts(w *waiter, resource call.Resource, refusal *quota.Block, ofRate func(limit.Rate, int64) time.Duration) (times []time.Duration) {
	switch resource.Kind {
	case call.OfScope, call.OfUnits, call.OfUnreserved:
		return []time.Duration{reportedPace}
	case call.OfHost, call.OfCredential, call.OfLoad:
		return []time.Duration{math.MaxInt64} // a pause, a breaker or the host's load may last for any time
	}
	charge := w.call.ChargeFor(resource.Key)
	var slots int
	var rates []limit.Rate
	switch l := p.room.granter.policy.Load().Rules.Limits[charge.Limit]; {
	case l == nil: // a reload has removed it, and the call is about to be classified again
	case refusal != nil && refusal.Rate != nil:
		rates = []limit.Rate{*refusal.Rate}
	case refusal != nil && refusal.Reason == call.Concurrency:
		slots = l.Concurrency
	default:
		slots, rates = l.Concurrency, l.Rates
	}
	for _, rate := range rates {
		times = append(times, max(ofRate(rate, charge.Cost), time.Nanosecond))
	}
	if slots > 0 {
		g := w.paces[resource]
		g.slots = cmp.Or(g.slots, max(p.slotTimes[charge.Limit], time.Millisecond)/time.Duration(slots), time.Nanosecond)
		w.setPace(resource, g)
		times = append(times, g.slots)
	}
	if len(times) == 0 {
		return []time.Duration{time.Nanosecond}
	}
	return times
}
