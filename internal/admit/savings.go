package admit

import (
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
// one turn of its own limit, and a call that waits an hour for its own key holds
// nothing that others need.
//
// A limit can have a fast part beside its slow one, such as slots beside a daily
// rate. Room in a part that will have it back before the lane comes is lent to
// others. So all lanes take the parts in the same order, and no two wait for each other.
//
// A slot's pace is only a guess, so every saving lapses. The lane then treats the
// limit that kept it waiting as slower, and keeps only the parts that are slower still.
//
// The waiting room's lock guards it.
type savings struct {
	room       *waitingRoom
	byResource map[call.Resource][]*saving // oldest first
	byLane     map[string]*saver
	suspended  bool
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
	lapses          int // since the lane's last grant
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

func (s *savings) headOf(own *saver) *waiter { return s.room.waiters[s.room.queue.Lane(own.lane)[0]] }

// binds reports whether a call of another lane must leave the saved room alone.
//
// One that also needs what the saver waits for is put in order by that line, so it may
// overtake the saver. After that, the saver's first call has to let only one kind go
// before it: an older call that has been overtaken too.
func (s *savings) binds(saved *saving, w *waiter) bool {
	if !w.call.Needs(saved.saver.waitsFor) {
		return true
	}
	head := s.headOf(saved.saver)
	return head.overtaken && (!w.overtaken || head.call.Seq < w.call.Seq)
}

// giveWay reports whether the waiter has to let an overtaken lane go first in a resource.
// If so, it drops the waiter's own savings, since that lane may be waiting for them.
func (s *savings) giveWay(w *waiter, in call.Resource) bool {
	for other := range s.ahead(w, in) {
		if w.call.Needs(other.saver.waitsFor) {
			s.dropAll(w.lane)
			return true
		}
	}
	return false
}

// moved follows a lane's going from the head of one line to another line.
func (s *savings) moved(w *waiter, from, to call.Resource) {
	if s.giveWay(w, to) {
		return
	}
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
	if !stepsAside && s.canSave(w, from) && s.room.paces.slower(w, from, to) {
		s.save(w, from, to)
	}
}

// slept follows a refusal at the head of a line. If the wait is known to be
// short, the lane also keeps the faster limits whose lines it has just passed:
// another call that went in between would only put those out of step with this one.
func (s *savings) slept(w *waiter, block *quota.Block) {
	if s.giveWay(w, block.On) || block.Reason != call.Rate || block.Wait <= 0 || len(w.call.Charges) < 2 {
		return
	}
	saved := s.savedBy(w)
	for resource := range w.call.Resources() {
		contended := s.room.lines[resource] != nil && resource != block.On && !slices.Contains(saved, resource)
		if contended && s.canSave(w, resource) && block.Wait <= s.room.paces.slowest(w, resource)*3/2 {
			s.save(w, resource, block.On)
		}
	}
}

// suspend drops all savings, and allows no new ones until resume. Without savings, the lanes always come to rest.
func (s *savings) suspend() {
	s.suspended = true
	for lane := range s.byLane {
		s.dropAll(lane)
	}
}

func (s *savings) resume() { s.suspended = false }

func (s *savings) canSave(w *waiter, resource call.Resource) bool {
	if s.suspended || s.room.triedTooOften(w) {
		return false
	}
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
	saved := &saving{
		saver: own, in: in, turns: 1, keepFor: max(s.room.paces.fastest(w, in), minSaving),
		maxTurns: max(1, float64(s.room.paces.current(w, in))/float64(s.room.paces.interval(w, waitsFor))), // what the lane can use in one turn of the slower limit
	}
	saved.timer = time.AfterFunc(saved.keepFor, func() { s.lapse(saved) })
	own.savings = append(own.savings, saved)
	s.byResource[in] = append(s.byResource[in], saved)
}

func (s *savings) lapse(saved *saving) {
	s.room.mu.Lock()
	defer s.room.unlock()
	own := saved.saver
	if !slices.Contains(own.savings, saved) {
		return
	}
	saved.lapses++
	head, longer := s.headOf(own), saved.keepFor<<saved.lapses
	s.room.paces.raise(head, own.waitsFor, longer)
	if !s.room.paces.slower(head, saved.in, own.waitsFor) {
		s.drop(saved)
		return
	}
	saved.timer.Reset(longer)
	s.room.wake(saved.in)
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

func (s *savings) dropAll(lane string) {
	for s.byLane[lane] != nil {
		s.drop(s.byLane[lane].savings[0])
	}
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
			saved.lapses = 0
			saved.timer.Reset(saved.keepFor)
		}
		if laneIsEmpty || saved.turns < 1 {
			s.drop(saved)
		} else if !granted {
			s.room.wake(saved.in) // less may be saved now
		}
	}
}

// creditOthers gives the lanes that are away from a line the turns that they would have had there,
// or notes that they have been overtaken.
func (s *savings) creditOthers(granted *waiter) {
	if len(s.byResource) == 0 {
		return
	}
	for resource := range granted.call.Resources() {
		for _, saved := range s.byResource[resource] {
			switch calls := s.room.queue.Lane(saved.saver.lane); {
			case saved.saver.lane == granted.lane:
			case s.binds(saved, granted):
				saved.turns += queue.Share(calls[0].Priority, granted.call.Priority)
				saved.turns = min(saved.turns, saved.maxTurns, float64(len(calls)))
			default:
				s.headOf(saved.saver).overtaken = true
			}
		}
	}
}
