package testvendor

import (
	"net/http"
	"sync"
	"testing"
	"time"
)

func TestCatchesAnUnpacedClient(t *testing.T) {
	const calls = 12
	var allOpen, callers sync.WaitGroup
	allOpen.Add(calls)
	v := Start(t, Options{Jitter: 5 * time.Millisecond, Handler: func(http.ResponseWriter, *http.Request) {
		allOpen.Done()
		allOpen.Wait()
	}})
	for range calls {
		callers.Go(func() {
			resp, err := http.Get(v.URL)
			if err != nil {
				t.Error(err)
				allOpen.Done()
				return
			}
			resp.Body.Close()
		})
	}
	callers.Wait()

	got := v.Arrivals()
	if most, over, peak := got.MostIn(time.Minute), got.Over(10, time.Minute), got.PeakOpen(); most != calls || over != 2 || peak != calls {
		t.Errorf("most in a minute, over 10/m, peak open = %d, %d, %d; want %d, 2, %d", most, over, peak, calls, calls)
	}
}

func TestSpansRoll(t *testing.T) {
	for _, tc := range []struct {
		name       string
		millis     []int64
		most, over int
	}{
		{"no calls", nil, 0, 0},
		{"exactly a span apart", []int64{0, 0, 1000, 1000}, 2, 0},
		{"just inside a span", []int64{0, 0, 999}, 3, 1},
		{"bunched around a whole second", []int64{900, 950, 1000, 1050, 3000}, 4, 2},
	} {
		var as Arrivals
		for _, ms := range tc.millis {
			as = append(as, Arrival{Time: time.UnixMilli(ms)})
		}
		if most, over := as.MostIn(time.Second), as.Over(2, time.Second); most != tc.most || over != tc.over {
			t.Errorf("%s: most, over 2/s = %d, %d; want %d, %d", tc.name, most, over, tc.most, tc.over)
		}
	}
}
