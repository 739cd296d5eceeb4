package gate

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/outpace-proxy/outpace/internal/call"
	"github.com/outpace-proxy/outpace/internal/ledger"
	"github.com/outpace-proxy/outpace/internal/limit"
)

// Pass is leave to make one attempt. It ends with Failed, or with Answered
// and then Release.
type Pass struct {
	gate   *Gate
	policy *Policy
	call   *call.Call
	grant  ledger.Grant
	permit permit
	seat   seat

	mu      sync.Mutex // guards the fields below; never held during I/O
	written time.Time
	timer   *time.Timer // runs at the end of each margin
	over    bool        // answered or cancelled, so margins no longer matter
	lost    bool        // written, and no answer will come
}

// Wrote starts the margins after which the request has surely arrived. It may
// be called from any goroutine, and does not block.
func (p *Pass) Wrote() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.written.IsZero() && !p.over {
		p.written = time.Now()
		p.awaitMargin(-1)
	}
}

// awaitMargin sets the timer for the shortest margin above the one that has passed.
func (p *Pass) awaitMargin(passed time.Duration) {
	next, ok := p.marginAfter(passed)
	wait := time.Until(p.written.Add(next))
	switch {
	case !ok && !p.lost, next == limit.UntilAnswered && !p.lost:
		p.timer = nil
		return
	case !ok:
		next, wait = limit.UntilAnswered, 0
	case next == limit.UntilAnswered:
		wait = limit.MaxDefaultMargin // for a request that was still on its way when we gave up
	}
	p.timer = time.AfterFunc(wait, func() {
		p.grant.Arrive(next)
		p.mu.Lock()
		defer p.mu.Unlock()
		if !p.over && next != limit.UntilAnswered {
			p.awaitMargin(next)
		}
	})
}

func (p *Pass) marginAfter(passed time.Duration) (next time.Duration, ok bool) {
	for _, charge := range p.call.Charges {
		rates := p.policy.Rules.Limits[charge.Limit].Rates
		for i := range rates {
			if margin := rates[i].Margin; margin > passed && (!ok || margin < next) {
				next, ok = margin, true
			}
		}
	}
	return next, ok
}

func (p *Pass) stopMargins() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.over = true
	if p.timer != nil {
		p.timer.Stop()
	}
}

// Answered takes in the verdict on the response's headers. The slot stays held.
func (p *Pass) Answered(ctx context.Context, v *call.Verdict) {
	p.stopMargins()
	effect := p.grant.Answer(context.WithoutCancel(ctx), v)
	switch {
	case v.Pauses():
		p.permit.void()
		p.seat.overran()
	case v.Status >= http.StatusInternalServerError:
		p.permit.fail("status " + strconv.Itoa(v.Status))
	default:
		p.permit.succeed()
		p.seat.answered()
	}
	scope := call.Resource{Kind: call.OfScope, Key: p.call.Scope}
	if v.Whole {
		scope = call.Resource{Kind: call.OfHost, Key: p.call.Host}
	}
	if effect.Pause > 0 {
		p.gate.logPause(scope, v, effect.Pause)
	}
	if effect.Tightened {
		p.gate.rejudge(scope)
	}
	p.gate.freed(p.call)
}

// Settle gives the true cost of the call's i-th charge, before Release.
func (p *Pass) Settle(i int, cost int64) {
	p.grant.Settle(i, cost)
	p.gate.freed(p.call)
}

// Release frees the slot of an answered attempt.
func (p *Pass) Release() {
	p.seat.leave()
	p.grant.Finish()
	p.gate.freed(p.call)
}

// Failed ends an attempt that got no answer. One that may have been written
// stays charged: the vendor may have counted it. fault is empty if the vendor
// is not to blame.
func (p *Pass) Failed(maybeWritten bool, fault call.Reason) {
	if fault == "" {
		p.permit.void()
	} else {
		p.permit.fail(string(fault))
	}
	if fault == call.Timeout {
		p.seat.overran()
	}
	if !maybeWritten {
		p.seat.leave()
		p.stopMargins()
		p.grant.Cancel()
		p.gate.freed(p.call)
		return
	}
	p.Wrote()
	p.mu.Lock()
	if p.lost = true; p.timer == nil {
		p.awaitMargin(limit.UntilAnswered - 1)
	}
	p.mu.Unlock()
	p.Release()
}

func (g *Gate) logPause(scope call.Resource, v *call.Verdict, length time.Duration) {
	name := scope.Key.String()
	if !scope.Key.Counted() {
		name = "shared"
	}
	g.stats.Paused()
	g.stats.Event(time.Now(), fmt.Sprintf("Paused by the vendor for %v after status %d (scope %s)", length.Round(10*time.Millisecond), v.Status, name))
	g.policy.Load().Log.Warn("vendor paused", zap.String("vendor", g.vendor), zap.String("scope", name),
		zap.String("cause", "status "+strconv.Itoa(v.Status)), zap.Duration("retry_in", length))
}
