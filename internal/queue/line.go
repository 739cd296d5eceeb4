package queue

import (
	"github.com/outpace-proxy/outpace/internal/call"
	"github.com/outpace-proxy/outpace/internal/heap"
)

// strides are how far a grant moves each priority's clock: 16:4:1, inverted.
var strides = [...]uint64{call.High: 1, call.Normal: 4, call.Background: 16}

// line is the lanes that wait for one resource. Where a method takes a call,
// it is one of the lane's, and gives its priority and caller.
type line struct {
	resource call.Resource
	classes  [len(strides)]class
	clock    uint64 // the due time of the class served last
	members  int    // the waiting lanes that stand here or have stood here
}

// class is a line's lanes of one priority.
type class struct {
	due    uint64
	byName map[string]*caller
	byTurn heap.Heap[*caller]
}

type caller struct {
	turn  uint64
	lanes heap.Heap[*lane]
	index int
}

// catchUp takes away the credit that a priority would have earned while it had no lane here.
// A lane that is new to the line waits one stride. One that comes back may have its turn at once.
func (n *line) catchUp(priority call.Priority, isNew bool) {
	k, due := &n.classes[priority], n.clock
	if isNew {
		due += strides[priority]
	}
	if len(k.byName) == 0 {
		k.due = max(k.due, due)
	}
}

// put adds l, or moves it after its head changed.
func (n *line) put(l *lane, c *call.Call) {
	k := &n.classes[c.Priority]
	if k.byName == nil {
		k.byName = make(map[string]*caller)
		k.byTurn = heap.New(func(a, b *caller) bool { return a.turn < b.turn }, func(w *caller) *int { return &w.index })
	}
	who := k.byName[c.Caller]
	if who == nil {
		who = &caller{turn: l.turn, lanes: heap.New(
			func(a, b *lane) bool { return a.head().Seq < b.head().Seq },
			func(l *lane) *int { return &l.lineIndex })}
		k.byName[c.Caller] = who
		k.byTurn.Put(who)
	}
	who.lanes.Put(l)
}

func (n *line) remove(l *lane, c *call.Call) {
	k := &n.classes[c.Priority]
	who := k.byName[c.Caller]
	who.lanes.Remove(l)
	if who.lanes.Len() == 0 {
		delete(k.byName, c.Caller)
		k.byTurn.Remove(who)
	}
}

// Share is how many grants one priority gets for each grant of another, while both have calls waiting.
func Share(of, per call.Priority) float64 { return float64(strides[per]) / float64(strides[of]) }

func (n *line) served(c *call.Call, nextTurn uint64) {
	k := &n.classes[c.Priority]
	n.clock = max(n.clock, k.due)
	k.due += strides[c.Priority]
	if who := k.byName[c.Caller]; who != nil {
		who.turn = nextTurn
		k.byTurn.Put(who)
	}
}

func (n *line) empty() bool { return n.nextClass() == nil }

func (n *line) next() *lane { return n.nextClass().byTurn.Top().lanes.Top() }

func (n *line) nextClass() (next *class) {
	for i := range n.classes {
		if k := &n.classes[i]; len(k.byName) > 0 && (next == nil || k.due < next.due) {
			next = k
		}
	}
	return next
}

// rivals counts one head for each other caller of l's priority or above, and
// for each other lane of its own caller. A lane that heads the line has none.
func (n *line) rivals(l *lane) (count int) {
	if n.next() == l {
		return 0
	}
	c := l.head()
	for p := range c.Priority + 1 {
		count += len(n.classes[p].byName)
	}
	if who := n.classes[c.Priority].byName[c.Caller]; who != nil {
		count += who.lanes.Len() - 1
	}
	if l.line == n {
		count--
	}
	return count
}
