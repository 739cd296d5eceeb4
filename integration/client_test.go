package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
)

// client shows answers as they are. It opens a connection for each call, as
// Go would otherwise resend by itself and hide a dropped one.
var client = &http.Client{
	Transport:     &http.Transport{DisableKeepAlives: true, DisableCompression: true},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	Timeout:       patience,
}

// An answer is what a caller got. If the body broke, it has both a status and an error.
type answer struct {
	status int
	header http.Header
	body   string
	err    error
}

func (a answer) String() string {
	return fmt.Sprintf("status %d, headers %v, body %.300q, error %v", a.status, a.header, a.body, a.err)
}

// newRequest builds a call that ends with the test. Headers are written "Name: value".
func newRequest(tb testing.TB, method, url, body string, headers ...string) *http.Request {
	req, err := http.NewRequestWithContext(tb.Context(), method, url, strings.NewReader(body))
	if err != nil {
		panic(err) // a mistake in the test, perhaps off its goroutine
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Add(name, value)
	}
	return req
}

// send makes a call and reads its whole answer. Any goroutine may use it.
func send(req *http.Request) answer {
	resp, err := client.Do(req)
	if err != nil {
		return answer{err: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return answer{resp.StatusCode, resp.Header, string(body), err}
}

func (n *node) request(method, path, body string, headers ...string) *http.Request {
	return newRequest(n.tb, method, "http://"+n.addr+path, body, headers...)
}

func (n *node) call(method, path, body string, headers ...string) answer {
	return send(n.request(method, path, body, headers...))
}

func (n *node) get(path string, headers ...string) answer {
	return n.call(http.MethodGet, path, "", headers...)
}

// getMany starts count calls at once, and delivers their answers as they come.
func (n *node) getMany(count int, path string, headers ...string) <-chan answer {
	answers := make(chan answer, count)
	for range count {
		go func() { answers <- n.get(path, headers...) }()
	}
	return answers
}

// open returns a GET's answer as soon as its headers are in. The body is closed when the test ends.
func (n *node) open(path string, headers ...string) *http.Response {
	n.tb.Helper()
	resp, err := client.Do(n.request(http.MethodGet, path, "", headers...))
	if err != nil {
		n.tb.Fatal(err)
	}
	n.tb.Cleanup(func() { resp.Body.Close() })
	return resp
}

// want fails the test unless the answer is whole and has the status and the "Name: value" headers.
// An empty value stands for an absent header.
func (a answer) want(tb testing.TB, status int, headers ...string) answer {
	tb.Helper()
	if a.err != nil || a.status != status {
		tb.Fatalf("want status %d, got %v", status, a)
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		if strings.Join(a.header.Values(name), ", ") != value {
			tb.Fatalf("want header %q, got %v", header, a)
		}
	}
	return a
}

// errorBody is the JSON of every error that Outpace makes itself.
type errorBody struct {
	Vendor     string
	RetryAfter int `json:"retry_after"`
	Message    string
	Error      struct{ Type, Code, Message string }
}

// wantError fails the test unless the answer is Outpace's own error, in its documented shape.
func (a answer) wantError(tb testing.TB, status int, reason, outcome string) errorBody {
	tb.Helper()
	a.want(tb, status, "Outpace-Reason: "+reason, "Outpace-Outcome: "+outcome,
		"Content-Type: application/json", "Cache-Control: no-store")
	var body errorBody
	if err := json.Unmarshal([]byte(a.body), &body); err != nil {
		tb.Fatalf("%v in %v", err, a)
	}
	if body.Message == "" || body.Error.Message != body.Message || body.Error.Type == "" || !strings.HasPrefix(body.Error.Code, "outpace_") {
		tb.Fatalf("want a message, and an error with a type, a code and that message; got %v", a)
	}
	return body
}

// wantDeferral fails the test unless the answer is a 503 deferral, and returns its Retry-After.
func (a answer) wantDeferral(tb testing.TB, reason, outcome string) int {
	tb.Helper()
	seconds := a.wantError(tb, http.StatusServiceUnavailable, reason, outcome).RetryAfter
	if seconds < 1 || a.header.Get("Retry-After") != strconv.Itoa(seconds) {
		tb.Fatalf("want one Retry-After of at least 1 in header and body, got %v", a)
	}
	return seconds
}

// wantAll fails the test unless the next count answers are 200.
func wantAll(tb testing.TB, answers <-chan answer, count int) {
	tb.Helper()
	for range count {
		receive(tb, answers).want(tb, http.StatusOK)
	}
}
