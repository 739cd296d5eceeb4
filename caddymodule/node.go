package caddymodule

import (
	"crypto/rand"
	"sync"

	"github.com/outpace-proxy/outpace/internal/call"
	"github.com/outpace-proxy/outpace/internal/gate"
	"github.com/outpace-proxy/outpace/internal/ledger"
	"github.com/outpace-proxy/outpace/internal/proxy"
)

var thisNode = node{vendors: make(map[string]*proxy.Vendor)}

// node is the state that outlives configs. It keeps a vendor for as long as
// the process lives, so that one that is removed and put back has not forgotten
// what it spent.
//
// Caddy starts a new config before it stops the old one, and stops the old one
// only if all of the new one started. So a reload takes effect when the old app
// stops, and one that fails has changed nothing.
type node struct {
	buffers proxy.Buffers

	mu      sync.Mutex // guards the fields below
	vendors map[string]*proxy.Vendor
	active  *app // whose config is in force
	pending *app // started, and waiting for active to stop
}

func (n *node) start(a *app) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	vendors := make(map[string]*proxy.Vendor)
	for name, config := range a.configs {
		if n.vendors[name] == nil {
			g := gate.New(name, ledger.NewMemory(call.Salt(rand.Text())))
			n.vendors[name] = proxy.NewVendor(name, g, &n.buffers)
		}
		vendors[name] = n.vendors[name]
		if n.active != nil && n.active.configs[name] == nil {
			vendors[name].Configure(config) // the old config has no say in it
		}
	}
	a.vendors = vendors
	if n.active == nil {
		n.activate(a)
	} else {
		n.pending = a
	}
	return nil
}

func (n *node) stop(a *app) {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch a {
	case n.pending:
		n.pending = nil
	case n.active:
		if n.active = nil; n.pending != nil {
			n.activate(n.pending)
		}
	}
}

func (n *node) activate(a *app) {
	n.active, n.pending = a, nil
	n.buffers.SetLimit(a.bufferMemory())
	for name, config := range a.configs {
		n.vendors[name].Configure(config)
	}
}

// drain answers the waiting calls, and lets no more start.
func (n *node) drain() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, v := range n.vendors {
		v.Gate().Stop()
	}
}
