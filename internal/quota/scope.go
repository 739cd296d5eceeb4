package quota

import (
	"slices"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
)

// scope is what the vendor has told a group of calls: a pause, and reports.
type scope struct {
	inFlight  struct{ calls, cost int64 } // granted and not yet answered
	estimates *estimates                  // nil until a claim is estimated

	pausedUntil time.Time
	pausedSeq   uint64             // the sequence number of the last throttle
	throttles   int                // throttles in a row that named no wait
	provisional []provisionalPause // at most one for each call in flight

	reports     []report
	usedUpUntil time.Time // the last reset of a quota that had nothing left

	// After a pause or a reset, one call is sent as a probe, and the others wait for its answer.
	needsProbe bool   // the next call is a probe, or one is in flight
	probe      uint64 // the sequence number of the probe that is in flight, or zero
	probeUntil time.Time
}

func (s *scope) block(now time.Time, claim *call.Claim) (block *Block) {
	s.expire(now)
	if wait := s.pauseEnd().Sub(now); wait > 0 {
		block = timed(call.VendorPause, wait)
	}
	block = longer(block, s.reported(now, claim, false))
	if block == nil && s.probe != 0 {
		block = &Block{Reason: call.VendorQuota, Recheck: s.probeUntil.Sub(now)}
		if s.pausedUntil.Add(Linger).After(now) {
			block.Reason = call.VendorPause
		}
	}
	return block
}

// ownBlock is block for the claim's own scope, where it may have to leave room to others.
func (s *scope) ownBlock(now time.Time, claim *call.Claim) *Block {
	block := longer(s.block(now, claim), s.slowStart(now, claim)).on(call.OfScope, claim.Scope)
	if block != nil && block.Counts != "" && block.Recheck > longestHoldUp && claim.MayBePassed() {
		block.On.Kind = call.OfUnits
	}
	if block != nil {
		s.estimates.notePeaks(now, claim) // If the call is deferred, it finds room when it comes back.
	}
	if !claim.LeavesRoom() {
		return block
	}
	unreserved := s.reported(now, claim, true).on(call.OfUnreserved, claim.Scope)
	if unreserved != nil && unreserved.Counts != "" {
		return longer(unreserved, block) // On a tie it waits in its own line, and not in that of the others.
	}
	return longer(block, unreserved)
}

// reported returns what keeps the claim from fitting in every reported quota. With
// leaveRoom, that is beside the room that the claim must leave to others.
func (s *scope) reported(now time.Time, claim *call.Claim, leaveRoom bool) (block *Block) {
	if claim.IgnoreReportedQuota {
		return nil
	}
	var reserved float64
	if leaveRoom {
		reserved = claim.ReservedFraction
	}
	for i := range s.reports {
		r := &s.reports[i]
		if r.Counts != "" {
			block = longer(block, s.estimates.block(now, r, claim, leaveRoom))
			continue
		}
		saved := claim.Saved
		if r.fullWithin(now, saved.NeededIn) {
			saved = call.SavedRoom{}
		}
		pending := r.units(s.inFlight.calls+saved.Calls, s.inFlight.cost+saved.Cost, nil)
		block = longer(block, r.block(now, claim, pending, reserved))
	}
	return block
}

// pending is how much of a quota is set aside for calls that no report is known to include.
func (s *scope) pending(r *report) int64 {
	if r.Counts == "" || s.estimates == nil {
		return r.units(s.inFlight.calls, s.inFlight.cost, nil)
	}
	return s.estimates.unanswered[r.Counts].Total + s.estimates.streaming[r.Counts].Output
}

// expire ends a probe that has taken too long, and forgets the quotas that have reset.
func (s *scope) expire(now time.Time) {
	if s.probe != 0 && !now.Before(s.probeUntil) {
		s.needsProbe, s.probe = false, 0
	}
	s.expireProvisional(now)
	s.reports = slices.DeleteFunc(s.reports, func(r report) bool {
		if !r.expired(now) {
			return false
		}
		s.needsProbe = true
		if r.Left < 1 {
			s.usedUpUntil = later(s.usedUpUntil, r.ResetAt)
		}
		return true
	})
}

// admit makes the grant with this sequence number the probe, if one is due.
func (s *scope) admit(now time.Time, seq uint64) {
	s.expire(now)
	if s.needsProbe && s.probe == 0 {
		s.probe, s.probeUntil = seq, now.Add(ProbeTime)
	}
}

// endProbe lets the other calls go if the probe was answered. Otherwise the
// next call becomes the probe.
func (s *scope) endProbe(seq uint64, answered bool) {
	if s.probe == seq {
		s.needsProbe, s.probe = !answered, 0
	}
}

// learn takes in the reports of a call that is no longer in flight. The call
// counts against each quota that its answer does not mention. It returns
// whether a quota is new, has fallen by more than the calls in flight explain, or has costlier calls.
// resetDelay is added to the reset of each quota that returns all at once.
func (s *scope) learn(now time.Time, sent, seq uint64, claim *call.Claim, verdict *call.Verdict, resetDelay time.Duration) (tightened bool) {
	s.expire(now)
	for i := range s.reports {
		r := &s.reports[i]
		if !r.isIn(verdict) && !verdict.Free {
			used := r.units(1, claim.Cost, claim.Units)
			if verdict.Streams {
				used -= claim.Units[r.Counts].Output // That stays set aside.
			}
			r.Left, r.At = r.left(now)-float64(used), now
			r.pace.Add(now, float64(used), 0)
		}
	}
	for _, reported := range verdict.Reports {
		reported.Reset += resetDelay
		fresh := newReport(now, seq, reported)
		if fresh.Counts != "" {
			// An earlier config may have had the quota count something else.
			s.reports = slices.DeleteFunc(s.reports, func(r report) bool { return r.Name == fresh.Name && r.Counts != fresh.Counts })
		}
		i := slices.IndexFunc(s.reports, func(r report) bool { return r.is(fresh.Name, fresh.Counts) })
		if i < 0 {
			if len(s.reports) < MaxReports {
				s.reports = append(s.reports, fresh)
				tightened = true
			}
			continue
		}
		current := &s.reports[i]
		// Even a report that has been overtaken tells what its own call cost.
		fresh.costs = current.costs.with(reported)
		tightened = tightened || fresh.costs.largest() > current.costs.largest()
		current.costs = fresh.costs
		drop := current.left(now) - fresh.Left
		// A call sent before the current report arrived may have been counted
		// before it too, so its report can only lower the remainder.
		if sent > current.seq || drop > 0 {
			tightened = tightened || drop > float64(s.pending(&fresh)+fresh.units(1, claim.Cost, claim.Units))
			fresh.pace, fresh.longestReset = current.pace, max(fresh.longestReset, current.longestReset)
			fresh.pace.Add(now, max(0, drop), now.Sub(current.At))
			*current = fresh
		}
	}
	return tightened
}

// idleAt is when the scope can be forgotten.
func (s *scope) idleAt() time.Time {
	at := s.pauseEnd()
	if s.estimates != nil {
		at = later(at, s.estimates.answeredAt)
	}
	for _, r := range s.reports {
		at = later(at, r.ResetAt)
	}
	return at.Add(Linger)
}
