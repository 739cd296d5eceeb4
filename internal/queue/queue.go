package queue

import (
	"cmp"
	"maps"
	"slices"

	"github.com/outpace-proxy/outpace/internal/call"
)

// Queue holds one vendor's waiting calls. A call must not change while it waits.
type Queue struct {
	lanes  map[string]*lane
	of     map[*call.Call]*lane
	lines  map[call.Resource]*line // a line may be empty, while lanes that have stood in it wait in others
	places places
	turns  uint64 // handed out so far
}

type lane struct {
	id     string
	calls  []*call.Call // by Seq, and never empty
	sums   []int64      // of the calls' costs, for each charge
	cost   int64        // the sum of the calls' Cost
	units  call.Amounts // the sum of the calls' Units
	line   *line
	passed []call.Resource // lines that it has headed since it was last tried
	joined []*line         // lines in which it has ever stood, at most one for each of its resources
	// turn is its caller's place among the callers of any line that it joins. It is
	// the same in all lines, so a lane loses nothing by waiting in another first.
	turn uint64

	lineIndex, placesIndex int
}

func (l *lane) head() *call.Call { return l.calls[0] }
func (l *lane) tail() *call.Call { return l.calls[len(l.calls)-1] }

func (l *lane) search(c *call.Call) int {
	i, _ := slices.BinarySearchFunc(l.calls, c.Seq, func(o *call.Call, seq uint64) int { return cmp.Compare(o.Seq, seq) })
	return i
}

func (l *lane) count(c *call.Call, sign int64) {
	l.cost += sign * c.Cost
	l.units.Add(c.Units, sign)
	for i, charge := range c.Charges {
		l.sums[i] += sign * charge.Cost
	}
}

// New returns an empty queue.
func New() *Queue {
	return &Queue{
		lanes:  make(map[string]*lane),
		of:     make(map[*call.Call]*lane),
		lines:  make(map[call.Resource]*line),
		places: newPlaces(),
	}
}

// Contended returns a resource of c's for which a line has formed.
func (q *Queue) Contended(c *call.Call) (call.Resource, bool) { return q.nextLine(c, nil) }

func (q *Queue) nextLine(c *call.Call, passed []call.Resource) (call.Resource, bool) {
	for r := range c.Resources() {
		if q.formed(r) != nil && !slices.Contains(passed, r) {
			return r, true
		}
	}
	return call.Resource{}, false
}

// Add puts c in its lane, and returns the line in which that stands: the line
// for r, if the lane is new.
func (q *Queue) Add(c *call.Call, r call.Resource) call.Resource {
	id := c.Lane()
	l := q.lanes[id]
	if l == nil {
		l = &lane{id: id, sums: make([]int64, len(c.Charges)), turn: q.nextTurn()}
		q.lanes[id] = l
	}
	q.of[c] = l
	l.calls = slices.Insert(l.calls, l.search(c), c)
	l.count(c, +1)
	if l.line == nil {
		q.join(l, r)
	} else {
		l.line.put(l, c)
	}
	q.places.change(l, c, +1)
	return l.line.resource
}

// Remove takes c out, and returns the line in which it stood. A granted call
// uses up the turn of its priority and its caller, in every line that it passed.
func (q *Queue) Remove(c *call.Call, granted bool) call.Resource {
	l := q.of[c]
	delete(q.of, c)
	line := l.line
	if i := l.search(c); i == 0 {
		l.calls[0] = nil
		l.calls = l.calls[1:]
	} else {
		l.calls = slices.Delete(l.calls, i, i+1)
	}
	l.count(c, -1)
	if len(l.calls) == 0 {
		line.remove(l, c)
		q.forget(l)
	} else {
		line.put(l, c)
	}
	q.places.change(l, c, -1)
	if granted {
		l.passed, l.turn = l.passed[:0], q.nextTurn()
		for r := range c.Resources() {
			if passed := q.lines[r]; passed != nil {
				passed.served(c, l.turn)
			}
		}
	}
	return line.resource
}

// Head returns the call whose turn it is in the line for r, or nil.
func (q *Queue) Head(r call.Resource) *call.Call {
	if line := q.formed(r); line != nil {
		return line.next().head()
	}
	return nil
}

// Line returns the resource for which c stands in line.
func (q *Queue) Line(c *call.Call) call.Resource { return q.of[c].line.resource }

// Pass sends the lane of c, which heads its line, on to the next line that it
// has to pass. It reports false if there is none, and c may be tried. The lane
// need not pass the lines for the resources in which it has room saved.
func (q *Queue) Pass(c *call.Call, saved ...call.Resource) (call.Resource, bool) {
	l := q.of[c]
	for _, r := range append(saved, l.line.resource) {
		if !slices.Contains(l.passed, r) {
			l.passed = append(l.passed, r)
		}
	}
	r, ok := q.nextLine(c, l.passed)
	if ok {
		l.line.remove(l, c)
		q.join(l, r)
	}
	return r, ok
}

// Park puts the lane of c, which was tried, in line for what refused it.
func (q *Queue) Park(c *call.Call, r call.Resource) {
	l := q.of[c]
	if l.line.resource != r {
		l.line.remove(l, c)
		q.join(l, r)
		if l.line.next() == l {
			return // it is tried there at once; passing the other lines again would never end
		}
	}
	l.passed = l.passed[:0]
}

// Lane returns the calls of the lane with this id, oldest first. The slice is
// valid until the queue changes.
func (q *Queue) Lane(id string) []*call.Call {
	if l := q.lanes[id]; l != nil {
		return l.calls
	}
	return nil
}

// Victim returns the call to shed from a full queue, which must not be empty.
func (q *Queue) Victim() *call.Call { return q.places.victim() }

// Forecast returns a claim for c and the calls that will surely go before it:
// those ahead in its lane, and one for each rival in line for the same resource.
func (q *Queue) Forecast(c *call.Call) *call.Claim {
	l := q.of[c]
	ahead := int64(l.search(c))
	// That the calls ahead cost the lane's mean is exact for its last call.
	inLane := func(sum, own int64) int64 {
		if ahead == 0 {
			return 0
		}
		return int64(float64(sum-own) * float64(ahead) / float64(len(l.calls)-1))
	}
	claim := c.Claim
	rivals, first := q.rivals(l, call.Resource{Kind: call.OfScope, Key: c.Scope})
	claim.Calls += ahead + rivals
	claim.Cost += inLane(l.cost, c.Cost) + rivals*min(c.Cost, first.Cost)
	claim.Units = maps.Clone(c.Units)
	for formula, own := range c.Units {
		others := inLane(l.units[formula].Total, own.Total) + rivals*min(own.Total, first.Units[formula].Total)
		claim.Units[formula] = call.Amount{Total: own.Total + others}
	}
	claim.Charges = slices.Clone(c.Charges)
	for i, charge := range c.Charges {
		rivals, first := q.rivals(l, call.Resource{Kind: call.OfLimit, Key: charge.Key})
		claim.Charges[i].Cost += inLane(l.sums[i], charge.Cost) + rivals*min(charge.Cost, first.ChargeFor(charge.Key).Cost)
	}
	return &claim
}

// rivals counts the heads that go before l's in the line for r, and returns
// the first call there as a sample of their cost.
func (q *Queue) rivals(l *lane, r call.Resource) (int64, *call.Call) {
	line := q.formed(r)
	if line == nil {
		return 0, l.head()
	}
	return int64(line.rivals(l)), line.next().head()
}

func (q *Queue) nextTurn() uint64 {
	q.turns++
	return q.turns
}

// formed returns the line for r if a lane stands in it, or else nil.
func (q *Queue) formed(r call.Resource) *line {
	if line := q.lines[r]; line != nil && !line.empty() {
		return line
	}
	return nil
}

func (q *Queue) join(l *lane, r call.Resource) {
	if q.lines[r] == nil {
		q.lines[r] = &line{resource: r}
	}
	l.line = q.lines[r]
	isNew := !slices.Contains(l.joined, l.line)
	if isNew {
		l.joined = append(l.joined, l.line)
		l.line.members++
	}
	l.line.catchUp(l.head().Priority, isNew)
	l.line.put(l, l.head())
}

// forget drops a lane that has no calls left, and the lines that only it had joined.
func (q *Queue) forget(l *lane) {
	delete(q.lanes, l.id)
	for _, line := range l.joined {
		if line.members--; line.members == 0 {
			delete(q.lines, line.resource)
		}
	}
}
