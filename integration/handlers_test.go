package integration

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/outpace-proxy/outpace/integration/testvendor"
)

// reply answers with a status and "Name: value" headers, and the status's text as the body.
func reply(status int, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for _, header := range headers {
			name, value, _ := strings.Cut(header, ": ")
			w.Header().Add(name, value)
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, http.StatusText(status))
	}
}

// atFirst gives the first count arrivals to handler, and answers the rest with 200.
func atFirst(count int, handler http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if testvendor.Number(r) <= count {
			handler(w, r)
		}
	}
}

// atPath gives the arrivals at one path to handler, and answers the rest with 200.
func atPath(path string, handler http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == path {
			handler(w, r)
		}
	}
}

// stall never answers.
func stall(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

// stallInBody sends "part" and no more.
func stallInBody(w http.ResponseWriter, r *http.Request) {
	flush(w, "part")
	stall(w, r)
}

// breakInBody sends "part" and hangs up.
func breakInBody(w http.ResponseWriter, r *http.Request) {
	flush(w, "part")
	testvendor.HangUp(w, r)
}

// streamUntil sends "part" at once, and ends the body when release is closed.
func streamUntil(release <-chan struct{}) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		flush(w, "part")
		select {
		case <-release:
		case <-r.Context().Done():
		}
	}
}

func flush(w http.ResponseWriter, text string) {
	_, _ = io.WriteString(w, text)
	w.(http.Flusher).Flush()
}

// wantArrivals fails the test unless the vendor has seen exactly count calls, and returns them.
func wantArrivals(tb testing.TB, v *testvendor.Vendor, count int) testvendor.Arrivals {
	tb.Helper()
	got := v.Arrivals()
	if len(got) != count {
		tb.Fatalf("the vendor saw %d calls, want %d", len(got), count)
	}
	return got
}

// fillQueue leaves size calls waiting in a blocked vendor's queue of that size.
// It sends one more, whose refusal proves that the others are in.
func fillQueue(n *node, size int, headers ...string) <-chan answer {
	n.tb.Helper()
	answers := n.getMany(size+1, "/api/waiting", headers...)
	receive(n.tb, answers).wantDeferral(n.tb, "queue-full", "not-sent")
	return answers
}

// startVendor runs a plain HTTP/1.1 vendor.
func startVendor(tb testing.TB, handler http.HandlerFunc) *testvendor.Vendor {
	tb.Helper()
	return testvendor.Start(tb, testvendor.Options{Handler: handler})
}
