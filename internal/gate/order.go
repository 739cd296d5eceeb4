package gate

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/outpace-proxy/outpace/internal/ledger"
	"github.com/outpace-proxy/outpace/internal/stats"
)

// OnRelease says how to abort the calls with one of these keys, or all if
// there are none. It returns their number. It is set once, before Configure.
func (g *Gate) OnRelease(abort func(keys []string) int) { g.abort = abort }

// Obey carries out an order here, and tells the other nodes. It returns the
// number of this node's calls that were aborted. With an error, the order may
// not hold on other nodes or after a restart.
func (g *Gate) Obey(ctx context.Context, o ledger.Order) (aborted int, _ error) {
	err := g.ledger.Obey(ctx, o)
	if err != nil && o.Verb != ledger.Release {
		g.reconsider()
		return 0, err
	}
	return g.obey(o), err
}

func (g *Gate) obey(o ledger.Order) (aborted int) {
	text := "Paused by an operator"
	fields := []zap.Field{zap.String("vendor", g.vendor), zap.String("order", string(o.Verb))}
	switch o.Verb {
	case ledger.Resume:
		text = "Resumed by an operator"
		g.breakers.close()
	case ledger.Release:
		aborted = g.abort(o.Keys)
		text, fields = "Slots released by an operator", append(fields, zap.Int("aborted", aborted))
	}
	g.policy.Load().Log.Warn("operator's order", fields...)
	g.stats.Event(time.Now(), text)
	g.reconsider()
	return aborted
}

// Stats counts what happens to the vendor's calls.
func (g *Gate) Stats() *stats.Recorder { return g.stats }

// Status is a gate at a glance.
type Status struct {
	ledger.Status
	Waiting    int // calls; jobs are not counted
	OldestWait time.Duration
	// Breaker is the state of the worst host's, and OpenFor the time until that is half-open.
	Breaker  string
	OpenFor  time.Duration
	HostBusy bool
}

// Status does no I/O.
func (g *Gate) Status() Status {
	s := Status{Status: g.ledger.Status(), HostBusy: g.load.isHeld()}
	if s.Breaker, s.OpenFor = g.breakers.worst(g.policy.Load()); s.Tripped > s.OpenFor && s.Breaker != "half-open" {
		s.Breaker, s.OpenFor = "open", s.Tripped
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for c, w := range g.waiters {
		if !c.Job {
			s.Waiting, s.OldestWait = s.Waiting+1, max(s.OldestWait, time.Since(w.since))
		}
	}
	return s
}

// blame counts a call against the limit that held it up, if one did.
func (g *Gate) blame(b *ledger.Block) {
	if b != nil && b.Gauge() != "" {
		g.stats.Blocked(time.Now(), b.Gauge())
	}
}
