package admit

import (
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
	"github.com/outpace-proxy/outpace/internal/quota"
)

// stream is a flood of calls that need some limits and hold their slots for some time.
type stream struct {
	priority call.Priority
	limits   []string
	workers  int
	hold     time.Duration
}

// compete returns the grants that each stream gets in some time, under limits named a, b and c.
func compete(t *testing.T, d time.Duration, kinds []kind, streams ...stream) (grants []int64) {
	synctest.Test(t, func(t *testing.T) {
		p := newPolicy()
		for i, k := range kinds {
			name := string(rune('a' + i))
			p.Rules.Limits[name] = k.named(name)
		}
		f, counts := newFixture(p), make([]atomic.Int64, len(streams))
		for i, s := range streams {
			f.flood(t, s.workers, needing(s.priority, strconv.Itoa(i), 1, s.limits...), holding(s.hold, &counts[i]))
			time.Sleep(17 * ms)
		}
		time.Sleep(d)
		for i := range counts {
			grants = append(grants, counts[i].Load())
		}
	})
	return grants
}

func TestALaneThatComesBackToItsSavedRoomKeepsItsTurn(t *testing.T) {
	for _, b := range []kind{{slots: 2, rates: []string{"5/s burst 1", "100000/day calendar"}}, {rates: []string{"5/s burst 1", "10000/h"}}, {slots: 1}} {
		grants := compete(t, time.Minute, []kind{{slots: 1, rates: []string{"10000/h"}}, b},
			stream{call.Normal, []string{"b"}, 5, 311 * ms},
			stream{call.High, []string{"a"}, 3, 310 * ms},
			stream{call.Normal, []string{"a", "b"}, 3, 310 * ms})
		if grants[2] < 10 {
			t.Errorf("beside %v, the calls that need both limits got %d grants", b, grants[2])
		}
	}
}

func TestAHigherPriorityDoesNotTakeSavedRoomForEver(t *testing.T) {
	inSlot := compete(t, time.Minute, []kind{{rates: []string{"5/s burst 1", "100000/day calendar"}}, {slots: 2, rates: []string{"5/s burst 1"}}, {slots: 1}},
		stream{call.Normal, []string{"a"}, 5, 2300 * ms},
		stream{call.High, []string{"a", "b", "c"}, 1, 710 * ms},
		stream{call.Normal, []string{"a", "c"}, 3, 2300 * ms},
		stream{call.Normal, []string{"a"}, 3, 710 * ms},
		stream{call.Normal, []string{"a", "b", "c"}, 5, 130 * ms})
	inRate := compete(t, time.Minute, []kind{{rates: []string{"3/2s"}}, {rates: []string{"1/5s", "10000/h"}}},
		stream{call.Normal, []string{"a"}, 1, 310 * ms},
		stream{call.High, []string{"a", "b"}, 5, 710 * ms},
		stream{call.Normal, []string{"a", "b"}, 5, 130 * ms},
		stream{call.High, []string{"a"}, 3, 710 * ms})
	if slices.Min(inSlot) < 3 || slices.Min(inRate) == 0 {
		t.Errorf("the streams got %v grants of a slot, and %v of a rate", inSlot, inRate)
	}
}

func TestALaneThatWasOvertakenInASlowRateKeepsNoSlotIdle(t *testing.T) {
	grants := compete(t, time.Minute, []kind{{slots: 1}, {rates: []string{"1/20s"}}},
		stream{call.High, []string{"a"}, 3, 100 * ms},
		stream{call.Normal, []string{"a", "b"}, 2, 100 * ms},
		stream{call.High, []string{"a", "b"}, 2, 100 * ms})
	if grants[0] < 570 {
		t.Errorf("the streams got %v of the slot's 600 turns", grants)
	}
}

func TestARateWithRoomDoesNotGetTheSlotsBesideItSaved(t *testing.T) {
	both := stream{call.Normal, []string{"a", "b"}, 3, 310 * ms}
	grants := compete(t, time.Minute, []kind{{slots: 1, rates: []string{"10000/h"}}, {slots: 2, rates: []string{"10000/h"}}},
		stream{call.Normal, []string{"b"}, 5, 311 * ms}, stream{call.Normal, []string{"a"}, 3, 310 * ms}, both, both, both)
	if used := grants[0] + grants[2] + grants[3] + grants[4]; used < 370 {
		t.Errorf("b's two slots served %d calls of 387: %v", used, grants)
	}
}

func TestPrioritiesKeepTheirSharesOfTwoLimits(t *testing.T) {
	a, b, both := []string{"a"}, []string{"b"}, []string{"a", "b"}
	// Of the calls that need both limits, the first stream's priority should get four grants for each of the other's.
	for name, tc := range map[string]struct {
		limits  []kind
		streams []stream
	}{
		"all calls need both": {
			[]kind{{rates: []string{"2/s burst 1"}}, {slots: 1, rates: []string{"10000/h"}}},
			[]stream{{call.High, both, 3, 310 * ms}, {call.Normal, both, 1, 711 * ms}, {call.High, both, 3, 712 * ms}},
		},
		"the higher priority holds its slot for long": {
			[]kind{{slots: 1}, {rates: []string{"2/s burst 1"}}},
			[]stream{{call.Normal, both, 3, 9101 * ms}, {call.Background, both, 1, 9100 * ms}},
		},
		"other calls keep the faster rate full": {
			[]kind{{rates: []string{"1/5s"}}, {rates: []string{"3/2s"}}},
			[]stream{{call.High, both, 3, 310 * ms}, {call.Normal, both, 1, 711 * ms}, {call.Normal, b, 1, 312 * ms}},
		},
		"the slower rate takes minutes": {
			[]kind{{rates: []string{"3/2s"}}, {rates: []string{"1/2m"}}},
			[]stream{{call.High, both, 5, 710 * ms}, {call.Normal, both, 5, 130 * ms}, {call.Normal, a, 1, 310 * ms}, {call.High, a, 3, 710 * ms}},
		},
	} {
		grants := compete(t, time.Hour, tc.limits, tc.streams...)
		byPriority := make(map[call.Priority]int64)
		for i, s := range tc.streams {
			if slices.Equal(s.limits, both) {
				byPriority[s.priority] += grants[i]
			}
		}
		higher, lower := byPriority[tc.streams[0].priority], byPriority[tc.streams[1].priority]
		if higher < 3*lower || higher > 5*lower || lower == 0 {
			t.Errorf("%s: the streams got %v grants", name, grants)
		}
	}
}

func TestSlotsStayInUseWhileAnOvertakenCallWaitsForARate(t *testing.T) {
	grants := compete(t, 10*time.Minute, []kind{{slots: 2}, {rates: []string{"1/5s"}}},
		stream{call.High, []string{"a", "b"}, 3, 2300 * ms},
		stream{call.Normal, []string{"a"}, 3, 2301 * ms},
		stream{call.Normal, []string{"a", "b"}, 3, 312 * ms})
	if grants[0]+grants[1] < 500 || grants[2] < 15 {
		t.Errorf("the streams got %v grants, where the slots have room for 520 long calls", grants)
	}
}

func TestACallThatGivesWayKeepsNoRoomThatTheOtherWaitsFor(t *testing.T) {
	each := kind{slots: 2, rates: []string{"2/s burst 1", "100000/day calendar"}}
	grants := compete(t, 10*time.Minute, []kind{each, each},
		stream{call.High, []string{"a", "b"}, 3, 310 * ms},
		stream{call.Normal, []string{"b"}, 1, 311 * ms},
		stream{call.Normal, []string{"a", "b"}, 3, 312 * ms})
	if grants[0]+grants[1]+grants[2] < 1100 || slices.Min(grants) < 50 {
		t.Errorf("the streams got %v of b's 1200 turns", grants)
	}
}

// withSavedRoom returns a gate that has the limits c and d besides the given ones. The saver
// waits for d until 80 s, and has room saved in c meanwhile. The rival waits for that room.
func withSavedRoom(t *testing.T, limits ...*quota.Limit) (f *fixture, saver, rival *outcome) {
	f = newFixture(newPolicy(append(limits, kind{rates: []string{"1/m"}}.named("c"), kind{rates: []string{"1/30s"}}.named("d"))...))
	f.ask(t, needing(call.Normal, "early", 1, "c"), patient, succeed)
	saver = f.ask(t, needing(call.Normal, "saver", 1, "c", "d"), patient, succeed)
	rival = f.ask(t, needing(call.Normal, "rival", 1, "c"), patient, succeed)
	time.Sleep(50 * time.Second)
	f.ask(t, needing(call.Normal, "early", 1, "d"), patient, succeed)
	time.Sleep(12 * time.Second)
	return f, saver, rival
}

// The costly and the cheap call wake each other, by saving room and giving it up, until they may save no more.
func TestLanesThatChaseEachOtherComeToRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		each := kind{rates: []string{"3/5s"}}
		// A call that needs neither of their limits has room saved meanwhile, and must keep it.
		f, bystander, rival := withSavedRoom(t, each.named("a"), each.named("b"))

		start := f.now()
		throttled := func(p *Permit) { answer(p, throttle(700*ms)) }
		f.ask(t, needing(call.Normal, "first", 1, "b"), patient, succeed)
		time.Sleep(100 * ms)
		costly := f.ask(t, needing(call.Normal, "costly", 3, "a", "b"), patient, succeed)
		time.Sleep(100 * ms)
		f.ask(t, needing(call.High, "throttled", 2, "a", "b"), patient, throttled)
		f.ask(t, needing(call.Normal, "free", 0, "b"), patient, throttled)
		cheap := f.ask(t, needing(call.High, "cheap", 1, "a", "b"), patient, succeed)
		<-cheap.done
		<-costly.done
		if cheap.err != nil || costly.err != nil || f.now()-start > 11*time.Second {
			t.Errorf("the calls got %v and %v after %v", cheap.err, costly.err, f.now()-start)
		}
		bystander.wantPermit(t, 80*time.Second)
		<-rival.done
	})
}

// No known traffic gets as far as the second bound, so the test counts the tries itself.
func TestACallThatIsTriedTooOftenEndsSavings(t *testing.T) {
	for name, tc := range map[string]struct {
		tried  int // 0 for the call that has room saved, and 1 for the other
		tries  int
		savers int
	}{
		"a lane keeps its room below the bound":  {tried: 0, tries: maxTries - 1, savers: 1},
		"a lane loses its room at the bound":     {tried: 0, tries: maxTries, savers: 0},
		"other lanes keep theirs":                {tried: 1, tries: 2*maxTries - 1, savers: 1},
		"all lanes lose theirs at twice as many": {tried: 1, tries: 2 * maxTries, savers: 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f, saver, rival := withSavedRoom(t)

				f.room.mu.Lock()
				waiters := slices.SortedFunc(maps.Values(f.room.waiters), func(a, b *waiter) int { return len(b.call.Charges) - len(a.call.Charges) })
				f.room.round++
				for range tc.tries {
					f.room.countTry(waiters[tc.tried])
				}
				if got := len(f.room.savings.byLane); got != tc.savers {
					t.Errorf("%d lanes have room saved, want %d", got, tc.savers)
				}
				needed := slices.Collect(waiters[0].call.Resources())
				canSave := func() bool {
					return slices.ContainsFunc(needed, func(r call.Resource) bool {
						return f.room.lines[r] != nil && f.room.savings.canSave(waiters[0], r)
					})
				}
				if got := canSave(); got != (tc.savers > 0) {
					t.Errorf("whether the lane may save room in this round is %v", got)
				}
				f.room.serveLines()
				if !canSave() {
					t.Error("the lane may not save room once the lines are at rest")
				}
				f.room.unlock()

				<-saver.done
				<-rival.done
				if saver.err != nil || rival.err != nil {
					t.Errorf("the calls got %v and %v", saver.err, rival.err)
				}
			})
		})
	}
}

func TestRoomIsLentAsSoonAsAnyLaneOfALineHasToWaitLonger(t *testing.T) {
	grants := compete(t, 10*time.Minute, []kind{{slots: 2, rates: []string{"2/s burst 1", "100000/day calendar"}}, {rates: []string{"2/s burst 1"}}},
		stream{call.High, []string{"a", "b"}, 3, 2300 * ms},
		stream{call.Normal, []string{"b"}, 3, 2301 * ms},
		stream{call.Normal, []string{"a", "b"}, 3, 2302 * ms})
	if used := grants[0] + grants[1] + grants[2]; used < 1080 {
		t.Errorf("the streams used %d of b's 1200 turns: %v", used, grants)
	}
}
