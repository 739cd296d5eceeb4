package replicated_test

import (
	"context"
	"testing"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
	"github.com/outpace-proxy/outpace/internal/quota"
	"github.com/outpace-proxy/outpace/internal/quota/quotatest"
)

var plainKey = plain().Charges[0].Key

func (n node) takeFor(t *testing.T, key call.Key, cost int64) quota.Grant {
	t.Helper()
	claim := plain()
	claim.Charges[0].Key, claim.Charges[0].Cost = key, cost
	g, block, err := quotatest.Take(t.Context(), n, claim)
	if g == nil {
		t.Fatalf("no grant: %+v, %v", block, err)
	}
	return g
}

// beginShare cuts the node off, and has it notice that without spending anything.
func (n node) beginShare(t *testing.T) {
	t.Helper()
	n.set(cut)
	n.takeFor(t, plainKey+4, 1).Cancel()
}

// fillSlots opens calls until one is refused.
func (n node) fillSlots(claim *call.Claim) (open []quota.Grant) {
	for {
		g, _, _ := quotatest.Take(context.Background(), n, claim)
		if g == nil {
			return open
		}
		open = append(open, g)
	}
}

func TestACallThatHasYetToArriveWhenAShareBegins(t *testing.T) {
	bubble(t, "counts from its arrival", func(t *testing.T) {
		_, n := cluster(t, 1, limited(0, 1, "2/s"))
		slow := n[0].take(t)
		n[0].set(cut)
		n[0].take(t).Cancel()
		time.Sleep(5 * time.Second)
		end(slow, success)
		n[0].wantRoom(t, 1, call.Rate)
	})
	bubble(t, "counts only by the share's fraction", func(t *testing.T) {
		_, n := cluster(t, 1, limited(0, 0.25, "100/h"))
		var open []quota.Grant
		for range 28 {
			open = append(open, n[0].take(t))
		}
		n[0].set(cut)
		n[0].send(t, 1)
		for _, g := range open {
			end(g, success)
		}
		n[0].wantRoom(t, 17, call.Rate)
	})
	bubble(t, "counts once", func(t *testing.T) {
		_, n := cluster(t, 1, limited(0, 1, "10/h"))
		slow := n[0].take(t)
		n[0].set(cut)
		n[0].send(t, 1)
		end(slow, success)
		n[0].wantRoom(t, 8, call.Rate)
	})
	bubble(t, "counts by that fraction of a large cost", func(t *testing.T) {
		_, n := cluster(t, 1, limited(0, 0.25, "100/h"))
		costly := n[0].takeFor(t, plainKey, 28)
		n[0].beginShare(t)
		end(costly, success)
		n[0].wantRoom(t, 18, call.Rate)
	})
	bubble(t, "is settled by the whole difference", func(t *testing.T) {
		for actual, room := range map[int64]int{28: 14, 32: 10, 25: 17, 3: 21} {
			_, n := cluster(t, 1, limited(0, 0.25, "100/h"))
			costly := n[0].takeFor(t, plainKey, 28)
			n[0].beginShare(t)
			costly.Answer(t.Context(), &success)
			n[0].send(t, 4)
			costly.Settle(0, actual)
			costly.Finish()
			n[0].wantRoom(t, room, call.Rate)
		}
	})
	bubble(t, "holds its own key's room, whatever other keys have open", func(t *testing.T) {
		_, n := cluster(t, 1, limited(0, 0.5, "2/s"))
		var open []quota.Grant
		for range 2 {
			open = append(open, n[0].take(t), n[0].takeFor(t, plainKey+8, 1))
		}
		n[0].beginShare(t)
		time.Sleep(5 * time.Second)
		for _, g := range open {
			end(g, success)
		}
		n[0].wantRoom(t, 0, call.Rate)
	})
	bubble(t, "holds its room beside an older call that arrives first", func(t *testing.T) {
		_, n := cluster(t, 1, limited(0, 0.5, "2/s"))
		older, newer := n[0].take(t), n[0].take(t)
		n[0].beginShare(t)
		end(older, success)
		time.Sleep(5 * time.Second)
		n[0].wantRoom(t, 0, call.Rate)
		end(newer, success)
	})
	bubble(t, "holds its room beside a newer call that has arrived", func(t *testing.T) {
		rules := limited(0, 0.5, "2/s")
		rules.Limits[""].Rates[0].Margin = 50 * time.Millisecond
		_, n := cluster(t, 1, rules)
		slow := n[0].take(t)
		n[0].take(t).Arrive(time.Second)
		n[0].beginShare(t)
		time.Sleep(5 * time.Second)
		n[0].wantRoom(t, 0, call.Rate)
		end(slow, success)
	})
}

func TestAShareOfSlotsThatOtherNodesHold(t *testing.T) {
	// Of 12 slots, each node has a share of 4. A fourth node is one that a rolling deploy has added.
	for name, tc := range map[string]struct{ open, room []int }{
		"one node has all":              {open: []int{12, 0, 0}, room: []int{0, 0, 0}},
		"one node has half":             {open: []int{6, 0, 0}, room: []int{0, 2, 2}},
		"each node has a few":           {open: []int{1, 1, 1}, room: []int{3, 3, 3}},
		"one node has its share":        {open: []int{4, 0, 0}, room: []int{0, 4, 4}},
		"each node has its share":       {open: []int{4, 4, 4}, room: []int{0, 0, 0}},
		"one is above and one is below": {open: []int{5, 2, 0}, room: []int{0, 1, 1}},
		"a fourth node finds all taken": {open: []int{4, 4, 4, 0}, room: []int{0, 0, 0, 0}},
		"four nodes have all":           {open: []int{3, 3, 3, 3}, room: []int{0, 0, 0, 0}},
		"two of four nodes are idle":    {open: []int{4, 4, 0, 0}, room: []int{0, 0, 1, 1}},
	} {
		bubble(t, name, func(t *testing.T) {
			_, n := cluster(t, len(tc.open), limited(12, 1.0/3))
			open := make([][]quota.Grant, len(n))
			for i, count := range tc.open {
				for range count {
					open[i] = append(open[i], n[i].take(t))
				}
			}
			time.Sleep(2 * heartbeat)
			for i := range n {
				n[i].beginShare(t)
			}
			for i, want := range tc.room {
				more := n[i].fillSlots(plain())
				if open[i] = append(open[i], more...); len(more) != want {
					t.Errorf("node %d opened %d more calls, want %d", i, len(more), want)
				}
			}
			time.Sleep(15*time.Second + time.Millisecond)
			for i := range n {
				for _, g := range open[i] {
					end(g, success)
				}
				if got := len(n[i].fillSlots(plain())); got != 4 {
					t.Errorf("after a lease, node %d opened %d calls, want its 4", i, got)
				}
			}
		})
	}
}

func TestANodeThatHasLeftTakesNothingFromAShareOfSlots(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		_, n := cluster(t, 4, limited(12, 1.0/3))
		end(n[3].take(t), success)
		time.Sleep(2 * heartbeat)
		n[3].Close()
		for range 4 {
			n[0].take(t)
		}
		time.Sleep(2 * heartbeat)
		n[1].beginShare(t)
		if got := len(n[1].fillSlots(plain())); got != 4 {
			t.Errorf("the node opened %d calls, want its 4", got)
		}
	})
}

func TestSharesThatAreRoundedUpLeaveRoomForOpenCalls(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		_, n := cluster(t, 3, limited(2, 1.0/3))
		n[0].take(t)
		n[1].take(t)
		time.Sleep(2 * heartbeat)
		n[2].beginShare(t)
		n[2].wantRoom(t, 0, call.Concurrency)
	})
}

func TestAnAdaptiveCapDoesNotRaiseAShareOfSlots(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		_, n := cluster(t, 1, limited(12, 0.25))
		n[0].beginShare(t)
		capped := plain()
		capped.Charges[0].Slots = 10
		if got := len(n[0].fillSlots(capped)); got != 3 {
			t.Errorf("the node opened %d calls, want its 3", got)
		}
	})
}
