package integration

import (
	"net/http"
	"sync/atomic"
	"testing"
	"time"
)

// narrowVendor takes 50 ms for a call, and refuses a ninth open one.
type narrowVendor struct{ open, served, refused atomic.Int64 }

const narrowSlots, narrowLatency = 8, 50 * time.Millisecond

func (v *narrowVendor) serve(w http.ResponseWriter, _ *http.Request) {
	if v.open.Add(1) > narrowSlots {
		v.open.Add(-1)
		v.refused.Add(1)
		w.WriteHeader(http.StatusTooManyRequests)
		return
	}
	time.Sleep(narrowLatency)
	v.open.Add(-1)
	v.served.Add(1)
}

// startNarrow puts 50 workers on a narrow vendor, and gives the cap 5 s to settle.
func startNarrow(tb testing.TB) *narrowVendor {
	tb.Helper()
	v := new(narrowVendor)
	n, _ := startPair(tb, v.serve, "concurrency 50 adaptive")
	n.work(50, "/api/")
	time.Sleep(5 * time.Second)
	v.served.Store(0)
	v.refused.Store(0)
	return v
}

func TestAdaptiveCapFindsTheVendorsLevel(t *testing.T) {
	t.Parallel()
	v := startNarrow(t)
	eventually(t, "300 more calls", func() bool { return v.served.Load() >= 300 })
	if served, refused := v.served.Load(), v.refused.Load(); 20*refused >= served+refused {
		t.Errorf("the vendor refused %d calls and served %d, want under 5%% refused", refused, served)
	}
}

func BenchmarkAdaptiveCap(b *testing.B) {
	v := startNarrow(b)
	for b.Loop() {
		time.Sleep(10 * time.Second)
	}
	served, refused := float64(v.served.Load()), float64(v.refused.Load())
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*refused/(served+refused), "%refused")
	b.ReportMetric(100*served*narrowLatency.Seconds()/narrowSlots/b.Elapsed().Seconds(), "%throughput")
}
