package integration

import (
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/outpace-proxy/outpace/integration/loopback"
	"github.com/outpace-proxy/outpace/integration/testvendor"
)

var doNotRetry = []string{"X-Should-Retry: false", "Stripe-Should-Retry: false"}

func TestDeferralShape(t *testing.T) {
	t.Parallel()
	v := testvendor.Start(t, testvendor.Options{})
	n := startNode(t, vendorBlock("api", v, "rate 1/h")+vendorBlock("sdk", v, "rate 1/h", "defer_status 429"))
	for name, status := range map[string]int{"api": http.StatusServiceUnavailable, "sdk": http.StatusTooManyRequests} {
		n.get("/"+name+"/").want(t, http.StatusOK)
		got := n.get("/"+name+"/").want(t, status, doNotRetry...)
		body := got.wantError(t, status, "rate", "not-sent")
		if body.Vendor != name || body.RetryAfter < 3500 || !strings.Contains(body.Message, "1/h") ||
			body.Error.Type != "rate_limit_error" || body.Error.Code != "outpace_rate" {
			t.Errorf("want the vendor, its limit and an hour's wait; got %v", got)
		}
	}
	wantArrivals(t, v, 2)
}

func TestWaitBudget(t *testing.T) {
	t.Parallel()
	n, _ := startPair(t, stallInBody, "concurrency 1", "max_wait 200ms 600ms")
	n.open("/api/holder")
	for header, atLeast := range map[string]time.Duration{
		"Accept: */*":             200 * time.Millisecond,
		"Outpace-Max-Wait: 0.4":   400 * time.Millisecond,
		"Outpace-Max-Wait: 500ms": 500 * time.Millisecond,
		"Outpace-Max-Wait: 1h":    600 * time.Millisecond, // cut to the ceiling
	} {
		start := time.Now()
		got := n.get("/api/", header)
		if waited := time.Since(start); waited < atLeast {
			t.Errorf("with %s the call waited %v, want at least %v", header, waited, atLeast)
		}
		got.wantDeferral(t, "concurrency", "not-sent")
		got.want(t, http.StatusServiceUnavailable, "X-Should-Retry: ") // a short deferral is left to the SDK
	}
}

func TestBadCallsAreRefusedUnsent(t *testing.T) {
	t.Parallel()
	n, v := startPair(t, nil)
	for _, path := range []string{"/", "/nobody/x", "/apix"} {
		n.get(path).wantError(t, http.StatusNotFound, "unknown-vendor", "not-sent")
	}
	for _, path := range []string{"/api/../x", "/api/a/./b", "/api/a/%2e%2E/b", "/api/a/.."} {
		getRaw(n, path).wantError(t, http.StatusBadRequest, "bad-request", "not-sent")
	}
	for _, value := range []string{"soon", "-1", "NaN"} {
		body := n.get("/api/", "Outpace-Max-Wait: "+value).wantError(t, http.StatusBadRequest, "bad-request", "not-sent")
		if !strings.Contains(body.Message, "Outpace-Max-Wait") {
			t.Errorf("%q does not name the header", body.Message)
		}
	}
	wantArrivals(t, v, 0)
}

func TestFailedDialCostsNothing(t *testing.T) {
	t.Parallel()
	n := startNode(t, block("vendor api http://"+loopback.FreeAddr(t), "rate 1/h", "breaker off", quickRetries))
	for range 3 {
		got := n.call(http.MethodPost, "/api/", "amount=100").want(t, http.StatusBadGateway, "X-Should-Retry: ")
		got.wantError(t, http.StatusBadGateway, "connect", "not-sent")
	}
}

func TestUntrustedCertificateIsRefused(t *testing.T) {
	t.Parallel()
	v := testvendor.Start(t, testvendor.Options{Protocol: testvendor.HTTPS})
	n := startNode(t, block("vendor api "+v.URL, "retry off"))
	n.get("/api/").wantError(t, http.StatusBadGateway, "connect", "not-sent")
	wantArrivals(t, v, 0)
}

func TestConnectTimeoutCoversTheHandshake(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0") // the kernel accepts, and nobody speaks
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	n := startNode(t, block("vendor api https://"+silent.Addr().String(), "retry off", block("timeouts", "connect 200ms")))
	n.get("/api/").wantError(t, http.StatusBadGateway, "connect", "not-sent")
}

func TestTimedOutPostMayHaveBeenPerformed(t *testing.T) {
	t.Parallel()
	for _, timeout := range []string{"response 2s", "total 2s"} {
		t.Run(timeout, func(t *testing.T) {
			t.Parallel()
			n, v := startPair(t, stall, "rate 1/h", block("timeouts", timeout))
			start := time.Now()
			got := n.call(http.MethodPost, "/api/", "amount=100").want(t, http.StatusGatewayTimeout, doNotRetry...)
			if took := time.Since(start); took < 2*time.Second {
				t.Errorf("the call timed out after %v", took)
			}
			if body := got.wantError(t, http.StatusGatewayTimeout, "timeout", "unknown"); body.Error.Type != "api_error" {
				t.Errorf("error type = %q, want api_error", body.Error.Type)
			}
			n.get("/api/").wantDeferral(t, "rate", "not-sent") // it stays charged
			wantArrivals(t, v, 1)
		})
	}
}

func TestTimedOutGetIsRetried(t *testing.T) {
	t.Parallel()
	n, _ := startPair(t, atFirst(1, stall), block("timeouts", "response 2s"))
	n.get("/api/").want(t, http.StatusOK)
}

func TestTimeoutsBreakAStalledBody(t *testing.T) {
	t.Parallel()
	for _, timeout := range []string{"idle 1s", "total 3s"} {
		t.Run(timeout, func(t *testing.T) {
			t.Parallel()
			n, v := startPair(t, stallInBody, block("timeouts", timeout))
			resp := n.open("/api/")
			defer resp.Body.Close()
			start := time.Now()
			if body, err := io.ReadAll(resp.Body); string(body) != "part" || !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Errorf("after %v the caller had %q, %v; want the first part and a break", time.Since(start), body, err)
			}
			eventually(t, "the vendor's call to be closed", func() bool { return v.Open() == 0 })
		})
	}
}

func TestLivelyStreamOutlastsItsTimeouts(t *testing.T) {
	t.Parallel()
	n, _ := startPair(t, func(w http.ResponseWriter, _ *http.Request) {
		for range 70 {
			flush(w, ".")
			time.Sleep(100 * time.Millisecond)
		}
	}, block("timeouts", "response 6s", "idle 6s"))
	n.get("/api/").want(t, http.StatusOK)
}
