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
	byNode  map[string]int
	total   int
	standIn *call.Claim // takes one of the account's slots, and nothing else
}

// standInsNeeded returns how many of its share's slots a node must leave empty. That is none if
// the whole shares of all nodes fit in the limit, and no node holds more than its own.
// Otherwise each node may add only its fraction of the free slots.
func (u *slotUse) standInsNeeded(node string, nodes int, limit *quota.Limit, fraction float64) int {
	const rounding = 1e-9
	most := slices.Max(slices.Collect(maps.Values(u.byNode)))
	if float64(nodes)*fraction <= 1+rounding && float64(most) <= float64(limit.Concurrency)*fraction+rounding {
		return 0
	}
	own, free := u.byNode[node], max(0, limit.Concurrency-u.total)
	allowed := own + int(float64(free)*fraction+rounding)
	return min(u.total-own, limit.Scaled(fraction).Concurrency-allowed)
}

// leaveSlotsToOthers fills slots of the share with stand-ins for other nodes' calls. This node
// cannot hear when those calls end, so it waits for a lease, as it would for a dead node.
func (l *Ledger) leaveSlotsToOthers() {
	// A rolling deploy can run more nodes than there are shares.
	rules, nodes := l.replica.rules, 1+l.replica.others(l.replica.lastStamp, l.name)
	var standIns []quota.Grant
	for a, use := range l.slotUses() {
		limit := rules.Limits[a.limit]
		if limit == nil || limit.Concurrency == 0 {
			continue
		}
		for range use.standInsNeeded(l.name, nodes, limit, rules.Share) {
			standIns = append(standIns, l.share.memory.Force(use.standIn, quota.Progress{Written: forEver, Answered: true, Late: true}))
		}
	}
	if len(standIns) == 0 {
		return
	}
	l.workers.Go(func() {
		if sleep(l.stop, lease); l.isClosed() {
			return
		}
		for _, g := range standIns {
			g.Finish()
		}
		l.watcher.Load().Changed()
	})
}

func (l *Ledger) slotUses() map[account]*slotUse {
	uses := make(map[account]*slotUse)
	count := func(node string, claim *call.Claim, progress quota.Progress) {
		if progress.Finished {
			return
		}
		for _, charge := range claim.Charges {
			a := account{charge.Limit, charge.Key}
			if uses[a] == nil {
				uses[a] = &slotUse{byNode: make(map[string]int), standIn: withoutCharges(claim)}
				uses[a].standIn.Charges = []call.Charge{{Limit: charge.Limit, Key: charge.Key}}
			}
			uses[a].byNode[node]++
			uses[a].total++
		}
	}
	for _, g := range l.grants {
		count(l.name, g.claim, g.progress)
	}
	for name, m := range l.replica.nodes {
		if name == l.name {
			continue // The log may not have heard the latest of this node's calls.
		}
		for _, o := range m.Grants {
			count(name, o.Claim, o.Progress)
		}
	}
	return uses
}
