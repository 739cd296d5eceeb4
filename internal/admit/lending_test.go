package admit

import (
	"net/http"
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
