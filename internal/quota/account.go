package quota

import (
	"cmp"
	"slices"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
	"github.com/outpace-proxy/outpace/internal/limit"
)

// account is one key's use of one limit.
type account struct {
	limit      *countedLimit
	meters     []meter // one for each of the limit's rates
	held       int64   // units that are granted, and that at least one rate does not yet count as arrived
	slots      int
	generation int // the number of times that a reload has replaced the meters
	demand     demand
}

// meter is one rate of an account, with the units that it does not yet count as arrived.
type meter struct {
	limit.Meter
	held int64
}

// noLimit is what a new account moves from.
var noLimit countedLimit

// adopt moves the account to a limit, with what it has spent and holds.
func (a *account) adopt(now time.Time, l *countedLimit) {
	if a.limit == l {
		return
	}
	old := cmp.Or(a.limit, &noLimit)
	a.limit = l
	if slices.EqualFunc(old.Rates, l.Rates, limit.Rate.Equal) {
		return
	}
	meters := make([]meter, len(l.Rates))
	for i := range l.Rates {
		history := old.inherit(now, &l.Rates[i], func(j int) []limit.Spent { return a.meters[j].History(now) })
		meters[i] = meter{l.Rates[i].NewMeter(history), a.held}
	}
	a.meters, a.generation = meters, a.generation+1
}

// block returns what keeps the charge from fitting in l, or nil. l is this node's
// own part of the account's limit.
func (a *account) block(now time.Time, l *Limit, charge call.Charge) (block *Block) {
	// An adaptive cap may be above a node's share of the slots.
	slots := min(cmp.Or(charge.Slots, l.Concurrency), l.Concurrency)
	if slots > 0 && a.slots+int(charge.Saved.Calls) >= slots {
		block = &Block{Reason: call.Concurrency, Limit: l}
	}
	if charge.Cost == 0 {
		return block
	}
	for i, m := range a.meters[:len(l.Rates)] {
		saved := charge.Saved.Cost
		if saved > 0 && l.Rates[i].LongestWait(saved) < charge.Saved.NeededIn {
			saved = 0
		}
		if wait := m.ReadyAt(now, m.held+saved, charge.Cost).Sub(now); wait > 0 {
			b := timed(l.rateReason(), wait)
			b.Limit, b.Rate = l, &l.Rates[i]
			block = longer(block, b)
		}
	}
	return block
}

func (a *account) hold(units int64) {
	a.held += units
	for i := range a.meters {
		a.meters[i].held += units
	}
}

// settleRate spends more units in the i-th rate. If that is negative, it refunds
// units that were spent no earlier than spentAt.
func (a *account) settleRate(i int, now, spentAt time.Time, more int64) {
	m, burst := a.meters[i], a.limit.Rates[i].Burst
	switch {
	case burst > 0 && i >= a.limit.inForce():
		// Nothing holds calls to a dropped bucket, so its debt could grow without end.
		// It only runs empty, to the last part of a token, and refunds nothing, since it may not have taken the units.
		if left := burst - m.Used(now); more > 0 && more <= left {
			m.Spend(now, more)
		} else if more > 0 && left >= 0 {
			a.meters[i].Meter = a.limit.Rates[i].NewMeter([]limit.Spent{{At: now, Units: burst}})
		}
	case more > 0:
		m.Spend(now, more)
	default:
		m.Refund(now, spentAt, -more)
	}
}

func (a *account) settle(now, spentAt time.Time, more int64) {
	for i := range a.meters {
		a.settleRate(i, now, spentAt, more)
	}
}

// arrive spends units that every rate still holds.
func (a *account) arrive(now time.Time, units int64) {
	a.hold(-min(units, a.held))
	a.settle(now, now, units)
}

// idleAt is when nothing that was spent will count any longer.
func (a *account) idleAt(now time.Time) time.Time { return idleAt(now, a.meters) }

// idleInForceAt is like idleAt, and leaves out the dropped rates.
func (a *account) idleInForceAt(now time.Time) time.Time {
	return idleAt(now, a.meters[:cmp.Or(a.limit, &noLimit).inForce()])
}

func idleAt(now time.Time, meters []meter) time.Time {
	at := now
	for _, m := range meters {
		at = later(at, m.IdleAt(now))
	}
	return at
}
