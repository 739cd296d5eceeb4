package admit

import (
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
)

func TestRoomThatComesBackInTimeIsNotKeptIdle(t *testing.T) {
	for name, shared := range map[string]kind{
		"a slot beside a slow rate":     {slots: 1, rates: []string{"10000/h"}, hold: 100 * ms},
		"a slot beside a faster rate":   {slots: 1, rates: []string{"1000/8s"}, hold: 100 * ms},
		"a window beside a slow rate":   {rates: []string{"1/100ms", "10000/h"}},
		"a bucket beside a daily quota": {rates: []string{"10/s burst 1", "10000/day calendar"}},
	} {
		t.Run(name, func(t *testing.T) {
			run := func(tenantWorkers int) (othersGot, tenantGot int64) {
				synctest.Test(t, func(t *testing.T) {
					f := newFixture(newPolicy(shared.named("shared"), kind{rates: []string{"1/10s"}}.named("own")))
					var others, tenant atomic.Int64
					f.flood(t, 5, needing(call.Normal, "others", 1, "shared"), holding(shared.hold, &others))
					f.flood(t, tenantWorkers, needing(call.Normal, "tenant", 1, "shared", "own"), holding(shared.hold, &tenant))
					time.Sleep(time.Minute)
					othersGot, tenantGot = others.Load(), tenant.Load()
				})
				return othersGot, tenantGot
			}
			alone, _ := run(0)
			if others, tenant := run(20); others < alone*95/100 || tenant < 6 {
				t.Errorf("the others got %d of %d turns, and the tenant %d of its 6", others, alone, tenant)
			}
		})
	}
}

func TestAReportedQuotaThatRefillsInTimeIsNotKeptIdle(t *testing.T) {
	for name, report := range map[string]call.Report{"of calls": {Size: 1, Refill: 10}, "of units": {Size: 100, Refill: 1000, Counts: "tokens"}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(newPolicy(kind{rates: []string{"1/10s"}}.named("own")))
				useUp := func(count *atomic.Int64) func(*Permit) {
					return func(p *Permit) {
						count.Add(1)
						answer(p, call.Verdict{Status: http.StatusOK, Reports: []call.Report{report}})
					}
				}
				var others, tenant atomic.Int64
				ofOthers, ofTenant := needing(call.Normal, "others", 1), needing(call.Normal, "tenant", 1, "own")
				ofOthers.Units = call.Amounts{"tokens": {Total: 100}}
				ofTenant.Units = ofOthers.Units
				f.ask(t, ofOthers, 0, useUp(&others))
				f.flood(t, 5, ofOthers, useUp(&others))
				f.flood(t, 5, ofTenant, useUp(&tenant))
				time.Sleep(time.Minute)
				if others.Load() < 570 || tenant.Load() < 6 {
					t.Errorf("the others got %d of 600 turns, and the tenant %d of its 6", others.Load(), tenant.Load())
				}
			})
		})
	}
}

func TestASlowRateThatIsRunningOutIsSavedThoughCallsWaitForSlots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(newPolicy(kind{slots: 2, rates: []string{"100/h"}}.named("shared"), kind{rates: []string{"1/10s"}}.named("own")))
		f.ask(t, needing(call.Normal, "tenant", 1, "own"), 0, succeed)
		f.flood(t, 5, needing(call.Normal, "others", 1, "shared"), holding(100*ms, new(atomic.Int64)))
		time.Sleep(time.Second)
		f.ask(t, needing(call.Normal, "tenant", 1, "shared", "own"), time.Minute, succeed).wantPermit(t, 10*time.Second)
	})
}

func TestACallThatWaitsForASlotKeepsOnlyItsTurnInASlowRate(t *testing.T) {
	for _, shared := range []kind{{slots: 1, rates: []string{"50/h"}}, {rates: []string{"1/s", "50/h"}}} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(newPolicy(shared.named("shared"), kind{slots: 1}.named("own")))
			f.ask(t, needing(call.Normal, "tenant", 1, "own"), 0, nil).wantPermit(t, 0).Wrote()
			var others atomic.Int64
			f.flood(t, 5, needing(call.Normal, "others", 1, "shared"), holding(100*ms, &others))
			time.Sleep(10 * time.Minute)
			f.flood(t, 1, needing(call.High, "tenant", 1, "shared", "own"), succeed)
			time.Sleep(time.Hour)
			if got := others.Load(); got != 99 {
				t.Errorf("%v: the others got %d calls of two hours' quota, want all but one of the 100", shared, got)
			}
		})
	}
}

func TestASlotThatCameBackLateIsNotLentAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(newPolicy(kind{slots: 1}.named("slots"), kind{rates: []string{"1/s burst 1"}}.named("rate")))
		var both, others atomic.Int64
		// Another key's quick calls keep the limit's mean slot time short.
		quick := needing(call.Normal, "quick", 1)
		quick.Charges = []call.Charge{newCharge("slots", "another key", 1)}
		f.flood(t, 2, quick, holding(50*ms, &others))
		f.flood(t, 3, needing(call.Normal, "rated", 1, "rate"), succeed)
		time.Sleep(30 * ms)
		f.flood(t, 3, needing(call.Normal, "slow", 1, "slots"), holding(2*time.Second, &others))
		time.Sleep(130 * ms)
		f.flood(t, 1, needing(call.High, "both", 1, "slots", "rate"), holding(50*ms, &both))
		time.Sleep(time.Minute)
		if got := both.Load(); got < 15 {
			t.Errorf("a call that needs the slot and the rate went %d times in a minute, want at least every 4 s", got)
		}
	})
}

// stream is a flood of calls that need some limits and hold their slots for some time.
type stream struct {
	priority call.Priority
	limits   []string
	workers  int
	hold     time.Duration
}

// compete returns the grants that each stream gets in a minute, under limits named a, b and c.
func compete(t *testing.T, kinds []kind, streams ...stream) (grants []int64) {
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
		time.Sleep(time.Minute)
		for i := range counts {
			grants = append(grants, counts[i].Load())
		}
	})
	return grants
}

func TestALaneThatComesBackToItsSavedRoomKeepsItsTurn(t *testing.T) {
	for _, b := range []kind{{slots: 2, rates: []string{"5/s burst 1", "100000/day calendar"}}, {rates: []string{"5/s burst 1", "10000/h"}}, {slots: 1}} {
		grants := compete(t, []kind{{slots: 1, rates: []string{"10000/h"}}, b},
			stream{call.Normal, []string{"b"}, 5, 311 * ms},
			stream{call.High, []string{"a"}, 3, 310 * ms},
			stream{call.Normal, []string{"a", "b"}, 3, 310 * ms})
		if grants[2] < 10 {
			t.Errorf("beside %v, the calls that need both limits got %d grants", b, grants[2])
		}
	}
}

func TestAHigherPriorityDoesNotTakeSavedRoomForEver(t *testing.T) {
	inSlot := compete(t, []kind{{rates: []string{"5/s burst 1", "100000/day calendar"}}, {slots: 2, rates: []string{"5/s burst 1"}}, {slots: 1}},
		stream{call.Normal, []string{"a"}, 5, 2300 * ms},
		stream{call.High, []string{"a", "b", "c"}, 1, 710 * ms},
		stream{call.Normal, []string{"a", "c"}, 3, 2300 * ms},
		stream{call.Normal, []string{"a"}, 3, 710 * ms},
		stream{call.Normal, []string{"a", "b", "c"}, 5, 130 * ms})
	inRate := compete(t, []kind{{rates: []string{"3/2s"}}, {rates: []string{"1/5s", "10000/h"}}},
		stream{call.Normal, []string{"a"}, 1, 310 * ms},
		stream{call.High, []string{"a", "b"}, 5, 710 * ms},
		stream{call.Normal, []string{"a", "b"}, 5, 130 * ms},
		stream{call.High, []string{"a"}, 3, 710 * ms})
	if slices.Min(inSlot) < 3 || slices.Min(inRate) == 0 {
		t.Errorf("the streams got %v grants of a slot, and %v of a rate", inSlot, inRate)
	}
}

func TestALaneThatWasOvertakenInASlowRateKeepsNoSlotIdle(t *testing.T) {
	grants := compete(t, []kind{{slots: 1}, {rates: []string{"1/20s"}}},
		stream{call.High, []string{"a"}, 3, 100 * ms},
		stream{call.Normal, []string{"a", "b"}, 2, 100 * ms},
		stream{call.High, []string{"a", "b"}, 2, 100 * ms})
	if grants[0] < 570 {
		t.Errorf("the streams got %v of the slot's 600 turns", grants)
	}
}

func TestARateWithRoomDoesNotGetTheSlotsBesideItSaved(t *testing.T) {
	both := stream{call.Normal, []string{"a", "b"}, 3, 310 * ms}
	grants := compete(t, []kind{{slots: 1, rates: []string{"10000/h"}}, {slots: 2, rates: []string{"10000/h"}}},
		stream{call.Normal, []string{"b"}, 5, 311 * ms}, stream{call.Normal, []string{"a"}, 3, 310 * ms}, both, both, both)
	if used := grants[0] + grants[2] + grants[3] + grants[4]; used < 370 {
		t.Errorf("b's two slots served %d calls of 387: %v", used, grants)
	}
}
