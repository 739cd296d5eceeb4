package ledger

import (
	"cmp"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
	"github.com/outpace-proxy/outpace/internal/limit"
)

// account is one key's use of one limit.
type account struct {
	limit  *Limit
	meters []meter // one for each of the limit's rates
	held   int64   // units that some rate has yet to see arrive
	slots  int
}

type meter struct {
	limit.Meter
	held int64
}

// adopt moves the account to a limit, with what it has spent and holds.
func (a *account) adopt(now time.Time, l *Limit) {
	if a.limit == l {
		return
	}
	meters := make([]meter, len(l.Rates))
	for i := range l.Rates {
		var history []limit.Spent
		if len(a.meters) > 0 {
			history = a.meters[l.Rates[i].Ancestor(a.limit.Rates)].History(now)
		}
		meters[i] = meter{l.Rates[i].NewMeter(history), a.held}
	}
	a.limit, a.meters = l, meters
}

func (a *account) block(now time.Time, charge call.Charge) (block *Block) {
	if slots := cmp.Or(charge.Slots, a.limit.Concurrency); slots > 0 && a.slots >= slots {
		block = &Block{Reason: call.Concurrency, Limit: a.limit}
	}
	if charge.Cost == 0 {
		return block
	}
	for i, m := range a.meters {
		if wait := m.ReadyAt(now, m.held, charge.Cost).Sub(now); wait > 0 {
			b := timed(call.Rate, wait)
			b.Limit, b.Rate = a.limit, &a.limit.Rates[i]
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

// settle spends more, or refunds what was spent no earlier than spentAt.
func (a *account) settle(now, spentAt time.Time, more int64) {
	for _, m := range a.meters {
		if more > 0 {
			m.Spend(now, more)
		} else {
			m.Refund(now, spentAt, -more)
		}
	}
}

// arrive turns a hold that no rate has seen into spending.
func (a *account) arrive(now time.Time, units int64) {
	a.hold(-min(units, a.held))
	a.settle(now, now, units)
}

func (a *account) idleAt(now time.Time) time.Time {
	at := now
	for _, m := range a.meters {
		at = later(at, m.IdleAt(now))
	}
	return at
}
