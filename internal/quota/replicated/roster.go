package replicated

import (
	"iter"
	"time"

	"github.com/outpace-proxy/outpace/internal/limit"
	"github.com/outpace-proxy/outpace/internal/quota"
)

const (
	// heartbeat is the longest that a node goes without an entry while any node has a call open.
	heartbeat = 500 * time.Millisecond
	// lease is how long a silent node keeps its grants.
	lease = 15 * time.Second
	// silence is a gap in the log that shows that no node could reach it.
	silence = 1400 * time.Millisecond
	// grace is how long the nodes have to renew their leases after such a gap, or
	// to restore a log that has lost data.
	grace = 3 * time.Second
	// remembered is how long a node's last batch number is kept after its lease.
	remembered = time.Hour

	forEver = limit.UntilAnswered
)

// roster knows which nodes are alive, and when they may grant.
type roster struct {
	nodes        map[string]*member
	opensAt      time.Time // nothing is granted before this, because the log is new or has lost data
	justRestored bool      // from a snapshot, and no later entry has been played
}

// member is a node, as the log shows it. Its JSON form is stored.
type member struct {
	Seq     uint64           `json:"seq"`
	Expires time.Time        `json:"expires"`
	Limits  []*quota.Limit   `json:"limits,omitempty"`
	Grants  map[uint64]*open `json:"grants"`
}

// hear notes a batch stamped at, after an entry stamped last. It returns the
// batch's node, or nil if the batch is a repeat.
func (r *roster) hear(at, last time.Time, b *batch) *member {
	if r.justRestored && at.After(last) {
		r.opensAt, r.justRestored = later(r.opensAt, at.Add(grace)), false
	}
	if b.Restored && !at.Before(r.opensAt) {
		r.opensAt = at.Add(grace)
	}
	m := r.nodes[b.Node]
	if m != nil && b.Seq <= m.Seq || m == nil && last.Sub(at) > remembered {
		return nil
	}
	if m == nil {
		m = &member{Grants: make(map[uint64]*open)}
		r.nodes[b.Node] = m
	}
	if b.Restored || at.Sub(last) > silence {
		// The others have not been able to renew their leases, so they get time to.
		for _, other := range r.nodes {
			if other.Expires.After(last) {
				other.Expires = later(other.Expires, at.Add(grace))
			}
		}
	}
	m.Seq, m.Expires = b.Seq, later(at, last).Add(lease)
	return m
}

// hasGrants reports whether any node has a call open.
func (r *roster) hasGrants() bool {
	for _, m := range r.nodes {
		if len(m.Grants) > 0 {
			return true
		}
	}
	return false
}

// lapsed yields the nodes that hold grants past their lease, and forgets those long gone.
func (r *roster) lapsed(now time.Time) iter.Seq[*member] {
	return func(yield func(*member) bool) {
		for name, m := range r.nodes {
			if m.Expires.After(now) {
				continue
			}
			m.Limits = nil
			if len(m.Grants) > 0 && !yield(m) {
				return
			}
			if now.Sub(m.Expires) > remembered {
				delete(r.nodes, name)
			}
		}
	}
}

// others returns how many nodes are alive besides this one.
func (r *roster) others(now time.Time, node string) int {
	alive := 0
	for name, m := range r.nodes {
		if name != node && m.Expires.After(now) {
			alive++
		}
	}
	return alive
}

// covers reports whether every batch that old has heard has been heard here. A
// log that has gone on in the same epoch may have forgotten a node that is long gone.
func (r *replica) covers(old *replica, sameEpoch bool) bool {
	for name, was := range old.nodes {
		forgotten := r.nodes[name] == nil && sameEpoch && r.lastStamp.Sub(was.Expires) > remembered
		if !forgotten && !r.hasHeard(name, was) {
			return false
		}
	}
	return true
}

// hasHeard reports whether a node's last batch in another roster, or a later one, has been heard here.
func (r *roster) hasHeard(node string, elsewhere *member) bool {
	m := r.nodes[node]
	return m != nil && elsewhere != nil && m.Seq >= elsewhere.Seq
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
