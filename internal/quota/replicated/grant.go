package replicated

import (
	"context"
	"slices"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
	"github.com/outpace-proxy/outpace/internal/quota"
)

// grant is one of this node's grants. The ledger's lock guards it.
type grant struct {
	l        *Ledger
	id       uint64
	claim    *call.Claim
	progress quota.Progress

	inShare     quota.Grant // its part in the node's share, if that has one
	leftOut     []int64     // for each charge, the cost that this part lacks, if the grant is older than the share
	tallied     []int64     // unless nil, the log does not know it, and the share's tally has these costs
	provisional *step       // its provisional pause while it is tallied, which the tally must not make final
}

func (l *Ledger) open(id uint64, claim *call.Claim) *grant {
	l.grants[id] = &grant{l: l, id: id, claim: claim}
	return l.grants[id]
}

func (g *grant) Arrive(sinceWritten time.Duration)  { g.do(step{Do: arrives, For: sinceWritten}) }
func (g *grant) Settle(i int, cost int64)           { g.do(step{Do: settles, Charge: i, Cost: cost}) }
func (g *grant) SettleReported(actual call.Amounts) { g.do(step{Do: uses, Units: actual}) }
func (g *grant) Finish()                            { g.do(step{Do: ends}) }
func (g *grant) Cancel()                            { g.do(step{Do: cancels}) }

// Answer waits for the log only if the verdict stops other calls. So a caller
// that is told of a pause, or of a quota that is used up, finds it at every node.
func (g *grant) Answer(ctx context.Context, verdict *call.Verdict) quota.Effect {
	s := step{Do: answers, Verdict: new(*verdict), made: time.Now()}
	s.Verdict.Reports = slices.Clone(verdict.Reports)
	usedUp := slices.ContainsFunc(verdict.Reports, func(r call.Report) bool { return r.Remaining <= 0 })
	return g.report(ctx, s, verdict.Pauses() || usedUp)
}

// Pause waits for the log, as Answer does.
func (g *grant) Pause(ctx context.Context, verdict *call.Verdict) quota.Effect {
	if !verdict.Pauses() {
		return quota.Effect{}
	}
	// The first release plays this as the answer to another call, which must not count against a reported quota.
	pause := *verdict
	pause.Free, pause.Reports, pause.Streams = true, nil, false
	return g.report(ctx, step{Do: pauses, Verdict: &pause, made: time.Now()}, true)
}

// report records a step that has a verdict, and returns its effect.
func (g *grant) report(ctx context.Context, s step, mustWait bool) quota.Effect {
	g.l.mu.Lock()
	if mustWait {
		s.request = g.l.newRequest()
	}
	effectOnShare := g.record(s)
	g.l.mu.Unlock()
	if !mustWait || g.l.await(ctx, s.request) != nil {
		return effectOnShare
	}
	return s.request.effect
}

func (g *grant) do(s step) {
	g.l.mu.Lock()
	defer g.l.mu.Unlock()
	g.record(s)
}

// record returns the step's effect on the node's share.
func (g *grant) record(s step) (effect quota.Effect) {
	if g.progress.Over() {
		return effect
	}
	l := g.l
	s.Grant, g.progress = g.id, s.advance(g.progress)
	if s.Do == pauses {
		s.Claim = withoutCharges(g.claim)
	} else if s.Do == settles || s.pauses() {
		s.Claim = g.claim
	}
	if g.inShare != nil {
		effect = g.playInShare(s)
	}
	if g.tallied != nil {
		l.share.count(g, s)
	} else {
		l.push(s)
	}
	if g.progress.Finished {
		// The next claim may then go into the same batch as this step.
		l.replica.freeSlots(l.name, g.id)
	}
	if g.progress.Over() {
		delete(l.grants, g.id)
	}
	return effect
}

// withoutCharges returns as much of a claim as a pause or a report needs.
func withoutCharges(c *call.Claim) *call.Claim {
	return &call.Claim{Host: c.Host, Credential: c.Credential, Scope: c.Scope, Calls: 1}
}
