package quota

import (
	"math"
	"slices"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
	"github.com/outpace-proxy/outpace/internal/limit"
)

// Progress is how far a grant has come. Its JSON form is stored.
type Progress struct {
	Written  time.Duration `json:"written,omitempty"` // the last margin that has passed, if not zero
	Answered bool          `json:"answered,omitempty"`
	Finished bool          `json:"finished,omitempty"`
	// Streaming says that the estimate of the answer's output is still set aside.
	Streaming bool `json:"streaming,omitempty"`
	// Late says that the call may have been sent before every report that the
	// ledger has, so its answer cannot raise a reported quota.
	Late bool `json:"late,omitempty"`
}

// Over reports whether the grant has ended.
func (p Progress) Over() bool { return p.Finished && p.Written == limit.UntilAnswered }

// Force records a claim that another ledger has granted, whether or not it
// fits. What the grant has spent so far, according to progress, is not spent again.
func (m *Memory) Force(claim *call.Claim, progress Progress) Grant {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.now()
	m.keys.makeRoom(now, claim, math.MaxInt)
	g := m.grant(now, claim)
	if progress.Late {
		g.sent = 0
	}
	if progress.Written > 0 {
		g.arrive(now, progress.Written, false)
	}
	if progress.Answered {
		g.applyVerdict(now, &call.Verdict{Free: true, Streams: progress.Streaming}, false)
	}
	if progress.Finished {
		g.finish(now, &call.Verdict{Free: true})
	}
	return g
}

// Add adds what another ledger's Spent returned, as if that had been just now.
func (m *Memory) Add(records []Record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.now()
	limits := make(countedLimits)
	for _, r := range records {
		if r.Kind == OfLimit {
			limits[r.Limit] = restoreLimit(now, r)
			m.alsoCount(now, limits[r.Limit])
			continue
		} else if r.Kind == Paused {
			m.paused = true
			continue
		}
		e := m.keys.get(r.Key)
		if theirs := limits[r.Limit]; r.Kind == OfScope {
			e.scope.add(now, m.nextSeq(), restoreScope(now, r))
			m.roundsDown = m.roundsDown || r.RoundsDown
		} else if ours := m.counted[r.Limit]; ours != nil {
			e.add(now, ours, theirs, r.History)
		} else {
			e.add(now, theirs, theirs, r.History)
		}
		m.keys.schedule(now, e)
	}
}

func (a *account) add(now time.Time, ours, theirs *countedLimit, histories [][]Earlier) {
	a.adopt(now, ours)
	if len(histories) == 0 {
		return
	}
	for i, m := range a.meters {
		r := &ours.Rates[i]
		history := append(m.History(now), theirs.inherit(now, r, func(j int) []limit.Spent { return since(now, histories[j]) })...)
		slices.SortStableFunc(history, func(a, b limit.Spent) int { return a.At.Compare(b.At) })
		a.meters[i].Meter = r.NewMeter(history)
	}
}

// add keeps the longer pause, and the lower of two reports. They count as having
// arrived at seq, so the answer to a call that is open already cannot raise them.
func (s *scope) add(now time.Time, seq uint64, other scope) {
	s.expire(now)
	s.pausedUntil, s.throttles = later(s.pausedUntil, other.pausedUntil), max(s.throttles, other.throttles)
	s.needsProbe = s.needsProbe || other.needsProbe
	for _, theirs := range other.reports {
		i := slices.IndexFunc(s.reports, func(r report) bool { return r.is(theirs.Name, theirs.Counts) })
		if i < 0 && len(s.reports) < MaxReports {
			s.reports = append(s.reports, theirs)
		} else if i >= 0 && theirs.Left < s.reports[i].left(now) {
			s.reports[i] = theirs
		}
	}
	for i := range s.reports {
		s.reports[i].seq = seq
	}
}

// EmptyPart returns a ledger with rules.Share of each limit, in which nothing has been spent.
// It also counts that share of the rates that are counted here and not enforced, since a reload may bring one back.
func (m *Memory) EmptyPart(rules Rules, clock func() time.Time) *Memory {
	m.mu.Lock()
	defer m.mu.Unlock()
	part := NewMemory(m.salt, clock)
	part.Configure(rules.Part())
	for _, l := range m.counted {
		part.alsoCount(clock(), &countedLimit{*l.Scaled(rules.Share), l.droppedAt})
	}
	return part
}

// AddPartOf adds a share of what another ledger has spent, and of the reported quota that it has left.
// The share of what that ledger's grants hold counts as spent, less what grants here hold already.
func (m *Memory) AddPartOf(whole *Memory, share float64) {
	whole.mu.Lock()
	defer whole.mu.Unlock()
	records := whole.records(whole.now(), true)
	for i := range records {
		r := &records[i]
		for j := range r.History {
			history := scaleHistory(append(r.History[j], Earlier{Units: whole.keys.find(r.Key).meters[j].held}), share)
			held := &history[len(history)-1]
			held.Units = max(0, held.Units-m.held(r.Key, j))
			r.History[j] = history
		}
		scaleQuotas(r.Quotas, share)
		scaleQuotas(r.UnitQuotas, share)
	}
	m.Add(records)
}

// held returns the units that grants hold in one of a key's rates.
func (m *Memory) held(key call.Key, rate int) int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	if e := m.keys.find(key); e != nil && rate < len(e.meters) {
		return e.meters[rate].held
	}
	return 0
}

// Part returns the rules for a node that is cut off from the others.
func (r Rules) Part() Rules {
	whole := r.Limits
	r.Limits, r.Others = make(map[string]*Limit), nil
	for name, l := range whole {
		r.Limits[name] = l.Scaled(r.Share)
	}
	return r
}

func scaleQuotas(quotas []Quota, share float64) {
	for i := range quotas {
		q := &quotas[i]
		q.Left, q.Refill, q.Size = q.Left*share, q.Refill*share, ScaleUp(q.Size, share)
	}
}

// scaleHistory rounds up the sum from each entry on, so that the part is never
// freer than the whole as the entries age.
func scaleHistory(history []Earlier, share float64) []Earlier {
	var sum, scaled int64
	for i := range slices.Backward(history) {
		sum += history[i].Units
		history[i].Units = ScaleUp(sum, share) - scaled
		scaled += history[i].Units
	}
	return history
}

// ScaleUp returns a share of some units, rounded up.
func ScaleUp(units int64, share float64) int64 { return int64(math.Ceil(float64(units)*share - 1e-9)) }
