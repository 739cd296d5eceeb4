package admit

import (
	"iter"
	"slices"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
	"github.com/outpace-proxy/outpace/internal/queue"
	"github.com/outpace-proxy/outpace/internal/quota"
)

const (
	// maxSavers bounds the lanes that have room saved in one resource. Further
	// ones save nothing until one of those has gone.
	maxSavers = 8
	// minSaving is the least time for which saved room is kept.
	minSaving = time.Second
)

// savings keeps a call that needs several limits from starving. Without it, the
// calls that need only one would refill each limit while it waits for the other.
//
// A lane that leaves the head of one line to wait in another keeps its room in
// the first, if that is the slower of the two. So room is idle for at most about
// one turn of its own limit, a call that waits an hour for its own key holds
// nothing that others need, and since all lanes take limits in the same order,
// no two wait for each other.
//
// A limit can have a fast part beside its slow one, such as slots beside a daily
// rate. So if the lane's wait is known, others may use whatever will be back in time.
//
// A slot's pace is only a guess, so every saving lapses. The lane then takes
// the limit that kept it waiting for the slower one.
//
// The waiting room's lock guards it.
type savings struct {
	room       *waitingRoom
	byResource map[call.Resource][]*saving // oldest first
	byLane     map[string]*saver
}

// saver is a lane that has room saved.
type saver struct {
	lane     string
	waitsFor call.Resource
	savings  []*saving
}

// saving is one lane's room in one resource.
type saving struct {
	saver *saver
	in    call.Resource
	// turns is the number of the lane's calls that it covers. It grows as other
	// calls are granted, so that the lane gets its share of a window that opens all at once.
	turns, maxTurns float64
	keepFor         time.Duration
	timer           *time.Timer
}

func newSavings(room *waitingRoom) savings {
	return savings{room: room, byResource: make(map[call.Resource][]*saving), byLane: make(map[string]*saver)}
}

// contended returns a resource of the call's in which room is saved.
func (s *savings) contended(c *call.Call) (call.Resource, bool) {
	for resource := range c.Resources() {
		if len(s.byResource[resource]) > 0 {
			return resource, true
		}
	}
	return call.Resource{}, false
}

// savedBy returns the resources in which the waiter's lane has room saved.
func (s *savings) savedBy(w *waiter) (resources []call.Resource) {
	if own := s.byLane[w.lane]; own != nil {
		for _, saved := range own.savings {
			resources = append(resources, saved.in)
		}
	}
	return resources
}

// claimFor returns the waiter's claim, with the room that it must leave to other lanes.
func (s *savings) claimFor(w *waiter) *call.Claim {
	if len(s.byResource) == 0 {
		return &w.call.Claim
	}
	claim := w.call.Claim
	scope := call.Resource{Kind: call.OfScope, Key: claim.Scope}
	claim.Saved = s.savedAhead(w, scope)
	for c := range s.callsAhead(w, scope) {
		claim.SavedUnits.Add(c.Units, 1)
	}
	claim.Charges = slices.Clone(claim.Charges)
	for i, charge := range claim.Charges {
		claim.Charges[i].Saved = s.savedAhead(w, call.Resource{Kind: call.OfLimit, Key: charge.Key})
	}
	return &claim
}

func (s *savings) savedAhead(w *waiter, resource call.Resource) (room call.SavedRoom) {
	first := true
	for c, neededIn := range s.callsAhead(w, resource) {
		if first || neededIn < room.NeededIn {
			room.NeededIn, first = neededIn, false
		}
		room.Cost += c.CostIn(resource)
		// In a limit, the calls stand for slots. The ledger cannot tell when a slot will be back.
		if resource.Kind != call.OfLimit || !s.room.paces.slotReturnsWithin(c.ChargeFor(resource.Key).Limit, neededIn) {
			room.Calls++
		}
	}
	return room
}

// callsAhead yields the calls of other lanes for which the waiter must leave room
// in a resource, each with the least time until it can go.
func (s *savings) callsAhead(w *waiter, resource call.Resource) iter.Seq2[*call.Call, time.Duration] {
	return func(yield func(*call.Call, time.Duration) bool) {
		for _, saved := range s.byResource[resource] {
			if saved.saver.lane == w.lane {
				return
			}
			if !saved.binds(w) {
				continue
			}
			var neededIn time.Duration
			if l := s.room.lines[saved.saver.waitsFor]; l != nil {
				neededIn = max(0, time.Until(l.opensAt))
			}
			calls := s.room.queue.Lane(saved.saver.lane)
			for _, c := range calls[:min(int(saved.turns), len(calls))] {
				if !yield(c, neededIn) {
					return
				}
			}
		}
	}
}

// binds reports whether a call of another lane must leave the saved room alone.
// One that also needs what the saver waits for is put in order by that line.
func (v *saving) binds(w *waiter) bool { return !w.call.Needs(v.saver.waitsFor) }

// moved follows a lane's going from the head of one line to another line.
func (s *savings) moved(w *waiter, from, to call.Resource) {
	if own := s.byLane[w.lane]; own != nil {
		own.waitsFor = to
		for _, saved := range slices.Clone(own.savings) {
			if !s.room.paces.slower(w, saved.in, to) {
				s.drop(saved)
			}
		}
	}
	// Room that a call saved as it stepped aside would only hold up those that are to go first.
	stepsAside := to.Kind == call.OfUnits || w.call.Yields && to.Kind == call.OfUnreserved
	if !stepsAside && s.canSave(from) && s.room.paces.slower(w, from, to) {
		s.save(w, from, to)
	}
}

// slept follows a refusal at the head of a line. If the wait is known to be
// short, the lane also keeps the faster limits whose lines it has just passed:
// another call that went in between would only put those out of step with this one.
func (s *savings) slept(w *waiter, block *quota.Block) {
	if block.Reason != call.Rate || block.Wait <= 0 || len(w.call.Charges) < 2 {
		return
	}
	saved := s.savedBy(w)
	for resource := range w.call.Resources() {
		contended := s.room.lines[resource] != nil && resource != block.On && !slices.Contains(saved, resource)
		if contended && s.canSave(resource) && block.Wait <= s.room.paces.of(w, resource)*3/2 {
			s.save(w, resource, block.On)
		}
	}
}

// postponed follows the news that the head of a line has to wait. What its lane has saved may now be lent out.
func (s *savings) postponed(w *waiter) {
	for _, resource := range s.savedBy(w) {
		s.room.wake(resource)
	}
}

func (s *savings) canSave(resource call.Resource) bool {
	block := s.room.lines[resource].block
	isQuota := resource.Kind == call.OfScope && block != nil && block.Reason == call.VendorQuota
	return (resource.Kind == call.OfLimit || isQuota) && len(s.byResource[resource]) < maxSavers
}

func (s *savings) save(w *waiter, in, waitsFor call.Resource) {
	own := s.byLane[w.lane]
	if own == nil {
		own = &saver{lane: w.lane, waitsFor: waitsFor}
		s.byLane[w.lane] = own
	}
	pace := s.room.paces.of(w, in)
	saved := &saving{
		saver: own, in: in, turns: 1, keepFor: max(pace, minSaving),
		maxTurns: max(1, float64(pace)/float64(s.room.paces.interval(w, waitsFor))), // what the lane can use in one turn of the slower limit
	}
	saved.timer = time.AfterFunc(saved.keepFor, func() { s.lapse(saved) })
	own.savings = append(own.savings, saved)
	s.byResource[in] = append(s.byResource[in], saved)
}

func (s *savings) lapse(saved *saving) {
	s.room.mu.Lock()
	defer s.room.unlock()
	if own := saved.saver; slices.Contains(own.savings, saved) {
		head := s.room.waiters[s.room.queue.Lane(own.lane)[0]]
		s.room.paces.raise(head, own.waitsFor, 2*saved.keepFor)
		s.drop(saved)
	}
}

func (s *savings) drop(saved *saving) {
	saved.timer.Stop()
	same := func(other *saving) bool { return other == saved }
	saved.saver.savings = slices.DeleteFunc(saved.saver.savings, same)
	s.byResource[saved.in] = slices.DeleteFunc(s.byResource[saved.in], same)
	if len(s.byResource[saved.in]) == 0 {
		delete(s.byResource, saved.in)
	}
	if len(saved.saver.savings) == 0 {
		delete(s.byLane, saved.saver.lane)
	}
	s.room.wake(saved.in)
}

// left follows a call's leaving the queue.
func (s *savings) left(w *waiter, granted bool) {
	if granted {
		s.creditOthers(w)
	}
	own := s.byLane[w.lane]
	if own == nil {
		return
	}
	laneIsEmpty := len(s.room.queue.Lane(w.lane)) == 0
	for _, saved := range slices.Clone(own.savings) {
		if granted {
			saved.turns--
			saved.timer.Reset(saved.keepFor)
		}
		if laneIsEmpty || saved.turns < 1 {
			s.drop(saved)
		} else if !granted {
			s.room.wake(saved.in) // less may be saved now
		}
	}
}

// creditOthers gives the lanes that are away from a line the turns that they would have had there.
func (s *savings) creditOthers(granted *waiter) {
	if len(s.byResource) == 0 {
		return
	}
	for resource := range granted.call.Resources() {
		for _, saved := range s.byResource[resource] {
			if saved.saver.lane != granted.lane && saved.binds(granted) {
				calls := s.room.queue.Lane(saved.saver.lane)
				saved.turns += queue.Share(calls[0].Priority, granted.call.Priority)
				saved.turns = min(saved.turns, saved.maxTurns, float64(len(calls)))
			}
		}
	}
}
