package queue

import (
	"github.com/outpace-proxy/outpace/internal/call"
	"github.com/outpace-proxy/outpace/internal/heap"
)

// load ranks who takes up the queue's places, so that a full queue sheds the
// newest call of the lowest priority's heaviest caller and lane.
type load struct {
	shares map[shareID]*share
	worst  heap.Heap[*share]
}

type shareID struct {
	priority call.Priority
	caller   string
}

type share struct {
	shareID
	calls int
	lanes heap.Heap[*lane]
	place int
}

func newLoad() load {
	return load{make(map[shareID]*share), heap.New(shedBefore, func(s *share) *int { return &s.place })}
}

func shedBefore(a, b *share) bool {
	switch {
	case a.priority != b.priority:
		return a.priority > b.priority
	case a.calls != b.calls:
		return a.calls > b.calls
	}
	return heavier(a.lanes.Top(), b.lanes.Top())
}

func heavier(a, b *lane) bool {
	if len(a.calls) != len(b.calls) {
		return len(a.calls) > len(b.calls)
	}
	return a.tail().Seq > b.tail().Seq
}

// change notes that c has joined (+1) or left (-1) its lane l.
func (d *load) change(l *lane, c *call.Call, by int) {
	if c.Job {
		return
	}
	id := shareID{c.Priority, c.Caller}
	s := d.shares[id]
	if s == nil {
		s = &share{shareID: id, lanes: heap.New(heavier, func(l *lane) *int { return &l.loadPlace })}
		d.shares[id] = s
	}
	if len(l.calls) == 0 {
		s.lanes.Remove(l)
	} else {
		s.lanes.Put(l)
	}
	if s.calls += by; s.calls == 0 {
		delete(d.shares, id)
		d.worst.Remove(s)
	} else {
		d.worst.Put(s)
	}
}

func (d *load) victim() *call.Call { return d.worst.Top().lanes.Top().tail() }
