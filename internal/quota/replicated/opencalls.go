package replicated

import (
	"cmp"
	"maps"
	"slices"

	"github.com/outpace-proxy/outpace/internal/call"
	"github.com/outpace-proxy/outpace/internal/quota"
)

// This file carries the calls that are open when an outage begins into the node's share.

// addOpenGrantsToShare gives the node's open calls their slots in the share. Those that
// have yet to arrive also hold the share's fraction of their cost there, until they do.
func (l *Ledger) addOpenGrantsToShare() {
	// The sum for each account is rounded up. The calls that will probably arrive last come first, so they hold the extra unit.
	grants := slices.SortedFunc(maps.Values(l.grants), func(a, b *grant) int {
		return cmp.Or(cmp.Compare(a.progress.Written, b.progress.Written), cmp.Compare(b.id, a.id))
	})
	fraction, sums := l.replica.rules.Share, make(map[account]int64)
	for _, g := range grants {
		claim, progress := *g.claim, g.progress
		claim.Charges, progress.Late = slices.Clone(claim.Charges), true
		g.leftOut = make([]int64, len(claim.Charges))
		for i, charge := range g.claim.Charges {
			a := account{charge.Limit, charge.Key}
			held := quota.ScaleUp(sums[a]+charge.Cost, fraction) - quota.ScaleUp(sums[a], fraction)
			sums[a] += charge.Cost
			claim.Charges[i].Cost, g.leftOut[i] = held, charge.Cost-held
		}
		g.inShare = l.share.memory.Force(&claim, progress)
	}
}

// playInShare applies a step to the grant's part in the share. A settlement changes that
// part by the whole difference, since the other nodes will not hear of it during the outage.
func (g *grant) playInShare(s step) quota.Effect {
	if s.Do == settles && s.Charge < len(g.leftOut) {
		s.Cost = max(0, s.Cost-g.leftOut[s.Charge])
	}
	return s.scaled(g.l.replica.rules.Share).play(g.inShare, g.claim)
}

// slotUse is the open calls of one account.
type slotUse struct {
	own, others int
	standIn     *call.Claim // takes one of the account's slots, and nothing else
}

// leaveSlotsToOthers fills some of the share's slots, if the other nodes have more than
// their shares open. This node then adds no more than its fraction of the free slots.
// It cannot hear when those calls end, so it waits for a lease, as it would for a dead node.
func (l *Ledger) leaveSlotsToOthers() {
	rules := l.replica.rules
	var standIns []quota.Grant
	for a, use := range l.slotUses() {
		limit := rules.Limits[a.limit]
		if limit == nil || limit.Concurrency == 0 {
			continue
		}
		free := max(0, limit.Concurrency-use.own-use.others)
		allowed := use.own + int(float64(free)*rules.Share+1e-9)
		for range min(use.others, limit.Scaled(rules.Share).Concurrency-allowed) {
			standIns = append(standIns, l.share.memory.Force(use.standIn, quota.Progress{Written: forEver, Answered: true, Late: true}))
		}
	}
	if len(standIns) == 0 {
		return
	}
	l.workers.Go(func() {
		sleep(l.stop, lease)
		for _, g := range standIns {
			g.Finish()
		}
		l.watcher.Load().Changed()
	})
}

func (l *Ledger) slotUses() map[account]slotUse {
	uses := make(map[account]slotUse)
	count := func(claim *call.Claim, progress quota.Progress, own, others int) {
		if progress.Finished {
			return
		}
		for _, charge := range claim.Charges {
			a, standIn := account{charge.Limit, charge.Key}, withoutCharges(claim)
			standIn.Charges = []call.Charge{{Limit: charge.Limit, Key: charge.Key}}
			uses[a] = slotUse{uses[a].own + own, uses[a].others + others, standIn}
		}
	}
	for _, g := range l.grants {
		count(g.claim, g.progress, 1, 0)
	}
	for name, m := range l.replica.nodes {
		for _, o := range m.Grants {
			if name != l.name {
				count(o.Claim, o.Progress, 0, 1)
			}
		}
	}
	return uses
}
