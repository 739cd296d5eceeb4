package admit

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
	"github.com/outpace-proxy/outpace/internal/queue"
	"github.com/outpace-proxy/outpace/internal/quota"
)

// waitingRoom holds the calls that wait. Whoever changes it also serves the
// lines that the change has woken, in unlock. So whenever the lock is free, the
// head of every line has been tried and refused.
type waitingRoom struct {
	granter *granter
	lastSeq atomic.Uint64
	size    atomic.Int64 // len(waiters), so that an empty room costs no lock

	mu      sync.Mutex // guards the fields below, and the waiters; never held during I/O
	queue   *queue.Queue
	waiters map[*call.Call]*waiter
	placed  int // waiters that count towards the policy's Queue
	lines   map[call.Resource]*line
	awake   []call.Resource // lines that have yet to be served
	round   uint64          // a new one begins whenever the lines are served, or a call's wait ends
	savings savings
	paces   paces
}

// waiter is a call in the waiting room.
type waiter struct {
	call            call.Call // a copy, which has its place in the order of arrival
	lane            string
	since, deadline time.Time
	placed          bool
	paces           map[call.Resource]guess
	overtaken       bool   // a call that its saved room did not bind has gone before it
	round           uint64 // in which it was last tried
	tries           int    // in that round

	// The decision is final once done is closed.
	decision
	done chan struct{}
}

func newWaitingRoom(g *granter) *waitingRoom {
	r := &waitingRoom{granter: g, queue: queue.New(), waiters: make(map[*call.Call]*waiter), lines: make(map[call.Resource]*line)}
	r.savings, r.paces = newSavings(r), paces{r, make(map[string]time.Duration)}
	return r
}

// number gives a ticket its place in the order of arrival, unless it has one.
func (r *waitingRoom) number(t *Ticket) {
	if t.seq == 0 {
		t.seq = r.lastSeq.Add(1)
	}
}

// contended returns a resource of the call's that other calls wait for, or have room saved in.
func (r *waitingRoom) contended(c *call.Call) (call.Resource, bool) {
	if r.size.Load() == 0 {
		return call.Resource{}, false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if line, ok := r.queue.Contended(c); ok {
		return line, true
	}
	return r.savings.contended(c)
}

// wait has a call stand in line until it has an offer, or will not get one by its deadline.
func (r *waitingRoom) wait(ctx context.Context, c *call.Call, ticket *Ticket, line call.Resource, deadline time.Time) decision {
	w := &waiter{call: *c, lane: c.Lane(), since: time.Now(), deadline: deadline, done: make(chan struct{})}
	if !r.enter(w, ticket, line) {
		return w.decision
	}
	ticket.Queued = true
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	select {
	case <-w.done:
	case <-timer.C:
		r.expire(w)
	case <-ctx.Done():
		r.mu.Lock()
		r.decide(w, decision{err: ctx.Err()})
		r.unlock()
	}
	return w.decision
}

// enter reports whether the call has to wait.
func (r *waitingRoom) enter(w *waiter, ticket *Ticket, line call.Resource) bool {
	r.mu.Lock()
	defer r.unlock()
	// Numbered any earlier, it could overtake calls whose forecasts did not count it.
	r.number(ticket)
	w.call.Seq, w.call.InLine = ticket.seq, true
	r.waiters[&w.call] = w
	r.size.Add(1)
	r.awake = append(r.awake, r.queue.Add(&w.call, line))
	r.serveLines()
	r.checkForecast(w)
	r.place(w)
	return r.waits(w)
}

func (r *waitingRoom) waits(w *waiter) bool { return r.waiters[&w.call] != nil }

// place gives a call one of the queue's places, and sheds a call if there are
// too many. It comes after the forecast, so a call that is deferred at once
// never costs another its place.
func (r *waitingRoom) place(w *waiter) {
	if !r.waits(w) || w.call.Job {
		return
	}
	w.placed = true
	r.placed++
	for r.placed > r.granter.policy.Load().Queue {
		r.decide(r.waiters[r.queue.Victim()], decision{block: &quota.Block{Reason: call.QueueFull}})
	}
}

// checkForecast defers a call that is forecast to wait longer than it may, behind the calls that go first.
func (r *waitingRoom) checkForecast(w *waiter) {
	if !r.waits(w) {
		return
	}
	d := r.granter.forecast(&w.call, r.queue.Forecast(&w.call))
	w.heldBy = cmp.Or(d.block, w.heldBy)
	if d.err != nil || d.block != nil && defers(d.block, w.deadline) {
		r.decide(w, d)
	}
}

// expire defers a call whose max wait has ended, for whatever holds it at this moment.
func (r *waitingRoom) expire(w *waiter) {
	r.mu.Lock()
	defer r.unlock()
	if r.waits(w) {
		r.wake(r.queue.Line(&w.call)) // room may have come at this very moment
		r.serveLines()
	}
	if !r.waits(w) {
		return
	}
	d := r.granter.forecast(&w.call, r.queue.Forecast(&w.call))
	if d.err == nil && d.block == nil {
		d.block = r.lines[r.queue.Line(&w.call)].block
	}
	r.decide(w, d)
}

// decide ends a call's wait, unless it has ended.
func (r *waitingRoom) decide(w *waiter, d decision) {
	if !r.waits(w) {
		return
	}
	delete(r.waiters, &w.call)
	r.size.Add(-1)
	r.round++
	if w.placed {
		r.placed--
	}
	granted := d.offer != nil
	resource := r.queue.Remove(&w.call, granted)
	r.savings.left(w, granted)
	r.awake = append(r.awake, resource)

	d.heldBy = w.heldBy
	if l := r.lines[resource]; l != nil {
		d.heldBy = cmp.Or(d.heldBy, l.block)
	}
	w.decision = d
	close(w.done)
}

// wakeLine wakes the line for one resource.
func (r *waitingRoom) wakeLine(resource call.Resource) {
	r.mu.Lock()
	defer r.unlock()
	r.wake(resource)
}

// wakeFor wakes the lines for all that these claims used.
func (r *waitingRoom) wakeFor(claims ...*call.Claim) {
	if len(claims) == 0 || r.size.Load() == 0 {
		return
	}
	r.mu.Lock()
	defer r.unlock()
	for _, claim := range claims {
		for resource := range claim.Resources() {
			r.wake(resource)
		}
	}
}

// released wakes the lines for a claim whose attempt has ended, after it held its slots for so long.
func (r *waitingRoom) released(claim *call.Claim, held time.Duration) {
	if r.size.Load() == 0 {
		return
	}
	r.mu.Lock()
	defer r.unlock()
	r.paces.noteSlotTime(claim, held)
	for resource := range claim.Resources() {
		r.wake(resource)
	}
}

// recheck checks the forecasts of the calls that need a resource, after it has become scarcer.
func (r *waitingRoom) recheck(resource call.Resource) {
	r.mu.Lock()
	defer r.unlock()
	r.checkForecasts(func(c *call.Call) bool { return c.Needs(resource) })
}

// reconsider has every line try again, and then checks every forecast.
func (r *waitingRoom) reconsider() {
	r.mu.Lock()
	defer r.unlock()
	for resource := range r.lines {
		r.wake(resource)
	}
	r.serveLines()
	r.checkForecasts(func(*call.Call) bool { return true })
}

// checkForecasts takes the oldest calls first, since each that is deferred shortens the wait of those behind it.
func (r *waitingRoom) checkForecasts(of func(*call.Call) bool) {
	var chosen []*waiter
	for c, w := range r.waiters {
		if of(c) {
			chosen = append(chosen, w)
		}
	}
	slices.SortFunc(chosen, func(a, b *waiter) int { return cmp.Compare(a.call.Seq, b.call.Seq) })
	for _, w := range chosen {
		r.checkForecast(w)
	}
}
