package replicated

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
	"github.com/outpace-proxy/outpace/internal/limit"
	"github.com/outpace-proxy/outpace/internal/quota"
)

// share is what a node keeps while it is cut off under on_failure share: a
// ledger with its part of each limit, and a tally of what the log has yet to hear.
//
// It is kept until the tally is in the log, or a store that comes and goes
// would refill it each time.
type share struct {
	memory   *quota.Memory
	units    map[account]int64 // spent
	verdicts map[verdictKind]step
}

// account is one key of one limit.
type account struct {
	limit string
	key   call.Key
}

// verdictKind is the pauses of a scope, a credential or a host, or else a scope's reports.
// The tally keeps one answer of each kind.
type verdictKind struct {
	key    call.Key
	pauses bool
}

// grantsFromShare reports whether the node grants calls by itself. It does not
// while the log is damaged, since each node that starts would bring a full share.
func (l *Ledger) grantsFromShare() bool {
	return l.state == cutOff && l.share != nil && l.replica.rules.Share > 0 && !errors.Is(l.lastErr, ErrDamaged)
}

func (l *Ledger) startShare() {
	// The store's clock runs on from where it was last heard.
	l.advanceClock()
	at, start := l.replica.now, l.node.clock()
	if at.IsZero() {
		at = start
	}
	memory := l.replica.memory.EmptyPart(l.replica.rules, func() time.Time { return at.Add(l.node.clock().Sub(start)) })
	l.share = &share{memory, make(map[account]int64), make(map[verdictKind]step)}
	l.addOpenGrantsToShare()
	l.leaveSlotsToOthers()
	memory.AddPartOf(l.replica.memory, l.replica.rules.Share)
	// A pause may be among what the log was never told.
	for _, s := range slices.Concat(l.unacknowledged.steps(), l.pending) {
		if s.pauses() {
			s.scaled(l.replica.rules.Share).playLate(memory)
		}
	}
}

func (l *Ledger) dropShare() {
	l.share = nil
	for _, g := range l.grants {
		g.inShare, g.leftOut = nil, nil
	}
}

func (l *Ledger) reserveInShare(r *reservation) *quota.Block {
	inShare, block, _ := l.share.memory.Take(context.Background(), r.claim) // Only a journal can fail.
	if block != nil {
		return block
	}
	l.share.forgetExpired(l.replica.rules.MaxKeys)
	l.granted++
	g := l.open(l.granted, r.claim)
	g.inShare, g.tallied = inShare, make([]int64, len(r.claim.Charges))
	for i, charge := range r.claim.Charges {
		l.share.setCost(g, i, charge.Cost)
	}
	r.grant = g
	r.finish(nil)
	return nil
}

// setCost changes what the tally counts for one of a grant's charges.
func (sh *share) setCost(g *grant, i int, cost int64) {
	charge := g.claim.Charges[i]
	sh.units[account{charge.Limit, charge.Key}] += cost - g.tallied[i]
	g.tallied[i] = cost
}

// count tallies a step of a grant that the log does not know.
func (sh *share) count(g *grant, s step) {
	if s.Do == settles {
		sh.setCost(g, s.Charge, s.Cost)
	}
	if s.Do == cancels || s.Do == answers && s.Verdict.Free {
		sh.uncount(g)
	}
	switch {
	case s.Do == pauses && !g.progress.Answered:
		g.provisional = cmp.Or(g.provisional, &s)
	case s.Verdict != nil:
		g.provisional = nil
		sh.keepVerdict(g.claim, s)
	case g.progress.Finished && g.provisional != nil:
		sh.keepVerdict(g.claim, *g.provisional)
		g.provisional = nil
	}
}

// keepVerdict tallies the step's verdict if it has the longest pause, or the latest reports.
func (sh *share) keepVerdict(claim *call.Claim, s step) {
	kind := verdictKind{claim.Scope, s.pauses()}
	if kind.pauses {
		kind.key = claim.PausedBy(s.Verdict).Key
	} else if len(s.Verdict.Reports) == 0 {
		return
	}
	if kept, ok := sh.verdicts[kind]; !ok || !kind.pauses || s.made.Add(s.Verdict.Wait).After(kept.made.Add(kept.Verdict.Wait)) {
		sh.verdicts[kind] = step{Do: answers, Claim: withoutCharges(claim), Verdict: s.Verdict, made: s.made}
	}
}

func (sh *share) uncount(g *grant) {
	for i := range g.tallied {
		sh.setCost(g, i, 0)
	}
}

// forgetExpired keeps the tally within a few times max_keys, however long the outage.
func (sh *share) forgetExpired(maxKeys int) {
	if len(sh.units)+len(sh.verdicts) < 8*max(maxKeys, 1000) {
		return
	}
	live := make(map[call.Key]bool)
	for r := range sh.memory.Snapshot(func() {}) {
		live[r.Key] = true
	}
	maps.DeleteFunc(sh.units, func(a account, _ int64) bool { return !live[a.key] })
	maps.DeleteFunc(sh.verdicts, func(kind verdictKind, s step) bool { return !live[s.Claim.Scope] && !live[kind.key] })
}

// takeTally returns the steps that tell the log what the share has done, and starts a new tally.
func (l *Ledger) takeTally() (steps []step) {
	sh := l.share
	for id, g := range l.grants {
		if g.tallied == nil {
			continue
		}
		if g.progress.Written == 0 {
			sh.uncount(g) // The log will hear of its arrival.
		}
		g.tallied, g.progress.Late = nil, true
		steps = append(steps, step{Do: claims, Grant: id, Claim: g.claim, Progress: g.progress})
		if g.provisional != nil {
			steps = append(steps, *g.provisional)
			g.provisional = nil
		}
	}
	steps = append(steps, step{Do: spent, Records: sh.spentRecords()})
	steps = slices.AppendSeq(steps, maps.Values(sh.verdicts))
	clear(sh.units)
	clear(sh.verdicts)
	return steps
}

// spentRecords returns the part of the tally that still counts: for each rate,
// the newest of the units that the share remembers, up to the tally. The log has
// the others, which were granted before the outage. If one of those arrived
// late, a tallied unit is taken to be as recent, and counts for a little longer.
func (sh *share) spentRecords() (records []quota.Record) {
	rates, remembered := make(map[string][]limit.Rate), make(map[account][][]quota.Earlier)
	for r := range sh.memory.SnapshotSpent() {
		if r.Kind == quota.OfLimit {
			rates[r.Limit], records = r.Rates, append(records, r)
		} else if a := (account{r.Limit, r.Key}); r.Kind == quota.OfAccount && sh.units[a] > 0 {
			remembered[a] = r.History
		}
	}
	for a, units := range sh.units {
		if units <= 0 || len(rates[a.limit]) == 0 {
			continue
		}
		history := make([][]quota.Earlier, len(rates[a.limit]))
		copy(history, remembered[a])
		for i, rate := range rates[a.limit] {
			history[i] = newest(history[i], units)
			if rate.Burst > 0 {
				history[i] = bucketDebt(history[i])
			}
		}
		records = append(records, quota.Record{Kind: quota.OfAccount, Limit: a.limit, Key: a.key, History: history})
	}
	return records
}

// bucketDebt is what the share's bucket lacks, as if it had been spent just now.
// It is one unit even if that bucket has refilled: while other nodes kept the
// vendor's bucket empty, the share's calls took the fraction that was in it.
func bucketDebt(history []quota.Earlier) []quota.Earlier {
	debt := quota.Earlier{Units: 1}
	if len(history) > 0 {
		debt.Units = history[0].Units
	}
	return []quota.Earlier{debt}
}

func newest(history []quota.Earlier, units int64) []quota.Earlier {
	for i := range slices.Backward(history) {
		if history[i].Units >= units {
			history[i].Units = units
			return history[i:]
		}
		units -= history[i].Units
	}
	return history
}

// scaled returns the step with a fraction of each report.
func (s step) scaled(fraction float64) *step {
	if s.Verdict != nil {
		s.Verdict = new(*s.Verdict)
		s.Verdict.Reports = slices.Clone(s.Verdict.Reports)
		for i := range s.Verdict.Reports {
			r := &s.Verdict.Reports[i]
			r.Remaining, r.Size, r.Refill = int64(float64(r.Remaining)*fraction), int64(math.Ceil(float64(r.Size)*fraction)), r.Refill*fraction
		}
	}
	return &s
}
