package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/outpace-proxy/outpace/integration/testvendor"
)

const (
	asJSON      = "Content-Type: application/json"
	asForm      = "Content-Type: application/x-www-form-urlencoded"
	asMultipart = "Content-Type: multipart/form-data; boundary=edge"
)

type chat struct {
	Model     string `json:"model"`
	MaxTokens int    `json:"max_tokens"`
}

func TestModelsStayWithinRequestsAndTokens(t *testing.T) {
	t.Parallel()
	const window, calls = 500 * time.Millisecond, 24
	v := testvendor.Start(t, testvendor.Options{Jitter: 20 * time.Millisecond})
	n := startNode(t, vendorBlock("api", v, "margin response", "max_wait 40s", "key {outpace.param.model}", "rate 6/500ms",
		block("limit tokens", "key {outpace.param.model}", "rate 1000/500ms", "cost {outpace.param.max_tokens} {outpace.body_tokens}")))

	// One model is bound by its requests, and the other by its tokens.
	answers := make(chan answer, calls)
	for i := range calls {
		body := fmt.Sprintf(`{"model":"small","max_tokens":%d}`, 20+i)
		if i%2 == 0 {
			body = fmt.Sprintf(`{"model":"large","max_tokens":%d}`, 100+20*i)
		}
		go func() { answers <- n.call(http.MethodPost, "/api/chat", body, asJSON) }()
	}
	wantAll(t, answers, calls)

	got := wantArrivals(t, v, calls)
	for i, first := range got {
		requests, tokens := map[string]int{}, map[string]int{}
		for _, a := range got[i:] {
			var c chat
			if err := json.Unmarshal(a.Body, &c); err != nil {
				t.Fatal(err)
			}
			if a.Time.Sub(first.Time) < window {
				requests[c.Model]++
				tokens[c.Model] += c.MaxTokens
			}
			if requests[c.Model] > 6 || tokens[c.Model] > 1000 {
				t.Fatalf("one window held the requests %v and the tokens %v, want at most 6 and 1000", requests, tokens)
			}
		}
	}
}

// wantLeft fails the test unless exactly so many units fit, where the cost is the parameter n. It spends them.
func wantLeft(t *testing.T, n *node, units int, headers ...string) {
	t.Helper()
	n.get(fmt.Sprint("/api/left?n=", units+1), headers...).wantDeferral(t, "rate", "not-sent")
	n.get(fmt.Sprint("/api/left?n=", units), headers...).want(t, http.StatusOK)
}

func TestCostIsReadFromQueryAndBodies(t *testing.T) {
	t.Parallel()
	const multipart = "--edge\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a.txt\"\r\n\r\nn=9\r\n" +
		"--edge\r\nContent-Disposition: form-data; name=\"n\"\r\n\r\n30\r\n--edge--\r\n"
	n, v := startPair(t, nil, byAccount, "rate 100/h", "@free path /free", "cost @free 0", "@bulk path /bulk /free", "cost @bulk 30",
		"@text path /text", "cost @text {outpace.body_tokens}", "cost {outpace.param.n} {outpace.param.options.n} 2")
	for _, tc := range []struct {
		name, path, kind, body string
		cost                   int
	}{
		{"query", "/?n=30", asJSON, "", 30},
		{"form", "/", asForm, "text=a+b&n=%330", 30},
		{"multipart", "/", asMultipart, multipart, 30},
		{"JSON", "/", asJSON, `{"n": 30}`, 30},
		{"JSON with a charset", "/", "Content-Type: Application/JSON; charset=utf-8", `{"n":30}`, 30},
		{"JSON with a byte-order mark", "/", asJSON, "\ufeff\r\n{\"n\":30}\r\n", 30},
		{"JSON sent as curl sends it", "/", asForm, `{"n":30}`, 30},
		{"JSON string", "/", asJSON, `{"n":"30"}`, 30},
		{"JSON exponent", "/", asJSON, `{"n":3e1}`, 30},
		{"nested, and the largest", "/", asJSON, `{"n":5,"options":{"n":30}}`, 30},
		{"fraction", "/?n=29.1", asJSON, "", 30},
		{"null", "/", asJSON, `{"n":null}`, 2},
		{"absent", "/", asJSON, `{"other":{"n":30}}`, 2},
		{"body tokens", "/text", "Content-Type: text/plain", strings.Repeat("word", 30), 30},
		{"matcher", "/bulk?n=5", asJSON, "", 30},
	} {
		t.Run(tc.name, func(t *testing.T) {
			account := "Outpace-Account: " + tc.name
			n.call(http.MethodPost, "/api"+tc.path, tc.body, tc.kind, account).want(t, http.StatusOK)
			if got := v.Arrivals(); string(got[len(got)-1].Body) != tc.body {
				t.Errorf("the vendor got the body %q", got[len(got)-1].Body)
			}
			wantLeft(t, n, 100-tc.cost, account)
			n.get("/api/free", account).want(t, http.StatusOK)
		})
	}
}

func TestUnusableCostIsRefusedAtOnce(t *testing.T) {
	t.Parallel()
	n, v := startPair(t, nil, "rate 100/h", "cost {outpace.param.n}", "max_wait 2m")
	for _, cost := range []string{"101", "-1", "many", "NaN", "Inf", "1e400", "99999999999999999999"} {
		if got := n.get("/api/?n=" + cost); got.status != http.StatusBadRequest || got.header.Get("Outpace-Reason") != "bad-request" {
			t.Errorf("cost %s: want 400, got %v", cost, got)
		}
	}
	wantArrivals(t, v, 0)
	n.get("/api/?n=100").want(t, http.StatusOK)
}

func TestBodyThatACostNeedsMustFitTheBuffer(t *testing.T) {
	t.Parallel()
	n, v := startPair(t, nil, "max_buffer 1KiB", "@chat path /chat", block("limit tokens @chat", "rate 9999/h", "cost {outpace.param.n}"))
	body := fmt.Sprintf(`{"text":%q,"n":5}`, strings.Repeat("a", 2000))
	n.call(http.MethodPost, "/api/chat", body, asJSON).wantError(t, http.StatusRequestEntityTooLarge, "too-large", "not-sent")

	chunked := n.request(http.MethodPost, "/api/chat", "", asJSON)
	chunked.Body, chunked.ContentLength = io.NopCloser(strings.NewReader(body)), -1
	send(chunked).wantError(t, http.StatusRequestEntityTooLarge, "too-large", "not-sent")

	n.call(http.MethodPost, "/api/upload", body, asJSON).want(t, http.StatusOK)
	if got := wantArrivals(t, v, 1)[0].Body; string(got) != body {
		t.Errorf("the upload arrived with %d of its %d bytes", len(got), len(body))
	}
}

func TestABodyTooLargeToMatchCannotGoUncounted(t *testing.T) {
	t.Parallel()
	large := `{"model":"big","text":"` + strings.Repeat("x", 2000) + `"}`
	for _, use := range []string{block("limit big @big", "rate 1/h"), "rate 10/h\ncost @big 10"} {
		n, v := startPair(t, nil, "max_buffer 1KiB", block("@big", "path /chat", "vars {outpace.param.model} big"), use)
		n.call(http.MethodPost, "/api/chat", large, asJSON).wantError(t, http.StatusRequestEntityTooLarge, "too-large", "not-sent")
		n.call(http.MethodPost, "/api/files", large, asJSON).want(t, http.StatusOK)
		wantArrivals(t, v, 1)
	}
}
