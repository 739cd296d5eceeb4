package gate

import (
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/outpace-proxy/outpace/internal/call"
)

// LoadPolicy holds background calls while the host is busy.
type LoadPolicy struct {
	Max     float64
	Average func() (float64, error)
}

// loadEvery is how often the load is read while it matters.
const loadEvery = time.Second

// hostLoad is the last reading of the load.
type hostLoad struct {
	mu      sync.Mutex
	readAt  time.Time
	held    bool
	timer   *time.Timer // runs while held, since then no call asks
	stopped bool
}

func (g *Gate) tooBusy() bool {
	h := &g.load
	h.mu.Lock()
	due, held := !h.held && time.Since(h.readAt) >= loadEvery, h.held
	if due {
		h.readAt = time.Now()
	}
	h.mu.Unlock()
	return held || due && g.readLoad()
}

// readLoad reports whether background calls are held. A load that cannot be read holds none.
func (g *Gate) readLoad() (held bool) {
	p, h := g.policy.Load(), &g.load
	fields := []zap.Field{zap.String("vendor", g.vendor)}
	if p.MaxLoad != nil {
		load, err := p.MaxLoad.Average()
		held = err == nil && load > p.MaxLoad.Max
		fields = append(fields, zap.Float64("load", load), zap.Float64("max_load", p.MaxLoad.Max))
	}
	h.mu.Lock()
	was := h.held
	if h.held = held; held && !h.stopped {
		h.timer = time.AfterFunc(loadEvery, func() { g.readLoad() })
	}
	h.mu.Unlock()
	if held && !was {
		p.Log.Warn("background work held", fields...)
	} else if was && !held {
		p.Log.Info("background work resumed", fields...)
		g.wake(call.Resource{Kind: call.OfLoad})
	}
	return held
}

func (h *hostLoad) isHeld() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.held
}

func (h *hostLoad) stop() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.stopped = true; h.timer != nil {
		h.timer.Stop()
	}
}
