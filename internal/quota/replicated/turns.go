package replicated

import (
	"maps"
	"slices"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
	"github.com/outpace-proxy/outpace/internal/quota"
)

// maxTurnsLeft bounds the calls of one other node for which room is left.
const maxTurnsLeft = 4

// takeInTurn takes a claim only if it leaves room for the other nodes that
// wait: one call for each node that has waited longer, and for every node as
// much as this one has reserved already. So a window that opens is shared out,
// and few claims of two nodes collide. The grant is not in the log, so it must
// be cancelled before the next entry is played.
func (r *replica) takeInTurn(node string, claim *call.Claim, reserved map[call.Key]call.SavedRoom) (quota.Grant, *quota.Block) {
	if len(r.lines) == 0 {
		return r.take(claim)
	}
	if block := r.peek(claim); block != nil {
		r.memory.NoteRefusal(claim, block)
		r.lines.yielded(time.Time{}, node, block.On)
		return nil, block
	}
	if r.lines.yieldedEnough(r.now, node, claim) {
		return r.take(claim)
	}
	for _, p := range r.lines.ahead(r.now, node, claim) {
		// A node that has waited long gets more room: its replica may count a little more than this one.
		for range min(1+r.lastStamp.Sub(p.since)/time.Second, maxTurnsLeft) {
			defer r.memory.Force(p.claim, quota.Progress{}).Cancel()
		}
	}
	shared := new(*claim)
	shared.Charges = slices.Clone(claim.Charges)
	for i := range shared.Charges {
		charge := &shared.Charges[i]
		rivals := r.lines.rivals(r.now, node, call.Resource{Kind: call.OfLimit, Key: charge.Key})
		if own := reserved[charge.Key]; rivals*own.Calls > 0 {
			// The other nodes need their room now, so NeededIn becomes zero.
			charge.Saved = call.SavedRoom{Calls: charge.Saved.Calls + rivals*own.Calls, Cost: charge.Saved.Cost + rivals*own.Cost}
		}
	}
	grant, block := r.take(shared)
	if block != nil && block.Reason != call.Overloaded {
		// The other nodes may not come for the room, so no wait is certain.
		block.Wait, block.Recheck = 0, slack
		r.lines.yielded(r.now, node, block.On)
	}
	return grant, block
}

// places is where this node has asked to stand in the lines of all nodes.
type places struct {
	until  map[call.Resource]time.Time
	unsent map[call.Resource]step // for the next batch, after its claims
}

// standInLine gives a waiting call that was refused a place among the other
// nodes' calls. It shortens the block's Recheck, since asking again renews the place.
func (l *Ledger) standInLine(claim *call.Claim, b *quota.Block) {
	now := l.replica.now
	if !claim.InLine || b.Reason == call.StoreDown || b.Reason == call.OperatorPause || l.replica.others(now, l.name) == 0 {
		return
	}
	if b.Recheck == 0 || b.Recheck > renewal {
		b.Recheck = renewal
	}
	if l.places.until[b.On].Sub(now) < b.Recheck+slack/2 {
		l.places.until[b.On] = now.Add(b.Recheck + slack)
		l.places.unsent[b.On] = step{Do: waits, On: b.On, Claim: claim, For: b.Recheck + slack}
		signal(l.wake)
	}
}

// leaveLines forgets the places that a claim gives up once it is in the log.
func (l *Ledger) leaveLines(claim *call.Claim) {
	for on := range claim.Resources() {
		delete(l.places.until, on)
		delete(l.places.unsent, on)
	}
}

// takeSteps returns the steps that ask for places, and forgets the places that have lapsed.
func (p *places) takeSteps(now time.Time) []step {
	maps.DeleteFunc(p.until, func(_ call.Resource, until time.Time) bool { return !until.After(now) })
	defer clear(p.unsent)
	return slices.Collect(maps.Values(p.unsent))
}
