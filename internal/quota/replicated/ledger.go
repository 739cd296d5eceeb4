package replicated

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
	"github.com/outpace-proxy/outpace/internal/quota"
)

// Ledger is one node's view of one vendor's shared ledger.
type Ledger struct {
	node      *Node
	vendor    string
	name      string // by which the log knows this node; new for each ledger
	log       Log
	salt      call.Salt
	watcher   atomic.Pointer[quota.Watcher]
	onCommand func(quota.Command)

	wake               chan struct{} // has the next batch sent as soon as the last is answered
	refresh            chan struct{} // the same for an idle ledger, which nobody waits for
	failed             atomic.Bool   // the last batch did
	stop               chan struct{}
	starting, stopping sync.Once
	workers            sync.WaitGroup

	// Only the goroutine that syncs uses these.
	cursor         Cursor
	seq            uint64
	unacknowledged *batch    // it may or may not be in the log
	logLostData    bool      // and the other nodes have yet to be told
	disputedAt     time.Time // when it last offered its snapshot to a log that had lost no entries

	mu           sync.Mutex // guards the fields below, and the grants; never held during I/O
	state        state
	failingSince time.Time // unless it is in sync
	lastErr      error
	share        *share // from the failure until the log knows what was spent meanwhile, or nil
	replica      *replica
	heardAt      time.Time                   // when the log's last entry came, by this node's clock; zero while pages are read
	usedAt       time.Time                   // by the last call of any node
	pending      []step                      // for the next batch
	requests     []*request                  // that wait for the next batch
	reservations []*reservation              // in the batch that is under way, and for the next
	reserved     map[call.Key]call.SavedRoom // the sum of their tentative grants, by limit
	places       places
	grants       map[uint64]*grant
	granted      uint64 // the last grant's id
}

func newLedger(n *Node, vendor string, salt call.Salt) *Ledger {
	l := &Ledger{
		node: n, vendor: vendor, name: rand.Text()[:13], log: n.store.Log(vendor), salt: salt,
		onCommand: func(quota.Command) {},
		wake:      make(chan struct{}, 1), refresh: make(chan struct{}, 1), stop: make(chan struct{}),
		replica: newReplica(salt, quota.Rules{}),
		grants:  make(map[uint64]*grant), reserved: make(map[call.Key]call.SavedRoom),
		places: places{until: make(map[call.Resource]time.Time), unsent: make(map[call.Resource]step)},
	}
	l.Watch(quota.Watcher{Changed: func() {}, Freed: func([]*call.Claim) {}})
	return l
}

// Close tells the other nodes that this one's calls have ended. It may be called again.
func (l *Ledger) Close() {
	l.stopping.Do(func() { close(l.stop) })
	l.workers.Wait()
	l.node.forget(l)
}

func (l *Ledger) isClosed() bool {
	select {
	case <-l.stop:
		return true
	default:
		return false
	}
}

// Salt implements quota.Ledger.
func (l *Ledger) Salt() call.Salt { return l.salt }

// Watch implements quota.Ledger.
func (l *Ledger) Watch(w quota.Watcher) { l.watcher.Store(&w) }

// OnCommand implements quota.Ledger.
func (l *Ledger) OnCommand(apply func(quota.Command)) { l.onCommand = apply }

// Configure implements quota.Ledger.
func (l *Ledger) Configure(rules quota.Rules) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.replica.configure(rules)
	if l.share != nil && rules.Share > 0 {
		l.share.memory.Configure(rules.Part())
	}
	l.announce()
	l.starting.Do(func() { l.workers.Go(l.keepInSync) })
}

// announce tells the other nodes this one's limits. No call waits for that.
func (l *Ledger) announce() {
	l.pending = slices.DeleteFunc(l.pending, func(s step) bool { return s.Do == limits })
	l.pending = append(l.pending, step{Do: limits, Limits: slices.Collect(maps.Values(l.replica.rules.Limits))})
	signal(l.refresh)
}

// Trip implements quota.Ledger.
func (l *Ledger) Trip(breaker call.Resource, cooldown time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.state != cutOff {
		l.push(step{Do: trips, On: breaker, For: cooldown})
	}
}

// Apply implements quota.Ledger. A command that fails may yet be in the log.
func (l *Ledger) Apply(ctx context.Context, c quota.Command) error {
	l.mu.Lock()
	if l.state.reachesLog() {
		l.push(step{Do: commands, Command: &c})
	}
	r := l.newRequest()
	l.mu.Unlock()
	return l.await(ctx, r)
}

// Status implements quota.Ledger.
func (l *Ledger) Status() quota.Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.share != nil {
		return l.share.memory.Status()
	}
	if l.node.clock().Sub(l.heardAt) > 2*heartbeat {
		l.advanceClock() // The ledger is idle, so no entry will move it.
	}
	s := l.replica.memory.Status()
	s.Tripped = make(map[call.Key]time.Duration)
	for key, until := range l.replica.trips {
		if until.After(l.replica.now) {
			s.Tripped[key] = until.Sub(l.replica.now)
		}
	}
	return s
}

// Peek implements quota.Ledger.
func (l *Ledger) Peek(claim *call.Claim) (*quota.Block, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.state.reachesLog():
		l.advanceClockFor(claim)
		return l.replica.peek(claim), nil
	case l.state == retrying:
		return storeDown(claim), nil
	case l.grantsFromShare():
		return l.share.memory.Peek(claim)
	}
	return nil, l.lastErr
}

// Parts implements quota.Ledger.
func (l *Ledger) Parts(claim *call.Claim) []quota.Part {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.share != nil {
		return l.share.memory.Parts(claim)
	}
	return l.replica.memory.Parts(claim)
}

// Sync implements quota.Ledger. It does not fail while calls wait for the store, or go on without it.
func (l *Ledger) Sync(ctx context.Context) error {
	l.mu.Lock()
	r := l.newRequest()
	l.mu.Unlock()
	err := l.await(ctx, r)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.state == retrying || l.grantsFromShare() {
		return nil
	}
	return err
}

// advanceClockFor advances the clock for a waiting call, unless many entries of
// other nodes may be unread. Those would all count as spent just now, and a
// bucket would seem to be in debt.
func (l *Ledger) advanceClockFor(claim *call.Claim) {
	polling := len(l.places.until) > 0
	if claim.InLine && (polling || l.replica.others(l.replica.now, l.name) == 0) {
		l.advanceClock()
	}
}

// advanceClock moves the replica's time on by what has passed since its last
// entry came. That entry was stamped before it came, so the store's clock is
// at least this far on, and a window that has room by this time truly has.
func (l *Ledger) advanceClock() {
	if r := l.replica; !l.heardAt.IsZero() {
		r.now = later(r.now, r.lastStamp.Add(l.node.clock().Sub(l.heardAt)))
	}
}

// renewClaims tells the log again what it has dropped because this node was
// silent for longer than its lease: the grants that are still open, and its limits.
func (l *Ledger) renewClaims() {
	me := l.replica.nodes[l.name]
	if me == nil {
		return
	}
	if me.Limits == nil && len(l.replica.rules.Limits) > 0 {
		l.announce()
	}
	if !l.replica.changes.lapsed {
		return
	}
	for id, g := range l.grants {
		if me.Grants[id] == nil && !g.progress.Finished {
			g.progress.Late = true
			l.push(step{Do: claims, Grant: id, Claim: g.claim, Progress: g.progress})
		}
	}
	l.endForgottenGrants(me)
}

// endForgottenGrants ends again the grants whose end a log has lost. Their slots
// would otherwise stay taken for as long as this node runs.
func (l *Ledger) endForgottenGrants(me *member) {
	undecided := make(map[uint64]bool)
	for _, r := range l.reservations {
		undecided[r.id] = true
	}
	for id := range me.Grants {
		g := l.grants[id]
		if g == nil && !undecided[id] {
			l.push(step{Do: arrives, Grant: id, For: forEver})
		}
		if g == nil && !undecided[id] || g != nil && g.progress.Finished {
			l.push(step{Do: ends, Grant: id})
		}
	}
}

// push adds a step to the next batch. The caller holds the lock.
func (l *Ledger) push(s step) {
	l.pending = append(l.pending, s)
	signal(l.wake)
}
