package clients

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"testing"

	"github.com/outpace-proxy/outpace/integration/testvendor"
)

var client = &http.Client{Timeout: patience}

// get returns the body of a 200, and an error for any other answer.
func get(url string) ([]byte, error) {
	resp, err := client.Get(url)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", resp.Status, body)
	}
	return body, err
}

func answerJSON(w http.ResponseWriter, status int, body string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body)
}

// patient returns a context that ends when patience runs out.
func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// needNode skips a test that lacks Node or its packages, or under CI fails it.
func needNode(tb testing.TB) {
	tb.Helper()
	_, err := exec.LookPath("node")
	if err == nil {
		_, err = os.Stat("node_modules")
	}
	if err != nil {
		lack(tb, `needs Node, and "npm ci" in integration/clients: `+err.Error())
	}
}

func lack(tb testing.TB, why string) {
	tb.Helper()
	if os.Getenv("CI") == "true" {
		tb.Fatal(why)
	}
	tb.Skip(why)
}

// startSpent runs a proxy that defers every call for the next hour.
func startSpent(t *testing.T, options ...string) (proxy, *testvendor.Vendor) {
	t.Helper()
	p, v := startPair(t, nil, append(options, "rate 1/h")...)
	if _, err := get(p.whole); err != nil {
		t.Fatal(err)
	}
	return p, v
}

var deferralMessage = regexp.MustCompile(`^api is at its limit of 1/h; retry in \d+ s$`)

// wantDeferral checks what an SDK made of a deferral by a proxy from startSpent.
func wantDeferral(t *testing.T, v *testvendor.Vendor, status int, message string) {
	t.Helper()
	if status != http.StatusServiceUnavailable || !deferralMessage.MatchString(message) {
		t.Errorf("the SDK reported %d %q, want 503 and %s", status, message, deferralMessage)
	}
	wantArrivals(t, v, 1)
}

func wantArrivals(t *testing.T, v *testvendor.Vendor, want int) {
	t.Helper()
	if got := len(v.Arrivals()); got != want {
		t.Errorf("the vendor saw %d calls, want %d", got, want)
	}
}
