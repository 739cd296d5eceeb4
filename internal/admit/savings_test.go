package admit

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
	"github.com/outpace-proxy/outpace/internal/quota"
)

// kind is a limit, and how long the calls that it is tried with hold their slots.
type kind struct {
	slots int
	rates []string
	hold  time.Duration
}

func (k kind) named(name string) *quota.Limit {
	l := limited(k.slots, k.rates...).Rules.Limits[""]
	l.Name = name
	return l
}

func needing(priority call.Priority, caller string, cost int64, limits ...string) *call.Call {
	c := callFrom(caller, priority)
	c.Charges = nil
	for _, name := range limits {
		c.Charges = append(c.Charges, newCharge(name, "", cost))
	}
	return c
}

// holding returns a use of a permit that takes some time, and counts the calls.
func holding(hold time.Duration, count *atomic.Int64) func(*Permit) {
	return func(p *Permit) {
		count.Add(1)
		p.Wrote()
		time.Sleep(hold)
		succeed(p)
	}
}

var limitNames = []string{"a", "b"}

// contest has three rivals keep each of the limits full, and returns how many grants c gets beside them.
func contest(t *testing.T, kinds []kind, rivals call.Priority, c *call.Call, workers int) (grants int64) {
	synctest.Test(t, func(t *testing.T) {
		p := newPolicy()
		for i, k := range kinds {
			p.Rules.Limits[limitNames[i]] = k.named(limitNames[i])
		}
		f := newFixture(p)
		var own, others atomic.Int64
		for i, k := range kinds {
			for _, rival := range []string{"x", "y", "z"} {
				f.flood(t, 15, needing(rivals, rival, 1, limitNames[i]), holding(k.hold, &others))
			}
			time.Sleep(13 * ms)
		}
		f.flood(t, workers, c, holding(100*ms, &own))
		time.Sleep(8 * time.Second)
		grants = own.Load()
	})
	return grants
}

func TestACallThatNeedsTwoLimitsGetsItsShare(t *testing.T) {
	kinds := map[string]kind{
		"one slot":    {slots: 1, hold: 100 * ms},
		"four slots":  {slots: 4, hold: 170 * ms},
		"slow bucket": {rates: []string{"7/s burst 3"}, hold: 10 * ms},
		"fast bucket": {rates: []string{"50/s burst 3"}, hold: 10 * ms},
		"window":      {rates: []string{"40/2s"}, hold: 10 * ms},

		"slots and a rate with room": {slots: 2, rates: []string{"10000/h"}, hold: 130 * ms},
		"a fast and a slow rate":     {rates: []string{"30/s burst 3", "40/3s"}, hold: 10 * ms},
	}
	for _, tc := range []struct {
		own, rivals call.Priority
		cost        int64
		workers     int
	}{
		{call.High, call.Background, 1, 1},
		{call.High, call.Background, 1, 40},
		{call.High, call.Background, 3, 5},
		{call.Normal, call.Normal, 1, 40},
		{call.Normal, call.Normal, 3, 5},
		{call.Background, call.High, 1, 5},
	} {
		grants := func(limits ...kind) int64 {
			c := needing(tc.own, "app", tc.cost, limitNames[:len(limits)]...)
			return contest(t, limits, tc.rivals, c, tc.workers)
		}
		alone := make(map[string]int64)
		for name, k := range kinds {
			alone[name] = grants(k)
		}
		for a := range kinds {
			for b := range kinds {
				// It waits for one limit and then for the other, which slows it down.
				if both, scarcer := grants(kinds[a], kinds[b]), min(alone[a], alone[b]); both < scarcer/3 {
					t.Errorf("%s and %s, %+v: %d grants, against %d in the scarcer limit alone", a, b, tc, both, scarcer)
				}
			}
		}
	}
}

func TestACallThatWaitsForItsOwnKeyKeepsNothingFromOthers(t *testing.T) {
	for name, tc := range map[string]struct {
		shared, own kind
		want        int64
	}{
		"a spent window beside a bucket": {kind{rates: []string{"10/s burst 1"}}, kind{rates: []string{"1/h"}}, 590},
		"a spent window beside a slot":   {kind{slots: 1, hold: 100 * ms}, kind{rates: []string{"1/h"}}, 590},
		"a long stream beside a bucket":  {kind{rates: []string{"10/s burst 1"}}, kind{slots: 1}, 570},
		"a long stream beside slots":     {kind{slots: 2, hold: 100 * ms}, kind{slots: 1}, 570},

		"a long stream beside slots and a rate with room": {kind{slots: 2, rates: []string{"10000/h"}, hold: 100 * ms}, kind{slots: 1}, 570},
		"a long stream beside a bucket and a daily quota": {kind{rates: []string{"10/s burst 1", "10000/day calendar"}}, kind{slots: 1}, 570},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(newPolicy(tc.shared.named("shared"), tc.own.named("own")))
			tenant := needing(call.High, "tenant", 1, "shared", "own")
			first := f.ask(t, tenant, 0, nil).wantPermit(t, 0)
			first.Wrote()
			if tc.own.slots == 0 {
				succeed(first)
			}
			var others atomic.Int64
			f.flood(t, 5, needing(call.Background, "others", 1, "shared"), holding(tc.shared.hold, &others))
			f.flood(t, 5, tenant, succeed)
			time.Sleep(time.Minute)
			if got := others.Load(); got < tc.want {
				t.Errorf("%s: the others got %d of 600 turns, want %d", name, got, tc.want)
			}
		})
	}
}
