package caddymodule

import (
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/outpace-proxy/outpace/internal/gate"
	"github.com/outpace-proxy/outpace/internal/proxy"
)

var thisNode node

// node is the state that outlives configs. It keeps a vendor for as long as
// any config has the app, so that one that is removed and put back has not forgotten
// what it spent.
//
// Caddy starts a new config before it stops the old one, and stops the old one
// only if all of the new one started. So a reload takes effect when the old app
// stops, and one that fails has changed nothing.
type node struct {
	buffers proxy.Buffers

	mu      sync.Mutex // guards the fields below
	place   place
	store   store
	vendors map[string]*proxy.Vendor
	active  *app // whose config is in force
	pending *app // started, and waiting for active to stop
}

func (n *node) start(a *app) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := n.open(a); err != nil {
		return err
	}
	vendors := make(map[string]*proxy.Vendor)
	for name, config := range a.configs {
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

// open opens the store, and in it the vendors that are new.
func (n *node) open(a *app) error {
	if n.store == nil {
		opened, err := a.place.open(a.log)
		if err != nil {
			return err
		}
		n.place, n.store, n.vendors = a.place, opened, make(map[string]*proxy.Vendor)
	} else if n.place != a.place {
		return errors.New("state_dir, and redis's URL and prefix, cannot change in a reload, which would refill every quota: restart instead")
	}
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(a.configs)), func(name string) bool { return n.vendors[name] != nil })
	ledgers, err := n.store.Ledgers(names)
	for name, l := range ledgers {
		n.vendors[name] = proxy.NewVendor(name, gate.New(name, l), &n.buffers)
	}
	return err
}

// closeIfUnused gives the store up once no config has the app. On exit, that
// is after the last call has ended.
func (n *node) closeIfUnused() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.store == nil || n.active != nil || n.pending != nil {
		return nil
	}
	n.stopGates()
	defer func() { n.store, n.vendors = nil, nil }()
	return n.store.Close()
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
	n.stopGates()
}

func (n *node) stopGates() {
	for _, v := range n.vendors {
		v.Gate().Stop()
	}
}
