package integration

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/outpace-proxy/outpace/integration/testvendor"
)

var quickRetries = block("retry", "backoff 10ms 50ms")

// startWithIdleConnections returns a node with 20 idle connections to a vendor
// that hangs up on every further call.
func startWithIdleConnections(t *testing.T, protocol testvendor.Protocol) (*node, *testvendor.Vendor) {
	t.Helper()
	release := make(chan struct{})
	v := testvendor.Start(t, testvendor.Options{Protocol: protocol, MaxStreams: 1, Handler: func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/warm" {
			testvendor.HangUp(w, r)
		}
		streamUntil(release)(w, r)
	}})
	n := startNode(t, vendorBlock("api", v, quickRetries, "max_wait 40s"))

	var streams []io.Reader
	for range 20 {
		streams = append(streams, n.open("/api/warm").Body)
	}
	close(release)
	if _, err := io.ReadAll(io.MultiReader(streams...)); err != nil {
		t.Fatal(err)
	}
	conns := map[string]bool{}
	for _, a := range v.Arrivals() {
		conns[a.Conn] = true
	}
	if len(conns) != 20 {
		t.Fatalf("the vendor has %d connections, want 20", len(conns))
	}
	return n, v
}

// Go's client resends by itself when a reused connection dies, below any limiter.
func TestHangUpsCauseNoHiddenResends(t *testing.T) {
	t.Parallel()
	for _, protocol := range []testvendor.Protocol{testvendor.HTTP1, testvendor.HTTP2} {
		for _, tc := range []struct {
			name, method, body string
			headers            []string
			atMost             int
		}{
			{"POST", http.MethodPost, "amount=100", nil, 1},
			{"empty POST with a key", http.MethodPost, "", []string{"Idempotency-Key: 1"}, 1},
			{"GET", http.MethodGet, "", nil, 3},
		} {
			t.Run(string(protocol)+" "+tc.name, func(t *testing.T) {
				t.Parallel()
				n, v := startWithIdleConnections(t, protocol)
				n.call(tc.method, "/api/call", tc.body, tc.headers...).wantError(t, http.StatusBadGateway, "connection-lost", "unknown")
				got := v.Arrivals().To("/call")
				if len(got) < 1 || len(got) > tc.atMost {
					t.Fatalf("the call arrived %d times, want 1 to %d", len(got), tc.atMost)
				}
				if !slices.ContainsFunc(v.Arrivals().To("/warm"), func(a testvendor.Arrival) bool { return a.Conn == got[0].Conn }) {
					t.Error("the call used none of the idle connections")
				}
			})
		}
	}
}

func TestPutIsRetriedWithItsWholeBody(t *testing.T) {
	t.Parallel()
	body := strings.Repeat("0123456789", 50_000)
	for name, length := range map[string]int{"sized": len(body), "chunked": -1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, v := startPair(t, atFirst(2, reply(http.StatusBadGateway)), quickRetries)
			req := n.request(http.MethodPut, "/api/", body)
			req.ContentLength = int64(length)
			send(req).want(t, http.StatusOK, "Outpace-Attempts: 3")
			for i, a := range wantArrivals(t, v, 3) {
				if string(a.Body) != body {
					t.Errorf("attempt %d had a different body, of %d bytes", i+1, len(a.Body))
				}
			}
		})
	}
}

func TestWhatIsRetried(t *testing.T) {
	t.Parallel()
	keyed := block("retry", "backoff 10ms 50ms", "idempotency_key Idempotency-Key")
	matched := quickRetries + "@reads path /search\nidempotent @reads\n@writes path /send\nidempotent @writes off"
	cases := []struct {
		name, options, method, path string
		headers                     []string
		status, attempts            int
	}{
		{"400", quickRetries, "GET", "/", nil, 400, 1},
		{"401", quickRetries, "GET", "/", nil, 401, 1},
		{"403", quickRetries, "PUT", "/", nil, 403, 1},
		{"500", quickRetries, "GET", "/", nil, 500, 1},
		{"GET", quickRetries, "GET", "/", nil, 503, 3},
		{"DELETE", quickRetries, "DELETE", "/", nil, 504, 3},
		{"POST", quickRetries, "POST", "/", nil, 503, 1},
		{"PATCH", quickRetries, "PATCH", "/", nil, 502, 1},
		{"throttled POST", quickRetries, "POST", "/", nil, 429, 1},
		{"retry off", "retry off", "GET", "/", nil, 503, 1},
		{"listed status", block("retry", "attempts 2", "statuses 500"), "GET", "/", nil, 500, 2},
		{"throttled POST opted in", block("retry", "backoff 10ms 50ms", "throttled"), "POST", "/", nil, 429, 3},
		{"POST with the declared key", keyed, "POST", "/", []string{"Idempotency-Key: 1"}, 503, 3},
		{"POST without the declared key", keyed, "POST", "/", nil, 503, 1},
		{"POST declared idempotent", matched, "POST", "/search", nil, 503, 3},
		{"GET declared unsafe", matched, "GET", "/send", nil, 503, 1},
	}
	var config string
	var vendors []*testvendor.Vendor
	for i, tc := range cases {
		vendors = append(vendors, testvendor.Start(t, testvendor.Options{Handler: reply(tc.status)}))
		config += vendorBlock(fmt.Sprint("v", i), vendors[i], tc.options)
	}
	n := startNode(t, config)
	for i, tc := range cases {
		t.Run(tc.name, func(t *testing.T) {
			got := n.call(tc.method, fmt.Sprint("/v", i, tc.path), "", tc.headers...)
			got.want(t, tc.status, fmt.Sprint("Outpace-Attempts: ", tc.attempts), "Outpace-Reason: ")
			if got.body != http.StatusText(tc.status) {
				t.Errorf("want the vendor's last body, got %v", got)
			}
			wantArrivals(t, vendors[i], tc.attempts)
		})
	}
}

func TestEveryRetryCountsAgainstTheRate(t *testing.T) {
	t.Parallel()
	n, v := startPair(t, reply(http.StatusBadGateway), "rate 4/h", quickRetries)
	n.get("/api/").want(t, http.StatusBadGateway, "Outpace-Attempts: 3")
	n.get("/api/").want(t, http.StatusBadGateway, "Outpace-Attempts: 1")
	n.get("/api/").wantDeferral(t, "rate", "not-sent")
	wantArrivals(t, v, 4)
}

func TestBodyOverMaxBufferStreamsThroughOnce(t *testing.T) {
	t.Parallel()
	body := strings.Repeat("0123456789", 20_000)
	for name, length := range map[string]int{"sized": len(body), "chunked": -1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, v := startPair(t, reply(http.StatusServiceUnavailable), "max_buffer 1KiB", quickRetries)
			req := n.request(http.MethodPut, "/api/", body)
			req.ContentLength = int64(length)
			send(req).want(t, http.StatusServiceUnavailable, "Outpace-Attempts: 1")
			if got := wantArrivals(t, v, 1)[0].Body; string(got) != body {
				t.Errorf("the vendor got a different body, of %d bytes", len(got))
			}
		})
	}
}
