package integration

import (
	"context"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/outpace-proxy/outpace/integration/testvendor"
)

const (
	inBackground = "Outpace-Priority: background"
	asHigh       = "Outpace-Priority: high"
)

// TestWhoGoesAheadOfAFlood holds the vendor's one slot until a flood and then
// one more call are surely waiting, so their order owes nothing to timing.
func TestWhoGoesAheadOfAFlood(t *testing.T) {
	t.Parallel()
	const byApp, bulkWaits = "caller {header.X-App}", "@bulk header X-Bulk 1\npriority @bulk background"
	for _, tc := range []struct {
		name, options string
		size          int
		flood, late   []string
	}{
		{"normal before background", "", 200, []string{inBackground}, nil},
		{"high before normal", "", 20, nil, []string{"Outpace-Priority: HIGH"}},
		{"another caller", "", 200, []string{"Outpace-Caller: sync"}, []string{"Outpace-Caller: web"}},
		{"priority by matcher", bulkWaits, 20, []string{"X-Bulk: 1"}, nil},
		{"header overrides matcher", bulkWaits, 20, []string{"X-Bulk: 1"}, []string{"X-Bulk: 1", "Outpace-Priority: normal"}},
		{"caller overrides header", byApp, 20, []string{"X-App: sync", "Outpace-Caller: web"}, []string{"X-App: web", "Outpace-Caller: web"}},
		{"with caller, the header lowers", byApp, 20, []string{"X-App: web", inBackground}, []string{"X-App: web"}},
		{"with caller, the header cannot raise", byApp + "\n" + bulkWaits, 20, []string{"X-App: web", "X-Bulk: 1", asHigh}, []string{"X-App: web"}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			release := make(chan struct{})
			n, v := startPair(t, streamUntil(release), tc.options, "rate 50/s burst 1", "concurrency 1", "max_wait 2m", "queue "+strconv.Itoa(tc.size))
			n.open("/api/holder")
			flood := fillQueue(n, tc.size, tc.flood...)
			late := n.getMany(1, "/api/late", tc.late...)
			receive(t, flood).wantDeferral(t, "queue-full", "not-sent")

			close(release)
			wantAll(t, late, 1)
			wantAll(t, flood, 5)
			if ahead := slices.IndexFunc(v.Arrivals()[1:], func(a testvendor.Arrival) bool { return a.URI == "/late" }); ahead > 2 {
				t.Errorf("%d of the flood went first, want at most 2", ahead)
			}
		})
	}
}

func TestUnknownPriorityIsRefused(t *testing.T) {
	t.Parallel()
	n, v := startPair(t, nil)
	got := n.get("/api/", "Outpace-Priority: urgent").wantError(t, http.StatusBadRequest, "bad-request", "not-sent")
	if !strings.Contains(got.Message, "Outpace-Priority") {
		t.Errorf("the message does not name the header: %s", got.Message)
	}
	wantArrivals(t, v, 0)
}

func TestBackgroundFillsOnlyItsShareOfARate(t *testing.T) {
	t.Parallel()
	for _, rate := range []string{"rate 10/h", "rate 1/h burst 10", block("limit all", "rate 10/h")} {
		n, v := startPair(t, nil, rate, block("background", "share 30%"))
		wantRoom(t, n, 3, inBackground)
		wantRoom(t, n, 7)
		wantArrivals(t, v, 10)
	}
}

func TestBackgroundFillsOnlyItsShareOfTheSlots(t *testing.T) {
	t.Parallel()
	n, v := startPair(t, stallInBody, "concurrency 4", "queue 3", "max_wait 2m", block("background", "share 50%"))
	n.open("/api/", inBackground)
	n.open("/api/", inBackground)
	fillQueue(n, 3, inBackground)
	n.open("/api/", noWait)
	n.open("/api/", noWait)
	if got := wantArrivals(t, v, 4).To("/waiting"); len(got) > 0 {
		t.Error("a third background call was sent")
	}
}

func TestSmallShareStillLetsBackgroundCallsGo(t *testing.T) {
	t.Parallel()
	n, _ := startPair(t, nil, "rate 50/s burst 1", "concurrency 1", "max_wait 40s", block("background", "share 50%"))
	wantAll(t, n.getMany(3, "/api/", inBackground), 3)
}

// work has workers call one after another until the returned function stops them.
func (n *node) work(workers int, path string, headers ...string) (stop func()) {
	ctx, cancel := context.WithCancel(n.tb.Context())
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for ctx.Err() == nil {
				send(n.request(http.MethodGet, path, "", headers...).WithContext(ctx))
			}
		})
	}
	n.tb.Cleanup(running.Wait)
	return func() { cancel(); running.Wait() }
}

// BenchmarkWaitBesideAFlood times single calls beside 200 workers, whose queue is 4 s long. A turn is 20 ms.
func BenchmarkWaitBesideAFlood(b *testing.B) {
	for name, flood := range map[string]string{"background": inBackground, "other-caller": "Outpace-Caller: sync"} {
		b.Run(name, func(b *testing.B) {
			n, _ := startPair(b, nil, "rate 50/s burst 1")
			defer n.work(200, "/api/flood", flood)()
			time.Sleep(time.Second)
			var waits []time.Duration
			for b.Loop() {
				waited, err := time.ParseDuration(n.get("/api/").want(b, http.StatusOK).header.Get("Outpace-Waited") + "s")
				if err != nil {
					b.Fatal(err)
				}
				waits = append(waits, waited)
				time.Sleep(rand.N(100 * time.Millisecond))
			}
			slices.Sort(waits)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(waits[len(waits)/2].Milliseconds()), "ms-median")
			b.ReportMetric(float64(slices.Max(waits).Milliseconds()), "ms-longest")
		})
	}
}
