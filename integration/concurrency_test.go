package integration

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/outpace-proxy/outpace/integration/testvendor"
)

func TestConcurrencyIsNeverExceeded(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	n, v := startPair(t, func(w http.ResponseWriter, r *http.Request) {
		streamUntil(release)(w, r)
		time.Sleep(20 * time.Millisecond)
	}, "concurrency 5", "max_wait 40s")

	// The first five have their headers, and hold their slots by their bodies alone.
	answers := n.getMany(60, "/api/")
	eventually(t, "five open calls", func() bool { return v.Open() >= 5 })
	n.get("/api/", "Outpace-Max-Wait: 300ms").wantDeferral(t, "concurrency", "not-sent")
	close(release)

	wantAll(t, answers, 60)
	if peak := wantArrivals(t, v, 60).PeakOpen(); peak != 5 {
		t.Errorf("the vendor had %d calls open at once, want 5", peak)
	}
}

// With a single slot, one leak stops every later call from arriving.
func TestSlotsReturn(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name         string
		handler      http.HandlerFunc
		option       string
		callerLeaves bool
	}{
		{"caller leaves before the answer", stall, "", true},
		{"caller leaves during the body", stallInBody, "", true},
		{"vendor stalls before the answer", stall, block("timeouts", "response 1s"), false},
		{"vendor stalls during the body", stallInBody, block("timeouts", "idle 300ms"), false},
		{"vendor hangs up", testvendor.HangUp, "", false},
		{"body breaks", breakInBody, "", false},
		{"vendor switches protocols unasked", reply(http.StatusSwitchingProtocols, "Connection: Upgrade", "Upgrade: echo"), "", false},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			n, v := startPair(t, tc.handler, "concurrency 1", "max_wait 40s", "retry off", "breaker off", tc.option)
			for round := 1; round <= 3; round++ {
				ctx, leave := context.WithCancel(t.Context())
				defer leave()
				done := make(chan answer, 1)
				go func() { done <- send(n.request(http.MethodGet, "/api/", "").WithContext(ctx)) }()
				eventually(t, "the call to get the slot", func() bool { return len(v.Arrivals()) == round })
				if tc.callerLeaves {
					leave()
				}
				if got := receive(t, done); got.err == nil && got.status == http.StatusOK {
					t.Fatalf("a failed call looked whole: %v", got)
				}
			}
			eventually(t, "the vendor's calls to be closed", func() bool { return v.Open() == 0 })
		})
	}
}

func TestAbandonedPostIsNeverSentAndCostsNothing(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	n, v := startPair(t, streamUntil(release), "concurrency 1", "rate 3/h", "queue 1", "max_wait 2m")
	n.open("/api/holder")

	// The queue has one place, so one POST is refused and the other is surely waiting.
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	posts := make(chan answer, 2)
	for range 2 {
		go func() { posts <- send(n.request(http.MethodPost, "/api/charge", "amount=100").WithContext(ctx)) }()
	}
	receive(t, posts).wantDeferral(t, "queue-full", "not-sent")
	leave()
	eventually(t, "the POST to lose its place", func() bool {
		return n.get("/api/probe", "Outpace-Max-Wait: 50ms").header.Get("Outpace-Reason") == "concurrency"
	})

	close(release)
	n.get("/api/second").want(t, http.StatusOK)
	n.get("/api/third").want(t, http.StatusOK)
	if sent := wantArrivals(t, v, 3).To("/charge"); len(sent) > 0 {
		t.Error("the abandoned POST was sent")
	}
}
