package admit

import (
	"cmp"
	"slices"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
	"github.com/outpace-proxy/outpace/internal/quota"
)

// A call that is tried maxTries times in a round shows that lanes are waking each other by
// saving room and giving it up, which could go on for ever. Its lane then saves nothing for
// the rest of the round. If it is tried as often again, no lane saves until all lines are at rest.
const maxTries = 64

// line is the state of the calls that wait for one resource.
type line struct {
	refused *waiter      // the line sleeps while this call is its head
	block   *quota.Block // the last refusal
	opensAt time.Time    // when that refusal's wait ends, or the time of the refusal if the wait is unknown
	alarm   *time.Timer
}

// unlock serves the lines that are awake, and then frees the lock.
func (r *waitingRoom) unlock() {
	r.serveLines()
	r.mu.Unlock()
}

// wake has a line try its head again. The caller holds the lock.
func (r *waitingRoom) wake(resource call.Resource) {
	if l := r.lines[resource]; l != nil && l.refused != nil {
		l.refused = nil
		r.awake = append(r.awake, resource)
	}
}

// serveLines goes on until every line is empty or asleep. It takes the line
// that woke last first, so a lane that moves is followed until it comes to rest.
func (r *waitingRoom) serveLines() {
	// When several limits come free together, a call that needs more of them is tried first.
	slices.SortStableFunc(r.awake, func(a, b call.Resource) int { return r.limitsOfHead(a) - r.limitsOfHead(b) })
	r.round++
	defer r.savings.resume()
	for len(r.awake) > 0 {
		last := len(r.awake) - 1
		resource := r.awake[last]
		r.awake = r.awake[:last]
		r.serveHead(resource)
	}
}

func (r *waitingRoom) limitsOfHead(resource call.Resource) int {
	if head := r.queue.Head(resource); head != nil {
		return len(head.Charges)
	}
	return 0
}

// serveHead takes one step with the head of a line: it sends the call on to
// another line, ends its wait, or puts the line to sleep behind it. A new line
// starts awake, which covers whatever was freed between a refusal and its forming.
func (r *waitingRoom) serveHead(resource call.Resource) {
	head, l := r.waiters[r.queue.Head(resource)], r.lines[resource]
	switch {
	case head == nil:
		r.closeLine(resource)
		return
	case l == nil:
		l = new(line)
		r.lines[resource] = l
	case l.refused == head:
		return
	}

	if next, moved := r.queue.Pass(&head.call, r.savings.savedBy(head)...); moved {
		r.move(head, resource, next)
		return
	}
	r.countTry(head)
	d := r.granter.reserve(&head.call, r.savings.claimFor(head))
	head.heldBy = cmp.Or(d.block, head.heldBy)
	if d.block == nil || defers(d.block, head.deadline) {
		r.decide(head, d)
		return
	}
	r.queue.Park(&head.call, d.block.On)
	if d.block.On != resource {
		r.move(head, resource, d.block.On)
		return
	}
	now := time.Now()
	isNewWait := d.block.Wait > 0 && !l.opensAt.After(now) || l.block == nil || l.block.Reason != d.block.Reason
	l.refused, l.block, l.opensAt = head, d.block, now.Add(d.block.Wait)
	if isNewWait {
		r.savings.offerLoans(head, d.block)
	}
	r.savings.slept(head, d.block)
	r.setAlarm(l, resource, d.block.Recheck)
}

func (r *waitingRoom) countTry(w *waiter) {
	if w.round != r.round {
		w.round, w.tries = r.round, 0
	}
	switch w.tries++; w.tries {
	case maxTries:
		r.savings.dropAll(w.lane)
	case 2 * maxTries:
		r.savings.suspend()
	}
}

func (r *waitingRoom) triedTooOften(w *waiter) bool { return w.round == r.round && w.tries >= maxTries }

// move follows a lane's going from the head of one line to another line.
func (r *waitingRoom) move(head *waiter, from, to call.Resource) {
	r.savings.moved(head, from, to)
	r.awake = append(r.awake, from, to)
}

func (r *waitingRoom) setAlarm(l *line, resource call.Resource, after time.Duration) {
	switch {
	case after <= 0:
	case l.alarm != nil:
		l.alarm.Reset(after)
	default:
		l.alarm = time.AfterFunc(after, func() { r.wakeLine(resource) })
	}
}

func (r *waitingRoom) closeLine(resource call.Resource) {
	if l := r.lines[resource]; l != nil && l.alarm != nil {
		l.alarm.Stop()
	}
	delete(r.lines, resource)
}
