package integration

import (
	"testing"
	"time"
)

func TestCalendarLimitDefersUntilMidnightInItsZone(t *testing.T) {
	t.Parallel()
	// Neither zone changes its clocks, and one of them is always hours from midnight.
	name, zone := "Asia/Kolkata", time.FixedZone("", 5*3600+1800)
	if hour := time.Now().In(zone).Hour(); hour == 23 || hour == 0 {
		name, zone = "Pacific/Honolulu", time.FixedZone("", -10*3600)
	}
	n, v := startPair(t, nil, "rate 2/day calendar "+name)
	wantAll(t, n.getMany(2, "/api/"), 2)

	before := time.Now().In(zone)
	wait := time.Duration(n.get("/api/").wantDeferral(t, "rate", "not-sent")) * time.Second
	midnight := time.Date(before.Year(), before.Month(), before.Day()+1, 0, 0, 0, 0, zone)
	if wait < time.Until(midnight) || wait > midnight.Sub(before)+3*time.Second {
		t.Errorf("Retry-After = %v, want the %v until midnight in %s", wait, midnight.Sub(before), name)
	}
	wantArrivals(t, v, 2)
}
