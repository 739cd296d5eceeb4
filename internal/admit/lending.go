package admit

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
	"github.com/outpace-proxy/outpace/internal/quota"
)

// minLoan is the shortest wait for which other lines are woken to borrow the saved room.
// It also bounds how often all savers are visited.
const minLoan = 100 * time.Millisecond

// offerLoans follows the start of a new wait at the head of a line. It wakes the lines
// in which the lanes of that line have room saved, since some of it may now be lent out.
func (s *savings) offerLoans(head *waiter, block *quota.Block) {
	if len(s.byLane) == 0 || cmp.Or(block.Wait, s.room.paces.current(head, block.On)) < minLoan {
		return
	}
	for _, own := range s.byLane {
		if own.waitsFor == block.On {
			for _, saved := range own.savings {
				s.room.wake(saved.in)
			}
		}
	}
}

// claimFor returns the waiter's claim, with the room that it must leave to other lanes.
func (s *savings) claimFor(w *waiter) *call.Claim {
	if len(s.byResource) == 0 {
		return &w.call.Claim
	}
	claim := w.call.Claim
	scope := call.Resource{Kind: call.OfScope, Key: claim.Scope}
	claim.Saved = s.savedAhead(w, scope)
	for saved := range s.ahead(w, scope) {
		for _, c := range s.callsOf(saved) {
			claim.SavedUnits.Add(c.Units, 1)
		}
	}
	claim.Charges = slices.Clone(claim.Charges)
	for i, charge := range claim.Charges {
		claim.Charges[i].Saved = s.savedAhead(w, call.Resource{Kind: call.OfLimit, Key: charge.Key})
	}
	return &claim
}

func (s *savings) savedAhead(w *waiter, resource call.Resource) (room call.SavedRoom) {
	first := true
	for saved := range s.ahead(w, resource) {
		calls := s.callsOf(saved)
		neededIn, slotsReturn := s.lendable(saved, s.headOf(saved.saver))
		if first || neededIn < room.NeededIn {
			room.NeededIn, first = neededIn, false
		}
		for _, c := range calls {
			room.Cost += c.CostIn(resource)
		}
		// In a limit, Calls is the number of slots to keep free. The ledger cannot tell when a slot will be back.
		if !slotsReturn {
			room.Calls += int64(len(calls))
		}
	}
	return room
}

// ahead yields the savings of other lanes in a resource that the waiter must respect.
func (s *savings) ahead(w *waiter, resource call.Resource) iter.Seq[*saving] {
	return func(yield func(*saving) bool) {
		for _, saved := range s.byResource[resource] {
			if saved.saver.lane == w.lane || s.binds(saved, w) && !yield(saved) {
				return
			}
		}
	}
}

// callsOf returns the calls that a saving covers. There is at least one.
func (s *savings) callsOf(saved *saving) []*call.Call {
	calls := s.room.queue.Lane(saved.saver.lane)
	return calls[:min(int(saved.turns), len(calls))]
}

// lendable returns the expected time until a lane, which has this head, comes for its
// room. That is zero if none may be lent out. It also reports whether a slot may be.
func (s *savings) lendable(saved *saving, head *waiter) (neededIn time.Duration, slot bool) {
	l, paces, isLimit := s.room.lines[saved.saver.waitsFor], &s.room.paces, saved.in.Kind == call.OfLimit
	if l == nil || l.block == nil {
		return 0, false
	}
	if l.block.Wait > 0 {
		neededIn = max(0, time.Until(l.opensAt))
		return neededIn, isLimit && paces.slotReturnsWithin(head, saved.in, neededIn)
	}
	// The wait is unknown, so each part is kept only if it is slower than what the lane waits for.
	// A reported quota is kept whole, and so is a limit that has proved slower than its parts suggest.
	pace := paces.current(head, saved.saver.waitsFor)
	if !isLimit || head.paces[saved.in].atLeast >= pace {
		return 0, false
	}
	return pace, head.paces[saved.in].slots < pace
}
