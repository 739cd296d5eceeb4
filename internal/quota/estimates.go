package quota

import (
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
)

// A quota that refills loses nothing by being kept a little above empty. So calls
// leave margins in it, for what neither an estimate nor a report says exactly.
const (
	// estimateMargin covers an estimate that is a fifth too low.
	estimateMargin = 1.25
	// roundingMargin covers a report that is rounded to thousands. It is never
	// more than roundingFraction of the quota.
	roundingMargin   = 1000
	roundingFraction = 0.05
)

// While there are other calls, background calls leave them this fraction of a quota
// and room for the largest of them, but no more than mostRoom in all.
const (
	burstRoom = 0.05
	mostRoom  = 2.0 / 3
)

// longestHoldUp is the longest wait for a quota of units in which a call keeps urgent
// ones behind it. A large prompt may need a third of a minute's quota.
const longestHoldUp = time.Second

// maxFormulas bounds the formulas whose history one scope keeps. Past it they are all forgotten.
const maxFormulas = 2 * MaxReports

// estimates is what one scope's calls are expected to take of the reported quotas that count units.
//
// A call's whole estimate is set aside from its grant to its answer, whose report
// then includes the input. The output of a stream comes after that report, so its
// estimate stays set aside until the stream ends, and the true output counts then.
type estimates struct {
	calls      []unansweredCall    // in the order of their grants
	unanswered call.Amounts        // the sum of those
	streaming  call.Amounts        // of which only the output is set aside
	history    map[string]*history // by formula

	startedAt  time.Time // when the slow start began
	startedBy  uint64    // the sequence number of the grant that began it
	answeredAt time.Time // of the last answer that was no error, or zero
}

// history is what recent calls say about the next ones, in one formula.
type history struct {
	// estimated and actual are sums over the settled calls, in which older calls weigh less.
	estimated, actual float64
	// peaks are the largest estimates of the calls that need leave no room to others:
	// in the period of length Linger that began at periodStart, and in the one before.
	peaks       [2]int64
	periodStart time.Time
	// reportedAsOf is when the latest of the calls whose answers reported this formula was granted.
	reportedAsOf time.Time
}

// recentPeaks returns the peaks as of now, and the start of their period.
func (h *history) recentPeaks(now time.Time) ([2]int64, time.Time) {
	switch age := now.Sub(h.periodStart); {
	case age < Linger:
		return h.peaks, h.periodStart
	case age < 2*Linger:
		return [2]int64{0, h.peaks[0]}, h.periodStart.Add(Linger)
	}
	return [2]int64{}, now
}

func (e *estimates) historyOf(formula string) *history {
	if e.history[formula] == nil {
		if len(e.history) >= maxFormulas {
			clear(e.history)
		}
		e.history[formula] = new(history)
	}
	return e.history[formula]
}

// setAside holds the estimates of a claim that has just been granted.
func (s *scope) setAside(now time.Time, seq uint64, claim *call.Claim) {
	if !claim.IsEstimated() {
		return
	}
	if s.estimates == nil {
		s.estimates = &estimates{history: make(map[string]*history)}
	}
	e := s.estimates
	if s.inFlight.calls == 1 && now.Sub(e.startedAt) > Linger || e.startedAt.IsZero() {
		e.startedAt, e.startedBy = now, seq
	}
	e.calls = append(e.calls, unansweredCall{seq, now, claim.Units})
	e.unanswered.Add(claim.Units, +1)
	e.notePeaks(now, claim)
}

// notePeaks has background calls leave room for a claim like this one. e may be nil.
func (e *estimates) notePeaks(now time.Time, claim *call.Claim) {
	if e == nil || claim.LeavesRoom() || claim.Calls > 1 || claim.Imagined {
		return
	}
	for formula, amount := range claim.Units {
		h := e.historyOf(formula)
		h.peaks, h.periodStart = h.recentPeaks(now)
		h.peaks[0] = max(h.peaks[0], amount.Total)
	}
}

// cancelStart takes back the slow start that a grant began, if no call was sent after all.
func (s *scope) cancelStart(seq uint64) {
	if e := s.estimates; e != nil && e.startedBy == seq && s.inFlight.calls == 0 {
		e.startedAt = time.Time{}
	}
}

// slowStart holds calls back while nothing is known of the quotas that count their
// units or their cost. One call may be in flight at first, and twice as many after each ProbeTime,
// so a vendor that is slow to answer holds nobody up for long.
func (s *scope) slowStart(now time.Time, claim *call.Claim) *Block {
	e := s.estimates
	if !claim.IsEstimated() || claim.IgnoreReportedQuota || e == nil {
		return nil
	}
	elapsed := max(0, now.Sub(e.startedAt))
	if s.inFlight.calls < max(1<<min(elapsed/ProbeTime, 32), s.earnedInFlight()) {
		return nil
	}
	return &Block{Reason: call.VendorQuota, Recheck: ProbeTime - elapsed%ProbeTime}
}

// earnedInFlight is how many calls the answers so far allow in flight. One answer tells what
// a quota of units holds. But one cheap call says little of what the next will cost, so
// where the vendor works out the costs, each answer allows only one more.
func (s *scope) earnedInFlight() int64 {
	for i := range s.reports {
		if costs := &s.reports[i].costs; costs.largest() > 0 && costs.inFirstPeriod() {
			return int64(costs.answers) + 1
		}
	}
	known := func(r report) bool { return r.Counts != "" || r.costs.largest() > 0 }
	if !s.estimates.answeredAt.IsZero() || slices.ContainsFunc(s.reports, known) {
		return math.MaxInt64
	}
	return 0
}

// block returns what keeps the claim from fitting in a quota that counts units. leaveRoom
// is as for scope.reported. e may be nil.
func (e *estimates) block(now time.Time, r *report, claim *call.Claim, leaveRoom bool) *Block {
	amount, counted := claim.Units[r.Counts]
	if !counted {
		return nil
	}
	if e == nil {
		e = new(estimates)
	}
	var h history
	if known := e.history[r.Counts]; known != nil {
		h = *known
	}
	size, factor, unused := float64(r.Size), 1.0, 0.0
	if r.Refill > 0 {
		factor, unused = estimateMargin, min(roundingMargin, roundingFraction*size)
	}
	need := factor * float64(amount.Total)
	if claim.Calls > 1 {
		// A forecast goes by what calls turn out to take, which is little if their prompts are cached.
		need = float64(amount.Total) * h.realized()
	}
	if leaveRoom {
		unused += h.room(now, r, claim.ReservedFraction)
	}
	need += unused
	if size > 0 {
		need = min(need, size*float64(claim.Calls)) // An estimate above the size goes when the quota is full.
	}
	saved := claim.SavedUnits[r.Counts].Total
	if r.fullWithin(now, claim.Saved.NeededIn) {
		saved = 0
	}
	inFlight := factor*float64(e.unanswered[r.Counts].Total+saved) + float64(e.streaming[r.Counts].Output)
	if need+inFlight > r.left(now) {
		inFlight -= e.absorbed(now, r, h.reportedAsOf, factor)
	}
	return r.blockFor(now, need, inFlight)
}

// realized is the part of their estimates that recent calls took, and at most all.
func (h *history) realized() float64 {
	if h.actual >= h.estimated {
		return 1
	}
	return h.actual / h.estimated
}

// room is what a background call leaves to the others. In a quota that refills, that is
// enough for the largest of their recent calls too, so the next one like it need not wait.
func (h *history) room(now time.Time, r *report, reserved float64) float64 {
	room := reserved * float64(r.Size)
	peaks, _ := h.recentPeaks(now)
	if largest := max(peaks[0], peaks[1]); r.Refill > 0 && largest > 0 {
		room = max(room, min(burstRoom*float64(r.Size)+estimateMargin*float64(largest), mostRoom*float64(r.Size)))
	}
	return room
}

// unsettled is what a grant remembers of its answer, until its true amounts are known.
type unsettled struct {
	at      time.Time
	seq     uint64
	streams bool
	// unreported names the quotas that the answer did not mention, and that were lowered by the estimate instead.
	unreported []string
}

// noteAnswer stops setting aside what the verdict accounts for. It comes just before learn.
func (s *scope) noteAnswer(now time.Time, seq uint64, g *grant, verdict *call.Verdict) *unsettled {
	e, claim := s.estimates, g.claim
	e.removeUnanswered(g, verdict)
	e.unanswered.Add(claim.Units, -1)
	if verdict.Streams {
		e.streaming.Add(claim.Units, +1)
	}
	if verdict.Status != 0 && verdict.Status < http.StatusBadRequest {
		e.answeredAt = now
	}
	u := &unsettled{at: now, seq: seq, streams: verdict.Streams}
	for i := range s.reports {
		if r := &s.reports[i]; r.Counts != "" && !verdict.Free && !r.isIn(verdict) {
			u.unreported = append(u.unreported, r.Name)
		}
	}
	return u
}

// settleReported counts what the call really took, as far as no report includes it.
func (g *grant) settleReported(now time.Time, actual call.Amounts) {
	u, s := g.unsettled, &g.scope.scope
	if u == nil {
		return
	}
	g.unsettled = nil
	if u.streams {
		s.estimates.streaming.Add(g.claim.Units, -1)
	}
	for formula, estimate := range g.claim.Units {
		took, known := actual[formula]
		if !known {
			took = estimate
		}
		const kept = 0.9
		h := s.estimates.historyOf(formula)
		h.estimated, h.actual = kept*h.estimated+float64(estimate.Total), kept*h.actual+float64(took.Total)
		for i := range s.reports {
			if r := &s.reports[i]; r.Counts == formula {
				r.spendSinceAt(u.correction(now, r, estimate, took))
			}
		}
	}
	g.m.recordScope(now, g.scope)
}

// correction is how much more the call took of a quota than that shows. It is negative for less.
func (u *unsettled) correction(now time.Time, r *report, estimate, took call.Amount) (more float64) {
	if u.streams {
		more = float64(took.Output)
		if r.arrivedAt.After(u.at) {
			// The report includes what had been generated by then, at an even pace for all we know.
			more *= float64(now.Sub(r.arrivedAt)) / float64(now.Sub(u.at))
		}
		estimate.Total, took.Total = estimate.Total-estimate.Output, took.Total-took.Output
	}
	if r.seq < u.seq && slices.Contains(u.unreported, r.Name) {
		more += float64(took.Total - estimate.Total)
	}
	return more
}

// spendSinceAt takes off units that were used between r.At and now, or returns them
// if they are negative. What has refilled meanwhile covers them, so a long stream
// leaves no debt that the vendor never saw.
func (r *report) spendSinceAt(units float64) {
	r.Left -= units
	if r.Size > 0 {
		r.Left = min(r.Left, float64(r.Size))
	}
	if r.Refill > 0 {
		r.ResetAt = r.At.Add(r.timeFor(float64(r.Size) - r.Left))
	}
}
