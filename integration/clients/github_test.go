package clients

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-github/v93/github"

	"github.com/outpace-proxy/outpace/integration/testvendor"
)

const (
	githubOptions = "preset github"
	// markProxied lets the vendor tell a proxied call from one that came directly.
	markProxied = "header_up X-Proxied yes"
)

// listIssues serves three pages of two issues. Like GitHub, it links to the
// next page by an absolute URL with another path than the one first asked for.
func listIssues(w http.ResponseWriter, r *http.Request) {
	page, err := strconv.Atoi(r.FormValue("page"))
	if err != nil {
		page = 1
	}
	if page < 3 {
		pages := "http://" + r.Host + "/repositories/7/issues?page="
		w.Header().Set("Link", fmt.Sprintf(`<%s%d>; rel="next", <%s3>; rel="last"`, pages, page+1, pages))
	}
	answerJSON(w, http.StatusOK, fmt.Sprintf(`[{"number":%d},{"number":%d}]`, 2*page-1, 2*page))
}

// wantAllIssues checks that an SDK got each page of listIssues once, through the proxy.
func wantAllIssues(t *testing.T, v *testvendor.Vendor, numbers []int) {
	t.Helper()
	if want := []int{1, 2, 3, 4, 5, 6}; !slices.Equal(numbers, want) {
		t.Errorf("listed issues %v, want %v", numbers, want)
	}
	wantArrivals(t, v, 3)
	for _, a := range v.Arrivals() {
		if a.Header.Get("X-Proxied") == "" || !strings.HasSuffix(a.Header.Get("Authorization"), " test-token") {
			t.Errorf("%s bypassed the proxy or lost its token: %v", a.URI, a.Header)
		}
	}
}

// An octokitResult is what testdata/octokit.js prints.
type octokitResult struct {
	Numbers []int
	Status  int    // of an error
	Message string // of an error
}

func runOctokit(t *testing.T, baseURL string) (result octokitResult) {
	t.Helper()
	cmd := exec.CommandContext(patient(t), "node", "testdata/octokit.js", baseURL)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(out, &result)
	}
	if err != nil {
		t.Fatalf("%v\n%s%s", err, out, &stderr)
	}
	return result
}

func TestOctokitPagesWithoutLeavingTheProxy(t *testing.T) {
	t.Parallel()
	needNode(t)
	for name, baseURL := range map[string]func(proxy) string{
		"path prefix":    func(p proxy) string { return p.prefixed },
		"trailing slash": func(p proxy) string { return p.prefixed + "/" },
		"whole site":     func(p proxy) string { return p.whole },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, v := startPair(t, listIssues, githubOptions, markProxied)
			result := runOctokit(t, baseURL(p))
			if result.Message != "" {
				t.Fatal(result.Message)
			}
			wantAllIssues(t, v, result.Numbers)
			if as := v.Arrivals(); len(as.To("/repos/acme/shop/issues")) != 1 || len(as.To("/repositories/7/issues")) != 2 {
				t.Errorf("want one call by name and two by link, got %+v", as)
			}
		})
	}
}

func TestOctokitReportsADeferral(t *testing.T) {
	t.Parallel()
	needNode(t)
	p, v := startSpent(t, githubOptions)
	result := runOctokit(t, p.prefixed)
	wantDeferral(t, v, result.Status, result.Message)
}

func newGitHub(t *testing.T, p proxy) *github.Client {
	t.Helper()
	c, err := github.NewClient(github.WithURLs(&p.prefixed, &p.prefixed), github.WithAuthToken("test-token"))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestGoGitHubLists(t *testing.T) {
	t.Parallel()
	p, v := startPair(t, listIssues, githubOptions, markProxied)
	var numbers []int
	for issue, err := range newGitHub(t, p).Issues.ListByRepoIter(patient(t), "acme", "shop", nil) {
		if err != nil {
			t.Fatal(err)
		}
		numbers = append(numbers, issue.GetNumber())
	}
	wantAllIssues(t, v, numbers)
}

func TestGoGitHubReportsADeferral(t *testing.T) {
	t.Parallel()
	p, v := startSpent(t, githubOptions)
	_, _, err := newGitHub(t, p).Issues.ListByRepo(patient(t), "acme", "shop", nil)
	deferral, ok := errors.AsType[*github.ErrorResponse](err)
	if !ok {
		t.Fatalf("got %v, want the SDK's own error", err)
	}
	wantDeferral(t, v, deferral.Response.StatusCode, deferral.Message)
}
