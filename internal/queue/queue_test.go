package queue_test

import (
	"flag"
	"math"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/outpace-proxy/outpace/internal/call"
	"github.com/outpace-proxy/outpace/internal/queue"
)

func init() { _ = flag.Set("rapid.seed", "1") } // the command line wins

var (
	scope   = call.Resource{Kind: call.OfScope, Key: 100}
	weights = [...]float64{call.High: 16, call.Normal: 4, call.Background: 1}
)

func limitOf(key call.Key) call.Resource { return call.Resource{Kind: call.OfLimit, Key: key} }

// room is a queue that numbers its calls, as a gate does.
type room struct {
	*queue.Queue
	seq uint64
}

func newRoom() *room { return &room{Queue: queue.New()} }

// wait adds a call that is charged to each key, and held up by the first.
func (r *room) wait(p call.Priority, caller string, cost int64, keys ...call.Key) *call.Call {
	r.seq++
	c := &call.Call{Priority: p, Caller: caller, Seq: r.seq, Claim: call.Claim{Host: 200, Scope: scope.Key, Calls: 1, Cost: cost}}
	for _, key := range keys {
		c.Charges = append(c.Charges, call.Charge{Key: key, Cost: cost})
	}
	r.Add(c, limitOf(keys[0]))
	return c
}

func (r *room) grant(key call.Key) *call.Call {
	c := r.Head(limitOf(key))
	if c != nil {
		r.Remove(c, true)
	}
	return c
}

func (r *room) wantGrants(t *testing.T, key call.Key, want ...*call.Call) {
	t.Helper()
	for i, c := range append(want, nil) {
		if got := r.grant(key); got != c {
			t.Fatalf("grant %d went to %+v, want %+v", i+1, got, c)
		}
	}
}

// unfairness is how far, in grants, any priority strays from its weighted share
// of any opening stretch of grants, throughout which all of waiting had calls.
func unfairness(grants, waiting []call.Priority) (worst float64) {
	var total float64
	for _, p := range waiting {
		total += weights[p]
	}
	var got [len(weights)]float64
	for i, granted := range grants {
		got[granted]++
		for _, p := range waiting {
			worst = max(worst, math.Abs(got[p]-float64(i+1)*weights[p]/total))
		}
	}
	return worst
}

const fair = 2 // grants

func TestUnfairnessIsDetected(t *testing.T) {
	all := []call.Priority{call.High, call.Normal, call.Background}
	for name, cycle := range map[string][]call.Priority{
		"strict priority": {call.High},
		"equal turns":     all,
		"16:4:0":          {call.High, call.High, call.High, call.High, call.Normal},
	} {
		if got := unfairness(slices.Repeat(cycle, 42), all); got <= fair {
			t.Errorf("%s passes as fair, straying by %v", name, got)
		}
	}
}

func TestPrioritiesShareSixteenFourOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		priorities := rapid.SampledFrom([]call.Priority{call.High, call.Normal, call.Background})
		waiting := rapid.SliceOfNDistinct(priorities, 1, 3, rapid.ID).Draw(t, "waiting")
		r := newRoom()
		// One priority has the line to itself at first, which earns the others nothing.
		for i, p := range waiting {
			for range rapid.IntRange(2, 5).Draw(t, "calls") {
				r.wait(p, rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "caller"), 1, 1)
			}
			if i == 0 {
				for range rapid.IntRange(0, 100).Draw(t, "alone") {
					r.wait(p, r.grant(1).Caller, 1, 1)
				}
			}
		}
		var grants []call.Priority
		for range 210 {
			c := r.grant(1)
			grants = append(grants, c.Priority)
			r.wait(c.Priority, c.Caller, 1, 1)
		}
		if got := unfairness(grants, waiting); got > fair {
			t.Fatalf("strays by %v grants: %v", got, grants)
		}
	})
}

func TestCallersTakeTurns(t *testing.T) {
	r := newRoom()
	for _, name := range "aaaabbc" {
		r.wait(call.Normal, string(name), 1, 1)
	}
	var got strings.Builder
	for c := r.grant(1); c != nil; c = r.grant(1) {
		got.WriteString(c.Caller)
	}
	if got.String() != "abcabaa" {
		t.Errorf("turns went %s", &got)
	}
}

func TestOneCallersCallsGoInOrderOfArrival(t *testing.T) {
	r := newRoom()
	retried, costly := r.wait(call.Normal, "a", 1, 1), r.wait(call.Normal, "a", 50, 1, 2)
	gone, last := r.wait(call.Normal, "a", 1, 1), r.wait(call.Normal, "a", 1, 1)
	r.Remove(gone, false)
	r.Add(r.grant(1), limitOf(1))
	r.wantGrants(t, 1, retried, costly, last)
}

func TestLeavingUsesNoTurn(t *testing.T) {
	r := newRoom()
	gone, a, b := r.wait(call.Normal, "a", 1, 1), r.wait(call.Normal, "a", 1, 1), r.wait(call.Normal, "b", 1, 1)
	r.Remove(gone, false)
	r.wantGrants(t, 1, a, b)
}

func TestKeysWaitApart(t *testing.T) {
	r := newRoom()
	first, second := r.wait(call.Normal, "a", 1, 1), r.wait(call.Normal, "a", 1, 2)
	r.wantGrants(t, 2, second)
	if on, ok := r.Contended(second); ok {
		t.Errorf("key 2 is contended on %v", on)
	}
	if on, ok := r.Contended(first); !ok || on != limitOf(1) {
		t.Errorf("Contended = %v, %v; want key 1", on, ok)
	}
}

func TestALanePassesEachLineOnceForEachTry(t *testing.T) {
	r := newRoom()
	r.wait(call.Normal, "other", 1, 1) // keeps the first line formed
	costly := r.wait(call.Normal, "costly", 50, 2)
	c := r.wait(call.High, "a", 1, 1, 2)
	for range 2 {
		if to, ok := r.Pass(c); !ok || to != limitOf(2) || r.Line(c) != to {
			t.Fatalf("Pass = %v, %v; want the second line", to, ok)
		}
		if to, ok := r.Pass(c); ok {
			t.Fatalf("sent on to %v after passing every line", to)
		}
		r.Park(c, limitOf(1))
		if to, ok := r.Pass(c); ok {
			t.Fatalf("sent back to %v before it could come to rest", to)
		}
		r.Park(c, limitOf(1))
	}
	r.Park(c, scope)
	if r.Head(scope) != c || r.Head(limitOf(2)) != costly {
		t.Error("the lane is not in the line where it was parked")
	}
}

func TestVictimIsTheNewestOfTheLowestAndHeaviest(t *testing.T) {
	r := newRoom()
	background := r.wait(call.Background, "a", 1, 1)
	a1, a2, otherKey := r.wait(call.Normal, "a", 1, 1), r.wait(call.Normal, "a", 1, 1), r.wait(call.Normal, "a", 1, 2)
	b := r.wait(call.Normal, "b", 1, 1)
	h1, h2 := r.wait(call.High, "a", 1, 1), r.wait(call.High, "a", 1, 1)
	for i, want := range []*call.Call{background, a2, otherKey, b, a1, h2, h1} {
		if got := r.Victim(); got != want {
			t.Fatalf("victim %d is call %d, want %d", i+1, got.Seq, want.Seq)
		}
		r.Remove(want, false)
	}
}

func TestForecastCountsWhatGoesFirst(t *testing.T) {
	r := newRoom()
	first, second, third := r.wait(call.Normal, "a", 2, 1), r.wait(call.Normal, "a", 2, 1), r.wait(call.Normal, "a", 7, 1)
	rival, elsewhere := r.wait(call.Normal, "b", 3, 1), r.wait(call.Normal, "a", 9, 2)
	r.wait(call.Background, "c", 1, 1)
	for c, want := range map[*call.Call]int64{first: 2, third: 11, rival: 5, elsewhere: 9} {
		if got := r.Forecast(c).Charges[0].Cost; got != want {
			t.Errorf("call %d is forecast to need %d, want %d", c.Seq, got, want)
		}
	}
	if got := r.Forecast(third); got.Calls != 3 || got.Cost != 11 || third.Charges[0].Cost != 7 {
		t.Errorf("Forecast = %+v, and left the call as %+v", got, third)
	}
	if got := r.Forecast(second).Calls; got != 2 {
		t.Errorf("the second call is forecast as number %d", got)
	}
}

func TestEveryCallComesOutOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r, keys := newRoom(), rapid.Custom(func(t *rapid.T) call.Key { return call.Key(rapid.IntRange(1, 3).Draw(t, "key")) })
		var waiting []*call.Call
		out := func(c *call.Call) {
			i := slices.Index(waiting, c)
			if i < 0 {
				t.Fatalf("call %d came out twice", c.Seq)
			}
			waiting = slices.Delete(waiting, i, i+1)
		}
		for range 100 {
			switch op, head := rapid.IntRange(0, 5).Draw(t, "op"), r.Head(limitOf(keys.Draw(t, "line"))); {
			case op < 2 || head == nil:
				p, caller := call.Priority(rapid.IntRange(0, 2).Draw(t, "priority")), rapid.SampledFrom([]string{"a", "b"}).Draw(t, "caller")
				c := r.wait(p, caller, 1, rapid.SliceOfNDistinct(keys, 1, 3, rapid.ID).Draw(t, "keys")...)
				waiting = append(waiting, c)
				if r.Forecast(c).Charges[0].Cost > int64(len(waiting)) {
					t.Fatalf("the forecast %+v exceeds all %d waiting calls", r.Forecast(c), len(waiting))
				}
			case op == 2:
				r.Pass(head)
			case op == 3:
				r.Park(head, limitOf(head.Charges[0].Key))
			case op == 4:
				r.Remove(head, true)
				out(head)
			default:
				out(r.Victim())
				r.Remove(r.Victim(), false)
			}
		}
		for key := range call.Key(4) {
			for c := r.grant(key); c != nil; c = r.grant(key) {
				out(c)
			}
		}
		if len(waiting) > 0 {
			t.Fatalf("%d calls are in no line", len(waiting))
		}
		if left := r.Remembered(); left > 0 {
			t.Fatalf("the empty queue keeps %d lanes and lines", left)
		}
	})
}
